"""`RunInfo` declares the keys of `result.run`."""

import json

import spark_eval
from spark_eval.analysis.run_info import RunInfo
from tests.support.datasets import generate_predictions
from tests.support.environment import REPOSITORY_ROOT


def test_run_info_declares_keys_of_job_rollup_and_merge(tmp_path, run_cli):
    generate_predictions(200).to_parquet(tmp_path / "rows.parquet")
    job = {"input": str(tmp_path / "rows.parquet"), "label": "y", "score": ["s", "other"], "tag": "nightly"}
    job |= {"output": str(tmp_path / "store"), "name": "m", "date": "2027-01-01", "store_report": False}
    run_cli("evaluate", "--config", json.dumps(job))
    loaded = spark_eval.load(tmp_path / "store", "m")
    pooled = spark_eval.rollup(tmp_path / "store", "m", "2027-01-01", "2027-01-01")
    late_labels = spark_eval.load(REPOSITORY_ROOT / "tests/stored/release-0.2.0/store", "late")
    runs = [result.run for result in (loaded, pooled, spark_eval.merge([loaded]), late_labels)]
    assert {key for run in runs for key in run} - RunInfo.__annotations__.keys() == set()
