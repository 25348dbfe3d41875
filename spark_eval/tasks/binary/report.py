"""The binary task's parts of the report."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from spark_eval.analysis.calibration import calibration
from spark_eval.analysis.curves import curve, gains
from spark_eval.analysis.result_state import ResultState
from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.serialization import to_json_value
from spark_eval.metrics.calibration import has_probability_scores
from spark_eval.metrics.inference import run_unpaired_test
from spark_eval.report.charts.style import COLORS, Chart, truncate_names
from spark_eval.report.content import CutoffCurve, CutoffPanel, Drilldown, DrilldownChart, LabelDescription, Section
from spark_eval.report.formatting import MAX_EXACT_ERROR, format_cell
from spark_eval.report.html_tables import format_column, has_weight_sums
from spark_eval.report.narrative import MAX_NAMED_ITEMS
from spark_eval.report.task_report import PlotBuilder, PlotRequest, TaskReport
from spark_eval.tasks.binary.charts import CHART_BUILDERS, CURVE_AXES, SegmentCurves

DRILLDOWN_POINT_COUNT = 40
EXPORT_POINT_COUNT = 500
MAX_EXPORTED_CURVES = 200  # with more groups, the export has only the totals' curves
_PERCENT_RATES = ("tpr", "fpr", "precision", "npv", "depth")
_SLIDER_RATES = (*_PERCENT_RATES, "lift", "f1", "mcc", "amount_captured")
_DRILLDOWN_COLUMNS = ("band", "rows", "positives", "response_rate", "cumulative_lift", "captured", "amount_captured")
_BOUND_COLUMN_PATTERN = re.compile(r"(auc(_ov._\w+)?|ks|average_precision\w*)_error_bound")


def _build_plot(chart_name: str, result: ResultState, request: PlotRequest) -> Chart:
    if chart_name != "distribution" and not result.evaluation.has_labels:
        raise SparkEvalError(
            f"plot.{chart_name}() needs labels, and the run has none. Evaluate with label=, or use plot.distribution()."
        )
    return CHART_BUILDERS[chart_name](SegmentCurves(result.evaluation, request.segment))


_PLOT_BUILDERS: Mapping[str, PlotBuilder] = {name: partial(_build_plot, name) for name in CHART_BUILDERS}


class BinaryReport(TaskReport):
    """Adds the curves with their threshold slider, and each segment's curves and gains."""

    summary_count_columns = ("rows", "positives")
    plot_builders = _PLOT_BUILDERS
    uses_tolerance = True

    def describe_labels(self, result: ResultState) -> LabelDescription:
        settings = result.settings
        if settings.negative_sampling_rate:
            population = "the full population"
        else:
            population = "the weight" if settings.is_weighted else "them"
        prevalence = f"{format_cell('base_rate', float(result.metrics['base_rate'].iloc[0]))} of {population}."
        if positive := result.run.get("positive"):
            condition = f"{settings.label} = {positive}"
            return LabelDescription("Positive means ", condition, f", which holds for {prevalence}")
        return LabelDescription(f"The positives are {prevalence}")

    def list_input_facts(self, result: ResultState) -> dict[str, object]:
        label_facts: dict[str, object] = {
            "Label": result.settings.label,
            "Positive label": result.run.get("positive"),
            "Negative labels": ", ".join(map(str, result.settings.negative)) or result.run.get("negative"),
        }
        return label_facts | super().list_input_facts(result)

    def describe_accuracy(self, metrics: pd.DataFrame) -> str:
        return describe_auc_accuracy(metrics)

    def iter_findings(self, result: ResultState) -> Iterator[str]:
        evaluation = result.evaluation
        if not evaluation.has_amounts or evaluation.bins is None:
            return
        top_deciles = gains(evaluation.select_segment(), depths=0.1).dropna(subset="amount_captured")
        for row in top_deciles[:MAX_NAMED_ITEMS].itertuples():
            yield (
                f'The top tenth of the rows by "{row.model}" holds {row.captured:.1%} of the positives, and '
                f"{row.amount_captured:.1%} of their amount."
            )

    def test_change(self, result: ResultState, previous: pd.DataFrame, current: pd.DataFrame) -> dict[str, Any]:
        previous_metrics, current_metrics = (
            {str(name): column.to_numpy() for name, column in row.items()} for row in (previous, current)
        )
        test = run_unpaired_test(current_metrics, previous_metrics, result.settings.level)
        return {name: values[0] for name, values in test.items()}

    def iter_metric_sections(self, result: ResultState) -> Iterator[Section]:
        evaluation = result.evaluation
        curves = None if evaluation.bins is None else SegmentCurves(evaluation)
        if not evaluation.has_labels:
            yield Section("Scores", charts=[] if curves is None else [CHART_BUILDERS["distribution"](curves)])
            return
        yield from super().iter_metric_sections(result)
        if curves is not None:
            is_available = {"amounts": evaluation.has_amounts, "calibration": has_probability_scores(curves.bins).any()}
            charts = [build(curves) for name, build in CHART_BUILDERS.items() if is_available.get(name, True)]
            yield Section("Curves", charts=charts, cutoff_panel=_build_cutoff_panel(result, curves))

    def select_default_tables(self, result: ResultState) -> Mapping[str, pd.DataFrame]:
        """Return the totals' gains only, since the drill-down shows those of the segments."""
        return self.task.compute_default_tables(result.evaluation.select_segment(), result.run)

    def compute_export_tables(self, result: ResultState) -> Mapping[str, pd.DataFrame]:
        if not result.default_tables:  # no labels or no usable rows
            return {}
        evaluation = result.evaluation
        if len(result.metrics) > MAX_EXPORTED_CURVES:
            evaluation = evaluation.select_segment()
        return result.default_tables | {"curve": curve(evaluation, EXPORT_POINT_COUNT)}

    def build_drilldown(self, result: ResultState, group_indices: Array) -> Drilldown:
        total_curves = SegmentCurves(result.evaluation)
        try:
            evaluation = result.evaluation.collect_groups(group_indices)
        except SparkEvalError:  # the input is missing or has changed, so only the in-memory bins are available
            evaluation = replace(result.evaluation.select_groups(group_indices), aggregation=None)

        points = curve(evaluation, DRILLDOWN_POINT_COUNT)
        charts = []
        for name in ("roc", "precision_recall", "gains", *(["amounts"] if evaluation.has_amounts else [])):
            chart = CHART_BUILDERS[name](total_curves)
            # A random model's precision depends on the segment, whereas its other curves are the diagonal.
            diagonals = [] if name == "precision_recall" else [trace for trace in chart.data if _is_random_line(trace)]
            charts.append(DrilldownChart(replace(chart, data=diagonals), points, *CURVE_AXES[name], mode="lines"))
        bands = calibration(evaluation, 10, strategy="equal_share")
        if bands["predicted"].notna().any():
            charts.append(build_calibration_drilldown(CHART_BUILDERS["calibration"](total_curves), bands))
        table = gains(evaluation)
        return Drilldown(charts, table[[name for name in (*GROUP_NAME_COLUMNS, *_DRILLDOWN_COLUMNS) if name in table]])


def describe_auc_accuracy(metrics: pd.DataFrame) -> str:
    """Return a sentence on the error bounds of the histogram metrics in `metrics`."""
    bound_columns = [name for name in metrics if _BOUND_COLUMN_PATTERN.fullmatch(name)]
    if not (metrics[bound_columns] > MAX_EXACT_ERROR).any(axis=None):
        return "AUC, KS and average precision are exact." if "ks" in metrics else "Every metric is exact."
    max_bound = metrics[[name for name in bound_columns if name.startswith("auc")]].max(axis=None)
    # The 5% margin keeps the statement true after rounding to two digits.
    return f"Every AUC is within {max_bound * 1.05:.2g} of its exact value."


def build_calibration_drilldown(reliability_chart: Chart, bands: pd.DataFrame) -> DrilldownChart:
    """Plot each group's calibration `bands` on the axes and the diagonal of the totals' `reliability_chart`."""
    template = replace(reliability_chart, data=reliability_chart.data[-1:])
    return DrilldownChart(template, bands.dropna(subset="predicted"), "predicted", "observed")


def _is_random_line(trace: Mapping[str, Any]) -> bool:
    return trace["name"] == "random" and "marker" not in trace  # a model named "random" has a marker


def _build_cutoff_panel(result: ResultState, curves: SegmentCurves) -> CutoffPanel:
    rate_columns = [name for name in _SLIDER_RATES if name in curves.points]
    text_columns = ("threshold", "tp", "fp", "fn", "tn", *rate_columns)
    axis_columns = [name for axes in CURVE_AXES.values() for name in axes if name in curves.points]
    labels = truncate_names(curves.models)
    cutoff_curves = []
    for model, points in curves.points.groupby("model", sort=False):
        model_index = curves.models.index(model)
        texts = {
            name: format_column("share" if name in _PERCENT_RATES else name, points[name], result)
            for name in text_columns
        }
        cutoff_curve = CutoffCurve(
            model=model,
            label=labels[model_index],
            color=COLORS[model_index],
            comparison="at most" if model in result.settings.lower_is_positive else "at least",
            default_index=int(points["youden_j"].abs().fillna(0).to_numpy().argmax()),
            texts=texts,
            values={name: to_json_value(points[name].to_numpy()) for name in axis_columns},
        )
        cutoff_curves.append(cutoff_curve)
    return CutoffPanel(cutoff_curves, CURVE_AXES, "Weight" if has_weight_sums(result) else "Rows", rate_columns)
