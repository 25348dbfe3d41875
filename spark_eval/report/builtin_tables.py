"""Tells the package's own tables in `result.analyses` from the user's, and finds their `TableSpec`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.table_spec import TableSpec
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.task_registry import get_task, list_task_specs, list_tasks
from spark_eval.core.verdicts import VERDICT_SCHEMA

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task

# Display columns that depend on the arguments of a call, or that the tables of earlier releases lack.
_OPTIONAL_COLUMNS = {"request", "grade", "note", "profit", "amount", "cumulative_amount", "amount_captured"}
_OPTIONAL_COLUMNS |= {"breakdown", "tie_fraction", "interval"}


def find_table_spec(task: Task, name: str) -> TableSpec | None:
    """Return the spec of the analysis `name` in `task`, or else in another registered task.

    A user can add any task's table, such as `characteristics`, to a result.
    """
    if name == "metrics":  # `result.metrics` is not an analysis
        return None
    if name in task.tables:
        return task.tables[name]
    other_tasks = (get_task(task_spec.name) for task_spec in list_task_specs())
    return next((other.tables[name] for other in other_tasks if name in other.tables), None)


def sort_table_names(names: Iterable[str]) -> list[str]:
    """Sort the tables with a title in the order of their declaration. The others follow in the given order."""
    names = list(names)
    titled_names = [spec.name for task in list_tasks() for spec in task.tables.values() if spec.title]
    return sorted(names, key=[*titled_names, *names].index)


def get_builtin_table(result: ResultState, name: str) -> pd.DataFrame | None:
    """Return `result.analyses[name]` if it has the columns of the package's table of that name, and otherwise None."""
    table = result.analyses.get(name)
    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique:
        return None
    required_columns = _list_required_columns(result.task, name)
    if required_columns is None:
        return None
    return table if set(required_columns) - _OPTIONAL_COLUMNS <= set(table.columns) else None


def _list_required_columns(task: Task, name: str) -> Iterable[str] | None:
    if name == "gates":
        return list(VERDICT_SCHEMA.names)
    if name == "history":
        return [*GROUP_NAME_COLUMNS, "date", task.headline_metrics[0]]
    if (spec := find_table_spec(task, name)) is None:
        return None
    return spec.required_columns or [*GROUP_NAME_COLUMNS, *spec.display_columns]


def get_paired_tests(result: ResultState) -> pd.DataFrame | None:
    """Return the requested paired tests. Without any, return the task's default ones, which need no scan."""
    requested_tests = get_builtin_table(result, "compare")
    return result.task.report.compute_paired_tests(result) if requested_tests is None else requested_tests
