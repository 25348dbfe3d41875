"""The data of the drill-down panel, which shows a selected segment next to the total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.core.arrays import Array
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.report.builtin_tables import get_builtin_table
from spark_eval.report.charts.style import Chart, to_rounded_list
from spark_eval.report.content import DrilldownChart
from spark_eval.report.html_tables import format_column, format_header
from spark_eval.report.spreadsheets import to_csv

GroupKey = tuple[str, str]  # the model and the segment
Series = tuple[list[float | None], list[float | None]]  # the x and the y coordinates


# The fields of these three classes are keys of the JSON that drilldown.js reads.
@dataclass(frozen=True)
class ChartTemplate:
    """A chart without the groups' traces, and the Plotly mode of those traces."""

    chart: Chart
    mode: str


@dataclass(frozen=True)
class GroupData:
    """One group's series for each chart, and its table rows as display text and as CSV."""

    key: GroupKey
    series: list[Series]
    rows: list[tuple[str, ...]]
    csv_lines: list[str]


@dataclass(frozen=True)
class DrilldownData:
    """The content of the panel. `groups` are in descending priority, so any prefix of them can be embedded."""

    charts: list[ChartTemplate]
    headers: list[str]
    csv_header: str
    groups: list[GroupData]


def build_drilldown_data(result: ResultState, max_segment_groups: int) -> DrilldownData:
    """Format the task's drill-down for the totals and for at most `max_segment_groups` other groups."""
    group_indices = _rank_groups(result)[: max_segment_groups + len(result.settings.models)]
    drilldown = result.task.report.build_drilldown(result, group_indices)
    table = drilldown.table
    column_names = [name for name in table if name not in GROUP_NAME_COLUMNS]
    formatted_rows = list(zip(*(format_column(name, table[name], result) for name in column_names), strict=True))
    csv_header, *csv_lines = to_csv(table[column_names].round(6)).split("\r\n")
    row_indices_by_group = _index_rows_by_group(table)
    series_by_chart = [_split_series_by_group(chart) for chart in drilldown.charts]

    models, segments = (result.evaluation.groups[name].take(group_indices).to_pylist() for name in GROUP_NAME_COLUMNS)
    groups = [
        GroupData(
            key,
            series=[series_by_group.get(key, ([], [])) for series_by_group in series_by_chart],
            rows=[formatted_rows[index] for index in row_indices_by_group[key]],
            csv_lines=[csv_lines[index] for index in row_indices_by_group[key]],
        )
        for key in zip(models, segments, strict=True)
        if key in row_indices_by_group
    ]
    templates = [ChartTemplate(chart.chart, chart.mode) for chart in drilldown.charts]
    return DrilldownData(templates, [format_header(name, result) for name in column_names], csv_header, groups)


def _rank_groups(result: ResultState) -> Array:
    """Return the indices of the non-empty groups by priority.

    The totals come first, and then the groups that failed or warned. Of the rest, two with the worst primary metric
    alternate with one of the largest.
    """
    report = result.task.report
    metric = report.get_primary_metric(result)
    metrics = report.select_primary_rows(result.metrics).reset_index(drop=True)
    metric_ranks = metrics[metric.name].rank(method="first", ascending=not metric.is_lower_better)
    size_ranks = metrics["rows"].rank(method="first", ascending=False)
    ranks = np.fmin(metric_ranks, 2 * size_ranks).to_numpy(copy=True)
    gates = get_builtin_table(result, "gates")
    if gates is not None:
        tripped_keys = pd.MultiIndex.from_frame(gates.loc[gates["status"].isin(["fail", "warn"]), GROUP_NAME_COLUMNS])
        is_tripped = pd.MultiIndex.from_frame(metrics[GROUP_NAME_COLUMNS]).isin(tripped_keys)
        ranks[is_tripped] -= 3 * len(ranks)
    ranks[result.evaluation.total_group_indices] = -np.inf
    order = np.argsort(ranks, kind="stable")
    return order[metrics["rows"].to_numpy()[order] > 0]


def _index_rows_by_group(rows: pd.DataFrame) -> dict[GroupKey, Array]:
    return rows.reset_index(drop=True).groupby(GROUP_NAME_COLUMNS, sort=False).indices


def _split_series_by_group(chart: DrilldownChart) -> dict[GroupKey, Series]:
    x, y = to_rounded_list(chart.rows[chart.x_column], 4), to_rounded_list(chart.rows[chart.y_column], 4)
    return {
        key: ([x[index] for index in row_indices], [y[index] for index in row_indices])
        for key, row_indices in _index_rows_by_group(chart.rows).items()
    }
