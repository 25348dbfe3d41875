"""Hourly, monthly and quarterly runs and their roll-ups."""

import datetime

import pytest

import spark_eval
from spark_eval import SparkEvalError, SparkEvalWarning
from tests.support.stored_runs import make_four_row_result


def test_hourly_runs_stay_separate_and_roll_up_by_week(tmp_path, run_cli):
    paris = datetime.timezone(datetime.timedelta(hours=1))
    make_four_row_result(False).save(tmp_path, "a", datetime.datetime(2027, 1, 3, 23, 30))
    make_four_row_result(True).save(tmp_path, "a", datetime.datetime(2027, 1, 4, 10, tzinfo=paris))
    make_four_row_result(False).save(tmp_path, "a", "2027-01-04T10")
    history = spark_eval.history(tmp_path, "a")
    assert list(history.period) == ["2027-01-03T23", "2027-01-04T09", "2027-01-04T10"]
    assert list(history.auc) == [0.75, 1, 0.75]
    with pytest.warns(SparkEvalWarning, match="hours have no stored results"):
        weeks = spark_eval.rollup(tmp_path, "a", "2027-01", "2027-01", every="week")
    assert {week: result.metrics.rows[0] for week, result in weeks.items()} == {"2026-W53": 4, "2027-W01": 8}
    assert "2027-W01" in run_cli(
        "rollup", tmp_path, "--name", "a", "--from", "2027-01", "--to", "2027-01", "--every", "week"
    )
    run_cli("report", tmp_path, "--name", "a", "-o", tmp_path / "report.html")
    assert "2027-01-04T09" in (tmp_path / "report.html").read_text()
    with pytest.raises(SparkEvalError, match="is stored by the hour"):
        make_four_row_result(True).save(tmp_path, "a", "2027-01-04")
    with pytest.raises(SparkEvalError, match="2027-Q1"):
        make_four_row_result(True).save(tmp_path, "a", "last week")


def test_monthly_runs_roll_up_by_quarter(tmp_path):
    for month in ("2026-11", "2026-12", "2027-01"):
        make_four_row_result(True).save(tmp_path, "a", month)
    make_four_row_result(True).save(tmp_path, "b", "2027-Q1")
    quarters = spark_eval.rollup(tmp_path, "a", "2026-11", "2027-01", every="quarter")
    assert {name: result.metrics.rows[0] for name, result in quarters.items()} == {"2026-Q4": 8, "2027-Q1": 4}
    with pytest.raises(SparkEvalError, match="does not fit in a month"):
        spark_eval.rollup(tmp_path, "b", "2027-Q1", "2027-Q1", every="month")
    with pytest.raises(SparkEvalError, match="twice"):
        spark_eval.merge([quarters["2026-Q4"], spark_eval.load(tmp_path, "a", "2026-12")])
