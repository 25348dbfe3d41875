"""The values that a gate checks, as a table with `value` and its error `bound` for each model and segment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.table_arguments import compute_per_model
from spark_eval.core.errors import NoDataError, SparkEvalError, format_suggestion
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.limits import MAX_K
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task
from spark_eval.core.validation import validate_integer
from spark_eval.gates.metric_index import get_metric_index
from spark_eval.gates.rules import Gate
from spark_eval.metrics.metric_spec import Metric

if TYPE_CHECKING:
    from spark_eval.gates.gate_support import GateMetric, GateSupport


def get_gate_support(settings: Settings) -> GateSupport:
    return get_task(settings.task).gate_support


def get_gate_metric(settings: Settings, gate: Gate) -> GateMetric:
    """Return the metric of a gate that has no `table`, as the task of `settings` declares it.

    Raises:
        SparkEvalError: the task lacks that metric, or lacks the significance test that `gate` requests.
    """
    metrics_by_task = get_metric_index().declarations[gate.metric_name]
    metric = metrics_by_task.get(settings.task)
    if metric is None:
        metric_names = [other.name for other in get_gate_support(settings).list_metrics()]
        raise SparkEvalError(
            f"The gate on {gate.metric} is for a {' or '.join(metrics_by_task)} evaluation, not a {settings.task} "
            f"one. {format_suggestion(gate.metric, metric_names)}"
        )
    if gate.significant and not metric.has_significance_test:
        raise SparkEvalError(f"The gate on {gate.metric} cannot be `significant` in a {settings.task} evaluation.")
    return metric


def compute_metric_values(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    """Return `value` and `bound`, and where known `se` and `remark`, for a gate that has no `table`.

    A group whose metric is undefined has no row, or NaN as its `value`.
    """
    if isinstance(gate.at, Mapping):
        points = gate.at
        return compute_per_model(
            evaluation, points, lambda model: compute_metric_values(evaluation, replace(gate, at=points[model]))
        )
    settings = evaluation.settings
    try:
        return get_gate_support(settings).compute_values(evaluation, gate, get_gate_metric(settings, gate))
    except NoDataError:
        return create_undefined_values(evaluation, "this run has no usable row")


def get_point(gate: Gate) -> float:
    """Return `gate.at` inside `GateMetric.compute`, where a metric with `requires_point` has one number."""
    assert gate.at is not None
    assert not isinstance(gate.at, dict)
    return gate.at


def get_k(gate: Gate) -> int:
    """Return `get_point(gate)` as the validated length of a top-k list."""
    point = get_point(gate)
    return validate_integer(int(point) if point % 1 == 0 else point, "`at`", 1, MAX_K)


def get_group_names(evaluation: Evaluation) -> pd.DataFrame:
    """Return the `model` and `segment` of each group of `evaluation`."""
    return evaluation.groups.select(GROUP_NAME_COLUMNS).to_pandas()


def create_undefined_values(evaluation: Evaluation, remark: str | None = None) -> pd.DataFrame:
    return get_group_names(evaluation).assign(value=np.nan, bound=0.0, se=np.nan, remark=remark)


def select_column(
    table: pd.DataFrame,
    column_name: str,
    metric_specs: Mapping[str, Metric] | None = None,
    bound_columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Return one column of `table` as `value`, with its error `bound`.

    The bound is the first of these columns that `table` has, or else 0: `<column_name>_error_bound`, the bound that
    `metric_specs` declares for a metric of that name, and the entry in `bound_columns`.
    """
    bound_factors = {f"{column_name}_error_bound": 1.0}
    metric = (metric_specs or {}).get(column_name)
    # A metric that is its own `bound_column` has a relative error, which a table of other rows need not share.
    if metric and metric.bound_column and metric.bound_column != column_name:
        bound_factors.setdefault(metric.bound_column, metric.bound_factor)
    if bound_columns and column_name in bound_columns:
        bound_factors.setdefault(bound_columns[column_name], 1.0)
    bound = next((table[name].astype(float) * factor for name, factor in bound_factors.items() if name in table), 0.0)
    return table[GROUP_NAME_COLUMNS].assign(value=table[column_name].astype(float), bound=bound).fillna({"bound": 0.0})
