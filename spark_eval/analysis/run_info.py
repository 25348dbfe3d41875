"""`RunInfo`, the type of `result.run`, and how the run information of several results is pooled."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypedDict

from spark_eval.backends.row_counts import RowCounts
from spark_eval.core.version import __version__

InputCounts = dict[str, RowCounts]  # by input: "predictions" and, with a label join, "labels"


class PooledSource(TypedDict, total=False):
    """One run of a pooled result. `name` and `date` are None if the run was never stored."""

    id: str | None
    name: str | None
    date: str | None
    as_of: str


class StreamPosition(TypedDict):
    """The stream that wrote a run, and the number of the last micro-batch that the run includes."""

    id: str
    batch: int


class RunInfo(TypedDict, total=False):
    """How a result was computed. The keys are public, and stored as JSON in the column `details` of `runs`.

    Each key is present only where it applies. Keys that users add are stored too.
    """

    # Every scan.
    id: str
    version: str
    route: str
    route_reason: str
    path: str  # "binned", "exact", "mixed", "pooled" or "stream"
    kernel: str  # of the last scan: "numpy", "numba" or "jvm"
    scans: int
    seconds: float
    positive: str | None  # None if no row had this label
    negative: str | None
    warnings: list[str]  # those that cannot be derived from the metrics
    # The input.
    input: str
    filter: str
    input_counts: InputCounts
    # A label join.
    labels: str
    label_definition: dict[str, Any]
    as_of: str
    match_rate: float
    rows_immature: int
    rows_with_duplicates: int
    # A job or a stored run.
    name: str
    date: str  # the period; in a roll-up, "FIRST to LAST"
    tag: str
    time_zone: str
    job_seconds: float
    reason: str  # why an empty run found no data
    may_be_hour: bool  # the run is a day that was dated by a pandas Timestamp at midnight
    stream: StreamPosition
    # Further tables and gates.
    gains_depths: list[float]
    development: str
    reference: str
    table_inputs: dict[str, dict[str, Any]]
    explained_against: str | None
    paired_tests: list[dict[str, Any]]
    baseline_since: dict[str, str]  # the accepted period, by the gate's text
    # Outputs.
    report: str
    export: str
    mlflow_run: str
    # A pooled result. `days` and `missing_days` repeat `periods` and `missing_periods` if the unit is a day.
    pooled_from: list[PooledSource]
    period: str
    unit: str
    periods: int
    missing_periods: list[str]
    days: int
    missing_days: list[str]


def list_sources(runs: Sequence[RunInfo]) -> list[PooledSource]:
    """Return the `id`, `name`, `date` and any `as_of` of each run. A pooled run is expanded to its own sources."""
    return [source for run in runs for source in run.get("pooled_from") or [_describe_source(run)]]


def _describe_source(run: RunInfo) -> PooledSource:
    source: PooledSource = {"id": run.get("id"), "name": run.get("name"), "date": run.get("date")}
    if as_of := run.get("as_of"):
        source["as_of"] = as_of
    return source


def pool_run_info(runs: Sequence[RunInfo], warnings: list[str]) -> RunInfo:
    """Return the run information of a result that is pooled from `runs`. `as_of` is the latest of theirs."""
    sources = list_sources(runs)
    pooled_run: RunInfo = {
        "version": __version__,
        "path": "pooled",
        "positive": None,
        "negative": None,
        "pooled_from": sources,
        "warnings": warnings,
    }
    for run in runs:  # these values are equal in all compatible runs that have them
        pooled_run["positive"] = run.get("positive") or pooled_run["positive"]
        pooled_run["negative"] = run.get("negative") or pooled_run["negative"]
        if label_definition := run.get("label_definition"):
            pooled_run["label_definition"] = label_definition
    pooled_periods = {source["date"] for source in sources}
    missing_periods = {period for run in runs for period in run.get("missing_periods", ())}
    if missing_periods := missing_periods.difference(pooled_periods):
        pooled_run["missing_periods"] = sorted(missing_periods)
    if as_of_days := [run["as_of"] for run in runs if run.get("as_of")]:
        pooled_run["as_of"] = max(as_of_days)
    if input_counts := sum_input_counts([run.get("input_counts", {}) for run in runs]):
        pooled_run["input_counts"] = input_counts
    return pooled_run


def sum_input_counts(input_counts: Sequence[InputCounts]) -> InputCounts:
    """Return the sum of several runs' `input_counts`. An input that any run did not count is omitted."""
    return {
        input_name: _sum_row_counts([run_counts[input_name] for run_counts in input_counts])
        for input_name in ("predictions", "labels")
        if all(input_name in run_counts for run_counts in input_counts)
    }


def _sum_row_counts(row_counts: Sequence[RowCounts]) -> RowCounts:
    excluded_counts: Counter[str] = Counter()
    for counts in row_counts:
        excluded_counts.update(counts["excluded"])
    return {
        "read": sum(counts["read"] for counts in row_counts),
        "used": sum(counts["used"] for counts in row_counts),
        "excluded": dict(excluded_counts),
    }
