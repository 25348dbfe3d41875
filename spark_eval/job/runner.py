"""Running a job for one period."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from spark_eval.analysis.run_info import RunInfo
from spark_eval.api import evaluation, inputs
from spark_eval.api.base import BaseResult
from spark_eval.api.label_join import run_label_join
from spark_eval.backends.inputs import Input
from spark_eval.backends.label_join.join_spec import LabelSpec
from spark_eval.core.errors import NoDataError, SparkEvalError
from spark_eval.core.periods import Period
from spark_eval.core.redaction import redact_secrets
from spark_eval.core.settings import REST_LABEL
from spark_eval.job.analyses import TableCalls, add_known_thresholds, run_table_calls
from spark_eval.job.sections import add_history_tables, add_section_tables, configure_gains
from spark_eval.job.spec import Job
from spark_eval.store.repository import RunRepository
from spark_eval.store.resolver import translate_os_errors
from spark_eval.store.writer import require_same_task_and_cadence, save_empty_run


@contextmanager
def open_labelled_input(job: Job) -> Iterator[tuple[Input, RunInfo]]:
    """Yield the job's input, joined with its labels if it has any, and the entries for `result.run`."""
    settings = job.settings
    run_info: RunInfo = {"input": str(job.input)}
    if job.labels is None or settings.label is None:
        yield job.input.to_input(job), run_info
        return
    feature_names = [
        *(job.weak_segments.features if job.weak_segments else ()),
        *(job.characteristics.features if job.characteristics else ()),
    ]
    projection = inputs.get_projection(
        replace(settings, label=None), [*feature_names, *([job.group_auc.group] if job.group_auc else ())]
    )
    label_spec = LabelSpec(
        settings.label, settings.positive, next((label for label in settings.negative if label != REST_LABEL), None)
    )
    joined = run_label_join(
        job.input.to_input(job), job.labels.to_input(job), job.join_rule, label_spec, settings.engine, projection
    )
    try:
        yield Input(joined.df), run_info | {"labels": str(job.labels), "input_counts": joined.input_counts}
    finally:
        joined.release()


def run_job(job: Job, calls: TableCalls) -> BaseResult:
    """Evaluate, check the gates and write the outputs. With no data, store an empty run and raise `NoDataError`."""
    start_time, settings = time.perf_counter(), add_known_thresholds(job, calls)
    identity = _describe_identity(job)
    if job.output and job.name and job.date:  # an unusable store should fail before the scan
        with translate_os_errors(f'Cannot store the results in "{job.output}"'):
            require_same_task_and_cadence(RunRepository(job.output, job.name).store, job.name, job.date, settings)
    result = None
    try:
        with open_labelled_input(job) as (input_spec, input_details):
            result = evaluation.run_evaluation(input_spec, settings, for_storage=job.output is not None)
            result.run |= identity | input_details | {"time_zone": job.time_zone}
            configure_gains(result, job.gains)
            run_table_calls(result, calls)
            add_section_tables(job, input_spec, result)
            if job.gates:
                result.check(job.gates, store=job.output, name=job.name, date=job.date, first_run=True)
            result.run["job_seconds"] = time.perf_counter() - start_time
            _write_outputs(job, result)
    except NoDataError as error:
        if result is None and job.output and job.name and job.date:
            save_empty_run(job.output, job.name, job.date, settings, identity | {"reason": str(error)})
        raise
    return result


def _describe_identity(job: Job) -> RunInfo:
    identity: RunInfo = {}
    if job.name:
        identity["name"] = job.name
    if job.date:
        identity["date"] = str(job.date)
    if job.tag:
        identity["tag"] = job.tag
    return identity


def _write_outputs(job: Job, result: BaseResult) -> None:
    if job.output and job.name and job.date:
        result.save(job.output, job.name, job.date)
        try:
            if job.store_report or job.report:
                add_history_tables(result, job.output, job.name, job.date)
            if job.store_report:
                _store_report(result, job.output, job.name, job.date)
        except SparkEvalError as error:  # the results are already stored
            result.warnings.append(f"The results are stored, but their report or its trend is not. {error}")
    if job.report:
        result.run["report"] = result.report(job.report)
    if job.export:
        result.run["export"] = result.export(job.export)
    if job.mlflow:
        result.run["mlflow_run"] = result.log_to_mlflow()


def _store_report(result: BaseResult, store: str, name: str, period: Period) -> None:
    from spark_eval.report.page import render_report

    with translate_os_errors("Cannot write the report"):
        if (path := RunRepository(store, name).store.write_report(period, render_report(result).encode())) is not None:
            result.run["report"] = redact_secrets(path)
