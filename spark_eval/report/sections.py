"""The report's sections, in order. The task contributes its own through `TaskReport.iter_metric_sections`."""

from collections.abc import Iterator

import pandas as pd

from spark_eval.analysis.result_state import ResultState, sort_by_severity
from spark_eval.analysis.table_spec import TableSpec
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.report import provenance
from spark_eval.report.builtin_tables import find_table_spec, get_builtin_table, sort_table_names
from spark_eval.report.charts.gates import build_gates_chart
from spark_eval.report.charts.overview import build_segments_chart, build_trend_chart
from spark_eval.report.charts.style import MAX_CHART_MODELS
from spark_eval.report.column_labels import get_column_title
from spark_eval.report.content import ReportTable, Section
from spark_eval.report.formatting import select_totals

OVERVIEW_METRIC_COUNT = 4  # the headline metrics in the cards and in the tables of segments and periods
MAX_EXPANDED_PASSED_GATES = 20
_GATE_VALUE_COLUMNS = ("compared", "red_below", "amber_below", "amber_above", "red_above")


def build_sections(result: ResultState, paired_tests: pd.DataFrame | None) -> list[Section]:
    """Return all sections. Every table of `result.analyses` is in one of them."""
    return [
        *_iter_gate_sections(result),
        *result.task.report.iter_metric_sections(result),
        *_iter_segment_sections(result),
        *_iter_trend_sections(result),
        *_iter_table_sections(result, paired_tests),
        _build_provenance_section(result),
    ]


def _iter_gate_sections(result: ResultState) -> Iterator[Section]:
    gates = get_builtin_table(result, "gates")
    if gates is None or not len(gates):
        return
    charts = [build_gates_chart(gates)] if (gates["status"] != "skipped").any() else []
    gates = _add_zone_limits(sort_by_severity(gates))
    has_explanations = gates["explanation"].notna().all()  # null in the runs of early releases
    text_columns = ("explanation",) if has_explanations else ("gate", "model", "segment", "reason")
    columns = ("status", *text_columns, *_GATE_VALUE_COLUMNS)

    def build_table(name: str, title: str, rows: pd.DataFrame, *, is_collapsed: bool) -> ReportTable:
        page_size = 20 if is_collapsed else 50
        return ReportTable(name, rows, columns, f"{title}: {len(rows):,}", page_size, is_collapsed)

    is_tripped = gates["status"].isin(["fail", "warn"])
    tables = []
    if is_tripped.any():
        tables.append(build_table("gates", "Failed and warned", gates[is_tripped], is_collapsed=False))
    if not is_tripped.all():
        is_collapsed = is_tripped.any() or len(gates) > MAX_EXPANDED_PASSED_GATES
        tables.append(build_table("other_gates", "Passed and skipped", gates[~is_tripped], is_collapsed=is_collapsed))
    description = "Red fails the run, and amber warns. Failures come first."
    yield Section("Gates", description, charts, tables, has_tables_first=True)


def _add_zone_limits(gates: pd.DataFrame) -> pd.DataFrame:
    """Add the red and the amber limits. With `level="warn"`, `min` and `max` are amber limits."""
    can_fail = gates["level"] != "warn"
    for limit, direction in (("min", "below"), ("max", "above")):
        amber_limits = gates[f"warn_{limit}"].fillna(gates[limit].mask(can_fail))
        gates = gates.assign(**{f"red_{direction}": gates[limit].where(can_fail), f"amber_{direction}": amber_limits})
    return gates


def _iter_segment_sections(result: ResultState) -> Iterator[Section]:
    report = result.task.report
    metric = report.get_primary_metric(result)
    rows = report.select_primary_rows(result.metrics[result.metrics["segment"] != TOTAL_SEGMENT])
    rows = rows.sort_values(metric.name, ascending=not metric.is_lower_better, kind="stable")
    if not len(rows):
        return
    if result.settings.label is None:
        table = ReportTable("segments", rows, ("segment", "model", "rows"), downloads_all_columns=False)
        yield Section("Segments", tables=[table])
        return

    counts = (*report.metric_key_columns, *report.summary_count_columns, "rows")
    other_metrics = result.task.headline_metrics[1:OVERVIEW_METRIC_COUNT]
    columns = ("segment", "model", metric.name, "interval", *counts, *other_metrics, "note")
    table = ReportTable("segments", rows, columns, downloads_all_columns=False)
    plotted_rows = rows[rows["model"].isin(result.settings.models[:MAX_CHART_MODELS])]
    charts = [build_segments_chart(result)] if plotted_rows[metric.name].notna().any() else []
    description = f"{metric.worst_extreme.capitalize()} first. Choose a segment to see it beside the whole table."
    yield Section("Segments", description, charts, [table], has_drilldown=True)


def _iter_trend_sections(result: ResultState) -> Iterator[Section]:
    history = get_builtin_table(result, "history")
    if history is None:
        return
    period_column = "period" if "period" in history else "date"
    totals = select_totals(history)
    plotted_rows = totals[totals["model"].isin(result.settings.models[:MAX_CHART_MODELS])]
    has_chart = result.settings.label is not None and plotted_rows[period_column].nunique() > 1
    primary_metric, *other_metrics = result.task.headline_metrics[:OVERVIEW_METRIC_COUNT]
    keys = (period_column, *GROUP_NAME_COLUMNS, *result.task.report.metric_key_columns)
    columns = (*keys, "rows", primary_metric, "interval", *other_metrics)
    table = ReportTable("history", history[::-1], columns, "Each period", is_collapsed=has_chart)
    yield Section("Trend", charts=[build_trend_chart(result, history)] if has_chart else [], tables=[table])


def _iter_table_sections(result: ResultState, paired_tests: pd.DataFrame | None) -> Iterator[Section]:
    """Yield a section for each of the package's tables, and then for each of the user's."""
    report = result.task.report
    builtin_tables = {} if paired_tests is None else {"compare": paired_tests}
    builtin_tables |= report.select_default_tables(result)
    user_tables = {}
    for name, table in result.analyses.items():
        if get_builtin_table(result, name) is None:
            user_tables[name] = table
        elif name not in ("gates", "history"):  # these have their own sections
            builtin_tables[name] = table

    for name in sort_table_names(builtin_tables):
        spec, table = find_table_spec(result.task, name) or TableSpec(name), builtin_tables[name]
        iter_charts = report.table_charts.get(name)
        charts = list(iter_charts(table)) if iter_charts is not None and len(table) else []
        yield Section(spec.title or get_column_title(name), spec.description, charts, list(_split_table(spec, table)))
    for name, table in user_tables.items():
        title = (find_table_spec(result.task, name) or TableSpec(name)).title or str(name)
        yield Section(title, tables=[ReportTable(str(name), table)])


def _split_table(spec: TableSpec, table: pd.DataFrame) -> Iterator[ReportTable]:
    """Yield the totals, per model if a model has several rows, and then the segments in a collapsed table."""
    columns = (*GROUP_NAME_COLUMNS, *(spec.display_columns or table.columns))
    if "segment" not in table or not len(table):
        yield ReportTable(spec.name, table, columns)
        return
    is_expanded = (table["segment"] == TOTAL_SEGMENT) | spec.expands_segments
    expanded_rows, model_count = table[is_expanded], table["model"].nunique()
    if model_count < len(expanded_rows) and model_count <= MAX_CHART_MODELS:
        for _, model_rows in expanded_rows.groupby("model", sort=False):
            yield ReportTable(spec.name, model_rows, columns)
    else:
        yield ReportTable(spec.name, expanded_rows, columns)
    if not is_expanded.all():
        yield ReportTable(f"{spec.name}_by_segment", table[~is_expanded], columns, "By segment", is_collapsed=True)


def _build_provenance_section(result: ResultState) -> Section:
    frames = provenance.build_tables(result)
    tables = [ReportTable("evaluated", frames["evaluated"], ("fact", "value"), page_size=50)]
    for name, title in (("rows_used", "Rows used and left out"), ("labels_used", "Labels used and left out")):
        if name in frames:
            tables.append(ReportTable(name, frames[name], tuple(frames[name].columns), title))

    totals = select_totals(result.metrics)
    headline_bounds = {f"{metric}_error_bound" for metric in result.task.headline_metrics}
    bound_columns = [name for name in totals if name in headline_bounds]
    if result.settings.label is not None and (totals[bound_columns] > 0).any(axis=None):
        title = "Proven limits on the distance from the exact value"
        tables.append(ReportTable("bounds", totals, ("model", *bound_columns), title))
    return Section("What was evaluated", tables=tables)
