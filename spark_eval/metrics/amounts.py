"""The amount of the positives above a cut, with its error bound."""

import numpy as np

from spark_eval.core.arrays import Array, Columns, accumulate_per_group, compute_ratio
from spark_eval.core.bins import Bins
from spark_eval.metrics.band_cuts import Cuts, find_depth_cuts


def get_total_amount(bins: Bins) -> Array:
    """Return the positives' total amount per group."""
    return bins.cumulative_amount[bins.starts[1:] - 1]


def compute_amount_rates(captured_amount: Array, total_amount: Array, error_bound: Array) -> Columns:
    """Return the amount columns of an operating point. `error_bound` is that of `captured_amount`."""
    return {
        "tp_amount": captured_amount,
        "fn_amount": total_amount - captured_amount,
        "amount_captured": compute_ratio(captured_amount, total_amount),
        "amount_captured_error_bound": compute_ratio(error_bound, np.abs(total_amount)),
    }


def compute_captured_amounts(cuts: Cuts, depths: Array) -> Columns:
    """Return the amount columns of the gains table for `cuts` at `depths`, each with shape (groups, bands)."""
    bins, bin_indices = cuts.bins, cuts.bin_indices
    partial_amount = cuts.fraction_above * bins.amount[bin_indices]
    captured_amount = bins.get_value_before(bins.cumulative_amount, bin_indices) + partial_amount
    # The amount above a cut inside a bin lies between the sums of the bin's negative and positive amounts.
    split_error = np.abs(partial_amount - bins.amount[bin_indices] / 2) + bins.amount_size[bin_indices] / 2
    error_bound = split_error * (bins.has_multiple_scores[bin_indices] & (cuts.fraction_above < 1))
    weight_error = bins.tp_slack + bins.fp_slack
    if weight_error.any():  # in a pooled histogram, the bin that contains the cut is itself uncertain
        earliest_bins = find_depth_cuts(bins, depths, bins.tp + bins.fp + weight_error).bin_indices
        latest_bins = find_depth_cuts(bins, depths, bins.tp + bins.fp - weight_error).bin_indices
        cumulative_magnitudes = accumulate_per_group(bins.amount_size, bins.starts)
        max_magnitude = cumulative_magnitudes[latest_bins] + bins.amount_slack[latest_bins]
        min_magnitude = bins.get_value_before(cumulative_magnitudes - bins.amount_slack, earliest_bins)
        is_pooled = (bins.sum_per_group(weight_error) > 0)[:, None]
        error_bound = np.where(is_pooled & (depths < 1), max_magnitude - min_magnitude, error_bound)
    rates = compute_amount_rates(captured_amount, get_total_amount(bins)[:, None], error_bound)
    fraction_columns = {name: values for name, values in rates.items() if name.startswith("amount_")}
    return {
        "amount": np.diff(captured_amount, axis=1, prepend=0.0),
        "cumulative_amount": captured_amount,
        **fraction_columns,
    }
