"""Pooling evaluations of disjoint rows, from their serialized states alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TypedDict

import numpy as np
import pyarrow as pa

from spark_eval.analysis.additive import build_additive_evaluation, merge_cells
from spark_eval.analysis.compatibility import require_same_band_edges
from spark_eval.analysis.evaluation import Evaluation, get_group_signs
from spark_eval.analysis.segment_names import AlignedSegments, cast_date_segments, parse_text_segments, rename_segments
from spark_eval.analysis.serialization import (
    SerializedEvaluation,
    SerializedHistograms,
    SerializedSums,
    read_metric_columns,
)
from spark_eval.analysis.state import BinBatch, build_histogram_state
from spark_eval.analysis.stored_groups import GROUP_COLUMNS, find_distinct_groups
from spark_eval.backends.local.executor import ThreadedExecutor
from spark_eval.core.additive_statistics import STATISTICS_SCHEMA
from spark_eval.core.arrays import Array, Columns, compute_offsets, concat_columns
from spark_eval.core.bins import AMOUNT_FIELDS, FINE_RESOLUTION, STORAGE_RESOLUTION, Bins, read_stored_arrays
from spark_eval.core.group_keys import find_rows
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task, get_task_spec
from spark_eval.engine.aggregates import make_empty_sums, pad_empty_groups
from spark_eval.engine.amounts import MISSING_AMOUNT
from spark_eval.engine.executor import run_stages
from spark_eval.engine.tuning import get_tuning
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS, MISSING_SCORE_WEIGHT, build_metrics_table
from spark_eval.metrics.histogram_pooling import pool_histograms
from spark_eval.metrics.losses import OUTSIDE_UNIT_RANGE

SUMMARIES_PER_PARTITION = 500
_ADDITIVE_METRICS = ("rows", "positives", "negatives", "positive_rows", *EXCLUDED_COUNT_COLUMNS, MISSING_SCORE_WEIGHT)


def pool_parts(parts: Sequence[SerializedEvaluation], count_column_names: Sequence[str] = ()) -> Evaluation:
    """Return the evaluation of all rows of `parts`, which are compatible and ordered from oldest to latest.

    `count_column_names` are the columns to add to a histogram evaluation's `metrics`, each holding the number of runs
    that have the group.
    """
    require_same_band_edges(parts)
    parts = _align_segment_types(parts)
    if histogram_parts := [part for part in parts if isinstance(part, SerializedHistograms)]:
        evaluation = _pool_histogram_parts(histogram_parts, count_column_names)
    else:
        evaluation = _pool_additive_parts([part for part in parts if isinstance(part, SerializedSums)])
    evaluation = replace(evaluation, pooled_settings=tuple(part.settings for part in parts))
    return get_task(evaluation.settings.task).finalize_pooled(evaluation)


def _align_segment_types(parts: Sequence[SerializedEvaluation]) -> list[SerializedEvaluation]:
    """Parse the segment columns that are text in some parts and typed in others, and widen dates beside timestamps."""
    typed_columns = {
        column: type_name for part in parts for column, type_name in part.segment_types.items() if type_name != "string"
    }

    def parse_part(part: SerializedEvaluation) -> SerializedEvaluation:
        columns = {column: name for column, name in typed_columns.items() if part.segment_types.get(column) == "string"}
        if not columns:
            return part
        return _replace_segments(part, parse_text_segments(part.group_rows, part.segment_types, columns))

    parts = [parse_part(part) for part in parts]
    timestamp_columns = {
        column for part in parts for column, type_name in part.segment_types.items() if type_name == "timestamp_ntz"
    }

    def cast_part_dates(part: SerializedEvaluation) -> SerializedEvaluation:
        columns = [column for column in timestamp_columns if part.segment_types.get(column) == "date"]
        if not columns:
            return part
        return _replace_segments(part, cast_date_segments(part.group_rows, part.segment_types, columns))

    return [cast_part_dates(part) for part in parts]


def _replace_segments(part: SerializedEvaluation, aligned: AlignedSegments) -> SerializedEvaluation:
    if isinstance(part, SerializedSums):
        return replace(part, group_rows=aligned.group_rows, segment_types=aligned.segment_types)

    def read_summaries() -> Iterator[pa.Table]:
        return (rename_segments(summary, aligned.renames) for summary in part.read_summaries())

    return replace(
        part, group_rows=aligned.group_rows, segment_types=aligned.segment_types, read_summaries=read_summaries
    )


def merge_settings(latest_first: Sequence[Settings]) -> Settings:
    """Return the joint settings of runs of one task."""
    return get_task_spec(latest_first[0].task).settings_class.merge_pooled(latest_first)


def _merge_groups(parts: Sequence[SerializedEvaluation], group_rows: pa.Table) -> tuple[Settings, pa.Table, Array]:
    """Return the joint settings and groups of `parts`, and the group index of each of their `group_rows`."""
    latest_first = parts[::-1]
    settings = merge_settings([part.settings for part in latest_first])
    return settings, *find_distinct_groups(group_rows, settings, [part.segment_types for part in latest_first])


def _pool_additive_parts(parts: Sequence[SerializedSums]) -> Evaluation:
    """Add up the cells of `parts`. The result has `by_class` only if every part has."""
    column_names = [*GROUP_COLUMNS, *STATISTICS_SCHEMA.names]
    cells = pa.concat_tables([part.group_rows.select(column_names) for part in parts], promote_options="permissive")
    settings, groups, group_indices = _merge_groups(parts, cells)
    evaluation = build_additive_evaluation(settings, groups, merge_cells(cells, group_indices))
    class_parts = [part.by_class for part in parts if part.by_class is not None]
    return evaluation.with_by_class(pool_parts(class_parts)) if len(class_parts) == len(parts) else evaluation


@dataclass(frozen=True)
class PooledTotals:
    """The groups of several histogram evaluations, and the sums per group that need no bins.

    Attributes:
        sums: the additive inputs of `build_metrics_table`.
        part_counts: the number of runs that have each group.
        summary_counts: the number of runs in which each group has bins.
    """

    settings: Settings
    groups: pa.Table
    sums: Columns
    part_counts: Array
    summary_counts: Array

    @classmethod
    def from_parts(cls, parts: Sequence[SerializedEvaluation]) -> "PooledTotals":
        stored_metrics = pa.concat_tables([part.group_rows for part in parts], promote_options="permissive")
        settings, groups, group_indices = _merge_groups(parts, stored_metrics)
        metrics = read_metric_columns(stored_metrics)
        has_rows, total_weight = metrics["rows"] > 0, metrics["positives"] + metrics["negatives"]
        terms = {name: metrics[name] for name in _ADDITIVE_METRICS}
        terms |= {name: np.nan_to_num(metrics[name] * total_weight) for name in ("log_loss", "brier")}
        if settings.amount:
            terms["amount"] = np.nan_to_num(metrics["positive_amount"])
            terms[MISSING_AMOUNT] = np.nan_to_num(metrics[MISSING_AMOUNT])
        terms[OUTSIDE_UNIT_RANGE] = has_rows & np.isnan(metrics["log_loss"])
        sums = {name: np.bincount(group_indices, values) for name, values in terms.items()}
        part_counts = np.bincount(group_indices).astype(np.int64)
        return cls(settings, groups, sums, part_counts, np.bincount(group_indices, has_rows))

    def find_group_indices(self, groups: pa.Table) -> Array:
        """Return the index in `self.groups` of each row of `groups`."""
        return find_rows(groups.select(GROUP_NAME_COLUMNS), self.groups.select(GROUP_NAME_COLUMNS))

    def compute_metrics(self, rank_sums: Columns, group_indices: Array) -> Columns:
        """Return the metrics of all groups, given the order-dependent `rank_sums` of those that have bins."""
        group_count, settings = self.groups.num_rows, self.settings
        sums = make_empty_sums(group_count) | pad_empty_groups(rank_sums, group_indices, group_count) | self.sums
        signs = get_group_signs(self.groups, settings)
        return build_metrics_table(sums, signs, settings.level, lacks_clusters=settings.cluster is not None)


def _pool_histogram_parts(parts: Sequence[SerializedHistograms], count_column_names: Sequence[str]) -> Evaluation:
    totals = PooledTotals.from_parts(parts)
    index_parts, rank_sum_parts = [np.zeros(0, int)], []

    def iter_batches(*, record_sums: bool = False) -> Iterator[BinBatch]:
        for group_indices, bins, rank_sums in _iter_pooled_bins(parts, totals):
            if record_sums:
                index_parts.append(group_indices)
                rank_sum_parts.append(rank_sums)
            yield totals.groups.take(group_indices), bins

    # One pass gives both the state and the sums, since the bins of all groups may not fit in memory.
    state = build_histogram_state(totals.groups, iter_batches(record_sums=True), iter_batches)
    rank_sums = concat_columns(rank_sum_parts) if rank_sum_parts else {}
    metrics = totals.compute_metrics(rank_sums, np.concatenate(index_parts))
    metrics |= dict.fromkeys(count_column_names, totals.part_counts)
    evaluation = Evaluation(totals.settings, totals.groups, metrics, state)

    @cache
    def pool_all_scores() -> Evaluation:
        return pool_parts([part.read_all_scores() if part.read_all_scores else part for part in parts])

    return evaluation.with_all_scores(pool_all_scores) if any(part.read_all_scores for part in parts) else evaluation


class _SummaryBlock(TypedDict):
    """The bins of one group in one run."""

    group_index: int
    arrays: Columns


def _iter_group_names(groups: pa.Table) -> Iterator[tuple[str, ...]]:
    return zip(*(groups[column].to_pylist() for column in GROUP_NAME_COLUMNS), strict=True)


def _iter_pooled_bins(
    parts: Sequence[SerializedHistograms], totals: PooledTotals
) -> Iterable[tuple[Array, Bins, Columns]]:
    """Shuffle the summaries by group and pool them. Yields each partition's group indices, bins and rank sums."""
    settings, signs = totals.settings, get_group_signs(totals.groups, totals.settings)
    resolution = FINE_RESOLUTION if totals.groups.num_rows <= get_tuning().max_fine_groups else STORAGE_RESOLUTION
    partition_ids = np.cumsum(totals.summary_counts) // SUMMARIES_PER_PARTITION
    group_indices_by_name = {name: index for index, name in enumerate(_iter_group_names(totals.groups))}

    def partition_summaries(summaries: Iterable[pa.Table]) -> Iterator[tuple[int, _SummaryBlock]]:
        for summary in summaries:
            starts, arrays = read_stored_arrays(summary)
            if not settings.amount:  # only some of the runs have amounts
                arrays = {field: values for field, values in arrays.items() if field not in AMOUNT_FIELDS}
            for row_index, name in enumerate(_iter_group_names(summary)):
                group_index, bin_range = group_indices_by_name[name], slice(starts[row_index], starts[row_index + 1])
                group_arrays = {field: values[bin_range] for field, values in arrays.items()}
                yield int(partition_ids[group_index]), {"group_index": group_index, "arrays": group_arrays}

    def pool_partition(blocks: Iterable[_SummaryBlock]) -> Iterator[tuple[Array, Bins, Columns]]:
        runs_by_group: dict[int, list[Columns]] = {}
        for block in blocks:
            runs_by_group.setdefault(block["group_index"], []).append(block["arrays"])
        bin_parts, rank_sum_parts = [], []
        for group_index, runs in runs_by_group.items():
            run_starts = compute_offsets(np.array([len(arrays["hi"]) for arrays in runs]))
            bins, rank_sums = pool_histograms(concat_columns(runs), run_starts, signs[group_index], settings.thresholds)
            bin_parts.append(bins)
            rank_sum_parts.append(rank_sums)
        compacted_bins = Bins.concat_groups(bin_parts).compact_bins(resolution, settings.thresholds)
        yield np.array(list(runs_by_group)), compacted_bins, concat_columns(rank_sum_parts)

    summaries = (summary for part in parts for summary in part.read_summaries())
    partition_count = int(partition_ids[-1]) + 1
    return run_stages(ThreadedExecutor(), [summaries], [partition_summaries, pool_partition], partition_count)
