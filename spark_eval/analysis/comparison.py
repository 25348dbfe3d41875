"""Tables that compare two models, two segments, two samples or the folds of a cross-validation."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.coverage import require_same_runs
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.operating_points import choose_points
from spark_eval.analysis.table_arguments import mask_when_unlabelled, resolve_level, validate_number_list
from spark_eval.core.arrays import Array, Columns, compute_ratio, take_rows
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import find_rows
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.core.thresholds import round_thresholds
from spark_eval.core.validation import validate_choice, validate_fraction
from spark_eval.engine.prepare.scan import iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.rescan import delong, moment_sums
from spark_eval.engine.rescan.scan import iter_grouped_rows, rescan_rows
from spark_eval.engine.runner import AggregationResult
from spark_eval.metrics import inference, threshold_selection
from spark_eval.metrics.binary_metrics import format_notes, get_error_bound
from spark_eval.metrics.discrimination import NEG_PLACEMENT_ERROR, POS_PLACEMENT_ERROR
from spark_eval.metrics.unlabelled import NO_LABELS

FOLD_METRICS = ("auc", "gini", "ks", "average_precision", "log_loss", "brier")
# Indexed by 2 * (the model flags the row) + (the baseline flags it). A row that is not flagged is accepted.
SWAP_SETS = ("accepted by both", "swapped in", "swapped out", "flagged by both")
_OUTCOME_COUNT = 9  # below, at or above the threshold, for each of the two models


def _resolve_model_pair(
    evaluation: Evaluation, model: str, baseline: str, table_name: str
) -> tuple[AggregationResult, int, int]:
    """Return the aggregation to rescan, and the indices of `model` and `baseline`."""
    model_index = evaluation.settings.get_model_index(model)
    baseline_index = evaluation.settings.get_model_index(baseline)
    if model_index == baseline_index:
        raise SparkEvalError(f'model and baseline must differ, got "{model}" twice. Pass two different score columns.')
    if evaluation.aggregation is None:
        raise SparkEvalError(
            f"{table_name} needs the rows, which a stored or pooled result does not have. Request it in the job that "
            "evaluates them."
        )
    return evaluation.aggregation, model_index, baseline_index


def compute_paired_test(
    evaluation: Evaluation, model: str, baseline: str, level: float, *, totals_only: bool = False
) -> Columns:
    """Return the columns of `compare`, with `group` in place of the model and the segment."""
    aggregation, model_index, baseline_index = _resolve_model_pair(evaluation, model, baseline, "compare")
    moments = delong.compute_placement_moments(aggregation, model_index, baseline_index, totals_only=totals_only)
    group_indices = np.flatnonzero(evaluation.group_models == model)[: 1 if totals_only else None]
    sums, error_bounds = take_rows(moments.sums, group_indices), take_rows(moments.error_bounds, group_indices)
    is_defined = sums["positives"] * sums["negatives"] > 0
    difference = np.where(is_defined, compute_ratio(sums["pos_d"], sums["positives"]), np.nan)
    difference_bound = np.where(is_defined, error_bounds["mean"], np.nan)
    standard_error_bound = inference.bound_standard_error(
        sums, error_bounds[POS_PLACEMENT_ERROR] + difference_bound, error_bounds[NEG_PLACEMENT_ERROR] + difference_bound
    )
    min_unit_count = np.minimum(*inference.count_effective_units(sums))
    test_columns = inference.run_difference_test(
        difference,
        difference_bound,
        inference.compute_standard_error(sums, difference),
        np.nan_to_num(standard_error_bound),
        level,
        inference.get_paired_degrees_of_freedom(min_unit_count),
    )
    lacks_variance = is_defined & np.isnan(test_columns["se"])
    reasons = {
        "one class only among the rows that both models scored": ~is_defined,
        "too few independent rows or clusters to tell how the difference varies": lacks_variance,
    }
    return {
        "group": group_indices,
        "baseline": np.full(len(group_indices), baseline, dtype=object),
        "rows": np.rint(sums["rows"]).astype(np.int64),
        **test_columns,
        "note": format_notes(reasons),
    }


@mask_when_unlabelled
def compare(evaluation: Evaluation, model: str, baseline: str, *, level: float | None = None) -> pd.DataFrame:
    """Run DeLong's paired test of two models' AUCs, on the rows that both scored.

    Unless the input was small, this scans it once more, and raises if it has changed. The table is also kept in
    `analyses`, for the report and for `save`.

    Args:
        model: The score column to test.
        baseline: The score column whose AUC is subtracted.
        level: The confidence level. Defaults to the evaluation's.

    Returns:
        One row per segment, with `baseline`, `rows`, `auc_difference`, `se`, `ci_low`, `ci_high`, `z`, `p_value`,
        their error bounds and `note`.

    Example:
        >>> two_models.compare("new", "s")["auc_difference"].tolist()
        [0.25]
    """
    return evaluation.to_frame(compute_paired_test(evaluation, model, baseline, resolve_level(evaluation, level)))


@mask_when_unlabelled
def compare_segments(
    evaluation: Evaluation, segment: str, baseline: str, *, level: float | None = None
) -> pd.DataFrame:
    """Run DeLong's unpaired test of the AUCs in two segments of one breakdown. This needs no scan.

    Args:
        segment: The segment to test, such as `"sample=oot"`.
        baseline: The segment whose AUC is subtracted.
        level: The confidence level. Defaults to the evaluation's.

    Returns:
        One row per model, with `baseline`, `auc`, `baseline_auc`, `auc_difference`, `se`, `ci_low`, `ci_high`, `z`,
        `p_value`, their error bounds and `note`.

    Example:
        >>> by_sample.compare_segments("sample=oot", "sample=dev")["auc_difference"].tolist()
        [-0.25]
    """
    segment_indices = evaluation.find_segment_groups(segment)
    baseline_indices = evaluation.find_segment_groups(baseline)
    breakdown_indices = evaluation.groups["breakdown"].to_numpy()
    is_same_breakdown = breakdown_indices[segment_indices[0]] == breakdown_indices[baseline_indices[0]]
    if segment == baseline or not is_same_breakdown or len(segment_indices) != len(baseline_indices):
        raise SparkEvalError(
            f'segment="{segment}" and baseline="{baseline}" may share rows, but the test needs disjoint samples. '
            "Pass two different segments of one breakdown."
        )
    segment_metrics = take_rows(evaluation.metrics, segment_indices)
    baseline_metrics = take_rows(evaluation.metrics, baseline_indices)
    test_columns = inference.run_unpaired_test(segment_metrics, baseline_metrics, resolve_level(evaluation, level))
    columns = {
        "group": segment_indices,
        "baseline": evaluation.groups["segment"].to_numpy()[baseline_indices],
        "auc": segment_metrics["auc"],
        "baseline_auc": baseline_metrics["auc"],
        **test_columns,
        "note": format_notes({"a segment has too few rows of a class": np.isnan(test_columns["se"])}),
    }
    return evaluation.to_frame(columns)


def compare_samples(evaluation: Evaluation, development: Evaluation) -> pd.DataFrame:
    """Run the unpaired test of the AUC against `development`, for each group that both evaluations have."""
    development_indices = find_rows(
        evaluation.groups.select(GROUP_NAME_COLUMNS), development.groups.select(GROUP_NAME_COLUMNS)
    )
    group_indices = np.flatnonzero(development_indices >= 0)
    if not len(group_indices):
        raise SparkEvalError(
            f"development: the two results have no score column in common, got {list(development.settings.models)} "
            f"and {list(evaluation.settings.models)}. Give the score column the same name in both."
        )
    current_metrics = take_rows(evaluation.metrics, group_indices)
    development_metrics = take_rows(development.metrics, development_indices[group_indices])
    columns = {"group": group_indices}
    for name in ("rows", "positives", "auc", "gini", "ks"):
        columns |= {f"development_{name}": development_metrics[name], name: current_metrics[name]}
    test_columns = inference.run_unpaired_test(current_metrics, development_metrics, evaluation.settings.level)
    columns |= test_columns | {"gini_difference": 2 * test_columns["auc_difference"]}
    columns["gini_difference_error_bound"] = 2 * test_columns["auc_difference_error_bound"]
    has_labels = evaluation.has_labels and development.has_labels
    reason = "a sample has too few rows of a class" if has_labels else NO_LABELS
    return evaluation.to_frame(columns | {"note": format_notes({reason: np.isnan(test_columns["se"])})})


@mask_when_unlabelled
def swap_sets(
    evaluation: Evaluation,
    model: str,
    baseline: str,
    *,
    depth: float | None = None,
    threshold: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Count the rows that one model accepts and the other flags, and the positive rate in each set.

    Each model accepts the rows that it does not flag. "swapped in" are accepted by `model` alone, and "swapped out" by
    `baseline` alone. This scans the input again. Pass either `depth` or `threshold`.

    Args:
        model: The score column to assess.
        baseline: The score column to compare it with.
        depth: The fraction of all rows that each model flags. A large tie across it is split pro rata, as in
            `operating_point`, and in the same order by both models.
        threshold: A dict with the threshold of each of the two models.

    Returns:
        Four rows per segment, with `set`, `rows`, `positives`, `share`, `positive_rate`, and the `threshold` and
        `tie_fraction` of the model and, prefixed by `baseline_`, of the baseline.

    Example:
        >>> two_models.swap_sets("new", "s", depth=0.5)["positive_rate"].tolist()
        [0.0, 0.0, 1.0, 1.0]
    """
    aggregation, model_index, baseline_index = _resolve_model_pair(evaluation, model, baseline, "swap_sets")
    thresholds, tie_fractions = _choose_swap_thresholds(evaluation, (model, baseline), depth, threshold)
    rounded_thresholds = round_thresholds(evaluation.settings, (model, baseline), np.array(thresholds)[:, None])[:, 0]
    oriented_thresholds = rounded_thresholds * np.array(evaluation.settings.signs)[[model_index, baseline_index]]
    outcome_sums = _sum_outcomes(evaluation, aggregation, model_index, baseline_index, oriented_thresholds)

    group_indices = np.flatnonzero(evaluation.group_models == model)
    allocation = _allocate_to_sets(*tie_fractions)
    sums = {name: (values[group_indices] @ allocation).ravel() for name, values in outcome_sums.items()}
    weights, set_count = sums["positives"] + sums["negatives"], len(SWAP_SETS)
    group_weights = weights.reshape(-1, set_count).sum(axis=1)
    return evaluation.to_frame(
        {
            "group": np.repeat(group_indices, set_count),
            "baseline": np.full(len(weights), baseline, dtype=object),
            "set": np.tile(np.array(SWAP_SETS, dtype=object), len(group_indices)),
            "rows": sums["rows"],
            "positives": sums["positives"],
            "share": compute_ratio(weights, np.repeat(group_weights, set_count)),
            "positive_rate": compute_ratio(sums["positives"], weights),
            "threshold": np.full(len(weights), thresholds[0]),
            "baseline_threshold": np.full(len(weights), thresholds[1]),
            "tie_fraction": np.full(len(weights), tie_fractions[0]),
            "baseline_tie_fraction": np.full(len(weights), tie_fractions[1]),
        }
    )


def _sum_outcomes(
    evaluation: Evaluation,
    aggregation: AggregationResult,
    model_index: int,
    baseline_index: int,
    oriented_thresholds: Array,
) -> Columns:
    """Scan the input, and return `rows`, `positives` and `negatives` in the shape (groups, `_OUTCOME_COUNT`)."""
    keys, tuning = aggregation.aggregates.keys, aggregation.tuning
    baseline_column = PreparedSchema.get_score_name(baseline_index)
    model_pairs = tuple(pair for pair in aggregation.grouping.model_breakdown_pairs if pair[0] == model_index)
    grouping = replace(aggregation.grouping, model_breakdown_pairs=model_pairs, carried_columns=(baseline_column,))
    chunk_rows = tuning.chunk_rows

    def iter_cell_rows(tables: Iterable[pa.Table]) -> Iterator[Columns]:
        for chunk in iter_chunks(tables, chunk_rows):
            for _, columns in iter_grouped_rows(chunk, grouping, keys, other=chunk[baseline_column].to_numpy()):
                columns = take_rows(columns, ~np.isnan(columns["other"]))
                model_outcomes = _compare_scores(columns["score"], oriented_thresholds[0])
                baseline_outcomes = _compare_scores(columns["other"], oriented_thresholds[1])
                cell_indices = _OUTCOME_COUNT * columns["group"] + (3 * model_outcomes + baseline_outcomes)
                yield columns | {"cell": cell_indices, "value": np.zeros(len(cell_indices))}

    unclustered_settings = replace(evaluation.settings, cluster=None)
    stages = moment_sums.make_moment_stages(iter_cell_rows, unclustered_settings, 1, tuning)
    partial_moments = rescan_rows(aggregation, grouping, stages)
    sums = moment_sums.merge_moments(partial_moments, _OUTCOME_COUNT * keys.num_rows, unclustered_settings)
    sums["rows"] = np.round(sums["rows"], 6)  # with `trials`, row counts are sums of fractions
    return {name: sums[name].reshape(-1, _OUTCOME_COUNT) for name in ("rows", "positives", "negatives")}


def _compare_scores(scores: Array, threshold: float) -> Array:
    """Return 0 for a score below the threshold, 1 for one at it and 2 for one above it."""
    return (scores >= threshold).view(np.int8) + (scores > threshold).view(np.int8)


def _allocate_to_sets(tie_fraction: float, baseline_tie_fraction: float) -> Array:
    """Return the fraction of each of the 3 x 3 outcomes of `_compare_scores` (rows) in each of `SWAP_SETS` (columns).

    Both models break ties in the same random order, so identical models swap no row.
    """
    by_model, by_baseline = np.repeat([0, tie_fraction, 1], 3), np.tile([0, baseline_tie_fraction, 1], 3)
    by_both = np.minimum(by_model, by_baseline)
    return np.column_stack([1 - np.maximum(by_model, by_baseline), by_baseline - by_both, by_model - by_both, by_both])


def _choose_swap_thresholds(
    evaluation: Evaluation, models: tuple[str, str], depth: float | None, threshold: Mapping[str, float] | None
) -> tuple[list[float], list[float]]:
    """Return the two models' thresholds, and the fractions of the rows at those thresholds that are flagged."""
    if (depth is None) == (threshold is None):
        raise SparkEvalError(
            f"swap_sets: expected either depth or threshold, got depth={depth!r} and threshold={threshold!r}. "
            f"Pass depth=0.1 or threshold={dict.fromkeys(models, 0.5)}, for example."
        )
    if threshold is not None:
        if not isinstance(threshold, Mapping) or not set(models) <= set(threshold):
            raise SparkEvalError(
                f"threshold: expected a threshold for each model, got {threshold!r}. "
                f"Pass {dict.fromkeys(models, 0.5)}, for example."
            )
        return [validate_number_list(threshold[model], "thresholds")[0] for model in models], [1.0, 1.0]
    total_indices = evaluation.total_group_indices
    totals = evaluation.select_groups(total_indices[np.isin(evaluation.group_models[total_indices], models)])
    objective = threshold_selection.make_constrained_objective("depth", validate_fraction(depth, "depth"))
    points = choose_points(totals.with_exact_tables(), objective, per_segment=True)
    points_by_model = pd.DataFrame(points, index=evaluation.group_models[points["group"]]).reindex(models)
    return points_by_model["threshold"].tolist(), points_by_model["tie_fraction"].fillna(1.0).tolist()


@mask_when_unlabelled
def across_folds(evaluation: Evaluation, column: str | None = None) -> pd.DataFrame:
    """Summarize the metrics across the folds of a cross-validation, after evaluating with `by="fold"`.

    Args:
        column: The fold column. Defaults to the only single-column breakdown, or else to `"fold"`.

    Returns:
        One row per model and `metric`, with its `pooled` value over all rows; its `mean`, `std`, `min` and `max` across
        the `folds` in which it is defined; and `error_bound`.

    Example:
        >>> by_sample.across_folds().query("metric == 'auc'")["mean"].tolist()
        [0.875]
    """
    settings = evaluation.settings
    candidate_columns = [columns[0] for columns in settings.by if len(columns) == 1]
    if not candidate_columns:
        raise SparkEvalError(
            'across_folds needs the fold column as a single-column breakdown, and has none. Evaluate with by="fold".'
        )
    default_column = "fold" if len(candidate_columns) > 1 else candidate_columns[0]
    column = validate_choice(column or default_column, "column", candidate_columns)
    for model in settings.models:
        require_same_runs(evaluation, "across_folds", [model], [(), (column,)])
    is_fold = evaluation.groups["breakdown"].to_numpy() == settings.breakdowns.index((column,))
    is_total = evaluation.groups["segment"].to_numpy() == TOTAL_SEGMENT
    rows = []
    for metric in FOLD_METRICS:
        values, error_bounds = evaluation.metrics[metric], get_error_bound(evaluation.metrics, metric)
        for model in settings.models:
            is_model = evaluation.group_models == model
            fold_values = pd.Series(values[is_model & is_fold])
            # The error of a standard deviation is at most √2 times the largest error of its values.
            error_bound = 2**0.5 * error_bounds[is_model & (is_fold | is_total)].max() if settings.tolerance else 0.0
            rows.append(
                {
                    "model": model,
                    "metric": metric,
                    "pooled": values[is_model & is_total][0],
                    "mean": fold_values.mean(),
                    "std": fold_values.std(),
                    "min": fold_values.min(),
                    "max": fold_values.max(),
                    "folds": fold_values.count(),
                    "error_bound": error_bound,
                }
            )
    return pd.DataFrame(rows)
