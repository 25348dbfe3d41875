"""Opening a call's input."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from spark_eval.backends import routes
from spark_eval.backends.inputs import ColumnProjection, Input, to_input
from spark_eval.core.settings import DEFAULT_TASK, Settings
from spark_eval.core.task_registry import build_settings
from spark_eval.core.validation import to_tuple
from spark_eval.engine.source import Source

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

READER_ARGUMENTS = ("format", "options", "where")


def parse_call_arguments(df: Any, arguments: dict[str, Any], task: str = DEFAULT_TASK) -> tuple[Input, Settings]:
    """Split a public call's keyword arguments into the input with its reader arguments, and the task's settings."""
    settings = build_settings(
        task, **{name: value for name, value in arguments.items() if name not in READER_ARGUMENTS}
    )
    return to_input(df, **{name: arguments[name] for name in READER_ARGUMENTS if name in arguments}), settings


def get_projection(settings: Settings, extra_columns: Sequence[str] = ()) -> ColumnProjection:
    return ColumnProjection(tuple(settings.required_columns), (*settings.optional_columns, *extra_columns))


def open_input_source(input_spec: Input, settings: Settings, extra_columns: Sequence[str] = ()) -> Source:
    return routes.open_source(input_spec, get_projection(settings, extra_columns), settings.engine, settings)


def read(
    source: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    options: Mapping[str, object] | None = None,
    where: str | None = None,
    columns: Sequence[str] = (),
    spark: SparkSession | None = None,
) -> DataFrame:
    """Open predictions as a Spark DataFrame. Other calls take a path directly, and then need no Spark.

    Args:
        source: a file, directory or glob; the name of a catalog table; or, with `format="sql"`, a query.
        format: `parquet`, `orc`, `csv`, `json`, `excel`, `arrow`, `stata`, `sas`, `table`, `sql` or any Spark data
            source. By default it is inferred from the file names.
        options: the reader's options. Text files also take `decimal`, and workbooks `sheet`.
        where: a SQL condition that rows must meet.
        columns: names in the header, which help to locate it below a title or among several sheets.
        spark: the session; by default the active one, or a new local one.

    Returns:
        A Spark DataFrame with all the input's columns.

    Example:
        >>> read("scores.parquet", where="day = '2027-01-04'").count()  # doctest: +SKIP
    """
    header_columns = ColumnProjection(optional=to_tuple(columns))
    input_spec = Input(source, format, options, where)
    spark = spark or routes.get_session_for_input(input_spec, required_by="spark_eval.read")
    resolved_input = routes.open_input(input_spec, header_columns, "spark", all_columns=True, spark=spark)
    return routes.create_dataframe(
        dataclasses.replace(resolved_input, projection=ColumnProjection()), spark, all_columns=True
    )
