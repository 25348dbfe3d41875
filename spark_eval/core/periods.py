"""The period that a stored run covers: an hour, a day, a month or a quarter."""

from __future__ import annotations

import datetime
import re
import zoneinfo
from dataclasses import dataclass, field
from typing import Any

from spark_eval.core import limits
from spark_eval.core.errors import SparkEvalError

UTC = datetime.timezone.utc
PERIOD_UNITS = ("hour", "day", "month", "quarter")
ROLLUP_UNITS = ("hour", "day", "week", "month", "quarter", "year")
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
_HOURS_PER_UNIT = {"hour": 1, "day": 24, "week": 168}
_ACCEPTED_FORMATS = "a day (2027-01-31), an hour (2027-01-31T09), a month (2027-01) or a quarter (2027-Q1)"


@dataclass(frozen=True, order=True)
class Period:
    """A calendar period, identified by its naive `start` and its `unit`, one of `ROLLUP_UNITS`.

    Hours are in UTC, so that a daylight-saving transition does not give two hours the same name.
    """

    start: datetime.datetime
    unit: str
    # True for the day of a pandas Timestamp at midnight, which an hourly loop passes for the day's first hour.
    may_be_hour: bool = field(default=False, compare=False, repr=False)

    def with_cadence(self, unit: str | None) -> Period:
        """Resolve `may_be_hour` by the `unit` of the stored runs, which is None if there are none."""
        return Period(self.start, "hour") if self.may_be_hour and unit == "hour" else self

    @classmethod
    def from_datetime(cls, time: datetime.datetime, unit: str) -> Period:
        """Return the period of `unit` that contains `time`. A week starts on Monday."""
        if unit in _MONTHS_PER_UNIT:
            month = (time.month - 1) // _MONTHS_PER_UNIT[unit] * _MONTHS_PER_UNIT[unit] + 1
            return cls(datetime.datetime(time.year, month, 1), unit)
        start = datetime.datetime(time.year, time.month, time.day, time.hour if unit == "hour" else 0)
        return cls(start - datetime.timedelta(start.weekday() if unit == "week" else 0), unit)

    @property
    def day(self) -> datetime.date:
        return self.start.date()

    @property
    def end(self) -> datetime.datetime:
        """The exclusive end of the period."""
        return self.add_periods(1).start

    def add_periods(self, count: int) -> Period:
        """Return the period `count` units later, or earlier if `count` is negative."""
        try:
            if self.unit in _HOURS_PER_UNIT:
                return Period(self.start + datetime.timedelta(hours=count * _HOURS_PER_UNIT[self.unit]), self.unit)
            year, month = divmod(12 * self.start.year + self.start.month - 1 + count * _MONTHS_PER_UNIT[self.unit], 12)
            return Period(datetime.datetime(year, month + 1, 1), self.unit)
        except (OverflowError, ValueError):
            raise SparkEvalError(f"{count:+,} {self.unit}s from {self} is outside the years 1 to 9999.") from None

    def count_periods_since(self, earlier: Period) -> int:
        """Return the number of periods from `earlier`, which has the same unit, to this period."""
        if self.unit in _HOURS_PER_UNIT:
            return (self.start - earlier.start) // datetime.timedelta(hours=_HOURS_PER_UNIT[self.unit])
        months = 12 * (self.start.year - earlier.start.year) + self.start.month - earlier.start.month
        return months // _MONTHS_PER_UNIT[self.unit]

    def __str__(self) -> str:
        if self.unit == "quarter":
            return f"{self.start.year:04}-Q{(self.start.month + 2) // 3}"
        if self.unit == "week":
            return "{:04}-W{:02}".format(*self.start.isocalendar()[:2])
        return self.start.isoformat()[: {"hour": 13, "day": 10, "month": 7, "year": 4}[self.unit]]


def parse_period(value: Any, parameter_name: str = "date") -> Period:
    """Convert text, a date or a datetime to a `Period`. `parameter_name` is used in the error message.

    A date gives its day and a datetime its hour, in UTC if it has a time zone. pandas represents days as Timestamps,
    so a naive Timestamp at midnight gives its day.
    """
    # Comparing type names avoids importing pandas.
    type_name = type(value).__name__
    is_numpy_or_pandas = type_name in ("datetime64", "Period") and not isinstance(value, Period)
    try:
        period = _parse_period_text(str(value)) if isinstance(value, str) or is_numpy_or_pandas else value
        if type_name == "Timestamp" and value.tzinfo is None and value == value.normalize():
            return Period(datetime.datetime(value.year, value.month, value.day), "day", may_be_hour=True)
        if isinstance(period, datetime.datetime):
            return Period.from_datetime(period.astimezone(UTC) if period.tzinfo else period, "hour")
        if isinstance(period, datetime.date):
            return Period(datetime.datetime(period.year, period.month, period.day), "day")
    except (ValueError, TypeError, OverflowError):
        period = None
    if not isinstance(period, Period):
        raise SparkEvalError(f"{parameter_name} must be {_ACCEPTED_FORMATS}, got {value!r}.")
    return period


def _parse_period_text(text: str) -> Period | datetime.date:
    if match := re.fullmatch(r"(\d{4})-?[Qq]([1-4])", text):
        return Period(datetime.datetime(int(match[1]), 3 * int(match[2]) - 2, 1), "quarter")
    if match := re.fullmatch(r"(\d{4})-(\d\d)", text):
        return Period(datetime.datetime(int(match[1]), int(match[2]), 1), "month")
    if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d", text):
        return parse_instant(text)
    return datetime.datetime.strptime(text, "%Y-%m-%d").date()


def parse_instant(text: str, time_zone: str = "UTC") -> datetime.datetime:
    """Parse `text` as an instant in UTC. Text with no offset or zone name is in `time_zone`.

    Raises:
        ValueError: `text` is not a date or a time.
    """
    # These imports are deferred so that `spark-eval --help` loads neither pyarrow nor NumPy.
    import pyarrow as pa

    from spark_eval.core.time_parsing import parse_times

    zone = get_time_zone(time_zone)
    utc_clock, zone_clock = (parse_times(pa.array([text]), name)[0].as_py() for name in ("UTC", time_zone))
    if utc_clock is None:
        raise ValueError(f"expected a time such as 2027-01-31T09:30:00, got {text!r}")
    # The two results differ only if `text` has an offset or zone. If they are equal, either interpretation is correct.
    return utc_clock.replace(tzinfo=zone if utc_clock == zone_clock else UTC).astimezone(UTC)


def parse_last_day(value: Any, parameter_name: str) -> datetime.date:
    """Return the last day of the period that `value` names."""
    period = parse_period(value, parameter_name)
    return period.day if period.unit in _HOURS_PER_UNIT else period.end.date() - datetime.timedelta(days=1)


def parse_time_range(first_period: Any, last_period: Any) -> tuple[datetime.datetime, datetime.datetime]:
    """Return the start of `first_period` and the exclusive end of `last_period`. None leaves that end unbounded."""
    start, start_unit, end = datetime.datetime.min, None, datetime.datetime.max
    if first_period is not None:
        period = parse_period(first_period, "The start")
        start, start_unit = period.start, period.unit
    if last_period is not None:
        end = parse_period(last_period, "The end").with_cadence(start_unit).end
    if start >= end:
        raise SparkEvalError(f"The start, {first_period}, is after the end, {last_period}. Swap them.")
    return start, end


def list_periods_within(start: datetime.datetime, end: datetime.datetime, unit: str) -> list[Period]:
    """Return the periods of `unit` that lie entirely in [`start`, `end`)."""
    first_period = Period.from_datetime(start, unit)
    period_count = Period.from_datetime(end, unit).count_periods_since(first_period)
    limits.check_limit(period_count, limits.MAX_PERIODS, f"{unit}s", "Choose a shorter range.")
    return [first_period.add_periods(offset) for offset in range(first_period.start < start, period_count)]


def get_time_zone(name: str) -> datetime.tzinfo:
    """Return the time zone with the IANA `name`, or raise `SparkEvalError` if it is unknown."""
    try:
        return UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise SparkEvalError(
            f'There is no time zone "{name}". Use an IANA name such as "Europe/Berlin", or "UTC".'
        ) from None


def get_utc_range(period: Period, time_zone: str) -> tuple[datetime.datetime, datetime.datetime]:
    """Return the start and end of `period` in UTC. Days, months and quarters are calendar periods of `time_zone`."""
    zone = UTC if period.unit == "hour" else get_time_zone(time_zone)
    return period.start.replace(tzinfo=zone).astimezone(UTC), period.end.replace(tzinfo=zone).astimezone(UTC)
