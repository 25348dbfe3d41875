"""The tables that a job's `analyses` requests."""

import pandas as pd
import pytest

import spark_eval
from spark_eval.job.analyses import parse_table_calls, run_table_calls


@pytest.mark.parametrize(
    ("table_name", "calls", "expected_requests"),
    [
        ("best_threshold", [{}], ["youden"]),
        ("calibration", [{}, {"bands": 2}], ["default", "bands=2"]),
    ],
)
def test_run_table_calls_without_arguments_labels_the_request(table_name, calls, expected_requests):
    result = spark_eval.evaluate(pd.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.2, 0.3, 0.4]}), "y", "s", engine="local")
    run_table_calls(result, parse_table_calls("binary", {table_name: calls}))
    assert result.analyses[table_name]["request"].unique().tolist() == expected_requests
