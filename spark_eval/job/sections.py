"""The tables of a job's optional sections, and those that its report takes from earlier runs."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import pandas as pd

from spark_eval.analysis import curves
from spark_eval.analysis.compatibility import find_incompatibility, get_compatibility_key
from spark_eval.analysis.table_arguments import make_equal_depths, validate_depths
from spark_eval.api import diagnostics, evaluation, stored
from spark_eval.api.base import BaseResult
from spark_eval.api.per_group import run_group_auc
from spark_eval.backends.inputs import ColumnProjection, Input
from spark_eval.backends.undated_rows import count_undated_rows
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period
from spark_eval.core.task_registry import get_task_spec
from spark_eval.job.spec import GainsSpec, InputSpec, Job, PsiSpec
from spark_eval.store.repository import RunRepository

TREND_PERIODS = {"hour": 168, "day": 90, "month": 36, "quarter": 20}
MAX_EXPLAINED_GROUPS = 500  # up to this many, a report explains the change of AUC by default


def add_section_tables(job: Job, input_spec: Input, result: BaseResult) -> None:
    """Add the tables of the job's optional sections to `result.analyses`, and their inputs to `result.run`."""
    result.analyses |= compute_diagnostic_tables(job, input_spec) | _compute_reference_tables(job, result)
    _record_diagnostic_inputs(job, result)


def configure_gains(result: BaseResult, gains: GainsSpec) -> None:
    """Set the depths of the default gains table. `top` means another depth in each segment, so it is a second table."""
    if "gains" not in get_task_spec(result.settings.task).job_sections:
        return
    result.run["gains_depths"] = (
        validate_depths(gains.depths) if gains.depths else make_equal_depths(gains.bands)
    ).tolist()
    if gains.top:
        result.analyses["top"] = curves.gains(result.evaluation, top=gains.top)


def compute_diagnostic_tables(job: Job, input_spec: Input) -> dict[str, pd.DataFrame]:
    """Compute the sections that scan the rows themselves: `group_auc`, `weak_segments` and `characteristics`."""
    tables = {}
    if group_spec := job.group_auc:
        tables["group_auc"] = run_group_auc(input_spec, job.settings, group_spec.group, group_spec.average).metrics
    if search_spec := job.weak_segments:
        tables["weak_segments"] = diagnostics.run_weak_segment_search(
            input_spec, job.settings, search_spec.features, search_spec.depth, search_spec.alpha
        )
    if profile_spec := job.characteristics:
        reference = profile_spec.reference or job.development
        profile = diagnostics.run_feature_profile(
            input_spec,
            job.settings,
            profile_spec.features,
            reference.to_input(job) if reference else None,
            profile_spec.bands,
        )
        tables |= {"characteristics": profile.summary, "characteristic_bands": profile.bands}
    return tables


def _compute_reference_tables(job: Job, result: Any) -> dict[str, pd.DataFrame]:
    """Compute the sections that need a second result. A task that supports one has the result method that it calls."""
    tables, output, name = {}, str(job.output), str(job.name)
    reference = None
    if job.development:
        reference = evaluation.run_evaluation(job.development.to_input(job), job.settings)
        tables["compare_samples"], result.run["development"] = result.compare_samples(reference), str(job.development)
        _record_table_inputs(job, result, ["compare_samples"], job.development)
    psi = job.psi or PsiSpec()
    if psi.reference:
        reference = evaluation.run_evaluation(psi.reference.to_input(job), job.settings.drop_labels())
    elif psi.reference_date:
        reference = stored.load(output, name, psi.reference_date)
    if reference is not None:
        reference_source = psi.reference or psi.reference_date or job.development
        result.run["reference"] = str(reference_source)
        tables["psi"] = result.psi(reference, psi.bands, edges=psi.edges)
        tables["psi_bands"] = result.psi_bands(reference, psi.bands, edges=psi.edges)
        binning = {"bands": psi.bands} if psi.edges is None else {"edges": psi.edges}
        _record_table_inputs(job, result, ["psi", "psi_bands"], reference_source, **binning)
    if job.explain and (earlier_period := job.explain.reference_date or find_previous_period(output, name, job.date)):
        tables["explain"] = result.explain(stored.load(output, name, earlier_period), job.explain.by or None)
        _record_table_inputs(job, result, ["explain"], earlier_period, by=job.explain.by or None)
    return tables


def _record_diagnostic_inputs(job: Job, result: BaseResult) -> None:
    if job.group_auc:
        _record_table_inputs(job, result, ["group_auc"], None, **asdict(job.group_auc))
    if job.weak_segments:
        _record_table_inputs(job, result, ["weak_segments"], None, **asdict(job.weak_segments))
    if profile := job.characteristics:
        table_names, reference = ["characteristics", "characteristic_bands"], profile.reference or job.development
        _record_table_inputs(job, result, table_names, reference, features=profile.features, bands=profile.bands)


def _record_table_inputs(
    job: Job, result: BaseResult, table_names: list[str], reference: object, **settings: Any
) -> None:
    """Record the reference (an input, or a stored run's period) and the settings of these tables."""
    table_inputs = {"reference": None if reference is None else str(reference), **settings}
    if isinstance(reference, InputSpec) and reference.date_column:
        table_inputs["reference_rows_undated"] = count_undated_rows(
            reference.to_input(job), ColumnProjection(), job.settings.engine
        )
    _set_table_inputs(result, table_names, table_inputs)


def _set_table_inputs(result: BaseResult, table_names: list[str], table_inputs: dict[str, Any]) -> None:
    result.run["table_inputs"] = result.run.get("table_inputs", {}) | dict.fromkeys(table_names, table_inputs)


def find_previous_period(store: str, name: str, period: Period | None) -> Period | None:
    repository = RunRepository(store, name)
    return next((run.period for run in repository.retry_read(lambda: repository.list_runs_before(period, 1))), None)


def add_history_tables(result: Any, store: str, name: str, period: Period) -> None:
    """Add what a report shows of earlier runs: the trend, and the change of AUC since the previous run."""
    first_period = period.add_periods(-TREND_PERIODS[period.unit])
    if "history" in result.analyses:  # a table that the user stored with the run
        result.analyses["history (yours)"] = result.analyses["history"]
    result.analyses["history"] = stored.history(store, name, first_period, period, totals_only=True)
    settings, is_small = result.settings, len(result.metrics) <= MAX_EXPLAINED_GROUPS
    can_explain = "explain" in get_task_spec(settings.task).job_sections and settings.by and settings.label
    if not (can_explain and is_small) or "explain" in result.analyses:
        return
    if earlier_period := find_previous_period(store, name, period):
        earlier_result = stored.load(store, name, earlier_period)
        if not find_incompatibility(
            (run_result.run["date"], get_compatibility_key(run_result.settings, run_result.run))
            for run_result in (earlier_result, result)
        ):
            with suppress(SparkEvalError):  # no shared breakdown
                result.explain(earlier_result)
                _set_table_inputs(result, ["explain"], {"reference": str(earlier_period), "by": None})
