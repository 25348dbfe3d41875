"""Run the benchmarks and print a Markdown table. Other load on the machine distorts the results."""

import argparse
import os
import sys
import warnings

from benchmarks import (
    binary,
    datasets,
    error_analysis,
    histograms,
    kernels,
    monitoring,
    startup_and_inputs,
    sweep,
    tasks,
)
from spark_eval.backends.spark.session import get_session

# These run first: while a Spark session is active, path inputs are read by Spark.
LOCAL_BENCHMARKS = {
    "histogram": histograms.measure_local_route,
    "threads": kernels.measure_threads,
    "sorts": kernels.measure_sorts,
    "cold": kernels.measure_cold_calls,
    "small": startup_and_inputs.measure_small_inputs,
    "text_file": startup_and_inputs.measure_csv_input,
    "memory": startup_and_inputs.measure_command_memory,
    "submitted": startup_and_inputs.measure_spark_submit,
    "stored": monitoring.measure_store,
    "simulations": error_analysis.measure_detection_rates,
    "commands": sweep.measure_commands,
}
SPARK_BENCHMARKS = {
    "bare_scan": histograms.measure_direct_route,
    "filtered": histograms.measure_filtered_frame,
    "exact": binary.measure_exact,
    "segments": binary.measure_segments,
    "models": binary.measure_models,
    "by_sql": binary.measure_spark_sql_route,
    "classes": tasks.measure_multiclass,
    "rankings": tasks.measure_ranking,
    "amounts": binary.measure_amounts,
    "inputs": startup_and_inputs.measure_input_variants,
    "stream": monitoring.measure_stream,
    "searches": error_analysis.measure_analysis_speed,
    "calls": sweep.measure_input_calls,
    "results": sweep.measure_result_calls,
}


def main() -> None:
    benchmark_names = [*LOCAL_BENCHMARKS, *SPARK_BENCHMARKS]
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmark_names, default=benchmark_names)
    parser.add_argument("--rows", type=int, default=100_000_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")

    print(f"{arguments.rows:,} rows unless stated.\n\n| call | measured | target | |\n|---|---|---|---|")
    for name, run_benchmark in LOCAL_BENCHMARKS.items():
        if name in arguments.only:
            run_benchmark(arguments.rows)
    if spark_names := [name for name in SPARK_BENCHMARKS if name in arguments.only]:
        spark = get_session({"spark.driver.memory": "4g"})
        warm_up_path = datasets.ensure_parquet("skewed", arguments.rows // 10)
        for tolerance in (1e-4, 0):
            binary.compute_auc("spark-parquet", warm_up_path, tolerance=tolerance)
        for name in spark_names:
            SPARK_BENCHMARKS[name](spark, arguments.rows)


main()
