"""Summing rows into the cells of `core.additive_statistics`, for tasks whose state is a table of sums."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core import limits
from spark_eval.core.additive_statistics import build_statistics, merge_statistics
from spark_eval.core.arrays import Array, Columns, compute_dense_ranks, sum_by_id
from spark_eval.core.group_keys import encode_rows, make_keys
from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.sparse import CROSSED_BREAKDOWN, compute_weight_squares, project_breakdown_keys
from spark_eval.engine.prepare.normalizer import RowNormalizer
from spark_eval.engine.prepare.row_states import get_exclusion_indices
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS

# From the ids of the non-empty cells to their key columns: `figure`, and any of `at`, `of` and `to`.
CellKeysFunction = Callable[[Array], Mapping[str, Any]]


@dataclass(frozen=True)
class SegmentedRows:
    """The segment and the weight of each row of a batch, for one model. The segments cross all segment columns."""

    keys: pa.Table  # the group key of each segment
    segment_indices: Array
    weight: Array | None  # None if every weight is 1
    weight_squares: Array | None

    @classmethod
    def iter_models(
        cls, columns: Mapping[str, Any], row_count: int, normalizer: RowNormalizer
    ) -> Iterator[SegmentedRows]:
        """Yield the rows for each model in turn. `columns` are the prepared keys and, if there is one, the weight."""
        settings = normalizer.settings
        segment_indices, segments = np.zeros(row_count, np.intp), None
        if settings.by:
            segment_indices, segments = encode_rows(
                pa.table({key: columns[key] for key in normalizer.schema.key_names})
            )
            limits.check_segment_count(len(segments), len(settings.models), settings.segment_columns)
        weight = np.asarray(columns[PreparedSchema.WEIGHT]) if PreparedSchema.WEIGHT in columns else None
        weight_squares = None if weight is None else compute_weight_squares(weight, settings)
        for model_index in range(len(settings.models)):
            keys = make_keys(normalizer.key_schema, model_index, CROSSED_BREAKDOWN, segments)
            yield cls(keys, segment_indices, weight, weight_squares)

    def take_rows(self, row_indices: Array) -> SegmentedRows:
        return replace(
            self,
            segment_indices=self.segment_indices[row_indices],
            weight=None if self.weight is None else self.weight[row_indices],
            weight_squares=None if self.weight_squares is None else self.weight_squares[row_indices],
        )

    def sum_cells(
        self,
        cell_ids: Array,
        build_cell_keys: CellKeysFunction,
        values: Array | None = None,
        *,
        with_variance: bool = False,
    ) -> pa.Table:
        """Return the non-empty cells of the rows, of which there must be at least one.

        `cell_ids` are non-negative integers. The cells get `rows`, `weight` and `squares`; with `values` also `total`;
        and with `with_variance` also `cross` and `total_squares`.
        """
        cell_indices, keys, distinct_ids = self._index_cells(cell_ids)
        row_counts = sum_by_id(cell_indices, len(keys))

        def sum_weighted(weight: Array | None, factor: Array | None) -> Array:
            if weight is None:
                return row_counts if factor is None else sum_by_id(cell_indices, len(keys), factor)
            return sum_by_id(cell_indices, len(keys), weight if factor is None else factor * weight)

        terms: Columns = {"rows": row_counts}
        terms["weight"] = sum_weighted(self.weight, None)
        terms["squares"] = sum_weighted(self.weight_squares, None)
        if values is not None:
            terms["total"] = sum_weighted(self.weight, values)
            if with_variance:
                terms["cross"] = sum_weighted(self.weight_squares, values)
                terms["total_squares"] = sum_weighted(self.weight_squares, np.square(values, dtype=float))
        return build_statistics(keys, **build_cell_keys(distinct_ids), **terms)

    def count_excluded(self, state: Array) -> pa.Table:
        """Return a cell per segment and reason that counts the rows, all of which are excluded with this `state`."""
        cell_indices, keys, reason_indices = self._index_cells(get_exclusion_indices(state))
        names = np.array(EXCLUDED_COUNT_COLUMNS)[reason_indices]
        return build_statistics(keys, figure=names, rows=sum_by_id(cell_indices, len(keys)))

    def _index_cells(self, cell_ids: Array) -> tuple[Array, pa.Table, Array]:
        """Return each row's index among the non-empty cells, and the group key and the id of each of those cells."""
        cells_per_segment = int(cell_ids.max()) + 1
        cell_indices, cell_keys = compute_dense_ranks(self.segment_indices * cells_per_segment + cell_ids)
        return cell_indices, self.keys.take(cell_keys // cells_per_segment), cell_keys % cells_per_segment


def merge_partition_cells(partition_cells: Iterable[pa.Table | None], settings: Settings) -> pa.Table:
    """Merge the cells of `SegmentedRows` from all partitions, and roll them up to each of `settings.breakdowns`."""
    crossed_cells = merge_statistics(cells for cells in partition_cells if cells is not None)
    assert crossed_cells is not None
    breakdown_indices = range(len(settings.breakdowns))
    cells = merge_statistics(project_breakdown_keys(crossed_cells, settings, index) for index in breakdown_indices)
    assert cells is not None
    return cells
