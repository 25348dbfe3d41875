"""Reader for Excel workbooks. Cells are converted to text, and then normalized by the same rules as CSV cells."""

import datetime
import io
import itertools
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from spark_eval.backends.files.cell_normalizer import CellNormalizer
from spark_eval.backends.files.headers import SAMPLE_ROW_COUNT, Header, find_header
from spark_eval.backends.files.picklable_cache import cache_results
from spark_eval.backends.files.splits import FileMetadata, FileSplit
from spark_eval.backends.partitioned_table import sample_rows
from spark_eval.core import limits
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.validation import validate_choice

_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)""")
_MAX_UNCOMPRESSED_BYTES = 40 * limits.MAX_WORKBOOK_BYTES


def _read_sheet(split: FileSplit) -> tuple[Header, list[list[str]]] | None:
    """Return the header and the data rows of the selected sheet, or None if the workbook is empty."""
    limits.check_limit(split.file.size, limits.MAX_WORKBOOK_BYTES, "bytes in a workbook", "Save it as CSV.")
    with split.file_system.open_file(split.file.path) as stream:
        content = stream.read()
    try:
        return _parse_workbook(content, split.options.get("sheet"), split.projection.names, split.display_path)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise SparkEvalError(
            f"{split.display_path} is damaged or is not an .xlsx workbook ({error}). Save it again as .xlsx."
        ) from None


@cache_results(1)  # a call opens its input several times
def _parse_workbook(
    content: bytes, sheet_name: str | None, requested_names: Sequence[str], display_path: str
) -> tuple[Header, list[list[str]]] | None:
    """Parse the sheet `sheet_name`, or by default the one whose header has the most of `requested_names`."""
    import openpyxl

    uncompressed_bytes = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    limits.check_limit(
        uncompressed_bytes, _MAX_UNCOMPRESSED_BYTES, "uncompressed bytes in a workbook", "Save it as CSV."
    )
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    titles = list(sheets) if sheet_name is None else [validate_choice(sheet_name, "sheet", sheets)]
    merges = {title: _find_vertical_merges(sheets[title]) for title in titles}
    head_rows = {
        title: list(itertools.islice(_iter_rows(sheets[title], merges[title]), SAMPLE_ROW_COUNT)) for title in titles
    }
    detected_headers = {
        title: find_header([_pad_or_truncate(row, max(map(len, rows))) for row in rows], requested_names)
        for title, rows in head_rows.items()
    }
    headers = {title: header for title, header in detected_headers.items() if header is not None}
    if not headers:
        return None
    max_match_count = max(header.matched_name_count for header in headers.values())
    title, *other_titles = [title for title, header in headers.items() if header.matched_name_count == max_match_count]
    if other_titles:
        raise SparkEvalError(
            f"{display_path} has several sheets that match the requested columns equally well "
            f'({", ".join([title, *other_titles])}). Select one with --option "sheet={title}".'
        )
    # The columns end at the last header cell, so that an isolated cell further right adds none.
    header_index = headers[title].row_index
    column_count = max(index for index, cell in enumerate(head_rows[title][header_index]) if cell) + 1
    header = Header(header_index, headers[title].names[:column_count], max_match_count, 1.0)
    data_rows = itertools.islice(_iter_rows(sheets[title], merges[title]), header_index + 1, None)
    return header, [_pad_or_truncate(row, len(header.names)) for row in data_rows]


def _pad_or_truncate(row: list[str], width: int) -> list[str]:
    return row[:width] + [""] * (width - len(row))


def _find_vertical_merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Map the first row number of each merged range of several rows to its column index and last row number."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # a read-only worksheet has no `merged_cells`
        references = _MERGED_RANGE.findall(source.read())
    merges = defaultdict(list)
    for reference in references:
        first_column, first_row, _, last_row = range_boundaries(reference.decode())
        if last_row > first_row:
            merges[first_row].append((first_column - 1, last_row))
    return merges


def _iter_rows(sheet: Any, merges: dict[int, list[tuple[int, int]]]) -> Iterator[list[str]]:
    """Yield each non-empty row as text. A merged cell's value is repeated in each non-empty row of its range."""
    sheet.reset_dimensions()  # some writers store incorrect dimensions
    open_merges: dict[int, tuple[str, int]] = {}  # by column index: the value and the last row number
    for row_number, cells in enumerate(sheet.iter_rows(), 1):
        if not cells or not any(row := [_format_cell(cell) for cell in cells]):
            continue
        for column_index, last_row in merges.get(row_number, ()):
            open_merges[column_index] = ("".join(row[column_index : column_index + 1]), last_row)
        for column_index, (text, last_row) in open_merges.items():
            if row_number <= last_row:
                row = _pad_or_truncate(row, max(len(row), column_index + 1))
                row[column_index] = text
        yield row[: max((index for index, text in enumerate(row) if text), default=0) + 1]


def _format_cell(cell: Any) -> str:
    """Return the text that a CSV export would contain for `cell`."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and re.fullmatch("0+", cell.number_format or ""):  # a code displayed with leading zeros
        return str(value).zfill(len(cell.number_format))
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value).strip()


def read_metadata(split: FileSplit) -> FileMetadata | None:
    if (sheet := _read_sheet(split)) is None:
        return None
    header, rows = sheet
    return FileMetadata(CellNormalizer.from_sample(split, header, rows).infer_schema(), len(rows))


def can_split(split: FileSplit) -> bool:
    return False


def read_split(split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
    if (sheet := _read_sheet(split)) is not None:
        header, rows = sheet
        normalizer = CellNormalizer.from_sample(split, header, rows)
        cells = pa.table(
            {str(index): pa.array([row[index] for row in rows], pa.string()) for index in range(len(header.names))}
        )
        yield normalizer.normalize_rows(sample_rows(cells, sample_rate, 0), normalizer.select_columns(column_names))
