"""Selection of the stored runs that form a gate's baseline."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from spark_eval.analysis.compatibility import find_incompatibility, get_compatibility_key
from spark_eval.analysis.result_state import ResultState
from spark_eval.core import verdicts
from spark_eval.core.periods import Period, parse_period
from spark_eval.gates.history import RunHistory, StoredRun
from spark_eval.gates.rules import Gate

GroupKey = tuple[str, str]  # model, segment

# The default of `max_age` is twice the median interval between runs, clipped to this range of periods.
DEFAULT_MAX_AGE_RANGE = {"hour": (24, 168), "day": (7, 100), "month": (2, 6), "quarter": (2, 2)}
_MIN_RUN_COUNT = 5  # enough to estimate that interval
_BREACH_REASONS = (verdicts.BEYOND_LIMIT, verdicts.BEYOND_WARNING_LIMIT, verdicts.UNDECIDED)
_DATA_OUTAGE_REASONS = (verdicts.UNDEFINED_METRIC, verdicts.UNKNOWN_SEGMENT, verdicts.VANISHED, verdicts.DATA_LOSS)


@dataclass(frozen=True)
class Baseline:
    """The runs that each group is compared with, oldest first.

    Attributes:
        default_runs: the baseline of a group that has not failed the gate in any of them.
        runs_by_group: the baseline of each other group, with older runs in place of the failed ones.
        known_models: the models that have a history. Any other is in its first run.
        problem: why the runs cannot be used. The gate then fails.
        skip_reason: why no baseline is expected yet. The gate is then skipped.
        unresolved_groups: the groups that breached the limit before a gap. They fail until `baseline_since` is set.
    """

    history: RunHistory
    default_runs: Sequence[StoredRun] = ()
    runs_by_group: Mapping[GroupKey, Sequence[StoredRun]] = field(default_factory=dict)
    known_models: frozenset[str] = frozenset()
    problem: str | None = None
    skip_reason: str | None = None
    unresolved_groups: frozenset[GroupKey] = frozenset()

    @property
    def is_usable(self) -> bool:
        return self.problem is None and self.skip_reason is None

    @property
    def all_runs(self) -> list[StoredRun]:
        runs = {run.period: run for run in itertools.chain(self.default_runs, *self.runs_by_group.values())}
        return [runs[period] for period in sorted(runs)]

    def get_runs(self, key: GroupKey) -> Sequence[StoredRun]:
        return self.runs_by_group.get(key, self.default_runs)


def describe_runs(runs: Sequence[StoredRun]) -> str:
    if len(runs) > 1:
        return f"the {len(runs)} runs from {runs[0].period} to {runs[-1].period}"
    return f"the run of {runs[0].period}" if runs else "earlier runs"


def get_accepted_period(gate: Gate, period: Period) -> Period | None:
    """Return `gate.baseline_since` if it applies to the run of `period`. It does not apply to an earlier run."""
    if gate.baseline_since is None:
        return None
    accepted_period = parse_period(gate.baseline_since)
    return accepted_period if accepted_period.start < period.end else None


def select_baseline(result: ResultState, gate: Gate, history: RunHistory) -> Baseline:
    """Select the baseline of a gate that has `previous` or `reference_date`."""
    if gate.previous is None:
        baseline = _select_reference_run(gate, history)
    else:
        needs_labels = not gate.measures_drift and result.settings.label is not None
        baseline = _select_previous_runs(gate, history, needs_labels=needs_labels)
    if not baseline.is_usable:
        return baseline
    get_key = partial(get_compatibility_key, include_labels=not gate.measures_drift)
    compatibility_keys = [
        *((f"on {run.period}", get_key(run.settings, run.details)) for run in baseline.all_runs),
        ("now", get_key(result.settings, result.run)),
    ]
    if mismatch := find_incompatibility(compatibility_keys):
        return Baseline(history, baseline.default_runs, problem=verdicts.INCOMPATIBLE_RUNS_PREFIX + mismatch)
    return baseline


def is_open(run: StoredRun) -> bool:
    """Return whether a stream is still adding rows to `run`, which therefore has no verdicts yet."""
    return bool(run.row["status"] == "open")


def _select_reference_run(gate: Gate, history: RunHistory) -> Baseline:
    reference_period, period = parse_period(gate.reference_date), history.period
    run = history.repository.find_run(reference_period)
    if run is None:
        return Baseline(history, problem=f"no run is stored for {reference_period}")
    if is_open(run) and reference_period != period:
        return Baseline(history, [run], problem=f"a stream is still adding to {reference_period}")
    age = Period.from_datetime(period.start, reference_period.unit).count_periods_since(reference_period)
    if gate.max_age is not None and age > gate.max_age:
        return Baseline(history, [run], problem=_describe_age("the reference", reference_period, age))
    return Baseline(history, [run])


def _describe_age(subject: str, period: Period, age: int) -> str:
    return f"{subject}, of {period}, is {age} {period.unit}s old (max_age={age} would allow it)"


def _estimate_max_age(runs: Sequence[StoredRun], unit: str) -> int:
    """Return the default of `max_age`. One interval alone is no evidence of a schedule."""
    intervals = [later.period.count_periods_since(earlier.period) for earlier, later in itertools.pairwise(runs)]
    median_interval = statistics.median_low(intervals) if len(intervals) > 1 else 0
    low, high = DEFAULT_MAX_AGE_RANGE[unit]
    return min(max(2 * median_interval, low), high)


def _select_previous_runs(gate: Gate, history: RunHistory, *, needs_labels: bool) -> Baseline:
    assert gate.previous is not None
    period, run_count = history.period, max(gate.previous, _MIN_RUN_COUNT)
    recent_runs = history.list_runs(run_count)
    if not recent_runs:
        return Baseline(history, skip_reason="there is no earlier run")
    last_period, accepted_period = recent_runs[-1].period, get_accepted_period(gate, period)
    if accepted_period is not None and last_period.start < accepted_period.start:
        return Baseline(history, skip_reason=f"this run starts a new baseline (baseline_since={accepted_period})")
    if last_period.unit != period.unit:
        problem = f"the earlier runs are of {last_period.unit}s, and this one is of a {period.unit}"
        return Baseline(history, recent_runs[-1:], problem=problem)
    max_age = gate.max_age or _estimate_max_age(recent_runs, period.unit)
    age = period.count_periods_since(last_period)
    unresolved_groups = _read_unresolved_groups(history, recent_runs[-1], gate, is_stale=age > max_age)
    if age > max_age:
        problem = _describe_age("the last run", last_period, age)
        return Baseline(history, recent_runs[-1:], problem=problem, unresolved_groups=unresolved_groups)

    # A group that failed needs older runs in place of the failed ones, so the listing grows until each has enough.
    while True:
        recent_runs = history.list_runs(run_count)
        start = _find_baseline_start(history, recent_runs, gate, accepted_period)
        eligible_runs = _trim_runs(recent_runs, start, max_age)
        is_exhausted = len(eligible_runs) < run_count
        is_first_accepted = is_exhausted and start is not None
        failed_periods = _read_failed_periods(history, eligible_runs, gate, is_first_accepted=is_first_accepted)
        closed_runs = [run for run in eligible_runs if not is_open(run)]
        labelled_runs = [run for run in closed_runs if run.settings.label is not None]
        if needs_labels and (labelled_runs or not is_exhausted):  # otherwise `select_baseline` reports the mismatch
            closed_runs = labelled_runs
        default_runs = closed_runs[-gate.previous :]
        default_periods = {str(run.period) for run in default_runs}
        runs_by_name = {str(run.period): run for run in closed_runs}
        runs_by_group = {
            key: [run for name, run in runs_by_name.items() if name not in periods][-gate.previous :]
            for key, periods in failed_periods.items()
            if periods & default_periods
        }
        if is_exhausted or all(len(runs) == gate.previous for runs in (default_runs, *runs_by_group.values())):
            break
        run_count *= 2
    if not default_runs:
        return Baseline(history, problem="a stream is still adding to the earlier runs")
    known_models = frozenset(model for run in eligible_runs for model in run.settings.models)
    return Baseline(history, default_runs, runs_by_group, known_models, unresolved_groups=unresolved_groups)


def _read_unresolved_groups(
    history: RunHistory, last_run: StoredRun, gate: Gate, *, is_stale: bool
) -> frozenset[GroupKey]:
    """Return the groups whose breach a gap would hide, since the runs after a gap form a new baseline."""
    accepted_period = get_accepted_period(gate, history.period)
    is_newly_accepted = accepted_period and str(accepted_period) != history.read_accepted_period(last_run, gate)
    if is_newly_accepted or last_run.row["status"] != "degraded":
        return frozenset()
    stored_verdicts = history.read_verdicts([last_run], gate)
    reasons = (verdicts.UNRESOLVED_BREACH, *(_BREACH_REASONS if is_stale else ()))
    stored_verdicts = stored_verdicts[(stored_verdicts["status"] == "fail") & stored_verdicts["reason"].isin(reasons)]
    return frozenset(zip(stored_verdicts["model"], stored_verdicts["segment"], strict=True))


def _find_baseline_start(
    history: RunHistory, runs: Sequence[StoredRun], gate: Gate, accepted_period: Period | None
) -> Period | None:
    """Return the latest period that was accepted as a new level, by this gate now or in one of `runs`."""
    stored_periods = (history.read_accepted_period(run, gate) for run in runs)
    return max((parse_period(period) for period in (accepted_period, *stored_periods) if period), default=None)


def _trim_runs(runs: Sequence[StoredRun], start: Period | None, max_age: int) -> Sequence[StoredRun]:
    """Drop the runs before `start`, and those before the last interval that is longer than `max_age`."""
    for index in range(len(runs) - 1, 0, -1):
        earlier, later = runs[index - 1].period, runs[index].period
        has_gap = earlier.unit != later.unit or later.count_periods_since(earlier) > max_age
        if has_gap or (start and earlier.start < start.start):
            return runs[index:]
    return runs


def _read_failed_periods(
    history: RunHistory, runs: Sequence[StoredRun], gate: Gate, *, is_first_accepted: bool
) -> dict[GroupKey, set[str]]:
    """Return, for each group, the periods in which it breached this gate's limit or had no valid value.

    A run that failed only for a missing or stale baseline is not among them: its own value is valid, and excluding it
    would leave every later run without a baseline too.
    """
    can_fail = gate.level == "fail" and (gate.min, gate.max) != (None, None)
    candidate_runs = [run for run in runs if run.row["status"] == "degraded" or not can_fail]
    if not candidate_runs:
        return {}
    stored_verdicts = history.read_verdicts(candidate_runs, gate)
    reasons = stored_verdicts["reason"]
    # A gate that only warns never stores "fail", so a breach of its outermost limit excludes the run instead.
    is_breach = reasons.isin(_BREACH_REASONS) & (stored_verdicts["status"] == ("fail" if can_fail else "warn"))
    if (gate.min, gate.max) != (None, None):
        is_breach &= reasons != verdicts.BEYOND_WARNING_LIMIT
    is_breach |= reasons.fillna("").str.startswith(verdicts.INCOMPATIBLE_RUNS_PREFIX)
    if is_first_accepted:
        is_breach &= stored_verdicts["period"] != str(runs[0].period)
    failures = stored_verdicts[is_breach | reasons.isin(_DATA_OUTAGE_REASONS)]
    failed_periods: dict[GroupKey, set[str]] = {}
    for model, segment, period in zip(failures["model"], failures["segment"], failures["period"], strict=True):
        failed_periods.setdefault((model, segment), set()).add(period)
    return failed_periods
