"""The charts of a multiclass result."""

import numpy as np

from spark_eval.analysis.curves import compute_curve_columns
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.arrays import Array, compute_ratio
from spark_eval.core.errors import SparkEvalError
from spark_eval.report.charts.reliability import build_reliability_chart
from spark_eval.report.charts.style import (
    MAX_CHART_MODELS,
    Chart,
    build_category_axis,
    build_layout,
    build_line_trace,
    build_reference_line,
    build_unit_axis,
    escape_plotly_text,
    format_labels,
    format_scope,
    to_rounded_list,
)
from spark_eval.report.formatting import format_cell
from spark_eval.tasks.binary.charts import CURVE_AXES
from spark_eval.tasks.multiclass import class_tables
from spark_eval.tasks.multiclass.class_evaluation import map_binary_groups
from spark_eval.tasks.multiclass.settings import MulticlassSettings

MAX_HEATMAP_CLASSES = 24
MAX_ANNOTATED_CLASSES = 8  # a larger heat map has no numbers in its cells
MAX_CURVE_CLASSES = 10
CURVE_POINT_COUNT = 200
#: The titles of the chart, of the x axis and of the y axis, by chart name.
CURVE_TITLES = {
    "roc": ("ROC curve of each class", "False positive rate", "True positive rate"),
    "precision_recall": ("Precision and recall of each class", "Recall", "Precision"),
}


def select_largest_classes(class_sizes: Array, max_count: int) -> Array:
    """Return the indices of the `max_count` largest `class_sizes`, in ascending order of index."""
    return np.sort(np.argsort(-class_sizes, kind="stable")[:max_count])


def build_confusion_chart(evaluation: Evaluation, model: str, segment: str) -> Chart:
    """Plot the row-normalized confusion matrix as a heat map."""
    names, weights = _build_truncated_matrix(evaluation, model, segment)
    fractions = compute_ratio(weights, weights.sum(axis=1, keepdims=True))
    unit = "weight" if evaluation.settings.is_weighted else "rows"
    escaped_names = [escape_plotly_text(name) for name in names]
    hover_texts = [
        [
            f"{actual} as {predicted}: {format_cell('weight', weight)} {unit}"
            for predicted, weight in zip(escaped_names, row, strict=True)
        ]
        for actual, row in zip(escaped_names, weights, strict=True)
    ]
    trace = {
        "type": "heatmap",
        "z": [to_rounded_list(row, 4) for row in fractions],
        "hovertext": hover_texts,
        "hovertemplate": "%{hovertext} (%{z:.1%})<extra></extra>",
        "texttemplate": "%{z:.0%}" if len(names) <= MAX_ANNOTATED_CLASSES else "",
        "colorscale": [[0, "#ffffff"], [1, "#00507d"]],
        "zmin": 0,
        "zmax": 1,
        "xgap": 1,
        "ygap": 1,
        "colorbar": {"thickness": 10, "tickformat": ".0%"},
    }
    x_axis = build_category_axis("Predicted class", names, 14)
    y_axis = build_category_axis("Actual class", names, 14, range=[len(names) - 0.5, -0.5])
    layout = build_layout(x_axis, y_axis, showlegend=False, height=max(340, 150 + 15 * len(names)))
    title = f"Confusion: shares of each actual class's {unit}"
    return Chart("confusion", title, format_scope([model], segment), [trace], layout)


def _build_truncated_matrix(evaluation: Evaluation, model: str, segment: str) -> tuple[list[object], Array]:
    """Return the class names and the confusion matrix, with all but the `MAX_HEATMAP_CLASSES` largest merged."""
    classes = MulticlassSettings.require_instance(evaluation.settings).classes
    cells = class_tables.select_confusion_cells(evaluation, model, segment)
    class_weights = np.bincount(cells["actual"], cells["weight"], len(classes))
    class_indices = select_largest_classes(class_weights, MAX_HEATMAP_CLASSES)
    names: list[object] = [classes[index] for index in class_indices]
    if len(classes) > len(class_indices):
        names.append(f"{len(classes) - len(class_indices):,} others")
    matrix_indices = np.full(len(classes), len(class_indices))
    matrix_indices[class_indices] = np.arange(len(class_indices))
    weights = np.zeros((len(names), len(names)))
    np.add.at(weights, (matrix_indices[cells["actual"]], matrix_indices[cells["predicted"]]), cells["weight"])
    return names, weights


def build_class_curves_chart(evaluation: Evaluation, chart_name: str, model: str, segment: str) -> Chart:
    """Plot the one-vs-rest curve `chart_name`, a key of `CURVE_TITLES`, for the largest classes."""
    binarized = evaluation.by_class
    if binarized is None:
        raise SparkEvalError('This result has no curves. Evaluate with score=, and without aucs="none".')
    parent_group_indices, class_indices, negative_class_indices = map_binary_groups(evaluation)
    class_sizes = binarized.metrics["positives"]
    is_one_vs_rest = (class_indices >= 0) & (negative_class_indices < 0)
    is_in_group = parent_group_indices == evaluation.get_group_index(model, segment)
    group_indices = np.flatnonzero(is_in_group & is_one_vs_rest & (class_sizes > 0))
    group_indices = group_indices[np.argsort(class_indices[group_indices])]
    plotted_indices = group_indices[select_largest_classes(class_sizes[group_indices], MAX_CURVE_CLASSES)]

    classes = MulticlassSettings.require_instance(evaluation.settings).classes
    labels = format_labels(classes[index] for index in class_indices[plotted_indices])
    points = compute_curve_columns(binarized.collect_groups(plotted_indices), CURVE_POINT_COUNT)
    traces = []
    for series_index, group_index in enumerate(plotted_indices):
        row_mask = points["group"] == group_index
        x, y = (to_rounded_list(points[column][row_mask], 4) for column in CURVE_AXES[chart_name])
        traces.append(build_line_trace(labels[series_index], series_index) | {"x": x, "y": y})
    if chart_name == "roc":
        traces.append(build_reference_line("random", [0, 1], [0, 1]))

    scope = format_scope([model], segment)
    if len(plotted_indices) < len(group_indices):
        scope += f" · the {len(plotted_indices)} largest classes"
    title, x_title, y_title = CURVE_TITLES[chart_name]
    layout = build_layout(build_unit_axis(x_title), build_unit_axis(y_title), height=380)
    return Chart(chart_name, title, scope, traces, layout)


def build_calibration_chart(evaluation: Evaluation, segment: str) -> Chart:
    """Plot the top-label calibration: the accuracy against the confidence in the predicted class."""
    evaluation.find_segment_groups(segment)  # raises for an unknown segment
    return build_reliability_chart(
        class_tables.calibration(evaluation),
        evaluation.settings.models[:MAX_CHART_MODELS],
        segment,
        title="Calibration of the predicted class",
        axis_titles=("Confidence", "Share that is right"),
    )
