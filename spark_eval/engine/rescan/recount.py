"""Exact counts at scores that were unknown during the first scan. Each public function costs one scan."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns, compute_offsets, concat_columns, take_rows
from spark_eval.core.bins import Bins
from spark_eval.core.errors import ChangedError
from spark_eval.core.group_keys import find_rows
from spark_eval.engine.aggregates import GroupAggregates
from spark_eval.engine.amounts import extract_amount_aggregates
from spark_eval.engine.exact.group_statistics import build_bins
from spark_eval.engine.exact.partitioner import plan_from_aggregates
from spark_eval.engine.exact.records import SortedRecords, SortRecords
from spark_eval.engine.exact.scan import BinsFunction
from spark_eval.engine.exact.shuffle import make_partition_stage, make_sort_stage
from spark_eval.engine.histogram.binned_scan import get_oriented_cuts, merge_histogram_messages, run_binned_scan
from spark_eval.engine.histogram.grid import MAX_MAGNITUDE, Binning
from spark_eval.engine.histogram.sparse import SparseHistogram, build_row_aggregates
from spark_eval.engine.prepare.row_states import EXCLUSION_COLUMNS
from spark_eval.engine.prepare.scan import iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.rescan.scan import GroupEdges, get_grouping_for_keys, iter_grouped_rows, rescan_rows
from spark_eval.engine.runner import AggregationResult

if TYPE_CHECKING:
    from spark_eval.engine.messages import HistogramMessage

# Scores that are infinite, or whose sums may overflow, get their own bins, so that the fingerprint covers the others.
EXTREME_CUTS = (-sys.float_info.max, -MAX_MAGNITUDE, MAX_MAGNITUDE, np.inf)


def recount_at_thresholds(aggregation: AggregationResult, thresholds: Sequence[float]) -> GroupAggregates:
    """Return the groups of `aggregation`, in the same order, with bins whose edges are `thresholds`."""
    cuts = sorted({*EXTREME_CUTS, *get_oriented_cuts(aggregation.settings, thresholds)})
    binning = Binning((), tuple(cuts))
    binned_result = run_binned_scan(aggregation.scan, binning, max_bins=2 * limits.MAX_TABLE_ROWS)
    if binned_result is None:
        raise ChangedError
    return binned_result.aggregates.align_with(aggregation.aggregates)


def recount_at_edges(aggregation: AggregationResult, group_indices: Array, edges: GroupEdges) -> Bins:
    """Return the groups at `group_indices` with one bin per nonempty band of `edges`."""
    settings, tuning = aggregation.settings, aggregation.tuning
    keys = aggregation.aggregates.keys.take(group_indices)
    grouping = get_grouping_for_keys(aggregation, keys)
    excluded_sums = np.zeros((len(group_indices), len(EXCLUSION_COLUMNS)))

    def iter_histograms(tables: Iterable[pa.Table]) -> Iterator[HistogramMessage]:
        for rows in iter_chunks(tables, tuning.partition_records // 4):
            for _, columns in iter_grouped_rows(rows, grouping, keys):
                scores = columns["score"]
                row_counts = columns.get(PreparedSchema.ROW_COUNT, np.ones(len(scores)))
                aggregates = build_row_aggregates(scores, columns.get(PreparedSchema.WEIGHT), row_counts, settings)
                aggregates |= extract_amount_aggregates(columns)
                bin_class_keys = 2 * edges.assign_bands(columns["group"], scores) + columns["positive"]
                yield SparseHistogram(keys, excluded_sums, columns["group"], bin_class_keys, aggregates).to_message()

    stages = [lambda tables: merge_histogram_messages(iter_histograms(tables), tuning)]
    messages = rescan_rows(aggregation, grouping, stages)
    histogram = SparseHistogram.merge_all([SparseHistogram.from_message(message) for message in messages])
    aggregates_and_indices = histogram.to_aggregates(settings)
    assert aggregates_and_indices is not None  # bands cannot overlap
    aggregates, _ = aggregates_and_indices
    bins = aggregates.take_groups(find_rows(keys, aggregates.keys)).bins
    assert bins is not None
    return bins


def refine_bins(aggregation: AggregationResult, group_indices: Array, bins: Bins, is_ambiguous_bin: Array) -> Bins:
    """Replace each ambiguous bin by one bin per distinct score. `bins` are those of the groups at `group_indices`."""
    limits.check_limit(
        int(bins.rows[is_ambiguous_bin].sum()),
        limits.MAX_REFINED_ROWS,
        "rows to be sorted for an exact table",
        "Use fewer bands or segments, or pass a tolerance above 0.",
    )
    ambiguous_groups, edges = _build_edges_around_bins(bins, is_ambiguous_bin)
    keys = aggregation.aggregates.keys.take(group_indices[ambiguous_groups])
    grouping = get_grouping_for_keys(aggregation, keys)
    chunk_size = aggregation.tuning.chunk_rows

    def select_ambiguous_rows(tables: Iterable[pa.Table]) -> Iterator[Columns]:
        for rows in iter_chunks(tables, chunk_size):
            for _, columns in iter_grouped_rows(rows, grouping, keys):
                # Each group has an even number of edges, and every second one of its bands is an ambiguous bin.
                edge_counts = edges.assign_bands(columns["group"], columns["score"]) - columns["group"]
                yield take_rows(columns, np.flatnonzero(edge_counts & 1))

    selected = concat_columns(rescan_rows(aggregation, grouping, [select_ambiguous_rows]))
    payload = {name: selected[name] for name in grouping.payload_columns}
    unsorted_records = SortRecords.from_scores(
        keys, selected["group"], selected["score"], selected["positive"], payload
    )
    records = SortedRecords.from_records(unsorted_records)
    exact_bins, _ = build_bins(records, grouping)
    return bins.replace_bins(is_ambiguous_bin, exact_bins, ambiguous_groups[records.nonempty_groups])


def _build_edges_around_bins(bins: Bins, bin_mask: Array) -> tuple[Array, GroupEdges]:
    """Return the groups that have a bin in `bin_mask`, and for those an edge at both ends of each such bin."""
    bin_indices = np.flatnonzero(bin_mask)
    bin_indices = bin_indices[np.lexsort((-bin_indices, bins.group_indices[bin_indices]))]  # by ascending score
    groups, bin_counts = np.unique(bins.group_indices[bin_indices], return_counts=True)
    values = np.column_stack([bins.lo[bin_indices], np.nextafter(bins.hi[bin_indices], np.inf)]).ravel()
    return groups, GroupEdges(2 * compute_offsets(bin_counts), values)


def map_exact_slices(aggregation: AggregationResult, function: BinsFunction) -> list[Any]:
    """Apply `function` to the keys and exact bins of every group. A large group is passed as slices of its scores."""
    grouping = aggregation.grouping
    plan = plan_from_aggregates(aggregation.aggregates, aggregation.tuning)

    def reduce_partition(records: SortedRecords) -> Iterable[Any]:
        if not len(records.nonempty_groups):
            return ()
        return function(records.keys.take(records.nonempty_groups), build_bins(records, grouping)[0])

    stages = [make_partition_stage(grouping, plan), make_sort_stage(reduce_partition)]
    return rescan_rows(aggregation, grouping, stages, plan.total_partition_count)
