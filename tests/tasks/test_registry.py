"""A task that is registered from outside the package gets the whole product, and the built-in ones keep their names."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError
from spark_eval.api.evaluation import evaluate_task
from spark_eval.core.task_registry import list_task_specs, register_task, unregister_task
from tests.support import toy_task
from tests.support.environment import REPOSITORY_ROOT, every_route

DAYS = ("2027-01-01", "2027-01-02")


@pytest.fixture(autouse=True)
def registered_task():
    register_task(toy_task.SPEC)
    yield
    unregister_task(toy_task.SPEC.name)


def generate_rows(seed):
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame({"y": generator.normal(5, 2, 200), "w": generator.random(200), "shop": ["a", "b"] * 100})
    rows["s"] = rows["y"] + generator.normal(0, np.where(rows["shop"] == "b", 2 + seed, 1))
    rows.loc[0, "s"] = rows.loc[1, "y"] = np.nan
    return rows


def compute_expected_errors(rows, power=2):
    rows = rows.dropna()
    groups = [rows, *(group for _, group in rows.groupby("shop"))]
    return [np.average(abs(group["s"] - group["y"]) ** power, weights=group["w"]) for group in groups]


def evaluate_errors(rows, power=2):
    return evaluate_task("error", rows, label="y", score="s", weight="w", by="shop", power=power)


@every_route
def test_external_task_evaluated_matches_numpy(write_table):
    metrics = evaluate_errors(write_table(generate_rows(0), files=2)).metrics
    assert metrics["mean_error"].tolist() == pytest.approx(compute_expected_errors(generate_rows(0)))
    assert metrics[["rows", "rows_missing_score", "rows_missing_label"]].values[0].tolist() == [198, 1, 1]


def test_external_task_command_stores_gates_rolls_up_and_reports(run_cli, tmp_path):
    store = tmp_path / "store"
    for seed, day in enumerate(DAYS):
        generate_rows(seed).to_parquet(tmp_path / f"{day}.parquet")
    flags = [f"{tmp_path}/{{date}}.parquet", "--label", "y", "--score", "s", "--weight", "w", "--by", "shop"]
    flags += ["--power", "2", "--output", store, "--name", "m", "--table", "bias: {scale: 100}"]
    flags += ["--gate", "{metric: mean_error, previous: 1, max: 1, segments: each}"]
    assert "mean_error" in run_cli("mean-error", *flags, "--date", DAYS[0])
    printed = run_cli("mean-error", *flags, "--date", DAYS[1], "--report", tmp_path / "r.html", "--json", code=3)
    assert [(row["segment"], row["status"]) for row in printed["gates"]] == [("shop=a", "pass"), ("shop=b", "fail")]
    assert all(text in (tmp_path / "r.html").read_text() for text in ("Mean error", "Bias of the scores", "Degraded"))

    stored_errors = pd.read_parquet(store / "error_metrics")["mean_error"].tolist()
    assert stored_errors == pytest.approx(
        [*compute_expected_errors(generate_rows(0)), *compute_expected_errors(generate_rows(1))]
    )
    assert spark_eval.history(store, "m")["mean_error"].tolist() == stored_errors
    assert spark_eval.load(store, "m").analyses["bias"]["bias"].tolist() == [row["bias"] for row in printed["bias"]]
    pooled = run_cli(
        "rollup", store, "--name", "m", "--from", DAYS[0], "--to", DAYS[1], "--export", tmp_path / "x", "--json"
    )
    expected = compute_expected_errors(pd.concat([generate_rows(0), generate_rows(1)]))
    assert [row["mean_error"] for row in pooled["metrics"]] == pytest.approx(expected)
    assert pd.read_csv(tmp_path / "x/metrics.csv")["mean_error"].tolist() == pytest.approx(expected)
    assert "mean_error" in run_cli("check", store, "--name", "m", code=3)


def test_external_task_job_file_validates_its_options(run_cli, tmp_path):
    generate_rows(0).to_parquet(tmp_path / "rows.parquet")
    job = {"task": "error", "input": str(tmp_path / "rows.parquet"), "label": "y", "score": "s", "weight": "w"}
    printed = run_cli("evaluate", "--config", json.dumps(job | {"power": 3}), "--json")
    assert printed["metrics"][0]["mean_error"] == pytest.approx(compute_expected_errors(generate_rows(0), 3)[0])
    assert "for ranking evaluations" in run_cli("evaluate", "--config", json.dumps(job | {"k": 3}), code=2)
    with pytest.raises(SparkEvalError, match='"power" is for error evaluations, not binary'):
        spark_eval.evaluate(generate_rows(0), "y", "s", power=2)


def test_external_task_result_pickles_merges_and_gates_its_table():
    result = pickle.loads(pickle.dumps(evaluate_errors(generate_rows(0))))
    merged = spark_eval.merge([result, evaluate_errors(generate_rows(1))])
    expected = compute_expected_errors(pd.concat([generate_rows(0), generate_rows(1)]))
    assert merged.metrics["mean_error"].tolist() == pytest.approx(expected)
    gates = [Gate("bias", table="bias", min=-1, max=1), Gate("mean_error", max=1)]
    assert merged.check(gates)["status"].tolist() == ["pass", "fail"]
    with pytest.raises(SparkEvalError, match=r"the power is 2\.0 in result 1, but 1\.0"):
        spark_eval.merge([result, evaluate_errors(generate_rows(1), power=1)])


def test_register_task_duplicate_command_raises():
    with pytest.raises(SparkEvalError, match='the task "binary" already has'):
        register_task(replace(toy_task.SPEC, name="other", command="evaluate"))


def test_source_outside_tasks_never_compares_task_name():
    task_names = "|".join(spec.name for spec in list_task_specs())
    pattern = re.compile(rf"""task(_name|\.name)? (==|!=|in|not in) [(\[]?(["']({task_names})|DEFAULT_TASK)""")
    paths = [path for path in (REPOSITORY_ROOT / "spark_eval").rglob("*.py") if path.parent.parent.name != "tasks"]
    assert [path.name for path in paths if pattern.search(path.read_text())] == []
