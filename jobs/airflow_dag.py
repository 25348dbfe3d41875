"""A scheduled evaluation for Airflow 3. Copy it into your DAGs folder and set the constants below.

A run evaluates the period of its logical date: with this timetable, the one that ended before the run fires.
"""

import os
from pathlib import Path
from typing import Any

import pendulum
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, Param
from airflow.timetables.interval import CronDataIntervalTimetable

BUNDLE = Path(os.environ.get("SPARK_EVAL_BUNDLE", "/opt/spark-eval"))  # the directory that `spark-eval package` wrote
JOB_FILE = Path(os.environ.get("SPARK_EVAL_JOB", BUNDLE / "job.yaml"))
RESULTS = os.environ.get("SPARK_EVAL_RESULTS", "hdfs:///model-monitoring")
NAME = "credit"
EVERY = os.environ.get("SPARK_EVAL_EVERY", "day")  # or hour, month or quarter
TIME_ZONE = "UTC"  # of days, months and quarters; hours are always in UTC

# Each cadence's schedule, its step, and how spark-eval names its periods.
CRON, STEP, PERIOD_FORMAT = {
    "hour": ("15 * * * *", {"hours": 1}, "YYYY-MM-DD[T]HH"),
    "day": ("0 3 * * *", {"days": 1}, "YYYY-MM-DD"),
    "month": ("0 3 1 * *", {"months": 1}, "YYYY-MM"),
    "quarter": ("0 3 1 1,4,7,10 *", {"months": 3}, "YYYY-[Q]Q"),
}[EVERY]
ZONE = "UTC" if EVERY == "hour" else TIME_ZONE


def get_evaluated_period(dag_run: Any, params: dict[str, Any]) -> str:
    """Return the `day` parameter, or else the logical date's period, but never one that had not ended at run time.

    The Trigger button sets the logical date to now, and a run from the command line may have none.
    """
    if params.get("day"):
        return str(params["day"])
    latest = pendulum.instance(dag_run.run_after).in_timezone(ZONE).subtract(**STEP).format(PERIOD_FORMAT)
    if dag_run.logical_date is None:
        return str(latest)
    return str(min(latest, pendulum.instance(dag_run.logical_date).in_timezone(ZONE).format(PERIOD_FORMAT)))


# The tag ties the verdict to this DAG run, so that an older result of the same period cannot pass for it. Clearing a
# task keeps run_id and increments clear_number, so clear `evaluate` too whenever you clear `check_gates`.
TAG = "{{ run_id }}/{{ dag_run.clear_number }}"
RUN_ARGUMENTS = ["--name", NAME, "--date", "{{ evaluated_period(dag_run, params) }}", f"--tag={TAG}"]

with DAG(
    "spark_eval_nightly",
    # With a plain cron string, the logical date would be the moment at which the run fires.
    schedule=CronDataIntervalTimetable(CRON, timezone=ZONE),
    start_date=pendulum.datetime(2026, 1, 1, tz=TIME_ZONE),
    catchup=False,
    max_active_runs=1,  # gates against earlier runs need those to have finished
    params={"day": Param(None, type=["null", "string"], pattern="^[-0-9TQ]+$", description="The period to evaluate")},
    user_defined_macros={"evaluated_period": get_evaluated_period},
    # On YARN in cluster mode, durable=True demands yarn_track_via_rm_api=True and the ResourceManager's address.
    # A rerun replaces its own results, so submitting anew on a retry is safe.
    default_args={"conn_id": "spark_default", "py_files": str(BUNDLE / "spark_eval.zip"), "durable": False},
):
    evaluate = SparkSubmitOperator(
        task_id="evaluate",
        name=f"spark-eval {NAME}",
        application=str(BUNDLE / "evaluate.py"),
        files=str(JOB_FILE),
        application_args=[
            "--config",
            JOB_FILE.name,
            "--output",
            RESULTS,
            *RUN_ARGUMENTS,
            "--time-zone",
            TIME_ZONE,
            "--exit-zero",
        ],
        retries=2,
    )
    check = SparkSubmitOperator(
        task_id="check_gates",
        name=f"spark-eval {NAME} gates",
        application=str(BUNDLE / "check.py"),
        application_args=[RESULTS, *RUN_ARGUMENTS],
        deploy_mode="client",  # in cluster mode, spark-submit would lose the exit code
        retries=0,
        trigger_rule="all_done",  # so that a crashed evaluation is reported as "did not run"
    )
    evaluate >> check
