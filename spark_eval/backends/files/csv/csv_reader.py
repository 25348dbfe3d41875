"""Reader for CSV and other delimited text. Every column is read as a string, so codes keep their leading zeros.

The delimiter and the header row are detected from the first rows. Every line below the header is a data row.
"""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv

from spark_eval.backends.files.cell_normalizer import CellNormalizer
from spark_eval.backends.files.csv.blocks import (
    BLOCK_BYTES,
    RowTooLongError,
    find_last_line_end,
    find_last_row_end,
    iter_blocks,
)
from spark_eval.backends.files.csv.quotes import with_doubled_quotes
from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM, FileInfo
from spark_eval.backends.files.headers import (
    MAX_TITLE_ROWS,
    SAMPLE_ROW_COUNT,
    Header,
    TextRows,
    add_row_names,
    find_header,
)
from spark_eval.backends.files.picklable_cache import cache_results
from spark_eval.backends.files.splits import FileMetadata, FileSplit
from spark_eval.backends.partitioned_table import sample_rows
from spark_eval.core import limits
from spark_eval.core.column_lookup import WHITESPACE
from spark_eval.core.errors import SparkEvalError

HEAD_BYTES = 256 << 10  # the prefix from which the dialect is detected
SPLIT_BYTES = 32 << 20  # a smaller file gains little from being split
# Escape styles for a quote inside a quoted cell: Excel and pandas double it, and Spark prefixes a backslash.
DOUBLED_QUOTE, BACKSLASH_ESCAPE = None, "\\"
_ASSUMED_COMPRESSION_RATIO = 3
_TOO_LONG_MESSAGE = f"is longer than {BLOCK_BYTES >> 20} MB"
_SPACE_SEPARATED_HEADER = re.compile(r'"[^"]*"( "[^"]*")+[\r\n]')


@dataclass(frozen=True)
class CsvDialect:
    """The properties of a CSV file that are detected from its first `HEAD_BYTES`."""

    delimiter: str
    header: Header
    sample_rows: TextRows
    bytes_per_row: float


def _get_quote(split: FileSplit) -> str:
    return split.options.get("quote", '"')


def _get_encoding(split: FileSplit) -> str:
    """Return the canonical codec name for the option `encoding`."""
    encoding_name = split.options.get("encoding", "utf-8")
    try:
        return codecs.lookup(encoding_name).name.removesuffix("-sig")
    except LookupError:
        raise SparkEvalError(
            f'options: expected encoding as a codec name, got "{encoding_name}". Windows writes cp1252 or utf-16.'
        ) from None


def _make_encoding_error(split: FileSplit) -> SparkEvalError:
    return SparkEvalError(
        f"{split.display_path} is not {_get_encoding(split)} text. Save it as UTF-8, or pass its encoding: --option "
        'encoding=cp1252 (options={"encoding": "cp1252"} in Python) for Excel\'s CSV, or utf-16 for its Unicode text.'
    )


def _make_csv_reader(lines: Iterable[str], delimiter: str, quote: str, *, strict: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    return csv.reader(lines, delimiter=delimiter, quotechar=quote, strict=strict)


def _read_dialect(split: FileSplit) -> CsvDialect | None:
    """Detect the dialect from the first `HEAD_BYTES` of the file. Return None if the file is blank."""
    with split.open_stream() as stream:
        head_bytes = stream.read(HEAD_BYTES)
    try:
        head = codecs.getincrementaldecoder(_get_encoding(split))().decode(head_bytes).removeprefix("\ufeff")
    except UnicodeError:
        raise _make_encoding_error(split) from None
    if len(head_bytes) == HEAD_BYTES:
        head = head[: max(head.rfind("\n"), head.rfind("\r")) + 1]
    if len(head_bytes) < HEAD_BYTES and not head.strip(f"{WHITESPACE},;"):
        return None
    delimiter = split.options.get("sep", "").replace("\\t", "\t")
    dialect = _detect_dialect(head, len(head_bytes), delimiter, _get_quote(split), split.projection.names)
    if dialect is None:
        raise SparkEvalError(
            f"{split.display_path}: expected a header row in the first {HEAD_BYTES >> 10} kB, got {head_bytes[:60]!r}. "
            "Check the file, and that its delimiter is one character."
        )
    return dialect


@cache_results(4)  # a call opens each file several times
def _detect_dialect(
    head: str, byte_count: int, explicit_delimiter: str, quote: str, requested_names: tuple[str, ...]
) -> CsvDialect | None:
    """Return the dialect whose delimiter best fits `head`, the decoded first `byte_count` bytes of a file."""
    delimiters = [explicit_delimiter] if explicit_delimiter else list(",;\t|")
    # R's write.table separates by spaces and quotes the header. Elsewhere a space is far more often part of a cell.
    if not explicit_delimiter and _SPACE_SEPARATED_HEADER.match(head):
        delimiters.append(" ")
    bytes_per_row = byte_count / max(head.count("\n"), head.count("\r"), 1)
    dialects = []
    for delimiter in delimiters:
        try:
            records = _make_csv_reader(io.StringIO(head, newline=""), delimiter, quote, strict=False)
            rows = list(itertools.islice(records, MAX_TITLE_ROWS + SAMPLE_ROW_COUNT))
        except (csv.Error, TypeError, ValueError):
            continue
        if (header := find_header(rows, requested_names)) is None:
            continue
        # In a comma-separated file, an unquoted decimal comma also gives each row one more cell.
        if delimiter != "," or head.startswith('"'):
            header = add_row_names(header, rows)
        dialects.append(CsvDialect(delimiter, header, rows[header.row_index + 1 :], bytes_per_row))
    return max(dialects, key=lambda dialect: _rank_header(dialect.header), default=None)


def _rank_header(header: Header) -> tuple[float, ...]:
    """Return a sort key that is greatest for the header of the most plausible delimiter."""
    return (
        header.matched_name_count,
        len(header.names) > 1,
        header.consistent_row_fraction > 0.5,
        -header.row_index,
        header.consistent_row_fraction,
    )


def read_metadata(split: FileSplit) -> FileMetadata | None:
    """Return the schema of the first rows, and a row count that is extrapolated from their length."""
    if (dialect := _read_dialect(split)) is None:
        return None
    estimated_row_count = split.file.size * (_ASSUMED_COMPRESSION_RATIO if split.codec else 1) / dialect.bytes_per_row
    schema = CellNormalizer.from_sample(split, dialect.header, dialect.sample_rows).infer_schema()
    return FileMetadata(schema, estimated_row_count, max_split_count=split.file.size // max(SPLIT_BYTES, 1) + 1)


def can_split(split: FileSplit) -> bool:
    """Return whether the file is a large, local, uncompressed UTF-8 file in which every line break ends a row."""
    is_local_utf8 = split.file_system == LOCAL_FILE_SYSTEM and split.codec is None and _get_encoding(split) == "utf-8"
    return is_local_utf8 and split.file.size > SPLIT_BYTES and _is_splittable_at_lines(split.file, _get_quote(split))


@cache_results(64)
def _is_splittable_at_lines(file: FileInfo, quote: str) -> bool:
    """Return whether `file` contains no `quote`, and its header is certain to be in the first split."""
    with open(file.path, "rb") as stream:
        head = stream.read(HEAD_BYTES)
        has_header_in_first_split = head.count(b"\n") > MAX_TITLE_ROWS or SPLIT_BYTES < HEAD_BYTES
        blocks = itertools.chain([head], iter(lambda: stream.read(1 << 20), b""))
        return has_header_in_first_split and not any(quote.encode() in block for block in blocks)


def _open_split_bytes(split: FileSplit) -> pa.NativeFile:
    """Open the lines that start within the byte range of `split`."""
    if split.is_full_file:
        return split.open_stream()
    with open(split.file.path, "rb") as stream:
        start, end = _find_line_start(stream, split.start), _find_line_start(stream, split.end)
    return split.file_system.open_file(split.file.path).get_stream(start, end - start)


def _find_line_start(stream: io.BufferedReader, offset: int) -> int:
    """Return the offset of the first line that starts at or after `offset`."""
    if offset == 0:
        return 0
    return stream.seek(offset - 1) + len(stream.readline(limits.MAX_LINE_BYTES))


def _open_split_text(split: FileSplit, escape: str | None) -> pa.NativeFile:
    """Open `split` transcoded to UTF-8, with the quotes that `escape` escapes rewritten as doubled quotes."""
    stream = pa.transcoding_input_stream(_open_split_bytes(split), _get_encoding(split), "utf-8")
    return stream if escape is None else with_doubled_quotes(stream, _get_quote(split), escape)


class _MalformedRowError(Exception):
    """A row's cell count differs from the header's (the argument is its text), or it is too long (no argument)."""


def _parse_blocks(
    split: FileSplit, dialect: CsvDialect, escape: str | None, *, may_span_lines: bool
) -> Iterator[pa.Table]:
    """Yield one table per block, with all columns as strings that are named by their index.

    With `may_span_lines`, blocks end only at line breaks outside quotes, which are slower to find.
    """
    names = [str(index) for index in range(len(dialect.header.names))]
    malformed_lines = []

    def handle_invalid_row(row: Any) -> str:
        if row.text.strip(WHITESPACE + dialect.delimiter):
            malformed_lines.append(row.text)
        return "error" if malformed_lines else "skip"

    quote = _get_quote(split)
    skip_row_count = 0 if split.start else dialect.header.row_index + 1
    find_last_end = (
        partial(find_last_row_end, delimiter=dialect.delimiter, quote=quote) if may_span_lines else find_last_line_end
    )
    parse_options = pcsv.ParseOptions(
        delimiter=dialect.delimiter,
        quote_char=quote,
        newlines_in_values=split.is_full_file,
        invalid_row_handler=handle_invalid_row,
    )
    convert_options = pcsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        with _open_split_text(split, escape) as stream:
            for block in iter_blocks(stream, find_last_end):
                read_options = pcsv.ReadOptions(
                    use_threads=False,
                    block_size=len(block) + 1,
                    skip_rows_after_names=skip_row_count,
                    column_names=names,
                )
                convert_options.check_utf8 = np.frombuffer(block, np.int8).min() < 0  # ASCII needs no check
                if rows := pcsv.read_csv(pa.BufferReader(block), read_options, parse_options, convert_options):
                    yield rows
                skip_row_count = 0
    except UnicodeError:
        raise _make_encoding_error(split) from None
    except RowTooLongError:
        raise _MalformedRowError from None
    except pa.ArrowInvalid as error:
        if malformed_lines:
            raise _MalformedRowError(malformed_lines[0]) from None
        if "UTF8" in str(error):
            raise _make_encoding_error(split) from None
        raise


def _has_quoting_artifacts(rows: pa.Table) -> bool:
    """Return whether a cell has a sign of the wrong escape style: a line break, or both a backslash and a quote."""
    buffers = [chunk.buffers()[2].to_pybytes() for column in rows.columns for chunk in column.chunks]
    return any(b"\n" in buffer or b"\r" in buffer or (b"\\" in buffer and b'"' in buffer) for buffer in buffers)


def _iter_lines(text: io.TextIOBase) -> Iterator[str]:
    while line := text.readline(limits.MAX_LINE_BYTES):
        if len(line) > BLOCK_BYTES:
            raise RowTooLongError
        yield line


def _find_first_parse_error(split: FileSplit, dialect: CsvDialect, escape: str | None) -> tuple[int, str] | None:
    """Return the line number and a description of the first error in the entire file under `escape`, or None."""
    full_split = replace(split, start=0, end=split.file.size)
    column_count = len(dialect.header.names)
    last_line_number = 0
    with io.TextIOWrapper(_open_split_text(full_split, escape), "utf-8-sig", "replace", newline="") as text:
        records = _make_csv_reader(_iter_lines(text), dialect.delimiter, _get_quote(split), strict=True)
        try:
            for index, row in enumerate(records):
                if index > dialect.header.row_index and len(row) != column_count and "".join(row).strip(WHITESPACE):
                    excerpt = dialect.delimiter.join(row)[:120]
                    return last_line_number + 1, f'"{excerpt}" does not have the {column_count} cells of the header'
                last_line_number = records.line_num
        except RowTooLongError:
            return last_line_number + 1, _TOO_LONG_MESSAGE
        except csv.Error as error:
            limit_text = f" within {BLOCK_BYTES >> 20} MB" if "field limit" in str(error) else " with its cell"
            return last_line_number + 1, f"opens a quote that does not end{limit_text}"
    return None


def _detect_escape(split: FileSplit, dialect: CsvDialect) -> str | None:
    """Return the escape style under which the entire file is well formed, or raise the latest parse error."""
    explicit_escape = split.options.get("escape")
    escapes = [DOUBLED_QUOTE, BACKSLASH_ESCAPE]
    if explicit_escape is not None:
        escapes = [DOUBLED_QUOTE if explicit_escape == _get_quote(split) else explicit_escape]
    parse_errors = []
    for escape in escapes:
        if (parse_error := _find_first_parse_error(split, dialect, escape)) is None:
            return escape
        parse_errors.append(parse_error)
    line_number, description = max(parse_errors, key=lambda parse_error: parse_error[0])
    raise SparkEvalError(
        f"{split.display_path}, line {line_number:,}: {description}. Correct the line, or pass the delimiter "
        "(--option sep=;)."
    )


def _iter_tables(split: FileSplit, dialect: CsvDialect) -> Iterator[pa.Table]:
    """Yield the rows of `split`, one table per block.

    The fast path assumes doubled quotes and ends a block at any line break. A block that ends inside quotes leaves a
    line break in its last cell, which `_has_quoting_artifacts` detects. Only then, or after a malformed row, is the
    escape style validated against the entire file, and parsing restarts and skips the rows already yielded.
    """
    emitted_row_count = 0
    try:
        if "escape" not in split.options:
            for rows in _parse_blocks(split, dialect, DOUBLED_QUOTE, may_span_lines=False):
                if split.is_full_file and _has_quoting_artifacts(rows):
                    break
                emitted_row_count += len(rows)
                yield rows
            else:
                return
    except _MalformedRowError:
        pass
    escape = _detect_escape(split, dialect)
    try:
        for rows in _parse_blocks(split, dialect, escape, may_span_lines=True):
            yield rows.slice(min(emitted_row_count, len(rows)))
            emitted_row_count = max(emitted_row_count - len(rows), 0)
    except _MalformedRowError as error:
        description = _TOO_LONG_MESSAGE
        if error.args:
            description = f'"{error.args[0][:120]}" does not have the cells of the header'
        raise SparkEvalError(f"In {split.display_path}, a line {description}. Correct the line.") from None


def read_split(split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
    if (dialect := _read_dialect(split)) is None:
        return
    normalizer = CellNormalizer.from_sample(split, dialect.header, dialect.sample_rows)
    column_indices = normalizer.select_columns(column_names)
    for block_index, rows in enumerate(_iter_tables(split, dialect)):
        yield normalizer.normalize_rows(sample_rows(rows, sample_rate, (split.start, block_index)), column_indices)
