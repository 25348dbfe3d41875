"""The choice of the cheapest aggregation strategy that meets the error guarantee.

`choose_strategy` is pure: it reads no input. Some strategies only gather more statistics, after which the runner calls
it again:

    CACHE_ROWS   -> IN_MEMORY or IN_MEMORY_ON_DEMAND if the rows fit; otherwise as if it had not been chosen
    SAMPLE_ROWS  -> CACHE_ROWS, BINNED, EXACT or EXACT_WITH_BINNED_TOTALS
    BINNED       -> ACCEPT_BINS, CACHE_ROWS, EXACT or EXACT_FOR_FAILING_GROUPS
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, group_indices_by_id
from spark_eval.core.bins import STORAGE_RESOLUTION
from spark_eval.core.group_keys import encode_rows, get_key_names
from spark_eval.core.settings import CLASS_COLUMN, NEGATIVE_CLASS_COLUMN, Settings
from spark_eval.engine.aggregates import GroupAggregates
from spark_eval.engine.histogram.accumulator import HistogramAccumulator
from spark_eval.engine.histogram.binned_scan import build_binned_result, get_oriented_cuts
from spark_eval.engine.histogram.grid import DEFAULT_GRID_TOLERANCE, Binning, choose_grid, find_tie_cuts, is_discrete
from spark_eval.engine.histogram.sparse import SparseHistogram
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics.discrimination import compute_discrimination_metrics
from spark_eval.metrics.losses import is_loss_within_tolerance

# Below this tolerance, only discrete scores are binned.
MIN_BINNED_TOLERANCE = 1e-5


class Method(Enum):
    """The next step of an aggregation."""

    CACHE_ROWS = auto()  # try to read all rows into the driver's memory
    SAMPLE_ROWS = auto()  # sample the entire input
    IN_MEMORY = auto()  # sort the cached rows, and keep the bins of every group
    IN_MEMORY_ON_DEMAND = auto()  # sort the cached rows, and keep only the bins of the totals
    BINNED = auto()  # one scan that counts the rows in `Strategy.binning`
    ACCEPT_BINS = auto()  # return the result of the binned scan
    EXACT = auto()  # one scan with a distributed sort
    EXACT_WITH_BINNED_TOTALS = auto()  # the same for the segments, and `Strategy.binning` for the totals
    EXACT_FOR_FAILING_GROUPS = auto()  # sort `Strategy.failing_groups`, and keep the bins of the others


@dataclass(frozen=True)
class Strategy:
    """A method, its arguments, and the `reason` for the choice."""

    method: Method
    reason: str
    binning: Binning | None = None
    failing_groups: Array | None = None  # indices into `InputStatistics.binned_aggregates`


@dataclass(frozen=True)
class InputStatistics:
    """What is known about an input so far. Rows are prepared rows."""

    probe: pa.Table  # the first rows
    key_schema: pa.Schema
    expected_rows: float  # the latest estimate: from the metadata, the sample or the binned scan; may be infinite
    cached_row_count: int | None = None  # if all rows are in the driver's memory
    exceeds_cache: bool = False  # `CACHE_ROWS` has found too many rows
    sample: pa.Table | None = None
    binned_aggregates: GroupAggregates | None = None
    has_binned_scan_failed: bool = False


def choose_strategy(
    statistics: InputStatistics, settings: Settings, tuning: Tuning, *, for_storage: bool = False
) -> Strategy:
    """Return the next strategy. With `for_storage`, bins must also be fine enough to be pooled later."""
    if statistics.cached_row_count is not None:
        return _choose_in_memory_strategy(statistics.cached_row_count, settings, tuning)
    if statistics.has_binned_scan_failed:
        return Strategy(Method.EXACT, "the binned scan found too many segments or bins, or bins that overlap")
    if statistics.binned_aggregates is not None:
        return _choose_strategy_from_bins(statistics, statistics.binned_aggregates, settings, tuning, for_storage)
    if _should_try_caching(statistics, settings, tuning):
        return Strategy(Method.CACHE_ROWS, f"only about {statistics.expected_rows:,.0f} rows are expected")
    if statistics.sample is None:
        return _choose_strategy_from_probe(statistics, settings, tuning)
    return _choose_strategy_from_sample(statistics, statistics.sample, settings, tuning, for_storage)


def get_max_cached_rows(settings: Settings, tuning: Tuning) -> int:
    """Return the row count up to which `CACHE_ROWS` keeps an input in memory."""
    return min(int(1.2 * tuning.always_exact_rows), tuning.max_driver_records // _count_records_per_row(settings))


def _count_records_per_row(settings: Settings) -> int:
    return len(settings.models) * len(settings.breakdowns)


def _should_try_caching(statistics: InputStatistics, settings: Settings, tuning: Tuning) -> bool:
    return not statistics.exceeds_cache and statistics.expected_rows < 0.9 * get_max_cached_rows(settings, tuning)


def _choose_in_memory_strategy(row_count: int, settings: Settings, tuning: Tuning) -> Strategy:
    reason = f"all {row_count:,} rows are in memory"
    if row_count * _count_records_per_row(settings) <= tuning.max_driver_records:
        return Strategy(Method.IN_MEMORY, reason)
    return Strategy(Method.IN_MEMORY_ON_DEMAND, f"{reason}, but the bins of all models and breakdowns do not fit")


def _choose_strategy_from_probe(statistics: InputStatistics, settings: Settings, tuning: Tuning) -> Strategy:
    if _has_clustered_segments(statistics.probe, settings):
        return Strategy(Method.SAMPLE_ROWS, "the first rows are clustered by segment, and hide the segment count")
    binning, reason = _choose_binning(statistics.probe, statistics.expected_rows, settings, tuning)
    return Strategy(Method.SAMPLE_ROWS if binning is None else Method.BINNED, f"in the first rows, {reason}", binning)


def _choose_strategy_from_sample(
    statistics: InputStatistics, sample: pa.Table, settings: Settings, tuning: Tuning, for_storage: bool
) -> Strategy:
    if not settings.by:
        return Strategy(Method.EXACT, "the first rows have ruled out binning, and there are no segments")
    binning, reason = _choose_binning(sample, statistics.expected_rows, settings, tuning)
    reason = f"in the sample, {reason}"
    if binning is not None:
        return Strategy(Method.BINNED, reason, binning)
    totals_binning = _choose_totals_binning(statistics, sample, settings, tuning, for_storage)
    if totals_binning is None:
        return Strategy(Method.EXACT, reason)
    return Strategy(Method.EXACT_WITH_BINNED_TOTALS, f"{reason}, but a grid suits the totals", totals_binning)


def _choose_strategy_from_bins(
    statistics: InputStatistics, aggregates: GroupAggregates, settings: Settings, tuning: Tuning, for_storage: bool
) -> Strategy:
    if aggregates.bins is None:
        return Strategy(Method.ACCEPT_BINS, "no row is usable")
    is_small = aggregates.get_totals()["rows"].max() <= tuning.always_exact_rows
    tolerance = 0 if is_small else settings.tolerance
    failing_groups = find_failing_groups(aggregates, tolerance, for_storage)
    if not len(failing_groups):
        return Strategy(Method.ACCEPT_BINS, f"the bins of every group meet tolerance={tolerance:g}")
    reason = f"the bins of {len(failing_groups):,} of {len(aggregates.keys):,} groups miss tolerance={tolerance:g}"
    if _should_try_caching(statistics, settings, tuning):
        return Strategy(Method.CACHE_ROWS, f"{reason}, and there are only {statistics.expected_rows:,.0f} rows")
    return Strategy(Method.EXACT_FOR_FAILING_GROUPS, reason, failing_groups=failing_groups)


def _has_clustered_segments(probe: pa.Table, settings: Settings) -> bool:
    """Return whether a segment column rarely changes within `probe`, which then cannot show its cardinality."""
    columns = [name for name in settings.segment_columns if name not in (CLASS_COLUMN, NEGATIVE_CLASS_COLUMN)]
    codes_by_column = (encode_rows(probe.select([name]))[0] for name in get_key_names(settings, columns))
    return any(np.count_nonzero(np.diff(codes)) <= 2 * codes.max() for codes in codes_by_column)


def _is_binning_cheaper(segment_count: int, expected_rows: float, settings: Settings, tuning: Tuning) -> bool:
    """Return whether a histogram for each of `segment_count` segments costs less than sorting the rows."""
    if segment_count * len(settings.models) > tuning.max_binned_groups:
        return False
    if segment_count <= tuning.max_binned_segments:
        return True
    # A sort also has to process the records of the one-vs-one class pairs.
    sorted_row_count = expected_rows * (3 if NEGATIVE_CLASS_COLUMN in settings.segment_columns else 1)
    has_large_segments = segment_count * tuning.min_rows_per_binned_segment <= sorted_row_count < np.inf
    return tuning.max_binned_segments > 0 and has_large_segments


def _choose_binning(
    rows: pa.Table, expected_rows: float, settings: Settings, tuning: Tuning
) -> tuple[Binning | None, str]:
    """Return grids that `rows` suggest will meet the tolerance, or None if sorting is better; and the reason."""
    segment_indices, segments = np.zeros(0, int), None
    if settings.by:
        segment_indices, segments = encode_rows(rows.select(get_key_names(settings)))
    segment_count = 1 if segments is None else len(segments)
    if not _is_binning_cheaper(segment_count, expected_rows, settings, tuning):
        return None, f"{segment_count * len(settings.models):,} groups are cheaper to sort than to bin"

    rows_by_segment = group_indices_by_id(segment_indices, segment_count) if segment_count > 1 else []
    is_too_fine = settings.tolerance < MIN_BINNED_TOLERANCE
    grid_tolerance = DEFAULT_GRID_TOLERANCE if is_too_fine else settings.tolerance
    grids = []
    cuts = get_oriented_cuts(settings, settings.thresholds)
    for model_name, score_name in zip(settings.models, PreparedSchema(settings).score_names, strict=True):
        scores = rows[score_name].to_numpy()
        if is_too_fine and not is_discrete(scores):
            return None, f'the scores of "{model_name}" are too continuous for tolerance={settings.tolerance:g}'
        group_scores = [scores, *(scores[row_indices] for row_indices in rows_by_segment)]
        grid = choose_grid(group_scores, grid_tolerance, tuning.max_bins_per_group)
        if grid is None:
            return None, f'"{model_name}" would need more than {tuning.max_bins_per_group:,} bins'
        grids.append(grid)
        cuts += find_tie_cuts(scores)
    binning = Binning(tuple(grids), tuple(sorted(set(map(float, cuts)))), segments)
    return binning, f"a grid per model suits {binning.group_count:,} group(s) at tolerance={settings.tolerance:g}"


def _choose_totals_binning(
    statistics: InputStatistics, sample: pa.Table, settings: Settings, tuning: Tuning, for_storage: bool
) -> Binning | None:
    """Return grids for the totals of sorted segments, if the input is large and they meet the tolerance on `sample`."""
    if not settings.tolerance or statistics.expected_rows < tuning.min_binned_total_rows:
        return None
    binning, _ = _choose_binning(sample, 0, replace(settings, by=()), tuning)
    if binning is None:
        return None
    accumulator = HistogramAccumulator(binning, settings, statistics.key_schema, [], tuning)
    histogram = SparseHistogram.merge_all([*accumulator.add_input(sample), *accumulator.extract_output()])
    totals = get_totals_within_tolerance(histogram, binning, settings, for_storage)
    # The bounds of a sample that lacks a class are uninformative.
    has_both_classes = totals is not None and all(totals.sums[name].all() for name in ("positives", "negatives"))
    return binning if has_both_classes else None


def get_totals_within_tolerance(
    histogram: SparseHistogram | None, binning: Binning, settings: Settings, for_storage: bool
) -> GroupAggregates | None:
    """Return the aggregates of the totals in `histogram`, or None unless all of them meet the tolerance."""
    binned_result = build_binned_result(histogram, binning, settings)
    if binned_result is None or binned_result.aggregates.bins is None:
        return None
    failing_groups = find_failing_groups(binned_result.aggregates, settings.tolerance, for_storage)
    return None if len(failing_groups) else binned_result.aggregates


def find_failing_groups(aggregates: GroupAggregates, tolerance: float, for_storage: bool) -> Array:
    """Return the indices of the groups whose error bounds exceed `tolerance`, or whose curves would be too coarse."""
    bins = aggregates.bins
    assert bins is not None
    metrics = compute_discrimination_metrics(aggregates.sums)
    is_failing = ~is_loss_within_tolerance(aggregates.sums)
    for name, factor in (("auc", 1), ("ks", 10), ("average_precision", 10)):
        is_failing |= metrics[f"{name}_error_bound"] > factor * tolerance

    max_bin_rows = np.maximum(bins.sum_per_group(bins.rows) * max(10 * tolerance, 1e-3), 16) * (tolerance > 0)
    is_coarse_bin = bins.has_multiple_scores & (bins.rows > bins.repeat_per_bin(max_bin_rows))
    is_failing[aggregates.in_memory_group_indices] |= bins.sum_per_group(is_coarse_bin) > 0
    if for_storage:
        is_failing[aggregates.in_memory_group_indices] |= ~bins.has_resolution(STORAGE_RESOLUTION)
    return np.flatnonzero(is_failing)
