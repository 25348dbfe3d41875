"""The rules that turn a measurement into a verdict's `status` and `reason`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spark_eval.core import verdicts
from spark_eval.core.arrays import Array, compute_ratio
from spark_eval.gates.baselines import Baseline
from spark_eval.gates.rules import Gate

Limits = tuple[float | None, float | None]


class Rule(NamedTuple):
    """A status for the rows that `applies` selects. `applies` and `reason` are scalars or have a value per row."""

    applies: Any
    status: str
    reason: Any


def compute_differences(rows: pd.DataFrame, gate: Gate) -> pd.DataFrame:
    """Add `compared`, the number that the limits apply to, and its `error_bound`."""
    compared, bound = rows["value"].to_numpy(), rows["bound"].to_numpy()
    if gate.baseline is not None or (gate.needs_store and not gate.measures_drift):
        baseline, baseline_bound = rows["baseline"].to_numpy(), rows["baseline_bound"].to_numpy()
        with np.errstate(invalid="ignore"):
            compared, bound = compared - baseline, bound + baseline_bound
        if gate.relative:
            compared = compute_ratio(compared, np.abs(baseline))
            min_baseline = np.maximum(np.abs(baseline) - baseline_bound, 0)
            bound = compute_ratio(bound + np.abs(compared) * baseline_bound, min_baseline)
        compared = np.where(rows["outage"].isna(), compared, np.nan)  # the two sides may describe different runs
    return rows.assign(compared=compared, error_bound=bound)


def assign_statuses(rows: pd.DataFrame, gate: Gate, baseline: Baseline | None) -> pd.DataFrame:
    """Add `status` and `reason`, from the first rule that applies to each row."""
    statuses, reasons = np.full(len(rows), "pass", dtype=object), np.full(len(rows), None, dtype=object)
    for rule in reversed([*_list_precondition_rules(rows, gate, baseline), *_list_limit_rules(rows, gate)]):
        statuses = np.where(rule.applies, rule.status, statuses)
        reasons = np.where(rule.applies, rule.reason, reasons)
    return rows.assign(status=statuses, reason=pd.Series(reasons, dtype=object))


def _list_precondition_rules(rows: pd.DataFrame, gate: Gate, baseline: Baseline | None) -> list[Rule]:
    """List the cases in which the limits cannot be applied. `gate.level` applies only to a breach, not to these."""
    has_no_data, has_data_loss = rows["has_no_data"].to_numpy(), rows["has_data_loss"].to_numpy()
    # The PSI is also NaN for lack of a reference, which the rules on the baseline report.
    is_undefined = rows["value"].isna().to_numpy() & (not gate.measures_drift or baseline is None)
    unresolved_groups = baseline.unresolved_groups if baseline else frozenset()
    is_unresolved = np.array(
        [key in unresolved_groups for key in zip(rows["model"], rows["segment"], strict=True)], bool
    )
    return [
        Rule(is_unresolved, "fail", verdicts.UNRESOLVED_BREACH),
        Rule(rows["outage"].notna().to_numpy(), "fail", rows["outage"].to_numpy()),
        Rule(rows["has_no_findings"].to_numpy(), "pass", "the table lists no finding"),
        Rule(
            (rows["size"].to_numpy() < gate.min_positives) & ~has_data_loss,
            "skipped",
            f"fewer than {gate.min_positives:g} positives",
        ),
        Rule(has_no_data & (not gate.counts_rows), "fail", verdicts.UNDEFINED_METRIC),
        Rule(has_data_loss & (not gate.counts_rows and not gate.measures_drift), "fail", verdicts.DATA_LOSS),
        Rule(rows["is_empty"].to_numpy(), "skipped", "it holds no rows"),
        Rule(is_undefined, "fail", verdicts.UNDEFINED_METRIC),
        Rule(bool(baseline and baseline.problem), "fail", baseline and baseline.problem),
        Rule(bool(baseline and baseline.skip_reason), "skipped", baseline and baseline.skip_reason),
        Rule(rows["is_new_model"].to_numpy(), "skipped", "there is no earlier run of this model"),
        Rule(rows["has_small_baseline"].to_numpy(), "skipped", "each earlier run is under min_positives"),
        Rule(
            (rows["compared"].isna() | rows["error_bound"].isna()).to_numpy(),
            "fail",
            "the baseline or reference is undefined",
        ),
    ]


def _list_limit_rules(rows: pd.DataFrame, gate: Gate) -> list[Rule]:
    compared, bound = rows["compared"].to_numpy(), rows["error_bound"].to_numpy()
    is_insignificant = rows["p_value"].to_numpy() > gate.false_alarm_rate

    def find_breaches(limits: Limits, margin: Array, *, tests_significance: bool = True) -> Array:
        """Return a mask of the rows that are beyond `limits` by more than `margin`."""
        low, high = limits
        with np.errstate(invalid="ignore"):
            is_below = compared + margin < (-np.inf if low is None else low)
            is_above = compared - margin > (np.inf if high is None else high)
        # An insignificant change may be no change, which meets only a lower limit of 0 or less.
        if tests_significance and low is not None and low <= 0:
            is_below = is_below & ~is_insignificant
        return is_below | is_above

    red, amber = (gate.min, gate.max), (gate.warn_min, gate.warn_max)
    return [
        Rule(find_breaches(red, bound), gate.level, verdicts.BEYOND_LIMIT),
        Rule(find_breaches(red, -bound), gate.level, verdicts.UNDECIDED),
        Rule(find_breaches(amber, bound), "warn", verdicts.BEYOND_WARNING_LIMIT),
        Rule(find_breaches(amber, -bound), "warn", verdicts.UNDECIDED),
        Rule(
            find_breaches(red, -bound, tests_significance=False)
            | find_breaches(amber, -bound, tests_significance=False),
            "pass",
            "beyond the limit, but not significantly",
        ),
    ]
