"""Canonical segment names, so that a segment has one name whatever its column's type and whichever release wrote it.

`group_rows` is any table that has the stored `GROUP_COLUMNS`.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.analysis.stored_groups import SegmentTypes, get_arrow_type, get_type_name, is_fractional
from spark_eval.core.arrays import Array
from spark_eval.core.column_types import TEXT, get_key_type, infer_categories
from spark_eval.core.group_tables import TOTAL_SEGMENT, format_segment_value
from spark_eval.core.key_normalization import normalize_keys_to_type, normalize_text_keys

SegmentValues = dict[str, str | None]  # one segment's value in each of its columns, as text


class AlignedSegments(NamedTuple):
    """Stored rows whose segments were retyped, and the `renames` to apply to other tables of the same groups."""

    group_rows: pa.Table
    segment_types: SegmentTypes
    renames: dict[str, str]


def has_fractional_segments(segment_types: SegmentTypes) -> bool:
    """Return whether a segment column holds doubles or decimals, whose names differ between releases."""
    return any(map(is_fractional, segment_types.values()))


def get_segment_renames(group_rows: pa.Table, segment_types: SegmentTypes) -> dict[str, str]:
    """Return the canonical name of each segment that has another: releases up to 0.2.0 wrote `k=1` as `k=1.0`."""
    if not has_fractional_segments(segment_types):
        return {}
    names, segments, _ = _list_segments(group_rows)
    return _find_renames(names, segments, segment_types)


def rename_segments(rows: pa.Table, renames: dict[str, str]) -> pa.Table:
    """Return `rows` with `renames` applied to its `segment` column, if it has one of type string."""
    column_index = rows.schema.get_field_index("segment")
    if not renames or column_index < 0 or rows.schema.field(column_index).type != pa.string():
        return rows
    rename_indices = pc.index_in(rows[column_index], pa.array(list(renames), pa.string()))
    new_names = pa.array(list(renames.values()), pa.string()).take(rename_indices)
    return rows.set_column(column_index, rows.schema.field(column_index), pc.coalesce(new_names, rows[column_index]))


def cast_date_segments(group_rows: pa.Table, segment_types: SegmentTypes, columns: Collection[str]) -> AlignedSegments:
    """Retype the date `columns` as timestamps, which is how pandas represents days."""
    names, segments, _ = _list_segments(group_rows)
    segment_types = segment_types | dict.fromkeys(columns, "timestamp_ntz")
    renames = _find_renames(names, segments, segment_types)
    return AlignedSegments(rename_segments(group_rows, renames), segment_types, renames)


def parse_text_segments(
    group_rows: pa.Table, segment_types: SegmentTypes, other_types: SegmentTypes
) -> AlignedSegments:
    """Infer the types of text columns as for a CSV column, so that `k=True` pools with `k=true`.

    `other_types` has the columns to parse, each with its type in another run. In a column that stays text, the values
    that are valid in that type are normalized to it.
    """
    names, segments, segment_indices = _list_segments(group_rows)
    segment_types = dict(segment_types)
    for column, other_type in other_types.items():
        column_segments = [segment for segment in segments if column in segment]
        texts = pa.array([segment[column] for segment in column_segments], pa.string())
        categories = infer_categories(texts)
        key_type = get_key_type(categories)
        segment_types[column] = get_type_name(key_type)
        values = normalize_text_keys(texts, categories, key_type).cast(pa.string())
        if pa.types.is_string(key_type) and TEXT in categories:
            normalized_values = normalize_keys_to_type(values, get_arrow_type(other_type))
            if len(normalized_values.unique()) == len(values.unique()):  # two segments of one run must stay distinct
                values = normalized_values
        for segment, value in zip(column_segments, values.to_pylist(), strict=True):
            segment[column] = value
    renames = _find_renames(names, segments, segment_types)
    field = group_rows.schema.field("segment_values")
    segment_values = pa.array([list(segment.items()) for segment in segments], field.type).take(segment_indices)
    group_rows = group_rows.set_column(group_rows.schema.get_field_index(field.name), field, segment_values)
    return AlignedSegments(rename_segments(group_rows, renames), segment_types, renames)


def _list_segments(group_rows: pa.Table) -> tuple[list[str], list[SegmentValues], Array]:
    """Return the distinct segments' names and values, and the index of each row's segment."""
    row_names = group_rows["segment"].to_numpy()
    names, first_row_indices, segment_indices = np.unique(row_names, return_index=True, return_inverse=True)
    segments = [dict(entries) for entries in group_rows["segment_values"].take(first_row_indices).to_pylist()]
    return names.tolist(), segments, segment_indices


def _find_renames(names: list[str], segments: list[SegmentValues], segment_types: SegmentTypes) -> dict[str, str]:
    """Return the canonical name of each of `names` that differs. A column that `segment_types` lacks is text."""
    formatted_values = {}
    for column in {column for segment in segments for column in segment}:
        texts = pa.array([segment.get(column) for segment in segments], pa.string())
        values = texts.cast(get_arrow_type(segment_types.get(column, "string")))
        formatted_values[column] = [format_segment_value(value) for value in values.to_pylist()]
    renames = {}
    for index, (stored_name, segment) in enumerate(zip(names, segments, strict=True)):
        name = ", ".join(f"{column}={formatted_values[column][index]}" for column in segment) or TOTAL_SEGMENT
        if name != stored_name:
            renames[stored_name] = name
    return renames
