"""The map and reduce sides of the exact path's shuffle, which moves a few large blocks rather than single rows.

A map task splits each chunk of records into one block per partition. With each slice of a split group it sends the
weight that the chunk has above that slice, so a reduce task needs only its own blocks. A record's partition depends
only on its contents, so a retried task that reads its rows in another order sends each to the same partition.
"""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_offsets,
    compute_stable_order,
    concat_columns,
    count_ids,
    group_rows_by_id,
    take_rows,
)
from spark_eval.core.group_keys import encode_rows, hash_keys, hash_values
from spark_eval.engine.amounts import extract_amount_aggregates
from spark_eval.engine.exact.partitioner import GroupSplit, PartitionPlan
from spark_eval.engine.exact.records import (
    CONTEXT_NAMES,
    UNSPLIT,
    WEIGHT_SQUARES,
    GroupingSpec,
    SortedRecords,
    SortRecords,
    build_slice_context,
    build_sort_records,
    decode_classes,
    encode_cuts,
    has_long_runs,
    sum_class_weights,
)
from spark_eval.engine.exact.sorting import CODES, group_by_id, partition_codes
from spark_eval.engine.histogram.sparse import compute_weight_squares
from spark_eval.engine.prepare.scan import decode_keys, iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Stage

if TYPE_CHECKING:
    from spark_eval.engine.messages import RecordBlock

# Maps the sorted records of one partition to a stage's outputs.
Reducer = Callable[[SortedRecords], Iterable[Any]]
_ROW_INDICES = "row_indices"  # the name under which the row indices are moved together with the numeric columns


def make_partition_stage(grouping: GroupingSpec, plan: PartitionPlan) -> Stage:
    """Return the map stage, which converts prepared rows to (partition id, block) pairs."""

    def partition_tables(tables: Iterable[pa.Table]) -> Iterator[tuple[int, RecordBlock]]:
        for chunk in iter_chunks(tables, plan.chunk_record_count // len(grouping.model_breakdown_pairs)):
            yield from partition_records(build_sort_records(chunk, grouping), grouping, plan)

    return partition_tables


def make_sort_stage(reducer: Reducer) -> Stage:
    """Return a reduce stage, which sorts the blocks of its partition and passes them to `reducer`."""

    def sort_partition(blocks: Iterable[RecordBlock]) -> Iterator[Any]:
        if (records := merge_blocks(list(blocks))) is not None:
            yield from reducer(records)

    return sort_partition


def partition_rows(rows: pa.Table, key_names: list[str], partition_count: int) -> Iterator[tuple[int, pa.Table]]:
    """Yield the nonempty hash partitions of prepared `rows`, by the columns `key_names`."""
    # Multiplying the hash's upper half is several times as fast as a remainder.
    hashes = hash_keys(rows.select(key_names)) >> np.uint64(32)
    partition_ids = (hashes * np.uint64(partition_count) >> np.uint64(32)).astype(np.min_scalar_type(partition_count))
    partition_sizes = count_ids(partition_ids, partition_count)
    numeric_names = [name for name in rows.column_names if _is_plain_number(rows[name])]
    other_rows = rows.drop_columns(numeric_names).combine_chunks()
    columns = {name: rows[name].to_numpy() for name in numeric_names}
    if other_rows.num_columns:
        columns[_ROW_INDICES] = np.arange(len(rows))
    columns = group_rows_by_id(partition_ids, partition_sizes, columns)
    for partition_id, (begin, end) in enumerate(itertools.pairwise(compute_offsets(partition_sizes).tolist())):
        if begin < end:
            block = take_rows(columns, slice(begin, end))
            if other_rows.num_columns:  # decoded, since each block would otherwise carry the entire dictionary
                other_block = decode_keys(other_rows.take(block[_ROW_INDICES]))
                block |= dict(zip(other_block.column_names, other_block.columns, strict=True))
            yield partition_id, pa.table([block[name] for name in rows.column_names], rows.column_names)


def _is_plain_number(column: pa.ChunkedArray) -> bool:
    return not column.null_count and (pa.types.is_integer(column.type) or pa.types.is_float64(column.type))


def partition_records(
    records: SortRecords, grouping: GroupingSpec, plan: PartitionPlan
) -> Iterator[tuple[int, RecordBlock]]:
    """Yield one block for each partition's unsplit groups, and then one for each slice of each split group."""
    group_hashes = hash_keys(records.keys)
    split_marker = plan.total_partition_count  # sorts the split groups after all others
    partition_ids = _assign_partitions(group_hashes, plan, split_marker)
    group_order = compute_stable_order(partition_ids, split_marker + 1)
    run_ids = _map_run_ids(records.run_ids, group_order)
    run_sizes = count_ids(run_ids, 2 * len(group_order))
    codes, payload = records.codes, records.payload
    if np.count_nonzero(run_sizes) > 1:
        codes, payload = group_by_id(run_ids, run_sizes, codes, payload)
    run_starts = compute_offsets(run_sizes)
    partition_starts = np.searchsorted(partition_ids[group_order], np.arange(split_marker + 1))

    def slice_groups(begin: int, end: int) -> RecordBlock:
        """Return a view of the groups from position `begin` to `end` of `group_order`."""
        group_indices = group_order[begin:end]
        record_range = slice(run_starts[2 * begin], run_starts[2 * end])
        return _make_block(
            records.keys.take(group_indices),
            UNSPLIT,
            None if records.context is None else records.context[group_indices],
            run_sizes[2 * begin : 2 * end],
            codes[record_range],
            take_rows(payload, record_range),
        )

    for partition_id in np.flatnonzero(np.diff(partition_starts)).tolist():
        yield partition_id, slice_groups(partition_starts[partition_id], partition_starts[partition_id + 1])
    for position in range(partition_starts[-1], len(group_order)):
        split = plan.split_by_group_hash[int(group_hashes[group_order[position]])]
        yield from _split_group(slice_groups(position, position + 1), split, grouping, plan.collapses_ties)


def _assign_partitions(group_hashes: Array, plan: PartitionPlan, split_marker: int) -> Array:
    """Return each group's partition id, or `split_marker` for a split group."""
    partition_ids = (group_hashes % np.uint64(plan.partition_count)).astype(np.int64)
    planned_hashes = np.array([*plan.partition_by_group_hash, *plan.split_by_group_hash], dtype=np.uint64)
    for group in np.flatnonzero(np.isin(group_hashes, planned_hashes)):
        partition_ids[group] = plan.partition_by_group_hash.get(int(group_hashes[group]), split_marker)
    return partition_ids


def _map_run_ids(run_ids: Array, group_order: Array) -> Array:
    """Return the run ids that the records have once their groups are in `group_order`."""
    if not np.any(np.diff(group_order) != 1):
        return run_ids
    new_run_ids = np.empty((len(group_order), 2), dtype=np.min_scalar_type(2 * len(group_order)))
    new_run_ids[group_order] = np.arange(2 * len(group_order)).reshape(-1, 2)
    return new_run_ids.ravel().take(run_ids)


def _make_block(
    keys: pa.Table | bytes, slice_id: float, context: Array | None, run_sizes: Array, codes: Array, payload: Columns
) -> RecordBlock:
    return {
        "message_type": "records",
        "keys": keys,
        "slice_id": slice_id,
        "context": context,
        "run_sizes": run_sizes.astype(np.int32),
        "codes": codes,
        "payload": payload,
    }


def _split_group(
    group_block: RecordBlock, split: GroupSplit, grouping: GroupingSpec, collapses_ties: bool
) -> Iterator[tuple[int, RecordBlock]]:
    """Yield the slices of one group, including the empty ones, whose context the reducer still needs."""
    nonnegative_count = int(group_block["run_sizes"][0])
    pickled_keys = pickle.dumps(group_block["keys"])
    offsets, codes, payload = _group_by_slice(
        group_block["codes"], group_block["payload"], nonnegative_count, split.edges
    )
    slice_weights = sum_class_weights(decode_classes(codes), payload.get(PreparedSchema.WEIGHT), offsets)
    context = build_slice_context(slice_weights, group_block["context"])

    for slice_index, (begin, end) in enumerate(itertools.pairwise(offsets.tolist())):
        partition_ids = split.partition_ids[slice_index]
        slice_codes, slice_payload = codes[begin:end], take_rows(payload, slice(begin, end))
        if not split.is_tie[slice_index]:
            parts = [(slice_codes, slice_payload)]
        elif collapses_ties:
            parts = [_aggregate_tie(slice_codes, slice_payload, grouping)]
        else:
            parts = _partition_tie(slice_codes, slice_payload, len(partition_ids))
        slice_context = context[slice_index : slice_index + 1]
        for part_index, (partition_id, (part_codes, part_payload)) in enumerate(zip(partition_ids, parts, strict=True)):
            # The parts of a tie have one score, so each lies entirely in one run.
            first_run_size = min(max(nonnegative_count - begin, 0), len(part_codes))
            run_sizes = np.array([first_run_size, len(part_codes) - first_run_size])
            slice_id = slice_index + part_index / len(partition_ids)
            yield partition_id, _make_block(pickled_keys, slice_id, slice_context, run_sizes, part_codes, part_payload)


def _group_by_slice(
    codes: Array, payload: Columns, nonnegative_count: int, edges: Array
) -> tuple[Array, Array, Columns]:
    """Return the offsets of one group's slices, and copies of its `codes` and `payload` in order of slice and run."""
    runs = (slice(nonnegative_count), slice(nonnegative_count, None))
    edge_codes_by_run = [encode_cuts(edges[edges >= 0]), encode_cuts(edges[edges < 0])]
    edge_offsets, parts = [], []
    for run, edge_codes in zip(runs, edge_codes_by_run, strict=True):
        run_offsets, run_codes, run_payload = partition_codes(codes[run], take_rows(payload, run), edge_codes)
        edge_offsets.append(run_offsets + (run.start or 0))
        parts.append(run_payload | {CODES: run_codes})
    columns = concat_columns([part for part in parts if len(part[CODES])] or parts)  # a single part is not copied
    return np.concatenate([[0], *edge_offsets, [len(codes)]]), columns.pop(CODES), columns


def _partition_tie(codes: Array, payload: Columns, part_count: int) -> list[tuple[Array, Columns]]:
    """Split records of one score into `part_count` parts, by a hash of their class and payload."""
    hashes = sum((hash_values(pa.array(values.view(np.int64))) for values in payload.values()), codes)
    part_indices = hashes % np.uint64(part_count)
    part_masks = (part_indices == part_index for part_index in range(part_count))
    return [(codes[part_mask], take_rows(payload, part_mask)) for part_mask in part_masks]


def _aggregate_tie(codes: Array, payload: Columns, grouping: GroupingSpec) -> tuple[Array, Columns]:
    """Sum records of one score into one per class, except for those with the `top_amount_count` highest amounts."""
    if grouping.top_amount_count:
        order = np.lexsort((payload[PreparedSchema.AMOUNT], codes))
        codes, payload = codes[order], take_rows(payload, order)
    else:
        classes = decode_classes(codes).view(np.uint8)
        codes, payload = group_by_id(classes, count_ids(classes, 2), codes, payload)
    is_first = np.append(True, codes[1:] != codes[:-1])[: len(codes)]
    if grouping.top_amount_count:
        is_first[-grouping.top_amount_count :] = True
    first_indices = np.flatnonzero(is_first)
    ones = np.ones(len(codes))
    weights = payload.get(PreparedSchema.WEIGHT, ones)
    addends = {name: payload[name] for name in grouping.carried_columns} | extract_amount_aggregates(payload)
    addends[PreparedSchema.WEIGHT] = weights
    addends[PreparedSchema.ROW_COUNT] = payload.get(PreparedSchema.ROW_COUNT, ones)
    addends[WEIGHT_SQUARES] = compute_weight_squares(weights, grouping.settings)
    return codes[first_indices], {name: np.add.reduceat(values, first_indices) for name, values in addends.items()}


def merge_blocks(blocks: list[RecordBlock]) -> SortedRecords | None:
    """Sort the records of one partition; None if it has no blocks. `blocks` is cleared, to free its memory early."""
    if not blocks:
        return None
    keys, slice_ids, group_indices, block_offsets = _merge_block_keys(blocks)
    context = np.zeros((keys.num_rows, len(CONTEXT_NAMES)))
    for block, (begin, end) in zip(blocks, itertools.pairwise(block_offsets), strict=True):
        if block["context"] is not None:
            context[group_indices[begin:end]] += block["context"]
    block_run_ids = (2 * group_indices[:, None] + np.arange(2)).ravel()
    block_run_sizes = np.concatenate([block["run_sizes"] for block in blocks])
    block_columns = [block["payload"] | {CODES: block["codes"]} for block in blocks]
    blocks.clear()

    if has_long_runs(block_run_sizes):
        runs = _iter_runs_in_order(block_columns, block_offsets, block_run_ids, block_run_sizes)
        payload = concat_columns([*runs, take_rows(block_columns[0], slice(0))])  # the last, in case all are empty
        run_sizes = np.bincount(block_run_ids, block_run_sizes, 2 * keys.num_rows).astype(np.int64)
        return SortedRecords.from_runs(keys, slice_ids, context, run_sizes, payload.pop(CODES), payload)
    payload = concat_columns(block_columns)
    run_ids = np.repeat(block_run_ids.astype(np.min_scalar_type(2 * keys.num_rows)), block_run_sizes)
    return SortedRecords.from_records(SortRecords(keys, context, run_ids, payload.pop(CODES), payload), slice_ids)


def _merge_block_keys(blocks: list[RecordBlock]) -> tuple[pa.Table, Array, Array, Array]:
    """Identify the distinct pairs of group key and slice id in `blocks`.

    Return their keys and slice ids, the index among them of each block's groups, and each block's offset in those
    indices.
    """
    pickled_keys = {block["keys"] for block in blocks if block["slice_id"] != UNSPLIT}
    unpickled_keys = {keys: pickle.loads(keys) for keys in pickled_keys}
    key_tables = [block["keys"] if block["slice_id"] == UNSPLIT else unpickled_keys[block["keys"]] for block in blocks]
    block_offsets = compute_offsets(np.array([len(table) for table in key_tables]))
    distinct_slice_ids, slice_ranks = np.unique([block["slice_id"] for block in blocks], return_inverse=True)
    slice_column = pa.array(np.repeat(slice_ranks, np.diff(block_offsets)))
    group_indices, keys = encode_rows(pa.concat_tables(key_tables).append_column("slice", slice_column))
    return keys.drop_columns(["slice"]), distinct_slice_ids[keys["slice"].to_numpy()], group_indices, block_offsets


def _iter_runs_in_order(
    block_columns: list[Columns], block_offsets: Array, run_ids: Array, run_sizes: Array
) -> Iterator[Columns]:
    """Yield views of the blocks' nonempty runs, by run id. The runs of block i start at `2 * block_offsets[i]`."""
    block_indices = np.repeat(np.arange(len(block_columns)), 2 * np.diff(block_offsets))
    starts = compute_offsets(run_sizes)
    begins = starts[:-1] - starts[2 * block_offsets[block_indices]]
    nonempty_runs = np.flatnonzero(run_sizes)
    for run_index in nonempty_runs[np.argsort(run_ids[nonempty_runs], kind="stable")].tolist():
        record_range = slice(begins[run_index], begins[run_index] + run_sizes[run_index])
        yield take_rows(block_columns[block_indices[run_index]], record_range)
