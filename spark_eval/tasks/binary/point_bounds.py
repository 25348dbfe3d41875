"""Error bounds of the columns in a table of operating points, derived from the bounds of its counts."""

import itertools

import numpy as np
import pandas as pd

from spark_eval.core.arrays import Array
from spark_eval.metrics.confusion import compute_confusion_rates

_REQUIRED_COLUMNS = {"tp", "fp", "fn", "tn", "tp_error_bound", "fp_error_bound"}
_AMOUNT_COLUMNS = ("amount_captured", "tp_amount", "fn_amount")


def compute_point_error_bound(table: pd.DataFrame, column_name: str) -> Array | None:
    """Return the maximum difference between `column_name` and its value at the requested operating point.

    Returns None if `table` is not a table of operating points, or if the column does not derive from its counts.
    """
    if not set(table.columns) >= _REQUIRED_COLUMNS:
        return None
    if column_name in _AMOUNT_COLUMNS and {*_AMOUNT_COLUMNS, "amount_captured_error_bound"} <= set(table.columns):
        return _compute_amount_error_bound(table, column_name)
    return _compute_rate_error_bound(table, column_name)


def _get_count_error_bound(table: pd.DataFrame, count_name: str) -> Array:
    bound_name = f"{count_name}_error_bound"
    return table.get(f"requested_{bound_name}", table[bound_name]).to_numpy(float)


def _compute_rate_error_bound(table: pd.DataFrame, column_name: str) -> Array | None:
    """A rate is monotonic in each of tp and fp, so its extremes lie at the corners of their error intervals."""
    tp, fp, fn, tn = (table[name].to_numpy(float) for name in ("tp", "fp", "fn", "tn"))
    positives, negatives = tp + fn, fp + tn
    tp_error, fp_error = _get_count_error_bound(table, "tp"), _get_count_error_bound(table, "fp")
    corners = [
        compute_confusion_rates(
            np.clip(tp + tp_sign * tp_error, 0, positives),
            np.clip(fp + fp_sign * fp_error, 0, negatives),
            positives,
            negatives,
        )
        for tp_sign, fp_sign in itertools.product((-1, 1), repeat=2)
    ]
    if column_name not in corners[0]:
        return None
    values = table[column_name].to_numpy(float)
    return np.nan_to_num(np.fmax.reduce([np.abs(corner[column_name] - values) for corner in corners]))


def _compute_amount_error_bound(table: pd.DataFrame, column_name: str) -> Array:
    """The bound is the group's whole amount where an inexact threshold leaves the captured amount unknown."""
    is_inexact = _get_count_error_bound(table, "tp") > table["tp_error_bound"]
    default_bound = table["amount_captured_error_bound"].mask(is_inexact, 1.0)
    fraction_bound = table.get("requested_amount_captured_error_bound", default_bound).to_numpy(float)
    if column_name == "amount_captured":
        return fraction_bound
    return fraction_bound * np.abs((table["tp_amount"] + table["fn_amount"]).to_numpy(float))
