"""Accumulation of one task's prepared rows into sparse histograms."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, compute_dense_ranks, concat_arrays
from spark_eval.core.group_keys import encode_rows, find_rows, make_keys
from spark_eval.core.jit import is_jit_enabled
from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.compiled_buffer import CompiledDenseBuffer
from spark_eval.engine.histogram.dense_buffer import BufferLayout, DenseBuffer, ScoreRows
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.histogram.sparse import CROSSED_BREAKDOWN, SparseHistogram
from spark_eval.engine.prepare.row_states import (
    EXCLUSION_COLUMNS,
    is_excluded_row,
    sum_excluded_rows,
)
from spark_eval.engine.prepare.scan import iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.tuning import Tuning

MAX_PENDING_HISTOGRAMS = 500


class HistogramAccumulator:
    """Histograms of all models, by the cross of `key_columns`.

    The first chunk determines the segments and bins of each model's `DenseBuffer`. Rows outside it are kept as sparse
    cells, and the buffer is reallocated once there are many of those.
    """

    def __init__(
        self, binning: Binning, settings: Settings, key_schema: pa.Schema, key_columns: list[str], tuning: Tuning
    ) -> None:
        self.binning = binning
        self.settings = settings
        self.key_schema = key_schema
        self.key_columns = key_columns
        self.tuning = tuning
        self.is_compiled = is_jit_enabled()
        self.segments: pa.Table | None = None  # in order of first occurrence
        self.buffers: dict[int, DenseBuffer] = {}  # by model
        self.overflow_counts = dict.fromkeys(range(len(settings.models)), 0)
        self.pending: list[SparseHistogram] = []
        self.pending_size = 0

    @property
    def segment_count(self) -> int:
        """The number of segments seen so far."""
        return 1 if self.segments is None else int(self.segments.num_rows)

    def add_input(self, rows: pa.Table) -> Iterator[SparseHistogram]:
        """Accumulate `rows`, and yield the cells that exceed the memory limit. The caller must exhaust the iterator."""
        for chunk in iter_chunks([rows], self.tuning.read_rows):
            with np.errstate(invalid="ignore", over="ignore"):
                self._add_chunk(chunk)
            if self.pending_size > self.tuning.max_pending_cells or len(self.pending) > MAX_PENDING_HISTOGRAMS:
                self.pending = [SparseHistogram.merge_all(self.pending)]
                self.pending_size = 0
                if self.pending[0].cell_count > self.tuning.max_pending_cells:
                    yield self.pending.pop()

    def extract_output(self) -> Iterator[SparseHistogram]:
        """Yield the cells that `add_input` has not yielded."""
        for model in list(self.buffers):
            self._flush_buffer(model)
        yield from self.pending

    def _index_segments(self, rows: pa.Table) -> Array | None:
        """Return each row's index in `segments`, to which any new segments are appended."""
        if not self.key_columns:
            return None
        codes, batch_segments = encode_rows(rows.select(self.key_columns))
        if self.segments is None:
            self.segments = batch_segments
        if batch_segments.equals(self.segments):
            return codes
        segment_indices = find_rows(batch_segments, self.segments)
        new_indices = np.flatnonzero(segment_indices < 0)
        segment_indices[new_indices] = self.segments.num_rows + np.arange(len(new_indices))
        self.segments = pa.concat_tables([self.segments, batch_segments.take(new_indices)]).combine_chunks()
        return segment_indices.take(codes)

    def _add_chunk(self, rows: pa.Table) -> None:
        settings = self.settings
        shared_columns = (
            rows[PreparedSchema.STATE].to_numpy(),
            self._index_segments(rows),
            rows[PreparedSchema.WEIGHT].to_numpy() if settings.is_weighted else None,
            rows[PreparedSchema.ROW_COUNT].to_numpy() if settings.trials else None,
            rows[PreparedSchema.AMOUNT].to_numpy() if settings.amount else None,
        )
        for model in range(len(settings.models)):
            self._add_scores(model, ScoreRows(rows[PreparedSchema.get_score_name(model)].to_numpy(), *shared_columns))

    def _add_scores(self, model: int, rows: ScoreRows) -> None:
        buffer, row_count = self._get_buffer(model, rows.scores), len(rows.scores)
        # Only numpy needs smaller batches. They change neither the order of the additions nor when a buffer is flushed.
        batch_size = row_count if self.is_compiled else self.tuning.batch_rows
        unbuffered_rows = concat_arrays(
            [
                begin + buffer.add_batch(rows.take_rows(slice(begin, begin + batch_size)))
                for begin in range(0, row_count, batch_size)
            ]
        )
        if not len(unbuffered_rows):
            return
        histogram = self._build_sparse_histogram(model, rows.take_rows(unbuffered_rows))
        self._append_pending(histogram)
        if histogram.cell_count > row_count // 16:
            self.overflow_counts[model] += histogram.cell_count
        if self.overflow_counts[model] > buffer.layout.overflow_slot // 8:  # a new buffer costs less than more overflow
            self._flush_buffer(model)

    def _build_sparse_histogram(self, model: int, rows: ScoreRows) -> SparseHistogram:
        """Return a histogram that has one cell for each usable row, and the sums of the excluded rows."""
        row_segments = np.zeros(len(rows.scores), np.intp) if rows.segment_indices is None else rows.segment_indices
        group_indices, used_segments = compute_dense_ranks(row_segments)
        is_excluded = is_excluded_row(rows.states, rows.scores)
        excluded, usable = rows.take_rows(is_excluded), rows.take_rows(~is_excluded)
        row_counts, weights = (1.0 if values is None else values for values in (excluded.row_counts, excluded.weights))
        return SparseHistogram(
            self._build_keys(model, used_segments),
            sum_excluded_rows(group_indices[is_excluded], len(used_segments), excluded.states, row_counts, weights),
            group_indices[~is_excluded],
            2 * self.binning.compute_bin_indices(model, usable.scores) + usable.states,
            usable.compute_aggregates(self.settings) | usable.compute_amounts(),
        )

    def _get_buffer(self, model: int, scores: Array) -> DenseBuffer:
        """Return the buffer of `model`, after allocating one around `scores` if there is none or they have left it."""
        buffer = self.buffers.get(model)
        if buffer and not buffer.should_reallocate(self._sample_bins(model, scores, 256), len(scores)):
            return buffer
        if buffer:
            self._flush_buffer(model)
        layout = BufferLayout.from_sample(
            self._sample_bins(model, scores, 16_384) if self.binning.grids else np.arange(len(self.binning.cuts) + 1),
            self.segment_count if self.key_columns else None,
            self.tuning.max_buffer_cells // len(self.settings.models),
        )
        buffer_class = CompiledDenseBuffer if self.is_compiled else DenseBuffer
        self.buffers[model] = buffer_class(layout, self.binning, model, self.settings)
        return self.buffers[model]

    def _sample_bins(self, model: int, scores: Array, sample_size: int) -> Array:
        """Return the bin indices of about `sample_size` evenly spaced `scores`, except those outside the domain."""
        sample = scores[:: len(scores) // sample_size | 1]
        is_in_domain = self.binning.grids[model].is_in_domain(sample) if self.binning.grids else ~np.isnan(sample)
        return self.binning.compute_bin_indices(model, sample[is_in_domain])

    def _flush_buffer(self, model: int) -> None:
        buffer = self.buffers.pop(model)
        self.overflow_counts[model] = 0
        keys = self._build_keys(model, np.arange(buffer.layout.segment_count))
        excluded_sums = np.zeros((keys.num_rows, len(EXCLUSION_COLUMNS)))
        self._append_pending(SparseHistogram(keys, excluded_sums, *buffer.extract_cells()))

    def _build_keys(self, model: int, segment_indices: Array) -> pa.Table:
        segment_values = None if self.segments is None else self.segments.take(segment_indices)
        return make_keys(self.key_schema, model, CROSSED_BREAKDOWN if self.key_columns else 0, segment_values)

    def _append_pending(self, histogram: SparseHistogram) -> None:
        self.pending.append(histogram)
        self.pending_size += histogram.cell_count + histogram.keys.num_rows
