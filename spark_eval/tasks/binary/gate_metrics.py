"""The gate metrics of a binary evaluation: the `metrics` table, calibration, operating points and the PSI."""

import warnings
from dataclasses import replace
from functools import partial

import pandas as pd

from spark_eval.analysis import calibration, curves
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.arrays import Columns
from spark_eval.core.errors import SparkEvalError, SparkEvalWarning
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.settings import Settings
from spark_eval.gates.gate_support import GateMetric, GateSupport
from spark_eval.gates.rules import Gate
from spark_eval.gates.values import create_undefined_values, get_group_names, get_point, select_column
from spark_eval.metrics.binary_metrics import METRICS, get_error_bound
from spark_eval.metrics.inference import compute_test_standard_error
from spark_eval.metrics.unlabelled import LABEL_FREE_COLUMNS
from spark_eval.tasks.binary.point_bounds import compute_point_error_bound

# The rates and counts of a confusion matrix, with their aliases.
_CONFUSION_ALIASES = {
    **dict.fromkeys(("tp", "fp", "fn", "tn"), ()),
    "tpr": ("recall", "sensitivity", "true_positive_rate"),
    "fnr": ("miss_rate",),
    "fpr": ("false_positive_rate",),
    "tnr": ("specificity",),
    "accuracy": (),
    "precision": ("ppv",),
    "npv": (),
    "f1": ("f1_score",),
    "mcc": (),
    "depth": ("alert_rate",),
    "youden_j": (),
}
_GAINS_ALIASES = {"lift": (), "captured": ("capture_rate",), "amount_captured": ()}
# The metrics that have a significance test, with their standard error as a multiple of the AUC's.
_STANDARD_ERROR_FACTORS = {"auc": 1, "gini": 2}
# The metrics that are defined for a run with no label column. So is `depth` at a threshold.
_LABEL_FREE_METRICS = frozenset(
    {"rows", "rows_missing", "rows_missing_score", "rows_missing_weight", "rows_zero_weight", "missing_share", "psi"}
)


class BinaryGateSupport(GateSupport):
    """Adds the metrics that are computed from the score histograms, and measures a group's size in positives."""

    explains_changes = True

    def list_metrics(self) -> list[GateMetric]:
        histogram_metric = partial(GateMetric, needs_full_rescan=False)
        point_metric = partial(histogram_metric, requires_point=True)
        return [
            *map(_extend_summary_metric, super().list_metrics()),
            *(histogram_metric(name, _compute_calibration_error) for name in ("ece", "max_calibration_error")),
            *(
                point_metric(name, _compute_gains_metric, aliases, default_point_type="depth")
                for name, aliases in _GAINS_ALIASES.items()
            ),
            *(point_metric(name, _compute_confusion_metric, aliases) for name, aliases in _CONFUSION_ALIASES.items()),
            *(
                point_metric(name, _compute_partial_auc, point_types=("fpr",), default_point_type="fpr")
                for name in ("partial_auc", "standardized_partial_auc")
            ),
            histogram_metric("psi", _raise_missing_reference, measures_drift=True),
        ]

    def select_metric_column(self, column_name: str, evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
        return _select_summary_metric(get_group_names(evaluation), evaluation.metrics, column_name)

    def compute_values(self, evaluation: Evaluation, gate: Gate, metric: GateMetric) -> pd.DataFrame:
        if "amount" in metric.name and not evaluation.has_amounts:
            raise SparkEvalError(f"The gate on {gate.metric} needs the amounts. Evaluate with amount= (--amount).")
        is_label_free = metric.name in _LABEL_FREE_METRICS or (metric.name, gate.point_type) == ("depth", "threshold")
        if evaluation.settings.label is None and not is_label_free:
            return create_undefined_values(evaluation, "this run has no labels")
        return super().compute_values(evaluation, gate, metric)

    def get_size_column(self, settings: Settings) -> str:
        if settings.label is None:
            return "rows"
        return "positives" if settings.weights_repeat_rows else "positive_rows"

    def requires_positives(self, gate: Gate) -> bool:
        return gate.metric_name not in LABEL_FREE_COLUMNS


def _extend_summary_metric(metric: GateMetric) -> GateMetric:
    """Add what only the binary task declares to a column of the `metrics` table."""
    return replace(
        metric,
        value_range=METRICS[metric.name].value_range if metric.name in METRICS else None,
        counts_rows=metric.counts_rows or metric.name == "missing_share",
        has_significance_test=metric.name in _STANDARD_ERROR_FACTORS,
        select_stored=_select_stored_metric,
    )


def _select_summary_metric(keys: pd.DataFrame, metrics: Columns, metric_name: str) -> pd.DataFrame:
    """Add `value`, `bound` and `se` to `keys`, from the columns of a `metrics` table that has the same rows."""
    standard_error = compute_test_standard_error(metrics, metrics["auc"]) * _STANDARD_ERROR_FACTORS.get(metric_name, 1)
    values = metrics[metric_name].astype(float)
    return keys.assign(value=values, bound=get_error_bound(metrics, metric_name), se=standard_error)


def _select_stored_metric(stored_metrics: pd.DataFrame, gate: Gate) -> pd.DataFrame:
    columns = {str(name): column.to_numpy() for name, column in stored_metrics.items()}
    return _select_summary_metric(stored_metrics[["period", *GROUP_NAME_COLUMNS]], columns, gate.metric_name)


def _raise_missing_reference(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    raise SparkEvalError(f"The gate on {gate.metric} needs a reference: previous, reference_date, or the psi table.")


def _compute_calibration_error(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    return select_column(calibration.calibration_summary(evaluation), gate.metric_name)


def _compute_partial_auc(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    return select_column(curves.partial_auc(evaluation, get_point(gate)), gate.metric_name)


def _compute_gains_metric(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    """Compute lift or a captured fraction. Each segment has its own threshold, as in the `gains` table."""
    metric_name, point = gate.metric_name, get_point(gate)
    if gate.point_type == "depth":
        column_name = "cumulative_lift" if metric_name == "lift" else metric_name
        return select_column(curves.gains(evaluation, depths=point), column_name)
    if metric_name == "amount_captured" and gate.point_type == "top":
        return select_column(curves.gains(evaluation, top=point), metric_name)
    table = _compute_operating_points(evaluation, gate, per_segment=True)
    return _select_point_value(table, "tpr" if metric_name == "captured" else metric_name)


def _compute_confusion_metric(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    """Compute a rate or count. Without `per_segment`, all segments use the threshold that meets `at` in the total."""
    return _select_point_value(
        _compute_operating_points(evaluation, gate, per_segment=gate.per_segment), gate.metric_name
    )


def _compute_operating_points(evaluation: Evaluation, gate: Gate, *, per_segment: bool) -> pd.DataFrame:
    """Return each group's confusion matrix at the gate's point. `note` names a threshold that was searched for."""
    if gate.point_type == "threshold":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SparkEvalWarning)  # the verdict repeats the warning's text
            return curves.at_threshold(evaluation, get_point(gate))
    table = curves.operating_point(evaluation, per_segment=bool(per_segment), **{gate.point_type: get_point(gate)})
    threshold_owner = "its own" if per_segment else "the total's"
    notes = []
    for threshold, note in zip(table["threshold"], table["note"], strict=True):
        clauses = [None if pd.isna(threshold) else f"at {threshold_owner} threshold, {threshold:.6g}", note]
        notes.append("; ".join(clause for clause in clauses if isinstance(clause, str)) or None)
    return table.assign(note=notes)


def _select_point_value(table: pd.DataFrame, column_name: str) -> pd.DataFrame:
    """Select a rate, count or amount from a table of operating points."""
    bound = compute_point_error_bound(table, column_name)
    return table[GROUP_NAME_COLUMNS].assign(value=table[column_name].astype(float), bound=bound, remark=table["note"])
