"""The two mergeable states of an evaluation: score histograms and additive statistics.

Serialization, pooling and the store dispatch on the type of the state, so a task that returns one of these needs no
code for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, Columns, concat_columns, take_rows
from spark_eval.core.bins import STORAGE_RESOLUTION, Bins
from spark_eval.core.errors import ChangedError
from spark_eval.core.group_keys import find_rows
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.engine.exact.scan import BinsFunction
from spark_eval.engine.source import iter_incrementally
from spark_eval.engine.tuning import get_tuning

if TYPE_CHECKING:
    from spark_eval.analysis.evaluation import Evaluation

# A kernel maps bins and the table of their groups to columns. Its `group` column indexes the groups of those bins.
Kernel = Callable[[Bins, pa.Table], Columns]
BinBatch = tuple[pa.Table, Bins]  # rows of `Evaluation.groups`, and their bins in the same order
MAX_BINS_PER_BATCH = 200_000


def iter_bin_batches(groups: pa.Table, bins: Bins) -> Iterator[BinBatch]:
    """Yield batches of complete groups with about `MAX_BINS_PER_BATCH` bins, so that per-bin tables stay small."""
    batch_ids = bins.starts[:-1] // MAX_BINS_PER_BATCH
    batch_starts = np.flatnonzero(np.diff(batch_ids)) + 1
    for group_indices in np.split(np.arange(len(bins)), batch_starts):
        yield groups.take(group_indices), bins.take_groups(group_indices)


@dataclass(frozen=True)
class AdditiveState:
    """Statistics that merge by addition, such as a confusion matrix or the moments of a per-query metric.

    Attributes:
        sums: the cells of `core.additive_statistics`, with the index of each one's group in the column `group`.
        by_class: the histogram evaluation of the binarized classes, if the task has one.
    """

    sums: pa.Table
    by_class: Evaluation | None = None


@dataclass(frozen=True)
class HistogramState:
    """The score histogram of each group that has usable rows.

    The methods' parameter `groups` is the `Evaluation.groups` table, to which all group indices refer.

    Attributes:
        bins: the histograms that are in the driver's memory.
        in_memory_group_indices: the ascending indices of the groups of `bins`.
        map_remote_bins: applies a function to the other groups' bins, which it recomputes from the input or rereads
            from the store. None if all bins are in memory. The function may run on executors, so it must not capture
            this object.
        all_scores: returns the evaluation of all scores, including those of unlabelled rows. None if there are none.
    """

    bins: Bins | None = None
    in_memory_group_indices: Array = field(default_factory=lambda: np.zeros(0, int))
    map_remote_bins: Callable[[BinsFunction], Iterable[object]] | None = None
    all_scores: Callable[[], Evaluation] | None = None

    def select_groups(self, group_indices: Array) -> HistogramState:
        """Return the state of those groups in `group_indices` whose bins are in memory."""
        selected_indices = np.flatnonzero(np.isin(self.in_memory_group_indices, group_indices))
        bins = self.bins.take_groups(selected_indices) if self.bins is not None and len(selected_indices) else None
        return HistogramState(bins, self.in_memory_group_indices[selected_indices], all_scores=self.all_scores)

    def collect_groups(self, groups: pa.Table, group_indices: Array, thresholds: Sequence[float]) -> HistogramState:
        """Return the state of `group_indices`, fetching remote bins at storage resolution with `thresholds` exact."""
        selected = self.select_groups(group_indices)
        remote_indices = np.setdiff1d(group_indices, self.in_memory_group_indices)
        if self.map_remote_bins is None or not len(remote_indices):
            return selected
        requested_names = groups.select(GROUP_NAME_COLUMNS).take(remote_indices)

        def extract_requested_bins(batch_groups: pa.Table, bins: Bins) -> Iterator[tuple[Array, Columns]]:
            request_indices = find_rows(batch_groups.select(GROUP_NAME_COLUMNS), requested_names)
            if len(matched_indices := np.flatnonzero(request_indices >= 0)):
                matched_bins = bins.take_groups(matched_indices).compact_bins(STORAGE_RESOLUTION, thresholds)
                yield request_indices[matched_indices], matched_bins.to_dict()

        index_parts = [selected.in_memory_group_indices]
        bin_parts = [] if selected.bins is None else [selected.bins]
        fetched_batches: list[Any] = list(self.map_remote_bins(extract_requested_bins))
        for request_indices, bin_arrays in fetched_batches:
            index_parts.append(remote_indices[request_indices])
            bin_parts.append(Bins.from_columns(**bin_arrays))
        collected_indices = np.concatenate(index_parts)
        bins = Bins.concat_groups(bin_parts).take_groups(np.argsort(collected_indices))
        return replace(selected, bins=bins, in_memory_group_indices=np.sort(collected_indices))

    def apply_kernel(self, groups: pa.Table, kernel: Kernel, expected_group_count: int) -> Columns:
        """Return the output of `kernel` for all bins, sorted by its `group` column, which then indexes `groups`.

        Raises:
            ChangedError: if remote bins were read, and the number of groups is not `expected_group_count`.
        """
        outputs: list[tuple[Array, Columns]] = []
        if self.bins is not None:
            outputs.append((self.in_memory_group_indices, kernel(self.bins, groups.take(self.in_memory_group_indices))))
        if self.map_remote_bins is not None:
            outputs += _apply_remote_kernel(self.map_remote_bins, groups, kernel)
            if sum(len(group_indices) for group_indices, _ in outputs) != expected_group_count:
                raise ChangedError
        table = concat_columns(
            [columns | {"group": group_indices[columns["group"]]} for group_indices, columns in outputs]
        )
        return table if len(outputs) == 1 else take_rows(table, np.argsort(table["group"], kind="stable"))

    def iter_bins(self, groups: pa.Table, thresholds: Sequence[float]) -> Iterator[BinBatch]:
        """Yield all bins in batches. Remote bins are compacted to storage resolution with `thresholds` exact."""
        if self.bins is not None:
            yield from iter_bin_batches(groups.take(self.in_memory_group_indices), self.bins)
        if self.map_remote_bins is None:
            return

        def compact_batch(batch_groups: pa.Table, bins: Bins) -> list[tuple[pa.Table, Columns]]:
            return [(batch_groups, bins.compact_bins(STORAGE_RESOLUTION, thresholds).to_dict())]

        for batch_groups, bin_arrays in iter_incrementally(self.map_remote_bins(compact_batch)):
            yield batch_groups, Bins.from_columns(**bin_arrays)


def _apply_remote_kernel(
    map_remote_bins: Callable[[BinsFunction], Iterable[object]], groups: pa.Table, kernel: Kernel
) -> list[tuple[Array, Columns]]:
    """Return, for each batch of remote bins, the indices of its groups in `groups` and the output of `kernel`."""

    def apply_to_batch(batch_groups: pa.Table, bins: Bins) -> list[tuple[pa.Table, Columns]]:
        return [(batch_groups.select(GROUP_NAME_COLUMNS), kernel(bins, batch_groups))]

    batches: list[Any] = list(map_remote_bins(apply_to_batch))
    if not batches:
        return []
    batch_names, outputs = zip(*batches, strict=True)
    group_indices = find_rows(pa.concat_tables(batch_names), groups.select(GROUP_NAME_COLUMNS))
    batch_ends = np.cumsum([len(names) for names in batch_names])
    return list(zip(np.split(group_indices, batch_ends[:-1]), outputs, strict=True))


def build_histogram_state(
    groups: pa.Table, batches: Iterable[BinBatch], reread_batches: Callable[[], Iterable[BinBatch]]
) -> HistogramState:
    """Return the state of `groups` from all their bins, which `batches` yields in any order.

    With too many groups for the driver, only the totals' bins are kept, and `reread_batches` supplies the others.
    """
    max_in_memory_groups = int(get_tuning().max_collected_bins * STORAGE_RESOLUTION.max_class_fraction / 2)
    fits_in_memory = groups.num_rows <= max_in_memory_groups

    def map_remote_bins(function: BinsFunction) -> Iterator[object]:
        for batch_groups, bins in _filter_batches(reread_batches(), is_total=False):
            yield from function(batch_groups, bins)

    in_memory_batches = list(batches if fits_in_memory else _filter_batches(batches, is_total=True))
    if not in_memory_batches:
        return HistogramState()
    names = pa.concat_tables([batch_groups.select(GROUP_NAME_COLUMNS) for batch_groups, _ in in_memory_batches])
    group_indices = find_rows(names, groups.select(GROUP_NAME_COLUMNS))
    bins = Bins.concat_groups([bins for _, bins in in_memory_batches]).take_groups(np.argsort(group_indices))
    return HistogramState(bins, np.sort(group_indices), None if fits_in_memory else map_remote_bins)


def _filter_batches(batches: Iterable[BinBatch], *, is_total: bool) -> Iterator[BinBatch]:
    """Yield the totals in `batches` if `is_total`, and otherwise the segments."""
    for groups, bins in batches:
        group_indices = np.flatnonzero((groups["segment"].to_numpy() == TOTAL_SEGMENT) == is_total)
        if len(group_indices):
            yield groups.take(group_indices), bins.take_groups(group_indices)
