"""Formats a `ReportTable` for the page: its cells as text, its glossary, and its CSV download."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.core.serialization import coerce_to_frame
from spark_eval.report.charts.style import format_scope
from spark_eval.report.column_labels import WEIGHTED_COLUMNS, get_column_description, get_column_title
from spark_eval.report.content import ReportTable
from spark_eval.report.formatting import format_cell, format_interval
from spark_eval.report.spreadsheets import to_csv

# Limits for a user's table.
MAX_CELL_LENGTH = 2000
MAX_COLUMNS = 100


@dataclass(frozen=True, kw_only=True)
class FormattedTable:
    """What the template and tables.js display of `table`. `rows` and `csv` hold the first of `total_row_count` rows."""

    table: ReportTable
    headers: list[str]
    is_numeric: list[bool]
    rows: list[tuple[str, ...]]
    total_row_count: int
    csv: str
    scope: str = ""
    glossary: Sequence[tuple[str, str]] = ()
    omitted_column_count: int = 0


def format_report_table(table: ReportTable, result: ResultState, max_rows: int) -> FormattedTable:
    """Format the first `max_rows` rows of `table`."""
    all_rows = coerce_to_frame(table.rows)
    if table.columns is None:
        return _format_user_table(table, all_rows, max_rows)

    column_names = list(dict.fromkeys(table.columns))
    constant_keys = _find_constant_keys(all_rows)
    rows = all_rows.head(max_rows)
    displayed_rows = _add_interval_column(rows, column_names)
    texts_by_column = {}
    for name in column_names:
        if name in displayed_rows and name not in constant_keys:
            texts = format_column(name, displayed_rows[name], result)
            if any(texts):
                texts_by_column[name] = texts

    scope = ""
    if "model" in all_rows and "segment" in all_rows:
        scope = format_scope([constant_keys.get("model", "each model")], constant_keys.get("segment", "by segment"))
    if not table.downloads_all_columns:
        download_columns = {*column_names, *GROUP_NAME_COLUMNS}
        rows = rows[[name for name in rows if name in download_columns or str(name).endswith(("_low", "_high"))]]
    return FormattedTable(
        table=table,
        headers=[format_header(name, result) for name in texts_by_column],
        is_numeric=[_is_numeric(displayed_rows[name]) for name in texts_by_column],
        rows=list(zip(*texts_by_column.values(), strict=True)),
        total_row_count=len(all_rows),
        csv=to_csv(rows),
        scope=scope,
        glossary=_build_glossary(list(texts_by_column), result),
    )


def format_column(name: str, column: pd.Series, result: ResultState) -> list[str]:
    """Format `column`. Row counts are rounded, since splitting a tie or a pooled bin pro rata makes them fractional."""
    is_row_count = name == "rows" or (name in WEIGHTED_COLUMNS and not result.settings.is_weighted)
    if is_row_count and pd.api.types.is_float_dtype(column):
        column = column.round()
    return [format_cell(name, value) for value in column.tolist()]


def has_weight_sums(result: ResultState) -> bool:
    """Return whether the `WEIGHTED_COLUMNS` of `result` are sums of weights that do not represent row counts."""
    return result.settings.is_weighted and not result.settings.weights_repeat_rows


def format_header(name: str, result: ResultState) -> str:
    title = get_column_title(name, result.task)
    return f"{title} (weight)" if name in WEIGHTED_COLUMNS and has_weight_sums(result) else title


def _format_user_table(table: ReportTable, all_rows: pd.DataFrame, max_rows: int) -> FormattedTable:
    rows = all_rows.head(max_rows)
    columns = [rows.iloc[:, index] for index in range(min(rows.shape[1], MAX_COLUMNS))]  # names may repeat
    texts = [[format_cell("", value)[:MAX_CELL_LENGTH] for value in column.tolist()] for column in columns]
    return FormattedTable(
        table=table,
        headers=[str(column.name) for column in columns],
        is_numeric=[_is_numeric(column) for column in columns],
        rows=list(zip(*texts, strict=True)),
        total_row_count=len(all_rows),
        csv=to_csv(rows),
        omitted_column_count=rows.shape[1] - len(columns),
    )


def _find_constant_keys(rows: pd.DataFrame) -> dict[str, str]:
    """Return the model if there is only one, and the segment if it is only the total. They go into the scope line."""
    keys = {name: rows[name].iloc[0] for name in GROUP_NAME_COLUMNS if name in rows and rows[name].nunique() == 1}
    if keys.get("segment", TOTAL_SEGMENT) != TOTAL_SEGMENT:
        del keys["segment"]
    return keys


def _add_interval_column(rows: pd.DataFrame, column_names: list[str]) -> pd.DataFrame:
    """Add the column `interval` for the metric that precedes it in `column_names`, if that metric has one."""
    if "interval" not in column_names:
        return rows
    metric = column_names[column_names.index("interval") - 1]
    if f"{metric}_ci_low" not in rows:
        return rows
    return rows.assign(interval=list(map(format_interval, rows[f"{metric}_ci_low"], rows[f"{metric}_ci_high"])))


def _build_glossary(column_names: list[str], result: ResultState) -> list[tuple[str, str]]:
    # Without `observed`, the column `predicted` holds a class, and its description is that of a rate.
    names = [name for name in column_names if name != "predicted" or "observed" in column_names]
    entries = [(get_column_title(name, result.task), get_column_description(name, result.task)) for name in names]
    return [(title, description) for title, description in entries if description]


def _is_numeric(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
