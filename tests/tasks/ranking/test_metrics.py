"""Ranking metrics, against a mean over permutations, scikit-learn, SciPy and MLlib."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import ndcg_score, roc_auc_score

import spark_eval
from spark_eval import SparkEvalError, evaluate_ranking
from tests.support.environment import classic_only, every_route
from tests.support.ranking import (
    RANKING_METRIC_NAMES,
    compute_list_metrics,
    compute_mean_metrics,
    generate_ranked_lists,
)


def compute_mean_over_permutations(rows, k):
    ties = [itertools.permutations(tied_rows.y) for _, tied_rows in rows.groupby(-rows.s)]
    return np.mean([compute_list_metrics(sum(order, ()), k) for order in itertools.product(*ties)], axis=0)


def compute_metrics_per_list(frame, score, k):
    ranked = frame.sort_values(score, ascending=False).groupby("query").y
    return np.array([compute_list_metrics(grades, k) for _, grades in ranked if grades.any()])


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from([0, 0, 1, 2.5]), st.sampled_from([-1.0, 0.0, 2.0])), max_size=9
    )
)
def test_metrics_tied_scores_equal_mean_over_permutations(rows):
    frame = pd.DataFrame([(0, 1, 0.0), *rows], columns=["query", "y", "s"]).groupby(["query", "s"]).head(4)
    metrics = evaluate_ranking(frame, "y", "s", "query", k=[1, 2, 3, 20]).metrics
    relevant_lists = [list_rows for _, list_rows in frame.groupby("query") if list_rows.y.any()]
    for _, row in metrics.iterrows():
        assert list(row[RANKING_METRIC_NAMES]) == pytest.approx(
            np.mean([compute_mean_over_permutations(list_rows, row.k) for list_rows in relevant_lists], axis=0)
        )
        assert (row.groups, row.groups_left_out) == (
            len(relevant_lists),
            frame["query"].nunique() - len(relevant_lists),
        )


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([None, "w"]), st.sampled_from(["linear", "exponential"]))
def test_ndcg_with_ties_and_weights_matches_sklearn(seed, weight, gain):
    frame = generate_ranked_lists(30, 8, seed).assign(s=lambda rows: rows.s.round())
    frame = frame[frame.groupby("query").y.transform("max") > 0]
    gains, scores = (
        column.to_numpy().reshape(-1, 8) for column in (frame.y if gain == "linear" else 2**frame.y - 1, frame.s)
    )
    expected = [ndcg_score(gains, scores, k=k, sample_weight=weight and frame.w[::8]) for k in (3, 8)]
    result = evaluate_ranking(
        frame.sample(frac=1, random_state=0), "y", "s", "query", k=[3, 8], weight=weight, gain=gain
    )
    assert list(result.metrics.ndcg) == pytest.approx(expected)


@every_route
def test_intervals_and_paired_test_by_segment_match_scipy(write_table, route, force_distributed):
    frame = generate_ranked_lists(900, 12).sample(frac=1, random_state=0)
    result = evaluate_ranking(write_table(frame, files=2), "y", ["s", "new"], "query", k=[3, 10], by="market")
    assert (result.run["route"], len(result.metrics)) == (route, 12)
    for _, row in result.metrics.iterrows():
        values = compute_metrics_per_list(
            frame if row.segment == "all" else frame[frame.market == row.market], row.model, row.k
        )
        assert list(row[RANKING_METRIC_NAMES]) == pytest.approx(values.mean(axis=0))
        assert (row.map_ci_low, row.map_ci_high) == pytest.approx(
            stats.ttest_1samp(values[:, 1], 0).confidence_interval()
        )
    for model, baseline in (("new", "s"), ("s", "new")):
        comparison = (
            result.compare(model, baseline).query("segment == 'market=FR' and k == 10 and metric == 'ndcg'").iloc[0]
        )
        list_ndcgs = [
            compute_metrics_per_list(frame[frame.market == "FR"], name, 10)[:, 0] for name in (model, baseline)
        ]
        test = stats.ttest_rel(*list_ndcgs)
        assert (comparison.ci_low, comparison.ci_high, comparison.p_value) == pytest.approx(
            (*test.confidence_interval(), test.pvalue)
        )


@every_route
@pytest.mark.parametrize("tied", [False, True])
def test_metrics_group_larger_than_partition_match_sklearn(write_table, force_distributed, tied):
    frame = pd.concat(
        [generate_ranked_lists(1, 30_000).assign(query=-1), generate_ranked_lists(50, 10)], ignore_index=True
    )
    frame["y"] *= np.random.default_rng(0).random(len(frame))
    if tied:
        frame.loc[20:20_000, "s"] = 2.5
    options = {"k": [5, 300, 25_000], "weight": "w"}
    metrics = evaluate_ranking(write_table(frame, files=3), "y", ["s", "new"], "query", **options).metrics
    large_list_metrics = evaluate_ranking(write_table(frame[:30_000]), "y", "s", "query", **options).metrics
    assert list(large_list_metrics.ndcg) == pytest.approx(
        [ndcg_score([frame.y[:30_000]], [frame.s[:30_000]], k=k) for k in options["k"]]
    )
    force_distributed(probe_rows=100_000, partition_records=1_000_000)
    pd.testing.assert_frame_equal(metrics, evaluate_ranking(frame, "y", ["s", "new"], "query", **options).metrics)


@classic_only
def test_metrics_binary_relevance_match_mllib(spark):
    from pyspark.mllib.evaluation import RankingMetrics

    from spark_eval.backends.spark.compat import with_driver_python

    frame = generate_ranked_lists(60, 12).query("query % 7 > 0 or s > 0").assign(y=lambda rows: rows.y > 0)
    ranked = frame.sort_values("s", ascending=False).groupby("query")
    pairs = [
        (list_rows.index.tolist(), list_rows.index[list_rows.y].tolist())
        for _, list_rows in ranked
        if list_rows.y.any()
    ]
    with with_driver_python(spark):
        mllib_metrics = RankingMetrics(spark.sparkContext.parallelize(pairs, 1))
    for _, row in evaluate_ranking(frame, "y", "s", "query", k=[3, 10]).metrics.iterrows():
        expected = [
            compute_at_k(row.k)
            for compute_at_k in (
                mllib_metrics.ndcgAt,
                mllib_metrics.meanAveragePrecisionAt,
                mllib_metrics.precisionAt,
                mllib_metrics.recallAt,
            )
        ]
        assert list(row[["ndcg", "map", "precision", "recall"]]) == pytest.approx(expected)


@pytest.mark.parametrize("weight", [None, "w"])
def test_metrics_shuffled_rows_are_unchanged(weight):
    frame = generate_ranked_lists(40, 90).assign(s=lambda rows: rows.s.round(1), w=lambda rows: rows.w + rows.index % 3)
    frame.loc[frame.index % 11 == 0, "new"], frame.loc[frame.s > 2, "y"] = np.nan, np.nan
    frame["market"] = frame.market.mask(frame.index % 90 > 60, "US")
    ordered, shuffled = (
        evaluate_ranking(rows, "y", ["s", "new"], "query", k=[1, 4], by="market", weight=weight).metrics
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    pd.testing.assert_frame_equal(ordered, shuffled)


def test_grouped_metrics_by_group_column_give_each_group():
    frame = generate_ranked_lists(6, 20).assign(clicked=lambda rows: rows.y > 0)
    by = ["market", "query"]
    ranking_metrics = evaluate_ranking(frame, "y", "s", "query", by=by).metrics.set_index("segment")
    auc_metrics = spark_eval.group_auc(frame, "clicked", "s", "query", by=by).metrics.set_index("segment")
    assert list(ranking_metrics.groups) == list(auc_metrics.groups) == [6, 4, 2, *[1] * 6]
    for query, rows in frame.groupby("query"):
        assert list(ranking_metrics.loc[f"query={query}", RANKING_METRIC_NAMES]) == pytest.approx(
            compute_mean_metrics(rows, 10)
        )
        assert auc_metrics.auc[f"query={query}"] == pytest.approx(roc_auc_score(rows.clicked, rows.s))


@pytest.mark.parametrize("function", [evaluate_ranking, spark_eval.group_auc])
def test_grouped_metrics_missing_group_column_is_named(function):
    with pytest.raises(SparkEvalError, match='no group column "user"'):
        function(generate_ranked_lists(2, 2), "y", "s", "user")
