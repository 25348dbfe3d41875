"""The sums of each ranked list, computed from its sorted records for `map_groups`."""

from dataclasses import replace

import numpy as np

from spark_eval.core.arrays import (
    Columns,
    compute_offsets,
    concat_ranges,
    repeat_per_group,
    search_per_group,
    sum_per_group,
    take_rows,
)
from spark_eval.engine.exact.group_statistics import build_bins
from spark_eval.engine.exact.records import UNSPLIT, GroupingSpec, SortedRecords
from spark_eval.tasks.ranking.ranking_metrics import SUMS_AT_K, compute_ideal_dcg, compute_sums_at_k, select_top_gains
from spark_eval.tasks.ranking.schema import RankingSchema
from spark_eval.tasks.ranking.settings import RankingSettings

_SCALAR_SUMS = ("rows", "positives", "rows_unretrieved", "weight", "weighted_rows")


def compute_list_sums(records: SortedRecords, grouping: GroupingSpec) -> Columns:
    """Return the sums of each non-empty list, or slice of a list, in `records`.

    One slice does not determine its list's ideal order. Its `ideal_dcg` is therefore 0, and its `top_gains` is a tuple
    of its highest gains. Adding the sums of the slices concatenates those tuples, for `add_sliced_ideal_dcg`.
    """
    ks = RankingSettings.require_instance(grouping.settings).k
    payload, starts, list_count = records.payload, records.starts, len(records.nonempty_groups)
    slice_gains = np.empty(list_count, dtype=object)
    slice_gains.fill(())
    if not list_count:
        empty_sums = dict.fromkeys(_SCALAR_SUMS, np.zeros(0)) | {"top_gains": slice_gains}
        return empty_sums | dict.fromkeys((*SUMS_AT_K, "ideal_dcg"), np.zeros((0, len(ks))))

    relevant_indices = np.flatnonzero(records.is_positive)
    list_indices = np.searchsorted(starts, relevant_indices, "right") - 1
    if RankingSchema.ROW_COUNT in payload:
        # These are collapsed ties. A record of several rows has the mean of gains that are too low for the ideal top k.
        relevant_counts = payload[RankingSchema.ROW_COUNT][relevant_indices]
        gains = payload["amount"][relevant_indices] / relevant_counts
    else:
        relevant_counts, gains = None, payload[RankingSchema.AMOUNT][relevant_indices]
    is_unretrieved = records.scores[relevant_indices] == -np.inf
    multiplicity = payload[RankingSchema.MULTIPLICITY]
    unretrieved_multiplicity = multiplicity[relevant_indices[is_unretrieved]]
    row_counts = sum_per_group(multiplicity, starts)
    sums = {
        "rows": row_counts,
        "positives": np.bincount(list_indices, relevant_counts, list_count).astype(float),
        "rows_unretrieved": np.bincount(list_indices[is_unretrieved], unretrieved_multiplicity, list_count).astype(
            float
        ),
        "weight": row_counts,
        "weighted_rows": row_counts,
    }
    if RankingSchema.LIST_WEIGHT in payload:
        sums["weight"] = sum_per_group(payload[RankingSchema.LIST_WEIGHT], starts)
        sums["weighted_rows"] = row_counts - sum_per_group(payload[RankingSchema.WEIGHTLESS_COUNT], starts)

    top_list_indices, ranks, top_gains = select_top_gains(list_indices, gains, list_count, max(ks))
    is_unsliced = records.slice_ids[records.nonempty_groups] == UNSPLIT
    for list_index in np.flatnonzero(~is_unsliced):
        slice_gains[list_index] = tuple(top_gains[top_list_indices == list_index].tolist())
    sums["ideal_dcg"] = compute_ideal_dcg(top_list_indices, ranks, top_gains, list_count, ks) * is_unsliced[:, None]
    sums["top_gains"] = slice_gains
    top_bins, _ = build_bins(_take_top_records(records, max(ks)), grouping)
    return compute_sums_at_k(top_bins, ks) | sums


def add_sliced_ideal_dcg(sums: Columns, ks: tuple[int, ...]) -> Columns:
    """Return the `sums` of complete lists, with the `ideal_dcg` of the sliced ones computed from their `top_gains`."""
    sliced_indices = np.flatnonzero(sums["top_gains"])
    if not len(sliced_indices):
        return sums
    gains, list_count = sums["top_gains"][sliced_indices], len(sums["rows"])
    list_indices = repeat_per_group(sliced_indices, compute_offsets(np.array(list(map(len, gains)))))
    top_gains = select_top_gains(list_indices, np.concatenate(gains), list_count, max(ks))
    return sums | {"ideal_dcg": sums["ideal_dcg"] + compute_ideal_dcg(*top_gains, list_count, ks)}


def _take_top_records(records: SortedRecords, max_k: int) -> SortedRecords:
    """Return the first `max_k` records of each list, and those that tie with the last of them."""
    starts, scores, list_indices = records.starts, records.scores, records.nonempty_groups
    cutoff_scores = scores[np.minimum(starts[:-1] + max_k, starts[1:]) - 1, None]
    ends = search_per_group(starts, 1, lambda record_indices: scores[record_indices] >= cutoff_scores)[:, 0]
    counts = ends - starts[:-1]
    run_sizes = records.run_sizes.reshape(-1, 2).copy()
    run_sizes[list_indices, 0] = np.minimum(run_sizes[list_indices, 0], counts)
    run_sizes[list_indices, 1] = counts - run_sizes[list_indices, 0]
    record_indices = concat_ranges(starts[:-1], counts)
    payload = take_rows(records.payload, record_indices)
    return replace(records, run_sizes=run_sizes.ravel(), codes=records.codes[record_indices], payload=payload)
