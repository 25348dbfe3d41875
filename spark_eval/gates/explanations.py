"""The text of verdicts: a sentence for each, and the causes of a change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from spark_eval.analysis import attribution
from spark_eval.analysis.result_state import ResultState
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.gates.baselines import Baseline, describe_runs
from spark_eval.gates.rules import Gate, format_limits
from spark_eval.gates.values import get_gate_support


def format_value(value: float, limits: Sequence[float], *, sign: str = "", as_percentage: bool = False) -> str:
    """Format `value` with the fewest digits that show on which side of each limit it lies."""
    precision, format_type = (2, "%") if as_percentage else (0, "f") if abs(value) >= 1000 else (4, "g")
    for extra_digits in range(12):
        text = f"{value:{sign},.{precision + extra_digits}{format_type}}"
        rounded = float(text.replace(",", "").rstrip("%")) / (100 if as_percentage else 1)
        if all(np.sign(round(rounded - limit, 14)) == np.sign(round(value - limit, 14)) for limit in limits):
            break
    return text


def format_explanation(verdict: dict[Any, Any], gate: Gate, baseline: Baseline | None) -> str:
    """Return the `explanation` of one verdict: its value, its baseline, the limits, and any remarks."""
    text = (f"{gate.name}: " if gate.name else "") + gate.subject
    if verdict["model"] != TOTAL_SEGMENT:
        text += f' of "{verdict["model"]}"'
    location = [
        part for part in (verdict["segment"], verdict["row"]) if isinstance(part, str) and part != TOTAL_SEGMENT
    ]
    if location:
        text += f" ({', '.join(location)})"
    text += " has no value" if np.isnan(verdict["value"]) else f" is {format_value(verdict['value'], gate.limits)}"

    baseline_name = f'"{gate.baseline}"' if gate.baseline else None
    if baseline is not None:
        baseline_name = describe_runs(baseline.get_runs((verdict["model"], verdict["segment"])))
    if baseline_name and (np.isnan(verdict["baseline"]) or np.isnan(verdict["compared"])):
        text += f" against {baseline_name}"
    elif baseline_name:
        change = format_value(verdict["compared"], gate.limits, sign="+", as_percentage=gate.relative)
        text += f" against {format_value(verdict['baseline'], [])} for {baseline_name}, a change of {change}"
    if not np.isnan(verdict["p_value"]):
        text += f" (p = {verdict['p_value']:.2g})"

    red_limits, amber_limits = format_limits(gate.min, gate.max), format_limits(gate.warn_min, gate.warn_max)
    text += "; it " + " and ".join(
        f"{verb} be {limits}" for verb, limits in (("must", red_limits), ("should", amber_limits)) if limits
    )
    remarks = [verdict.get(name) for name in ("reason", "outage_remark", "remark", "test_remark")]
    if verdict["has_no_data"] and not isinstance(verdict["remark"], str):
        remarks.append("it has no usable row")
    if isinstance(verdict["causes"], str):
        remarks.append(f"main causes: {verdict['causes']}")
    sentences = [text, *(remark[0].upper() + remark[1:] for remark in remarks if isinstance(remark, str))]
    return " ".join(sentence if sentence.endswith("?") else f"{sentence}." for sentence in sentences)


def find_causes(
    rows: pd.DataFrame, result: ResultState, gate: Gate, baseline: Baseline | None
) -> tuple[list[str | None], dict[str, pd.DataFrame]]:
    """Attribute the change of each total that is beyond a limit against stored runs.

    Returns:
        The top causes for each of `rows`, and the `explain` tables behind them by the description of their baseline.
    """
    causes: list[str | None] = [None] * len(rows)
    tables: dict[str, pd.DataFrame] = {}
    settings = result.settings
    can_explain = get_gate_support(settings).explains_changes and settings.by and settings.label is not None
    if baseline is None or gate.counts_rows or not can_explain:
        return causes, tables
    is_breached = rows["status"].isin(["fail", "warn"]) & (rows["segment"] == TOTAL_SEGMENT) & rows["compared"].notna()
    for index in np.flatnonzero(is_breached & rows["baseline"].notna()):
        model = rows["model"].iloc[index]
        runs = baseline.get_runs((model, TOTAL_SEGMENT))
        description = describe_runs(runs)
        try:
            if description not in tables:
                baseline_evaluation = baseline.history.load_pooled(runs).evaluation
                tables[description] = attribution.explain_auc_change(result.evaluation, baseline_evaluation)
        except SparkEvalError:  # no shared breakdown, or one with too many segments
            continue
        causes[index] = attribution.format_top_causes(tables[description], model)
    return causes, tables
