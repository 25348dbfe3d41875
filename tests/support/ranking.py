"""Ranked lists, and reference implementations of their metrics."""

import numpy as np
import pandas as pd

RANKING_METRIC_NAMES = ["ndcg", "map", "mrr", "precision", "recall", "hit_rate"]


def compute_list_metrics(grades, k):
    grades = np.asarray(grades, dtype=float)
    hit_ranks, relevant_count = np.flatnonzero(grades[:k] > 0) + 1, np.sum(grades > 0)
    dcg, ideal = (sum(gains[:k] / np.log2(np.arange(len(gains[:k])) + 2)) for gains in (grades, np.sort(grades)[::-1]))
    precisions = sum(np.arange(1, len(hit_ranks) + 1) / hit_ranks)
    reciprocal_rank = 1 / hit_ranks[0] if len(hit_ranks) else 0
    return [
        dcg / ideal,
        precisions / min(relevant_count, k),
        reciprocal_rank,
        len(hit_ranks) / k,
        len(hit_ranks) / relevant_count,
        reciprocal_rank > 0,
    ]


def generate_ranked_lists(list_count, list_length, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"query": np.repeat(np.arange(list_count), list_length), "s": random.normal(size=list_count * list_length)}
    )
    frame["y"] = np.clip(np.rint(frame.s + random.normal(size=len(frame)) - 0.5), 0, 3).astype(int)
    frame["new"] = frame.s + 0.3 * frame.y + random.normal(0, 0.3, len(frame))
    return frame.assign(market=np.where(frame["query"] % 3, "DE", "FR"), w=1 + frame["query"] % 4)


def compute_mean_metrics(frame, k):
    """The oracle for lists with no ties, in which a row with no finite score was not retrieved."""
    list_metrics = []
    for _, rows in frame.groupby("query"):
        is_retrieved = np.isfinite(rows.s)
        retrieved_grades = rows[is_retrieved].sort_values("s", ascending=False).y
        if (rows.y > 0).any():
            list_metrics.append(compute_list_metrics([*retrieved_grades, *[0] * k, *rows.y[~is_retrieved]], k))
    return list(np.mean(list_metrics, axis=0))
