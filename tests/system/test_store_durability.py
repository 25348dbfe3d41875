"""Killed and concurrent writers, on a local file system and on a real S3 server."""

import itertools
import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

import spark_eval
from tests.support.datasets import generate_predictions
from tests.support.environment import REPOSITORY_ROOT
from tests.support.oracles import compute_sklearn_metrics
from tests.support.processes import COLUMN_FLAGS, make_environment, run_process
from tests.support.servers import serve_s3

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def s3_client(tmp_path_factory):
    """A client of a loopback server with the bucket `bucket`. The `AWS_` variables point at that server."""
    with serve_s3(tmp_path_factory.mktemp("s3")) as (_, client):
        yield client


@pytest.fixture(params=["local", "s3"])
def store(request, tmp_path):
    if request.param == "local":
        return f"{tmp_path}/store"
    request.getfixturevalue("s3_client")
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def read_table(request, store):
    """A function that reads one of the store's tables with pandas, as an external consumer would."""
    client = request.getfixturevalue("s3_client") if store.startswith("s3:") else None
    return lambda table_name: pd.read_parquet(f"{store.removeprefix('s3://')}/{table_name}", filesystem=client)


@pytest.fixture
def save_until_killed(store, tmp_path):
    """A function that saves a run with AUC 1 in a process that is killed at the given step. Returns its exit code."""
    command = [sys.executable, REPOSITORY_ROOT / "tests/programs/save_until_killed.py", store]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=make_environment(), **pipes) as process:

        def request_save(step):
            print(step, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield request_save


def test_save_killed_at_any_step_keeps_complete_run(store, read_table, save_until_killed):
    old_result = spark_eval.evaluate(pd.DataFrame({"y": [0, 1, 0, 1], "s": [1, 2, 3, 4]}), "y", "s")
    old_result.save(store, "m", "2027-01-01T08")
    loaded_aucs = []
    for step in itertools.count():
        old_result.save(store, "m", "2027-01-01T09")
        assert list(read_table("metrics").auc) == [0.75, 0.75]
        exit_code = save_until_killed(step)
        loaded = spark_eval.load(store, "m")
        history_aucs = list(spark_eval.history(store, "m").auc)
        assert history_aucs == [0.75, loaded.auc] == [0.75, loaded.partial_auc(1).partial_auc[0]]
        loaded_aucs.append(loaded.auc)
        if exit_code != -signal.SIGKILL:
            break
    assert (exit_code, loaded_aucs[0], loaded_aucs[-1], loaded_aucs) == (0, 0.75, 1, sorted(loaded_aucs))


def test_jobs_concurrent_writers_store_one_run_per_period(store, read_table, tmp_path):
    generate_predictions(500).to_parquet(tmp_path / "2027.parquet")
    for day in range(1, 7):
        os.link(tmp_path / "2027.parquet", tmp_path / f"2027-01-0{day}.parquet")
    command = ["spark-eval", "evaluate", "{date}.parquet", *COLUMN_FLAGS]
    command += ["--output", store, "--config", "store_report: false"]
    processes = [
        subprocess.Popen(
            [*command, "--name", name, "--from", f"2027-01-0{first_day}", "--to", f"2027-01-0{last_day}"],
            cwd=tmp_path,
            env=make_environment(),
            stderr=subprocess.PIPE,
            text=True,
        )
        for name, first_day, last_day in [("a", 1, 3), ("a", 4, 6), ("a", 1, 6), ("b", 1, 3)]
    ]
    for process in processes:
        stderr = process.communicate(timeout=600)[1]
        assert process.returncode == 0 or "at the same time" in stderr, stderr
    assert len(spark_eval.history(store, "a")) == 6
    for table_name, row_count in (("metrics", 1), ("gains", 10), ("summary", 1), ("runs", 1)):
        assert list(read_table(table_name).groupby(["name", "date"], observed=True).size()) == [row_count] * 9


@pytest.fixture(scope="module")
def s3_input(s3_client):
    """The URL of a partitioned table that is too large for the driver's exact path, and its AUC."""
    frame = generate_predictions(1_300_000)
    frame.to_parquet("bucket/scores", filesystem=s3_client, partition_cols=["device"])
    return "s3://bucket/scores", compute_sklearn_metrics(frame.y, frame.s)["auc"]


@pytest.mark.parametrize(
    ("expected_route", "flags"),
    [("local", []), ("spark-parquet", ["--engine", "spark"]), ("spark-sql", ["--where", "w > 0"])],
)
def test_evaluate_s3_input_on_each_route_is_within_bound(s3_input, tmp_path, expected_route, flags):
    url, expected_auc = s3_input
    output = json.loads(
        run_process("spark-eval", "evaluate", url, *COLUMN_FLAGS, *flags, "--json", cwd=tmp_path).stdout
    )
    row = output["metrics"][0]
    assert output["run"]["route"] == expected_route
    assert abs(row["auc"] - expected_auc) <= row["auc_error_bound"] + 1e-12
