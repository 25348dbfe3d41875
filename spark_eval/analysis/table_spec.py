"""The declaration of a result table, which job files, flags, gates and the report read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from spark_eval.core.arrays import Array

INTERVAL_BOUNDS = {"ci_low": "ci_error_bound", "ci_high": "ci_error_bound"}


@dataclass(frozen=True)
class TableSpec:
    """One table's name, keys, error bounds and display.

    Attributes:
        name: the key in `result.analyses` and in a job's `analyses`; the stored table is `analysis_<name>`.
        title: the heading in the report; by default, derived from `name`.
        description: one line on how to read the table.
        compute: a function of an `Evaluation` and the user's arguments; None if the table needs a second input.
        key_columns: the columns that identify a row within its model and segment.
        bound_columns: for a column whose error bound is not `<column>_error_bound`, the column that holds it.
        compute_error_bound: a function of the table and a column's name, for bounds that derive from other columns.
            It returns None for a column or a table that it does not cover.
        display_columns: the columns that the terminal and the report show after `model` and `segment`; by default, all.
        required_columns: those by which the report tells this table from a user's table of the same name; by default,
            `model`, `segment` and `display_columns`.
        requires_arguments: `compute` needs one of its optional arguments, so a gate cannot call it with none.
        requires_segments: `compute` needs a breakdown, so a job's dry run skips it.
        lists_findings: the rows are findings, so an empty table means that the check has passed.
        uses_unlabelled_rows: rows with no label count too.
        prints_totals_only: the terminal omits the segments' rows.
        expands_segments: the segments' rows are the subject, so the report does not collapse them below the totals.
        default_request: if set, a job always adds a `request` column, with this value for a call with no arguments.
        identifies_requests: `key_columns` already distinguish several calls, so a job adds no `request` column.
    """

    name: str
    title: str = ""
    description: str = ""
    compute: Callable[..., pd.DataFrame] | None = None
    key_columns: tuple[str, ...] = ()
    bound_columns: Mapping[str, str] = field(default_factory=dict)
    compute_error_bound: Callable[[pd.DataFrame, str], Array | None] | None = None
    display_columns: tuple[str, ...] = ()
    required_columns: tuple[str, ...] = ()
    requires_arguments: bool = False
    requires_segments: bool = False
    lists_findings: bool = False
    uses_unlabelled_rows: bool = False
    prints_totals_only: bool = False
    expands_segments: bool = False
    default_request: str | None = None
    identifies_requests: bool = False


def index_tables(*specs: TableSpec) -> dict[str, TableSpec]:
    """Return `specs` by name, in the given order, which the report follows for the tables that have a title."""
    return {spec.name: spec for spec in specs}
