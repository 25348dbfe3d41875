"""Rates, gains, thresholds and calibration summaries, against direct computation on the rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import generate_predictions
from tests.support.oracles import assert_counts_match_thresholds

FRAME = generate_predictions(1500).assign(s=lambda rows: rows.s.round(3))
Y, S = FRAME.y.to_numpy(), FRAME.s.to_numpy()


@pytest.fixture(scope="module")
def result():
    return evaluate(FRAME, "y", "s")


@pytest.fixture(scope="module")
def all_points():
    points = pd.DataFrame(
        [(t, Y[t <= S].sum(), (1 - Y[t <= S]).sum()) for t in np.unique(S)[::-1]], columns=["t", "tp", "fp"]
    )
    return points.assign(tpr=points.tp / Y.sum(), fpr=points.fp / (1 - Y).sum(), depth=(points.tp + points.fp) / len(Y))


def test_at_threshold_rates_match_sklearn(result):
    row, flagged = result.at_threshold(0.3).iloc[0], S >= 0.3
    tn, fp, fn, tp = sk.confusion_matrix(Y, flagged).ravel()
    expected = {
        "tp": tp, "fp": fp, "fn": fn, "tn": tn, "tpr": sk.recall_score(Y, flagged), "fnr": fn / Y.sum(),
        "fpr": fp / (fp + tn), "tnr": sk.recall_score(1 - Y, ~flagged), "accuracy": sk.accuracy_score(Y, flagged),
        "precision": sk.precision_score(Y, flagged), "npv": sk.precision_score(1 - Y, ~flagged),
        "f1": sk.f1_score(Y, flagged), "mcc": sk.matthews_corrcoef(Y, flagged), "tp_share": tp / len(Y),
        "fp_share": fp / len(Y), "depth": flagged.mean(), "lift": Y[flagged].mean() / Y.mean(),
        "youden_j": tp / Y.sum() - fp / (fp + tn),
    }  # fmt: skip
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-12)
    assert np.isnan(result.at_threshold(2).precision[0])
    assert abs(result.at_threshold(result.metrics.ks_threshold[0]).youden_j[0]) == pytest.approx(result.ks)


def test_gains_deciles_match_pandas():
    table = evaluate(FRAME, "y", "other").gains()
    bands = FRAME.sort_values("other", ascending=False).groupby(np.arange(1500) // 150)
    assert (list(table.band), list(table.rows)) == (list(range(1, 11)), pytest.approx([150] * 10))
    assert list(table.positives) == pytest.approx(list(bands.y.sum()))
    assert (list(table.score_min), list(table.score_max)) == (list(bands.other.min()), list(bands.other.max()))
    assert list(table.lift) == pytest.approx(list(bands.y.mean() / Y.mean()))
    assert list(table.cumulative_precision) == pytest.approx(list(bands.y.sum().cumsum() / bands.size().cumsum()))


def test_curve_downsampled_keeps_resolution_at_top_scores(write_table):
    curve = evaluate(write_table(generate_predictions(100_000)), "y", "s").curve(300)
    assert len(curve) <= 300
    assert (curve.depth < 0.001).sum() > 15
    assert max(curve.tpr.diff().max(), curve.fpr.diff().max()) < 0.015


def test_best_threshold_each_method_matches_exhaustive_search(result, all_points):
    points, payoff = all_points, {"tp": 50, "fp": -10, "fn": -5, "tn": 1}
    positive_profit, negative_profit = 50 * points.tpr - 5 * (1 - points.tpr), -10 * points.fpr + (1 - points.fpr)
    cases = [
        (result.best_threshold(), points.tpr - points.fpr),
        (result.best_threshold("f_beta", beta=2), [sk.fbeta_score(Y, t <= S, beta=2) for t in points.t]),
        (result.best_threshold("profit", payoff=payoff), Y.mean() * positive_profit + (1 - Y.mean()) * negative_profit),
        (result.best_threshold("profit", payoff=payoff, prior=0.1), 0.1 * positive_profit + 0.9 * negative_profit),
    ]
    for selected_point, utility in cases:
        assert selected_point.threshold[0] == points.t[np.argmax(utility)]
        assert_counts_match_thresholds(selected_point, FRAME)
    assert (
        result.profit_curve(payoff).profit.max()
        == pytest.approx(cases[2][0].profit[0])
        == pytest.approx(1500 * cases[2][1].max())
    )
    assert result.best_threshold("profit", payoff={"tp": -1, "fp": -1}).depth[0] == 0


def test_operating_point_each_constraint_matches_exhaustive_search(result, all_points):
    points = all_points
    high_precision_points, low_fpr_points = (
        points[points.tp / (points.tp + points.fp) >= 0.6],
        points[points.fpr <= 0.1],
    )
    assert (
        result.operating_point(precision=0.6).threshold[0] == high_precision_points.t[high_precision_points.tp.idxmax()]
    )
    assert result.operating_point(fpr=0.1).threshold[0] == low_fpr_points.t[low_fpr_points.tp.idxmax()]
    assert result.operating_point(recall=0.8).threshold[0] == points.t[points.tpr >= 0.8].max()
    assert result.operating_point(depth=0.25).threshold[0] == points.t[points.depth <= 0.25].min()
    infeasible_point = (
        evaluate(pd.DataFrame({"y": [0, 1], "s": [2, 1]}), "y", "s").operating_point(precision=0.9).iloc[0]
    )
    assert np.isnan(infeasible_point.threshold)
    assert "no threshold" in infeasible_point.note


def test_calibration_summary_equal_width_matches_pandas(result):
    bands = FRAME.groupby(np.digitize(S, np.arange(1, 10) / 10))
    row_fraction, predicted, observed = bands.size() / 1500, bands.s.mean(), bands.y.mean()
    expected = {
        "ece": row_fraction @ abs(predicted - observed),
        "brier_reliability": row_fraction @ (predicted - observed) ** 2,
        "brier_resolution": row_fraction @ (observed - Y.mean()) ** 2,
        "brier_uncertainty": Y.var(),
        "predicted_over_observed": S.sum() / Y.sum(),
        "normalized_entropy": sk.log_loss(Y, S) / sk.log_loss(Y, np.full(1500, Y.mean())),
    }
    assert result.calibration_summary(strategy="equal_width").iloc[0][list(expected)].to_dict() == pytest.approx(
        expected
    )
    assert list(result.calibration(5, strategy="equal_share").rows) == pytest.approx([300] * 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: result.gains(0), "bands must be an integer"),
        (lambda result: result.gains(10**9), "10,000"),
        (lambda result: result.gains(depths=[5]), "top 5% is 0.05"),
        (lambda result: result.at_threshold(float("nan")), "must be numbers"),
        (lambda result: result.best_threshold("yoden"), 'Did you mean "youden"'),
        (lambda result: result.best_threshold("profit"), "what each outcome earns"),
        (lambda result: result.operating_point(), "exactly one"),
        (lambda result: result.compare("s", "t"), 'no model "t"'),
        (lambda result: result.across_folds(), 'by="fold"'),
    ],
)
def test_result_method_invalid_argument_raises(result, call, message):
    with pytest.raises(SparkEvalError, match=message):
        call(result)
