"""Feature samples and their value types: numbers, times or categories, independent of the storage type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_eval.core import column_lookup, column_types, limits
from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.expressions import ARROW
from spark_eval.core.group_keys import encode_column
from spark_eval.core.key_normalization import format_key
from spark_eval.core.time_parsing import ARROW_TIMES, is_temporal
from spark_eval.core.validation import validate_column_names
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.field_types import infer_field_types
from spark_eval.engine.prepare.fields import resolve_number_field, resolve_segment_field
from spark_eval.engine.source import Field, Source
from spark_eval.metrics.discretization import MAX_CATEGORIES

NUMBER, TIME, CATEGORY = "numbers", "dates", "categories"
# The field metadata key that marks a categorical column. Unlike a dictionary type, it survives conversion to Spark.
CATEGORICAL_KEY = "spark_eval.categorical"
_CHECKED_VALUE_COUNT = 1000


@dataclass(frozen=True)
class FeatureSample:
    """The values of one feature in a sample of one table.

    Attributes:
        field: the feature with its inferred type.
        schema_field: the feature as the source declares it.
        bands_argument: the second argument of `bands(column, ...)`, if the feature is such a call.
        weights: one weight per value of the concatenated `chunks`, or None.
    """

    field: Field
    schema_field: pa.Field
    bands_argument: str | None
    chunks: list[pa.Array]
    weights: Array | None

    @property
    def is_categorical(self) -> bool:
        """Whether the table declares the column as categorical."""
        is_marked = CATEGORICAL_KEY.encode() in (self.schema_field.metadata or {})
        return is_marked or pa.types.is_dictionary(self.schema_field.type)

    @property
    def value_type(self) -> str:
        """`NUMBER`, `TIME` or `CATEGORY`."""
        if self.bands_argument is not None:
            return NUMBER
        if self.is_categorical or casts.is_text(self.field.type) or pa.types.is_boolean(self.field.type):
            return CATEGORY
        return NUMBER if casts.is_number(self.field.type) else TIME

    def read_ordered(self, value_type: str) -> Array:
        """Return the sample as float64, by `read_ordered_values`."""
        return np.concatenate(
            [np.zeros(0), *(read_ordered_values(chunk, self.field, value_type) for chunk in self.chunks)]
        )

    def count_categories(self) -> pa.Table:
        """Return a table of the distinct non-missing `values`, with the total weight of each in `counts`."""
        schema = pa.schema({"values": casts.get_segment_type(self.field.type), "counts": pa.float64()})
        chunk_counts, start = [schema.empty_table()], 0
        for chunk in self.chunks:
            codes, distinct_values = encode_column(casts.normalize_segment_values(chunk, self.field))
            weights = None if self.weights is None else self.weights[start : start + len(chunk)]
            chunk_counts.append(pa.table([distinct_values, np.bincount(codes, weights)], schema.names).cast(schema))
            start += len(chunk)
        counts = pa.concat_tables(chunk_counts).drop_null()
        totals = counts.group_by("values", use_threads=False).aggregate([("counts", "sum")])
        return pa.table({"values": totals["values"], "counts": totals["counts_sum"]})


def validate_feature_names(features: object) -> tuple[str, ...]:
    """Return the `features` argument as a tuple of 1 to `MAX_FEATURES` column names, or raise."""
    names = validate_column_names(features, "features")
    if not names:
        raise SparkEvalError("features: expected at least 1 column name, got 0.")
    limits.check_limit(len(names), limits.MAX_FEATURES, "features", "Split them across several calls.")
    return names


def get_feature_alias(feature_index: int) -> str:
    """Return the name of a feature's column in prepared rows."""
    return f"f{feature_index}"


def resolve_feature_fields(schema: pa.Schema, names: Sequence[str]) -> list[Field]:
    """Resolve the feature columns `names` in `schema`. Raise if one has an ambiguous decimal mark."""
    fields = [
        resolve_segment_field(schema, get_feature_alias(index), name, "feature") for index, name in enumerate(names)
    ]
    for field in fields:
        _, schema_field = column_lookup.require_column(schema, field.name, "feature")
        if column_lookup.AMBIGUOUS_NUMBER_KEY.encode() in (schema_field.metadata or {}):
            resolve_number_field(schema, field.alias, field.name, "feature")  # raises the error for an ambiguous mark
    return [replace(field, role="feature") for field in fields]


def extract_samples(
    source: Source, names: Sequence[str], tables: Sequence[pa.Table], weights: Array | None = None
) -> list[FeatureSample]:
    """Return one sample per feature from `tables`, which are rows of `source` and determine the inferred types."""
    fields = infer_field_types(source, resolve_feature_fields(source.schema, names), tables)
    samples = []
    for name, field in zip(names, map(_convert_declared_text, fields), strict=True):
        bands = column_lookup.parse_bands_call(source.schema, name)
        chunks = [casts.get_column(rows, field) for rows in tables if len(rows)]
        schema_field = column_lookup.require_column(source.schema, field.name, "feature")[1]
        samples.append(FeatureSample(field, schema_field, bands[1] if bands else None, chunks, weights))
        _validate_numeric_text(samples[-1])
    return samples


def _validate_numeric_text(sample: FeatureSample) -> None:
    """Raise if a few text cells make an untyped column of numbers categorical, with most of its rows in `(other)`."""
    if not sample.field.is_untyped or sample.bands_argument is not None or not casts.is_text(sample.field.type):
        return
    distinct_values = sample.count_categories()["values"].combine_chunks()
    head_categories = column_types.categorize_values(distinct_values[:_CHECKED_VALUE_COUNT], ARROW).to_pylist()
    number_count = sum(column_types.is_numeric(frozenset({category})) for category in head_categories)
    if column_types.DIGIT_CODE in head_categories or number_count <= max(MAX_CATEGORIES, 0.9 * len(head_categories)):
        return
    if (example := _find_text_value(distinct_values)) is not None:
        raise SparkEvalError(
            f'Feature column "{sample.field.name}" holds numbers, but also text such as "{example[:80]}". Correct '
            "those cells, or pass the text as --option nullValue= if it is a missing value. If the numbers are "
            "codes, pass a table that declares the column as text."
        )


def _find_text_value(texts: pa.Array) -> str | None:
    """Return the first value that is not a number, boolean, time or missing-value token."""
    matches = texts.filter(ARROW.equal(column_types.categorize_values(texts, ARROW), column_types.TEXT))
    return matches[0].as_py() if len(matches) else None


def _convert_declared_text(field: Field) -> Field:
    """Type a string column of ISO dates (JSON has no date type) or booleans as such. Digits stay strings, as codes."""
    value_type = column_types.get_value_type(field.categories or frozenset())
    is_unambiguous = is_temporal(value_type) or pa.types.is_boolean(value_type)
    return replace(field, type=value_type, is_untyped=True) if is_unambiguous else field


def choose_value_type(samples: Sequence[FeatureSample]) -> str:
    """Return the value type in which one feature's `samples` (reference, current) can be compared, or raise."""
    value_types = {sample.value_type for sample in samples}
    if len(value_types) == 1:
        return value_types.pop()
    categorical_samples = [
        sample for sample in samples if sample.value_type == CATEGORY and len(sample.count_categories())
    ]
    ordered_samples = [sample for sample in samples if sample.value_type != CATEGORY]
    if len(ordered_samples) > 1:  # a column of NULLs may have either type
        ordered_samples = [
            sample for sample in ordered_samples if not np.isnan(sample.read_ordered(sample.value_type)).all()
        ] or ordered_samples[:1]
    if len(ordered_samples) == 1 and all(
        _can_be_read_as(sample, ordered_samples[0].value_type) for sample in categorical_samples
    ):
        return ordered_samples[0].value_type
    if categorical_samples and (
        categorical_samples[0].is_categorical or len(ordered_samples[0].count_categories()) <= MAX_CATEGORIES
    ):
        return CATEGORY
    raise SparkEvalError(
        f'Feature column "{samples[0].field.name}" holds {_describe_values(samples[0])} in the reference, but '
        f"{_describe_values(samples[1])} in the input. Correct those values, or convert one column to the other's type."
    )


def _can_be_read_as(sample: FeatureSample, value_type: str) -> bool:
    """Return whether the categorical `sample` can be converted to `value_type`: booleans and digits can be numbers."""
    if value_type != NUMBER or sample.is_categorical:
        return False
    if pa.types.is_boolean(sample.field.type):
        return True
    if sample.field.categories is None:
        return False
    return column_types.is_numeric((sample.field.categories - {column_types.DIGIT_CODE}) | {column_types.INTEGER})


def _describe_values(sample: FeatureSample) -> str:
    if sample.value_type != CATEGORY:
        return sample.value_type
    texts = [format_key(value) for value in sample.count_categories()["values"].to_pylist()]
    example = _find_text_value(pa.array(texts, pa.string())) or texts[0]
    return f'text such as "{example[:80]}"'


def read_ordered_values(column: pa.Array, field: Field, value_type: str) -> Array:
    """Return float64, with NaN for a missing value. Times are microseconds since 1970, in UTC if they have a zone."""
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if casts.is_text(column.type) and (value_type == TIME or pa.types.is_boolean(field.type)):
        column = casts.cast_column(casts.normalize_segment_values(column, field), field.type)
    if value_type == TIME and is_temporal(column.type):  # Spark sends timestamps as microseconds already
        column = ARROW_TIMES.to_micros(column, column.type)
    return casts.to_numbers(column, field)
