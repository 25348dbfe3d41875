"""The compiled form of `DenseBuffer`'s two loops. Both forms add the rows in the same order.

The loops are templates. The bin formula, the exclusion rule and the cell aggregates are traced from their declarations.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from spark_eval.core.arrays import Array
from spark_eval.core.jit import compile_loop, to_loop_input
from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.dense_buffer import BufferLayout, DenseBuffer, ScoreRows
from spark_eval.engine.histogram.grid import Binning, Grid
from spark_eval.engine.histogram.sparse import CELL_AGGREGATES, build_row_aggregates
from spark_eval.engine.histogram.tracing import TRACING_FUNCTIONS, Expression
from spark_eval.engine.prepare.row_states import is_excluded_row

_TRACEABLE_FAMILIES = ("roots", "squash")
_MAX_BIN_OFFSET = 1 << 29  # so that a bin index fits in the int32 to which SIMD instructions convert

# This loop is vectorized, and leaves the rows that are excluded or outside the domain or the buffer to the numpy form.
_ASSIGN_SLOTS_TEMPLATE = """
def assign_slots(scores, states, segment_indices, base_bins, constants, first_bin, bin_count, segment_count, slots):
    overflow_slot = np.uint32(2 * bin_count * segment_count)
    has_unassigned_rows = False
    for row in range(len(scores)):
        score, state, segment_index = scores[row], states[row], {segment_index}
        bin_offset = {offset_type}({inside_bin} + {base_bin} - first_bin)
        is_buffered = (bin_offset < {offset_type}(bin_count)) & (segment_index < segment_count) & (not {is_excluded})
        slot = np.uint32(2 * (segment_index * bin_count + np.int64(bin_offset)) + state)
        slots[row] = slot if {is_in_domain} and is_buffered else overflow_slot
        has_unassigned_rows |= slots[row] == overflow_slot
    return has_unassigned_rows
"""
# With many segments the cells exceed the CPU cache, and prefetching lets their misses overlap.
_ADD_ROWS_TEMPLATE = """
def add_rows(cells, slots, scores, weights, row_counts):
    width, last_row = np.uintp({width}), len(slots) - 1
    for row in range(len(slots)):
        prefetch_element(cells, slots[np.uintp(min(row + 48, last_row))] * width)
        cell = slots[row] * width
{updates}
"""
_UPDATE_TEMPLATES = {
    "sum": "{cell} += {value}",
    "min": "{cell} = {cell} if {cell} < {value} else {value}",
    "max": "{cell} = {cell} if {cell} > {value} else {value}",
}


def _is_traceable(grid: Grid) -> bool:
    return grid.family in _TRACEABLE_FAMILIES and grid.bin_offset <= _MAX_BIN_OFFSET


def _compile_slot_loop(grid: Grid | None, has_segments: bool, has_base_bins: bool) -> tuple[Any, tuple[float, ...]]:
    """Return the loop that assigns slots, and its constants. Without a `grid`, the base bins are the bin indices."""
    score = Expression("score", [0.0])  # numba cannot type an empty tuple
    source = _ASSIGN_SLOTS_TEMPLATE.format(
        segment_index="segment_indices[row]" if has_segments else 0,
        offset_type="np.uint32" if grid else "np.uint64",  # a negative offset becomes large
        inside_bin=grid.bin_inside_domain(score, TRACING_FUNCTIONS).source if grid else 0,
        base_bin="base_bins[row]" if has_base_bins else 0,
        is_excluded=is_excluded_row(Expression("state", score.constants), score).source,
        is_in_domain=grid.is_in_domain(score).source if grid else True,
    )
    return compile_loop(source), tuple(score.constants)


def _compile_update_loop(settings: Settings) -> Callable[..., Any]:
    """Return the loop that merges each row's aggregates into its cell."""
    weight = Expression("weight", []) if settings.is_weighted else None
    row_count = Expression("row_counts[row]" if settings.trials else "1.0", [])
    aggregates = build_row_aggregates(Expression("score", []), weight, row_count, settings)
    statements = ["score = scores[row]", *(["weight = weights[row]"] if settings.is_weighted else [])]
    for offset, (name, value) in enumerate(aggregates.items()):
        update_template = _UPDATE_TEMPLATES[CELL_AGGREGATES[name]]
        statements.append(update_template.format(cell=f"cells[cell + np.uintp({offset})]", value=value.source))
    updates = textwrap.indent("\n".join(statements), 8 * " ")
    return compile_loop(_ADD_ROWS_TEMPLATE.format(width=len(aggregates), updates=updates))


class CompiledDenseBuffer(DenseBuffer):
    """A `DenseBuffer` whose loops release the GIL, and have no temporary arrays but the slots."""

    def __init__(self, layout: BufferLayout, binning: Binning, model: int, settings: Settings) -> None:
        super().__init__(layout, binning, model, settings)
        grid = binning.grids[model] if binning.grids else None
        self.traced_grid = grid if grid and _is_traceable(grid) else None
        has_base_bins = bool(binning.cuts) or not self.traced_grid
        self.slot_loop, self.constants = _compile_slot_loop(self.traced_grid, layout.has_segments, has_base_bins)
        self.update_loop = _compile_update_loop(settings)

    def assign_slots(self, rows: ScoreRows) -> tuple[Array, Array]:
        base_bins = None
        if not self.traced_grid:
            base_bins = self.binning.compute_bin_indices(self.model, rows.scores)
        elif self.binning.cuts:
            base_bins = self.binning.count_cuts(rows.scores)
        columns = map(to_loop_input, (rows.scores, rows.states, rows.segment_indices, base_bins))
        layout, slots = self.layout, np.empty(len(rows.scores), np.uint32)
        if not self.slot_loop(
            *columns, self.constants, layout.first_bin, layout.bin_count, layout.segment_count, slots
        ):
            return slots, np.zeros(0, np.intp)
        unassigned_rows = np.flatnonzero(slots == layout.overflow_slot)
        slots[unassigned_rows], unbuffered_indices = super().assign_slots(rows.take_rows(unassigned_rows))
        return slots, unassigned_rows[unbuffered_indices]

    def add_rows(self, slots: Array, rows: ScoreRows) -> None:
        columns = map(to_loop_input, (rows.scores, rows.weights, rows.row_counts))
        self.update_loop(self.cells.reshape(-1), slots, *columns)
