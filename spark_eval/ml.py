"""`pyspark.ml` Evaluators, for CrossValidator and TrainValidationSplit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasLabelCol, HasPredictionCol, HasProbabilityCol, HasRawPredictionCol, HasWeightCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from spark_eval.api.evaluation import run_evaluation
from spark_eval.backends.inputs import Input
from spark_eval.core.arrays import compute_ratio
from spark_eval.core.column_lookup import MLLIB_ATTRIBUTES_KEY
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.task_registry import build_settings, get_task
from spark_eval.core.validation import validate_choice
from spark_eval.metrics.binary_metrics import METRIC_ALIASES, METRICS
from spark_eval.metrics.confusion import compute_f_beta
from spark_eval.metrics.discrimination import compute_trapezoid_pr_auc

_TUNABLE_METRICS = [
    name
    for metric_name, metric in METRICS.items()
    if metric.direction and metric_name != "missing_share"
    for name in (metric_name, *metric.aliases)
]
_TRAPEZOID_PR_AUC = "areaUnderPR"
_MULTICLASS_METRICS = get_task("multiclass").metric_specs
# MLlib's names of multiclass metrics, and of the rates that are weighted over the classes or reported for one class.
_MULTICLASS_ALIASES = {"f1": "f1_weighted", "logLoss": "log_loss", "hammingLoss": "accuracy"}
_RATES = {
    "Precision": "precision",
    "Recall": "recall",
    "TruePositiveRate": "recall",
    "FalsePositiveRate": "fpr",
    "FMeasure": "f_beta",
}
_PER_CLASS_RATES = {
    name: rate
    for mllib_name, rate in _RATES.items()
    for name in (f"weighted{mllib_name}", f"{mllib_name[0].lower()}{mllib_name[1:]}ByLabel")
}
Self = TypeVar("Self", bound="_Evaluator")


def _create_param(name: str, text: str, converter: Any) -> Param[Any]:
    return Param(Params._dummy(), name, text, typeConverter=converter)


class _Evaluator(Evaluator, HasLabelCol, HasProbabilityCol, HasWeightCol, DefaultParamsWritable):
    """The parameters that both evaluators have."""

    metricName = _create_param("metricName", "MLlib's name of a metric, or spark-eval's", TypeConverters.toString)
    tolerance = _create_param("tolerance", "the maximum AUC error; 0 means exact", TypeConverters.toFloat)

    def setParams(self: Self, **params: Any) -> Self:
        for name in params:
            validate_choice(name, "A parameter", [param.name for param in self.params])
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def setLabelCol(self: Self, value: str) -> Self:
        return self._set(labelCol=value)

    def setProbabilityCol(self: Self, value: str) -> Self:
        return self._set(probabilityCol=value)

    def setWeightCol(self: Self, value: str) -> Self:
        return self._set(weightCol=value)

    def setMetricName(self: Self, value: str) -> Self:
        return self._set(metricName=value)

    def setTolerance(self: Self, value: float) -> Self:
        return self._set(tolerance=value)

    def getMetricName(self) -> str:
        return str(self.getOrDefault(self.metricName))

    def getTolerance(self) -> float:
        return float(self.getOrDefault(self.tolerance))

    def _get_weight_column(self) -> str | None:
        return (self.getWeightCol() or None) if self.isDefined(self.weightCol) else None

    def _require_defined(self, value: float, note: str, remedy: str = "Use fewer or stratified folds.") -> float:
        if math.isnan(value):  # a tuner would pick NaN as the best of all models
            raise SparkEvalError(f"{self.getMetricName()} is undefined ({note}). {remedy}")
        return float(value)


class BinaryEvaluator(_Evaluator, HasRawPredictionCol, DefaultParamsReadable["BinaryEvaluator"]):
    """A replacement for MLlib's `BinaryClassificationEvaluator`, with the same parameters and more metrics."""

    numBins = _create_param(
        "numBins", "as in MLlib, 0 means exact; any other value leaves it to tolerance", TypeConverters.toInt
    )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(metricName="areaUnderROC", tolerance=1e-4, numBins=1000)
        self.setParams(**params)

    def setRawPredictionCol(self, value: str) -> BinaryEvaluator:
        return self._set(rawPredictionCol=value)

    def setNumBins(self, value: int) -> BinaryEvaluator:
        return self._set(numBins=value)

    def getNumBins(self) -> int:
        return int(self.getOrDefault(self.numBins))

    def _resolve_metric(self) -> str:
        name = validate_choice(self.getMetricName(), "metricName", [*_TUNABLE_METRICS, _TRAPEZOID_PR_AUC])
        return METRIC_ALIASES.get(name.lower(), name)

    def isLargerBetter(self) -> bool:
        return self._resolve_metric() == _TRAPEZOID_PR_AUC or METRICS[self._resolve_metric()].direction == "higher"

    def _evaluate(self, dataset: DataFrame) -> float:
        metric, is_loss = self._resolve_metric(), not self.isLargerBetter()
        # The losses read probabilities, and MLlib's raw predictions are margins.
        uses_probabilities = is_loss and (self.isSet(self.probabilityCol) or not self.isSet(self.rawPredictionCol))
        settings = build_settings(
            label=self.getLabelCol(),
            score=self.getProbabilityCol() if uses_probabilities else self.getRawPredictionCol(),
            weight=self._get_weight_column(),
            tolerance=self.getTolerance() if self.getNumBins() else 0,
        )
        evaluation = run_evaluation(Input(dataset), settings).evaluation
        value = evaluation.metrics["auc" if metric == _TRAPEZOID_PR_AUC else metric][0]
        remedy = ["Set probabilityCol to a column of probabilities."] if is_loss else []
        value = self._require_defined(value, evaluation.metrics["note"][0], *remedy)
        return float(compute_trapezoid_pr_auc(evaluation.bins)[0]) if metric == _TRAPEZOID_PR_AUC else value


class MulticlassEvaluator(_Evaluator, HasPredictionCol, DefaultParamsReadable["MulticlassEvaluator"]):
    """A replacement for MLlib's `MulticlassClassificationEvaluator`. `metricName` may also be a multiclass metric."""

    metricLabel = _create_param("metricLabel", "the class of the metrics that end in ByLabel", TypeConverters.toFloat)
    beta = _create_param("beta", "the weight of recall in weightedFMeasure and fMeasureByLabel", TypeConverters.toFloat)
    eps = _create_param("eps", "logLoss clips each probability to [eps, 1 - eps]", TypeConverters.toFloat)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(metricName="f1", tolerance=1e-4, metricLabel=0.0, beta=1.0, eps=1e-15)
        self.setParams(**params)

    def setPredictionCol(self, value: str) -> MulticlassEvaluator:
        return self._set(predictionCol=value)

    def setMetricLabel(self, value: float) -> MulticlassEvaluator:
        return self._set(metricLabel=value)

    def setBeta(self, value: float) -> MulticlassEvaluator:
        return self._set(beta=value)

    def setEps(self, value: float) -> MulticlassEvaluator:
        return self._set(eps=value)

    def getMetricLabel(self) -> float:
        return float(self.getOrDefault(self.metricLabel))

    def getBeta(self) -> float:
        return float(self.getOrDefault(self.beta))

    def getEps(self) -> float:
        return float(self.getOrDefault(self.eps))

    def _resolve_metric(self) -> str:
        name = validate_choice(
            self.getMetricName(), "metricName", [*_MULTICLASS_ALIASES, *_PER_CLASS_RATES, *_MULTICLASS_METRICS]
        )
        return _MULTICLASS_ALIASES.get(name, name)

    def isLargerBetter(self) -> bool:
        if self._resolve_metric() in _MULTICLASS_METRICS:
            return (
                _MULTICLASS_METRICS[self._resolve_metric()].direction == "higher"
                and self.getMetricName() != "hammingLoss"
            )
        return _PER_CLASS_RATES[self._resolve_metric()] != "fpr"

    def _evaluate(self, dataset: DataFrame) -> float:
        metric, label = self._resolve_metric(), self.getLabelCol()
        is_ranked = metric.startswith(("auc", "average_precision"))
        options: dict[str, Any] = {"predicted": self.getPredictionCol()}
        if is_ranked or metric in ("log_loss", "brier", "ece"):
            options = {
                "score": self.getProbabilityCol(),
                "aucs": "all" if "ovo" in metric else "ovr" if is_ranked else "none",
            }
        # In MLlib a label is its index in the vector, whatever the metadata says. Spark 3.5 ignores empty metadata.
        has_metadata = label in dataset.columns and dataset.schema[label].metadata
        df = dataset.withMetadata(label, {MLLIB_ATTRIBUTES_KEY: {}}) if has_metadata else dataset
        if "score" in options and (first_row := df.select(options["score"]).dropna().first()):
            options["classes"] = range(len(first_row[0]))
        settings = build_settings(
            "multiclass", label=label, weight=self._get_weight_column(), tolerance=self.getTolerance(), **options
        )
        if self.getMetricName() == "logLoss":
            if not 0 < self.getEps() < 0.5:
                raise SparkEvalError(f"eps must be above 0 and below 0.5, got {self.getEps():g}.")
            settings = replace(settings, log_loss_epsilon=self.getEps())  # type: ignore[call-arg]
        result = run_evaluation(Input(df), settings)
        if metric in _PER_CLASS_RATES:
            return self._average_class_rate(result.per_class, metric)
        value = self._require_defined(result.metrics[metric][0], result.metrics["note"][0])
        return 1 - value if self.getMetricName() == "hammingLoss" else value

    def _average_class_rate(self, table: pd.DataFrame, metric: str) -> float:
        """Return a per-class rate, weighted or for `metricLabel`. As in MLlib, an undefined rate counts as 0."""
        f_scores = compute_f_beta(table["tp"], table["flagged"] - table["tp"], table["positives"], self.getBeta())
        values = table.assign(f_beta=f_scores)[_PER_CLASS_RATES[metric]].fillna(0)
        weights = table["positives"] * (metric.startswith("weighted") | (table["class"] == self.getMetricLabel()))
        return self._require_defined(
            float(compute_ratio((values * weights).sum(), weights.sum())), "no row has that label"
        )
