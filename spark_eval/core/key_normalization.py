"""The canonical form of a key: a segment, group, cluster, class, label or join key.

Numbers are compared by value, so 1, 1.0 and 1e+00 are one key. Text is compared exactly, so 007 is not 7. NaN, empty
text and the column's missing-value tokens are NULL.
"""

import decimal
import math
import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import column_types
from spark_eval.core.column_lookup import WHITESPACE
from spark_eval.core.column_types import Categories
from spark_eval.core.expressions import ARROW, NUMBER_PATTERN, Expression, Expressions, make_anchored_pattern
from spark_eval.core.missing_values import TEXT_MISSING_TOKENS, is_missing_token

_ONLY_TEXT = frozenset({column_types.TEXT})


def normalize_unicode(text: str) -> str:
    """Return `text` in Unicode normal form C, so that composed and decomposed characters compare equal."""
    return unicodedata.normalize("NFC", text)


def format_key(value: object) -> str:
    """Return the canonical text of a typed key: `true` for True, and `1` for 1, 1.0 and Decimal("1.00")."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value + 0.0).removesuffix(".0")
    if isinstance(value, decimal.Decimal):
        return re.sub(r"\.0*$|(\.[0-9]*[1-9])0+$", r"\1", f"{value:f}")
    return str(value)


def normalize_label(value: object, is_text: bool) -> str | float:
    """Return the canonical form of a raw label: a number, or lowercase text, which is empty for NULL and NaN.

    Unless `is_text`, booleans are 1 and 0.
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    text = normalize_unicode(str(value).strip(WHITESPACE).lower())
    with_decimal_point = text.replace(",", ".")
    if "inf" not in text and re.fullmatch(NUMBER_PATTERN, with_decimal_point):
        return float(with_decimal_point) + 0.0
    return text if is_text else {"true": 1.0, "false": 0.0}.get(text, text)


def nullify_missing_keys(text: Expression, categories: Categories, ops: Expressions) -> Expression:
    """Set the missing values of a text column to NULL. `categories` are those of the entire column."""
    if column_types.should_nullify_tokens(categories):
        is_missing = is_missing_token(text, ops)
    else:
        is_missing = ops.is_in(text, TEXT_MISSING_TOKENS)
    return ops.where(ops.not_(is_missing), text) if ops.may_be_true(is_missing) else text


def normalize_text_keys(texts: pa.Array, categories: Categories, key_type: pa.DataType) -> pa.Array:
    """Convert the text of a column with these `categories` to `key_type`, which is string or `get_key_type`."""
    # Columns of ids have many distinct values, so cheap tests rule out missing values first.
    if column_types.should_nullify_tokens(categories):
        may_be_missing = pc.invert(pc.ascii_is_decimal(texts))
    else:
        may_be_missing = pc.less_equal(pc.binary_length(texts), max(map(len, TEXT_MISSING_TOKENS)))
    if ARROW.may_be_true(may_be_missing):
        texts = nullify_missing_keys(texts, categories, ARROW)
    if not pa.types.is_string(key_type):
        return texts.cast(key_type)
    if pc.all(pc.string_is_ascii(texts)).as_py() is False:
        return pa.array([text and normalize_unicode(text) for text in texts.to_pylist()], key_type)
    return texts


def normalize_keys_to_type(texts: pa.Array, other_type: pa.DataType) -> pa.Array:
    """Format the keys of a text column like another table's column of `other_type`, for comparison with it.

    Against numbers, `1.0` becomes `1`; against booleans, `TRUE` becomes `true`. Against either, tokens become NULL.
    """
    if pa.types.is_boolean(other_type):
        typed_categories, value_type = [column_types.BOOLEAN], pa.bool_()
    elif _is_number(other_type):
        typed_categories, value_type = [column_types.FLOAT], pa.float64()
    else:
        return texts
    is_typed = ARROW.is_in(column_types.categorize_values(texts, ARROW), typed_categories)
    typed_values = ARROW.where(is_typed, texts).cast(value_type).to_pylist()
    normalized = pa.array([None if value is None else format_key(value) for value in typed_values], pa.string())
    return ARROW.where(ARROW.not_(is_missing_token(texts, ARROW)), pc.coalesce(normalized, texts))


def extract_integers(keys: pa.Array) -> pa.Array:
    """Return int64: the keys that are integers, whether as floats, decimals or text, and NULL for the others."""
    if pa.types.is_floating(keys.type):
        keys = ARROW.where(pc.and_(ARROW.is_integral(keys), pc.less(pc.abs(keys), 2.0**53)), keys)
    elif pa.types.is_string(keys.type) or pa.types.is_decimal(keys.type):
        texts = keys.cast(pa.string())
        if not ARROW.may_be_true(pc.or_(pc.ascii_is_decimal(texts), pc.starts_with(texts, "-"))):
            return pa.nulls(len(keys), pa.int64())
        keys = ARROW.where(ARROW.matches(texts, "0|-?[1-9][0-9]{0,17}"), texts)
    elif not pa.types.is_integer(keys.type):
        keys = pa.nulls(len(keys))
    return keys.cast(pa.int64(), safe=False)


def _is_number(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type))


def normalize_join_key(
    column: Expression,
    data_type: pa.DataType,
    other_type: pa.DataType,
    column_name: str,
    ops: Expressions,
    categories: Categories = _ONLY_TEXT,
) -> Expression:
    """Return one side's join key in the form in which it is compared with a key of `other_type`.

    Two numeric keys stay numbers, with floats as float64. If either side is text, both become text, since a float64
    would confuse long ids. `categories` matter only between two text keys: they are those of either entire column.
    """
    is_text, is_other_text = pa.types.is_string(data_type), pa.types.is_string(other_type)
    if pa.types.is_floating(data_type):
        numbers = ops.cast(ops.where(ops.not_(ops.is_nan(column)), column), pa.float64())
        key = _format_floats(numbers, ops) if is_other_text else numbers
        return _validate_float_key(key, numbers, data_type, column_name, ops)
    if not is_text and not is_other_text:
        return column
    text = ops.cast(column, pa.string())
    if not is_text and not pa.types.is_decimal(data_type):
        return text
    if not (is_text and is_other_text):
        return _normalize_against_typed_key(text, other_type if is_text else data_type, column_name, ops)
    text = nullify_missing_keys(text, categories, ops)
    if column_types.get_value_type(categories) == pa.bool_():
        return ops.lower(text)
    # pandas holds ids with a missing value as floats and writes 7 as 7.0; R writes 100000 as 1e+05.
    starts_as_number = ops.is_in(ops.substring(text, 0, 1), list("-0123456789"))  # far faster than the patterns
    if not ops.may_be_true(starts_as_number):
        return text
    may_change = ops.and_(starts_as_number, ops.or_(ops.contains(text, "."), ops.contains(text, "+")))
    if not ops.may_be_true(may_change):
        return text
    expanded_floats = _expand_floats(text, column_types.SCIENTIFIC_PATTERN, column_name, ops)
    without_zero_fraction = ops.replace_regex(text, r"\A(-?[0-9]+)[.]0\z", r"\1")
    return ops.where(may_change, ops.coalesce(expanded_floats, without_zero_fraction), text)


def _normalize_against_typed_key(
    text: Expression, key_type: pa.DataType, column_name: str, ops: Expressions
) -> Expression:
    """Format `text` like values of `key_type`. Against a number, leading zeros are removed."""
    if not _is_number(key_type):
        present_text = ops.where(ops.not_(is_missing_token(text, ops)), text)
        return ops.lower(present_text) if pa.types.is_boolean(key_type) else present_text
    is_canonical = ops.matches(text, "0|-?[1-9][0-9]*")
    if not ops.may_be_true(ops.not_(is_canonical)):
        return text
    # No operand here is itself a regular expression's result: Spark would generate that code once for each use, and the
    # JVM does not compile a method of more than 8 kB.
    integer_pattern = "(-?)0*([0-9]+?)(?:[.]0+)?"
    integers = ops.replace_regex(text, make_anchored_pattern(integer_pattern), r"\1\2")
    float_pattern = f"-?[0-9]*[.][0-9]*[1-9]0*|{column_types.SCIENTIFIC_PATTERN}"
    non_integers = ops.coalesce(
        _expand_floats(text, float_pattern, column_name, ops), ops.where(ops.not_(is_missing_token(text, ops)), text)
    )
    return ops.where(is_canonical, text, ops.where(ops.matches(text, integer_pattern), integers, non_integers))


def _expand_floats(text: Expression, pattern: str, column_name: str, ops: Expressions) -> Expression:
    """Format the text that matches `pattern` like a float key, and return NULL for other text."""
    numbers = ops.cast(ops.where(ops.matches(text, pattern), text), pa.float64())
    return _validate_float_key(_format_floats(numbers, ops), numbers, pa.float64(), column_name, ops)


def _format_floats(numbers: Expression, ops: Expressions) -> Expression:
    integers = ops.cast(ops.where(ops.is_integral(numbers), numbers), pa.int64())
    return ops.coalesce(ops.cast(integers, pa.string()), ops.cast(numbers, pa.string()))


def _validate_float_key(
    key: Expression, numbers: Expression, data_type: pa.DataType, column_name: str, ops: Expressions
) -> Expression:
    """Return `key`, or raise if `numbers` has a magnitude at which `data_type` cannot represent every integer."""
    exact_limit = float(2**53 if pa.types.is_float64(data_type) else 2**24)
    message = (
        f'Key column "{column_name}" holds ',
        ", which is too long for a float, so its last digits may be lost. Read the ids as text or as integers.",
    )
    return ops.raise_if(ops.greater_equal(ops.abs(numbers), exact_limit), numbers, message, key)
