"""The compiled forms of the scatter and search primitives of `arrays`, which selects between the two forms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spark_eval.core.jit import compile_loop, prefetch_element, to_loop_input

Array = NDArray[Any]


def _count_ids(ids: Array, counts: Array) -> None:
    for index in range(len(ids)):
        counts[np.uintp(ids[index])] += 1


def _scatter_by_id(ids: Array, next_offsets: Array, values: Array | None, output: Array) -> None:
    for index in range(len(ids)):
        group = np.uintp(ids[index])
        offset = next_offsets[group]
        next_offsets[group] = offset + 1
        prefetch_element(output, offset + 16)
        output[np.uintp(offset)] = index if values is None else values[index]


def _add_at(sums: Array, indices: Array, values: Array) -> None:
    for index in range(len(indices)):
        sums[np.uintp(indices[index])] += values[index]


def _search_tree(tree: Array, depth: int, edge_count: int, values: Array, bin_indices: Array) -> None:
    """Descend a binary search tree in heap order. That needs no branch, so the searches overlap in the CPU."""
    nodes, root_node = np.empty(256, np.uintp), np.uintp(1)
    for begin in range(0, len(values), 256):
        block_values, block_indices = values[begin : begin + 256], bin_indices[begin : begin + 256]
        nodes[:] = root_node
        for _ in range(depth):
            for index in range(len(block_values)):
                nodes[index] += nodes[index] + np.uintp(tree[nodes[index]] <= block_values[index])
        for index in range(len(block_values)):
            block_indices[index] = min(np.intp(nodes[index]) - len(tree), edge_count)


def _accumulate_per_group(values: Array, starts: Array, cumulative_sums: Array) -> None:
    for group in range(len(starts) - 1):
        total = -0.0  # the identity of addition, even for -0.0
        for index in range(starts[group], starts[group + 1]):
            total += values[np.uintp(index)]
            cumulative_sums[np.uintp(index)] = total


def _mark_greedy_edges(is_edge: Array, measures: Array, max_steps: Array) -> None:
    last_edge = 1
    for edge in range(2, len(is_edge) - 1):
        for row in range(len(max_steps)):
            is_edge[edge] |= measures[row, edge] > measures[row, last_edge - 1] + max_steps[row]
        if is_edge[edge]:
            last_edge = edge


def _validate_indices(indices: Array, size: int) -> None:
    """Raise unless `indices` are in `range(size)`, since a compiled loop would write out of bounds."""
    if len(indices) and (indices.max() >= size or (indices.dtype.kind == "i" and indices.min() < 0)):
        raise IndexError(f"Expected indices below {size}, got {indices.min()} to {indices.max()}.")


def count_ids(ids: Array, id_count: int) -> Array:
    _validate_indices(ids, id_count)
    counts = np.zeros(id_count, np.int64)
    compile_loop(_count_ids)(to_loop_input(ids), counts)
    return counts


def scatter_by_id(ids: Array, starts: Array, values: Array | None) -> Array:
    """Return `values`, or for None their indices, in stable order of `ids`. `starts` are the offsets of the ids."""
    if starts[-1] != len(ids) or (values is not None and len(values) != len(ids)):
        raise IndexError(f"Expected {len(ids)} values, with ids below {len(starts) - 1}.")
    output = np.empty(len(ids), np.intp if values is None else values.dtype)
    bits_type = f"i{output.itemsize}"  # so that all columns of one width share a loop
    value_bits = None if values is None else to_loop_input(values).view(bits_type)
    compile_loop(_scatter_by_id)(to_loop_input(ids), starts.copy(), value_bits, output.view(bits_type))
    return output


def add_at_indices(sums: Array, indices: Array, values: Array) -> None:
    _validate_indices(indices, len(sums))
    assert len(values) == len(indices)
    compile_loop(_add_at)(sums, to_loop_input(indices), to_loop_input(values))


def search_edges(edges: Array, values: Array) -> Array:
    """Return the number of `edges` that are <= each of `values`, in the narrowest unsigned type."""
    depth = len(edges).bit_length()
    # Level k of the tree has the edges at the odd multiples of 2 ** (depth - k - 1), counted from 1.
    levels = [np.arange(step - 1, 1 << depth, 2 * step) for step in 1 << np.arange(depth)[::-1]]
    tree = edges.take(np.concatenate([[0], *levels]), mode="clip")
    bin_indices = np.empty(len(values), np.min_scalar_type(len(edges)))
    compile_loop(_search_tree)(tree, depth, len(edges), to_loop_input(values), bin_indices)
    return bin_indices


def accumulate_per_group(values: Array, starts: Array) -> Array:
    _validate_indices(starts, len(values) + 1)
    cumulative_sums = np.empty(len(values))
    loop_inputs = map(to_loop_input, (values, starts))
    compile_loop(_accumulate_per_group)(*loop_inputs, cumulative_sums)
    return cumulative_sums


def mark_greedy_edges(is_edge: Array, measures: Array, max_steps: Array) -> None:
    assert measures.shape == (len(max_steps), len(is_edge) - 1)
    compile_loop(_mark_greedy_edges)(is_edge, measures, max_steps)
