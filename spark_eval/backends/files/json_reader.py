"""Reader for JSON Lines, and for files that contain one JSON array of records or one record."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pjson

from spark_eval.backends.files.headers import SAMPLE_ROW_COUNT
from spark_eval.backends.files.schemas import merge_schemas
from spark_eval.backends.files.splits import FileMetadata, FileSplit
from spark_eval.backends.partitioned_table import sample_rows
from spark_eval.core import column_types, limits
from spark_eval.core.errors import SparkEvalError

_BOM = b"\xef\xbb\xbf"
_MAX_DECIMAL_DIGITS = 38


def is_single_json_value(split: FileSplit) -> bool:
    """Return whether the file starts with an array, or the option `multiLine` declares it to be one value."""
    with split.open_stream() as stream:
        return stream.read(4096).removeprefix(_BOM).lstrip()[:1] == b"[" or split.options.get("multiLine") == "true"


def _iter_tables(split: FileSplit) -> Iterator[pa.Table]:
    """Yield one table for a single JSON value, or one per block of JSON Lines."""
    is_single_value = is_single_json_value(split)
    with io.BufferedReader(split.open_stream()) as stream:
        try:
            if is_single_value:
                yield _read_single_value(stream, split)
            else:
                yield from _iter_line_blocks(stream, split)
        except ValueError as error:
            raise SparkEvalError(
                f"The JSON in {split.display_path} is malformed: {error}. Correct it, and save it as UTF-8."
            ) from None


def _read_single_value(stream: io.BufferedReader, split: FileSplit) -> pa.Table:
    max_bytes = limits.MAX_JSON_ARRAY_BYTES
    content = stream.read((max_bytes if split.codec else min(split.file.size, max_bytes)) + 1)
    limits.check_limit(len(content), max_bytes, "or more bytes in a JSON array", "Save it as JSON Lines.")
    document = json.loads(content)
    return _convert_records(document if isinstance(document, list) else [document], split)


def _iter_line_blocks(stream: io.BufferedReader, split: FileSplit) -> Iterator[pa.Table]:
    max_bytes = limits.MAX_LINE_BYTES
    while block := stream.read(max_bytes):
        line_remainder = stream.readline(max_bytes + 1)
        limits.check_limit(len(line_remainder), max_bytes, "or more bytes in a line", f"Check {split.display_path}.")
        yield _parse_lines((block + line_remainder).removeprefix(_BOM), split)


def _parse_lines(block: bytes, split: FileSplit) -> pa.Table:
    """Parse complete lines with pyarrow, and fall back to `json` where pyarrow fails or would round an integer."""
    read_options = pjson.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        rows = pjson.read_json(pa.BufferReader(block), read_options)
        timestamp_names = [field.name for field in rows.schema if pa.types.is_timestamp(field.type)]
        if timestamp_names:  # pyarrow infers timestamps from strings, which must stay strings
            parse_options = pjson.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(timestamp_names, pa.string())))
            rows = pjson.read_json(pa.BufferReader(block), read_options, parse_options)
        if not any(map(_can_hold_rounded_integer, rows.columns)):
            return rows
    except pa.ArrowInvalid:  # pyarrow rejects a column that mixes numbers and strings
        pass
    return _convert_records([_parse_line(line) for line in block.splitlines() if line.strip()], split)


def _parse_line(line: bytes) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        excerpt = error.doc[max(error.pos - 60, 0) : error.pos + 60]
        raise ValueError(f"{error.msg} at column {error.colno} of the line with {excerpt!r}") from None


def _can_hold_rounded_integer(column: pa.ChunkedArray) -> bool:
    """Return whether pyarrow may have read an integer outside int64 as a double, which merges adjacent ids."""
    if pa.types.is_struct(column.type):
        return any(map(_can_hold_rounded_integer, column.flatten()))
    if not pa.types.is_floating(column.type):
        return False
    magnitudes = pc.abs(column)
    return bool(pc.any(pc.and_(pc.greater_equal(magnitudes, 2.0**63), pc.is_finite(magnitudes))).as_py())


def _convert_records(records: list[Any], split: FileSplit) -> pa.Table:
    if not all(isinstance(record, dict) for record in records):
        raise SparkEvalError(
            f'{split.display_path}: expected every record to be a JSON object, such as {{"y": 0, "s": 0.25}}.'
        )
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _convert_values([record.get(name) for record in records]) for name in names})


def _convert_values(values: list[Any]) -> pa.Array:
    """Convert one field's parsed values to an array. Values of mixed types become strings."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        present_values = [value for value in values if value is not None]
    if all(type(value) is int and abs(value) < 10**_MAX_DECIMAL_DIGITS for value in present_values):
        return pa.array(values, pa.decimal128(_MAX_DECIMAL_DIGITS, 0))  # as Spark reads integers outside int64
    if all(isinstance(value, dict) for value in present_values):
        names = list(dict.fromkeys(name for value in present_values for name in value))
        children = [_convert_values([(value or {}).get(name) for value in values]) for name in names]
        return pa.StructArray.from_arrays(children, names, mask=pa.array([value is None for value in values]))
    return pa.array([value if value is None or isinstance(value, str) else json.dumps(value) for value in values])


def _mark_time_fields(rows: pa.Table) -> pa.Schema:
    """Return the schema of `rows`, with strings that are dates or times marked as untyped: JSON has no such types."""
    fields = []
    for field, column in zip(rows.schema, rows.columns, strict=True):
        is_string = pa.types.is_string(field.type)
        categories = column_types.infer_categories(column[:SAMPLE_ROW_COUNT].drop_null() if is_string else [])
        is_time = pa.types.is_temporal(column_types.get_value_type(categories))
        fields.append(field.with_metadata(column_types.to_metadata(categories)) if is_time else field)
    return pa.schema(fields)


def sample_schema(split: FileSplit) -> pa.Schema:
    """Return the schema of the first block of lines, for a file that Spark reads. A large array is not parsed."""
    is_large_array = split.file.size > limits.MAX_LINE_BYTES and is_single_json_value(split)
    rows = None if is_large_array else next(_iter_tables(split), None)
    return pa.schema([]) if rows is None else _mark_time_fields(rows)


def read_metadata(split: FileSplit) -> FileMetadata | None:
    """Return the merged schema and the row count. A field may first appear on any line, so all lines are read."""
    schemas, row_count = [], 0
    for rows in _iter_tables(split):
        if len(rows):
            schemas.append(_mark_time_fields(rows))
            row_count += len(rows)
    return FileMetadata(merge_schemas(schemas), row_count) if schemas else None


def can_split(split: FileSplit) -> bool:
    return False


def read_split(split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
    for block_index, rows in enumerate(_iter_tables(split)):
        yield sample_rows(rows, sample_rate, block_index)
