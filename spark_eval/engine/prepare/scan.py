"""A source with its row normalizer: validated, probed, and ready to run stages over prepared rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import pyarrow as pa

from spark_eval.core.arrays import Columns
from spark_eval.core.errors import NoDataError, SparkEvalError
from spark_eval.core.jit import is_jit_enabled, record_scores, select_kernels
from spark_eval.core.settings import Settings
from spark_eval.engine.executor import SerialExecutor, run_stages
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.binary_normalizer import BinaryNormalizer
from spark_eval.engine.prepare.factory import BINARY_LABELS, NormalizerFactory
from spark_eval.engine.prepare.field_types import FullyTypedSource
from spark_eval.engine.prepare.normalizer import RowNormalizer
from spark_eval.engine.prepare.probe import NO_DATA_HINT, SourceProbe, read_probe
from spark_eval.engine.prepare.row_states import drop_label_states
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import ColumnTypeChangedError, FallbackRequiredError, Field, Source, Stage
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS

T = TypeVar("T")


@dataclass(frozen=True)
class PreparedScan:
    """The prepared rows of a source. Stages run where the source runs its tasks, or on the driver if it is cached."""

    source: Source
    factory: NormalizerFactory
    normalizer: RowNormalizer
    probe: pa.Table  # the first prepared rows
    cached_rows: pa.Table | None = None  # all prepared rows, if the input is small
    allows_no_usable_rows: bool = False  # for a stream's batch, whose excluded rows are still counted

    @classmethod
    def from_probe(cls, probe: SourceProbe, factory: NormalizerFactory, normalizer: RowNormalizer) -> PreparedScan:
        """Create the scan of `probe.source`, with its rows cached if the probe contains all of them."""
        rows = normalize_tables(normalizer, probe.head)
        return cls(probe.source, factory, normalizer, rows, rows if probe.is_complete else None)

    @property
    def settings(self) -> Settings:
        return self.normalizer.settings

    @property
    def fields(self) -> list[Field]:
        return list(self.normalizer.fields.values())

    @property
    def expected_rows(self) -> float:
        """An estimate of the number of prepared rows, or infinity if there is none."""
        return self.source.expected_rows * self.normalizer.expansion_factor

    def select_fields(self, aliases: Collection[str]) -> PreparedScan:
        """Return a scan that reads only `aliases` and the fields that decide the row state."""
        return replace(self, normalizer=self.normalizer.select_fields(aliases))

    def with_settings(self, settings: Settings) -> PreparedScan:
        return replace(self, normalizer=replace(self.normalizer, settings=settings))

    def drop_labels(self) -> PreparedScan:
        """Return a scan of a binary label's rows in which all are negatives, including those that have no label."""
        assert isinstance(self.normalizer, BinaryNormalizer)
        if self.cached_rows is None and not self.settings.negative_sampling_rate:
            return prepare_scan(self.source, self.settings.drop_labels(), factory=self.factory)
        settings = replace(self.settings, label=None, cluster=None, amount=None)
        return replace(
            self,
            normalizer=replace(self.normalizer, settings=settings, drops_labels=True),
            probe=_drop_row_labels(self.probe),
            cached_rows=None if self.cached_rows is None else _drop_row_labels(self.cached_rows),
        )

    def prepare_rows(self, tables: Sequence[pa.Table]) -> pa.Table:
        """Normalize the raw `tables`, and concatenate them."""
        return normalize_tables(self.normalizer, tables)

    def read_head(self, row_count: int) -> pa.Table:
        """Return up to `row_count` prepared rows from the start of the source."""
        return self.prepare_rows(self.source.read_head(self.fields, row_count // self.normalizer.expansion_factor))

    def try_cache_rows(self, max_rows: int) -> PreparedScan | None:
        """Return this scan with `cached_rows`, or None if it has more than `max_rows` prepared rows."""
        max_raw_rows = max_rows // self.normalizer.expansion_factor
        tables = self.source.read_head(self.fields, max_raw_rows + 1, expects_all=True)
        return replace(self, cached_rows=self.prepare_rows(tables)) if sum(map(len, tables)) <= max_raw_rows else None

    def sample_rows(self) -> tuple[pa.Table, float]:
        """Return a sample of the prepared rows, and the sampling weight of each."""
        if self.cached_rows is not None:
            return self.cached_rows, 1.0
        max_raw_rows = max(self.source.tuning.sample_rows // self.normalizer.expansion_factor, 1)
        sample = self.source.sample_rows(self.fields, max_raw_rows)
        return self.prepare_rows(sample.tables), sample.sampling_weight

    def map_partitions(self, stage: Stage) -> Iterable[Any]:
        """Run `stage` on the prepared rows of each input partition, and return the values that it yields."""
        if self.cached_rows is not None:
            return stage([self.cached_rows])
        return self.source.map_partitions(self.fields, self._add_kernel_selection(self._wrap_stage(stage)))

    def run_shuffle(self, stages: Sequence[Stage], partition_count: int) -> Iterable[Any]:
        """Run `stages` as `Source.run_stages` does, with prepared rows as the input of the first."""
        if self.cached_rows is not None:
            return run_stages(SerialExecutor(), [[self.cached_rows]], stages, partition_count)
        stages = [self._add_kernel_selection(stage) for stage in (self._wrap_stage(stages[0]), *stages[1:])]
        return self.source.run_stages(self.fields, stages, partition_count)

    def validate_totals(self, totals: Columns) -> None:
        """Raise if the row counts of the models' totals show an unexpected label, or no usable row."""
        self.factory.validate_totals(totals, self.normalizer, self.source)
        if not self.allows_no_usable_rows:
            require_usable_rows(totals)

    def _wrap_stage(self, stage: Stage) -> Stage:
        # The stage is pickled, so it captures these values and not `self`.
        normalizer, batch_rows = self.normalizer, self.source.tuning.batch_rows
        read_rows = self.source.tuning.compute_read_rows(len(self.fields))

        def prepare_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
            for table in (chunk for raw_rows in tables for chunk in iter_chunks([raw_rows], read_rows)):
                record_scores(table.num_rows * normalizer.scores_per_row)
                yield from normalizer.iter_batches(table, batch_rows)

        return lambda tables: stage(prepare_tables(tables))

    def _add_kernel_selection(self, stage: Stage) -> Stage:
        """Return `stage`, preceded by the choice between numpy and compiled loops in the process that runs it."""
        min_compiled_scores, expected_rows = self.source.tuning.min_compiled_scores, self.source.expected_rows
        rows_per_process = expected_rows / self.source.process_count if math.isfinite(expected_rows) else 0
        expected_score_count = rows_per_process * self.normalizer.scores_per_row

        def select_and_run(values: Iterable[Any]) -> Iterator[Any]:
            select_kernels(expected_score_count, min_compiled_scores)
            return stage(values)

        return select_and_run


def prepare_scan(
    source: Source,
    settings: Settings,
    extra_fields: Sequence[Field] = (),
    factory: NormalizerFactory = BINARY_LABELS,
) -> PreparedScan:
    """Validate the columns of `source`, probe its first rows, and return the scan of its prepared rows.

    `factory` declares the task's fields and creates its normalizer. `extra_fields` are read as well, and replace
    any field with the same alias.
    """
    source.scan_counter.record_kernel(is_jit_enabled())  # for a small input, which needs no further scan
    fields = factory.resolve_fields(source.schema, settings) | {field.alias: field for field in extra_fields}
    probe = read_probe(source, fields.values(), source.tuning.probe_rows)
    return PreparedScan.from_probe(probe, factory, factory.create_normalizer(probe, settings))


def run_with_fallback(source: Source, function: Callable[[Source], T]) -> T:
    """Return `function(source)`. If the source cannot deliver correct rows, call it again with the fallback source."""
    try:
        return function(source)
    except ColumnTypeChangedError:
        if isinstance(source, FullyTypedSource):
            raise
        fallback_source: Source | None = cast(Source, FullyTypedSource(source))
    except FallbackRequiredError as error:
        if (fallback_source := source.get_fallback(str(error))) is None:
            raise SparkEvalError(str(error)) from None
    assert fallback_source is not None
    return run_with_fallback(fallback_source, function)


def require_usable_rows(totals: Columns) -> None:
    """Raise `NoDataError`, with the counts of the excluded rows, if `totals["rows"]` is 0 for every model."""
    if totals["rows"].any():
        return
    excluded_counts = {
        name.removeprefix("rows_").replace("_", " "): totals[name].max(initial=0) for name in EXCLUDED_COUNT_COLUMNS
    }
    reasons = ", ".join(f"{reason}: {count:,.0f}" for reason, count in excluded_counts.items() if count)
    problem = f"No row is usable ({reasons})" if reasons else "The input has no usable rows"
    raise NoDataError(f"{problem}. {NO_DATA_HINT}")


def normalize_tables(normalizer: RowNormalizer, tables: Sequence[pa.Table]) -> pa.Table:
    """Return the raw `tables` as one prepared table, which has its columns even if it has no rows."""
    nonempty_tables = [table for table in tables if table.num_rows]
    if not nonempty_tables:
        fields = normalizer.fields.values()
        return normalizer(pa.table({field.alias: pa.array([], casts.normalize_type(field.type)) for field in fields}))
    return concat_prepared_tables([normalizer(table) for table in nonempty_tables])


def concat_prepared_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate prepared tables. If a key is dictionary-encoded in only some of them, the keys are decoded."""
    if any(table.schema != tables[0].schema for table in tables):
        tables = list(map(decode_keys, tables))
    return pa.concat_tables(tables)


def decode_keys(rows: pa.Table) -> pa.Table:
    """Return prepared `rows` without the dictionary encoding of their keys."""
    decoded_schema = pa.schema(
        field.with_type(casts.normalize_type(field.type)) if PreparedSchema.is_key_name(field.name) else field
        for field in rows.schema
    )
    return rows if decoded_schema == rows.schema else rows.cast(decoded_schema)


def iter_chunks(tables: Iterable[pa.Table], chunk_rows: int) -> Iterator[pa.Table]:
    """Concatenate or split the prepared `tables` into chunks of about `chunk_rows` rows."""
    chunk_rows = max(chunk_rows, 1)
    pending: list[pa.Table] = []
    pending_rows = 0
    for table in tables:
        # Equal slices leave no remainder that would have to be copied into the next chunk.
        slice_rows = max(math.ceil(table.num_rows / max(round(table.num_rows / chunk_rows), 1)), 1)
        for offset in range(0, table.num_rows, slice_rows):
            pending.append(table.slice(offset, slice_rows))
            pending_rows += pending[-1].num_rows
            if pending_rows >= 0.5 * chunk_rows:
                yield concat_prepared_tables(pending)
                pending, pending_rows = [], 0
    if pending_rows:
        yield concat_prepared_tables(pending)


def _drop_row_labels(rows: pa.Table) -> pa.Table:
    state = drop_label_states(rows[PreparedSchema.STATE].to_numpy())
    return rows.drop_columns(PreparedSchema.STATE).append_column(PreparedSchema.STATE, pa.array(state))
