"""The multiclass task's parts of the report."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.core.arrays import Array
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.report.charts.style import MAX_CHART_MODELS, Chart, build_axis, build_category_axis, build_layout
from spark_eval.report.column_labels import ColumnLabel
from spark_eval.report.content import Drilldown, DrilldownChart, LabelDescription, ReportTable, Section
from spark_eval.report.formatting import select_totals
from spark_eval.report.task_report import PlotBuilder, PlotRequest, TaskReport
from spark_eval.tasks.binary.report import build_calibration_drilldown, describe_auc_accuracy
from spark_eval.tasks.multiclass.charts import (
    CURVE_TITLES,
    build_calibration_chart,
    build_class_curves_chart,
    build_confusion_chart,
    select_largest_classes,
)
from spark_eval.tasks.multiclass.class_matching import format_class_list
from spark_eval.tasks.multiclass.settings import MulticlassSettings

MAX_DRILLDOWN_CLASSES = 12
_SCORE_METRICS = (
    *("auc_ovr_macro", "auc_ovr_weighted", "auc_ovr_micro", "auc_ovo_macro", "auc_ovo_weighted"),
    *("average_precision_macro", "log_loss", "brier", "ece"),
)
_COLUMN_LABELS = {
    "recall": ColumnLabel("The share of the class that is found."),
    "top_k_accuracy": ColumnLabel(
        "The share of the rows whose true class is among their k highest scores.", title="Top-k accuracy"
    ),
}


def _build_curves_plot(chart_name: str, result: ResultState, request: PlotRequest) -> Chart:
    model = request.model or result.settings.models[0]
    return build_class_curves_chart(result.evaluation, chart_name, model, request.segment)


def _build_confusion_plot(result: ResultState, request: PlotRequest) -> Chart:
    return build_confusion_chart(result.evaluation, request.model or result.settings.models[0], request.segment)


def _build_calibration_plot(result: ResultState, request: PlotRequest) -> Chart:
    return build_calibration_chart(result.evaluation, request.segment)


_PLOT_BUILDERS: Mapping[str, PlotBuilder] = {
    "roc": partial(_build_curves_plot, "roc"),
    "precision_recall": partial(_build_curves_plot, "precision_recall"),
    "confusion": _build_confusion_plot,
    "calibration": _build_calibration_plot,
}


class MulticlassReport(TaskReport):
    """Adds the confusion matrix, the one-vs-rest curves, and each segment's metrics by class."""

    column_labels = _COLUMN_LABELS
    plot_builders = _PLOT_BUILDERS
    uses_tolerance = True

    def describe_labels(self, result: ResultState) -> LabelDescription:
        settings = MulticlassSettings.require_instance(result.settings)
        return LabelDescription("", str(settings.label), f" has {len(settings.classes):,} classes.")

    def list_input_facts(self, result: ResultState) -> dict[str, object]:
        settings = MulticlassSettings.require_instance(result.settings)
        return {
            "Label": settings.label,
            "Classes": format_class_list(settings.classes),
            "Scores": ", ".join(settings.models) if settings.has_scores else None,
            "Predicted classes": ", ".join(settings.predicted),
        }

    def describe_accuracy(self, metrics: pd.DataFrame) -> str:
        return describe_auc_accuracy(metrics)

    def iter_findings(self, result: ResultState) -> Iterator[str]:
        model = result.settings.models[0]
        cells = select_totals(result.default_tables["confusion"])
        errors = cells[(cells["model"] == model) & (cells["actual"] != cells["predicted"])]
        for row in errors.nlargest(1, "weight").itertuples():
            yield (
                f'The commonest mistake of "{model}" is to take the class "{row.actual}" for "{row.predicted}", in '
                f"{row.share:.1%} of that class."
            )

    def iter_metric_sections(self, result: ResultState) -> Iterator[Section]:
        settings, evaluation = MulticlassSettings.require_instance(result.settings), result.evaluation
        tables = [self.build_totals_table(result)]
        if settings.has_scores:
            totals = select_totals(result.metrics)
            tables.append(ReportTable("of_scores", totals, ("model", *_SCORE_METRICS), "From the scores"))
        yield Section("Metrics", tables=tables)

        charts = []
        for model in settings.models[:MAX_CHART_MODELS]:
            charts.append(build_confusion_chart(evaluation, model, TOTAL_SEGMENT))
            row_count = evaluation.metrics["rows"][evaluation.get_group_index(model, TOTAL_SEGMENT)]
            if evaluation.by_class is not None and row_count:
                charts += [build_class_curves_chart(evaluation, name, model, TOTAL_SEGMENT) for name in CURVE_TITLES]
        if "calibration" in result.default_tables:
            charts.append(build_calibration_chart(evaluation, TOTAL_SEGMENT))
        yield Section("Classes", charts=charts)

    def build_drilldown(self, result: ResultState, group_indices: Array) -> Drilldown:
        class_count = len(MulticlassSettings.require_instance(result.settings).classes)
        per_class = result.default_tables["per_class"]  # `class_count` rows per group, the first model's total first
        class_indices = select_largest_classes(per_class["positives"].to_numpy()[:class_count], MAX_DRILLDOWN_CLASSES)
        plotted_count = len(class_indices)
        rows = per_class.iloc[(group_indices[:, None] * class_count + class_indices).ravel()]
        rows = rows.assign(class_position=np.tile(np.arange(plotted_count), len(group_indices)))

        x_title = "Class" if plotted_count == class_count else "The largest classes"
        x_axis = build_category_axis(x_title, rows["class"][:plotted_count])
        charts = []
        for metric, title in (("recall", "Recall"), ("precision", "Precision"), ("auc", "AUC")):
            if rows[metric].notna().any():
                chart = Chart(metric, f"{title} by class", "", [], build_layout(x_axis, build_axis(title)))
                charts.append(DrilldownChart(chart, rows, "class_position", metric, mode="markers"))
        if "calibration" in result.default_tables:
            reliability_chart = build_calibration_chart(result.evaluation, TOTAL_SEGMENT)
            charts.append(build_calibration_drilldown(reliability_chart, result.default_tables["calibration"]))
        return Drilldown(charts, rows[[*GROUP_NAME_COLUMNS, "class", "rows", "precision", "recall", "f1", "auc"]])
