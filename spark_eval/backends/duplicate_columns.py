"""Columns that share a name: numbering them in a schema, and finding them again in a file's rows."""

from __future__ import annotations

import re
from collections.abc import Iterable

import pyarrow as pa

from spark_eval.core import column_lookup
from spark_eval.core.errors import SparkEvalError


def deduplicate_column_names(rows: pa.Table) -> pa.Table:
    """Merge columns that have the same name and values, and number those whose values differ: `y (1)`, `y (2)`."""
    columns_by_name: dict[str, pa.ChunkedArray] = {}
    for name in dict.fromkeys(rows.column_names):
        duplicates = [rows.column(index) for index in rows.schema.get_all_field_indices(name)]
        are_identical = all(duplicates[0].equals(other) for other in duplicates[1:])
        if are_identical:
            columns_by_name[name] = duplicates[0]
        else:
            columns_by_name |= {f"{name} ({number})": column for number, column in enumerate(duplicates, 1)}
    return rows if list(columns_by_name) == rows.column_names else pa.table(columns_by_name)


def split_duplicate_suffix(name: str) -> tuple[str, int]:
    """Split a name from `deduplicate_column_names` into its base name and number, which is 0 if it has none."""
    match = re.fullmatch(r"(?s)(.*) \(([0-9]{1,9})\)", name)
    return (match[1], int(match[2])) if match else (name, 0)


def list_possible_file_names(names: Iterable[str]) -> set[str]:
    """Return the casefolded names that the columns `names` may have in a file: with and without their number."""
    return {
        column_lookup.casefold_name(variant) for name in names for variant in (name, split_duplicate_suffix(name)[0])
    }


def find_column(rows: pa.Table, name: str) -> pa.ChunkedArray | None:
    """Return the column that `deduplicate_column_names` calls `name`, or None. Raise if its duplicates now differ."""
    column_indices = rows.schema.get_all_field_indices(name)
    if not column_indices:
        column_indices = [
            index
            for index, column_name in enumerate(rows.column_names)
            if column_lookup.casefold_name(column_name) == column_lookup.casefold_name(name)
        ]
    if not column_indices:
        base_name, number = split_duplicate_suffix(name)
        column_indices = rows.schema.get_all_field_indices(base_name)[number - 1 : number] if number else []
    if any(not rows.column(column_indices[0]).equals(rows.column(other)) for other in column_indices[1:]):
        raise SparkEvalError(
            f'{len(column_indices)} columns are called "{name}", and they differ. Rename all but one of them.'
        )
    return rows.column(column_indices[0]) if column_indices else None
