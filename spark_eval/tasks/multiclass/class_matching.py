"""Matching label values to classes, and discovering the classes from the values of the rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core import limits
from spark_eval.core.arrays import Array
from spark_eval.core.column_lookup import WHITESPACE
from spark_eval.core.errors import NoDataError, SparkEvalError
from spark_eval.core.group_keys import encode_column
from spark_eval.core.key_normalization import normalize_label, normalize_unicode
from spark_eval.core.missing_values import MISSING_TOKENS, is_class_name
from spark_eval.core.settings import Label
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.probe import NO_DATA_HINT, read_first_rows
from spark_eval.engine.source import Field, Source

MISSING_CLASS, UNKNOWN_CLASS = -1, -2
CLASSES_HINT = "List all the classes, in the order of the scores, with classes= (--classes)."
CLASS_COLUMNS_HINT = "Check that label= and predicted= name columns of classes."
_MAX_DISPLAYED_CLASSES = 12


def to_label_text(value: object) -> str:
    """Return `value` as text, stripped and Unicode-normalized. Its case is kept."""
    return normalize_unicode(str(value).strip(WHITESPACE))


def _normalize_class(value: object) -> str | float:
    """Normalize `value` like a binary label, except that an integer too long for float64 keeps all its digits."""
    text = to_label_text(value)
    return int(text) if re.fullmatch(r"-?[0-9]{16,40}", text) else normalize_label(value, False)


class ClassMatcher:
    """The mapping from a value to its index in `classes`: by exact text, or else by normalized value.

    `indexer_labels` are the names that MLlib's StringIndexer has replaced by the numbers 0, 1, 2 and so on.
    """

    def __init__(self, classes: Sequence[Label], indexer_labels: Sequence[str] = ()) -> None:
        self.classes, self.indexer_labels = tuple(classes), tuple(indexer_labels)
        self.index_by_text = {to_label_text(label): index for index, label in enumerate(classes)}
        self.index_by_normalized_value = {_normalize_class(label): index for index, label in enumerate(classes)}

    def find_index(self, value: object) -> int:
        """Return the class index of `value`, `MISSING_CLASS` or `UNKNOWN_CLASS`."""
        if value is None or value != value:
            return MISSING_CLASS
        normalized = _normalize_class(value)
        index = self.index_by_text.get(to_label_text(value), self.index_by_normalized_value.get(normalized))
        if index is not None:
            return index
        return MISSING_CLASS if normalized in MISSING_TOKENS else UNKNOWN_CLASS

    def encode_column(self, column: pa.Array, field: Field) -> Array:
        """Return each row's class index, or `MISSING_CLASS`. Raise for a value that is not a class."""
        codes, distinct = encode_column(column)
        labels = distinct.to_pylist()
        if self.indexer_labels and field.role != "scores" and not casts.is_text(field.type):
            names: dict[Any, str] = dict(enumerate(self.indexer_labels))
            labels = [
                names.get(label, label if label is None or label != label else f"number {label:g}") for label in labels
            ]
        class_indices = [self.find_index(label) for label in labels]
        if UNKNOWN_CLASS in class_indices:
            unknown_label = str(labels[class_indices.index(UNKNOWN_CLASS)])[:40]
            raise SparkEvalError(
                f'{field.describe_column()} holds "{unknown_label}", which is not one of the classes '
                f"({format_class_list(self.classes)}). {CLASSES_HINT} Or exclude such rows with where= (--where)."
            )
        return np.array(class_indices, dtype=np.int32).take(codes)


def format_class_list(classes: Sequence[Label]) -> str:
    """Join the first `classes` for a message, and count the others."""
    text = ", ".join(str(label)[:40] for label in classes[:_MAX_DISPLAYED_CLASSES])
    omitted_count = len(classes) - _MAX_DISPLAYED_CLASSES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def discover_classes(source: Source, fields: list[Field]) -> tuple[Label, ...]:
    """Return the sorted classes that occur in `fields`. This takes a scan, unless the probe contains all rows.

    It is for models that have only predicted classes, where the order of the classes does not affect any metric.
    """

    def collect_distinct_values(tables: Iterable[pa.Table]) -> Iterator[set[tuple[str, Any]]]:
        column_values: set[tuple[str, Any]] = set()
        for rows, field in ((rows, field) for rows in tables for field in fields):
            _, labels = encode_column(casts.get_column(rows, field))
            column_values.update((field.name, label) for label in labels.to_pylist())
            distinct_count = len({label for _, label in column_values})
            limits.check_limit(distinct_count, 2 * limits.MAX_CLASSES, "or more classes", CLASS_COLUMNS_HINT)
        yield column_values

    head, is_complete = read_first_rows(source, fields, source.tuning.probe_rows)
    distinct_values = next(collect_distinct_values(head))
    if not is_complete:
        distinct_values.update(*source.map_partitions(fields, collect_distinct_values))
    _reject_repeated_header(distinct_values, fields)
    class_values = _drop_missing_tokens(distinct_values)
    _reject_ambiguous_labels(class_values)
    # Of the values that normalize alike, the one that sorts first as text names the class.
    labels = sorted((label for _, label in class_values), key=str, reverse=True)
    label_by_normalized = {_normalize_class(label): label for label in labels}
    if not label_by_normalized:
        raise NoDataError(f"No row has a label or a predicted class. {NO_DATA_HINT}")
    normalized_values = sorted(label_by_normalized, key=lambda normalized: (isinstance(normalized, str), normalized))
    return tuple(_to_class_label(label_by_normalized[normalized], normalized) for normalized in normalized_values)


def _reject_repeated_header(column_values: set[tuple[str, Any]], fields: list[Field]) -> None:
    """Raise if every column contains its name as a value, as after `cat` of CSV files."""
    names = [field.path[-1] for field in fields]
    if all((field.name, name) in column_values for field, name in zip(fields, names, strict=True)):
        raise SparkEvalError(
            f'A row repeats the header "{",".join(names)}", as in concatenated CSV files. Remove that row, or pass the '
            "directory of the separate files. If these are real classes, list all of them with classes= (--classes)."
        )


def _drop_missing_tokens(column_values: set[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Return the (column, value) pairs that are classes. Among numbers or booleans, no missing-value token is one."""
    tokens = {(name, value) for name, value in column_values if _normalize_class(value) in MISSING_TOKENS}
    classes = column_values - tokens
    text_classes = {to_label_text(value) for _, value in classes if isinstance(_normalize_class(value), str)}
    if classes and not text_classes:
        return list(classes)
    return [
        *classes,
        *((name, text) for name, text in tokens if isinstance(text, str) and is_class_name(text, text_classes)),
    ]


def _to_canonical_text(value: object) -> str:
    """Return the text of `value`, with "1.0" as "1"."""
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", to_label_text(value))


def _reject_ambiguous_labels(column_values: Iterable[tuple[str, Any]]) -> None:
    """Raise if a column has two texts, such as "a" and "A" or "1.1" and "1.10", that may be one class or two."""
    first_texts: dict[tuple[str, str | float], str] = {}
    column_texts = [(name, _to_canonical_text(label)) for name, label in column_values if isinstance(label, str)]
    for name, text in sorted(column_texts):
        if (first_text := first_texts.setdefault((name, _normalize_class(text)), text)) != text:
            raise SparkEvalError(
                f'Column "{name}" holds "{first_text[:40]}" and "{text[:40]}", which may be one class or two. List '
                "all classes with classes= (--classes): both values if they are two classes, or else one of them."
            )


def _to_class_label(value: Any, normalized: str | float) -> Label:
    """Return the class of `value`. Text becomes a number only if that prints the same, so codes keep leading zeros."""
    if isinstance(value, bool):
        return value
    number = int(normalized) if isinstance(normalized, float) and normalized.is_integer() else normalized
    return to_label_text(value) if isinstance(value, str) and str(number) != _to_canonical_text(value) else number
