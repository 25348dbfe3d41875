"""Score vectors in other encodings: as text, and as lists of (label, probability) records."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.column_lookup import WHITESPACE
from spark_eval.core.expressions import ARROW
from spark_eval.core.missing_values import is_missing_token

_VECTOR_START = r"\A\s*(?:[\w.]+\()?\["
# numpy 2 prints a list's elements as np.float64(0.7), and an array or a tensor as array([0.7], dtype=float32).
_CONSTRUCTOR_SYNTAX = r",\s*dtype=[\w.]+|[A-Za-z_][\w.]*\(|\)"
_PROBABILITY_NAMES = ("prob", "probability", "score", "confidence")


def has_vector_text(texts: pa.Array) -> bool:
    return ARROW.may_be_true(ARROW.contains_regex(texts.filter(ARROW.contains(texts, "[")), _VECTOR_START))


def split_vector_text(texts: pa.Array) -> pa.Array:
    """Split vectors as pandas, numpy and Spark write them, "[0.2, 0.8]" or "[0.2 0.8]", into lists of text."""
    texts = pc.if_else(is_missing_token(texts, ARROW), None, texts)
    if ARROW.may_be_true(ARROW.contains(texts, "(")):
        is_vector = ARROW.contains_regex(texts, _VECTOR_START)
        texts = ARROW.where(is_vector, ARROW.replace_regex(texts, _CONSTRUCTOR_SYNTAX, ""), texts)
    return pc.split_pattern_regex(pc.utf8_trim(texts, f"[]{WHITESPACE}"), r"\s*,\s*|\s+")


def find_record_fields(data_type: pa.DataType) -> tuple[pa.Field, pa.Field] | None:
    """Return the label and the probability field of a list of two-field records, or None for any other type."""
    record_type = None if pa.types.is_map(data_type) else getattr(data_type, "value_type", None)
    if record_type is None or not pa.types.is_struct(record_type) or record_type.num_fields != 2:
        return None
    first_field, second_field = record_type
    for is_probability in (
        [field.name.lower() in _PROBABILITY_NAMES for field in record_type],
        [pa.types.is_floating(field.type) for field in record_type],
    ):
        if sum(is_probability) == 1:
            return (second_field, first_field) if is_probability[0] else (first_field, second_field)
    return None


def convert_records_to_maps(lists: pa.Array, label_name: str, probability_name: str) -> pa.Array:
    """Return each row's map from label to probability, without the records whose label is NULL."""
    records = lists.flatten()
    labels, probabilities = pc.struct_field(records, label_name), pc.struct_field(records, probability_name)
    has_label = labels.is_valid()
    row_indices = np.repeat(np.arange(len(lists)), lists.value_lengths().fill_null(0).to_numpy())
    offsets = np.searchsorted(row_indices[has_label.to_numpy(zero_copy_only=False)], np.arange(len(lists) + 1))
    return pa.MapArray.from_arrays(offsets.astype(np.int32), labels.filter(has_label), probabilities.filter(has_label))
