"""The data of a result, as gates, the report and the store see it, and the scan that produces it."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, cast

import pandas as pd

from spark_eval.analysis.diagnostics import collect_warnings
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.run_info import RunInfo
from spark_eval.analysis.serialization import SerializedEvaluation
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task
from spark_eval.core.verdicts import STATUSES, is_verdict_table
from spark_eval.core.version import __version__
from spark_eval.engine.source import Source

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


class ResultState:
    """An evaluation with its run information and the tables that were computed from it."""

    def __init__(
        self, evaluation: Evaluation, run: RunInfo, pooled_parts: list[SerializedEvaluation] | None = None
    ) -> None:
        self.evaluation = evaluation
        #: How the result was computed: version, route, path, scans, seconds and, where known, name, date and input.
        self.run = run
        #: Further tables by name. They are stored, exported and reported with the result.
        self.analyses: dict[str, pd.DataFrame] = {}
        #: The last request for each table, with its arguments bound, so that a gate can recompute the table.
        self.table_requests: dict[str, Callable[[Evaluation], pd.DataFrame]] = {}
        #: The runs of a pooled result, from which it is pooled again. Empty if they are lost, and None if not pooled.
        self.pooled_parts = pooled_parts

    @property
    def settings(self) -> Settings:
        """The validated options of the evaluation."""
        return self.evaluation.settings

    @property
    def task(self) -> Task:
        return get_task(self.settings.task)

    @cached_property
    def warnings(self) -> list[str]:
        """The warnings that follow from the metrics, and then those of `run`."""
        return collect_warnings(self.evaluation) + self.run.get("warnings", [])

    @cached_property
    def default_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that a report or an export includes without a request, for every segment."""
        return self.task.compute_default_tables(self.evaluation, self.run)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row per model and segment. An undefined metric is null, with the reason in `note`."""
        return self.evaluation.to_frame(self.task.compute_metrics(self.evaluation))


def evaluate_source(
    source: Source, settings: Settings, *, for_storage: bool = False, may_be_unusable: bool = False
) -> tuple[Evaluation, RunInfo]:
    """Run `Task.compute_evaluation` on `source`, and return the evaluation with its run information."""
    start_time, previous_scan_count = time.perf_counter(), source.scan_counter.count
    evaluation, task_details = get_task(settings.task).compute_evaluation(
        source, settings, for_storage=for_storage, may_be_unusable=may_be_unusable
    )
    aggregation = (evaluation.by_class or evaluation).aggregation
    run: RunInfo = {
        "id": uuid.uuid4().hex,
        "version": __version__,
        "route": source.route,
        "route_reason": source.reason,
        "path": aggregation.path if aggregation else "exact",
        "kernel": source.scan_counter.kernel,
        "scans": max(source.scan_counter.count - previous_scan_count, 1),  # reading only the probe is not counted
        "seconds": time.perf_counter() - start_time,
    }
    return evaluation, run | cast(RunInfo, task_details)


def count_verdicts(gates: pd.DataFrame | None) -> dict[str, int]:
    """Return the number of verdicts in `gates` that `failed`, `warned`, were `skipped` and `passed`."""
    status_counts = gates["status"].value_counts() if gates is not None and is_verdict_table(gates) else {}
    count_names = ("failed", "warned", "skipped", "passed")
    return {name: int(status_counts.get(status, 0)) for name, status in zip(count_names, STATUSES, strict=True)}


def get_run_status(gates: pd.DataFrame | None) -> str:
    """Return `"degraded"` if a verdict in `gates` failed, and otherwise `"passed"`."""
    return "degraded" if count_verdicts(gates)["failed"] else "passed"


def sort_by_severity(gates: pd.DataFrame) -> pd.DataFrame:
    """Sort verdicts stably, failures first."""
    return gates.sort_values("status", key=lambda status: status.map(STATUSES.index), kind="stable")
