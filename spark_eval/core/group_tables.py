"""The columns that identify a group in result tables: the model name, the segment name and the typed segment values."""

import json
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.arrays import Array, Columns
from spark_eval.core.group_keys import get_key_names
from spark_eval.core.key_normalization import extract_integers, format_key
from spark_eval.core.settings import Settings

TOTAL_SEGMENT = "all"
GROUP_NAME_COLUMNS = ["model", "segment"]
VALUE_ORDER_KEY = b"spark_eval.order"  # field metadata of an ordered categorical: its values in order, as JSON
_NEEDS_QUOTES_PATTERN = re.compile(r'^$|^\s|\s$|[,="\x00-\x1f]|^(null|none)$', re.IGNORECASE)


def format_segment_value(value: Any) -> str:
    """Format `value` for a segment name, in JSON quotes if it could be confused with NULL or a separator."""
    if value is None:
        return "NULL"
    text = format_key(value)
    return json.dumps(text, ensure_ascii=False) if _NEEDS_QUOTES_PATTERN.search(text) else text


def describe_groups(keys: pa.Table, settings: Settings, schema: pa.Schema) -> pa.Table:
    """Convert `keys` to a table of `schema` with `model`, `segment`, `breakdown` and the key columns.

    A segment name has the form `country=DE, channel=web`, or is `TOTAL_SEGMENT`.
    """
    key_columns = {name: keys[name] for name in get_key_names(settings)}
    breakdown_indices = keys["breakdown"].to_numpy()
    segment_names = np.full(keys.num_rows, TOTAL_SEGMENT, dtype=object)
    for breakdown_index, column_names in enumerate(settings.by, start=1):
        row_indices = np.flatnonzero(breakdown_indices == breakdown_index)
        column_texts = []
        for column_name, key_name in zip(column_names, get_key_names(settings, column_names), strict=True):
            key_values = key_columns[key_name].take(row_indices).combine_chunks()
            encoded = pc.dictionary_encode(key_values, null_encoding="encode")
            texts = [f"{column_name}={format_segment_value(value)}" for value in encoded.dictionary.to_pylist()]
            column_texts.append(pa.array(texts, pa.string()).take(encoded.indices))
        segment_names[row_indices] = pc.binary_join_element_wise(*column_texts, ", ").to_numpy(zero_copy_only=False)
    model_names = pa.array(settings.models).take(keys["model"])
    columns = [model_names, pa.array(segment_names, pa.string()), keys["breakdown"], *key_columns.values()]
    return pa.table(columns, schema=schema)


def compute_display_order(groups: pa.Table, settings: Settings) -> Array:
    """Return the indices that sort `groups`: models and breakdowns as in `settings`, segments by value, NULL last."""
    sort_columns = {"model": pc.index_in(groups["model"], pa.array(settings.models)), "breakdown": groups["breakdown"]}
    for name in get_key_names(settings):
        if value_order := (groups.schema.field(name).metadata or {}).get(VALUE_ORDER_KEY):
            sort_columns[name] = pc.index_in(groups[name], pa.array(json.loads(value_order), pa.string()))
        else:
            sort_columns[name] = groups[name]
    return pc.sort_indices(pa.table(sort_columns), [(name, "ascending") for name in sort_columns]).to_numpy()


def make_group_schema(key_fields: Iterable[pa.Field]) -> pa.Schema:
    """Return the schema of `describe_groups` for these `key_fields`."""
    return pa.schema([("model", pa.string()), ("segment", pa.string()), ("breakdown", pa.int32()), *key_fields])


def attach_group_columns(groups: pa.Table, columns: Columns) -> pa.Table:
    """Convert `columns` to Arrow, replacing the index column `group` with those rows of `groups`. NaN becomes null."""
    group_rows = groups.take(columns["group"])
    value_columns = {name: values for name, values in columns.items() if name != "group"}
    arrays = [
        pa.array(values, pa.string() if values.dtype == object else None, from_pandas=True)
        for values in value_columns.values()
    ]
    return pa.table([*group_rows.columns, *arrays], [*group_rows.column_names, *value_columns])


def get_public_key_names(settings: Settings, reserved_names: Collection[str]) -> dict[str, str]:
    """Map each key column to its segment column's name, prefixed with `segment_` if that name is reserved or used."""
    used_names, public_names = {name.lower() for name in reserved_names}, {}
    for key, name in zip(get_key_names(settings), settings.segment_columns, strict=True):
        while name.lower() in used_names:
            name = f"segment_{name}"
        used_names.add(name.lower())
        public_names[key] = name
    return public_names


def _narrow_integral_floats(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast float keys that are all integers to int64, so that a NaN in the input does not change the key type."""
    if not pa.types.is_floating(keys.type):
        return keys
    integers = extract_integers(keys)
    return integers if integers.null_count == keys.null_count else keys


def to_public_table(table: pa.Table, settings: Settings) -> pa.Table:
    """Drop `breakdown` from `table`, and give its key columns their public names and types."""
    table = table.drop_columns(["breakdown"])
    for key in set(get_key_names(settings)) & set(table.column_names):
        table = table.set_column(table.column_names.index(key), key, _narrow_integral_floats(table[key]))
    public_names = get_public_key_names(settings, set(table.column_names) - set(get_key_names(settings)))
    return table.rename_columns([public_names.get(name, name) for name in table.column_names])
