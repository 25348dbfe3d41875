"""Reading the tables of given runs, verified against their manifests, and converting them to serialized evaluations."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.analysis.segment_names import get_segment_renames, has_fractional_segments, rename_segments
from spark_eval.analysis.serialization import SerializedEvaluation, SerializedHistograms, SerializedSums
from spark_eval.analysis.stored_groups import SegmentTypes
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task
from spark_eval.store.records import CorruptStoreError, RunRecord, RunReplacedError, Store
from spark_eval.store.resolver import translate_os_errors
from spark_eval.store.schemas import (
    ALL_SCORES_PREFIX,
    BY_CLASS_PREFIX,
    COMMON_SCHEMAS,
    cast_to_schema,
    get_table_schemas,
    is_analysis_table,
)
from spark_eval.store.snapshot import create_snapshot


class TableReader:
    """The tables of the runs called `name`. After a concurrent replacement, `store` becomes a snapshot."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name

    def iter_parts(
        self, runs: Sequence[RunRecord], table: str, expected_row_counts: Mapping[str, int] | None = None
    ) -> Iterator[pa.Table]:
        """Yield the rows that `runs` have in `table`, with canonical segment names.

        Raises:
            CorruptStoreError: at the end, if a run's row count is not that of its manifest, or that of
                `expected_row_counts` by run id.
        """
        row_counts: Counter[str] = Counter()
        for record, rows in self.store.read_table(runs, table):
            row_counts[record.run_id] += len(rows)
            if len(rows) or is_analysis_table(table):
                yield self._update_segment_names(record, table, rows)
        for record in runs:
            row_count = row_counts[record.run_id]
            expected_count = (expected_row_counts or {}).get(record.run_id, record.contents["rows"].get(table, 0))
            lacks_analysis = table in record.contents["analyses"] and record.run_id not in row_counts
            if lacks_analysis or expected_count not in (None, row_count):
                self._require_current(record)
                raise CorruptStoreError(
                    f'The stored {table} of "{self.name}" for {record.period} do not match its record: expected '
                    f"{expected_count:,} rows, got {row_count:,}. Files were removed or copied. Restore them, or run "
                    "the job again."
                )

    def _update_segment_names(self, record: RunRecord, table: str, rows: pa.Table) -> pa.Table:
        if "segment" not in rows.column_names or not has_fractional_segments(record.segment_types):
            return rows
        if "segment_values" in rows.column_names and not is_analysis_table(table):
            return rename_segments(rows, get_segment_renames(rows, record.segment_types))
        for _, group_rows in self.store.read_table([record], get_task(record.settings.task).metrics_table_name):
            rows = rename_segments(rows, get_segment_renames(group_rows, record.segment_types))
        return rows

    def _require_current(self, record: RunRecord) -> None:
        """Raise if `record` was replaced, and keep its successor in memory for the next attempt."""
        for current in self.store.list_records([record.period.day]):
            if current.period == record.period and current.run_id != record.run_id:
                self.store = create_snapshot(self.store, current)
                raise RunReplacedError(
                    f'Another job replaced the run of "{self.name}" for {record.period} while it was read. Load it '
                    "again."
                )

    def read_table(self, runs: Sequence[RunRecord], table: str) -> pa.Table:
        """Return all rows that `runs` have in `table`, in its current schema."""
        schemas = COMMON_SCHEMAS if table in COMMON_SCHEMAS else get_table_schemas(get_task(runs[0].settings.task))
        parts = list(self.iter_parts(runs, table))
        if parts and all(part.schema == parts[0].schema for part in parts):  # one cast is faster than many
            parts = [pa.concat_tables(parts).combine_chunks()]
        return pa.concat_tables(
            [schemas[table].empty_table(), *(cast_to_schema(part, schemas[table]) for part in parts)]
        )

    def read_serialized_runs(self, runs: Sequence[RunRecord]) -> list[SerializedEvaluation]:
        """Return the states of `runs`, one per batch of runs that have equal settings, types and nested evaluations.

        The batches are ordered by their latest periods. Bins are read only when `read_summaries` is called.
        """
        batches: dict[tuple[Any, ...], list[RunRecord]] = {}
        for run in runs:
            layout = (_has_all_scores(run), run.contents.get("has_pairs"))
            batches.setdefault((*layout, run.row["settings"], run.row["segment_types"]), []).append(run)
        return [self._read_batch(batch) for batch in sorted(batches.values(), key=lambda batch: batch[-1].period)]

    def _read_batch(self, runs: Sequence[RunRecord]) -> SerializedEvaluation:
        settings, segment_types, contents = runs[0].settings, runs[0].segment_types, runs[0].contents
        if "metrics" in contents["rows"]:
            read_histograms = partial(self._read_histograms, runs, settings, segment_types)
            read_all_scores = partial(read_histograms, ALL_SCORES_PREFIX) if _has_all_scores(runs[0]) else None
            return replace(read_histograms(""), read_all_scores=read_all_scores)
        by_class = None
        if "has_pairs" in contents:
            class_settings, class_types = get_task(settings.task).describe_by_class(settings, contents["has_pairs"])
            by_class = self._read_histograms(runs, class_settings, segment_types | class_types, BY_CLASS_PREFIX)
        sums = self.read_table(runs, "sums")
        return SerializedSums(settings=settings, segment_types=segment_types, group_rows=sums, by_class=by_class)

    def _read_histograms(
        self, runs: Sequence[RunRecord], settings: Settings, segment_types: SegmentTypes, prefix: str
    ) -> SerializedHistograms:
        metrics = self.read_table(runs, f"{prefix}metrics")
        nonempty_group_counts = Counter(metrics["run_id"].filter(pc.greater(metrics["rows"], 0)).to_pylist())
        summary_counts = {run.run_id: nonempty_group_counts[run.run_id] for run in runs}

        def read_summaries() -> Iterator[pa.Table]:
            with translate_os_errors("Cannot read the stored results"):
                yield from self.iter_parts(runs, f"{prefix}summary", summary_counts)

        return SerializedHistograms(
            settings=settings, segment_types=segment_types, group_rows=metrics, read_summaries=read_summaries
        )

    def verify_state(self, run: RunRecord) -> None:
        """Read the tables of the state of `run`, and raise `CorruptStoreError` unless it can be loaded."""
        serialized = self._read_batch([run])
        histograms = serialized.by_class if isinstance(serialized, SerializedSums) else serialized
        if isinstance(histograms, SerializedHistograms):
            for _ in histograms.read_summaries():
                pass


def _has_all_scores(run: RunRecord) -> bool:
    return f"{ALL_SCORES_PREFIX}metrics" in run.contents["rows"]
