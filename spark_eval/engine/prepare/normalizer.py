"""The conversion of raw rows to prepared rows, which runs on the executors and which a task can override."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import hash_values
from spark_eval.core.group_tables import VALUE_ORDER_KEY
from spark_eval.core.settings import Settings
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.band_segments import assign_bands, format_band_names
from spark_eval.engine.prepare.fields import HASHED_ROLES
from spark_eval.engine.prepare.label_rules import is_positive_key
from spark_eval.engine.prepare.row_states import RowState
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.prepare.weights import read_weights
from spark_eval.engine.source import Field

# The fields that decide a row's state. Every scan reads them.
STATE_ALIASES = (PreparedSchema.LABEL, PreparedSchema.WEIGHT, PreparedSchema.TRIALS)

PreparedColumns = dict[str, Array | pa.Array]


@dataclass(frozen=True)
class RowNormalizer:
    """A function from a table of raw rows, with a column per field, to a table of `PreparedSchema` columns.

    This class reads the label as a number, and keeps it in the column `PreparedSchema.LABEL`. A task with another kind
    of label overrides `__call__`.

    Every stage pickles its normalizer by value, with all code that the class refers to. It therefore holds no source,
    cache or lock, and whatever runs only on the driver belongs in its `NormalizerFactory`.
    """

    settings: Settings
    fields: dict[str, Field]  # by alias
    edges: dict[str, Array]  # of the keys that are `bands(...)`
    orders: dict[str, bytes]  # of the keys that are ordered categoricals: their values as a JSON list

    def __call__(self, raw_rows: pa.Table) -> pa.Table:
        label = self.read_numbers(raw_rows, PreparedSchema.LABEL)
        state = np.isnan(label) * np.int8(RowState.MISSING_LABEL.value)
        columns = self.normalize_columns(raw_rows) | {PreparedSchema.LABEL: label}
        if PreparedSchema.WEIGHT in self.fields:
            columns[PreparedSchema.WEIGHT] = self.read_weights(raw_rows, PreparedSchema.WEIGHT, state)
        return pa.table(columns | {PreparedSchema.STATE: state})

    def iter_batches(self, raw_rows: pa.Table, batch_rows: int) -> Iterator[pa.Table]:
        """Yield the prepared rows of `raw_rows`. A subclass that multiplies rows yields about `batch_rows` at once."""
        yield self(raw_rows)

    @property
    def expansion_factor(self) -> int:
        """The number of prepared rows per row of the source."""
        return 1

    @property
    def scores_per_row(self) -> int:
        """The number of prepared scores per row of the source, as a measure of the work that a row causes."""
        return self.expansion_factor * max(len(self.settings.models), 1)

    @property
    def schema(self) -> PreparedSchema:
        return PreparedSchema(self.settings)

    @property
    def key_schema(self) -> pa.Schema:
        """The schema of the group keys: the indices of the model and the breakdown, and the segment keys."""
        return pa.schema([("model", pa.int32()), ("breakdown", pa.int32()), *self.get_key_fields(with_order=False)])

    def get_key_fields(self, *, with_order: bool) -> list[pa.Field]:
        """Return the Arrow field of each segment key. `with_order` adds the order of its values as metadata."""
        band_orders = {key: json.dumps(format_band_names(edges)).encode() for key, edges in self.edges.items()}
        orders = self.orders | band_orders if with_order else {}
        key_fields = []
        for key in self.schema.key_names:
            is_generated = key in self.edges or key not in self.fields
            data_type = pa.string() if is_generated else casts.get_segment_type(self.fields[key].type)
            key_fields.append(
                pa.field(key, data_type, metadata={VALUE_ORDER_KEY: orders[key]} if key in orders else None)
            )
        return key_fields

    def select_fields(self, aliases: Collection[str]) -> RowNormalizer:
        """Return a normalizer that reads only `aliases` and the fields that decide the state."""
        fields = {alias: field for alias, field in self.fields.items() if alias in aliases or alias in STATE_ALIASES}
        return replace(self, fields=fields)

    def normalize_columns(self, raw_rows: pa.Table) -> PreparedColumns:
        """Return the prepared column of every field that is not one of `STATE_ALIASES`."""
        return {
            alias: self.normalize_column(casts.get_column(raw_rows, field), field)
            for alias, field in self.fields.items()
            if alias not in STATE_ALIASES
        }

    def normalize_column(self, column: pa.Array, field: Field) -> Array | pa.Array:
        """Convert `column` as `field.role` requires. An unlisted role is normalized like a segment key."""
        if field.role == "score":
            return self._normalize_score(column, field)
        if field.role == "banded":
            return assign_bands(column, field, self.edges[field.alias])
        if field.role == "amount":
            return _read_finite_numbers(column, field)
        if field.role == "feature":
            return column
        key_values = casts.normalize_segment_values(column, field)
        if field.role not in HASHED_ROLES:
            return key_values
        is_valid = key_values.is_valid().to_numpy(zero_copy_only=False)
        return (hash_values(key_values) | np.uint64(1)) * is_valid  # odd hashes leave 0 for a missing value

    def read_numbers(self, raw_rows: pa.Table, alias: str) -> Array:
        """Return the values of the field `alias` as float64, with NaN where they are missing."""
        field = self.fields[alias]
        return casts.to_numbers(casts.get_column(raw_rows, field), field)

    def read_weights(self, raw_rows: pa.Table, alias: str, state: Array) -> Array:
        """Return the validated weights in the field `alias`, and update `state` in place for the rows they exclude."""
        field = self.fields[alias]
        return read_weights(casts.get_column(raw_rows, field), field, state, self.settings.weights_repeat_rows)

    def _normalize_score(self, column: pa.Array, field: Field) -> Array:
        score = casts.extract_scores(column, field, partial(is_positive_key, positive=self.settings.positive))
        if self.settings.signs[self.schema.score_names.index(field.alias)] < 0:
            return 0.0 - score
        return score if score.min(initial=1) > 0 else 0.0 + score  # the addition turns −0.0 into 0.0


def _read_finite_numbers(column: pa.Array, field: Field) -> Array:
    numbers = casts.to_numbers(column, field)
    if np.isinf(numbers).any():
        raise SparkEvalError(
            f"{field.describe_column()} holds infinity, but its values must be finite. {casts.INVALID_ROWS_HINT}"
        )
    return numbers
