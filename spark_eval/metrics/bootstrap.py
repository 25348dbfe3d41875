"""Bootstrap percentile intervals from a histogram: rows are resampled within each class, or clusters as units."""

import zlib
from collections.abc import Callable

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_offsets, compute_ratio, search_per_group
from spark_eval.core.bins import STORAGE_RESOLUTION, Bins
from spark_eval.metrics.band_cuts import Cuts, find_depth_cuts
from spark_eval.metrics.binary_metrics import format_notes
from spark_eval.metrics.discrimination import compute_discrimination_metrics, compute_discrimination_sums
from spark_eval.metrics.gains import compute_gains
from spark_eval.metrics.inference import MIN_EFFECTIVE_UNITS

MAX_BATCH_BINS = 100_000
# Maps a group index to its compacted histogram and its weights, of shape (2, clusters, bins) with negatives first.
ClusterWeightsLoader = Callable[[int], tuple[Bins, Array]]


def compute_bootstrap_intervals(
    bins: Bins,
    replicates: int,
    seed: int,
    level: float,
    depths: Array,
    fprs: Array,
    load_cluster_weights: ClusterWeightsLoader | None = None,
) -> Columns:
    """Return intervals for KS, average precision, cumulative lift at `depths` and TPR at `fprs`.

    The table has one row per group and statistic. With `load_cluster_weights`, clusters are resampled instead of rows.
    """
    metric_names = np.array(["ks", "average_precision", *["lift"] * len(depths), *["tpr"] * len(fprs)], dtype=object)
    estimates = _compute_statistics(bins, depths, fprs)
    ci_low, ci_high, se = (np.full(estimates.shape, np.nan) for _ in range(3))
    quantiles = [(1 - level) / 2, (1 + level) / 2]
    for group_index in np.flatnonzero(bins.positives * bins.negatives > 0).tolist():
        if load_cluster_weights is None:
            group_bins = bins.take_groups(np.array([group_index])).compact_bins(STORAGE_RESOLUTION)
            cluster_weights = None
        else:
            group_bins, cluster_weights = load_cluster_weights(group_index)
        if min(_count_effective_units(group_bins, cluster_weights)) < MIN_EFFECTIVE_UNITS * (1 - 1e-9):
            continue
        replicate_values = _compute_replicates(group_bins, cluster_weights, replicates, seed, depths, fprs)
        # This removes the bias that compaction introduces.
        replicate_values += estimates[group_index] - _compute_statistics(group_bins, depths, fprs)[0]
        ci_low[group_index], ci_high[group_index] = np.nanquantile(replicate_values, quantiles, axis=0)
        se[group_index] = np.nanstd(replicate_values, axis=0, ddof=1)
    upper_limits = np.where(metric_names == "lift", np.inf, 1.0)
    is_constant = ci_high - ci_low < 1e-12
    note_masks = {
        f"no interval: a class has fewer than {MIN_EFFECTIVE_UNITS} independent rows or clusters": np.isnan(se).ravel(),
        "no interval: the replicates do not vary": is_constant.ravel(),
    }
    return {
        "group": np.repeat(np.arange(len(bins)), len(metric_names)),
        "metric": np.tile(metric_names, len(bins)),
        "at": np.tile(np.concatenate([[np.nan, np.nan], depths, fprs]), len(bins)),
        "value": estimates.ravel(),
        "se": se.ravel(),
        "ci_low": np.where(is_constant, np.nan, np.clip(ci_low, 0, upper_limits)).ravel(),
        "ci_high": np.where(is_constant, np.nan, np.clip(ci_high, 0, upper_limits)).ravel(),
        "value_error_bound": _compute_error_bounds(bins, depths, fprs).ravel(),
        "note": format_notes(note_masks),
    }


def _count_effective_units(group_bins: Bins, cluster_weights: Array | None) -> list[float]:
    """Return Kish's effective number of rows or clusters in each class of one group."""
    if cluster_weights is None:
        return [
            group_bins.positives[0] ** 2 / group_bins.pos_squares.sum(),
            group_bins.negatives[0] ** 2 / group_bins.neg_squares.sum(),
        ]
    return [weights.sum() ** 2 / (weights**2).sum() for weights in cluster_weights.sum(axis=2)]


def _compute_replicates(
    group_bins: Bins, cluster_weights: Array | None, replicate_count: int, seed: int, depths: Array, fprs: Array
) -> Array:
    """Resample one group in batches, and return the statistics with shape (replicate_count, statistics)."""
    # Seeding by content makes a segment's interval independent of the other groups in the result.
    generator = np.random.default_rng([seed, zlib.crc32(group_bins.lo.tobytes())])
    max_batch_size = max(MAX_BATCH_BINS // len(group_bins.lo), 1)
    batch_values = []
    for completed_count in range(0, replicate_count, max_batch_size):
        batch_size = min(max_batch_size, replicate_count - completed_count)
        if cluster_weights is None:
            resampled_columns = _resample_rows(group_bins, batch_size, generator)
        else:
            resampled_columns = _resample_clusters(cluster_weights, batch_size, generator)
        batch_values.append(_compute_statistics(_build_replicate_bins(group_bins, resampled_columns), depths, fprs))
    return np.vstack(batch_values)


def _resample_clusters(cluster_weights: Array, replicate_count: int, generator: np.random.Generator) -> Columns:
    """Resample clusters with replacement, and return bin columns of shape (replicate_count, bins)."""
    cluster_count = cluster_weights.shape[1]
    probabilities = np.full(cluster_count, 1 / cluster_count)
    multiplicities = generator.multinomial(cluster_count, probabilities, replicate_count).astype(float)
    neg, pos = multiplicities @ cluster_weights
    # The squared weights affect only the in-bin estimate of average precision. Zeros keep it independent of how often
    # rows are repeated.
    return {"pos": pos, "neg": neg, "pos_squares": 0 * pos, "neg_squares": 0 * neg}


def _resample_rows(group_bins: Bins, replicate_count: int, generator: np.random.Generator) -> Columns:
    """Resample each class's rows with replacement, and return bin columns of shape (replicate_count, bins).

    A bin with total weight W and sum of squared weights Q is treated as W²/Q rows of equal weight.
    """
    resampled_columns: Columns = {}
    for name, weight, squares in (
        ("pos", group_bins.pos, group_bins.pos_squares),
        ("neg", group_bins.neg, group_bins.neg_squares),
    ):
        occupied_indices = np.flatnonzero(weight)
        effective_rows = weight[occupied_indices] ** 2 / squares[occupied_indices]
        row_weights = squares[occupied_indices] / weight[occupied_indices]
        sample_size = max(round(effective_rows.sum()), 1)
        counts = generator.multinomial(sample_size, effective_rows / effective_rows.sum(), replicate_count)
        resampled_weight, resampled_squares = np.zeros((2, replicate_count, len(weight)))
        resampled_weight[:, occupied_indices] = counts * row_weights
        resampled_squares[:, occupied_indices] = counts * row_weights**2
        resampled_columns |= {name: resampled_weight, f"{name}_squares": resampled_squares}
    return resampled_columns


def _build_replicate_bins(group_bins: Bins, resampled_columns: Columns) -> Bins:
    """Return a histogram with one group per replicate and no empty bins."""
    is_occupied = (resampled_columns["pos"] + resampled_columns["neg"]) > 0
    shared_columns = {
        "hi": group_bins.hi,
        "lo": group_bins.lo,
        "rows": group_bins.rows,
        "score_sum": group_bins.score_sum,
    }
    columns = {
        name: np.broadcast_to(values, is_occupied.shape)[is_occupied]
        for name, values in (resampled_columns | shared_columns).items()
    }
    starts = compute_offsets(is_occupied.sum(axis=1))
    return Bins.from_columns(starts, np.repeat(group_bins.sign, len(is_occupied)), **columns)


def _compute_statistics(bins: Bins, depths: Array, fprs: Array) -> Array:
    """Return one row per group: KS, average precision, the lift at each of `depths`, and the TPR at each of `fprs`."""
    discrimination = compute_discrimination_metrics(compute_discrimination_sums(bins))
    positives = bins.positives[:, None]
    lift = compute_ratio(find_depth_cuts(bins, depths).sum_above(bins.pos), positives) / depths
    max_fp = bins.negatives[:, None] * fprs
    bin_indices = find_fpr_bins(bins, fprs)
    fraction_above = compute_ratio(max_fp - bins.get_value_before(bins.fp, bin_indices), bins.neg[bin_indices])
    fpr_cuts = Cuts(bins, bin_indices, np.clip(np.nan_to_num(fraction_above, nan=1.0), 0, 1))
    tpr = np.where(max_fp > 0, compute_ratio(fpr_cuts.sum_above(bins.pos, bins.tp), positives), np.nan)
    return np.column_stack([discrimination["ks"], discrimination["average_precision"], lift, tpr])


def find_fpr_bins(bins: Bins, fprs: Array) -> Array:
    """Return the first bin whose FPR exceeds each of `fprs`, or the last bin, with shape (groups, len(fprs))."""
    max_fp = bins.negatives[:, None] * fprs
    bin_indices = search_per_group(bins.starts, len(fprs), lambda index: bins.fp[index] <= max_fp)
    return np.minimum(bin_indices, bins.starts[1:, None] - 1)


def _compute_error_bounds(bins: Bins, depths: Array, fprs: Array) -> Array:
    """Return the error bounds of `_compute_statistics`, in the same shape."""
    discrimination = compute_discrimination_metrics(compute_discrimination_sums(bins))
    lift_error = compute_gains(bins, depths)["cumulative_lift_error_bound"].reshape(len(bins), -1)
    if bins.fp_slack.any() or bins.tp_slack.any():
        max_fp = bins.negatives[:, None] * fprs
        earliest_bins = search_per_group(
            bins.starts, len(fprs), lambda index: (bins.fp[index] + bins.fp_slack[index]) <= max_fp
        )
        latest_bins = search_per_group(
            bins.starts, len(fprs), lambda index: (bins.fp[index] - bins.fp_slack[index]) <= max_fp
        )
        max_tp = (bins.tp + bins.tp_slack)[np.minimum(latest_bins, bins.starts[1:, None] - 1)]
        tp_error = max_tp - bins.get_value_before(bins.tp - bins.tp_slack, earliest_bins)
    else:
        bin_indices = find_fpr_bins(bins, fprs)
        tp_error = bins.pos[bin_indices] * bins.has_multiple_scores[bin_indices]
    tpr_error = compute_ratio(tp_error, bins.positives[:, None])
    return np.column_stack(
        [discrimination["ks_error_bound"], discrimination["average_precision_error_bound"], lift_error, tpr_error]
    )
