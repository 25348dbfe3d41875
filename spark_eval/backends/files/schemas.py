"""Schema merging across files, and the field metadata that marks categorical columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from spark_eval.core import column_types
from spark_eval.core.column_lookup import casefold_name
from spark_eval.engine.features.feature_samples import CATEGORICAL_KEY
from spark_eval.engine.prepare.casts import is_text, normalize_type


def mark_categorical_fields(schema: pa.Schema, pandas_metadata: Mapping[str, Any] | None) -> pa.Schema:
    """Mark non-string categorical columns, such as integer codes, so that they are not binned as numbers."""
    pandas_columns = (pandas_metadata or {}).get("columns", ())
    names = {column.get("field_name") for column in pandas_columns if column.get("pandas_type") == "categorical"}
    return pa.schema(
        field.with_metadata({CATEGORICAL_KEY: "yes"})
        if (field.name in names or pa.types.is_dictionary(field.type)) and not is_text(field.type)
        else field
        for field in schema
    )


def merge_schemas(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """Return the union of the columns of `schemas`, matched case-insensitively and typed by `merge_fields`."""
    fields_by_name: dict[str, pa.Field] = {}
    # Schema equality ignores field metadata, so duplicates are removed by their serialized form.
    for serialized_schema in dict.fromkeys(schema.serialize().to_pybytes() for schema in schemas):
        names_by_folded = {casefold_name(name): name for name in fields_by_name}
        for field in pa.ipc.read_schema(pa.py_buffer(serialized_schema)):
            name = field.name
            if name not in fields_by_name:
                name = names_by_folded.get(casefold_name(name), name)
            if name in fields_by_name:
                fields_by_name[name] = merge_fields(fields_by_name[name], field)
            else:
                fields_by_name[name] = field.with_nullable(True)
    return pa.schema(fields_by_name.values())


def merge_fields(field: pa.Field, other: pa.Field) -> pa.Field:
    """Return `field` in a type that also holds the values of `other`: the promoted type, or else string."""
    if pa.types.is_null(field.type):
        return other.with_name(field.name).with_nullable(True)
    if pa.types.is_null(other.type):
        return field
    if field.type == other.type:
        return _merge_field_metadata(field, other)
    try:
        schemas = [pa.schema({"": normalize_type(data_type)}) for data_type in (field.type, other.type)]
        return field.with_type(pa.unify_schemas(schemas, promote_options="permissive").field(0).type)
    except pa.ArrowException:
        return field.with_type(pa.string()).remove_metadata()


def _merge_field_metadata(field: pa.Field, other: pa.Field) -> pa.Field:
    if field.metadata == other.metadata:
        return field
    category_sets = [column_types.get_categories(field), column_types.get_categories(other)]
    if None in category_sets:
        return field.remove_metadata()
    categories = column_types.merge_categories(filter(None, category_sets))
    # Only the categories are replaced, so an ambiguous number in either file stays recorded.
    metadata = {key.decode(): value for key, value in (other.metadata | field.metadata).items()}
    return field.with_metadata(metadata | column_types.to_metadata(categories))
