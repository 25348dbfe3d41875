"""`load`, `history` and `rollup` on intact and corrupt stores."""

import datetime
import functools
import shutil

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import SparkEvalError, SparkEvalWarning, evaluate
from tests.support.datasets import SCORE_DISTRIBUTIONS, generate_distribution_rows
from tests.support.oracles import assert_counts_match_thresholds, compute_sklearn_metrics
from tests.support.stored_runs import ROWS_BY_DAY, STORED_NAME, make_four_row_result


def test_load_stored_run_reproduces_metrics_and_thresholds(three_day_store):
    frame, loaded = ROWS_BY_DAY["2027-01-04"], spark_eval.load(three_day_store, STORED_NAME)
    live = evaluate(frame, "y", ["s", "other"], weight="w", by="country")
    pd.testing.assert_frame_equal(loaded.metrics, live.metrics)
    assert list(loaded.gains().captured) == pytest.approx(list(live.gains().captured), abs=1e-3)
    points = loaded.at_threshold([0.25, *np.linspace(0.1, 0.2, 30)]).query("model == 's' and segment == 'all'")
    assert_counts_match_thresholds(points, frame, weight="w")
    assert points.threshold.iloc[-1] == 0.25
    assert 0 < (points.threshold - points.requested_threshold).abs().max() < 1e-3
    with pytest.raises(SparkEvalError, match="needs the rows"):
        loaded.compare("s", "other")
    with pytest.raises(SparkEvalError, match="go from 2027-01-01 to 2027-01-04"):
        spark_eval.load(three_day_store, STORED_NAME, "2027-01-03")


def test_rollup_and_history_match_concatenated_rows(three_day_store, set_tuning):
    with pytest.warns(SparkEvalWarning, match="2027-01-03"):
        pooled = spark_eval.rollup(three_day_store, STORED_NAME, "2027-01-01", "2027-01-04")
    all_rows = pd.concat(ROWS_BY_DAY.values())
    for row in pooled.metrics.itertuples():
        rows = all_rows if row.segment == "all" else all_rows[all_rows.country == row.country]
        expected = compute_sklearn_metrics(rows.y, rows[row.model], rows.w)
        assert (row.rows, row.days, row.log_loss, row.brier) == pytest.approx(
            (len(rows), 3, expected["log_loss"], expected["brier"])
        )
        for name in ("auc", "ks", "average_precision"):
            assert abs(getattr(row, name) - expected[name]) <= getattr(row, f"{name}_error_bound") + 1e-12
        assert row.auc_error_bound <= 1e-3
    assert_counts_match_thresholds(pooled.at_threshold(0.25).head(1), all_rows, weight="w")
    history = spark_eval.history(three_day_store, STORED_NAME, start="2027-01-02")
    assert list(history.date) == [datetime.date(2027, 1, 2)] * 8 + [datetime.date(2027, 1, 4)] * 8
    assert history.auc[8] == spark_eval.load(three_day_store, STORED_NAME).metrics.auc[0]

    loaded_gains, pooled_gains = spark_eval.load(three_day_store, STORED_NAME).gains(), pooled.gains()
    set_tuning(max_collected_bins=5000)  # enough for two groups
    assert spark_eval.load(three_day_store, STORED_NAME).evaluation.histograms.map_remote_bins is not None
    pd.testing.assert_frame_equal(spark_eval.load(three_day_store, STORED_NAME).gains(), loaded_gains)
    pd.testing.assert_frame_equal(
        spark_eval.rollup(three_day_store, STORED_NAME, "2027-01-01", "2027-01-04").gains(), pooled_gains
    )


@pytest.mark.parametrize("name", SCORE_DISTRIBUTIONS)
@pytest.mark.slow
def test_rollup_drifting_scores_auc_is_within_one_thousandth(name, tmp_path):
    days = [generate_distribution_rows(name, 60_000, seed, drift) for seed, drift in enumerate([0, 0.1, 1.5, -0.5])]
    days[-1] = days[-1].assign(y=(days[-1].s > days[-1].s.median()).astype(int))  # separable alone, but not pooled
    days = [day.assign(s=day.s.astype(float) + 0.0, w=day.get("w", 1.0)) for day in days]
    for day, rows in enumerate(days, start=1):
        evaluate(rows, "y", "s", weight="w").save(tmp_path, "m", f"2027-01-0{day}")
    metrics, rows = spark_eval.rollup(tmp_path, "m", "2027-01-01", "2027-01-04").metrics, pd.concat(days)
    expected_auc = compute_sklearn_metrics(rows.y, rows.s, rows.w)["auc"]
    assert abs(metrics.auc[0] - expected_auc) - 1e-12 <= metrics.auc_error_bound[0] <= 1e-3


@pytest.mark.parametrize("corruption", ["removed", "copied", "truncated"])
@pytest.mark.slow
def test_readers_corrupt_run_raise(tmp_path, corruption):
    for day in ("2027-01-01", "2027-01-02"):
        make_four_row_result(True).save(tmp_path, "a", day)
    shutil.copytree(tmp_path / "runs/name=a/date=2027-01-01", tmp_path / "runs/name=a/date=2027-01-01.bak")
    assert len(spark_eval.history(tmp_path, "a")) == 2
    file = next(tmp_path.glob("metrics/name=a/date=2027-01-02/*"))
    {
        "removed": lambda: shutil.rmtree(file.parent),
        "copied": lambda: shutil.copy(file, file.with_name("copy.parquet")),
        "truncated": lambda: file.write_bytes(file.read_bytes()[:100]),
    }[corruption]()
    roll_up_month = functools.partial(spark_eval.rollup, start="2027-01", end="2027-01")
    for read_store in (spark_eval.load, spark_eval.history, roll_up_month):
        with pytest.raises(SparkEvalError, match="Restore"):
            read_store(tmp_path, "a")
    assert spark_eval.load(tmp_path, "a", "2027-01-01").auc == 1
