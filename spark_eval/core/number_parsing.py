"""Number parsing for Arrow and Spark: decimal and scientific notation, percentages and currency amounts."""

import pyarrow as pa

from spark_eval.core.column_lookup import WHITESPACE
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.expressions import ARROW, NUMBER_PATTERN, Expression, Expressions
from spark_eval.core.missing_values import MISSING_TOKENS

CURRENCY_PATTERN = "(?:(?i:us|ca|au|nz|hk|[acsr])?[$]|[€£¥₹₩₽₺₪₫₱₦฿])"
_OPTIONAL_WHITESPACE = f"[{WHITESPACE}]*"
_DECIMAL = "(?:[0-9]+[.]?[0-9]*|[.][0-9]+)"
_PERCENTAGE = f"[-+]?{_DECIMAL}{_OPTIONAL_WHITESPACE}%"


def _build_amount_pattern(digits: str) -> str:
    """Match `digits` with a currency sign before or after them."""
    sign_first = (
        f"(?:[-+]?{CURRENCY_PATTERN}{_OPTIONAL_WHITESPACE}|{CURRENCY_PATTERN}{_OPTIONAL_WHITESPACE}-)(?:{digits})"
    )
    sign_last = f"[-+]?(?:{digits}){_OPTIONAL_WHITESPACE}{CURRENCY_PATTERN}"
    amount = f"{sign_first}|{sign_last}"
    return f"(?:{amount}|[(](?:{amount})[)])"  # accountants write a negative amount in parentheses


_COMMA_GROUPS = "[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}"
_POINT_AMOUNT = _build_amount_pattern(f"{_DECIMAL}|{_COMMA_GROUPS}(?:[.][0-9]+)?")
_COMMA_AMOUNT = _build_amount_pattern("(?:[0-9]+|[1-9][0-9]{0,2}(?:[. \u00a0\u202f][0-9]{3})+)(?:,[0-9]{1,2})?")
# "1.234 €" may be 1234 or 1.234. These signs, written first, belong to locales with a decimal point.
_AMBIGUOUS_AMOUNT = _build_amount_pattern("[1-9][0-9]{0,2}[.,][0-9]{3}")
_IMPLIES_DECIMAL_POINT = r"\A[-+(]*(?:[a-qs-z]*[$]|[£¥₹₩₪₱₦฿])"
# Everything that `parse_numbers` reads, and the ambiguous amounts, which it reports.
FORMATTED_NUMBER_PATTERN = (
    f"{_OPTIONAL_WHITESPACE}(?:{NUMBER_PATTERN}|{_PERCENTAGE}|{_POINT_AMOUNT}|{_COMMA_AMOUNT}){_OPTIONAL_WHITESPACE}"
)


def parse_numbers(text: Expression, ops: Expressions, column_description: str) -> Expression:
    """Return float64, with NULL for a missing-value token. Any other text that is not a number is an error.

    `column_description` starts the error message, as in `Score column "p"`.
    """
    lower_text = ops.lower(ops.trim(text, WHITESPACE))
    is_present = ops.and_(ops.is_not_null(text), ops.not_(ops.is_in(lower_text, MISSING_TOKENS)))
    numbers = ops.try_cast(lower_text, pa.float64())
    if not ops.may_be_true(ops.and_(is_present, ops.is_null(numbers))):
        return numbers
    # As an exponent, the percent sign makes 12.5% exactly 0.125.
    percentages = ops.try_cast(ops.replace_regex(lower_text, f"{_OPTIONAL_WHITESPACE}%$", "e-2"), pa.float64())
    numbers = ops.coalesce(numbers, percentages)
    if ops.may_be_true(ops.and_(is_present, ops.is_null(numbers))):
        numbers = ops.coalesce(numbers, _parse_amounts(lower_text, ops))
    message = (
        f'{column_description} holds "',
        '", which is not a number. Correct those rows, or leave the cell empty if the value is missing. '
        "A file with decimal commas needs --option decimal=, instead.",
    )
    return ops.raise_if_null(numbers, is_present, text, message)


def _parse_amounts(lower_text: Expression, ops: Expressions) -> Expression:
    """Return the amounts that have a currency sign, and NULL for any other text."""
    is_unambiguous = ops.or_(
        ops.not_(ops.matches(lower_text, _AMBIGUOUS_AMOUNT)), ops.contains_regex(lower_text, _IMPLIES_DECIMAL_POINT)
    )
    point_digits = ops.replace_regex(lower_text, "[^0-9.]", "")
    comma_digits = ops.replace_regex(ops.replace_regex(lower_text, "[^0-9,]", ""), ",", ".")
    digits = ops.where(
        ops.matches(lower_text, _POINT_AMOUNT),
        point_digits,
        ops.where(ops.matches(lower_text, _COMMA_AMOUNT), comma_digits),
    )
    magnitude = ops.cast(ops.where(is_unambiguous, digits), pa.float64())
    return ops.multiply(magnitude, ops.where(ops.contains_regex(lower_text, "[-(]"), -1.0, 1.0))


def require_single_currency(texts: pa.Array, column_description: str) -> None:
    """Raise if the amounts in `texts` have different currency signs, since they cannot be summed."""
    amounts = texts.filter(ARROW.contains_regex(texts, CURRENCY_PATTERN))
    signs = ARROW.extract_regex(amounts, f"(?s).*?({CURRENCY_PATTERN}).*", 1).unique().to_pylist()
    if len(signs) > 1:
        raise SparkEvalError(
            f"{column_description} holds amounts in {signs[0]} and in {signs[1]}. Convert them to one currency."
        )
