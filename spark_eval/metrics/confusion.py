"""The confusion matrix and its rates, at requested thresholds and along the ROC curve."""

from collections.abc import Sequence

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio
from spark_eval.core.bins import Bins
from spark_eval.core.settings import Settings
from spark_eval.core.thresholds import find_next_thresholds, round_thresholds
from spark_eval.metrics.amounts import compute_amount_rates, get_total_amount


def compute_confusion_rates(tp: Array, fp: Array, positives: Array, negatives: Array) -> Columns:
    """Return the confusion matrix and all rates that derive from it. A rate with a zero denominator is NaN."""
    fn, tn, total = np.maximum(positives - tp, 0), np.maximum(negatives - fp, 0), positives + negatives
    tpr, fpr, precision = compute_ratio(tp, positives), compute_ratio(fp, negatives), compute_ratio(tp, tp + fp)
    return {
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "tn": tn,
        "tpr": tpr,
        "fnr": compute_ratio(fn, positives),
        "fpr": fpr,
        "tnr": compute_ratio(tn, negatives),
        "accuracy": (tp + tn) / total,
        "precision": precision,
        "npv": compute_ratio(tn, tn + fn),
        "f1": compute_f_beta(tp, fp, positives, 1.0),
        "mcc": compute_ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tn + fn)) * np.sqrt(positives * negatives)),
        "tp_share": tp / total,
        "fp_share": fp / total,
        "depth": (tp + fp) / total,
        "lift": compute_ratio(precision, positives / total),
        "youden_j": tpr - fpr,
    }


def compute_f_beta(tp: Array, fp: Array, positives: Array, beta: float) -> Array:
    """Return the F-beta score, in which recall counts `beta` times as much as precision."""
    return compute_ratio((1 + beta**2) * tp, beta**2 * positives + tp + fp)


def compute_operating_points(
    bins: Bins, group_indices: Array, end_indices: Array, has_amounts: bool = False, tie_fraction: Array | None = None
) -> Columns:
    """Return one operating point per entry of `group_indices`, with the bins before `end_indices` predicted positive.

    With `tie_fraction`, only that fraction of the last included bin is predicted positive.
    """
    first_bin_indices = bins.starts[group_indices]

    def get_at_end(values: Array, bin_ends: Array, origin_value: float = 0.0) -> Array:
        return np.where(bin_ends <= first_bin_indices, origin_value, values[np.maximum(bin_ends - 1, 0)])

    def get_cumulative(values: Array) -> Array:
        inclusive = get_at_end(values, end_indices)
        if tie_fraction is None:
            return inclusive
        return tie_fraction * inclusive + (1 - tie_fraction) * get_at_end(values, end_indices - 1)

    table = {
        "group": group_indices,
        "threshold": get_at_end(bins.lo, end_indices, np.inf) * bins.sign[group_indices] + 0.0,
        **({} if tie_fraction is None else {"tie_fraction": tie_fraction}),
        **compute_confusion_rates(
            get_cumulative(bins.tp),
            get_cumulative(bins.fp),
            bins.positives[group_indices],
            bins.negatives[group_indices],
        ),
        "tp_error_bound": get_cumulative(bins.tp_slack),
        "fp_error_bound": get_cumulative(bins.fp_slack),
    }
    if has_amounts:
        amount, amount_error = get_cumulative(bins.cumulative_amount), get_cumulative(bins.amount_slack)
        table |= compute_amount_rates(amount, get_total_amount(bins)[group_indices], amount_error)
    return table


def has_origin(bins: Bins) -> Array:
    """Return, per group, whether a threshold can exclude every row, which is false if the top score is infinite."""
    return bins.hi[bins.starts[:-1]] != np.inf


def compute_curve(bins: Bins, max_points: int, thresholds: Sequence[float] = (), has_amounts: bool = False) -> Columns:
    """Return at most `max_points` operating points per group, plus those at `thresholds`.

    The points are evenly spaced in the sum of TPR, FPR and the normalized logarithm of depth.
    """
    cumulative_weight = bins.tp + bins.fp
    first_bin_weight = bins.repeat_per_bin(cumulative_weight[bins.starts[:-1]])
    tpr = compute_ratio(bins.tp, bins.repeat_per_bin(bins.positives))
    fpr = compute_ratio(bins.fp, bins.repeat_per_bin(bins.negatives))
    log_depth = compute_ratio(
        np.log(cumulative_weight / first_bin_weight), np.log(bins.repeat_per_bin(bins.total_weight) / first_bin_weight)
    )
    progress = np.nan_to_num(tpr) + np.nan_to_num(fpr) + np.nan_to_num(log_depth)
    step = np.floor(np.minimum(progress, 3) * ((max_points - 5) / 3))
    is_retained = np.append(step[:-1] != step[1:], True) | bins.repeat_per_bin(np.diff(bins.starts) < max_points)
    is_retained[bins.find_protected_bins(thresholds)] = is_retained[bins.starts[:-1]] = True
    retained_indices = np.flatnonzero(is_retained)
    origin_groups = np.flatnonzero(has_origin(bins))
    insertion_indices = np.searchsorted(retained_indices, bins.starts[origin_groups])
    group_indices = np.insert(bins.group_indices[retained_indices], insertion_indices, origin_groups)
    end_indices = np.insert(retained_indices + 1, insertion_indices, bins.starts[origin_groups])
    return compute_operating_points(bins, group_indices, end_indices, has_amounts)


def evaluate_thresholds(
    bins: Bins,
    thresholds: Array,
    has_amounts: bool = False,
    *,
    settings: Settings | None = None,
    models: Array | None = None,
) -> Columns:
    """Return one operating point per group and threshold. A threshold inside a bin moves to the bin's nearer end.

    `settings` and `models`, the model name of each group, determine the score types, which default to float64. The
    `requested_*_error_bound` columns bound the difference from the counts at the requested threshold.
    """
    settings = settings or Settings()
    models = np.full(len(bins), "") if models is None else models
    rounded_thresholds = round_thresholds(settings, models, thresholds)
    end_indices, is_inside = bins.search_thresholds(rounded_thresholds), bins.is_split_by(rounded_thresholds)
    bin_indices = np.minimum(end_indices, len(bins.lo) - 1)
    hi, lo, sign = bins.hi[bin_indices], bins.lo[bin_indices], bins.sign[:, None]
    oriented_thresholds = sign * thresholds
    with np.errstate(invalid="ignore"):
        includes_bin = is_inside & ~(hi - oriented_thresholds < oriented_thresholds - lo)
    excluding_thresholds = np.where(is_inside, find_next_thresholds(settings, models, hi), oriented_thresholds)
    effective_thresholds = np.where(includes_bin, lo, excluding_thresholds)
    group_indices = np.repeat(np.arange(len(bins)), len(thresholds))
    table = compute_operating_points(bins, group_indices, (end_indices + includes_bin).ravel(), has_amounts)
    table["threshold"] = (effective_thresholds * sign + 0.0).ravel()
    split_errors = {
        "tp_error_bound": bins.pos[bin_indices] * is_inside,
        "fp_error_bound": bins.neg[bin_indices] * is_inside,
    }
    if has_amounts:
        split_errors["amount_captured_error_bound"] = compute_ratio(
            bins.amount_size[bin_indices] * is_inside, np.abs(get_total_amount(bins))[:, None]
        )
    table |= {f"requested_{name}": table[name] + values.ravel() for name, values in split_errors.items()}
    return {"requested_threshold": np.tile(thresholds, len(bins)), **table}
