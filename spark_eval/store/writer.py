"""Storing a result as the run of a name and period."""

import datetime
import itertools
import json
import os
import uuid
from collections.abc import Iterator

import pyarrow as pa

from spark_eval.analysis.diagnostics import collect_warnings
from spark_eval.analysis.result_state import ResultState, get_run_status
from spark_eval.analysis.row_access import refine_for_storage
from spark_eval.analysis.run_info import RunInfo
from spark_eval.analysis.stored_groups import get_segment_types
from spark_eval.core.bins import STORAGE_RESOLUTION, Resolution
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import UTC, Period
from spark_eval.core.serialization import coerce_to_frame, to_json_value
from spark_eval.core.settings import NEGATIVE_CLASS_COLUMN, Settings
from spark_eval.core.verdicts import is_verdict_table
from spark_eval.core.version import __version__
from spark_eval.store.records import NO_DATA, RunContents, RunRow, Store
from spark_eval.store.repository import RunRepository
from spark_eval.store.resolver import Location, open_store, translate_os_errors
from spark_eval.store.schemas import (
    COMMON_SCHEMAS,
    FORMAT_VERSION,
    cast_to_schema,
    get_table_schemas,
    is_analysis_table,
)
from spark_eval.store.tables import convert_analysis, describe_analyses, iter_evaluation_tables


def require_same_task_and_cadence(store: Store, name: str, period: Period, settings: Settings) -> None:
    """Raise if the runs of `name` have another task than `settings`, or another unit than `period`."""
    days = store.list_days()
    for record in store.list_records(sorted({*days[:1], *days[-1:], period.day})):
        if record.settings.task != settings.task:
            raise SparkEvalError(
                f'name="{name}" holds {record.settings.task} results, got a {settings.task} result. Store it under '
                f'another name, such as "{name}-{settings.task}".'
            )
        if record.period.unit != period.unit:
            raise SparkEvalError(
                f'name="{name}" is stored by the {record.period.unit}, as for {record.period}, not by the '
                f'{period.unit}. Store {period} under another name, such as "{name}-by-{period.unit}".'
            )


def save_result(result: ResultState, location: Location, name: str, period: Period) -> None:
    """Validate `result` against the stored runs of `name`, and store it, replacing any run of `period`."""
    if result.pooled_parts is not None:
        raise SparkEvalError(
            "A pooled result cannot be stored as a run, since its counts are not exact. Store its parts."
        )
    with translate_os_errors(f'Cannot store the results in "{os.fspath(location)}"'):
        repository = RunRepository(location, name)
        period = repository.resolve_period(period)
        if period.unit == "hour":
            _move_first_run_to_hour(repository)
        require_same_task_and_cadence(repository.store, name, period, result.settings)
        write_run(result, repository.store, period)


def _move_first_run_to_hour(repository: RunRepository) -> None:
    """Correct the first run of an hourly loop over pandas Timestamps, which is stored as a day if it is at midnight."""
    days = repository.store.list_days()
    if len(days) != 1:
        return
    for record in repository.store.list_records(days):
        if record.period.unit == "day" and record.details.get("may_be_hour"):
            write_run(repository.load_run(record), repository.store, Period(record.period.start, "hour"))
            repository.store.delete_run(record)


def write_run(
    result: ResultState,
    store: Store,
    period: Period,
    resolution: Resolution = STORAGE_RESOLUTION,
    status: str | None = None,
) -> None:
    """Commit `result` as the run of `period`, with bins at `resolution`. `status` defaults to that of its gates."""
    schemas = get_table_schemas(result.task)
    evaluation, run_id = refine_for_storage(result.evaluation), uuid.uuid4().hex
    analyses = {name: coerce_to_frame(table) for name, table in result.analyses.items()}
    verdicts = analyses.pop("gates") if is_verdict_table(analyses.get("gates")) else None
    contents: RunContents = {"rows": {}, "analyses": describe_analyses(analyses)}
    if evaluation.by_class is not None:
        contents["has_pairs"] = NEGATIVE_CLASS_COLUMN in evaluation.by_class.settings.segment_columns

    def iter_result_tables() -> Iterator[tuple[str, pa.Table]]:
        if verdicts is not None:
            yield "gates", pa.Table.from_pandas(verdicts, preserve_index=False)
        for table, entry in contents["analyses"].items():
            yield table, convert_analysis(analyses[entry["name"]], entry["name"])

    def iter_parts() -> Iterator[tuple[str, pa.Table]]:
        evaluation_tables = iter_evaluation_tables(evaluation, result.run, resolution)
        for table, rows in itertools.chain(evaluation_tables, iter_result_tables()):
            if len(rows) or is_analysis_table(table):  # an empty analysis is stored for its columns
                contents["rows"][table] = (contents["rows"].get(table) or 0) + len(rows)
                rows = _add_run_columns(rows, run_id, period)
                yield table, rows if is_analysis_table(table) else cast_to_schema(rows, schemas[table])
        run_row = _build_empty_row(store, run_id, period, result.settings, _get_details(result, period))
        run_row["status"] = status or get_run_status(verdicts)
        run_row["rows_read"] = int(evaluation.rows_read[0])
        run_row["groups"] = evaluation.groups.num_rows
        run_row["segment_types"] = json.dumps(get_segment_types(evaluation.groups, evaluation.settings))
        run_row["contents"] = json.dumps(contents)
        yield "runs", pa.Table.from_pylist([run_row], COMMON_SCHEMAS["runs"])

    if not store.commit_run(period, run_id, iter_parts()):
        raise SparkEvalError(
            f"Another job stored this name and {period} at the same time. Its run is stored in full, and this one is "
            "discarded."
        )


def _add_run_columns(rows: pa.Table, run_id: str, period: Period) -> pa.Table:
    rows = rows.add_column(0, "run_id", pa.repeat(run_id, len(rows)))
    return rows.append_column("period", pa.repeat(str(period), len(rows)))


def _get_details(result: ResultState, period: Period) -> RunInfo:
    """Return `result.run`, with the warnings that a loaded result cannot derive from its metrics."""
    details = result.run.copy()
    details.pop("may_be_hour", None)
    derived_warnings = set(collect_warnings(result.evaluation))
    if warnings := [message for message in result.warnings if message not in derived_warnings]:
        details["warnings"] = warnings
    if period.may_be_hour:
        details["may_be_hour"] = True
    return details


def save_empty_run(location: Location, name: str, period: Period, settings: Settings, details: RunInfo) -> None:
    """Record that a job found no data. Any run of `name` and `period` is kept."""
    with translate_os_errors(f'Cannot store the run record in "{os.fspath(location)}"'):
        store = open_store(location, name)
        run_row = _build_empty_row(store, uuid.uuid4().hex, period, settings, details)
        store.record_empty_run(period, pa.Table.from_pylist([run_row], COMMON_SCHEMAS["empty_runs"]))


def _build_empty_row(store: Store, run_id: str, period: Period, settings: Settings, details: RunInfo) -> RunRow:
    """Return the record of a run that has no tables and finishes now."""
    # A rerun must be the latest, even if this machine's clock is behind that of the previous writer.
    min_finish_times = [
        record.row["finished_at"] + datetime.timedelta(microseconds=1)
        for record in store.list_records([period.day])
        if record.period == period
    ]
    contents: RunContents = {"rows": {}, "analyses": {}}
    return {
        "run_id": run_id,
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "status": NO_DATA,
        "finished_at": max([datetime.datetime.now(UTC), *min_finish_times]),
        "rows_read": 0,
        "groups": 0,
        "seconds": details.get("seconds"),
        "settings": json.dumps(to_json_value(settings.to_dict())),
        "segment_types": "{}",
        "details": json.dumps(to_json_value(details)),
        "contents": json.dumps(contents),
        "period": str(period),
    }
