"""The data model of a report: what a `TaskReport` produces and `page` renders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from spark_eval.report.charts.style import Chart


@dataclass(frozen=True)
class PrimaryMetric:
    """The metric that orders models and segments: its column name, its title and its direction."""

    name: str
    title: str
    is_lower_better: bool = False

    @property
    def sign(self) -> int:
        """The factor that makes a higher value better."""
        return -1 if self.is_lower_better else 1

    @property
    def worst_extreme(self) -> str:
        return "highest" if self.is_lower_better else "lowest"


@dataclass(frozen=True)
class LabelDescription:
    """The sentence about the label below the report's title, in three plain-text parts. The page escapes them."""

    prefix: str = ""
    bold: str = ""
    suffix: str = ""


@dataclass(frozen=True)
class ReportTable:
    """A table in a section.

    Attributes:
        name: The base of the table's element id and of its download's file name.
        rows: A DataFrame or, for a user's table, anything that `coerce_to_frame` accepts.
        columns: The columns to display; absent and empty ones are skipped. "interval" is the confidence interval of
            the column before it. None displays a user's table unchanged, with its own column names.
        title: A heading below the section's.
        page_size: The number of rows per page.
        is_collapsed: The reader must expand the table to see it.
        downloads_all_columns: If False, the download has only `columns`, the keys and the interval limits.
    """

    name: str
    rows: Any
    columns: Sequence[str] | None = None
    title: str = ""
    page_size: int = 20
    is_collapsed: bool = False
    downloads_all_columns: bool = True


@dataclass(frozen=True)
class CutoffCurve:
    """One model's points for the threshold slider. The fields are keys of the JSON that cutoff.js reads.

    Attributes:
        model: The model's name.
        label: The model's name, truncated for the menu.
        color: The color of the marker on the charts.
        comparison: How a flagged score compares with the threshold: "at least" or "at most".
        default_index: The point that is selected initially.
        texts: By column, the formatted value at each point. Each column fills the element with that id.
        values: By column, the number at each point, which positions the markers.
    """

    model: str
    label: str
    color: str
    comparison: str
    default_index: int
    texts: Mapping[str, list[str]]
    values: Mapping[str, list[Any]]


@dataclass(frozen=True)
class CutoffPanel:
    """A threshold slider with a confusion matrix. A report has at most one.

    Attributes:
        curves: One for each model.
        axes: By chart name, the columns of `CutoffCurve.values` that give the marker's x and y.
        count_unit: What the confusion matrix counts: "Rows" or "Weight".
        rate_columns: The columns that are displayed next to the confusion matrix.
    """

    curves: Sequence[CutoffCurve]
    axes: Mapping[str, tuple[str, str]]
    count_unit: str
    rate_columns: Sequence[str]


@dataclass(frozen=True)
class Section:
    """A section of the page: its heading, any slider, its charts, its tables and any drill-down panel."""

    title: str
    description: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[ReportTable] = ()
    cutoff_panel: CutoffPanel | None = None
    has_drilldown: bool = False
    has_tables_first: bool = False


@dataclass(frozen=True)
class DrilldownChart:
    """A chart to which the page adds two traces: the selected segment's and the total's.

    Attributes:
        chart: The layout, and any reference lines.
        rows: The points of all groups, with `model` and `segment`.
        x_column: The column of `rows` on the x axis.
        y_column: The column of `rows` on the y axis.
        mode: The Plotly mode of the two traces.
    """

    chart: Chart
    rows: pd.DataFrame
    x_column: str
    y_column: str
    mode: str = "lines+markers"


@dataclass(frozen=True)
class Drilldown:
    """What the page shows of a selected segment. `table` has `model`, `segment` and the columns to display."""

    charts: Sequence[DrilldownChart]
    table: pd.DataFrame
