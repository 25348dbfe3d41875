"""One-vs-rest binarization: a multiclass row becomes one binary row per class, with that class's score.

The class and the row's true class are two more segment keys. One-vs-rest is then a breakdown by the first, one-vs-one a
breakdown by both, and the micro average is the total.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.group_keys import get_key_names
from spark_eval.core.settings import CLASS_COLUMN, DEFAULT_TASK, NEGATIVE_CLASS_COLUMN, REST_LABEL
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.class_pairs import get_class_names
from spark_eval.engine.prepare.factory import NormalizerFactory
from spark_eval.engine.prepare.fields import resolve_fields
from spark_eval.engine.prepare.normalizer import PreparedColumns, RowNormalizer
from spark_eval.engine.prepare.probe import SourceProbe, read_probe
from spark_eval.engine.prepare.row_states import RowState
from spark_eval.engine.prepare.scan import PreparedScan
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Source
from spark_eval.tasks.multiclass.class_matching import MISSING_CLASS, ClassMatcher
from spark_eval.tasks.multiclass.score_fields import PREDICTED, resolve_score_fields
from spark_eval.tasks.multiclass.score_matrix import build_score_matrix
from spark_eval.tasks.multiclass.settings import MulticlassSettings


@dataclass(frozen=True)
class ModelOutput:
    """One model's scores and predicted classes for a batch of rows. Either may be None."""

    scores: Array | None  # of shape (classes, rows); NaN for every class where `is_missing`
    predicted: Array | None  # class indices
    is_missing: Array

    def take_rows(self, row_indices: Array) -> ModelOutput:
        scores = None if self.scores is None else self.scores[:, row_indices]
        predicted = None if self.predicted is None else self.predicted[row_indices]
        return ModelOutput(scores, predicted, self.is_missing[row_indices])


@dataclass(frozen=True, kw_only=True)
class OneVsRestNormalizer(RowNormalizer):
    """The normalizer that yields each row once per class, or only for the class at the index `selected_class`."""

    matcher: ClassMatcher
    selected_class: int | None = None

    @property
    def expansion_factor(self) -> int:
        return len(self.matcher.classes) if self.selected_class is None else 1

    def select_fields(self, aliases: Collection[str]) -> RowNormalizer:
        """Select the components of each score in `aliases` too."""
        return super().select_fields(
            [alias for alias in self.fields if PreparedSchema.get_column_name(alias) in aliases]
        )

    def slice_rows(self, raw_rows: pa.Table, max_scores: int) -> Iterator[pa.Table]:
        """Yield slices of `raw_rows` that have at most `max_scores` scores per model, or one row."""
        slice_length = max(max_scores // len(self.matcher.classes), 1)
        return (raw_rows.slice(offset, slice_length) for offset in range(0, len(raw_rows), slice_length))

    def iter_batches(self, raw_rows: pa.Table, batch_rows: int) -> Iterator[pa.Table]:
        return map(self, self.slice_rows(raw_rows, batch_rows))

    def read_shared_columns(self, raw_rows: pa.Table) -> tuple[Array, Array, PreparedColumns]:
        """Return what all models share: each row's class index, its state, and its segment keys and weight."""
        label_field = self.fields[PreparedSchema.LABEL]
        actual = self.matcher.encode_column(casts.get_column(raw_rows, label_field), label_field)
        state = (actual == MISSING_CLASS) * np.int8(RowState.MISSING_LABEL.value)
        columns = {
            alias: self.normalize_column(casts.get_column(raw_rows, field), field)
            for alias, field in self.fields.items()
            if PreparedSchema.is_key_name(alias)
        }
        if PreparedSchema.WEIGHT in self.fields:
            columns[PreparedSchema.WEIGHT] = self.read_weights(raw_rows, PreparedSchema.WEIGHT, state)
        return actual, state, columns

    def read_model_output(self, raw_rows: pa.Table, model_index: int) -> ModelOutput | None:
        """Return the output of one model, or None if its fields are not selected."""
        scores, predicted = self._read_scores(raw_rows, model_index), None
        is_missing = np.zeros(len(raw_rows), dtype=bool)
        if field := self.fields.get(PreparedSchema.get_score_component_name(model_index, PREDICTED)):
            predicted = self.matcher.encode_column(casts.get_column(raw_rows, field), field)
            is_missing |= predicted == MISSING_CLASS
        if scores is not None and (is_missing.any() or not scores.min(initial=1) > 0):
            is_missing |= np.isnan(scores).any(axis=0)
            scores += np.where(is_missing, np.nan, 0.0)  # the addition also turns −0.0 into 0.0
        return None if scores is None and predicted is None else ModelOutput(scores, predicted, is_missing)

    def __call__(self, raw_rows: pa.Table) -> pa.Table:
        actual, state, shared_columns = self.read_shared_columns(raw_rows)
        selected = self.selected_class
        class_slice = slice(None) if selected is None else slice(selected, selected + 1)
        class_indices = np.arange(len(self.matcher.classes), dtype=np.int32)[class_slice]
        columns = {name: _repeat_column(column, len(class_indices)) for name, column in shared_columns.items()}
        for model_index, score_name in enumerate(self.schema.score_names):
            output = self.read_model_output(raw_rows, model_index)
            if output is not None and output.scores is not None:
                columns[score_name] = output.scores[class_slice].ravel()
        class_names = get_class_names(self.settings)
        for name, key in zip(self.settings.segment_columns, self.schema.key_names, strict=True):
            if name == CLASS_COLUMN:
                columns[key] = casts.build_dictionary_array(np.repeat(class_indices, len(raw_rows)), class_names)
            elif name == NEGATIVE_CLASS_COLUMN:
                is_missing = actual == MISSING_CLASS
                actual_indices = pa.array(actual, mask=is_missing if is_missing.any() else None)
                actual_names = pa.DictionaryArray.from_arrays(actual_indices, class_names, safe=False)
                columns[key] = _repeat_column(actual_names, len(class_indices))
        class_states = (actual == class_indices[:, None]).view(np.int8)  # POSITIVE or NEGATIVE
        return pa.table(columns | {PreparedSchema.STATE: np.maximum(state, class_states).ravel()})

    def _read_scores(self, raw_rows: pa.Table, model_index: int) -> Array | None:
        if field := self.fields.get(PreparedSchema.get_score_name(model_index)):
            return build_score_matrix(casts.get_column(raw_rows, field), field, self.matcher)
        if PreparedSchema.get_score_component_name(model_index, 0) not in self.fields:
            return None
        class_indices = range(len(self.matcher.classes))
        aliases = (PreparedSchema.get_score_component_name(model_index, index) for index in class_indices)
        return np.stack([self.read_numbers(raw_rows, alias) for alias in aliases])


_FACTORY = NormalizerFactory(OneVsRestNormalizer)


def _repeat_column(column: Array | pa.Array, repeat_count: int) -> Array | pa.Array:
    if isinstance(column, np.ndarray):
        return np.tile(column, repeat_count)
    return pa.concat_arrays([column] * repeat_count)


def prepare_classes(source: Source, settings: MulticlassSettings) -> tuple[SourceProbe, OneVsRestNormalizer]:
    """Resolve the classes and the fields, and probe `source`. The normalizer's settings have the final models."""
    score_fields = resolve_score_fields(source, settings)
    fields = resolve_fields(source.schema, replace(settings, models=())) | score_fields.fields
    probe_row_count = source.tuning.probe_rows // min(len(score_fields.settings.classes), 256)
    probe = read_probe(source, fields.values(), probe_row_count)
    normalizer = _FACTORY.create_normalizer(probe, score_fields.settings, matcher=score_fields.matcher)
    assert isinstance(normalizer, OneVsRestNormalizer)
    return probe, normalizer


def build_binarized_scan(probe: SourceProbe, normalizer: OneVsRestNormalizer, *, with_pairs: bool) -> PreparedScan:
    """Return the scan of the binarized rows, with the settings of `to_binary_settings`."""
    settings = to_binary_settings(MulticlassSettings.require_instance(normalizer.settings), with_pairs=with_pairs)
    return PreparedScan.from_probe(probe, _FACTORY, replace(normalizer, settings=settings))


def to_binary_settings(settings: MulticlassSettings, *, with_pairs: bool) -> MulticlassSettings:
    """Return the binarized rows' settings: each breakdown alone, by class, and if `with_pairs` by class pair."""
    crossings = [(CLASS_COLUMN,), (CLASS_COLUMN, NEGATIVE_CLASS_COLUMN)] if with_pairs else [(CLASS_COLUMN,)]
    crossed = ((*columns, *class_columns) for class_columns in crossings for columns in settings.breakdowns)
    return replace(settings, task=DEFAULT_TASK, by=(*settings.by, *crossed))


def to_one_vs_rest_settings(settings: MulticlassSettings, class_index: int) -> MulticlassSettings:
    """Return the settings of the binary evaluation whose positive is the class at `class_index`."""
    return replace(settings, task=DEFAULT_TASK, positive=settings.classes[class_index], negative=(REST_LABEL,))


def select_class_rows(scan: PreparedScan, settings: MulticlassSettings, class_index: int) -> PreparedScan:
    """Restrict a binarized `scan` to one class. `settings` are those of `to_one_vs_rest_settings`."""
    assert isinstance(scan.normalizer, OneVsRestNormalizer)
    class_keys = [name for name in get_key_names(scan.settings) if name not in get_key_names(settings)]
    is_selected = scan.probe[class_keys[0]].cast(pa.string()).to_numpy() == settings.class_names[class_index]
    probe = scan.probe.filter(is_selected).drop_columns(class_keys)
    normalizer = replace(scan.normalizer, settings=settings, selected_class=class_index)
    return replace(scan, normalizer=normalizer, probe=probe, cached_rows=None)
