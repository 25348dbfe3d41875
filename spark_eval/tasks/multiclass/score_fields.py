"""Resolving the classes of a multiclass input, their order, and their score columns. The order is never guessed."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core import column_lookup, limits
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.settings import Label
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.fields import (
    resolve_class_label,
    resolve_field,
    resolve_label_field,
    resolve_number_field,
)
from spark_eval.engine.prepare.probe import read_first_rows
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.prepare.vector_formats import has_vector_text
from spark_eval.engine.source import Field, Source
from spark_eval.tasks.multiclass.class_matching import (
    CLASS_COLUMNS_HINT,
    CLASSES_HINT,
    ClassMatcher,
    discover_classes,
    format_class_list,
    to_label_text,
)
from spark_eval.tasks.multiclass.settings import CLASS_PLACEHOLDER, MulticlassSettings

DEFAULT_MODEL_NAME = "score"  # the name of a model that is given as a list of columns
PREDICTED = "predicted"  # the score component that is the predicted class


@dataclass(frozen=True)
class ScoreFields:
    """The settings with their final models and classes, and the fields of the label and of each model's output.

    A model has one field with the scores of all classes, or one score component per class index. It may also have the
    component `PREDICTED`.
    """

    settings: MulticlassSettings
    matcher: ClassMatcher
    fields: dict[str, Field]


def _has_all_class_scores(source: Source, field: Field) -> bool:
    """Return whether `field` has the scores of all classes: it is nested, or is text such as `[0.2, 0.8]`."""
    if not casts.is_text(field.type):
        return pa.types.is_nested(field.type)
    texts = (casts.cast_column(casts.get_column(rows, field), pa.string()) for rows in source.read_head([field], 100))
    return any(map(has_vector_text, texts))


def _read_mllib_metadata(schema: pa.Schema, name: str) -> dict[str, Any]:
    metadata = column_lookup.require_column(schema, name, "score")[1].metadata or {}
    return json.loads(metadata.get(column_lookup.MLLIB_ATTRIBUTES_KEY.encode(), b"{}"))


def resolve_score_fields(source: Source, settings: MulticlassSettings) -> ScoreFields:
    """Decide whether `settings.models` are models or the class columns of one model, and resolve their fields."""
    schema = source.schema
    label_field = resolve_class_label(schema, str(settings.label))
    indexer_labels: tuple[str, ...] = ()
    if not casts.is_text(label_field.type):
        indexer_labels = tuple(_read_mllib_metadata(schema, label_field.name).get("vals", ()))
    fields = [
        resolve_label_field(schema, PreparedSchema.get_score_component_name(index, PREDICTED), name, "predicted")
        for index, name in enumerate(settings.predicted)
    ]
    column_models = [model for model in settings.models if CLASS_PLACEHOLDER not in model and settings.has_scores]
    model_fields = (
        resolve_field(schema, PreparedSchema.get_score_name(settings.models.index(model)), model, "score")
        for model in column_models
    )
    vector_fields = [
        replace(field, role="scores")
        for field in itertools.takewhile(partial(_has_all_class_scores, source), model_fields)
    ]
    classes = settings.classes
    if len(vector_fields) < len(column_models):
        classes, class_columns = _match_class_columns(settings, bool(vector_fields))
        fields += _resolve_class_columns(schema, 0, class_columns)
        settings = replace(settings, models=(DEFAULT_MODEL_NAME,))
    elif settings.has_scores:
        classes = classes or _infer_classes(source, vector_fields, label_field, indexer_labels)
        fields += vector_fields
        for model_index, model in enumerate(settings.models):
            if CLASS_PLACEHOLDER in model:
                fields += _resolve_class_columns(schema, model_index, settings.get_score_columns(model))
    else:
        classes = classes or indexer_labels or discover_classes(source, [label_field, *fields])
    _validate_classes(classes, settings)
    fields_by_alias = {field.alias: field for field in (label_field, *fields)}
    return ScoreFields(replace(settings, classes=classes), ClassMatcher(classes, indexer_labels), fields_by_alias)


def _resolve_class_columns(schema: pa.Schema, model_index: int, names: Sequence[str]) -> list[Field]:
    return [
        resolve_number_field(schema, PreparedSchema.get_score_component_name(model_index, class_index), name, "score")
        for class_index, name in enumerate(names)
    ]


def _validate_classes(classes: Sequence[Label], settings: MulticlassSettings) -> None:
    limits.check_limit(len(classes), limits.MAX_CLASSES, "classes", CLASS_COLUMNS_HINT)
    limits.check_limit(len(settings.models), limits.MAX_MODELS, "models", "Evaluate them in several calls.")
    if len(set(map(to_label_text, classes))) < len(classes) or (len(classes) < 2 and settings.has_scores):
        raise SparkEvalError(
            f"classes: expected at least 2 classes, all distinct, got {format_class_list(classes)}. {CLASSES_HINT}"
        )
    if len(settings.predicted) not in (0, len(settings.models)):
        raise SparkEvalError(
            f"predicted: expected a column for each of the {len(settings.models)} model(s), got "
            f"{len(settings.predicted)}. Pass one predicted class per model, or omit predicted=."
        )


def _match_class_columns(settings: MulticlassSettings, is_mixed: bool) -> tuple[tuple[Label, ...], Sequence[str]]:
    """Return the classes and the score column of each. Columns that are named after the classes may be in any order."""
    names, classes = settings.models, settings.classes or settings.models
    if is_mixed or len(names) == 1 or len(names) != len(classes):
        raise SparkEvalError(
            f"A model needs a score for every class, but the scores are {format_class_list(names)}. Pass a "
            "vector, array or map column; one column per class; or a pattern for each model, such as "
            f'"p_{CLASS_PLACEHOLDER}". For a column that holds the predicted class, use predicted= (--predicted).'
        )
    for candidate_names in (names, _strip_common_affixes(names)):
        class_indices = list(map(ClassMatcher(classes).find_index, candidate_names))
        if sorted(class_indices) == list(range(len(names))):
            return classes, [names[index] for index in np.argsort(class_indices)]
    return classes, names


def _strip_common_affixes(names: Sequence[str]) -> list[str]:
    """Strip the leading and trailing words that all `names` share: `p_cat` and `p_dog` become `cat` and `dog`."""
    token_lists = [re.split(r"([\W_]+)", name) for name in names]
    for end in (0, -1):
        while all(len(tokens) > 1 and tokens[end] == token_lists[0][end] for tokens in token_lists):
            token_lists = [tokens[1:] if end == 0 else tokens[:-1] for tokens in token_lists]
    return ["".join(tokens) for tokens in token_lists]


def _infer_classes(
    source: Source, vector_fields: list[Field], label_field: Field, indexer_labels: tuple[str, ...]
) -> tuple[Label, ...]:
    """Infer the classes from the fields of a struct, the keys of a map, or MLlib's column metadata."""
    for field in vector_fields:
        if pa.types.is_struct(field.type) and not casts.is_vector(field.type):
            return tuple(child.name for child in field.type)
        if pa.types.is_map(field.type):
            head = read_first_rows(source, [field], source.tuning.probe_rows // 8)[0]
            keys = (casts.flatten_maps(casts.get_column(rows, field))[1] for rows in head)
            return tuple(sorted({key for batch_keys in keys for key in batch_keys.unique().to_pylist()}))
    if indexer_labels:
        return indexer_labels
    class_count = _read_mllib_metadata(source.schema, vector_fields[0].name).get("num_attrs")
    # If another column holds the indexed labels, then the vector follows that column's order, not this one's.
    column_metadata = (
        json.loads((arrow_field.metadata or {}).get(column_lookup.MLLIB_ATTRIBUTES_KEY.encode(), b"{}"))
        for arrow_field in source.schema
    )
    if class_count and not casts.is_text(label_field.type):
        has_indexed_column = any(len(metadata.get("vals", ())) == class_count for metadata in column_metadata)
        if not has_indexed_column:
            return tuple(range(class_count))
    raise SparkEvalError(f'score="{vector_fields[0].name}": the order of its classes is unknown. {CLASSES_HINT}')
