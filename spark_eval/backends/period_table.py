"""A `PartitionedTable` that is filtered to the rows of one period."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from spark_eval.backends.inputs import PeriodFilter
from spark_eval.backends.partitioned_table import PartitionedTable, get_nested_column
from spark_eval.backends.period_selection import select_rows
from spark_eval.core import column_lookup


@dataclass(frozen=True)
class PeriodFilteredTable:
    """The rows of `table` in one period. A complete scan in this process also counts the rows that have no date."""

    table: PartitionedTable
    period_filter: PeriodFilter
    _partitionings: list[list[str]] = dataclasses.field(default_factory=list, compare=False)
    _undated_by_partition: dict[str, int] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    @property
    def expected_rows(self) -> float:
        return self.table.expected_rows

    @property
    def has_cheap_sampling(self) -> bool:
        return self.table.has_cheap_sampling

    def plan_partitions(self, partition_count: int) -> Sequence[Any]:
        partitions = self.table.plan_partitions(partition_count)
        self._partitionings.append([repr(partition) for partition in partitions])
        return partitions

    def read_partition(self, partition: Any, names: Sequence[str], rate: float = 1.0) -> Iterator[pa.Table]:
        path, _ = column_lookup.require_column(self.schema, self.period_filter.column, "date")
        undated_count = 0
        for rows in self.table.read_partition(partition, list(dict.fromkeys([*names, path[0]])), rate):
            is_selected, batch_undated_count = select_rows(get_nested_column(rows, path), self.period_filter)
            undated_count += batch_undated_count
            yield rows.select(names).filter(is_selected)
        if rate >= 1:
            self._record_undated_count(partition, undated_count)

    def _record_undated_count(self, partition: Any, undated_count: int) -> None:
        """Publish the total once every partition of some partitioning has been read completely."""
        counts = self._undated_by_partition
        counts[repr(partition)] = undated_count
        for partition_keys in self._partitionings:
            if all(key in counts for key in partition_keys):
                self.period_filter.statistics.undated_row_count = sum(counts[key] for key in partition_keys)
