"""Group keys: Arrow tables with one row per group. A group is one model on one segment.

The columns are `model` and `breakdown` (indices into the settings) and `k0`, `k1`, ... (the segment columns, which are
null where the breakdown does not use them). This module builds, dictionary-encodes, looks up and hashes such keys.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.arrays import SAMPLE_STRIDE, Array, compute_dense_ranks
from spark_eval.core.key_normalization import extract_integers
from spark_eval.core.settings import Settings


def get_key_names(settings: Settings, columns: Sequence[str] | None = None) -> list[str]:
    """Return the key column (`k0`, `k1`, ...) of each of the segment `columns`, by default of all of them."""
    segment_columns = settings.segment_columns
    return [f"k{segment_columns.index(column)}" for column in (segment_columns if columns is None else columns)]


def to_arrow_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one contiguous array, copying only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def encode_column(column: pa.Array | pa.ChunkedArray) -> tuple[Array, pa.Array]:
    """Dictionary-encode `column`: return each row's code, and the distinct values by code. NULL has a code too."""
    column = to_arrow_array(column)
    if pa.types.is_dictionary(column.type):
        values, indices = column.dictionary, column.indices
        if indices.null_count:
            indices = indices.cast(pa.int64()).fill_null(len(values))
            values = pa.concat_arrays([values, pa.nulls(1, values.type)])
        codes, used_indices = compute_dense_ranks(indices.to_numpy())
        # An Arrow dictionary may contain duplicates.
        dictionary_codes, distinct_values = encode_column(values.take(used_indices))
        if not np.array_equal(dictionary_codes, np.arange(len(used_indices))):
            codes = dictionary_codes.take(codes)
        return codes, distinct_values
    if column.null_count == len(column):
        return np.zeros(len(column), np.intp), column[:1]
    if pa.types.is_integer(column.type) and not column.null_count:
        return _encode_integers(column.to_numpy())
    return _encode_by_hashing(column)


def _encode_integers(integers: Array) -> tuple[Array, pa.Array]:
    value_range = int(integers.min()), int(integers.max())
    if value_range[1] - value_range[0] > 4 * len(integers):
        return _encode_by_hashing(pa.array(integers))
    codes, distinct_values = compute_dense_ranks(integers, value_range)
    return codes, pa.array(distinct_values)


def _encode_by_hashing(column: pa.Array) -> tuple[Array, pa.Array]:
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.intp), encoded.dictionary


def encode_rows(table: pa.Table) -> tuple[Array, pa.Table]:
    """Dictionary-encode the rows of `table`: return each row's code, and the distinct rows by code."""
    encoded_columns = [encode_column(column) for column in table.columns]
    if len(encoded_columns) == 1:
        codes, distinct_values = encoded_columns[0]
        return codes, pa.table([distinct_values], names=table.column_names)
    codes, distinct_count = np.zeros(table.num_rows, dtype=np.intp), min(table.num_rows, 1)
    for column_codes, values in encoded_columns:
        if len(values) <= 1:
            continue
        if distinct_count > 1:
            codes, distinct_values = _encode_integers(codes * len(values) + column_codes)
        else:
            codes, distinct_values = column_codes, values
        distinct_count = len(distinct_values)
    # A sample usually has a row for every code, which avoids a pass over all rows.
    representative_rows = np.full(distinct_count, -1)
    representative_rows[codes[::SAMPLE_STRIDE]] = np.arange(0, len(codes), SAMPLE_STRIDE)
    if distinct_count and representative_rows.min() < 0:
        representative_rows[codes] = np.arange(len(codes))
    distinct_columns = [values.take(column_codes[representative_rows]) for column_codes, values in encoded_columns]
    return codes, pa.table(distinct_columns, names=table.column_names)


def find_rows(query_rows: pa.Table, table: pa.Table) -> Array:
    """Return the index in `table` of each of `query_rows`, or -1 if it is absent. NULL matches NULL."""
    query_rows = query_rows.select(table.column_names).cast(table.schema)
    codes, distinct_rows = encode_rows(pa.concat_tables([table, query_rows]))
    row_index_by_code = np.full(distinct_rows.num_rows, -1)
    row_index_by_code[codes[: table.num_rows]] = np.arange(table.num_rows)
    return row_index_by_code[codes[table.num_rows :]]


def make_keys(schema: pa.Schema, model_index: int, breakdown_index: int, segment_values: pa.Table | None) -> pa.Table:
    """Return one key per row of `segment_values` for a model and breakdown. None gives the key of the total."""
    group_count = 1 if segment_values is None else segment_values.num_rows
    columns = {
        "model": np.full(group_count, model_index, np.int32),
        "breakdown": np.full(group_count, breakdown_index, np.int32),
    }
    if segment_values is not None:
        columns |= dict(zip(segment_values.column_names, segment_values.columns, strict=True))
    return pa.table([columns.get(field.name, pa.nulls(group_count, field.type)) for field in schema], schema=schema)


def hash_values(column: pa.Array | pa.ChunkedArray) -> Array:
    """Return a uint64 hash of each value. It is stable across processes, and equal for an integer in every type."""
    from pandas.util import hash_array

    if pa.types.is_integer(column.type):
        int64_column = column.cast(pa.int64(), safe=False)
        filled_column = int64_column.fill_null(-(2**63) + 1) if column.null_count else int64_column
        return hash_array(filled_column.to_numpy(), categorize=False)
    codes, values = encode_column(column)
    integers = extract_integers(values)
    hashes = hash_values(integers)
    is_non_integer = pc.and_(integers.is_null(), values.is_valid())
    if is_non_integer.true_count:
        is_binary = pa.types.is_binary(values.type) or pa.types.is_fixed_size_binary(values.type)
        texts = values.filter(is_non_integer).cast(pa.binary() if is_binary else pa.large_string())
        text_hashes = hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)
        hashes[is_non_integer.to_numpy(zero_copy_only=False)] = text_hashes
    return hashes.take(codes)


def hash_keys(keys: pa.Table) -> Array:
    """Return a uint64 hash of each row of `keys`, combined from `hash_values` of its columns."""
    hashes = np.zeros(keys.num_rows, dtype=np.uint64)
    for column in keys.columns:
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes += hash_values(column)
    return hashes
