"""Decomposition of a change in AUC into a segment mix effect and a performance effect.

With p and n the segments' fractions of the positives and of the negatives, AUC = Σ pᵢ nⱼ Aᵢⱼ, where Aᵢⱼ is the AUC of
the positives of segment i against the negatives of segment j. The mix effect is due to changes in p and n, and the
performance effect to changes in A.
"""

from dataclasses import dataclass

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio, replace_non_finite
from spark_eval.core.bins import Bins
from spark_eval.metrics.inference import run_z_test

MAX_GRID_CELLS = 1_500_000  # segments × scores


@dataclass(frozen=True)
class SegmentedSample:
    """The segments of one of the two compared results.

    Attributes:
        bins: The histograms of the segments that have rows in this result.
        segment_indices: The row of `metrics` for each group of `bins`.
        metrics: The metrics table, with one row per segment of either result.
    """

    bins: Bins
    segment_indices: Array
    metrics: Columns


@dataclass(frozen=True)
class AucDecomposition:
    """The result of `decompose_auc_change`.

    Attributes:
        segments: One row per segment, with its `mix` and `performance` effects.
        error_bound: The error bound of the sum of both effects over all segments.
        concentration: The largest difference between a segment's contribution and one proportional to its size.
    """

    segments: Columns
    error_bound: float
    concentration: float


class _ClassDistributions:
    """The score distribution of each class in each segment of a sample, on a shared grid of ascending scores.

    The densities have shape (segments, grid points), and `pairwise_auc`, the matrix A, has shape (segments, segments).
    """

    def __init__(self, sample: SegmentedSample, grid: Array) -> None:
        bins, metrics = sample.bins, sample.metrics
        pos_low, pos_high, positives = _project_onto_grid(sample, bins.pos, grid)
        neg_low, neg_high, negatives = _project_onto_grid(sample, bins.neg, grid)
        self.positive_fractions = compute_ratio(positives, positives.sum())
        self.negative_fractions = compute_ratio(negatives, negatives.sum())
        self.weight_fractions = (positives + negatives) / bins.total_weight.sum()

        min_auc = pos_low @ (np.cumsum(neg_high, axis=1) - neg_high / 2).T
        max_auc = pos_high @ (np.cumsum(neg_low, axis=1) - neg_low / 2).T
        self.pairwise_auc = np.where(np.outer(positives, negatives) > 0, (max_auc + min_auc) / 2, np.nan)
        pairwise_error = (max_auc - min_auc) / 2
        # In a roll-up, the pooling error of each class's cumulative weight adds to the error of a pair's AUC.
        tpr_error = _bound_rate_error(sample, bins.tp_slack, bins.positives)
        fpr_error = _bound_rate_error(sample, bins.fp_slack, bins.negatives)
        pairwise_error += tpr_error[:, None] + fpr_error
        np.fill_diagonal(self.pairwise_auc, metrics["auc"])
        np.fill_diagonal(pairwise_error, np.nan_to_num(metrics["auc_error_bound"]))
        self.error_bound = float(self.positive_fractions @ pairwise_error @ self.negative_fractions)

        self.positive_density = (pos_low + pos_high) / 2
        self.negative_density = (neg_low + neg_high) / 2
        self.positive_variance = _compute_placement_variance(
            self.positive_density, self.negative_fractions @ self.negative_density, metrics["effective_positives"]
        )
        self.negative_variance = _compute_placement_variance(
            self.negative_density, self.positive_fractions @ self.positive_density, metrics["effective_negatives"]
        )


def _project_onto_grid(sample: SegmentedSample, class_weight: Array, grid: Array) -> tuple[Array, Array, Array]:
    """Return a class's densities with every bin rounded down and rounded up to `grid`, and its weight per segment."""
    bins, segment_count = sample.bins, len(sample.metrics["auc"])
    cell_offsets = sample.segment_indices[bins.group_indices] * len(grid)
    low_weights, high_weights = (
        np.bincount(cell_offsets + grid_indices, class_weight, segment_count * len(grid)).reshape(segment_count, -1)
        for grid_indices in (np.searchsorted(grid, bins.lo, "right") - 1, np.searchsorted(grid, bins.hi))
    )
    segment_weights = low_weights.sum(axis=1)
    divisors = np.where(segment_weights > 0, segment_weights, 1)[:, None]
    return low_weights / divisors, high_weights / divisors, segment_weights


def _bound_rate_error(sample: SegmentedSample, pooling_error: Array, class_totals: Array) -> Array:
    """Return, per segment, the largest `pooling_error` of any bin as a fraction of `class_totals`."""
    max_errors = np.maximum.reduceat(pooling_error, sample.bins.starts[:-1])
    rate_errors = np.zeros(len(sample.metrics["auc"]))
    rate_errors[sample.segment_indices] = replace_non_finite(compute_ratio(max_errors, class_totals))
    return rate_errors


def _compute_placement_variance(density: Array, other_class_density: Array, effective_units: Array) -> Array:
    """Return the variance of each segment's mean placement value among all rows of the other class.

    One pseudo-observation of the maximum variance, 1/4, keeps the estimate conservative for small segments.
    """
    placement = np.cumsum(other_class_density) - other_class_density / 2
    variance = np.maximum(density @ placement**2 - (density @ placement) ** 2, 0)
    return compute_ratio(variance * effective_units + 1 / 4, effective_units**2)


def _build_score_grid(samples: tuple[SegmentedSample, SegmentedSample]) -> Array:
    """Return the distinct bin limits of both `samples`, or their quantiles if those would exceed `MAX_GRID_CELLS`."""
    bin_limits = np.concatenate([scores for sample in samples for scores in (sample.bins.lo, sample.bins.hi)])
    max_size = max(MAX_GRID_CELLS // len(samples[0].metrics["auc"]), 1000)
    bin_limits.sort()
    distinct_scores = bin_limits[np.append(True, bin_limits[1:] != bin_limits[:-1])]
    if len(distinct_scores) <= max_size:
        return distinct_scores
    return np.unique(bin_limits[np.linspace(0, len(bin_limits) - 1, max_size).astype(int)])


def _compute_attribution_weights(old: _ClassDistributions, new: _ClassDistributions, auc_change: Array) -> Array:
    """Return the weights by which the change of each pairwise AUC is divided between its two segments.

    A segment that caused a change meets two conditions: its score distributions differ, and most of its row and column
    of A differ. Rescaling all scores meets only the first, and a degradation of another segment meets neither.
    """
    density_changes = (new.positive_density - old.positive_density, new.negative_density - old.negative_density)
    ks_distances = (np.abs(np.cumsum(changes, axis=1)).max(axis=1) for changes in density_changes)
    median_changes = (np.sort(np.abs(changes), axis=1)[:, len(changes) // 2] for changes in (auc_change, auc_change.T))
    return np.minimum(np.hypot(*ks_distances), np.hypot(*median_changes)) ** 2 + 1e-18


def decompose_auc_change(before: SegmentedSample, after: SegmentedSample) -> AucDecomposition:
    """Attribute the change in total AUC from `before` to `after` to each segment's mix and performance effects."""
    grid = _build_score_grid((before, after))
    old, new = _ClassDistributions(before, grid), _ClassDistributions(after, grid)
    # A pair that exists in only one sample has a mix effect but no performance effect.
    auc_change = replace_non_finite(new.pairwise_auc - old.pairwise_auc)
    mean_auc = np.fmin(old.pairwise_auc, new.pairwise_auc) + np.abs(auc_change) / 2
    old_pair_weight = np.outer(old.positive_fractions, old.negative_fractions)
    new_pair_weight = np.outer(new.positive_fractions, new.negative_fractions)
    pair_weight = (old_pair_weight + new_pair_weight) / 2
    positive_fractions = (old.positive_fractions + new.positive_fractions) / 2
    negative_fractions = (old.negative_fractions + new.negative_fractions) / 2

    centered_auc = replace_non_finite(mean_auc - np.sum(pair_weight * replace_non_finite(mean_auc)))
    positive_mix = (new.positive_fractions - old.positive_fractions) * (centered_auc @ negative_fractions)
    negative_mix = (new.negative_fractions - old.negative_fractions) * (positive_fractions @ centered_auc)
    mix = positive_mix + negative_mix

    attribution_weights = _compute_attribution_weights(old, new, auc_change)
    row_fraction = attribution_weights[:, None] / (attribution_weights[:, None] + attribution_weights)
    pair_effects = pair_weight * auc_change
    performance = (pair_effects * row_fraction).sum(axis=1) + (pair_effects * (1 - row_fraction)).sum(axis=0)
    positive_variance = replace_non_finite(old.positive_variance + new.positive_variance)
    negative_variance = replace_non_finite(old.negative_variance + new.negative_variance)
    variance = positive_fractions**2 * positive_variance + negative_fractions**2 * negative_variance
    segments = {
        "share_before": old.weight_fractions,
        "share_after": new.weight_fractions,
        "auc_before": before.metrics["auc"],
        "auc_after": after.metrics["auc"],
        "mix": mix,
        "performance": performance,
        "p_value": np.where(variance > 0, run_z_test(performance, np.sqrt(variance))[1], np.nan),
    }
    contributions = mix + performance
    proportional_contributions = (positive_fractions + negative_fractions) / 2 * contributions.sum()
    concentration = np.abs(contributions - proportional_contributions).max()
    return AucDecomposition(segments, old.error_bound + new.error_bound, float(concentration))
