"""The multiclass task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.stored_groups import SegmentTypes
from spark_eval.core.additive_statistics import filter_statistics
from spark_eval.core.arrays import Columns
from spark_eval.core.settings import CLASS_COLUMN, NEGATIVE_CLASS_COLUMN, Settings
from spark_eval.engine.source import Source
from spark_eval.store.schemas import StoredTable, make_fields
from spark_eval.tasks.base import Task
from spark_eval.tasks.multiclass import class_metrics, class_tables
from spark_eval.tasks.multiclass.binarization import to_binary_settings
from spark_eval.tasks.multiclass.class_evaluation import scan_classes
from spark_eval.tasks.multiclass.class_matching import format_class_list
from spark_eval.tasks.multiclass.gate_metrics import MulticlassGateSupport
from spark_eval.tasks.multiclass.report import MulticlassReport
from spark_eval.tasks.multiclass.result import MulticlassResult
from spark_eval.tasks.multiclass.settings import MulticlassSettings
from spark_eval.tasks.multiclass.tables import TABLES

_PER_CLASS_FIELDS = (
    pa.field("class", pa.string()),
    pa.field("rows", pa.int64()),
    *make_fields(pa.float64(), "positives flagged tp precision recall f1 fpr auc auc_error_bound average_precision"),
)
STORED_TABLES = {"per_class": StoredTable(_PER_CLASS_FIELDS, class_tables.compute_class_columns)}


class MulticlassTask(Task):
    """The task whose state is additive statistics, and a binary evaluation with a group for each class."""

    metric_specs = class_metrics.METRICS
    metric_columns = class_tables.COLUMNS
    headline_metrics = (
        "accuracy",
        "balanced_accuracy",
        "f1_macro",
        "auc_ovr_macro",
        "auc_ovo_macro",
        "log_loss",
        "mcc",
    )
    metrics_table_name = "multiclass_metrics"
    stored_tables = STORED_TABLES
    tables = TABLES
    result_class = MulticlassResult
    gate_support_class = MulticlassGateSupport
    report_class = MulticlassReport

    def compute_evaluation(
        self, source: Source, settings: Settings, *, for_storage: bool = False, may_be_unusable: bool = False
    ) -> tuple[Evaluation, dict[str, Any]]:
        return scan_classes(source, MulticlassSettings.require_instance(settings), for_storage), {}

    def compute_metrics(self, evaluation: Evaluation) -> Columns:
        return class_tables.compute_metrics(evaluation)

    def compute_default_tables(self, evaluation: Evaluation, run: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        settings = MulticlassSettings.require_instance(evaluation.settings)
        tables = {"per_class": class_tables.per_class(evaluation), "confusion": class_tables.confusion(evaluation)}
        if settings.has_scores:
            tables["top_k"] = class_tables.top_k(evaluation, [k for k in (1, 2, 3, 5, 10) if k < len(settings.classes)])
        if class_tables.has_probabilities(evaluation).any():
            tables["calibration"] = class_tables.calibration(evaluation)
        return tables

    def get_compatibility_key(self, settings: Settings) -> dict[str, Any]:
        settings = MulticlassSettings.require_instance(settings)
        return {
            "the list of scored classes": sorted(settings.class_names) if settings.has_scores else None,
            "the use of predicted classes": "on" if settings.predicted else "off",
        }

    def collect_warnings(self, evaluation: Evaluation, group_index: int) -> list[str]:
        if not evaluation.metrics["rows"][group_index]:
            return []
        cells = filter_statistics(evaluation.sums, figure="confusion", group=group_index)
        present_names = set(cells["of"].to_pylist())
        classes = MulticlassSettings.require_instance(evaluation.settings).classes
        if not (absent_classes := [value for value in classes if str(value) not in present_names]):
            return []
        model = evaluation.groups["model"][group_index].as_py()
        return [f'"{model}": no row is of the class {format_class_list(absent_classes)}, which the averages leave out.']

    def finalize_pooled(self, evaluation: Evaluation) -> Evaluation:
        """Mask the AUCs of pairs of classes unless every run has them, since they would describe fewer rows."""
        by_class = evaluation.by_class
        if by_class is None or all(NEGATIVE_CLASS_COLUMN in part.segment_columns for part in by_class.pooled_settings):
            return evaluation
        is_pair_breakdown = np.array([NEGATIVE_CLASS_COLUMN in columns for columns in by_class.settings.breakdowns])
        is_pair = is_pair_breakdown[by_class.groups["breakdown"].to_numpy()]
        masked = {name: np.where(is_pair, np.nan, by_class.metrics[name]) for name in ("auc", "auc_error_bound")}
        return evaluation.with_by_class(replace(by_class, metrics=by_class.metrics | masked))

    def describe_by_class(self, settings: Settings, has_pairs: bool) -> tuple[Settings, SegmentTypes]:
        settings = MulticlassSettings.require_instance(settings)
        class_types: SegmentTypes = {key: list(settings.class_names) for key in (CLASS_COLUMN, NEGATIVE_CLASS_COLUMN)}
        return to_binary_settings(settings, with_pairs=has_pairs), class_types

    def make_dry_run_input(self, settings: Settings) -> tuple[Settings, pa.Table]:
        """Use one model, since the real model names depend on the input's columns."""
        settings = MulticlassSettings.require_instance(super().make_dry_run_input(settings)[0])
        predicted = () if settings.has_scores else ("p",)
        rows = pa.table({"y": [0, 1], "p": [0, 1] if predicted else [[0.75, 0.25], [0.25, 0.75]]})
        return replace(settings, label="y", models=("p",), predicted=predicted, classes=(0, 1)), rows
