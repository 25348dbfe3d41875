"""Tables that pyarrow reads in partitions, on any thread or Spark task."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import column_lookup
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.engine.prepare import casts
from spark_eval.engine.source import Field


class PartitionedTable(Protocol):
    """A picklable description of rows. It says what to read, and an `Executor` decides where."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def expected_rows(self) -> float: ...

    @property
    def has_cheap_sampling(self) -> bool:
        """Whether reading a sample costs much less than a scan."""

    def plan_partitions(self, partition_count: int) -> Sequence[Any]:
        """Split the table into at most `partition_count` partitions of about equal size, in row order."""

    def read_partition(self, partition: Any, names: Sequence[str], rate: float = 1.0) -> Iterator[pa.Table]:
        """Yield the columns `names` of the rows of `partition`, or of a sample of about `rate` of them."""


def sample_rows(rows: pa.Table, rate: float, seed: object) -> pa.Table:
    """Sample about `rate` of `rows` with replacement, in their order. `repr(seed)` determines the sample."""
    if rate >= 1:
        return rows
    generator = np.random.default_rng(zlib.crc32(repr(seed).encode()))
    sample_size = generator.binomial(len(rows), rate)
    return rows.take(np.sort(generator.integers(0, len(rows) or 1, sample_size)))


def get_nested_column(rows: pa.Table, path: column_lookup.ColumnPath) -> pa.Array:
    """Return the column or struct field at `path`, or nulls if these rows lack that struct field."""
    column = to_arrow_array(rows[path[0]])
    for name in path[1:]:
        child_field = column_lookup.find_field(column.type, name) if pa.types.is_struct(column.type) else None
        column = (
            pa.nulls(len(rows))
            if child_field is None
            else pc.struct_field(column, [column.type.get_field_index(child_field.name)])
        )
    return column


def read_fields(
    table: PartitionedTable, partition: Any, fields: Sequence[Field], rate: float = 1.0
) -> Iterator[pa.Table]:
    """Yield the rows of `partition`, or about `rate` of them, with one column per field, named by its alias."""
    for rows in table.read_partition(partition, list(dict.fromkeys(field.path[0] for field in fields)), rate):
        yield pa.table({field.alias: get_nested_column(rows, field.path) for field in fields})


def read_all_rows(table: PartitionedTable, names: Sequence[str]) -> pa.Table:
    """Read the columns `names` of all rows into memory, with normalized types."""
    schema = pa.schema(
        [table.schema.field(name).with_type(casts.normalize_type(table.schema.field(name).type)) for name in names]
    )
    batches = (rows for partition in table.plan_partitions(1) for rows in table.read_partition(partition, names))
    normalized_batches = (
        pa.table([casts.cast_column(to_arrow_array(rows[field.name]), field.type) for field in schema], schema=schema)
        for rows in batches
    )
    return pa.concat_tables([schema.empty_table(), *normalized_batches])


def take_first_rows(tables: Iterable[pa.Table], max_rows: int) -> list[pa.Table]:
    head = []
    for rows in tables:
        head.append(rows.slice(0, max_rows))
        max_rows -= len(rows)
        if max_rows <= 0:
            break
    return head
