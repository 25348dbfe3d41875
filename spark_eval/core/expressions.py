"""A small column-expression interface, and its implementation on Arrow arrays.

A rule that must run both locally and in Spark is one function of an `Expressions` object: it gets `ARROW` with Arrow
arrays, or `backends.spark.expressions.SPARK` with Spark columns.

An operand after the first may be a Python scalar. NULL propagates as in SQL. A regular expression must mean the same in
RE2 and in Java, so it has no lookaround and no backreference. Arrow evaluates both branches of `where` for every row:
set an invalid input to NULL before an operation that would fail on it.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.errors import SparkEvalError

Expression = Any  # a pyarrow Array or a Spark Column
MAX_ERROR_VALUE_LENGTH = 80


class Expressions(Protocol):
    """The operations that both backends implement with the same semantics."""

    def is_null(self, column: Expression) -> Expression: ...

    def is_not_null(self, column: Expression) -> Expression: ...

    def is_nan(self, number: Expression) -> Expression:
        """Return false for NULL. Test for NaN before a comparison, because Spark orders NaN above every number."""

    def and_(self, *conditions: Expression) -> Expression: ...

    def or_(self, *conditions: Expression) -> Expression: ...

    def not_(self, condition: Expression) -> Expression: ...

    def equal(self, left: Expression, right: Expression) -> Expression: ...

    def not_equal(self, left: Expression, right: Expression) -> Expression: ...

    def less(self, left: Expression, right: Expression) -> Expression: ...

    def less_equal(self, left: Expression, right: Expression) -> Expression: ...

    def greater(self, left: Expression, right: Expression) -> Expression: ...

    def greater_equal(self, left: Expression, right: Expression) -> Expression: ...

    def is_in(self, column: Expression, values: Sequence[Any]) -> Expression:
        """Return false for NULL."""

    def add(self, left: Expression, right: Expression) -> Expression: ...

    def subtract(self, left: Expression, right: Expression) -> Expression: ...

    def multiply(self, left: Expression, right: Expression) -> Expression: ...

    def abs(self, number: Expression) -> Expression: ...

    def is_integral(self, number: Expression) -> Expression:
        """Return whether a finite float has no fractional part."""

    def where(self, condition: Expression, if_true: Expression, if_false: Expression = None) -> Expression:
        """Select by `condition`, where NULL counts as false."""

    def coalesce(self, *columns: Expression) -> Expression: ...

    def trim(self, text: Expression, characters: str) -> Expression: ...

    def lower(self, text: Expression) -> Expression: ...

    def substring(self, text: Expression, start: int, length: int) -> Expression:
        """Return `length` characters from the zero-based index `start`."""

    def pad_left(self, text: Expression, width: int, character: str) -> Expression:
        """Pad to `width` characters. Longer text is truncated to `width`."""

    def concat(self, *texts: Expression) -> Expression:
        """Concatenate; the first operand may be a scalar too."""

    def contains(self, text: Expression, substring: str) -> Expression: ...

    def matches(self, text: Expression, pattern: str) -> Expression:
        """Return whether `pattern` matches the entire text."""

    def contains_regex(self, text: Expression, pattern: str) -> Expression: ...

    def replace_regex(self, text: Expression, pattern: str, replacement: str) -> Expression:
        r"""Replace every match. `\1` to `\9` in `replacement` are groups, and other backslashes are not allowed."""

    def extract_regex(self, text: Expression, pattern: str, group: int) -> Expression:
        """Return group 1 to 9 of a match of the entire text: NULL without a match, "" for an unmatched group."""

    def cast(self, column: Expression, data_type: pa.DataType) -> Expression:
        """Cast values that are all valid in `data_type`. Floats are not formatted alike by the two backends."""

    def try_cast(self, text: Expression, data_type: pa.DataType) -> Expression:
        """Cast text to int64 or float64, with NULL for text that is not such a number."""

    def raise_if(
        self, is_invalid: Expression, offending_value: Expression, message: tuple[str, str], result: Expression
    ) -> Expression:
        """Return `result`, or raise `SparkEvalError` with an invalid row's value between the two parts of `message`.

        Spark raises only when the returned column is evaluated.
        """

    def raise_if_null(
        self, result: Expression, is_required: Expression, offending_value: Expression, message: tuple[str, str]
    ) -> Expression:
        """Apply `raise_if` where `result` is NULL and `is_required`. Spark then evaluates `result` only once."""

    def may_be_true(self, condition: Expression) -> bool:
        """Return False only if `condition` is known to hold for no row, so that a rule can skip a costly branch."""

    def map_distinct(self, column: Expression, function: Callable[[Expression], Expression]) -> Expression:
        """Return `function(column)`, which a backend may compute once per distinct value."""


NUMBER_PATTERN = r"(?i:[-+]?(?:(?:[0-9]+[.]?[0-9]*|[.][0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity))"


def make_anchored_pattern(pattern: str) -> str:
    """Anchor at both ends. Java's `$` would also match before a final line break."""
    return rf"\A(?:{pattern})\z"


class ArrowExpressions:
    """`Expressions` on Arrow arrays, evaluated eagerly."""

    def is_null(self, column: Expression) -> Expression:
        return pc.is_null(column)

    def is_not_null(self, column: Expression) -> Expression:
        return pc.is_valid(column)

    def is_nan(self, number: Expression) -> Expression:
        return pc.is_nan(number).fill_null(False)

    def and_(self, *conditions: Expression) -> Expression:
        first_condition, *other_conditions = conditions
        return pc.and_kleene(first_condition, self.and_(*other_conditions)) if other_conditions else first_condition

    def or_(self, *conditions: Expression) -> Expression:
        first_condition, *other_conditions = conditions
        return pc.or_kleene(first_condition, self.or_(*other_conditions)) if other_conditions else first_condition

    def not_(self, condition: Expression) -> Expression:
        return pc.invert(condition)

    def equal(self, left: Expression, right: Expression) -> Expression:
        return pc.equal(left, right)

    def not_equal(self, left: Expression, right: Expression) -> Expression:
        return pc.not_equal(left, right)

    def less(self, left: Expression, right: Expression) -> Expression:
        return pc.less(left, right)

    def less_equal(self, left: Expression, right: Expression) -> Expression:
        return pc.less_equal(left, right)

    def greater(self, left: Expression, right: Expression) -> Expression:
        return pc.greater(left, right)

    def greater_equal(self, left: Expression, right: Expression) -> Expression:
        return pc.greater_equal(left, right)

    def is_in(self, column: Expression, values: Sequence[Any]) -> Expression:
        return pc.is_in(column, pa.array(values, column.type))

    def add(self, left: Expression, right: Expression) -> Expression:
        return pc.add(left, right)

    def subtract(self, left: Expression, right: Expression) -> Expression:
        return pc.subtract(left, right)

    def multiply(self, left: Expression, right: Expression) -> Expression:
        return pc.multiply(left, right)

    def abs(self, number: Expression) -> Expression:
        return pc.abs(number)

    def is_integral(self, number: Expression) -> Expression:
        return pc.equal(number, pc.floor(number))

    def where(self, condition: Expression, if_true: Expression, if_false: Expression = None) -> Expression:
        return pc.if_else(condition.fill_null(False), if_true, if_false)

    def coalesce(self, *columns: Expression) -> Expression:
        return pc.coalesce(*columns)

    def trim(self, text: Expression, characters: str) -> Expression:
        return pc.utf8_trim(text, characters)

    def lower(self, text: Expression) -> Expression:
        return pc.utf8_lower(text)

    def substring(self, text: Expression, start: int, length: int) -> Expression:
        return pc.utf8_slice_codeunits(text, start, start + length)

    def pad_left(self, text: Expression, width: int, character: str) -> Expression:
        return self.substring(pc.utf8_lpad(text, width, character), 0, width)

    def concat(self, *texts: Expression) -> Expression:
        return pc.binary_join_element_wise(*texts, "")

    def contains(self, text: Expression, substring: str) -> Expression:
        return pc.match_substring(text, substring)

    def matches(self, text: Expression, pattern: str) -> Expression:
        return pc.match_substring_regex(text, make_anchored_pattern(pattern))

    def contains_regex(self, text: Expression, pattern: str) -> Expression:
        return pc.match_substring_regex(text, pattern)

    def replace_regex(self, text: Expression, pattern: str, replacement: str) -> Expression:
        return pc.replace_substring_regex(text, pattern, replacement)

    def extract_regex(self, text: Expression, pattern: str, group: int) -> Expression:
        matching_text = self.where(self.matches(text, pattern), text)
        return pc.replace_substring_regex(
            matching_text, make_anchored_pattern(pattern), rf"\{group}", max_replacements=1
        )

    def cast(self, column: Expression, data_type: pa.DataType) -> Expression:
        return column.cast(data_type, safe=False)

    def try_cast(self, text: Expression, data_type: pa.DataType) -> Expression:
        if pa.types.is_floating(data_type):
            return self.where(self.matches(text, NUMBER_PATTERN), text).cast(data_type)
        integers = self.where(self.matches(text, "[-+]?0*[0-9]{1,19}"), text).cast(pa.decimal128(38, 0))
        min_int64, max_int64 = (pa.scalar(limit, integers.type) for limit in (-(2**63), 2**63 - 1))
        is_in_range = self.and_(self.greater_equal(integers, min_int64), self.less_equal(integers, max_int64))
        return self.where(is_in_range, integers).cast(data_type)

    def raise_if(
        self, is_invalid: Expression, offending_value: Expression, message: tuple[str, str], result: Expression
    ) -> Expression:
        if self.may_be_true(is_invalid):
            value_text = str(offending_value.filter(is_invalid)[0].as_py())[:MAX_ERROR_VALUE_LENGTH]
            raise SparkEvalError(f"{message[0]}{value_text}{message[1]}")
        return result

    def raise_if_null(
        self, result: Expression, is_required: Expression, offending_value: Expression, message: tuple[str, str]
    ) -> Expression:
        return self.raise_if(self.and_(is_required, self.is_null(result)), offending_value, message, result)

    def may_be_true(self, condition: Expression) -> bool:
        return bool(pc.any(condition).as_py())

    def map_distinct(self, column: Expression, function: Callable[[Expression], Expression]) -> Expression:
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        return function(encoded.dictionary).take(encoded.indices)


ARROW: Expressions = ArrowExpressions()
