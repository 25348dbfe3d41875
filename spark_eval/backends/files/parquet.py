"""Reader for Parquet. A row group belongs to the split that contains its midpoint."""

import json
import math
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from spark_eval.backends.duplicate_columns import list_possible_file_names
from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM
from spark_eval.backends.files.schemas import mark_categorical_fields
from spark_eval.backends.files.splits import CorruptFileError, FileMetadata, FileSplit
from spark_eval.core.column_lookup import MLLIB_ATTRIBUTES_KEY, casefold_name
from spark_eval.core.errors import ChangedError
from spark_eval.engine.prepare import casts
from spark_eval.engine.tuning import get_tuning

SMALL_FILE_BYTES = 256 << 10  # a file up to this size is fetched in a single read
MAX_BATCH_VALUES = 8_000_000
_SPARK_UNSUPPORTED_TYPES = ("UUID", "Float16", "Time(", "timeUnit=nanoseconds", "Null")


def _mark_int96_as_utc(file: pq.ParquetFile, schema: pa.Schema) -> pa.Schema:
    """Type INT96 columns as UTC timestamps. Spark writes instants in them, but the file records no time zone."""
    if not any(pa.types.is_timestamp(field.type) for field in schema):
        return schema
    int96_names = {column.path for column in file.schema if column.physical_type == "INT96"}
    return pa.schema(
        [field.with_type(pa.timestamp("us", "UTC")) if field.name in int96_names else field for field in schema]
    )


def _attach_mllib_metadata(file: pq.ParquetFile, schema: pa.Schema) -> pa.Schema:
    """Copy MLlib's column attributes from the Spark schema in the footer to the fields of `schema`."""
    spark_schema_json = (file.metadata.metadata or {}).get(b"org.apache.spark.sql.parquet.row.metadata", b"")
    if MLLIB_ATTRIBUTES_KEY.encode() not in spark_schema_json:
        return schema
    metadata_by_name = {
        spark_field["name"]: spark_field["metadata"].get(MLLIB_ATTRIBUTES_KEY)
        for spark_field in json.loads(spark_schema_json)["fields"]
    }
    return pa.schema(
        [
            field.with_metadata({MLLIB_ATTRIBUTES_KEY: json.dumps(metadata_by_name[field.name])})
            if metadata_by_name.get(field.name)
            else field
            for field in schema
        ]
    )


def _estimate_values_per_row(row_group: pq.RowGroupMetaData, fields: Sequence[pa.Field]) -> int:
    """Return the mean number of leaf values of `fields` per row. A list column may have thousands."""
    if not any(pa.types.is_nested(field.type) for field in fields):
        return max(len(fields), 1)
    path_prefixes = tuple(f"{field.name}." for field in fields)
    leaf_columns = map(row_group.column, range(row_group.num_columns))
    nested_value_count = sum(leaf.num_values for leaf in leaf_columns if leaf.path_in_schema.startswith(path_prefixes))
    return len(fields) + nested_value_count // row_group.num_rows


def read_metadata(split: FileSplit) -> FileMetadata:
    with split.file_system.open_file(split.file.path) as stream:
        file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        has_unsupported_type = any(
            type_name in str(column.logical_type) for column in file.schema for type_name in _SPARK_UNSUPPORTED_TYPES
        )
        file_schema = file.schema_arrow
        schema = mark_categorical_fields(_mark_int96_as_utc(file, file_schema), file_schema.pandas_metadata)
        schema = _attach_mllib_metadata(file, schema)
        return FileMetadata(schema, file.metadata.num_rows, file.num_row_groups, not has_unsupported_type)


def can_split(split: FileSplit) -> bool:
    return True


def _select_row_groups(metadata: pq.FileMetaData, split: FileSplit) -> list[int]:
    """Return the indices of the non-empty row groups whose midpoint is in `split`.

    Byte offsets are interpolated from the row counts, so the column chunks' metadata need not be read.
    """
    row_group_indices, preceding_row_count = [], 0
    for row_group_index in range(metadata.num_row_groups):
        if not (row_count := metadata.row_group(row_group_index).num_rows):
            continue
        midpoint = split.file.size * (2 * preceding_row_count + row_count) // (2 * metadata.num_rows)
        if split.start <= midpoint < split.end:
            row_group_indices.append(row_group_index)
        preceding_row_count += row_count
    return row_group_indices


def read_split(split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
    try:
        yield from _read_row_groups(split, column_names, sample_rate)
    except OSError as error:
        if "CRC checksum" not in str(error):
            raise
        raise CorruptFileError(
            f"{split.display_path} is damaged: a page fails its checksum. Write the file again."
        ) from None


def _read_row_groups(split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
    with split.file_system.open_file(split.file.path) as file_stream:
        stream = pa.BufferReader(file_stream.read_buffer()) if split.file.size <= SMALL_FILE_BYTES else file_stream
        # Pre-buffering coalesces remote reads, but fetches entire column chunks, which a sample does not need.
        should_stream = split.file_system == LOCAL_FILE_SYSTEM or sample_rate < 1
        options = {
            "coerce_int96_timestamp_unit": "us",
            "page_checksum_verification": True,
            "pre_buffer": not should_stream,
            "buffer_size": 1 << 20 if should_stream and stream is file_stream else 0,
        }
        file = pq.ParquetFile(stream, **options)
        requested_names, schema = list_possible_file_names(column_names), file.schema_arrow
        selected_fields = [field for field in schema if casefold_name(field.name) in requested_names]
        if text_names := [field.name for field in selected_fields if casts.is_text(field.type)]:
            file = pq.ParquetFile(stream, metadata=file.metadata, read_dictionary=text_names, **options)
        # One column is needed to count the rows.
        selected_names = list(dict.fromkeys(field.name for field in selected_fields or [schema.field(0)]))
        output_schema = None
        for row_group_index in _select_row_groups(file.metadata, split):
            row_group = file.metadata.row_group(row_group_index)
            remaining_row_count = math.ceil(row_group.num_rows * sample_rate)  # a sample is a prefix of each row group
            max_batch_rows = max(MAX_BATCH_VALUES // _estimate_values_per_row(row_group, selected_fields), 1)
            batch_rows = min(get_tuning().read_rows, remaining_row_count, max_batch_rows)
            for batch in file.iter_batches(batch_rows, [row_group_index], selected_names, use_threads=False):
                output_schema = output_schema or _mark_int96_as_utc(file, batch.schema)
                table = pa.Table.from_batches([batch])
                yield table if output_schema == batch.schema else table.cast(output_schema)
                remaining_row_count -= len(batch)
                if remaining_row_count <= 0:
                    break
            if remaining_row_count > 0:
                raise ChangedError(
                    f"{split.display_path} has fewer rows than its footer declares. It has changed or is damaged."
                )
