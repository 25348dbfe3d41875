"""The stored form of groups. Segment values are text in a map, so that no schema depends on the segment columns."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import limits
from spark_eval.core.arrays import Array, compute_offsets
from spark_eval.core.group_keys import encode_rows, get_key_names, to_arrow_array
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, VALUE_ORDER_KEY, compute_display_order, make_group_schema
from spark_eval.core.settings import Settings

GROUP_COLUMNS = ["model", "segment", "segment_values"]
SegmentType = str | list[str]  # a type name or, for ordered text such as bands, its values in order
SegmentTypes = dict[str, SegmentType]  # by segment column
# The stored type names are Spark's.
_ARROW_TYPES = {
    "string": pa.string(),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}
_INTEGER_TYPES = {"byte", "short", "integer", "long"}


def is_fractional(segment_type: SegmentType) -> bool:
    """Return whether `segment_type` is a double or a decimal."""
    return isinstance(segment_type, str) and segment_type.startswith(("double", "decimal"))


def get_type_name(data_type: pa.DataType) -> str:
    """Return the stored name of a segment column's type."""
    type_names = {arrow_type: name for name, arrow_type in _ARROW_TYPES.items()}
    return type_names.get(data_type) or f"decimal({data_type.precision},{data_type.scale})"


def get_arrow_type(segment_type: SegmentType) -> pa.DataType:
    """Invert `get_type_name`. Ordered text is a string."""
    if isinstance(segment_type, list):
        return pa.string()
    if segment_type in _ARROW_TYPES:
        return _ARROW_TYPES[segment_type]
    precision, scale = segment_type.removeprefix("decimal(").removesuffix(")").split(",")
    return pa.decimal128(int(precision), int(scale))


def get_segment_types(groups: pa.Table, settings: Settings) -> SegmentTypes:
    """Return the stored type of each segment column of `groups`."""
    segment_types = {}
    for key_name, column in zip(get_key_names(settings), settings.segment_columns, strict=True):
        field = groups.schema.field(key_name)
        value_order = (field.metadata or {}).get(VALUE_ORDER_KEY)
        segment_types[column] = json.loads(value_order) if value_order else get_type_name(field.type)
    return segment_types


def build_group_schema(settings: Settings, types_by_run: Sequence[SegmentTypes]) -> pa.Schema:
    """Return the schema of several runs' groups. A column whose type differs is numeric if all are, and else text."""
    return make_group_schema(
        _build_key_field(key_name, [types[column] for types in types_by_run if column in types])
        for key_name, column in zip(get_key_names(settings), settings.segment_columns, strict=True)
    )


def _build_key_field(key_name: str, segment_types: list[SegmentType]) -> pa.Field:
    if all(isinstance(segment_type, list) for segment_type in segment_types):
        value_order = list(dict.fromkeys(value for values in segment_types for value in values))
        return pa.field(key_name, pa.string(), metadata={VALUE_ORDER_KEY: json.dumps(value_order)})
    type_names = {"string" if isinstance(segment_type, list) else segment_type for segment_type in segment_types}
    if len(type_names) == 1:
        return pa.field(key_name, get_arrow_type(type_names.pop()))
    if type_names <= _INTEGER_TYPES:
        return pa.field(key_name, pa.int64())
    is_numeric = all(name in _INTEGER_TYPES or is_fractional(name) for name in type_names)
    return pa.field(key_name, pa.float64() if is_numeric else pa.string())


def _index_breakdown_columns(settings: Settings) -> Array:
    """Return a row per breakdown with the indices of its columns in `settings.segment_columns`, padded with -1."""
    segment_columns = settings.segment_columns
    column_indices = np.full((len(settings.breakdowns), len(segment_columns)), -1)
    for breakdown_index, breakdown in enumerate(settings.breakdowns):
        column_indices[breakdown_index, : len(breakdown)] = list(map(segment_columns.index, breakdown))
    return column_indices


def serialize_groups(groups: pa.Table, settings: Settings) -> pa.Table:
    """Return `GROUP_COLUMNS` for `groups`. The map of a group has the columns of its breakdown, in that order."""
    segment_columns = settings.segment_columns
    column_indices_by_group = _index_breakdown_columns(settings)[groups["breakdown"].to_numpy()]
    # Each of these has an element per map entry.
    group_indices, entry_indices = np.nonzero(column_indices_by_group >= 0)
    column_indices = column_indices_by_group[group_indices, entry_indices]

    text_columns = [groups[key_name].cast(pa.string()).combine_chunks() for key_name in get_key_names(settings)]
    column_major_values = pa.concat_arrays([pa.array([], pa.string()), *text_columns])
    segment_values = pa.MapArray.from_arrays(
        pa.array(compute_offsets(np.bincount(group_indices, minlength=len(groups))), pa.int32()),
        pa.array(segment_columns, pa.string()).take(column_indices),
        column_major_values.take(column_indices * len(groups) + group_indices),
    )
    return pa.table([groups["model"], groups["segment"], segment_values], GROUP_COLUMNS)


def deserialize_groups(group_rows: pa.Table, settings: Settings, schema: pa.Schema) -> pa.Table:
    """Invert `serialize_groups`, casting the segment values to the types of `schema`."""
    segment_values = to_arrow_array(group_rows["segment_values"])
    offsets = segment_values.offsets.to_numpy()
    # Each of these has an element per map entry. `keys` and `items` ignore the offset of a sliced array.
    entry_indices = np.arange(offsets[0], offsets[-1])
    group_indices = np.repeat(np.arange(len(group_rows)), np.diff(offsets))
    column_names = pa.array(settings.segment_columns, pa.string())
    column_indices = pc.index_in(segment_values.keys.take(entry_indices), column_names).to_numpy()

    column_indices_by_group = np.full((len(group_rows), len(column_names)), -1)
    column_indices_by_group[group_indices, entry_indices - offsets[group_indices]] = column_indices
    matches = np.array([(column_indices_by_group == row).all(axis=1) for row in _index_breakdown_columns(settings)])
    assert matches.any(axis=0).all(), "a stored segment has none of the run's breakdowns"
    breakdown_indices = pa.array(matches.argmax(axis=0), pa.int32())

    entries_by_column = np.full((len(column_names), len(group_rows)), -1)
    entries_by_column[column_indices, group_indices] = entry_indices
    key_columns = [
        segment_values.items.take(pa.array(entries, mask=entries < 0)).cast(schema.field(key_name).type)
        for key_name, entries in zip(get_key_names(settings), entries_by_column, strict=True)
    ]
    name_columns = [group_rows[column].cast(pa.string()) for column in GROUP_NAME_COLUMNS]
    return pa.table([*name_columns, breakdown_indices, *key_columns], schema=schema)


def find_distinct_groups(
    group_rows: pa.Table, settings: Settings, types_by_run: Sequence[SegmentTypes]
) -> tuple[pa.Table, Array]:
    """Return the distinct groups of stored `group_rows` in display order, and the group index of each row."""
    group_indices, names = encode_rows(group_rows.select(GROUP_NAME_COLUMNS))
    limits.check_segment_count(len(names) / len(settings.models), len(settings.models), settings.segment_columns)
    last_row_indices = np.empty(len(names), np.intp)
    last_row_indices[group_indices] = np.arange(len(group_indices))
    distinct_rows = group_rows.select(GROUP_COLUMNS).take(last_row_indices)
    groups = deserialize_groups(distinct_rows, settings, build_group_schema(settings, types_by_run))
    order = compute_display_order(groups, settings)
    return groups.take(order), np.argsort(order)[group_indices]
