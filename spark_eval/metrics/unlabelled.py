"""Masking of the label-dependent columns of an unlabelled run, with the reason in `note`.

The engine counts the rows of such a run as negatives. Both constants below are defined by the columns that stay valid,
so a new metric or column is null until it is declared independent of the labels.
"""

from collections.abc import Collection
from typing import TypeVar

import numpy as np
import pandas as pd

from spark_eval.core.arrays import Array, Columns
from spark_eval.metrics.binary_metrics import ERROR_BOUND_COLUMNS, METRICS

NO_LABELS = "the run has no labels"
LABEL_METRICS = tuple(str(name) for name in (*METRICS, *ERROR_BOUND_COLUMNS) if name != "missing_share")
LABEL_FREE_COLUMNS = frozenset(
    {
        *("group", "model", "segment", "baseline", "metric", "set", "band", "grade", "note"),
        *("at", "top", "max_fpr", "reference"),
        *("threshold", "requested_threshold", "baseline_threshold", "tie_fraction", "baseline_tie_fraction"),
        *("score_min", "score_max", "score_from", "score_to"),
        *("rows", "share", "depth", "predicted", "predicted_error_bound", "count_error_bound"),
    }
)
Table = TypeVar("Table", Columns, pd.DataFrame)


def mask_label_metrics(metrics: Table, is_unlabelled: Array | bool = True) -> Table:
    """Return a `metrics` table whose label metrics are null, with the reason in `note`, in the `is_unlabelled` rows.

    The function is idempotent, and ignores columns that `metrics` lacks.
    """
    masked = metrics.copy()
    for name in LABEL_METRICS:
        if name in metrics:
            masked[name] = np.where(is_unlabelled, np.nan, np.asarray(metrics[name], dtype=float))
    if "note" in metrics:
        masked["note"] = np.where(is_unlabelled, NO_LABELS, np.asarray(metrics["note"], dtype=object))
    return masked


def mask_label_columns(table: Table, key_columns: Collection[str] = ()) -> Table:
    """Return a table in which all but `LABEL_FREE_COLUMNS` and `key_columns` is null, with the reason in `note`."""
    masked = table.copy()
    row_count = len(table[next(iter(table))])
    for name in table:
        if name not in LABEL_FREE_COLUMNS and name not in key_columns:
            masked[name] = np.full(row_count, np.nan)
    masked["note"] = np.full(row_count, NO_LABELS, dtype=object)
    return masked
