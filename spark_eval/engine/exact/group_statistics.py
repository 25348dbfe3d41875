"""Exact sums and bins of sorted records."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import (
    Array,
    Columns,
    accumulate_per_group,
    compute_dot_product,
    repeat_per_group,
    replace_non_finite,
    sum_per_group,
)
from spark_eval.core.bins import AMOUNT_FIELDS, DEFAULT_DEPTHS, DEFAULT_PROBABILITY_EDGES, FINE_RESOLUTION, Bins
from spark_eval.core.thresholds import add_rounded_cuts
from spark_eval.engine.aggregates import GroupAggregates, pad_empty_groups
from spark_eval.engine.amounts import MISSING_AMOUNT, extract_amount_aggregates
from spark_eval.engine.exact.records import (
    UNSPLIT,
    WEIGHT_SQUARES,
    GroupingSpec,
    SortedRecords,
    build_sort_records,
    encode_cuts,
)
from spark_eval.engine.exact.sorting import CLASS_BIT
from spark_eval.engine.histogram.sparse import compute_weight_squares
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics.discrimination import compute_discrimination_sums, compute_untied_sums, merge_slice_sums
from spark_eval.metrics.losses import sum_row_losses, sum_sorted_row_losses


def aggregate_in_memory(rows: pa.Table, grouping: GroupingSpec, tuning: Tuning) -> GroupAggregates:
    """Aggregate prepared `rows` exactly, one model and breakdown at a time to keep the temporary arrays small."""
    parts = []
    for pair_grouping in grouping.split_by_pair():
        records = SortedRecords.from_records(build_sort_records(rows, pair_grouping))
        parts.append(compute_group_statistics(records, pair_grouping, tuning))
        del records  # frees its arrays before the next are built
    return GroupAggregates.concat_groups(parts)


def compute_group_statistics(records: SortedRecords, grouping: GroupingSpec, tuning: Tuning) -> GroupAggregates:
    """Return the sums of each group or slice, and one bin per distinct score."""
    if not len(records.nonempty_groups):
        return _build_aggregates(records, {"rows": np.zeros(0)}, None)
    bins, _ = build_bins(records, grouping)
    is_single_large_group = records.keys.num_rows == 1 and len(bins.lo) > tuning.large_group_records
    if is_single_large_group:
        sums = _compute_sums_by_block(records, grouping, tuning.batch_rows)
    else:
        sums = compute_discrimination_sums(bins) | compute_loss_sums(records)
    return _build_aggregates(records, sums | _sum_payload(records, grouping), bins)


def _sum_payload(records: SortedRecords, grouping: GroupingSpec) -> Columns:
    """Return the sums of each nonempty group that exist only with weights or amounts."""
    sums = {}
    if grouping.settings.is_weighted:
        row_counts = records.payload.get(PreparedSchema.ROW_COUNT, 1.0)
        sums["positive_rows"] = sum_per_group(records.is_positive * row_counts, records.starts)
    if amounts := extract_amount_aggregates(records.payload):
        for name in ("amount", MISSING_AMOUNT):
            sums[name] = sum_per_group(amounts[name] * records.is_positive, records.starts)
    return sums


def find_large_groups(records: SortedRecords, tuning: Tuning) -> Array:
    """Return the indices of the groups that suit `compute_large_group_statistics`."""
    return records.nonempty_groups[np.diff(records.starts) >= tuning.large_group_records]


def compute_large_group_statistics(records: SortedRecords, grouping: GroupingSpec, tuning: Tuning) -> GroupAggregates:
    """Return the sums of one large group, with only slightly more bins than compaction would keep."""
    sums = _compute_sums_by_block(records, grouping, tuning.batch_rows)
    thresholds = np.array([*grouping.settings.thresholds, *DEFAULT_PROBABILITY_EDGES, sums["ks_threshold"][0]])
    cuts = thresholds[~np.isnan(thresholds)] * _get_signs(records, grouping)[0] + 0.0
    edges = _choose_sparse_edges(records, sums, np.asarray(add_rounded_cuts(cuts)))
    bins, _ = build_bins(records, grouping, edges)
    return _build_aggregates(records, sums | _sum_payload(records, grouping), bins)


def compute_loss_sums(records: SortedRecords) -> Columns:
    weights = records.payload.get(PreparedSchema.WEIGHT)
    return sum_row_losses(records.scores, records.is_positive, weights, records.starts)


def build_bins(records: SortedRecords, grouping: GroupingSpec, edges: Array | None = None) -> tuple[Bins, Array]:
    """Return the bins of the nonempty groups, and their record offsets: `edges`, or one bin per distinct score."""
    scores = records.scores
    if edges is None:
        edges = _find_score_edges(scores, records.starts)
    columns = _sum_records_per_bin(records, grouping, edges)
    bin_starts = np.searchsorted(edges, records.starts)
    columns |= _accumulate_class_weights(columns, bin_starts, records)
    hi, lo = (scores, scores) if len(edges) > len(scores) else (scores[edges[:-1]], scores[edges[1:] - 1])
    return Bins.from_columns(bin_starts, _get_signs(records, grouping), hi=hi, lo=lo, **columns), edges


def _find_score_edges(scores: Array, group_starts: Array) -> Array:
    """Return the offsets at which the score or the group changes, followed by the record count."""
    is_edge = np.ones(len(scores) + 1, dtype=bool)
    np.not_equal(scores[1:], scores[:-1], out=is_edge[1:-1])
    is_edge[group_starts] = True
    return np.flatnonzero(is_edge)


def _sum_records_per_bin(records: SortedRecords, grouping: GroupingSpec, edges: Array) -> Columns:
    """Return the additive columns of `Bins`."""
    scores, is_positive, payload = records.scores, records.is_positive, records.payload
    has_single_record_bins = len(edges) > len(scores)

    def sum_per_bin(values: Array) -> Array:
        return values.astype(float, copy=False) if has_single_record_bins else sum_per_group(values, edges)

    row_counts, weights = payload.get(PreparedSchema.ROW_COUNT), payload.get(PreparedSchema.WEIGHT)
    columns = {"rows": np.diff(edges).astype(float) if row_counts is None else sum_per_bin(row_counts)}
    if weights is None:
        columns["pos"] = columns["pos_squares"] = sum_per_bin(is_positive)
        columns["neg"] = columns["neg_squares"] = columns["rows"] - columns["pos"]
    else:
        squares = payload.get(WEIGHT_SQUARES, compute_weight_squares(weights, grouping.settings))
        for label_class, class_mask in (("pos", is_positive), ("neg", ~is_positive)):
            columns[label_class] = sum_per_bin(weights * class_mask)
            columns[f"{label_class}_squares"] = sum_per_bin(squares * class_mask)
    amounts = extract_amount_aggregates(payload)
    columns |= {name: sum_per_bin(amounts[name] * is_positive) for name in AMOUNT_FIELDS if name in amounts}
    with np.errstate(over="ignore", invalid="ignore"):
        columns["score_sum"] = replace_non_finite(sum_per_bin(scores if weights is None else scores * weights))
    return columns


def _accumulate_class_weights(bin_sums: Columns, bin_starts: Array, records: SortedRecords) -> Columns:
    """Return `tp` and `fp` per bin and each class's total per group. For a slice, they refer to its entire group."""
    groups = records.nonempty_groups
    is_slice = records.slice_ids[groups] != UNSPLIT
    are_counts = PreparedSchema.WEIGHT not in records.payload
    columns = {}
    for label_class, cumulative_name, total_name in (("pos", "tp", "positives"), ("neg", "fp", "negatives")):
        cumulative = accumulate_per_group(bin_sums[label_class], bin_starts, are_counts=are_counts)
        group_totals = records.context[f"{label_class}_total"][groups]
        columns[total_name] = np.where(is_slice, group_totals, cumulative[bin_starts[1:] - 1])
        if is_slice.any():
            cumulative = cumulative + repeat_per_group(records.context[f"{label_class}_above"][groups], bin_starts)
        columns[cumulative_name] = cumulative
    return columns


def _get_signs(records: SortedRecords, grouping: GroupingSpec) -> Array:
    return np.array(grouping.settings.signs)[records.keys["model"].to_numpy()[records.nonempty_groups]]


def _build_aggregates(records: SortedRecords, sums: Columns, bins: Bins | None) -> GroupAggregates:
    padded_sums = pad_empty_groups(sums, records.nonempty_groups, records.keys.num_rows)
    return GroupAggregates(records.keys, records.excluded_sums | padded_sums, bins, records.nonempty_groups)


def _compute_sums_by_block(records: SortedRecords, grouping: GroupingSpec, block_size: int) -> Columns:
    """Return the sums of one group, from blocks whose temporary arrays stay in the CPU cache."""
    sign = float(_get_signs(records, grouping)[0])
    sums_by_block = [_compute_block_sums(block, grouping, sign) for block in records.iter_blocks(block_size)]
    columns = {name: np.array([sums[name] for sums in sums_by_block], dtype=float) for name in sums_by_block[0]}
    return merge_slice_sums(columns, np.array([0, len(sums_by_block)]))


def _compute_block_sums(block: SortedRecords, grouping: GroupingSpec, sign: float) -> dict[str, float]:
    """Return the sums of one block, with the faster kernels where it has no ties or no extreme scores."""
    scores, is_weighted = block.scores, PreparedSchema.WEIGHT in block.payload
    if np.any(scores[1:] == scores[:-1]):
        sums = _get_first_row(compute_discrimination_sums(build_bins(block, grouping)[0]))
    elif is_weighted:
        sums = _compute_weighted_untied_sums(block, grouping)
    else:
        context = {name: float(values[0]) for name, values in block.context.items()}
        weights_above = context["pos_above"], context["neg_above"]
        total_weights = context["pos_total"], context["neg_total"]
        sums = compute_untied_sums(scores, block.is_positive, weights_above, total_weights, sign)
    if not is_weighted and max(abs(scores[0]), abs(scores[-1])) < 1e150:  # the squares cannot overflow
        return sums | sum_sorted_row_losses(scores, block.is_positive)
    return sums | _get_first_row(compute_loss_sums(block))


def _compute_weighted_untied_sums(block: SortedRecords, grouping: GroupingSpec) -> dict[str, float]:
    """Return the discrimination sums of a block of distinct scores.

    Only the tie correction changes if consecutive negatives share one score, so each run of them becomes one bin.
    """
    is_positive = block.is_positive
    if np.count_nonzero(is_positive) > len(is_positive) // 4:  # too few bins would be saved
        return _get_first_row(compute_discrimination_sums(build_bins(block, grouping)[0]))
    edges = np.flatnonzero(np.append(is_positive, True) | np.append(True, is_positive))
    bins, _ = build_bins(block, grouping, edges)
    sums = _get_first_row(compute_discrimination_sums(replace(bins, hi=bins.lo)))
    weight_fractions = block.payload[PreparedSchema.WEIGHT] / bins.total_weight[0]
    return sums | {"tie_cubes": compute_dot_product(np.square(weight_fractions), weight_fractions)}


def _get_first_row(columns: Columns) -> dict[str, float]:
    return {name: values[0] for name, values in columns.items()}


def _choose_sparse_edges(records: SortedRecords, sums: Columns, cuts: Array) -> Array:
    """Return bin offsets in one group that give its own bin to each score at `cuts` or at a marked record."""
    codes = records.codes
    nonnegative_count = int(records.run_sizes[0])
    is_weighted = PreparedSchema.WEIGHT in records.payload
    marked_offsets = (_mark_weighted_records if is_weighted else _mark_resolution_records)(records, sums)
    cut_codes = encode_cuts(cuts)
    edges = [np.array([0, nonnegative_count, len(codes)])]
    for is_below_zero, (begin, end) in enumerate(((0, nonnegative_count), (nonnegative_count, len(codes)))):
        run_codes = codes[begin:end]
        marked_codes = codes[np.sort(marked_offsets[(marked_offsets >= nonnegative_count) == is_below_zero])]
        edge_codes = np.concatenate(
            [marked_codes, cut_codes[(cuts < 0) == is_below_zero], run_codes[:1], run_codes[-1:]]
        )
        edges.append(begin + np.searchsorted(run_codes, edge_codes & ~CLASS_BIT))
        edges.append(begin + np.searchsorted(run_codes, edge_codes | CLASS_BIT, "right"))
    is_edge = np.zeros(len(codes) + 1, dtype=bool)
    is_edge[np.concatenate(edges)] = True
    return np.flatnonzero(is_edge)


def _get_class_totals(records: SortedRecords, sums: Columns) -> tuple[float, float]:
    """Return the weight of the positives and of the negatives in the entire group of `records`."""
    if records.slice_ids[0] == UNSPLIT:
        return sums["positives"][0], sums["negatives"][0]
    return records.context["pos_total"][0], records.context["neg_total"][0]


def _mark_weighted_records(records: SortedRecords, sums: Columns) -> Array:
    """Return the offsets of `_mark_resolution_records`, with depths and class fractions measured by weight."""
    weights, context = records.payload[PreparedSchema.WEIGHT], _get_first_row(records.context)
    class_totals = _get_class_totals(records, sums)
    offsets_by_measure = []
    for is_in_class, class_total in zip((records.is_positive, ~records.is_positive), class_totals, strict=True):
        class_offsets = np.flatnonzero(is_in_class)
        if len(class_offsets):
            cumulative_weights = accumulate_per_group(weights.take(class_offsets), np.array([0, len(class_offsets)]))
            steps = (
                np.arange(0, cumulative_weights[-1] / class_total, FINE_RESOLUTION.max_class_fraction / 2) * class_total
            )
            offsets_by_measure.append(class_offsets.take(np.searchsorted(cumulative_weights, steps), mode="clip"))

    tail_depths = np.exp(-np.arange(0, 35, FINE_RESOLUTION.tail_step / 2))  # down to the rounding error of a depth
    depths = np.concatenate([tail_depths, 1 - tail_depths, DEFAULT_DEPTHS])
    target_weights = depths * sum(class_totals) - (context["pos_above"] + context["neg_above"])
    depth_offsets = np.searchsorted(accumulate_per_group(weights, records.starts), target_weights)
    neighbor_offsets = (depth_offsets[-len(DEFAULT_DEPTHS) :, None] + np.arange(-1, 3)).ravel()
    return np.clip(np.concatenate([*offsets_by_measure, depth_offsets, neighbor_offsets]), 0, len(weights) - 1)


def _mark_resolution_records(records: SortedRecords, sums: Columns) -> Array:
    """Return record offsets at `DEFAULT_DEPTHS`, and at twice `FINE_RESOLUTION` in both tails and both classes."""
    context = _get_first_row(records.context)
    positives, negatives = _get_class_totals(records, sums)
    total_count = positives + negatives
    count_above = context["pos_above"] + context["neg_above"]

    tail_depths = np.unique(np.exp(np.arange(0, np.log(total_count), FINE_RESOLUTION.tail_step / 2)).astype(np.int64))
    default_depths = (np.ceil(DEFAULT_DEPTHS * total_count)[:, None] + np.arange(-2, 2)).ravel()
    depths = np.concatenate([tail_depths - 1, total_count - tail_depths, default_depths])
    depth_offsets = (depths - count_above).astype(np.int64)

    minority_count = min(positives, negatives)
    is_minority = records.is_positive if positives <= negatives else ~records.is_positive
    majority_step = max(int((total_count - minority_count) * FINE_RESOLUTION.max_class_fraction / 2), 1)
    minority_step = max(int(minority_count * FINE_RESOLUTION.max_class_fraction / 2), 1)
    return np.concatenate(
        [
            depth_offsets[(depth_offsets >= 0) & (depth_offsets < len(records.codes))],
            np.arange(0, len(records.codes), majority_step),
            np.flatnonzero(is_minority)[::minority_step],
        ]
    )
