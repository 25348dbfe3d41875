"""The charts of a binary result, with one trace per model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from spark_eval.analysis.calibration import calibration
from spark_eval.analysis.curves import curve
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.arrays import Array, compute_ratio
from spark_eval.core.bins import Bins
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.metrics.band_cuts import find_depth_cuts, find_score_cuts
from spark_eval.metrics.calibration import has_probability_scores
from spark_eval.report.charts.reliability import build_reliability_chart
from spark_eval.report.charts.style import (
    MAX_CHART_MODELS,
    Axis,
    Chart,
    Layout,
    Trace,
    build_axis,
    build_layout,
    build_model_trace,
    build_reference_line,
    build_unit_axis,
    format_labels,
    format_scope,
    to_rounded_list,
)

CURVE_POINT_COUNT = 600
DISTRIBUTION_BAND_COUNT = 40
RARE_EVENT_RATE = 0.02  # below this base rate, the charts use logarithmic axes
DEPTH_AXIS_TITLE = "Depth: share of rows flagged"
#: The columns of the curve table on the x and the y axis, by chart name.
CURVE_AXES = {
    "roc": ("fpr", "tpr"),
    "precision_recall": ("tpr", "precision"),
    "lift": ("depth", "lift"),
    "gains": ("depth", "tpr"),
    "amounts": ("depth", "amount_captured"),
    "precision_gains": ("depth", "precision"),
    "ks": ("depth", "youden_j"),
}


class SegmentCurves:
    """The bins and the curve points of the first `MAX_CHART_MODELS` models in one segment."""

    def __init__(self, evaluation: Evaluation, segment: str = TOTAL_SEGMENT) -> None:
        self.models = evaluation.settings.models[:MAX_CHART_MODELS]
        self.segment = segment
        self.evaluation = evaluation.collect_groups(evaluation.find_segment_groups(segment)[:MAX_CHART_MODELS])
        if self.evaluation.bins is None:
            raise SparkEvalError(f'segment="{segment}" has no usable row, so it has no curve. Choose another segment.')
        self.bins: Bins = self.evaluation.bins
        self.base_rate = float(self.bins.positives[0] / self.bins.total_weight[0])
        self.has_rare_events = 0 < self.base_rate < RARE_EVENT_RATE

    @cached_property
    def points(self) -> pd.DataFrame:
        """The curve table, which all charts of the segment share."""
        return curve(self.evaluation, CURVE_POINT_COUNT)

    @property
    def scope(self) -> str:
        return format_scope(self.models, self.segment)


def build_roc_chart(curves: SegmentCurves) -> Chart:
    x_axis, fprs = _build_fraction_axis(curves, "False positive rate")
    layout = build_layout(x_axis, build_unit_axis("True positive rate"))
    return _build_curve_chart(curves, "roc", "ROC curve", [build_reference_line("random", fprs, fprs)], layout)


def build_precision_recall_chart(curves: SegmentCurves) -> Chart:
    random_line = build_reference_line("random", [0, 1], [curves.base_rate] * 2)
    x_axis = build_axis("Recall", is_percent=True, range=[0, 1])
    layout = build_layout(x_axis, _build_precision_axis(curves, "Precision"))
    return _build_curve_chart(curves, "precision_recall", "Precision and recall", [random_line], layout)


def build_lift_chart(curves: SegmentCurves) -> Chart:
    x_axis, depths = _build_fraction_axis(curves, DEPTH_AXIS_TITLE)
    # The lift of the first few rows has a high variance, so it does not set the range of the y axis.
    stable_lifts = curves.points["lift"][curves.points["depth"] >= depths[1] / 4].fillna(1).to_numpy()
    layout = build_layout(x_axis, build_axis("Lift", range=[0, 1.15 * stable_lifts.max(initial=1)]))
    random_line = build_reference_line("random", depths, np.ones_like(depths))
    return _build_curve_chart(curves, "lift", "Lift", [random_line], layout)


def build_gains_chart(curves: SegmentCurves) -> Chart:
    x_axis, depths = _build_fraction_axis(curves, DEPTH_AXIS_TITLE)
    reference_lines = [
        build_reference_line("random", depths, depths),
        build_reference_line("perfect", depths, np.minimum(compute_ratio(depths, curves.base_rate), 1), "solid"),
    ]
    layout = build_layout(x_axis, build_unit_axis("Positives captured"))
    return _build_curve_chart(curves, "gains", "Gains: positives captured", reference_lines, layout)


def build_amounts_chart(curves: SegmentCurves) -> Chart:
    if not curves.evaluation.has_amounts:
        raise SparkEvalError("This result has no amounts. Evaluate with amount= (--amount).")
    x_axis, depths = _build_fraction_axis(curves, DEPTH_AXIS_TITLE)
    layout = build_layout(x_axis, build_axis("Amount captured", is_percent=True))
    random_line = build_reference_line("random", depths, depths)
    return _build_curve_chart(curves, "amounts", "Gains: amount captured", [random_line], layout)


def build_precision_gains_chart(curves: SegmentCurves) -> Chart:
    x_axis, depths = _build_fraction_axis(curves, DEPTH_AXIS_TITLE)
    reference_lines = [
        build_reference_line("random", depths, np.full_like(depths, curves.base_rate)),
        build_reference_line("perfect", depths, np.minimum(compute_ratio(curves.base_rate, depths), 1), "solid"),
    ]
    layout = build_layout(x_axis, _build_precision_axis(curves, "Precision (PV+)"))
    return _build_curve_chart(curves, "precision_gains", "Gains: precision by depth", reference_lines, layout)


def build_ks_chart(curves: SegmentCurves) -> Chart:
    """Plot TPR − FPR against depth, with a vertical line at each model's KS statistic."""
    model_traces, peak_lines = _build_model_traces(curves, "ks"), []
    for trace in model_traces:
        peak_index = int(np.argmax([abs(gap or 0) for gap in trace["y"]]))
        peak_line = build_reference_line("", [trace["x"][peak_index]] * 2, [0, trace["y"][peak_index] or 0])
        peak_lines.append(peak_line | {"showlegend": False, "line": trace["line"] | {"width": 1, "dash": "dot"}})
    x_axis = build_axis(DEPTH_AXIS_TITLE, is_percent=True, range=[0, 1])
    layout = build_layout(x_axis, build_axis("TPR − FPR", rangemode="tozero"))
    return Chart("ks", "KS: the gap between the classes", curves.scope, [*model_traces, *peak_lines], layout)


def build_calibration_chart(curves: SegmentCurves) -> Chart:
    return build_reliability_chart(
        calibration(curves.evaluation),
        curves.models,
        curves.segment,
        title="Calibration",
        axis_titles=("Predicted rate", "Observed rate"),
        is_log=curves.has_rare_events,
    )


def build_distribution_chart(curves: SegmentCurves) -> Chart:
    """Plot a score histogram per class. The models share one panel only if all their scores are probabilities."""
    bins, evaluation = curves.bins, curves.evaluation
    models = evaluation.group_models[evaluation.in_memory_group_indices]
    has_shared_axis = bool(has_probability_scores(bins).all())
    edges, is_log = _choose_score_edges(curves, has_shared_axis)
    best_first_edges = np.where(bins.sign[:, None] < 0, edges[:, 1:-1], edges[:, -2:0:-1])
    cuts = find_score_cuts(bins, np.hstack([best_first_edges, -np.inf * bins.sign[:, None]]))
    classes = [("negatives", bins.neg, bins.negatives, "dot"), ("positives", bins.pos, bins.positives, "solid")]
    if not evaluation.has_labels:
        classes = [("all rows", bins.neg, bins.negatives, "solid")]

    model_labels = dict(zip(curves.models, format_labels(curves.models, 26), strict=True))
    traces = []
    for class_name, bin_weights, class_weights, dash in classes:
        band_fractions = compute_ratio(cuts.sum_per_band(bin_weights), class_weights[:, None])
        for index, model in enumerate(models):
            fractions = band_fractions[index][:: -int(bins.sign[index])]  # by ascending score
            axis_suffix = "" if has_shared_axis or index == 0 else str(index + 1)
            trace = build_model_trace(curves.models, model)
            trace["line"] |= {"dash": dash, "shape": "hv"}
            trace |= {
                "name": f"{model_labels[model]}: {class_name}",
                "x": edges[index].tolist(),
                "y": to_rounded_list([*fractions, fractions[-1]]),
                "xaxis": f"x{axis_suffix}",
                "yaxis": f"y{axis_suffix}",
            }
            if len(models) > 1:  # the dash encodes the class here, so markers must encode the model
                trace |= {"mode": "lines+markers", "marker": trace["marker"] | {"maxdisplayed": 6}}
            traces.append(trace)
    layout = _build_distribution_layout(1 if has_shared_axis else len(models), is_log)
    return Chart("distribution", "Scores by class", curves.scope, traces, layout)


def _choose_score_edges(curves: SegmentCurves, has_shared_axis: bool) -> tuple[Array, bool]:
    """Return ascending histogram edges of shape (models, bands + 1), and whether they are spaced logarithmically.

    The range omits outliers, and the first and the last band absorb them.
    """
    bins = curves.bins
    depths = np.array([0.002 * (curves.base_rate or 1), 0.5, 0.998])
    top_bins, median_bins, bottom_bins = find_depth_cuts(bins, depths).bin_indices.T
    score_ranges = np.column_stack([bins.hi[top_bins], bins.lo[bottom_bins]]) * bins.sign[:, None]
    score_ranges = np.sort(np.nan_to_num(score_ranges, posinf=1e15, neginf=-1e15))
    if has_shared_axis:
        score_ranges = np.tile([score_ranges.min(), score_ranges.max()], (len(bins), 1))
    is_log = bool(has_shared_axis and score_ranges.min() > 0 and bins.lo[median_bins].max() < 0.05)
    min_scores, max_scores = score_ranges.T
    max_scores = max_scores + (min_scores == max_scores)  # a constant score gets a range of width 1
    make_edges = np.geomspace if is_log else np.linspace
    return make_edges(min_scores, max_scores, DISTRIBUTION_BAND_COUNT + 1, axis=1), is_log


def _build_distribution_layout(panel_count: int, is_log: bool) -> Layout:
    if panel_count == 1:
        y_axis = build_axis("Share of the class", is_percent=True, rangemode="tozero")
        return build_layout(build_axis("Score", is_log=is_log), y_axis)
    x_axis, y_axis = build_axis(""), build_axis("", is_percent=True)
    grid = {"rows": panel_count, "columns": 1, "pattern": "independent", "ygap": 0.3}
    layout = build_layout(x_axis, y_axis, grid=grid, height=120 + 110 * panel_count)
    for panel_number in range(2, panel_count + 1):
        layout |= {f"xaxis{panel_number}": x_axis, f"yaxis{panel_number}": y_axis}
    return layout


def _build_curve_chart(
    curves: SegmentCurves, name: str, title: str, reference_lines: Sequence[Trace], layout: Layout
) -> Chart:
    return Chart(name, title, curves.scope, [*_build_model_traces(curves, name), *reference_lines], layout)


def _build_model_traces(curves: SegmentCurves, chart_name: str) -> list[Trace]:
    x_column, y_column = CURVE_AXES[chart_name]
    return [
        build_model_trace(curves.models, model)
        | {
            "x": to_rounded_list(rows[x_column]),
            "y": to_rounded_list(rows[y_column]),
            "customdata": to_rounded_list(rows["threshold"]),
            "hovertemplate": "%{x:.3p}, %{y:.4g}<br>threshold %{customdata}",
        }
        for model, rows in curves.points.groupby("model", sort=False)
    ]


def _build_fraction_axis(curves: SegmentCurves, title: str) -> tuple[Axis, Array]:
    """Return an axis up to 100%, logarithmic for rare events, and coordinates along it for reference lines."""
    if curves.has_rare_events:
        min_exponent = np.floor(np.log10(curves.base_rate)) - 1
        axis = build_axis(title, is_percent=True, is_log=True, range=[min_exponent, 0])
        coordinates = np.logspace(min_exponent, 0, 101)
    else:
        axis = build_axis(title, is_percent=True, range=[0, 1])
        coordinates = np.linspace(0, 1, 101)
    # A perfect model's curve has a corner at the base rate.
    return axis, np.sort([*coordinates, curves.base_rate])


def _build_precision_axis(curves: SegmentCurves, title: str) -> Axis:
    return build_axis(title, is_percent=True, is_log=True) if curves.has_rare_events else build_unit_axis(title)


#: The builder of each chart, in the report's order.
CHART_BUILDERS: Mapping[str, Callable[[SegmentCurves], Chart]] = {
    "roc": build_roc_chart,
    "precision_recall": build_precision_recall_chart,
    "lift": build_lift_chart,
    "gains": build_gains_chart,
    "amounts": build_amounts_chart,
    "precision_gains": build_precision_gains_chart,
    "ks": build_ks_chart,
    "calibration": build_calibration_chart,
    "distribution": build_distribution_chart,
}
