"""Vectorized NumPy primitives for grouped arrays.

A grouped array stores each group's elements consecutively. `starts` has the offset of each group followed by the total
length, like the `indptr` of a CSR matrix, so group `i` is `values[starts[i] : starts[i + 1]]`.

The primitives that scatter or search have a compiled form in `array_loops`, with identical results.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spark_eval.core import array_loops
from spark_eval.core.jit import is_jit_enabled

Array = NDArray[Any]
Columns = dict[str, Array]  # a table: column name to array

SAMPLE_STRIDE = 61  # a prime, so that a strided sample does not align with periodic data


def compute_offsets(sizes: Array) -> Array:
    """Return the `starts` of groups with these `sizes`: `len(sizes) + 1` offsets, the last being the total length."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def repeat_per_group(values: Array, starts: Array) -> Array:
    """Repeat each group's entry of `values` for each of its elements. With one group, return a read-only view."""
    if len(values) == 1:
        return np.broadcast_to(values, starts[-1])
    return np.repeat(values, np.diff(starts))


def sum_per_group(values: Array, starts: Array) -> Array:
    """Return the float64 sum of each group. No group may be empty."""
    return np.add.reduceat(values.astype(np.float64, copy=False), starts[:-1])


def accumulate_per_group(
    values: Array, starts: Array, *, are_counts: bool = False, magnitudes: Array | None = None
) -> Array:
    """Return cumulative sums that restart in each group and lose no precision to larger sums of earlier groups.

    Args:
        values: The summands, which are non-negative unless `magnitudes` is passed.
        starts: The group offsets.
        are_counts: Whether `values` are integers, for which a faster method is exact.
        magnitudes: Upper bounds on `abs(values)`, required for values of mixed sign.
    """
    if magnitudes is not None:
        positive_sums = accumulate_per_group((magnitudes + values) / 2, starts)
        negative_sums = accumulate_per_group((magnitudes - values) / 2, starts)
        return positive_sums - negative_sums
    if is_jit_enabled() and values.dtype == float and (len(starts) <= 64 or are_counts):
        return array_loops.accumulate_per_group(values, starts)
    if len(starts) <= 64:
        cumulative_sums = np.empty(len(values))
        for begin, end in itertools.pairwise(starts):
            np.cumsum(values[begin:end], out=cumulative_sums[begin:end])
        return cumulative_sums
    if are_counts:
        cumulative_sums = np.cumsum(values)
        return cumulative_sums - repeat_per_group((cumulative_sums - values)[starts[:-1]], starts)
    # Scaling by powers of two is exact and gives every group a total near 1. An element inserted before each group
    # subtracts the previous total, so the cumulative sum stays near that magnitude.
    group_mantissas, group_exponents = np.frexp(sum_per_group(values, starts))
    exponents = repeat_per_group(group_exponents, starts)
    reset_indices = starts[:-1] + np.arange(len(starts) - 1)
    scaled_sums = np.cumsum(np.insert(np.ldexp(values, -exponents), starts[:-1], np.append(0, -group_mantissas[:-1])))
    rounding_residues = repeat_per_group(scaled_sums[reset_indices], starts)
    return np.ldexp(np.delete(scaled_sums, reset_indices) - rounding_residues, exponents)


def get_previous_in_group(values: Array, starts: Array, fill_value: Array | float = 0.0) -> Array:
    """Return each element's predecessor in its group, or `fill_value` for a group's first element."""
    shifted = np.roll(values, 1)
    shifted[starts[:-1]] = fill_value
    return shifted


def find_argmax_per_group(values: Array, starts: Array) -> Array:
    """Return the index of each group's first maximum, ignoring NaN. An all-NaN group gives its first index."""
    maxima = repeat_per_group(np.fmax.reduceat(values, starts[:-1]), starts)
    maximum_indices = np.flatnonzero((values == maxima) | np.isnan(maxima))
    return maximum_indices[np.searchsorted(maximum_indices, starts[:-1])]


def search_per_group(starts: Array, search_count: int, is_before: Callable[[Array], Array]) -> Array:
    """Run `search_count` binary searches in each group.

    `is_before` maps element indices of shape (groups, search_count) to a mask of that shape, and must be true on a
    prefix of each group. The result has that shape too: the first index at which it is false, or the group's end.
    """
    low = np.repeat(starts[:-1, None], search_count, axis=1)
    high = np.repeat(starts[1:, None], search_count, axis=1)
    while (is_active := low < high).any():
        middle = (low + high) >> 1
        is_middle_before = is_before(np.minimum(middle, starts[-1] - 1))
        low = np.where(is_active & is_middle_before, middle + 1, low)
        high = np.where(is_active & ~is_middle_before, middle, high)
    return low


def concat_ranges(range_starts: Array, sizes: Array) -> Array:
    """Return the concatenation of `range(start, start + size)` for each pair of `range_starts` and `sizes`."""
    offsets = compute_offsets(sizes)
    return np.arange(offsets[-1]) + np.repeat(range_starts - offsets[:-1], sizes)


def get_element_indices(starts: Array, group_indices: Array) -> tuple[Array, Array]:
    """Return the element indices of the groups `group_indices`, and the `starts` of the gathered array."""
    sizes = np.diff(starts)[group_indices]
    return concat_ranges(starts[group_indices], sizes), compute_offsets(sizes)


def compute_stable_order(ids: Array, id_count: int) -> Array:
    """Return a stable argsort of `ids`, which are in `range(id_count)`."""
    if is_jit_enabled():
        return array_loops.scatter_by_id(ids, compute_offsets(count_ids(ids, id_count)), None)
    if id_count <= 256:
        return np.argsort(ids.astype(np.uint8, copy=False), kind="stable")
    sort_keys = ids.astype(np.int64) << 32
    sort_keys |= np.arange(len(ids))
    sort_keys.sort()
    sort_keys &= 0xFFFFFFFF
    return sort_keys


def count_ids(ids: Array, id_count: int) -> Array:
    """Return how often each of `range(id_count)` occurs in `ids`."""
    if id_count <= 4:  # vectorized comparisons beat any scatter
        return np.array([np.count_nonzero(ids == value) for value in range(id_count)], dtype=np.int64)
    if is_jit_enabled():
        return array_loops.count_ids(ids, id_count)
    return np.bincount(ids.astype(np.intp, copy=False), minlength=id_count)


def group_rows_by_id(ids: Array, id_counts: Array, table: Columns) -> Columns:
    """Return a copy of the numeric `table` in stable order of `ids`. `id_counts` must be the result of `count_ids`."""
    if np.count_nonzero(id_counts) <= 1:
        return {name: values.copy() for name, values in table.items()}
    if not is_jit_enabled():
        return take_rows(table, compute_stable_order(ids, len(id_counts)))
    starts = compute_offsets(id_counts)
    return {name: array_loops.scatter_by_id(ids, starts, values) for name, values in table.items()}


def add_at_indices(sums: Array, indices: Array, values: Array) -> None:
    """Add each of `values` to `sums` at its index, in order."""
    (array_loops.add_at_indices if is_jit_enabled() else np.add.at)(sums, indices, values)


def sum_by_id(ids: Array, id_count: int, values: Array | None = None) -> Array:
    """Return the float64 sum of `values`, in order, for each of `range(id_count)`. Without `values`, count the ids."""
    if values is None:
        return count_ids(ids, id_count).astype(float)
    if not is_jit_enabled():
        return np.bincount(ids, values, id_count).astype(float, copy=False)  # an empty input gives integers
    sums = np.zeros(id_count)
    array_loops.add_at_indices(sums, ids, values.astype(float, copy=False))
    return sums


def group_indices_by_id(ids: Array, id_count: int) -> list[Array]:
    """Return, for each i in `range(id_count)`, the ascending indices at which `ids == i`."""
    offsets = compute_offsets(count_ids(ids, id_count))
    return np.split(compute_stable_order(ids, id_count), offsets[1:-1])


def compute_dense_ranks(values: Array, value_range: tuple[int, int] | None = None) -> tuple[Array, Array]:
    """Return each integer's index among the distinct `values`, and the distinct values in ascending order.

    `value_range` is the minimum and maximum of `values`, if the caller already has them.
    """
    if not len(values):
        return np.zeros(0, np.intp), values
    low, high = value_range or (int(values.min()), int(values.max()))
    if high - low > 4 * len(values) + 1024:
        distinct_values, ranks = np.unique(values, return_inverse=True)
        return ranks, distinct_values
    offsets = np.subtract(values, values.dtype.type(low), dtype=np.uint64 if high >= 2**63 else np.intp).view(np.intp)
    is_present = np.zeros(high - low + 1, dtype=bool)
    is_present[offsets[::SAMPLE_STRIDE]] = True  # a sample usually covers a low-cardinality column
    if not is_present.all():
        is_present[offsets] = True
    present_offsets = np.flatnonzero(is_present)
    ranks = offsets if len(present_offsets) == len(is_present) else (np.cumsum(is_present) - 1).take(offsets)
    return ranks, present_offsets.astype(values.dtype) + values.dtype.type(low)


def digitize_values(edges: Array, values: Array) -> Array:
    """Return, for each of `values`, the number of ascending `edges` that are <= it. The result for NaN is undefined.

    With at most 64 edges, the result is uint8.
    """
    if len(edges) > 24 and is_jit_enabled():
        bin_indices = array_loops.search_edges(edges, values)
        return bin_indices if len(edges) <= 64 else bin_indices.astype(np.intp)
    if len(edges) > 64:
        if len(values) > 4096:
            return _digitize_by_binary_search(edges, values)
        return np.searchsorted(edges, values, "right")
    bin_indices = np.zeros(len(values), dtype=np.uint8)
    for edge in edges:  # with few edges, a linear scan is several times faster than a binary search
        bin_indices += (values >= edge).view(np.uint8)
    return bin_indices


def _digitize_by_binary_search(edges: Array, values: Array, block_size: int = 65_536) -> Array:
    """Run a binary search that is vectorized over blocks of `values`: three times as fast as `np.searchsorted`."""
    bin_indices = np.zeros(len(values), np.intp)
    for begin in range(0, len(values), block_size):
        block_indices, block_values = bin_indices[begin : begin + block_size], values[begin : begin + block_size]
        for power in reversed(range(len(edges).bit_length())):
            block_indices += (edges[(1 << power) - 1 :].take(block_indices, mode="clip") <= block_values) * (1 << power)
    return np.minimum(bin_indices, len(edges), out=bin_indices)


def mark_greedy_edges(is_edge: Array, measures: Array, max_steps: Array) -> None:
    """Add edges to the mask `is_edge`, so that each range between two is as long as `max_steps` allow.

    Args:
        is_edge: A mask of the offsets from 0 to the element count. The offsets 0, 1 and the last must be set.
        measures: Ascending values at the end of each element, with shape (measures, elements).
        max_steps: Per measure, its largest increase over a range of more than one element.
    """
    if is_jit_enabled():
        array_loops.mark_greedy_edges(is_edge, measures, max_steps)
        return
    fixed_edges = np.flatnonzero(is_edge)
    open_range_indices = np.flatnonzero(np.diff(fixed_edges) > 1)
    current_edges, range_ends = fixed_edges[open_range_indices], fixed_edges[open_range_indices + 1]
    while len(current_edges):
        edge_limits = [
            measure.searchsorted(measure[current_edges - 1] + max_step, "right")
            for measure, max_step in zip(measures, max_steps, strict=True)
        ]
        current_edges = np.maximum(reduce(np.minimum, edge_limits), current_edges + 1)
        is_unfinished = current_edges < range_ends
        current_edges, range_ends = current_edges[is_unfinished], range_ends[is_unfinished]
        is_edge[current_edges] = True


def compute_dot_product(left: Array, right: Array) -> float:
    """Return the dot product of two vectors. Unlike `@`, this starts no BLAS threads beside the worker threads."""
    return float(np.einsum("i,i", left, right))


def concat_arrays(arrays: Sequence[Array]) -> Array:
    """Concatenate `arrays`. A single array is returned without a copy."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def concat_columns(tables: Sequence[Columns]) -> Columns:
    """Concatenate the rows of `tables`, which have the columns of the first."""
    return {name: concat_arrays([table[name] for table in tables]) for name in tables[0]}


def take_rows(table: Columns, rows: Array | slice) -> Columns:
    """Index every column of `table` with `rows`: indices, a boolean mask or a slice."""
    return {name: values[rows] for name, values in table.items()}


def replace_non_finite(values: Array) -> Array:
    """Replace NaN and infinity with 0, so that infinite scores add nothing to a sum. Finite input is not copied."""
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0.0)


def compute_ratio(numerator: Any, denominator: Any) -> Array:
    """Divide elementwise, returning NaN without a warning where `denominator` is 0."""
    with np.errstate(all="ignore"):
        return np.where(denominator != 0, np.divide(numerator, denominator), np.nan)


class lazy_array:
    """A cached array property. `functools.cached_property` has a lock before Python 3.12, so it cannot be pickled."""

    def __init__(self, compute: Callable[[Any], Array]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Array:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value
