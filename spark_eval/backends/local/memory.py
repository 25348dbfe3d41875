"""In-memory tables: pandas, pyarrow, Polars and any object that implements the Arrow C data interface."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.backends.duplicate_columns import deduplicate_column_names, split_duplicate_suffix
from spark_eval.backends.inputs import ColumnProjection
from spark_eval.backends.partitioned_table import sample_rows
from spark_eval.core import column_types
from spark_eval.core.errors import ChangedError, SparkEvalError
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.core.group_tables import VALUE_ORDER_KEY
from spark_eval.core.key_normalization import normalize_unicode
from spark_eval.engine.features.feature_samples import CATEGORICAL_KEY
from spark_eval.engine.prepare import casts
from spark_eval.engine.tuning import Tuning, get_tuning


@dataclass(frozen=True)
class MemoryTable:
    """A `PartitionedTable` whose `arrow_table` may share memory with the caller's frame or arrays.

    With `checksums`, each slice is checked against its first read, so that an in-place edit raises `ChangedError`.
    """

    arrow_table: pa.Table
    checksums: dict[tuple[str, int, int], int] | None = field(default=None, repr=False, compare=False)
    # While these exist, copy-on-write pandas copies a column before it edits it.
    pandas_columns: Sequence[pd.Series] = field(default=(), repr=False, compare=False)
    tuning: Tuning = field(default_factory=get_tuning, repr=False, compare=False)
    has_cheap_sampling = True

    @property
    def schema(self) -> pa.Schema:
        return self.arrow_table.schema

    @property
    def expected_rows(self) -> float:
        return len(self.arrow_table)

    def plan_partitions(self, max_partitions: int) -> Sequence[range]:
        row_count = len(self.arrow_table)
        partition_size = max(math.ceil(row_count / max_partitions), self.tuning.probe_rows, 1)
        return [range(start, min(start + partition_size, row_count)) for start in range(0, row_count, partition_size)]

    def read_partition(self, partition: range, names: Sequence[str], rate: float = 1.0) -> Iterator[pa.Table]:
        projected_table = self.arrow_table.select(names)
        for start in partition[:: self.tuning.read_rows]:
            batch = projected_table.slice(start, min(self.tuning.read_rows, partition.stop - start))
            if rate >= 1:
                self._check_unchanged(batch, start)
            yield sample_rows(batch, rate, start)

    def _check_unchanged(self, batch: pa.Table, start: int) -> None:
        if self.checksums is None:
            return
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            checksum = sum(map(_compute_checksum, column.chunks))
            if self.checksums.setdefault((name, start, len(batch)), checksum) != checksum:
                raise ChangedError(
                    f'Column "{name}" has changed in place since the table was evaluated. Evaluate it again, or pass '
                    "a copy of a table that you will edit."
                )


def _compute_checksum(array: pa.Array) -> int:
    """Return the wrapping sum of the bit patterns of fixed-width values, the only ones that share numpy's memory."""
    if pa.types.is_dictionary(array.type):
        return _compute_checksum(array.indices)
    if casts.is_list(array.type):
        return _compute_checksum(array.flatten())
    if pa.types.is_struct(array.type):
        return sum(map(_compute_checksum, array.flatten()))
    is_fixed_width = (
        pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_timestamp(array.type)
    )
    if not is_fixed_width or not len(array):
        return 0
    byte_width = array.type.bit_width // 8
    bits = np.frombuffer(array.buffers()[1], f"u{byte_width}", len(array), array.offset * byte_width)
    return int(bits.sum(dtype=np.uint64))


def _copy_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if casts.is_text(column.type) and not pa.types.is_dictionary(column.type):  # never a view of a numpy array
        return column
    return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in column.chunks], column.type)


def create_memory_table(data: Any, projection: ColumnProjection | None) -> MemoryTable:
    """Convert a pandas, Polars or Arrow table.

    With a `projection`, the columns that it does not reference may become nulls: their values may be slow or impossible
    to convert, and only their names are needed.
    """

    def is_requested(name: str) -> bool:
        return projection is None or bool(projection.select_referenced_columns([name]))

    pandas_columns: list[pd.Series] = []
    source_metadata: dict[str, dict[bytes, bytes]] = {}
    if type(data).__module__.startswith("polars") and hasattr(data, "collect_schema"):
        arrow_table = _convert_polars_frame(data, is_requested)
    elif isinstance(data, pd.DataFrame):
        arrow_table = _convert_pandas_frame(data, is_requested)
        pandas_columns = [data.iloc[:, index] for index, name in enumerate(data.columns) if is_requested(str(name))]
    elif isinstance(data, pa.Table) or hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        source_table = data if isinstance(data, pa.Table) else pa.table(data)
        arrow_table = pa.table(source_table.columns, source_table.column_names)
        # A joined table's metadata marks the text columns that came from an untyped format.
        source_metadata = {field.name: field.metadata for field in source_table.schema if field.metadata}
    else:
        raise SparkEvalError(
            f"Expected a path, a Spark DataFrame, or a pandas, pyarrow or Polars table, but got {type(data).__name__}."
        )
    arrow_table = deduplicate_column_names(arrow_table)
    fields = (field.with_metadata(source_metadata.get(field.name, {})) for field in arrow_table.schema)
    schema = pa.schema(map(_add_categorical_metadata, fields, arrow_table.columns))
    for column in pandas_columns:
        schema = _mark_mixed_column(schema, arrow_table, column)
    tuning = get_tuning()
    if len(arrow_table) > max(2 * tuning.always_exact_rows, tuning.probe_rows):
        # A copy would take about as long as the evaluation, and double the memory.
        return MemoryTable(pa.table(arrow_table.columns, schema=schema), {}, pandas_columns)
    # A result may keep these rows without reading the table again, so no checksum would detect an edit.
    copies = [
        _copy_column(arrow_table[name]) if is_requested(split_duplicate_suffix(name)[0]) else arrow_table[name]
        for name in schema.names
    ]
    return MemoryTable(pa.table(copies, schema=schema))


def _convert_polars_frame(frame: Any, is_requested: Callable[[str], bool]) -> pa.Table:
    column_names = frame.collect_schema().names()
    requested_names = list(filter(is_requested, column_names)) or column_names[:1]  # one column gives the row count
    requested_table = frame.lazy().select(requested_names).collect().to_arrow()
    null_column = pa.nulls(len(requested_table))
    columns = [requested_table[name] if name in requested_names else null_column for name in column_names]
    return pa.table(columns, column_names)


def _convert_pandas_frame(frame: pd.DataFrame, is_requested: Callable[[str], bool]) -> pa.Table:
    column_names, null_column = [str(name) for name in frame.columns], pa.nulls(len(frame))
    columns = [
        convert_pandas_column(frame.iloc[:, index]) if is_requested(name) else null_column
        for index, name in enumerate(column_names)
    ]
    for level_name in frame.index.names:  # as in pandas' own `groupby`, a named index level counts as a column
        if isinstance(level_name, str) and level_name not in column_names and is_requested(level_name):
            column_names.append(level_name)
            columns.append(convert_pandas_column(frame.index.get_level_values(level_name).to_series()))
    return pa.table(columns, column_names)


def _mark_mixed_column(schema: pa.Schema, arrow_table: pa.Table, column: pd.Series) -> pa.Schema:
    """Mark an object column of mixed types, which has become text, as untyped, like a column of a CSV file."""
    index = schema.get_field_index(str(column.name))
    if index < 0 or column.dtype != object or not pa.types.is_string(schema.field(index).type):
        return schema
    if not pd.api.types.infer_dtype(column, skipna=True).startswith("mixed"):
        return schema
    first_values = arrow_table.column(index)[: get_tuning().probe_rows]
    categories = column_types.infer_categories(first_values.drop_null())
    return schema.set(index, schema.field(index).with_metadata(column_types.to_metadata(categories)))


def _add_categorical_metadata(field: pa.Field, column: pa.ChunkedArray) -> pa.Field:
    """Mark a dictionary column as categorical, with its order if any, in metadata that Spark preserves."""
    if not pa.types.is_dictionary(field.type):
        return field
    metadata: dict[str | bytes, str] = {CATEGORICAL_KEY: "yes"}
    if field.type.ordered and casts.is_text(field.type):
        ordered_values = to_arrow_array(column).dictionary.to_pylist()
        metadata[VALUE_ORDER_KEY] = json.dumps(list(map(normalize_unicode, ordered_values)))
    return field.with_metadata(metadata)


def convert_pandas_column(column: pd.Series) -> pa.Array:
    """Return `column` as an Arrow array, which may share its memory."""
    if isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype):
        column = column.astype("category")
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories, codes = column.cat.categories, column.cat.codes.to_numpy()
        are_ranges = isinstance(categories, pd.IntervalIndex | pd.PeriodIndex)
        dictionary = convert_pandas_column(pd.Series(categories.astype(str) if are_ranges else categories))
        is_ordered = bool(are_ranges or column.cat.ordered)
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0), to_arrow_array(dictionary), ordered=is_ordered
        )
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype == object:
        first_value = next((value for value in column if value is not None and value is not np.nan), None)
        if hasattr(first_value, "toArray"):  # MLlib's vectors
            column = column.map(lambda vector: vector.toArray(), na_action="ignore")
        elif isinstance(first_value, dict):
            column = column.map(lambda entries: {str(key): value for key, value in entries.items()}, na_action="ignore")
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types; as text, numbers are still read as numbers
        return pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if pa.types.is_binary(array.type):
        with suppress(pa.ArrowInvalid):  # `pandas.read_sas` returns text as bytes; non-UTF-8 IDs stay binary
            return array.cast(pa.string())
    return array
