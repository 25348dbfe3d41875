"""Time parsing gives the same microseconds on Arrow and on Spark, in any session time zone."""

import zoneinfo
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from spark_eval.core import time_parsing

BERLIN = "Europe/Berlin"
# Each text with its time on Berlin's clock, or None if it is unreadable.
FORMAT_CASES = {
    "2026-11-01": "2026-11-01 00:00",
    "2026-11-1": "2026-11-01 00:00",
    "2026/11/01": "2026-11-01 00:00",
    " 2026.1.5 ": "2026-01-05 00:00",
    "20261101": "2026-11-01 00:00",
    "20261101.0": "2026-11-01 00:00",
    "2026110109": "2026-11-01 09:00",
    "2026/11/01/09": "2026-11-01 09:00",
    "2028-02-29": "2028-02-29 00:00",
    "9999/12/31": "9999-12-31 00:00",
    "1 November 2026": "2026-11-01 00:00",
    "01NOV2026:09:30:00": "2026-11-01 09:30",
    "Nov 1, 2026, 9:30 PM": "2026-11-01 21:30",
    "2026-11-01 12:05 am": "2026-11-01 00:05",
    "2026-11-01 12:05 PM": "2026-11-01 12:05",
    "2026-03-29 02:30:00": "2026-03-29 02:30",  # Berlin skips this time, but it has no zone
    "20261101T093000Z": "2026-11-01 10:30",
    "2026-07-01T09:30:00Z": "2026-07-01 11:30",
    "2026-07-01T09:30:00.25-03:30": "2026-07-01 15:00:00.250",
    "2026-11-01 09:00:00.123456789 UTC": "2026-11-01 10:00:00.123456",
    "2026-11-01 09:00 GMT+2": "2026-11-01 08:00",
    "2026-03-01 08:00:00 -0800 PST": "2026-03-01 17:00",
    "2026-03-01 22:30:00.000 America/Los_Angeles": "2026-03-02 07:30",
    "2026-03-01T08:00+09:00[Asia/Tokyo]": "2026-03-01 00:00",
    "2026-03-01T08:00[Asia/Tokyo]": "2026-03-01 00:00",
    "2026-11-01 09:00 Etc/GMT+5": "2026-11-01 15:00",
    "2026-03-08 02:30 America/Los_Angeles": "2026-03-08 11:30",  # skipped: the offset before is -08:00
    "2026-11-01 01:30 America/Los_Angeles": "2026-11-01 09:30",  # repeated: the offset before is -07:00
    "2026-03-01 08:00:00 BST": None,
    "2026-03-01 08:00 Mars/Olympus": None,
    "2026-11-01 13:00 PM": None,
    "2026-11-01 25:00": None,
    "2027-02-29": None,
    "2026-13-01": None,
    "01/11/2026": None,
    "2026-11": None,
    "1793491200": None,
    "2026-11-01\nx": None,
    "\t\t": None,
    "": None,
}


def generate_instants(count=300):
    """Return seeded instants, each formatted in a random zone and notation, with their times in Europe/Berlin."""
    generator, cases = np.random.default_rng(0), {}
    for _ in range(count):
        instant = datetime(1990, 1, 1, tzinfo=timezone.utc) + timedelta(seconds=int(generator.integers(1_400_000_000)))
        zone_name = str(generator.choice(["America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "Europe/London"]))
        local_time = instant.astimezone(zoneinfo.ZoneInfo(zone_name))
        notations = [local_time.isoformat(), f"{local_time:%Y/%m/%d %I:%M:%S %p %z}", f"{local_time:%Y%m%dT%H%M%S%z}"]
        notations += [] if local_time.fold else [f"{local_time:%Y-%m-%d %H:%M:%S} {zone_name}"]
        cases[str(generator.choice(notations))] = f"{instant.astimezone(zoneinfo.ZoneInfo(BERLIN)):%Y-%m-%d %H:%M:%S}"
    return cases


CASES = FORMAT_CASES | generate_instants()
EXPECTED = {text: clock and datetime.fromisoformat(clock) for text, clock in CASES.items()}


def test_parse_times_mixed_formats_match_expected():
    parsed_times = time_parsing.parse_times(pa.array(list(CASES)), BERLIN).to_pylist()
    assert dict(zip(CASES, parsed_times, strict=True)) == EXPECTED


def test_parse_times_uniform_column_matches_mixed_column():
    parsed_times = {text: time_parsing.parse_times(pa.array([text]), BERLIN)[0].as_py() for text in FORMAT_CASES}
    assert parsed_times == {text: EXPECTED[text] for text in FORMAT_CASES}


@pytest.mark.parametrize(("session_zone", "ansi"), [("America/Los_Angeles", "true"), (BERLIN, "false")])
def test_parse_clock_micros_any_session_matches_expected(spark, session_zone, ansi):
    from pyspark.sql import functions as F

    from spark_eval.backends.spark.times import SPARK_TIMES

    previous_ansi = spark.conf.get("spark.sql.ansi.enabled")
    spark.conf.set("spark.sql.session.timeZone", session_zone)
    spark.conf.set("spark.sql.ansi.enabled", ansi)
    try:
        micros = time_parsing.parse_clock_micros(F.col("text"), pa.string(), BERLIN, SPARK_TIMES)
        df = spark.range(1).select(F.explode(F.split(F.lit("|".join(CASES)), r"\|")).alias("text"))
        rows = df.select("text", micros.alias("micros")).collect()
    finally:
        spark.conf.set("spark.sql.ansi.enabled", previous_ansi)
    epoch = datetime(1970, 1, 1)
    assert {text: value and epoch + timedelta(microseconds=value) for text, value in rows} == EXPECTED
