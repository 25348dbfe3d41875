"""The compiled kernels on `local`: where compiling pays, how they use threads, and the cost of the other sorts."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from signal import SIGINT
from typing import Any

import spark_eval
from benchmarks import datasets
from benchmarks.binary import compute_auc
from benchmarks.timing import BIN_DIRECTORY, print_row, print_speedup, print_time_ratio, time_alternating, time_process

_COLD_PROGRAM = """
import sys, spark_eval
from spark_eval.engine.tuning import Tuning, use_tuning
with use_tuning(Tuning(min_compiled_scores=float(sys.argv[1]))):
    spark_eval.evaluate(sys.argv[2], "y", "s", tolerance=float(sys.argv[3]))
"""


def measure_cold_calls(row_count: int) -> None:
    """Time a new process that is forced to compile, against one that never does."""
    for size in (row_count // 100, row_count // 10, row_count):
        path = datasets.ensure_parquet("balanced", size)
        for name, tolerance in (("default", 1e-4), ("exact", 0)):
            compiled, uncompiled = (
                time_process(sys.executable, "-c", _COLD_PROGRAM, min_compiled_scores, path, tolerance)
                for min_compiled_scores in (0, math.inf)
            )
            print_time_ratio(f"{name}, cold, compiled, {size:,} rows", compiled, "numpy", uncompiled)


def _call_on_one_core(function: Callable[[], Any]) -> Any:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return function()
    finally:
        os.sched_setaffinity(0, cores)


def _measure_gil_fraction(function: Callable[[], Any], seconds: float = 8, sample_rate: int = 200) -> float:
    """Return the fraction of the time in which any thread holds the GIL, while `function` is called repeatedly."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory) / "stacks.txt"
        options = ["--gil", "--nonblocking", "--format=raw", f"--rate={sample_rate}", f"--pid={os.getpid()}"]
        command = [str(BIN_DIRECTORY / "py-spy"), "record", *options, f"--output={output_path}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as profiler:
            start_time = time.perf_counter()
            while (duration := time.perf_counter() - start_time) < seconds:
                function()
            profiler.send_signal(SIGINT)
        sample_count = sum(int(line.rsplit(" ", 1)[1]) for line in output_path.read_text().splitlines())
    return sample_count / sample_rate / duration


def measure_threads(row_count: int) -> None:
    evaluate_rows = partial(compute_auc, "local", datasets.ensure_parquet("balanced", row_count))
    timings = time_alternating({"all": evaluate_rows, "one": partial(_call_on_one_core, evaluate_rows)}, 2, 7)
    core_count = len(os.sched_getaffinity(0))
    print_speedup(f"default, {core_count} threads", timings["all"], "one", timings["one"], 0.925 * core_count)
    gil_fraction = _measure_gil_fraction(evaluate_rows)
    print_row("default, time that holds the GIL", f"{gil_fraction:.0%}", "< 10%", gil_fraction < 0.1)


def measure_sorts(row_count: int) -> None:
    path, lists_path = (datasets.ensure_parquet(name, row_count) for name in ("mixture", "lists"))
    functions = {
        "exact": partial(compute_auc, "local", path, tolerance=0),
        "exact with weights": partial(compute_auc, "local", path, tolerance=0, weight="w"),
        "group_auc": partial(spark_eval.group_auc, path, "y", "s", "user", engine="local"),
        "contiguous lists": partial(spark_eval.evaluate_ranking, lists_path, "y", "s", "user", engine="local"),
        "scattered lists": partial(spark_eval.evaluate_ranking, path, "y", "s", "user", engine="local"),
    }
    timings = time_alternating(functions, warm_ups=1, repeats=2)
    for name, baseline in (
        ("exact with weights", "exact"),
        ("group_auc", "exact"),
        ("scattered lists", "contiguous lists"),
    ):
        print_time_ratio(f"{name}, local", timings[name], baseline, timings[baseline], 2)
