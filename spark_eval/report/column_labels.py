"""Titles and descriptions of the columns that tables of several tasks, or of `analysis/`, have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from spark_eval.core.task_registry import get_task

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


@dataclass(frozen=True)
class ColumnLabel:
    """A column's entry in a table's glossary, and its title if that is not derived from its name."""

    description: str = ""
    title: str = ""


_ACRONYMS = ("auc", "ks", "psi", "ece", "tpr", "fpr", "tp", "fp", "fn", "tn", "npv", "mcc", "f1")
_WORD_TITLES = {acronym: acronym.upper() for acronym in _ACRONYMS}
_WORD_TITLES |= {"gini": "Gini", "brier": "Brier", "jeffreys": "Jeffreys"}
_WORD_TITLES |= {"development": "dev.", "se": "standard error"}
COLUMN_LABELS = {
    "depth": ColumnLabel("The share of all rows that is flagged, counted from the top."),
    "score_min": ColumnLabel(title="Lowest score"),
    "score_max": ColumnLabel(title="Highest score"),
    "response_rate": ColumnLabel("The share of the band that is positive."),
    "lift": ColumnLabel("How many times as many positives there are as in rows chosen at random."),
    "cumulative_lift": ColumnLabel("The lift of all rows from the top down to here."),
    "cumulative_precision": ColumnLabel("The share of positives from the top down to here."),
    "captured": ColumnLabel("The share of all positives that is found from the top down to here."),
    "amount_captured": ColumnLabel("The share of the positives' whole amount that is found from the top down to here."),
    "tp": ColumnLabel("True positives: positives that are flagged."),
    "fp": ColumnLabel("False positives: negatives that are flagged."),
    "fn": ColumnLabel("False negatives: positives that are not flagged."),
    "tn": ColumnLabel("True negatives: negatives that are not flagged."),
    "tpr": ColumnLabel("The share of the positives that is flagged.", title="Recall (TPR)"),
    "fpr": ColumnLabel("The share of the negatives that is flagged."),
    "precision": ColumnLabel("The share of the flagged rows that is positive."),
    "npv": ColumnLabel("The share of the other rows that is negative."),
    "f1": ColumnLabel("The harmonic mean of precision and recall."),
    "mcc": ColumnLabel("The correlation of flags and outcomes: 0 is chance, and 1 is perfect."),
    "interval": ColumnLabel("The confidence interval of the metric before it."),
    "ci_low": ColumnLabel("The lower end of the confidence interval.", title="Interval from"),
    "ci_high": ColumnLabel("The upper end of the confidence interval.", title="Interval to"),
    "p_value": ColumnLabel("The chance of so large a difference if there truly were none.", title="p-value"),
    "p_value_worse": ColumnLabel("The chance of so low an AUC if the reference still held.", title="p-value, worse"),
    "p_value_adjusted": ColumnLabel(
        "The chance of such a finding anywhere in the search, if nothing is wrong.", title="Adjusted p-value"
    ),
    "jeffreys_p_value": ColumnLabel(
        "Small if the grade has more positives than its predicted rate allows.", title="Jeffreys p-value"
    ),
    "predicted": ColumnLabel("The positive rate that the scores, or the grade, predict."),
    "observed": ColumnLabel("The observed positive rate."),
    "psi": ColumnLabel("The population stability index: 0 is no shift, and over 0.25 is often called large."),
    "smoothed_bands": ColumnLabel("Bands with no rows on one side, which count half a row there.", title="Empty bands"),
    "ece": ColumnLabel("The expected calibration error: the mean gap between predicted and observed rates."),
    "information_value": ColumnLabel("How well the feature's bands tell the classes apart: 0 is not at all."),
    "woe": ColumnLabel("Above 0 if the band has more than its share of the negatives.", title="Weight of evidence"),
    "monotone": ColumnLabel("Whether the rate of positives only rises, or only falls, along the bands."),
    "mix": ColumnLabel("The part of the change of AUC that is due to the segment's share."),
    "performance": ColumnLabel("The part of the change of AUC that is due to how the segment's rows are ranked."),
    "impact": ColumnLabel("The share of the log loss that fixing the segment would save."),
    "auc_expected": ColumnLabel("The AUC that the segment's own scores lead one to expect."),
    "partial_auc": ColumnLabel("The area under the ROC curve up to the given false positive rate."),
    "k": ColumnLabel("How many of the highest scores count.", title="k"),
    "groups_left_out": ColumnLabel("Groups with nothing to rank: no relevant row, or for an AUC one class only."),
    "explanation": ColumnLabel(title="What was compared"),
    "compared": ColumnLabel("The metric itself or, against a baseline, its change.", title="Compared value"),
    "rows_missing_score": ColumnLabel(title="No score"),
    "rows_missing_label": ColumnLabel(title="No label"),
    "rows_missing_weight": ColumnLabel(title="No weight"),
    "rows_other_label": ColumnLabel(title="Other label"),
    "rows_zero_weight": ColumnLabel(title="Zero weight"),
    "rows_undated": ColumnLabel("Rows with no value in the date column, which belong to no period.", title="No date"),
    "rows_immature": ColumnLabel("Predictions whose label cannot be known yet.", title="Too young"),
    "labels_undated": ColumnLabel(title="No date"),
    "labels_unmatched": ColumnLabel(
        "Labels whose key is missing, or matches no prediction of this run.", title="No prediction"
    ),
    "labels_after_as_of": ColumnLabel("Labels dated after the day as of which the labels are known.", title="Too late"),
    "labels_immature": ColumnLabel(title="Prediction too young"),
    "labels_outside_window": ColumnLabel(
        "Labels dated before their prediction, or past the window.", title="Outside the window"
    ),
    "labels_duplicate": ColumnLabel("Further labels of a prediction that already has one.", title="Duplicate"),
    "tie_fraction": ColumnLabel(
        "The share of the rows with exactly this score that is flagged.", title="Share of the tie"
    ),
}
#: The columns that sum weights in a weighted evaluation, and otherwise count rows.
WEIGHTED_COLUMNS = ("positives", "negatives", "tp", "fp", "fn", "tn", "flagged", "positives_expected")


def get_column_title(name: str, task: Task | None = None) -> str:
    """Return the title that `task` or `COLUMN_LABELS` declares for `name`, or else `name` in sentence case."""
    if task is not None and name in task.metric_specs:
        return task.metric_specs[name].title
    if name.endswith("_error_bound"):
        return f"{get_column_title(name.removesuffix('_error_bound'), task)} within"
    words = " ".join(_WORD_TITLES.get(word, word) for word in name.split("_"))
    return _get_label(name, task).title or words[:1].upper() + words[1:]


def get_column_description(name: str, task: Task) -> str:
    """Return the glossary entry of `name`, or an empty string.

    The default task's metrics, such as `auc`, also occur in the tables of other tasks, and keep their descriptions.
    """
    metric = task.metric_specs.get(name) or get_task().metric_specs.get(name)
    return (metric.description if metric else "") or _get_label(name, task).description


def _get_label(name: str, task: Task | None) -> ColumnLabel:
    task_labels = {} if task is None else task.report.column_labels
    return task_labels.get(name) or COLUMN_LABELS.get(name, ColumnLabel())
