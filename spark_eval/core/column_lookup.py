"""Resolution of column references: names, `struct.field`, `vector[2]`, `bands(column, 10)` and SQL expressions."""

import json
import re
from collections.abc import Iterable

import pyarrow as pa

from spark_eval.core.errors import SparkEvalError, format_suggestion

ColumnPath = tuple[str, ...]  # a top-level column, followed by the names of nested struct fields
WHITESPACE = " \t\r\n\u00a0\u202f"
# Keys of Arrow field metadata.
AMBIGUOUS_NUMBER_KEY = "spark_eval.ambiguous"  # set by text readers: an example value with an ambiguous decimal mark
EXPRESSION_KEY = "spark_eval.expression"  # marks a column whose name is the SQL expression that computes it
MLLIB_ATTRIBUTES_KEY = "ml_attr"  # MLlib's JSON description of a label's classes or a vector's length
_ELEMENT_PATTERN = re.compile(r"(.+)\[(\d{1,9})\]")
_BANDS_PATTERN = re.compile(r"bands\((.+?),\s*(\d+|\[[^\[\]]*\])\s*\)")


def casefold_name(name: str) -> str:
    """Return `name` in the form for case-insensitive comparison, without outer whitespace."""
    return name.strip(WHITESPACE).casefold()


def find_field(fields: Iterable[pa.Field], name: str) -> pa.Field | None:
    """Return the field called `name`, or None. An exact match takes precedence over a match by `casefold_name`.

    Raises:
        SparkEvalError: Several fields match equally well.
    """
    casefold_matches = [field for field in fields if casefold_name(field.name) == casefold_name(name)]
    matches = [field for field in casefold_matches if field.name == name] or casefold_matches
    if len(matches) > 1:
        raise SparkEvalError(f'{len(matches)} columns are called "{name}". Rename all but one of them.')
    return matches[0] if matches else None


def find_column(fields: Iterable[pa.Field], name: str) -> tuple[ColumnPath, pa.Field] | None:
    """Return the path and field of the column or nested `struct.field` called `name`, or None.

    A top-level column takes precedence. Any component of the path may contain dots.
    """
    fields = list(fields)
    if (field := find_field(fields, name)) is not None:
        return (field.name,), field
    for separator in re.finditer(r"\.", name):
        struct_field = find_field(fields, name[: separator.start()])
        if struct_field is None or not pa.types.is_struct(struct_field.type):
            continue
        if nested_column := find_column(struct_field.type, name[separator.end() :]):
            nested_path, nested_field = nested_column
            return (struct_field.name, *nested_path), nested_field
    return None


def require_column(schema: pa.Schema, name: str, role: str) -> tuple[ColumnPath, pa.Field]:
    """Return `find_column(schema, name)`, or raise an error that names the column's `role`, such as "score"."""
    if (column := find_column(schema, name)) is None:
        list_hint = f"Pass several columns as a list: {json.dumps([item.strip() for item in name.split(',')])}."
        hint = list_hint if _is_name_list(name) else format_suggestion(name, schema.names)
        raise SparkEvalError(f'There is no {role} column "{name}". {hint}')
    return column


def parse_element_reference(schema: pa.Schema, name: str) -> tuple[str, int] | None:
    """Parse `p[2]` into the column name and the index. Return None if `name` is a column or has another form."""
    match = None if find_column(schema, name) else _ELEMENT_PATTERN.fullmatch(name)
    return (match[1], int(match[2])) if match and find_column(schema, match[1]) else None


def parse_bands_call(schema: pa.Schema, name: str) -> tuple[str, str] | None:
    """Parse `bands(bid, 10)` into the column name and the text of the band count or edge list, or return None."""
    match = None if find_column(schema, name) else _BANDS_PATTERN.fullmatch(name.strip())
    return (match[1].strip(), match[2]) if match else None


def is_quantile_bands(name: str) -> bool:
    """Return whether `name` is a `bands(...)` call with a band count, whose edges are quantiles of the data."""
    match = _BANDS_PATTERN.fullmatch(name.strip())
    return match is not None and "[" not in match[2]


def find_sql_expressions(schema: pa.Schema, names: Iterable[str]) -> list[str]:
    """Return the distinct `names` that only Spark SQL can resolve. A misspelled column name is not among them."""
    base_names = [get_base_name(schema, name) for name in names]
    return [
        name for name in dict.fromkeys(base_names) if find_column(schema, name) is None and _is_sql_expression(name)
    ]


def _is_name_list(text: str) -> bool:
    """Return whether `text` has a comma outside any parentheses or quotes, which no SQL expression has."""
    return "," in text and not re.search("[('\"`<]", text)


def _is_sql_expression(text: str) -> bool:
    if _is_name_list(text):
        return False
    has_keyword = re.search(r"^not | (is|in|and|or|like|rlike|between|div|when) ", text.lower())
    # In an ASCII locale, non-ASCII characters of a command-line argument are decoded as surrogates.
    return bool(has_keyword) or not re.fullmatch(r"[\w. \udc80-\udcff]+(\[\d+\])?", text)


def make_ambiguous_number_error(name: str, example: str) -> SparkEvalError:
    """Return the error for column `name`, in whose value `example` the decimal mark is ambiguous."""
    return SparkEvalError(
        f'Column "{name}" holds values such as "{example}", whose separator may be for decimals or thousands. '
        'Specify the decimal mark: --option decimal=, or --option decimal=. (options={"decimal": ","} in Python).'
    )


def get_base_name(schema: pa.Schema, name: str) -> str:
    """Return the column or expression inside `p[2]` or `bands(bid, 10)`. Any other `name` is returned unchanged."""
    reference = parse_bands_call(schema, name) or parse_element_reference(schema, name)
    return name if reference is None else reference[0]
