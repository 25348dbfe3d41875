"""The multiclass and ranking tasks against scikit-learn and MLlib."""

from functools import partial

from pyspark.sql import SparkSession

import spark_eval
from benchmarks import baselines, datasets
from benchmarks.binary import DIRECT_ROUTE_ENGINES
from benchmarks.timing import print_speedup, time_call


def measure_multiclass(spark: SparkSession, row_count: int) -> None:
    path = datasets.ensure_parquet("10 classes", row_count // 10)
    sklearn_timing = time_call(partial(baselines.compute_sklearn_multiclass_metrics, path), 1)
    mllib_timing = time_call(partial(baselines.compute_mllib_multiclass_metrics, spark, path), 1)

    def compute_metric(metric_name: str, **options: str) -> float:
        return spark_eval.evaluate_multiclass(path, "y", "p", classes=range(10), **options).metrics[metric_name][0]

    for route, engine in DIRECT_ROUTE_ENGINES.items():
        timing = time_call(partial(compute_metric, "auc_ovo_macro", engine=engine))
        title = f"10 classes, all metrics, a tenth of the rows, {route}"
        print_speedup(title, timing, "scikit-learn", sklearn_timing, 20, 1e-4)
        timing = time_call(partial(compute_metric, "log_loss", engine=engine, aucs="none"))
        print_speedup(f"the same without the AUCs, {route}", timing, "MLlib's evaluator", mllib_timing, 10)


def measure_ranking(spark: SparkSession, row_count: int) -> None:
    path = datasets.ensure_parquet("lists", row_count)
    mllib_timing = time_call(partial(baselines.compute_mllib_ndcg, spark, path), 1)

    def compute_ndcg(engine: str) -> float:
        return spark_eval.evaluate_ranking(path, "y", "s", "user", engine=engine).metrics["ndcg"][0]

    for route, engine in DIRECT_ROUTE_ENGINES.items():
        timing = time_call(partial(compute_ndcg, engine), 1)
        title = f"ranking, lists of 100 rows, {route}"
        print_speedup(title, timing, "collect_list and RankingMetrics", mllib_timing, 10)
