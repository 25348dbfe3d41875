"""Type inference for columns of text.

Each value has one category, and a column is described by the set of its values' categories. Sets from different rows
or files merge by union, so the inferred type does not depend on the order of the rows. A reader of a format with no
types, such as CSV, keeps the cells as text and records the categories of a sample in the field's metadata.
"""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.expressions import ARROW, Expression, Expressions
from spark_eval.core.missing_values import is_missing_token
from spark_eval.core.number_parsing import FORMATTED_NUMBER_PATTERN

Categories = frozenset[str]
CATEGORIES_KEY = "spark_eval.categories"  # field metadata: the categories of a sample, joined by commas

INTEGER = "integer"  # up to 15 digits, so a float64 holds it exactly
LONG_INTEGER = "long_integer"  # any other int64
DIGIT_CODE = "digit_code"  # digits that a number would lose: 007, or an id beyond int64
FLOAT = "float"  # as programs print a float: 0.25, 7.0, 1e+05
FORMATTED_NUMBER = "formatted_number"  # 1.10, 12%, $5: a number whose exact text may matter in a key
BOOLEAN = "boolean"
DATE = "date"
TIMESTAMP = "timestamp"
INSTANT = "instant"  # a timestamp with a UTC offset
MISSING = "missing"  # a missing-value token other than empty text
TEXT = "text"


def _build_long_integer_pattern() -> str:
    """Match the integers of 16 digits or more whose magnitude is below 2**63."""
    limit = str(2**63)
    below_limit = [
        f"{limit[:index]}[{int(index == 0)}-{int(digit) - 1}][0-9]{{{len(limit) - index - 1}}}"
        for index, digit in enumerate(limit)
        if digit != "0"
    ]
    return f"-?(?:[1-9][0-9]{{15,17}}|{'|'.join(below_limit)})"


_INTEGER_PATTERN = "-?(?:0|[1-9][0-9]{0,14})"
# Without a sign in the exponent or a decimal point, "12E3" may be a code.
SCIENTIFIC_PATTERN = "-?[1-9](?:(?:[.][0-9]+)?[eE][-+]|[.][0-9]+[eE])[0-9]{1,3}"
_DATE_PATTERN = "[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}"
_TIMESTAMP_PATTERN = f"{_DATE_PATTERN}[T ][0-9]{{2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:[.][0-9]{{1,6}})?)?"
# A value has the category of the first pattern that matches it.
_CATEGORY_PATTERNS = {
    INTEGER: _INTEGER_PATTERN,
    FLOAT: f"{_INTEGER_PATTERN}[.](?:0+|[0-9]*[1-9])|{SCIENTIFIC_PATTERN}|-?(?:inf|Inf|Infinity)",
    LONG_INTEGER: _build_long_integer_pattern(),
    DIGIT_CODE: "-?[0-9]+|[+][0-9]{7,}",
    BOOLEAN: "true|false|True|False|TRUE|FALSE",
    DATE: _DATE_PATTERN,
    TIMESTAMP: _TIMESTAMP_PATTERN,
    INSTANT: f"{_TIMESTAMP_PATTERN}(?:Z|[-+][0-9]{{2}}:?[0-9]{{2}})",
    FORMATTED_NUMBER: FORMATTED_NUMBER_PATTERN,
}
_TEMPORAL_TYPES = {DATE: pa.date32(), TIMESTAMP: pa.timestamp("us"), INSTANT: pa.timestamp("us", "UTC")}
_NUMERIC_CATEGORIES = frozenset({INTEGER, FLOAT, FORMATTED_NUMBER})
# A column has the first type that covers all its categories.
_TYPES_BY_CATEGORIES = (
    ({INTEGER, LONG_INTEGER}, pa.int64()),
    (_NUMERIC_CATEGORIES, pa.float64()),
    ({BOOLEAN}, pa.bool_()),
    ({DATE}, pa.date32()),
    ({DATE, TIMESTAMP}, pa.timestamp("us")),
    ({INSTANT}, pa.timestamp("us", "UTC")),
)
_PROBE_VALUE_COUNT = 64


def categorize_values(text: Expression, ops: Expressions) -> Expression:
    """Return each value's category, or NULL for NULL and empty text."""
    category = ops.where(is_missing_token(text, ops), MISSING, TEXT)
    for name, pattern in reversed(_CATEGORY_PATTERNS.items()):
        category = ops.where(ops.matches(text, pattern), name, category)
    return ops.where(ops.not_equal(text, ""), category)


def infer_categories(texts: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> Categories:
    """Return the categories of `texts`. If one is `TEXT`, the others do not affect the type and are omitted."""
    is_arrow = isinstance(texts, pa.Array | pa.ChunkedArray)
    unmatched_texts = texts.cast(pa.string()) if is_arrow else pa.array(texts, "string")  # type: ignore[union-attr]
    if len(unmatched_texts) > _PROBE_VALUE_COUNT and TEXT in infer_categories(unmatched_texts[:_PROBE_VALUE_COUNT]):
        return frozenset({TEXT})
    unmatched_texts = unmatched_texts.filter(pc.not_equal(unmatched_texts, ""))
    categories = set()
    # This equals `categorize_values`, but each pattern sees only the values that no earlier one has matched.
    for name, pattern in _CATEGORY_PATTERNS.items():
        if not len(unmatched_texts):
            break
        is_match = ARROW.matches(unmatched_texts, pattern)
        if ARROW.may_be_true(is_match):
            if name in _TEMPORAL_TYPES and not _can_cast(unmatched_texts.filter(is_match), _TEMPORAL_TYPES[name]):
                return frozenset({TEXT})
            categories.add(name)
            unmatched_texts = unmatched_texts.filter(pc.invert(is_match))
    if not len(unmatched_texts):
        return frozenset(categories)
    return frozenset({*categories, MISSING} if pc.all(is_missing_token(unmatched_texts, ARROW)).as_py() else {TEXT})


def _can_cast(texts: pa.Array, data_type: pa.DataType) -> bool:
    try:
        texts.cast(data_type)
    except pa.ArrowInvalid:
        return False
    return True


def merge_categories(category_sets: Iterable[Iterable[str]]) -> Categories:
    """Return the union of `category_sets`, reduced to `TEXT` if it contains that category."""
    categories = frozenset[str]().union(*category_sets)
    return frozenset({TEXT}) if TEXT in categories else categories


def get_value_type(categories: Categories) -> pa.DataType:
    """Return the type of the values: int64, float64, bool, date32, a timestamp, or else string."""
    present_categories = categories - {MISSING}
    for covered_categories, data_type in _TYPES_BY_CATEGORIES:
        if present_categories and present_categories <= covered_categories:
            return data_type
    return pa.string()


def get_key_type(categories: Categories) -> pa.DataType:
    """Return `get_value_type`, or string if that type could merge distinct keys, such as versions 1.1 and 1.10."""
    return pa.string() if FORMATTED_NUMBER in categories else get_value_type(categories)


def is_numeric(categories: Categories) -> bool:
    return get_value_type(categories) in (pa.int64(), pa.float64())


def should_nullify_tokens(categories: Categories) -> bool:
    """Return whether `MISSING_TOKENS` are missing values in this column: it has other values, and none is `TEXT`."""
    return TEXT not in categories and bool(categories - {MISSING})


def parse_booleans(text: Expression, ops: Expressions, column_description: str) -> Expression:
    """Return booleans, with NULL for a missing-value token. Any other text is an error."""
    is_boolean = ops.matches(text, _CATEGORY_PATTERNS[BOOLEAN])
    is_invalid = ops.not_(ops.or_(is_boolean, is_missing_token(text, ops)))
    message = f'{column_description} holds "', '", which is neither true nor false. Correct those rows.'
    return ops.raise_if(is_invalid, text, message, ops.where(is_boolean, ops.equal(ops.lower(text), "true")))


def to_metadata(categories: Categories) -> dict[str, str]:
    """Return the field metadata that marks a column as untyped text with these categories."""
    return {CATEGORIES_KEY: ",".join(sorted(categories))}


def parse_metadata(metadata_value: str) -> Categories:
    """Return the categories in a value of `CATEGORIES_KEY`, as written by `to_metadata`."""
    return frozenset(filter(None, metadata_value.split(",")))


def get_categories(field: pa.Field) -> Categories | None:
    """Return the categories that a reader has recorded, or None if the column's type is declared."""
    metadata_value = (field.metadata or {}).get(CATEGORIES_KEY.encode())
    return None if metadata_value is None else parse_metadata(metadata_value.decode())
