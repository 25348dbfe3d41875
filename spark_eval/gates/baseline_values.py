"""The values that a gate reads from its baseline runs: their mean, the PSI against them, and their groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from spark_eval.analysis import stability
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.errors import NoDataError
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.settings import Settings
from spark_eval.core.verdicts import UNKNOWN_SEGMENT
from spark_eval.gates import scope, values
from spark_eval.gates.baselines import Baseline, GroupKey, get_accepted_period, is_open
from spark_eval.gates.history import RunHistory, StoredRun
from spark_eval.gates.rules import Gate

_RUN_GROUP_COLUMNS = ["period", *GROUP_NAME_COLUMNS]


def list_group_keys(rows: pd.DataFrame) -> list[GroupKey]:
    return list(zip(rows["model"].tolist(), rows["segment"].tolist(), strict=True))


def _read_metrics(baseline: Baseline, gate: Gate) -> pd.DataFrame:
    return baseline.history.read_metrics(baseline.all_runs, totals_only=gate.segment_selectors == ("total",))


def _filter_to_baseline(rows: pd.DataFrame, baseline: Baseline) -> pd.DataFrame:
    """Keep the rows whose `period` is in the baseline of their group."""
    if not baseline.runs_by_group:
        return rows
    period_names = {run.period: str(run.period) for run in baseline.all_runs}
    default_periods = {period_names[run.period] for run in baseline.default_runs}
    periods_by_group = {key: {period_names[run.period] for run in runs} for key, runs in baseline.runs_by_group.items()}
    keys_and_periods = zip(list_group_keys(rows), rows["period"].tolist(), strict=True)
    return rows.loc[[period in periods_by_group.get(key, default_periods) for key, period in keys_and_periods]]


def compute_baseline_means(baseline: Baseline, gate: Gate) -> pd.DataFrame:
    """Return each group's mean `value` and `bound` over its baseline runs, with the standard error of that mean."""
    runs = baseline.all_runs
    select_stored = values.get_gate_metric(runs[0].settings, gate).select_stored
    if select_stored is not None:
        run_values = select_stored(_read_metrics(baseline, gate), gate)
    else:
        run_values = scope.concat_rows([_compute_run_values(baseline.history, run, gate) for run in runs])
    run_values = _filter_to_baseline(run_values, baseline).dropna(subset="value")
    small_groups = run_values[GROUP_NAME_COLUMNS].iloc[:0]
    if gate.min_positives and gate.previous is not None and not gate.counts_rows:
        group_sizes = _read_group_sizes(baseline, gate, runs[0].settings)
        run_values = run_values.merge(group_sizes, "left", _RUN_GROUP_COLUMNS)
        is_small = run_values["size"] < gate.min_positives
        small_groups, run_values = run_values[GROUP_NAME_COLUMNS][is_small].drop_duplicates(), run_values[~is_small]
    by_group = run_values.assign(variance=run_values.get("se", np.nan) ** 2).groupby(GROUP_NAME_COLUMNS)
    standard_error = np.sqrt(by_group["variance"].mean() / by_group.size())
    means = by_group[["value", "bound"]].mean().assign(se=standard_error).reset_index()
    return scope.concat_rows([means, small_groups.assign(has_small_baseline=True)]).drop_duplicates(GROUP_NAME_COLUMNS)


def _read_group_sizes(baseline: Baseline, gate: Gate, settings: Settings) -> pd.DataFrame:
    """Return the `size` that `min_positives` is compared with, for each period and group of the baseline."""
    metrics = _read_metrics(baseline, gate)
    size = metrics[values.get_gate_support(settings).get_size_column(settings)].astype(float).fillna(metrics["rows"])
    return metrics[_RUN_GROUP_COLUMNS].assign(size=size).drop_duplicates(_RUN_GROUP_COLUMNS)


def _compute_run_values(history: RunHistory, run: StoredRun, gate: Gate) -> pd.DataFrame:
    evaluation = history.repository.load_run(run).evaluation
    if isinstance(gate.at, dict):
        points = {model: point for model, point in gate.at.items() if model in run.settings.models}
        if not points:
            return values.create_undefined_values(evaluation).assign(period=str(run.period))
        gate = replace(gate, at=points)
    return values.compute_metric_values(evaluation, gate).assign(period=str(run.period))


def is_renamed_model(settings: Settings, runs: Sequence[StoredRun], gate: Gate) -> bool:
    """Return whether PSI pairs this run's only model with the only model of `runs`, whatever their names."""
    baseline_models = {model for run in runs for model in run.settings.models}
    return gate.measures_drift and len(settings.models) == len(baseline_models) == 1


def compute_psi_values(evaluation: Evaluation, keys: list[GroupKey], baseline: Baseline, gate: Gate) -> pd.DataFrame:
    """Return the PSI of each of `keys` against its baseline runs, which are pooled once per distinct set."""
    keys_by_periods: dict[tuple[object, ...], list[GroupKey]] = {}
    for key in dict.fromkeys(keys):
        keys_by_periods.setdefault(tuple(run.period for run in baseline.get_runs(key)), []).append(key)
    psi_frames = [values.create_undefined_values(evaluation).iloc[:0]]
    for group_keys in keys_by_periods.values():
        runs, settings = baseline.get_runs(group_keys[0]), evaluation.settings
        has_shared_model = any(model in settings.models for run in runs for model in run.settings.models)
        if not (has_shared_model or is_renamed_model(settings, runs, gate)):
            continue
        try:
            table = stability.compute_psi(evaluation, baseline.history.load_pooled(runs).evaluation)
        except NoDataError:
            continue
        groups = pd.DataFrame(group_keys, columns=GROUP_NAME_COLUMNS)
        psi_frames.append(groups.merge(values.select_column(table, "psi"), "inner", GROUP_NAME_COLUMNS))
    return scope.concat_rows(psi_frames)


def read_last_group_sizes(baseline: Baseline, gate: Gate, settings: Settings) -> pd.DataFrame:
    """Return the groups in scope that occur in the last of their baseline runs, with their `size` in that run."""
    groups = _read_group_sizes(baseline, gate, settings)
    if is_renamed_model(settings, baseline.all_runs, gate):
        groups = groups.assign(model=settings.models[0])
    if gate.reference_date is not None:  # a fixed reference may hold candidate models that were never deployed
        groups = groups[groups["model"].isin(settings.models)]
    last_runs = replace(
        baseline,
        default_runs=baseline.default_runs[-1:],
        runs_by_group={key: runs[-1:] for key, runs in baseline.runs_by_group.items()},
    )
    groups = groups[groups["period"].isin([str(run.period) for run in last_runs.all_runs])]
    groups = scope.filter_to_scope(_filter_to_baseline(groups, last_runs), gate, settings)
    return groups.drop_duplicates(GROUP_NAME_COLUMNS)


def read_last_checked_groups(history: RunHistory, gate: Gate, settings: Settings) -> list[GroupKey]:
    """Return the groups in scope that `gate` checked in the last stored run.

    A vanished group has a verdict too, so it is reported in every run until it returns or is accepted.
    """
    runs = [run for run in history.list_runs(1) if not is_open(run)]
    accepted_period = get_accepted_period(gate, history.period)
    if not runs or (accepted_period is not None and runs[0].period.start < accepted_period.start):
        return []
    stored_verdicts = history.read_verdicts(runs, gate)
    was_checked = (stored_verdicts["status"] != "skipped") & (stored_verdicts["reason"] != UNKNOWN_SEGMENT)
    return list_group_keys(scope.filter_to_scope(stored_verdicts[was_checked], gate, settings))
