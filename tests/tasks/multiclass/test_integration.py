"""Multiclass results in the store, gates, commands and MLlib."""

import pickle

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError, evaluate_multiclass
from tests.support.datasets import generate_multiclass_rows
from tests.support.environment import classic_only
from tests.support.multiclass import CLASSES, assert_matches_sklearn


def test_stored_runs_load_pool_and_gate_like_original(tmp_path):
    days = [generate_multiclass_rows(6000, seed=seed) for seed in range(3)]
    for day_index, frame in enumerate(days):
        order = slice(None, None, -1 if day_index == 1 else 1)
        reordered = frame.assign(p=[scores[order] for scores in frame.p])
        result = evaluate_multiclass(reordered, "y", "p", classes=CLASSES[order], by="country")
        result.save(tmp_path, "m", f"2027-01-0{day_index + 1}")
    for copy in (spark_eval.load(tmp_path, "m"), pickle.loads(pickle.dumps(result))):
        for get_table in (
            lambda variant: variant.metrics,
            lambda variant: variant.per_class,
            lambda variant: variant.confusion(),
            lambda variant: variant.calibration(),
        ):
            pd.testing.assert_frame_equal(get_table(copy), get_table(result))
        assert copy.one_vs_rest("a").metrics.auc.tolist() == result.one_vs_rest("a").metrics.auc.tolist()
    pooled, all_rows = spark_eval.rollup(tmp_path, "m", "2027-01-01", "2027-01-03"), pd.concat(days)
    assert_matches_sklearn(pooled.metrics.iloc[0], all_rows)
    assert_matches_sklearn(pooled.metrics.iloc[2], all_rows[all_rows.country == "FR"])
    assert pooled.metrics.auc_ovo_macro_error_bound.max() < 1e-3
    assert pooled.one_vs_rest("d").gains().captured.iloc[-1] == pytest.approx(1)
    merged = spark_eval.merge(evaluate_multiclass(day, "y", "p", classes=CLASSES) for day in days)
    assert_matches_sklearn(pickle.loads(pickle.dumps(merged)).metrics.iloc[0], all_rows)
    assert spark_eval.history(tmp_path, "m").accuracy.iloc[-3] == result.metrics.accuracy[0]
    gates = [
        Gate("accuracy", min=0.99),
        Gate("top_k_accuracy", at=2, min=0.5),
        Gate("auc_ovr_macro", previous=2, min=-0.05),
        Gate("recall", table="per_class", min=result.per_class.recall[:4].min() + 1e-6),
    ]
    verdicts = result.check(gates, store=tmp_path, name="m", date="2027-01-03")
    assert list(verdicts.status) == ["fail", "pass", "pass", "fail", "pass", "pass", "pass"]
    assert "class a" in verdicts.explanation[3]
    with pytest.raises(SparkEvalError, match="holds multiclass results"):
        result.one_vs_rest("a").save(tmp_path, "m", "2027-01-04")


def test_command_and_job_store_export_and_gate_result(run_cli, tmp_path):
    frame, file = generate_multiclass_rows(300), tmp_path / "scores.csv"
    frame.join(pd.DataFrame(np.stack(frame.p), columns=CLASSES))[["y", *CLASSES]].to_csv(file, index=False)
    output_flags = ["--output", tmp_path / "store", "--name", "m", "--date", "2027-01-01", "--export", tmp_path / "out"]
    output = run_cli(
        "multiclass",
        file,
        "--label",
        "y",
        "--score",
        "{class}",
        "--classes",
        "a,b,c,d",
        "--top-k",
        "2",
        *output_flags,
        "--json",
    )
    assert_matches_sklearn(output["metrics"][0], frame)
    assert [row["k"] for row in output["top_k"]] == [2]
    assert len(pd.read_csv(tmp_path / "out/per_class.csv")) == 4
    job = f"{{task: multiclass, input: {file}, label: y, score: [a, b, c, d], gates: [{{metric: mcc, min: 0.99}}]}}"
    assert "mcc" in run_cli("evaluate", "--config", job, code=3)
    assert "Per class" in run_cli(
        "rollup", tmp_path / "store", "--name", "m", "--from", "2027-01-01", "--to", "2027-01-01"
    )


@classic_only
def test_evaluator_in_mllib_tuning_matches_mllib_evaluator(spark, tmp_path):
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator
    from pyspark.ml.feature import StringIndexer, VectorAssembler
    from pyspark.ml.linalg import Vectors
    from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

    frame = generate_multiclass_rows(400)
    rows = spark.createDataFrame(frame[["y", "w"]].join(pd.DataFrame(np.stack(frame.p), columns=CLASSES)))
    rows = StringIndexer(inputCol="y", outputCol="label").fit(rows).transform(rows)
    rows = VectorAssembler(inputCols=CLASSES[:3], outputCol="features").transform(rows).cache()
    estimator = LogisticRegression(maxIter=5)
    grid = ParamGridBuilder().addGrid(estimator.regParam, [0, 5]).build()
    evaluator = spark_eval.MulticlassEvaluator(metricName="auc_ovo_macro")
    tuned = CrossValidator(estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, seed=1).fit(
        rows
    )
    assert min(tuned.avgMetrics) > 0.6
    tuned.save(str(tmp_path / "model"))
    assert CrossValidatorModel.load(str(tmp_path / "model")).getEvaluator().getMetricName() == "auc_ovo_macro"
    scored = tuned.transform(rows).cache()
    names = "f1 accuracy weightedPrecision weightedFMeasure weightedFalsePositiveRate recallByLabel logLoss hammingLoss"
    for name in names.split():
        parameters = {"metricName": name, "weightCol": "w", "metricLabel": 2.0, "beta": 2.0}
        evaluator, mllib_evaluator = (
            spark_eval.MulticlassEvaluator(**parameters),
            MulticlassClassificationEvaluator(**parameters),
        )
        assert (evaluator.evaluate(scored), evaluator.isLargerBetter()) == (
            pytest.approx(mllib_evaluator.evaluate(scored)),
            mllib_evaluator.isLargerBetter(),
        )

    scored.write.parquet(str(tmp_path / "scored"))
    accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(scored)
    for source, engine in ((scored, "auto"), (tmp_path / "scored", "local"), (tmp_path / "scored", "spark")):
        result = evaluate_multiclass(source, "label", "probability", engine=engine)
        assert (result.classes, result.metrics.accuracy[0]) == (
            list(frame.y.value_counts().index),
            pytest.approx(accuracy),
        )
    with pytest.raises(SparkEvalError, match="order of its classes is unknown"):
        evaluate_multiclass(scored, "y", "probability")
    mixed = spark.createDataFrame(
        [(2, Vectors.sparse(3, {2: 1.0})), (0, Vectors.dense(0.2, 0.7, 0.1)), (1, None)], ["y", "p"]
    )
    mixed_result = evaluate_multiclass(mixed, "y", "p", classes=[0, 1, 2])
    assert (
        mixed_result.metrics.accuracy[0],
        mixed_result.metrics.rows_missing[0],
        mixed_result.one_vs_rest(0).auc,
    ) == (0.5, 1, 1)
