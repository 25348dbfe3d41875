"""The rows that a gate with `table=` checks."""

import inspect

import numpy as np
import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.table_spec import TableSpec
from spark_eval.core.arrays import Array
from spark_eval.core.errors import NoDataError, SparkEvalError
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.core.task_registry import get_task
from spark_eval.core.validation import validate_choice
from spark_eval.core.verdicts import UNDEFINED_METRIC
from spark_eval.gates import scope
from spark_eval.gates.rules import Gate
from spark_eval.gates.values import select_column

# The order of the key columns in a verdict's `row`. In a user's own table, each of these that occurs is a key.
_KEY_COLUMN_ORDER = (
    *("class", "against", "actual", "k", "grade", "feature", "set", "metric", "at", "baseline", "request", "band"),
    *("breakdown", "requested_threshold", "threshold"),
)
_MAX_KEY_COLUMNS = 2


def get_table(result: ResultState, evaluation: Evaluation, name: str) -> pd.DataFrame:
    """Return the table `name` with the arguments of the job or the last call, or else with its default arguments.

    `evaluation` is the result's own, or an exact recount from which the table is computed again.
    """
    is_recount = evaluation is not result.evaluation
    if name in result.analyses and not (is_recount and name in result.table_requests):
        return result.analyses[name]
    if name in result.table_requests:
        return result.table_requests[name](evaluation)
    if name == "metrics":
        return evaluation.to_frame(result.task.compute_metrics(evaluation)) if is_recount else result.metrics
    spec = result.task.tables.get(name)
    if spec is None or spec.compute is None or _requires_arguments(spec):
        raise SparkEvalError(
            f'The gate needs the table "{name}". Compute it on the result first, or list it in the job\'s analyses.'
        )
    return spec.compute(evaluation)


def _requires_arguments(spec: TableSpec) -> bool:
    assert spec.compute is not None
    _, *parameters = inspect.signature(spec.compute).parameters.values()
    return spec.requires_arguments or any(parameter.default is parameter.empty for parameter in parameters)


def _resolve_table_spec(task_name: str, table_name: str, table: pd.DataFrame) -> TableSpec:
    """Return the task's spec of `table_name`, or infer one for a table that the user has put in `result.analyses`.

    Such a table is often a copy of one of the task's, so it gets the error bounds of all of them.
    """
    specs = get_task(task_name).tables
    if table_name in specs:
        return specs[table_name]
    bound_columns = {name: bound_name for spec in specs.values() for name, bound_name in spec.bound_columns.items()}
    key_columns = (*_KEY_COLUMN_ORDER, "predicted") if "actual" in table else _KEY_COLUMN_ORDER

    def compute_error_bound(rows: pd.DataFrame, column: str) -> Array | None:
        bounds = (spec.compute_error_bound(rows, column) for spec in specs.values() if spec.compute_error_bound)
        return next((bound for bound in bounds if bound is not None), None)

    return TableSpec(
        table_name, key_columns=key_columns, bound_columns=bound_columns, compute_error_bound=compute_error_bound
    )


def select_table_rows(result: ResultState, evaluation: Evaluation, gate: Gate, groups: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each table row that `gate` checks. `groups` has each group's data state and `outage`."""
    assert gate.table is not None
    settings = evaluation.settings
    try:
        table = get_table(result, evaluation, gate.table)
    except NoDataError:
        table = pd.DataFrame()
    spec = _resolve_table_spec(settings.task, gate.table, table)
    models = scope.list_models(settings, gate)
    totals = groups[groups["model"].isin(models) & (groups["segment"] == TOTAL_SEGMENT)]
    no_findings = totals.assign(has_no_findings=~totals["has_no_data"], has_table_segments=True)
    if table.empty and len(table.columns) and spec.lists_findings:
        validate_choice(gate.metric, f'The column of "{gate.table}" to check', list(map(str, table.columns)))
        return no_findings
    if table.empty:
        keys = [(model, TOTAL_SEGMENT) for model in models]
        return scope.create_outage_rows(keys, UNDEFINED_METRIC, f'the table "{gate.table}" has no rows')

    rows = _select_values(table, spec, gate, settings.task)
    # A table that was requested for some models covers only those, but a model without data drops out of any table.
    has_outage = totals["has_no_data"] | totals["outage"].notna()
    is_covered = totals["model"].isin([gate.model, *rows["model"].unique()]) | has_outage
    if "model" in table and (rows["segment"] == TOTAL_SEGMENT).any() and not spec.lists_findings:
        selected_groups = scope.select_groups(groups, gate, settings)
        is_reported = selected_groups["model"].isin(totals["model"][is_covered]) | (not is_covered.any())
        rows = selected_groups[is_reported].merge(rows, "left", GROUP_NAME_COLUMNS)
        counts_rows = settings.weights_repeat_rows or not settings.is_weighted
        row_size = rows["row_positives"].fillna(rows.get("size", np.nan))
        return rows.assign(size=row_size) if counts_rows else rows

    # The table's rows are not the result's groups, so by default every row is checked.
    rows = rows.assign(size=rows["row_positives"], has_table_segments=True)
    if "model" in table and gate.model is not None:
        rows = rows[rows["model"] == gate.model]
    if gate.segment_selectors != ("total",) and len(rows):
        rows = scope.select_segments(rows, list(rows["model"].unique()), gate, settings)
    if rows.empty and spec.lists_findings:
        return no_findings
    return scope.concat_rows([rows, totals[has_outage | rows.empty]])


def _list_key_columns(table: pd.DataFrame, spec: TableSpec) -> list[str]:
    """Return the columns that label a row of `table`. A job adds `request` to a table that it computes repeatedly."""
    key_columns = [name for name in (*spec.key_columns, "request") if name in table]
    if "grade" in key_columns:  # a grade is the name of its band
        key_columns = [name for name in key_columns if name != "band"]
    ordered_columns = dict.fromkeys([*(name for name in _KEY_COLUMN_ORDER if name in key_columns), *key_columns])
    return list(ordered_columns)[:_MAX_KEY_COLUMNS]


def _select_values(table: pd.DataFrame, spec: TableSpec, gate: Gate, task_name: str) -> pd.DataFrame:
    """Return `value`, `bound` and a `row` label for each row of `table`."""
    numeric_columns = [
        str(name) for name in table.columns if pd.api.types.is_numeric_dtype(table[name]) or table[name].isna().all()
    ]
    column = validate_choice(gate.metric, f'The column of "{gate.table}" to check', numeric_columns)
    table = table.reset_index(drop=True)
    if spec.compute_error_bound and (bound := spec.compute_error_bound(table, column)) is not None:
        table = table.assign(**{f"{column}_error_bound": bound})
    key_columns = _list_key_columns(table, spec)
    labels = [
        ", ".join(f"{name} {value}" for name, value in zip(key_columns, key, strict=True) if not pd.isna(value)) or None
        for key in table[key_columns].itertuples(index=False)
    ]
    missing_group_names = {name: TOTAL_SEGMENT for name in GROUP_NAME_COLUMNS if name not in table}
    metric_specs = get_task(task_name).metric_specs
    values = select_column(table.assign(**missing_group_names), column, metric_specs, spec.bound_columns)
    # An empty band or class is a property of the scores. An empty group is an outage, which `has_no_data` marks.
    is_empty = table["rows"] == 0 if "rows" in table and key_columns and gate.table != "metrics" else False
    return values.assign(
        row=labels if key_columns else None,
        is_empty=is_empty,
        row_positives=table["positives"].astype(float) if "positives" in table else np.nan,
    )
