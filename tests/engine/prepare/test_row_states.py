"""Each excluded row is counted with its reason."""

import math

import numpy as np
import pytest

import spark_eval
from spark_eval import SparkEvalWarning, evaluate
from tests.support.environment import every_route

ROW_COUNTS = ["rows", "rows_missing_label", "rows_missing_score", "rows_missing_weight", "rows_zero_weight"]


@every_route
def test_missing_values_are_counted_by_reason(write_table, execution_path):
    rows = write_table(s=[math.nan, 0.2, 0.8, 0.1, 0.5, 0.5], y=[0, 0, 1, 0, None, 1], w=[1, 1, 1, 1, 1, math.nan])
    with pytest.warns(SparkEvalWarning, match="3 missing rows"):
        row = evaluate(rows, "y", "s", weight="w").metrics.iloc[0]
    assert (row.auc, row.rows, row.rows_missing_score, row.rows_missing_label, row.rows_missing_weight) == (
        1,
        3,
        1,
        1,
        1,
    )


@every_route
def test_evaluate_no_usable_row_raises_no_data_error(write_table, execution_path):
    rows, empty = write_table(s=[math.nan] * 3, y=[0, 1, 0]), write_table(s=np.zeros(0), y=np.zeros(0))
    with pytest.raises(spark_eval.NoDataError, match="missing score: 3"):
        evaluate(rows, "y", "s")
    with pytest.raises(spark_eval.NoDataError, match="no rows"):
        evaluate(empty, "y", "s")


@every_route
def test_segments_without_usable_rows_add_up_to_total(write_table):
    rows = write_table(
        y=[0, 1, None, 1, 0, 1], s=[0.1, 0.9, 0.5, None, 0.3, 0.4], w=[1, 1, 1, 1, None, 0], key=list("aabcde")
    )
    metrics = evaluate(rows, "y", "s", weight="w", by="key").metrics
    assert list(metrics.segment) == ["all", *(f"key={key}" for key in "abcde")]
    assert list(metrics[ROW_COUNTS].iloc[0]) == list(metrics[ROW_COUNTS][1:].sum()) == [2, 1, 1, 1, 1]
