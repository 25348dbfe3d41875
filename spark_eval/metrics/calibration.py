"""Calibration: reliability tables, tests per band or rating grade, ECE and the Brier score decomposition."""

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio
from spark_eval.core.bins import Bins
from spark_eval.metrics.band_cuts import Cuts, find_depth_cuts, find_score_cuts, sum_adjacent_cuts
from spark_eval.metrics.inference import get_critical_value


def has_probability_scores(bins: Bins) -> Array:
    """Return, per group, whether the scores are in [0, 1] and increase with the probability of the positive class."""
    return (bins.sign > 0) & (bins.hi[bins.starts[:-1]] <= 1) & (bins.lo[bins.starts[1:] - 1] >= 0)


def sum_fixed_bands(
    bins: Bins, edges: Array, outer_limits: tuple[float, float] = (-np.inf, np.inf), thresholds: Array | None = None
) -> Columns:
    """Sum the bands between ascending `edges`, lowest scores first. An edge is applied like a threshold.

    `edges` has shape (n,) or (groups, n). `outer_limits` are the reported limits of the first and last band.
    `thresholds` are the edges rounded to each group's score type, and default to `edges`.
    """
    edges = np.broadcast_to(edges, (len(bins), edges.shape[-1]))
    ascending_thresholds = edges if thresholds is None else thresholds
    ranked_thresholds = np.where(bins.sign[:, None] < 0, ascending_thresholds, ascending_thresholds[:, ::-1])
    ranked_thresholds = np.hstack([ranked_thresholds, -np.inf * bins.sign[:, None]])
    band_limits = np.pad(edges, ((0, 0), (1, 1)), constant_values=outer_limits)
    score_ranges = {"score_from": band_limits[:, :-1], "score_to": band_limits[:, 1:]}
    band_sums = _sum_bands(find_score_cuts(bins, ranked_thresholds), bins.is_split_by(ranked_thresholds))
    return _flatten_ascending(bins, band_sums, score_ranges)


def sum_quantile_bands(bins: Bins, depths: Array) -> Columns:
    """Sum the quantile bands that end at `depths`, lowest scores first. A tie across a cut is shared pro rata."""
    cuts = find_depth_cuts(bins, depths)
    end_scores = bins.lo[cuts.bin_indices] * bins.sign[:, None]
    start_scores = np.hstack([bins.hi[bins.starts[:-1], None] * bins.sign[:, None], end_scores[:, :-1]])
    score_ranges = {
        "score_from": np.minimum(start_scores, end_scores) + 0.0,
        "score_to": np.maximum(start_scores, end_scores) + 0.0,
    }
    is_inside = (cuts.fraction_above < 1) & bins.has_multiple_scores[cuts.bin_indices]
    residual_error = sum_adjacent_cuts(_bound_residual_error(cuts, depths, is_inside))
    return _flatten_ascending(bins, score_ranges | _sum_bands(cuts, is_inside) | {"residual_error": residual_error}, {})


def _bound_residual_error(cuts: Cuts, depths: Array, is_inside: Array) -> Array:
    """Bound the error of Σ weight · (probability − label) above each quantile cut.

    The weight above such a cut is exact, so misplaced rows only swap with rows of a similar score. That makes this
    bound proportional to the base rate, where a bound from the misplaced weight alone exceeds a rare event's ECE.
    """
    bins = cuts.bins
    cumulative_weight = bins.tp + bins.fp
    weight_error = bins.tp_slack + bins.fp_slack
    target_weight = bins.total_weight[:, None] * depths

    def find_bin(bounding_weight: Array) -> Array:
        return find_depth_cuts(bins, depths, bounding_weight).bin_indices

    def sum_both_ends(values: Array) -> Array:
        return values[cuts.bin_indices] + bins.get_value_before(values, cuts.bin_indices)

    misplaced_weight = cuts.bound_sum_error(bins.pos + bins.neg, weight_error, is_inside)
    # The true gains curve lies between those of the best and the worst order that the bins allow.
    best_bin = find_bin(cumulative_weight + bins.tp_slack - bins.fp_slack)
    worst_bin = find_bin(cumulative_weight - bins.tp_slack + bins.fp_slack)
    min_positives = bins.get_value_before(bins.tp - bins.tp_slack, worst_bin)
    max_positives = np.minimum((bins.tp + bins.tp_slack)[best_bin], target_weight)
    positives = cuts.sum_above(bins.pos)
    label_error = np.maximum(max_positives - positives, positives - min_positives).clip(0, misplaced_weight)

    earliest_bin, latest_bin = find_bin(cumulative_weight + weight_error), find_bin(cumulative_weight - weight_error)
    # Pooled rows may lie in the gap above a bin.
    highest_score = np.where(
        bins.get_value_before(weight_error, earliest_bin) > 0, bins.lo[earliest_bin - 1], bins.hi[earliest_bin]
    )
    cut_score_range = np.clip(highest_score, 0, 1) - np.clip(bins.lo[latest_bin], 0, 1)
    score_error = misplaced_weight * cut_score_range + 2 * sum_both_ends(bins.score_slack)
    return np.where(depths < 1, label_error + score_error, 0.0)


def _flatten_ascending(bins: Bins, ranked_columns: Columns, ascending_columns: Columns) -> Columns:
    """Flatten columns of shape (groups, bands) to one row per group and band, in ascending order of the raw score.

    `ranked_columns` are in the order of the histogram, and `ascending_columns` are already in the output order.
    """
    shape = ranked_columns["rows"].shape
    table = {"group": np.arange(len(bins))[:, None], "band": np.arange(1, shape[1] + 1), **ascending_columns}
    table |= {
        name: np.where(bins.sign[:, None] < 0, values, values[:, ::-1]) for name, values in ranked_columns.items()
    }
    return {name: np.broadcast_to(values, shape).ravel() for name, values in table.items()}


def _sum_bands(cuts: Cuts, is_inside: Array) -> Columns:
    """Return each band's sums, and the weight of each class that may belong on the other side of its two cuts."""
    bins = cuts.bins
    positives, negatives = cuts.sum_per_band(bins.pos), cuts.sum_per_band(bins.neg)
    error_columns = {}
    for name, class_weight, pooling_error in (("pos", bins.pos, bins.tp_slack), ("neg", bins.neg, bins.fp_slack)):
        cut_error = cuts.bound_sum_error(class_weight, pooling_error, is_inside)
        cut_error[:, -1] = 0  # the last cut is below all rows
        error_columns[f"{name}_error"] = sum_adjacent_cuts(cut_error)
    mean_score = np.clip(compute_ratio(cuts.sum_per_band(bins.score_sum), positives + negatives), 0, 1)
    max_score = bins.hi[np.hstack([bins.starts[:-1, None], cuts.bin_indices[:, :-1]])]
    is_pooled = (bins.sum_per_group(bins.tp_slack + bins.fp_slack) > 0)[:, None]
    with np.errstate(invalid="ignore"):
        group_score_range = bins.hi[bins.starts[:-1], None] - bins.lo[bins.starts[1:, None] - 1]
        score_range = np.where(is_pooled, group_score_range, max_score - bins.lo[cuts.bin_indices])
    return error_columns | {
        "rows": cuts.sum_per_band(bins.rows),
        "positives": positives,
        "negatives": negatives,
        "share": (positives + negatives) / bins.total_weight[:, None],
        "predicted": np.where(has_probability_scores(bins)[:, None], mean_score, np.nan),
        "pos_ww": cuts.sum_per_band(bins.pos_squares),
        "neg_ww": cuts.sum_per_band(bins.neg_squares),
        "cross_ww": np.zeros(positives.shape),
        "score_range": np.clip(np.nan_to_num(score_range), 0, 1),
    }


def add_calibration_tests(bands: Columns, level: float, expected_rates: Array | None = None) -> Columns:
    """Return the reliability table: each band's rates, Wilson interval and Jeffreys test, with their error bounds.

    `bands` comes from `sum_fixed_bands` or `sum_quantile_bands`. `expected_rates`, of shape (bands,), replaces the mean
    score as the predicted rate.
    """
    pos, neg, pos_error, neg_error = (bands[name] for name in ("positives", "negatives", "pos_error", "neg_error"))
    weight, weight_error = pos + neg, pos_error + neg_error
    observed = compute_ratio(pos, weight)
    if expected_rates is None:
        predicted = bands["predicted"]
        misplaced_fraction = np.fmin(compute_ratio(2 * weight_error, weight), 1)
        # Adding `0 * predicted` makes the bound NaN where the value is.
        predicted_error = bands["score_range"] * misplaced_fraction * (weight_error > 0) + 0 * predicted
    else:
        predicted, predicted_error = expected_rates[bands["band"] - 1], np.zeros(len(pos))
    effective_size = _compute_effective_size(observed, weight, bands)
    rate_columns = _compute_rate_columns(observed, effective_size, predicted, level)
    errors = {name: 0 * values for name, values in rate_columns.items()}
    if weight_error.any():
        min_pos, min_neg = np.maximum(pos - pos_error, 0), np.maximum(neg - neg_error, 0)
        min_rate = np.nan_to_num(compute_ratio(min_pos, min_pos + neg + neg_error), nan=1.0)
        max_rate = np.nan_to_num(compute_ratio(pos + pos_error, pos + pos_error + min_neg))
        relative_error = compute_ratio(weight_error, weight)
        for rate, sign in ((min_rate, 1), (max_rate, -1)):
            corner_predicted = np.clip(predicted + sign * predicted_error, 0, 1)
            for scale in (np.maximum(1 - relative_error, 1e-9), 1 + relative_error):
                corner_columns = _compute_rate_columns(rate, effective_size * scale, corner_predicted, level)
                for name, values in rate_columns.items():
                    errors[name] = np.maximum(errors[name], np.abs(corner_columns[name] - values))
    retained_names = ("group", "band", "score_from", "score_to", "rows", "positives", "negatives", "share")
    return {name: bands[name] for name in retained_names} | {
        "predicted": predicted,
        **rate_columns,
        "count_error_bound": weight_error,
        "predicted_error_bound": predicted_error,
        "observed_error_bound": errors["observed"] * (weight_error > 0),
        "ci_error_bound": np.maximum(errors["ci_low"], errors["ci_high"]) * (weight_error > 0),
        "jeffreys_p_value_error_bound": errors["jeffreys_p_value"] * (weight_error > 0),
    }


def _compute_rate_columns(rate: Array, effective_size: Array, predicted: Array, level: float) -> Columns:
    from scipy.special import betainc  # slow to import, and needed only here

    ci_low, ci_high = _compute_wilson_interval(rate, effective_size, level)
    p_value = betainc(rate * effective_size + 0.5, (1 - rate) * effective_size + 0.5, predicted)
    return {"observed": rate, "ci_low": ci_low, "ci_high": ci_high, "jeffreys_p_value": p_value}


def _compute_effective_size(rate: Array, weight: Array, sums: Columns) -> Array:
    """Return the number of independent, unweighted rows for which `rate` would have the same variance."""
    cross_moment = 2 * sums["cross_ww"]
    squared_deviations = (1 - rate) ** 2 * sums["pos_ww"] + rate**2 * sums["neg_ww"] - rate * (1 - rate) * cross_moment
    kish_size = compute_ratio(weight**2, sums["pos_ww"] + sums["neg_ww"] + cross_moment)
    # If all clusters have the same rate, the variance estimate is 0, and Kish's effective size is the fallback.
    has_variance = (rate > 0) & (rate < 1) & (squared_deviations > 1e-9 * rate * (1 - rate) * cross_moment)
    return np.where(has_variance, compute_ratio(rate * (1 - rate) * weight**2, squared_deviations), kish_size)


def _compute_wilson_interval(rate: Array, effective_size: Array, level: float) -> tuple[Array, Array]:
    """Return the Wilson score interval with a continuity correction, as in R's `prop.test`."""
    z = get_critical_value(level)

    def compute_limit(sign: int) -> Array:
        corrected_rate = np.clip(rate + sign * 0.5 / effective_size, 0, 1)
        root = np.sqrt(corrected_rate * (1 - corrected_rate) / effective_size + (z / (2 * effective_size)) ** 2)
        center = corrected_rate + z**2 / (2 * effective_size)
        return np.clip((center + sign * z * root) / (1 + z**2 / effective_size), 0, 1)

    return compute_limit(-1), compute_limit(+1)


def compute_calibration_errors(bands: Columns, group_count: int, residual_error: Array | None = None) -> Columns:
    """Return, per group, ECE, the maximum calibration error and Murphy's decomposition of the Brier score.

    `bands` is a reliability table. `residual_error`, from `sum_quantile_bands`, tightens the bounds of quantile bands.
    """
    table = {name: values.reshape(group_count, -1) for name, values in bands.items()}
    weight_fraction, observed = table["share"], table["observed"]
    nan_if_undefined = np.where(np.isnan(table["predicted"]).all(axis=1), np.nan, 1.0)
    base_rate = np.nansum(weight_fraction * observed, axis=1)
    absolute_gap = np.abs(table["predicted"] - observed)
    max_gap = np.fmax.reduce(absolute_gap, axis=1)

    weight, weight_error = table["positives"] + table["negatives"], table["count_error_bound"]
    misplaced_fraction = weight_error.sum(axis=1) / weight.sum(axis=1)
    # The error bounds are NaN in a band that is estimated to be empty. It may still contain rows, with any gap.
    gap_error = np.nan_to_num(table["predicted_error_bound"] + table["observed_error_bound"], nan=1.0)
    gap_error *= weight_error > 0
    # Moving a row to an adjacent band changes the weighted gaps of two bands, each by at most the row's weight.
    ece_error = 2 * misplaced_fraction
    if residual_error is not None:
        residual_error = residual_error.reshape(group_count, -1)
        gap_error = np.fmin(gap_error, compute_ratio(residual_error, weight))
        ece_error = np.minimum(ece_error, residual_error.sum(axis=1) / weight.sum(axis=1))
    max_gap_high = np.minimum(np.nan_to_num(absolute_gap) + gap_error, 1).max(axis=1)
    max_gap_low = np.where(weight > weight_error, absolute_gap - gap_error, 0.0).max(axis=1)
    resolution = np.nansum(weight_fraction * (observed - base_rate[:, None]) ** 2, axis=1)
    return {
        "group": np.arange(group_count),
        "ece": np.nansum(weight_fraction * absolute_gap, axis=1) * nan_if_undefined,
        "ece_error_bound": ece_error * nan_if_undefined,
        "max_calibration_error": max_gap,
        "max_calibration_error_error_bound": np.maximum(max_gap_high - max_gap, max_gap - max_gap_low),
        "brier_reliability": np.nansum(weight_fraction * absolute_gap**2, axis=1) * nan_if_undefined,
        "brier_resolution": resolution * nan_if_undefined,
        "brier_uncertainty": base_rate * (1 - base_rate) * nan_if_undefined,
        # A band adds x²/W to either component, with |x| ≤ W. One row changes that by at most three times its weight.
        "brier_parts_error_bound": 6 * misplaced_fraction * nan_if_undefined,
    }
