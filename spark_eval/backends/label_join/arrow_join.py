"""The label join on in-memory Arrow tables.

The labels are sorted by key and day, so the eligible labels of a prediction are one contiguous range. No (prediction,
label) pair is materialized, so memory is linear in the inputs however often a key repeats.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.backends.label_join import join_keys, join_spec
from spark_eval.backends.label_join.join_spec import JoinRule, JoinStatistics, LabelJoin, LabelSpec
from spark_eval.backends.partitioned_table import get_nested_column
from spark_eval.core import column_lookup, column_types, time_parsing
from spark_eval.core.arrays import Array, compute_offsets, compute_stable_order
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import encode_column, encode_rows
from spark_eval.engine.prepare import casts


@dataclass(frozen=True)
class _LabelRanges:
    """The eligible label rows of each prediction: those of prediction `i` are `order[starts[i] : ends[i]]`."""

    order: Array
    starts: Array
    ends: Array


def join_labels(
    predictions: pa.Table, labels: pa.Table, rule: JoinRule, label_spec: LabelSpec, undated_counts: tuple[int, int]
) -> LabelJoin:
    """Left-join the mature `predictions` with at most one row of `labels` each, according to `rule`.

    `undated_counts` is passed on to `join_spec.summarize_join`.
    """
    prediction_keys, label_keys, key_count = _encode_keys(predictions, labels, rule.keys)
    label = pa.array(np.ones(len(labels), bool))
    if not rule.match_is_positive:
        label = _get_column(labels, label_spec.label, "label")
    has_prediction = _mark_indices(prediction_keys, key_count)[label_keys]
    scored_days, is_mature = np.zeros(len(predictions), np.int64), np.ones(len(predictions), bool)
    if rule.scored_at:
        scored_days = _read_micros(predictions, "scored_at", rule.scored_at, rule.zone) // time_parsing.DAY_MICROS
        is_mature = rule.is_mature(scored_days)
    label_days, is_known = None, has_prediction
    if rule.labelled_at:
        label_micros = _read_micros(labels, "labelled_at", rule.labelled_at, rule.zone, has_prediction)
        label_days = label_micros // time_parsing.DAY_MICROS
        is_known = has_prediction & (label_days <= rule.as_of_day)

    mature_keys = prediction_keys[is_mature]
    is_candidate = is_known & _mark_indices(mature_keys, key_count)[label_keys]
    if label_days is None:
        ranges = _find_key_ranges(mature_keys, label_keys, is_candidate, key_count)
    else:
        window = rule.get_label_window(scored_days[is_mature])
        ranges = _find_window_ranges(mature_keys, window, label_keys, label_days, is_candidate, key_count)
    label_counts = ranges.ends - ranges.starts
    is_matched, is_ambiguous = label_counts > 0, label_counts > 1
    if rule.rejects_duplicates and is_ambiguous.any():
        index = int(is_ambiguous.argmax())
        row_index = int(np.flatnonzero(is_mature)[index])
        key_values = {name: _get_column(predictions, name, "key")[row_index].as_py() for name in rule.keys}
        raise join_spec.make_duplicates_error(key_values, int(label_counts[index]))

    selected_rows = np.append(ranges.order, 0)[ranges.starts]  # the padding is for empty ranges at the end
    if is_ambiguous.any():
        preferred_order = _sort_by_preference(labels, label, ranges.order, rule, label_spec)
        ambiguous_ranges = replace(ranges, starts=ranges.starts[is_ambiguous], ends=ranges.ends[is_ambiguous])
        selected_rows[is_ambiguous] = _choose_labels(ambiguous_ranges, preferred_order)
    statistics = JoinStatistics(
        mature_count=len(mature_keys),
        immature_count=len(predictions) - len(mature_keys),
        matched_count=int(is_matched.sum()),
        ambiguous_count=int(is_ambiguous.sum()),
        label_count=len(labels),
        labels_with_prediction=int(has_prediction.sum()),
        labels_known=int(is_known.sum()),
        labels_with_mature_prediction=len(ranges.order),
        labels_in_window=_count_covered_labels(ranges),
        labels_used=int(_mark_indices(selected_rows[is_matched], len(labels)).sum()),
    )
    join_result = join_spec.summarize_join(statistics, rule, undated_counts)

    joined_label = label.take(pa.array(selected_rows, mask=~is_matched))
    if rule.no_match == "negative":
        negative_label = not rule.match_is_positive and join_spec.get_unmatched_label(
            label_spec, pa.types.is_string(label.type), lambda: label.unique().to_pylist()
        )
        joined_label = pc.if_else(is_matched, joined_label, pa.scalar(negative_label).cast(label.type))
    label_field = pa.field(label_spec.label, label.type, metadata=join_spec.make_label_metadata(join_result))
    replaced_names = [
        name
        for name in predictions.column_names
        if column_lookup.casefold_name(name) == column_lookup.casefold_name(label_spec.label)
    ]
    mature_rows = predictions if is_mature.all() else predictions.filter(is_mature)
    return replace(join_result, df=mature_rows.drop_columns(replaced_names).append_column(label_field, joined_label))


def _get_column(rows: pa.Table, name: str, role: str) -> pa.Array:
    """Return the column `name` in its normalized type. `role` ("key", "label" or "date") is for error messages."""
    column = get_nested_column(rows, column_lookup.require_column(rows.schema, name, role)[0])
    if pa.types.is_nested(column.type):
        remedy = 'Pass its fields, or use engine="spark".' if role == "key" else "Pass one of its fields."
        raise SparkEvalError(
            f'{role.capitalize()} column "{name}": expected a scalar type, got {column.type}. {remedy}'
        )
    return casts.cast_column(column, casts.normalize_type(column.type))


def _mark_indices(indices: Array, size: int) -> Array:
    """Return a boolean mask of length `size` that is true at `indices`."""
    mask = np.zeros(size, bool)
    mask[indices] = True
    return mask


def _read_micros(rows: pa.Table, parameter_name: str, name: str, zone: str, is_required: Array | bool = True) -> Array:
    """Return each row's wall-clock time in `zone` as microseconds. Raise if a row in `is_required` has no time."""
    column = _get_column(rows, name, "date")
    micros = time_parsing.parse_times(column, zone).cast(pa.int64())
    is_undated = micros.is_null().to_numpy(zero_copy_only=False) & is_required
    if is_undated.any():
        example = column[int(is_undated.argmax())].as_py()
        raise join_spec.make_undated_error(parameter_name, name, int(is_undated.sum()), example)
    return micros.fill_null(0).to_numpy()


def _encode_keys(predictions: pa.Table, labels: pa.Table, key_names: list[str]) -> tuple[Array, Array, int]:
    """Return both tables' key codes and the code count. Missing keys get one code per table, so they never match."""
    key_columns = {name: pa.concat_arrays(_normalize_key(predictions, labels, name)) for name in key_names}
    codes, distinct_keys = encode_rows(pa.table(key_columns))
    prediction_codes, label_codes = codes[: len(predictions)], codes[len(predictions) :]
    if any(column.null_count for column in key_columns.values()):
        is_missing = np.any([column.is_null().to_numpy(zero_copy_only=False) for column in key_columns.values()], 0)
        prediction_codes = np.where(is_missing[: len(predictions)], len(distinct_keys), prediction_codes)
        label_codes = np.where(is_missing[len(predictions) :], len(distinct_keys) + 1, label_codes)
    return prediction_codes, label_codes, len(distinct_keys) + 2


def _normalize_key(predictions: pa.Table, labels: pa.Table, name: str) -> list[pa.Array]:
    key_columns = [_get_column(table, name, "key") for table in (predictions, labels)]
    key_pair = join_keys.KeyPair(
        name,
        key_columns,
        [column.type for column in key_columns],
        lambda: key_columns[1].drop_null()[: join_keys.SAMPLED_KEY_COUNT].to_pylist(),
        lambda: column_types.infer_categories(key_columns[1]),
    )
    return _cast_to_common_type(join_keys.normalize_key_pair(key_pair, time_parsing.ARROW_TIMES))


def _cast_to_common_type(key_columns: list[pa.Array]) -> list[pa.Array]:
    """Cast normalized keys, of which only numbers can differ in type, to one type.

    Rounding to float64 creates no false match, because an integer that it rounds is too long to match a float key.
    """
    data_types = {column.type for column in key_columns}
    if len(data_types) == 1:
        return key_columns
    if pa.float64() in data_types:
        # Arrow's direct cast from a decimal does not round to the nearest double.
        key_columns = [
            column.cast(pa.string()) if pa.types.is_decimal(column.type) else column for column in key_columns
        ]
        return [column.cast(pa.float64(), safe=False) for column in key_columns]
    common_type = pa.decimal256(76, 38) if any(map(pa.types.is_decimal, data_types)) else pa.int64()
    return [column.cast(common_type) for column in key_columns]


def _find_key_ranges(prediction_keys: Array, label_keys: Array, is_candidate: Array, key_count: int) -> _LabelRanges:
    """Return, for each prediction, the range of the labels in `is_candidate` that have its key."""
    candidate_rows, candidate_keys = np.flatnonzero(is_candidate), label_keys[is_candidate]
    key_starts = compute_offsets(np.bincount(candidate_keys, minlength=key_count))
    order = candidate_rows[compute_stable_order(candidate_keys, key_count)]
    return _LabelRanges(order, key_starts[prediction_keys], key_starts[prediction_keys + 1])


def _find_window_ranges(
    prediction_keys: Array,
    window: tuple[Array | int, Array | int],
    label_keys: Array,
    label_days: Array,
    is_candidate: Array,
    key_count: int,
) -> _LabelRanges:
    """Narrow each key's range to the labels from the first to the last day of `window`."""
    ranges = _find_key_ranges(prediction_keys, label_keys, is_candidate, key_count)
    if not len(ranges.order):
        return ranges
    # One integer orders the labels by key and day. Offsets 0 and day_count - 1 lie outside all labels' days.
    days = label_days[ranges.order]
    day_origin, day_count = days.min() - 1, days.max() - days.min() + 3
    sort_keys = label_keys[ranges.order] * day_count + (days - day_origin)
    day_order = np.argsort(sort_keys, kind="stable")
    sort_keys = sort_keys[day_order]
    first_keys, last_keys = (
        prediction_keys * day_count + np.clip(day - day_origin, 0, day_count - 1) for day in window
    )
    # A key with one label needs no binary search.
    single_label_keys, range_sizes = np.append(sort_keys, 0)[ranges.starts], ranges.ends - ranges.starts
    starts = ranges.starts + ((range_sizes == 1) & (single_label_keys < first_keys))
    ends = ranges.ends - ((range_sizes == 1) & (single_label_keys > last_keys))
    starts[range_sizes > 1] = np.searchsorted(sort_keys, first_keys[range_sizes > 1], "left")
    ends[range_sizes > 1] = np.searchsorted(sort_keys, last_keys[range_sizes > 1], "right")
    return _LabelRanges(ranges.order[day_order], starts, ends)


def _sort_by_preference(
    labels: pa.Table, label: pa.Array, row_indices: Array, rule: JoinRule, label_spec: LabelSpec
) -> Array:
    """Return the indices that sort `row_indices` so that the preferred row among duplicates comes last.

    The sort keys are the time (if `rule.orders_labels`), `LabelSpec.get_rank`, the value, and the input order.
    """
    codes, distinct_labels = encode_column(label)
    label_ranks = np.array([label_spec.get_rank(value) for value in distinct_labels.to_pylist()], np.int64)
    value_ranks = pc.if_else(distinct_labels.is_null(), 0, pc.rank(distinct_labels).cast(pa.int64())).to_numpy()
    sort_keys = [(label_ranks * (len(distinct_labels) + 1) + value_ranks)[codes[row_indices]]]
    if rule.orders_labels and rule.labelled_at:
        micros = _read_micros(labels, "labelled_at", rule.labelled_at, "UTC", is_required=False)[row_indices]
        sort_keys.append(-micros if rule.duplicates == "earliest" else micros)
    return np.lexsort(sort_keys)


def _choose_labels(ranges: _LabelRanges, preferred_order: Array) -> Array:
    """Return the index of the preferred label row of each range. Equal ranges are reduced once, in ascending order."""
    preferences = np.zeros(len(preferred_order) + 1, np.int64)
    preferences[preferred_order] = np.arange(len(preferred_order))
    distinct_ranges, range_indices = np.unique(ranges.starts * len(preferences) + ranges.ends, return_inverse=True)
    bounds = np.column_stack(np.divmod(distinct_ranges, len(preferences))).ravel()
    best_preferences = np.maximum.reduceat(preferences, bounds)[::2]
    return ranges.order[preferred_order[best_preferences]][range_indices]


def _count_covered_labels(ranges: _LabelRanges) -> int:
    """Return the size of the union of the ranges."""
    start_counts = np.bincount(ranges.starts, minlength=len(ranges.order) + 1)
    end_counts = np.bincount(ranges.ends, minlength=len(ranges.order) + 1)
    return int(np.count_nonzero(np.cumsum(start_counts - end_counts)))
