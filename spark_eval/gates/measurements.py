"""Assembly of the rows that a gate checks: one for each verdict, with its value, its baseline and its data state."""

import numpy as np
import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.result_state import ResultState
from spark_eval.core.errors import NoDataError
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.settings import Settings
from spark_eval.core.verdicts import VANISHED
from spark_eval.gates import baseline_values, scope, table_rows, values
from spark_eval.gates.baseline_values import list_group_keys
from spark_eval.gates.baselines import Baseline, GroupKey
from spark_eval.gates.coverage import mark_partial_coverage
from spark_eval.gates.history import RunHistory
from spark_eval.gates.rules import Gate

_MAX_ROW_DIFFERENCE = 0.01  # between a model and its baseline model, as a fraction of the smaller row count
_TOLERATED_ROW_COUNT = 5  # so that one missing score does not fail a small segment
_BASELINE_COLUMNS = {"value": "baseline", "bound": "baseline_bound", "se": "baseline_se"}
# The columns that `collect_measurements` returns besides `model` and `segment`.
_NUMERIC_COLUMNS = ("value", "bound", "se", "baseline", "baseline_bound", "baseline_se", "size")
_FLAG_COLUMNS = ("has_no_data", "has_data_loss", "has_no_findings", "is_empty", "is_new_model", "has_small_baseline")
_TEXT_COLUMNS = ("row", "remark", "outage", "outage_remark")


def collect_measurements(
    result: ResultState, evaluation: Evaluation, gate: Gate, history: RunHistory | None, baseline: Baseline | None
) -> pd.DataFrame:
    """Return a row for everything that `gate` is asked to check, including what is absent from this run.

    `evaluation` is the result's own, or an exact recount of it. `baseline` is None unless the gate needs a store.
    """
    settings = evaluation.settings
    groups = mark_partial_coverage(scope.describe_groups(evaluation, gate), result, gate)
    if gate.table is not None:
        rows = table_rows.select_table_rows(result, evaluation, gate, groups)
    elif values.get_gate_metric(settings, gate).measures_drift:
        rows = scope.select_groups(groups, gate, settings)
        rows = rows.merge(_compute_psi(result, evaluation, rows, gate, baseline), "left", GROUP_NAME_COLUMNS)
    else:
        rows = _measure_metric(evaluation, groups, gate, baseline)

    expected_keys: list[GroupKey] = []
    if baseline is not None and baseline.is_usable:
        last_groups = baseline_values.read_last_group_sizes(baseline, gate, settings)
        expected_keys += list_group_keys(last_groups[last_groups["size"] >= gate.min_positives])
        if gate.counts_rows:  # a group that has shrunk below `min_positives` is what such a gate is meant to detect
            last_sizes = rows[GROUP_NAME_COLUMNS].merge(last_groups, "left", GROUP_NAME_COLUMNS)["size"]
            rows = rows.assign(size=np.fmax(rows.get("size", np.nan), last_sizes.to_numpy()))
        if gate.previous is not None and not baseline_values.is_renamed_model(settings, baseline.all_runs, gate):
            rows = rows.assign(is_new_model=~rows["model"].isin(baseline.known_models))
    if history is not None and not gate.allow_missing:
        if gate.previous is None and "has_table_segments" not in rows:
            expected_keys += baseline_values.read_last_checked_groups(history, gate, settings)
        present_keys = [*list_group_keys(groups), *list_group_keys(rows)]
        if vanished_keys := _find_vanished_keys(expected_keys, present_keys, settings):
            remedy = "" if gate.reference_date else f'baseline_since="{history.period}" (--baseline-since) or '
            remark = f"an earlier run had it; if that is intended, pass {remedy}allow_missing=True"
            rows = scope.concat_rows([rows, scope.create_outage_rows(vanished_keys, VANISHED, remark)])
    return _normalize_columns(rows)


def _find_vanished_keys(
    expected_keys: list[GroupKey], present_keys: list[GroupKey], settings: Settings
) -> list[GroupKey]:
    """Return the distinct `expected_keys` that are not in `present_keys`, ignoring the edges of quantile bands."""
    masked_keys = {(model, scope.mask_quantile_bands(segment, settings)) for model, segment in present_keys}
    return [
        (model, segment)
        for model, segment in dict.fromkeys(expected_keys)
        if (model, scope.mask_quantile_bands(segment, settings)) not in masked_keys
    ]


def _measure_metric(
    evaluation: Evaluation, groups: pd.DataFrame, gate: Gate, baseline: Baseline | None
) -> pd.DataFrame:
    rows = scope.select_groups(groups, gate, evaluation.settings)
    metric_values = values.compute_metric_values(evaluation, gate)
    rows = rows.merge(metric_values, "left", GROUP_NAME_COLUMNS)
    if gate.baseline is not None:
        baseline_rows = groups[groups["model"] == gate.baseline].merge(metric_values, "left", GROUP_NAME_COLUMNS)
        if not gate.counts_rows:
            baseline_rows["value"] = baseline_rows["value"].mask(baseline_rows["has_no_data"])
        renamed_columns = _BASELINE_COLUMNS | {"outage": "baseline_outage"}
        baseline_rows = baseline_rows.filter(["segment", *renamed_columns]).rename(columns=renamed_columns)
        rows = rows.merge(baseline_rows, "left", "segment")
        rows = rows.assign(outage=rows["outage"].where(rows["outage"].notna(), rows["baseline_outage"]))
        return _mark_unequal_rows(rows, evaluation, gate)
    if baseline is not None and baseline.is_usable:
        means = baseline_values.compute_baseline_means(baseline, gate)
        return rows.merge(means.rename(columns=_BASELINE_COLUMNS), "left", GROUP_NAME_COLUMNS)
    return rows


def _mark_unequal_rows(rows: pd.DataFrame, evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    """Set `outage` where the model and `gate.baseline` scored different numbers of the segment's rows."""
    if gate.allow_missing or gate.counts_rows or not values.get_gate_support(evaluation.settings).requires_equal_rows:
        return rows
    assert gate.baseline is not None
    model_counts, baseline_counts = scope.get_paired_row_counts(rows, evaluation, gate.baseline)
    smaller_counts = np.minimum(model_counts, baseline_counts)
    tolerance = np.maximum(_MAX_ROW_DIFFERENCE * smaller_counts, _TOLERATED_ROW_COUNT)
    is_unequal = (smaller_counts > 0) & (abs(model_counts - baseline_counts) > tolerance)
    is_unequal &= rows["outage"].isna().to_numpy() & (rows["size"].to_numpy() >= gate.min_positives)
    reason = "the two models scored different rows; filter to the rows that both scored, or pass allow_missing=True"
    return rows.assign(outage=rows["outage"].mask(is_unequal, reason))


def _compute_psi(
    result: ResultState, evaluation: Evaluation, rows: pd.DataFrame, gate: Gate, baseline: Baseline | None
) -> pd.DataFrame:
    if baseline is None:
        try:
            return values.select_column(table_rows.get_table(result, evaluation, "psi"), "psi")
        except NoDataError:
            return values.create_undefined_values(evaluation)
    if not baseline.is_usable:
        return values.create_undefined_values(evaluation)
    return baseline_values.compute_psi_values(evaluation, list_group_keys(rows), baseline, gate)


def _normalize_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Give every optional column its type, with NaN, False or None where it was not set."""
    row_count = len(rows)
    columns: dict[str, object] = {name: rows[name].to_numpy(object) for name in GROUP_NAME_COLUMNS}
    for name in _NUMERIC_COLUMNS:
        columns[name] = rows[name].to_numpy(float, na_value=np.nan) if name in rows else np.full(row_count, np.nan)
    for name in _FLAG_COLUMNS:
        columns[name] = rows[name].isin([True]).to_numpy(bool) if name in rows else np.zeros(row_count, dtype=bool)
    for name in _TEXT_COLUMNS:
        texts = rows[name].to_numpy(object, na_value=None) if name in rows else np.full(row_count, None)
        columns[name] = pd.Series(texts, dtype=object)
    return pd.DataFrame(columns)
