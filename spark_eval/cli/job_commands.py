"""The commands that run a job on an input, and `package`."""

import os
from argparse import Namespace
from pathlib import Path

import pandas as pd

from spark_eval.api.base import BaseResult
from spark_eval.api.per_group import run_group_auc
from spark_eval.cli import outcome as outcomes
from spark_eval.cli.outcome import Outcome
from spark_eval.cli.overrides import build_job_data
from spark_eval.cli.printing import format_verdict_lines
from spark_eval.cli.shared_steps import create_table_outcome, parse_period_range, start_session_and_progress
from spark_eval.core.errors import NoDataError, SparkEvalError
from spark_eval.core.periods import Period
from spark_eval.core.validation import validate_integer
from spark_eval.job import demo, packaging, runner, sections
from spark_eval.job.analyses import dry_run_job, parse_table_calls
from spark_eval.job.spec import Job, make_job
from spark_eval.job.stream import start_stream


def run_evaluate(arguments: Namespace) -> Outcome:
    """Run a task's job for one period, or for each period of a backfill."""
    job_data, periods = build_job_data(arguments), parse_period_range(arguments)
    first_job = make_job(job_data, periods[0] if periods else None)
    calls = parse_table_calls(first_job.settings.task, first_job.analyses, first_job.thresholds)
    dry_run_job(first_job, calls)
    has_date_filter = first_job.input.date_column is not None
    if periods and len(periods) > 1 and not has_date_filter and make_job(job_data, periods[1]).input == first_job.input:
        raise SparkEvalError(
            "A backfill would read the same rows for every day. Add --date-column, or use {date} in the path or filter."
        )
    if arguments.exit_zero and first_job.output is None:
        raise SparkEvalError("--exit-zero needs --output, so that `spark-eval check` can find the verdict.")
    outcomes_by_period: dict[str, Outcome] = {}
    with start_session_and_progress(arguments, first_job):
        requested_periods: list[Period | None] = [*periods] if periods else [first_job.date]
        for period in requested_periods:
            try:
                result = runner.run_job(make_job(job_data, period), calls)
                outcomes_by_period[str(period)] = outcomes.create_result_outcome(result)
            except NoDataError as error:
                if not periods and not arguments.exit_zero:
                    raise
                outcomes_by_period[str(period)] = Outcome(
                    {"metrics": pd.DataFrame()}, {"status": "no data", "reason": str(error)}, outcomes.BAD_INPUT
                )
    outcome = (
        outcomes.create_backfill_outcome(outcomes_by_period) if periods else outcomes_by_period[str(first_job.date)]
    )
    outcome.exit_code = 0 if arguments.exit_zero else outcome.exit_code
    return outcome


def run_monitor(arguments: Namespace) -> Outcome:
    job, closed_outcomes = make_job(build_job_data(arguments)), dict[str, Outcome]()
    if job.stream is None:
        raise SparkEvalError("A stream needs --time, --every and --checkpoint, or a stream section in the job.")
    dry_run_job(job, {})

    def handle_closed_period(result: BaseResult) -> None:
        outcome = outcomes.create_result_outcome(result)
        if job.stream and job.stream.trigger == "available-now":
            closed_outcomes[result.run["date"]] = outcome
        if not arguments.json:
            print(f"{result.run['date']} has closed.", *format_verdict_lines(outcome), sep="\n", flush=True)

    with start_session_and_progress(arguments, job, is_quiet=True):
        query = start_stream(job, handle_closed_period)
        from spark_eval.backends.spark.streams import wait_for_termination

        wait_for_termination(query)
    return outcomes.create_backfill_outcome(closed_outcomes) if closed_outcomes else Outcome()


def run_group_auc_command(arguments: Namespace) -> Outcome:
    job = make_job(build_job_data(arguments))
    assert job.group_auc is not None
    with start_session_and_progress(arguments, job):
        result = run_group_auc(job.input.to_input(job), job.settings, job.group_auc.group, job.group_auc.average)
        if arguments.per_group:
            result.write_groups(arguments.per_group)
    return Outcome({"metrics": result.metrics})


def run_psi(arguments: Namespace) -> Outcome:
    job = make_job(build_job_data(arguments))
    dry_run_job(job, {})
    with start_session_and_progress(arguments, job):
        result = runner.run_job(job, {})
    return Outcome(result.analyses, {"warnings": result.warnings})


def run_weak_segments(arguments: Namespace) -> Outcome:
    return _run_diagnostics(make_job(build_job_data(arguments)), arguments)


def run_characteristics(arguments: Namespace) -> Outcome:
    return _run_diagnostics(make_job(build_job_data(arguments) | {"score": "none"}), arguments)


def _run_diagnostics(job: Job, arguments: Namespace) -> Outcome:
    with start_session_and_progress(arguments, job):
        return create_table_outcome(sections.compute_diagnostic_tables(job, job.input.to_input(job)), arguments)


def run_package(arguments: Namespace) -> Outcome:
    return Outcome(summary={"files": [str(path) for path in packaging.build_bundle(arguments.directory)]})


def run_demo(arguments: Namespace) -> Outcome:
    directory = Path(arguments.directory)
    row_count = demo.DEFAULT_ROW_COUNT if arguments.rows is None else arguments.rows
    demo.write_tables(directory, validate_integer(row_count, "--rows", 1000, 20_000_000))
    job = make_job(
        {
            "name": "Retail default models (made-up data)",
            "input": {"path": os.path.join(directory, "loans.parquet")},
            "label": "status",
            "positive": "bad",
            "score": ["champion", "challenger"],
            "by": ["product", "channel"],
            "analyses": {"compare": {"model": "challenger", "baseline": "champion"}},
            "gates": [{"metric": "gini", "min": 0.45}, {"metric": "auc", "baseline": "champion", "min": 0}],
            "report": os.path.join(directory, "report.html"),
            "spark": dict(arguments.conf or []),
        }
    )
    with start_session_and_progress(arguments, job):
        return outcomes.create_result_outcome(runner.run_job(job, parse_table_calls(job.settings.task, job.analyses)))


HANDLERS = {
    "evaluate": run_evaluate,
    "monitor": run_monitor,
    "group-auc": run_group_auc_command,
    "psi": run_psi,
    "weak-segments": run_weak_segments,
    "characteristics": run_characteristics,
    "package": run_package,
    "demo": run_demo,
}
