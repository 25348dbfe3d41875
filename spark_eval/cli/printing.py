"""Prints an `Outcome` as text or as JSON."""

import json
import sys
from typing import Any

from spark_eval.analysis.result_state import sort_by_severity
from spark_eval.cli.outcome import Outcome
from spark_eval.core.serialization import to_json_value
from spark_eval.core.task_registry import get_task
from spark_eval.report.column_labels import get_column_title
from spark_eval.report.terminal import MAX_PRINTED_ROWS, describe_method, escape_unprintable, format_terminal_table


def print_json(outcome: Outcome) -> None:
    print(json.dumps(to_json_value(outcome.tables | outcome.summary), allow_nan=False))


def print_text(outcome: Outcome) -> None:
    """Print the tables, the method, the verdicts and the written files to stdout, and the warnings to stderr."""
    summary, run = outcome.summary, outcome.summary.get("run", {})
    task = outcome.task or get_task()
    if "date" in summary:
        print(escape_unprintable(f"Run: {summary['name']}, {summary['date']}"))
    for name, table in outcome.tables.items():
        if len(table) and name != "gates":
            print(f"{get_column_title(name)}\n{format_terminal_table(task, name, table, run.get('level'))}\n")
        elif name == "weak_segments":
            print("No segment does worse than its scores lead one to expect.\n")
    if run:
        print(describe_method(task, outcome.tables["metrics"], run))
    for text in summary.get("warnings", []):
        print(f"warning: {text}", file=sys.stderr)
    for line in format_verdict_lines(outcome):
        print(line)
    for path in summary.get("files", []):
        print(path)
    for file_type in ("export", "report"):
        if file_type in run:
            print(f"{file_type.capitalize()}: {run[file_type]}")


def format_verdict_lines(outcome: Outcome) -> list[str]:
    """Return a line for each gate verdict, most severe first, and a last line with the overall status."""
    summary, gates = outcome.summary, outcome.tables.get("gates")
    if "status" not in summary or (gates is None and summary["status"] == "passed"):
        return []
    verdicts = [] if gates is None or not len(gates) else sort_by_severity(gates).to_dict("records")
    lines = [_format_verdict(verdict) for verdict in verdicts[:MAX_PRINTED_ROWS]]
    if len(verdicts) > MAX_PRINTED_ROWS:
        lines.append(f"... and {len(verdicts) - MAX_PRINTED_ROWS:,} more verdicts, which --json gives")
    counts = summary.get("verdicts", {})
    details = summary.get("reason") or ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    status = "passed with warnings" if summary["status"] == "passed" and counts.get("warned") else summary["status"]
    return [*lines, f"Verdict: {status}" + (f" ({details})" if details else "")]


def _format_verdict(verdict: dict[Any, Any]) -> str:
    explanation = verdict["explanation"]
    if not isinstance(explanation, str):  # the column is nullable, and is null in the runs of early releases
        explanation = f'{verdict["gate"]}: {verdict["value"]:.4g} for "{verdict["model"]}" ({verdict["segment"]})'
    return escape_unprintable(f"{verdict['status']:8}{verdict.get('run_date', '')} {explanation}")
