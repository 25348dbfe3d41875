"""The charts of a ranking result."""

from spark_eval.analysis.result_state import ResultState
from spark_eval.core.validation import validate_choice
from spark_eval.report.charts.style import (
    MAX_CHART_MODELS,
    Chart,
    Layout,
    build_axis,
    build_category_axis,
    build_layout,
    build_metric_points,
    build_model_trace,
    format_scope,
)
from spark_eval.tasks.ranking.ranking_metrics import METRICS
from spark_eval.tasks.ranking.settings import RankingSettings


def build_at_k_layout(settings: RankingSettings, metric: str) -> Layout:
    """Return a layout whose x coordinate is an index into `settings.k`."""
    return build_layout(build_category_axis("k", settings.k), build_axis(METRICS[metric].title, rangemode="tozero"))


def build_at_k_chart(result: ResultState, metric: str | None, segment: str) -> Chart:
    """Plot `metric` against k with its confidence interval, with one trace per model."""
    metric = validate_choice(metric, "metric", METRICS)
    settings = RankingSettings.require_instance(result.settings)
    models = settings.models[:MAX_CHART_MODELS]
    result.evaluation.find_segment_groups(segment)  # raises for an unknown segment
    table = result.metrics[(result.metrics["segment"] == segment) & result.metrics["model"].isin(models)]
    traces = [
        build_model_trace(models, model)
        | build_metric_points("y", rows, metric)
        | {"x": list(range(len(rows))), "mode": "lines+markers"}
        for model, rows in table.groupby("model", sort=False)
    ]
    layout = build_at_k_layout(settings, metric) | {"height": 280}
    return Chart(metric, f"{METRICS[metric].title} at k", format_scope(models, segment), traces, layout)
