"""`Bins`, the mergeable score histogram from which every binary metric is computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import (
    Array,
    accumulate_per_group,
    compute_offsets,
    compute_ratio,
    find_argmax_per_group,
    get_element_indices,
    lazy_array,
    mark_greedy_edges,
    repeat_per_group,
    search_per_group,
    sum_per_group,
    take_rows,
)
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.core.thresholds import NARROW_TYPES, round_edges_down

AMOUNT_FIELDS = ("amount", "amount_size")
ADDITIVE_FIELDS = ("pos", "neg", "rows", "pos_squares", "neg_squares", "score_sum", *AMOUNT_FIELDS)
POOLING_ERROR_FIELDS = ("tp_slack", "fp_slack", "amount_slack", "score_slack")
BIN_END_FIELDS = ("lo", "tp", "fp", *POOLING_ERROR_FIELDS)
PER_BIN_FIELDS = ("hi", *ADDITIVE_FIELDS, *BIN_END_FIELDS)
PER_GROUP_FIELDS = ("sign", "positives", "negatives")
WEIGHT_FIELDS = ("rows", "pos_squares", "neg_squares")
STORED_FIELDS = ("hi", "lo", *ADDITIVE_FIELDS)
COMPACTION_CHUNK_COUNT = 32
# Compaction keeps the bin edges that the default tables use, so that those tables are exact without a rescan.
DEFAULT_DEPTHS = np.array([0.001, 0.005, 0.01, 0.02, *np.arange(1, 20) / 20])
DEFAULT_PROBABILITY_EDGES = tuple(np.arange(1, 10) / 10)


@dataclass(frozen=True)
class Resolution:
    """The size limits of a bin that has more than one distinct score.

    Attributes:
        max_class_fraction: The largest fraction of either class's weight.
        tail_step: The largest step in the log-odds of depth, which keeps the bins narrow in both tails.
    """

    max_class_fraction: float
    tail_step: float


FINE_RESOLUTION = Resolution(max_class_fraction=1 / 8000, tail_step=0.02)
# The pooling error is at most about `max_class_fraction`, which keeps the AUC of a roll-up within 1e-3.
STORAGE_RESOLUTION = Resolution(max_class_fraction=1 / 1100, tail_step=0.1)


def _is_broadcast_zero(values: Array) -> bool:
    """Return whether `values` is the zero-stride column that `Bins.from_columns` uses for an omitted field."""
    return values.strides == (0,) and not values[:1].any()


def _take_values(values: Array, indices: Array) -> Array:
    return np.broadcast_to(0.0, len(indices)) if _is_broadcast_zero(values) else values[indices]


def _concat_values(columns: list[Array]) -> Array:
    are_omitted = all(map(_is_broadcast_zero, columns))
    return np.broadcast_to(0.0, sum(map(len, columns))) if are_omitted else np.concatenate(columns)


def _sum_between_edges(values: Array, edges: Array) -> Array:
    return _take_values(values, edges[1:]) if _is_broadcast_zero(values) else sum_per_group(values, edges)


@dataclass(frozen=True)
class Bins:
    """The score histograms of many groups, where a group is one model on one segment.

    Scores are multiplied by `sign`, so a higher score always predicts the positive class. Each group has at least one
    bin, and its bins are disjoint and in descending score order. A group may be a slice of its score range: `tp` and
    `fp` then include the weight above the slice, and `positives` and `negatives` are those of the entire group.

    The field names are stored column names.

    Attributes:
        starts: The offset of each group's first bin, followed by the bin count. Shape (groups + 1,).
        sign: Per group, -1 if lower scores predict the positive class, and otherwise 1.
        positives: Per group, the total positive weight.
        negatives: Per group, the total negative weight.
        hi: The highest score in the bin. This field and all that follow have shape (bins,).
        lo: The lowest score in the bin.
        pos: The positive weight.
        neg: The negative weight.
        rows: The row count.
        pos_squares: Over the positives, Σw² for sampling weights and Σw for frequency weights.
        neg_squares: The same over the negatives.
        score_sum: Σ w·score.
        tp: The cumulative positive weight, down to and including the bin.
        fp: The cumulative negative weight.
        tp_slack: The error bound of `tp`. Every `*_slack` field is zero except in pooled histograms.
        fp_slack: The error bound of `fp`.
        amount: Σ w·amount over the positives.
        amount_size: Σ w·|amount| over the positives.
        amount_slack: The error bound of `cumulative_amount`.
        score_slack: Half of Σ weight × score range, over the pooled bins that straddle this bin's end.
    """

    starts: Array
    sign: Array
    positives: Array
    negatives: Array
    hi: Array
    lo: Array
    pos: Array
    neg: Array
    rows: Array
    pos_squares: Array
    neg_squares: Array
    score_sum: Array
    tp: Array
    fp: Array
    tp_slack: Array
    fp_slack: Array
    amount: Array
    amount_size: Array
    amount_slack: Array
    score_slack: Array

    @classmethod
    def from_columns(cls, starts: Array, sign: Array, **columns: Array) -> Bins:
        """Build a histogram from `hi`, `lo`, `pos`, `neg` and `score_sum`.

        Omitted fields are derived for unit weights, no amounts and no pooling error.
        """
        pos, neg = columns["pos"], columns["neg"]
        if "tp" not in columns:
            columns.update(tp=accumulate_per_group(pos, starts), fp=accumulate_per_group(neg, starts))
        if "rows" not in columns:
            columns.update(rows=pos + neg, pos_squares=pos, neg_squares=neg)
        last_bin_indices = starts[1:] - 1
        class_totals = {"positives": columns["tp"][last_bin_indices], "negatives": columns["fp"][last_bin_indices]}
        zero_columns = dict.fromkeys((*POOLING_ERROR_FIELDS, *AMOUNT_FIELDS), np.broadcast_to(0.0, len(pos)))
        return cls(starts=starts, sign=sign, **(class_totals | zero_columns | columns))

    def __len__(self) -> int:
        """Return the number of groups."""
        return len(self.sign)

    @lazy_array
    def group_indices(self) -> Array:
        """The group index of each bin."""
        return self.repeat_per_bin(np.arange(len(self)))

    @property
    def total_weight(self) -> Array:
        """The total weight of each group."""
        return self.positives + self.negatives

    @property
    def has_multiple_scores(self) -> Array:
        """Whether each bin has more than one distinct score."""
        return self.hi != self.lo

    def repeat_per_bin(self, values: Array) -> Array:
        """Expand `values` from shape (groups,) to shape (bins,)."""
        return repeat_per_group(values, self.starts)

    def sum_per_group(self, values: Array) -> Array:
        """Reduce `values` from shape (bins,) to shape (groups,)."""
        return sum_per_group(values, self.starts)

    @lazy_array
    def ks_gap(self) -> Array:
        """TPR − FPR at the end of each bin, multiplied by P·N so that equal gaps of integer counts compare equal."""
        return self.tp * self.repeat_per_bin(self.negatives) - self.fp * self.repeat_per_bin(self.positives)

    @lazy_array
    def cumulative_amount(self) -> Array:
        """The positives' amount down to and including each bin. It is valid for entire groups, not for slices."""
        return accumulate_per_group(self.amount, self.starts, magnitudes=self.amount_size)

    @lazy_array
    def ks_bin_indices(self) -> Array:
        """Per group, the index of the bin at whose end the KS statistic is reached."""
        return find_argmax_per_group(np.abs(self.ks_gap), self.starts)

    def search_thresholds(self, thresholds: Array) -> Array:
        """Return the index of the first bin that has a score which fails each threshold, or the group's end.

        `thresholds` are not multiplied by `sign`, and have shape (n,) or (groups, n). The result has shape (groups, n).
        """
        oriented_thresholds = self.sign[:, None] * thresholds
        return search_per_group(
            self.starts, oriented_thresholds.shape[1], lambda bin_indices: self.lo[bin_indices] >= oriented_thresholds
        )

    def is_split_by(self, thresholds: Array) -> Array:
        """Return whether each threshold falls inside a bin, with the shapes of `search_thresholds`."""
        bin_indices = self.search_thresholds(thresholds)
        is_inside = self.hi[np.minimum(bin_indices, len(self.hi) - 1)] >= self.sign[:, None] * thresholds
        return is_inside & (bin_indices < self.starts[1:, None])

    def get_value_before(self, cumulative_values: Array, bin_indices: Array) -> Array:
        """Return `cumulative_values` of the bins that precede `bin_indices` (shape (groups, n)), or 0 if none does."""
        return np.where(bin_indices > self.starts[:-1, None], cumulative_values[bin_indices - 1], 0.0)

    def find_protected_bins(self, thresholds: Sequence[float]) -> Array:
        """Return the bins whose ends compaction must keep: the last, the KS point, and those that end at thresholds."""
        requested_thresholds = np.asarray(thresholds, dtype=float)
        bin_indices = self.search_thresholds(requested_thresholds)
        last_passing_indices = bin_indices[bin_indices > self.starts[:-1, None]] - 1
        protected_indices = [self.starts[1:] - 1, self.ks_bin_indices, last_passing_indices]
        # `Bins` does not record the score type, so a bin that ends at a threshold's float32 or float16 value is kept.
        next_bin_indices = np.minimum(bin_indices, self.starts[1:, None] - 1)
        for type_name in NARROW_TYPES:
            rounded_thresholds = round_edges_down(self.sign[:, None] * requested_thresholds, type_name)
            protected_indices.append(next_bin_indices[self.lo[next_bin_indices] == rounded_thresholds])
        return np.concatenate(protected_indices)

    def take_groups(self, group_indices: Array) -> Bins:
        """Return the groups at `group_indices`, in that order."""
        if len(group_indices) == len(self) and (group_indices == np.arange(len(self))).all():
            return self
        bin_indices, starts = get_element_indices(self.starts, group_indices)
        group_columns = {name: getattr(self, name)[group_indices] for name in PER_GROUP_FIELDS}
        bin_columns = {name: _take_values(getattr(self, name), bin_indices) for name in PER_BIN_FIELDS}
        return Bins(starts=starts, **group_columns, **bin_columns)

    def join_slices(self, first_slice_indices: Array) -> Bins:
        """Join consecutive slices into entire groups. `first_slice_indices` has the first slice of each group."""
        group_columns = {name: getattr(self, name)[first_slice_indices] for name in PER_GROUP_FIELDS}
        return replace(self, starts=np.append(self.starts[first_slice_indices], self.starts[-1]), **group_columns)

    def merge_adjacent_bins(self, edges: Array) -> Bins:
        """Merge the bins between consecutive `edges`, which are ascending bin offsets that include `starts`."""
        return replace(
            self,
            starts=np.searchsorted(edges, self.starts),
            hi=self.hi[edges[:-1]],
            **{name: _sum_between_edges(getattr(self, name), edges) for name in ADDITIVE_FIELDS},
            **{name: _take_values(getattr(self, name), edges[1:] - 1) for name in BIN_END_FIELDS},
        )

    def compact_bins(self, resolution: Resolution, thresholds: Sequence[float] = ()) -> Bins:
        """Merge adjacent bins as far as `resolution` allows. Groups that already have few bins are unchanged.

        The bin edges at `thresholds`, at the KS point and at the default depths and probabilities are preserved.
        """
        slice_fraction = self.sum_per_group(self.pos + self.neg) / self.total_weight
        needs_compaction = np.diff(self.starts) > slice_fraction / resolution.max_class_fraction
        if not needs_compaction.any():
            return self
        is_edge = self._mark_required_edges(needs_compaction, thresholds)

        # Each edge depends on the previous one. Splitting each group into chunks lets the chunks advance in parallel.
        chunk_counts = np.maximum(COMPACTION_CHUNK_COUNT * slice_fraction[needs_compaction, None], 1).astype(int)
        bin_counts = np.diff(self.starts)[needs_compaction, None]
        chunk_offsets = bin_counts * (np.arange(COMPACTION_CHUNK_COUNT) % chunk_counts) // chunk_counts
        is_edge[self.starts[:-1][needs_compaction, None] + chunk_offsets] = True

        max_steps = np.array([resolution.max_class_fraction, resolution.max_class_fraction, resolution.tail_step])
        mark_greedy_edges(is_edge, self._compute_size_measures(), max_steps)
        return self.merge_adjacent_bins(np.flatnonzero(is_edge))

    def _mark_required_edges(self, needs_compaction: Array, thresholds: Sequence[float]) -> Array:
        """Return a mask of shape (bins + 1,) of the bin offsets that compaction must keep as edges."""
        is_edge = np.append(True, ~self.repeat_per_bin(needs_compaction))
        is_edge[self.find_protected_bins([*thresholds, *DEFAULT_PROBABILITY_EDGES]) + 1] = True
        cumulative_weight = self.tp + self.fp
        target_weights = self.total_weight[:, None] * DEFAULT_DEPTHS * (1 - 1e-14)
        depth_bin_indices = search_per_group(
            self.starts, len(DEFAULT_DEPTHS), lambda bin_indices: cumulative_weight[bin_indices] < target_weights
        )
        for offset in range(3):  # both ends of the bin that contains the depth, and of the first bin of the next band
            is_edge[np.minimum(depth_bin_indices + offset, len(cumulative_weight))] = True
        is_edge[self.starts[:-1] + 1] = True
        return is_edge

    def _compute_size_measures(self) -> Array:
        """Return TPR, FPR and the log-odds of depth at the end of each bin, with shape (3, bins).

        Each group is offset by more than the measure's range, so a measure is sorted across all groups.
        """
        tpr = self.tp / self.repeat_per_bin(np.where(self.positives > 0, self.positives, 1))
        fpr = self.fp / self.repeat_per_bin(np.where(self.negatives > 0, self.negatives, 1))
        depth = np.clip((self.tp + self.fp) / self.repeat_per_bin(self.total_weight), 1e-15, 1 - 1e-15)
        measures = np.multiply.outer([2.0, 2.0, 80.0], self.group_indices)
        for group_offsets, values in zip(measures, (tpr, fpr, np.log(depth / (1 - depth))), strict=True):
            group_offsets += values
        return measures

    def replace_bins(self, is_replaced: Array, finer_bins: Bins, target_group_indices: Array) -> Bins:
        """Replace the bins in the mask `is_replaced` with `finer_bins`.

        `target_group_indices` maps each group of `finer_bins` to a group of this histogram.
        """
        is_retained = ~is_replaced
        bin_group_indices = np.append(self.group_indices[is_retained], target_group_indices[finer_bins.group_indices])
        columns = {
            name: np.append(getattr(self, name)[is_retained], getattr(finer_bins, name)) for name in STORED_FIELDS
        }
        order = np.lexsort((-columns["hi"], bin_group_indices))
        starts = compute_offsets(np.bincount(bin_group_indices))
        return Bins.from_columns(starts, self.sign, **take_rows(columns, order))

    @classmethod
    def merge_overlapping(cls, histograms: Sequence[Bins], target_group_indices: Array) -> Bins:
        """Merge the `histograms` of disjoint sets of rows.

        `target_group_indices` maps the concatenated groups of `histograms` to the groups of the result. Overlapping
        bins become one bin, so the resolution is preserved only if an input is exact or was cut at the other's edges.
        """
        all_bins = cls.concat_groups(histograms)
        bin_group_indices = target_group_indices[all_bins.group_indices]
        sign = np.empty(target_group_indices.max() + 1)
        sign[target_group_indices] = all_bins.sign
        # Integer ranks, offset by group, let one sort order the bins by group and then by descending score.
        ranks = np.unique(-np.append(all_bins.hi, all_bins.lo), return_inverse=True)[1].reshape(2, -1)
        hi_ranks, lo_ranks = ranks + bin_group_indices * ranks.size
        order = np.argsort(hi_ranks, kind="stable")
        previous_lo_ranks = np.append(-1, np.maximum.accumulate(lo_ranks[order])[:-1])
        merged_starts = np.flatnonzero(hi_ranks[order] > previous_lo_ranks)
        sums = {name: np.add.reduceat(getattr(all_bins, name)[order], merged_starts) for name in ADDITIVE_FIELDS}
        hi = all_bins.hi[order[merged_starts]]
        lo = np.minimum.reduceat(all_bins.lo[order], merged_starts)
        starts = compute_offsets(np.bincount(bin_group_indices[order[merged_starts]]))
        return Bins.from_columns(starts, sign, hi=hi, lo=lo, **sums)

    def has_resolution(self, resolution: Resolution) -> Array:
        """Return, per group, whether every bin with multiple scores is within `resolution.max_class_fraction`."""
        class_fractions = np.fmax(
            compute_ratio(self.pos, self.repeat_per_bin(self.positives)),
            compute_ratio(self.neg, self.repeat_per_bin(self.negatives)),
        )
        is_too_large = self.has_multiple_scores & (class_fractions > resolution.max_class_fraction * (1 + 1e-6))
        return self.sum_per_group(is_too_large) == 0

    def to_arrow(self, *, is_weighted: bool, has_amounts: bool) -> dict[str, pa.Array]:
        """Serialize entire groups as list columns, one row per group. Unused weight and amount columns are null."""
        offsets = pa.array(self.starts, pa.int32())
        null_fields = [*(() if is_weighted else WEIGHT_FIELDS), *(() if has_amounts else AMOUNT_FIELDS)]
        list_columns = {
            name: pa.nulls(len(self), pa.list_(pa.float64()))
            if name in null_fields
            else pa.ListArray.from_arrays(offsets, getattr(self, name).astype(float))
            for name in STORED_FIELDS
        }
        return {"sign": pa.array(self.sign, pa.float64()), **list_columns}

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Bins:
        """Deserialize a table that has the columns of `to_arrow`."""
        starts, values = read_stored_arrays(table)
        return cls.from_columns(starts, table["sign"].to_numpy(), **values)

    @classmethod
    def concat_groups(cls, histograms: Sequence[Bins]) -> Bins:
        """Return the groups of all `histograms`, in order."""
        if len(histograms) == 1:
            return histograms[0]
        starts = compute_offsets(np.concatenate([np.diff(histogram.starts) for histogram in histograms]))
        columns = {
            name: _concat_values([getattr(histogram, name) for histogram in histograms])
            for name in (*PER_GROUP_FIELDS, *PER_BIN_FIELDS)
        }
        return cls(starts=starts, **columns)

    def to_dict(self) -> dict[str, Array]:
        """Return the arguments of `from_columns` as plain arrays, which a process without this package can unpickle.

        Fields that are all zero, or that follow from unit weights, are omitted.
        """
        names = {"starts", *PER_GROUP_FIELDS, *PER_BIN_FIELDS}
        names -= {name for name in (*POOLING_ERROR_FIELDS, *AMOUNT_FIELDS) if not getattr(self, name).any()}
        has_unit_weights = (
            np.array_equal(self.rows, self.pos + self.neg)
            and np.array_equal(self.pos_squares, self.pos)
            and np.array_equal(self.neg_squares, self.neg)
        )
        if has_unit_weights:
            names -= set(WEIGHT_FIELDS)
        return {name: getattr(self, name) for name in names}


def read_stored_arrays(table: pa.Table) -> tuple[Array, dict[str, Array]]:
    """Return the group offsets and the flattened non-null columns of a table that `Bins.to_arrow` wrote."""
    list_columns = {
        name: to_arrow_array(table[name])
        for name in STORED_FIELDS
        if name in table.column_names and not table[name].null_count
    }
    values = {name: column.flatten().to_numpy(zero_copy_only=False) for name, column in list_columns.items()}
    return compute_offsets(list_columns["hi"].value_lengths().to_numpy()), values
