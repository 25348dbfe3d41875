"""The scan of a task whose metrics are functions of sums over rows, such as a mean absolute error."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.analysis import additive
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.additive_statistics import merge_statistics
from spark_eval.core.arrays import Array
from spark_eval.core.settings import Settings
from spark_eval.engine.cell_sums import SegmentedRows, merge_partition_cells
from spark_eval.engine.prepare.factory import NUMERIC_LABELS, NormalizerFactory
from spark_eval.engine.prepare.normalizer import RowNormalizer
from spark_eval.engine.prepare.row_states import find_excluded_rows
from spark_eval.engine.prepare.scan import iter_chunks, prepare_scan
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Field, Source


@dataclass(frozen=True)
class ModelRows:
    """A non-empty batch of the prepared rows that one model can use."""

    table: pa.Table
    model_index: int

    @property
    def score(self) -> Array:
        return self.get_column(PreparedSchema.get_score_name(self.model_index))

    @property
    def label(self) -> Array:
        """The numeric label that `NUMERIC_LABELS` reads."""
        return self.get_column(PreparedSchema.LABEL)

    def get_column(self, name: str) -> Array:
        """Return the prepared column `name`. A key is decoded, with None or NaN where it is missing."""
        column = self.table[name]
        return (column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column).to_numpy()


@dataclass(frozen=True)
class CellValues:
    """Per-row `values` that are summed separately for each of the non-negative integer `cell_ids`, stored as `at`."""

    cell_ids: Array
    values: Array


# From rows to the per-row values of each statistic. It runs on executors, and is pickled by value.
RowStatistics = Callable[[ModelRows], Mapping[str, Array | CellValues]]


def compute_additive_evaluation(
    source: Source,
    settings: Settings,
    compute_statistics: RowStatistics,
    *,
    extra_fields: Sequence[Field] = (),
    factory: NormalizerFactory = NUMERIC_LABELS,
) -> Evaluation:
    """Sum the statistics of every model and segment in one scan, with weights and the counts of excluded rows.

    `additive.sum_terms(evaluation, figure=name)` then returns the terms of the statistic `name` for each group. Its
    weighted mean is `total / weight`. The columns of `extra_fields` must be among the settings' `required_columns` or
    `optional_columns`, since a source may convert no others.
    """
    scan = prepare_scan(source, settings, extra_fields, factory)
    normalizer, batch_rows = scan.normalizer, source.tuning.batch_rows

    def sum_partition(tables: Iterable[pa.Table]) -> Iterator[pa.Table | None]:
        batches = iter_chunks(tables, batch_rows)
        yield merge_statistics(cells for rows in batches for cells in _sum_batch(rows, normalizer, compute_statistics))

    cells = merge_partition_cells(scan.map_partitions(sum_partition), scan.settings)
    evaluation = additive.build_from_scan(scan.settings, normalizer.get_key_fields(with_order=True), cells)
    total_indices = evaluation.total_group_indices
    scan.validate_totals({name: counts[total_indices] for name, counts in evaluation.metrics.items()})
    return evaluation


def _sum_batch(rows: pa.Table, normalizer: RowNormalizer, compute_statistics: RowStatistics) -> Iterator[pa.Table]:
    state = rows[PreparedSchema.STATE].to_numpy()
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    for model_index, segmented in enumerate(SegmentedRows.iter_models(columns, len(rows), normalizer)):
        model_rows = ModelRows(rows, model_index)
        excluded_indices = find_excluded_rows(state, model_rows.score)
        if len(excluded_indices):
            yield segmented.take_rows(excluded_indices).count_excluded(state[excluded_indices])
            if len(excluded_indices) == len(rows):
                continue
            usable_indices = np.delete(np.arange(len(rows)), excluded_indices)
            model_rows = ModelRows(rows.take(usable_indices), model_index)
            segmented = segmented.take_rows(usable_indices)
        single_cell = np.zeros(len(model_rows.table), np.intp)
        yield segmented.sum_cells(single_cell, partial(_build_cell_keys, "rows"))
        for name, values in compute_statistics(model_rows).items():
            if name in additive.ROW_COUNT_STATISTICS or name.startswith("rows_"):
                raise ValueError(f'compute_statistics: the statistic name "{name}" is reserved for row counts.')
            cells = values if isinstance(values, CellValues) else CellValues(single_cell, values)
            yield segmented.sum_cells(cells.cell_ids, partial(_build_cell_keys, name), cells.values, with_variance=True)


def _build_cell_keys(statistic: str, cell_ids: Array) -> dict[str, Any]:
    return {"figure": statistic, "at": cell_ids}
