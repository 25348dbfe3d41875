"""Preparing rows that have a binary label, aggregated trials, or no label."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.band_segments import format_number
from spark_eval.engine.prepare.label_rules import LabelRule
from spark_eval.engine.prepare.normalizer import PreparedColumns, RowNormalizer
from spark_eval.engine.prepare.row_states import USABLE_STATE, RowState, drop_label_states
from spark_eval.engine.prepare.schema import PreparedSchema

# What the label of aggregated rows is. Labels that are all 0 or 1 could be either, and are "unknown".
LabelFormat = Literal["rates", "counts", "unknown"]
_ALL_NEGATIVE = LabelRule(positive=None, negatives=(), rest_is_negative=True, is_text=False)


@dataclass(frozen=True)
class BinaryNormalizer(RowNormalizer):
    """The normalizer whose row states are the classes of a binary label. Without a label, every row is a negative."""

    label_rule: LabelRule = _ALL_NEGATIVE
    label_format: LabelFormat = "unknown"  # used with `trials`
    drops_labels: bool = False  # the labels set the weights of sampled negatives, and are then discarded

    def __call__(self, raw_rows: pa.Table) -> pa.Table:
        columns = self.normalize_columns(raw_rows)
        if PreparedSchema.TRIALS in self.fields:
            return self._split_trials(raw_rows, columns)
        if label_field := self.fields.get(PreparedSchema.LABEL):
            state = self.label_rule.compute_states(casts.get_column(raw_rows, label_field))
        else:
            state = np.zeros(raw_rows.num_rows, np.int8)
        if PreparedSchema.WEIGHT in self.fields:
            columns[PreparedSchema.WEIGHT] = self.read_weights(raw_rows, PreparedSchema.WEIGHT, state)
        if sampling_rate := self.settings.negative_sampling_rate:
            sampling_weight = np.where(state == RowState.NEGATIVE.value, 1 / sampling_rate, 1.0)
            columns[PreparedSchema.WEIGHT] = columns.get(PreparedSchema.WEIGHT, 1.0) * sampling_weight
        return pa.table(columns | {PreparedSchema.STATE: drop_label_states(state) if self.drops_labels else state})

    def _split_trials(self, raw_rows: pa.Table, columns: PreparedColumns) -> pa.Table:
        """Split each aggregated row into a positive and a negative row, weighted by their numbers of trials."""
        label = self.read_numbers(raw_rows, PreparedSchema.LABEL)
        state = np.isnan(label) * np.int8(RowState.MISSING_LABEL.value)
        trials = self.read_weights(raw_rows, PreparedSchema.TRIALS, state)
        is_usable = state == USABLE_STATE
        positive_counts = np.where(is_usable, self._count_positives(label, trials, is_usable), 0.0)

        positive_indices = np.flatnonzero(positive_counts > 0)
        other_indices = np.flatnonzero(~is_usable | (positive_counts < trials))
        row_indices = np.append(positive_indices, other_indices)
        weight = np.append(positive_counts[positive_indices], (trials - positive_counts)[other_indices])
        row_fraction = np.divide(
            weight, trials[row_indices], out=np.ones(len(row_indices)), where=is_usable[row_indices]
        )
        positive_states = np.full(len(positive_indices), RowState.POSITIVE.value, np.int8)
        split_columns = {
            PreparedSchema.WEIGHT: weight,
            PreparedSchema.ROW_COUNT: row_fraction,
            PreparedSchema.STATE: np.append(positive_states, state[other_indices]),
        }
        # `trials` gives the table its length if no other column is selected.
        rows = pa.table(columns | {PreparedSchema.TRIALS: trials}).take(row_indices)
        return pa.table({name: rows[name] for name in columns} | split_columns)

    def _count_positives(self, label: Array, trials: Array, is_usable: Array) -> Array:
        """Return the number of positives among each row's trials."""
        label_name, trials_name = self.settings.label, self.settings.trials
        if self.label_format == "unknown" and np.any(is_usable & (label == 1) & (trials > 1)):
            raise SparkEvalError(
                f'Label column "{label_name}" holds only 0 and 1, which could be rates or counts of positives. For '
                f'rates, pass weight="{trials_name}" and weight_kind="frequency" instead of trials=. For counts, '
                f'divide the label by "{trials_name}" first.'
            )
        are_rates = self.label_format == "rates"
        counts = label * trials if are_rates else label
        is_fractional = (counts != np.floor(counts)) & (not are_rates)
        is_invalid = is_usable & ((counts < 0) | (counts > trials) | is_fractional)
        if is_invalid.any():
            raise SparkEvalError(
                f'Label column "{label_name}" holds {format_number(label[is_invalid][0])} for '
                f"{format_number(trials[is_invalid][0])} trials. Its values must be all rates from 0 to 1, or all "
                f'integer counts from 0 to "{trials_name}". {casts.INVALID_ROWS_HINT}'
            )
        is_nearly_integral = np.abs(counts - np.rint(counts)) < 1e-9 * trials
        return np.where(is_nearly_integral, np.rint(counts), counts)
