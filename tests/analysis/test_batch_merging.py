"""Merging micro-batches keeps every row and the error bound."""

import functools

import pandas as pd
import pytest

from spark_eval import SparkEvalError, SparkEvalWarning, evaluate
from spark_eval.analysis.batch_merging import merge_batch
from tests.support.datasets import generate_predictions
from tests.support.oracles import compute_sklearn_metrics


def test_merge_batch_binned_batches_with_other_segments_keep_bound(force_distributed):
    batches = [generate_predictions(3000, seed) for seed in range(3)]
    batches[1] = batches[1][batches[1].country != batches[1].country[0]]
    evaluations = [evaluate(rows, "y", "s", by="country", tolerance=0.01).evaluation for rows in batches]
    assert evaluations[-1].bins.has_multiple_scores.any()
    merged, all_rows = functools.reduce(merge_batch, evaluations), pd.concat(batches)
    for group_index, segment in enumerate(merged.groups["segment"].to_pylist()):
        rows = all_rows if segment == "all" else all_rows[all_rows.country == segment.removeprefix("country=")]
        auc_error = abs(merged.metrics["auc"][group_index] - compute_sklearn_metrics(rows.y, rows.s)["auc"])
        assert merged.metrics["rows"][group_index] == len(rows)
        assert auc_error - 1e-12 <= merged.metrics["auc_error_bound"][group_index] <= 0.01


def test_merge_batch_unlabelled_rows_stay_in_all_scores():
    with pytest.warns(SparkEvalWarning, match="no label"):
        accumulated = evaluate(pd.DataFrame({"y": [0, 1, None], "s": [1, 3, 2]}), "y", "s").evaluation
    merged = merge_batch(accumulated, evaluate(pd.DataFrame({"y": [0, 1, 1], "s": [1, 4, 5]}), "y", "s").evaluation)
    assert (merged.metrics["rows"][0], merged.histograms.all_scores().metrics["rows"][0]) == (5, 6)


def test_merge_batch_remote_bins_raise(force_distributed):
    force_distributed(max_binned_segments=0, max_collected_bins=100)
    evaluation = evaluate(generate_predictions(3000), "y", "s", by="country").evaluation
    with pytest.raises(SparkEvalError, match="too many segments"):
        merge_batch(evaluation, evaluation)
