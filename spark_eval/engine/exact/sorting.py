"""Kernels that sort and partition record codes, whose lowest bit is the class."""

import itertools

import numpy as np

from spark_eval.core.arrays import (
    Array,
    Columns,
    concat_ranges,
    count_ids,
    digitize_values,
    group_rows_by_id,
    take_rows,
)
from spark_eval.core.jit import is_jit_enabled

CLASS_BIT = np.uint64(1)
_CACHED_RECORDS = 32_768  # as many as fit in a core's L2 cache
CODES = "codes"  # the name under which the codes are processed together with the payload columns


def _is_nearly_monotonic(codes: Array) -> bool:
    """Return whether `codes` probably consist of a few strictly ascending or descending runs, as sorted input does."""
    if len(codes) <= 4096:
        return False
    left_indices = np.arange(0, len(codes) - 1, len(codes) // 128)
    left, right = codes[left_indices], codes[left_indices + 1]
    return bool((left < right).all() or (left > right).all())


def _sort_codes(codes: Array) -> None:
    """Sort in place, as doubles where possible: numpy sorts those faster, and positive doubles order as their bits."""
    if _is_nearly_monotonic(codes):
        codes.sort(kind="stable")  # a merge sort, which takes linear time on a few sorted runs
        return
    min_code, max_code = (int(codes.min()), int(codes.max())) if len(codes) > 4096 else (0, 2**64)
    if max_code - min_code >= 2**63 - 2**54:
        codes.sort()
        return
    shift = np.uint64((min_code - 2**52) % 2**64)  # avoids the bit patterns of subnormal numbers and NaN
    codes -= shift
    codes.view(np.float64).sort()
    codes += shift


def sort_range(codes: Array, payload: Columns, begin: int, end: int) -> None:
    """Sort `codes[begin:end]` in place, and permute the same range of each `payload` column with it."""
    if not payload:
        _sort_codes(codes[begin:end])
        return
    offsets, range_codes, range_payload = [0, end - begin], codes[begin:end], take_rows(payload, slice(begin, end))
    if is_jit_enabled() and end - begin > 4 * _CACHED_RECORDS:  # the gathers below are slow outside the CPU cache
        sample = np.sort(range_codes[:: _CACHED_RECORDS // 32])
        edge_offsets, range_codes, range_payload = partition_codes(range_codes, range_payload, sample[32::32])
        offsets = [0, *edge_offsets.tolist(), end - begin]
    for part_begin, part_end in itertools.pairwise(offsets):
        order = compute_sort_order(range_codes[part_begin:part_end])
        for target, source in zip((codes, *payload.values()), (range_codes, *range_payload.values()), strict=True):
            target[begin + part_begin : begin + part_end] = source[part_begin:part_end].take(order)


def group_by_id(ids: Array, id_counts: Array, codes: Array, payload: Columns) -> tuple[Array, Columns]:
    """Return copies of `codes` and `payload` in stable order of `ids`. `id_counts` is the result of `count_ids`."""
    columns = group_rows_by_id(ids, id_counts, payload | {CODES: codes})
    return columns.pop(CODES), columns


def partition_codes(codes: Array, payload: Columns, edge_codes: Array) -> tuple[Array, Array, Columns]:
    """Range-partition copies of `codes` and `payload`, after each of the ascending `edge_codes`.

    Return the number of codes at or below each edge, and the copies. Records with a payload keep their order.
    """
    if not payload and (not is_jit_enabled() or _is_nearly_monotonic(codes)):  # then a sort is the faster way
        codes = codes.copy()
        _sort_codes(codes)
        return np.searchsorted(codes, edge_codes, "right"), codes, {}
    # No code exceeds the maximum, which is the edge of the score 0.
    lower_bounds = edge_codes[edge_codes < np.iinfo(np.uint64).max] + np.uint64(1)
    range_ids = digitize_values(lower_bounds, codes)
    range_sizes = count_ids(range_ids, len(edge_codes) + 1)
    return np.cumsum(range_sizes)[:-1], *group_by_id(range_ids, range_sizes, codes, payload)


def compute_sort_order(codes: Array, run_ids: Array | None = None, run_count: int = 1) -> Array:
    """Return the indices that stably sort records by run and then code, several times as fast as `argsort`.

    It sorts one integer per record, which packs the run, the leading bits of the score, the class and the index. It
    then reorders the few records whose scores differ only in the truncated bits.
    """
    index_bits = len(codes).bit_length()
    score_bits = 61 - index_bits - (run_count - 1).bit_length()
    if len(codes) < 1000 or score_bits < 8:
        return np.argsort(codes, kind="stable") if run_ids is None else np.lexsort((codes, run_ids))
    sort_keys = _pack_sort_keys(codes, run_ids, score_bits, index_bits)
    _sort_codes(sort_keys)
    order = (sort_keys & np.uint64(2**index_bits - 1)).view(np.intp)
    sort_keys >>= np.uint64(index_bits + 1)
    _sort_truncation_ties(order, sort_keys, codes)
    return order


def _pack_sort_keys(codes: Array, run_ids: Array | None, score_bits: int, index_bits: int) -> Array:
    sort_keys = codes - (codes.min() & ~CLASS_BIT)
    sort_keys >>= np.uint64(max(int(sort_keys.max()).bit_length() - score_bits, 1))
    if run_ids is not None:
        sort_keys |= run_ids.astype(np.uint64) << np.uint64(score_bits)
    sort_keys <<= CLASS_BIT
    sort_keys |= codes & CLASS_BIT
    sort_keys <<= np.uint64(index_bits)
    sort_keys |= np.arange(len(codes), dtype=np.uint64)
    return sort_keys


def _sort_truncation_ties(order: Array, truncated_keys: Array, codes: Array) -> None:
    """Correct `order` in place, within each range of equal `truncated_keys` whose full `codes` are out of order."""
    tied_indices = np.flatnonzero(truncated_keys[1:] == truncated_keys[:-1])
    is_inverted = codes[order[tied_indices]] > codes[order[tied_indices + 1]]
    misordered_keys = np.unique(truncated_keys[tied_indices[is_inverted]])
    if len(misordered_keys):
        begins = np.searchsorted(truncated_keys, misordered_keys)
        ends = np.searchsorted(truncated_keys, misordered_keys, "right")
        positions = concat_ranges(begins, ends - begins)
        order[positions] = order[positions][np.lexsort((codes[order[positions]], truncated_keys[positions]))]
