"""The default against hand-written histogram queries, which count each class in equal bins and give only the AUC."""

from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from benchmarks import baselines, datasets
from benchmarks.binary import ROW_FILTER, compute_auc
from benchmarks.timing import Timing, print_speedup, print_time_ratio, time_alternating

BIN_COUNT = 10_000
# The queries are told the width of the score range, which spark-eval has to sample.
SCORE_RANGE_WIDTHS = {"skewed": 1, "balanced": 1, "logits": 30, "points": 550, "sorted": 1}
WARM_UPS = 4  # Spark's bare scan and the compilation of the kernels need that many runs to settle


def _compute_histogram_auc(row_counts: Any, positive_counts: Any) -> float:
    positives = np.asarray(positive_counts, float)
    negatives = np.asarray(row_counts, float) - positives
    return positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum())


def compute_duckdb_auc(path: str, bins_per_unit: float, keys: list[str]) -> float:
    """Count by `keys` and bin, and return the AUC of the total."""
    import duckdb

    columns = ", ".join([*keys, f"floor(s * {bins_per_unit}::DOUBLE)::INT AS bin", "count(*) AS n", "sum(y) AS p"])
    histogram = f"SELECT {columns} FROM read_parquet(?) GROUP BY ALL"
    query = f"SELECT sum(n), sum(p) FROM ({histogram}) GROUP BY bin ORDER BY bin"
    return _compute_histogram_auc(*zip(*duckdb.execute(query, [f"{path}/*.parquet"]).fetchall(), strict=True))


def compute_polars_auc(path: str, bins_per_unit: float, keys: list[str]) -> float:
    """Count by `keys` and bin, and return the AUC of the total."""
    import polars as pl

    bin_index = (pl.col("s") * bins_per_unit).cast(pl.Int32)
    histogram = pl.scan_parquet(f"{path}/*.parquet").group_by(*keys, bin=bin_index).agg(n=pl.len(), p=pl.sum("y"))
    totals = histogram.collect(engine="streaming").group_by("bin").agg(pl.sum("n", "p")).sort("bin")
    return _compute_histogram_auc(totals["n"], totals["p"])


def _time_against_queries(path: str, range_width: float, **options: str) -> tuple[Timing, str, Timing]:
    """Return the timing of the default on `local`, and the name and timing of the faster query."""
    query_arguments = (path, BIN_COUNT / range_width, list(options.values()))
    functions = {
        "spark-eval": partial(compute_auc, "local", path, **options),
        "DuckDB": partial(compute_duckdb_auc, *query_arguments),
        "Polars": partial(compute_polars_auc, *query_arguments),
    }
    timings = time_alternating(functions, warm_ups=2)
    default = timings.pop("spark-eval")
    return default, *min(timings.items(), key=lambda item: item[1].seconds)


def measure_local_route(row_count: int) -> None:
    for distribution, range_width in SCORE_RANGE_WIDTHS.items():
        timings = _time_against_queries(datasets.ensure_parquet(distribution, row_count), range_width)
        print_speedup(f"default, local, {distribution}", *timings, 2, 2e-4)
    timings = _time_against_queries(datasets.ensure_parquet("skewed", row_count), 1, by="g100")
    print_speedup("100 segments, local", *timings, 4, None)
    timings = _time_against_queries(datasets.ensure_parquet("mixture", row_count), 1, by="shop")
    print_speedup("2,000 skewed text segments, local", *timings, 2, None)


def measure_direct_route(spark: SparkSession, row_count: int) -> None:
    for distribution in SCORE_RANGE_WIDTHS:
        path = datasets.ensure_parquet(distribution, row_count)
        functions = {
            "default": partial(compute_auc, "spark-parquet", path),
            "scan": partial(baselines.scan_label_and_score, spark, path),
        }
        timings = time_alternating(functions, WARM_UPS)
        title = f"default, spark-parquet, {distribution}"
        print_time_ratio(title, timings["default"], "a bare scan", timings["scan"], 0.8)


def measure_filtered_frame(spark: SparkSession, row_count: int) -> None:
    path = datasets.ensure_parquet("skewed", row_count)
    functions = {
        "default": partial(compute_auc, "spark-sql", path),
        "scan": partial(baselines.scan_label_and_score, spark, path, ROW_FILTER),
    }
    timings = time_alternating(functions, WARM_UPS)
    print_time_ratio("default, spark-sql", timings["default"], "a scan of the same frame", timings["scan"], 2.2)
