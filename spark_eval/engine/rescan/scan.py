"""The basis of every rescan: running stages with a fingerprint check, and mapping rows to known groups and bands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, Columns, compute_dot_product, digitize_values, replace_non_finite
from spark_eval.core.group_keys import find_rows, make_keys
from spark_eval.engine.aggregates import FINGERPRINT_SUMS, check_fingerprint
from spark_eval.engine.exact.records import GroupingSpec, encode_segments, sum_class_weights
from spark_eval.engine.prepare.row_states import RowState, find_excluded_rows
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.runner import AggregationResult
from spark_eval.engine.source import Stage

if TYPE_CHECKING:
    from spark_eval.engine.messages import FingerprintMessage

_OPTIONAL_COLUMNS = (PreparedSchema.WEIGHT, PreparedSchema.ROW_COUNT, PreparedSchema.CLUSTER, PreparedSchema.AMOUNT)


def rescan_rows(
    aggregation: AggregationResult, grouping: GroupingSpec, stages: Sequence[Stage], partition_count: int = 1
) -> list[Any]:
    """Run `stages` over the columns of `grouping`, and return the outputs of the last.

    Raise `ChangedError` unless the totals of the rows equal those in `aggregation`.
    """
    column_names = grouping.columns
    scan = aggregation.scan.select_fields(column_names)
    if scan.cached_rows is not None:
        return list(scan.run_shuffle(stages, partition_count))

    models = [model for model, name in enumerate(PreparedSchema(grouping.settings).score_names) if name in column_names]
    stages = [
        _attach_fingerprint(stage, models, is_first=index == 0, is_last=index == len(stages) - 1)
        for index, stage in enumerate(stages)
    ]
    outputs = list(scan.run_shuffle(stages, partition_count) if len(stages) > 1 else scan.map_partitions(stages[0]))
    actual = np.zeros((len(FINGERPRINT_SUMS) - 1, len(models)))
    for message in filter(_is_fingerprint, outputs):
        actual += message["sums"]
    expected = {name: values[models] for name, values in aggregation.aggregates.get_totals().items()}
    check_fingerprint(expected, dict(zip(FINGERPRINT_SUMS, actual, strict=False)))
    return [value for value in outputs if not _is_fingerprint(value)]


def _is_fingerprint(value: Any) -> bool:
    """Return whether `value`, which may be any output of a caller's stage, is a `FingerprintMessage`."""
    return isinstance(value, dict) and value.get("message_type") == "fingerprint"


def _attach_fingerprint(stage: Stage, models: list[int], *, is_first: bool, is_last: bool) -> Stage:
    """Wrap `stage` to also emit a fingerprint: the first stage computes it for `models`, and later ones forward it."""

    def run_stage(values: Iterable[Any]) -> Iterator[Any]:
        fingerprints = []

        def iter_inputs() -> Iterator[Any]:
            for value in values:
                if is_first:
                    fingerprints.append(np.column_stack([_compute_fingerprint(value, model) for model in models]))
                if _is_fingerprint(value):
                    fingerprints.append(value["sums"])
                else:
                    yield value

        yield from stage(iter_inputs())
        if fingerprints:
            message: FingerprintMessage = {
                "message_type": "fingerprint",
                "sums": sum(fingerprints[1:], fingerprints[0]),
            }
            yield message if is_last else (0, message)

    return run_stage


def _compute_fingerprint(rows: pa.Table, model: int) -> list[float]:
    """Return all but the last of the `FINGERPRINT_SUMS` of `model`."""
    columns = select_usable_rows(rows, model)
    scores = columns["score"]
    row_count = columns[PreparedSchema.ROW_COUNT].sum() if PreparedSchema.ROW_COUNT in columns else len(scores)
    is_positive, weights = columns["positive"], columns.get(PreparedSchema.WEIGHT)
    class_weights = sum_class_weights(is_positive, weights, np.array([0, len(scores)]))[0]
    with np.errstate(over="ignore", invalid="ignore"):  # scores may be as large as the maximum float64
        weighted_scores = replace_non_finite(scores if weights is None else weights * scores)  # as in `sum_scores`
        return [row_count, *class_weights, weighted_scores.sum(), compute_dot_product(weighted_scores, is_positive)]


def get_grouping_for_keys(aggregation: AggregationResult, keys: pa.Table) -> GroupingSpec:
    """Return the grouping of only those models and breakdowns that occur in `keys`."""
    pairs = set(zip(keys["model"].to_pylist(), keys["breakdown"].to_pylist(), strict=True))
    return replace(aggregation.grouping, model_breakdown_pairs=tuple(sorted(pairs)))


def select_usable_rows(rows: pa.Table, model: int, **extra_columns: Array) -> Columns:
    """Return the rows that `model` can use.

    The columns are `score`, `positive`, `extra_columns`, and the weight, row count, cluster and amount if present.
    """
    states = rows[PreparedSchema.STATE].to_numpy()
    scores = rows[PreparedSchema.get_score_name(model)].to_numpy()
    columns = {name: rows[name].to_numpy() for name in _OPTIONAL_COLUMNS if name in rows.column_names}
    columns |= {"score": scores, "positive": states == RowState.POSITIVE.value} | extra_columns
    excluded_rows = find_excluded_rows(states, scores)
    if not len(excluded_rows):
        return columns
    return {name: np.delete(values, excluded_rows) for name, values in columns.items()}


def iter_grouped_rows(
    rows: pa.Table, grouping: GroupingSpec, keys: pa.Table, **extra_columns: Array
) -> Iterator[tuple[int, Columns]]:
    """Yield the model and the `select_usable_rows` of each model and breakdown, with `group` as an index into `keys`.

    Rows of groups that `keys` lacks are dropped.
    """
    for model, breakdown in grouping.model_breakdown_pairs:
        segment_indices, segment_values = encode_segments(rows, grouping.settings, breakdown)
        group_by_segment = find_rows(make_keys(grouping.key_schema, model, breakdown, segment_values), keys)
        columns = select_usable_rows(rows, model, group=group_by_segment.take(segment_indices), **extra_columns)
        if group_by_segment.min() < 0:
            is_requested = columns["group"] >= 0
            columns = {name: values[is_requested] for name, values in columns.items()}
        yield model, columns


@dataclass(frozen=True)
class GroupEdges:
    """Separate thresholds for each group. A group with n edges has n + 1 bands."""

    starts: Array  # each group's offset in `values`, followed by their count
    values: Array  # multiplied by the model's sign, and ascending within a group

    @property
    def band_starts(self) -> Array:
        """Each group's first band, followed by the band count. Bands ascend by group and then by score."""
        return self.starts + np.arange(len(self.starts))

    def assign_bands(self, group_indices: Array, scores: Array) -> Array:
        """Return each row's band."""
        if not len(group_indices):
            return group_indices
        if group_indices.min() == group_indices.max():
            group_edges = self.values[self.starts[group_indices[0]] : self.starts[group_indices[0] + 1]]
            return digitize_values(group_edges, scores) + self.band_starts[group_indices[0]]
        # A vectorized binary search, in which each row has its own range of `values`.
        positions, ends = self.starts.take(group_indices), self.starts.take(group_indices + 1)
        for power in reversed(range(int(np.diff(self.starts).max()).bit_length())):
            candidates = positions + (1 << power)
            positions += ((candidates <= ends) & (self.values.take(candidates - 1, mode="clip") <= scores)) << power
        return positions + group_indices
