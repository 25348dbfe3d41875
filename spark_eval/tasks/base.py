"""The interface between a task and the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.stored_groups import SegmentTypes
from spark_eval.analysis.table_spec import TableSpec
from spark_eval.api.base import BaseResult
from spark_eval.core.arrays import Columns
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import TaskSpec
from spark_eval.engine.source import Source
from spark_eval.gates.gate_support import GateSupport
from spark_eval.metrics.binary_metrics import ROW_COUNT_COLUMNS
from spark_eval.metrics.metric_spec import Metric
from spark_eval.report.task_report import TaskReport
from spark_eval.store.schemas import StoredTable


class Task(ABC):
    """One type of evaluation. A subclass sets the class attributes, and overrides the defaults that do not suit it.

    Attributes:
        metric_specs: each metric's title, direction, range and error bound.
        metric_columns: the columns of `result.metrics` after the group's keys, in order. The last is `note`.
        count_columns: those of `metric_columns` that are integers.
        headline_metrics: the metrics that summaries show. The first orders models and segments.
        metrics_table_name: the stored table that holds `result.metrics`.
        stored_tables: further tables by name, which every stored run has for users' own queries.
        tables: every table by name, `metrics` included, in the order of the report.
        result_class: what the task's call, `load`, `rollup` and `merge` return.
        gate_support_class: declares the metrics that gates can name; by default, the metrics and counts of `metrics`.
        report_class: presents the results; by default, from the metrics and tables declared here.
    """

    metric_specs: ClassVar[Mapping[str, Metric]]
    metric_columns: ClassVar[tuple[str, ...]]
    count_columns: ClassVar[tuple[str, ...]] = ROW_COUNT_COLUMNS
    headline_metrics: ClassVar[tuple[str, ...]]
    metrics_table_name: ClassVar[str]
    stored_tables: ClassVar[Mapping[str, StoredTable]] = {}
    tables: ClassVar[Mapping[str, TableSpec]]
    result_class: ClassVar[type[BaseResult]] = BaseResult
    gate_support_class: ClassVar[type[GateSupport]] = GateSupport
    report_class: ClassVar[type[TaskReport]] = TaskReport

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self.name = spec.name
        self.gate_support = self.gate_support_class(self)
        self.report = self.report_class(self)

    @abstractmethod
    def compute_evaluation(
        self, source: Source, settings: Settings, *, for_storage: bool = False, may_be_unusable: bool = False
    ) -> tuple[Evaluation, dict[str, Any]]:
        """Scan `source`, and return the mergeable state with any entries to add to `result.run`.

        Args:
            for_storage: the result will be stored, so histograms must be fine enough to be pooled.
            may_be_unusable: an input with no usable row is not an error, as in a stream's micro-batch.
        """

    @abstractmethod
    def compute_metrics(self, evaluation: Evaluation) -> Columns:
        """Return `metric_columns`, and `group`, the index of each row's group in `evaluation.groups`."""

    def compute_default_tables(self, evaluation: Evaluation, run: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        """Return the tables that the report, the export and the command have without being asked."""
        return {}

    def get_compatibility_key(self, settings: Settings) -> dict[str, Any]:
        """Return the task's own settings that runs must share to be pooled or compared, by their names in messages."""
        return {}

    def collect_warnings(self, evaluation: Evaluation, group_index: int) -> list[str]:
        """Return the task's own warnings about one model, whose total is the group `group_index`."""
        return []

    def finalize_pooled(self, evaluation: Evaluation) -> Evaluation:
        """Validate or adjust an evaluation that was merged from the runs of `evaluation.pooled_settings`."""
        return evaluation

    def describe_by_class(self, settings: Settings, has_pairs: bool) -> tuple[Settings, SegmentTypes]:
        """Return the settings of a stored run's `AdditiveState.by_class`, and the types of its added segment columns.

        Only a task whose state has `by_class` overrides this. `has_pairs` says whether it has pairs of classes.
        """
        raise NotImplementedError

    def make_dry_run_input(self, settings: Settings) -> tuple[Settings, pa.Table]:
        """Return two synthetic rows and their settings, on which a job's arguments are tried before the real scan."""
        label = "label of " + max(settings.models, key=len)  # longer than any model's name, so distinct from all
        rows = pa.table({label: [0, 1]} | dict.fromkeys(settings.models, (0.25, 0.75)))
        return replace(settings, label=label, by=(), weight=None, weight_kind="sampling", engine="auto"), rows
