"""The record of a stored run, and the `Store` protocol that directories and catalogs implement."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypedDict

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.analysis.run_info import RunInfo
from spark_eval.analysis.stored_groups import SegmentTypes
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period
from spark_eval.core.serialization import to_pandas
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import deserialize_settings

OPEN = "open"  # the status of a period to which a stream is still adding
NO_DATA = "no data"  # the status of a row of `empty_runs`
MAX_NAME_BYTES = 80
TableParts = Iterable[tuple[str, pa.Table]]  # (table name, rows) pairs; a table may have several parts
# Partition values that Spark's type inference does not read back as text.
_TYPED_PARTITION_PATTERN = r"[-+.]*\d[-+.:\d TZeE]*[dDfF]?|[-+]?(NaN|Infinity)|__HIVE_DEFAULT_PARTITION__"


class CorruptStoreError(SparkEvalError):
    """The stored tables do not match a record."""


class RunReplacedError(CorruptStoreError):
    """A concurrent writer replaced a run, and deleted its tables, while they were read."""


class RunRow(TypedDict):
    """A row of `runs` or `empty_runs`. `settings`, `segment_types`, `details` and `contents` are JSON."""

    run_id: str
    format_version: int
    version: str
    status: str
    finished_at: datetime.datetime
    rows_read: int
    groups: int
    seconds: float | None
    settings: str
    segment_types: str
    details: str
    contents: str
    period: str


class AnalysisEntry(TypedDict):
    """The key in `result.analyses` and the original column names of a stored `analysis_*` table."""

    name: str
    columns: list[str]


class _RequiredContents(TypedDict):
    rows: dict[str, int | None]  # the row count of each table, or None if it is unknown
    analyses: dict[str, AnalysisEntry]


class RunContents(_RequiredContents, total=False):
    """The manifest of a run's tables, by which readers detect removed or copied files."""

    has_pairs: bool  # present if the run has `by_class_*` tables: whether they include pairs of classes


@dataclass(frozen=True)
class RunRecord:
    """A parsed row of `runs` or `empty_runs`. `format_v1.parse_record` creates it."""

    row: RunRow
    period: Period

    @property
    def run_id(self) -> str:
        return str(self.row["run_id"])

    @property
    def recency_key(self) -> tuple[Any, ...]:
        """The sort key of a period's records. The greatest is current, and replaces the others."""
        return self.row["finished_at"], self.run_id

    @cached_property
    def settings(self) -> Settings:
        return deserialize_settings(json.loads(self.row["settings"]))

    @cached_property
    def details(self) -> RunInfo:
        return json.loads(self.row["details"])

    @cached_property
    def segment_types(self) -> SegmentTypes:
        return json.loads(self.row["segment_types"])

    @cached_property
    def contents(self) -> RunContents:
        return json.loads(self.row["contents"])

    def read_analyses(self, read_parts: Callable[[str], list[pa.Table]]) -> dict[str, pd.DataFrame]:
        """Return the run's `analyses` other than the verdicts. `read_parts` returns the run's rows of a table."""
        analyses = {}
        for table, entry in self.contents["analyses"].items():
            rows = pa.concat_tables(read_parts(table)).drop_columns(["run_id", "period"])
            analyses[entry["name"]] = to_pandas(rows).set_axis(entry["columns"], axis=1)
        return analyses


class Store(Protocol):
    """The stored runs of one name. The parameter `table` of the listing methods is `"runs"` or `"empty_runs"`."""

    def has_location(self) -> bool:
        """Return whether the store's directory or database exists."""

    def list_names(self) -> list[str]:
        """Return every name in the store that has a run or an empty run, sorted."""

    def list_days(self, table: str = "runs") -> list[datetime.date]:
        """Return the days on which a record's period starts, sorted."""

    def list_records(self, days: Sequence[datetime.date], table: str = "runs") -> list[RunRecord]:
        """Return the current record of each period that starts on one of `days`, sorted by period."""

    def read_table(self, records: Sequence[RunRecord], table: str) -> Iterator[tuple[RunRecord, pa.Table]]:
        """Yield the rows that the runs of `records` have in `table`, in parts, each with its run's record."""

    def commit_run(self, period: Period, run_id: str, parts: TableParts) -> bool:
        """Store a run, whose last part is its row of `runs`. Return False if a concurrent run has replaced it."""

    def delete_run(self, record: RunRecord) -> None:
        """Delete a run's tables and its record."""

    def record_empty_run(self, period: Period, record: pa.Table) -> None:
        """Write `record` as the row of `period` in `empty_runs`."""

    def write_report(self, period: Period, page: bytes) -> str | None:
        """Write the HTML report of `period` and return its path, or None if this store keeps no files."""


def select_latest_per_period(records: Iterable[RunRecord]) -> list[RunRecord]:
    """Return the current record of each period, sorted by period."""
    oldest_first = sorted(records, key=lambda record: record.recency_key)
    records_by_period = {record.period: record for record in oldest_first}
    return [records_by_period[period] for period in sorted(records_by_period)]


def filter_run_rows(rows: pa.Table, record: RunRecord) -> pa.Table:
    """Return those of `rows` that belong to the run of `record`."""
    return rows.filter(pc.equal(rows["run_id"], record.run_id))


def validate_run_name(name: Any) -> str:
    """Return `name` if it is valid as the value of the partition column `name`, and raise otherwise."""
    is_single_line = isinstance(name, str) and name.isprintable() and name == name.strip()
    if not is_single_line or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise SparkEvalError(
            f"name: expected 1 to {MAX_NAME_BYTES} bytes of printable text with no leading or trailing spaces, got "
            f"{name!r}."
        )
    if re.fullmatch(_TYPED_PARTITION_PATTERN, name):
        raise SparkEvalError(
            f'name="{name}": Spark would read this partition value as a number or a date. Include a word, as in '
            f'"model-{name}".'
        )
    return name
