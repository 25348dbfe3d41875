"""The example DAG on real Airflow."""

import json
import re
import shutil

import pandas as pd
import pytest

from spark_eval.job.packaging import build_bundle
from tests.support.datasets import generate_predictions
from tests.support.environment import REPOSITORY_ROOT
from tests.support.processes import run_process

pytestmark = pytest.mark.system
AIRFLOW_BIN = REPOSITORY_ROOT / ".venv-airflow" / "bin"
AIRFLOW_VARIABLES = {"AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
CLEAR_AND_RERUN_PROGRAM = """
import pathlib, sys, pendulum
from airflow.dag_processing.dagbag import DagBag
from airflow.models.taskinstance import clear_task_instances
from airflow.models.dagrun import DagRun
from airflow.sdk.definitions.dag import _run_task
from airflow.utils.session import create_session

dag = DagBag(sys.argv[1]).dags["spark_eval_nightly"]
dag.get_task("evaluate").retries = 0
first_run = dag.test(logical_date=pendulum.datetime(2026, 12, 30))
print("first run:", first_run.state)
pathlib.Path(sys.argv[2]).write_text("not a job")
with create_session() as session:
    clear_task_instances(session.get(DagRun, first_run.id).get_task_instances(session=session), session)
for task_id in ("evaluate", "check_gates"):
    with create_session() as session:
        dag_run = session.get(DagRun, first_run.id)
        dag_run.state = "running"
        instance = dag_run.get_task_instance(task_id, session=session)
        instance.try_number += 1
        instance.max_tries = 0
    _run_task(ti=instance, task=dag.get_task(task_id))
    with create_session() as session:
        instance = session.get(DagRun, first_run.id).get_task_instance(task_id, session=session)
        print(f"rerun of {task_id}:", instance.state)
"""
PRINT_PERIOD_PROGRAM = """
import runpy, sys, types, pendulum
module = runpy.run_path(sys.argv[1])
now = pendulum.parse(sys.argv[2])
timetable = module["evaluate"].dag.timetable
from airflow.timetables.base import TimeRestriction
restriction = TimeRestriction(now.subtract(**module["STEP"]), None, True)
scheduled = timetable.next_dagrun_info(last_automated_data_interval=None, restriction=restriction)
assert scheduled.run_after == now
for logical, params in ((scheduled.logical_date, {}), (None, {}), (now, {}), (None, {"day": "2026-12-24"})):
    print("day", module["get_evaluated_period"](types.SimpleNamespace(logical_date=logical, run_after=now), params))
"""


@pytest.fixture(scope="module")
def migrated_database(tmp_path_factory):
    """The path of an empty Airflow database, which each test copies."""
    assert AIRFLOW_BIN.exists(), "make test-system builds Airflow's environment"
    home = tmp_path_factory.mktemp("airflow")
    run_process(AIRFLOW_BIN / "airflow", "db", "migrate", cwd=home, AIRFLOW_HOME=home, **AIRFLOW_VARIABLES)
    return home / "airflow.db"


def install_dag(directory, database_path, master):
    """Install the example DAG and its bundle. Return the DAG's path and the keyword arguments for `run_process`."""
    build_bundle(directory / "bundle")
    (directory / "home/dags").mkdir(parents=True)
    for path in database_path.parent.glob("airflow.db*"):  # with SQLite's write-ahead log, if there is one
        shutil.copy(path, directory / "home")
    dag_path = shutil.copy(REPOSITORY_ROOT / "jobs/airflow_dag.py", directory / "home/dags")
    return dag_path, AIRFLOW_VARIABLES | {
        "cwd": directory,
        "AIRFLOW_HOME": directory / "home",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": master}),
        "SPARK_EVAL_BUNDLE": directory / "bundle",
        "SPARK_EVAL_RESULTS": directory / "out",
    }


def test_check_gates_cleared_run_with_crashed_rerun_fails(tmp_path, migrated_database):
    dag_path, options = install_dag(tmp_path, migrated_database, "local[1]")
    generate_predictions(200).assign(day="2026-12-30").to_parquet(tmp_path / "in.parquet")
    job_path = tmp_path / "bundle/job.yaml"
    job_path.write_text(f"input: {tmp_path}/in.parquet\nlabel: y\nscore: s\ngates: [{{metric: auc, min: 0.6}}]\n")
    process = run_process(AIRFLOW_BIN / "python", "-c", CLEAR_AND_RERUN_PROGRAM, dag_path, job_path, **options)
    output = process.stdout + process.stderr
    for line in ("first run: success", "rerun of evaluate: failed", "rerun of check_gates: failed", "Error code is: 5"):
        assert line in output, output[-5000:]
    assert list(pd.read_parquet(tmp_path / "out/runs")["status"]) == ["passed"]


def test_dag_passed_and_degraded_days_store_their_status(tmp_path, migrated_database):
    _, options = install_dag(tmp_path, migrated_database, "local[2]")
    rows = generate_predictions(2000)
    days = [rows.assign(day="2026-12-30"), rows.assign(day="2026-12-31", s=rows.w)]
    pd.concat(days).to_parquet(tmp_path / "in", partition_cols=["day"])
    (tmp_path / "bundle/job.yaml").write_text(
        f"input: {{path: {tmp_path}/in, date_column: day}}\nlabel: y\nscore: s\ngates: [{{metric: auc, min: 0.7}}]\n"
    )
    command = [AIRFLOW_BIN / "airflow", "dags", "test", "spark_eval_nightly"]
    run_process(*command, "2026-12-30", **options)
    degraded = run_process(*command, "2026-12-31", code=1, **options)
    assert (degraded.stdout + degraded.stderr).count("Error code is: 3") >= 1
    runs = pd.read_parquet(tmp_path / "out/runs")
    statuses = dict(zip(runs.date.astype(str), runs.status, strict=True))
    assert statuses == {"2026-12-30": "passed", "2026-12-31": "degraded"}


def test_dag_each_schedule_evaluates_last_complete_period(tmp_path, migrated_database):
    dag_path, options = install_dag(tmp_path, migrated_database, "local[2]")
    for cadence, trigger_time, expected_period in (
        ("day", "2027-01-05T03:00", "2027-01-04"),
        ("hour", "2027-01-05T00:15", "2027-01-04T23"),
        ("month", "2027-01-01T03:00", "2026-12"),
        ("quarter", "2027-04-01T03:00", "2027-Q1"),
    ):
        command = [AIRFLOW_BIN / "python", "-c", PRINT_PERIOD_PROGRAM, dag_path, trigger_time]
        stdout = run_process(*command, SPARK_EVAL_EVERY=cadence, **options).stdout
        assert re.findall(r"^day (.*)", stdout, re.MULTILINE) == [expected_period] * 3 + ["2026-12-24"]
