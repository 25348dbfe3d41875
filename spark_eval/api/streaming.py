"""`monitor`: merging a stream's micro-batches into the stored runs of their periods."""

import datetime
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spark_eval.analysis.batch_merging import STREAM_RESOLUTION, merge_batch
from spark_eval.analysis.compatibility import find_incompatibility, get_compatibility_key
from spark_eval.analysis.result_state import ResultState, evaluate_source
from spark_eval.analysis.run_info import RunInfo
from spark_eval.api.base import create_result
from spark_eval.api.inputs import get_projection, open_input_source
from spark_eval.backends.inputs import Input
from spark_eval.backends.path_resolver import resolve_file_system
from spark_eval.backends.row_counts import UNDATED, make_row_counts
from spark_eval.core.column_lookup import is_quantile_bands
from spark_eval.core.errors import SparkEvalError, emit_warning
from spark_eval.core.periods import PERIOD_UNITS, Period, get_time_zone
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import build_settings, get_task_spec
from spark_eval.core.validation import validate_choice
from spark_eval.core.watermark import get_event_time_horizon, update_watermark
from spark_eval.engine.prepare.fields import resolve_fields
from spark_eval.gates.rules import Gate, parse_gates
from spark_eval.store import writer
from spark_eval.store.records import OPEN
from spark_eval.store.repository import RunRepository
from spark_eval.store.resolver import Location, translate_os_errors
from spark_eval.store.stream_state import StateRepository, StreamState


def monitor(
    stream: Any,
    label: str | None,
    score: str | Sequence[str],
    *,
    time: str,
    every: str,
    store: Location,
    name: str,
    checkpoint: Location,
    gates: Sequence[Gate | dict[str, Any]] = (),
    lateness: datetime.timedelta = datetime.timedelta(0),
    time_zone: str = "UTC",
    on_close: Callable[[Any], object] | None = None,
    trigger: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Start a streaming query that adds each row, exactly once, to the stored run of its event time's period.

    Args:
        stream: a streaming DataFrame of classic Spark.
        label: the label column or a SQL expression, or None for scores that have no labels.
        score: one or more score columns.
        time: the event time column, or an expression. Rows with no usable time are excluded and counted.
        every: `"hour"`, `"day"`, `"month"` or `"quarter"`. All but hours follow `time_zone`.
        store: a path, a URL or `"catalog:DATABASE"`.
        name: the name under which the runs are stored.
        checkpoint: Spark's checkpoint directory. A restart with the same one resumes where the query stopped.
        gates: checked when a period closes. A later row still counts, and its period is checked again.
        lateness: the watermark delay. A period closes once the watermark, which is the latest event time that is not
            an outlier, is this far past its end.
        time_zone: the IANA time zone in which days, months and quarters begin.
        on_close: called with the period's result each time it closes.
        trigger: the arguments of Spark's `trigger`, such as `{"processingTime": "1 minute"}`.
        **options: those of `evaluate`, except `cluster`.

    Returns:
        The started `StreamingQuery`.

    Example:
        >>> outputs = {"store": "results", "name": "fraud", "checkpoint": "state"}
        >>> query = monitor(stream, "y", "s", time="ts", every="hour", **outputs)  # doctest: +SKIP
    """
    settings = build_settings(label=label, score=score, **options)
    stream_monitor = StreamMonitor(
        settings, time, every, store, name, checkpoint, parse_gates(gates), lateness, time_zone, on_close
    )
    return stream_monitor.start_query(stream, trigger)


@dataclass
class StreamMonitor:
    """The sink of `monitor`. A run records its last batch number, so merging a replayed batch is idempotent."""

    settings: Settings
    time: str
    every: str
    store: Location
    name: str
    checkpoint: Location
    gates: list[Gate]
    lateness: datetime.timedelta
    time_zone: str
    on_close: Callable[[Any], object] | None = None

    def start_query(self, stream: Any, trigger: dict[str, Any] | None) -> Any:
        """Validate the options and the store, read the checkpoint, and return the started `StreamingQuery`."""
        from spark_eval.backends.spark import arrow_conversion, streams

        validate_choice(self.every, "every", PERIOD_UNITS)
        get_time_zone(self.time_zone)
        if "stream" not in get_task_spec(self.settings.task).job_sections:
            raise SparkEvalError(
                f'task="{self.settings.task}": this task does not support streams. Run a batch job for each period.'
            )
        if self.settings.cluster or any(map(is_quantile_bands, self.settings.segment_columns)):
            raise SparkEvalError(
                "A stream supports neither cluster nor bands(column, count), since both depend on all batches. Remove "
                "cluster, and give bands(...) fixed edges."
            )
        gate_thresholds = [threshold for gate in self.gates for threshold in gate.thresholds]
        self.settings = replace(self.settings, thresholds=tuple(sorted({*self.settings.thresholds, *gate_thresholds})))
        rows = streams.add_event_time(stream, self.time, self.every, self.time_zone, get_projection(self.settings))
        resolve_fields(arrow_conversion.get_arrow_schema(rows), self.settings)
        with translate_os_errors("Cannot start the stream"):
            self.repository = RunRepository(self.store, self.name)
            current_period = Period.from_datetime(datetime.datetime.now(), self.every)
            writer.require_same_task_and_cadence(self.repository.store, self.name, current_period, self.settings)
            file_system, checkpoint_path = resolve_file_system(os.fspath(self.checkpoint))
            self.state_repository = StateRepository(file_system, checkpoint_path)
            self.state = self.state_repository.read_state()
        return streams.start_query(rows, self.merge_batch, file_system.to_url(checkpoint_path), trigger)

    def merge_batch(self, batch: Any, batch_number: int) -> None:
        """Store a batch, close the periods that the watermark has passed, and only then save the state."""
        from spark_eval.backends.spark import streams

        if batch_number == self.state.batch_number:
            return
        if batch_number < self.state.batch_number:
            raise SparkEvalError(
                f'checkpoint="{os.fspath(self.checkpoint)}": Spark is at batch {batch_number}, but batch '
                f"{self.state.batch_number} is already stored. Restore the checkpoint's files, or start again with a "
                "new checkpoint and name."
            )
        with translate_os_errors("Cannot store the batch"), streams.cache_batch(batch) as cached_batch:
            statistics, undated_count = streams.count_rows_by_period(cached_batch, self.every)
            if undated_count:
                emit_warning(f'time="{self.time}": {undated_count:,} rows of batch {batch_number} have no usable time.')
            undated_count += self.state.pending_undated_rows
            largest_entry = max(statistics, key=lambda entry: entry.row_count, default=None)
            for entry in statistics:
                is_entire_batch = len(statistics) == 1 and not undated_count
                rows = cached_batch if is_entire_batch else streams.select_period_rows(cached_batch, entry.period)
                self._merge_period(entry.period, rows, batch_number, undated_count if entry is largest_entry else 0)
            watermark = update_watermark(self.state.watermark, statistics, get_event_time_horizon())
            periods = self.state.open_periods | {entry.period for entry in statistics}
            due_periods = {period for period in periods if watermark.has_passed(period, self.lateness)}
            for period in sorted(due_periods):
                self._close_period(period)
            pending_undated_count = 0 if statistics else undated_count
            state = StreamState(
                self.state.stream_id, batch_number, watermark, periods - due_periods, pending_undated_count
            )
            self.state_repository.write_state(state)
            self.state = state

    def _merge_period(self, period: Period, rows: Any, batch_number: int, undated_count: int) -> None:
        """Add the DataFrame `rows` to the open run of `period`, and `undated_count` to its excluded rows."""
        stored_run = self.repository.find_run(period)
        if stored_run is not None and stored_run.details.get("stream", {}).get("id") != self.state.stream_id:
            raise SparkEvalError(
                f'name="{self.name}" already has results for {period} from another job or checkpoint, which may hold '
                "the same rows. Restart with that checkpoint, or store under a new name."
            )
        if stored_run is not None and stored_run.details["stream"]["batch"] >= batch_number:
            return
        evaluation, run = evaluate_source(
            open_input_source(Input(rows), self.settings), self.settings, for_storage=True, may_be_unusable=True
        )
        if stored_run is not None:
            keys = {
                "so far": get_compatibility_key(stored_run.settings, stored_run.details),
                "now": get_compatibility_key(self.settings, run),
            }
            if problem := find_incompatibility(keys.items()):
                raise SparkEvalError(
                    f"This batch cannot be added to {period}: {problem}. Name both classes, with positive and negative."
                )
            evaluation = merge_batch(self.repository.load_run(stored_run).evaluation, evaluation)
            run["positive"] = run.get("positive") or stored_run.details.get("positive")
            run["negative"] = run.get("negative") or stored_run.details.get("negative")
            undated_count += _get_undated_count(stored_run.details)
        run |= {
            "stream": {"id": self.state.stream_id, "batch": batch_number},
            "path": "stream",
            "time_zone": "UTC" if self.every == "hour" else self.time_zone,
            "input_counts": {"predictions": make_row_counts(evaluation.rows_read[0], {UNDATED: undated_count})},
        }
        writer.write_run(ResultState(evaluation, run), self.repository.store, period, STREAM_RESOLUTION, OPEN)

    def _close_period(self, period: Period) -> None:
        """Check the gates of an open run, call `on_close`, and store the run with its final status."""
        stored_run = self.repository.find_run(period)
        if stored_run is None or stored_run.row["status"] != OPEN:
            return
        result = create_result(self.repository.load_run(stored_run))
        if self.gates:
            result.check(self.gates, store=self.store, name=self.name, date=period, first_run=True)
        # The callback precedes the write, so that a kill repeats the call and never loses it.
        if self.on_close is not None:
            self.on_close(result)
        writer.write_run(result, self.repository.store, period, STREAM_RESOLUTION)


def _get_undated_count(run: RunInfo) -> int:
    return int(run["input_counts"]["predictions"]["excluded"].get(UNDATED, 0)) if "input_counts" in run else 0
