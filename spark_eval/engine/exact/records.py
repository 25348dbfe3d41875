"""The records that the exact path sorts and shuffles: one per row, model and breakdown.

A record is a run id and a 64-bit code. Each group has two runs, for its non-negative and its negative scores. That
frees the sign bit, so the code holds both the score and the class. Ascending codes are descending scores.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_offsets,
    concat_arrays,
    count_ids,
    get_element_indices,
    lazy_array,
    take_rows,
)
from spark_eval.core.group_keys import encode_rows, find_rows, get_key_names, make_keys
from spark_eval.core.settings import Settings
from spark_eval.engine.exact.sorting import CLASS_BIT, compute_sort_order, group_by_id, sort_range
from spark_eval.engine.prepare.class_pairs import expand_class_pairs, is_paired
from spark_eval.engine.prepare.row_states import EXCLUSION_COLUMNS, RowState, find_excluded_rows, sum_excluded_rows
from spark_eval.engine.prepare.schema import PreparedSchema

# For a slice of a group: each class's weight in the slices of higher scores, in this slice, and in the entire group.
SLICE_CONTEXT_NAMES = ("pos_above", "neg_above", "pos_inside", "neg_inside", "pos_total", "neg_total")
# The additive values that accompany each group's records.
CONTEXT_NAMES = (*EXCLUSION_COLUMNS, *SLICE_CONTEXT_NAMES)
UNSPLIT = -1  # the slice id of a group that is not split
# A payload column of collapsed ties, whose sum of squared weights cannot be derived from their summed weight.
WEIGHT_SQUARES = "squares"
_RUN_IDS = "run_ids"  # the name under which the run ids are moved together with the payload columns


@dataclass(frozen=True)
class GroupingSpec:
    """The groups to form from prepared rows, and the columns that their records carry."""

    settings: Settings
    key_schema: pa.Schema
    model_breakdown_pairs: tuple[tuple[int, int], ...]  # indices into `settings.models` and `settings.breakdowns`
    carried_columns: tuple[str, ...] = ()  # payload columns beyond those that `settings` implies
    requested_keys: pa.Table | None = None  # if set, only these groups get records
    # If positive, records carry an amount, and a collapsed tie keeps this many of its highest amounts separate.
    top_amount_count: int = 0

    @classmethod
    def from_settings(
        cls, settings: Settings, key_schema: pa.Schema, carried_columns: tuple[str, ...] = ()
    ) -> GroupingSpec:
        """Return the spec of every model in every breakdown."""
        models, breakdowns = range(len(settings.models)), range(len(settings.breakdowns))
        pairs = tuple((model, breakdown) for breakdown in breakdowns for model in models)
        return cls(settings, key_schema, pairs, carried_columns)

    def select_totals(self) -> GroupingSpec:
        return replace(self, model_breakdown_pairs=tuple(pair for pair in self.model_breakdown_pairs if pair[1] == 0))

    def select_segments(self) -> GroupingSpec:
        return replace(self, model_breakdown_pairs=tuple(pair for pair in self.model_breakdown_pairs if pair[1] != 0))

    def split_by_pair(self) -> list[GroupingSpec]:
        """Return one spec for each pair of model and breakdown."""
        return [replace(self, model_breakdown_pairs=(pair,)) for pair in self.model_breakdown_pairs]

    @property
    def payload_columns(self) -> tuple[str, ...]:
        """The prepared columns that accompany each record."""
        value_names = PreparedSchema(self.settings).value_names
        if self.top_amount_count and PreparedSchema.AMOUNT not in value_names:
            value_names += (PreparedSchema.AMOUNT,)
        return (*value_names, *self.carried_columns)

    @property
    def columns(self) -> list[str]:
        """All prepared columns that the records are built from."""
        score_names = [PreparedSchema.get_score_name(model) for model, _ in self.model_breakdown_pairs]
        key_names = [
            name
            for _, breakdown in self.model_breakdown_pairs
            for name in get_key_names(self.settings, self.settings.breakdowns[breakdown])
        ]
        return list(dict.fromkeys([PreparedSchema.STATE, *score_names, *key_names, *self.payload_columns]))


@dataclass(frozen=True)
class SortRecords:
    """Records in any order."""

    keys: pa.Table  # a row per group
    context: Array | None  # shape (groups, len(CONTEXT_NAMES)); None if all zero
    run_ids: Array  # 2 * group index, plus 1 for a negative score
    codes: Array
    payload: Columns = field(default_factory=dict)

    @classmethod
    def from_scores(
        cls, keys: pa.Table, group_indices: Array, scores: Array, is_positive: Array, payload: Columns
    ) -> SortRecords:
        """Encode usable rows, given each one's index in `keys`."""
        _, codes = encode_scores(scores, is_positive)
        return cls(keys, None, 2 * group_indices + (scores < 0), codes, payload)

    @property
    def dense_context(self) -> Array:
        return np.broadcast_to(0.0, (self.keys.num_rows, len(CONTEXT_NAMES))) if self.context is None else self.context

    def drop_records(self, record_indices: Array) -> SortRecords:
        if not len(record_indices):
            return self
        keep_mask = np.ones(len(self.codes), dtype=bool)
        keep_mask[record_indices] = False
        payload = take_rows(self.payload, keep_mask)
        return replace(self, run_ids=self.run_ids[keep_mask], codes=self.codes[keep_mask], payload=payload)

    def iter_batches(self, batch_size: int) -> Iterator[SortRecords]:
        """Yield consecutive groups in batches of about `batch_size` records, which are sorted in the CPU cache."""
        group_bits = (batch_size * len(self.keys) // max(len(self.codes), 1) // 2).bit_length()
        if len(self.keys) <= 1 << group_bits:
            yield self
            return
        batch_ids = self.run_ids >> (group_bits + 1)
        batch_sizes = count_ids(batch_ids, ((len(self.keys) - 1) >> group_bits) + 1)
        codes, columns = group_by_id(batch_ids, batch_sizes, self.codes, self.payload | {_RUN_IDS: self.run_ids})
        for batch_id, (begin, end) in enumerate(itertools.pairwise(compute_offsets(batch_sizes).tolist())):
            groups = slice(batch_id << group_bits, (batch_id + 1) << group_bits)
            payload = take_rows(columns, slice(begin, end))
            run_ids = payload.pop(_RUN_IDS) - 2 * groups.start
            context = None if self.context is None else self.context[groups]
            yield SortRecords(self.keys[groups], context, run_ids, codes[begin:end], payload)


def encode_scores(scores: Array, is_positive: Array) -> tuple[Array | None, Array]:
    """Return a mask of the float64 `scores` that are below zero, or None if none is; and their codes."""
    is_below_zero = None
    codes = ~scores.view(np.uint64)
    if len(scores) and not scores.min() >= 0:  # also true if there is a NaN
        is_below_zero = scores < 0
        codes ^= (scores.view(np.int64) >> 63).view(np.uint64)
    codes <<= CLASS_BIT
    codes |= is_positive.view(np.uint8)
    return is_below_zero, codes


def encode_cuts(cuts: Array) -> Array:
    """Return, for each score in `cuts`, the last code that has this score."""
    return encode_scores(cuts, np.ones(len(cuts), dtype=bool))[1]


def decode_classes(codes: Array) -> Array:
    """Return whether each record is a positive."""
    return (codes.astype(np.uint8) & np.uint8(1)).view(bool)


def decode_scores(codes: Array, run_sizes: Array) -> Array:
    """Return the scores of `codes` that are in order of run."""
    bits = ~codes
    bits >>= CLASS_BIT
    if len(run_sizes) == 2:
        np.invert(bits[run_sizes[0] :], out=bits[run_sizes[0] :])
    elif run_sizes[1::2].any():
        np.invert(bits, out=bits, where=np.repeat(np.arange(len(run_sizes)) % 2 == 1, run_sizes))
    return bits.view(np.float64)


def encode_segments(rows: pa.Table, settings: Settings, breakdown: int) -> tuple[Array, pa.Table | None]:
    """Return each row's segment index in `breakdown`, and the segments' values; None for the total."""
    if breakdown == 0:
        return np.zeros(rows.num_rows, dtype=np.uint8), None
    return encode_rows(rows.select(get_key_names(settings, settings.breakdowns[breakdown])))


def build_sort_records(rows: pa.Table, grouping: GroupingSpec) -> SortRecords:
    """Encode prepared `rows` for every pair of model and breakdown in `grouping`."""
    settings, pairs = grouping.settings, grouping.model_breakdown_pairs
    one_vs_one_pairs = tuple(pair for pair in pairs if is_paired(settings.breakdowns[pair[1]]))
    other_pairs = tuple(pair for pair in pairs if pair not in one_vs_one_pairs)
    parts = []
    if other_pairs:
        parts += _build_records_per_pair(rows, replace(grouping, model_breakdown_pairs=other_pairs), 0)
    if one_vs_one_pairs:
        _, expanded_rows = expand_class_pairs(rows, settings)
        group_count = sum(part.keys.num_rows for part in parts)
        one_vs_one_grouping = replace(grouping, model_breakdown_pairs=one_vs_one_pairs)
        parts += _build_records_per_pair(expanded_rows, one_vs_one_grouping, group_count)
    has_context = any(part.context is not None for part in parts)
    return SortRecords(
        pa.concat_tables([part.keys for part in parts]),
        concat_arrays([part.dense_context for part in parts]) if has_context else None,
        concat_arrays([part.run_ids for part in parts]),
        concat_arrays([part.codes for part in parts]),
        {name: concat_arrays([part.payload[name] for part in parts]) for name in grouping.payload_columns},
    )


def _build_records_per_pair(rows: pa.Table, grouping: GroupingSpec, group_offset: int) -> list[SortRecords]:
    """Return the records of each pair. Their groups are numbered consecutively from `group_offset`."""
    pairs = grouping.model_breakdown_pairs
    states = rows[PreparedSchema.STATE].to_numpy()
    payload = {name: rows[name].to_numpy() for name in grouping.payload_columns}
    breakdowns, models = {breakdown for _, breakdown in pairs}, {model for model, _ in pairs}
    segments = {breakdown: encode_segments(rows, grouping.settings, breakdown) for breakdown in breakdowns}
    scores = {model: rows[PreparedSchema.get_score_name(model)].to_numpy() for model in models}
    encoded_scores = {model: encode_scores(scores[model], states == RowState.POSITIVE.value) for model in models}

    records_per_pair = []
    for model, breakdown in pairs:
        segment_indices, segment_values = segments[breakdown]
        is_below_zero, codes = encoded_scores[model]
        keys = make_keys(grouping.key_schema, model, breakdown, segment_values)
        run_ids = _compute_run_ids(segment_indices, is_below_zero, group_offset, keys.num_rows)
        dropped_rows = find_excluded_rows(states, scores[model])
        context = _build_exclusion_context(dropped_rows, segment_indices, keys.num_rows, states, payload)
        if grouping.requested_keys is not None:
            is_unrequested = find_rows(keys, grouping.requested_keys) < 0
            dropped_rows = np.union1d(dropped_rows, np.flatnonzero(is_unrequested[segment_indices]))
        records_per_pair.append(SortRecords(keys, context, run_ids, codes, payload).drop_records(dropped_rows))
        group_offset += keys.num_rows
    return records_per_pair


def _compute_run_ids(segment_indices: Array, is_below_zero: Array | None, group_offset: int, group_count: int) -> Array:
    """Return run ids in the narrowest integer type, which sorts fastest."""
    run_ids = segment_indices.astype(np.min_scalar_type(2 * (group_offset + group_count)))
    run_ids += group_offset
    run_ids *= 2
    if is_below_zero is not None:
        run_ids += is_below_zero
    return run_ids


def _build_exclusion_context(
    excluded_rows: Array, segment_indices: Array, group_count: int, states: Array, payload: Columns
) -> Array | None:
    """Return a context that holds the sums of `excluded_rows`, or None if there are none."""
    if not len(excluded_rows):
        return None
    row_counts, weights = (
        payload[name][excluded_rows] if name in payload else 1.0
        for name in (PreparedSchema.ROW_COUNT, PreparedSchema.WEIGHT)
    )
    sums = sum_excluded_rows(segment_indices[excluded_rows], group_count, states[excluded_rows], row_counts, weights)
    return np.pad(sums, ((0, 0), (0, len(SLICE_CONTEXT_NAMES))))


def sum_class_weights(is_positive: Array, weights: Array | None, offsets: Array) -> Array:
    """Return the weight of the positives and of the negatives in each slice, with shape (slices, 2)."""
    slice_weights = np.zeros((len(offsets) - 1, 2))
    for slice_index, (begin, end) in enumerate(itertools.pairwise(offsets.tolist())):
        positive_mask = is_positive[begin:end]
        if weights is None:
            positive_count = np.count_nonzero(positive_mask)
            slice_weights[slice_index] = positive_count, end - begin - positive_count
        else:
            positive_weights = weights[begin:end] * positive_mask
            slice_weights[slice_index] = positive_weights.sum(), (weights[begin:end] - positive_weights).sum()
    return slice_weights


def build_slice_context(slice_weights: Array, group_context: Array | None) -> Array:
    """Return the `CONTEXT_NAMES` of each slice. The first slice gets the group's excluded rows."""
    slice_count = len(slice_weights)
    excluded_sums = np.zeros((slice_count, len(EXCLUSION_COLUMNS)))
    if group_context is not None:
        excluded_sums[0] = group_context[0, : len(EXCLUSION_COLUMNS)]
    cumulative_weights = np.cumsum(np.vstack([np.zeros(2), slice_weights]), axis=0)
    total_weights = np.tile(cumulative_weights[-1], (slice_count, 1))
    return np.hstack([excluded_sums, cumulative_weights[:-1], slice_weights, total_weights])


def has_long_runs(run_sizes: Array) -> bool:
    """Return whether a Python loop over the runs costs less than one sort by run and code."""
    return bool(np.count_nonzero(run_sizes) * 400 <= run_sizes.sum())


@dataclass(frozen=True)
class SortedRecords:
    """Records in order of group and then of descending score. A group here may be a slice of a split group."""

    keys: pa.Table  # a row per group
    slice_ids: Array  # per group; see `RecordBlock`
    context: Columns  # per group; see `CONTEXT_NAMES`
    run_sizes: Array  # two per group
    codes: Array
    payload: Columns

    @classmethod
    def from_records(cls, records: SortRecords, slice_ids: Array | None = None) -> SortedRecords:
        keys, run_ids, codes, payload = records.keys, records.run_ids, records.codes, records.payload
        run_sizes = count_ids(run_ids, 2 * keys.num_rows)
        if slice_ids is None:
            slice_ids = np.full(keys.num_rows, UNSPLIT)
        if has_long_runs(run_sizes):
            codes, payload = group_by_id(run_ids, run_sizes, codes, payload)
            return cls.from_runs(keys, slice_ids, records.dense_context, run_sizes, codes, payload)
        order = compute_sort_order(codes, run_ids, 2 * keys.num_rows)
        context = _unpack_context(records.dense_context)
        return cls(keys, slice_ids, context, run_sizes, codes.take(order), take_rows(payload, order))

    @classmethod
    def from_runs(
        cls, keys: pa.Table, slice_ids: Array, context: Array, run_sizes: Array, codes: Array, payload: Columns
    ) -> SortedRecords:
        """Sort `codes` and `payload`, in which each run is already contiguous, in place."""
        for begin, end in itertools.pairwise(compute_offsets(run_sizes[run_sizes > 0]).tolist()):
            sort_range(codes, payload, begin, end)
        return cls(keys, slice_ids, _unpack_context(context), run_sizes, codes, payload)

    def take_groups(self, group_indices: Array) -> SortedRecords:
        """Select the groups at the distinct, ascending `group_indices`. A single group is a view, not a copy."""
        if len(group_indices) == self.keys.num_rows:
            return self
        offsets = compute_offsets(self.run_sizes)[::2]
        record_indices = (
            slice(*offsets[group_indices[0] : group_indices[0] + 2])
            if len(group_indices) == 1
            else get_element_indices(offsets, group_indices)[0]
        )
        return SortedRecords(
            self.keys.take(group_indices),
            self.slice_ids[group_indices],
            take_rows(self.context, group_indices),
            self.run_sizes.reshape(-1, 2)[group_indices].ravel(),
            self.codes[record_indices],
            take_rows(self.payload, record_indices),
        )

    def iter_blocks(self, block_size: int) -> Iterator[SortedRecords]:
        """Yield a single group as slices of about `block_size` records, each with scores of one sign.

        No tie spans two slices.
        """
        block_offsets = []
        for offset, codes in zip((0, self.run_sizes[0]), np.split(self.codes, self.run_sizes[:1]), strict=True):
            block_offsets += (offset + np.searchsorted(codes, codes[::block_size] & ~CLASS_BIT)).tolist()
        offsets = np.unique([*block_offsets, len(self.codes)])
        class_weights = sum_class_weights(self.is_positive, self.payload.get(PreparedSchema.WEIGHT), offsets)
        contexts = _unpack_context(build_slice_context(class_weights, None))
        if self.slice_ids[0] != UNSPLIT:
            contexts |= {name: contexts[name] + self.context[name] for name in ("pos_above", "neg_above")}
            contexts |= {name: self.context[name].repeat(len(class_weights)) for name in ("pos_total", "neg_total")}
        for index, (begin, end) in enumerate(itertools.pairwise(offsets.tolist())):
            run_sizes = np.array([end - begin, 0] if begin < self.run_sizes[0] else [0, end - begin])
            context, payload = take_rows(contexts, slice(index, index + 1)), take_rows(self.payload, slice(begin, end))
            yield SortedRecords(self.keys, np.zeros(1), context, run_sizes, self.codes[begin:end], payload)

    @property
    def excluded_sums(self) -> Columns:
        """The `EXCLUSION_COLUMNS` of each group."""
        return {name: self.context[name] for name in EXCLUSION_COLUMNS}

    @lazy_array
    def group_sizes(self) -> Array:
        """The record count of each group."""
        return self.run_sizes[0::2] + self.run_sizes[1::2]

    @lazy_array
    def nonempty_groups(self) -> Array:
        """The indices of the groups that have records."""
        return np.flatnonzero(self.group_sizes)

    @lazy_array
    def starts(self) -> Array:
        """The record offsets of `nonempty_groups`, followed by the record count."""
        return compute_offsets(self.group_sizes[self.nonempty_groups])

    @lazy_array
    def is_positive(self) -> Array:
        return decode_classes(self.codes)

    @lazy_array
    def scores(self) -> Array:
        return decode_scores(self.codes, self.run_sizes)


def _unpack_context(context: Array) -> Columns:
    return dict(zip(CONTEXT_NAMES, context.T, strict=True))
