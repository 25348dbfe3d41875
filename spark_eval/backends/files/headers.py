"""Header detection for CSV files and Excel sheets, including headers that are repeated among the data rows."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.backends.files.number_notation import join_text_buffers
from spark_eval.core.column_lookup import WHITESPACE, casefold_name
from spark_eval.core.missing_values import is_missing_text

SAMPLE_ROW_COUNT = 1000  # the leading rows from which headers, types and number notations are inferred
MAX_TITLE_ROWS = 50  # the leading non-empty rows that are searched for the header
ROW_NAMES_COLUMN = "row.names"  # as R's read.table calls it
TextRows = Sequence[Sequence[str]]
_ANY_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*([eE][-+]?[0-9]+)? ?%?|[-+]?[.][0-9]+")
_UNNAMED_COLUMN = re.compile("_c[0-9]+")
# Concatenation leaves a file's byte-order mark, and the quotes after it, in its first header cell.
_HEADER_PADDING = WHITESPACE + '\ufeff"'


@dataclass(frozen=True)
class Header:
    """A detected header row.

    Attributes:
        names: the column names. An empty cell is named `_c<index>`, as in Spark.
        matched_name_count: the number of requested column names that the row contains.
        consistent_row_fraction: the fraction of the following non-empty rows that have as many cells.
    """

    row_index: int
    names: tuple[str, ...]
    matched_name_count: int
    consistent_row_fraction: float


def find_header(rows: TextRows, requested_names: Sequence[str]) -> Header | None:
    """Return the first row that contains the most of `requested_names`, or None if all `rows` are empty.

    If no row contains any, the header is inferred from the shape of the rows.
    """
    trimmed_rows = ([cell.strip(WHITESPACE) for cell in row] for row in rows)
    nonempty_rows = {index: cells for index, cells in enumerate(trimmed_rows) if any(cells)}
    if not nonempty_rows:
        return None
    folded_names = set(map(casefold_name, requested_names))

    def count_matched_names(row_index: int) -> int:
        return len(folded_names & set(map(casefold_name, nonempty_rows[row_index])))

    candidate_indices = list(nonempty_rows)[:MAX_TITLE_ROWS]
    header_index = max(candidate_indices, key=count_matched_names)
    if not count_matched_names(header_index):
        header_index = _infer_header_index(nonempty_rows, candidate_indices)
    header_cells = nonempty_rows[header_index]
    column_names = tuple(cell or f"_c{index}" for index, cell in enumerate(header_cells))
    is_consistent = [len(row) == len(header_cells) for index, row in nonempty_rows.items() if index > header_index]
    consistent_row_fraction = sum(is_consistent) / len(is_consistent) if is_consistent else 1.0
    return Header(header_index, column_names, count_matched_names(header_index), consistent_row_fraction)


def _infer_header_index(rows: dict[int, list[str]], candidate_indices: list[int]) -> int:
    """Among the rows of the modal width above the first row with a number, select the one with the most values."""
    modal_width = Counter(map(len, reversed(rows.values()))).most_common(1)[0][0]
    indices = [index for index in candidate_indices if len(rows[index]) == modal_width] or candidate_indices
    text_indices = list(itertools.takewhile(lambda index: not any(map(_ANY_NUMBER.fullmatch, rows[index])), indices))
    return max(text_indices or indices[:1], key=lambda index: sum(not is_missing_text(cell) for cell in rows[index]))


def add_row_names(header: Header, rows: TextRows) -> Header:
    """Return a header with a first column of row names if `rows` are as R's `write.table` writes them, else `header`.

    Below the first line, each row then has one more cell, and begins with a distinct name. An empty last cell in every
    row is a trailing delimiter instead.
    """
    first_header = find_header(rows[:1], ())
    data_rows = [row for row in rows[1:] if row]
    if first_header is None or not data_rows or any(len(row) != len(rows[0]) + 1 for row in data_rows):
        return header
    if header.row_index > 0 and (header.matched_name_count or not any(map(_ANY_NUMBER.fullmatch, header.names))):
        return header  # the first line is a title
    if len({row[0] for row in data_rows}) < len(data_rows) or not any(row[-1].strip(WHITESPACE) for row in data_rows):
        return header
    return Header(0, (ROW_NAMES_COLUMN, *first_header.names), header.matched_name_count, 1.0)


def find_repeated_header(rows: pa.Table, header: Header) -> list[str] | None:
    """Return the cells of the first row that holds the header's names, in any order. `rows` has all columns."""
    names = [name for name in header.names if name != ROW_NAMES_COLUMN and not _UNNAMED_COLUMN.fullmatch(name)]
    if all(map(_ANY_NUMBER.fullmatch, names)):  # a header such as 0,1 is indistinguishable from a data row
        return None
    # A substring search of one column rules out almost every block cheaply.
    probe_column = rows.column(header.names.index(names[-1]))
    column_bytes = join_text_buffers(probe_column)
    if not any(name.encode() in column_bytes for name in names):
        return None
    candidates, header_cells = rows, pa.array([*names, ""])
    for index in reversed(range(rows.num_columns)):
        candidates = candidates.filter(pc.is_in(pc.utf8_trim(candidates.column(index), _HEADER_PADDING), header_cells))
        if not len(candidates):
            return None
    for name in set(names):
        has_name = [pc.equal(pc.utf8_trim(column, _HEADER_PADDING), name) for column in candidates.columns]
        candidates = candidates.filter(reduce(pc.or_, has_name))
    return [column[0].as_py().strip(_HEADER_PADDING) for column in candidates.columns] if len(candidates) else None
