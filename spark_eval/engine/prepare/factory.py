"""The driver's side of row preparation: which fields a task reads, and how its normalizer is created from the probe."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Columns
from spark_eval.core.settings import Settings
from spark_eval.engine.prepare import casts, label_rules
from spark_eval.engine.prepare.binary_normalizer import BinaryNormalizer, LabelFormat
from spark_eval.engine.prepare.fields import resolve_class_label, resolve_fields, resolve_number_field
from spark_eval.engine.prepare.label_rules import LabelCounts
from spark_eval.engine.prepare.normalizer import RowNormalizer
from spark_eval.engine.prepare.probe import SourceProbe, record_score_types, resolve_key_metadata
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Field, Source


@dataclass(frozen=True)
class NormalizerFactory:
    """What a task passes to `prepare_scan`. This class reads a numeric label, which messages call `label_role`.

    A task with further fields overrides `resolve_fields`. One that infers something from the first rows overrides
    `create_normalizer`, and `validate_totals` if the full scan can contradict that.
    """

    normalizer_class: type[RowNormalizer] = RowNormalizer
    label_role: str = "label"

    def resolve_label(self, schema: pa.Schema, name: str) -> Field:
        """Return the field of the label column `name`. Raise if `schema` lacks it or its type is unsuitable."""
        return resolve_number_field(schema, PreparedSchema.LABEL, name, self.label_role)

    def resolve_fields(self, schema: pa.Schema, settings: Settings) -> dict[str, Field]:
        """Return the fields to read, by alias. This validates the columns before any row is read."""
        return resolve_fields(schema, settings, self.resolve_label)

    def create_normalizer(self, probe: SourceProbe, settings: Settings, **attributes: Any) -> RowNormalizer:
        """Create the normalizer of the probed fields. `attributes` are the further fields of `normalizer_class`."""
        edges, orders = resolve_key_metadata(probe, settings)
        settings = record_score_types(settings, probe.fields)
        return self.normalizer_class(settings, probe.fields, edges, orders, **attributes)

    def validate_totals(self, totals: Columns, normalizer: RowNormalizer, source: Source) -> None:
        """Raise if the row counts of a full scan contradict what was inferred from the probe."""


@dataclass(frozen=True)
class BinaryNormalizerFactory(NormalizerFactory):
    """The factory for a binary label, which infers the label rule or, with `trials`, the label format."""

    normalizer_class: type[RowNormalizer] = BinaryNormalizer

    def resolve_label(self, schema: pa.Schema, name: str) -> Field:
        return resolve_class_label(schema, name)

    def create_normalizer(self, probe: SourceProbe, settings: Settings, **attributes: Any) -> RowNormalizer:
        """If the probe's labels are inconclusive, count all labels in one scan."""
        if settings.label is None:
            return super().create_normalizer(probe, settings, **attributes)
        label_field = probe.fields[PreparedSchema.LABEL]
        is_text = _has_text_labels(label_field)
        probe_counts = next(_count_raw_labels(label_field, probe.head))

        @cache
        def count_all_labels() -> LabelCounts:
            if probe.is_complete:
                return label_rules.count_normalized_labels(probe_counts, is_text, settings.positive)
            return _scan_label_counts(probe.source, label_field, settings)

        if settings.trials is None:
            attributes["label_rule"] = label_rules.infer_label_rule(probe_counts, count_all_labels, is_text, settings)
        else:
            attributes["label_format"] = _infer_label_format(label_field, probe_counts, count_all_labels)
        return super().create_normalizer(probe, settings, **attributes)

    def validate_totals(self, totals: Columns, normalizer: RowNormalizer, source: Source) -> None:
        """Raise if the scan met a third label, unless `negative` asks to exclude such rows."""
        settings = normalizer.settings
        if totals["rows_other_label"].any() and not settings.negative:
            label_field = normalizer.fields[PreparedSchema.LABEL]
            count_labels = partial(_scan_label_counts, source, label_field, settings)
            raise label_rules.make_label_values_error(Counter(), count_labels, _has_text_labels(label_field), settings)


NUMERIC_LABELS = NormalizerFactory()
BINARY_LABELS = BinaryNormalizerFactory()


def _has_text_labels(label_field: Field) -> bool:
    return casts.is_text(label_field.type) and not pa.types.is_null(label_field.type)


def _count_raw_labels(label_field: Field, tables: Iterable[pa.Table]) -> Iterator[Counter[object]]:
    yield label_rules.count_raw_labels(casts.get_column(table, label_field) for table in tables)


def _scan_label_counts(source: Source, label_field: Field, settings: Settings) -> LabelCounts:
    """Count the rows of each label in all of `source`. This takes a scan."""
    raw_counts = sum(source.map_partitions([label_field], partial(_count_raw_labels, label_field)), Counter[object]())
    return label_rules.count_normalized_labels(raw_counts, _has_text_labels(label_field), settings.positive)


def _infer_label_format(
    label_field: Field, probe_counts: Counter[object], count_all_labels: Callable[[], LabelCounts]
) -> LabelFormat:
    probe_labels = label_rules.count_normalized_labels(probe_counts, _has_text_labels(label_field))
    non_binary_labels = (probe_labels.keys() - {0, 1}) or (count_all_labels().keys() - {0, 1})
    if not non_binary_labels:
        return "unknown"
    numbers = casts.to_numbers(pa.array(map(str, non_binary_labels), pa.string()), label_field)
    return "counts" if np.all(numbers == np.floor(numbers)) else "rates"
