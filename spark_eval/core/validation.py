"""Argument validation.

Each function returns the value in a canonical form, or raises a `SparkEvalError` that starts with `parameter_name`.
"""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from spark_eval.core.errors import SparkEvalError, format_suggestion


def to_tuple(value: Any) -> tuple[Any, ...]:
    """Convert a scalar or an iterable to a tuple. A string is a scalar, and None gives an empty tuple."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def validate_numbers(values: Any, parameter_name: str) -> tuple[float, ...]:
    """Return one or several numbers as floats, in their original order. NaN is rejected."""
    if isinstance(values, Mapping):
        raise SparkEvalError(f"{parameter_name} must be numbers, got a mapping. This call takes no values per model.")
    items = to_tuple(values)
    for value in items:
        if not isinstance(value, numbers.Number) or math.isnan(value):  # type: ignore[arg-type]
            raise SparkEvalError(f"{parameter_name} must be numbers, got {value!r}.")
    return tuple(float(value) + 0.0 for value in items)  # adding 0.0 turns -0.0 into 0.0


def normalize_numbers(values: Any, parameter_name: str) -> tuple[float, ...]:
    """Return the distinct numbers of `values` in ascending order."""
    return tuple(sorted(set(validate_numbers(values, parameter_name))))


def normalize_per_model_numbers(values: Any, parameter_name: str) -> tuple[float, ...]:
    """Apply `normalize_numbers`, to the numbers of all models if `values` maps model names to numbers."""
    if isinstance(values, Mapping):
        values = [number for model_values in values.values() for number in to_tuple(model_values)]
    return normalize_numbers(values, parameter_name)


def validate_fraction(value: Any, parameter_name: str, *, inclusive: bool = False) -> float:
    """Return `value` as a float in (0, 1), or in [0, 1] if `inclusive`."""
    if not isinstance(value, numbers.Real) or not (0 <= float(value) <= 1 if inclusive else 0 < float(value) < 1):
        endpoints = "inclusive" if inclusive else "exclusive"
        raise SparkEvalError(f"{parameter_name} must be a number between 0 and 1 ({endpoints}), got {value!r}.")
    return float(value)


def validate_integer(value: Any, parameter_name: str, minimum: int, maximum: int) -> int:
    """Return `value` as an int in [`minimum`, `maximum`]."""
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        raise SparkEvalError(f"{parameter_name} must be an integer from {minimum:,} to {maximum:,}, got {value!r}.")
    return int(value)


def validate_choice(value: Any, parameter_name: str, choices: Iterable[str]) -> str:
    """Return `value`, which must be one of `choices`. The error message suggests the closest ones."""
    if not isinstance(value, str) or value not in choices:
        raise SparkEvalError(f'{parameter_name} cannot be "{value}". {format_suggestion(str(value), choices)}')
    return value


def validate_column_names(values: Any, parameter_name: str) -> tuple[str, ...]:
    """Return the distinct names in `values`, which is None, a column name, or a list or tuple of column names."""
    if values is None:
        return ()
    # A Spark Column passes the `Iterable` check, so only lists and tuples are unpacked.
    names = values if isinstance(values, list | tuple) else [values]
    for name in names:
        if not isinstance(name, str) or not name:
            raise SparkEvalError(f"{parameter_name} takes column names as non-empty strings, got {name!r}.")
    return tuple(dict.fromkeys(names))


def validate_column_name(value: Any, parameter_name: str) -> str | None:
    """Return the single column name in `value`, or None if it has none."""
    names = validate_column_names(value, parameter_name)
    if len(names) > 1:
        raise SparkEvalError(f"{parameter_name} takes one column, got {len(names)}: {list(names)!r}.")
    return names[0] if names else None


def split_at_commas(text: str) -> list[str]:
    """Split `text` at the commas outside brackets and quotes, and strip each item."""
    items, bracket_depth, open_quote = [""], 0, ""
    for character in text:
        if open_quote or character in "'\"`":
            open_quote = "" if character == open_quote else open_quote or character
        else:
            bracket_depth += (character in "([{") - (character in ")]}")
        if character == "," and not bracket_depth and not open_quote:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]
