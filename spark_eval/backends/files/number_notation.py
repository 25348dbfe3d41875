"""Detection of the decimal mark and the thousands separator of each column of a CSV file or Excel sheet.

Cells are rewritten to plain notation (1234.5) and stay strings. `core.column_types` infers their type.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.column_lookup import make_ambiguous_number_error
from spark_eval.core.expressions import ARROW
from spark_eval.core.missing_values import is_missing_text

_PLAIN_NUMBER = r"[-+]?([0-9]+|[0-9]*[.][0-9]+)([eE][-+]?[0-9]+)? ?%?"
_DOT_GROUPED = r"[-+]?[1-9][0-9]{0,2}([.][0-9]{3})+"
_COMMA_GROUPED = r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+([.][0-9]+)?"
_COMMA_NUMBER = r"[-+]?([0-9]*|[1-9][0-9]{0,2}([.][0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?\W?%?"
_GROUP_SPACES = " \u00a0\u202f'\u2019"
_SPACE_GROUPED = rf"[-+]?[1-9][0-9]{{0,2}}([{_GROUP_SPACES}][0-9]{{3}})+([.,][0-9]+)?"


@dataclass(frozen=True)
class NumberNotation:
    """The number notation of one column, inferred from the file's first rows.

    Attributes:
        decimal_mark: set only if the values need rewriting.
        ambiguous_example: a value whose mark may be a decimal mark or a thousands separator.
        has_group_spaces: thousands are separated by spaces or apostrophes.
        is_explicit: the option `decimal` gives the mark, so the other mark groups thousands.
        is_undecided: the first rows have no mark in this column, but decimal commas in another.
        has_decimal_points: the first rows have decimal points, so a comma in a later row groups thousands.
    """

    decimal_mark: str | None = None
    ambiguous_example: str | None = None
    has_group_spaces: bool = False
    is_explicit: bool = False
    is_undecided: bool = False
    has_decimal_points: bool = False

    def normalize_numbers(self, texts: pa.ChunkedArray, column_name: str) -> pa.ChunkedArray:
        """Return `texts` with its numbers in plain notation."""
        if self.has_group_spaces:
            without_spaces = pc.replace_substring_regex(texts, f"[{_GROUP_SPACES}]", "")
            texts = pc.if_else(ARROW.matches(texts, _SPACE_GROUPED), without_spaces, texts)
        if self.is_undecided:
            return _normalize_undecided_column(texts, column_name)
        if self.decimal_mark == ",":
            # The suffix makes a number with a decimal point unparsable, and gives the reason in the resulting error.
            flagged_texts = pc.binary_join_element_wise(texts, "(among decimal commas)", " ")
            other_texts = pc.if_else(ARROW.matches(texts, "[-+]?[0-9]*[.][0-9.]+%?"), flagged_texts, texts)
            pattern = f"{_COMMA_NUMBER}|{_DOT_GROUPED}" if self.is_explicit else _COMMA_NUMBER
            return pc.if_else(ARROW.matches(texts, pattern), _replace_decimal_comma(texts), other_texts)
        if self.decimal_mark == "." or (self.has_decimal_points and b"," in join_text_buffers(texts)):
            return pc.if_else(ARROW.matches(texts, _COMMA_GROUPED), pc.replace_substring(texts, ",", ""), texts)
        return texts


def join_text_buffers(texts: pa.ChunkedArray) -> bytes:
    """Concatenate the data buffers of `texts`, for a substring test that is far faster than an Arrow kernel."""
    return b"".join(chunk.buffers()[2] or b"" for chunk in texts.chunks)


def _replace_decimal_comma(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")


def _normalize_undecided_column(texts: pa.ChunkedArray, column_name: str) -> pa.ChunkedArray:
    """Rewrite a column whose sampled rows had no mark: 1,5 has a decimal comma, and 1.250 raises as ambiguous."""
    column_bytes = join_text_buffers(texts)
    if b"." in column_bytes and len(ambiguous_values := texts.filter(ARROW.matches(texts, _DOT_GROUPED))):
        raise make_ambiguous_number_error(column_name, ambiguous_values[0].as_py())
    if b"," in column_bytes:
        return pc.if_else(ARROW.matches(texts, _COMMA_NUMBER), _replace_decimal_comma(texts), texts)
    return texts


def infer_notations(columns: Sequence[Sequence[str]], decimal_mark: str | None) -> list[NumberNotation]:
    """Return the notation of each column of sampled cells. `decimal_mark` is the option `decimal`, if it is given."""
    distinct_values = [[cell for cell in dict.fromkeys(cells) if not is_missing_text(cell)] for cells in columns]
    notations = [_infer_notation(values, decimal_mark) for values in distinct_values]
    if decimal_mark is not None or not any(notation.decimal_mark == "," for notation in notations):
        return notations
    return list(map(_refine_for_decimal_commas, notations, distinct_values))


def _refine_for_decimal_commas(notation: NumberNotation, values: list[str]) -> NumberNotation:
    """Adjust `notation` for a file in which other columns have decimal commas, so that 1.234 may mean 1234."""
    if notation.decimal_mark == ",":
        return notation
    dotted_values = [value for value in values if "." in value]
    if dotted_values and all(re.fullmatch(_DOT_GROUPED, value) for value in dotted_values):
        return NumberNotation(ambiguous_example=dotted_values[0])
    are_integers = all(re.fullmatch(f"[-+]?[0-9{_GROUP_SPACES}]+", value) for value in values)
    return replace(notation, is_undecided=are_integers)


def _infer_notation(values: list[str], decimal_mark: str | None) -> NumberNotation:
    """Infer one column's notation from its distinct non-missing `values`."""
    is_space_grouped = re.compile(_SPACE_GROUPED).fullmatch
    has_group_spaces = any(map(is_space_grouped, values))
    if has_group_spaces:
        values = [re.sub(f"[{_GROUP_SPACES}]", "", value) if is_space_grouped(value) else value for value in values]
    plain_numbers, comma_numbers, grouped_numbers = (
        list(filter(re.compile(pattern).fullmatch, values))
        for pattern in (_PLAIN_NUMBER, _COMMA_NUMBER, _COMMA_GROUPED)
    )
    numbers = {*plain_numbers, *comma_numbers, *grouped_numbers}
    if 2 * sum(value in numbers for value in values) < len(values):  # most values are not numbers
        return NumberNotation()
    notation = NumberNotation(has_group_spaces=has_group_spaces)
    if decimal_mark == "," or (decimal_mark is None and set(comma_numbers) - set(grouped_numbers)):
        return replace(notation, decimal_mark=",", is_explicit=decimal_mark == ",")
    has_dots = any("." in value for value in plain_numbers + grouped_numbers)
    if grouped_numbers and decimal_mark is None and not has_dots and set(grouped_numbers) <= set(comma_numbers):
        return replace(notation, ambiguous_example=grouped_numbers[0])
    needs_rewriting = grouped_numbers or decimal_mark == "."
    return replace(notation, decimal_mark="." if needs_rewriting else None, has_decimal_points=has_dots)
