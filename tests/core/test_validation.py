"""Argument validation: the canonical values, and error messages that name the parameter, constraint and value."""

import pytest

from spark_eval import SparkEvalError
from spark_eval.core import validation


@pytest.mark.parametrize(
    ("validate", "arguments", "message"),
    [
        (validation.validate_numbers, ([1, "2"], "edges"), "edges must be numbers, got '2'."),
        (validation.validate_fraction, (1, "level"), "level must be a number between 0 and 1 (exclusive), got 1."),
        (validation.validate_integer, (2.5, "bands", 1, 1000), "bands must be an integer from 1 to 1,000, got 2.5."),
        (validation.validate_choice, ("locl", "engine", ["local"]), 'engine cannot be "locl". Did you mean "local"?'),
        (validation.validate_column_names, (["a", 3], "by"), "by takes column names as non-empty strings, got 3."),
        (validation.validate_column_name, (["a", "b"], "label"), "label takes one column, got 2: ['a', 'b']."),
    ],
)
def test_validation_invalid_value_names_parameter_and_value(validate, arguments, message):
    with pytest.raises(SparkEvalError) as raised:
        validate(*arguments)
    assert str(raised.value) == message


def test_normalize_per_model_numbers_mapping_returns_sorted_union():
    assert validation.normalize_per_model_numbers({"a": [0.5, 0.1], "b": 0.5}, "thresholds") == (0.1, 0.5)


def test_split_at_commas_brackets_and_quotes_are_not_split():
    assert validation.split_at_commas("a, bands(b, [1, 2]), 'c,d'") == ["a", "bands(b, [1, 2])", "'c,d'"]
