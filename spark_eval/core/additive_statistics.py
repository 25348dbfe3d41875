"""Additive statistics: sums that merge by addition across partitions and runs, with no approximation error.

They are the state of the multiclass and ranking tasks. A table has one row per group and statistic:

- The columns before `figure` identify the group.
- `figure`, `at`, `of` and `to` identify the statistic, such as the confusion of class `of` with class `to`, or the
  NDCG `at` 10.
- `SUM_COLUMNS` are sums over rows or queries with weight w and value x: the count, Σw, Σw², Σw·x, Σw²·x and Σw²·x².

These column names are part of the storage format.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import limits
from spark_eval.core.arrays import Columns

STATISTIC_KEY_SCHEMA = pa.schema(
    [("figure", pa.string()), ("at", pa.int64()), ("of", pa.string()), ("to", pa.string())]
)
SUM_COLUMNS = ("rows", "weight", "squares", "total", "cross", "total_squares")
STATISTICS_SCHEMA = pa.schema([*STATISTIC_KEY_SCHEMA, *((name, pa.float64()) for name in SUM_COLUMNS)])
MERGE_BATCH_ROWS = 500_000
_MAX_PENDING_TABLES = 500


def build_statistics(keys: pa.Table, **columns: Any) -> pa.Table:
    """Return `keys` with the columns of `STATISTICS_SCHEMA` appended.

    A scalar in `columns` is repeated for every row. An omitted column is filled with "" or 0.
    """
    arrays = []
    for field in STATISTICS_SCHEMA:
        values = columns.get(field.name, "" if field.type == pa.string() else 0)
        if np.isscalar(values):
            arrays.append(pa.repeat(pa.scalar(values, field.type), len(keys)))
        else:
            arrays.append(pa.array(values, field.type))
    return pa.table([*keys.columns, *arrays], [*keys.column_names, *STATISTICS_SCHEMA.names])


def merge_statistics(tables: Iterable[pa.Table]) -> pa.Table | None:
    """Sum `tables` into one row per group and statistic, in batches that bound memory. Return None for no tables."""
    pending_tables: list[pa.Table] = []
    for table in tables:
        pending_tables.append(table)
        # The first table is the running total. Waiting for as many new rows as it has keeps the total cost linear.
        new_row_count = sum(map(len, pending_tables[1:]))
        if new_row_count > max(MERGE_BATCH_ROWS, len(pending_tables[0])) or len(pending_tables) > _MAX_PENDING_TABLES:
            pending_tables = [_sum_by_key(pending_tables)]
    return _sum_by_key(pending_tables) if pending_tables else None


def _sum_by_key(tables: Sequence[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    key_columns = [name for name in table.column_names if name not in SUM_COLUMNS]
    merged_table = table.group_by(key_columns, use_threads=False).aggregate([(name, "sum") for name in SUM_COLUMNS])
    limits.check_limit(len(merged_table), 2 * limits.MAX_TABLE_ROWS, "sums by segment and class", "Use fewer segments.")
    merged_table = merged_table.select([*key_columns, *(f"{name}_sum" for name in SUM_COLUMNS)])
    return merged_table.rename_columns([*key_columns, *SUM_COLUMNS])


def filter_statistics(statistics: pa.Table, **key_values: Any) -> pa.Table:
    """Return the rows of `statistics` in which each column named in `key_values` equals its value."""
    for name, value in key_values.items():
        statistics = statistics.filter(pc.equal(statistics[name], value))
    return statistics


def sum_statistics_by_group(statistics: pa.Table, group_count: int, **key_values: Any) -> Columns:
    """Return the `SUM_COLUMNS` of the rows that match `key_values`, summed by `group`, with shape (group_count,)."""
    selected_rows = filter_statistics(statistics, **key_values)
    return {
        name: np.bincount(selected_rows["group"].to_numpy(), selected_rows[name].to_numpy(), group_count).astype(float)
        for name in SUM_COLUMNS
    }
