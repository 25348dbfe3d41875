"""The ranking task."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.arrays import Columns
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.settings import Settings
from spark_eval.engine.source import Source
from spark_eval.tasks.base import Task
from spark_eval.tasks.ranking import ranking_metrics, ranking_tables
from spark_eval.tasks.ranking.gate_metrics import RankingGateSupport
from spark_eval.tasks.ranking.list_evaluation import scan_lists
from spark_eval.tasks.ranking.report import RankingReport
from spark_eval.tasks.ranking.result import RankingResult
from spark_eval.tasks.ranking.settings import RankingSettings
from spark_eval.tasks.ranking.tables import TABLES


class RankingTask(Task):
    """The task whose state is the additive moments of each list's metrics."""

    metric_specs = ranking_metrics.METRICS
    metric_columns = ranking_tables.COLUMNS
    count_columns = (*Task.count_columns, *ranking_tables.COUNT_COLUMNS)
    headline_metrics = tuple(ranking_metrics.METRICS)
    metrics_table_name = "ranking_metrics"
    tables = TABLES
    result_class = RankingResult
    gate_support_class = RankingGateSupport
    report_class = RankingReport

    def compute_evaluation(
        self, source: Source, settings: Settings, *, for_storage: bool = False, may_be_unusable: bool = False
    ) -> tuple[Evaluation, dict[str, Any]]:
        return scan_lists(source, RankingSettings.require_instance(settings)), {}

    def compute_metrics(self, evaluation: Evaluation) -> Columns:
        return ranking_tables.compute_metrics(evaluation)

    def get_compatibility_key(self, settings: Settings) -> dict[str, Any]:
        settings = RankingSettings.require_instance(settings)
        return {
            "the group column": str(settings.group).casefold(),
            "the gain": settings.gain,
            "the item column": settings.item and settings.item.casefold(),
        }

    def finalize_pooled(self, evaluation: Evaluation) -> Evaluation:
        if not RankingSettings.require_instance(evaluation.settings).k:
            raise SparkEvalError("These rankings cannot be pooled: they have no k in common. Run them again with one.")
        return evaluation

    def make_dry_run_input(self, settings: Settings) -> tuple[Settings, pa.Table]:
        settings, rows = super().make_dry_run_input(settings)
        group = f"group of {settings.label}"
        settings = replace(RankingSettings.require_instance(settings), group=group, item=None)
        return settings, rows.append_column(group, [[0, 0]])
