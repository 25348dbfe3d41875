"""`group_auc`, against scikit-learn on each group."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import spark_eval
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route


@every_route
@pytest.mark.parametrize("probe_rows", [500, 10_000])
@pytest.mark.slow
def test_group_auc_weighted_skewed_groups_match_sklearn(write_table, force_distributed, probe_rows, tmp_path):
    force_distributed(probe_rows=probe_rows, partition_records=4000)
    frame = generate_predictions(6000).assign(user=lambda rows: np.where(rows.w > 1.5, -1, rows.user % 90))
    result = spark_eval.group_auc(
        write_table(frame), "y", ["s", "other"], "user", weight="w", by="device", average="positives"
    )
    assert len(result.metrics) == 6
    for row in result.metrics.itertuples():
        users = (frame if row.segment == "all" else frame[frame.device == row.device]).groupby("user")
        user_metrics = [
            (roc_auc_score(rows.y, rows[row.model], sample_weight=rows.w), rows.w.sum(), rows.w @ rows.y)
            for _, rows in users
            if rows.y.nunique() == 2
        ]
        aucs, weights, positives = np.transpose(user_metrics)
        expected = (
            np.average(aucs, weights=positives),
            np.average(aucs, weights=weights),
            aucs.mean(),
            len(user_metrics),
            len(users) - len(user_metrics),
        )
        actual = (row.auc, row.auc_impressions, row.auc_equal, row.groups, row.groups_left_out)
        assert actual == pytest.approx(expected, rel=1e-12)
    result.write_groups(tmp_path / "users")
    largest_group = pd.read_parquet(tmp_path / "users").query("user == -1 and model == 's' and breakdown == ''")
    group_rows = frame[frame.user == -1]
    expected_auc = roc_auc_score(group_rows.y, group_rows.s, sample_weight=group_rows.w)
    assert largest_group[["rows", "auc"]].values.tolist() == [[len(group_rows), pytest.approx(expected_auc)]]


def test_group_auc_timestamp_ntz_groups_ignore_session_time_zone(spark):
    slots = ["2027-03-14 02:30:00", "2027-03-14 03:30:00"]  # the first is in the session zone's DST gap
    rows = spark.range(4).selectExpr(
        "id % 2 AS y", "id AS s", f"CAST(if(id < 2, '{slots[0]}', '{slots[1]}') AS TIMESTAMP_NTZ) AS slot"
    )
    original_time_zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    try:
        groups = spark_eval.group_auc(rows, "y", "s", "slot").per_group().selectExpr("string(slot)", "auc")
        assert sorted(map(tuple, groups.collect())) == [(slot, 1) for slot in slots]
    finally:
        spark.conf.set("spark.sql.session.timeZone", original_time_zone)


@every_route
def test_group_auc_one_class_groups_are_excluded_and_counted(write_table, execution_path, tmp_path):
    rows = write_table(user=[*"AABBBBC", None], s=[0.1, 0.9, 0.1, 0.2, 0.3, 0.4, 0.5, 0.5], y=[0, 1, 1, 1, 0, 0, 0, 1])
    result = spark_eval.group_auc(rows, "y", "s", "user")
    row = result.metrics.iloc[0]
    assert (result.auc, row.auc_equal, row.auc_positives) == pytest.approx((1 / 3, 1 / 2, 1 / 3))
    assert (row.groups, row.rows, row.groups_left_out, row.rows_left_out, row.rows_missing) == (2, 6, 1, 1, 1)
    result.write_groups(tmp_path / "users")
    aucs_by_user = {row["user"]: row["auc"] for row in pq.read_table(tmp_path / "users").to_pylist()}
    assert aucs_by_user == {"A": 1, "B": 0, "C": None}
