"""The sums for log loss, the Brier score and the other metrics that interpret scores as probabilities."""

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_dot_product, replace_non_finite, sum_per_group

EPSILON = float(np.finfo(np.float64).eps)
MAX_RELATIVE_LOSS_ERROR = 1e-6
OUTSIDE_UNIT_RANGE = "outside_unit_range"  # key of the sum that is positive if a group has a score outside [0, 1]


def _compute_likelihood(score: Array, is_positive: Array | bool) -> Array:
    """Return the predicted probability of the observed label, clipped to [`EPSILON`, 1 − `EPSILON`]."""
    likelihood = score - np.logical_not(is_positive)
    return np.clip(np.abs(likelihood, out=likelihood), EPSILON, 1 - EPSILON, out=likelihood)


def _compute_log_loss(score: Array, is_positive: Array | bool) -> Array:
    return -np.log(_compute_likelihood(score, is_positive))


def _compute_brier_loss(score: Array, is_positive: Array | bool) -> Array:
    with np.errstate(over="ignore"):
        return np.square(score - is_positive)


LOSSES = {"log_loss": _compute_log_loss, "brier": _compute_brier_loss}
_LOSS_KEYS = tuple(key for name in LOSSES for key in (name, f"{name}_error"))


def sum_scores(weighted_score: Array, is_positive: Array | bool, lo: Array, hi: Array, starts: Array) -> Columns:
    """Return the per-group sums that show whether scores are probabilities, and whether a rescan read the same rows.

    The elements are rows or histogram cells, with scores from `lo` to `hi`. `score_size` is Σ |weight · score|.
    """
    weighted_score = replace_non_finite(weighted_score)
    with np.errstate(over="ignore", invalid="ignore"):
        return {
            "score_sum": sum_per_group(weighted_score, starts),
            "score_size": sum_per_group(np.abs(weighted_score), starts),
            "positive_score_sum": sum_per_group(weighted_score * is_positive, starts),
            OUTSIDE_UNIT_RANGE: np.logical_or.reduceat((lo < 0) | (hi > 1), starts[:-1]).astype(float),
        }


def sum_row_losses(score: Array, is_positive: Array, weight: Array | None, starts: Array) -> Columns:
    """Return `sum_scores` and the exact weighted sum of each loss, for rows that are grouped by `starts`."""

    def apply_weights(values: Array) -> Array:
        return values if weight is None else values * weight

    with np.errstate(over="ignore", invalid="ignore"):
        sums = sum_scores(apply_weights(score), is_positive, score, score, starts)
        sums |= {key: np.zeros(len(starts) - 1) for key in _LOSS_KEYS}
        if not sums[OUTSIDE_UNIT_RANGE].all():
            for name, compute_loss in LOSSES.items():
                sums[name] = sum_per_group(apply_weights(compute_loss(score, is_positive)), starts)
    return sums


def sum_sorted_row_losses(score: Array, is_positive: Array) -> dict[str, float]:
    """Compute `sum_row_losses` for one group of unweighted rows with finite, descending scores of the same sign."""
    total = float(score.sum())
    is_outside_unit_range = bool(score[0] > 1 or score[-1] < 0)
    labels = is_positive.astype(float)
    sums = {
        "score_sum": total,
        "score_size": abs(total),
        "positive_score_sum": compute_dot_product(score, labels),
        OUTSIDE_UNIT_RANGE: float(is_outside_unit_range),
        **dict.fromkeys(_LOSS_KEYS, 0.0),
    }
    if not is_outside_unit_range:
        likelihood = _compute_likelihood(score, is_positive)
        # A product of 16 clipped likelihoods cannot underflow, and needs one logarithm instead of 16.
        blocked_row_count = len(score) // 16 * 16
        products = likelihood[:blocked_row_count].reshape(16, -1).prod(axis=0)
        sums["log_loss"] = -np.log(np.append(products, likelihood[blocked_row_count:])).sum()
        residuals = np.subtract(score, labels, out=labels)
        sums["brier"] = compute_dot_product(residuals, residuals)
    return sums


def sum_bin_losses(
    lo: Array, hi: Array, weight: Array, score_sum: Array, is_positive: Array | bool, starts: Array
) -> Columns:
    """Estimate the loss sums and their error bounds from each histogram cell's class, weight, range and mean score.

    The mean of a convex loss is at least its value at the mean score (Jensen's inequality), and at most the chord from
    `lo` to `hi` at that score. The estimate is a third of the way between the two, as for uniformly distributed scores.
    """
    sums = sum_scores(score_sum, is_positive, lo, hi, starts)
    if sums[OUTSIDE_UNIT_RANGE].all():
        return sums | {key: np.zeros(len(starts) - 1) for key in _LOSS_KEYS}
    lo, hi = np.clip(lo, 0, 1), np.clip(hi, 0, 1)
    mean = np.clip(replace_non_finite(score_sum) / weight, lo, hi)
    position = (mean - lo) / np.maximum(hi - lo, 5e-324)
    # Clipping breaks convexity near 0, and the rounding error of `score_sum` is too large for the log loss near 1.
    is_ill_conditioned = (lo < 2 * EPSILON) | (hi > 1 - 1e-7)
    for name, compute_loss in LOSSES.items():
        lo_loss, hi_loss, mean_score_loss = (compute_loss(score, is_positive) for score in (lo, hi, mean))
        jensen_gap = np.maximum(lo_loss + position * (hi_loss - lo_loss) - mean_score_loss, 0)
        sums[name] = sum_per_group(weight * (mean_score_loss + jensen_gap / 3), starts)
        cell_error = np.where(is_ill_conditioned, np.abs(hi_loss - lo_loss), jensen_gap * 2 / 3)
        sums[f"{name}_error"] = sum_per_group(weight * cell_error, starts)
    return sums


def is_loss_within_tolerance(sums: Columns) -> Array:
    """Return, per group, whether both losses are undefined or within `MAX_RELATIVE_LOSS_ERROR`."""
    tolerance_masks = [sums[f"{name}_error"] <= MAX_RELATIVE_LOSS_ERROR * sums[name] for name in LOSSES]
    return np.logical_and.reduce(tolerance_masks) | (sums[OUTSIDE_UNIT_RANGE] > 0)
