"""A store under a path. It needs no locks and no atomic rename, so it suits object stores too.

A run's tables are first written to a hidden staging directory in `pending`. Writing its record to `runs` commits it.
The runs that it replaces are then deleted, and its tables are published by moving them to their partitions. Every file
is immutable and has its run's id in its name, and readers look in both locations.
"""

import datetime
import itertools
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM, FileInfo, FileSystem
from spark_eval.backends.local.threads import get_thread_count, map_ordered
from spark_eval.core.periods import Period
from spark_eval.store.format_v1 import JOURNAL_TABLE, FormatV1Record, parse_journal, parse_record
from spark_eval.store.parquet import create_parquet_writer, open_parquet_file
from spark_eval.store.records import CorruptStoreError, RunRecord, TableParts, filter_run_rows, select_latest_per_period

MAX_LISTING_ATTEMPTS = 100
MAX_SINGLE_READ_BYTES = 64 << 20  # a larger file is read one row group at a time
REMOTE_THREAD_COUNT = 16
STAGING_TIMEOUT_MILLISECONDS = 24 * 3600 * 1000  # older uncommitted files belong to a writer that was killed
_STAGING_ROOT = "pending"
_EMPTY_RUN_FILE_ID = "0" * 32  # constant, so that a period's empty run overwrites the previous one
_RUN_FILE_PATTERN = re.compile(r"[-\dTQ]+\.[0-9a-f]{32}\.parquet")


def _is_run_file(file: FileInfo) -> bool:
    """Return whether `file` is named `PERIOD.RUN_ID.parquet`, which copies and the files of format 1 are not."""
    return _RUN_FILE_PATTERN.fullmatch(file.name) is not None


@dataclass(frozen=True)
class DirectoryStore:
    """The `Store` of the runs called `name`, as Hive-partitioned Parquet tables under `root`."""

    file_system: FileSystem
    root: str
    name: str

    @property
    def _thread_count(self) -> int:
        return get_thread_count() if self.file_system == LOCAL_FILE_SYSTEM else REMOTE_THREAD_COUNT

    def _get_directory(self, table: str, day: datetime.date | None = None) -> str:
        """Return the partition of this name in `table`, or that of one `day`. The name is escaped as Spark does."""
        escaped_name = re.sub(r"""["#%'*/:=?\\{\[\]^]""", lambda match: f"%{ord(match[0]):02X}", self.name)
        return f"{self.root}/{table}/name={escaped_name}" + (f"/date={day}" if day else "")

    def _get_published_path(self, table: str, period: Period, run_id: str) -> str:
        return f"{self._get_directory(table, period.day)}/{period}.{run_id}.parquet"

    def _get_staging_directory(self, period: Period, run_id: str) -> str:
        return f"{self._get_directory(_STAGING_ROOT, period.day)}/_{period}.{run_id}"

    def _get_report_path(self, period: Period) -> str:
        file_name = f"report-{period}.html" if period.unit == "hour" else "report.html"
        return f"{self._get_directory('reports', period.day)}/{file_name}"

    def _list_files(self, table: str, day: datetime.date) -> list[FileInfo]:
        """Return the Parquet files of a partition that are not hidden."""
        return [
            entry
            for entry in self.file_system.list_directory(self._get_directory(table, day))
            if not entry.is_directory and entry.name[0] not in "._" and entry.name.endswith(".parquet")
        ]

    def _read_file(self, path: str, size_bytes: int = 0) -> Iterable[pa.Table]:
        try:
            with self.file_system.open_file(path) as stream:
                if size_bytes <= MAX_SINGLE_READ_BYTES:
                    return [open_parquet_file(pa.BufferReader(stream.read_buffer())).read(use_threads=False)]
        except pa.ArrowInvalid:
            raise CorruptStoreError(
                f"The stored file {self.file_system.to_url(path)} is damaged. Restore it, or run its job again."
            ) from None
        parquet_file = open_parquet_file(self.file_system.open_file(path))
        return (parquet_file.read_row_group(index) for index in range(parquet_file.num_row_groups))

    def _read_files(self, paths: Iterable[str]) -> list[pa.Table]:
        return [part for path in paths for part in self._read_file(path)]

    def has_location(self) -> bool:
        return self.file_system.get_file_info(self.root) is not None

    def list_names(self) -> list[str]:
        names = set()
        for table in ("runs", "empty_runs"):
            for entry in self.file_system.list_directory(f"{self.root}/{table}"):
                if entry.name.startswith("name="):
                    names.add(unquote(entry.name.removeprefix("name=")))
        return sorted(names)

    def list_days(self, table: str = "runs") -> list[datetime.date]:
        days = set()
        for source_table in (table, JOURNAL_TABLE) if table == "runs" else (table,):
            for entry in self.file_system.list_directory(self._get_directory(source_table)):
                with suppress(ValueError):  # such as a backup, date=2027-01-01.bak
                    days.add(datetime.datetime.strptime(entry.name, "date=%Y-%m-%d").date())
        return sorted(days)

    def list_records(self, days: Sequence[datetime.date], table: str = "runs") -> list[RunRecord]:
        records_by_day = map_ordered(lambda day: self._read_all_records(day, table), days, self._thread_count)
        return select_latest_per_period(itertools.chain.from_iterable(records_by_day))

    def _read_all_records(self, day: datetime.date, table: str = "runs") -> list[RunRecord]:
        """Return a consistent snapshot of the records of `day`, including replaced ones.

        A directory listing is not atomic: one taken during a replacement can miss both the old record and the new one.
        So the records are valid only if a second listing, taken after they are read, has the same files.
        """
        paths = self._list_paths(table, day)
        for _ in range(MAX_LISTING_ATTEMPTS):
            previous_paths = paths
            try:
                record_parts = self._read_files(paths)
                journal_parts = self._read_files(self._list_paths(JOURNAL_TABLE, day)) if table == "runs" else []
            except FileNotFoundError:
                paths = self._list_paths(table, day)
                continue
            paths = self._list_paths(table, day)
            if paths == previous_paths:
                records = [parse_record(row, day) for part in record_parts for row in part.to_pylist()]
                return records + (parse_journal(pa.concat_tables(journal_parts), day) if journal_parts else [])
        directory_url = self.file_system.to_url(self._get_directory(table, day))
        raise CorruptStoreError(
            f"The files in {directory_url} changed or were missing in each of {MAX_LISTING_ATTEMPTS} listings. Stop "
            "the jobs that rewrite them, or restore the files."
        )

    def _list_paths(self, table: str, day: datetime.date) -> list[str]:
        return sorted(file.path for file in self._list_files(table, day))

    def read_table(self, records: Sequence[RunRecord], table: str) -> Iterator[tuple[RunRecord, pa.Table]]:
        records_by_day: dict[datetime.date, list[RunRecord]] = {}
        for record in records:
            if table in record.contents["rows"]:
                records_by_day.setdefault(record.period.day, []).append(record)

        def read_day(day: datetime.date) -> list[tuple[RunRecord, Iterable[pa.Table]]]:
            files = self._list_files(table, day)
            other_parts = self._read_files(file.path for file in files if not _is_run_file(file))
            file_sizes = {file.path: file.size for file in files}
            return [
                (record, self._read_run_parts(record, table, file_sizes, other_parts)) for record in records_by_day[day]
            ]

        for day_runs in map_ordered(read_day, records_by_day, self._thread_count):
            for record, parts in day_runs:
                yield from ((record, part) for part in parts)

    def _read_run_parts(
        self, record: RunRecord, table: str, file_sizes: dict[str, int], other_parts: list[pa.Table]
    ) -> Iterable[pa.Table]:
        """Return a run's rows of `table`. `other_parts` are the rows of the day's files that are not run files."""
        if isinstance(record, FormatV1Record):
            return record.extract_table(table, other_parts)
        # Copied rows are included, so that the reader finds more rows than the manifest has, as a user's query would.
        copied_parts = [filter_run_rows(part, record) for part in other_parts]
        published_path = self._get_published_path(table, record.period, record.run_id)
        staged_path = f"{self._get_staging_directory(record.period, record.run_id)}/{table}.parquet"
        for path in (published_path, staged_path, published_path):  # a writer may publish it between two attempts
            with suppress(FileNotFoundError):
                return itertools.chain(copied_parts, self._read_file(path, file_sizes.get(path, 0)))
        return copied_parts

    def commit_run(self, period: Period, run_id: str, parts: TableParts) -> bool:
        record_rows = self._write_staged_tables(self._get_staging_directory(period, run_id), parts)
        self._write_file(self._get_published_path("runs", period, run_id), record_rows)
        self._finalize_commits(period.day)
        current_records = select_latest_per_period(self._read_all_records(period.day))
        is_current = any(record.run_id == run_id for record in current_records)
        if not is_current:  # its files may have been published after the other writer deleted them
            self.delete_run(parse_record(record_rows.to_pylist()[0], period.day))
        return is_current

    def _write_staged_tables(self, staging_directory: str, parts: TableParts) -> pa.Table:
        """Write a file for each table in `parts` other than `runs`, and return the row of `runs`."""
        writers: dict[str, pq.ParquetWriter] = {}
        try:
            with ExitStack() as open_files:
                for table, rows in parts:
                    if table == "runs":
                        record_rows = rows
                        continue
                    if table not in writers:
                        path = f"{staging_directory}/{table}.parquet"
                        stream = open_files.enter_context(self.file_system.create_file(path))
                        writers[table] = open_files.enter_context(create_parquet_writer(stream, rows.schema))
                    writers[table].write_table(rows)
        except BaseException:
            self._try_delete(staging_directory)
            raise
        return record_rows

    def _write_file(self, path: str, rows: pa.Table) -> None:
        with self.file_system.create_file(path) as stream, create_parquet_writer(stream, rows.schema) as writer:
            writer.write_table(rows)

    def _finalize_commits(self, day: datetime.date) -> None:
        """Complete the commits of all writers of `day`: delete replaced runs, publish current ones, and clean up."""
        staging_entries = self.file_system.list_directory(self._get_directory(_STAGING_ROOT, day))
        staging_directories = {entry.path for entry in staging_entries if entry.is_directory}
        records = self._read_all_records(day)
        current_records = select_latest_per_period(records)
        current_run_ids = {record.run_id for record in current_records}
        for record in records:
            if record.run_id not in current_run_ids:
                self.delete_run(record)
        for record in current_records:
            staging_directory = self._get_staging_directory(record.period, record.run_id)
            if staging_directory in staging_directories:
                staging_directories.remove(staging_directory)
                self._publish_run(record, staging_directory)
        for staging_directory in filter(self._is_abandoned, sorted(staging_directories)):
            self._try_delete(staging_directory)

    def _publish_run(self, record: RunRecord, staging_directory: str) -> None:
        self.file_system.delete_path(self._get_report_path(record.period))  # it describes the replaced run
        for table in record.contents["rows"]:
            published_path = self._get_published_path(table, record.period, record.run_id)
            self._move_file(f"{staging_directory}/{table}.parquet", published_path)
        self._try_delete(staging_directory)

    def _is_abandoned(self, staging_directory: str) -> bool:
        modification_times = [entry.modified_millis for entry in self.file_system.list_directory(staging_directory)]
        return bool(modification_times) and max(modification_times) < time.time() * 1000 - STAGING_TIMEOUT_MILLISECONDS

    def _move_file(self, source_path: str, target_path: str) -> None:
        try:
            self.file_system.move_file(source_path, target_path)
        except OSError:
            if self.file_system.get_file_info(source_path) is not None:  # otherwise another writer moved or deleted it
                raise

    def _try_delete(self, path: str) -> None:
        with suppress(OSError):  # another writer may be deleting it too, and the next one retries
            self.file_system.delete_path(path)

    def delete_run(self, record: RunRecord) -> None:
        self._try_delete(self._get_staging_directory(record.period, record.run_id))
        # The record is deleted last, so that the next writer completes an interrupted deletion.
        for table in (*record.contents["rows"], JOURNAL_TABLE, "runs"):
            if isinstance(record, FormatV1Record):
                paths = [file.path for file in self._list_files(table, record.period.day) if not _is_run_file(file)]
            else:
                paths = [self._get_published_path(table, record.period, record.run_id)]
            for path in paths:
                self.file_system.delete_path(path)

    def record_empty_run(self, period: Period, record: pa.Table) -> None:
        self._write_file(self._get_published_path("empty_runs", period, _EMPTY_RUN_FILE_ID), record)

    def write_report(self, period: Period, page: bytes) -> str | None:
        report_path = self._get_report_path(period)
        with self.file_system.create_file(report_path) as stream:
            stream.write(page)
        return self.file_system.to_url(report_path).removeprefix("file://")
