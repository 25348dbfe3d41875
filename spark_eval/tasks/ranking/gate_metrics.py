"""The gate metrics of a ranking: the columns of the `metrics` table, at one of its values of k."""

from dataclasses import replace

import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.errors import SparkEvalError
from spark_eval.gates.gate_support import GateMetric, GateSupport
from spark_eval.gates.rules import Gate
from spark_eval.gates.values import get_k, select_column
from spark_eval.tasks.ranking.settings import RankingSettings


class RankingGateSupport(GateSupport):
    """A metric's `at` is k. A count takes no `at`, since it is the same for every k."""

    unscored_statistic = "rows_unretrieved"
    # Models retrieve different rows by design, and an unretrieved row stays in the denominators.
    requires_equal_rows = False

    def list_metrics(self) -> list[GateMetric]:
        return [replace(metric, requires_point=not metric.counts_rows) for metric in super().list_metrics()]

    def select_metric_column(self, column_name: str, evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
        k_values = RankingSettings.require_instance(evaluation.settings).k
        k = k_values[0] if gate.at is None else get_k(gate)
        if k not in k_values:
            raise SparkEvalError(
                f"The gate on {gate.metric} is at {k}, but the ranking has k={list(k_values)}. Add {k} to k (--k)."
            )
        table = evaluation.to_frame(self.task.compute_metrics(evaluation))
        return select_column(table[table["k"] == k], column_name)
