"""`log_to_mlflow` against a SQLite tracking store."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import evaluate, evaluate_ranking
from spark_eval.report.mlflow_logging import flatten_total_metrics
from tests.support.datasets import PREDICTIONS, generate_predictions


def test_flatten_total_metrics_with_key_column_appends_its_value():
    rows = generate_predictions(100).assign(query=lambda frame: frame.index // 10)
    result = evaluate_ranking(rows, "y", ["s", "other"], "query", k=[1, 5])
    values = flatten_total_metrics(result, "test_")
    assert values["test_other.ndcg_at_5"] == result.metrics.query("model == 'other' and k == 5").ndcg.item()
    assert "test_s.k_at_1" not in values


@pytest.mark.system
def test_mlflow_steps_have_separate_tables_at_full_precision(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/runs.db")
    results = [
        evaluate(generate_predictions(200, seed).assign(s=lambda rows: rows.s * 1e-13), "y", "s") for seed in range(3)
    ]
    with mlflow.start_run() as run:
        for step in (0, 1, 2, 2):
            results[step].log_to_mlflow(step=step)
    for step, result in enumerate(results):
        metrics_path = f"spark_eval/step_{step}/metrics.json"
        assert len(mlflow.load_table(metrics_path, run_ids=[run.info.run_id])) == 1
        logged_table = mlflow.artifacts.load_dict(f"{run.info.artifact_uri}/{metrics_path}")
        np.testing.assert_array_equal(
            pd.DataFrame(**logged_table)[["auc", "ks_threshold"]], result.metrics[["auc", "ks_threshold"]]
        )
    mlflow.set_tracking_uri(None)


@pytest.mark.system
def test_log_to_mlflow_records_metrics_tables_and_report(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/runs.db")
    monkeypatch.chdir(tmp_path)
    import mlflow

    result = evaluate(PREDICTIONS.rename(columns={"other": "p(y=1)"}), "y", ["s", "p(y=1)"], by="country")
    result.compare("s", "p(y=1)")
    run_id, client = result.log_to_mlflow(), mlflow.MlflowClient()
    logged_metrics = client.get_run(run_id).data.metrics
    logged_aucs = {value for name, value in logged_metrics.items() if name.endswith(".auc")}
    assert logged_aucs == set(result.metrics.query("segment == 'all'").auc)
    directory = mlflow.artifacts.download_artifacts(run_id=run_id, dst_path=str(tmp_path / "logged"))
    file_names = {path.name for path in tmp_path.joinpath(directory).rglob("*")}
    assert {"report.html", "metrics.json", "compare.json"} <= file_names
