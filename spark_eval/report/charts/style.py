"""Building blocks of all charts: colors, traces, axes, layouts and escaped labels."""

import html
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_eval.core.group_tables import TOTAL_SEGMENT

# The colorblind-safe Okabe-Ito palette. Dashes, symbols and hatches encode the series index redundantly.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("solid", "dash", "dashdot", "longdash", "dot", "longdashdot", "solid")
HATCHES = ("", "/", ".", "x", "\\", "-", "+")
GRAY = "#6b7480"
DIAMOND_MARKER = {"color": "#1c2530", "size": 11, "symbol": "diamond"}
MAX_CHART_MODELS = len(COLORS)
MAX_CHART_ROWS = 15  # a row layout with more rows does not fit on a printed page

Trace = dict[str, Any]
Axis = dict[str, Any]
Layout = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    """A Plotly specification with its caption. The fields are keys of the JSON that the page's scripts read.

    Attributes:
        name: The base of the chart's element id and of its image's file name.
        title: The caption, as plain text.
        scope: The models and the segment that the chart covers, as plain text.
        data: The Plotly traces.
        layout: The Plotly layout.
    """

    name: str
    title: str
    scope: str
    data: list[Trace]
    layout: Layout


def escape_plotly_text(text: object) -> str:
    """Escape the characters that Plotly interprets as HTML, LaTeX or a template."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%", "&#37;")


def truncate_names(names: Iterable[object], max_length: int = 40) -> list[str]:
    """Truncate `names` to `max_length` characters, keeping the part that distinguishes each from the others.

    Names that still collide get a numeric suffix, which may exceed `max_length`.
    """
    texts = [" ".join(str(name).splitlines()) for name in names]
    sorted_texts = sorted(set(texts))
    truncated_by_text: dict[str, str] = {}
    for index, text in enumerate(sorted_texts):
        neighbors = (*sorted_texts[max(index - 1, 0) : index], *sorted_texts[index + 1 : index + 2])
        common_prefixes = (os.path.commonprefix([text, neighbor]) for neighbor in neighbors)  # noqa: RUF071
        truncated = _truncate_text(text, max(map(len, common_prefixes), default=0), max_length)
        is_duplicate = truncated in truncated_by_text.values()
        truncated_by_text[text] = f"{truncated} [{index + 1}]" if is_duplicate else truncated
    return [truncated_by_text[text] for text in texts]


def _truncate_text(text: str, common_prefix_length: int, max_length: int) -> str:
    """Truncate `text` at the end, after eliding the middle of a common prefix that would fill `max_length`."""
    if len(text) > max_length and common_prefix_length > max_length - 6:
        head_length = max_length // 4
        tail_start = min(common_prefix_length - head_length, len(text) - (max_length - head_length - 1))
        text = f"{text[:head_length]}…{text[tail_start:]}"
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def format_labels(names: Iterable[object], max_length: int = 40) -> list[str]:
    """Truncate and escape user-supplied `names` for a legend or an axis."""
    return [escape_plotly_text(name) for name in truncate_names(names, max_length)]


def format_scope(models: Sequence[str], segment: str = TOTAL_SEGMENT) -> str:
    """Return the subtitle that names `models` and `segment`."""
    names = truncate_names(models) if len(models) > 1 else models
    return f"{', '.join(names)} · {'all rows' if segment == TOTAL_SEGMENT else segment}"


def to_rounded_list(values: Any, digits: int = 6) -> list[float | None]:
    """Round `values` to `digits` significant digits. NaN and infinity become None, which JSON can hold."""
    return [float(f"{value:.{digits}g}") if np.isfinite(value) else None for value in np.asarray(values, dtype=float)]


def build_line_trace(label: str, series_index: int) -> Trace:
    """Return a line trace without data, styled for `series_index`. `label` must be escaped already."""
    color = COLORS[series_index % len(COLORS)]
    dash = DASHES[(series_index + series_index // len(COLORS)) % len(DASHES)]
    return {
        "name": label,
        "mode": "lines",
        "line": {"color": color, "dash": dash, "width": 2},
        "marker": {"color": color, "size": 7, "symbol": series_index},
    }


def build_model_trace(models: Sequence[str], model: str) -> Trace:
    """Return a line trace without data, in the style that `model` has in every chart of `models`."""
    model_index = list(models).index(model)
    return build_line_trace(format_labels(models)[model_index], model_index)


def build_bar_trace(label: str, series_index: int) -> Trace:
    """Return a bar trace without data, styled for `series_index`. `label` must be escaped already."""
    hatch = HATCHES[series_index % len(HATCHES)]
    pattern = {"shape": hatch, "fillmode": "overlay", "fgcolor": "#fff", "fgopacity": 0.7}
    return {"type": "bar", "name": label, "marker": {"color": COLORS[series_index % len(COLORS)], "pattern": pattern}}


def build_reference_line(label: str, x: Any, y: Any, dash: str = "dot") -> Trace:
    """Return a thin gray line, such as the diagonal of a random model."""
    return {
        "x": to_rounded_list(x),
        "y": to_rounded_list(y),
        "name": label,
        "mode": "lines",
        "hoverinfo": "skip",
        "line": {"color": GRAY, "width": 1, "dash": dash},
    }


def build_error_bars(axis_name: str, values: Any, low: Any, high: Any) -> Trace:
    """Return the trace entries for `values` on the axis "x" or "y", with error bars from `low` to `high`."""
    error_bars = {
        "type": "data",
        "array": to_rounded_list(high - values),
        "arrayminus": to_rounded_list(values - low),
        "thickness": 1,
        "width": 0,
    }
    return {axis_name: to_rounded_list(values), f"error_{axis_name}": error_bars}


def build_metric_points(axis_name: str, rows: pd.DataFrame, metric: str) -> Trace:
    """Return the trace entries for the column `metric`, with error bars if `rows` has its confidence interval."""
    if f"{metric}_ci_low" not in rows:
        return {axis_name: to_rounded_list(rows[metric])}
    return build_error_bars(axis_name, rows[metric], rows[f"{metric}_ci_low"], rows[f"{metric}_ci_high"])


def build_axis(title: str, *, is_percent: bool = False, is_log: bool = False, **options: Any) -> Axis:
    """Return a numeric axis. `options` are Plotly axis attributes, and override the defaults."""
    axis = {
        "title": {"text": f"{title} (log scale)" if is_log else title, "standoff": 8},
        "gridcolor": "#e8ebef",
        "zeroline": False,
        "automargin": True,
        "linecolor": "#c4cad1",
    }
    if is_log:
        axis |= {"type": "log", "dtick": 1, "exponentformat": "none"}
    if is_percent:
        axis["tickformat"] = ".3~p"
    return axis | options


def build_unit_axis(title: str) -> Axis:
    """Return an axis from 0% to 100%, with a margin that keeps a line at 100% visible."""
    return build_axis(title, is_percent=True, range=[0, 1.02])


def build_category_axis(title: str, names: Sequence[object], max_length: int = 18, **options: Any) -> Axis:
    """Return an axis that labels the coordinate i with `names[i]`."""
    ticks = {"tickvals": list(range(len(names))), "ticktext": format_labels(names, max_length), "showgrid": False}
    return build_axis(title, range=[-0.5, len(names) - 0.5]) | ticks | options


def build_layout(x_axis: Axis, y_axis: Axis, **options: Any) -> Layout:
    """Return the default layout. `options` are Plotly layout attributes, and override the defaults."""
    legend = {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom", "traceorder": "normal"}
    return {
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#1c2530"},
        "xaxis": x_axis,
        "yaxis": y_axis,
        "height": 340,
        "margin": {"l": 56, "r": 24, "t": 12, "b": 48},
        "showlegend": True,
        "legend": legend,
        "hovermode": "closest",
    } | options


def build_row_layout(x_axis: Axis, names: Sequence[object], row_height: int = 40, **options: Any) -> Layout:
    """Return a layout whose y coordinate i is the i-th row from the top, labelled `names[i]`.

    The labels are annotations above the rows instead of tick labels, so a narrow screen plots at its full width.
    """
    anchor = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "showarrow": False, "align": "left"}
    annotations = [
        anchor | {"y": index - 0.22, "text": text, "borderpad": 0}
        for index, text in enumerate(format_labels(names, 46))
    ]
    separators = {"tickvals": [index + 0.36 for index in range(len(names))], "showticklabels": False, "showline": False}
    y_axis = build_axis("", range=[len(names) - 0.6, -0.7], fixedrange=True) | separators
    size = {"height": 100 + row_height * len(names), "margin": {"l": 18, "r": 24, "t": 6, "b": 48}}
    return build_layout(x_axis, y_axis, annotations=annotations, bargap=0.58, **size | options)
