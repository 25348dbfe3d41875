"""Converting an input column of any Arrow type to numbers, scores or segment values."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import column_types
from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.expressions import ARROW
from spark_eval.core.group_keys import encode_column, to_arrow_array
from spark_eval.core.key_normalization import normalize_text_keys
from spark_eval.core.missing_values import is_missing_token
from spark_eval.core.number_parsing import parse_numbers, require_single_currency
from spark_eval.engine.prepare import vector_formats
from spark_eval.engine.source import ColumnTypeChangedError, FallbackRequiredError, Field

INVALID_ROWS_HINT = "Correct these rows, or exclude them with where= (--where)."
_MLLIB_VECTOR_FIELDS = ["type", "size", "indices", "values"]


def normalize_type(data_type: pa.DataType) -> pa.DataType:
    """Return the canonical type for values of `data_type`, which Spark supports too."""
    if isinstance(data_type, pa.BaseExtensionType):
        return pa.string() if data_type.extension_name == "arrow.uuid" else normalize_type(data_type.storage_type)
    if pa.types.is_dictionary(data_type):
        return normalize_type(data_type.value_type)
    if (
        pa.types.is_large_string(data_type)
        or pa.types.is_string_view(data_type)
        or pa.types.is_null(data_type)
        or pa.types.is_time(data_type)
    ):
        return pa.string()
    if pa.types.is_unsigned_integer(data_type):
        return pa.decimal128(20, 0) if data_type.bit_width == 64 else pa.int64()
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("us", data_type.tz and "UTC")
    if pa.types.is_duration(data_type):
        return pa.duration("us")
    if pa.types.is_decimal(data_type) and data_type.precision <= 38:
        return pa.decimal128(data_type.precision, data_type.scale)
    if pa.types.is_large_binary(data_type) or pa.types.is_fixed_size_binary(data_type):
        return pa.binary()
    if is_list(data_type):
        return pa.list_(normalize_type(data_type.value_type))
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(data_type, data_type)


def cast_column(column: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Cast `column` to `data_type`, decoding dictionaries and extension types."""
    if column.type == data_type:
        return column
    if isinstance(column.type, pa.BaseExtensionType):
        if column.type.extension_name == "arrow.uuid":
            return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
        return cast_column(column.storage, data_type)
    if pa.types.is_dictionary(column.type):
        return cast_column(column.dictionary, data_type).take(column.indices)
    return column.cast(data_type, safe=not pa.types.is_temporal(column.type))  # nanoseconds are dropped


def is_list(data_type: pa.DataType) -> bool:
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def is_vector(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is the struct in which MLlib stores a vector."""
    return pa.types.is_struct(data_type) and [field.name for field in data_type] == _MLLIB_VECTOR_FIELDS


def is_text(data_type: pa.DataType) -> bool:
    return pa.types.is_string(normalize_type(data_type))


def is_number(data_type: pa.DataType) -> bool:
    predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return pa.types.is_null(data_type) or any(predicate(normalize_type(data_type)) for predicate in predicates)


def is_non_boolean_number(data_type: pa.DataType) -> bool:
    return is_number(data_type) and not pa.types.is_boolean(data_type)


def to_numbers(column: pa.Array, field: Field) -> Array:
    """Return `column` as float64, with NaN where a value is missing. Text is parsed."""
    if pa.types.is_dictionary(column.type):
        codes, distinct = encode_column(column)
        return to_numbers(distinct, field).take(codes)
    if is_text(column.type):
        column = _parse_text(cast_column(column, pa.string()), field)
    elif pa.types.is_decimal(column.type):  # Arrow's direct cast does not round to the nearest float64
        column = column.cast(pa.string())
    elif not is_number(column.type):
        raise FallbackRequiredError(f"{field.describe_column()} is of type {column.type} in some rows.")
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _parse_text(texts: pa.Array, field: Field) -> pa.Array:
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        _validate_inferred_type(texts, field)
    with suppress(pa.ArrowInvalid):  # plain numbers and missing-value tokens need no regular expression
        return pc.if_else(is_missing_token(texts, ARROW), None, texts).cast(pa.float64())
    parsed = parse_numbers(texts, ARROW, field.describe_column())
    require_single_currency(texts, field.describe_column())
    return parsed


def _validate_inferred_type(texts: pa.Array, field: Field) -> None:
    """Raise `ColumnTypeChangedError` if `texts` change the type or the missing values inferred from the sample."""
    sampled = field.categories
    if sampled is None or column_types.TEXT in sampled:
        return
    if not field.is_untyped and column_types.MISSING not in sampled:  # only a token can change declared text
        non_digits = texts.filter(pc.invert(pc.ascii_is_decimal(texts)))
        if not ARROW.may_be_true(is_missing_token(non_digits, ARROW)):
            return
    merged = column_types.merge_categories([sampled, column_types.infer_categories(texts)])
    is_type_changed = field.get_inferred_type(merged) != field.get_inferred_type(sampled)
    is_token_rule_changed = column_types.should_nullify_tokens(merged) != column_types.should_nullify_tokens(sampled)
    # Whether the first missing-value tokens are missing depends on earlier batches that were not validated, or on an
    # empty sample.
    has_first_tokens = column_types.MISSING in merged - sampled and not (field.is_untyped and sampled)
    if is_type_changed or is_token_rule_changed or has_first_tokens:
        raise ColumnTypeChangedError(
            f"{field.describe_column()} has changed its type since the input was opened. Evaluate it again once it is "
            "no longer being written."
        )


def extract_scores(column: pa.Array, field: Field, is_positive_key: Callable[[object], bool]) -> Array:
    """Return `column` as float64. From a vector, list or map, take `field.element` or else the positive class."""
    if is_text(column.type):
        if field.element is None and field.vector_length == 2:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        texts = cast_column(column, pa.string())
        if field.element is None and not vector_formats.has_vector_text(texts):
            return to_numbers(texts, field)
        column = vector_formats.split_vector_text(texts)
    if is_vector(column.type):
        return _extract_vector_element(column, field)
    if is_list(column.type):
        return _extract_list_element(column, field, column.value_lengths().fill_null(-1).to_numpy())
    if not pa.types.is_map(column.type):
        return to_numbers(column, field)
    row_indices, keys, items = flatten_maps(column)
    codes, distinct = encode_column(keys)
    matches_key = is_positive_key if field.element is None else lambda key: str(key) == str(field.element)
    is_selected = np.array([matches_key(key) for key in distinct.to_pylist()], dtype=bool).take(codes)
    scores = np.full(len(column), np.nan)
    scores[row_indices[is_selected]] = to_numbers(items, field)[is_selected]
    return scores


def flatten_maps(maps: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    """Return the row index, the key and the value of each entry of `maps`."""
    entries = maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))
    keys, items = entries.flatten().flatten()
    return np.repeat(np.arange(len(maps)), entries.value_lengths().fill_null(0).to_numpy()), keys, items


def format_length_error(field: Field, length: object) -> str:
    return (
        f'Score column "{field.name}" holds a vector of length {length}. Pass the element that scores the positive '
        f'class, counting from 0, as in "{field.name.split("[")[0]}[0]".'
    )


def _extract_list_element(lists: pa.Array, field: Field, lengths: Array) -> Array:
    """Return the score element of each list. `lengths` are the lengths to validate, with −1 for a NULL list."""
    index = field.get_element_index()
    is_invalid = (lengths >= 0) & ((lengths != field.vector_length) if field.element is None else (lengths <= index))
    if is_invalid.any():
        raise SparkEvalError(format_length_error(field, lengths[is_invalid][0]))
    stored_lengths = lists.value_lengths().fill_null(0).to_numpy()
    offsets = np.cumsum(stored_lengths) - stored_lengths
    row_indices = np.flatnonzero((lengths >= 0) & (stored_lengths > index))
    elements = np.full(len(lists), np.nan)
    elements[row_indices] = to_numbers(lists.flatten(), field)[offsets[row_indices] + index]
    return elements


def _extract_vector_element(column: pa.Array, field: Field) -> Array:
    """Return the score element of each MLlib vector. An element that a sparse vector omits is 0."""
    vector_type, size, indices, stored_values = column.flatten()
    is_sparse = pc.equal(vector_type, 0).fill_null(False)
    lengths = pc.if_else(is_sparse, size, stored_values.value_lengths()).fill_null(-1).to_numpy()
    elements = _extract_list_element(stored_values, field, lengths)
    sparse_indices = np.flatnonzero(is_sparse.to_numpy(zero_copy_only=False))
    if len(sparse_indices):
        elements[sparse_indices] = 0.0
        indices = indices.take(sparse_indices)
        is_selected = indices.flatten().to_numpy() == field.get_element_index()
        row_indices = sparse_indices[pc.list_parent_indices(indices).to_numpy()[is_selected]]
        elements[row_indices] = to_numbers(stored_values.take(sparse_indices).flatten(), field)[is_selected]
    return elements


def get_segment_type(data_type: pa.DataType) -> pa.DataType:
    return pa.float64() if pa.types.is_floating(normalize_type(data_type)) else normalize_type(data_type)


def normalize_segment_values(column: pa.Array, field: Field) -> pa.Array:
    """Return the canonical key of each value: normalized text, −0.0 as 0.0, and every missing value as NULL."""
    data_type = get_segment_type(field.type)
    if column.type == data_type and not (pa.types.is_string(data_type) or pa.types.is_floating(data_type)):
        return column
    if pa.types.is_timestamp(data_type) and pa.types.is_integer(column.type):  # Spark sends microseconds
        return column.cast(data_type)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    codes, distinct = encode_column(column.storage if isinstance(column, pa.ExtensionArray) else column)
    distinct = column.type.wrap_array(distinct) if isinstance(column, pa.ExtensionArray) else distinct
    is_from_text = pa.types.is_string(data_type) or field.categories is not None
    try:
        distinct = distinct.cast(pa.string()) if pa.types.is_float32(distinct.type) else distinct
        distinct = cast_column(distinct, pa.string() if is_from_text else data_type)
    except pa.ArrowException:
        raise FallbackRequiredError(
            f"{field.describe_column()} is of type {field.type} in some rows and {column.type} in others."
        ) from None
    if is_from_text:
        _validate_inferred_type(distinct, field)
        distinct = normalize_text_keys(distinct, field.categories or frozenset(), data_type)
    if pa.types.is_floating(data_type):
        distinct = pa.array(distinct.to_numpy(zero_copy_only=False) + 0.0, from_pandas=True)
    return build_dictionary_array(codes, distinct)


def build_dictionary_array(codes: Array, distinct: pa.Array) -> pa.Array:
    """Build a dictionary array whose NULLs are in the indices: Arrow cannot unify dictionaries that contain NULL."""
    is_null = distinct.is_null().to_numpy(zero_copy_only=False)
    if not is_null.any():
        return pa.DictionaryArray.from_arrays(codes.astype(np.int32, copy=False), distinct, safe=False)
    indices = pa.array((np.cumsum(~is_null, dtype=np.int32) - 1).take(codes), mask=is_null.take(codes))
    return pa.DictionaryArray.from_arrays(indices, distinct.drop_null(), safe=False)


def get_column(rows: pa.Table, field: Field) -> pa.Array:
    """Return the field's column, with bytes decoded and with (label, probability) records as a map."""
    column = to_arrow_array(rows[field.alias])
    if field.storage_type is None:
        return column
    if record_fields := vector_formats.find_record_fields(column.type):
        return vector_formats.convert_records_to_maps(column, *(record_field.name for record_field in record_fields))
    if not pa.types.is_binary(normalize_type(column.type)):
        return column
    try:
        return cast_column(column, pa.string())
    except pa.ArrowInvalid:
        raise SparkEvalError(
            f"{field.describe_column()} holds bytes that are not UTF-8 text. Decode the column first, as with "
            'pandas.read_sas(path, encoding="latin-1").'
        ) from None
