"""The gains table: lift and captured positives per band of rows in descending score order."""

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio
from spark_eval.core.bins import Bins
from spark_eval.metrics.amounts import compute_captured_amounts
from spark_eval.metrics.band_cuts import find_depth_cuts, sum_adjacent_cuts


def compute_gains(bins: Bins, depths: Array, *, has_amounts: bool = False) -> Columns:
    """Return one row per group and band. The bands end at `depths`, which has shape (bands,) or (groups, bands)."""
    cuts = find_depth_cuts(bins, depths)
    widths, total_weight = np.diff(depths, prepend=0.0), bins.total_weight[:, None]
    positives = bins.positives[:, None]
    cumulative_positives, band_positives = cuts.sum_above(bins.pos), cuts.sum_per_band(bins.pos)
    captured = compute_ratio(cumulative_positives, positives)
    error = np.maximum(
        _bound_cumulative_positives(bins, depths, +1) - cumulative_positives,
        cumulative_positives - _bound_cumulative_positives(bins, depths, -1),
    )
    error = compute_ratio(np.where(error > 1e-13 * positives, error, 0.0), positives)
    first_bin_indices = np.hstack([bins.starts[:-1, None], (cuts.bin_indices + (cuts.fraction_above == 1))[:, :-1]])
    score_limits = [
        score * bins.sign[:, None] + 0.0
        for score in (bins.hi[np.minimum(first_bin_indices, cuts.bin_indices)], bins.lo[cuts.bin_indices])
    ]
    table = {
        "group": np.arange(len(bins))[:, None],
        "band": np.arange(1, depths.shape[-1] + 1),
        "depth": depths,
        "score_min": np.minimum(*score_limits),
        "score_max": np.maximum(*score_limits),
        "rows": cuts.sum_per_band(bins.rows),
        "positives": band_positives,
        "negatives": cuts.sum_per_band(bins.neg),
        "response_rate": compute_ratio(band_positives, widths * total_weight),
        "lift": compute_ratio(band_positives, positives * widths),
        "cumulative_lift": captured / depths,
        "cumulative_precision": cumulative_positives / (depths * total_weight),
        "captured": captured,
        "captured_error_bound": error,
        "lift_error_bound": compute_ratio(sum_adjacent_cuts(error), widths),
        "cumulative_lift_error_bound": error / depths,
    }
    if has_amounts:
        table |= compute_captured_amounts(cuts, depths)
    return {name: np.broadcast_to(values, cumulative_positives.shape).ravel() for name, values in table.items()}


def _bound_cumulative_positives(bins: Bins, depths: Array, sign: int) -> Array:
    """Return the upper (`sign` = 1) or lower (`sign` = -1) bound on the positive weight above each depth."""
    tp, fp = bins.tp + sign * bins.tp_slack, bins.fp - sign * bins.fp_slack
    cuts = find_depth_cuts(bins, depths, tp + fp)
    tp_before = bins.get_value_before(tp, cuts.bin_indices)
    pos = tp[cuts.bin_indices] - tp_before
    neg = fp[cuts.bin_indices] - bins.get_value_before(fp, cuts.bin_indices)
    included_weight = cuts.fraction_above * (pos + neg)
    extreme_positives = np.minimum(included_weight, pos) if sign > 0 else np.maximum(included_weight - neg, 0)
    is_order_unknown = bins.has_multiple_scores[cuts.bin_indices]
    return tp_before + np.where(is_order_unknown, extreme_positives, cuts.fraction_above * pos)
