"""The entry point of the backends: open an input as a `Source` on the route that `route_planner` chooses.

PySpark is imported only once a route needs it.
"""

from __future__ import annotations

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from spark_eval.backends.dataframes import bind_session, check_visibility, create_dataframe, create_stream
from spark_eval.backends.files.file_table import FileTable
from spark_eval.backends.input_resolver import (
    ResolvedInput,
    get_session_for_input,
    get_session_for_resolved_input,
    has_spark_file_system,
    is_spark_dataframe,
    open_input,
)
from spark_eval.backends.inputs import ColumnProjection, Input
from spark_eval.backends.local.source import LocalSource
from spark_eval.backends.route_planner import Probe, RouteChoice, RouteFacts, choose_route, choose_spark_reason
from spark_eval.backends.spark import compat
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.session import detect_spark_usage
from spark_eval.core.redaction import redact_secrets
from spark_eval.core.settings import Settings
from spark_eval.engine.source import Source

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = [
    "ResolvedInput",
    "create_dataframe",
    "create_stream",
    "find_spark_reason",
    "get_session_for_input",
    "get_session_for_resolved_input",
    "is_spark_dataframe",
    "open_input",
    "open_source",
]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _RouteContext:
    """The planner's `facts`, with the objects that the probes have created so far."""

    resolved_input: ResolvedInput
    facts: RouteFacts
    spark: SparkSession | None = None
    df: DataFrame | None = None
    scanned_table: FileTable | None = None  # the files behind `df`, if it is a direct scan

    @property
    def session(self) -> SparkSession:
        assert self.spark is not None, "the planner requests `Probe.SESSION` before anything that needs Spark"
        return self.spark


def open_source(
    input_spec: Input, projection: ColumnProjection, engine: str = "auto", settings: Settings | None = None
) -> Source:
    """Open `input_spec` as a `Source` without reading its rows. Error messages take parameter names from `settings`."""
    with translate_spark_errors() if is_spark_dataframe(input_spec.data) else nullcontext():
        resolved_input = replace(open_input(input_spec, projection, engine), settings=settings)
        facts = RouteFacts(engine, find_spark_reason(resolved_input, engine))
        return _plan_source(_with_input(_RouteContext(resolved_input, facts), resolved_input))


def find_spark_reason(resolved_input: ResolvedInput, engine: str) -> str | None:
    """Return why Spark reads `resolved_input`, or None if this process does."""
    spark_usage = detect_spark_usage() if engine == "auto" and isinstance(resolved_input.table, FileTable) else None
    return choose_spark_reason(engine, resolved_input.spark_requirement, spark_usage)


def _with_input(context: _RouteContext, resolved_input: ResolvedInput) -> _RouteContext:
    """Return `context` with `resolved_input`, and with the facts that are read from it."""
    file_table = resolved_input.table if isinstance(resolved_input.table, FileTable) else None
    facts = replace(
        context.facts,
        requires_spark=resolved_input.spark_requirement is not None,
        file_format=None if file_table is None else file_table.file_format,
        has_spark_file_system=file_table is not None and has_spark_file_system(file_table),
        is_driver_only=resolved_input.is_driver_only,
    )
    return replace(context, resolved_input=resolved_input, facts=facts)


def _plan_source(context: _RouteContext) -> Source:
    """Run the probes that `choose_route` requests, log its choice, and create the source."""
    while isinstance(choice := choose_route(context.facts), Probe):
        context = _run_probe(context, choice)
    logger.info("Route %s: %s", choice.route, redact_secrets(choice.reason))
    return _create_source(context, choice)


def _run_probe(context: _RouteContext, probe: Probe) -> _RouteContext:
    resolved_input, facts = context.resolved_input, context.facts
    if probe is Probe.SESSION:
        spark = get_session_for_resolved_input(resolved_input, facts.engine)
        context = replace(context, spark=spark, facts=replace(facts, is_classic=compat.is_classic(spark)))
        return _with_input(context, bind_session(resolved_input, spark))
    if probe is Probe.VISIBILITY:
        return _with_input(context, check_visibility(resolved_input, context.session))

    from spark_eval.backends.spark.direct_scan import DirectScanError, extract_file_table

    df = create_dataframe(resolved_input, context.session)
    try:
        scanned_table = extract_file_table(df, resolved_input.projection)
    except DirectScanError as error:
        return replace(context, df=df, facts=replace(facts, is_direct_scan=False, direct_scan_problem=str(error)))
    return replace(context, df=df, scanned_table=scanned_table, facts=replace(facts, is_direct_scan=True))


def _create_source(context: _RouteContext, choice: RouteChoice) -> Source:
    resolved_input = context.resolved_input
    if choice.route == "local":
        return _create_local_source(resolved_input, choice.reason)

    from spark_eval.backends.spark.sources import DataFrameSource, DirectParquetSource

    if choice.route == "spark-sql":
        df = create_dataframe(resolved_input, context.session) if context.df is None else context.df
        return DataFrameSource(df, choice.reason)
    table = resolved_input.filtered_table if context.scanned_table is None else context.scanned_table
    return DirectParquetSource(table, choice.reason, partial(_plan_fallback, context), spark=context.session)


def _create_local_source(resolved_input: ResolvedInput, reason: str) -> Source:
    """Return a `local` source, whose fallback infers the schema from all files and not from a sample of them."""

    def create_fallback(_: str) -> Source | None:
        retyped_input = _infer_schema_from_all_files(resolved_input)
        return None if retyped_input is None else _create_local_source(retyped_input, reason)

    return LocalSource(resolved_input.filtered_table, reason, create_fallback)


def _plan_fallback(context: _RouteContext, error_message: str) -> Source:
    """Return the source that replaces a `spark-parquet` source whose read has failed with `error_message`."""
    resolved_input = context.resolved_input
    if context.df is None:  # a path; a DataFrame already has Spark's own schema
        assert isinstance(resolved_input.table, FileTable)
        resolved_input.table.require_unchanged()
        context = _with_input(context, _infer_schema_from_all_files(resolved_input) or resolved_input)
    return _plan_source(replace(context, facts=replace(context.facts, direct_read_error=error_message)))


def _infer_schema_from_all_files(resolved_input: ResolvedInput) -> ResolvedInput | None:
    """Return `resolved_input` with the schema of all of its files, or None if it already has that schema."""
    if not isinstance(resolved_input.table, FileTable) or resolved_input.table.has_complete_schema:
        return None
    return replace(resolved_input, table=resolved_input.table.infer_schema(None))
