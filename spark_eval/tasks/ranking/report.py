"""The ranking task's parts of the report."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from spark_eval.analysis.paired_tests import list_model_pairs
from spark_eval.analysis.result_state import ResultState
from spark_eval.core.arrays import Array
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.metrics.binary_metrics import MISSING_COUNT_COLUMNS
from spark_eval.report.charts.style import Chart
from spark_eval.report.column_labels import ColumnLabel
from spark_eval.report.content import Drilldown, DrilldownChart, LabelDescription, PrimaryMetric, Section
from spark_eval.report.formatting import format_cell, select_totals
from spark_eval.report.task_report import PlotBuilder, TaskReport
from spark_eval.tasks.ranking import ranking_tables
from spark_eval.tasks.ranking.charts import build_at_k_chart, build_at_k_layout
from spark_eval.tasks.ranking.ranking_metrics import METRICS
from spark_eval.tasks.ranking.settings import RankingSettings

_COLUMN_LABELS = {
    "rows_unretrieved": ColumnLabel(
        "Relevant rows with no score, or the score −infinity. They are never hits.", title="Not retrieved"
    )
}
_PLOT_BUILDERS: Mapping[str, PlotBuilder] = {
    "at_k": lambda result, request: build_at_k_chart(result, request.metric, request.segment)
}


class RankingReport(TaskReport):
    """Adds each metric against k. The cards, the segments and the trend use the largest k."""

    summary_count_columns = ("groups",)
    column_labels = _COLUMN_LABELS
    plot_builders = _PLOT_BUILDERS

    def get_primary_metric(self, result: ResultState) -> PrimaryMetric:
        metric = super().get_primary_metric(result)
        return replace(metric, title=f"{metric.title} at {max(RankingSettings.require_instance(result.settings).k)}")

    def describe_labels(self, result: ResultState) -> LabelDescription:
        total = result.metrics.iloc[0].to_dict()
        used_count, excluded_count = (format_cell("rows", total[name]) for name in ("groups", "groups_left_out"))
        return LabelDescription(
            "They are ranked within each ",
            str(RankingSettings.require_instance(result.settings).group),
            f", of which {used_count} have a relevant row and count; {excluded_count} have none.",
        )

    def list_input_facts(self, result: ResultState) -> dict[str, object]:
        settings = RankingSettings.require_instance(result.settings)
        facts = super().list_input_facts(result)
        relevance_column = facts.pop("Label")
        return {
            "Relevance": relevance_column,
            **facts,
            "Groups": f"{settings.group}, at k = {', '.join(map(str, settings.k))}, with {settings.gain} gain",
            "Items": settings.item,
        }

    def count_excluded_rows(self, totals: pd.DataFrame) -> pd.DataFrame:
        """Add `no_group`, the rows with a missing group key, which only `rows_missing` includes."""
        missing_group_counts = totals["rows_missing"] - totals[list(MISSING_COUNT_COLUMNS)].sum(axis=1)
        return super().count_excluded_rows(totals).assign(no_group=missing_group_counts)

    def compute_paired_tests(self, result: ResultState) -> pd.DataFrame | None:
        """Compute them from the state, which holds the moments of the models' differences."""
        tests = [ranking_tables.compare(result.evaluation, *pair) for pair in list_model_pairs(result.settings)]
        return select_totals(pd.concat(tests, ignore_index=True)) if tests else None

    def iter_metric_sections(self, result: ResultState) -> Iterator[Section]:
        yield from super().iter_metric_sections(result)
        yield Section("At each k", charts=[build_at_k_chart(result, metric, TOTAL_SEGMENT) for metric in METRICS])

    def build_drilldown(self, result: ResultState, group_indices: Array) -> Drilldown:
        settings = RankingSettings.require_instance(result.settings)
        k_count = len(settings.k)
        rows = result.metrics.iloc[(group_indices[:, None] * k_count + np.arange(k_count)).ravel()]
        rows = rows.assign(k_index=np.searchsorted(settings.k, rows["k"]))
        charts = []
        for metric in ("ndcg", "recall"):
            chart = Chart(metric, f"{METRICS[metric].title} at k", "", [], build_at_k_layout(settings, metric))
            charts.append(DrilldownChart(chart, rows, "k_index", metric))
        return Drilldown(charts, rows[[*GROUP_NAME_COLUMNS, "k", *METRICS]])
