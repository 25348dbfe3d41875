"""The gate metrics of all registered tasks, by name.

A `Gate` is declared before its task is known, so a name or alias has one meaning in all tasks. On a conflict, the task
that was registered first decides: "recall" is an alias of the binary "tpr", so a ranking's recall is indexed as "tpr".
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from spark_eval.core.task_registry import list_tasks

if TYPE_CHECKING:
    from spark_eval.gates.gate_support import GateMetric
    from spark_eval.tasks.base import Task


@dataclass(frozen=True)
class MetricIndex:
    """The lookup tables from the name in a gate to its declarations.

    Attributes:
        canonical_names: the canonical name for each accepted name, in lower case. Verdicts store the canonical name.
        declarations: for each canonical name, the metric of each task that has it, by the task's name.
    """

    canonical_names: Mapping[str, str]
    declarations: Mapping[str, Mapping[str, GateMetric]]


def get_metric_index() -> MetricIndex:
    """Return the index of the tasks that are registered now."""
    return _build_metric_index(tuple(list_tasks()))


@lru_cache(maxsize=1)
def _build_metric_index(tasks: tuple[Task, ...]) -> MetricIndex:
    canonical_names: dict[str, str] = {}
    declarations: dict[str, dict[str, GateMetric]] = {}
    for task in tasks:
        for metric in task.gate_support.list_metrics():
            canonical_name = canonical_names.setdefault(metric.name.lower(), metric.name)
            declarations.setdefault(canonical_name, {})[task.name] = metric
            for alias in metric.aliases:
                canonical_names.setdefault(alias.lower(), canonical_name)
    return MetricIndex(canonical_names, declarations)
