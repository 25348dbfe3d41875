"""Structured Streaming into a store."""

import json
import shutil

import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError, SparkEvalWarning
from spark_eval.api.streaming import StreamMonitor
from spark_eval.backends.spark import streams
from spark_eval.backends.spark.arrow_conversion import get_arrow_schema
from spark_eval.backends.spark.times import parse_event_time
from tests.support.datasets import generate_predictions
from tests.support.environment import REPOSITORY_ROOT, classic_only
from tests.support.oracles import compute_sklearn_metrics

pytestmark = classic_only


@pytest.fixture
def add_stream_file(tmp_path):
    """A function that adds an input file with rows in the given hours, and returns all rows so far."""
    (tmp_path / "in").mkdir()
    parts = []

    def add_file(*hours):
        timestamps = pd.to_datetime([f"2027-01-04 {hour}:30" for hour in hours] * (600 // len(hours)), utc=True)
        parts.append(generate_predictions(600, len(parts)).assign(ts=timestamps.as_unit("us")))
        parts[-1].to_parquet(tmp_path / f"in/{len(parts)}.parquet")
        return pd.concat(parts)

    return add_file


def assert_counted_once(store, rows):
    history = spark_eval.history(store, "m", totals_only=True)
    for row, (_, period_rows) in zip(history.itertuples(), rows.groupby("ts"), strict=True):
        assert row.rows == len(period_rows)
        expected_auc = compute_sklearn_metrics(period_rows.y, period_rows.s)["auc"]
        assert abs(row.auc - expected_auc) - 1e-12 <= row.auc_error_bound < 1e-3


def test_monitor_crash_and_late_rows_count_each_row_once(spark, add_stream_file, tmp_path, monkeypatch, run_cli):
    store, closed = tmp_path / "store", []

    def run_stream(**options):
        stream = spark.readStream.schema("y int, s double, device long, ts timestamp").parquet(f"{tmp_path}/in")
        options = {
            "time": "ts",
            "every": "hour",
            "store": store,
            "name": "m",
            "checkpoint": tmp_path / "state",
        } | options
        options |= {"gates": [Gate("auc", min=0.99)], "on_close": lambda result: closed.append(result.metrics.rows[0])}
        spark_eval.monitor(stream, "y", "s", by="device", trigger={"availableNow": True}, **options).awaitTermination()

    add_stream_file(9)
    with pytest.raises(SparkEvalError, match="tss"):
        run_stream(time="tss")
    run_stream()
    run_cli("check", store, "--name", "m", "--date", "2027-01-04T09", code=5)
    add_stream_file(9, 10)
    merge_batch = StreamMonitor.merge_batch
    with monkeypatch.context() as patch:  # after the write, and before Spark's checkpoint
        patch.setattr(StreamMonitor, "merge_batch", lambda *arguments: merge_batch(*arguments) or 1 / 0)
        with pytest.raises(Exception, match="division by zero"):
            run_stream()
    rows = add_stream_file(9)
    run_stream()
    assert_counted_once(store, rows)
    assert closed == [900, 1500]
    run_cli("check", store, "--name", "m", "--date", "2027-01-04T09", code=3)
    with pytest.raises(Exception, match="another job or checkpoint"):
        run_stream(checkpoint=tmp_path / "new")
    assert_counted_once(store, rows)


def test_monitor_command_stores_each_period(spark, add_stream_file, tmp_path, run_cli):
    rows = add_stream_file(9, 10)
    stream = {"time": "ts", "every": "hour", "checkpoint": f"{tmp_path}/state", "trigger": "available-now"}
    job = {
        "input": f"{tmp_path}/in",
        "label": "y",
        "score": "s",
        "output": f"{tmp_path}/store",
        "name": "m",
        "stream": stream,
    }
    assert "2027-01-04T09" in run_cli("monitor", "--config", json.dumps(job), "--min-auc", "0.6")
    assert_counted_once(tmp_path / "store", rows)


def test_stream_times_of_any_type_use_days_of_time_zone(spark):
    for time, day in (
        ("timestamp'2027-01-04 23:30:00Z'", "2027-01-05"),
        ("'2027-01-04T18:30:00-05:00'", "2027-01-05"),
        ("timestamp_ntz'2027-01-04 23:30:00'", "2027-01-04"),
        ("'2027-01-04 23:30'", "2027-01-04"),
        ("date'2027-01-04'", "2027-01-04"),
        ("'2027-01-04T23:30Z'", "2027-01-05"),
    ):
        rows = spark.range(1).selectExpr(f"{time} AS `{streams._EVENT_TIME_COLUMN}`")
        micros = parse_event_time(
            streams._EVENT_TIME_COLUMN, get_arrow_schema(rows).field(0).type, "ts", "day", "Europe/Paris"
        )
        statistics, _ = streams.count_rows_by_period(rows.withColumn(streams._EVENT_TIME_COLUMN, micros), "day")
        assert [str(entry.period) for entry in statistics] == [day]


def test_monitor_ambiguous_zone_abbreviation_raises(spark, tmp_path):
    (tmp_path / "in").mkdir()
    pd.DataFrame({"y": [0, 1], "s": [0.25, 0.5], "ts": "2027-01-04 09:30:00 BST"}).to_parquet(tmp_path / "in/a.parquet")
    stream = spark.readStream.schema("y long, s double, ts string").parquet(str(tmp_path / "in"))
    outputs = {"store": tmp_path / "store", "name": "a", "checkpoint": str(tmp_path / "state")}
    query = spark_eval.monitor(stream, "y", "s", time="ts", every="hour", trigger={"availableNow": True}, **outputs)
    with pytest.raises(SparkEvalError, match='"2027-01-04 09:30:00 BST", whose time zone is ambiguous or unknown'):
        streams.wait_for_termination(query)


def test_monitor_outlier_and_undated_rows_close_nothing_and_are_counted(spark, tmp_path):
    (tmp_path / "in").mkdir()
    store, closed = tmp_path / "store", []

    def run_batch(*times):
        rows = pd.DataFrame({"ts": pd.Series(times, dtype="string")})
        rows.assign(y=rows.index % 2, s=rows.index / 10).to_parquet(tmp_path / f"in/{len(batches)}.parquet")
        batches.append(rows)
        stream = spark.readStream.schema("y long, s double, ts string").parquet(str(tmp_path / "in"))
        options = {"store": store, "name": "m", "checkpoint": tmp_path / "state", "trigger": {"availableNow": True}}
        options["on_close"] = lambda result: closed.append((result.run["date"], result.metrics["rows"][0]))
        spark_eval.monitor(stream, "y", "s", time="ts", every="day", **options).awaitTermination()

    batches = []
    with pytest.warns(SparkEvalWarning, match="1 rows of batch 0 have no usable time"):
        run_batch(None)
    run_batch("2099-01-01 00:00:00", *["2024-01-02 00:05:00"] * 4, "9999-12-31 00:00:00")
    assert closed == []
    run_batch("2024-01-02 23:00:00", "2024-01-02 23:30:00", None, "2024-01-03 00:05:00")
    assert closed == [("2024-01-02", 6)]
    counts = spark_eval.load(store, "m", "2024-01-02").run["input_counts"]["predictions"]
    assert counts == {"read": 9, "used": 6, "excluded": {"undated": 3}}
    assert spark_eval.load(store, "m").run["date"] == "2024-01-03"
    runs = [spark_eval.load(store, "m", day) for day in spark_eval.history(store, "m")["period"]]
    assert spark_eval.merge(runs).run["input_counts"]["predictions"]["read"] == sum(map(len, batches))


def test_monitor_released_state_file_resumes_open_run(spark, tmp_path, monkeypatch):
    release_copy = shutil.copytree(REPOSITORY_ROOT / "tests/stored/release-0.2.0", tmp_path / "frozen")
    rows = pd.read_csv(release_copy / "rows.csv")[["y", "champion"]]
    (tmp_path / "in").mkdir()
    rows[60:].assign(ts=["2027-01-01 09:45:00"] * 179 + ["2027-01-01 10:00:00"]).to_parquet(tmp_path / "in/a.parquet")
    stream = spark.readStream.schema("y long, champion double, ts string").parquet(str(tmp_path / "in"))
    merge_batch = StreamMonitor.merge_batch
    # Spark's own files hold absolute paths and are not frozen, so its batch 0 is this stream's batch 1.
    monkeypatch.setattr(StreamMonitor, "merge_batch", lambda self, batch, number: merge_batch(self, batch, number + 1))
    options = {"store": release_copy / "store", "name": "stream", "checkpoint": release_copy / "checkpoint"}
    options |= {"gates": [Gate("auc", min=0.99)], "trigger": {"availableNow": True}}
    spark_eval.monitor(stream, "y", "champion", time="ts", every="hour", **options).awaitTermination()
    result = spark_eval.load(release_copy / "store", "stream", "2027-01-01T09")
    assert (result.metrics["rows"][0], result.to_dict()["status"]) == (239, "degraded")
    assert result.auc == pytest.approx(compute_sklearn_metrics(rows["y"][:239], rows["champion"][:239])["auc"])
