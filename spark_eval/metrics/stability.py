"""The population stability index (PSI), on bands whose edges come from a reference sample."""

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio
from spark_eval.core.bins import Bins
from spark_eval.metrics.band_cuts import find_score_cuts, sum_adjacent_cuts

EMPTY_BAND_ROWS = 0.5


def sum_band_weights(bins: Bins, edges: Array) -> Columns:
    """Return the weight of each band between `edges` and its error bound, with shape (groups, edges + 1).

    `edges` has one row per group, in the order of the histogram.
    """
    closed_edges = np.hstack([edges, -np.inf * bins.sign[:, None]])
    cuts = find_score_cuts(bins, closed_edges)
    weight = bins.pos + bins.neg
    pooling_error = bins.tp_slack + bins.fp_slack
    split_error = np.maximum(cuts.fraction_above, 1 - cuts.fraction_above) * weight[cuts.bin_indices]
    cut_error = (split_error + pooling_error[cuts.bin_indices]) * bins.is_split_by(closed_edges)
    cut_error += bins.get_value_before(pooling_error, cuts.bin_indices)
    cut_error[closed_edges == closed_edges[:, -1:]] = 0
    is_band = closed_edges != np.hstack([np.full((len(bins), 1), np.nan), edges])
    return {
        "group": np.arange(len(bins)),
        "sign": bins.sign[:, None],
        "edges": edges,
        "weight": cuts.sum_per_band(weight),
        "error": sum_adjacent_cuts(cut_error) * is_band,
    }


def add_missing_band(
    band_weights: Columns, row_counts: Array, missing_weight: Array, unassigned_fraction: Array
) -> Columns:
    """Append a band with `missing_weight` to `band_weights`, and convert the weights and errors to fractions.

    `unassigned_fraction` is, per group, the fraction of rows that may belong to any band.
    """
    weight = np.column_stack([band_weights["weight"], missing_weight])
    total = weight.sum(axis=1, keepdims=True)
    error = np.pad(band_weights["error"], ((0, 0), (0, 1))) / total + unassigned_fraction[:, None]
    return band_weights | {"share": weight / total, "error": error, "rows": row_counts[:, None]}


def fill_empty_fractions(fractions: Array, row_count: Array) -> Array:
    """Replace each fraction of 0 with that of `EMPTY_BAND_ROWS` rows, so that its logarithm is finite."""
    return np.where(fractions > 0, fractions, compute_ratio(EMPTY_BAND_ROWS, row_count))


def compute_psi_terms(
    reference_fractions: Array, current_fractions: Array, reference_rows: Array, current_rows: Array
) -> Array:
    """Return each band's term of the PSI sum. A band that is empty in one sample counts half a row in that sample."""
    is_empty = (reference_fractions <= 0) & (current_fractions <= 0)
    expected = fill_empty_fractions(reference_fractions, reference_rows)
    actual = fill_empty_fractions(current_fractions, current_rows)
    return np.where(is_empty, 0.0, (actual - expected) * np.log(actual / expected))


def compute_psi_bands(reference: Columns, current: Columns, *, keep_empty: bool) -> Columns:
    """Return one row per group and band, in the order of the histogram and with the missing-score band last.

    `reference` and `current` come from `add_missing_band`, and `reference` also has the `nominal_edges` to display.
    With `keep_empty`, score bands that are empty in both samples are included.
    """
    reference_fractions, reference_error = reference["share"], reference["error"]
    current_fractions, current_error = current["share"], current["error"]

    def compute_terms(direction: int) -> Array:
        """Return the PSI terms with the two samples' fractions moved by their error bounds in opposite directions."""
        shifted_reference = reference_fractions + direction * reference_error
        shifted_current = current_fractions - direction * current_error
        return compute_psi_terms(shifted_reference, shifted_current, reference["rows"], current["rows"])

    is_within_error = np.abs(current_fractions - reference_fractions) <= reference_error + current_error + 1e-14
    psi = compute_psi_terms(reference_fractions, current_fractions, reference["rows"], current["rows"])
    # If no band differs by more than its error bound, the difference may be due to interpolation inside bins alone.
    psi = np.where(is_within_error.all(axis=1, keepdims=True), 0.0, psi)
    # A term is convex, and zero where the fractions are equal, so its extremes lie at two opposite corners.
    corners = compute_terms(-1), compute_terms(1)
    min_psi = np.where(is_within_error, 0.0, np.minimum(*corners))
    error = np.maximum(np.maximum(*corners) - psi, psi - min_psi).clip(0) * (reference_error + current_error > 0)

    edges, sign = reference["nominal_edges"], reference["sign"]
    missing_edge = np.full(sign.shape, np.nan)
    band_starts = np.hstack([np.inf * sign, edges, missing_edge])
    band_ends = np.hstack([edges, -np.inf * sign, missing_edge])
    table = {
        "group": current["group"][:, None],
        "score_from": np.minimum(band_starts, band_ends),
        "score_to": np.maximum(band_starts, band_ends),
        "reference_share": reference_fractions,
        "current_share": current_fractions,
        "psi": psi,
        "psi_error_bound": error,
        "smoothed": (reference_fractions <= 0) != (current_fractions <= 0),
        "missing": np.isnan(band_starts),
    }
    is_score_band = (band_starts != band_ends) & ~np.isnan(band_starts)
    is_included = (reference_fractions + current_fractions + error > 0) | (keep_empty & is_score_band)
    table["band"] = np.cumsum(is_included, axis=1)
    return {name: np.broadcast_to(values, psi.shape)[is_included] for name, values in table.items()}
