"""Discrimination metrics with error bounds: ROC AUC, partial AUC, KS and average precision.

The metrics are computed from sums that merge across slices of the score range. `docs/accuracy.md` proves the bounds.
"""

import numpy as np

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_dot_product,
    compute_ratio,
    find_argmax_per_group,
    get_previous_in_group,
    replace_non_finite,
    sum_per_group,
)
from spark_eval.core.bins import Bins

# Keys of the sums: the largest error of any positive's, and of any negative's, misranked fraction.
POS_PLACEMENT_ERROR = "pos_placement_error"
NEG_PLACEMENT_ERROR = "neg_placement_error"


def compute_misranked_fractions(
    tp: Array, fp: Array, pos: Array, neg: Array, positives: Array, negatives: Array
) -> tuple[Array, Array]:
    """Return the fraction of negatives ranked above a bin's positives, and of positives ranked below its negatives.

    A tie counts half. These are one minus DeLong's placement values; the weighted mean of either is 1 − AUC.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        return (fp - neg / 2) / negatives, 1 - (tp - pos / 2) / positives


def compute_bin_misranked_fractions(bins: Bins) -> tuple[Array, Array]:
    """Apply `compute_misranked_fractions` to every bin of `bins`."""
    return compute_misranked_fractions(
        bins.tp, bins.fp, bins.pos, bins.neg, bins.repeat_per_bin(bins.positives), bins.repeat_per_bin(bins.negatives)
    )


def compute_mann_whitney_u(bins: Bins) -> Array:
    """Return, per group, the weight of the positive-negative pairs in which the positive ranks higher, ties halved."""
    return bins.sum_per_group(bins.neg * (bins.tp - bins.pos / 2))


def compute_discrimination_sums(bins: Bins) -> Columns:
    """Return the sums from which the metrics are computed, with one value per group or slice.

    `merge_slice_sums` combines the slices of a group. The keys are:

    - `rows`, `positives`, `negatives`: the row count and the class weights.
    - `u`, `u_error`: the Mann-Whitney U statistic and its error bound.
    - `precision_sum`, `precision_error`: Σ weight · precision over the positives, and its error bound.
    - `tie_cubes`: Σ (fraction of the weight at one score)³, for the tie correction of the Mann-Whitney test.
    - `ks_gap`, `ks_gap_limit`, `ks_threshold`: KS · P · N, its upper bound, and the score at which it is reached.
    - `POS_PLACEMENT_ERROR`, `NEG_PLACEMENT_ERROR`, and the DeLong moments `pos_ww` to `neg_dd` (see `inference`).
    """
    positives, negatives = bins.repeat_per_bin(bins.positives), bins.repeat_per_bin(bins.negatives)
    inexact_indices = np.flatnonzero(bins.has_multiple_scores & (bins.pos > 0))
    mixed_indices = inexact_indices[bins.neg[inexact_indices] > 0]

    def sum_at(bin_indices: Array, values: Array) -> Array:
        return np.bincount(bins.group_indices[bin_indices], values, len(bins))

    precision = bins.tp / (bins.tp + bins.fp)
    precision[inexact_indices], precision_error = _estimate_bin_precision(bins, inexact_indices)
    ks_indices = bins.ks_bin_indices
    ks_gap = np.abs(bins.ks_gap[ks_indices])
    ks_gap_limit = ks_gap.copy()
    # Inside a bin, the gap is most extreme if one class ranks entirely above the other.
    max_inner_gap = np.maximum(
        bins.ks_gap[mixed_indices] + bins.neg[mixed_indices] * positives[mixed_indices],
        bins.pos[mixed_indices] * negatives[mixed_indices] - bins.ks_gap[mixed_indices],
    )
    np.maximum.at(ks_gap_limit, bins.group_indices[mixed_indices], max_inner_gap)
    bin_fraction = (bins.pos + bins.neg) / bins.repeat_per_bin(bins.total_weight)
    fraction_per_score = np.where(bins.has_multiple_scores, bin_fraction / bins.rows, bin_fraction)
    sums = {
        "rows": bins.sum_per_group(bins.rows),
        "positives": bins.sum_per_group(bins.pos),
        "negatives": bins.sum_per_group(bins.neg),
        "u": compute_mann_whitney_u(bins),
        "u_error": sum_at(mixed_indices, bins.pos[mixed_indices] * bins.neg[mixed_indices] / 2),
        "precision_sum": bins.sum_per_group(bins.pos * precision),
        "precision_error": sum_at(inexact_indices, bins.pos[inexact_indices] * precision_error),
        "tie_cubes": bins.sum_per_group(bin_fraction * fraction_per_score * fraction_per_score),
        "ks_gap": ks_gap,
        "ks_gap_limit": ks_gap_limit,
        "ks_threshold": bins.lo[ks_indices] * bins.sign + 0.0,
    }
    # Within a bin, a row's misranked fraction differs from the bin's by at most half of the other class's fraction.
    for name, other_class_weight, other_class_total in (
        (POS_PLACEMENT_ERROR, bins.neg, bins.negatives),
        (NEG_PLACEMENT_ERROR, bins.pos, bins.positives),
    ):
        max_weight = np.maximum.reduceat(other_class_weight * bins.has_multiple_scores, bins.starts[:-1])
        sums[name] = replace_non_finite(compute_ratio(max_weight, 2 * other_class_total))
    positive_misranked, negative_misranked = compute_bin_misranked_fractions(bins)
    for name, squared_weights, misranked_fraction in (
        ("pos", bins.pos_squares, positive_misranked),
        ("neg", bins.neg_squares, negative_misranked),
    ):
        term = squared_weights * misranked_fraction
        sums |= {
            f"{name}_ww": bins.sum_per_group(squared_weights),
            f"{name}_wd": bins.sum_per_group(term),
            f"{name}_dd": bins.sum_per_group(term * misranked_fraction),
        }
    return sums


def compute_untied_sums(
    score: Array, is_positive: Array, counts_above: tuple[float, float], class_totals: tuple[float, float], sign: float
) -> dict[str, float]:
    """Compute `compute_discrimination_sums` for unweighted rows with distinct, descending scores, without a histogram.

    This fast path uses only the indices of the positives. `counts_above` and `class_totals` are the group's
    (positive, negative) counts above these rows and in total.
    """
    positives, negatives = class_totals
    tp_above, fp_above = counts_above
    positive_indices = np.flatnonzero(is_positive)
    positive_count = len(positive_indices)
    negative_count = len(score) - positive_count
    tp = np.arange(tp_above, tp_above + positive_count + 1)  # before the first positive, and then at each positive
    positive_ranks = positive_indices + (tp_above + fp_above + 1)
    fp = positive_ranks - tp[1:]
    negatives_per_step = np.diff(fp, prepend=fp_above, append=fp_above + negative_count)  # for each value of `tp`
    gap = tp[1:] * negatives - fp * positives
    # The gap has its maximum at a positive, and its minimum just before a positive or at the last row.
    gap_by_row = {len(score) - 1: tp[-1] * negatives - (fp_above + negative_count) * positives}
    if positive_count:
        max_gap_index, min_gap_index = gap.argmax(), gap.argmin()
        gap_by_row[positive_indices[max_gap_index]] = gap[max_gap_index]
        if positive_indices[min_gap_index]:
            gap_by_row[positive_indices[min_gap_index] - 1] = gap[min_gap_index] - negatives
    ks_row = max(sorted(gap_by_row), key=lambda row: abs(gap_by_row[row]))
    positive_misranked = fp * (1 / (negatives or np.nan))
    negative_misranked = (positives - tp) * (1 / (positives or np.nan))
    weighted_misranked = negatives_per_step * negative_misranked
    return {
        "rows": len(score),
        "positives": positive_count,
        "negatives": negative_count,
        "u": compute_dot_product(negatives_per_step, tp),
        "precision_sum": (tp[1:] / positive_ranks).sum(),
        "tie_cubes": len(score) / (positives + negatives) ** 3,
        "ks_gap": abs(gap_by_row[ks_row]),
        "ks_gap_limit": abs(gap_by_row[ks_row]),
        "ks_threshold": score[ks_row] * sign + 0.0,
        "pos_ww": positive_count,
        "pos_wd": positive_misranked.sum(),
        "pos_dd": compute_dot_product(positive_misranked, positive_misranked),
        "neg_ww": negative_count,
        "neg_wd": weighted_misranked.sum(),
        "neg_dd": compute_dot_product(weighted_misranked, negative_misranked),
    } | dict.fromkeys(("u_error", "precision_error", POS_PLACEMENT_ERROR, NEG_PLACEMENT_ERROR), 0.0)


def _estimate_bin_precision(bins: Bins, bin_indices: Array) -> tuple[Array, Array]:
    """Return the mean precision at the positives of bins whose row order is unknown, and its error bound."""
    pos, neg, tp, fp = bins.pos[bin_indices], bins.neg[bin_indices], bins.tp[bin_indices], bins.fp[bin_indices]
    tp_before, fp_before = np.maximum(tp - pos, 0), np.maximum(fp - neg, 0)
    # The bin's positive weight down to and including a positive, averaged over its positives.
    mean_included_weight = (pos + bins.pos_squares[bin_indices] / pos) / 2
    high = tp / (tp + fp_before)
    first_precision = np.nan_to_num(compute_ratio(tp_before, tp_before + fp), nan=1.0)
    last_precision = tp / (tp + fp)
    low = np.minimum(first_precision + (last_precision - first_precision) * mean_included_weight / pos, high)
    mean_tp = tp_before + mean_included_weight
    estimate = np.clip(mean_tp / (mean_tp + fp_before + neg / 2), low, high)
    return estimate, np.maximum(high - estimate, estimate - low)


def merge_slice_sums(sums: Columns, starts: Array) -> Columns:
    """Merge the `sums` of slices into those of entire groups.

    Each group's slices are consecutive and in descending score order, and `starts` has their offsets.
    """
    merged_sums = {name: sum_per_group(values, starts) for name, values in sums.items() if not name.startswith("ks_")}
    ks_slice_indices = find_argmax_per_group(sums["ks_gap"], starts)
    for name in ("ks_gap", "ks_threshold"):
        merged_sums[name] = sums[name][ks_slice_indices]
    for name in ("ks_gap_limit", POS_PLACEMENT_ERROR, NEG_PLACEMENT_ERROR):
        merged_sums[name] = np.maximum.reduceat(sums[name], starts[:-1])
    return merged_sums


def compute_gini(auc: Array) -> Array:
    """Return the Gini coefficient (accuracy ratio, Somers' D) that corresponds to `auc`."""
    return 2 * auc - 1


def compute_discrimination_metrics(sums: Columns) -> Columns:
    """Return AUC, Gini, KS and average precision from the `sums` of entire groups, or NaN if a class is absent."""
    pair_weight = sums["positives"] * sums["negatives"]
    nan_if_undefined = np.where(pair_weight > 0, 1.0, np.nan)
    auc = np.clip(compute_ratio(sums["u"], pair_weight), 0, 1)
    return {
        "auc": auc,
        "auc_error_bound": compute_ratio(sums["u_error"], pair_weight),
        "gini": compute_gini(auc),
        "mann_whitney_u": sums["u"] * nan_if_undefined,
        "ks": np.minimum(compute_ratio(sums["ks_gap"], pair_weight), 1),
        "ks_error_bound": compute_ratio(sums["ks_gap_limit"] - sums["ks_gap"], pair_weight),
        "ks_threshold": sums["ks_threshold"] * nan_if_undefined,
        "average_precision": np.minimum(compute_ratio(sums["precision_sum"], sums["positives"]), 1) * nan_if_undefined,
        "average_precision_error_bound": compute_ratio(sums["precision_error"], sums["positives"]) * nan_if_undefined,
    }


def compute_partial_auc(bins: Bins, max_fpr: float) -> Columns:
    """Return, per group, the ROC area up to `max_fpr`, raw and standardized (McClish 1989), with error bounds."""

    def compute_area(tp: Array, fp: Array, positive_lead: float) -> Array:
        # `positive_lead` orders a bin with multiple scores: 1 ranks its positives first, 0 last, and 0.5 interleaves.
        pos, neg = bins.pos, bins.neg
        if bins.tp_slack.any() or bins.fp_slack.any():
            pos, neg = (counts - get_previous_in_group(counts, bins.starts) for counts in (tp, fp))
        width = np.clip(bins.repeat_per_bin(max_fpr * bins.negatives) - (fp - neg), 0, neg)
        height_fraction = np.nan_to_num(compute_ratio(width, 2 * neg))
        if positive_lead != 0.5:
            height_fraction = np.where(bins.has_multiple_scores, positive_lead, height_fraction)
        area = bins.sum_per_group(width * (tp - pos + pos * height_fraction))
        return compute_ratio(area, bins.positives * bins.negatives)

    raw_area = compute_area(bins.tp, bins.fp, 0.5)
    max_area = compute_area(bins.tp + bins.tp_slack, bins.fp - bins.fp_slack, 1)
    min_area = compute_area(bins.tp - bins.tp_slack, bins.fp + bins.fp_slack, 0)
    return build_partial_auc_table(raw_area, np.maximum(max_area - raw_area, raw_area - min_area), max_fpr)


def build_partial_auc_table(raw_area: Array, error_bound: Array, max_fpr: float) -> Columns:
    """Return the `partial_auc` table for each group's `raw_area` and its `error_bound`."""
    chance_area = max_fpr**2 / 2
    return {
        "group": np.arange(len(raw_area)),
        "max_fpr": np.full(len(raw_area), max_fpr),
        "partial_auc": raw_area,
        "partial_auc_error_bound": error_bound,
        "standardized_partial_auc": (1 + (raw_area - chance_area) / (max_fpr - chance_area)) / 2,
        "standardized_partial_auc_error_bound": error_bound / (max_fpr - chance_area) / 2,
    }


def compute_trapezoid_pr_auc(bins: Bins) -> Array:
    """Return MLlib's areaUnderPR: the trapezoidal area, with the first point's precision extended to recall 0."""
    precision = bins.tp / (bins.tp + bins.fp)
    previous_precision = get_previous_in_group(precision, bins.starts, precision[bins.starts[:-1]])
    return compute_ratio(bins.sum_per_group(bins.pos * (precision + previous_precision) / 2), bins.positives)
