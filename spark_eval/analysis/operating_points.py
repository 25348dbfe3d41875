"""Threshold selection: per group, or on each model's total and then applied to the model's segments."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.row_access import refine_bins_if_exact
from spark_eval.core.arrays import Array, Columns, compute_offsets, take_rows
from spark_eval.core.bins import Bins
from spark_eval.engine.rescan import recount
from spark_eval.engine.rescan.scan import GroupEdges
from spark_eval.metrics import segment_thresholds, threshold_selection
from spark_eval.metrics.unlabelled import NO_LABELS


def choose_points(evaluation: Evaluation, objective: threshold_selection.Objective, *, per_segment: bool) -> Columns:
    """Return one operating point per group: the group's own if `per_segment`, else at its total's threshold."""
    has_amounts = evaluation.has_amounts
    if objective.needs_labels and not evaluation.has_labels:
        objective = threshold_selection.Objective(lambda tp, *_: np.full(len(tp), np.nan), NO_LABELS)
    if per_segment or not evaluation.settings.by:
        refined = _refine_for_objective(evaluation, objective)
        return refined.apply_kernel(
            lambda bins, _: threshold_selection.find_optimal_point(bins, objective, has_amounts)[0]
        )

    totals = _refine_for_objective(evaluation.select_groups(evaluation.total_group_indices), objective)
    total_points = totals.apply_kernel(
        lambda bins, _: segment_thresholds.select_total_thresholds(bins, objective, has_amounts)
    )
    models = pa.array(evaluation.group_models[total_points["group"]], pa.string())

    def get_total_points(groups: pa.Table) -> Columns:
        return take_rows(total_points, pc.index_in(groups["model"], models).to_numpy())

    def count_at_total_thresholds(bins: Bins, groups: pa.Table) -> Columns:
        is_total = groups["breakdown"].to_numpy() == 0
        points = get_total_points(groups)
        return segment_thresholds.apply_total_thresholds(bins, objective, points, is_total, has_amounts)

    in_memory_thresholds = get_total_points(evaluation.groups.take(evaluation.in_memory_group_indices))["cuts"]
    return _recount_at_thresholds(evaluation, in_memory_thresholds).apply_kernel(count_at_total_thresholds)


def _refine_for_objective(evaluation: Evaluation, objective: threshold_selection.Objective) -> Evaluation:
    return refine_bins_if_exact(evaluation, lambda bins: threshold_selection.find_optimal_point(bins, objective)[1])


def _recount_at_thresholds(evaluation: Evaluation, thresholds: Array) -> Evaluation:
    """Return `evaluation` with bins that none of `thresholds`, one row per in-memory group, splits. May cost a scan."""
    aggregation, bins = evaluation.aggregation, evaluation.bins
    if aggregation is None or bins is None or not bins.is_split_by(thresholds).any():
        return evaluation
    oriented_thresholds = np.where(np.isnan(thresholds), np.inf, thresholds * bins.sign[:, None] + 0.0)
    group_count, threshold_count = oriented_thresholds.shape
    offsets = compute_offsets(np.full(group_count, threshold_count))
    edges = GroupEdges(offsets, np.sort(oriented_thresholds, axis=1).ravel())
    return evaluation.with_bins(recount.recount_at_edges(aggregation, evaluation.in_memory_group_indices, edges))
