"""`result.plot`: the report's charts as Plotly figures, for notebooks."""

import textwrap

import pandas as pd
import plotly.graph_objects as go

from spark_eval.analysis.result_state import ResultState
from spark_eval.core.errors import SparkEvalError, format_suggestion
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.core.task_registry import list_tasks
from spark_eval.report.charts.gates import build_gates_chart
from spark_eval.report.charts.overview import build_segments_chart, build_trend_chart
from spark_eval.report.charts.style import Chart, escape_plotly_text
from spark_eval.report.task_report import PlotRequest


def _to_plotly(chart: Chart) -> go.Figure:
    """Return `chart` with its title and its scope in the layout, where the page shows them as a caption."""
    scope_lines = [escape_plotly_text(line) for line in textwrap.wrap(chart.scope, 90)]
    title = {
        "text": f"{escape_plotly_text(chart.title)}<br><sup>{'</sup><br><sup>'.join(scope_lines)}</sup>",
        "x": 0.01,
        "xref": "container",
        "y": 1,
        "yanchor": "top",
        "pad": {"t": 22},
        "font": {"size": 15},
    }
    title_height = 34 + 20 * len(scope_lines)
    size = {"margin": chart.layout["margin"] | {"t": title_height}, "height": chart.layout["height"] + title_height}
    return go.Figure({"data": chart.data, "layout": chart.layout | size | {"title": title, "template": "none"}})


class Plots:
    """The report's charts. Each method returns a Plotly figure.

    `segment` names the segment to plot, such as `"country=DE"`; the default is all rows. Curves have one trace for each
    of the first seven models. A chart of one model shows the first, unless `model` names another. A chart of a table
    plots `table`, or else the table of the same name in `result.analyses`.

    Example:
        >>> [trace.name for trace in two_models.plot.roc().data]
        ['s', 'new', 'random']
    """

    def __init__(self, result: ResultState) -> None:
        self._result = result

    def _plot_task_chart(self, name: str, request: PlotRequest) -> go.Figure:
        task = self._result.task
        build_chart = task.report.plot_builders.get(name)
        if build_chart is None:
            task_names = " or ".join(other.name for other in list_tasks() if name in other.report.plot_builders)
            raise SparkEvalError(f"plot.{name}() is for {task_names} results, and this is a {task.name} one.")
        return _to_plotly(build_chart(self._result, request))

    def _resolve_table(self, name: str, table: pd.DataFrame | None) -> pd.DataFrame:
        if table is None:
            table = self._result.analyses.get(name)
        if table is None:
            raise SparkEvalError(f'There is no table "{name}". Pass table=, or set result.analyses["{name}"] first.')
        if not len(table):
            raise SparkEvalError(f'The table "{name}" has no rows, so there is nothing to plot.')
        return table

    def _plot_table(self, name: str, table: pd.DataFrame | None, **filters: str | None) -> go.Figure:
        """Return the first chart of the rows whose columns equal those of `filters` that are not None."""
        table = self._resolve_table(name, table)
        for column, value in filters.items():
            if value is None:
                continue
            if not (table[column] == value).any():
                raise SparkEvalError(f'The table has no {column} "{value}". {format_suggestion(value, table[column])}')
            table = table[table[column] == value]
        chart = next(self._result.task.report.table_charts[name](table), None)
        if chart is None:
            raise SparkEvalError(f'The values in the table "{name}" are undefined, so there is nothing to plot.')
        return _to_plotly(chart)

    def roc(self, segment: str = TOTAL_SEGMENT, *, model: str | None = None) -> go.Figure:
        """Plot the ROC curve of each model or, for multiclass, of each class of one model."""
        return self._plot_task_chart("roc", PlotRequest(segment, model))

    def precision_recall(self, segment: str = TOTAL_SEGMENT, *, model: str | None = None) -> go.Figure:
        """Plot the precision-recall curve of each model or, for multiclass, of each class of one model."""
        return self._plot_task_chart("precision_recall", PlotRequest(segment, model))

    def lift(self, segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot the cumulative lift against depth, the fraction of rows flagged."""
        return self._plot_task_chart("lift", PlotRequest(segment))

    def gains(self, segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot the fraction of positives captured against depth: the cumulative gains or CAP curve."""
        return self._plot_task_chart("gains", PlotRequest(segment))

    def amounts(self, segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot the fraction of the positives' amount captured against depth."""
        return self._plot_task_chart("amounts", PlotRequest(segment))

    def precision_gains(self, segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot precision (PV+) against depth, which SAS calls the gains chart."""
        return self._plot_task_chart("precision_gains", PlotRequest(segment))

    def ks(self, segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot TPR − FPR against depth. Its peak is the Kolmogorov-Smirnov statistic."""
        return self._plot_task_chart("ks", PlotRequest(segment))

    def calibration(self, segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot observed against predicted rates in ten quantile bins; for multiclass, of the predicted class."""
        return self._plot_task_chart("calibration", PlotRequest(segment))

    def distribution(self, segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot a score histogram per class. Unless all scores are probabilities, each model has its own axis."""
        return self._plot_task_chart("distribution", PlotRequest(segment))

    def confusion(self, segment: str = TOTAL_SEGMENT, *, model: str | None = None) -> go.Figure:
        """Plot a multiclass model's confusion matrix as a heat map."""
        return self._plot_task_chart("confusion", PlotRequest(segment, model))

    def at_k(self, metric: str = "ndcg", segment: str = TOTAL_SEGMENT) -> go.Figure:
        """Plot a ranking's `metric` against k, with its confidence interval."""
        return self._plot_task_chart("at_k", PlotRequest(segment, metric=metric))

    def segments(self) -> go.Figure:
        """Plot the AUC, accuracy or NDCG of the fifteen segments in which it is lowest."""
        return _to_plotly(build_segments_chart(self._result))

    def trend(self, table: pd.DataFrame | None = None) -> go.Figure:
        """Plot the AUC, accuracy or NDCG by period, from a roll-up's table `history` or `spark_eval.history`."""
        return _to_plotly(build_trend_chart(self._result, self._resolve_table("history", table)))

    def gates(self, table: pd.DataFrame | None = None) -> go.Figure:
        """Plot the values of the ten most severe verdicts against their red and amber limits."""
        return _to_plotly(build_gates_chart(self._resolve_table("gates", table)))

    def weak_segments(self, table: pd.DataFrame | None = None, *, model: str | None = None) -> go.Figure:
        """Plot the fraction of the log loss that fixing each weak segment would save."""
        return self._plot_table("weak_segments", table, model=model)

    def explain(self, table: pd.DataFrame | None = None, *, model: str | None = None) -> go.Figure:
        """Plot a waterfall from the earlier AUC to the current one."""
        return self._plot_table("explain", table, model=model)

    def swap_sets(self, table: pd.DataFrame | None = None, *, model: str | None = None) -> go.Figure:
        """Plot the positive rate in each swap set."""
        return self._plot_table("swap_sets", table, model=model)

    def grades(self, table: pd.DataFrame | None = None, *, model: str | None = None) -> go.Figure:
        """Plot each grade's predicted and observed rate."""
        return self._plot_table("grades", table, model=model)

    def psi_bands(self, table: pd.DataFrame | None = None, *, model: str | None = None) -> go.Figure:
        """Plot each score band's fraction of the current rows and of the reference rows."""
        return self._plot_table("psi_bands", table, model=model)

    def characteristics(self, table: pd.DataFrame | None = None) -> go.Figure:
        """Plot each feature's information value, or without labels its PSI, from `Characteristics.summary`."""
        return self._plot_table("characteristics", table)

    def characteristic_bands(self, table: pd.DataFrame | None = None, *, feature: str | None = None) -> go.Figure:
        """Plot one feature's distribution and weights of evidence, from `Characteristics.bands`."""
        return self._plot_table("characteristic_bands", table, feature=feature)
