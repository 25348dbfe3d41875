"""Argument handling that the table functions share."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core import limits
from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.thresholds import round_edges_down
from spark_eval.core.validation import normalize_numbers, validate_fraction, validate_integer
from spark_eval.metrics.unlabelled import mask_label_columns

Numbers = float | Sequence[float]
PerModel = Numbers | Mapping[str, Numbers]
TableFunction = TypeVar("TableFunction", bound=Callable[..., pd.DataFrame])


def mask_when_unlabelled(function: TableFunction) -> TableFunction:
    """Decorate a table function so that its label-dependent columns are null if the evaluation has no labels."""

    @functools.wraps(function)
    def compute_table(evaluation: Evaluation, /, *args: Any, **kwargs: Any) -> pd.DataFrame:
        frame = function(evaluation, *args, **kwargs)
        if evaluation.has_labels:
            return frame
        key_count = 2 + len(evaluation.settings.segment_columns) if "segment" in frame else 0
        return mask_label_columns(frame, list(frame.columns[:key_count]))

    return cast(TableFunction, compute_table)


def validate_number_list(values: Any, parameter_name: str) -> tuple[float, ...]:
    """Return one number or several as a non-empty sorted tuple without duplicates."""
    numbers = normalize_numbers(values, parameter_name)
    validate_integer(len(numbers), f"The number of {parameter_name}", 1, limits.MAX_THRESHOLDS)
    return numbers


def make_equal_depths(bands: Any) -> Array:
    """Return the depth at the end of each of `bands` quantile bands."""
    return np.arange(1, validate_integer(bands, "bands", 1, limits.MAX_BANDS) + 1) / bands


def validate_depths(values: Any, parameter_name: str = "depths") -> Array:
    """Return `values` as sorted fractions in (0, 1]."""
    depths = np.array(validate_number_list(values, parameter_name))
    if depths[0] <= 0 or depths[-1] > 1:
        invalid_depth = depths[0] if depths[0] <= 0 else depths[-1]
        raise SparkEvalError(
            f"{parameter_name}: expected fractions above 0 and at most 1, got {invalid_depth:g}. The top 5% is 0.05."
        )
    return depths


def resolve_level(evaluation: Evaluation, level: float | None) -> float:
    """Return the confidence `level`, or the evaluation's if it is None."""
    return evaluation.settings.level if level is None else validate_fraction(level, "level")


def compute_per_model(
    evaluation: Evaluation, arguments_by_model: Mapping[str, Any], compute_table: Callable[[str], pd.DataFrame]
) -> pd.DataFrame:
    """Call `compute_table` for each model of `arguments_by_model`, and concatenate that model's rows of each table."""
    if not arguments_by_model:
        raise SparkEvalError("Expected a dict of values by model, got an empty one. Specify at least one model.")
    models = sorted(arguments_by_model, key=evaluation.settings.get_model_index)
    tables = {model: compute_table(model) for model in models}
    return pd.concat([table[table["model"] == model] for model, table in tables.items()], ignore_index=True)


def find_thresholds_out_of_range(
    evaluation: Evaluation, thresholds: Sequence[float]
) -> dict[str, tuple[float, float, list[float]]]:
    """Return (minimum score, maximum score, the finite `thresholds` outside them) for each model that has any."""
    totals = evaluation.select_segment()
    bins = totals.bins
    if bins is None:
        return {}
    oriented_extremes = np.column_stack([bins.hi[bins.starts[:-1]], bins.lo[bins.starts[1:] - 1]])
    score_ranges = np.sort(oriented_extremes * bins.sign[:, None] + 0.0).tolist()
    models = evaluation.group_models[totals.in_memory_group_indices]
    values = np.asarray(thresholds, dtype=float)
    ranges_by_model = {}
    for model, (min_score, max_score) in zip(models, score_ranges, strict=True):
        # A threshold that equals an extreme score in the score's type is inside, even if it is not in float64.
        type_name = dict(evaluation.settings.score_types).get(model)
        rounded_up, rounded_down = -round_edges_down(-values, type_name), round_edges_down(values, type_name)
        is_inside = (rounded_up >= min_score) & (rounded_down <= max_score)
        if outside_thresholds := np.asarray(thresholds)[~is_inside & np.isfinite(thresholds)].tolist():
            ranges_by_model[model] = min_score, max_score, outside_thresholds
    return ranges_by_model
