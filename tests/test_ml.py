"""The MLlib evaluators, against MLlib's own."""

import pytest

from spark_eval import BinaryEvaluator, MulticlassEvaluator, SparkEvalError
from tests.support.datasets import generate_predictions
from tests.support.environment import classic_only
from tests.support.oracles import compute_sklearn_metrics

pytestmark = classic_only


def test_binary_evaluator_in_mllib_tuning_matches_mllib_evaluator(spark, write_table, tmp_path):
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.evaluation import BinaryClassificationEvaluator
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder, TrainValidationSplit

    rows = VectorAssembler(inputCols=["s", "other", "device"], outputCol="features").transform(
        write_table(generate_predictions(600))
    )
    learner = LogisticRegression(labelCol="y", maxIter=4)
    tuning = {
        "estimator": learner,
        "estimatorParamMaps": ParamGridBuilder().addGrid(learner.regParam, [0, 5]).build(),
        "seed": 1,
    }
    evaluator, mllib_evaluator = (
        BinaryEvaluator(labelCol="y", weightCol="w"),
        BinaryClassificationEvaluator(labelCol="y", weightCol="w", numBins=0),
    )
    tuned = CrossValidator(evaluator=evaluator, numFolds=2, parallelism=2, **tuning).fit(rows)
    assert tuned.avgMetrics == pytest.approx(
        CrossValidator(evaluator=mllib_evaluator, numFolds=2, **tuning).fit(rows).avgMetrics, abs=1e-9
    )
    assert (
        min(
            TrainValidationSplit(evaluator=evaluator.copy().setMetricName("gini"), **tuning).fit(rows).validationMetrics
        )
        > 0.2
    )

    scored = tuned.transform(rows)
    assert evaluator.evaluate(scored, {evaluator.metricName: "areaUnderPR"}) == pytest.approx(
        mllib_evaluator.evaluate(scored, {mllib_evaluator.metricName: "areaUnderPR"})
    )
    y, s, w = zip(*((row.y, row.rawPrediction[1], row.w) for row in scored.collect()), strict=True)
    for name, column in (("ks", "ks"), ("averagePrecision", "average_precision")):
        assert evaluator.evaluate(scored, {evaluator.metricName: name}) == pytest.approx(
            compute_sklearn_metrics(y, s, w)[column]
        )

    loss_evaluator = BinaryEvaluator(labelCol="y", metricName="logLoss")
    probabilities = [row.probability[1] for row in scored.collect()]
    for name, column in (("logLoss", "log_loss"), ("brier", "brier")):
        assert loss_evaluator.evaluate(scored, {loss_evaluator.metricName: name}) == pytest.approx(
            compute_sklearn_metrics(y, probabilities)[column]
        )
    assert TrainValidationSplit(evaluator=loss_evaluator, **tuning).fit(rows).bestModel.getRegParam() == 0

    tuned.save(str(tmp_path / "model"))
    loaded = CrossValidatorModel.load(str(tmp_path / "model")).getEvaluator()
    assert (type(loaded), loaded.getWeightCol(), loaded.evaluate(scored)) == (
        BinaryEvaluator,
        "w",
        evaluator.evaluate(scored),
    )
    with pytest.raises(SparkEvalError, match="one class"):
        evaluator.evaluate(scored.where("y = 1"))


def test_multiclass_evaluator_eps_matches_mllib(spark):
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator
    from pyspark.ml.linalg import Vectors

    rows = spark.createDataFrame(
        [
            (0.0, 1.0, Vectors.dense(0, 1, 0)),
            (1.0, 1.0, Vectors.dense(0, 1, 0)),
            (2.0, 2.0, Vectors.dense(0.2, 0.3, 0.5)),
        ],
        ["label", "prediction", "probability"],
    )
    for params in ({}, {"eps": 0.01, "beta": 2.0, "metricLabel": 1.0}):
        actual, expected = (
            (evaluator.evaluate(rows), evaluator.getEps(), evaluator.getBeta(), evaluator.getMetricLabel())
            for evaluator_class in (MulticlassEvaluator, MulticlassClassificationEvaluator)
            for evaluator in [evaluator_class(metricName="logLoss", **params)]
        )
        assert actual == pytest.approx(expected, rel=1e-12, abs=0)
