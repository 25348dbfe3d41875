"""The public calls that read stored results and pool results."""

import itertools
import time
from collections.abc import Iterable, Sequence
from typing import Any, overload

import pandas as pd

from spark_eval.analysis.compatibility import find_incompatibility, get_compatibility_key
from spark_eval.analysis.coverage import list_coverage_warnings
from spark_eval.analysis.pooling import pool_parts
from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.row_access import refine_for_storage
from spark_eval.analysis.run_info import PooledSource, list_sources, pool_run_info
from spark_eval.analysis.serialization import SerializedEvaluation, serialize_evaluation
from spark_eval.api.base import BaseResult, create_result
from spark_eval.core.errors import SparkEvalError, emit_warning
from spark_eval.core.periods import ROLLUP_UNITS, Period, parse_period, parse_time_range
from spark_eval.core.validation import validate_choice
from spark_eval.store.records import RunRecord
from spark_eval.store.repository import RunRepository
from spark_eval.store.resolver import Location


def load(store: Location, name: str, date: Any = None) -> Any:
    """Load the stored result of a name and period.

    Args:
        store: a path, a URL or `"catalog:DATABASE"`.
        name: the name under which the result was saved.
        date: the period, written as for `result.save`. By default, the latest one.

    Returns:
        A result of the class that was saved, with its `analyses` and verdicts. It has no access to the input rows.

    Example:
        >>> result.save(directory, "credit", "2027-01")
        >>> load(directory, "credit").auc
        0.75
    """
    repository = RunRepository(store, name)
    period = None if date is None else parse_period(date)

    def read_run() -> ResultState:
        run = repository.find_latest_run() if period is None else repository.find_run(period)
        if run is None:
            raise repository.make_no_results_error(f" for {period}" if period else "")
        return repository.load_run(run)

    return create_result(repository.retry_read(read_run))


def history(
    store: Location, name: str, start: Any = None, end: Any = None, *, totals_only: bool = False
) -> pd.DataFrame:
    """Read the stored metrics of a range of periods.

    Args:
        store: a path, a URL or `"catalog:DATABASE"`.
        name: the name under which the results were saved.
        start: the first period. By default, the earliest one.
        end: the last period, which is included. By default, the latest one.
        totals_only: omit the segments.

    Returns:
        The rows of each run's `metrics`, oldest first, preceded by the columns `date` (the period's first day) and
        `period`.

    Example:
        >>> result.save(directory, "fraud", "2027-01-04T09")
        >>> history(directory, "fraud", "2027-01-04")[["period", "auc"]].values.tolist()
        [['2027-01-04T09', 0.75]]
    """
    repository = RunRepository(store, name)
    return repository.retry_read(
        lambda: repository.read_history(repository.list_runs_within(start, end), totals_only=totals_only)
    )


@overload
def rollup(store: Location, name: str, start: Any, end: Any, every: None = None) -> Any: ...
@overload
def rollup(store: Location, name: str, start: Any, end: Any, every: str) -> dict[str, Any]: ...
def rollup(store: Location, name: str, start: Any, end: Any, every: str | None = None) -> Any:
    """Pool the stored runs of a range of periods, per model and segment, without reading any prediction.

    The AUC is within 1e-3 of its exact value, and each metric that is not exact has an error bound column.

    Args:
        store: a path, a URL or `"catalog:DATABASE"`.
        name: the name under which the results were saved.
        start: the first period.
        end: the last period, which is included.
        every: `"day"`, `"week"`, `"month"`, `"quarter"` or `"year"`, to pool each such period separately.

    Returns:
        The pooled result, with each run's totals in `analyses["history"]`, and the periods that have no run in
        `run["missing_periods"]`. With `every`, a dict that maps each period that has runs to its result.

    Example:
        >>> for day in ("2027-01-03", "2027-01-04"):
        ...     result.save(directory, "ads", day)
        >>> list(rollup(directory, "ads", "2027-01-03", "2027-01-04", every="week"))
        ['2026-W53', '2027-W01']
    """
    results = pool_stored_runs(store, name, start, end, every)
    for result in results.values():
        for message in result.run["warnings"]:
            emit_warning(message)
    return results if every else results[""]


def pool_stored_runs(store: Location, name: str, first: Any, last: Any, every: str | None = None) -> dict[str, Any]:
    """Return the results of `rollup` by period, and emit no warning. Without `every`, the only key is `""`."""
    unit = every and validate_choice(every, "every", ROLLUP_UNITS)
    repository = RunRepository(store, name)
    start, end = parse_time_range(parse_period(first, "The start"), parse_period(last, "The end"))

    def find_rollup_period(run: RunRecord) -> Period | None:
        return Period.from_datetime(run.period.start, unit) if unit else None

    def read_and_pool() -> dict[str, Any]:
        results = {}
        for period, period_runs in itertools.groupby(repository.list_runs_within(first, last), find_rollup_period):
            runs = list(period_runs)
            if period and runs[-1].period.end > period.end:
                raise SparkEvalError(
                    f'every="{unit}": a run of a {runs[-1].period.unit} does not fit in a {unit}. Pass a longer unit.'
                )
            span = (max(start, period.start), min(end, period.end)) if period else (start, end)
            result = create_result(repository.pool_runs(runs, span, with_history=True))
            result.run["period"] = str(period or result.run["date"])
            results[str(period or "")] = result
        return results

    return repository.retry_read(read_and_pool)


def merge(results: Iterable[BaseResult]) -> Any:
    """Pool results of disjoint rows. Each metric that is not exact has an error bound column.

    Args:
        results: live, loaded or pooled results of one task with compatible settings, or a dict of them.

    Returns:
        The pooled result. `run["pooled_from"]` lists its runs.

    Example:
        >>> other = evaluate(pd.DataFrame({"y": [0, 1], "s": [0.8, 0.9]}), "y", "s")
        >>> round(merge([result, other]).auc, 4)
        0.6667
    """
    start_time = time.perf_counter()
    result_list = list(results.values() if isinstance(results, dict) else results)
    if not result_list or not all(isinstance(result, BaseResult) for result in result_list):
        type_names = ", ".join(dict.fromkeys(type(result).__name__ for result in result_list)) or "none"
        raise SparkEvalError(f"results: expected one or more results of evaluate, load or rollup, got {type_names}.")
    if problem := _find_merge_problem(result_list):
        raise SparkEvalError(f"These results cannot be pooled: {problem}.")
    parts: list[SerializedEvaluation] = []
    for result in result_list:
        parts += result.pooled_parts or [serialize_evaluation(refine_for_storage(result.evaluation), resolution=None)]
    evaluation = pool_parts(parts, ("parts",))
    run = pool_run_info([result.run for result in result_list], list_coverage_warnings(evaluation))
    run["seconds"] = time.perf_counter() - start_time
    for message in run["warnings"]:
        emit_warning(message)
    return create_result(ResultState(evaluation, run, parts))


def _find_merge_problem(results: Sequence[BaseResult]) -> str | None:
    """Describe why `results` cannot be pooled, or return None if they can."""
    if any(result.pooled_parts == [] for result in results):
        return "one is a class of a pooled result, or a roll-up pickled by 0.1.0; merge the results that it came from"
    incompatibility = find_incompatibility(
        (f"in result {number}", get_compatibility_key(result.settings, result.run))
        for number, result in enumerate(results, start=1)
    )
    if incompatibility:
        return incompatibility
    if not set.intersection(*(set(result.settings.models) for result in results)):
        return "they have no score column in common"
    return _find_overlap(list_sources([result.run for result in results]))


def _find_overlap(sources: Sequence[PooledSource]) -> str | None:
    """Describe two of `sources` that share rows, as far as their ids and periods show, or return None."""
    if len({source["id"] for source in sources}) < len(sources):
        return "one run occurs twice, by itself or inside a pooled result"
    stored_runs = [
        (source["name"], parse_period(source["date"])) for source in sources if source["name"] and source["date"]
    ]
    for (name, period), (next_name, next_period) in itertools.pairwise(sorted(stored_runs)):
        if name == next_name and next_period.start < period.end:
            return f'the periods {period} and {next_period} of "{name}" overlap'
    return None
