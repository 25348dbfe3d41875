"""The ranking metrics at k and their formulas. Tied scores give the expected value over all their orders.

A group is one list, and a bin one distinct score in it. The positives are the relevant rows, and their amount the gain.
Rows with the score −inf were not retrieved, and are never hits.
"""

from collections.abc import Sequence

import numpy as np

from spark_eval.core.arrays import (
    Array,
    Columns,
    accumulate_per_group,
    compute_offsets,
    compute_ratio,
    compute_stable_order,
)
from spark_eval.core.bins import Bins
from spark_eval.metrics.metric_spec import Metric

METRICS = {
    name: Metric(title, direction="higher", description=description)
    for name, (title, description) in {
        "ndcg": ("NDCG", "The relevance in the top k, counting less further down, as a share of the best possible."),
        "map": ("MAP", "The mean precision at the relevant rows in the top k."),
        "mrr": ("MRR", "The reciprocal rank of the first relevant row, or 0 if the top k has none."),
        "precision": ("Precision", "The share of the top k that is relevant."),
        "recall": ("Recall", "The share of the relevant rows that is in the top k."),
        "hit_rate": ("Hit rate", "The share of the lists that have a relevant row in their top k."),
    }.items()
}
# Each has the shape (groups, len(ks)), and is additive over the slices of a list.
SUMS_AT_K = ("dcg", "hits", "precisions", "reciprocal_rank", "any_hit")


def _compute_discounts(ranks: Array) -> Array:
    return 1 / np.log2(ranks + 1.0)


def _sum_by_group(group_indices: Array, values: Array, group_count: int) -> Array:
    return np.column_stack([np.bincount(group_indices, column, group_count) for column in values.T]).astype(float)


def compute_sums_at_k(bins: Bins, ks: Sequence[int]) -> Columns:
    """Compute `SUMS_AT_K` for each group of `bins`, which have one bin per distinct score."""
    bin_sizes = bins.pos + bins.neg
    bin_indices = np.flatnonzero((bins.pos > 0) & (bins.hi > -np.inf) & (bins.tp + bins.fp - bin_sizes < max(ks)))
    group_indices = bins.group_indices[bin_indices]
    tie_size, relevant = bin_sizes[bin_indices, None], bins.pos[bin_indices, None]
    rows_before = bins.tp[bin_indices, None] + bins.fp[bin_indices, None] - tie_size
    hits_before = bins.tp[bin_indices, None] - relevant
    top_k_count = np.clip(np.array(ks) - rows_before, 0, tie_size)  # the ranks of each tie that lie in the top k
    begin, end = rows_before.astype(np.intp), (rows_before + top_k_count).astype(np.intp)
    ranks = np.arange(1, end.max(initial=0) + 1)
    discounts, reciprocals = (np.append(0, np.cumsum(values)) for values in (_compute_discounts(ranks), 1 / ranks))
    # Given a relevant row at one rank of a tie, each earlier rank of the tie is relevant with this probability.
    other_hit_probability = (relevant - 1) / np.maximum(tie_size - 1, 1)
    # The expected number of hits up to rank r is then `hit_intercept + other_hit_probability * r`.
    hit_intercept = hits_before + 1 - other_hit_probability * (rows_before + 1)
    precisions = hit_intercept * (reciprocals[end] - reciprocals[begin]) + other_hit_probability * top_k_count
    terms = {
        "dcg": bins.amount[bin_indices, None] / tie_size * (discounts[end] - discounts[begin]),
        "hits": relevant / tie_size * top_k_count,
        "precisions": relevant / tie_size * precisions,
    }
    first_hit_bins = np.flatnonzero(hits_before[:, 0] == 0)
    tie_indices, first_hit_ranks, probability = _compute_first_hit_distribution(
        rows_before[first_hit_bins, 0], tie_size[first_hit_bins, 0], relevant[first_hit_bins, 0], max(ks)
    )
    probabilities = probability[:, None] * (first_hit_ranks[:, None] <= np.array(ks))
    first_hit_terms = {"reciprocal_rank": probabilities / first_hit_ranks[:, None], "any_hit": probabilities}
    first_hit_groups = group_indices[first_hit_bins][tie_indices]
    sums = {name: _sum_by_group(group_indices, values, len(bins)) for name, values in terms.items()}
    return sums | {name: _sum_by_group(first_hit_groups, values, len(bins)) for name, values in first_hit_terms.items()}


def _compute_first_hit_distribution(
    rows_before: Array, tie_size: Array, relevant: Array, max_k: int
) -> tuple[Array, Array, Array]:
    """Return the tie index, rank and probability of each possible first hit, for the ties that contain a first hit."""
    counts = np.minimum(tie_size - relevant + 1, max_k - rows_before).astype(np.intp)
    starts, tie_indices = compute_offsets(counts), np.repeat(np.arange(len(counts)), counts)
    offset = np.arange(len(tie_indices)) - starts[tie_indices]
    remaining_count = tie_size[tie_indices] - offset
    negative_log_miss = np.where(offset > 0, -np.log1p(-relevant[tie_indices] / (remaining_count + 1)), 0.0)
    probability = np.exp(-accumulate_per_group(negative_log_miss, starts)) * relevant[tie_indices] / remaining_count
    return tie_indices, rows_before[tie_indices] + offset + 1, probability


def select_top_gains(group_indices: Array, gain: Array, group_count: int, max_k: int) -> tuple[Array, Array, Array]:
    """Return the group index, the 1-based rank and the value of the `max_k` highest gains of each group."""
    order = np.argsort(-gain)
    order = order[compute_stable_order(group_indices[order], group_count)]
    group_starts = compute_offsets(np.bincount(group_indices, minlength=group_count))
    ranks = np.arange(1, len(order) + 1) - group_starts[group_indices[order]]
    order = order[ranks <= max_k]
    return group_indices[order], ranks[ranks <= max_k], gain[order]


def compute_ideal_dcg(group_indices: Array, ranks: Array, gain: Array, group_count: int, ks: Sequence[int]) -> Array:
    """Compute the DCG of the ideal order, of shape (`group_count`, `len(ks)`), from `select_top_gains`."""
    discounted_gain = gain * _compute_discounts(ranks)
    return _sum_by_group(group_indices, discounted_gain[:, None] * (ranks[:, None] <= np.array(ks)), group_count)


def compute_list_metrics(sums: Columns, ks: Sequence[int]) -> Columns:
    """Compute `METRICS` for each list and k, from `SUMS_AT_K`, `ideal_dcg` and the count `positives`."""
    relevant = sums["positives"][:, None]
    metrics = {
        "ndcg": compute_ratio(sums["dcg"], sums["ideal_dcg"]),
        "map": compute_ratio(sums["precisions"], np.minimum(relevant, ks)),
        "mrr": sums["reciprocal_rank"],
        "precision": sums["hits"] / np.array(ks),
        "recall": compute_ratio(sums["hits"], relevant),
        "hit_rate": sums["any_hit"],
    }
    return {name: np.minimum(values, 1) for name, values in metrics.items()}
