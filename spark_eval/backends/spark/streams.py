"""Structured Streaming: opening a stream, and splitting each micro-batch by the period of its event times."""

import datetime
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from spark_eval.backends.inputs import ColumnProjection
from spark_eval.backends.spark.arrow_conversion import get_arrow_schema
from spark_eval.backends.spark.columns import get_column, with_expressions
from spark_eval.backends.spark.compat import is_classic
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.times import parse_event_time
from spark_eval.core import column_lookup
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period
from spark_eval.core.time_parsing import EPOCH, HOUR_MICROS, convert_to_micros
from spark_eval.core.watermark import PeriodStatistics
from spark_eval.engine.prepare.casts import is_text

_EVENT_TIME_COLUMN = "spark-eval time"
# Placeholders such as 0001-01-01 and 9999-12-31 are outside this range: their adjacent periods would overflow.
_USABLE_MICROS = range(
    convert_to_micros(datetime.datetime(1000, 1, 1)), convert_to_micros(datetime.datetime(9999, 1, 1))
)


def add_event_time(stream: Any, time_column: str, unit: str, time_zone: str, projection: ColumnProjection) -> DataFrame:
    """Select the columns of `projection`, and add `time_column` as microseconds on the clock of the periods."""
    if not getattr(stream, "isStreaming", False):
        raise SparkEvalError(
            "monitor takes a streaming DataFrame, from spark.readStream, got a batch input. For that, use evaluate."
        )
    if not is_classic(stream.sparkSession):
        raise SparkEvalError(
            "monitor needs classic Spark, since it writes the store from the driver. Use spark-submit."
        )
    expressions = column_lookup.find_sql_expressions(get_arrow_schema(stream), [*projection.names, time_column])
    stream = with_expressions(stream, expressions)
    path, field = column_lookup.require_column(get_arrow_schema(stream), time_column, "time")
    column, data_type = get_column(path), field.type
    if not (pa.types.is_timestamp(data_type) or is_text(data_type) or (pa.types.is_date(data_type) and unit != "hour")):
        raise SparkEvalError(
            f'time="{time_column}": expected a type that gives the {unit}, got {data_type}. Pass a column of '
            f'timestamps, or an expression such as "timestamp_seconds({time_column})".'
        )
    projected_stream = stream.select(
        *(get_column((name,)) for name in projection.select_referenced_columns(stream.columns)),
        column.alias(_EVENT_TIME_COLUMN),
    )
    event_time = parse_event_time(_EVENT_TIME_COLUMN, data_type, time_column, unit, time_zone)
    return projected_stream.withColumn(_EVENT_TIME_COLUMN, event_time)


def count_rows_by_period(batch: DataFrame, unit: str) -> tuple[list[PeriodStatistics], int]:
    """Return the statistics of each period that has rows, oldest first, and the number of rows with no usable time."""
    micros = get_column((_EVENT_TIME_COLUMN,))
    with translate_spark_errors():
        hourly_rows = batch.groupBy(F.floor(micros / HOUR_MICROS)).agg(F.max(micros), F.count(F.lit(1))).collect()
    dated_hours = sorted(
        (latest, row_count) for _, latest, row_count in hourly_rows if latest is not None and latest in _USABLE_MICROS
    )
    statistics: dict[Period, PeriodStatistics] = {}
    for latest_micros, row_count in dated_hours:
        latest_time = EPOCH + datetime.timedelta(microseconds=latest_micros)
        period = Period.from_datetime(latest_time, unit)
        earlier_row_count = statistics[period].row_count if period in statistics else 0
        statistics[period] = PeriodStatistics(period, earlier_row_count + row_count, latest_time)
    undated_row_count = sum(row_count for *_, row_count in hourly_rows) - sum(row_count for _, row_count in dated_hours)
    return list(statistics.values()), undated_row_count


def select_period_rows(batch: DataFrame, period: Period) -> DataFrame:
    micros = get_column((_EVENT_TIME_COLUMN,))
    return batch.where((micros >= convert_to_micros(period.start)) & (micros < convert_to_micros(period.end)))


@contextmanager
def cache_batch(batch: DataFrame) -> Iterator[DataFrame]:
    """Cache a batch, since it is read several times and its source may be slow or nondeterministic."""
    try:
        yield batch.persist(StorageLevel.MEMORY_AND_DISK)
    finally:
        batch.unpersist()


def start_query(
    stream: DataFrame, process_batch: Callable[[DataFrame, int], None], checkpoint: str, trigger: dict[str, Any] | None
) -> Any:
    writer = stream.writeStream.foreachBatch(process_batch).option("checkpointLocation", checkpoint)
    with translate_spark_errors("Cannot start the stream"):
        return (writer.trigger(**trigger) if trigger else writer).start()


def open_stream(
    spark: SparkSession, source: str | None, source_format: str, options: dict[str, str], schema: Any
) -> DataFrame:
    """Return `source` as a streaming DataFrame. `schema` is that of the existing files, or None if Spark has one."""
    with translate_spark_errors(f'Cannot read "{source or source_format}" as a stream'):
        reader = spark.readStream.options(**options)
        if source_format == "table":
            return reader.table(str(source))
        return (reader if schema is None else reader.schema(schema)).format(source_format).load(source)


def wait_for_termination(query: Any) -> None:
    """Block until `query` terminates. If a micro-batch raised a `SparkEvalError`, raise one with its message."""
    try:
        query.awaitTermination()
    except Exception as error:
        if batch_error := re.search(r"\bspark_eval\.[\w.]+: ([^\n]*)", str(error)):
            raise SparkEvalError(batch_error[1]) from None
        with translate_spark_errors():
            raise
