"""An in-memory snapshot of one run, so that a long read finishes while a writer, such as a stream, replaces it."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa

from spark_eval.core.task_registry import get_task
from spark_eval.store.records import RunRecord, Store

_UNREAD_TABLES = ("curves", "gains")  # like a task's `stored_tables`, these are only for users' own queries


@dataclass(frozen=True)
class _SnapshotStore:
    """A `Store` that serves the period of `record` from `tables`, and delegates everything else to `store`."""

    store: Store
    record: RunRecord
    tables: dict[str, list[pa.Table]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.store, name)

    def list_records(self, days: Sequence[datetime.date], table: str = "runs") -> list[RunRecord]:
        records = self.store.list_records(days, table)
        return [self.record if table == "runs" and entry.period == self.record.period else entry for entry in records]

    def read_table(self, records: Sequence[RunRecord], table: str) -> Iterator[tuple[RunRecord, pa.Table]]:
        other_records = [record for record in records if record.run_id != self.record.run_id]
        yield from self.store.read_table(other_records, table)
        if len(other_records) < len(records):
            yield from ((self.record, part) for part in self.tables.get(table, ()))


def create_snapshot(store: Store, record: RunRecord) -> Store:
    """Return a view of `store` in which `record` stays the run of its period, or `store` if it is already replaced."""
    unread_tables, tables = {*_UNREAD_TABLES, *get_task(record.settings.task).stored_tables}, {}
    for table, row_count in record.contents["rows"].items():
        if table not in unread_tables:
            tables[table] = [part for _, part in store.read_table([record], table)]
            if not tables[table] or sum(map(len, tables[table])) != row_count:
                return store
    return cast(Store, _SnapshotStore(store, record, tables))
