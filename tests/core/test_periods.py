"""Parsing of periods and instants."""

from datetime import date, datetime

import numpy as np
import pandas as pd

from spark_eval.core.periods import parse_instant, parse_last_day, parse_period, parse_time_range


def test_parse_instant_text_without_offset_is_in_time_zone():
    texts = ("2027-01-04T09:00:00", "2027-01-04T09:00:00Z", "2027-01-04 09:00 Asia/Tokyo")
    assert [parse_instant(text, "Europe/Berlin").hour for text in texts] == [8, 9, 0]


def test_parse_period_timestamp_at_midnight_is_day_unless_cadence_is_hourly():
    midnight = parse_period(pd.Timestamp("2027-01-04"))
    period_names = [str(midnight.with_cadence(unit)) for unit in (None, "day", "hour")]
    assert period_names == ["2027-01-04", "2027-01-04", "2027-01-04T00"]
    hours = (pd.Timestamp("2027-01-04 01:00"), pd.Timestamp("2027-01-04", tz="UTC"), datetime(2027, 1, 4))
    assert [parse_period(value).unit for value in hours] == ["hour"] * 3
    assert parse_time_range(pd.Timestamp("2027-01-03 22:00"), pd.Timestamp("2027-01-04"))[1] == datetime(2027, 1, 4, 1)


def test_parse_last_day_month_gives_its_end():
    days = [parse_last_day(value, "as_of") for value in ("2026-09", "2026-Q4", "2026-09-05", "2026-09-05T23")]
    assert days == [date(2026, 9, 30), date(2026, 12, 31), date(2026, 9, 5), date(2026, 9, 5)]


def test_parse_period_numpy_or_pandas_value_keeps_unit():
    values = (np.datetime64("2027-01-04"), np.datetime64("2027-01-04T09:30"), pd.Period("2027Q1"), pd.Period("2027-01"))
    assert [str(parse_period(value)) for value in values] == ["2027-01-04", "2027-01-04T09", "2027-Q1", "2027-01"]
