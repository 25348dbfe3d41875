"""`core.expressions.Expressions` on Spark columns. Results do not depend on ANSI mode."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type

from spark_eval.backends.spark.errors import encode_task_error
from spark_eval.core.expressions import (
    MAX_ERROR_VALUE_LENGTH,
    NUMBER_PATTERN,
    Expression,
    Expressions,
    make_anchored_pattern,
)


def raise_error(prefix: str, value: Column, suffix: str = "") -> Column:
    """Return a column that fails with a message that `translate_spark_errors` turns into a `SparkEvalError`."""
    value_text = F.substring(value.cast("string"), 1, MAX_ERROR_VALUE_LENGTH)
    return F.raise_error(F.concat(F.lit(encode_task_error(prefix)), value_text, F.lit(suffix)))


class SparkExpressions:
    """`Expressions` on Spark columns, evaluated lazily. `F.lit` returns a column unchanged."""

    def is_null(self, column: Expression) -> Expression:
        return column.isNull()

    def is_not_null(self, column: Expression) -> Expression:
        return column.isNotNull()

    def is_nan(self, number: Expression) -> Expression:
        return F.isnan(number)

    def and_(self, *conditions: Expression) -> Expression:
        return reduce(operator.and_, conditions)

    def or_(self, *conditions: Expression) -> Expression:
        return reduce(operator.or_, conditions)

    def not_(self, condition: Expression) -> Expression:
        return ~condition

    def equal(self, left: Expression, right: Expression) -> Expression:
        return left == right

    def not_equal(self, left: Expression, right: Expression) -> Expression:
        return left != right

    def less(self, left: Expression, right: Expression) -> Expression:
        return left < right

    def less_equal(self, left: Expression, right: Expression) -> Expression:
        return left <= right

    def greater(self, left: Expression, right: Expression) -> Expression:
        return left > right

    def greater_equal(self, left: Expression, right: Expression) -> Expression:
        return left >= right

    def is_in(self, column: Expression, values: Sequence[Any]) -> Expression:
        return F.coalesce(column.isin(list(values)), F.lit(False))

    def add(self, left: Expression, right: Expression) -> Expression:
        return left + right

    def subtract(self, left: Expression, right: Expression) -> Expression:
        return left - right

    def multiply(self, left: Expression, right: Expression) -> Expression:
        return left * right

    def abs(self, number: Expression) -> Expression:
        return F.abs(number)

    def is_integral(self, number: Expression) -> Expression:
        return number == F.rint(number)

    def where(self, condition: Expression, if_true: Expression, if_false: Expression = None) -> Expression:
        return F.when(condition, if_true).otherwise(if_false)

    def coalesce(self, *columns: Expression) -> Expression:
        return F.coalesce(*map(F.lit, columns))

    def trim(self, text: Expression, characters: str) -> Expression:
        return F.btrim(text, F.lit(characters))

    def lower(self, text: Expression) -> Expression:
        return F.lower(text)

    def substring(self, text: Expression, start: int, length: int) -> Expression:
        return F.substring(text, start + 1, length)

    def pad_left(self, text: Expression, width: int, character: str) -> Expression:
        return F.lpad(text, width, character)

    def concat(self, *texts: Expression) -> Expression:
        return F.concat(*map(F.lit, texts))

    def contains(self, text: Expression, substring: str) -> Expression:
        return text.contains(substring)

    def matches(self, text: Expression, pattern: str) -> Expression:
        return text.rlike(make_anchored_pattern(pattern))

    def contains_regex(self, text: Expression, pattern: str) -> Expression:
        return text.rlike(pattern)

    def replace_regex(self, text: Expression, pattern: str, replacement: str) -> Expression:
        java_replacement = re.sub(r"\\([1-9])", r"$\1", replacement.replace("$", r"\$"))
        # Java would read a literal digit after a group reference as part of the group's number.
        java_replacement = re.sub(r"(?<!\\)(\$[1-9])(?=[0-9])", r"\1\\", java_replacement)
        return F.regexp_replace(text, pattern, java_replacement)

    def extract_regex(self, text: Expression, pattern: str, group: int) -> Expression:
        return F.when(self.matches(text, pattern), F.regexp_extract(text, make_anchored_pattern(pattern), group))

    def cast(self, column: Expression, data_type: pa.DataType) -> Expression:
        return column.cast(from_arrow_type(data_type, prefer_timestamp_ntz=True))

    def try_cast(self, text: Expression, data_type: pa.DataType) -> Expression:
        if pa.types.is_floating(data_type):
            return self.cast(F.when(self.matches(text, NUMBER_PATTERN), text), data_type)
        integers = F.when(self.matches(text, "[-+]?0*[0-9]{1,19}"), text).cast("decimal(38, 0)")
        return self.cast(F.when(integers.between(-(2**63), 2**63 - 1), integers), data_type)

    def raise_if(
        self, is_invalid: Expression, offending_value: Expression, message: tuple[str, str], result: Expression
    ) -> Expression:
        return F.when(is_invalid, raise_error(message[0], offending_value, message[1])).otherwise(result)

    def raise_if_null(
        self, result: Expression, is_required: Expression, offending_value: Expression, message: tuple[str, str]
    ) -> Expression:
        return F.coalesce(result, F.when(is_required, raise_error(message[0], offending_value, message[1])))

    def may_be_true(self, condition: Expression) -> bool:
        return True

    def map_distinct(self, column: Expression, function: Callable[[Expression], Expression]) -> Expression:
        return function(column)


SPARK: Expressions = SparkExpressions()
