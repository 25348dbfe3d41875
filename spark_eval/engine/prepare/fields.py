"""Resolving the columns that the settings name, and validating their types, before any row is read."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from spark_eval.core import column_lookup
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.settings import Settings
from spark_eval.engine.prepare import casts, vector_formats
from spark_eval.engine.prepare.label_rules import is_positive_key
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Field

HASHED_ROLES = ("cluster", "item")  # their values are only hashed, so they may be any bytes, such as a UUID's


def resolve_class_label(schema: pa.Schema, name: str) -> Field:
    """Return the field of a label column whose values are classes."""
    return resolve_label_field(schema, PreparedSchema.LABEL, name, "label")


def resolve_fields(
    schema: pa.Schema, settings: Settings, resolve_label: Callable[[pa.Schema, str], Field] = resolve_class_label
) -> dict[str, Field]:
    """Return the fields of the keys, label, scores, weight, trials, amount and cluster, by `PreparedSchema` alias."""
    prepared = PreparedSchema(settings)
    fields = [
        resolve_segment_field(schema, key, name)
        for key, name in zip(prepared.key_names, settings.segment_columns, strict=True)
    ]
    if settings.label is not None:
        fields.append(resolve_label(schema, settings.label))
    for alias, model in zip(prepared.score_names, settings.models, strict=True):
        fields.append(_resolve_score_field(schema, alias, model, settings))
    for alias, name, role in (
        (prepared.WEIGHT, settings.weight, "weight"),
        (prepared.TRIALS, settings.trials, "trials"),
        (prepared.AMOUNT, settings.amount, "amount"),
    ):
        if name is not None:
            fields.append(resolve_number_field(schema, alias, name, role))
    if settings.cluster is not None:
        fields.append(resolve_segment_field(schema, prepared.CLUSTER, settings.cluster, "cluster"))
    return {field.alias: field for field in fields}


def resolve_field(schema: pa.Schema, alias: str, name: str, role: str) -> Field:
    """Return the field of the column `name`, of any type. Bytes become text, and (label, probability) records a map."""
    path, arrow_field = column_lookup.require_column(schema, name, role)
    field = Field(alias, name, role, path, arrow_field.type)
    if record_fields := vector_formats.find_record_fields(field.type):
        map_type = pa.map_(*(record_field.type for record_field in record_fields))
        return replace(field, type=map_type, storage_type=field.type)
    if pa.types.is_binary(casts.normalize_type(field.type)) and role not in HASHED_ROLES:
        return replace(field, type=pa.string(), storage_type=field.type)
    return field


def resolve_label_field(schema: pa.Schema, alias: str, name: str, role: str) -> Field:
    """Return the field of a column of classes: text, numbers or booleans."""
    return _require_scalar_type(resolve_field(schema, alias, name, role), "text, numbers or booleans")


def resolve_number_field(schema: pa.Schema, alias: str, name: str, role: str) -> Field:
    """Return the field of a column of numbers, or of text that is parsed as numbers."""
    metadata = column_lookup.require_column(schema, name, role)[1].metadata or {}
    if example := metadata.get(column_lookup.AMBIGUOUS_NUMBER_KEY.encode()):
        raise column_lookup.make_ambiguous_number_error(name, example.decode())
    return _require_scalar_type(resolve_field(schema, alias, name, role), "numbers")


def resolve_segment_field(schema: pa.Schema, alias: str, name: str, role: str = "segment") -> Field:
    """Return the field of a key column. For `bands(column, ...)`, it is the numeric column, with the role "banded"."""
    if (bands_call := column_lookup.parse_bands_call(schema, name)) is not None:
        return resolve_number_field(schema, alias, bands_call[0], "banded")
    field = resolve_field(schema, alias, name, role)
    data_type = casts.normalize_type(field.type)
    if pa.types.is_nested(data_type) or pa.types.is_duration(data_type):
        raise make_type_error(field, "text, numbers, booleans, dates or times")
    return field


def make_type_error(field: Field, expected: str) -> SparkEvalError:
    type_name = str(casts.normalize_type(field.type))[:80]
    return SparkEvalError(
        f"{field.describe_column()} is of type {type_name}, but must hold {expected}. Pass another column, or cast "
        "this one."
    )


def _require_scalar_type(field: Field, expected: str) -> Field:
    if not casts.is_text(field.type) and not casts.is_number(field.type):
        raise make_type_error(field, expected)
    return field


def _resolve_score_field(schema: pa.Schema, alias: str, model: str, settings: Settings) -> Field:
    """Return the field of one score per row: a number, or an element of a vector, list, map or struct."""
    name, element = column_lookup.parse_element_reference(schema, model) or (model, None)
    field = replace(resolve_field(schema, alias, name, "score"), name=model, element=element)
    is_container = casts.is_vector(field.type) or casts.is_list(field.type) or pa.types.is_map(field.type)
    if is_container or (element is not None and casts.is_text(field.type)):
        return field
    if element is not None:
        raise make_type_error(field, "vectors, arrays or maps of numbers to take an index")
    if pa.types.is_struct(field.type):
        positive_names = [child.name for child in field.type if is_positive_key(child.name, settings.positive)]
        if len(positive_names) != 1:
            candidates = ", ".join(f'"{name}.{child.name}"' for child in list(field.type)[:20])
            raise SparkEvalError(
                f'Score column "{model}" has several fields. Pass the one that scores the positive class, from '
                f"{candidates}"
            )
        name = f"{name}.{positive_names[0]}"
    return resolve_number_field(schema, alias, name, "score")
