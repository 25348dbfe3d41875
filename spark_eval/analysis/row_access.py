"""Row access: building an evaluation from a scan, and rescanning its input for finer bins.

A loaded, unpickled or pooled evaluation has no `aggregation`, so the `refine_*` and `split_*` functions return it
unchanged.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.state import HistogramState
from spark_eval.core import limits
from spark_eval.core.arrays import Array
from spark_eval.core.bins import STORAGE_RESOLUTION, Bins
from spark_eval.core.errors import ChangedError
from spark_eval.core.group_tables import compute_display_order, describe_groups, make_group_schema
from spark_eval.core.thresholds import round_thresholds
from spark_eval.engine.aggregates import make_empty_sums
from spark_eval.engine.exact.scan import BinsFunction
from spark_eval.engine.rescan import delong, recount
from spark_eval.engine.runner import AggregationResult, aggregate_rows
from spark_eval.metrics.binary_metrics import build_metrics_table


def build_evaluation(aggregation: AggregationResult, *, with_all_scores: bool = True) -> Evaluation:
    """Return the histogram evaluation of `aggregation`. With `cluster`, its standard errors cost one more scan.

    If `with_all_scores` and some rows have no label, the state's `all_scores` scans those too when it is first called.
    """
    settings, scan = aggregation.settings, aggregation.scan
    group_schema = make_group_schema(scan.normalizer.get_key_fields(with_order=True))
    groups = describe_groups(aggregation.aggregates.keys, settings, group_schema)
    order = compute_display_order(groups, settings)
    aggregates = aggregation.aggregates.take_groups(order)
    aggregation = replace(aggregation, aggregates=aggregates)

    sums = aggregates.sums if "u" in aggregates.sums else make_empty_sums(len(order)) | aggregates.sums
    cluster_sums = delong.compute_placement_moments(aggregation).sums if settings.cluster else None
    signs = np.array(settings.signs)[aggregates.keys["model"].to_numpy()]
    metrics = build_metrics_table(sums, signs, settings.level, cluster_sums)

    remote_indices = np.setdiff1d(np.flatnonzero(sums["rows"]), aggregates.in_memory_group_indices)
    map_remote_bins = _make_remote_mapper(aggregation, remote_indices, group_schema) if len(remote_indices) else None
    state = HistogramState(aggregates.bins, aggregates.in_memory_group_indices, map_remote_bins)
    evaluation = Evaluation(settings, groups.take(order), metrics, state, aggregation)

    @cache
    def evaluate_all_scores() -> Evaluation:
        all_scores = build_evaluation(aggregate_rows(scan.drop_labels()))
        if not np.array_equal(all_scores.rows_read, evaluation.rows_read):
            raise ChangedError
        return all_scores

    has_unlabelled_rows = (metrics["rows_missing_label"] + metrics["rows_other_label"]).any()
    return evaluation.with_all_scores(evaluate_all_scores) if with_all_scores and has_unlabelled_rows else evaluation


def _make_remote_mapper(
    aggregation: AggregationResult, group_indices: Array, group_schema: pa.Schema
) -> Callable[[BinsFunction], Iterable[object]]:
    """Return the `HistogramState.map_remote_bins` that recomputes the bins of `group_indices` on the executors."""
    settings = aggregation.settings  # the executors' function must not capture `aggregation`

    def map_remote_bins(function: BinsFunction) -> Iterable[object]:
        assert aggregation.exact_scan is not None
        return aggregation.exact_scan.map_bins(
            aggregation.aggregates.take_groups(group_indices),
            lambda keys, bins: function(describe_groups(keys, settings, group_schema), bins),
        )

    return map_remote_bins


def split_at_thresholds(evaluation: Evaluation, thresholds: tuple[float, ...]) -> Evaluation:
    """Return `evaluation` with bins that none of `thresholds` falls inside. Costs a scan if one does."""
    state = evaluation.histograms
    in_memory_models = evaluation.group_models[state.in_memory_group_indices]
    rounded_thresholds = round_thresholds(evaluation.settings, in_memory_models, thresholds)
    has_remote_bins = state.map_remote_bins is not None
    is_exact = not has_remote_bins and state.bins is not None and not state.bins.is_split_by(rounded_thresholds).any()
    if is_exact or evaluation.aggregation is None:
        return evaluation
    bin_count = evaluation.groups.num_rows * (len(thresholds) + 1)
    limits.check_limit(bin_count, limits.MAX_TABLE_ROWS, "pairs of segment and threshold", "Pass fewer thresholds.")
    aggregates = recount.recount_at_thresholds(evaluation.aggregation, thresholds)
    recounted = HistogramState(aggregates.bins, aggregates.in_memory_group_indices, all_scores=state.all_scores)
    group_indices = np.flatnonzero(evaluation.metrics["rows"] > 0) if has_remote_bins else state.in_memory_group_indices
    return replace(evaluation, state=recounted.select_groups(group_indices))


def refine_bins(evaluation: Evaluation, find_ambiguous_bins: Callable[[Bins], Array]) -> Evaluation:
    """Return `evaluation` with a bin per distinct score in the in-memory bins that `find_ambiguous_bins` marks.

    Costs a scan if a marked bin holds several scores.
    """
    aggregation, bins = evaluation.aggregation, evaluation.bins
    if aggregation is None or bins is None:
        return evaluation
    refine_mask = find_ambiguous_bins(bins) & bins.has_multiple_scores
    if not refine_mask.any():
        return evaluation
    return evaluation.with_bins(recount.refine_bins(aggregation, evaluation.in_memory_group_indices, bins, refine_mask))


def refine_bins_if_exact(evaluation: Evaluation, find_ambiguous_bins: Callable[[Bins], Array]) -> Evaluation:
    """Apply `refine_bins` if the evaluation's `tolerance` is 0."""
    return evaluation if evaluation.settings.tolerance else refine_bins(evaluation, find_ambiguous_bins)


def rescan_with_tolerance(evaluation: Evaluation, tolerance: float, *, for_storage: bool = False) -> Evaluation:
    """Evaluate the same input again with another `tolerance`. Requires `evaluation.can_rescan`."""
    if evaluation.by_class is not None:
        return evaluation.with_by_class(rescan_with_tolerance(evaluation.by_class, tolerance, for_storage=for_storage))
    assert evaluation.aggregation is not None
    scan = evaluation.aggregation.scan.with_settings(replace(evaluation.settings, tolerance=tolerance))
    aggregation = aggregate_rows(scan, for_storage=for_storage)
    aggregates = aggregation.aggregates.align_with(evaluation.aggregation.aggregates)
    rescanned = build_evaluation(replace(aggregation, aggregates=aggregates))
    return rescanned.with_all_scores(evaluation.histograms.all_scores)


def refine_for_storage(evaluation: Evaluation) -> Evaluation:
    """Return `evaluation` with bins that meet `STORAGE_RESOLUTION`, so that pooling it keeps the error guarantee.

    With few positives, that can take finer bins than the metrics needed, and so a scan.
    """
    bins = (evaluation.by_class or evaluation).bins
    if not evaluation.can_rescan or bins is None or bins.has_resolution(STORAGE_RESOLUTION).all():
        return evaluation
    return rescan_with_tolerance(evaluation, evaluation.settings.tolerance, for_storage=True)
