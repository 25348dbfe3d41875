"""Plain-text tables and summaries, for the command line and for a result's `repr`."""

from __future__ import annotations

import html
import io
from typing import TYPE_CHECKING

import pandas as pd
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.run_info import RunInfo
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.report.builtin_tables import find_table_spec
from spark_eval.report.formatting import format_cell, format_count, format_interval, format_level, select_totals

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task

MAX_PRINTED_ROWS = 40
MAX_SUMMARY_ROWS = 12


def escape_unprintable(text: str) -> str:
    """Replace control characters by their escape sequences, so that data cannot control the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_terminal_table(task: Task, name: str, table: pd.DataFrame, level: float | None) -> str:
    """Format the display columns of the table `name`, with at most `MAX_PRINTED_ROWS` rows.

    `level` is the confidence level that heads the interval column of `metrics`, if it is known.
    """
    table = _select_printed_cells(task, name, table, level)
    omitted_count = len(table) - MAX_PRINTED_ROWS
    if omitted_count <= 0:
        return format_text_table(table)
    if "period" in table or "run_date" in table:  # the latest periods come last
        text = format_text_table(table.tail(MAX_PRINTED_ROWS))
        return f"... {omitted_count:,} earlier rows, which --json gives\n{text}"
    text = format_text_table(table.head(MAX_PRINTED_ROWS))
    return f"{text}\n... and {omitted_count:,} more rows, which --json gives"


def _select_printed_cells(task: Task, name: str, table: pd.DataFrame, level: float | None) -> pd.DataFrame:
    if name == "metrics" and "auc_equal" in table:  # the metrics of a `GroupAucResult`, which belongs to no task
        name = "group_auc"
    if name == "metrics":
        table = select_headline_columns(task, table, level)
        if "period" in table:
            table = table.drop(columns="date")
    elif (spec := find_table_spec(task, name)) is not None:
        if spec.prints_totals_only:
            table = select_totals(table)
        if "requested_threshold" in table and table["requested_threshold"].equals(table.get("threshold")):
            table = table.drop(columns="requested_threshold")
        if spec.display_columns:
            columns = ("run_date", *GROUP_NAME_COLUMNS, *spec.display_columns)
            table = table[[column for column in columns if column in table]]
    if "segment" in table and (table["segment"] == TOTAL_SEGMENT).all():
        table = table.drop(columns="segment")
    return table


def select_headline_columns(task: Task, metrics: pd.DataFrame, level: float | None) -> pd.DataFrame:
    """Return the keys, the counts and the headline metrics, with `note` only where the primary metric is undefined."""
    primary_metric, *other_metrics = task.headline_metrics
    group_columns = metrics.columns[: metrics.columns.get_loc("segment") + 1]
    count_columns = (*task.report.metric_key_columns, *task.report.summary_count_columns)
    table = metrics[[*group_columns, *count_columns, primary_metric]].copy()
    if f"{primary_metric}_ci_low" in metrics:
        header = "interval" if level is None else f"{format_level(level)} interval"
        limits = metrics[f"{primary_metric}_ci_low"], metrics[f"{primary_metric}_ci_high"]
        table[header] = list(map(format_interval, *limits))
    return table.join(metrics[other_metrics]).assign(note=metrics["note"].where(metrics[primary_metric].isna()))


def format_text_table(table: pd.DataFrame) -> str:
    """Align the formatted cells in columns, with numbers on the right and "-" for an undefined number."""
    texts_by_column = _format_columns(table)
    rich_table = Table(*(_build_column(table, name) for name in texts_by_column), box=None, pad_edge=False)
    placeholders = ["-" if pd.api.types.is_numeric_dtype(table[name]) else "" for name in texts_by_column]
    for row in zip(*texts_by_column.values(), strict=True):
        texts = (text or placeholder for text, placeholder in zip(row, placeholders, strict=True))
        rich_table.add_row(*(Text(escape_unprintable(text)) for text in texts))
    buffer = io.StringIO()
    Console(file=buffer, width=100_000, color_system=None, force_jupyter=False).print(rich_table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _build_column(table: pd.DataFrame, name: str) -> Column:
    is_numeric = pd.api.types.is_numeric_dtype(table[name])
    return Column(Text(escape_unprintable(name)), justify="right" if is_numeric else "left", no_wrap=True)


def _format_columns(table: pd.DataFrame) -> dict[str, list[str]]:
    """Format each column, and drop those that are entirely empty. An undefined `auc` stays visible."""
    texts = {str(name): [format_cell(str(name), value) for value in values.tolist()] for name, values in table.items()}
    return {name: values for name, values in texts.items() if any(values) or name == "auc"}


def describe_method(task: Task, metrics: pd.DataFrame, run: RunInfo) -> str:
    """Return a paragraph on the accuracy of `metrics`, the excluded input rows, and the cost of the run."""
    sentences = [task.report.describe_accuracy(metrics)]
    if "match_rate" in run:
        sentences.append(f"{run['match_rate']:.2%} of the predictions had a label row.")
    for input_name, counts in run.get("input_counts", {}).items():
        if reasons := [f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts["excluded"].items()]:
            sentences.append(f"Of {counts['read']:,} {input_name}, these were excluded: {', '.join(reasons)}.")
    if "pooled_from" in run:
        sentences.append(f"Pooled from {format_count(len(run['pooled_from']), run.get('unit', 'result'))}.")
    elif "scans" in run and "stream" not in run:
        route = f", on the {run['route']} route" if "route" in run else ""
        sentences.append(f"Evaluated in {run['seconds']:.1f} s and {format_count(run['scans'], 'scan')}{route}.")
    return " ".join(sentences)


def format_summary(result: ResultState) -> str:
    """Return the text of `repr(result)`."""
    table, remarks = _build_summary(result)
    return "\n".join([format_text_table(table), *remarks])


def format_summary_html(result: ResultState) -> str:
    """Return the same summary as HTML, for notebooks."""
    table, remarks = _build_summary(result)
    table_html = pd.DataFrame(_format_columns(table)).to_html(index=False, border=0)
    remarks_html = "".join(f"<p>{html.escape(remark)}</p>" for remark in remarks)
    # The classes stop Jupyter from rendering text between two dollar signs as LaTeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table_html}{remarks_html}</div>'


def _build_summary(result: ResultState) -> tuple[pd.DataFrame, list[str]]:
    metrics = result.metrics
    rows = metrics if len(metrics) <= MAX_SUMMARY_ROWS else select_totals(metrics).head(MAX_SUMMARY_ROWS)
    remarks = []
    if len(rows) < len(metrics):
        remarks.append(f"{len(metrics) - len(rows):,} more rows are in result.metrics.")
    remarks.append(describe_method(result.task, metrics, result.run))
    remarks += [f"Warning: {text}" for text in result.warnings]
    return select_headline_columns(result.task, rows, result.settings.level), remarks
