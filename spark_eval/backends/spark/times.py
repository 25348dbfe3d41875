"""The time rules of `core.time_parsing` and `backends.period_selection` on Spark columns."""

import datetime
import re
from collections.abc import Callable, Mapping

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_eval.backends import period_selection
from spark_eval.backends.inputs import PeriodFilter
from spark_eval.backends.spark import sql
from spark_eval.backends.spark.arrow_conversion import get_arrow_schema
from spark_eval.backends.spark.columns import get_column, to_wall_clock_micros
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.expressions import SparkExpressions
from spark_eval.core import column_lookup, time_parsing
from spark_eval.core.expressions import Expression, make_anchored_pattern
from spark_eval.core.periods import get_utc_range

_GROUP_NAME_PATTERN = re.compile(r"\?P<(\w+)>")


class SparkTimeExpressions(SparkExpressions):
    """`TimeExpressions` on Spark columns. None of them reads `spark.sql.session.timeZone`."""

    def to_micros(self, column: Expression, data_type: pa.DataType) -> Expression:
        if pa.types.is_date(data_type):
            return F.unix_date(column).cast("long") * time_parsing.DAY_MICROS
        return F.unix_micros(column) if data_type.tz else to_wall_clock_micros(column)

    def cast_iso_text(self, text: Expression, *, has_offset: bool) -> Expression:
        if has_offset:
            return F.unix_micros(text.cast(T.TimestampType()))
        return to_wall_clock_micros(text.cast(T.TimestampNTZType()))

    def get_month_start(self, month_index: Expression) -> Expression:
        return self.to_micros(F.add_months(F.expr("DATE'1970-01-01'"), month_index.cast("int")), pa.date32())

    def convert_utc_to_clock(self, micros: Expression, time_zone: str) -> Expression:
        if time_zone == "UTC":
            return micros
        return F.unix_micros(F.from_utc_timestamp(F.timestamp_micros(micros), time_zone))

    def convert_clock_to_utc(self, micros: Expression, zone_names: Expression) -> Expression:
        return F.unix_micros(F.to_utc_timestamp(F.timestamp_micros(micros), zone_names))

    def look_up(self, text: Expression, numbers: Mapping[str, int]) -> Expression:
        entries = ", ".join(f"{sql.format_string(key)}, {number}" for key, number in numbers.items())
        return F.try_element_at(F.expr(f"map({entries})"), text)

    def bind_value(self, value: Expression, function: Callable[[Expression], Expression]) -> Expression:
        # A lambda variable is evaluated once, whereas Spark copies a column's expression into each use.
        return F.transform(F.array(value), function)[0]

    def apply_to_groups(
        self, text: Expression, pattern: str, function: Callable[[Mapping[str, Expression]], Expression]
    ) -> Expression:
        names = _GROUP_NAME_PATTERN.findall(pattern)
        # Text that does not match becomes one empty element, so that all of its groups are NULL.
        java_pattern = make_anchored_pattern(_GROUP_NAME_PATTERN.sub("", pattern)) + r"|(?s:\A.*\z)"
        joined_groups = F.regexp_replace(text, java_pattern, "".join(f"\t${index + 1}" for index in range(len(names))))
        groups = F.split(F.regexp_replace(joined_groups, r"\A\t*\z", ""), "\t")

        def apply_function(values: Column) -> Column:
            return function({name: F.get(values, index + 1) for index, name in enumerate(names)})

        return self.bind_value(groups, apply_function)


SPARK_TIMES: time_parsing.TimeExpressions = SparkTimeExpressions()


def parse_event_time(alias: str, data_type: pa.DataType, column_name: str, unit: str, time_zone: str) -> Column:
    """Return a stream's event time on the clock that names periods of `unit`, or NULL if it is missing or unreadable.

    `alias` is the column's name in the DataFrame, and `column_name` its name in error messages.
    """
    column = get_column((alias,))
    micros = time_parsing.parse_clock_micros(column, data_type, "UTC" if unit == "hour" else time_zone, SPARK_TIMES)
    if pa.types.is_string(data_type):
        return time_parsing.validate_time_zones(column, micros, column_name, SPARK_TIMES)
    return micros


def filter_to_period(df: DataFrame, period_filter: PeriodFilter) -> DataFrame:
    """Return the rows that `period_filter` selects, by predicates that let Spark skip partitions and row groups.

    The first call for `period_filter` scans the date column, to count its undated rows and to validate its text.
    """
    path, field = column_lookup.require_column(get_arrow_schema(df), period_filter.column, "date")
    column, data_type = get_column(path), field.type
    period_selection.validate_date_type(data_type, period_filter)
    is_undated = period_selection.is_undated(column, data_type, period_filter, SPARK_TIMES)
    if period_filter.selects_undated:
        return df.where(is_undated)
    if period_filter.statistics.is_canonical is None:
        with translate_spark_errors(f'Cannot read date column "{period_filter.column}"'):
            _scan_date_column(df, column, data_type, is_undated, period_filter)
    if time_parsing.is_temporal(data_type):
        start, end = map(_make_literal, period_selection.get_temporal_bounds(data_type, period_filter))
        return df.where((column >= start) & (column < end))
    if period_filter.statistics.is_canonical:
        return _filter_canonical(df, column, data_type, period_filter)
    is_selected = SPARK_TIMES.bind_value(
        _parse_clock_micros(column, data_type, period_filter),
        lambda micros: period_selection.is_in_period(micros, period_filter, SPARK_TIMES),
    )
    return df.where(is_selected & ~is_undated)


def _parse_clock_micros(column: Column, data_type: pa.DataType, period_filter: PeriodFilter) -> Column:
    time_zone, unit = period_filter.clock_zone, period_filter.period.unit
    return time_parsing.parse_clock_micros(column, data_type, time_zone, SPARK_TIMES, unit)


def _scan_date_column(
    df: DataFrame, column: Column, data_type: pa.DataType, is_undated: Column, period_filter: PeriodFilter
) -> None:
    """Fill `period_filter.statistics`, or raise for an unreadable value. Only non-canonical values are parsed."""
    statistics = period_filter.statistics
    if time_parsing.is_temporal(data_type):
        statistics.undated_row_count, statistics.is_canonical = df.where(is_undated).count(), True
        return
    is_canonical = _is_canonical(column, data_type, period_filter)
    irregular_rows = df.where(column.isNull() | ~is_canonical)
    undated_count, irregular_count = irregular_rows.agg(F.count(F.when(is_undated, 1)), F.count("*")).collect()[0]
    if irregular_count > undated_count:
        micros = _parse_clock_micros(column, data_type, period_filter)
        for (value,) in irregular_rows.where(~is_undated & micros.isNull()).select(column).take(1):
            raise period_selection.make_unreadable_error(period_filter, value)
    statistics.undated_row_count = undated_count
    statistics.is_canonical = irregular_count == undated_count


def _is_canonical(column: Column, data_type: pa.DataType, period_filter: PeriodFilter) -> Column:
    """Return whether each value is a dated ISO 8601 text or a yyyymmdd integer, both of which sort by time."""
    is_hourly = period_filter.period.unit == "hour"
    if pa.types.is_string(data_type):
        is_iso = SPARK_TIMES.matches(column, time_parsing.ISO_PATTERN)
        return is_iso & (F.length(column) > len("2027-01-31")) if is_hourly else is_iso
    if pa.types.is_integer(data_type) and not is_hourly:
        return SPARK_TIMES.matches(column.cast("string"), time_parsing.COMPACT_DAY_PATTERN)
    return F.lit(False)


def _filter_canonical(df: DataFrame, column: Column, data_type: pa.DataType, period_filter: PeriodFilter) -> DataFrame:
    """Select the period from a column in which every value is canonical or undated."""
    period = period_filter.period
    if pa.types.is_integer(data_type) and period.unit != "hour":
        start_number, end_number = (int(bound.strftime("%Y%m%d")) for bound in (period.start, period.end))
        return df.where((column >= start_number) & (column < end_number))
    if not pa.types.is_string(data_type):
        return df.where(F.lit(False))
    # An offset moves a value's day by at most one.
    (start, end), one_day = get_utc_range(period, period_filter.time_zone), datetime.timedelta(days=1)
    is_nearby = (column >= str((start - one_day).date())) & (column < str((end + 2 * one_day).date()))
    if period.unit == "hour":
        is_nearby &= F.length(column) > len("2027-01-31")
    micros = time_parsing.parse_iso_micros(column, period_filter.clock_zone, SPARK_TIMES)
    return df.where(is_nearby & period_selection.is_in_period(micros, period_filter, SPARK_TIMES))


def _make_literal(value: datetime.date) -> Column:
    if not isinstance(value, datetime.datetime):
        return F.lit(value)
    return F.lit(value.isoformat()).cast(T.TimestampType() if value.tzinfo else T.TimestampNTZType())
