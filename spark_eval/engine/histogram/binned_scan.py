"""The binned scan: each task accumulates a histogram, and the driver or one shuffle merges them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.settings import Settings
from spark_eval.core.thresholds import round_thresholds
from spark_eval.engine.aggregates import GroupAggregates
from spark_eval.engine.histogram.accumulator import HistogramAccumulator
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.histogram.sparse import SparseHistogram
from spark_eval.engine.prepare.normalizer import RowNormalizer
from spark_eval.engine.prepare.scan import PreparedScan, iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.tuning import Tuning

if TYPE_CHECKING:
    from spark_eval.engine.messages import AbortMessage, HistogramMessage

EXPECTED_CELLS_PER_GROUP = 40_000
MERGE_PARTITION_COUNT = 16


@runtime_checkable
class SupportsHistogramPushdown(Protocol):
    """A source that can compute a histogram without sending its rows to Python."""

    def compute_histogram(self, normalizer: RowNormalizer, binning: Binning, max_cells: int) -> SparseHistogram | None:
        """Return the merged cells of every breakdown, or None if Python must compute them."""


@dataclass(frozen=True)
class BinnedResult:
    binning: Binning
    aggregates: GroupAggregates
    bin_indices: Array  # the index under `binning` of each bin in `aggregates.bins`


def get_oriented_cuts(settings: Settings, thresholds: Sequence[float]) -> list[float]:
    """Return the distinct cuts of all models: each threshold in a model's score type, multiplied by its sign."""
    rounded_thresholds = round_thresholds(settings, settings.models, thresholds)
    return np.unique(rounded_thresholds * np.array(settings.signs)[:, None] + 0.0).tolist()


def run_binned_scan(scan: PreparedScan, binning: Binning, *, max_bins: int) -> BinnedResult | None:
    """Aggregate all groups under `binning`. Return None if there are more than `max_bins` bins, or two overlap."""
    max_cells = 2 * max_bins
    histogram = None
    if scan.cached_rows is None and isinstance(scan.source, SupportsHistogramPushdown):
        histogram = scan.source.compute_histogram(scan.normalizer, binning, max_cells)
    if histogram is None:
        histogram = _compute_histogram(scan, binning, max_cells)
    return build_binned_result(histogram, binning, scan.settings, max_cells)


def build_binned_result(
    histogram: SparseHistogram | None, binning: Binning, settings: Settings, max_cells: float = math.inf
) -> BinnedResult | None:
    """Convert a merged `histogram`. Return None if it is None, exceeds `max_cells` or has bins that overlap."""
    if histogram is None or histogram.cell_count > max_cells:
        return None
    aggregates_and_indices = histogram.to_aggregates(settings)
    return None if aggregates_and_indices is None else BinnedResult(binning, *aggregates_and_indices)


def _compute_histogram(scan: PreparedScan, binning: Binning, max_cells: int) -> SparseHistogram | None:
    """Compute the cells of every breakdown in Python. Return None if there are too many."""
    settings, key_schema, tuning = scan.settings, scan.normalizer.key_schema, scan.source.tuning
    schema = PreparedSchema(settings)
    key_names, read_rows = schema.key_names, tuning.compute_read_rows(len(scan.fields))

    def accumulate_tables(tables: Iterable[pa.Table]) -> Iterator[HistogramMessage | AbortMessage]:
        accumulator = HistogramAccumulator(binning, settings, key_schema, key_names, tuning)
        for rows in iter_chunks(tables, read_rows):
            yield from (histogram.to_message() for histogram in accumulator.add_input(rows))
            if binning.grids and accumulator.segment_count > 10 * tuning.max_binned_groups:
                yield {"message_type": "abort"}  # the sample has missed most of the segments
                return
        yield from (histogram.to_message() for histogram in accumulator.extract_output())

    def accumulate_and_partition(tables: Iterable[pa.Table]) -> Iterator[tuple[int, HistogramMessage | AbortMessage]]:
        for message in accumulate_tables(tables):
            if message["message_type"] == "abort":
                yield 0, message
            else:
                yield from partition_histogram(SparseHistogram.from_message(message), MERGE_PARTITION_COUNT)

    scan = scan.select_fields([*key_names, PreparedSchema.AMOUNT, *schema.score_names])
    expected_cell_count = scan.source.task_count * max(binning.group_count, 1) * EXPECTED_CELLS_PER_GROUP
    if expected_cell_count <= tuning.max_collected_cells:
        messages = list(scan.map_partitions(accumulate_tables))
    else:
        stages = [accumulate_and_partition, lambda blocks: merge_histogram_messages(blocks, tuning)]
        messages = list(scan.run_shuffle(stages, MERGE_PARTITION_COUNT))
    if not messages or any(message["message_type"] == "abort" for message in messages):
        return None
    crossed_histogram = SparseHistogram.merge_all([SparseHistogram.from_message(message) for message in messages])
    return crossed_histogram.expand_breakdowns(settings) if crossed_histogram.cell_count <= max_cells else None


def partition_histogram(histogram: SparseHistogram, partition_count: int) -> Iterator[tuple[int, HistogramMessage]]:
    """Partition cells by bin, so that no process merges all cells of all tasks. Partition 0 gets the excluded rows."""
    partition_ids = (histogram.bin_class_keys >> 1) % partition_count
    for partition_id in range(partition_count):
        cell_indices = np.flatnonzero(partition_ids == partition_id)
        if len(cell_indices) or partition_id == 0:
            excluded_sums = histogram.excluded_sums * (partition_id == 0)
            yield partition_id, replace(histogram.take_cells(cell_indices), excluded_sums=excluded_sums).to_message()


def merge_histogram_messages(
    messages: Iterable[HistogramMessage | AbortMessage], tuning: Tuning
) -> Iterator[HistogramMessage | AbortMessage]:
    """Yield the merge of `messages` if there are any, or the first abort among them."""
    histograms: list[SparseHistogram] = []
    for message in messages:
        if message["message_type"] == "abort":
            yield message
            return
        histograms.append(SparseHistogram.from_message(message))
        if sum(histogram.cell_count for histogram in histograms[1:]) > tuning.max_pending_cells:
            histograms = [SparseHistogram.merge_all(histograms)]
    if histograms:
        yield SparseHistogram.merge_all(histograms).to_message()
