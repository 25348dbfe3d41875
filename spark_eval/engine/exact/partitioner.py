"""The assignment of sort records to shuffle partitions of about equal size.

A plan is derived from a sample, and affects only the load balance: the results are correct under any plan.
"""

import heapq
import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, compute_offsets, sum_per_group
from spark_eval.core.group_keys import hash_keys
from spark_eval.engine.aggregates import GroupAggregates
from spark_eval.engine.exact.records import GroupingSpec, SortedRecords, build_sort_records
from spark_eval.engine.tuning import Tuning

MAX_SAMPLE_RECORDS = 4_000_000
# A record count, and the list to which the id of its partition is to be appended.
_Load = tuple[float, list[int]]


@dataclass(frozen=True)
class GroupSplit:
    """The range partitioning of one group. Slice i holds the scores in [`edges[i]`, `edges[i - 1]`)."""

    edges: Array  # descending; the last slice holds the scores below all of them
    is_tie: Array  # per slice: whether it holds a single, very frequent score
    partition_ids: list[list[int]]  # per slice; only a tie can have more than one


@dataclass(frozen=True)
class PartitionPlan:
    """The partition of each large group or slice. Any other group goes to its hash modulo `partition_count`."""

    partition_count: int
    chunk_record_count: int  # the records that a map task partitions at a time
    partition_by_group_hash: dict[int, int]
    split_by_group_hash: dict[int, GroupSplit]
    collapses_ties: bool  # a tie slice is summed into one record per class, rather than hash-partitioned
    total_partition_count: int  # includes the partition for collapsed ties, if there are any


@dataclass(frozen=True)
class ScoreSample:
    """Each group's sampled scores in descending order, and the number of rows that each score represents."""

    keys: pa.Table
    starts: Array
    scores: Array
    row_counts: Array


def build_score_sample(rows: pa.Table, sampling_weight: float, grouping: GroupingSpec) -> ScoreSample:
    max_rows = max(MAX_SAMPLE_RECORDS // len(grouping.model_breakdown_pairs), 1)
    if rows.num_rows > max_rows:
        sampling_weight = sampling_weight * rows.num_rows / max_rows
        rows = rows.slice(0, max_rows)
    records = SortedRecords.from_records(build_sort_records(rows, grouping))
    row_counts = np.full(len(records.codes), sampling_weight)
    return ScoreSample(records.keys.take(records.nonempty_groups), records.starts, records.scores, row_counts)


def build_sample_from_bins(aggregates: GroupAggregates) -> ScoreSample:
    """Use the bins of an earlier scan as a sample, which saves reading one."""
    bins = aggregates.bins
    assert bins is not None
    return ScoreSample(aggregates.keys.take(aggregates.in_memory_group_indices), bins.starts, bins.lo, bins.rows)


def can_partition_from_bins(aggregates: GroupAggregates, tuning: Tuning) -> bool:
    """Return whether the bins can serve as a sample: none that has several scores is large enough to need a split."""
    bins = aggregates.bins
    if bins is None:
        return False
    max_bin_rows = choose_partition_size(bins.rows.sum(), tuning) / 4
    return not np.any(bins.has_multiple_scores & (bins.rows > max_bin_rows))


def choose_partition_size(record_count: float, tuning: Tuning) -> int:
    """Return the target record count of a partition.

    It grows with the square root of a very large input, since there are chunks × partitions blocks. A small input still
    gets several partitions, for parallelism.
    """
    size: float = tuning.partition_records
    if record_count > 2e9:
        size = min(max(math.sqrt(record_count * 2000), size), 4 * size)
    return math.ceil(min(size, max(record_count / 4, tuning.partition_records / 8)))


def plan_partitions(
    sample: ScoreSample, tuning: Tuning, *, collapses_ties: bool = True, unsampled_row_count: float = 0
) -> PartitionPlan:
    """Balance the groups of `sample`. `unsampled_row_count` is the size of the small groups that it omits."""
    group_sizes = sum_per_group(sample.row_counts, sample.starts) if len(sample.row_counts) else np.zeros(0)
    partition_size = choose_partition_size(group_sizes.sum() + unsampled_row_count, tuning)
    is_large = group_sizes > partition_size / 8
    large_groups = np.flatnonzero(is_large)

    unsplit_partition_ids: dict[int, list[int]] = {}
    splits: dict[int, GroupSplit] = {}
    loads: list[_Load] = []
    for group, group_hash in zip(large_groups, hash_keys(sample.keys.take(large_groups)).tolist(), strict=True):
        if group_sizes[group] <= partition_size:
            loads.append((group_sizes[group], unsplit_partition_ids.setdefault(group_hash, [])))
        else:
            indices = slice(sample.starts[group], sample.starts[group + 1])
            split, slice_sizes = _split_score_range(sample.scores[indices], sample.row_counts[indices], partition_size)
            splits[group_hash] = split
            loads += _list_slice_loads(split, slice_sizes, partition_size, collapses_ties)

    record_count = sum(size for size, _ in loads) + group_sizes[~is_large].sum() + unsampled_row_count
    partition_count = max(math.ceil(record_count / partition_size), 1)
    _assign_loads(loads, partition_count)
    # Collapsed ties get their own partition, since they carry weights, which would slow the sort of any other.
    collapsed_ties = [ids for split in splits.values() for ids in split.partition_ids if not ids]
    for partition_ids in collapsed_ties:
        partition_ids.append(partition_count)
    return PartitionPlan(
        partition_count,
        # Smaller chunks sort faster, but produce more blocks.
        chunk_record_count=partition_size if partition_count > 200 else max(partition_size // 2, 1),
        partition_by_group_hash={group_hash: ids[0] for group_hash, ids in unsplit_partition_ids.items()},
        split_by_group_hash=splits,
        collapses_ties=collapses_ties,
        total_partition_count=partition_count + bool(collapsed_ties),
    )


def plan_from_aggregates(aggregates: GroupAggregates, tuning: Tuning, *, collapses_ties: bool = True) -> PartitionPlan:
    """Plan a rescan of the groups of `aggregates`, with their bins as the sample."""
    row_counts = aggregates.sums["rows"]
    unsampled_row_count = max(row_counts.sum() - row_counts[aggregates.in_memory_group_indices].sum(), 0)
    sample = build_sample_from_bins(aggregates)
    return plan_partitions(sample, tuning, collapses_ties=collapses_ties, unsampled_row_count=unsampled_row_count)


def _split_score_range(scores: Array, row_counts: Array, partition_size: int) -> tuple[GroupSplit, Array]:
    """Split descending `scores` at quantiles and around heavy ties. Return the unassigned split and its slice sizes."""
    first_indices = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))
    scores, row_counts = scores[first_indices], np.add.reduceat(row_counts, first_indices)
    is_heavy = row_counts >= partition_size / 2
    cumulative_rows = compute_offsets(np.where(is_heavy, 0, np.ceil(row_counts)))
    rows_per_slice = max(cumulative_rows[-1], 1) / max(math.ceil(cumulative_rows[-1] / partition_size), 1)
    crosses_boundary = np.diff(np.minimum(cumulative_rows, cumulative_rows[-1] - 1) // rows_per_slice) > 0
    edges = np.unique([*scores[crosses_boundary | is_heavy], *(np.nextafter(scores[is_heavy], np.inf) + 0.0)])[::-1]
    slice_sizes = np.bincount(np.searchsorted(-edges, -scores), row_counts, len(edges) + 1)
    is_tie = np.append(np.isin(edges, scores[is_heavy]), False)
    return GroupSplit(edges, is_tie, [[] for _ in slice_sizes]), slice_sizes


def _list_slice_loads(split: GroupSplit, slice_sizes: Array, partition_size: int, collapses_ties: bool) -> list[_Load]:
    """Return one load per slice, except that a tie has none if it is collapsed and otherwise as many as it needs."""
    loads: list[_Load] = []
    for size, is_tie, partition_ids in zip(slice_sizes, split.is_tie, split.partition_ids, strict=True):
        if not (is_tie and collapses_ties):
            part_count = math.ceil(size / partition_size) if is_tie else 1
            loads += [(size / part_count, partition_ids)] * part_count
    return loads


def _assign_loads(loads: list[_Load], partition_count: int) -> None:
    """Assign each load, largest first, to the partition that is smallest so far."""
    size_heap = [(0.0, partition_id) for partition_id in range(partition_count)]
    for size, partition_ids in sorted(loads, key=lambda load: -load[0]):
        min_size, partition_id = size_heap[0]
        heapq.heapreplace(size_heap, (min_size + size, partition_id))
        partition_ids.append(partition_id)
