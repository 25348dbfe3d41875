"""Merging a stream's micro-batch into the histograms of its period."""

import numpy as np

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.pooling import PooledTotals
from spark_eval.analysis.serialization import serialize_evaluation
from spark_eval.analysis.state import HistogramState
from spark_eval.core.arrays import Array, compute_offsets, compute_stable_order
from spark_eval.core.bins import Bins, Resolution
from spark_eval.core.errors import SparkEvalError
from spark_eval.engine.rescan import recount
from spark_eval.engine.rescan.scan import GroupEdges
from spark_eval.metrics.discrimination import compute_discrimination_sums

# Finer than the storage resolution, so that the scores can drift within a period.
STREAM_RESOLUTION = Resolution(max_class_fraction=1 / 3000, tail_step=0.1)


def merge_batch(accumulated: Evaluation, batch: Evaluation) -> Evaluation:
    """Return the evaluation of the rows of both. Unlike pooling, repeating this widens no error bound.

    `batch` must be able to rescan its rows, which are recounted at the bin edges of `accumulated`.
    """
    evaluations = (accumulated, batch)
    if any(evaluation.histograms.map_remote_bins for evaluation in evaluations):
        raise SparkEvalError(
            "by: a stream keeps all histograms on the driver, and these breakdowns have too many segments. Choose "
            "coarser breakdowns."
        )
    totals = PooledTotals.from_parts([serialize_evaluation(evaluation) for evaluation in evaluations])
    accumulated_indices, batch_indices = (
        totals.find_group_indices(evaluation.groups.take(evaluation.in_memory_group_indices))
        for evaluation in evaluations
    )
    batch_bins = batch.bins
    if accumulated.bins is not None and batch_bins is not None and batch_bins.has_multiple_scores.any():
        batch_bins = _align_batch_bins(batch, batch_indices, accumulated.bins, accumulated_indices)
    group_indices, merged_indices = np.unique(np.append(accumulated_indices, batch_indices), return_inverse=True)

    bins, rank_sums = None, {}
    if bin_parts := [part for part in (accumulated.bins, batch_bins) if part is not None]:
        bins = Bins.merge_overlapping(bin_parts, merged_indices)
        rank_sums = compute_discrimination_sums(bins) | {"score_sum": bins.sum_per_group(bins.score_sum)}
    metrics = totals.compute_metrics(rank_sums, group_indices)
    merged = Evaluation(totals.settings, totals.groups, metrics, HistogramState(bins, group_indices))
    if not any(evaluation.histograms.all_scores for evaluation in evaluations):
        return merged
    all_scores = merge_batch(_get_all_scores(accumulated), _get_all_scores(batch))
    return merged.with_all_scores(lambda: all_scores)


def _get_all_scores(evaluation: Evaluation) -> Evaluation:
    all_scores = evaluation.histograms.all_scores
    return all_scores() if all_scores else evaluation


def _align_batch_bins(
    batch: Evaluation, batch_indices: Array, accumulated_bins: Bins, accumulated_indices: Array
) -> Bins:
    """Recount the bins of `batch` so that none straddles an end of one of `accumulated_bins`.

    `batch_indices` and `accumulated_indices` give the merged group of each group of the two sets of bins.
    """
    assert batch.aggregation is not None and batch.bins is not None
    batch_group_by_merged_group = {merged_index: index for index, merged_index in enumerate(batch_indices.tolist())}
    batch_groups = np.array([batch_group_by_merged_group.get(index, -1) for index in accumulated_indices.tolist()])
    accumulated_bin_groups = batch_groups[accumulated_bins.group_indices]  # -1 if the batch lacks the bin's group
    edges = np.concatenate([batch.bins.lo, accumulated_bins.lo, np.nextafter(accumulated_bins.hi, np.inf)])
    edge_groups = np.concatenate([batch.bins.group_indices, accumulated_bin_groups, accumulated_bin_groups])
    is_in_batch = edge_groups >= 0
    edges, edge_groups = edges[is_in_batch], edge_groups[is_in_batch]
    order = np.argsort(edges)
    order = order[compute_stable_order(edge_groups[order], len(batch_indices))]
    group_edges = GroupEdges(compute_offsets(np.bincount(edge_groups)), edges[order])
    return recount.recount_at_edges(batch.aggregation, batch.in_memory_group_indices, group_edges)
