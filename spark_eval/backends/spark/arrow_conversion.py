"""Conversion of schemas and rows between Arrow and Spark, classic or Connect, and `mapInArrow` stages."""

import gc
import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_type

from spark_eval.backends.spark import compat
from spark_eval.backends.spark.errors import encode_task_error
from spark_eval.backends.spark.serde import deserialize_values, serialize_values
from spark_eval.backends.spark.session import filter_pandas_warning
from spark_eval.core.column_lookup import MLLIB_ATTRIBUTES_KEY
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.engine.prepare.casts import cast_column, normalize_type

BatchStage = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
# Only this exact byte limit disables the size check that Spark 4 makes on every row that it sends to Python.
FAST_ARROW_CONF = {
    "spark.sql.execution.arrow.maxBytesPerBatch": "2147483647",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "16384",
}
# For rows that each hold a large shuffle block. Small batches keep Spark from reallocating its buffers.
LARGE_ROW_ARROW_CONF = {"spark.sql.execution.arrow.maxRecordsPerBatch": "4"}
MAX_ROWS_IN_PLAN = 2000  # a larger local relation slows Spark's optimizer down
_ROWS_PER_BLOB = 500_000
_ROWS_PER_BATCH = 65_536
_METADATA_PREFIX = "spark_eval."

# Functions are pickled by value, so the executors need numpy and pyarrow but not this package.
cloudpickle.register_pickle_by_value(sys.modules["spark_eval"])
# The contexts of `map_arrow` change process-wide state.
_lock = threading.Lock()


def _to_arrow_type(data_type: T.DataType) -> pa.DataType:
    if isinstance(data_type, T.UserDefinedType):
        return _to_arrow_type(data_type.sqlType())
    if isinstance(data_type, T.StructType):
        return pa.struct([(field.name, _to_arrow_type(field.dataType)) for field in data_type])
    if isinstance(data_type, T.CharType | T.VarcharType):
        return pa.string()
    try:
        return pa.timestamp("us", "UTC") if isinstance(data_type, T.TimestampType) else to_arrow_type(data_type)
    except TypeError:  # a placeholder, which fails type validation if a call uses the column
        return pa.duration("us")


def _to_arrow_metadata(field: T.StructField) -> dict[str, str] | None:
    metadata = {
        key: json.dumps(value) if key == MLLIB_ATTRIBUTES_KEY else value
        for key, value in field.metadata.items()
        if key.startswith(_METADATA_PREFIX) or key == MLLIB_ATTRIBUTES_KEY
    }
    return metadata or None


def get_arrow_schema(df: DataFrame) -> pa.Schema:
    """Return the schema of `df` in Arrow types, with the column metadata of this package and of MLlib."""
    return pa.schema(
        pa.field(field.name, _to_arrow_type(field.dataType), metadata=_to_arrow_metadata(field)) for field in df.schema
    )


def to_spark_schema(schema: pa.Schema) -> T.StructType:
    """Return the normalized `schema` in Spark types, with the column metadata of this package."""
    spark_schema = from_arrow_schema(normalize_schema(schema), prefer_timestamp_ntz=True)
    for field, arrow_field in zip(spark_schema, schema, strict=True):
        field.metadata = {
            key.decode(): value.decode()
            for key, value in (arrow_field.metadata or {}).items()
            if key.startswith(_METADATA_PREFIX.encode())
        }
    return spark_schema


def normalize_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, normalize_type(field.type)) for field in schema])


def to_normalized_batches(arrow_table: pa.Table, schema: pa.Schema) -> list[pa.RecordBatch]:
    """Return the columns of `schema` from `arrow_table`, cast to the types that Spark expects."""
    normalized_schema = normalize_schema(schema)
    arrays = [cast_column(to_arrow_array(arrow_table[field.name]), field.type) for field in normalized_schema]
    return pa.table(arrays, schema=normalized_schema).to_batches(_ROWS_PER_BATCH)


def to_arrow(df: DataFrame) -> pa.Table:
    """Collect all rows of `df` on the driver."""
    return compat.collect_arrow(df, get_arrow_schema(df))


def take_first_rows(df: DataFrame, row_count: int) -> pa.Table:
    """Collect up to `row_count` rows. Unlike an Arrow collect, `take` reads only the partitions that it needs."""
    schema, rows = get_arrow_schema(df), df.take(row_count)
    columns = zip(*rows, strict=True) if rows else [[] for _ in schema]
    return pa.table(
        [pa.array(values, field.type) for values, field in zip(columns, schema, strict=True)], schema=schema
    )


def from_arrow(spark: SparkSession, arrow_table: pa.Table) -> DataFrame:
    """Return `arrow_table` as a DataFrame: a local relation if it is small, else blobs that the tasks decode."""
    schema = arrow_table.schema
    if hasattr(DataFrame, "toArrow") and len(arrow_table) <= MAX_ROWS_IN_PLAN:
        with filter_pandas_warning():
            return spark.createDataFrame(
                pa.Table.from_batches(to_normalized_batches(arrow_table, schema), normalize_schema(schema)),
                to_spark_schema(schema),
            )

    def unpack_blobs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for chunk in deserialize_values(batches):
            yield from to_normalized_batches(chunk, schema)

    # `take` copies the rows, whereas a slice would be pickled with the buffers of the whole table.
    row_count = len(arrow_table)
    chunks = [
        arrow_table.take(np.arange(start, min(start + _ROWS_PER_BLOB, row_count)))
        for start in range(0, row_count, _ROWS_PER_BLOB)
    ]
    blob_rows = [(bytearray(blob),) for blob in serialize_values(chunks).to_pylist()]
    with _lock, compat.with_driver_python(spark), filter_pandas_warning():
        blob_df = spark.createDataFrame(blob_rows, "blob binary")
    return map_arrow(blob_df.coalesce(max(len(chunks), 1)), unpack_blobs, schema)


def map_arrow(df: DataFrame, stage: BatchStage, schema: pa.Schema) -> DataFrame:
    """Apply `stage` to each partition of `df`. `translate_spark_errors` restores a `SparkEvalError` that it raises."""

    def run_stage(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        # Spark's worker runs the garbage collector after each task. Freezing the imported modules saves 60 ms of it.
        if not gc.get_freeze_count():
            gc.freeze()
        try:
            yield from stage(batches)
        except SparkEvalError as error:
            raise RuntimeError(encode_task_error(str(error), type(error).__name__)) from None

    with _lock, filter_pandas_warning(), compat.with_driver_python(df.sparkSession), compat.with_fast_pickling():
        return df.mapInArrow(run_stage, to_spark_schema(schema))
