"""The coverage of a pooled evaluation: the runs in which each model and breakdown was evaluated.

A model or breakdown that only some runs have describes other rows than the rest, so it cannot be compared with them.
"""

from collections.abc import Sequence

import numpy as np

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError

Breakdown = tuple[str, ...]  # the segment columns; () is the total


def _get_part_mask(evaluation: Evaluation, model: str, breakdown: Breakdown) -> tuple[bool, ...]:
    """Return, for each pooled part, whether it has this model and breakdown."""
    return tuple(model in part.models and breakdown in part.breakdowns for part in evaluation.pooled_settings)


def _describe_gap(evaluation: Evaluation, model: str, breakdown: Breakdown) -> str | None:
    if not all(_get_part_mask(evaluation, model, ())):
        return f'model "{model}" is in only some of the pooled runs'
    if not all(_get_part_mask(evaluation, model, breakdown)):
        return f'breakdown "{", ".join(breakdown)}" is in only some of the pooled runs'
    return None


def describe_partial_coverage(evaluation: Evaluation) -> Array:
    """Return, for each row of `evaluation.groups`, why it does not cover all pooled runs, or None if it does."""
    reasons = np.full(evaluation.groups.num_rows, None, dtype=object)
    if not evaluation.pooled_settings:
        return reasons
    breakdown_indices = evaluation.groups["breakdown"].to_numpy()
    group_models = evaluation.group_models
    for model in evaluation.settings.models:
        for index, breakdown in enumerate(evaluation.settings.breakdowns):
            if reason := _describe_gap(evaluation, model, breakdown):
                reasons[(group_models == model) & (breakdown_indices == index)] = reason
    return reasons


def list_coverage_warnings(evaluation: Evaluation) -> list[str]:
    """Return one warning for each model or breakdown that only some pooled runs have."""
    reasons = dict.fromkeys(reason for reason in describe_partial_coverage(evaluation) if reason)
    return [f"The {reason}, so its metrics describe fewer rows and cannot be compared or gated." for reason in reasons]


def has_same_runs(evaluation: Evaluation, models: Sequence[str], breakdowns: Sequence[Breakdown] = ((),)) -> bool:
    """Return whether every pair of these models and breakdowns comes from the same pooled runs."""
    masks = {_get_part_mask(evaluation, model, breakdown) for model in models for breakdown in breakdowns}
    return len(masks) <= 1


def require_same_runs(
    evaluation: Evaluation, operation: str, models: Sequence[str], breakdowns: Sequence[Breakdown] = ((),)
) -> None:
    """Raise `SparkEvalError`, naming `operation`, unless `has_same_runs`."""
    if has_same_runs(evaluation, models, breakdowns):
        return
    gaps = (_describe_gap(evaluation, model, breakdown) for model in models for breakdown in breakdowns)
    reasons = " and ".join(dict.fromkeys(gap for gap in gaps if gap))
    raise SparkEvalError(
        f"{operation}: expected metrics from the same runs, but the {reasons}. "
        "Pool only the periods that have it, or evaluate the other periods again with it."
    )
