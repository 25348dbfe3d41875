"""`Outcome`, the return value of every command: what to print, and the exit code."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from spark_eval.analysis.result_state import ResultState, count_verdicts, get_run_status
from spark_eval.core.task_registry import list_tasks

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task

EXIT_CODES = {"passed": 0, "degraded": 3, "no data": 4, "did not run": 5}
BAD_INPUT = 2
MAX_PRINTED_GROUPS = 1000  # with more rows of metrics, the default tables are those of the report, which may be smaller


@dataclass
class Outcome:
    """The output of a command.

    Attributes:
        tables: The tables to print, by name.
        summary: The other keys of the JSON output, such as `status`, `run` and `warnings`.
        exit_code: The process's exit code.
        task: The task that declares how `tables` are displayed. None stands for the default task.
    """

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    exit_code: int = 0
    task: Task | None = None


def infer_task(metrics: pd.DataFrame) -> Task | None:
    """Return the first registered task whose metric columns are all in `metrics`."""
    return next((task for task in list_tasks() if set(task.metric_columns) <= set(metrics)), None)


def create_result_outcome(result: ResultState) -> Outcome:
    """Return the metrics, the default tables and the analyses of `result`, with the exit code of its gates."""
    is_large = len(result.metrics) > MAX_PRINTED_GROUPS
    default_tables = result.task.report.select_default_tables(result) if is_large else result.default_tables
    tables = {"metrics": result.metrics, **default_tables}
    tables |= {name: table for name, table in result.analyses.items() if name != "history"}
    gates = result.analyses.get("gates")
    status = get_run_status(gates)
    summary = {
        "status": status,
        "verdicts": count_verdicts(gates),
        "warnings": result.warnings,
        "run": {**result.run, "level": result.settings.level, "task": result.settings.task},
    }
    return Outcome(tables, summary, EXIT_CODES[status], result.task)


def concat_period_outcomes(
    outcomes: dict[str, Outcome], table_names: tuple[str, ...] = ("metrics", "gates")
) -> Outcome:
    """Concatenate the tables `table_names` of `outcomes`, which is keyed by period, with `run_date` as first column."""
    tables = {}
    for name in table_names:
        tables_by_period = {
            period: outcome.tables[name].set_index("model")
            for period, outcome in outcomes.items()
            if len(outcome.tables.get(name, ()))
        }
        tables[name] = (
            pd.concat(tables_by_period, names=["run_date"]).reset_index() if tables_by_period else pd.DataFrame()
        )
    warnings = [
        f"{period}: {text}" for period, outcome in outcomes.items() for text in outcome.summary.get("warnings", [])
    ]
    task = next((outcome.task for outcome in outcomes.values() if outcome.task is not None), None)
    return Outcome(tables, {"warnings": warnings}, task=task)


def create_backfill_outcome(outcomes: dict[str, Outcome]) -> Outcome:
    """Concatenate `outcomes`, add each period's status as the table `days`, and use the highest exit code."""
    combined = concat_period_outcomes(outcomes)
    worst = max(outcomes.values(), key=lambda outcome: outcome.exit_code)
    period_statuses = [
        {"date": period, "status": outcome.summary["status"], "reason": outcome.summary.get("reason")}
        for period, outcome in outcomes.items()
    ]
    tables = {"days": pd.DataFrame(period_statuses)} | combined.tables
    summary = {"status": worst.summary["status"], "verdicts": count_verdicts(combined.tables["gates"])}
    return Outcome(tables, summary | combined.summary, worst.exit_code, combined.task)
