"""Real processes: local Spark, spark-submit, a local cluster, Hive, signals and killed JVMs."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from spark_eval.job.packaging import build_bundle
from tests.support.datasets import generate_predictions
from tests.support.environment import JVM_OPTIONS, REPOSITORY_ROOT
from tests.support.oracles import compute_sklearn_metrics
from tests.support.processes import COLUMN_FLAGS, make_environment, run_process

pytestmark = pytest.mark.system
CLUSTER_FLAGS = ["--master", "local-cluster[2,1,1024]", "--conf", "spark.ui.enabled=false"]
CLUSTER_FLAGS += ["--conf", f"spark.executor.extraJavaOptions={JVM_OPTIONS}"]


@pytest.fixture(scope="module")
def large_input(tmp_path_factory):
    """The `path` of a table that is too large for the driver's exact path, and its `auc`."""
    directory, frame = tmp_path_factory.mktemp("scores"), generate_predictions(1_500_000)
    for index in range(6):
        frame[index::6].to_parquet(directory / f"{index}.parquet", index=False)
    return SimpleNamespace(path=directory, auc=compute_sklearn_metrics(frame.y, frame.s)["auc"])


@pytest.fixture(scope="module")
def spark_home(tmp_path_factory):
    """A temporary `SPARK_HOME`, since the workers of a local cluster write there."""
    import pyspark

    home = tmp_path_factory.mktemp("spark-home")
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    return home


def test_local_spark_run_is_quiet_loopback_only_and_leaves_no_files(large_input, tmp_path):
    working_directory, temporary_directory = tmp_path / "work", tmp_path / "scratch"
    working_directory.mkdir()
    temporary_directory.mkdir()
    process = run_process(
        "spark-eval",
        "evaluate",
        large_input.path,
        *COLUMN_FLAGS,
        "--exact",
        "--engine=spark",
        "--json",
        cwd=working_directory,
        TMPDIR=temporary_directory,
        SPARK_SUBMIT_OPTS="",  # the JVM options that users get
    )
    assert json.loads(process.stdout)["metrics"][0]["auc"] == pytest.approx(large_input.auc, abs=1e-12)
    assert all(line.startswith("Working") for line in process.stderr.splitlines())
    assert [*working_directory.iterdir(), *temporary_directory.iterdir()] == []
    program = (
        "import psutil, spark_eval.backends.spark.session as s; s.get_session().range(3).count()\n"
        "print({c.laddr.ip for p in psutil.Process().children(True) for c in p.net_connections() if c.status == "
        "'LISTEN'})"
    )
    assert set(re.findall("'(.*?)'", run_process(sys.executable, "-c", program, cwd=working_directory).stdout)) in (
        {"127.0.0.1"},
        {"::ffff:127.0.0.1"},
    )


@pytest.mark.parametrize(("flags", "expected_path"), [([], "binned"), (["--exact"], "exact")])
def test_spark_submit_zip_on_cluster_stores_result(
    large_input, python_without_package, spark_home, tmp_path, flags, expected_path
):
    build_bundle(tmp_path / "dist")
    (tmp_path / "dist/job.yaml").write_text(
        f"input: {large_input.path}\nlabel: y\nscore: s\noutput: {tmp_path}/out\nname: m\n"
    )
    command = [
        "spark-submit",
        *CLUSTER_FLAGS,
        "--py-files",
        "dist/spark_eval.zip",
        "--files",
        "dist/job.yaml",
        "dist/evaluate.py",
    ]
    arguments = ["--config", "job.yaml", "--date", "2027-01-01", "--min-auc", "0.99", "--json", *flags]
    output = json.loads(
        run_process(
            *command, *arguments, cwd=tmp_path, code=3, PYSPARK_PYTHON=python_without_package, SPARK_HOME=spark_home
        ).stdout
    )
    row = output["metrics"][0]
    assert (output["run"]["route"], output["run"]["path"], output["status"]) == (
        "spark-parquet",
        expected_path,
        "degraded",
    )
    assert abs(row["auc"] - large_input.auc) <= row["auc_error_bound"] + 1e-12
    assert pd.read_parquet(tmp_path / "out/metrics").auc[0] == row["auc"]
    assert (tmp_path / "out/reports/name=m/date=2027-01-01/report.html").exists()


@pytest.mark.parametrize("expected_kernel", ["numba", "numpy"])
def test_compiled_kernels_executors_without_package_home_or_numba_give_same_auc(
    large_input, python_without_package, tmp_path, expected_kernel
):
    if expected_kernel == "numpy":
        (tmp_path / "numba.py").write_text("raise ImportError")
    program = f"""
import json
from spark_eval import evaluate
from spark_eval.engine.tuning import Tuning, use_tuning

with use_tuning(Tuning(min_compiled_scores=0)):
    for tolerance in (1e-4, 0):
        result = evaluate("{large_input.path}", "y", "s", engine="spark", tolerance=tolerance)
        print(json.dumps([result.run["route"], result.run["kernel"], result.auc, tolerance]))
"""
    variables = {"PYSPARK_PYTHON": python_without_package, "PYTHONPATH": tmp_path, "HOME": tmp_path / "absent"}
    lines = run_process(sys.executable, "-c", program, cwd=tmp_path, **variables).stdout.splitlines()
    assert len(lines) == 2
    for route, kernel, auc, tolerance in map(json.loads, lines):
        assert (route, kernel) == ("spark-parquet", expected_kernel)
        assert auc == pytest.approx(large_input.auc, abs=tolerance + 1e-12)


def test_evaluate_killed_executor_gives_same_metrics(large_input, spark_home, tmp_path):
    program_path = REPOSITORY_ROOT / "tests/programs/kill_executor.py"
    process = run_process(
        "spark-submit", *CLUSTER_FLAGS, program_path, large_input.path, cwd=tmp_path, SPARK_HOME=spark_home
    )
    assert "Lost executor" in process.stderr
    outcomes = json.loads(process.stdout.splitlines()[-1])
    assert [outcome["kill_count"] for outcome in outcomes] == [1, 2, 3]
    for outcome in outcomes:
        assert outcome["actual"] == pytest.approx(outcome["expected"], rel=1e-13)


@pytest.mark.parametrize("phase", ["while Spark starts", "during a scan"])
@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGTERM), (os.kill, signal.SIGTERM)],
    ids=["Ctrl-C", "a scheduler", "kill"],
)
def test_command_stopped_by_signal_leaves_no_process_or_file(large_input, tmp_path, phase, send_signal, signal_number):
    command = ["spark-eval", "evaluate", large_input.path, *COLUMN_FLAGS, "--exact", "--engine", "spark"]
    process = psutil.Popen(
        command, env=make_environment(TMPDIR=tmp_path), stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    expected_command = "SparkSubmit" if phase == "while Spark starts" else "pyspark.daemon"
    while expected_command not in subprocess.getoutput(f"ps -ww -o args -s {process.pid}"):
        assert process.poll() is None
        time.sleep(0.05)
    descendants = process.children(recursive=True)
    send_signal(process.pid, signal_number)
    output = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in output) == (128 + signal_number, False), output
    assert [child for child in psutil.wait_procs(descendants, 10)[1] if child.status() != "zombie"] == []
    assert list(tmp_path.iterdir()) == []


def test_evaluate_killed_jvm_raises_explanatory_error(large_input, tmp_path):
    program = (
        "import sys, psutil, spark_eval\n"
        "rows = spark_eval.read(sys.argv[1])\n"
        "next(child for child in psutil.Process().children(True) if child.name() == 'java').kill()\n"
        "spark_eval.evaluate(rows, 'y', 's')"
    )
    output = run_process(sys.executable, "-c", program, large_input.path, cwd=tmp_path, code=1, TMPDIR=tmp_path).stderr
    assert "SparkEvalError: Spark's JVM has died" in output


def test_interpreter_exit_with_pending_java_objects_prints_nothing(large_input, tmp_path):
    program = (
        "import sys, time, spark_eval\n"
        "create_object = spark_eval.read(sys.argv[1]).sparkSession._jvm.java.lang.Object\n"
        "len([create_object() for _ in range(50_000)])\n"
        "time.sleep(1)"
    )
    assert run_process(sys.executable, "-c", program, large_input.path, cwd=tmp_path, TMPDIR=tmp_path).stderr == ""


def test_catalog_store_on_hive_metastore_round_trips(tmp_path):
    frame = generate_predictions(2000).assign(day=["2027-01-01", "2027-01-02"] * 1000)
    frame.to_parquet(tmp_path / "in.parquet")
    program = (
        "from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.config('spark.ui.enabled', 'false').enableHiveSupport().getOrCreate()\n"
        "spark.sql('CREATE DATABASE risk')\n"
        "spark.sql('CREATE TABLE risk.scores (y int, s double) PARTITIONED BY (day string) STORED AS ORC')\n"
        "spark.sql('SET hive.exec.dynamic.partition.mode=nonstrict')\n"
        "spark.read.parquet('in.parquet').select('y', 's', 'day').write.insertInto('risk.scores')\n"
        "spark.stop()"
    )
    run_process(sys.executable, "-c", program, cwd=tmp_path)
    period_flags = ["--name", "it's m", "--from", "2027-01-01", "--to", "2027-01-02"]
    run_process(
        "spark-eval",
        "evaluate",
        "risk.scores",
        *COLUMN_FLAGS,
        "--date-column",
        "day",
        "--output",
        "catalog:risk",
        *period_flags,
        cwd=tmp_path,
    )
    pooled = json.loads(
        run_process("spark-eval", "rollup", "catalog:risk", *period_flags, "--json", cwd=tmp_path).stdout
    )["metrics"][0]
    assert (pooled["rows"], pooled["auc"]) == pytest.approx(
        (2000, compute_sklearn_metrics(frame.y, frame.s)["auc"]), abs=1e-12
    )


def test_evaluate_caller_session_in_inactive_virtualenv_uses_its_python(large_input, tmp_path):
    program = (
        "import sys, spark_eval; from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.master('local[2]').config('spark.ui.enabled', 'false').getOrCreate()\n"
        "print(spark_eval.evaluate(spark.read.parquet(sys.argv[1]), 'y', 's', tolerance=0).auc)\n"
        "assert spark.range(3).count() == 3 and spark.sparkContext.pythonExec == 'python3'"
    )
    import pyspark

    variables = {
        "PATH": os.defpath,
        "SPARK_HOME": Path(pyspark.__file__).parent,
        "JAVA_HOME": Path(shutil.which("java")).resolve().parents[1],
    }
    process = run_process(sys.executable, "-c", program, large_input.path, cwd=tmp_path, **variables)
    assert float(process.stdout) == pytest.approx(large_input.auc, abs=1e-12)


def test_launcher_in_checkout_runs_without_installation(large_input, python_without_package, tmp_path):
    process = run_process(
        "spark-submit",
        REPOSITORY_ROOT / "jobs/evaluate.py",
        large_input.path,
        *COLUMN_FLAGS,
        "--exact",
        cwd=tmp_path,
        PYSPARK_PYTHON=python_without_package,
    )
    assert f"{large_input.auc:.4f}" in process.stdout
