"""Captured amounts in gains, thresholds, payoffs and roll-ups."""

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError, evaluate
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route


def generate_payments(row_count, seed=0):
    """Return predictions with an amount column, in which some values are negative (refunds) or missing."""
    generator = np.random.default_rng(seed)
    value = generator.lognormal(3, 1.5, row_count) * generator.choice([1, -0.2, np.nan], row_count, p=[0.9, 0.08, 0.02])
    return generate_predictions(row_count, seed).assign(value=value)


def compute_captured_fraction(frame, top_counts):
    cumulative_amount = (
        (frame.value.fillna(0) * frame.y)[frame.s.sort_values(ascending=False).index].cumsum().to_numpy()
    )
    return cumulative_amount[np.asarray(top_counts) - 1] / cumulative_amount[-1]


def test_gains_tied_and_negative_amounts_are_prorated_and_netted(execution_path):
    frame = pd.DataFrame({"y": [1, 1, 0, 1, 1, 0], "s": [9, 5, 5, 2, 1, 0], "value": [100, 60, 999, -20, None, 5]})
    with pytest.warns(spark_eval.SparkEvalWarning, match=r"1 positive\(s\) have no amount"):
        result = evaluate(frame, "y", "s", amount="value")
    gains = result.gains(top=[1, 2, 4, 100])
    assert list(gains.amount) == pytest.approx([100, 30, 10, 0])
    assert list(gains.amount_captured) == pytest.approx([100 / 140, 130 / 140, 1, 1])
    assert (result.metrics.positive_amount[0], gains.amount_captured_error_bound.max()) == (140, 0)
    assert list(result.at_threshold(5).iloc[0][["tp_amount", "fn_amount"]]) == [160, -20]


@every_route
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_gains_amounts_on_large_input_are_within_bounds(write_table, force_distributed, tolerance):
    frame = generate_payments(60_000)
    result = evaluate(write_table(frame, files=2), "y", "s", amount="value", by="country", tolerance=tolerance)
    gains = result.gains(7).query("segment == 'all'")
    rows = np.rint(gains.depth * len(frame)).astype(int)
    gains = result.gains(depths=rows / len(frame)).query("segment == 'all'")
    assert np.all(
        np.abs(gains.amount_captured - compute_captured_fraction(frame, rows))
        <= gains.amount_captured_error_bound + 1e-12
    )
    assert gains.amount_captured_error_bound.max() <= (0.01 if tolerance else 1e-12)
    top = result.gains(top=[10, 100]).query("segment == 'country=US'")
    assert list(top.amount_captured) == pytest.approx(
        compute_captured_fraction(frame[frame.country == "US"], [10, 100])
    )
    assert result.at_threshold(0.31234).tp_amount[0] == pytest.approx(
        frame.query("s >= 0.31234 and y == 1").value.sum()
    )
    assert result.metrics.positives_missing_amount[0] == (frame.value.isna() & (frame.y == 1)).sum()


def test_at_threshold_tie_larger_than_partition_keeps_amounts(force_distributed):
    force_distributed(max_binned_segments=0)
    frame = generate_payments(30_000).assign(s=lambda rows: rows.s.mask(rows.user % 3 > 0, 0.25))
    points = evaluate(frame, "y", "s", amount="value", weight="w", tolerance=0).at_threshold(0.25)
    assert points.tp_amount[0] == pytest.approx((frame.value * frame.w * frame.y)[frame.s >= 0.25].sum())


def test_best_threshold_payoff_per_amount_maximizes_profit(force_distributed):
    frame, payoff = generate_payments(20_000).sort_values("s", ascending=False), {"fn_amount": -1, "fp": -8, "tp": -8}
    positive_amounts = frame.value.fillna(0) * frame.y
    profit = positive_amounts.cumsum() - positive_amounts.sum() - 8 * np.arange(1, len(frame) + 1)
    exact_result, binned_result = (
        evaluate(frame.sort_index(), "y", "s", amount="value", tolerance=tolerance) for tolerance in (0, 1e-4)
    )
    exact_point = exact_result.best_threshold("profit", payoff=payoff).iloc[0]
    assert (exact_point.profit, exact_point.threshold) == pytest.approx((profit.max(), frame.s[profit.idxmax()]))
    binned_point = binned_result.best_threshold("profit", payoff=payoff).iloc[0]
    assert -1e-6 <= profit.max() - binned_point.profit <= binned_point.objective_error_bound * len(frame) + 1e-6
    assert binned_result.profit_curve(payoff).profit.iloc[-1] == pytest.approx(-8 * len(frame))
    with pytest.raises(SparkEvalError, match="tp_amount and fn_amount need amounts"):
        evaluate(frame, "y", "s").profit_curve(payoff)
    with pytest.raises(SparkEvalError, match="holds infinity"):
        evaluate(frame.assign(value=np.inf), "y", "s", amount="value")


def test_rollup_stored_amounts_are_pooled_and_gated(run_cli, tmp_path):
    days, store = [generate_payments(20_000, seed) for seed in range(3)], tmp_path / "store"
    for day_index, frame in enumerate(days):
        frame.to_parquet(file := tmp_path / f"{day_index}.parquet")
        store_flags = ["--output", store, "--name", "f", "--date", f"2027-01-0{day_index + 1}"]
        output = run_cli(
            "evaluate", file, "--label", "y", "--score", "s", "--amount", "value", "--top", "50", *store_flags, "--json"
        )
    assert output["top"][0]["amount_captured"] == pytest.approx(compute_captured_fraction(frame, [50])[0])
    pooled, all_rows = spark_eval.rollup(store, "f", "2027-01-01", "2027-01-03"), pd.concat(days, ignore_index=True)
    gains = pooled.gains()
    assert np.all(
        np.abs(gains.amount_captured - compute_captured_fraction(all_rows, np.arange(1, 11) * 6000))
        <= gains.amount_captured_error_bound + 1e-12
    )
    assert gains.amount_captured_error_bound.max() < 0.02
    assert pooled.metrics.positive_amount[0] == pytest.approx((all_rows.value * all_rows.y).sum())
    gates = [Gate("amount_captured", at=6000, on="top", min=limit) for limit in (0.05, 0.9)]
    assert list(pooled.check(gates).status) == ["pass", "fail"]
    evaluate(days[0], "y", "s").save(store, "f", "2027-01-04")
    assert "amount" not in spark_eval.rollup(store, "f", "2027-01-01", "2027-01-04").gains()
