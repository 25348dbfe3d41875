"""A job's `analyses`: each key is one of the task's tables, and its value the arguments of one call or of several."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.table_spec import TableSpec
from spark_eval.api.evaluation import run_evaluation
from spark_eval.backends.inputs import Input
from spark_eval.core.argument_binding import bind_arguments
from spark_eval.core.errors import SparkEvalWarning
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task, get_task_spec
from spark_eval.core.validation import normalize_per_model_numbers, validate_choice
from spark_eval.gates.values import compute_metric_values
from spark_eval.job.spec import GainsSpec, Job

#: For each table's name, the keyword arguments of each call.
TableCalls = dict[str, list[dict[str, Any]]]


def parse_table_calls(task_name: str, analyses: dict[str, Any], thresholds: Any = None) -> TableCalls:
    """Validate `analyses` against the signatures of the task's tables. `thresholds` adds an `at_threshold` call."""
    functions = {name: spec.compute for name, spec in get_task(task_name).tables.items() if spec.compute}
    calls: TableCalls = {}
    if thresholds not in (None, []):
        calls[validate_choice("at_threshold", "A key of analyses", functions)] = [{"threshold": thresholds}]
    for name, call_data in analyses.items():
        function = functions[validate_choice(name, "A key of analyses", functions)]
        argument_sets = call_data if isinstance(call_data, list) else [{} if call_data in (None, "true") else call_data]
        calls[name] = [bind_arguments(function, arguments, f"job.analyses.{name}") for arguments in argument_sets]
    return calls


def add_known_thresholds(job: Job, calls: TableCalls) -> Settings:
    """Return the job's settings with every threshold and edge of its calls and gates, so that they need no rescan."""
    if "thresholds" not in get_task_spec(job.settings.task).options:
        return job.settings
    thresholds = {*job.settings.thresholds, *(threshold for gate in job.gates for threshold in gate.thresholds)}
    for argument_sets in calls.values():
        for arguments in argument_sets:
            for key in ("threshold", "edges"):
                thresholds.update(normalize_per_model_numbers(arguments.get(key), "thresholds"))
    return replace(job.settings, thresholds=tuple(sorted(thresholds)))


def run_table_calls(result: ResultState, calls: TableCalls) -> None:
    """Add each table to `result.analyses`, and the warnings of the calls to `result.warnings`."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", SparkEvalWarning)
        for name, argument_sets in calls.items():
            if argument_sets:
                result.table_requests[name] = partial(_compute_table, result.task.tables[name], argument_sets)
                result.analyses[name] = result.table_requests[name](result.evaluation)
    messages = list(
        dict.fromkeys(str(entry.message) for entry in caught_warnings if entry.category is SparkEvalWarning)
    )
    if messages:
        result.warnings.extend(messages)
        result.run["warnings"] = [*result.run.get("warnings", []), *messages]  # only `run` is stored


def _compute_table(spec: TableSpec, argument_sets: list[dict[str, Any]], evaluation: Evaluation) -> pd.DataFrame:
    """Concatenate the tables of all calls, with a `request` column where the calls cannot otherwise be told apart."""
    assert spec.compute is not None
    tables = [spec.compute(evaluation, **arguments) for arguments in argument_sets]
    if spec.default_request is not None or (len(argument_sets) > 1 and not spec.identifies_requests):
        for table, arguments in zip(tables, argument_sets, strict=True):
            request = ", ".join(f"{key}={value}" for key, value in arguments.items())
            table.insert(2, "request", request or spec.default_request or "default")
    return pd.concat(tables, ignore_index=True)


def dry_run_job(job: Job, calls: TableCalls) -> None:
    """Run the job's calls and gates on two synthetic rows, so that a wrong argument fails before the real scan."""
    if not (calls or job.psi or job.gates or job.gains != GainsSpec()):
        return
    task = get_task(job.settings.task)
    settings, rows = task.make_dry_run_input(job.settings)
    has_real_model_names = settings.models == job.settings.models
    if has_real_model_names:
        for model in (model for gate in job.gates for model in (gate.model, gate.baseline) if model):
            settings.get_model_index(model)
    result = run_evaluation(Input(rows), settings)
    run_table_calls(result, {name: calls[name] for name in calls if not task.tables[name].requires_segments})
    if "gains" in task.spec.job_sections:
        result.gains(job.gains.bands, depths=job.gains.depths or None)
        result.gains(top=job.gains.top or None)
    if job.psi:
        result.psi(result, job.psi.bands, edges=job.psi.edges)
    for gate in job.gates:
        needs_reference = gate.measures_drift and "psi" in task.tables
        if gate.table is None and not needs_reference and (has_real_model_names or not isinstance(gate.at, dict)):
            compute_metric_values(result.evaluation, gate)
