"""The inner loop of the binned path: scatter-adding a batch of rows into a dense array of cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from spark_eval.core.arrays import Array, Columns, add_at_indices, take_rows
from spark_eval.core.settings import Settings
from spark_eval.engine.amounts import AMOUNT_AGGREGATES, compute_amount_aggregates
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.histogram.sparse import CELL_AGGREGATES, MERGE_OPERATIONS, build_row_aggregates
from spark_eval.engine.prepare.row_states import RowState, find_excluded_rows

_CACHE_LINE_BYTES = 64


@dataclass(frozen=True)
class ScoreRows:
    """One model's prepared rows. A column that the settings do not use is None."""

    scores: Array
    states: Array
    segment_indices: Array | None
    weights: Array | None
    row_counts: Array | None
    amounts: Array | None

    def take_rows(self, row_indices: Array | slice) -> ScoreRows:
        columns = {name: values[row_indices] for name, values in vars(self).items() if values is not None}
        return replace(self, **columns)

    def compute_aggregates(self, settings: Settings) -> Columns:
        """Return each row's `CELL_AGGREGATES`, except those of the amount."""
        row_counts = np.broadcast_to(1.0, len(self.scores)) if self.row_counts is None else self.row_counts
        return build_row_aggregates(self.scores, self.weights, row_counts, settings)

    def compute_amounts(self) -> Columns:
        return {} if self.amounts is None else compute_amount_aggregates(self.amounts, self.weights)


@dataclass(frozen=True)
class BufferLayout:
    """The slots of the first `segment_count` segments, for a window of `bin_count` bins from `first_bin`.

    A cell's slot is `2 * (segment index * bin_count + bin index - first_bin) + class`.
    """

    has_segments: bool
    segment_count: int
    first_bin: int
    bin_count: int

    @classmethod
    def from_sample(cls, observed_bins: Array, segment_count: int | None, capacity: int) -> BufferLayout:
        """Plan about `capacity` slots at most, with the window around `observed_bins`."""
        buffered_segment_count = max(min(segment_count or 1, capacity // 1024), 1)
        window = _choose_window(observed_bins, capacity // (4 * buffered_segment_count))
        return cls(segment_count is not None, buffered_segment_count, *window)

    @property
    def overflow_slot(self) -> int:
        """The slot of all rows that are excluded or lie outside the buffer. Its contents are discarded."""
        return 2 * self.bin_count * self.segment_count


class DenseBuffer:
    """One model's cells in a `BufferLayout`. A cell's aggregates are adjacent, so a row costs one cache miss."""

    def __init__(self, layout: BufferLayout, binning: Binning, model: int, settings: Settings) -> None:
        self.layout = layout
        self.binning = binning
        self.model = model
        self.settings = settings
        self.aggregate_names = list(build_row_aggregates(0.0, 0.0 if settings.is_weighted else None, 0.0, settings))
        identities = [MERGE_OPERATIONS[CELL_AGGREGATES[name]][1] for name in self.aggregate_names]
        self.cells = _allocate_cells(layout.overflow_slot + 1, identities)
        self.amount_sums = {name: np.zeros(len(self.cells)) for name in AMOUNT_AGGREGATES if settings.amount}

    def add_batch(self, rows: ScoreRows) -> Array:
        """Add `rows`, and return the indices of those that are excluded or lie outside the buffer."""
        slots, unbuffered_rows = self.assign_slots(rows)
        if self.amount_sums:
            positive_rows = np.flatnonzero(rows.states == RowState.POSITIVE.value)
            for name, amounts in rows.take_rows(positive_rows).compute_amounts().items():
                if amounts.any():
                    add_at_indices(self.amount_sums[name], slots[positive_rows], amounts)
        self.add_rows(slots, rows)
        return unbuffered_rows

    def assign_slots(self, rows: ScoreRows) -> tuple[Array, Array]:
        """Return each row's slot, and the ascending indices of the rows in the overflow slot."""
        layout, excluded_rows = self.layout, find_excluded_rows(rows.states, rows.scores)
        slots = self.binning.compute_bin_indices(self.model, rows.scores)
        slots -= layout.first_bin
        slots[excluded_rows] = 0
        overflow_rows = self._find_overflow_rows(rows.segment_indices, slots)
        if rows.segment_indices is not None:
            slots += rows.segment_indices * layout.bin_count
        slots += slots
        slots += rows.states
        slots[overflow_rows] = slots[excluded_rows] = layout.overflow_slot
        has_unbuffered_rows = len(overflow_rows) or len(excluded_rows)
        return slots, np.flatnonzero(slots == layout.overflow_slot) if has_unbuffered_rows else excluded_rows

    def _find_overflow_rows(self, segment_indices: Array | None, bin_offsets: Array) -> Array:
        unsigned_offsets = bin_offsets.view(np.uintp)  # a negative offset becomes large, so one comparison suffices
        fits_segments = segment_indices is None or segment_indices.max() < self.layout.segment_count
        if fits_segments and unsigned_offsets.max() < self.layout.bin_count:
            return np.zeros(0, np.intp)
        is_outside = unsigned_offsets >= self.layout.bin_count
        if segment_indices is not None:
            is_outside |= segment_indices >= self.layout.segment_count
        return np.flatnonzero(is_outside)

    def add_rows(self, slots: Array, rows: ScoreRows) -> None:
        """Merge each row's aggregates into its slot. `slots` may be overwritten.

        Two adjacent aggregates are viewed as one complex number, which halves the number of passes.
        """
        names, aggregates = self.aggregate_names, rows.compute_aggregates(self.settings)
        pairs = self.cells.view(np.complex128).reshape(-1)
        pair_indices = np.multiply(slots, len(names) // 2, out=slots)
        # `ufunc.at` holds the GIL and `take` does not, so the extremes are compared first and rarely updated.
        pair_values = pairs[names.index("lo") // 2 :].take(pair_indices, mode="clip")
        self._update_extreme("lo", np.less, pair_indices, aggregates["lo"], pair_values.real)
        self._update_extreme("hi", np.greater, pair_indices, aggregates["hi"], pair_values.imag)
        for pair_offset, (real_name, imag_name) in enumerate(zip(names[::2], names[1::2], strict=True)):
            if CELL_AGGREGATES[real_name] == "sum":
                pair_values.real, pair_values.imag = aggregates[real_name], aggregates[imag_name]
                np.add.at(pairs[pair_offset:], pair_indices, pair_values)

    def _update_extreme(
        self, name: str, exceeds: np.ufunc, pair_indices: Array, scores: Array, current_extremes: Array
    ) -> None:
        """Update the cells' minimum or maximum score, from only the rows that exceed `current_extremes`."""
        column = self.cells.reshape(-1)[self.aggregate_names.index(name) :]
        merge_ufunc = MERGE_OPERATIONS[CELL_AGGREGATES[name]][0]
        is_new_extreme = exceeds(scores, current_extremes)
        if np.count_nonzero(is_new_extreme) > len(scores) // 2 > self.layout.overflow_slot:
            # The cells are nearly empty, and a few rows of each rule out most of the others.
            merge_ufunc.at(column, 2 * pair_indices[::16], scores[::16])
            is_new_extreme = exceeds(scores, column.take(2 * pair_indices, mode="clip"))
        updated_rows = np.flatnonzero(is_new_extreme)
        merge_ufunc.at(column, 2 * pair_indices[updated_rows], scores[updated_rows])

    def should_reallocate(self, sampled_bins: Array, row_count: int) -> bool:
        """Return whether a batch has left the window, as sorted input does, and a new buffer beats its overflow."""
        if self.layout.overflow_slot >= row_count or not len(sampled_bins):
            return False
        sampled_offsets = sampled_bins - self.layout.first_bin
        return float(np.mean((sampled_offsets < 0) | (sampled_offsets >= self.layout.bin_count))) > 1 / 16

    def extract_cells(self) -> tuple[Array, Array, Columns]:
        """Return the segment indices, bin-class keys and aggregates of the nonempty cells."""
        slots, slots_per_segment = np.flatnonzero(self.cells[:-1, 0] != 0), 2 * self.layout.bin_count
        segment_indices = slots // slots_per_segment
        bin_class_keys = slots - segment_indices * slots_per_segment + 2 * self.layout.first_bin
        cell_offsets = slots * len(self.aggregate_names)
        columns = [self.cells.reshape(-1)[offset:].take(cell_offsets) for offset in range(len(self.aggregate_names))]
        aggregates = dict(zip(self.aggregate_names, columns, strict=True)) | take_rows(self.amount_sums, slots)
        return segment_indices, bin_class_keys, aggregates


def _allocate_cells(cell_count: int, identities: list[float]) -> Array:
    """Return `cell_count` rows of `identities` that start on a cache line, so that no row of 32 bytes spans two."""
    block_count = -(-cell_count // 256)  # copying blocks of cells is faster than broadcasting one cell
    memory = np.empty(256 * block_count * len(identities) + _CACHE_LINE_BYTES // 8)
    offset = -memory.ctypes.data % _CACHE_LINE_BYTES // 8
    blocks = memory[offset : offset + 256 * block_count * len(identities)].reshape(block_count, -1)
    blocks[:] = np.tile(identities, 256)
    return blocks.reshape(-1, len(identities))[:cell_count]


def _choose_window(observed_bins: Array, max_half_width: int) -> tuple[int, int]:
    """Return the first bin and the bin count of a window that covers `observed_bins`, or at least their median."""
    if not len(observed_bins):
        return 0, 1
    min_bin, median_bin, max_bin = (
        int(observed_bins.min()),
        int(np.median(observed_bins)),
        int(observed_bins.max()),
    )
    margin = (max_bin - min_bin) // 8
    first_bin = max(min_bin - margin, median_bin - max_half_width)
    last_bin = min(max_bin + margin, median_bin + max_half_width)
    return first_bin, last_bin - first_bin + 1
