"""`TaskReport`: the task-specific parts of the report, the plots, the export and the terminal text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from spark_eval.analysis.paired_tests import get_recorded_paired_tests
from spark_eval.analysis.result_state import ResultState
from spark_eval.core.arrays import Array
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS
from spark_eval.report.charts.style import Chart
from spark_eval.report.charts.table_charts import TABLE_CHART_BUILDERS, TableChartBuilder
from spark_eval.report.column_labels import ColumnLabel
from spark_eval.report.content import Drilldown, LabelDescription, PrimaryMetric, ReportTable, Section
from spark_eval.report.formatting import MAX_EXACT_ERROR, select_totals

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


@dataclass(frozen=True)
class PlotRequest:
    """The arguments of a method of `result.plot`. A builder ignores those that it has no use for."""

    segment: str = TOTAL_SEGMENT
    model: str | None = None
    metric: str | None = None


PlotBuilder = Callable[[ResultState, PlotRequest], Chart]


class TaskReport:
    """How a task's results are presented. `Task.report` is an instance, which holds no result.

    The defaults derive a complete report from the task's `metric_specs`, `headline_metrics` and `tables`: the verdict,
    metric cards, gates, totals, segments, the trend, every table, and the provenance. A subclass adds to them.

    Attributes:
        summary_count_columns: The counts that summaries show before the headline metrics.
        column_labels: The titles and descriptions of the columns that only this task has, other than its metrics.
        table_charts: By table name, the builder of the charts above that table.
        plot_builders: By the name of a method of `result.plot`, the builder of its chart.
        uses_tolerance: The `tolerance` option affects the results, so the provenance lists it.
    """

    summary_count_columns: ClassVar[tuple[str, ...]] = ("rows",)
    column_labels: ClassVar[Mapping[str, ColumnLabel]] = {}
    table_charts: ClassVar[Mapping[str, TableChartBuilder]] = TABLE_CHART_BUILDERS
    plot_builders: ClassVar[Mapping[str, PlotBuilder]] = {}
    uses_tolerance: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def metric_key_columns(self) -> tuple[str, ...]:
        """The columns that identify a row of `metrics` within its model and segment."""
        spec = self.task.tables.get("metrics")
        return () if spec is None else spec.key_columns

    def get_primary_metric(self, result: ResultState) -> PrimaryMetric:
        """Return the first headline metric."""
        name = self.task.headline_metrics[0]
        metric = self.task.metric_specs[name]
        return PrimaryMetric(name, metric.title, is_lower_better=metric.direction == "lower")

    def select_primary_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Keep the rows of `table` at the largest value of each of `metric_key_columns`: one per model and segment."""
        for column in self.metric_key_columns:
            if column in table:
                table = table[table[column] == table[column].max()]
        return table

    def describe_labels(self, result: ResultState) -> LabelDescription:
        """Return the sentence about the label. It is not called for a result without labels."""
        return LabelDescription("The label is ", str(result.settings.label), ".")

    def list_input_facts(self, result: ResultState) -> dict[str, object]:
        """Return the provenance's entries about the label and the score columns. Empty values are omitted."""
        settings = result.settings
        return {
            "Label": settings.label,
            "Scores": ", ".join(settings.models),
            "Lower is positive for": ", ".join(settings.lower_is_positive),
        }

    def count_excluded_rows(self, totals: pd.DataFrame) -> pd.DataFrame:
        """Return a column for each reason to exclude a row, from the primary rows of the totals' `metrics`."""
        return totals[[name for name in EXCLUDED_COUNT_COLUMNS if name in totals]]

    def describe_accuracy(self, metrics: pd.DataFrame) -> str:
        """Return a sentence on the error bounds in `metrics`."""
        bound_columns = [name for name in metrics if str(name).endswith("_error_bound")]
        if (metrics[bound_columns] > MAX_EXACT_ERROR).any(axis=None):
            return "Every metric is within its error bound of its exact value."
        return "Every metric is exact."

    def iter_findings(self, result: ResultState) -> Iterator[str]:
        """Yield sentences to append to the verdict."""
        yield from ()

    def compute_paired_tests(self, result: ResultState) -> pd.DataFrame | None:
        """Return each model's total against the champion's, in the form of the table `compare`, without a scan."""
        return get_recorded_paired_tests(result)

    def test_change(self, result: ResultState, previous: pd.DataFrame, current: pd.DataFrame) -> dict[str, Any] | None:
        """Test the primary metric's change between two one-row tables of `history`. Return None if there is no test.

        The result has `p_value`, and may have `p_value_error_bound`.
        """
        return None

    def build_totals_table(self, result: ResultState) -> ReportTable:
        """Return the totals' metrics, in the `display_columns` of the table `metrics` or else all of them."""
        spec = self.task.tables.get("metrics")
        columns = spec.display_columns if spec is not None else ()
        if not columns:
            primary_metric = self.task.headline_metrics[0]
            counts = (*self.metric_key_columns, *self.summary_count_columns)
            columns = (*counts, primary_metric, "interval", *self.task.metric_specs, "note")
        return ReportTable("metrics", select_totals(result.metrics), ("model", *columns))

    def iter_metric_sections(self, result: ResultState) -> Iterator[Section]:
        """Yield the sections between the gates and the segments."""
        yield Section("Metrics", tables=[self.build_totals_table(result)])

    def select_default_tables(self, result: ResultState) -> Mapping[str, pd.DataFrame]:
        """Return the tables that the report shows without a request."""
        return result.default_tables

    def compute_export_tables(self, result: ResultState) -> Mapping[str, pd.DataFrame]:
        """Return the tables that the export has without a request."""
        return result.default_tables

    def build_drilldown(self, result: ResultState, group_indices: Array) -> Drilldown:
        """Return the charts and the table of the groups at `group_indices` of `result.evaluation.groups`."""
        group_names = result.evaluation.groups.select(GROUP_NAME_COLUMNS).take(group_indices).to_pandas()
        columns = (*self.metric_key_columns, *self.summary_count_columns, *self.task.headline_metrics)
        metrics = result.metrics[[*GROUP_NAME_COLUMNS, *dict.fromkeys(columns)]]
        return Drilldown([], group_names.merge(metrics, on=GROUP_NAME_COLUMNS))
