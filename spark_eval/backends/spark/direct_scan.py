"""Detection of a direct scan: a DataFrame that only selects columns and partitions of local Parquet files.

pyarrow reads the same rows from those files, so such a DataFrame can take the `spark-parquet` route.
"""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from spark_eval.backends.files.file_table import FileTable
from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM, FileInfo, parse_scheme
from spark_eval.backends.inputs import ColumnProjection
from spark_eval.backends.spark.arrow_conversion import get_arrow_schema
from spark_eval.backends.spark.compat import FileScan, PartitionDirectory, QueryPlan, is_classic
from spark_eval.backends.spark.hadoop import create_hadoop_conf, parse_file_statuses
from spark_eval.backends.spark.identity import find_access_restriction
from spark_eval.core import column_lookup
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.sql_text import quote_identifier
from spark_eval.engine.prepare.casts import normalize_type

TARGET_TASK_BYTES = 512 << 20
_PARQUET_FORMAT_CLASS = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"
_LISTING_INDEX_CLASSES = ("InMemoryFileIndex", "CatalogFileIndex")
_SUPPORTED_READER_OPTIONS = {
    "path",
    "paths",
    "basepath",
    "mergeschema",
    "pathglobfilter",
    "recursivefilelookup",
    "compression",
    "serialization.format",
    "parquet.page.verify-checksum.enabled",
}
_FILE_URL_PREFIX = re.compile(r"^file:(//[^/]*)?")
_SUPPORTED_METADATA_KEYS = {"comment", "ml_attr", "scale", "spark_eval.label_join"}


class DirectScanError(Exception):
    """The DataFrame is not a direct scan. The message becomes the route's reason."""


def extract_file_table(df: DataFrame, projection: ColumnProjection) -> FileTable:
    """Return the files that Spark would read for the columns of `projection`, with Spark's partition values.

    Raises:
        DirectScanError: pyarrow might read other rows than Spark, or might read them with other permissions.
    """
    if not is_classic(df.sparkSession):
        raise DirectScanError("Spark Connect does not expose a DataFrame's plan")
    schema = get_arrow_schema(df)
    column_names = _list_top_level_columns(schema, projection)
    try:
        # `select` makes a new plan. The plan of `df` itself may date from before `df` was cached.
        scan = _find_file_scan(df.select(*(df[quote_identifier(name)] for name in column_names)))
        _require_supported_relation(scan, df, column_names)
        _require_same_identity(scan, df)
        table = _list_scanned_files(scan, schema, column_names).infer_schema()
        _require_same_types(table.schema, schema, column_names)
    except DirectScanError:
        raise
    except SparkEvalError as error:
        raise DirectScanError(f"pyarrow cannot read the files ({error})") from None
    except Exception:  # the platform hides or has changed the private API
        raise DirectScanError("this Spark does not expose a DataFrame's plan") from None
    return replace(table, schema=schema)


def _list_top_level_columns(schema: pa.Schema, projection: ColumnProjection) -> list[str]:
    """Return the distinct top-level columns that the names of `projection` refer to."""
    base_names = (column_lookup.get_base_name(schema, name) for name in projection.names)
    matches = (column_lookup.find_column(schema, name) for name in base_names)
    return list(dict.fromkeys(path[0] for path, _ in filter(None, matches)))


def _find_file_scan(df: DataFrame) -> FileScan:
    plan = QueryPlan(df)
    if plan.has_computed_columns:
        raise DirectScanError("the DataFrame computes or renames a column")
    if not plan.has_relation_source:
        raise DirectScanError(f"the DataFrame is not a scan of files ({plan.source_name})")
    scan = plan.find_unfiltered_scan()
    if scan is None:
        raise DirectScanError("the DataFrame filters rows, or is not a scan of files")
    return scan


def _require_supported_relation(scan: FileScan, df: DataFrame, column_names: Sequence[str]) -> None:
    if scan.format_class_name != _PARQUET_FORMAT_CLASS:
        raise DirectScanError("the files are not plain Parquet")
    if scan.index_class_name not in _LISTING_INDEX_CLASSES:
        raise DirectScanError("a transaction log defines the table's files")
    unsupported_options = scan.option_names - _SUPPORTED_READER_OPTIONS
    reads_by_field_id = df.sparkSession.conf.get("spark.sql.parquet.fieldId.read.enabled", "false") == "true"
    is_case_sensitive = df.sparkSession.conf.get("spark.sql.caseSensitive", "false") == "true"
    if unsupported_options or reads_by_field_id or is_case_sensitive:
        raise DirectScanError("reader options may change the rows")
    for field in (df.schema[name] for name in column_names):
        type_name = field.dataType.simpleString()
        if set(field.metadata) - _SUPPORTED_METADATA_KEYS or "timestamp" in type_name or "collate" in type_name:
            raise DirectScanError(f'the type or metadata of column "{field.name}" needs Spark\'s reader')


def _require_same_identity(scan: FileScan, df: DataFrame) -> None:
    """Raise `DirectScanError` unless pyarrow has the same access to the files as Spark. This opens no file."""
    _require_local_files(scan.root_urls)
    restriction = find_access_restriction(df.sparkSession, create_hadoop_conf(df.sparkSession, {}))
    if restriction is not None:
        raise DirectScanError(restriction)


def _require_local_files(urls: Iterable[str]) -> None:
    """Raise `DirectScanError` for a remote URL. The JVM and Python share an identity only on the local file system."""
    for url in urls:
        if not url.startswith("file:"):
            raise DirectScanError(f"only Spark's connector has Spark's identity and endpoint on {parse_scheme(url)}://")


def _list_scanned_files(scan: FileScan, schema: pa.Schema, column_names: Sequence[str]) -> FileTable:
    """Return the non-empty files of `scan`, sorted by path, with the partition columns among `column_names`."""
    partition_indices = {name: index for index, name in enumerate(scan.partition_names) if name in column_names}
    files: list[FileInfo] = []
    partition_values: dict[str, list[Any]] = {name: [] for name in partition_indices}
    for directory in scan.list_directories():
        directory_files = parse_file_statuses(directory.file_status_text)
        if len(directory_files) != directory.file_count:
            raise DirectScanError("Spark's file listing has an unknown format")
        non_empty_files = [file for file in directory_files if file.size]
        files += non_empty_files
        for name, index in partition_indices.items():
            value = _get_partition_value(directory, index, schema.field(name).type)
            partition_values[name] += [value] * len(non_empty_files)
    if not files:
        raise DirectScanError("the DataFrame has no files")
    _require_local_files(file.path for file in files)  # a partition may lie outside its table's location
    sort_order = sorted(range(len(files)), key=lambda index: files[index].path)
    partitions = pa.table(
        {name: pa.array(values, schema.field(name).type).take(sort_order) for name, values in partition_values.items()}
    )
    file_infos = [replace(files[index], path=_FILE_URL_PREFIX.sub("", files[index].path)) for index in sort_order]
    return FileTable(LOCAL_FILE_SYSTEM, file_infos, partitions, "parquet", {}, ColumnProjection())


def _get_partition_value(directory: PartitionDirectory, index: int, data_type: pa.DataType) -> Any:
    try:
        return directory.get_partition_value(index, data_type)
    except TypeError:
        raise DirectScanError(f"a partition column of type {data_type} needs Spark's reader") from None


def _require_same_types(file_schema: pa.Schema, df_schema: pa.Schema, column_names: Sequence[str]) -> None:
    for name in column_names:
        file_field = column_lookup.find_field(file_schema, name)
        if file_field is None or _strip_field_names(file_field.type) != _strip_field_names(df_schema.field(name).type):
            raise DirectScanError(f'the files have column "{name}" in another type than the DataFrame')


def _strip_field_names(data_type: pa.DataType) -> Any:
    """Return the normalized `data_type`, with each nested type as a list of its children's types."""
    data_type = normalize_type(data_type)
    if not pa.types.is_nested(data_type):
        return data_type
    return [_strip_field_names(data_type.field(index).type) for index in range(data_type.num_fields)]


def coalesce_scan_tasks(df: DataFrame, input_bytes: float) -> DataFrame:
    """Coalesce a deterministic scan of Parquet or ORC files into tasks of up to `TARGET_TASK_BYTES` on average.

    A task's histogram has the same size for any number of rows, so fewer tasks return less. Any other `df` is returned
    unchanged.
    """
    with suppress(Exception):  # Spark Connect, a source that is not files, or an infinite `input_bytes`
        plan = QueryPlan(df)
        if plan.is_deterministic and plan.has_relation_source and plan.get_file_format_name() in ("Parquet", "ORC"):
            core_count = df.sparkSession.sparkContext.defaultParallelism
            return df.coalesce(core_count * math.ceil(input_bytes / TARGET_TASK_BYTES / core_count))
    return df
