"""Unretrieved rows, duplicate items, total rows and other irregular ranking input."""

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import SparkEvalError, evaluate_ranking
from tests.support.environment import every_route
from tests.support.ranking import RANKING_METRIC_NAMES, compute_mean_metrics, generate_ranked_lists


def test_ranking_unusable_rows_and_groups_are_excluded_and_counted():
    frame = pd.DataFrame(
        {"query": [1, 1, 1, 2, 2, None, 3], "y": [1, 0, None, 0, 0, 1, 1], "s": [1, 2, 0, 1, 2, 1, None]}
    )
    with pytest.warns(spark_eval.SparkEvalWarning, match="1 with no label, 1 with no group"):
        row = evaluate_ranking(frame, "y", "s", "query", k=2, lower_is_positive=True).metrics.iloc[0]
    assert list(row[["mrr", "groups", "groups_left_out", "rows_left_out", "rows_missing"]]) == [0.5, 2, 1, 2, 2]
    assert evaluate_ranking(frame.assign(y=0), "y", "s", "query").metrics.note[0] == "no group has a relevant row"
    with pytest.raises(SparkEvalError, match="at most 500, got 501"):
        evaluate_ranking(frame.assign(y=501), "y", "s", "query", gain="exponential")
    with pytest.raises(SparkEvalError, match="Each k must be an integer"):
        evaluate_ranking(frame, "y", "s", "query", k=0)


@every_route
def test_ranking_unretrieved_rows_are_never_hits(write_table, force_distributed):
    frame = generate_ranked_lists(400, 8)
    frame["minus_infinity"] = frame.s.mask((frame.index % 3 == 0) | (frame["query"] % 10 == 0), -np.inf)
    frame["s"] = frame.minus_infinity.replace(-np.inf, np.nan)
    frame["rank"], frame["rank_minus_infinity"] = -frame.minus_infinity, (-frame.s).fillna(-np.inf)
    ranks = ["rank", "rank_minus_infinity"]
    models = ["s", "minus_infinity", *ranks]
    result = evaluate_ranking(write_table(frame, files=2), "y", models, "query", k=[3, 10], lower_is_positive=ranks)
    expected = {k: compute_mean_metrics(frame, k) for k in (3, 10)}
    for _, row in result.metrics.iterrows():
        assert list(row[RANKING_METRIC_NAMES]) == pytest.approx(expected[row.k])
        assert row.rows_unretrieved == (frame.s.isna() & (frame.y > 0)).sum()
        assert row.rows + row.rows_missing == len(frame)


@every_route
@pytest.mark.parametrize("item", [None, "item"])
def test_ranking_unretrieved_row_without_weight_stays_in_denominator(write_table, force_distributed, item):
    frame = pd.concat(
        [generate_ranked_lists(1, 30_000).assign(query=-1), generate_ranked_lists(200, 8)], ignore_index=True
    )
    frame = frame.assign(w=frame["query"] % 3 + 1.0, item=frame.index)
    frame["s"] = frame.s.mask((frame.index % 3 == 0) & (frame.y > 0))
    unweighted_query = pd.DataFrame({"query": [10**6], "y": 1, "item": 0})
    logged = pd.concat([frame.assign(w=frame.w.where(frame.s.notna())), unweighted_query], ignore_index=True)
    actual = evaluate_ranking(write_table(logged, files=2), "y", "s", "query", weight="w", item=item).metrics.iloc[0]
    expected = evaluate_ranking(frame, "y", "s", "query", weight="w").metrics.iloc[0]
    columns = [*RANKING_METRIC_NAMES, "rows", "rows_unretrieved", "groups"]
    assert list(actual[columns]) == pytest.approx(list(expected[columns]))
    assert actual.rows_missing_weight == 1


@pytest.mark.parametrize("score", [np.nan, -np.inf])
def test_ranking_nothing_retrieved_gives_zero(force_distributed, score):
    frame = pd.concat([generate_ranked_lists(1, 30_000).assign(query=-1), generate_ranked_lists(50, 10)]).assign(
        s=score
    )
    row = evaluate_ranking(frame, "y", "s", "query").metrics.iloc[0]
    assert list(row[RANKING_METRIC_NAMES]) == [0] * 6
    assert row.rows_unretrieved == (frame.y > 0).sum()


@pytest.mark.parametrize("gain", ["linear", "exponential"])
def test_ranking_negative_relevance_is_not_relevant(gain):
    frame = generate_ranked_lists(30, 8)
    signed_frame = frame.assign(y=frame.y.mask(frame.y == 0, -(frame.index % 3)))
    actual, expected = (evaluate_ranking(rows, "y", "s", "query", gain=gain).metrics for rows in (signed_frame, frame))
    pd.testing.assert_frame_equal(actual, expected)


@every_route
def test_ranking_duplicate_items_count_once(write_table, force_distributed):
    frame = generate_ranked_lists(120, 60).assign(source=lambda rows: np.where(rows.index % 5, "search", "ads"))
    frame["item"] = np.random.default_rng(1).integers(0, 25, len(frame)).astype(str)
    frame.loc[frame.index % 17 == 0, "item"], frame.loc[frame.index % 13 == 0, "s"] = None, np.nan
    result = evaluate_ranking(write_table(frame, files=2), "y", ["s", "new"], "query", item="item", k=5, by="source")
    frame["item"] = frame["item"].fillna("row " + frame.index.to_series().astype(str))
    for _, row in result.metrics.iterrows():
        rows = frame if row.segment == "all" else frame[frame.source == row.source]
        items = rows.groupby(["query", "item"]).agg(y=("y", "max"), s=(row.model, "max")).reset_index()
        assert list(row[RANKING_METRIC_NAMES]) == pytest.approx(compute_mean_metrics(items, 5))
        assert row.rows + row.rows_missing == len(rows)


@pytest.mark.parametrize("last_rows", ["Total,2,2.2", "Grand Total,2,", "lamp Total,1,1\ndesk Total,1,1\nSumme,2,2"])
def test_ranking_total_row_is_rejected(tmp_path, last_rows):
    rows = "query,y,s\nlamp,0,0.9\nlamp,1,0.2\ndesk,0,0.7\ndesk,1,0.4\n"
    (path := tmp_path / "results.csv").write_text(rows + last_rows)
    with pytest.raises(SparkEvalError, match=r'query="(Total|Grand Total|Summe)" and y=2 is the total'):
        evaluate_ranking(path, "y", "s", "query")


def test_ranking_query_named_total_is_evaluated():
    frame = generate_ranked_lists(30, 8).astype({"query": str})
    frame.loc[len(frame)] = frame.iloc[0].to_dict() | {"query": "total", "y": 1}
    assert list(evaluate_ranking(frame, "y", "s", "query").metrics.iloc[0][RANKING_METRIC_NAMES]) == pytest.approx(
        compute_mean_metrics(frame, 10)
    )
