"""Binary evaluation against other libraries. The Spark session is warm, and every timing includes the read."""

from functools import partial
from typing import Any

from pyspark.sql import SparkSession

import spark_eval
from benchmarks import baselines, datasets
from benchmarks.timing import Timing, print_speedup, print_time_ratio, time_alternating, time_call

# The routes that read Parquet with pyarrow, and the `engine` that selects each for a path.
DIRECT_ROUTE_ENGINES = {"local": "local", "spark-parquet": "spark"}
ROW_FILTER = "y >= 0"  # keeps every row, but rules out the direct scan
FIVE_MODELS = ["s", "s2", "s3", "s4", "s5"]


def evaluate_on_route(route: str, path: str, label: str = "y", score: Any = "s", **options: Any) -> spark_eval.Result:
    data = path if route == "local" else SparkSession.active().read.parquet(path)
    if route == "spark-sql":
        data = data.where(ROW_FILTER)
    result = spark_eval.evaluate(data, label, score, engine="local" if route == "local" else "auto", **options)
    assert result.run["route"] == route, result.run["route_reason"]
    return result


def compute_auc(route: str, path: str, **options: Any) -> float:
    """Return the segments' mean AUC if `by` is given. Otherwise compute the curve and gains, and return the AUC."""
    result = evaluate_on_route(route, path, **options)
    if "by" in options:
        return result.metrics["auc"][1:].mean()
    result.curve()
    result.gains()
    return result.metrics["auc"][0]


def time_evaluation(route: str, path: str, repeats: int = 3, **options: Any) -> Timing:
    return time_call(partial(compute_auc, route, path, **options), repeats)


def time_comparison(route: str, path: str) -> Timing:
    return time_call(lambda: evaluate_on_route(route, path, score=FIVE_MODELS[:2]).compare("s", "s2"), 1)


def measure_exact(spark: SparkSession, row_count: int) -> None:
    libraries = {"rapidstats": baselines.compute_rapidstats_auc, "scors": baselines.compute_scors_auc}
    for route in DIRECT_ROUTE_ENGINES:
        time_evaluation(route, datasets.ensure_parquet("logits", row_count), tolerance=0)  # compiles the kernels
    for distribution in (*datasets.SCORE_DISTRIBUTIONS, "sorted"):
        path = datasets.ensure_parquet(distribution, row_count)
        functions = {name: partial(function, path) for name, function in libraries.items()}
        functions |= {route: partial(compute_auc, route, path, tolerance=0) for route in DIRECT_ROUTE_ENGINES}
        timings = time_alternating(functions, warm_ups=0, repeats=1)
        fastest_name = min(libraries, key=lambda name: timings[name].seconds)
        for route, min_speedup in (("local", 2 if distribution == "sorted" else 8), ("spark-parquet", 3.5)):
            title = f"exact, {route}, {distribution}"
            print_speedup(title, timings[route], fastest_name, timings[fastest_name], min_speedup)


def measure_segments(spark: SparkSession, row_count: int) -> None:
    path = datasets.ensure_parquet("skewed", row_count)
    users_path = datasets.ensure_parquet("users", row_count // 5)
    pandas_udf = time_call(partial(baselines.compute_apply_in_pandas_auc, spark, path, "g100"), 1)
    window_query = time_call(partial(baselines.compute_window_auc, spark, users_path, "user"), 1)
    for route, engine in DIRECT_ROUTE_ENGINES.items():
        segmented = time_evaluation(route, path, by="g100")
        print_time_ratio(f"100 segments, {route}", segmented, "none", time_evaluation(route, path), 3)
        print_speedup(f"100 segments, {route}", segmented, "applyInPandas", pandas_udf, 15, 1e-4)
        grouped = time_call(lambda engine=engine: spark_eval.group_auc(users_path, "y", "s", "user", engine=engine).auc)
        title = f"group_auc, a million users, a fifth of the rows, {route}"
        print_speedup(title, grouped, "a SQL window query", window_query, 10)


def measure_models(spark: SparkSession, row_count: int) -> None:
    path = datasets.ensure_parquet("skewed", row_count)
    for route in DIRECT_ROUTE_ENGINES:
        single_model = time_evaluation(route, path)
        print_time_ratio(f"5 models, {route}", time_evaluation(route, path, score=FIVE_MODELS), "one", single_model, 4)
        print_time_ratio(f"2 models and compare, {route}", time_comparison(route, path), "one", single_model, 6)


def measure_amounts(spark: SparkSession, row_count: int) -> None:
    path = datasets.ensure_parquet("payments", row_count)
    for route in DIRECT_ROUTE_ENGINES:
        with_amount = time_evaluation(route, path, 5, amount="value")
        print_time_ratio(f"amount, {route}", with_amount, "none", time_evaluation(route, path, 5), 1.5)


def measure_spark_sql_route(spark: SparkSession, row_count: int) -> None:
    path = datasets.ensure_parquet("skewed", row_count)
    scan = time_call(partial(baselines.scan_label_and_score, spark, path), 5)
    timings = {
        "exact": time_evaluation("spark-sql", path, 1, tolerance=0),
        "100 segments": time_evaluation("spark-sql", path, 1, by="g100"),
        "5 models": time_evaluation("spark-sql", path, 1, score=FIVE_MODELS),
        "2 models and compare": time_comparison("spark-sql", path),
    }
    for title, timing in timings.items():
        print_time_ratio(f"{title}, spark-sql", timing, "a bare scan", scan)
