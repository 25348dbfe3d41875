"""Stores in Spark catalog tables."""

import pandas as pd
import pytest

import spark_eval
from spark_eval import SparkEvalError
from tests.support.environment import REPOSITORY_ROOT, classic_only
from tests.support.stored_runs import STORED_NAME, make_four_row_result


@classic_only
def test_save_in_memory_catalog_raises(spark):
    with pytest.raises(SparkEvalError, match="no metastore is configured"):
        make_four_row_result(True).save("catalog:default", "a", "2027-01-01")


def test_save_catalog_tables_round_trips_and_replaces_runs(spark, tmp_path):
    spark.sql(f"CREATE DATABASE monitoring LOCATION '{tmp_path}'")
    try:
        for name, auc_is_one in ((STORED_NAME, False), ("other", False), (STORED_NAME, True)):
            make_four_row_result(auc_is_one).save("catalog:monitoring", name, "2027-01-01")
        assert {row.name: row.auc for row in spark.table("monitoring.spark_eval_metrics").collect()} == {
            STORED_NAME: 1,
            "other": 0.75,
        }
        assert spark_eval.load("catalog:monitoring", STORED_NAME).auc == 1
        assert spark.table("monitoring.spark_eval_parts").select("run_id").distinct().count() == 2
        for hour in pd.date_range("2027-01-01", periods=2, freq="h"):
            make_four_row_result(True).save("catalog:monitoring", "hours", hour)
        stored_hours = spark.table("monitoring.spark_eval_metrics").where("name = 'hours'").collect()
        assert sorted(row.period for row in stored_hours) == ["2027-01-01T00", "2027-01-01T01"]
        with pytest.raises(SparkEvalError, match='Did you mean "other"'):
            spark_eval.load("catalog:monitoring", "othre")
        multiclass = spark_eval.load(REPOSITORY_ROOT / "tests/stored/format-2", "multiclass")
        multiclass.save("catalog:monitoring", "classes", "2027-01")
        pd.testing.assert_frame_equal(spark_eval.load("catalog:monitoring", "classes").metrics, multiclass.metrics)
    finally:
        spark.sql("DROP DATABASE monitoring CASCADE")
