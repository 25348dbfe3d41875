"""Evaluation of gates on a result.

The invariant: whatever a gate is asked to check gets a verdict, and a verdict that could not be checked is `fail`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.row_access import rescan_with_tolerance
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.core.serialization import to_pandas
from spark_eval.core.verdicts import UNDECIDED, VERDICT_SCHEMA, is_verdict_table, merge_verdicts
from spark_eval.gates import explanations, scope, statuses
from spark_eval.gates.baselines import Baseline, get_accepted_period, select_baseline
from spark_eval.gates.history import RunHistory
from spark_eval.gates.measurements import collect_measurements
from spark_eval.gates.rules import LIMIT_FIELDS, Gate
from spark_eval.gates.significance import compute_p_values
from spark_eval.gates.values import get_gate_metric


def check_gates(result: ResultState, gates: Sequence[Gate], history: RunHistory | None) -> pd.DataFrame:
    """Return the verdicts of `gates`, and add them to those in `result.analyses["gates"]`."""
    if history is None and any(gate.needs_store for gate in gates):
        raise SparkEvalError("A gate with previous or reference_date needs earlier runs. Pass store, name and date.")
    if "gates" in result.analyses and not is_verdict_table(result.analyses["gates"]):
        raise SparkEvalError('analyses["gates"] holds another table, and check() needs that name. Rename the table.')
    gates = _restore_accepted_periods(gates, history)
    recount_exactly = cache(lambda: rescan_with_tolerance(result.evaluation, 0.0))
    verdict_tables, explain_tables = [VERDICT_SCHEMA.empty_table()], dict[str, pd.DataFrame]()
    for gate in gates:
        baseline = select_baseline(result, gate, history) if history and gate.needs_store else None
        rows = _evaluate_gate(result, gate, history, baseline, recount_exactly)
        causes, gate_explain_tables = explanations.find_causes(rows, result, gate, baseline)
        explain_tables = explain_tables or gate_explain_tables
        verdict_tables.append(_build_verdict_table(rows, causes, gate, baseline))
    verdicts = to_pandas(pa.concat_tables(verdict_tables))

    # The result changes only now, so an error above leaves it as it was.
    if explain_tables and "explain" not in result.analyses:
        result.run["explained_against"], result.analyses["explain"] = next(iter(explain_tables.items()))
    reset_gates = _record_accepted_periods(result, gates, history)
    previous_verdicts = result.analyses.get("gates")
    result.analyses["gates"] = (
        verdicts if previous_verdicts is None else merge_verdicts(previous_verdicts, verdicts, reset_gates)
    )
    return verdicts


def _restore_accepted_periods(gates: Sequence[Gate], history: RunHistory | None) -> Sequence[Gate]:
    """Return `gates` with the `baseline_since` of this period's stored run, which a rerun is about to replace."""
    if history is None or (stored_run := history.repository.find_run(history.period)) is None:
        return gates
    periods = [None if gate.baseline_since else history.read_accepted_period(stored_run, gate) for gate in gates]
    return [
        replace(gate, baseline_since=period) if period else gate for gate, period in zip(gates, periods, strict=True)
    ]


def _record_accepted_periods(result: ResultState, gates: Sequence[Gate], history: RunHistory | None) -> set[str]:
    """Record each `baseline_since` in `result.run`, where later runs read it. Return the gates whose entry is new."""
    if history is None:
        return set()
    recorded_periods = result.run.get("baseline_since", {})
    accepted_periods = {
        str(gate): str(period) for gate in gates if (period := get_accepted_period(gate, history.period))
    }
    if accepted_periods:
        result.run["baseline_since"] = recorded_periods | accepted_periods
    return {gate_text for gate_text, period in accepted_periods.items() if recorded_periods.get(gate_text) != period}


def _evaluate_gate(
    result: ResultState,
    gate: Gate,
    history: RunHistory | None,
    baseline: Baseline | None,
    recount_exactly: Callable[[], Evaluation],
) -> pd.DataFrame:
    """Return the gate's rows with their status, from exact counts if an error bound leaves one undecided."""

    def evaluate_rows(evaluation: Evaluation) -> pd.DataFrame:
        rows = statuses.compute_differences(collect_measurements(result, evaluation, gate, history, baseline), gate)
        rows = rows.join(compute_p_values(rows, evaluation, gate)) if gate.significant else rows.assign(p_value=np.nan)
        return statuses.assign_statuses(rows, gate, baseline)

    evaluation = result.evaluation
    rows = evaluate_rows(evaluation)
    if (rows["reason"] == UNDECIDED).any() and evaluation.can_rescan and evaluation.settings.tolerance:
        needs_full_rescan = gate.table is not None or get_gate_metric(evaluation.settings, gate).needs_full_rescan
        rows = evaluate_rows(recount_exactly() if needs_full_rescan else evaluation.with_exact_tables())
    return rows if gate.allow_missing else _mark_unchecked_models(rows, result, gate)


def _mark_unchecked_models(rows: pd.DataFrame, result: ResultState, gate: Gate) -> pd.DataFrame:
    """Add a failing row for each model of which the gate skipped every segment or table row."""
    # With `min_positives`, a gate on named groups asks for exactly this outcome when they are small.
    if not (scope.has_breakdown_selector(result.settings, gate) or rows["row"].notna().any()):
        return rows
    is_exempt = (rows["status"] == "skipped") & ((rows["size"] < gate.min_positives) | rows["is_empty"])
    if not is_exempt.any():
        return rows
    is_unchecked_model = is_exempt.groupby(rows["model"], sort=False).all()
    summary_rows = rows[rows["model"].map(is_unchecked_model).to_numpy(bool)].drop_duplicates("model")
    summary_rows = summary_rows.assign(
        segment=TOTAL_SEGMENT,
        status="fail",
        reason="every verdict was skipped, so nothing was checked",
        outage_remark="lower min_positives, or pass allow_missing=True",
        has_no_data=False,
        **dict.fromkeys(("row", "remark")),
        **dict.fromkeys(("value", "baseline", "compared", "error_bound", "p_value"), np.nan),
    )
    return scope.concat_rows([rows, summary_rows])


def _build_verdict_table(
    rows: pd.DataFrame, causes: list[str | None], gate: Gate, baseline: Baseline | None
) -> pa.Table:
    columns = {str(name): column.tolist() for name, column in rows.items()} | {"causes": causes}
    records = (dict(zip(columns, record, strict=True)) for record in zip(*columns.values(), strict=True))
    sentences = [explanations.format_explanation(record, gate, baseline) for record in records]
    constants: dict[str, object] = {"gate": str(gate), "metric": gate.metric_name, "level": gate.level}
    constants |= {name: None if getattr(gate, name) is None else float(getattr(gate, name)) for name in LIMIT_FIELDS}
    columns |= {"explanation": sentences} | {name: [value] * len(rows) for name, value in constants.items()}
    return pa.table(
        [pa.array(columns[field.name], field.type, from_pandas=True) for field in VERDICT_SCHEMA], schema=VERDICT_SCHEMA
    )
