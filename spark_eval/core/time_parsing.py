"""Date and time parsing, declared once for Arrow and for Spark.

A time is represented as microseconds since 1970 on the clock of a time zone. A value that has an offset or a zone is an
instant, and is converted to that clock. A value that has neither is already on it. No rule depends on the time zone of
the process or of a Spark session.
"""

import datetime
import zoneinfo
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.column_lookup import WHITESPACE
from spark_eval.core.expressions import ArrowExpressions, Expression, Expressions, make_anchored_pattern
from spark_eval.core.missing_values import is_missing_token

EPOCH = datetime.datetime(1970, 1, 1)
SECOND_MICROS = 1_000_000
HOUR_MICROS = 3600 * SECOND_MICROS
DAY_MICROS = 24 * HOUR_MICROS
TIME_FORMAT_HINT = (
    "Write the year first, as in 2027-01-31, 20270131 or 2027-01-31 09:30:00, and a time zone as an offset (-08:00) or "
    "an IANA name (America/Los_Angeles)."
)

# Valid ISO 8601 values, which both backends cast natively.
_VALID_DAY = (
    r"(?:(?:19|[2-9]\d)\d\d{separator}(?:(?:0[1-9]|1[0-2]){separator}(?:0[1-9]|1\d|2[0-8])"
    r"|(?:0[13-9]|1[0-2]){separator}(?:29|30)|(?:0[13578]|1[02]){separator}31)"
    r"|(?:2000|(?:19|[2-9]\d)(?:0[48]|[2468][048]|[13579][26])){separator}02{separator}29)"
)
_ISO_CLOCK = r"[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?"
_ISO_OFFSET = r"(?:Z|[-+](?:0\d|1[0-4]):[0-5]\d)"
ISO_PATTERN = _VALID_DAY.format(separator="-") + f"(?:{_ISO_CLOCK}{_ISO_OFFSET}?)?"
COMPACT_DAY_PATTERN = _VALID_DAY.format(separator="")

_MONTH_NAMES = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
    "december",
)  # fmt: skip
_MONTH_NUMBERS = {
    text: number
    for number, name in enumerate(_MONTH_NAMES, start=1)
    for text in (name[:3], str(number), f"{number:02}")
} | {"q1": 1, "q2": 4, "q3": 7, "q4": 10}
_MONTH_NAME = "(?i:" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTH_NAMES if name != "may") + "|may|sept)"
_COMPACT_YEAR = r"(19\d\d|[2-9]\d{3})"
# Date formats, each with its rewrite to the year-first format of _TIME_PATTERN.
_DAY_REWRITES = (
    (rf"{_COMPACT_YEAR}(\d\d)(\d\d)(?:\.0+\z)?", r"\1-\2-\3 "),
    (rf"(\d\d?)[- ]?({_MONTH_NAME})[- ]?(\d{{4}})", r"\3-\2-\1"),
    (rf"({_MONTH_NAME}) (\d\d?),? (\d{{4}})", r"\3-\1-\2"),
)
_MONTH_REWRITE = (rf"{_COMPACT_YEAR}(?:[-/](\d\d?)|(\d\d))\z", r"\1-\2\3-01")
_QUARTER_REWRITE = (r"(\d{4})-?([Qq][1-4])\z", r"\1-\2-01")
_COARSE_REWRITES = {"month": (_MONTH_REWRITE,), "quarter": (_MONTH_REWRITE, _QUARTER_REWRITE)}
_DAY_ONLY_PATTERN = "|".join([r"\d{4}[-/.]\w+[-/.]\d\d?", *(pattern for pattern, _ in _DAY_REWRITES)])
_ZONE_NAME = r"[A-Za-z][-+\w/]*"
_TIME_PATTERN = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>0?[1-9]|1[0-2]|{_MONTH_NAME}|[Qq][1-4])[-/.](?P<day>0?[1-9]|[12]\d|3[01])"
    r"(?: |[-/Tt _:,]+(?P<hour>[01]?\d|2[0-3])"
    r"(?::?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" *(?P<meridiem>[AaPp][Mm]\b)? *"
    r"(?:(?:UTC|GMT)?(?P<sign>[-+])(?P<offset_hour>0?\d|1[0-8])(?::?(?P<offset_minute>[0-5]\d))?"
    r"|(?P<utc>[Zz]|UTC|GMT|utc))?"
    rf"(?: *[\[(]?\b(?P<zone>{_ZONE_NAME})[\])]?)?)?"
)
_ZONE_NAMES: list[str] = []  # filled on first use; a `functools.cache` cannot be pickled by value
_WORD_AFTER_CLOCK = r"\d:\d\d[\d:.,]* *\[?[A-Za-z]"


class TimeExpressions(Expressions, Protocol):
    """`Expressions` with the primitives that the time rules need. Times are int64 microseconds."""

    def to_micros(self, column: Expression, data_type: pa.DataType) -> Expression:
        """Convert dates or timestamps: to UTC if `data_type` has a time zone, and otherwise as they are written."""

    def cast_iso_text(self, text: Expression, *, has_offset: bool) -> Expression:
        """Convert text that matches `ISO_PATTERN`: to UTC with `has_offset`, and otherwise as it is written."""

    def get_month_start(self, month_index: Expression) -> Expression:
        """Return the start of the month that is `month_index` months after January 1970."""

    def convert_utc_to_clock(self, micros: Expression, time_zone: str) -> Expression: ...

    def convert_clock_to_utc(self, micros: Expression, zone_names: Expression) -> Expression:
        """Convert by each row's IANA name. A repeated or skipped time takes the offset before the transition."""

    def look_up(self, text: Expression, numbers: Mapping[str, int]) -> Expression:
        """Return each text's entry in `numbers`, or NULL."""

    def bind_value(self, value: Expression, function: Callable[[Expression], Expression]) -> Expression:
        """Return `function(value)`, with `value` computed once however often `function` uses it."""

    def apply_to_groups(
        self, text: Expression, pattern: str, function: Callable[[Mapping[str, Expression]], Expression]
    ) -> Expression:
        """Match the entire text once, and return `function` of the named groups, which are NULL without a match.

        Every capturing group of `pattern` is named, and matches no tab. An unmatched group is "".
        """


def convert_to_micros(time: datetime.datetime) -> int:
    """Return the microseconds from `EPOCH` to a naive `time`."""
    return (time - EPOCH) // datetime.timedelta(microseconds=1)


def is_temporal(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def parse_clock_micros(
    column: Expression, data_type: pa.DataType, time_zone: str, ops: TimeExpressions, period_unit: str = "day"
) -> Expression:
    """Return each value's time on the clock of `time_zone`, or NULL if it is missing or unreadable.

    With a `period_unit` of "month" or "quarter", text that names such a period is read as its start.
    """
    if is_temporal(data_type):
        micros = ops.to_micros(column, data_type)
        return ops.convert_utc_to_clock(micros, time_zone) if getattr(data_type, "tz", None) else micros
    text = convert_to_text(column, data_type, ops)
    iso_micros = parse_iso_micros(text, time_zone, ops)
    if not ops.may_be_true(ops.and_(ops.is_null(iso_micros), ops.is_not_null(text))):
        return iso_micros
    return ops.coalesce(iso_micros, _parse_other_formats(text, time_zone, period_unit, ops))


def parse_iso_micros(text: Expression, time_zone: str, ops: TimeExpressions) -> Expression:
    """Apply `parse_clock_micros` to text that matches `ISO_PATTERN`, as a fast path. Other text gives NULL."""
    is_iso, suffix = ops.matches(text, ISO_PATTERN), ops.substring(text, len("2027-01-31 09:30:00"), 16)
    has_offset = ops.or_(*(ops.contains(suffix, character) for character in "Z+-"))
    utc_micros = ops.cast_iso_text(ops.where(ops.and_(has_offset, is_iso), text), has_offset=True)
    naive_micros = ops.cast_iso_text(ops.where(ops.and_(ops.not_(has_offset), is_iso), text), has_offset=False)
    return ops.coalesce(naive_micros, ops.convert_utc_to_clock(utc_micros, time_zone))


def convert_to_text(column: Expression, data_type: pa.DataType, ops: Expressions) -> Expression:
    """Return text for text or numbers such as 20270131, which pandas holds as floats if one is missing."""
    if not pa.types.is_floating(data_type):
        return ops.cast(column, pa.string())
    is_integer = ops.and_(ops.less(ops.abs(column), 1e15), ops.is_integral(column))
    digits = ops.cast(ops.cast(ops.where(is_integer, column), pa.int64()), pa.string())
    return ops.coalesce(digits, ops.cast(column, pa.string()))


def is_missing_time(column: Expression, data_type: pa.DataType, ops: Expressions) -> Expression:
    """Return whether each value is NULL, NaN, blank or a missing-value token."""
    if pa.types.is_floating(data_type):
        return ops.or_(ops.is_null(column), ops.is_nan(column))
    if not pa.types.is_string(data_type):
        return ops.is_null(column)
    return ops.or_(ops.is_null(column), is_missing_token(column, ops))


def is_day_only(column: Expression, data_type: pa.DataType, ops: Expressions) -> Expression:
    """Return whether each text or number is a date with no time of day."""
    return ops.matches(ops.trim(convert_to_text(column, data_type, ops), WHITESPACE), _DAY_ONLY_PATTERN)


def validate_time_zones(text: Expression, micros: Expression, column_name: str, ops: TimeExpressions) -> Expression:
    """Return `micros`, or raise for unreadable text that has a word, such as BST, after its time of day."""
    message = (f'Column "{column_name}" holds "', f'", whose time zone is ambiguous or unknown. {TIME_FORMAT_HINT}')
    has_word = ops.contains_regex(text, _WORD_AFTER_CLOCK)
    return ops.bind_value(
        micros, lambda value: ops.raise_if(ops.and_(ops.is_null(value), has_word), text, message, value)
    )


def _parse_other_formats(text: Expression, time_zone: str, period_unit: str, ops: TimeExpressions) -> Expression:
    text = ops.trim(text, WHITESPACE)
    for pattern, replacement in (*_DAY_REWRITES, *_COARSE_REWRITES.get(period_unit, ())):
        text = ops.replace_regex(text, rf"\A{pattern}", replacement)
    return ops.apply_to_groups(text, _TIME_PATTERN, lambda fields: _combine_fields(fields, time_zone, ops))


def _combine_fields(fields: Mapping[str, Expression], time_zone: str, ops: TimeExpressions) -> Expression:
    naive_micros = ops.add(_compute_day_micros(fields, ops), _compute_clock_micros(fields, ops))
    return ops.bind_value(naive_micros, lambda micros: _apply_time_zone(micros, fields, time_zone, ops))


def _apply_time_zone(
    naive_micros: Expression, fields: Mapping[str, Expression], time_zone: str, ops: TimeExpressions
) -> Expression:
    offset = _sum_fields(fields, {"offset_hour": HOUR_MICROS, "offset_minute": 60 * SECOND_MICROS}, ops)
    offset = ops.multiply(offset, ops.where(ops.equal(fields["sign"], "-"), -1, 1))
    has_offset = ops.or_(ops.not_equal(fields["sign"], ""), ops.not_equal(fields["utc"], ""))
    utc_micros = ops.subtract(naive_micros, offset)
    # An offset takes precedence over a zone name that follows it. A name alone must be an IANA name.
    has_name = ops.not_equal(fields["zone"], "")
    if ops.may_be_true(has_name):
        zone_names = ops.where(ops.matches(fields["zone"], _get_zone_pattern()), fields["zone"])
        utc_micros = ops.where(has_offset, utc_micros, ops.convert_clock_to_utc(naive_micros, zone_names))
    return ops.where(ops.or_(has_offset, has_name), ops.convert_utc_to_clock(utc_micros, time_zone), naive_micros)


def _compute_day_micros(fields: Mapping[str, Expression], ops: TimeExpressions) -> Expression:
    """Return the start of the day, or NULL for a day that its month does not have."""
    month = ops.look_up(ops.lower(ops.substring(fields["month"], 0, 3)), _MONTH_NUMBERS)
    month_index = ops.add(_sum_fields(fields, {"year": 12}, ops), ops.subtract(month, 1970 * 12 + 1))
    day_end = ops.add(ops.get_month_start(month_index), _sum_fields(fields, {"day": DAY_MICROS}, ops))
    is_in_month = ops.less_equal(day_end, ops.get_month_start(ops.add(month_index, 1)))
    return ops.where(is_in_month, ops.subtract(day_end, DAY_MICROS))


def _compute_clock_micros(fields: Mapping[str, Expression], ops: Expressions) -> Expression:
    """Return the time since midnight, or NULL for an hour above 12 with AM or PM."""
    hour, meridiem = _sum_fields(fields, {"hour": 1}, ops), ops.lower(fields["meridiem"])
    hour_of_half_day = ops.where(ops.less(hour, 12), hour, ops.where(ops.equal(hour, 12), 0))
    hour_of_day = ops.add(hour_of_half_day, ops.where(ops.equal(meridiem, "pm"), 12, 0))
    hour_micros = ops.multiply(ops.where(ops.equal(meridiem, ""), hour, hour_of_day), HOUR_MICROS)
    fraction = ops.cast(ops.substring(ops.concat(fields["fraction"], "000000"), 0, 6), pa.int64())
    within_hour = _sum_fields(fields, {"minute": 60 * SECOND_MICROS, "second": SECOND_MICROS}, ops)
    return ops.add(ops.add(hour_micros, within_hour), fraction)


def _sum_fields(fields: Mapping[str, Expression], factors: Mapping[str, int], ops: Expressions) -> Expression:
    """Return the sum of digit fields times their factors. An empty field is 0."""
    terms = (
        ops.multiply(ops.cast(ops.concat("0", fields[name]), pa.int64()), factor) for name, factor in factors.items()
    )
    return reduce(ops.add, terms)


def _get_zone_pattern() -> str:
    """Match the IANA names of the form Area/Location. Abbreviations such as BST and CST are ambiguous."""
    if not _ZONE_NAMES:
        _ZONE_NAMES[:] = ["UTC", *sorted(name for name in zoneinfo.available_timezones() if "/" in name)]
    return "|".join(_ZONE_NAMES).replace("+", r"\+")


class ArrowTimeExpressions(ArrowExpressions):
    """`TimeExpressions` on Arrow arrays."""

    def to_micros(self, column: Expression, data_type: pa.DataType) -> Expression:
        return column.cast(pa.timestamp("us", getattr(data_type, "tz", None)), safe=False).cast(pa.int64())

    def cast_iso_text(self, text: Expression, *, has_offset: bool) -> Expression:
        return text.cast(pa.timestamp("us", "UTC" if has_offset else None)).cast(pa.int64())

    def get_month_start(self, month_index: Expression) -> Expression:
        months = month_index.fill_null(0).to_numpy().astype("datetime64[M]")
        return self.where(month_index.is_valid(), pa.array(months.astype("datetime64[us]").view(np.int64)))

    def convert_utc_to_clock(self, micros: Expression, time_zone: str) -> Expression:
        if time_zone == "UTC":
            return micros
        return pc.local_timestamp(micros.cast(pa.timestamp("us", time_zone))).cast(pa.int64())

    def convert_clock_to_utc(self, micros: Expression, zone_names: Expression) -> Expression:
        instants = pa.nulls(len(micros), pa.int64())
        for zone_name in zone_names.unique().drop_null().to_pylist():
            clock = self.where(pc.equal(zone_names, zone_name), micros)
            nearest_instants = pc.assume_timezone(
                clock.cast(pa.timestamp("us")), zone_name, ambiguous="earliest", nonexistent="earliest"
            )
            # For a skipped time, `nearest` is the last instant before the transition.
            remainder = pc.subtract(clock, pc.local_timestamp(nearest_instants).cast(pa.int64()))
            instants = pc.coalesce(instants, pc.add(nearest_instants.cast(pa.int64()), remainder))
        return instants

    def look_up(self, text: Expression, numbers: Mapping[str, int]) -> Expression:
        return pa.array(numbers.values(), pa.int64()).take(pc.index_in(text, pa.array(numbers.keys(), text.type)))

    def bind_value(self, value: Expression, function: Callable[[Expression], Expression]) -> Expression:
        return function(value)

    def apply_to_groups(
        self, text: Expression, pattern: str, function: Callable[[Mapping[str, Expression]], Expression]
    ) -> Expression:
        groups = pc.extract_regex(text, make_anchored_pattern(pattern))
        return function({field.name: values for field, values in zip(groups.type, groups.flatten(), strict=True)})


ARROW_TIMES: TimeExpressions = ArrowTimeExpressions()


def parse_times(column: pa.Array | pa.ChunkedArray, time_zone: str = "UTC", period_unit: str = "day") -> pa.Array:
    """Apply `parse_clock_micros` to an Arrow column, and return timestamps with no zone."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        return parse_times(column.dictionary, time_zone, period_unit).take(column.indices)

    def parse_values(values: pa.Array) -> pa.Array:
        if pa.types.is_integer(values.type):  # yyyymmdd, as ISO text, takes the native cast
            text = ARROW_TIMES.replace_regex(values.cast(pa.string()), rf"\A{_COMPACT_YEAR}(\d\d)(\d\d)\z", r"\1-\2-\3")
            if (iso_micros := _cast_uniform_iso_text(text, time_zone)) is not None:
                return iso_micros
        return parse_clock_micros(values, values.type, time_zone, ARROW_TIMES, period_unit)

    micros = parse_values(column) if is_temporal(column.type) else _cast_uniform_iso_text(column, time_zone)
    return (ARROW_TIMES.map_distinct(column, parse_values) if micros is None else micros).cast(pa.timestamp("us"))


def _cast_uniform_iso_text(column: pa.Array, time_zone: str) -> pa.Array | None:
    """Cast ISO 8601 text in which all values have an offset or none has. Return None for any other column."""
    for has_offset in (False, True) if pa.types.is_string(column.type) else ():
        try:
            ARROW_TIMES.cast_iso_text(column[:16], has_offset=has_offset)  # a failing cast is slow
            micros = ARROW_TIMES.cast_iso_text(column, has_offset=has_offset)
        except pa.ArrowInvalid:
            continue
        return ARROW_TIMES.convert_utc_to_clock(micros, time_zone) if has_offset else micros
    return None
