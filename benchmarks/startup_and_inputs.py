"""Process start time, peak memory, and the cost of other file layouts and column types."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession
from sklearn.metrics import roc_auc_score

import spark_eval
from benchmarks import datasets
from benchmarks.binary import DIRECT_ROUTE_ENGINES, time_evaluation
from benchmarks.timing import (
    BIN_DIRECTORY,
    measure_peak_memory,
    print_row,
    print_speedup,
    print_time_ratio,
    time_call,
    time_process,
)

COLUMN_FLAGS = ("--label", "y", "--score", "s")
PANDAS_SCRIPT = """import sys, pandas, sklearn.metrics
rows = pandas.read_csv(sys.argv[1])
print(sklearn.metrics.roc_auc_score(rows.y, rows.s))
"""
SPARK_SCRIPT = """import sys
from pyspark.sql import SparkSession
SparkSession.builder.config("spark.ui.enabled", "false").getOrCreate().read.parquet(sys.argv[1]).count()
"""


def measure_small_inputs(row_count: int) -> None:
    path = datasets.ensure_csv(1000)
    command = time_process(BIN_DIRECTORY / "spark-eval", "evaluate", path, *COLUMN_FLAGS, repeats=5)
    script = time_process(sys.executable, "-c", PANDAS_SCRIPT, path, repeats=5)
    print_time_ratio("the command, cold, a CSV of 1,000 rows", command, "a pandas and scikit-learn script", script, 1)

    frame = pd.read_parquet(datasets.ensure_parquet("balanced", 10_000))
    timing = time_call(lambda: spark_eval.evaluate(frame, "y", "s").auc, 101)
    baseline = time_call(lambda: roc_auc_score(frame.y, frame.s), 101)
    print_time_ratio("10,000 rows in pandas", timing, "roc_auc_score", baseline, 3)


def measure_csv_input(row_count: int) -> None:
    path = datasets.ensure_csv(row_count)
    timing = time_call(lambda: spark_eval.evaluate(path, "y", "s"))
    baseline = time_call(lambda: len(pd.read_csv(path)))
    print_speedup(f"a CSV of {Path(path).stat().st_size / 1e9:.1f} GB", timing, "pandas reading it", baseline, 3, None)


def measure_spark_submit(row_count: int) -> None:
    paths = {size: datasets.ensure_parquet("skewed", size) for size in (1000, row_count)}
    launcher_path = Path(__file__).parents[1] / "jobs" / "evaluate.py"
    script_path = datasets.DATA_DIRECTORY / "count_rows.py"
    script_path.write_text(SPARK_SCRIPT)
    for size, path in paths.items():
        timing = time_process(BIN_DIRECTORY / "spark-submit", launcher_path, path, *COLUMN_FLAGS, repeats=1)
        baseline = time_process(BIN_DIRECTORY / "spark-submit", script_path, path, repeats=1)
        print_time_ratio(f"spark-submit, cold, {size:,} rows", timing, "a script that counts them", baseline)


def measure_command_memory(row_count: int) -> None:
    """Measure the peak memory on `row_count` rows, and on ten hard links to each of the same files."""
    directory = Path(datasets.ensure_parquet("balanced", row_count))
    with tempfile.TemporaryDirectory(dir=datasets.DATA_DIRECTORY) as linked_directory:
        for link_index in range(10):
            for path in directory.glob("*.parquet"):
                Path(linked_directory, f"{link_index}-{path.name}").hardlink_to(path)
        for flags in (["--engine=local"], ["--engine=spark", "--conf", "spark.driver.memory=600m"]):
            for size, input_directory in ((row_count, directory), (10 * row_count, linked_directory)):
                command = [BIN_DIRECTORY / "spark-eval", "evaluate", input_directory, *COLUMN_FLAGS, *flags]
                timing = time_call(partial(measure_peak_memory, command), 1)
                exit_code, megabytes = timing.value
                measurement = f"{timing.seconds:.1f} s; Python {megabytes['python']} MB, JVM {megabytes['java']} MB"
                is_met = exit_code == 0 and megabytes["python"] < 500
                print_row(f"the command, cold, {flags[0]}, {size:,} rows", measurement, "Python < 500 MB", is_met)


def measure_input_variants(spark: SparkSession, row_count: int) -> None:
    varied_path = datasets.ensure_parquet("varied", row_count // 5)
    for route in DIRECT_ROUTE_ENGINES:
        baseline = time_evaluation(route, varied_path)
        for title, dataset_name, options in (
            ("weights", "varied", {"weight": "w"}),
            ("text labels", "varied", {"label": "status", "positive": "bad"}),
            ("4 long text segments", "varied", {"by": "text"}),
            ("one file", "one file", {}),
            ("10,000 files", "small files", {}),
            ("200 more columns", "wide", {}),
        ):
            timing = time_evaluation(route, datasets.ensure_parquet(dataset_name, row_count // 5), 2, **options)
            print_time_ratio(f"{title}, a fifth of the rows, {route}", timing, "the default", baseline)
