"""Exact sums for very many groups, such as users or queries, which are finalized in tasks rather than collected."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import (
    Columns,
    compute_offsets,
    compute_stable_order,
    concat_columns,
    group_indices_by_id,
    take_rows,
)
from spark_eval.core.group_keys import encode_column, encode_rows, hash_keys
from spark_eval.engine.aggregates import pad_empty_groups
from spark_eval.engine.exact.group_statistics import build_bins
from spark_eval.engine.exact.partitioner import PartitionPlan, ScoreSample, build_score_sample, plan_partitions
from spark_eval.engine.exact.records import UNSPLIT, GroupingSpec, SortedRecords, build_sort_records
from spark_eval.engine.exact.shuffle import make_partition_stage, make_sort_stage, partition_rows
from spark_eval.engine.prepare.scan import PreparedScan, concat_prepared_tables, iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Stage
from spark_eval.metrics.discrimination import compute_mann_whitney_u

if TYPE_CHECKING:
    from spark_eval.engine.messages import OutputMessage, PartialSumsMessage

# Returns sums for the nonempty groups of a partition. Some groups may be slices, whose sums must be additive.
SumsFunction = Callable[[SortedRecords, GroupingSpec], Columns]
# Maps the keys of complete groups, and their sums and excluded-row counts, to outputs.
GroupsFunction = Callable[[pa.Table, Columns], Iterable[Any]]


def compute_auc_sums(records: SortedRecords, grouping: GroupingSpec) -> Columns:
    """Return the Mann-Whitney `u`, `rows`, `positives` and `negatives` of each nonempty group."""
    if not len(records.nonempty_groups):
        return dict.fromkeys(("u", "rows", "positives", "negatives"), np.zeros(0))
    bins, _ = build_bins(records, grouping)
    return {
        "u": compute_mann_whitney_u(bins),
        "rows": bins.sum_per_group(bins.rows),
        "positives": bins.sum_per_group(bins.pos),
        "negatives": bins.sum_per_group(bins.neg),
    }


def map_groups(
    scan: PreparedScan,
    compute_sums: SumsFunction,
    finalize_groups: GroupsFunction,
    *,
    carried_columns: tuple[str, ...] = (),
    colocate_models: bool = False,
    top_amount_count: int = 0,
    make_partition_stages: Callable[[GroupingSpec, PartitionPlan], list[Stage]] | None = None,
) -> Iterable[Any]:
    """Sort the groups of every breakdown except the total, and return the outputs of `finalize_groups`.

    Args:
        scan: The prepared input.
        compute_sums: Computes each group's sums from its sorted records.
        finalize_groups: Gets the sums of each group exactly once, in batches.
        carried_columns: See `GroupingSpec`.
        colocate_models: Whether all models of a segment must be in the same batch, which costs one more shuffle.
        top_amount_count: See `GroupingSpec`.
        make_partition_stages: Builds stages that replace the one of `make_partition_stage`.
    """
    grouping = GroupingSpec.from_settings(scan.settings, scan.normalizer.key_schema, carried_columns).select_segments()
    grouping = replace(grouping, top_amount_count=top_amount_count)
    sample, sampling_weight = scan.sample_rows()
    score_sample = build_score_sample(sample, sampling_weight, grouping)
    plan = plan_partitions(score_sample, scan.source.tuning)

    def compute_padded_sums(records: SortedRecords) -> Columns:
        sums = pad_empty_groups(compute_sums(records, grouping), records.nonempty_groups, records.keys.num_rows)
        return sums | records.excluded_sums

    if make_partition_stages is None and _has_small_scattered_groups(scan.probe, score_sample, plan):
        stages = _make_row_stages(compute_padded_sums, finalize_groups, grouping, plan, scan.source.tuning.batch_rows)
        return scan.run_shuffle(stages, plan.partition_count)
    if make_partition_stages is None:
        stages = [make_partition_stage(grouping, plan)]
    else:
        stages = make_partition_stages(grouping, plan)
    if plan.split_by_group_hash or colocate_models:
        stages += _make_merging_stages(compute_padded_sums, finalize_groups, plan.partition_count, colocate_models)
    else:
        stages.append(make_sort_stage(lambda records: finalize_groups(records.keys, compute_padded_sums(records))))
    return scan.run_shuffle(stages, plan.total_partition_count)


def _has_small_scattered_groups(probe: pa.Table, sample: ScoreSample, plan: PartitionPlan) -> bool:
    """Return whether a chunk has so few rows of each group that grouping them before the shuffle would not pay."""
    if plan.split_by_group_hash or plan.partition_by_group_hash:
        return False
    group_indices, _ = encode_column(probe[PreparedSchema.GROUP_KEY])
    is_scattered = np.count_nonzero(np.diff(group_indices)) > len(probe) / 2
    return bool(is_scattered) and len(sample.scores) < 16 * len(sample.keys)


def _make_row_stages(
    compute_sums: Callable[[SortedRecords], Columns],
    finalize_groups: GroupsFunction,
    grouping: GroupingSpec,
    plan: PartitionPlan,
    batch_size: int,
) -> list[Stage]:
    """Return stages that shuffle prepared rows by their group key, once for all models and breakdowns."""

    def partition_tables(tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        for rows in iter_chunks(tables, plan.chunk_record_count):
            yield from partition_rows(rows.select(grouping.columns), [PreparedSchema.GROUP_KEY], plan.partition_count)

    def sort_and_finalize(blocks: Iterable[pa.Table]) -> Iterator[Any]:
        if not (tables := list(blocks)):
            return
        rows, keys, sums = concat_prepared_tables(tables).combine_chunks(), [], []
        for pair_grouping in grouping.split_by_pair():
            for batch in build_sort_records(rows, pair_grouping).iter_batches(batch_size):
                keys.append(batch.keys)
                sums.append(compute_sums(SortedRecords.from_records(batch)))
        yield from finalize_groups(pa.concat_tables(keys).combine_chunks(), concat_columns(sums))

    return [partition_tables, sort_and_finalize]


def _make_merging_stages(
    compute_sums: Callable[[SortedRecords], Columns],
    finalize_groups: GroupsFunction,
    partition_count: int,
    colocate_models: bool,
) -> list[Stage]:
    """Return a stage that finalizes the complete groups, and one that merges and finalizes the others."""

    def finalize_or_forward(records: SortedRecords) -> Iterator[tuple[int, OutputMessage | PartialSumsMessage]]:
        sums = compute_sums(records)
        is_complete = (records.slice_ids == UNSPLIT) & (not colocate_models)
        partition_ids = (hash_keys(records.keys.drop_columns("model")) % np.uint64(partition_count)).astype(np.intp)
        if is_complete.any():
            for value in finalize_groups(records.keys.filter(is_complete), take_rows(sums, is_complete)):
                yield int(partition_ids[0]), {"message_type": "output", "value": value}
        incomplete_groups = np.flatnonzero(~is_complete)
        for partition_id, indices in enumerate(group_indices_by_id(partition_ids[incomplete_groups], partition_count)):
            if len(indices):
                groups = incomplete_groups[indices]
                keys = records.keys.take(groups)
                yield partition_id, {"message_type": "partial_sums", "keys": keys, "sums": take_rows(sums, groups)}

    def merge_and_finalize(messages: Iterable[OutputMessage | PartialSumsMessage]) -> Iterator[Any]:
        partial_sums = []
        for message in messages:
            if message["message_type"] == "output":
                yield message["value"]
            else:
                partial_sums.append(message)
        if partial_sums:
            yield from finalize_groups(*_merge_partial_sums(partial_sums))

    return [make_sort_stage(finalize_or_forward), merge_and_finalize]


def _merge_partial_sums(messages: list[PartialSumsMessage]) -> tuple[pa.Table, Columns]:
    """Return the distinct keys of `messages`, and the total sums of each."""
    group_indices, keys = encode_rows(pa.concat_tables([message["keys"] for message in messages]))
    order = compute_stable_order(group_indices, len(keys))
    sums = take_rows(concat_columns([message["sums"] for message in messages]), order)
    group_starts = compute_offsets(np.bincount(group_indices))[:-1]
    return keys, {name: np.add.reduceat(values, group_starts) for name, values in sums.items()}
