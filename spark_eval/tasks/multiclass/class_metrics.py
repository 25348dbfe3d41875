"""The multiclass metrics and their formulas. Arrays have the shape (groups, classes)."""

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio
from spark_eval.metrics.confusion import compute_f_beta
from spark_eval.metrics.metric_spec import NON_NEGATIVE_RANGE, SIGNED_UNIT_RANGE, Metric


def _make_maximized_metric(title: str, description: str, value_range: tuple[float, float] = (0.0, 1.0)) -> Metric:
    return Metric(title, direction="higher", value_range=value_range, description=description)


_ONE_VS_REST = "The AUC of each class against all the others"
_ONE_VS_ONE = "The AUC of each class against each other one"
_MACRO_AVERAGE, _WEIGHTED_AVERAGE = "averaged with all classes alike.", "averaged by the size of the classes."
_BOUNDED_METRICS = {
    "auc_ovr_macro": ("AUC, one-vs-rest", f"{_ONE_VS_REST}, {_MACRO_AVERAGE}"),
    "auc_ovr_weighted": ("AUC, one-vs-rest, weighted", f"{_ONE_VS_REST}, {_WEIGHTED_AVERAGE}"),
    "auc_ovr_micro": ("AUC, micro", "The chance that a true class's score outranks a false class's, over all rows."),
    "auc_ovo_macro": ("AUC, one-vs-one", f"{_ONE_VS_ONE}, {_MACRO_AVERAGE}"),
    "auc_ovo_weighted": ("AUC, one-vs-one, weighted", f"{_ONE_VS_ONE}, {_WEIGHTED_AVERAGE}"),
    "average_precision_macro": ("Average precision, macro", f"Each class's average precision, {_MACRO_AVERAGE}"),
}
_RATES = {
    "precision": "The share of a class's predictions that are right",
    "recall": "The share of a class that is found",
    "f1": "The harmonic mean of a class's precision and recall",
}
METRICS = {
    "accuracy": _make_maximized_metric("Accuracy", "The share of the rows whose predicted class is the true one."),
    "balanced_accuracy": _make_maximized_metric("Balanced accuracy", f"{_RATES['recall']}, {_MACRO_AVERAGE}"),
    "log_loss": Metric(
        "Log loss",
        direction="lower",
        value_range=NON_NEGATIVE_RANGE,
        description="The mean surprise at what happened. Lower is better.",
    ),
    "brier": Metric(
        "Brier score",
        direction="lower",
        value_range=(0.0, 2.0),
        description="The probabilities' squared error. Lower is better.",
    ),
    "mcc": _make_maximized_metric(
        "MCC", "The correlation of predicted and true classes: 0 is chance, and 1 is perfect.", SIGNED_UNIT_RANGE
    ),
    "kappa": _make_maximized_metric(
        "Cohen's kappa", "The accuracy beyond that of chance: 0 is chance, and 1 is perfect.", SIGNED_UNIT_RANGE
    ),
    **{
        name: Metric(title, None, f"{name}_error_bound", direction="higher", description=description)
        for name, (title, description) in _BOUNDED_METRICS.items()
    },
    **{
        f"{rate}_{average}": _make_maximized_metric(
            f"{rate.capitalize()}, {average}", f"{description}, {averaging_text}"
        )
        for average, averaging_text in (("macro", _MACRO_AVERAGE), ("weighted", _WEIGHTED_AVERAGE))
        for rate, description in _RATES.items()
    },
    "ece": Metric(
        "ECE", direction="lower", description="How far the confidence in the top class is from its hit rate."
    ),
}
BOUND_COLUMNS = tuple(f"{name}_error_bound" for name in _BOUNDED_METRICS)


def compute_class_rates(correct: Array, actual: Array, predicted: Array) -> Columns:
    """Compute each class's rates from the weights of its `correct`, its `actual` and its `predicted` rows."""
    return {
        "precision": compute_ratio(correct, predicted),
        "recall": compute_ratio(correct, actual),
        "f1": compute_f_beta(correct, predicted - correct, actual, 1.0),
        "fpr": compute_ratio(predicted - correct, actual.sum(axis=1, keepdims=True) - actual),
    }


def compute_weighted_average(values: Array, weights: Array) -> Array:
    """Average each row of `values`, ignoring NaN."""
    weights = weights * ~np.isnan(values)
    return compute_ratio((np.nan_to_num(values) * weights).sum(axis=1), weights.sum(axis=1))


def compute_confusion_metrics(correct: Array, actual: Array, predicted: Array) -> Columns:
    """Compute each group's metrics of the confusion matrix, from the arguments of `compute_class_rates`.

    As in scikit-learn, an average includes each class that occurs or is predicted, with 0 for an undefined rate.
    """
    rates = compute_class_rates(correct, actual, predicted)
    total = actual.sum(axis=1, keepdims=True)
    actual_fractions = compute_ratio(actual, total)
    predicted_fractions = compute_ratio(predicted, predicted.sum(axis=1, keepdims=True))
    accuracy = np.minimum(compute_ratio(correct.sum(axis=1), total[:, 0]), 1)
    chance_agreement = (actual_fractions * predicted_fractions).sum(axis=1)
    variances = [(fractions * (1 - fractions)).sum(axis=1) for fractions in (actual_fractions, predicted_fractions)]
    return {
        "accuracy": accuracy,
        "balanced_accuracy": compute_weighted_average(rates["recall"], actual > 0),
        "mcc": compute_ratio(accuracy - chance_agreement, np.sqrt(variances[0] * variances[1])),
        "kappa": compute_ratio(accuracy - chance_agreement, 1 - chance_agreement),
        **{
            f"{rate}_{name}": compute_weighted_average(np.nan_to_num(rates[rate]), weights)
            for name, weights in (("macro", actual + predicted > 0), ("weighted", actual))
            for rate in _RATES
        },
    }
