"""Stores of format 1 and format 2 stay readable and writable."""

import datetime
import shutil

import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, evaluate
from tests.support.environment import REPOSITORY_ROOT
from tests.support.stored_runs import ROWS_BY_DAY


def test_load_format_1_store_has_released_values():
    """These files were written by the first release. Never write them again."""
    store = REPOSITORY_ROOT / "tests" / "stored" / "format-1"
    loaded = spark_eval.load(store, "credit", "2027-01-01")
    assert list(loaded.metrics.auc) == [0.75, 1, 1]
    assert list(loaded.metrics.grade[1:]) == [1, 2]
    assert list(loaded.gains(2).captured[:2]) == [0.5, 1]
    assert (loaded.analyses["gates"].status[0], loaded.analyses["partial_auc"].partial_auc[0]) == ("fail", 0.25)
    assert spark_eval.rollup(store, "credit", "2027-01-01", "2027-01-01").metrics.auc[0] == 0.75


@pytest.fixture
def format_1_store(tmp_path):
    """A copy of a store of release 0.1.0 whose third day is half published and whose fourth had no rows."""
    store, name = shutil.copytree(REPOSITORY_ROOT / "tests/stored/format-1-days", tmp_path / "store"), "a/b c"
    return store, name, evaluate(ROWS_BY_DAY["2027-01-01"], "y", "s", weight="w", by="country")


def test_save_into_format_1_store_keeps_old_runs(format_1_store, run_cli):
    store, name, result = format_1_store
    released_aucs = [0.8331010452961672, 0.7838095238095238, 0.7733887733887734]
    assert list(spark_eval.history(store, name, totals_only=True).auc) == released_aucs
    assert len(spark_eval.load(store, name, "2027-01-03").analyses["grades"]) > 0
    run_cli("check", store, "--name", name, "--date", "2027-01-04", code=4)
    verdicts = result.check([Gate("auc", previous=3, min=-0.5)], store=store, name=name, date="2027-01-04")
    assert list(verdicts.status) == ["pass"]
    result.save(store, name, "2027-01-04")
    history = spark_eval.history(store, name, totals_only=True)
    assert list(history.auc) == [*released_aucs, result.auc]
    assert spark_eval.rollup(store, name, "2027-01-01", "2027-01-04").metrics.rows[0] == history.rows.sum()
    for day in ("2027-01-01", "2027-01-03"):
        result.save(store, name, day)
    assert list(spark_eval.history(store, name, totals_only=True).auc) == [
        result.auc,
        released_aucs[1],
        result.auc,
        result.auc,
    ]


def test_spark_reads_mixed_format_store_as_one_table(spark, format_1_store):
    store, name, result = format_1_store
    result.save(store, name, "2027-01-05")
    for table in ("runs", "metrics", "curves", "gains", "summary"):
        rows = spark.read.option("mergeSchema", "true").parquet(f"{store}/{table}").drop("finished_at").collect()
        assert {(name, datetime.date(2027, 1, day)) for day in (1, 5)} <= {(row.name, row.date) for row in rows}


def test_format_1_catalog_is_read_and_extended(spark, format_1_store, tmp_path):
    store, name, result = format_1_store
    spark.sql(f"CREATE DATABASE old LOCATION '{tmp_path}/old'")
    try:
        for table in ("runs", "metrics", "summary", "gates", "analyses", "pending"):
            rows = spark.read.parquet(f"{store}/{table}")
            rows.write.partitionBy("name", "date").saveAsTable(f"old.spark_eval_{table}")
        expected = spark_eval.history(store, name)
        pd.testing.assert_frame_equal(spark_eval.history("catalog:old", name), expected)
        result.save("catalog:old", name, "2027-01-02")
        pooled = spark_eval.rollup("catalog:old", name, "2027-01-01", "2027-01-03")
        assert pooled.metrics.rows[0] == 39 + 6000 + 39
    finally:
        spark.sql("DROP DATABASE old CASCADE")


@pytest.mark.parametrize("name", ["binary", "multiclass", "ranking"])
def test_load_format_2_store_has_released_values(name):
    store = REPOSITORY_ROOT / "tests" / "stored" / "format-2"
    expected, stored = pd.read_csv(store / f"{name}.csv"), spark_eval.load(store, name)
    metric_names = expected.select_dtypes("number").dropna(axis=1, how="all").columns
    metrics = stored.metrics
    if name == "multiclass":  # the released ECE was on equal-width bins
        bands = stored.calibration(strategy="equal_width")
        errors = (bands["predicted"] - bands["observed"]).abs() * bands["share"]
        metrics = metrics.assign(ece=errors.groupby(bands["segment"], sort=False).sum().to_numpy())
    pd.testing.assert_frame_equal(metrics[metric_names].astype(float), expected[metric_names].astype(float))
    assert (list(stored.analyses["gates"].status), stored.analyses["notes"].note[0]) == (["pass"], "frozen")
    pooled = spark_eval.rollup(store, name, "2027-01", "2027-01").metrics
    headline_metric = stored.task.headline_metrics[0]
    assert list(pooled[headline_metric]) == pytest.approx(list(expected[headline_metric]))
