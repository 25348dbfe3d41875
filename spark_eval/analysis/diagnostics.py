"""The warnings that follow from an evaluation's metrics and bins."""

from collections.abc import Iterator

import numpy as np

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.bins import Bins
from spark_eval.core.task_registry import get_task
from spark_eval.metrics.binary_metrics import MISSING_COUNT_COLUMNS

MIN_CONFIDENCE_ROWS = 30  # fewer scores often all lie above 0.5 by chance


def collect_warnings(evaluation: Evaluation) -> list[str]:
    """Return the warnings about each model's total: excluded rows, the task's own, and suspicious scores."""
    task, messages = get_task(evaluation.settings.task), list[str]()
    for group_index in evaluation.total_group_indices:
        messages += _iter_exclusion_warnings(evaluation, group_index)
        messages += task.collect_warnings(evaluation, group_index)
        if evaluation.has_labels and evaluation.metrics["rows"][group_index] and evaluation.bins is not None:
            messages += _iter_score_warnings(evaluation, group_index)
    return messages


def _iter_exclusion_warnings(evaluation: Evaluation, group_index: int) -> Iterator[str]:
    model = evaluation.groups["model"][group_index].as_py()
    metrics = {name: values[group_index] for name, values in evaluation.metrics.items()}
    if missing_count := metrics["rows_missing"]:
        counts_by_field = {name.removeprefix("rows_missing_"): metrics[name] for name in MISSING_COUNT_COLUMNS}
        counts_by_field["group"] = missing_count - sum(counts_by_field.values())
        reasons = ", ".join(f"{count:,} with no {field}" for field, count in counts_by_field.items() if count)
        yield f'"{model}": {missing_count:,} missing {"rows" if missing_count > 1 else "row"} left out ({reasons}).'
    if other_label_count := metrics["rows_other_label"]:
        yield f'"{model}": {other_label_count:,} rows left out, whose label is neither positive nor negative.'
    if metrics.get("positives_missing_amount", 0) > 0:
        yield f'"{model}": {metrics["positives_missing_amount"]:,.0f} positive(s) have no amount, and count as 0.'


def _iter_score_warnings(evaluation: Evaluation, group_index: int) -> Iterator[str]:
    model = evaluation.groups["model"][group_index].as_py()
    metrics = {name: values[group_index] for name, values in evaluation.metrics.items()}
    if not metrics["positives"] or not metrics["negatives"]:
        absent_class = "negatives" if metrics["positives"] else "positives"
        yield f'"{model}": there are no {absent_class}, so AUC, Gini and KS are undefined.'
    if metrics["auc"] + metrics["auc_error_bound"] < 0.5 - 1e-12:
        yield (
            f'"{model}": the AUC is {metrics["auc"]:.4g}, under 0.5; the mirrored model gives '
            f"{1 - metrics['auc']:.4g}. Check which label is positive, and lower_is_positive."
        )
    bins = evaluation.select_groups(np.array([group_index])).bins
    if bins is None:
        return
    if len(bins.lo) == 2 and not bins.has_multiple_scores.any():
        yield f'"{model}" has only two values, so it may be a predicted class. A score or probability says more.'
    if _is_likely_confidence(bins, metrics["rows"]):
        yield (
            f'"{model}" is never below 0.5 and does not match the rate of positives, {metrics["base_rate"]:.3g}. '
            "It may be the confidence in the predicted class, as PyCaret's Score and prediction_score are. Pass "
            "the probability of the positive class instead (in PyCaret, predict_model(..., raw_score=True))."
        )


def _is_likely_confidence(bins: Bins, row_count: int) -> bool:
    """Return whether one group's scores lie in [0.5, 1] and exceed the rate that they would predict as probabilities.

    A calibrated model of a frequent class, or one evaluated only above a threshold, has that range but the right mean.
    """
    sign, total_weight = bins.sign[0], bins.total_weight[0]
    min_score, max_score = sorted((bins.lo[-1] * sign, bins.hi[0] * sign))
    if row_count < MIN_CONFIDENCE_ROWS or not 0.5 <= min_score < max_score <= 1:
        return False
    mean_score = sign * bins.score_sum.sum() / total_weight
    class_rate = (bins.positives if sign > 0 else bins.negatives)[0] / total_weight
    standard_error = np.sqrt(class_rate * (1 - class_rate) / row_count)
    return bool(0 < class_rate < 1 and mean_score - class_rate > max(2 * standard_error, 0.01))
