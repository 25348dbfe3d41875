"""The gate metrics of a multiclass evaluation: the `metrics` table, and the top-k accuracy."""

import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.gates.gate_support import GateMetric, GateSupport
from spark_eval.gates.rules import Gate
from spark_eval.gates.values import get_k, select_column
from spark_eval.tasks.multiclass import class_tables


class MulticlassGateSupport(GateSupport):
    """Adds `top_k_accuracy`, whose `at` is k."""

    def list_metrics(self) -> list[GateMetric]:
        return [*super().list_metrics(), GateMetric("top_k_accuracy", _compute_top_k_accuracy, requires_point=True)]


def _compute_top_k_accuracy(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    return select_column(class_tables.top_k(evaluation, get_k(gate)), "top_k_accuracy")
