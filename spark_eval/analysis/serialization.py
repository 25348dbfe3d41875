"""The one serialized form of an evaluation: Arrow tables that need no input rows.

The store writes these tables, pooling merges them, and a pickle holds them in a plain dict.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.analysis.additive import build_additive_evaluation
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.segment_names import get_segment_renames, rename_segments
from spark_eval.analysis.state import AdditiveState, BinBatch, build_histogram_state
from spark_eval.analysis.stored_groups import (
    GROUP_COLUMNS,
    SegmentTypes,
    build_group_schema,
    deserialize_groups,
    find_distinct_groups,
    get_segment_types,
    serialize_groups,
)
from spark_eval.core.additive_statistics import STATISTICS_SCHEMA
from spark_eval.core.arrays import Columns, compute_offsets, take_rows
from spark_eval.core.bins import PER_GROUP_FIELDS, STORAGE_RESOLUTION, Bins, Resolution
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.core.group_tables import attach_group_columns, compute_display_order
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import deserialize_settings
from spark_eval.metrics.binary_metrics import METRIC_TABLE_COLUMNS, ROW_COUNT_COLUMNS

PART_COUNT_COLUMNS = ("days", "periods", "parts")  # in pooled `metrics`: the number of runs that have the group


@dataclass(frozen=True, kw_only=True)
class _SerializedBase:
    """The fields of both serialized states. An instance may hold several runs that have equal settings and types.

    Attributes:
        segment_types: the stored type of each segment column.
        group_rows: rows that start with `GROUP_COLUMNS`, at least one for each group of each run.
        pooled_settings: as in `Evaluation`.
    """

    settings: Settings
    segment_types: SegmentTypes
    group_rows: pa.Table
    pooled_settings: tuple[Settings, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SerializedHistograms(_SerializedBase):
    """An evaluation with a `HistogramState`. `group_rows` is the stored table `metrics`.

    Attributes:
        read_summaries: yields the parts of the stored table `summary`: the bins of each group that has usable rows.
        read_all_scores: returns the serialized `HistogramState.all_scores`.
    """

    read_summaries: Callable[[], Iterable[pa.Table]]
    read_all_scores: Callable[[], SerializedEvaluation] | None = None


@dataclass(frozen=True, kw_only=True)
class SerializedSums(_SerializedBase):
    """An evaluation with an `AdditiveState`. `group_rows` is the stored table `sums`."""

    by_class: SerializedEvaluation | None = None


SerializedEvaluation = SerializedHistograms | SerializedSums


def serialize_evaluation(
    evaluation: Evaluation, resolution: Resolution | None = STORAGE_RESOLUTION, *, is_lossless: bool = False
) -> SerializedEvaluation:
    """Return the tables of `evaluation`. Bins are read only when `read_summaries` is called.

    Args:
        resolution: the resolution to which bins are compacted, or None to keep them all.
        is_lossless: keep all bins with their cumulative counts and pooling error bounds, which the stored format
            lacks. The result is then only for `deserialize_evaluation`, not for the store or for pooling.
    """
    settings, state = evaluation.settings, evaluation.state
    stored_groups = serialize_groups(evaluation.groups, settings)
    shared_fields: dict[str, Any] = {
        "settings": settings,
        "segment_types": get_segment_types(evaluation.groups, settings),
        "pooled_settings": evaluation.pooled_settings,
    }
    if isinstance(state, AdditiveState):
        cells = {name: state.sums[name].to_numpy() for name in state.sums.column_names}
        by_class = serialize_evaluation(state.by_class, resolution, is_lossless=is_lossless) if state.by_class else None
        return SerializedSums(group_rows=attach_group_columns(stored_groups, cells), by_class=by_class, **shared_fields)

    def read_summaries() -> Iterator[pa.Table]:
        for groups, bins in evaluation.iter_bins():
            if is_lossless:
                yield _build_lossless_summary(groups, bins, settings)
            else:
                yield build_summary_table(groups, bins, settings, resolution)

    def read_all_scores() -> SerializedEvaluation:
        assert state.all_scores is not None
        all_scores = serialize_evaluation(state.all_scores(), resolution, is_lossless=is_lossless)
        # Pooling combines it with runs that have no unlabelled rows, and the store keeps one set of settings per run.
        return all_scores if is_lossless else replace(all_scores, settings=settings)

    metric_names = [name for name in (*METRIC_TABLE_COLUMNS, *PART_COUNT_COLUMNS) if name in evaluation.metrics]
    metrics = {"group": np.arange(len(stored_groups))} | {name: evaluation.metrics[name] for name in metric_names}
    return SerializedHistograms(
        group_rows=attach_group_columns(stored_groups, metrics),
        read_summaries=read_summaries,
        read_all_scores=read_all_scores if state.all_scores else None,
        **shared_fields,
    )


def deserialize_evaluation(serialized: SerializedEvaluation) -> Evaluation:
    """Invert `serialize_evaluation` for one run. The result has no access to the input rows."""
    if isinstance(serialized, SerializedSums):
        evaluation = _deserialize_sums(serialized)
    else:
        evaluation = _deserialize_histograms(serialized)
    return replace(evaluation, pooled_settings=serialized.pooled_settings)


def _deserialize_sums(serialized: SerializedSums) -> Evaluation:
    settings, cells = serialized.settings, serialized.group_rows
    groups, group_indices = find_distinct_groups(cells, settings, [serialized.segment_types])
    sums = cells.select(STATISTICS_SCHEMA.names).add_column(0, "group", pa.array(group_indices, pa.int64()))
    by_class = deserialize_evaluation(serialized.by_class) if serialized.by_class else None
    return build_additive_evaluation(settings, groups, sums).with_by_class(by_class)


def _deserialize_histograms(serialized: SerializedHistograms) -> Evaluation:
    settings, stored_metrics = serialized.settings, serialized.group_rows
    group_schema = build_group_schema(settings, [serialized.segment_types])
    groups = deserialize_groups(stored_metrics, settings, group_schema)
    order = compute_display_order(groups, settings)
    part_counts = {
        name: stored_metrics[name].to_numpy() for name in PART_COUNT_COLUMNS if name in stored_metrics.column_names
    }
    metrics = take_rows(read_metric_columns(stored_metrics) | part_counts, order)

    def read_batches() -> Iterator[BinBatch]:
        for summary in serialized.read_summaries():
            if len(summary):
                yield deserialize_groups(summary, settings, group_schema), _read_bins(summary)

    groups = groups.take(order)
    evaluation = Evaluation(settings, groups, metrics, build_histogram_state(groups, read_batches(), read_batches))
    if (read_all_scores := serialized.read_all_scores) is None:
        return evaluation
    return evaluation.with_all_scores(cache(lambda: deserialize_evaluation(read_all_scores())))


def read_metric_columns(stored_metrics: pa.Table) -> Columns:
    """Return `METRIC_TABLE_COLUMNS` as arrays. A metric that an older run lacks is NaN."""
    columns = {}
    for name in METRIC_TABLE_COLUMNS:
        is_stored = name in stored_metrics.column_names
        values = stored_metrics[name].to_numpy() if is_stored else np.full(len(stored_metrics), np.nan)
        columns[name] = values.astype(np.int64) if name in ROW_COUNT_COLUMNS else values
    return columns


def build_summary_table(groups: pa.Table, bins: Bins, settings: Settings, resolution: Resolution | None) -> pa.Table:
    """Return the rows of the stored table `summary` for `groups`, with `bins` compacted to any `resolution`."""
    if resolution is not None:
        bins = bins.compact_bins(resolution, settings.thresholds)
    bin_columns = bins.to_arrow(is_weighted=settings.is_weighted, has_amounts=settings.amount is not None)
    return _attach_groups(groups, settings, bin_columns)


def _build_lossless_summary(groups: pa.Table, bins: Bins, settings: Settings) -> pa.Table:
    """Return a summary with a column for each array of `Bins.to_dict`."""
    arrays = bins.to_dict()
    offsets = pa.array(arrays.pop("starts"), pa.int32())
    bin_columns = {
        name: pa.array(values) if name in PER_GROUP_FIELDS else pa.ListArray.from_arrays(offsets, values)
        for name, values in arrays.items()
    }
    return _attach_groups(groups, settings, bin_columns)


def _attach_groups(groups: pa.Table, settings: Settings, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table([*serialize_groups(groups, settings).columns, *columns.values()], [*GROUP_COLUMNS, *columns])


def _read_bins(summary: pa.Table) -> Bins:
    is_lossless = "tp" in summary.column_names
    if not is_lossless:
        return Bins.from_arrow(summary)
    columns = {name: to_arrow_array(summary[name]) for name in summary.column_names if name not in GROUP_COLUMNS}
    arrays = {name: column if name in PER_GROUP_FIELDS else column.flatten() for name, column in columns.items()}
    starts = compute_offsets(columns["hi"].value_lengths().to_numpy())
    return Bins.from_columns(starts, **{name: array.to_numpy() for name, array in arrays.items()})


def to_plain_dict(serialized: SerializedEvaluation) -> dict[str, Any]:
    """Read all tables of `serialized` into a dict that names no class of this package. The keys are in pickles."""
    fields: dict[str, Any] = {
        "settings": serialized.settings.to_dict(),
        "types": serialized.segment_types,
        "metrics": serialized.group_rows,
        "pooled_settings": [settings.to_dict() for settings in serialized.pooled_settings],
    }
    if isinstance(serialized, SerializedSums):
        return fields | {"by_class": serialized.by_class and to_plain_dict(serialized.by_class)}
    all_scores = serialized.read_all_scores and to_plain_dict(serialized.read_all_scores())
    return fields | {"summaries": list(serialized.read_summaries()), "scores": all_scores}


def from_plain_dict(fields: dict[str, Any]) -> SerializedEvaluation:
    """Invert `to_plain_dict`. Release 0.2.0 pickled a pooled result's parts with all but `pooled_settings`."""
    renames = get_segment_renames(fields["metrics"], fields["types"])
    shared_fields: dict[str, Any] = {
        "settings": deserialize_settings(fields["settings"]),
        "segment_types": fields["types"],
        "group_rows": rename_segments(fields["metrics"], renames),
        "pooled_settings": tuple(map(deserialize_settings, fields.get("pooled_settings", ()))),
    }
    is_additive = set(STATISTICS_SCHEMA.names) <= set(fields["metrics"].column_names)
    if is_additive:
        return SerializedSums(by_class=fields["by_class"] and from_plain_dict(fields["by_class"]), **shared_fields)
    return SerializedHistograms(
        read_summaries=lambda: (rename_segments(summary, renames) for summary in fields["summaries"]),
        read_all_scores=fields["scores"] and (lambda: from_plain_dict(fields["scores"])),
        **shared_fields,
    )
