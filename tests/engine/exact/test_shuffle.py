"""Properties of the exact path's partition plans and shuffle, without Spark."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_eval.core.bins import Resolution
from spark_eval.engine.exact.partitioner import build_score_sample, plan_partitions
from spark_eval.engine.exact.records import build_sort_records
from spark_eval.engine.exact.scan import merge_group_slices, summarize_partition
from spark_eval.engine.exact.shuffle import merge_blocks, partition_records
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics import confusion, discrimination
from tests.support.kernels import GROUPING, generate_weighted_rows, to_prepared_table
from tests.support.oracles import assert_counts_match_thresholds, compute_sklearn_metrics


def partition_frame(frame, plan):
    return list(partition_records(build_sort_records(to_prepared_table(frame), GROUPING), GROUPING, plan))


@given(generate_weighted_rows(), generate_weighted_rows(), st.integers(1, 4), st.integers(2, 12))
def test_shuffle_any_plan_and_chunking_gives_exact_metrics(frame, unrelated_sample, chunk_count, partition_size):
    sample = build_score_sample(to_prepared_table(unrelated_sample), 1.0, GROUPING)
    plan = plan_partitions(sample, Tuning(partition_records=partition_size))
    blocks_by_partition = defaultdict(list)
    for chunk_index in range(min(chunk_count, len(frame))):
        for partition_id, block in partition_frame(frame[chunk_index::chunk_count], plan):
            blocks_by_partition[partition_id].append(block)
    summaries = []
    for partition_id in range(plan.total_partition_count):
        if (records := merge_blocks(blocks_by_partition[partition_id])) is not None:
            summaries += summarize_partition(records, GROUPING, Resolution(1e-9, 1e-9), max_bins=1e9, tuning=Tuning())
    aggregates = merge_group_slices(summaries, GROUPING)

    actual = discrimination.compute_discrimination_metrics(aggregates.sums)
    expected = compute_sklearn_metrics(frame.y, frame.s, frame.w)
    for name in ("auc", "ks", "average_precision"):
        assert (actual[name][0], actual[f"{name}_error_bound"][0]) == pytest.approx((expected[name], 0), abs=1e-12)
    assert aggregates.sums["rows"][0] == len(frame)
    assert_counts_match_thresholds(pd.DataFrame(confusion.compute_curve(aggregates.bins, 100)), frame, weight="w")


@pytest.mark.parametrize("collapses_ties", [True, False])
def test_partition_plan_ties_and_skew_give_balanced_deterministic_partitions(collapses_ties):
    generator = np.random.default_rng(0)
    scores = np.where(generator.random(100_000) < 0.7, 0.5, generator.lognormal(0, 9, 100_000))
    frame = pd.DataFrame({"s": scores, "y": 1, "w": generator.uniform(1, 2, 100_000)})
    sample = build_score_sample(to_prepared_table(frame[::20]), 20.0, GROUPING)
    plan = plan_partitions(sample, Tuning(partition_records=5000), collapses_ties=collapses_ties)

    def group_weights_by_partition(rows):
        weights_by_partition = defaultdict(list)
        for partition_id, block in partition_frame(rows, plan):
            weights_by_partition[partition_id] += block["payload"]["w"].round(6).tolist()
        return {partition_id: sorted(weights) for partition_id, weights in weights_by_partition.items()}

    expected = group_weights_by_partition(frame)
    assert max(map(len, expected.values())) <= 2 * 5000
    # A retried task may read its rows in another order, and must send each to the same partition.
    assert group_weights_by_partition(frame.sample(frac=1, random_state=1)) == expected
