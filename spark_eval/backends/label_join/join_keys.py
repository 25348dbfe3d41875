"""Normalization of join keys, written once over the expression interface for both Arrow and Spark."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from spark_eval.core import time_parsing
from spark_eval.core.column_types import Categories
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.expressions import Expression
from spark_eval.core.key_normalization import normalize_join_key
from spark_eval.engine.prepare import casts

SAMPLED_KEY_COUNT = 1000
# Between two string keys, only these formats are times: others may be ids, and nanoseconds would be truncated.
# The parser ignores a word after an offset, so only UTC or a bracketed zone name may follow one.
_ZONE_PATTERN = r"(?:Z|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)(?: UTC|\[[-+\w/]+\])?|UTC|GMT|\[?\w+/[-+\w/]+\]?"
_TIME_KEY_PATTERN = rf"\d{{4}}-\d\d-\d\d(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d{{1,6}}0*)?)?(?: ?(?:{_ZONE_PATTERN}))?)?"


@dataclass(frozen=True)
class KeyPair:
    """One key column of the predictions and of the labels, in that order.

    The callables read the labels' key column, and are called only if both columns are strings.
    """

    name: str
    columns: Sequence[Expression]
    data_types: Sequence[pa.DataType]
    read_first_label_keys: Callable[[], Sequence[str]]  # up to SAMPLED_KEY_COUNT values that are not NULL
    infer_label_categories: Callable[[], Categories]


def normalize_key_pair(key: KeyPair, ops: time_parsing.TimeExpressions) -> list[Expression]:
    """Return both columns in a canonical form, in which equal keys compare equal and missing keys are NULL."""
    prediction_type, label_type = map(casts.normalize_type, key.data_types)
    key_arguments = list(zip(key.columns, (prediction_type, label_type), (label_type, prediction_type), strict=True))
    if prediction_type != label_type and (
        time_parsing.is_temporal(prediction_type) or time_parsing.is_temporal(label_type)
    ):
        return [_parse_time_key(column, data_type, key.name, ops) for column, data_type, _ in key_arguments]
    if prediction_type == label_type == pa.string():
        if any(re.fullmatch(_TIME_KEY_PATTERN, text) for text in key.read_first_label_keys()):
            return [ops.map_distinct(column, lambda text: _normalize_time_text(text, ops)) for column in key.columns]
        categories = key.infer_label_categories()
        return [normalize_join_key(*arguments, key.name, ops, categories) for arguments in key_arguments]
    are_numbers = casts.is_non_boolean_number(prediction_type) and casts.is_non_boolean_number(label_type)
    if not (prediction_type == label_type or are_numbers or pa.string() in (prediction_type, label_type)):
        raise SparkEvalError(
            f'Key column "{key.name}" is of type {prediction_type} in the predictions, but {label_type} in the labels. '
            "Cast both to one type."
        )
    return [normalize_join_key(*arguments, key.name, ops) for arguments in key_arguments]


def _parse_time_key(
    column: Expression, data_type: pa.DataType, name: str, ops: time_parsing.TimeExpressions
) -> Expression:
    """Return microseconds in UTC. A time with no zone is taken to be in UTC."""
    micros = time_parsing.parse_clock_micros(column, data_type, "UTC", ops)
    if time_parsing.is_temporal(data_type):
        return micros
    is_present = ops.not_(time_parsing.is_missing_time(column, data_type, ops))
    message = f'Key column "{name}" holds times in one table, but "', '" in the other. Write it as 2027-01-31 09:30:00.'
    return ops.bind_value(
        micros, lambda value: ops.raise_if(ops.and_(ops.is_null(value), is_present), column, message, value)
    )


def _normalize_time_text(text: Expression, ops: time_parsing.TimeExpressions) -> Expression:
    """Encode each time as "@" and its microseconds in UTC, and any other string as "=" and the string."""
    micros = time_parsing.parse_clock_micros(
        ops.where(ops.matches(text, _TIME_KEY_PATTERN), text), pa.string(), "UTC", ops
    )
    present_text = ops.where(ops.not_(time_parsing.is_missing_time(text, pa.string(), ops)), text)
    return ops.coalesce(ops.concat("@", ops.cast(micros, pa.string())), ops.concat("=", present_text))
