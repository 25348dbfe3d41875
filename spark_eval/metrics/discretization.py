"""Bin edges for PSI, feature profiles, weak segments, `bands(...)` and multiclass calibration.

All quantile edges come from `_find_quantile_cuts`: a tie is never split, and a heavy value (a point mass of at least
1 / `bin_count` of the weight) has its own bin. A bin includes its lower edge.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.arrays import Array, digitize_values
from spark_eval.core.bins import Bins
from spark_eval.metrics.band_cuts import find_depth_cuts

MAX_CATEGORIES = 50  # per sample
_NEW_CATEGORY_P_VALUE = 0.001  # the probability that all rows of an unchanged category are in the current sample
# Between these magnitudes float64 holds consecutive integers, such as identifiers, that float32 merges.
_INTEGER_RANGE = (2.0**24, 2.0**53)

# Multiclass confidences are summed in equal-width cells. A confident model has most rows in the last few of those, so
# rows within 0.05 of 0 or 1 are also summed in tail cells: 16 per halving of the distance to that end.
CONFIDENCE_TAIL = 0.05
_TAIL_DISTANCES = np.ldexp(CONFIDENCE_TAIL * (1 - np.arange(16) / 32), -np.arange(25)[:, None]).ravel()
# The lower edge of each tail cell. Stored runs hold indices into this array, so it must never change.
CONFIDENCE_TAIL_EDGES = np.concatenate([[0.0], _TAIL_DISTANCES[:0:-1], 1 - _TAIL_DISTANCES])


def is_in_confidence_tail(confidence: Array) -> Array:
    return (confidence < CONFIDENCE_TAIL) | (confidence >= 1 - CONFIDENCE_TAIL)


def locate_confidence_tails(confidence: Array) -> tuple[Array, Array]:
    """Return the indices of the rows in a tail, and each one's index into `CONFIDENCE_TAIL_EDGES`."""
    row_indices = np.flatnonzero(is_in_confidence_tail(confidence))
    return row_indices, digitize_values(CONFIDENCE_TAIL_EDGES, confidence[row_indices]) - 1


@dataclass(frozen=True)
class _QuantileCuts:
    """Indices of histogram bins, with one row per group."""

    quantile_bins: Array  # the bin that contains each quantile
    candidate_bins: Array  # a superset of the heavy values
    is_heavy: Array  # per candidate


def _find_quantile_cuts(histogram: Bins, bin_count: int, extra_depths: Sequence[float] = ()) -> _QuantileCuts:
    """Locate the quantiles and the heavy values. With at most `bin_count` distinct values, all count as heavy."""
    first_bin_indices, last_bin_indices = histogram.starts[:-1, None], histogram.starts[1:, None] - 1
    # A value that holds 1 / bin_count of the weight contains the midpoint of a quantile bin.
    midpoints = (np.arange(bin_count) + 0.5) / bin_count
    depths = np.concatenate([midpoints, np.arange(1, bin_count) / bin_count, extra_depths])
    midpoint_bins, quantile_bins = np.hsplit(find_depth_cuts(histogram, depths).bin_indices, [bin_count])
    has_few_values = last_bin_indices - first_bin_indices < bin_count
    if has_few_values.any():
        has_few_values &= (histogram.sum_per_group(histogram.has_multiple_scores) == 0)[:, None]
    candidates = np.where(
        has_few_values, np.minimum(first_bin_indices + np.arange(bin_count), last_bin_indices), midpoint_bins
    )
    fraction = (histogram.pos[candidates] + histogram.neg[candidates]) / histogram.total_weight[:, None]
    is_heavy = (histogram.hi[candidates] == histogram.lo[candidates]) & (fraction >= (1 - 1e-12) / bin_count)
    return _QuantileCuts(quantile_bins, candidates, has_few_values | is_heavy)


def build_histogram(sample: Array, weights: Array | None = None, sign: float = 1.0) -> Bins | None:
    """Return one group with a bin per distinct value of `sample`, ignoring NaN; None if no value is left."""
    is_used = ~np.isnan(sample) if weights is None else ~np.isnan(sample) & (weights > 0)
    if not is_used.any():
        return None
    used_values = sample if is_used.all() else sample[is_used]
    if weights is None:
        distinct, totals = np.unique(used_values, return_counts=True)
    else:
        distinct, inverse = np.unique(used_values, return_inverse=True)
        totals = np.bincount(inverse, weights[is_used])
    if sign > 0:
        values, totals = np.add(distinct, 0.0, out=distinct)[::-1], totals[::-1]  # adding 0.0 turns -0.0 into 0.0
    else:
        values = np.subtract(0.0, distinct, out=distinct)
    zeros = np.broadcast_to(0.0, len(values))
    columns = dict.fromkeys(("pos", "tp", "pos_squares", "neg_squares", "score_sum"), zeros)
    columns |= {"rows": totals, "neg": totals, "fp": np.cumsum(totals)}
    return Bins.from_columns(np.array([0, len(values)]), np.array([sign]), hi=values, lo=values, **columns)


def compute_reference_edges(reference: Bins, bin_count: int) -> tuple[Array, Array]:
    """Return the PSI edges of a `reference`: per group, in the order of the histogram, padded with infinity.

    The gaps on both sides of a heavy value are bins too, so rows that leave that value always change bins, even
    beyond the range of the reference.

    Returns:
        The edges to compare values with, which allow for rounding to float32, and the nominal edges to display.
    """
    cuts = _find_quantile_cuts(reference, bin_count)
    is_edge = np.hstack([cuts.quantile_bins < reference.starts[1:, None] - 1, cuts.is_heavy, cuts.is_heavy])
    lower_bins = np.hstack([cuts.quantile_bins, cuts.candidate_bins])
    upper_nominal = np.nextafter(reference.hi[cuts.candidate_bins], np.inf)
    nominal = np.where(is_edge, np.hstack([reference.lo[lower_bins], upper_nominal]), -np.inf)
    widened = np.hstack([_widen_lower_edges(reference, lower_bins), _widen_upper_edges(reference, cuts.candidate_bins)])
    order = np.argsort(-nominal, axis=1)
    edges = np.take_along_axis(np.where(is_edge, widened, -np.inf), order, axis=1)
    return edges * reference.sign[:, None], np.take_along_axis(nominal, order, axis=1) * reference.sign[:, None]


def _find_rounding_limit(values: Array, direction: float) -> Array:
    """Return the farthest double towards `direction` (±infinity) that may be the same value saved in another type."""
    select_farther = np.maximum if direction > 0 else np.minimum
    with np.errstate(over="ignore", invalid="ignore"):
        float32_values = values.astype(np.float32)
        midpoint = (float32_values.astype(float) + np.nextafter(float32_values, np.float32(direction))) / 2
    magnitude = np.abs(values)
    limit = np.where(np.isfinite(midpoint) & (magnitude >= np.finfo(np.float32).tiny), midpoint, values)
    is_integer = (magnitude >= _INTEGER_RANGE[0]) & (magnitude <= _INTEGER_RANGE[1])
    integers, rounded = values[is_integer], float32_values[is_integer]
    decimal = rounded.astype(str).astype(float)
    limit[is_integer] = np.where(rounded == integers, decimal, np.where(decimal == integers, rounded, integers))
    return select_farther(limit, values)


def _widen_lower_edges(histogram: Bins, bin_indices: Array) -> Array:
    """Return the threshold that each of these bins passes in either float type, and the next bin does not."""
    limit = _find_rounding_limit(histogram.lo[bin_indices], -np.inf)
    next_indices = np.minimum(bin_indices + 1, histogram.starts[1:, None] - 1)
    return np.where(
        (next_indices == bin_indices) | (limit > histogram.hi[next_indices]), limit, histogram.lo[bin_indices]
    )


def _widen_upper_edges(histogram: Bins, bin_indices: Array) -> Array:
    """Return the threshold that each of these bins fails in either float type, and the previous bin passes."""
    max_scores = histogram.hi[bin_indices]
    previous_indices = np.maximum(bin_indices - 1, histogram.starts[:-1, None])
    edge = np.nextafter(_find_rounding_limit(max_scores, np.inf), np.inf)
    is_first = previous_indices == bin_indices
    edge = np.where(is_first | (edge <= histogram.lo[previous_indices]), edge, np.nextafter(max_scores, np.inf))
    return np.where(is_first, edge, np.minimum(edge, _widen_lower_edges(histogram, previous_indices)))


@dataclass(frozen=True)
class SampleEdges:
    """The ascending PSI edges of a reference sample."""

    thresholds: Array  # to compare values with
    values: Array  # the sample's value at each edge
    is_exclusive: Array  # whether the edge lies just above that value, which is heavy
    previous_values: Array  # the next lower value in the sample

    def abbreviate_values(self, narrow_type: str | None) -> Array:
        """Return `values` for display: heavy values in full, and the others to about six significant digits."""
        is_heavy = np.isin(self.values, self.values[self.is_exclusive])
        lower_limits = np.maximum(self.previous_values, self.values - 1e-5 * np.abs(np.nan_to_num(self.values)))
        limits = np.column_stack([np.where(is_heavy, self.values, lower_limits), self.values])
        return np.array([_find_shortest_decimal(*pair) for pair in limits.astype(narrow_type or float)])


def compute_sample_edges(sample: Array, weights: Array | None, bin_count: int) -> SampleEdges:
    """Apply `compute_reference_edges` to a sample of values, so that a feature has the PSI of an equal score."""
    histogram = build_histogram(sample, weights)
    if histogram is None:
        return SampleEdges(np.zeros(0), np.zeros(0), np.zeros(0, bool), np.zeros(0))
    thresholds, nominal = (edges[0] for edges in compute_reference_edges(histogram, bin_count))
    nominal, first_indices = np.unique(nominal, return_index=True)
    is_edge, distinct = nominal > -np.inf, histogram.lo[::-1]
    value_indices = np.searchsorted(distinct, nominal[is_edge], "right") - 1
    values = distinct[value_indices]
    previous_values = np.where(value_indices > 0, distinct[value_indices - 1], -np.inf)
    return SampleEdges(thresholds[first_indices[is_edge]], values, values != nominal[is_edge], previous_values)


def compute_quantile_edges(
    sample: Array, bin_count: int, extra_quantiles: Sequence[float] = (), narrow_type: str | None = None
) -> Array:
    """Return ascending edges that cut `sample` into non-empty quantile bins. Each edge is a short decimal.

    A sample that was widened from `narrow_type` gets the edges of the decimals that its values represent.
    """
    intervals = find_edge_intervals(sample, bin_count, extra_quantiles).astype(narrow_type or float)
    return np.unique([_find_shortest_decimal(*interval) for interval in intervals])


def find_edge_intervals(sample: Array, bin_count: int, extra_quantiles: Sequence[float] = ()) -> Array:
    """Return, for each quantile edge, the interval (lower, upper] in which it may lie, with shape (edges, 2)."""
    histogram = build_histogram(sample, sign=-1.0)
    if histogram is None:
        return np.zeros((0, 2))
    distinct_count, row_counts = len(histogram.lo), histogram.neg
    cuts = _find_quantile_cuts(histogram, bin_count, extra_quantiles)
    heavy_indices = cuts.candidate_bins[cuts.is_heavy]
    starts = np.unique(np.concatenate([cuts.quantile_bins[0] + 1, heavy_indices, heavy_indices + 1]))
    starts = starts[(starts > 0) & (starts < distinct_count)]
    # Between untied values, an edge may move by a hundredth of a bin to have fewer digits.
    max_shift = distinct_count // (100 * bin_count) * ((row_counts[starts] == 1) & (row_counts[starts - 1] == 1))
    lower_limits = 0.0 - histogram.lo[np.maximum(starts - max_shift, 1) - 1]
    upper_limits = 0.0 - histogram.lo[np.minimum(starts + max_shift, distinct_count - 1)]
    return np.column_stack([lower_limits, upper_limits])


def _find_shortest_decimal(lower_limit: np.floating, upper_limit: np.floating) -> float:
    """Return a decimal with few digits in (`lower_limit`, `upper_limit`], compared in the type of the limits."""
    low, high = float(str(lower_limit)), float(str(upper_limit))
    if high == round(high, 2) or not np.isfinite(high - low):
        return high
    for digit_count in range(1, 17):
        candidate = float(f"{(low + high) / 2:.{digit_count}g}")
        if low < candidate <= high and lower_limit < type(lower_limit)(candidate):
            return candidate
    return high


def compute_cell_edges(histogram: Bins, bin_count: int) -> Array:
    """Return, per group, the ascending lower cell edges nearest to the quantiles of a histogram of fixed cells.

    An edge repeats, or is infinite, where one cell holds several quantiles.
    """
    cuts = find_depth_cuts(histogram, np.arange(1, bin_count) / bin_count)
    last_included = cuts.bin_indices - (cuts.fraction_above < 0.5)
    return np.where(last_included < histogram.starts[:-1, None], np.inf, histogram.lo[last_included])[:, ::-1]


def assign_bins(values: Array, thresholds: Array) -> Array:
    """Return the bin index of each value: up to `len(thresholds)`, or one more for NaN."""
    bin_indices = digitize_values(thresholds, values)
    if len(values) and np.isnan(values.min()):
        bin_indices[np.isnan(values)] = len(thresholds) + 1
    return bin_indices


def select_categories(category_counts: Sequence[pa.Table]) -> pa.ChunkedArray:
    """Return, in ascending order, the categories that have a bin of their own. The others share one bin.

    Each table has the columns `values` and `counts` of one sample. Categories are ranked by their summed fractions of
    the samples. So a new or growing one is selected, and the selection does not favor chance differences.
    """
    fractions = [
        table.set_column(1, "fraction", pc.divide(table["counts"], pc.sum(table["counts"])))
        for table in category_counts
    ]
    totals = pa.concat_tables(fractions).group_by("values", use_threads=False).aggregate([("fraction", "sum")])
    ranked_categories = totals.sort_by([("fraction_sum", "descending"), ("values", "ascending")])
    return ranked_categories.slice(0, MAX_CATEGORIES * len(category_counts)).sort_by("values")["values"]


def find_new_categories(reference_counts: pa.Table, current_counts: pa.Table) -> pa.ChunkedArray:
    """Return the categories that the reference sample lacks, though it would contain them if nothing had changed.

    The tables are as in `select_categories`, with row counts. An id that occurs once is never among the result.
    """
    reference_rows, current_rows = (pc.sum(table["counts"]).as_py() for table in (reference_counts, current_counts))
    if not reference_rows or not current_rows:
        return current_counts["values"][:0]
    min_count = np.log(_NEW_CATEGORY_P_VALUE) / np.log(current_rows / (current_rows + reference_rows))
    frequent_categories = current_counts["values"].filter(
        pc.greater_equal(current_counts["counts"], max(min_count, 2.0))
    )
    return frequent_categories.filter(
        pc.invert(pc.is_in(frequent_categories, reference_counts["values"].combine_chunks()))
    )
