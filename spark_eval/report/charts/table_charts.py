"""Charts that need only a table of `analysis/`, which a result of any task can hold in `analyses`."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pandas as pd

from spark_eval.analysis.attribution import select_leading_breakdown
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.report.charts.style import (
    COLORS,
    DIAMOND_MARKER,
    GRAY,
    MAX_CHART_MODELS,
    MAX_CHART_ROWS,
    Chart,
    Trace,
    build_axis,
    build_bar_trace,
    build_category_axis,
    build_error_bars,
    build_layout,
    build_line_trace,
    build_row_layout,
    format_scope,
    to_rounded_list,
)
from spark_eval.report.formatting import format_cell

TableChartBuilder = Callable[[pd.DataFrame], Iterator[Chart]]

MAX_WATERFALL_STEPS = 8
MIN_WATERFALL_REMAINDER = 5e-5  # a smaller one rounds to 0.0000
MAX_PLOTTED_FEATURES = 12
MAX_PLOTTED_BANDS = 30  # per feature: those with the largest PSI, or else information value


def _group_by_model(
    table: pd.DataFrame, *extra_columns: str, totals_only: bool = True
) -> list[tuple[tuple[str, ...], pd.DataFrame]]:
    """Return the first `MAX_CHART_MODELS` groups by model and by those of `extra_columns` that `table` has."""
    if totals_only:
        table = table[table["segment"] == TOTAL_SEGMENT]
    columns = ["model", *(name for name in extra_columns if name in table)]
    return list(table.groupby(columns, sort=False))[:MAX_CHART_MODELS]


def _build_horizontal_bars(label: str, series_index: int, **attributes: object) -> Trace:
    defaults = {
        "orientation": "h",
        "textposition": "auto",
        "hoverinfo": "skip",
        "cliponaxis": False,
        "constraintext": "none",
    }
    return build_bar_trace(label, series_index) | defaults | attributes


def _build_fraction_bars(current_fractions: pd.Series, reference_fractions: pd.Series) -> list[Trace]:
    """Return a bar trace for each of the two distributions that is not entirely null."""
    distributions = {"now": current_fractions, "reference": reference_fractions}
    defined = {label: fractions for label, fractions in distributions.items() if fractions.notna().any()}
    return [
        build_bar_trace(label, index) | {"x": list(range(len(fractions))), "y": to_rounded_list(fractions)}
        for index, (label, fractions) in enumerate(defined.items())
    ]


def iter_weak_segment_charts(table: pd.DataFrame) -> Iterator[Chart]:
    """Yield, for each model, the fraction of the log loss that fixing each weak segment would save."""
    for (model,), model_rows in _group_by_model(table, totals_only=False):
        rows = model_rows.head(MAX_CHART_ROWS).reset_index(drop=True)
        traces = []
        for index, (weakness_type, type_rows) in enumerate(rows.groupby("kind", sort=False)):
            if weakness_type == "ranking":
                label, template = "ranks worse than expected", "AUC {0.auc:.2f}, expected {0.auc_expected:.2f}"
            else:
                label, template = "level is off", "{0.positives:,.0f} positives, expected {0.positives_expected:,.0f}"
            texts = [template.format(row) for row in type_rows.itertuples()]
            x, y = to_rounded_list(type_rows["impact"]), list(type_rows.index)
            traces.append(_build_horizontal_bars(label, index, x=x, y=y, text=texts, textposition="outside"))
        x_axis = build_axis("Share of the log loss to be saved", is_percent=True, range=[0, 2.6 * rows["impact"].max()])
        layout = build_row_layout(x_axis, rows["segment"], barmode="overlay")
        scope = f"{model} · {len(rows)} of {len(model_rows)}"
        yield Chart("weak_segments", "Weak segments, worst first", scope, traces, layout)


def iter_attribution_charts(table: pd.DataFrame) -> Iterator[Chart]:
    """Yield, for each model, a waterfall from the earlier AUC to the current one, by the leading breakdown."""
    for (model,), rows in _group_by_model(select_leading_breakdown(table), totals_only=False):
        auc_before, auc_after = rows.iloc[0][["auc_before", "auc_after"]]
        if pd.isna(auc_before + auc_after):
            continue
        contributions = rows[1:].melt("segment", ["performance", "mix"]).dropna()
        contributions = contributions.loc[contributions["value"].abs().nlargest(MAX_WATERFALL_STEPS).index]
        steps = list(contributions["value"])
        step_names = list(contributions["variable"] + ": " + contributions["segment"])
        remainder = auc_after - auc_before - contributions["value"].sum()
        if abs(remainder) >= MIN_WATERFALL_REMAINDER:
            steps.append(remainder)
            step_names.append("all the rest")

        levels = auc_before + np.cumsum([0, *steps])
        margin = 0.3 * (np.ptp(levels) or 0.01)
        x_axis = build_axis("AUC", range=[levels.min() - margin, levels.max() + margin])
        row_names = [f"before: {auc_before:.4f}", *step_names, f"now: {auc_after:.4f}"]
        layout = build_row_layout(x_axis, row_names, barmode="overlay")
        traces = _build_waterfall_traces(np.array(steps), levels, auc_after)
        yield Chart("explain", "What moved the AUC", format_scope([model]), traces, layout)


def _build_waterfall_traces(steps: np.ndarray, levels: np.ndarray, final_value: float) -> list[Trace]:
    """Return the rising bars, the falling bars, the endpoints and the connectors. Step i starts at `levels[i]`."""
    traces = []
    for index, (label, sign) in enumerate((("raised it", 1), ("lowered it", -1))):
        step_indices = np.flatnonzero(np.sign(steps) == sign)
        trace = _build_horizontal_bars(
            label,
            index,
            y=to_rounded_list(step_indices + 1),
            base=to_rounded_list(levels[step_indices], 9),
            x=to_rounded_list(steps[step_indices]),
            textposition="outside",
            text=[f"{step:+.4f}" for step in steps[step_indices]],
        )
        traces.append(trace)
    endpoints = {
        "x": to_rounded_list([levels[0], final_value], 9),
        "y": [0, len(steps) + 1],
        "showlegend": False,
        "mode": "markers",
        "marker": DIAMOND_MARKER,
    }
    connectors = {
        "x": to_rounded_list(np.repeat(levels, 2), 9),
        "y": to_rounded_list(np.repeat(np.arange(len(levels) + 1), 2)[1:-1]),
        "mode": "lines",
        "line": {"color": GRAY, "width": 1},
        "showlegend": False,
        "hoverinfo": "skip",
    }
    return [*traces, endpoints, connectors]


def iter_swap_set_charts(table: pd.DataFrame) -> Iterator[Chart]:
    """Yield, for each pair of models and each request, the positive rate in the four swap sets."""
    for (model, baseline, *request), rows in _group_by_model(table, "baseline", "request"):
        names = [f"{row.set}: {format_cell('share', row.share)} of the rows" for row in rows.itertuples()]
        rates = rows["positive_rate"]
        texts = [format_cell("positive_rate", rate) for rate in rates]
        trace = _build_horizontal_bars("", 0, x=to_rounded_list(rates), y=list(range(len(rows))), text=texts)
        layout = build_row_layout(build_axis("Rate of positives", is_percent=True), names, showlegend=False)
        yield Chart("swap_sets", "Swap sets", format_scope([f"{model} against {baseline}", *request]), [trace], layout)


def iter_grade_charts(table: pd.DataFrame) -> Iterator[Chart]:
    """Yield, for each model and each request, the predicted and the observed rate per grade."""
    for (model, *request), rows in _group_by_model(table, "request"):
        x = list(range(len(rows)))
        observed_rates = build_error_bars("y", rows["observed"], rows["ci_low"], rows["ci_high"])
        predicted_rates = to_rounded_list(rows["predicted"])
        traces = [
            build_line_trace("observed, with its interval", 0) | observed_rates | {"x": x, "mode": "markers"},
            build_line_trace("predicted", 1) | {"x": x, "y": predicted_rates, "mode": "lines+markers"},
        ]
        x_axis = build_category_axis("Grade", rows.get("grade", rows["band"]))
        layout = build_layout(x_axis, build_axis("Rate of positives", is_percent=True))
        yield Chart("grades", "Grades: predicted and observed", format_scope([model, *request]), traces, layout)


def iter_psi_band_charts(table: pd.DataFrame) -> Iterator[Chart]:
    """Yield, for each model, the current and the reference fraction of rows per score band."""
    for (model,), rows in _group_by_model(table):
        band_names = ["missing" if row.missing else row.band for row in rows.itertuples()]
        x_axis = build_category_axis("Score band, most likely positives first", band_names)
        layout = build_layout(x_axis, build_axis("Share", is_percent=True))
        traces = _build_fraction_bars(rows["current_share"], rows["reference_share"])
        title = f"Stability of the score: PSI {rows['psi'].sum():.4f}"
        yield Chart("psi_bands", title, format_scope([model]), traces, layout)


def iter_characteristic_charts(table: pd.DataFrame) -> Iterator[Chart]:
    """Yield the features ranked by information value and by PSI, where each is defined."""
    for column, title in (("information_value", "Information value"), ("psi", "PSI")):
        rows = table.dropna(subset=column).nlargest(MAX_CHART_ROWS, column)
        if not len(rows):
            continue
        texts = [f"{value:.4f}" for value in rows[column]]
        trace = _build_horizontal_bars("", 0, x=to_rounded_list(rows[column]), y=list(range(len(rows))), text=texts)
        scope = f"{len(rows)} of {len(table):,} characteristics · all rows"
        layout = build_row_layout(build_axis(title), rows["feature"], showlegend=False)
        yield Chart("characteristics", f"{title}, highest first", scope, [trace], layout)


def iter_characteristic_band_charts(table: pd.DataFrame) -> Iterator[Chart]:
    """Yield the bands of the features with the largest sum of information value and PSI."""
    importance = table.groupby("feature", sort=False)[["information_value", "psi"]].sum().sum(axis=1)
    for feature in importance.nlargest(MAX_PLOTTED_FEATURES).index:
        all_bands = table[table["feature"] == feature].reset_index(drop=True)
        sorted_bands = all_bands.sort_values(["psi", "information_value", "share"], ascending=False, kind="stable")
        rows = sorted_bands.head(MAX_PLOTTED_BANDS).sort_index()
        scope = f"{feature} · all rows"
        if len(rows) < len(all_bands):
            scope += f" · {len(rows)} of {len(all_bands):,} bands"
        traces = _build_fraction_bars(rows["share"], rows["reference_share"])
        x_axis = build_category_axis("", rows["band"], 22)
        layout = build_layout(x_axis, build_axis("Share", is_percent=True), height=380)
        if rows["woe"].notna().any():
            woe_trace = build_line_trace("weight of evidence", len(COLORS) - 1)
            x, y = list(range(len(rows))), to_rounded_list(rows["woe"])
            traces.append(woe_trace | {"x": x, "y": y, "yaxis": "y2", "mode": "lines+markers"})
            layout["yaxis2"] = build_axis(
                "Weight of evidence", overlaying="y", side="right", showgrid=False, tickmode="auto"
            )
        yield Chart("characteristic_bands", "Bands of a characteristic", scope, traces, layout)


#: The chart builder for each table name.
TABLE_CHART_BUILDERS: Mapping[str, TableChartBuilder] = {
    "weak_segments": iter_weak_segment_charts,
    "explain": iter_attribution_charts,
    "swap_sets": iter_swap_set_charts,
    "grades": iter_grade_charts,
    "psi_bands": iter_psi_band_charts,
    "characteristics": iter_characteristic_charts,
    "characteristic_bands": iter_characteristic_band_charts,
}
