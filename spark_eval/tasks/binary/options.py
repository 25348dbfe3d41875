"""The options of a binary evaluation."""

from typing import Any

from spark_eval.core import limits
from spark_eval.core.options import Option, make_column_option, select_options, validate_label, validate_labels
from spark_eval.core.validation import normalize_per_model_numbers, validate_fraction


def _validate_sampling_rate(value: Any, parameter_name: str) -> float | None:
    return None if value == 1 else validate_fraction(value, parameter_name)


def _validate_thresholds(values: Any, parameter_name: str) -> tuple[float, ...]:
    thresholds = normalize_per_model_numbers(values, parameter_name)
    limits.check_limit(len(thresholds), limits.MAX_THRESHOLDS, parameter_name, "Use curve(), which needs no scan.")
    return thresholds


OPTIONS = {
    **select_options("label", "score"),
    "positive": Option(
        "the positive label, unless the labels are 0/1, true/false, yes/no or Y/N",
        validate_label,
        str,
        {"--positive": {"metavar": "V"}},
    ),
    "negative": Option(
        'the negative label(s), or "rest"; rows with other values are excluded and counted',
        validate_labels,
        list[str],
        {"--negative": {"metavar": "V", "action": "append"}},
    ),
    **select_options("lower_is_positive", "weight", "weight_kind"),
    "trials": make_column_option(
        "for aggregated rows, their number of trials; the label is then the rate or the count of positives", "--trials"
    ),
    "amount": make_column_option(
        "the value of each positive, such as a payment's amount; gains and thresholds then report the amount captured",
        "--amount",
    ),
    "negative_sampling_rate": Option(
        "the fraction of the negatives that the table kept; all metrics are then those of the full population",
        _validate_sampling_rate,
        float,
        {"--negative-sampling-rate": {"type": float, "metavar": "R"}},
    ),
    "cluster": make_column_option("a column, such as the user, whose rows are not independent", "--cluster"),
    **select_options("by"),
    "thresholds": Option(
        "thresholds known in advance, for all models or per model, counted in the same scan",
        _validate_thresholds,
        list[float] | float | dict[str, list[float] | float],
        {},
    ),
    **select_options("tolerance", "level", "engine"),
}
