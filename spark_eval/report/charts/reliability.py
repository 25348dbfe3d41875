"""The reliability diagram: observed against predicted rates."""

from collections.abc import Sequence

import pandas as pd

from spark_eval.report.charts.style import (
    Chart,
    build_axis,
    build_error_bars,
    build_layout,
    build_model_trace,
    build_reference_line,
    format_scope,
    to_rounded_list,
)

_NO_PROBABILITIES_ANNOTATION = {
    "text": "These scores are not probabilities.",
    "showarrow": False,
    "xref": "paper",
    "yref": "paper",
    "y": 0.9,
}


def build_reliability_chart(
    table: pd.DataFrame,
    models: Sequence[str],
    segment: str,
    *,
    title: str,
    axis_titles: tuple[str, str],
    is_log: bool = False,
) -> Chart:
    """Plot the bands of a calibration `table` for `models` in `segment`. The last trace is the diagonal."""
    table = table[table["model"].isin(models) & (table["segment"] == segment)].dropna(subset="predicted")
    traces = [
        build_model_trace(models, model)
        | build_error_bars("y", rows["observed"], rows["ci_low"], rows["ci_high"])
        | {"x": to_rounded_list(rows["predicted"]), "mode": "lines+markers"}
        for model, rows in table.groupby("model", sort=False)
    ]
    rates = table[["predicted", "observed"]].to_numpy()
    rate_range = [rates[rates > 0].min(initial=1) if is_log else 0, rates.max(initial=0) or 1]
    diagonal = build_reference_line("calibrated", rate_range, rate_range)
    x_axis, y_axis = (build_axis(axis_title, is_percent=True, is_log=is_log) for axis_title in axis_titles)
    layout = build_layout(x_axis, y_axis, annotations=[] if traces else [_NO_PROBABILITIES_ANNOTATION])
    return Chart("calibration", title, format_scope(models, segment), [*traces, diagonal], layout)
