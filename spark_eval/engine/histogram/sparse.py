"""The mergeable state of the binned path: aggregates per group, bin and class."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_dense_ranks,
    compute_offsets,
    concat_arrays,
    concat_columns,
    get_element_indices,
    replace_non_finite,
    take_rows,
)
from spark_eval.core.bins import AMOUNT_FIELDS, Bins
from spark_eval.core.group_keys import encode_rows, get_key_names
from spark_eval.core.settings import Settings
from spark_eval.engine.aggregates import GroupAggregates, pad_empty_groups
from spark_eval.engine.amounts import AMOUNT_AGGREGATES, MISSING_AMOUNT
from spark_eval.engine.prepare.class_pairs import expand_class_pairs, is_paired
from spark_eval.engine.prepare.row_states import EXCLUSION_COLUMNS
from spark_eval.metrics.discrimination import compute_discrimination_sums
from spark_eval.metrics.losses import sum_bin_losses

if TYPE_CHECKING:
    from spark_eval.engine.messages import HistogramMessage

# The operation that merges each aggregate of a cell. Without weights, `weight` and `squares` equal `n` and are omitted.
CELL_AGGREGATES = {"n": "sum", "score": "sum", "lo": "min", "hi": "max", "weight": "sum", "squares": "sum"}
CELL_AGGREGATES |= dict.fromkeys(AMOUNT_AGGREGATES, "sum")
# The ufunc and the identity element of each operation.
MERGE_OPERATIONS = {"sum": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}
CROSSED_BREAKDOWN = -1  # the breakdown by all segment columns at once, from which the others are derived
_CACHED_CELLS = 16_384  # whole groups of about this many cells keep the temporary arrays of the losses in the CPU cache


def build_row_aggregates(score: Any, weight: Any, row_count: Any, settings: Settings) -> dict[str, Any]:
    """Return the cell aggregates of single rows. The arguments are arrays or Spark columns; `weight` may be None."""
    aggregates = {"n": row_count, "score": score, "lo": score, "hi": score}
    if weight is None:
        return aggregates
    return aggregates | {"score": score * weight, "weight": weight, "squares": compute_weight_squares(weight, settings)}


def compute_weight_squares(weight: Any, settings: Settings) -> Any:
    """Return each row's term in the sum of squared weights. A frequency weight w counts as w rows of weight 1."""
    return weight if settings.weights_repeat_rows else weight * weight


def project_breakdown_keys(crossed_keys: pa.Table, settings: Settings, breakdown: int) -> pa.Table:
    """Return `crossed_keys` as keys of `breakdown`, with nulls in the segment columns that it does not use."""
    unused_key_names = set(get_key_names(settings)) - set(get_key_names(settings, settings.breakdowns[breakdown]))
    replacements = {name: pa.nulls(len(crossed_keys), crossed_keys[name].type) for name in unused_key_names}
    replacements["breakdown"] = pa.array(np.full(len(crossed_keys), breakdown, np.int32))
    columns = [replacements.get(name, crossed_keys[name]) for name in crossed_keys.column_names]
    return pa.table(columns, schema=crossed_keys.schema)


@dataclass(frozen=True)
class SparseHistogram:
    """The nonempty cells of some groups. A cell is one class of one bin of one group.

    After `merge_all`, each cell occurs once, in order of group and then of descending `bin_class_keys`.
    """

    keys: pa.Table  # a row per group
    excluded_sums: Array  # shape (groups, len(EXCLUSION_COLUMNS))
    group_indices: Array  # per cell, like the fields below
    bin_class_keys: Array  # 2 * bin index, plus 1 for the positives
    aggregates: Columns  # see `CELL_AGGREGATES`
    cumulative_counts: Columns | None = None  # `tp` and `fp` at the end of the cell's bin, from Spark's windows

    @property
    def cell_count(self) -> int:
        return len(self.bin_class_keys)

    def to_message(self) -> HistogramMessage:
        return {
            "message_type": "histogram",
            "keys": self.keys,
            "excluded_sums": self.excluded_sums,
            "group_indices": self.group_indices,
            "bin_class_keys": self.bin_class_keys,
            "aggregates": self.aggregates,
        }

    @classmethod
    def from_message(cls, message: HistogramMessage) -> SparseHistogram:
        return cls(
            message["keys"],
            message["excluded_sums"],
            message["group_indices"],
            message["bin_class_keys"],
            message["aggregates"],
        )

    @classmethod
    def concat_groups(cls, histograms: Sequence[SparseHistogram]) -> SparseHistogram:
        """Concatenate `histograms`, without merging equal groups or cells."""
        offsets = compute_offsets(np.array([histogram.keys.num_rows for histogram in histograms]))
        return cls(
            pa.concat_tables([histogram.keys for histogram in histograms]),
            concat_arrays([histogram.excluded_sums for histogram in histograms]),
            concat_arrays([part.group_indices + offset for part, offset in zip(histograms, offsets, strict=False)]),
            concat_arrays([histogram.bin_class_keys for histogram in histograms]),
            concat_columns([histogram.aggregates for histogram in histograms]),
        )

    @classmethod
    def merge_all(cls, histograms: Sequence[SparseHistogram]) -> SparseHistogram:
        """Combine the equal groups and cells of `histograms`, and sort the cells."""
        group_codes, keys = encode_rows(pa.concat_tables([histogram.keys for histogram in histograms]))
        excluded_sums = np.zeros((keys.num_rows, len(EXCLUSION_COLUMNS)))
        np.add.at(excluded_sums, group_codes, concat_arrays([histogram.excluded_sums for histogram in histograms]))

        offsets = compute_offsets(np.array([histogram.keys.num_rows for histogram in histograms]))
        input_groups = concat_arrays(
            [group_codes[offset:].take(part.group_indices) for part, offset in zip(histograms, offsets, strict=False)]
        )
        input_keys = concat_arrays([histogram.bin_class_keys for histogram in histograms])
        cell_indices, group_indices, bin_class_keys = _index_cells(input_groups, input_keys)
        input_aggregates = concat_columns([histogram.aggregates for histogram in histograms])
        aggregates = _merge_cell_aggregates(input_aggregates, cell_indices, len(bin_class_keys))

        # Cumulative counts stay valid only if no two groups were combined.
        cumulative_counts = None
        if len(histograms) == 1 and keys.num_rows == len(group_codes) and histograms[0].cumulative_counts is not None:
            cumulative_counts = take_rows(histograms[0].cumulative_counts, np.argsort(cell_indices))
        return cls(keys, excluded_sums, group_indices, bin_class_keys, aggregates, cumulative_counts)

    def take_cells(self, cell_indices: Array) -> SparseHistogram:
        """Return all groups, with only the cells at `cell_indices`."""
        return SparseHistogram(
            self.keys,
            self.excluded_sums,
            self.group_indices[cell_indices],
            self.bin_class_keys[cell_indices],
            take_rows(self.aggregates, cell_indices),
        )

    def expand_breakdowns(self, settings: Settings) -> SparseHistogram:
        """Derive the merged cells of every breakdown from merged cells of `CROSSED_BREAKDOWN`."""
        histograms = []
        for breakdown, columns in enumerate(settings.breakdowns):
            histogram = replace(self, keys=project_breakdown_keys(self.keys, settings, breakdown))
            if is_paired(columns):
                histogram = SparseHistogram.merge_all([histogram._expand_class_pairs(settings)])
            elif len(columns) != len(settings.segment_columns):
                histogram = SparseHistogram.merge_all([histogram])
            histograms.append(histogram)
        return SparseHistogram.concat_groups(histograms)

    def _expand_class_pairs(self, settings: Settings) -> SparseHistogram:
        """Copy the cells of each class's positives into every one-vs-one pair of that class."""
        source_groups, keys = expand_class_pairs(self.keys, settings)
        source_starts = np.searchsorted(self.group_indices, np.arange(len(self.keys) + 1))
        cell_indices, starts = get_element_indices(source_starts, source_groups)
        return replace(
            self.take_cells(cell_indices),
            keys=keys,
            excluded_sums=self.excluded_sums[source_groups],
            group_indices=np.repeat(np.arange(len(source_groups)), np.diff(starts)),
        )

    def to_aggregates(self, settings: Settings) -> tuple[GroupAggregates, Array] | None:
        """Convert merged cells to sums and bins, and also return each bin's index in the grid.

        Return None if rounding in the grid has made the score ranges of two bins overlap.
        """
        group_count = self.keys.num_rows
        sums = dict(zip(EXCLUSION_COLUMNS, self.excluded_sums.T, strict=True))
        if not self.cell_count:
            no_indices = self.bin_class_keys
            return GroupAggregates(self.keys, sums | {"rows": np.zeros(group_count)}, None, no_indices), no_indices

        bin_indices = self.bin_class_keys >> 1
        is_positive = (self.bin_class_keys & 1).astype(bool)
        is_group_start = np.append(True, self.group_indices[1:] != self.group_indices[:-1])
        first_cells = np.flatnonzero(is_group_start | np.append(True, bin_indices[1:] != bin_indices[:-1]))
        nonempty_groups = self.group_indices[is_group_start]
        bins = Bins.from_columns(
            np.append(np.flatnonzero(is_group_start[first_cells]), len(first_cells)),
            np.array(settings.signs)[self.keys["model"].to_numpy()[nonempty_groups]],
            **self._build_bin_columns(first_cells, is_positive),
        )
        if np.any((bins.lo[:-1] <= bins.hi[1:]) & ~is_group_start[first_cells[1:]]):
            return None
        cell_sums = self._sum_cells_per_group(np.flatnonzero(is_group_start), is_positive, settings)
        sums |= pad_empty_groups(compute_discrimination_sums(bins) | cell_sums, nonempty_groups, group_count)
        return GroupAggregates(self.keys, sums, bins, nonempty_groups), bin_indices[first_cells]

    def _build_bin_columns(self, first_cells: Array, is_positive: Array) -> Columns:
        """Return the columns of `Bins`. A bin has one cell, or the positives' cell followed by the negatives'."""
        aggregates = self.aggregates
        last_cells = np.append(first_cells[1:], self.cell_count) - 1
        has_both_classes = first_cells != last_cells

        def split_by_class(values: Array) -> tuple[Array, Array]:
            return values[first_cells] * is_positive[first_cells], values[last_cells] * ~is_positive[last_cells]

        columns = {
            "hi": np.maximum(aggregates["hi"][first_cells], aggregates["hi"][last_cells]),
            "lo": np.minimum(aggregates["lo"][first_cells], aggregates["lo"][last_cells]),
        }
        columns["pos"], columns["neg"] = split_by_class(aggregates.get("weight", aggregates["n"]))
        if "squares" in aggregates:
            columns["pos_squares"], columns["neg_squares"] = split_by_class(aggregates["squares"])
            columns["rows"] = aggregates["n"][first_cells] + aggregates["n"][last_cells] * has_both_classes
        columns |= {name: split_by_class(aggregates[name])[0] for name in AMOUNT_FIELDS if name in aggregates}
        with np.errstate(over="ignore", invalid="ignore"):
            first_sums = replace_non_finite(aggregates["score"][first_cells])
            columns["score_sum"] = first_sums + replace_non_finite(aggregates["score"][last_cells]) * has_both_classes
        return columns | take_rows(self.cumulative_counts or {}, first_cells)

    def _sum_cells_per_group(self, group_starts: Array, is_positive: Array, settings: Settings) -> Columns:
        """Return the sums that need each class's own score range, or aggregates that `Bins` does not keep."""
        row_counts, lo, hi, score_sums = (self.aggregates[name] for name in ("n", "lo", "hi", "score"))
        weights = self.aggregates.get("weight", row_counts)
        columns = {"lo": lo, "hi": hi, "weight": weights, "score_sum": score_sums, "is_positive": is_positive}
        starts, sums_by_batch = np.append(group_starts, self.cell_count), []
        batch_edges = np.flatnonzero(np.diff(group_starts // _CACHED_CELLS, prepend=-1, append=-1))
        for begin, end in itertools.pairwise(batch_edges):
            batch = take_rows(columns, slice(starts[begin], starts[end]))
            sums_by_batch.append(sum_bin_losses(**batch, starts=starts[begin : end + 1] - starts[begin]))
        sums = concat_columns(sums_by_batch)
        if settings.is_weighted:
            sums["positive_rows"] = np.add.reduceat(row_counts * is_positive, group_starts)
        for name in ("amount", MISSING_AMOUNT):
            if name in self.aggregates:
                sums[name] = np.add.reduceat(self.aggregates[name] * is_positive, group_starts)
        return sums


def _index_cells(group_indices: Array, bin_class_keys: Array) -> tuple[Array, Array, Array]:
    """Return each input's index among the distinct, sorted cells; and the group index and key of those cells."""
    key_ranks, negated_keys = compute_dense_ranks(-bin_class_keys)
    cell_indices, distinct_cells = compute_dense_ranks(group_indices * len(negated_keys) + key_ranks)
    cell_groups = distinct_cells // max(len(negated_keys), 1)
    return cell_indices, cell_groups, -negated_keys.take(distinct_cells - cell_groups * len(negated_keys))


def _merge_cell_aggregates(aggregates: Columns, cell_indices: Array, cell_count: int) -> Columns:
    merged = {}
    with np.errstate(invalid="ignore", over="ignore"):
        for name, values in aggregates.items():
            merge_ufunc, identity = MERGE_OPERATIONS[CELL_AGGREGATES[name]]
            merged[name] = np.full(cell_count, identity)
            merge_ufunc.at(merged[name], cell_indices, values)
    return merged
