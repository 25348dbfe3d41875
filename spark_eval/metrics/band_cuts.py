"""Cuts through the rows in descending score order, and sums over the bands between consecutive cuts.

A depth is the fraction of a group's weight above a cut. A bin that contains a cut is divided pro rata.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spark_eval.core.arrays import Array, accumulate_per_group, compute_ratio, search_per_group
from spark_eval.core.bins import Bins


@dataclass(frozen=True)
class Cuts:
    """The positions of cuts in a histogram, in descending score order.

    Attributes:
        bins: The histogram.
        bin_indices: The bin that contains each cut, with shape (groups, cuts).
        fraction_above: The fraction of that bin above the cut, with the same shape.
    """

    bins: Bins
    bin_indices: Array
    fraction_above: Array

    def sum_above(self, values: Array, cumulative_values: Array | None = None) -> Array:
        """Return the sum of the per-bin `values` above each cut. `cumulative_values` is their cumulative sum."""
        if cumulative_values is None:
            cumulative_values = accumulate_per_group(values, self.bins.starts)
        sums_before = self.bins.get_value_before(cumulative_values, self.bin_indices)
        return sums_before + self.fraction_above * values[self.bin_indices]

    def sum_per_band(self, values: Array) -> Array:
        """Return the sum of the per-bin `values` in the band that ends at each cut."""
        return np.diff(self.sum_above(values), axis=1, prepend=0.0)

    def bound_sum_error(self, values: Array, pooling_error: Array, is_inside: Array) -> Array:
        """Return the error bound of `sum_above(values)` for non-negative `values`.

        `pooling_error` bounds their cumulative sum at each bin's end, and `is_inside` marks the cuts inside a bin.
        """
        error_before = self.bins.get_value_before(pooling_error, self.bin_indices)
        return values[self.bin_indices] * is_inside + np.maximum(pooling_error[self.bin_indices], error_before)

    def find_ambiguous_bins(self) -> Array:
        """Return a mask of the bins that contain a cut and multiple scores, so that their row order matters."""
        is_cut = np.zeros(len(self.bins.lo), dtype=bool)
        is_cut[self.bin_indices] = True
        return is_cut & self.bins.has_multiple_scores


def sum_adjacent_cuts(values: Array) -> Array:
    """Return, for each band, the sum of `values` (shape (groups, cuts)) at its start and end cuts."""
    return values + np.pad(values, ((0, 0), (1, 0)))[:, :-1]


def find_depth_cuts(bins: Bins, depths: Array, cumulative_weight: Array | None = None) -> Cuts:
    """Return the cuts at `depths`, of shape (n,) or (groups, n). `cumulative_weight` defaults to `tp + fp`."""
    cumulative_weight = bins.tp + bins.fp if cumulative_weight is None else cumulative_weight
    target_weight = bins.total_weight[:, None] * depths
    # A cut within rounding error of a bin's end is placed at that end.
    search_weight = np.where(depths < 1, target_weight * (1 - 1e-14), np.inf)
    bin_indices = search_per_group(
        bins.starts, depths.shape[-1], lambda index: cumulative_weight[index] < search_weight
    )
    bin_indices = np.minimum(bin_indices, bins.starts[1:, None] - 1)
    weight_before = bins.get_value_before(cumulative_weight, bin_indices)
    weight_at_end = cumulative_weight[bin_indices]
    fraction_above = compute_ratio(target_weight - weight_before, weight_at_end - weight_before)
    fraction_above = np.clip(np.nan_to_num(fraction_above, nan=1.0), 0, 1)
    is_at_end = weight_at_end <= target_weight * (1 + 1e-14)
    return Cuts(bins, bin_indices, np.where(is_at_end, 1.0, fraction_above))


def find_score_cuts(bins: Bins, thresholds: Array) -> Cuts:
    """Return the cuts at `thresholds`, which have shape (n,) or (groups, n) and are not multiplied by `bins.sign`.

    A threshold inside a bin divides it by linear interpolation of the score.
    """
    end_indices = bins.search_thresholds(thresholds)
    last_bin_indices = bins.starts[1:, None] - 1
    bin_indices = np.minimum(end_indices, last_bin_indices)
    hi, lo = bins.hi[bin_indices], bins.lo[bin_indices]
    with np.errstate(invalid="ignore"):
        interpolated_fraction = compute_ratio(hi - bins.sign[:, None] * thresholds, hi - lo)
    interpolated_fraction = np.clip(np.nan_to_num(interpolated_fraction, nan=0.5), 0, 1)
    fraction_above = np.where(bins.is_split_by(thresholds), interpolated_fraction, 0.0)
    return Cuts(bins, bin_indices, np.where(end_indices > last_bin_indices, 1.0, fraction_above))
