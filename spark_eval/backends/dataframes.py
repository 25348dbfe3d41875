"""Conversion of a `ResolvedInput` to a batch or streaming Spark DataFrame."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from spark_eval.backends.files.file_table import FileTable
from spark_eval.backends.files.filesystem import parse_scheme
from spark_eval.backends.input_resolver import SPARK_FILE_FORMATS, ResolvedInput, get_session_for_resolved_input
from spark_eval.backends.inputs import ColumnProjection
from spark_eval.backends.local.memory import MemoryTable
from spark_eval.backends.partitioned_table import read_all_rows
from spark_eval.backends.path_resolver import resolve_input
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.core.column_lookup import find_sql_expressions
from spark_eval.core.errors import SparkEvalError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def create_dataframe(resolved_input: ResolvedInput, spark: SparkSession, *, all_columns: bool = False) -> DataFrame:
    """Return the filtered input as a DataFrame, with an added column for each requested SQL expression."""
    from spark_eval.backends.spark import arrow_conversion, columns, times

    resolved_input = check_visibility(bind_session(resolved_input, spark), spark)
    input_spec = resolved_input.input_spec
    display_name = (input_spec.data or input_spec.format) if input_spec.is_named else "the table"
    error_context = "The query fails" if input_spec.format == "sql" else f'Cannot read "{display_name}"'
    with translate_spark_errors(error_context):
        df = _read_unfiltered(resolved_input, spark, all_columns)
        df = columns.with_distinct_names(df, (*resolved_input.projection.names, input_spec.where or ""))
    df = columns.apply_filter(df, input_spec.where) if input_spec.where else df
    df = times.filter_to_period(df, input_spec.period_filter) if input_spec.period_filter else df
    names = [name for name in resolved_input.projection.names if name != f"({input_spec.where})"]
    return columns.with_expressions(df, find_sql_expressions(arrow_conversion.get_arrow_schema(df), names))


def _read_unfiltered(resolved_input: ResolvedInput, spark: SparkSession, all_columns: bool) -> DataFrame:
    from spark_eval.backends.spark import arrow_conversion, readers

    input_spec, table, listing = resolved_input.input_spec, resolved_input.table, resolved_input.listing
    if isinstance(table, MemoryTable):
        return arrow_conversion.from_arrow(spark, table.arrow_table)
    if table is not None and listing is not None:
        projection = None if all_columns else resolved_input.projection
        if resolved_input.is_driver_only:
            return _read_on_driver(spark, table, projection)
        return readers.read_file_table(spark, table, listing.root, projection)
    if listing is not None:
        reader = spark.read.format(str(listing.table_format)).options(**input_spec.text_options)
        return reader.load(listing.file_system.to_url(listing.root))
    if not input_spec.is_named:
        return input_spec.data
    if input_spec.format == "sql":
        return readers.read_query(spark, input_spec.data)
    if input_spec.format == "table":
        return readers.read_catalog_table(spark, input_spec.data, input_spec.text_options)
    location = input_spec.data or None
    if location and parse_scheme(location) is None:
        resolved_path = resolve_input(location, "spark", input_spec.text_options, spark)
        if resolved_path.file_system.get_file_info(resolved_path.path):
            location = resolved_path.file_system.to_url(resolved_path.path)
    return spark.read.format(str(input_spec.format)).options(**input_spec.text_options).load(location)


def _read_on_driver(spark: SparkSession, table: FileTable, projection: ColumnProjection | None) -> DataFrame:
    """Read the columns of `projection`, or all columns, in this process, and send the rows to Spark."""
    from spark_eval.backends.spark import arrow_conversion, readers

    table = table.infer_exact_schema()
    all_names = table.schema.names
    column_names = all_names if projection is None else projection.select_referenced_columns(all_names)
    arrow_table = read_all_rows(table, column_names or all_names[:1])
    return readers.add_placeholder_columns(arrow_conversion.from_arrow(spark, arrow_table), all_names)


def create_stream(resolved_input: ResolvedInput, where: str | None) -> DataFrame:
    """Return the input as a streaming DataFrame. Files that arrive later must have the schema of the current ones."""
    spark = get_session_for_resolved_input(resolved_input)
    from spark_eval.backends.spark import columns, readers, streams

    resolved_input = bind_session(resolved_input, spark)
    input_spec, table, listing = resolved_input.input_spec, resolved_input.table, resolved_input.listing
    if listing is None:
        stream = streams.open_stream(spark, input_spec.data, str(input_spec.format), input_spec.text_options, None)
    else:
        file_format = table.file_format if isinstance(table, FileTable) else str(listing.table_format)
        if isinstance(table, FileTable) and file_format not in SPARK_FILE_FORMATS:
            raise SparkEvalError(
                f"A stream of files must be Parquet, ORC or JSON, got {file_format}. For other formats, pass a "
                "streaming DataFrame to monitor in Python."
            )
        schema = None if file_format in ("delta", "iceberg", "hudi") else create_dataframe(resolved_input, spark).schema
        options = readers.get_stream_options(table) if isinstance(table, FileTable) else input_spec.text_options
        stream = streams.open_stream(spark, listing.file_system.to_url(listing.root), file_format, options, schema)
        if isinstance(table, FileTable):
            stream = readers.normalize_stream_partitions(stream, table, listing.root)
    return columns.apply_filter(stream, where) if where else stream


def bind_session(resolved_input: ResolvedInput, spark: SparkSession) -> ResolvedInput:
    """Return `resolved_input` with its path resolved by `spark`, if it was resolved without that session."""
    if resolved_input.reopen is None or resolved_input.session is spark:
        return resolved_input
    reopened_input = resolved_input.reopen(spark) or resolved_input
    return replace(
        resolved_input,
        input_spec=reopened_input.input_spec,
        table=reopened_input.table,
        listing=reopened_input.listing,
        session=spark,
    )


def check_visibility(resolved_input: ResolvedInput, spark: SparkSession) -> ResolvedInput:
    """Return `resolved_input` with `is_driver_only` set. Driver-only files get a schema, which Spark cannot infer."""
    from spark_eval.backends.spark.visibility import can_executors_read

    table = resolved_input.table
    if resolved_input.is_driver_only is not None or not isinstance(table, FileTable):
        return resolved_input
    if can_executors_read(spark, table):
        return replace(resolved_input, is_driver_only=False)
    return replace(resolved_input, table=table.infer_schema() if table.schema is None else table, is_driver_only=True)
