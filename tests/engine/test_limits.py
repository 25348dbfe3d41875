"""Input beyond a documented limit raises an error early."""

import gzip

import numpy as np
import pytest

from spark_eval import SparkEvalError, evaluate
from spark_eval.core import limits
from spark_eval.core.task_registry import deserialize_settings
from tests.support.datasets import FOUR_ROWS, generate_predictions


def test_evaluate_input_over_limit_raises_before_full_scan(spark):
    huge_df = spark.range(0, 10**13, 1, 4).selectExpr("id", "id % 2 AS y", "rand(1) AS s")
    with pytest.raises(SparkEvalError, match=r"250,000 segments.*group_auc"):
        evaluate(huge_df, "y", "s", by="id")
    with pytest.raises(SparkEvalError, match="more than 20 values"):
        evaluate(huge_df, "id", "s")
    with pytest.raises(SparkEvalError, match="limit of 100"):
        evaluate(huge_df, "y", [f"s{index}" for index in range(101)])


def test_evaluate_too_many_segments_after_probe_raises(write_table, force_distributed, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SEGMENTS", 500)
    with pytest.raises(SparkEvalError, match="500 segments"):
        evaluate(write_table(generate_predictions(8000).sort_values("user")), "y", "s", by="user")


def test_oversized_line_job_file_or_edge_list_raises(run_cli, tmp_path):
    with gzip.open(tmp_path / "in.csv.gz", "wb", compresslevel=1) as file:
        file.writelines([b"y,s\n0,0.5\n1,", *[b"7" * 2**20] * 64])
    with pytest.raises(SparkEvalError, match="line"):
        evaluate(tmp_path / "in.csv.gz", "y", "s")
    (tmp_path / "job.yaml").write_text(f"name: &a {'x' * 500_000}\nby: [{'*a,' * 90_000}]\n")
    assert "aliases" in run_cli("evaluate", "--config", tmp_path / "job.yaml", code=2)
    result = evaluate(FOUR_ROWS, "y", "s")
    with pytest.raises(SparkEvalError, match="1 to 1,000"):
        result.psi(result, edges=np.linspace(0, 1, 20_001))
    with pytest.raises(SparkEvalError, match='Did you mean "weight"'):
        deserialize_settings(result.settings.to_dict() | {"weigth": "w"})
