"""Evaluate the Parquet table in the first argument with and without the loss of an executor, and print both as JSON.

Run with spark-submit on a local cluster. Only executors that descend from that spark-submit are killed.
"""

import json
import sys
import threading
import time

import psutil
from pyspark.sql import SparkSession

import spark_eval
from spark_eval.backends.spark import sources

spark = SparkSession.builder.config("spark.sql.files.maxPartitionBytes", "8m").getOrCreate()
killed_pids = []


def has_partly_finished_stage():
    tracker = spark.sparkContext.statusTracker()
    stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
    return any(0 < stage.numCompletedTasks < stage.numTasks for stage in stages)


def kill_executor():
    """Kill an executor once a stage has finished only some tasks, so that shuffle output is lost with it."""
    while not has_partly_finished_stage():
        time.sleep(0.005)
    for process in psutil.Process().parent().children(recursive=True):
        if process.status() != "zombie" and "ExecutorBackend" in " ".join(process.cmdline()):
            process.kill()
            killed_pids.append(process.pid)
            return


def list_metric_values(result):
    return result.metrics.iloc[0, 2:-1].dropna().astype(float).tolist()


assert sources.ROWS_PER_TASK > 250_000
sources.ROWS_PER_TASK = 250_000  # so that a scan has more tasks than the cluster has cores
scan_df = spark.read.parquet(sys.argv[1])
outcomes = []
for df, tolerance, route in (
    (scan_df, 1e-4, "spark-parquet"),
    (scan_df, 0, "spark-parquet"),
    (scan_df.where("w > 0"), 0, "spark-sql"),
):
    expected = spark_eval.evaluate(df, "y", "s", tolerance=tolerance)
    threading.Thread(target=kill_executor, daemon=True).start()
    actual = spark_eval.evaluate(df, "y", "s", tolerance=tolerance)
    assert actual.run["route"] == route
    outcomes.append(
        {"kill_count": len(killed_pids), "expected": list_metric_values(expected), "actual": list_metric_values(actual)}
    )
print(json.dumps(outcomes))
