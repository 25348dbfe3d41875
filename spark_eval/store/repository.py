"""Finding stored runs, and reading them as a result, a history, a roll-up or a verdict."""

import datetime
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.analysis.compatibility import find_incompatibility, get_compatibility_key
from spark_eval.analysis.coverage import list_coverage_warnings
from spark_eval.analysis.pooling import pool_parts
from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.run_info import RunInfo, pool_run_info
from spark_eval.analysis.serialization import deserialize_evaluation
from spark_eval.core import limits
from spark_eval.core.errors import SparkEvalError, format_suggestion
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.core.periods import Period, list_periods_within, parse_time_range
from spark_eval.core.serialization import to_pandas
from spark_eval.core.task_registry import get_task
from spark_eval.core.verdicts import VERDICT_SCHEMA
from spark_eval.core.watermark import get_event_time_horizon
from spark_eval.store.history import build_history
from spark_eval.store.reader import TableReader
from spark_eval.store.records import NO_DATA, OPEN, CorruptStoreError, RunRecord, RunReplacedError, Store
from spark_eval.store.resolver import Location, open_store, translate_os_errors

T = TypeVar("T")
RETRY_DELAYS_SECONDS = (0.02, 0.1, 0.3)
REPLACEMENT_TIMEOUT_SECONDS = 60
HISTORY_BATCH_RUNS = 500
MAX_PERIODS_IN_WARNING = 10


@dataclass(frozen=True)
class Verdict:
    """The outcome of a period's latest job. `status` is "passed", "degraded", "no data" or "did not run"."""

    status: str
    gates: pd.DataFrame
    reason: str | None = None


class RunRepository:
    """The stored runs of one name."""

    def __init__(self, location: Location, name: str) -> None:
        self.location, self.name = os.fspath(location), name
        with translate_os_errors("Cannot read the stored results"):
            self._reader = TableReader(open_store(location, name), name)

    @property
    def store(self) -> Store:
        return self._reader.store

    def retry_read(self, read_function: Callable[[], T]) -> T:
        """Call `read_function` until no concurrent writer replaces a run that it reads.

        A replacement is retried at once, for up to `REPLACEMENT_TIMEOUT_SECONDS`. Any other missing file is retried
        after each of `RETRY_DELAYS_SECONDS`, since a writer may be moving it. The last attempt's error propagates.
        """
        deadline = time.monotonic() + REPLACEMENT_TIMEOUT_SECONDS
        delays = list(RETRY_DELAYS_SECONDS)
        with translate_os_errors("Cannot read the stored results"):
            while True:
                try:
                    return read_function()
                except RunReplacedError:
                    if time.monotonic() > deadline:
                        raise
                except (CorruptStoreError, FileNotFoundError):
                    if not delays:
                        raise
                    time.sleep(delays.pop(0))

    def resolve_period(self, period: Period) -> Period:
        """Return `period`, as an hour if it is a pandas Timestamp at midnight and this name is stored by the hour."""
        latest_run = self.retry_read(self.find_latest_run) if period.may_be_hour else None
        return period.with_cadence(latest_run.period.unit if latest_run else None)

    def require_runs(self, remedy: str = "") -> None:
        """Raise if the store does not exist, or holds other names but not this one. `remedy` ends the message.

        A caller that only reads the store calls this, so that a mistyped path or name is not treated as a first run.
        """
        with translate_os_errors("Cannot read the stored results"):
            problem = None if self.store.list_days() else self._describe_missing_name()
        if problem:
            raise SparkEvalError(f"{problem} {remedy}".rstrip())

    def _describe_missing_name(self) -> str | None:
        if not self.store.has_location():
            return f'store="{self.location}" does not exist, so it has no results of "{self.name}". Check the path.'
        names = self.store.list_names()
        if names and self.name not in names:
            return (
                f'store="{self.location}" has no results of name="{self.name}". {format_suggestion(self.name, names)}'
            )
        return None

    def get_latest_period(self) -> Period | None:
        """Return the latest period that has a run or an empty run, or None if there is none."""
        records = (self.find_latest_run(table) for table in ("runs", "empty_runs"))
        return max((record.period for record in records if record), default=None)

    def find_latest_run(self, table: str = "runs") -> RunRecord | None:
        """Return the latest record of `table`, skipping the open periods of a stream's future-dated rows."""
        horizon, future_run = get_event_time_horizon(), None
        for day in reversed(self.store.list_days(table)):
            for record in reversed(self.store.list_records([day], table)):
                if record.row["status"] != OPEN or record.period.start <= horizon:
                    return record
                future_run = future_run or record
        return future_run

    def find_run(self, period: Period) -> RunRecord | None:
        """Return the current record of `period`, or None if it has no run."""
        period = self.resolve_period(period)
        return next((record for record in self.store.list_records([period.day]) if record.period == period), None)

    def list_runs_before(self, period: Period | None, max_runs: int) -> list[RunRecord]:
        """Return the latest `max_runs` runs that end by the start of `period`, or of all runs, oldest first."""
        days = [day for day in self.store.list_days() if period is None or day <= period.day]
        runs: list[RunRecord] = []
        while days and len(runs) < max_runs:
            # A day can hold 24 runs, so several days are read at once only when the cadence is known to be longer.
            day_count = 1 if not runs or runs[0].period.unit == "hour" else max_runs - len(runs)
            records = self.store.list_records(days[-day_count:])
            runs = [record for record in records if period is None or record.period.end <= period.start] + runs
            del days[-day_count:]
        return runs[-max_runs:]

    def list_runs_within(self, first: Any, last: Any) -> list[RunRecord]:
        """Return the runs within the periods `first` to `last`. Raises if there are none, or if cadences differ."""
        start, end = parse_time_range(first, last)
        records = self.store.list_records([day for day in self.store.list_days() if start.date() <= day <= end.date()])
        runs = [record for record in records if start <= record.period.start and record.period.end <= end]
        if not runs:
            range_text = f" for {first}" if first == last else f" from {first or 'the start'} to {last or 'the end'}"
            raise self.make_no_results_error(range_text if first or last else "")
        periods_by_unit = {run.period.unit: str(run.period) for run in runs}
        if len(periods_by_unit) > 1:
            raise SparkEvalError(
                f'name="{self.name}" has runs of several cadences ({", ".join(periods_by_unit.values())}), which may '
                "share rows. Choose a range with one cadence, or move the other runs to another name."
            )
        return runs

    def make_no_results_error(self, range_text: str) -> SparkEvalError:
        """Return the error for a range that has no run. `range_text` is a phrase such as " for 2027-01", or empty."""
        days = self.store.list_days()
        if not days and (problem := self._describe_missing_name()):
            return SparkEvalError(problem)
        hint = "Check the path and the name."
        if boundary_runs := self.store.list_records(sorted({*days[:1], *days[-1:]})):
            hint = f"Its runs go from {boundary_runs[0].period} to {boundary_runs[-1].period}."
        return SparkEvalError(f'store="{self.location}" has no results of name="{self.name}"{range_text}. {hint}')

    def load_run(self, run: RunRecord) -> ResultState:
        """Return the result of `run`, with its analyses and verdicts."""
        evaluation = deserialize_evaluation(self._reader.read_serialized_runs([run])[0])
        if all_scores := evaluation.histograms.all_scores:
            all_scores()  # cached now, since the run may be replaced later
        run_info = self._get_run_info(run)
        run_info["version"] = run.row["version"]
        result = ResultState(evaluation, run_info)
        result.analyses = run.read_analyses(lambda table: list(self._reader.iter_parts([run], table)))
        if len(gates := self._read_gates(run)):
            result.analyses["gates"] = gates
        return result

    def _get_run_info(self, run: RunRecord) -> RunInfo:
        return {"id": run.run_id, **run.details, "name": self.name, "date": str(run.period)}

    def _read_gates(self, run: RunRecord) -> pd.DataFrame:
        return to_pandas(self._reader.read_table([run], "gates").select(VERDICT_SCHEMA.names))

    def read_verdicts(self, runs: Sequence[RunRecord]) -> pd.DataFrame:
        """Return the stored verdicts of `runs`, with the `period` of each."""
        return to_pandas(self._reader.read_table(runs, "gates").select(["period", *VERDICT_SCHEMA.names]))

    def read_verdict(self, period: Period, tag: str | None = None) -> Verdict:
        """Return the outcome of the latest job for `period`. With a `tag`, a job that lacks it "did not run"."""
        self.require_runs()
        records = [*self.store.list_records([period.day]), *self.store.list_records([period.day], "empty_runs")]
        records = [record for record in records if record.period == period]
        if not records:
            return Verdict("did not run", pd.DataFrame())
        latest = max(records, key=lambda record: record.recency_key)
        if tag is not None and latest.details.get("tag") != tag:
            return Verdict("did not run", pd.DataFrame(), f'the stored run lacks the tag "{tag}"')
        if latest.row["status"] == OPEN:
            return Verdict("did not run", pd.DataFrame(), "a stream is still adding to this period")
        if latest.row["status"] == NO_DATA:
            return Verdict(NO_DATA, pd.DataFrame(), latest.details.get("reason"))
        self._reader.verify_state(latest)  # a run that cannot be loaded has no verdict
        return Verdict(latest.row["status"], self._read_gates(latest))

    def read_history(self, runs: Sequence[RunRecord], *, totals_only: bool) -> pd.DataFrame:
        """Return the stored metrics of `runs`, with the `date` and `period` of each."""
        if not totals_only:
            hint = "Request a shorter range, or the totals only."
            limits.check_limit(sum(run.row["groups"] for run in runs), limits.MAX_TABLE_ROWS, "rows of history", hint)
        table, metric_parts = get_task(runs[0].settings.task).metrics_table_name, []
        for start in range(0, len(runs), HISTORY_BATCH_RUNS):
            metrics = self._reader.read_table(runs[start : start + HISTORY_BATCH_RUNS], table)
            metric_parts.append(_filter_totals(metrics) if totals_only else metrics)
        return build_history(runs, metric_parts)

    def pool_runs(
        self,
        runs: Sequence[RunRecord],
        span: tuple[datetime.datetime, datetime.datetime] | None = None,
        *,
        with_history: bool = False,
    ) -> ResultState:
        """Return the pooled result of `runs`. Raises if they are not compatible.

        Args:
            span: the requested time range. Its periods that have no run are listed in `run` and in a warning.
            with_history: add the totals of each run as `analyses["history"]`.
        """
        start_time, unit = time.perf_counter(), runs[0].period.unit
        keys = ((f"on {run.period}", get_compatibility_key(run.settings, run.details)) for run in runs)
        if problem := find_incompatibility(keys):
            raise SparkEvalError(
                f"These runs cannot be pooled: {problem}. Choose a range on one side of the change, or run them again."
            )
        parts = self._reader.read_serialized_runs(runs)
        evaluation = pool_parts(parts, ("days", "periods") if unit == "day" else ("periods",))
        run_info = pool_run_info([self._get_run_info(run) for run in runs], list_coverage_warnings(evaluation))
        run_info["name"] = self.name
        _record_periods(run_info, [run.period for run in runs], span)
        result = ResultState(evaluation, run_info, parts)
        if with_history and result.task.metrics_table_name == "metrics":  # the parts already hold that table
            result.analyses["history"] = build_history(runs, [_filter_totals(part.group_rows) for part in parts])
        elif with_history:
            result.analyses["history"] = self.read_history(runs, totals_only=True)
        run_info["seconds"] = time.perf_counter() - start_time
        return result


def _filter_totals(metrics: pa.Table) -> pa.Table:
    return metrics.filter(pc.field("segment") == TOTAL_SEGMENT)


def _record_periods(
    run_info: RunInfo, periods: Sequence[Period], span: tuple[datetime.datetime, datetime.datetime] | None
) -> None:
    """Add to `run_info` the range and number of the pooled `periods`, and those of `span` that are missing."""
    unit, stored_periods = periods[0].unit, set(periods)
    expected_periods = list_periods_within(*span, unit) if span else sorted(stored_periods)
    missing_periods = [str(period) for period in expected_periods if period not in stored_periods]
    run_info["date"] = f"{expected_periods[0]} to {expected_periods[-1]}"
    run_info.update({"unit": unit, "periods": len(periods), "missing_periods": missing_periods})
    if unit == "day":
        run_info.update({"days": len(periods), "missing_days": missing_periods})
    if missing_periods:
        period_list = ", ".join(missing_periods[:MAX_PERIODS_IN_WARNING])
        if len(missing_periods) > MAX_PERIODS_IN_WARNING:
            period_list += f" and {len(missing_periods) - MAX_PERIODS_IN_WARNING} more"
        message = f"{len(missing_periods)} of {len(expected_periods)} {unit}s have no stored results: {period_list}."
        run_info["warnings"].insert(0, message)
