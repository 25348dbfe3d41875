"""A task defined outside the package: the weighted mean of |label - score| ** power. `architecture.md` refers to it."""

from dataclasses import dataclass

import numpy as np

from spark_eval.analysis import additive
from spark_eval.analysis.additive_scan import compute_additive_evaluation
from spark_eval.analysis.table_spec import TableSpec, index_tables
from spark_eval.core.arrays import compute_ratio
from spark_eval.core.options import Option, select_options
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import TaskSpec
from spark_eval.metrics.binary_metrics import ROW_COUNT_COLUMNS
from spark_eval.metrics.metric_spec import Metric
from spark_eval.tasks.base import Task


@dataclass(frozen=True)
class ErrorSettings(Settings):
    power: float = 1.0


def compute_mean(evaluation, statistic):
    terms = additive.sum_terms(evaluation, figure=statistic)
    return compute_ratio(terms["total"], terms["weight"])


def compute_bias_table(evaluation, scale: float = 1.0):
    group_indices = np.arange(evaluation.groups.num_rows)
    return evaluation.to_frame({"group": group_indices, "bias": scale * compute_mean(evaluation, "residual")})


class ErrorTask(Task):
    metric_specs = {"mean_error": Metric("Mean error", direction="lower", value_range=(0.0, np.inf))}  # noqa: RUF012
    metric_columns = ("mean_error", *ROW_COUNT_COLUMNS, "note")
    headline_metrics = ("mean_error",)
    metrics_table_name = "error_metrics"
    tables = index_tables(
        TableSpec("metrics", display_columns=("rows", "mean_error")),
        TableSpec("bias", title="Bias of the scores", compute=compute_bias_table, display_columns=("bias",)),
    )

    def compute_evaluation(self, source, settings, **_):
        power = settings.power

        def compute_statistics(rows):
            return {"error": np.abs(rows.score - rows.label) ** power, "residual": rows.score - rows.label}

        return compute_additive_evaluation(source, settings, compute_statistics), {}

    def compute_metrics(self, evaluation):
        mean_error = compute_mean(evaluation, "error")
        note = np.where(np.isnan(mean_error), "no usable row", None)
        return {"group": np.arange(len(mean_error)), "mean_error": mean_error, **evaluation.metrics, "note": note}

    def get_compatibility_key(self, settings):
        return {"the power": settings.power}


SPEC = TaskSpec(
    name="error",
    command="mean-error",
    summary="compute the mean error",
    options={
        **select_options("label", "score", "weight", "by", "engine"),
        "power": Option("the exponent (1)", lambda value, name: float(value), float, {"--power": {"type": float}}),
    },
    settings_class=ErrorSettings,
    load_task=lambda: ErrorTask(SPEC),
)
