"""The Parquet options with which both kinds of store write and read their tables."""

import pyarrow as pa
import pyarrow.parquet as pq


def create_parquet_writer(stream: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    """Return a writer that dictionary-encodes only text and bin counts, since scores and their sums never repeat."""
    count_columns = [f"{name}.list.element" for name in ("pos", "neg", "rows")]
    text_columns = [field.name for field in schema if pa.types.is_string(field.type)]
    return pq.ParquetWriter(
        stream,
        schema,
        use_dictionary=text_columns + count_columns,
        write_statistics=text_columns,
        store_schema=bool(schema.metadata),
    )


def open_parquet_file(source: pa.NativeFile) -> pq.ParquetFile:
    """Open a stored file. Spark's INT96 timestamps are read as microseconds."""
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", pre_buffer=False)
