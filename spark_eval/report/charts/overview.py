"""Charts of a task's primary metric, by segment and by period."""

import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.core.periods import parse_period
from spark_eval.report.charts.style import (
    MAX_CHART_MODELS,
    MAX_CHART_ROWS,
    Chart,
    build_axis,
    build_layout,
    build_metric_points,
    build_model_trace,
    build_row_layout,
    escape_plotly_text,
    format_scope,
    to_rounded_list,
)

MAX_PERIOD_TICKS = 6
MAX_PERIOD_MARKERS = 99


def build_segments_chart(result: ResultState) -> Chart:
    """Plot the primary metric of the `MAX_CHART_ROWS` segments in which some model does worst."""
    report, models = result.task.report, result.settings.models[:MAX_CHART_MODELS]
    metric = report.get_primary_metric(result)
    metrics = report.select_primary_rows(result.metrics).dropna(subset=metric.name)
    metrics = metrics[metrics["model"].isin(models) & (metrics["segment"] != TOTAL_SEGMENT)]
    if not len(metrics):
        raise SparkEvalError(f"No segment has a value of {metric.name}. Evaluate with by= (--by).")

    oriented_values = metrics[metric.name] * metric.sign
    worst_segments = oriented_values.groupby(metrics["segment"]).min().nsmallest(MAX_CHART_ROWS).index
    traces = []
    for model, rows in metrics[metrics["segment"].isin(worst_segments)].groupby("model", sort=False):
        model_offset = 0.5 * ((models.index(model) + 0.5) / len(models) - 0.44)
        points = {
            "y": to_rounded_list(worst_segments.get_indexer(rows["segment"]) + model_offset),
            "mode": "markers",
            "hovertext": [escape_plotly_text(segment) for segment in rows["segment"]],
            "hovertemplate": "%{hovertext}: %{x:.4f}",
        }
        traces.append(build_model_trace(models, model) | build_metric_points("x", rows, metric.name) | points)

    plotted_count, segment_count = len(worst_segments), metrics["segment"].nunique()
    coverage = "all segments" if plotted_count == segment_count else f"{plotted_count} of {segment_count:,} segments"
    layout = build_row_layout(build_axis(metric.title), worst_segments, row_height=38 + min(3 * len(models), 12))
    title = f"{metric.title} by segment, {metric.worst_extreme} first"
    return Chart("segments", title, format_scope(models, coverage), traces, layout)


def build_trend_chart(result: ResultState, history: pd.DataFrame) -> Chart:
    """Plot the totals' primary metric in `history`. The x coordinate is the number of periods since the first."""
    report, models = result.task.report, result.settings.models[:MAX_CHART_MODELS]
    metric = report.get_primary_metric(result)
    history = history[(history["segment"] == TOTAL_SEGMENT) & history["model"].isin(models)]
    history = report.select_primary_rows(history)
    periods = [parse_period(value) for value in history.get("period", history["date"])]
    first_period = min(periods)
    offsets = [period.count_periods_since(first_period) for period in periods]
    history = history.assign(period_offset=offsets, period=list(map(str, periods)))

    traces = []
    for model, rows in history.sort_values("period_offset", kind="stable").groupby("model", sort=False):
        points = {
            "x": rows["period_offset"].tolist(),
            "mode": "lines+markers" if len(rows) <= MAX_PERIOD_MARKERS else "lines",
            "hovertext": rows["period"].tolist(),
            "hovertemplate": "%{hovertext}: %{y:.4f}",
        }
        traces.append(build_model_trace(models, model) | build_metric_points("y", rows, metric.name) | points)

    # Counting down guarantees a tick at the latest period.
    tick_offsets = sorted(range(max(offsets), -1, -(max(offsets) // MAX_PERIOD_TICKS + 1)))
    x_axis = build_axis(
        "Hour (UTC)" if first_period.unit == "hour" else first_period.unit.capitalize(),
        tickvals=tick_offsets,
        ticktext=[str(first_period.add_periods(offset)) for offset in tick_offsets],
    )
    layout = build_layout(x_axis, build_axis(metric.title))
    return Chart("trend", f"{metric.title} by {first_period.unit}", format_scope(models), traces, layout)
