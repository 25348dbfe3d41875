"""A job's `date_column` selects the same rows on every route, counts undated rows and rejects invalid values."""

import json
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_eval.backends import routes
from tests.support.environment import ROUTES, every_route

# spark-parquet runs the same Arrow code as local.
both_backends = pytest.mark.parametrize("route", [ROUTES[0], ROUTES[-1]], indirect=True)


@pytest.fixture
def run_job(run_cli, route):
    def run_for_period(path, period, code=0):
        engine = {"spark-parquet": "spark"}.get(route, route)
        job = {"input": {"path": str(path), "date_column": "day"}, "label": "y", "score": "s", "engine": engine}
        output = run_cli("evaluate", "--config", json.dumps(job), "--date", period, "--json", code=code)
        return output if code else output["run"]["input_counts"]["predictions"]

    return run_for_period


def write_rows(path, days, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    row_count = len(days or columns["s"])
    rows = {"y": [index % 2 for index in range(row_count)], "s": list(range(row_count))} | columns
    pq.write_table(pa.table(rows | ({"day": days} if days else {})), path)
    return path


def make_counts(used_count, undated_count):
    excluded = {"undated": undated_count} if undated_count else {}
    return {"read": used_count + undated_count, "used": used_count, "excluded": excluded}


@both_backends
def test_date_column_mixed_formats_are_read_and_missing_values_counted(tmp_path, run_job):
    first_day = ["2026-11-01", "2026-11-1", "2026/11/01", "1 Nov 2026", "2026-10-31 22:30 America/Los_Angeles"]
    other_days = ["2026-11-10", "2026-1-11", "2026-11-01 22:30:00.000 America/Los_Angeles"]
    path = write_rows(tmp_path / "in.parquet", [*first_day, *other_days, None, "", "NULL"])
    assert run_job(path, "2026-11-01") == make_counts(5, 3)


@both_backends
@pytest.mark.parametrize(
    "days",
    [
        ["2026-11-01", "2026-10-31T23:30:00-01:00", "2026-11-02", None],
        [20261101, 20261101, 20261102, None],
        [20261101.0, 2026110109.0, 20261102.0, float("nan")],
        [date(2026, 11, 1), date(2026, 11, 1), date(2026, 11, 2), None],
        [datetime(2026, 11, 1), datetime(2026, 11, 1, 23, 59), datetime(2026, 11, 2), None],
    ],
    ids=["text", "integer", "float", "date", "timestamp"],
)
def test_date_column_any_type_counts_nulls(tmp_path, run_job, days):
    assert run_job(write_rows(tmp_path / "in.parquet", days), "2026-11-01") == make_counts(2, 1)


@every_route
def test_date_column_partition_directories_are_read_and_nulls_counted(tmp_path, run_job):
    row_counts = {
        "2026-11-01": 2,
        "2026-11-1": 4,
        "2026%2F11%2F01": 8,
        "2026-11-2": 16,
        "__HIVE_DEFAULT_PARTITION__": 3,
    }
    for value, row_count in row_counts.items():
        write_rows(tmp_path / "in" / f"day={value}" / "part.parquet", None, s=list(range(row_count)))
    assert run_job(tmp_path / "in", "2026-11-01") == make_counts(14, 3)


@both_backends
def test_date_column_unreadable_value_outside_period_is_error(tmp_path, run_job):
    path = write_rows(tmp_path / "in.parquet", ["2026-11-01", "2026-11-01", "2026-03-01 01:30:00 BST"])
    assert 'date_column="day": expected a date or time that gives the day, got "2026-03-01 01:30:00 BST"' in run_job(
        path, "2026-11-01", code=2
    )


@pytest.mark.parametrize("value", ["01/11/2026", "2026-11-31", "2026-11", 1793491200])
def test_date_column_ambiguous_value_is_error(tmp_path, run_job, value):
    path = write_rows(tmp_path / "in.parquet", [type(value)(20261101), value])
    assert f'got "{value}"' in run_job(path, "2026-11-01", code=2)


@both_backends
def test_date_column_day_without_clock_is_undated_in_hourly_run(tmp_path, run_job):
    days = ["2026-11-01 00:00:00", "2026-11-01T01:59:00+01:00", "2026-11-01 01:00:00", "2026-11-01"]
    assert run_job(write_rows(tmp_path / "in.parquet", days), "2026-11-01T00") == make_counts(2, 1)


def test_date_column_months_and_quarters_select_coarse_periods(tmp_path, run_job):
    path = write_rows(tmp_path / "in.parquet", ["2026-11", "202611", "2026-11-30", "2026-12", "2027-01"])
    assert run_job(path, "2026-11") == make_counts(3, 0)
    assert run_job(write_rows(path, ["2026-Q4", "2026Q4", "2026-10", "2026-Q3"]), "2026-Q4") == make_counts(3, 0)


def test_date_column_catalog_partitions_count_nulls_that_pass_where(spark, tmp_path, run_cli):
    for value in ("2026-11-01", "2026-11-1", "2026-11-02", "__HIVE_DEFAULT_PARTITION__"):
        write_rows(tmp_path / "in" / f"day={value}" / "part.parquet", None, s=[0, 1, 2])
    reader = spark.read.schema("y long, s long, day string")
    reader.parquet(str(tmp_path / "in")).createOrReplaceTempView("partitioned_scores")
    source = {"table": "partitioned_scores", "date_column": "day", "where": "s < 2"}
    job = json.dumps({"input": source, "label": "y", "score": "s"})
    output = run_cli("evaluate", "--config", job, "--date", "2026-11-01", "--json")
    assert output["run"]["input_counts"]["predictions"] == make_counts(4, 2)


@every_route
def test_date_column_large_input_counts_each_undated_row_once(tmp_path, run_job, force_distributed):
    for file_index in range(3):
        write_rows(
            tmp_path / "in" / f"{file_index}.parquet", ["2026-11-01", "2026-11-01", None, "2026-11-02", None] * 1000
        )
    assert run_job(tmp_path / "in", "2026-11-01") == make_counts(6000, 6000)


def test_date_column_csv_is_opened_once(tmp_path, run_job, force_distributed, monkeypatch):
    days = ["2026-11-01", "2026-11-01", None] * 3000
    pd.DataFrame({"day": days, "y": [0, 1, 1] * 3000, "s": range(9000)}).to_csv(tmp_path / "in.csv", index=False)
    open_input, opened_inputs = routes.open_input, []
    monkeypatch.setattr(
        routes, "open_input", lambda *args, **kwargs: opened_inputs.append(args) or open_input(*args, **kwargs)
    )
    assert (run_job(tmp_path / "in.csv", "2026-11-01"), len(opened_inputs)) == (make_counts(6000, 3000), 1)


def test_date_column_csv_partition_counts_nulls(tmp_path, run_job):
    for value in ("2026-11-01", "__HIVE_DEFAULT_PARTITION__"):
        (tmp_path / "in" / f"day={value}").mkdir(parents=True)
        (tmp_path / "in" / f"day={value}" / "part.csv").write_text("y,s\n0,1\n1,2\n1,3\n")
    assert run_job(tmp_path / "in", "2026-11-01") == make_counts(3, 3)


def test_date_column_only_undated_rows_are_named_in_error(tmp_path, run_job):
    path = write_rows(tmp_path / "in.parquet", [None, None, "2026-11-02"])
    assert '2 rows have no date in "day"' in run_job(path, "2026-11-01", code=2)


def test_date_column_of_reference_counts_nulls(tmp_path, run_cli):
    source = {"path": str(write_rows(tmp_path / "in.parquet", ["2026-11-01"] * 2 + [None])), "date_column": "day"}
    job = {"input": source, "development": source, "label": "y", "score": "s", "date": "2026-11-01"}
    table_inputs = run_cli("evaluate", "--config", json.dumps(job), "--json")["run"]["table_inputs"]
    assert table_inputs["compare_samples"]["reference_rows_undated"] == 1


def test_date_column_instants_use_job_time_zone(tmp_path, run_cli):
    timestamps = pd.date_range("2026-12-31 20:00", periods=40, freq="15min", tz="UTC")
    pd.DataFrame({"ts": timestamps, "y": [0, 1] * 20, "s": range(40)}).to_parquet(tmp_path / "in.parquet")
    job = ["evaluate", tmp_path / "in.parquet", "--label", "y", "--score", "s", "--date-column", "ts", "--json"]
    cases = [(["2026-12-31T21"], 4), (["2026-12"], 16), (["2027-Q1", "--time-zone", "Europe/Paris"], 28)]
    for flags, row_count in cases:
        assert run_cli(*job, "--date", *flags)["metrics"][0]["rows"] == row_count


def make_job_arguments(times, directory, route):
    """Return the CLI arguments for a table that has a negative and a positive row at each of `times`."""
    rows = pd.DataFrame({"ts": times * 2, "y": [0] * len(times) + [1] * len(times), "s": range(2 * len(times))})
    rows.to_parquet(directory / "in.parquet")
    job = ["evaluate", directory / "in.parquet", "--label", "y", "--score", "s", "--date-column", "ts", "--json"]
    return job + {"spark-sql": ["--where", "s >= 0"], "spark-parquet": ["--engine", "spark"]}.get(route, [])


@every_route
def test_date_column_text_times_apply_their_offsets(tmp_path, run_cli, route):
    times_in_hour = [
        "2027-01-04T09:00:00Z", "2027-01-04 09:59:59.123456789 UTC", "2027-01-04T11:30:00+02:00",
        "2027-01-03T23:15:00-10", "2027-01-04 15:00:00 +0530", "2027-01-04 09:10:00",
        "2027-01-04T09:30Z", "2027-01-04T11:30+02:00", "2027-01-04 09:30:00 GMT",
    ]  # fmt: skip
    other_times = ["2027-01-04T09:30:00+02:00", "2027-01-04T10:00:00Z", "2027-01-04T23:30:00-05:00", "2027-01-04", None]
    job = make_job_arguments(times_in_hour + other_times, tmp_path, route)
    cases = [(["2027-01-04T09"], 9), (["2027-01-04"], 12), (["2027-01-04", "--time-zone", "EST"], 13)]
    for flags, time_count in cases:
        assert run_cli(*job, "--date", *flags)["metrics"][0]["rows"] == 2 * time_count
