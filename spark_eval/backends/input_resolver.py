"""Resolution of an `Input` to its files or in-memory table, without reading rows, and to its Spark session."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from spark_eval.backends.files.file_table import FileTable
from spark_eval.backends.files.filesystem import ArrowFileSystem, parse_scheme
from spark_eval.backends.files.formats import FILE_FORMATS, is_table_name
from spark_eval.backends.files.listing import FileListing, list_files
from spark_eval.backends.files.options import validate_options
from spark_eval.backends.files.partitions import has_uniform_layout
from spark_eval.backends.inputs import ColumnProjection, Input
from spark_eval.backends.local.memory import MemoryTable, create_memory_table
from spark_eval.backends.partitioned_table import PartitionedTable
from spark_eval.backends.path_resolver import ResolvedPath, resolve_input
from spark_eval.backends.period_table import PeriodFilteredTable
from spark_eval.backends.route_planner import SPARK_ENGINES
from spark_eval.backends.spark import session as spark_session
from spark_eval.backends.spark.session import get_session
from spark_eval.core.column_lookup import find_field, find_sql_expressions
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.settings import Settings

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

SPARK_FILE_FORMATS = ("parquet", "orc", "json")  # the formats that are passed to Spark's own reader
MAX_FILES_FOR_SCHEMA_INFERENCE = 1000  # with `all_columns`, where the columns to be used are unknown


def is_spark_dataframe(data: Any) -> bool:
    return hasattr(type(data), "mapInArrow")


@dataclass(frozen=True)
class ResolvedInput:
    """An input whose path has been resolved and listed.

    Attributes:
        input_spec: the input, with only those filters that still have to be applied to `table`.
        projection: the requested columns and expressions. With a `table`, it includes those of the filters.
        table: the files or the in-memory rows; None if only Spark can open the source.
        listing: the files of a path, including a path to a Delta, Iceberg or Hudi table.
        session: the session whose identity and default file system resolved the path.
        reopen: resolves the path again with another session. It returns None if the path resolves as before.
        is_driver_only: whether Spark's executors cannot read the files; None until that is checked.
        settings: used only to name the parameter of an expression in an error message.
    """

    input_spec: Input
    projection: ColumnProjection
    table: FileTable | MemoryTable | None = None
    listing: FileListing | None = None
    session: SparkSession | None = None
    reopen: Callable[[SparkSession], ResolvedInput | None] | None = None
    is_driver_only: bool | None = None
    settings: Settings | None = None

    @property
    def expressions(self) -> list[str]:
        """The requested names that only SQL can resolve."""
        if self.table is None or self.table.schema is None:
            return []
        return find_sql_expressions(self.table.schema, self.projection.names)

    @property
    def spark_requirement(self) -> str | None:
        """The reason why only Spark can produce the rows, or None."""
        if self.table is None and self.listing:
            return "a transaction log defines the table's files"
        if self.table is None:
            return "the input is a Spark DataFrame or data source"
        if isinstance(self.table, FileTable) and not isinstance(self.table.file_system, ArrowFileSystem):
            return "only Spark's connector can read the files"
        if self.input_spec.where or self.expressions:
            return "the call uses SQL"
        return None

    @property
    def filtered_table(self) -> PartitionedTable:
        """The rows of `table` that pass the period filter."""
        assert self.table is not None
        period_filter = self.input_spec.period_filter
        return PeriodFilteredTable(self.table, period_filter) if period_filter else self.table


def open_input(
    input_spec: Input,
    projection: ColumnProjection,
    engine: str = "auto",
    *,
    all_columns: bool = False,
    spark: SparkSession | None = None,
) -> ResolvedInput:
    """Resolve and list `input_spec` without reading its rows.

    Args:
        all_columns: keep the values of the columns that `projection` does not reference.
        spark: the session that will read the input, if that is known.
    """
    if is_spark_dataframe(input_spec.data):
        if input_spec.data.isStreaming:
            raise SparkEvalError(
                "Expected a batch DataFrame, got a streaming one. For a stream, use spark_eval.monitor."
            )
        return ResolvedInput(input_spec, projection)
    extended_projection = _add_filter_columns(projection, input_spec)
    if not input_spec.is_named:
        memory_table = create_memory_table(input_spec.data, None if all_columns else extended_projection)
        return ResolvedInput(input_spec, extended_projection, memory_table)
    file_format = _get_declared_format(input_spec)
    if not input_spec.data and (file_format is None or file_format in (*FILE_FORMATS, "table", "sql")):
        raise SparkEvalError("The input is empty: expected a path, a table name or a query.")
    if file_format is not None and file_format not in FILE_FORMATS:
        source_format = (
            file_format if file_format in ("table", "sql") else input_spec.format
        )  # keeps a class name's case
        return ResolvedInput(replace(input_spec, format=source_format), projection)

    def resolve_path(session: SparkSession | None) -> ResolvedPath:
        return resolve_input(input_spec.data, engine, input_spec.text_options, session)

    def open_files(path: ResolvedPath) -> ResolvedInput:
        resolved_input = _open_files(input_spec, path, file_format, extended_projection, all_columns)
        table_projection = extended_projection if resolved_input.table else projection
        return replace(resolved_input, projection=table_projection, session=path.session)

    def resolve_files_again(session: SparkSession) -> ResolvedInput | None:
        other_path = resolve_path(session)
        return None if other_path == resolved_path else open_files(other_path)

    is_remote = parse_scheme(input_spec.data) not in (None, "file")
    if spark is None and (engine in SPARK_ENGINES or (engine == "auto" and is_remote and input_spec.where)):
        spark = get_session(required_by=_format_spark_argument(ResolvedInput(input_spec, projection), engine))
    resolved_path = resolve_path(spark)
    return replace(open_files(resolved_path), reopen=resolve_files_again)


def _add_filter_columns(projection: ColumnProjection, input_spec: Input) -> ColumnProjection:
    """Return `projection` with the `where` expression and the date column of `input_spec` as optional names."""
    filter_names = [f"({input_spec.where})"] if input_spec.where else []
    if input_spec.period_filter and input_spec.period_filter.column:
        filter_names.append(input_spec.period_filter.column)
    return ColumnProjection(projection.required, (*projection.optional, *filter_names))


def _get_declared_format(input_spec: Input) -> str | None:
    """Return the format of a named input, or None if it must be detected from its files."""
    if input_spec.format:
        return input_spec.format.lower()
    return "table" if is_table_name(input_spec.data or "") else None


def _open_files(
    input_spec: Input, path: ResolvedPath, file_format: str | None, projection: ColumnProjection, all_columns: bool
) -> ResolvedInput:
    def get_session_time_zone() -> str | None:
        spark = path.session or spark_session.get_active_session()
        return None if spark is None else spark.conf.get("spark.sql.session.timeZone")

    # pyarrow ignores Hadoop's options, so they are rejected before a request goes to an endpoint that they do not name.
    if isinstance(path.file_system, ArrowFileSystem):
        file_system_options = {name: value for name, value in input_spec.text_options.items() if name.startswith("fs.")}
        validate_options(file_system_options, file_format or "these", is_hadoop=False)
    try:
        listing = list_files(
            path.file_system, path.path, input_spec.data, input_spec.text_options, get_session_time_zone
        )
    except OSError as error:
        raise SparkEvalError(f'Cannot read "{input_spec.data}": {error}') from None
    if listing.table_format:
        return ResolvedInput(input_spec, projection, listing=listing)
    table = FileTable.from_listing(listing, file_format, input_spec.text_options, projection, input_spec.data)
    period_filter = input_spec.period_filter
    can_prune = period_filter is not None and _can_prune(listing, period_filter.column)
    if period_filter and can_prune and (pruned_table := table.prune_partitions(period_filter)):
        table, input_spec = pruned_table, replace(input_spec, period_filter=None)
    is_schema_inferred_by_spark = (
        table.file_format == "json" and path.session is not None and has_spark_file_system(table)
    )
    if not is_schema_inferred_by_spark and (table.file_format not in SPARK_FILE_FORMATS or path.can_read_footers):
        table = table.infer_schema(MAX_FILES_FOR_SCHEMA_INFERENCE) if all_columns else table.infer_schema()
    return ResolvedInput(input_spec, projection, table, listing)


def _can_prune(listing: FileListing, date_column: str) -> bool:
    """Return False if a file may lie outside the partitions of `date_column`, and so store that column itself."""
    field = find_field(listing.partitions.schema, date_column)
    if field is None or not listing.partitions[field.name].null_count:
        return True
    return has_uniform_layout(listing.root, [file.path for file in listing.files])


def has_spark_file_system(table: FileTable) -> bool:
    """Return whether Spark's own readers can open the files of `table`."""
    return not isinstance(table.file_system, ArrowFileSystem) or table.file_system.is_local


def get_session_for_resolved_input(resolved_input: ResolvedInput, engine: str = "auto") -> SparkSession:
    """Return the DataFrame's session, the session that resolved the path, or else the active or a new session."""
    input_spec = resolved_input.input_spec
    if is_spark_dataframe(input_spec.data):
        return input_spec.data.sparkSession
    if resolved_input.session is not None:
        return resolved_input.session
    return get_session_for_input(input_spec, required_by=_format_spark_argument(resolved_input, engine))


def get_session_for_input(input_spec: Input, *, required_by: str) -> SparkSession:
    """Return the active session, or start one that has a catalog if `input_spec` needs one."""
    needs_catalog = input_spec.is_named and _get_declared_format(input_spec) in ("table", "sql")
    return get_session(catalog=needs_catalog, required_by=required_by)


def _format_spark_argument(resolved_input: ResolvedInput, engine: str) -> str:
    """Return the argument that needs Spark, as the subject of an error message."""
    input_spec = resolved_input.input_spec
    if input_spec.format == "table":
        return f'The input "{input_spec.data}" is not a file or directory, and a catalog table'
    if input_spec.format and input_spec.format.lower() not in FILE_FORMATS:
        return f'format="{input_spec.format}" (--format)'
    if resolved_input.listing is not None and resolved_input.listing.table_format:
        return f'The {resolved_input.listing.table_format} table "{input_spec.data}"'
    if input_spec.where:
        return f'where="{input_spec.where}" (--where)'
    if resolved_input.expressions:
        expression = resolved_input.expressions[0]
        parameter = _find_parameter(resolved_input.settings, expression) if resolved_input.settings else None
        argument = f'{parameter}="{expression}"' if parameter else f'"{expression}"'
        return f"{argument} is not a column, and a SQL expression"
    return f'engine="{engine}" (--engine)' if engine in SPARK_ENGINES else "This call"


def _find_parameter(settings: Settings, expression: str) -> str | None:
    """Return the name of the parameter whose value contains `expression`."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    values |= {"score": values.pop("models"), "by": settings.segment_columns}
    for name in ("label", "score", "by", *values):
        candidates = values[name] if isinstance(values[name], tuple) else (values[name],)
        if any(isinstance(candidate, str) and expression in candidate for candidate in candidates):
            return name
    return None
