"""Readers that turn files, catalog tables and queries into Spark DataFrames."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_eval.backends.files import json_reader
from spark_eval.backends.files.file_table import FileTable
from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM, ArrowFileSystem
from spark_eval.backends.files.partitions import has_uniform_layout, is_discoverable_by_spark
from spark_eval.backends.inputs import ColumnProjection
from spark_eval.backends.spark.arrow_conversion import map_arrow, to_normalized_batches, to_spark_schema
from spark_eval.backends.spark.columns import get_column
from spark_eval.backends.spark.hadoop import escape_glob, select_hadoop_options
from spark_eval.backends.spark.sources import create_task_dataframe, plan_task_partitions
from spark_eval.core.errors import NoDataError, SparkEvalError, format_suggestion

MAX_BINARY_FILE_BYTES = 1 << 30  # the `binaryFile` source holds a whole file in one value
_MAX_EXPLICIT_FILES = 32  # above this count, Spark is given the directories if possible
_VERIFY_CHECKSUMS = "parquet.page.verify-checksum.enabled"
# Matches UTF-8 text that was decoded as Latin-1.
_UTF8_AS_LATIN1 = r"\A(?:[\x00-\x7F]|[\xC2-\xDF][\x80-\xBF]|[\xE0-\xEF][\x80-\xBF]{2}|[\xF0-\xF4][\x80-\xBF]{3})*\z"
_SCHEMA_CONFLICT_PATTERN = re.compile(r"CANNOT_MERGE|Failed (to merge|merging)|PARQUET_TYPE_|Illegal Parquet type")


def read_query(spark: SparkSession, query: str) -> DataFrame:
    # A subquery is read-only, whereas `spark.sql` would execute a statement such as DROP TABLE immediately.
    return spark.sql(f"SELECT * FROM (\n{query.strip().rstrip(';')}\n)")


def read_catalog_table(spark: SparkSession, name: str, options: Mapping[str, str]) -> DataFrame:
    if not spark.catalog.tableExists(name):
        database, _, table_name = name.rpartition(".")
        is_listable = not database or spark.catalog.databaseExists(database)
        table_names = [table.name for table in spark.catalog.listTables(database or None)] if is_listable else []
        hint = format_suggestion(table_name, table_names) if table_names else "Check the name."
        raise SparkEvalError(f'There is no file, directory or table "{name}". {hint}')
    return spark.read.options(**options).table(name)


def read_file_table(spark: SparkSession, table: FileTable, root: str, projection: ColumnProjection | None) -> DataFrame:
    """Return the rows that the local route reads from `table`: the columns of `projection`, or else all.

    Spark's own reader is used where it gives those rows, since it prunes partitions and pushes filters down.
    """
    if can_use_spark_reader(table, root):
        try:
            return read_with_spark(spark, table, root)
        except Exception as error:  # classic Spark, Py4J and Connect each raise another class
            if not _SCHEMA_CONFLICT_PATTERN.search(str(error)):
                raise
    table = table.infer_exact_schema()
    all_names = table.schema.names
    column_names = projection.select_referenced_columns(all_names) if projection and projection.names else all_names
    return add_placeholder_columns(read_with_pyarrow(spark, table, column_names or all_names[:1]), all_names)


def get_stream_options(table: FileTable) -> dict[str, str]:
    """Return the options of Spark's file source for a stream of `table`'s directory."""
    return {_VERIFY_CHECKSUMS: "true", **table.options}


def normalize_stream_partitions(stream: DataFrame, table: FileTable, root: str) -> DataFrame:
    """Return a stream of `table`'s directory with the partition values that a batch read has."""
    if table.partitions.num_columns and not has_uniform_layout(root, [file.path for file in table.files]):
        display_path = table.file_system.to_url(root).removeprefix("file://")
        raise SparkEvalError(
            f'The files in "{display_path}" are not all in partition directories of the same columns, so a stream '
            "would skip some. Move them, or pass --option recursiveFileLookup=true."
        )
    for field in table.partitions.schema:
        if pa.types.is_string(field.type):
            value = get_column((field.name,))
            decoded = F.encode(value, "ISO-8859-1").cast("string")
            stream = stream.withColumn(field.name, F.when(value.rlike(_UTF8_AS_LATIN1), decoded).otherwise(value))
    return stream


def can_use_spark_reader(table: FileTable, root: str) -> bool:
    """Return whether Spark's own reader supports the file system, column types and directory layout of `table`."""
    types: dict[str, pa.DataType] = {}
    has_uniform_types = all(
        types.setdefault(field.name.lower(), field.type) == field.type
        for metadata in table.file_metadata
        for field in metadata.schema
    )
    is_reachable = not isinstance(table.file_system, ArrowFileSystem) or table.file_system.is_local
    is_supported_columnar = (
        table.file_format in ("parquet", "orc")
        and has_uniform_types
        and all(metadata.is_spark_compatible for metadata in table.file_metadata)
    )
    is_supported_json = table.file_format == "json" and all(
        table.make_split(file).codec in (None, "gzip", "bz2") for file in table.files
    )
    if not (is_reachable and (is_supported_columnar or is_supported_json)):
        return False
    paths = [file.path for file in table.files]
    return not table.partitions.num_columns or is_discoverable_by_spark(root, paths, table.partitions)


def read_with_spark(spark: SparkSession, table: FileTable, root: str) -> DataFrame:
    """Read the listed files with Spark's own reader, and give the partition columns the types of the other routes."""
    # `table.files` already reflects the options that select files. The glob filter lets whole directories be named.
    glob_options = {name: value for name, value in table.options.items() if name == "pathGlobFilter"}
    listing_options = glob_options | select_hadoop_options(table.options)
    options = dict(listing_options)
    if table.file_format == "json":
        is_multiline = json_reader.is_single_json_value(table.make_split(table.files[0]))
        options |= {"mode": "FAILFAST", "multiLine": str(is_multiline)}
    elif not table.has_complete_schema or len({tuple(metadata.schema.names) for metadata in table.file_metadata}) != 1:
        options["mergeSchema"] = "true"  # Spark reads every footer, and fails if a column's type differs
    if table.file_format == "parquet":
        options[_VERIFY_CHECKSUMS] = "true"
    if table.partitions.num_columns:
        options["basePath"] = table.file_system.to_url(root)
    else:
        options["recursiveFileLookup"] = "true"  # turns partition discovery off
    reader = spark.read.format(table.file_format).options(**options)
    load_paths = _choose_load_paths(spark, table, listing_options)
    df = reader.load(load_paths)
    if not df.columns:
        raise NoDataError(f"{table.make_split(table.files[0]).display_path} is empty. Check the export that wrote it.")
    partition_fields = {field.name: field for field in to_spark_schema(table.partitions.schema)}
    schema = T.StructType([partition_fields.get(field.name, field) for field in df.schema])
    if schema != df.schema:
        df = reader.schema(schema).load(load_paths)
    return _copy_column_metadata(df, table)


def _choose_load_paths(spark: SparkSession, table: FileTable, listing_options: Mapping[str, str]) -> list[str]:
    """Return the escaped URLs of the files of `table`, or of their directories if those contain no other files.

    Spark makes a file system call for each path, so fewer paths load faster.
    """
    file_patterns = [escape_glob(table.file_system.to_url(file.path)) for file in table.files]
    directories = list(dict.fromkeys(pattern.rpartition("/")[0] for pattern in file_patterns))
    is_nested = len({directory.count("/") for directory in directories}) > 1
    if len(file_patterns) <= _MAX_EXPLICIT_FILES or is_nested:
        return file_patterns
    listing_reader = spark.read.format("binaryFile").options(recursiveFileLookup="true", **listing_options)
    directory_file_count = len(listing_reader.load(directories).inputFiles())
    return directories if directory_file_count == len(file_patterns) else file_patterns


def _copy_column_metadata(df: DataFrame, table: FileTable) -> DataFrame:
    """Give the columns the metadata that the local route's readers give them: JSON's dates, and categorical codes."""
    sampled_schema = table.schema
    if sampled_schema is None and table.file_format == "json":
        sampled_schema = json_reader.sample_schema(table.make_split(max(table.files, key=lambda file: file.size)))
    tagged_fields = [
        field for field in sampled_schema or () if any(key.startswith(b"spark_eval.") for key in field.metadata or ())
    ]
    spark_types = {field.name: field.dataType for field in df.schema}
    metadata_by_name = {
        field.name: field.metadata
        for field in to_spark_schema(pa.schema(tagged_fields))
        if spark_types.get(field.name) == field.dataType
    }
    if not metadata_by_name:
        return df
    return df.select(
        *(
            get_column((field.name,)).alias(field.name, metadata=field.metadata | metadata_by_name.get(field.name, {}))
            for field in df.schema
        )
    )


def read_with_pyarrow(spark: SparkSession, table: FileTable, column_names: list[str]) -> DataFrame:
    """Read `column_names` with the readers of the local route, inside Spark's tasks."""
    schema = pa.schema([table.schema.field(name) for name in column_names])
    if not isinstance(table.file_system, ArrowFileSystem):
        return _read_fetched_files(spark, table, schema)
    partition_df, get_partitions = create_task_dataframe(spark, plan_task_partitions(spark, table))

    def read_partitions(id_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for input_partition in get_partitions(id_batches):
            for arrow_table in table.read_partition(input_partition, column_names):
                yield from to_normalized_batches(arrow_table, schema)

    return map_arrow(partition_df, read_partitions, schema)


def _read_fetched_files(spark: SparkSession, table: FileTable, schema: pa.Schema) -> DataFrame:
    """Read files that only Spark's connector can open: Spark fetches the bytes, and the task parses a local copy.

    A CSV file above `MAX_BINARY_FILE_BYTES` is fetched line by line.
    """
    is_csv = table.file_format == "csv"
    large_paths = [file.path for file in table.files if is_csv and file.size > MAX_BINARY_FILE_BYTES]
    small_patterns = [escape_glob(file.path) for file in table.files if file.size and file.path not in large_paths]
    file_indices = {_strip_authority(file.path): index for index, file in enumerate(table.files)}
    local_table = replace(table, file_system=LOCAL_FILE_SYSTEM)

    def read_local_copies(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        path_content_pairs = (
            pair
            for batch in batches
            for pair in zip(batch["path"].to_pylist(), batch["content"].to_pylist(), strict=True)
        )
        for path, pairs in itertools.groupby(path_content_pairs, key=lambda pair: pair[0]):
            file_index = _find_file_index(path, file_indices)
            is_line_by_line = path in large_paths
            # Lines are already decompressed, so their copy must not keep the extension of a codec.
            file_name = "lines" if is_line_by_line else local_table.files[file_index].name
            chunks = (content + b"\n" * is_line_by_line for _, content in pairs)
            yield from _read_local_copy(local_table, file_index, file_name, chunks, schema)

    hadoop_options = select_hadoop_options(table.options)
    content_dfs = []
    if small_patterns:
        reader = spark.read.format("binaryFile").options(recursiveFileLookup="true", **hadoop_options)
        content_dfs.append(reader.load(small_patterns).select("path", "content"))
    for large_path in large_paths:
        lines = spark.read.options(**hadoop_options).text(escape_glob(large_path)).coalesce(1)
        content_dfs.append(
            lines.select(F.lit(large_path).alias("path"), F.col("value").cast("binary").alias("content"))
        )
    parsed_dfs = (map_arrow(content_df, read_local_copies, schema) for content_df in content_dfs)
    return reduce(lambda left, right: left.union(right), parsed_dfs)


def _read_local_copy(
    local_table: FileTable, file_index: int, file_name: str, chunks: Iterable[bytes], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Write `chunks` to a temporary file, and read it as the file at `file_index` of `local_table`."""
    with tempfile.TemporaryDirectory() as directory:
        copy_path = os.path.join(directory, file_name)
        with open(copy_path, "wb") as copy_file:
            copy_file.writelines(chunks)
        file_info = LOCAL_FILE_SYSTEM.get_file_info(copy_path)
        assert file_info is not None
        copy_table = replace(local_table, files=[file_info], partitions=local_table.partitions.slice(file_index, 1))
        for arrow_table in copy_table.read_partition([(0, 0, file_info.size)], schema.names):
            yield from to_normalized_batches(arrow_table, schema)


def _find_file_index(url: str, file_indices: Mapping[str, int]) -> int:
    """Return the index of the file that Spark reports as `url`, which may be percent-encoded."""
    return next(
        index for candidate in (url, unquote(url)) for path, index in file_indices.items() if candidate.endswith(path)
    )


def _strip_authority(path: str) -> str:
    """Return `path` without its scheme and host, which Spark may normalize."""
    return "/" + path.split("://", 1)[-1].split(":", 1)[-1].partition("/")[2]


def add_placeholder_columns(df: DataFrame, column_names: list[str]) -> DataFrame:
    """Add a null column for each of `column_names` that was not read, so that error messages can suggest its name."""
    placeholder_columns = [F.lit(None).alias(name) for name in column_names if name not in df.columns]
    return df.select("*", *placeholder_columns) if placeholder_columns else df
