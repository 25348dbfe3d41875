"""The rule that selects a period's rows by a date column, and its application to Arrow columns.

Each row is in the period, in another period, or undated. A value that is neither missing nor readable is an error.
"""

import datetime

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.backends.inputs import PeriodFilter
from spark_eval.core import time_parsing
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.expressions import ARROW, Expression, Expressions
from spark_eval.core.group_keys import encode_column
from spark_eval.core.periods import get_utc_range
from spark_eval.engine.prepare import casts


def validate_date_type(data_type: pa.DataType, period_filter: PeriodFilter) -> None:
    is_number = casts.is_non_boolean_number(data_type)
    unit = period_filter.period.unit
    is_usable_date = pa.types.is_date(data_type) and unit != "hour"
    if not (pa.types.is_timestamp(data_type) or pa.types.is_string(data_type) or is_number or is_usable_date):
        raise SparkEvalError(
            f'date_column="{period_filter.column}": expected a type that gives the {unit}, got {data_type}. Pass a '
            "column of timestamps, dates, text or numbers such as 20270131."
        )


def get_temporal_bounds(data_type: pa.DataType, period_filter: PeriodFilter) -> tuple[datetime.date, datetime.date]:
    """Return the period's start and exclusive end as values of a date or timestamp type."""
    period = period_filter.period
    if pa.types.is_date(data_type):
        return period.day, period.end.date()
    return get_utc_range(period, period_filter.time_zone) if data_type.tz else (period.start, period.end)


def is_undated(column: Expression, data_type: pa.DataType, period_filter: PeriodFilter, ops: Expressions) -> Expression:
    """Return whether each value is missing or, for an hourly period, a date with no time of day."""
    is_missing = time_parsing.is_missing_time(column, data_type, ops)
    if period_filter.period.unit != "hour" or time_parsing.is_temporal(data_type):
        return is_missing
    return ops.or_(is_missing, time_parsing.is_day_only(column, data_type, ops))


def is_in_period(clock_micros: Expression, period_filter: PeriodFilter, ops: Expressions) -> Expression:
    start, end = map(time_parsing.convert_to_micros, (period_filter.period.start, period_filter.period.end))
    return ops.and_(ops.greater_equal(clock_micros, start), ops.less(clock_micros, end))


def make_unreadable_error(period_filter: PeriodFilter, value: object) -> SparkEvalError:
    column_name, unit = period_filter.column, period_filter.period.unit
    return SparkEvalError(
        f'date_column="{column_name}": expected a date or time that gives the {unit}, got '
        f'"{str(value)[:80]}". {time_parsing.TIME_FORMAT_HINT} Or exclude these rows with where (--where).'
    )


def select_rows(column: pa.Array, period_filter: PeriodFilter) -> tuple[pa.Array, int]:
    """Return the mask of the rows that `period_filter` selects, and the number of undated rows."""
    codes = None
    if pa.types.is_dictionary(column.type) or pa.types.is_integer(column.type):
        codes, column = encode_column(column)
    in_period_mask, undated_mask = _classify_values(column, period_filter)
    is_selected = undated_mask if period_filter.selects_undated else in_period_mask
    if codes is None:
        return is_selected, undated_mask.true_count
    undated_count = undated_mask.true_count and undated_mask.take(codes).true_count
    return pa.array(is_selected.to_numpy(zero_copy_only=False).take(codes)), undated_count


def select_partitions(partition_values: pa.Array, period_filter: PeriodFilter) -> pa.Array:
    """Return the mask of the files that `period_filter` selects, given each file's partition value."""
    is_selected, undated_file_count = select_rows(partition_values, period_filter)
    if not undated_file_count:
        period_filter.statistics.undated_row_count = 0
    return is_selected


def _classify_values(column: pa.Array, period_filter: PeriodFilter) -> list[pa.Array]:
    """Return the masks of the values in the period and of the undated values."""
    column = casts.cast_column(column, casts.normalize_type(column.type))
    validate_date_type(column.type, period_filter)
    if time_parsing.is_temporal(column.type):
        start, end = (pa.scalar(bound, column.type) for bound in get_temporal_bounds(column.type, period_filter))
        return [pc.and_(pc.greater_equal(column, start), pc.less(column, end)).fill_null(False), column.is_null()]
    clock_times = time_parsing.parse_times(column, period_filter.clock_zone, period_filter.period.unit)
    clock_micros = clock_times.cast(pa.int64())
    # Only an unreadable value, or one at midnight in an hourly period, can be undated.
    candidate_mask = clock_micros.is_null()
    if period_filter.period.unit == "hour":
        candidate_mask = pa.array(clock_micros.fill_null(0).to_numpy() % time_parsing.DAY_MICROS == 0)
    undated_mask = candidate_mask
    if candidate_mask.true_count:
        is_undated_candidate = is_undated(column.filter(candidate_mask), column.type, period_filter, ARROW)
        undated_mask = pc.replace_with_mask(candidate_mask, candidate_mask, is_undated_candidate)
        unreadable_values = column.filter(pc.and_not(clock_micros.is_null(), undated_mask))
        if len(unreadable_values):
            raise make_unreadable_error(period_filter, unreadable_values[0].as_py())
    return [pc.and_not(is_in_period(clock_micros, period_filter, ARROW).fill_null(False), undated_mask), undated_mask]
