"""Predicted against observed rates: calibration and rating grades."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.curves import warn_out_of_range
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.row_access import refine_bins, split_at_thresholds
from spark_eval.analysis.table_arguments import (
    Numbers,
    PerModel,
    compute_per_model,
    make_equal_depths,
    mask_when_unlabelled,
    resolve_level,
    validate_number_list,
)
from spark_eval.core.arrays import Array, Columns, compute_offsets
from spark_eval.core.bins import Bins
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.thresholds import round_thresholds
from spark_eval.core.validation import to_tuple, validate_choice, validate_fraction, validate_numbers
from spark_eval.engine.rescan import cluster_moments
from spark_eval.engine.rescan.scan import GroupEdges
from spark_eval.metrics import calibration as reliability
from spark_eval.metrics.band_cuts import find_depth_cuts

# The input is scanned again if the error bound of a band's observed rate exceeds this multiple of `tolerance`.
MAX_ERROR_IN_TOLERANCES = 100
_CLUSTER_SUMS = ("pos_ww", "neg_ww", "cross_ww")


def _replace_with_cluster_sums(evaluation: Evaluation, bands: Columns, band_count: int) -> Columns:
    """Return `bands` with second moments per cluster instead of per row, which costs a scan. NaN if it cannot scan."""
    if evaluation.settings.cluster is None:
        return bands
    if evaluation.aggregation is None:
        return bands | {name: np.full(len(bands["group"]), np.nan) for name in _CLUSTER_SUMS}
    group_indices = bands["group"][::band_count]
    signs = evaluation.group_signs[group_indices][:, None]
    inner_edges = bands["score_to"].reshape(-1, band_count)[:, :-1]
    inner_edges = round_thresholds(evaluation.settings, evaluation.group_models[group_indices], inner_edges)
    oriented_edges = np.sort(inner_edges * signs + 0.0, axis=1)  # adding 0.0 turns -0.0 into 0.0
    edges = GroupEdges(compute_offsets(np.full(len(group_indices), band_count - 1)), oriented_edges.ravel())
    oriented_moments = cluster_moments.compute_band_moments(evaluation.aggregation, group_indices, edges)

    def sort_by_score(values: Array) -> Array:
        return np.where(signs < 0, values.reshape(-1, band_count)[:, ::-1], values.reshape(-1, band_count)).ravel()

    moments = {name: sort_by_score(values) for name, values in oriented_moments.items()}
    # Quantile bands split a tie pro rata, whereas the scan puts all of it into one band and can leave others empty.
    # Each of those then gets the moments of that band, scaled to its own weight.
    weights = moments["positives"] + moments["negatives"]
    source_indices = _find_nearest_nonempty_bands(weights, band_count)
    with np.errstate(all="ignore"):
        scale = (bands["positives"] + bands["negatives"]) / weights[source_indices]
    return bands | {name: moments[name][source_indices] * scale for name in _CLUSTER_SUMS}


def _find_nearest_nonempty_bands(weights: Array, band_count: int) -> Array:
    """Return each band's own index if its weight is positive, and otherwise that of a nearby such band of its group."""
    source_indices = np.arange(len(weights)).reshape(-1, band_count)
    for step in range(1, band_count):
        for band_index, neighbor_index in ((band_count - 1 - step, band_count - step), (step, step - 1)):
            is_empty = ~(weights[source_indices[:, band_index]] > 0)
            source_indices[is_empty, band_index] = source_indices[is_empty, neighbor_index]
    return source_indices.ravel()


def _sum_fixed_bands(evaluation: Evaluation, inner_edges: Array, outer_edges: tuple[float, float]) -> Columns:
    settings = evaluation.settings

    def sum_bands(bins: Bins, groups: pa.Table) -> Columns:
        rounded_edges = round_thresholds(settings, groups["model"].to_numpy(), inner_edges)
        return reliability.sum_fixed_bands(bins, inner_edges, outer_edges, rounded_edges)

    return evaluation.apply_kernel(sum_bands, len(inner_edges) + 1)


def _compute_band_sums(evaluation: Evaluation, bands: int, strategy: str, edges: Numbers | None) -> tuple[Columns, int]:
    """Return the bands' sums and the number of bands per group.

    Explicit `edges` are always counted exactly; other bands only if they would exceed `MAX_ERROR_IN_TOLERANCES`.
    """
    depths = make_equal_depths(bands)
    is_quantile = validate_choice(strategy, "strategy", ("equal_width", "equal_share")) == "equal_share"
    if edges is not None:
        inner_edges = np.array([edge for edge in validate_number_list(edges, "edges") if edge not in (0, 1)])
        recounted = split_at_thresholds(evaluation, tuple(inner_edges))
        return _sum_fixed_bands(recounted, inner_edges, (0.0, 1.0)), len(inner_edges) + 1

    def sum_bands(band_evaluation: Evaluation) -> Columns:
        if not is_quantile:
            return _sum_fixed_bands(band_evaluation, depths[:-1], (0.0, 1.0))
        return band_evaluation.apply_kernel(lambda bins, _: reliability.sum_quantile_bands(bins, depths), len(depths))

    sums = sum_bands(evaluation)
    error_bounds, weights = sums["pos_error"] + sums["neg_error"], sums["positives"] + sums["negatives"]
    if np.any(error_bounds > MAX_ERROR_IN_TOLERANCES * evaluation.settings.tolerance * weights):
        if is_quantile:
            recounted = refine_bins(evaluation, lambda bins: find_depth_cuts(bins, depths[:-1]).find_ambiguous_bins())
        else:
            recounted = split_at_thresholds(evaluation, tuple(depths[:-1]))
        sums = sum_bands(recounted)
    return sums, len(depths)


@mask_when_unlabelled
def calibration(
    evaluation: Evaluation,
    bands: int = 10,
    *,
    strategy: str = "equal_share",
    edges: PerModel | None = None,
    level: float | None = None,
) -> pd.DataFrame:
    """Compute the reliability table: the predicted and the observed rate per score band, lowest scores first.

    Args:
        bands: The number of bands.
        strategy: `"equal_share"` for quantile bins, or `"equal_width"`.
        edges: Fixed edges between the bands instead, as in `grades`; or a dict of them by model.
        level: The confidence level. Defaults to the evaluation's.

    Returns:
        One row per model, segment and `band`, with `score_from`, `score_to`, `rows`, `positives`, `negatives`,
        `share`, `predicted`, `observed`, its Wilson interval `ci_low` to `ci_high`, `jeffreys_p_value` and their error
        bounds.

    Example:
        >>> result.calibration(2)["observed"].tolist()
        [0.5, 0.5]
    """
    if isinstance(edges, Mapping):
        return compute_per_model(
            evaluation, edges, lambda model: calibration(evaluation, edges=edges[model], level=level)
        )
    sums, band_count = _compute_band_sums(evaluation, bands, strategy, edges)
    sums = _replace_with_cluster_sums(evaluation, sums, band_count)
    return evaluation.to_frame(reliability.add_calibration_tests(sums, resolve_level(evaluation, level)))


@mask_when_unlabelled
def calibration_summary(
    evaluation: Evaluation, bands: int = 10, *, strategy: str = "equal_share", edges: PerModel | None = None
) -> pd.DataFrame:
    """Compute the expected calibration error and the Brier score decomposition, on the bands of `calibration`.

    Args:
        bands: The number of bands.
        strategy: `"equal_share"` for quantile bins, or `"equal_width"`.
        edges: Fixed edges between the bands instead; or a dict of them by model.

    Returns:
        One row per model and segment, with `ece`, `max_calibration_error`, `brier`, `brier_reliability`,
        `brier_resolution`, `brier_uncertainty`, `brier_within_bands`, `predicted_over_observed`, `normalized_entropy`
        and error bounds.

    Example:
        >>> result.calibration_summary(2)["ece"].tolist()
        [0.15625]
    """
    if isinstance(edges, Mapping):
        return compute_per_model(evaluation, edges, lambda model: calibration_summary(evaluation, edges=edges[model]))
    sums, band_count = _compute_band_sums(evaluation, bands, strategy, edges)
    group_indices = sums["group"][::band_count]
    band_rates = reliability.add_calibration_tests(sums, 0.95)  # the level only affects intervals, which are unused
    summary = reliability.compute_calibration_errors(band_rates, len(group_indices), sums.get("residual_error"))
    summary["group"] = group_indices
    for metric in ("brier", "predicted_over_observed", "normalized_entropy"):
        summary[metric] = evaluation.metrics[metric][group_indices]
    between_bands = summary["brier_reliability"] - summary["brier_resolution"] + summary["brier_uncertainty"]
    return evaluation.to_frame(summary | {"brier_within_bands": summary["brier"] - between_bands})


@mask_when_unlabelled
def grades(
    evaluation: Evaluation,
    edges: PerModel,
    *,
    names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    pds: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    level: float | None = None,
) -> pd.DataFrame:
    """Backtest rating grades: fixed score bands with exact counts and the Jeffreys test of each band's probability.

    An edge inside a histogram bin scans the input again. Each of `edges`, `names` and `pds` may be a dict by model.

    Args:
        edges: The scores between the grades, in ascending or descending order.
        names: The grades' names, in the order of `edges`.
        pds: The grades' stated probabilities, in the order of `edges`. Defaults to the mean score of each grade.
        level: The confidence level. Defaults to the evaluation's.

    Returns:
        One row per model, segment and grade, lowest scores first, with the columns of `calibration`, `note` and, with
        `names`, `grade`.

    Example:
        >>> result.grades([0.6, 0.3], names=["C", "B", "A"])[["grade", "rows"]].values.tolist()
        [['A', 1.0], ['B', 2.0], ['C', 1.0]]
    """
    confidence_level = resolve_level(evaluation, level)
    arguments = {"edges": edges, "names": names, "pds": pds}
    per_model_argument = next((value for value in arguments.values() if isinstance(value, Mapping)), None)
    if per_model_argument is None:
        return _compute_grades(evaluation, confidence_level, None, **arguments)

    def compute_model_grades(model: str) -> pd.DataFrame:
        model_arguments = {
            name: value.get(model) if isinstance(value, Mapping) else value for name, value in arguments.items()
        }
        return _compute_grades(evaluation, confidence_level, model, **model_arguments)

    return compute_per_model(evaluation, per_model_argument, compute_model_grades)


def _compute_grades(
    evaluation: Evaluation, level: float, only_model: str | None, *, edges: Any, names: Any, pds: Any
) -> pd.DataFrame:
    input_edges, sorted_edges = validate_numbers(edges, "edges"), validate_number_list(edges, "edges")
    if input_edges not in (sorted_edges, sorted_edges[::-1]):
        raise SparkEvalError(
            f"edges: expected strictly ascending or descending values, got {list(input_edges)}. Sort them, remove "
            "duplicates, and pass names and pds in the same order."
        )
    grade_count = len(sorted_edges) + 1
    for parameter_name, values in (("names", names), ("pds", pds)):
        if values is not None and len(to_tuple(values)) != grade_count:
            raise SparkEvalError(
                f"{parameter_name}: expected {grade_count} entries, since {len(sorted_edges)} edges make {grade_count} "
                f"grades, got {len(to_tuple(values))}. Pass one per grade."
            )
    ascending_order = slice(None, None, 1 if input_edges == sorted_edges else -1)
    stated_probabilities = None
    if pds is not None:
        probabilities = [validate_fraction(probability, "pds", inclusive=True) for probability in pds]
        stated_probabilities = np.array(probabilities)[ascending_order]

    sums = _sum_fixed_bands(split_at_thresholds(evaluation, sorted_edges), np.array(sorted_edges), (-np.inf, np.inf))
    sums = _replace_with_cluster_sums(evaluation, sums, grade_count)
    columns = reliability.add_calibration_tests(sums, level, stated_probabilities)
    if names is not None:
        grade_names = np.array(list(map(str, names)), dtype=object)[ascending_order]
        columns = {"grade": grade_names[columns["band"] - 1], **columns}
    return warn_out_of_range(evaluation, evaluation.to_frame(columns), sorted_edges, only_model)
