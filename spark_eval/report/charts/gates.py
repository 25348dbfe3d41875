"""The bullet chart of gate verdicts: each value against its red and amber limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_eval.analysis.result_state import sort_by_severity
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.report.charts.style import (
    DIAMOND_MARKER,
    Chart,
    Trace,
    build_axis,
    build_row_layout,
    format_labels,
    to_rounded_list,
)
from spark_eval.report.formatting import format_cell

MAX_VERDICTS = 10
_LIMIT_COLUMNS = ["min", "warn_min", "warn_max", "max"]
# The color and the hatch of each zone.
_ZONE_STYLES = {"red": ("#eaa789", "x"), "amber": ("#f6dc9a", "/"), "green": ("#bfe3d6", "")}


@dataclass(frozen=True)
class _VerdictScale:
    """A verdict's non-empty zones as (name, start, end) and its value, rescaled to [0, 1]."""

    zones: list[tuple[str, float, float]]
    value: float


def build_gates_chart(verdicts: pd.DataFrame) -> Chart:
    """Plot the most severe `verdicts`, each on a scale of its own. A value outside its scale is clipped."""
    verdicts = sort_by_severity(verdicts)
    plotted = verdicts[verdicts["status"] != "skipped"].head(MAX_VERDICTS).reset_index(drop=True)
    scales = [_compute_scale(verdict) for _, verdict in plotted.iterrows()]
    value_trace = {
        "mode": "markers",
        "name": "value",
        "marker": DIAMOND_MARKER,
        "x": to_rounded_list([scale.value for scale in scales]),
        "y": list(plotted.index),
        "hoverinfo": "skip",
    }
    traces = [*(_build_zone_trace(zone_name, scales) for zone_name in _ZONE_STYLES), value_trace]

    x_axis = build_axis("", range=[0, 1], visible=False)
    layout = build_row_layout(x_axis, plotted["status"], row_height=72, barmode="overlay")
    layout["yaxis"]["showgrid"] = False
    for annotation, text in zip(layout["annotations"], _format_verdict_labels(plotted), strict=True):
        annotation |= {"text": text, "y": annotation["y"] + 0.11}
    for row_index, scale in enumerate(scales):
        layout["annotations"] += _build_limit_annotations(plotted.iloc[row_index], scale, row_index)

    is_complete = len(plotted) == len(verdicts)
    scope = "every verdict" if is_complete else f"the worst {len(plotted)} of {len(verdicts):,} verdicts"
    return Chart("gates", "Each value against its limits", scope, traces, layout)


def _compute_scale(verdict: pd.Series) -> _VerdictScale:
    """Choose a scale whose middle third spans the limits, or a single limit and the value."""
    limits = verdict[_LIMIT_COLUMNS].to_numpy(float)
    anchors = np.unique(limits[np.isfinite(limits)])
    if len(anchors) < 2:
        anchors = np.array([value for value in (*anchors, verdict["compared"]) if np.isfinite(value)] or [0.0])
    margin = np.ptp(anchors) or abs(anchors[0]) or 1
    origin, width = anchors.min() - margin, np.ptp(anchors) + 2 * margin

    # A missing limit is NaN, which fmax and fmin ignore, so its zone is empty.
    red_low, amber_low, amber_high, red_high = (limits - origin) / width
    red_low, red_high = np.fmax(red_low, 0), np.fmin(red_high, 1)
    boundaries = [0, red_low, np.fmax(amber_low, red_low), np.fmin(amber_high, red_high), red_high, 1]
    outer_zone = "amber" if verdict["level"] == "warn" else "red"
    zones = zip((outer_zone, "amber", "green", "amber", outer_zone), boundaries, boundaries[1:], strict=False)
    value = float(np.clip((verdict["compared"] - origin) / width, 0.02, 0.98))
    return _VerdictScale([(name, start, end) for name, start, end in zones if end > start], value)


def _build_zone_trace(zone_name: str, scales: list[_VerdictScale]) -> Trace:
    spans = [
        (row_index, start, end)
        for row_index, scale in enumerate(scales)
        for name, start, end in scale.zones
        if name == zone_name
    ]
    row_indices, starts, ends = np.array(spans).reshape(-1, 3).T
    color, hatch = _ZONE_STYLES[zone_name]
    return {
        "type": "bar",
        "orientation": "h",
        "width": 0.2,
        "hoverinfo": "skip",
        "marker": {"color": color, "pattern": {"shape": hatch, "fillmode": "overlay", "fgopacity": 0.25}},
        "name": zone_name,
        "y": to_rounded_list(row_indices),
        "base": to_rounded_list(starts),
        "x": to_rounded_list(ends - starts),
    }


def _build_limit_annotations(verdict: pd.Series, scale: _VerdictScale, row_index: int) -> list[dict[str, Any]]:
    """Label each boundary between two zones with its limit."""
    boundaries = sorted({end for _, _, end in scale.zones} - {1})
    limits = sorted(set(verdict[_LIMIT_COLUMNS].dropna()))
    style = {"y": row_index + 0.1, "yanchor": "top", "showarrow": False, "borderpad": 0, "font": {"size": 10}}
    return [style | {"x": boundary, "text": f"{limit:g}"} for boundary, limit in zip(boundaries, limits, strict=False)]


def _format_verdict_labels(verdicts: pd.DataFrame) -> list[str]:
    """Return two lines per verdict: its status, metric and value, and then its model, segment and table row."""
    keys = verdicts[["segment", "row"]].replace(TOTAL_SEGMENT, None)
    locations = format_labels((", ".join(row.dropna()) or "all rows" for _, row in keys.iterrows()), 26)
    metrics, models = format_labels(verdicts["metric"], 26), format_labels(verdicts["model"], 22)
    return [
        f"<b>{verdict.status}</b>: {metric} {format_cell('value', verdict.compared) or 'undefined'}<br>"
        + (location if verdict.model == TOTAL_SEGMENT else f"{model} · {location}")
        for verdict, metric, model, location in zip(verdicts.itertuples(), metrics, models, locations, strict=True)
    ]
