"""Moments of DeLong placement values, which paired tests and cluster-robust intervals need.

A row's placement is the fraction of the other class that a model misranks relative to it. It is looked up by bin if
the bins are fine enough. Otherwise the rows are sorted exactly, under each model in turn.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_dense_ranks,
    compute_ratio,
    repeat_per_group,
    replace_non_finite,
)
from spark_eval.core.errors import ChangedError
from spark_eval.core.group_keys import find_rows
from spark_eval.engine.aggregates import require_known_groups
from spark_eval.engine.exact.group_statistics import build_bins
from spark_eval.engine.exact.partitioner import PartitionPlan, plan_from_aggregates
from spark_eval.engine.exact.records import UNSPLIT, GroupingSpec, SortedRecords, SortRecords
from spark_eval.engine.exact.shuffle import make_partition_stage, make_sort_stage, partition_records
from spark_eval.engine.histogram.binned_scan import BinnedResult
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.prepare.scan import iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.rescan import moment_sums
from spark_eval.engine.rescan.scan import iter_grouped_rows, rescan_rows
from spark_eval.engine.runner import AggregationResult
from spark_eval.engine.source import Stage
from spark_eval.metrics.discrimination import (
    NEG_PLACEMENT_ERROR,
    POS_PLACEMENT_ERROR,
    compute_bin_misranked_fractions,
    compute_discrimination_metrics,
)

# With a larger AUC error bound, binning could change the standard error of two similar models by more than 1%.
MAX_LOOKUP_ERROR_BOUND = 2e-4
# The sums that bound the binning error of any one positive's and any one negative's placement.
PLACEMENT_BOUND_NAMES = (POS_PLACEMENT_ERROR, NEG_PLACEMENT_ERROR)
_FIRST_PLACEMENT = "first_placement"  # the payload column that carries the first model's result to the second sort


@dataclass(frozen=True)
class PlacementMoments:
    """Columns with one value per group of the aggregation. `sums` is zero for groups that were not requested."""

    sums: Columns
    error_bounds: Columns  # `mean`, which bounds the error of the mean placement, and `PLACEMENT_BOUND_NAMES`


def compute_placement_moments(
    aggregation: AggregationResult,
    first_model: int | None = None,
    second_model: int | None = None,
    *,
    totals_only: bool = False,
) -> PlacementMoments:
    """Return the moments of every model's placements, in one scan.

    Given two models, return those of `second_model`'s placements minus `first_model`'s, in `first_model`'s groups;
    with `totals_only`, only in its total.
    """
    carried_columns = (PreparedSchema.CLUSTER,) if aggregation.settings.cluster else ()
    grouping = replace(aggregation.grouping, carried_columns=carried_columns)
    if first_model is not None and second_model is not None:
        candidate_pairs = (grouping.select_totals() if totals_only else grouping).model_breakdown_pairs
        grouping = replace(
            grouping,
            model_breakdown_pairs=tuple(pair for pair in candidate_pairs if pair[0] == first_model),
            carried_columns=(*carried_columns, PreparedSchema.get_score_name(second_model)),
        )
    moments = _compute_moments_by_lookup(aggregation, grouping, second_model)
    return moments or _compute_moments_by_sorting(aggregation, grouping, second_model)


def _replace_model(keys: pa.Table, model: int) -> pa.Table:
    return keys.set_column(0, "model", pa.array(np.full(keys.num_rows, model, np.int32)))


def _compute_moments_by_lookup(
    aggregation: AggregationResult, grouping: GroupingSpec, second_model: int | None
) -> PlacementMoments | None:
    """Compute the moments from per-bin placements. Return None, without a scan, if the bins are too coarse."""
    if aggregation.binned_result is None:
        return None
    keys, sums = aggregation.aggregates.keys, aggregation.aggregates.sums
    metrics = compute_discrimination_metrics(sums)
    if np.any(metrics["auc_error_bound"] > MAX_LOOKUP_ERROR_BOUND):
        return None
    requested_pairs = pa.table(np.array(grouping.model_breakdown_pairs, np.int32).T.tolist(), ["model", "breakdown"])
    is_requested = find_rows(keys.select(["model", "breakdown"]), requested_pairs) >= 0
    expected_mean = 1 - metrics["auc"]
    error_bounds = {"mean": metrics["auc_error_bound"]} | {name: sums[name] for name in PLACEMENT_BOUND_NAMES}
    second_groups = np.arange(keys.num_rows)
    if second_model is not None:
        second_groups = find_rows(_replace_model(keys, second_model), keys)
        expected_mean = expected_mean[second_groups] - expected_mean
        error_bounds = {name: values + values[second_groups] for name, values in error_bounds.items()}
        # A difference near the binning error needs exact ranks, and so do models that scored different rows.
        is_unpaired = sums["rows_missing_score"] + sums["rows_missing_score"][second_groups] > 0
        if np.any(is_requested & (is_unpaired | (np.abs(expected_mean) < 10 * error_bounds["mean"]))):
            return None

    settings, tuning = aggregation.settings, aggregation.tuning
    bin_placements = _BinPlacements.from_binned_result(aggregation.binned_result, keys)
    chunk_size = tuning.partition_records // 2 if settings.cluster else tuning.batch_rows

    def iter_placements(tables: Iterable[pa.Table]) -> Iterator[Columns]:
        lookup = _PlacementLookup(bin_placements)
        for rows in iter_chunks(tables, chunk_size):
            extra_columns = {}
            if second_model is not None:
                extra_columns["second_score"] = rows[PreparedSchema.get_score_name(second_model)].to_numpy()
            for model, columns in iter_grouped_rows(rows, grouping, keys, **extra_columns):
                groups, is_positive = columns["group"], columns["positive"]
                values = lookup.get_placements(model, groups, columns["score"], is_positive)
                if second_model is not None:
                    paired_groups, second_scores = second_groups.take(groups), columns["second_score"]
                    values = lookup.get_placements(second_model, paired_groups, second_scores, is_positive) - values
                yield columns | {"cell": groups, "value": values}

    partition_count = moment_sums.choose_partition_count(sums["rows"][is_requested].sum(), tuning)
    stages = moment_sums.make_moment_stages(iter_placements, settings, partition_count, tuning)
    moments = moment_sums.merge_moments(
        rescan_rows(aggregation, grouping, stages, partition_count), len(keys), settings
    )
    if np.any(np.abs(compute_ratio(moments["pos_d"], moments["positives"]) - expected_mean) > 1e-10):
        raise ChangedError
    return PlacementMoments(moments, error_bounds)


@dataclass(frozen=True)
class _BinPlacements:
    """The placements of the nonempty bins, in the compact form that is sent to the tasks."""

    binning: Binning
    group_count: int
    distinct_bins: Array  # the ascending bin indices that are nonempty in any group
    positions: Array  # per nonempty bin: group index * len(distinct_bins) + its rank in `distinct_bins`
    placements: Array  # shape (nonempty bins, 2): that of a negative, and of a positive

    @classmethod
    def from_binned_result(cls, binned_result: BinnedResult, keys: pa.Table) -> "_BinPlacements":
        """Number the groups by their index in `keys`."""
        aggregates = binned_result.aggregates
        assert aggregates.bins is not None
        bin_ranks, distinct_bins = compute_dense_ranks(binned_result.bin_indices)
        bin_groups = find_rows(aggregates.keys, keys)[aggregates.in_memory_group_indices[aggregates.bins.group_indices]]
        placements = replace_non_finite(np.column_stack(compute_bin_misranked_fractions(aggregates.bins)[::-1]))
        positions = bin_groups * len(distinct_bins) + bin_ranks
        return cls(binned_result.binning, keys.num_rows, distinct_bins, positions, placements)


class _PlacementLookup:
    """One task's dense tables of `_BinPlacements`. Most of their pages are never touched, and so use no memory."""

    def __init__(self, bin_placements: _BinPlacements) -> None:
        distinct_bins = bin_placements.distinct_bins
        self.binning = bin_placements.binning
        self.first_bin = distinct_bins[0]
        self.bin_count = len(distinct_bins)
        self.rank_by_bin = np.zeros(distinct_bins[-1] - self.first_bin + 1, np.int32)
        self.rank_by_bin[distinct_bins - self.first_bin] = np.arange(self.bin_count)
        self.placements = np.zeros((bin_placements.group_count * self.bin_count, 2))
        self.placements[bin_placements.positions] = bin_placements.placements

    def get_placements(self, model: int, group_indices: Array, scores: Array, is_positive: Array) -> Array:
        bin_ranks = self.rank_by_bin.take(self.binning.compute_bin_indices(model, scores) - self.first_bin, mode="clip")
        return self.placements.reshape(-1).take(2 * (group_indices * self.bin_count + bin_ranks) + is_positive)


def _compute_moments_by_sorting(
    aggregation: AggregationResult, grouping: GroupingSpec, second_model: int | None
) -> PlacementMoments:
    settings, tuning, keys = aggregation.settings, aggregation.tuning, aggregation.aggregates.keys
    models = [model for model, _ in grouping.model_breakdown_pairs]
    first_model = models[0]
    if second_model is not None:
        models.append(second_model)
    sorted_groups = aggregation.aggregates.take_groups(np.flatnonzero(np.isin(keys["model"].to_numpy(), models)))
    plan = plan_from_aggregates(sorted_groups, tuning, collapses_ties=False)

    def iter_placements(records: SortedRecords) -> Iterator[Columns]:
        if not len(records.nonempty_groups):
            return
        group_keys = records.keys.take(records.nonempty_groups)
        if second_model is not None:
            group_keys = _replace_model(group_keys, first_model)
        cells = repeat_per_group(require_known_groups(find_rows(group_keys, keys)), records.starts)
        values = _compute_placements(records, grouping) - records.payload.get(_FIRST_PLACEMENT, 0.0)
        yield records.payload | {"cell": cells, "positive": records.is_positive, "value": values}

    if second_model is None:
        stages = [make_partition_stage(grouping, plan)]
    else:
        stages = _make_paired_stages(grouping, plan, first_model, second_model)
    partition_count = plan.total_partition_count
    stages += moment_sums.make_moment_stages(make_sort_stage(iter_placements), settings, partition_count, tuning)
    moments = moment_sums.merge_moments(
        rescan_rows(aggregation, grouping, stages, partition_count), len(keys), settings
    )
    return PlacementMoments(moments, dict.fromkeys(("mean", *PLACEMENT_BOUND_NAMES), np.zeros(keys.num_rows)))


def _make_paired_stages(
    grouping: GroupingSpec, plan: PartitionPlan, first_model: int, second_model: int
) -> list[Stage]:
    """Return stages that sort by `first_model`, and repartition the records with their placements by `second_model`."""
    partition_stage = make_partition_stage(grouping, plan)
    return [
        lambda tables: partition_stage(_mask_unpaired_scores(rows, first_model, second_model) for rows in tables),
        make_sort_stage(
            lambda records: partition_records(_encode_for_second_model(records, grouping, second_model), grouping, plan)
        ),
    ]


def _mask_unpaired_scores(rows: pa.Table, first_model: int, second_model: int) -> pa.Table:
    """Set the score of `first_model` to NaN where `second_model` has none, so that both rank the same rows."""
    first_name, second_name = map(PreparedSchema.get_score_name, (first_model, second_model))
    scores = np.where(np.isnan(rows[second_name].to_numpy()), np.nan, rows[first_name].to_numpy())
    return rows.set_column(rows.column_names.index(first_name), first_name, pa.array(scores))


def _compute_placements(records: SortedRecords, grouping: GroupingSpec) -> Array:
    """Return each record's placement; zero if its group lacks the other class."""
    groups = records.nonempty_groups
    if not len(groups):
        return np.zeros(0)
    bins, edges = build_bins(records, grouping)
    # A slice with one score may be only one part of a partitioned tie. Its context has the weights of the entire tie.
    is_tie = (np.diff(bins.starts) == 1) & (records.slice_ids[groups] != UNSPLIT)
    tie_bins, tie_groups = bins.starts[:-1][is_tie], groups[is_tie]
    for label_class, bin_weights, cumulative_weights in (("pos", bins.pos, bins.tp), ("neg", bins.neg, bins.fp)):
        bin_weights[tie_bins] = records.context[f"{label_class}_inside"][tie_groups]
        cumulative_weights[tie_bins] = bin_weights[tie_bins] + records.context[f"{label_class}_above"][tie_groups]
    positive_placements, negative_placements = (
        repeat_per_group(replace_non_finite(placements), edges) for placements in compute_bin_misranked_fractions(bins)
    )
    return np.where(records.is_positive, positive_placements, negative_placements)


def _encode_for_second_model(records: SortedRecords, grouping: GroupingSpec, second_model: int) -> SortRecords:
    """Re-encode `records` with the scores of `second_model`, and add their current placements to the payload."""
    payload = records.payload | {_FIRST_PLACEMENT: _compute_placements(records, grouping)}
    scores = payload.pop(PreparedSchema.get_score_name(second_model))
    group_indices = repeat_per_group(records.nonempty_groups, records.starts)
    keys = _replace_model(records.keys, second_model)
    return SortRecords.from_scores(keys, group_indices, scores, records.is_positive, payload)
