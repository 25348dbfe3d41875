"""The commands that read stored runs."""

from argparse import Namespace

from spark_eval.analysis.result_state import count_verdicts
from spark_eval.api import stored
from spark_eval.api.base import BaseResult
from spark_eval.cli import outcome as outcomes
from spark_eval.cli.outcome import Outcome
from spark_eval.cli.overrides import build_table_keys
from spark_eval.cli.shared_steps import create_table_outcome, parse_period_range, start_session_and_progress
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import parse_period
from spark_eval.job import sections
from spark_eval.job.analyses import parse_table_calls, run_table_calls
from spark_eval.job.spec import GainsSpec
from spark_eval.store.repository import RunRepository


def run_explain(arguments: Namespace) -> Outcome:
    with start_session_and_progress(arguments):
        later_result = stored.load(arguments.store, arguments.name, arguments.date)
        earlier_period = arguments.before or sections.find_previous_period(
            arguments.store, arguments.name, parse_period(later_result.run["date"])
        )
        if earlier_period is None:
            raise SparkEvalError(f'"{arguments.name}" has no run before {later_result.run["date"]} to compare with.')
        if "explain" not in later_result.task.spec.job_sections:
            raise SparkEvalError(f"--name {arguments.name}: explain does not support {later_result.task.name} results.")
        earlier_result = stored.load(arguments.store, arguments.name, earlier_period)
        outcome = create_table_outcome({"explain": later_result.explain(earlier_result, arguments.by)}, arguments)
    outcome.summary |= {"before": str(earlier_period), "after": later_result.run["date"]}
    return outcome


def _write_files(result: BaseResult, arguments: Namespace) -> None:
    if arguments.report:
        result.run["report"] = result.report(arguments.report)
    if arguments.export:
        result.run["export"] = result.export(arguments.export)


def _analyze_pooled_result(result: BaseResult, arguments: Namespace) -> Outcome:
    """Compute the tables and files that the flags request of a pooled result."""
    table_keys, task_name = build_table_keys(arguments), result.settings.task
    run_table_calls(result, parse_table_calls(task_name, table_keys.get("analyses", {}), table_keys.get("thresholds")))
    sections.configure_gains(result, GainsSpec(**table_keys.get("gains", {})))
    _write_files(result, arguments)
    outcome = outcomes.create_result_outcome(result)
    outcome.summary = {name: outcome.summary[name] for name in ("warnings", "run")}
    outcome.summary |= {name: value for name, value in result.run.items() if name.startswith("missing_")}
    return outcome


def run_rollup(arguments: Namespace) -> Outcome:
    if arguments.every and (arguments.report or arguments.export):
        raise SparkEvalError("--report and --export are for one pooled result. Omit --every.")
    with start_session_and_progress(arguments):
        results = stored.pool_stored_runs(
            arguments.store, arguments.name, arguments.start, arguments.end, arguments.every
        )
        outcomes_by_period = {period: _analyze_pooled_result(result, arguments) for period, result in results.items()}
    return (
        outcomes.concat_period_outcomes(outcomes_by_period, tuple(next(iter(outcomes_by_period.values())).tables))
        if arguments.every
        else outcomes_by_period[""]
    )


def run_merge(arguments: Namespace) -> Outcome:
    with start_session_and_progress(arguments):
        return _analyze_pooled_result(
            stored.merge([stored.load(arguments.store, name, period) for name, period in arguments.run]), arguments
        )


def run_history(arguments: Namespace) -> Outcome:
    with start_session_and_progress(arguments):
        metrics = stored.history(arguments.store, arguments.name, arguments.start, arguments.end)
    outcome = create_table_outcome({"metrics": metrics}, arguments)
    outcome.task = outcomes.infer_task(metrics)
    return outcome


def run_check(arguments: Namespace) -> Outcome:
    with start_session_and_progress(arguments):
        repository = RunRepository(arguments.store, arguments.name)
        period = (
            parse_period(arguments.date, "--date")
            if arguments.date
            else repository.retry_read(repository.get_latest_period)
        )
        if period is None:
            repository.require_runs()
            return Outcome(
                {}, {"status": "did not run", "reason": "the store is empty"}, outcomes.EXIT_CODES["did not run"]
            )
        verdict = repository.retry_read(lambda: repository.read_verdict(period, arguments.tag))
    summary = {
        "name": arguments.name,
        "date": str(period),
        "status": verdict.status,
        "verdicts": count_verdicts(verdict.gates),
    }
    return Outcome({"gates": verdict.gates}, summary | {"reason": verdict.reason}, outcomes.EXIT_CODES[verdict.status])


def run_report(arguments: Namespace) -> Outcome:
    with start_session_and_progress(arguments):
        if parse_period_range(arguments):
            result = stored.pool_stored_runs(arguments.store, arguments.name, arguments.start, arguments.end)[""]
        else:
            result = stored.load(arguments.store, arguments.name, arguments.date)
            sections.add_history_tables(result, arguments.store, arguments.name, parse_period(result.run["date"]))
        _write_files(result, arguments)
    paths = [path for path in (result.run.get("export"), result.run.get("report")) if path]
    return Outcome(summary={"warnings": result.warnings, "files": paths})


HANDLERS = {
    "rollup": run_rollup,
    "merge": run_merge,
    "history": run_history,
    "check": run_check,
    "explain": run_explain,
    "report": run_report,
}
