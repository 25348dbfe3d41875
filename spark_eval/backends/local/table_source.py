"""The part of a `Source` over a `PartitionedTable` that does not depend on its executor."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spark_eval.backends.local.threads import map_ordered
from spark_eval.backends.partitioned_table import PartitionedTable, read_fields, take_first_rows
from spark_eval.engine.source import Field, RowSample, ScanCounter, Source, Stage
from spark_eval.engine.tuning import Tuning, get_tuning

MIN_SAMPLE_PARTITIONS = 64


@dataclass(frozen=True)
class TableSource:
    """The base of the sources whose rows pyarrow reads. A subclass adds the route and runs the stages."""

    table: PartitionedTable
    reason: str
    open_fallback: Callable[[str], Source | None] = lambda reason: None
    tuning: Tuning = field(default_factory=get_tuning)
    scan_counter: ScanCounter = field(default_factory=ScanCounter, compare=False)

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    @property
    def expected_rows(self) -> float:
        return self.table.expected_rows

    def get_fallback(self, reason: str) -> Source | None:
        return self.open_fallback(reason)

    def read_head(self, fields: Sequence[Field], max_rows: int, *, expects_all: bool = False) -> list[pa.Table]:
        partitions = self.table.plan_partitions(1)
        tables = (rows for partition in partitions for rows in read_fields(self.table, partition, fields))
        head = take_first_rows(tables, max_rows)
        if expects_all:
            self.scan_counter.record_head(head, max_rows)
        return head

    def sample_rows(self, fields: Sequence[Field], max_rows: int) -> RowSample:
        table = self.table
        partition_count = max(MIN_SAMPLE_PARTITIONS, int(table.expected_rows) // self.tuning.partition_records)
        partitions = table.plan_partitions(partition_count)
        rate = min(max_rows / max(table.expected_rows, 1), 1.0)

        def sample_partitions(task_partitions: Iterable[Any]) -> Iterator[pa.Table]:
            for partition in task_partitions:
                yield from read_fields(table, partition, fields, rate)

        if not table.has_cheap_sampling:
            self.scan_counter.record_scan()
        return RowSample(self._run_sampling_stage(sample_partitions, partitions), 1 / rate)

    def _run_sampling_stage(self, stage: Stage, partitions: Sequence[Any]) -> list[pa.Table]:
        """Return the tables that `stage` samples from `partitions`, on the threads of this process."""
        return list(itertools.chain.from_iterable(map_ordered(lambda partition: list(stage([partition])), partitions)))
