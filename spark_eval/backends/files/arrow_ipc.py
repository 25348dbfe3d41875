"""Reader for Arrow IPC files (including Feather) and Arrow IPC streams."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from spark_eval.backends.files.schemas import mark_categorical_fields
from spark_eval.backends.files.splits import FileMetadata, FileSplit
from spark_eval.backends.partitioned_table import sample_rows

_FILE_MAGIC = b"ARROW1"  # the suffix .arrow is used for both the file format and the stream format


def _read_tables(split: FileSplit) -> Iterator[pa.Table]:
    """Yield an empty table with the file's schema, and then each record batch."""
    with split.file_system.open_file(split.file.path) as stream:
        is_file_format = stream.read(len(_FILE_MAGIC)) == _FILE_MAGIC
        stream.seek(0)
        reader = pa.ipc.open_file(stream) if is_file_format else pa.ipc.open_stream(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file_format else reader
        schema = pa.schema([field.with_type(_replace_string_view(field.type)) for field in reader.schema])
        yield schema.empty_table()
        for batch in batches:
            yield pa.table(list(map(_cast_column, batch.columns, schema.types)), schema=schema)


def _replace_string_view(data_type: pa.DataType) -> pa.DataType:
    """Map string views, which Polars writes, to large strings: Arrow lacks `take` and other kernels for views."""
    if pa.types.is_dictionary(data_type):
        return pa.dictionary(data_type.index_type, _replace_string_view(data_type.value_type), data_type.ordered)
    return pa.large_string() if pa.types.is_string_view(data_type) else data_type


def _cast_column(column: pa.Array, data_type: pa.DataType) -> pa.Array:
    return column if column.type == data_type else column.cast(data_type)


def read_metadata(split: FileSplit) -> FileMetadata:
    """Return the schema and the row count, which requires reading every record batch."""
    tables = _read_tables(split)
    return FileMetadata(mark_categorical_fields(next(tables).schema, None), sum(map(len, tables)))


def can_split(split: FileSplit) -> bool:
    return False


def read_split(split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
    for batch_index, rows in enumerate(_read_tables(split)):
        if len(rows):
            yield sample_rows(rows, sample_rate, batch_index)
