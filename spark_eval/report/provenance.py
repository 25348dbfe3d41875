"""The provenance tables of a report or an export: the inputs, settings and row counts that reproduce a result."""

import datetime
from collections.abc import Mapping
from typing import Any

import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.core.version import __version__
from spark_eval.report.formatting import format_cell, format_count, format_level, select_totals


def build_tables(result: ResultState) -> dict[str, pd.DataFrame]:
    """Return the tables `evaluated`, `rows_used` and, after a label join, `labels_used`."""
    tables = {"evaluated": _describe_run(result), "rows_used": _count_used_rows(result)}
    label_counts = result.run.get("input_counts", {}).get("labels")
    if label_counts is not None:
        row = {"labels_read": label_counts["read"], "labels_used": label_counts["used"]}
        row |= {f"labels_{reason}": count for reason, count in label_counts["excluded"].items()}
        tables["labels_used"] = pd.DataFrame([row])
    return tables


def _count_used_rows(result: ResultState) -> pd.DataFrame:
    """Return, for each model, the rows read, the rows used, and a column for each reason to exclude one."""
    report = result.task.report
    totals = select_totals(report.select_primary_rows(result.metrics))
    excluded_counts = report.count_excluded_rows(totals)
    input_counts = result.run.get("input_counts", {}).get("predictions")
    if input_counts is not None:
        input_exclusions = {f"rows_{reason}": count for reason, count in input_counts["excluded"].items()}
        excluded_counts = excluded_counts.assign(**input_exclusions)
    row_counts = {"rows_read": totals["rows"] + excluded_counts.sum(axis=1), "rows_used": totals["rows"]}
    return totals[["model"]].assign(**row_counts).join(excluded_counts).reset_index(drop=True)


def _describe_run(result: ResultState) -> pd.DataFrame:
    """Return a row with `fact` and `value` for each entry that applies to `result`."""
    settings, run, report = result.settings, result.run, result.task.report
    scans = f", in {format_count(run['scans'], 'scan')}" if "scans" in run else ""
    table_inputs = run.get("table_inputs", {})
    facts = {
        "Name": run.get("name"),
        "Period": run.get("date"),
        "Input": run.get("input"),
        "Filter": run.get("filter"),
        "Development sample": run.get("development"),
        "Reference for the score's stability": run.get("reference"),
        "Labels from": run.get("labels"),
        "Label definition": _format_options(run.get("label_definition") or {}),
        "Labels known as of": run.get("as_of"),
        "Predictions with a label row": format_cell("share", run.get("match_rate")),
        "Too young for a label": format_cell("rows", run.get("rows_immature")),
        **report.list_input_facts(result),
        "Weight": settings.weight and f"{settings.weight} ({settings.weight_kind})",
        "Trials": settings.trials,
        "Amount": settings.amount,
        "Share of the negatives sampled": settings.negative_sampling_rate,
        "Clusters": settings.cluster,
        "Breakdowns": "; ".join(" × ".join(columns) for columns in settings.by),
        **{f"Table {name}": _format_options(inputs) for name, inputs in table_inputs.items()},
        "Level of the intervals": format_level(settings.level),
        "Tolerance": report.uses_tolerance and f"{settings.tolerance:g}",
        "Accuracy": settings.label and report.describe_accuracy(result.metrics),
        "Method": run.get("path") and f"{run['path']}{scans}",
        "Route": run.get("route") and f"{run['route']}: {run['route_reason']}",
        "Runs pooled": len(run.get("pooled_from", ())),
        "Version": f"spark-eval {run.get('version', __version__)}",
        "Written": datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
    }
    return pd.DataFrame([(name, str(value)) for name, value in facts.items() if value], columns=["fact", "value"])


def _format_options(options: Mapping[str, Any]) -> str:
    texts = {
        name: ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
        for name, value in options.items()
    }
    return "; ".join(f"{name}: {text}" for name, text in texts.items() if text not in (None, ""))
