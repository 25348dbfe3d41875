"""Baselines in other libraries. Each reads its own input, and most return a metric that spark-eval must match."""

from typing import Any

import pandas as pd
from pyspark.sql import SparkSession


def scan_label_and_score(spark: SparkSession, path: str, row_filter: str = "true") -> float:
    return spark.read.parquet(path).where(row_filter).selectExpr("sum(s)", "sum(y)").collect()[0][0]


def scan_all_columns(spark: SparkSession, path: str) -> None:
    """Read every column into the `noop` sink. Summing hundreds of columns would cost far more than the read."""
    spark.read.parquet(path).write.format("noop").mode("overwrite").save()


def compute_rapidstats_auc(path: str) -> float:
    import polars
    from rapidstats.metrics import roc_auc

    rows = polars.read_parquet(f"{path}/*.parquet", columns=["y", "s"])
    return roc_auc(rows["y"], rows["s"])


def compute_scors_auc(path: str) -> float:
    import pyarrow.parquet as pq
    from scors import roc_auc

    rows = pq.read_table(path, columns=["y", "s"])
    return roc_auc(rows["y"].to_numpy().astype(bool), rows["s"].to_numpy().astype(float, copy=False))


def find_sliceline_slices(rows: pd.DataFrame, features: list[str]) -> Any:
    """Search slices of up to two decile conditions, with each row's log loss as the error."""
    import numpy as np
    from sliceline.slicefinder import Slicefinder

    discretized = rows[features].apply(
        lambda column: pd.qcut(column, 10, labels=False) if column.nunique() > 50 else column
    )
    loss = -np.log(np.where(rows["y"], rows["s"], 1 - rows["s"]))
    return (
        Slicefinder(alpha=0.95, k=5, max_l=2, min_sup=1000, verbose=False).fit(discretized.to_numpy(), loss).top_slices_
    )


def compute_sklearn_multiclass_metrics(path: str) -> float:
    """Compute the multiclass metrics, each AUC once for both of its averages. Return the one-vs-one AUC."""
    import numpy as np
    import pyarrow.parquet as pq
    from sklearn import metrics

    rows = pq.read_table(path)
    y, probabilities = rows["y"].to_numpy(), rows["p"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    predicted, one_hot_labels = probabilities.argmax(axis=1), y[:, None] == np.arange(probabilities.shape[1])
    for compute_metric in (
        metrics.confusion_matrix,
        metrics.balanced_accuracy_score,
        metrics.matthews_corrcoef,
        metrics.cohen_kappa_score,
        metrics.precision_recall_fscore_support,
    ):
        compute_metric(y, predicted)
    for compute_metric in (metrics.log_loss, metrics.brier_score_loss, metrics.top_k_accuracy_score):
        compute_metric(y, probabilities)
    metrics.roc_auc_score(y, probabilities, multi_class="ovr", average=None)
    metrics.roc_auc_score(y, probabilities, multi_class="ovr", average="micro")
    metrics.average_precision_score(one_hot_labels, probabilities)
    return metrics.roc_auc_score(y, probabilities, multi_class="ovo")


def compute_mllib_multiclass_metrics(spark: SparkSession, path: str) -> float:
    """Compute five metrics, each with its own evaluator call. Return the log loss."""
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator
    from pyspark.ml.functions import array_to_vector

    rows = spark.read.parquet(path).selectExpr(
        "double(y) AS label", "double(array_position(p, array_max(p)) - 1) AS prediction", "p"
    )
    rows = rows.withColumn("probability", array_to_vector("p"))
    names = ("accuracy", "f1", "weightedPrecision", "weightedRecall", "logLoss")
    return [MulticlassClassificationEvaluator(metricName=name).evaluate(rows) for name in names][-1]


def compute_mllib_ndcg(spark: SparkSession, path: str) -> float:
    """Return NDCG@10 from `RankingEvaluator`, which runs `RankingMetrics` in the JVM."""
    from pyspark.ml.evaluation import RankingEvaluator

    query = """
        SELECT transform(sort_array(collect_list(struct(s, item)), false), entry -> double(entry.item)) AS prediction,
               collect_list(IF(y > 0, double(item), NULL)) AS label
        FROM {rows} GROUP BY user HAVING sum(y) > 0"""
    return RankingEvaluator(metricName="ndcgAtK", k=10).evaluate(spark.sql(query, rows=spark.read.parquet(path)))


def compute_window_auc(spark: SparkSession, path: str, group: str | None = None) -> float:
    """Return the AUC from a SQL window query. With `group`, return the groups' mean AUC, weighted by row count."""
    key, partition, grouping = (f"{group}, ", f"PARTITION BY {group}", f"GROUP BY {group}") if group else ("", "", "")
    query = f"""
        WITH scores AS (SELECT {key} s, sum(y) AS p, sum(1 - y) AS n FROM {{rows}} GROUP BY {key} s),
        ranked AS (SELECT *, sum(n) OVER ({partition} ORDER BY s ROWS UNBOUNDED PRECEDING) AS below FROM scores),
        aucs AS (SELECT try_divide(sum(p * (below - n / 2)), sum(p) * sum(n)) AS auc, sum(p + n) AS size
                 FROM ranked {grouping})
        SELECT sum(auc * size) / sum(size) FROM aucs WHERE auc IS NOT NULL"""
    return spark.sql(query, rows=spark.read.parquet(path)).collect()[0][0]


def compute_apply_in_pandas_auc(spark: SparkSession, path: str, segment: str) -> float:
    """Return the mean of the segments' AUCs from scikit-learn. The total is not computed."""

    def compute_segment_auc(rows: Any) -> Any:
        from sklearn.metrics import roc_auc_score

        return pd.DataFrame({"auc": [roc_auc_score(rows["y"], rows["s"]) if rows["y"].nunique() > 1 else None]})

    return (
        spark.read.parquet(path)
        .select(segment, "y", "s")
        .groupBy(segment)
        .applyInPandas(compute_segment_auc, "auc double")
        .toPandas()["auc"]
        .mean()
    )
