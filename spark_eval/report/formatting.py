"""Formatting of numbers by column name, for the report, the charts and the terminal."""

import math
from typing import Any

import pandas as pd

from spark_eval.core.group_tables import TOTAL_SEGMENT

MAX_EXACT_ERROR = 1e-15  # an error bound up to this is rounding noise, and is reported as exact
_COUNT_COLUMNS = {
    *("rows", "weight", "groups", "band", "top", "flagged", "profit"),
    *("positives", "positives_expected", "negatives", "tp", "fp", "fn", "tn"),
    *("amount", "positive_amount", "cumulative_amount", "tp_amount", "fn_amount"),
}
_PERCENT_COLUMNS = {
    *("depth", "captured", "amount_captured", "impact"),
    *("base_rate", "positive_rate", "response_rate", "cumulative_precision"),
    *("share", "reference_share", "current_share", "missing_share", "share_before", "share_after"),
}
_THRESHOLD_COLUMNS = {"threshold", "requested_threshold"}
_CONTRIBUTION_COLUMNS = {"mix", "performance"}
_DIFFERENCE_COLUMNS = {"auc_difference", "difference"}


def format_cell(column_name: str, value: Any) -> str:
    """Format `value` for the column `column_name`. An empty name stands for a column of a user's table."""
    if pd.isna(value) is True:
        return ""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if column_name in _THRESHOLD_COLUMNS:  # full precision, so that filtering on it reproduces the counts
        return repr(float(value))
    if math.isinf(value):
        return str(value)
    if not column_name:  # no thousands separators, since the number may be a year or a code
        return str(value) if isinstance(value, int) else f"{value:.10g}"
    if isinstance(value, int):
        return f"{value:,.0f}"
    return _format_weighted_count(value) if column_name in _COUNT_COLUMNS else _format_float(column_name, value)


def _format_weighted_count(value: float) -> str:
    if abs(value) >= 1000 or abs(value - round(value)) < 1e-9:
        return f"{value:,.0f}"
    return f"{value:,.1f}" if abs(value) >= 1 else f"{value:.3g}"


def _format_float(column_name: str, value: float) -> str:
    if column_name in _PERCENT_COLUMNS:
        return f"{value:.1%}" if value >= 0.01 or not value else f"{100 * value:.2g}%"
    if column_name.endswith("lift"):
        return f"{value:.2f}"
    if column_name.startswith("score_"):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.12g}"
    if "p_value" in column_name:
        return "<1e-300" if value < 1e-300 else f"{value:.3g}"
    if column_name.startswith(("red_", "amber_")):
        return f"{value:.15g}"
    if column_name in _DIFFERENCE_COLUMNS and abs(value) < 5e-5:
        return f"{value:+.2g}"
    if column_name in _DIFFERENCE_COLUMNS or column_name in _CONTRIBUTION_COLUMNS:
        return f"{round(value, 4) + 0.0:+.4f}"  # adding 0.0 turns -0.0 into 0.0
    if column_name.endswith("bound") or 0 < abs(value) < 0.001:
        return f"{value:.2g}"
    return f"{value:,.4f}" if abs(value) < 1000 else f"{value:,.0f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or the plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_interval(low: Any, high: Any) -> str:
    """Return a confidence interval, or an empty string if it is undefined."""
    return "" if pd.isna(low) else f"{low:.4f} to {high:.4f}"


def format_level(level: float) -> str:
    """Return a confidence level as a percentage."""
    return f"{100 * level:g}%"


def select_totals(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["segment"] == TOTAL_SEGMENT]
