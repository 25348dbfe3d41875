"""The confusion matrix of each segment at the threshold that was chosen on its total, with error bounds."""

import itertools

import numpy as np

from spark_eval.core.arrays import Array, Columns
from spark_eval.core.bins import Bins
from spark_eval.metrics.amounts import compute_amount_rates, get_total_amount
from spark_eval.metrics.band_cuts import find_score_cuts
from spark_eval.metrics.confusion import compute_confusion_rates
from spark_eval.metrics.threshold_selection import Objective, find_optimal_point

# The columns of `cuts`: the chosen threshold, the one that excludes the rows at it, and the two thresholds between
# which the exact choice lies.
INCLUSIVE, EXCLUSIVE, STRICTEST, LOOSEST = range(4)


def select_total_thresholds(total_bins: Bins, objective: Objective, has_amounts: bool) -> Columns:
    """Return `find_optimal_point` of each total, plus `cuts`: thresholds of shape (groups, 4), NaN to flag no row."""
    table, is_ambiguous_bin = find_optimal_point(total_bins, objective, has_amounts)
    first_bin_indices, indices = total_bins.starts[:-1], np.arange(len(total_bins.lo))
    chosen_end = total_bins.search_thresholds(table["threshold"][:, None])[:, 0]
    exclusive_end = np.where(table["tie_fraction"] < 1, chosen_end - 1, chosen_end)
    strictest_end = np.minimum.reduceat(np.where(is_ambiguous_bin, indices, len(indices)), first_bin_indices)
    loosest_end = np.maximum.reduceat(np.where(is_ambiguous_bin, indices + 1, 0), first_bin_indices)
    ends = np.column_stack(
        [chosen_end, exclusive_end, np.minimum(strictest_end, exclusive_end), np.maximum(loosest_end, chosen_end)]
    )
    thresholds = total_bins.lo[ends - 1] * total_bins.sign[:, None]
    return table | {"cuts": np.where(ends > first_bin_indices[:, None], thresholds, np.nan)}


def apply_total_thresholds(
    bins: Bins, objective: Objective, total_points: Columns, is_total: Array, has_amounts: bool
) -> Columns:
    """Return each group's operating point at the threshold of its model's total.

    `total_points` has one row per group: the `select_total_thresholds` row of that total. `is_total` marks the groups
    that are totals themselves.
    """
    cuts, tie_fraction = total_points["cuts"], total_points["tie_fraction"]
    bin_cuts, is_split = find_score_cuts(bins, cuts), bins.is_split_by(cuts)

    def interpolate_tie(values: Array) -> Array:
        return tie_fraction * values[:, INCLUSIVE] + (1 - tie_fraction) * values[:, EXCLUSIVE]

    def bound_error(values: Array, pooling_error: Array) -> Array:
        return np.where(np.isnan(cuts), 0.0, bin_cuts.bound_sum_error(values, pooling_error, is_split))

    tp_at_cuts, fp_at_cuts = bin_cuts.sum_above(bins.pos, bins.tp), bin_cuts.sum_above(bins.neg, bins.fp)
    tp, fp = interpolate_tie(tp_at_cuts), interpolate_tie(fp_at_cuts)
    table = compute_confusion_rates(tp, fp, bins.positives, bins.negatives)
    for name, counts, errors in (
        ("tp", tp_at_cuts, bound_error(bins.pos, bins.tp_slack)),
        ("fp", fp_at_cuts, bound_error(bins.neg, bins.fp_slack)),
    ):
        table[f"{name}_error_bound"] = error = interpolate_tie(errors)
        cut_error_bound = np.maximum(
            table[name] - counts[:, STRICTEST] + errors[:, STRICTEST],
            counts[:, LOOSEST] + errors[:, LOOSEST] - table[name],
        )
        # Moving the threshold changes a segment's count by no more than it changes the total's.
        total_error_bound = error + total_points[f"requested_{name}_error_bound"]
        table[f"requested_{name}_error_bound"] = np.maximum(np.minimum(cut_error_bound, total_error_bound), error)
    requested_amount_error = np.zeros(len(bins))
    if has_amounts:
        amount = bin_cuts.sum_above(bins.amount, bins.cumulative_amount)
        errors = bound_error(bins.amount_size, bins.amount_slack)
        table |= compute_amount_rates(interpolate_tie(amount), get_total_amount(bins), interpolate_tie(errors))
        magnitudes = bin_cuts.sum_above(bins.amount_size)
        requested_amount_error = (
            magnitudes[:, LOOSEST] - magnitudes[:, STRICTEST] + errors[:, LOOSEST] + errors[:, STRICTEST]
        )
    table["objective_error_bound"] = _bound_objective(bins, objective, table, requested_amount_error)

    uses_total = is_total | np.isnan(total_points["threshold"])
    merged_columns = {
        name: np.where(uses_total, values, table[name]) if name in table else values
        for name, values in total_points.items()
        if name != "cuts"
    }
    return merged_columns | {"group": np.arange(len(bins))}


def _bound_objective(bins: Bins, objective: Objective, points: Columns, amount_error: Array) -> Array:
    """Return the error bound of each group's objective, relative to its value at the total's exact threshold.

    Every objective is monotonic in each count and in the amount, so its extremes lie at the corners of their ranges.
    """
    compute_utility = objective.compute_unconstrained_utility or objective.compute_utility

    def compute_at_corner(tp_sign: int, fp_sign: int, amount_sign: int) -> Array:
        tp = np.clip(points["tp"] + tp_sign * points["requested_tp_error_bound"], 0, bins.positives)
        fp = np.clip(points["fp"] + fp_sign * points["requested_fp_error_bound"], 0, bins.negatives)
        if not objective.uses_amounts:
            return compute_utility(tp, fp, bins.positives, bins.negatives)
        amount = points["tp_amount"] + amount_sign * amount_error
        return compute_utility(tp, fp, bins.positives, bins.negatives, amount, get_total_amount(bins))

    corners = np.array([compute_at_corner(*signs) for signs in itertools.product((-1, 1), repeat=3)])
    bound = np.abs(corners - compute_at_corner(0, 0, 0)).max(axis=0)
    return bound * bins.total_weight if objective.is_per_row else bound
