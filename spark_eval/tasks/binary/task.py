"""The binary task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis import curves
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.row_access import build_evaluation
from spark_eval.core.arrays import Columns
from spark_eval.core.settings import Settings
from spark_eval.engine.prepare.binary_normalizer import BinaryNormalizer
from spark_eval.engine.prepare.label_rules import format_label
from spark_eval.engine.prepare.scan import prepare_scan
from spark_eval.engine.runner import aggregate_rows
from spark_eval.engine.source import Source
from spark_eval.metrics import binary_metrics
from spark_eval.tasks.base import Task
from spark_eval.tasks.binary.gate_metrics import BinaryGateSupport
from spark_eval.tasks.binary.report import BinaryReport
from spark_eval.tasks.binary.result import Result
from spark_eval.tasks.binary.tables import TABLES


class BinaryTask(Task):
    """Its state is a score histogram for each model and segment."""

    metric_specs = binary_metrics.METRICS
    metric_columns = binary_metrics.METRIC_TABLE_COLUMNS
    headline_metrics = ("auc", "gini", "ks", "average_precision", "log_loss", "brier")
    metrics_table_name = "metrics"
    tables = TABLES
    result_class = Result
    gate_support_class = BinaryGateSupport
    report_class = BinaryReport

    def compute_evaluation(
        self, source: Source, settings: Settings, *, for_storage: bool = False, may_be_unusable: bool = False
    ) -> tuple[Evaluation, dict[str, Any]]:
        scan = replace(prepare_scan(source, settings), allows_no_usable_rows=may_be_unusable)
        aggregation = aggregate_rows(scan, for_storage=for_storage)
        normalizer = aggregation.scan.normalizer
        assert isinstance(normalizer, BinaryNormalizer)
        label_rule = normalizer.label_rule
        return build_evaluation(aggregation), {
            "positive": None if label_rule.positive is None else format_label(label_rule.positive),
            "negative": ", ".join(sorted(map(format_label, label_rule.negatives))) or None,
        }

    def compute_metrics(self, evaluation: Evaluation) -> Columns:
        return {"group": np.arange(evaluation.groups.num_rows), **evaluation.metrics}

    def compute_default_tables(self, evaluation: Evaluation, run: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        if not evaluation.has_labels or evaluation.bins is None:
            return {}
        return {"gains": curves.gains(evaluation, depths=run.get("gains_depths"))}

    def make_dry_run_input(self, settings: Settings) -> tuple[Settings, pa.Table]:
        dry_run_settings, rows = super().make_dry_run_input(Settings(models=settings.models))
        return replace(dry_run_settings, amount=settings.amount and dry_run_settings.label), rows
