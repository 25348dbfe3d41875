"""The exact scan: one shuffle, a sort and a summary of each partition, and a merge of the slices on the driver."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns, compute_offsets, take_rows
from spark_eval.core.bins import Bins, Resolution
from spark_eval.core.group_keys import encode_rows, find_rows
from spark_eval.engine.aggregates import FINGERPRINT_SUMS, GroupAggregates, check_fingerprint
from spark_eval.engine.exact.group_statistics import (
    build_bins,
    compute_group_statistics,
    compute_large_group_statistics,
    compute_loss_sums,
    find_large_groups,
)
from spark_eval.engine.exact.partitioner import PartitionPlan
from spark_eval.engine.exact.records import UNSPLIT, GroupingSpec, SortedRecords
from spark_eval.engine.exact.shuffle import Reducer, make_partition_stage, make_sort_stage
from spark_eval.engine.histogram.accumulator import HistogramAccumulator
from spark_eval.engine.histogram.binned_scan import merge_histogram_messages, partition_histogram
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.histogram.sparse import SparseHistogram
from spark_eval.engine.prepare.row_states import EXCLUSION_COLUMNS
from spark_eval.engine.prepare.scan import PreparedScan
from spark_eval.engine.source import Stage
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics.discrimination import merge_slice_sums

if TYPE_CHECKING:
    from spark_eval.engine.messages import AggregatesMessage, HistogramMessage, RecordBlock

# Maps the keys of some groups, and their bins, to a stage's outputs.
BinsFunction = Callable[[pa.Table, Bins], Iterable[Any]]


@dataclass(frozen=True)
class ExactScan:
    """A planned sort of the groups of `grouping`. Each method scans the input once."""

    scan: PreparedScan
    grouping: GroupingSpec
    plan: PartitionPlan
    resolution: Resolution  # of the bins that are collected to the driver

    def collect_aggregates(
        self, totals_binning: Binning | None = None
    ) -> tuple[GroupAggregates, SparseHistogram | None]:
        """Return the sums of all groups with as many groups' bins as fit on the driver.

        Also return the histogram of each model's total under `totals_binning`, if that is given.
        """
        stages = self._make_stages(self._make_summary_reducer())
        if totals_binning is not None:
            stages = self._add_totals_histogram(stages, totals_binning)
        summaries: list[AggregatesMessage] = []
        histograms = []
        for message in self._run_stages(stages):
            if message["message_type"] == "histogram":
                histograms.append(SparseHistogram.from_message(message))
            else:
                summaries.append(message)
        totals_histogram = SparseHistogram.merge_all(histograms) if histograms else None
        return merge_group_slices(summaries, self.grouping), totals_histogram

    def map_bins(self, expected: GroupAggregates, function: BinsFunction) -> Iterable[Any]:
        """Apply `function` to the exact bins of the unsplit `expected` groups, in the tasks that sort them.

        Iterating over the result raises `ChangedError` if the rows of a group differ from `expected`.
        """
        grouping, tuning, expected_keys = self.grouping, self.scan.source.tuning, expected.keys
        expected_fingerprint = {name: expected.sums[name] for name in FINGERPRINT_SUMS}

        def reduce_partition(records: SortedRecords) -> Iterator[Any]:
            expected_indices = find_rows(records.keys, expected_keys)
            requested_groups = np.flatnonzero((expected_indices >= 0) & (records.group_sizes > 0))
            for group_indices in _split_into_batches(requested_groups, records.group_sizes, tuning):
                batch = records.take_groups(group_indices)
                bins, _ = build_bins(batch, grouping)
                actual = compute_loss_sums(batch)
                actual.update(rows=bins.sum_per_group(bins.rows), positives=bins.positives, negatives=bins.negatives)
                check_fingerprint(take_rows(expected_fingerprint, expected_indices[group_indices]), actual)
                yield from function(batch.keys, bins)

        return self._run_stages(self._make_stages(reduce_partition))

    def _make_stages(self, reducer: Reducer) -> list[Stage]:
        return [make_partition_stage(self.grouping, self.plan), make_sort_stage(reducer)]

    def _run_stages(self, stages: list[Stage]) -> Iterable[Any]:
        return self.scan.select_fields(self.grouping.columns).run_shuffle(stages, self.plan.total_partition_count)

    def _make_summary_reducer(self) -> Reducer:
        # A stage must not capture `self`, whose source cannot be pickled.
        grouping, resolution, tuning = self.grouping, self.resolution, self.scan.source.tuning
        model_count, segment_columns = len(grouping.settings.models), grouping.settings.segment_columns
        max_bins = tuning.max_collected_bins / self.plan.partition_count
        # A partition with over twice its expected fraction of the group limit implies that the limit is exceeded.
        group_limit = min(limits.MAX_SEGMENTS * model_count, limits.MAX_METRIC_ROWS)
        max_groups = 2 * group_limit / self.plan.partition_count + 1000

        def reduce_partition(records: SortedRecords) -> Iterator[AggregatesMessage]:
            if records.keys.num_rows > max_groups:
                limits.check_segment_count(math.inf, model_count, segment_columns)
            yield from summarize_partition(records, grouping, resolution, max_bins, tuning)

        return reduce_partition

    def _add_totals_histogram(self, stages: list[Stage], binning: Binning) -> list[Stage]:
        """Extend both stages to also bin each model's total. One partition in 16 merges those histograms."""
        partition_stage, sort_stage = stages
        settings, key_schema, tuning = self.grouping.settings, self.grouping.key_schema, self.scan.source.tuning
        merge_partition_count = math.ceil(self.plan.partition_count / 16)

        def accumulate_and_partition(
            tables: Iterable[pa.Table],
        ) -> Iterator[tuple[int, RecordBlock | HistogramMessage]]:
            accumulator = HistogramAccumulator(binning, settings, key_schema, [], tuning)
            histograms: list[SparseHistogram] = []

            def accumulate_tables() -> Iterator[pa.Table]:
                for table in tables:
                    histograms.extend(accumulator.add_input(table))
                    yield table

            yield from partition_stage(accumulate_tables())
            for histogram in (*histograms, *accumulator.extract_output()):
                yield from partition_histogram(histogram, merge_partition_count)

        def merge_and_sort(messages: Iterable[RecordBlock | HistogramMessage]) -> Iterator[Any]:
            messages = list(messages)
            histogram_messages = (message for message in messages if message["message_type"] == "histogram")
            yield from merge_histogram_messages(histogram_messages, tuning)
            yield from sort_stage(message for message in messages if message["message_type"] == "records")

        return [accumulate_and_partition, merge_and_sort]


def summarize_partition(
    records: SortedRecords, grouping: GroupingSpec, resolution: Resolution, max_bins: float, tuning: Tuning
) -> Iterator[AggregatesMessage]:
    """Yield the sums of all groups in `records`, and bins at `resolution` for those that fit in `max_bins`."""
    keeps_bins = _select_groups_with_bins(records, resolution, max_bins)
    large_groups = find_large_groups(records, tuning)
    small_groups = np.setdiff1d(np.arange(records.keys.num_rows), large_groups, assume_unique=True)
    small_batches = _split_into_batches(small_groups, records.group_sizes, tuning)
    batches = [(compute_large_group_statistics, np.array([group])) for group in large_groups]
    batches += [(compute_group_statistics, group_indices) for group_indices in small_batches]

    for compute_statistics, group_indices in batches:
        aggregates = compute_statistics(records.take_groups(group_indices), grouping, tuning)
        retained_indices = np.flatnonzero(keeps_bins[group_indices][aggregates.in_memory_group_indices])
        bins = None
        if aggregates.bins and len(retained_indices):
            bins = aggregates.bins.take_groups(retained_indices).compact_bins(resolution, grouping.settings.thresholds)
        retained_groups = aggregates.in_memory_group_indices[retained_indices]
        summary = replace(aggregates, bins=bins, in_memory_group_indices=retained_groups)
        yield summary.to_message(records.slice_ids[group_indices])


def _select_groups_with_bins(records: SortedRecords, resolution: Resolution, max_bins: float) -> Array:
    """Return a mask of all slices and totals, and of the largest other groups up to `max_bins` expected bins."""
    keeps_bins = (records.slice_ids != UNSPLIT) | (records.keys["breakdown"].to_numpy() == 0)
    expected_bin_counts = np.minimum(records.group_sizes, 2 / resolution.max_class_fraction) * ~keeps_bins
    order = np.argsort(-records.group_sizes, kind="stable")
    keeps_bins[order] |= np.cumsum(expected_bin_counts[order]) <= max_bins
    return keeps_bins


def _split_into_batches(group_indices: Array, group_sizes: Array, tuning: Tuning) -> list[Array]:
    """Split `group_indices` into batches whose records fit in the CPU cache."""
    batch_ids = np.cumsum(group_sizes[group_indices]) // tuning.chunk_rows
    return np.split(group_indices, np.flatnonzero(np.diff(batch_ids)) + 1) if len(group_indices) else []


def merge_group_slices(messages: list[AggregatesMessage], grouping: GroupingSpec) -> GroupAggregates:
    """Combine all partitions' summaries into one row per group. `messages` is cleared, to free its memory early."""
    if not messages:
        sums: Columns = {name: np.zeros(0) for name in ("rows", *EXCLUSION_COLUMNS)}
        return GroupAggregates(grouping.key_schema.empty_table(), sums, None, np.zeros(0, int))
    slices = GroupAggregates.concat_groups([GroupAggregates.from_message(message) for message in messages])
    group_indices, keys = encode_rows(slices.keys)
    order = np.lexsort((np.concatenate([message["slice_ids"] for message in messages]), group_indices))
    messages.clear()
    slices, group_indices = slices.take_groups(order), group_indices[order]
    if not slices.sums["rows"].any():
        sums = {name: np.bincount(group_indices, values) for name, values in slices.sums.items()}
        return GroupAggregates(keys, sums, None, slices.in_memory_group_indices)
    in_memory_indices, first_slices = np.unique(group_indices[slices.in_memory_group_indices], return_index=True)
    bins = None if slices.bins is None else slices.bins.join_slices(first_slices)
    sums = merge_slice_sums(slices.sums, compute_offsets(np.bincount(group_indices)))
    return GroupAggregates(keys, sums, bins, in_memory_indices)
