"""Pooling of several runs' histograms, whose bins overlap, into one histogram with proven error bounds.

Each row's score lies within its bin. The best case puts all positives at the top of their bins and all negatives at
the bottom; the worst case does the opposite. The true cumulative counts lie between these two cases.
"""

from collections.abc import Sequence

import numpy as np

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_dot_product,
    compute_ratio,
    digitize_values,
    replace_non_finite,
)
from spark_eval.core.bins import ADDITIVE_FIELDS, DEFAULT_PROBABILITY_EDGES, Bins
from spark_eval.core.thresholds import add_rounded_cuts
from spark_eval.metrics.discrimination import (
    NEG_PLACEMENT_ERROR,
    POS_PLACEMENT_ERROR,
    compute_discrimination_sums,
    compute_mann_whitney_u,
)

_DENOMINATOR_EPSILON = 1e-300
MAX_SORTED_EDGES = 200_000
GRID_EDGE_COUNT = 30_000
MAX_AUC_ERROR = 1e-3


def pool_histograms(
    bin_columns: Columns, starts: Array, sign: float, thresholds: Sequence[float] = ()
) -> tuple[Bins, Columns]:
    """Pool one group's histograms from several runs.

    Args:
        bin_columns: The stored fields of `Bins`, concatenated over the runs.
        starts: The offset of each run in `bin_columns`, followed by the bin count.
        sign: The group's `Bins.sign`.
        thresholds: Thresholds that must remain bin edges if the bins are rounded to a grid.

    Returns:
        The pooled histogram, and its discrimination sums, whose error bounds include the overlap of the bins.
    """
    hi, lo = bin_columns["hi"], bin_columns["lo"]
    if 2 * len(lo) > MAX_SORTED_EDGES and np.any(hi != lo):
        # Sorting all edges is slow. Widening each bin to a grid keeps the bounds valid, and almost always as tight.
        cuts = add_rounded_cuts(sign * np.array([*thresholds, *DEFAULT_PROBABILITY_EDGES]))
        cuts = cuts[(cuts > lo.min()) & (cuts <= hi.max())]
        sampled_edges = lo[:: len(lo) // GRID_EDGE_COUNT]
        grid_scores = [sampled_edges, hi[starts[:-1]], lo[starts[1:] - 1], cuts, np.nextafter(cuts, -np.inf)]
        negated_grid = np.unique(-np.concatenate(grid_scores))
        hi_indices = digitize_values(negated_grid, -hi) - 1
        lo_indices = len(negated_grid) - digitize_values(-negated_grid[::-1], lo).astype(np.intp)
        pooled_bins, sums = _pool_on_grid(bin_columns, sign, 0.0 - negated_grid, hi_indices, lo_indices)
        if sums["u_error"] <= MAX_AUC_ERROR * sums["positives"] * sums["negatives"]:
            return pooled_bins, sums
    negated_grid, grid_indices = np.unique(-np.concatenate([hi, lo]), return_inverse=True)
    return _pool_on_grid(bin_columns, sign, 0.0 - negated_grid, *np.split(grid_indices, 2))


def _pool_on_grid(
    bin_columns: Columns, sign: float, grid_scores: Array, hi_indices: Array, lo_indices: Array
) -> tuple[Bins, Columns]:
    """Pool bins that span the descending `grid_scores` from `hi_indices` to `lo_indices`, half at either end."""

    def sum_on_grid(grid_indices: Array, values: Array) -> Array:
        return np.bincount(grid_indices, values, len(grid_scores))

    def build_grid_bins(**columns: Array) -> Bins:
        starts = np.array([0, len(grid_scores)])
        return Bins.from_columns(starts, np.array([sign]), hi=grid_scores, lo=grid_scores, **columns)

    names = [name for name in ADDITIVE_FIELDS if name in bin_columns]
    hi_sums = {name: sum_on_grid(hi_indices, bin_columns[name]) for name in names}
    lo_sums = {name: sum_on_grid(lo_indices, bin_columns[name]) for name in names}
    best_case = build_grid_bins(pos=hi_sums["pos"], neg=lo_sums["neg"], score_sum=grid_scores)
    worst_case = build_grid_bins(pos=lo_sums["pos"], neg=hi_sums["neg"], score_sum=grid_scores)

    score_width = np.clip(grid_scores[hi_indices], 0, 1) - np.clip(grid_scores[lo_indices], 0, 1)
    score_mass = replace_non_finite((bin_columns["pos"] + bin_columns["neg"]) * score_width)
    error_ranges = {
        "tp_slack": best_case.tp - worst_case.tp,
        "fp_slack": worst_case.fp - best_case.fp,
        "score_slack": np.cumsum(sum_on_grid(hi_indices, score_mass) - sum_on_grid(lo_indices, score_mass)),
    }
    if "amount" in bin_columns:
        error_ranges["amount_slack"] = np.cumsum(hi_sums["amount_size"] - lo_sums["amount_size"])
    pooled_bins = build_grid_bins(
        **{name: (hi_sums[name] + lo_sums[name]) / 2 for name in names},
        **{name: np.maximum(error_range, 0) / 2 for name, error_range in error_ranges.items()},
    )

    sums = compute_discrimination_sums(pooled_bins)
    if np.any(hi_indices != lo_indices):
        sums |= _bound_rank_statistics(sums, best_case, worst_case)
        sums |= _bound_precision_sum(sums, best_case, worst_case, bin_columns["pos"], hi_indices, lo_indices)
        sums |= _bound_placement_errors(pooled_bins, best_case, worst_case, hi_indices, lo_indices)
    return pooled_bins, sums | {"score_sum": np.array([bin_columns["score_sum"].sum()])}


def _bound_rank_statistics(sums: Columns, best_case: Bins, worst_case: Bins) -> Columns:
    """Return the U statistic and the bounds of U and KS that hold for any order between the two cases."""
    u_high, u_low = compute_mann_whitney_u(best_case), compute_mann_whitney_u(worst_case)
    ks_high = max(best_case.ks_gap.max(), -worst_case.ks_gap.min())
    ks_low = max(worst_case.ks_gap.max(), -best_case.ks_gap.min(), 0)
    return {
        "u": (u_high + u_low) / 2,
        "u_error": np.maximum(u_high - u_low, 0) / 2,
        "ks_gap_limit": sums["ks_gap"] + np.maximum(ks_high - sums["ks_gap"], sums["ks_gap"] - ks_low).clip(0),
    }


def _bound_precision_sum(
    sums: Columns, best_case: Bins, worst_case: Bins, pos: Array, hi_indices: Array, lo_indices: Array
) -> Columns:
    """Return `precision_sum` and its bound. A positive's precision is that at some threshold within its input bin."""
    max_tp, min_tp = best_case.tp.take(lo_indices), worst_case.tp.take(hi_indices)
    max_precision = max_tp / (max_tp + best_case.fp.take(hi_indices) + _DENOMINATOR_EPSILON)
    min_precision = min_tp / (min_tp + worst_case.fp.take(lo_indices) + _DENOMINATOR_EPSILON)
    max_sum = np.array([compute_dot_product(pos, max_precision)])
    min_sum = np.array([compute_dot_product(pos, min_precision)])
    estimate = np.clip(sums["precision_sum"], min_sum, max_sum)
    return {"precision_sum": estimate, "precision_error": np.maximum(max_sum - estimate, estimate - min_sum)}


def _bound_placement_errors(
    pooled_bins: Bins, best_case: Bins, worst_case: Bins, hi_indices: Array, lo_indices: Array
) -> Columns:
    """Bound the error of a row's misranked fraction by the other class's weight that can lie within its input bin."""
    max_negatives = worst_case.fp.take(lo_indices) - (best_case.fp - best_case.neg).take(hi_indices)
    max_positives = best_case.tp.take(lo_indices) - (worst_case.tp - worst_case.pos).take(hi_indices)
    has_width = hi_indices != lo_indices
    return {
        POS_PLACEMENT_ERROR: replace_non_finite(compute_ratio(max_negatives[has_width].max(), pooled_bins.negatives)),
        NEG_PLACEMENT_ERROR: replace_non_finite(compute_ratio(max_positives[has_width].max(), pooled_bins.positives)),
    }
