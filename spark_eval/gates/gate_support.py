"""The interface through which a task declares its gate metrics."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.settings import Settings
from spark_eval.gates.rules import OPERATING_POINT_TYPES, Gate
from spark_eval.gates.values import select_column

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


@dataclass(frozen=True)
class GateMetric:
    """A metric that a gate can name without `table`.

    Attributes:
        name: the metric's name in its task.
        compute: returns `model`, `segment`, `value` and `bound`, and optionally `se` and `remark`, for each group.
        aliases: other names that a gate may use, in any case.
        value_range: if set, `Gate` rejects a limit far outside it, such as a percentage for a fraction.
        requires_point: the gate must have `at`. Otherwise it must not.
        point_types: the values that `on` may have.
        default_point_type: the meaning of `at` in a gate that has no `on`.
        counts_rows: the metric describes the input, so it has a value for a group with no usable row.
        measures_drift: the value is a distance between two runs' scores. It needs no labels, and the limits apply to
            the value itself and not to a difference from the baseline.
        has_significance_test: the gate may have `significant`.
        needs_full_rescan: the exact value needs a rescan with no tolerance; if False, exact tables suffice.
        select_stored: does what `compute` does from the stored `metrics` of several runs, keeping their `period`.
            Without it, a baseline loads each run.
    """

    name: str
    compute: Callable[[Evaluation, Gate], pd.DataFrame]
    aliases: tuple[str, ...] = ()
    value_range: tuple[float, float] | None = None
    requires_point: bool = False
    point_types: tuple[str, ...] = OPERATING_POINT_TYPES
    default_point_type: str = "threshold"
    counts_rows: bool = False
    measures_drift: bool = False
    has_significance_test: bool = False
    needs_full_rescan: bool = True
    select_stored: Callable[[pd.DataFrame, Gate], pd.DataFrame] | None = None


class GateSupport:
    """A task's behaviour under gates. By default, a gate can name any metric or count of the `metrics` table.

    Attributes:
        unscored_statistic: the additive statistic that counts the rows which are in `rows` although the model has not
            scored them, if the task has such rows.
        requires_equal_rows: whether a model and its baseline model must have used about the same number of rows.
        explains_changes: whether a breach against stored runs is attributed to segments, as `explain` does.
    """

    unscored_statistic: ClassVar[str | None] = None
    requires_equal_rows: ClassVar[bool] = True
    explains_changes: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        self.task = task

    def list_metrics(self) -> list[GateMetric]:
        """Return the task's gate metrics."""
        task = self.task
        metrics = [
            GateMetric(name, partial(self.select_metric_column, name), spec.aliases)
            for name, spec in task.metric_specs.items()
            if name not in task.count_columns
        ]
        # A key column, such as a ranking's `k`, is an integer but not a count.
        key_columns = task.tables["metrics"].key_columns if "metrics" in task.tables else ()
        count_names = [name for name in task.count_columns if name in task.metric_columns and name not in key_columns]
        counts = [GateMetric(name, partial(self.select_metric_column, name), counts_rows=True) for name in count_names]
        return [*counts, *metrics]

    def select_metric_column(self, column_name: str, evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
        """Return a column of the `metrics` table as `value`, with its `bound`."""
        table = evaluation.to_frame(self.task.compute_metrics(evaluation))
        return select_column(table, column_name, self.task.metric_specs)

    def compute_values(self, evaluation: Evaluation, gate: Gate, metric: GateMetric) -> pd.DataFrame:
        """Validate `gate` for this task, and return `metric.compute`. `gate.at` is a number or None."""
        if metric.requires_point and gate.at is None:
            raise SparkEvalError(f"The gate on {gate.metric} needs `at` in a {self.task.name} evaluation.")
        if not metric.requires_point and gate.at is not None:
            raise SparkEvalError(f"The gate on {gate.metric} takes no `at` in a {self.task.name} evaluation.")
        return metric.compute(evaluation, gate)

    def get_size_column(self, settings: Settings) -> str:
        """Return the column of `metrics` that `min_positives` is compared with."""
        return "rows"

    def requires_positives(self, gate: Gate) -> bool:
        """Return whether a model whose total has a size of 0 fails `gate`, even if its value is defined."""
        return False
