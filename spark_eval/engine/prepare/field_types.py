"""Completing the types of fields from a sample of their rows.

A key or feature that is stored as text gets the type of its values. The scan checks every batch against that type, and
raises `ColumnTypeChangedError` if the sample was wrong. The evaluation then restarts on a `FullyTypedSource`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import column_lookup, column_types
from spark_eval.core.column_types import Categories
from spark_eval.core.group_tables import VALUE_ORDER_KEY
from spark_eval.engine.prepare import casts, vector_formats
from spark_eval.engine.source import Field, Source

_KEY_ROLES = ("segment", "group", "cluster", "item", "feature")
_VECTOR_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class FullyTypedSource:
    """A source whose text columns are typed from all rows, at the cost of one more scan."""

    source: Source

    def __getattr__(self, name: str) -> Any:
        if name == "source":  # not yet set while unpickling
            raise AttributeError(name)
        return getattr(self.source, name)

    def get_fallback(self, reason: str) -> Any:
        fallback_source = self.source.get_fallback(reason)
        return None if fallback_source is None else FullyTypedSource(fallback_source)


def infer_field_types(source: Source, fields: Iterable[Field], sample: Sequence[pa.Table]) -> list[Field]:
    """Return the fields with the types that `sample`, which has a column for each of them, shows in their text."""
    fields = list(fields)
    text_fields = [field for field in fields if _is_inferred(field, source.schema)]

    def classify_rows(tables: Iterable[pa.Table]) -> Iterator[list[Categories]]:
        categories = [Categories() for _ in text_fields]
        for rows in tables:
            for index, field in enumerate(text_fields):
                if column_types.TEXT not in categories[index]:
                    texts = casts.cast_column(casts.get_column(rows, field), pa.string()).unique()
                    batch_categories = column_types.infer_categories(texts)
                    categories[index] = column_types.merge_categories([categories[index], batch_categories])
        yield categories

    is_exhaustive = isinstance(source, FullyTypedSource) and text_fields
    partial_results = list(
        source.map_partitions(text_fields, classify_rows) if is_exhaustive else classify_rows(sample)
    )
    typed_fields = {}
    for index, field in enumerate(text_fields):
        categories = column_types.merge_categories(result[index] for result in partial_results)
        _, arrow_field = column_lookup.require_column(source.schema, field.name, field.role)
        is_untyped = column_types.get_categories(arrow_field) is not None
        field = replace(field, categories=categories, is_untyped=is_untyped, storage_type=field.get_storage_type())
        typed_fields[field.alias] = replace(field, type=field.get_inferred_type(categories))
    return [
        _with_vector_length(field, sample) if _is_text_score(field) else typed_fields.get(field.alias, field)
        for field in fields
    ]


def _is_inferred(field: Field, schema: pa.Schema) -> bool:
    """Return whether the type of `field` is inferred from its text.

    A declared categorical stays text if it is ordered, or if it is a feature, which would otherwise become numeric.
    """
    if field.role not in _KEY_ROLES or not casts.is_text(field.type):
        return False
    has_order = VALUE_ORDER_KEY in (column_lookup.require_column(schema, field.name, field.role)[1].metadata or {})
    return not has_order and not (field.role == "feature" and pa.types.is_dictionary(field.type))


def _is_text_score(field: Field) -> bool:
    return field.role == "score" and field.element is None and casts.is_text(field.type)


def infer_vector_lengths(source: Source, fields: Iterable[Field]) -> list[Field]:
    """Return the fields with `vector_length` 1 where a score's arrays have one element, as a sigmoid layer's do.

    This precedes the probe, since Spark extracts the element before it returns a row.
    """
    return [
        _with_vector_length(field, source.read_head([replace(field, role="scores")], _VECTOR_SAMPLE_ROWS))
        if field.role == "score" and field.element is None and casts.is_list(field.type)
        else field
        for field in fields
    ]


def _with_vector_length(field: Field, sample: Sequence[pa.Table]) -> Field:
    for rows in sample:
        column = casts.get_column(rows, field).drop_null()[:_VECTOR_SAMPLE_ROWS]
        if casts.is_text(column.type):
            texts = casts.cast_column(column, pa.string())
            column = vector_formats.split_vector_text(texts) if vector_formats.has_vector_text(texts) else texts
        if casts.is_list(column.type) and len(column):
            return replace(field, vector_length=1) if pc.max(column.value_lengths()).as_py() == 1 else field
    return field
