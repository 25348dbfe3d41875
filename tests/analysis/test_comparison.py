"""Paired and unpaired comparisons and swap sets, against reference implementations."""

import numpy as np
import pytest
from scipy import stats

from spark_eval import evaluate
from tests.support.datasets import evaluate_by_country, generate_predictions, sigmoid
from tests.support.environment import ROUTES, every_route
from tests.support.oracles import compute_delong_estimate, compute_obuchowski_se, compute_placement_values


@pytest.mark.parametrize(
    ("route", "is_large"), [("local", False), *((route, True) for route in ROUTES)], indirect=["route"]
)
@pytest.mark.parametrize("cluster", [None, "user"])
def test_compare_missing_scores_ties_and_segments_matches_delong(write_table, force_distributed, is_large, cluster):
    force_distributed(probe_rows=500 if is_large else 20_000, partition_records=6000)
    frame = generate_predictions(9000)
    frame.loc[frame.s < 0.3, "s"] = 0.2  # a tie that is larger than a shuffle partition
    frame.loc[(frame.s > 0.4) & (frame.device == 1), "other"] = np.nan
    result = evaluate(write_table(frame, files=2), "y", ["s", "other"], by="country", cluster=cluster, tolerance=0)
    for row in result.compare("other", "s").itertuples():
        segment_rows = frame if row.segment == "all" else frame[frame.country == row.country]
        rows = segment_rows.dropna()
        values = compute_placement_values(rows.y, rows.other) - compute_placement_values(rows.y, rows.s)
        difference, se = compute_delong_estimate(rows.y, values)
        se = compute_obuchowski_se(rows.y, values, rows.user) if cluster else se
        assert (row.rows, row.auc_difference, row.se) == pytest.approx((len(rows), difference, se), rel=1e-9)
        assert row.p_value == pytest.approx(2 * stats.norm.sf(abs(difference) / se))
        if cluster:
            actual_se = result.metrics.query("model == 's' and segment == @row.segment").auc_se.item()
            placements = compute_placement_values(segment_rows.y, segment_rows.s)
            expected_se = compute_obuchowski_se(segment_rows.y, placements, segment_rows.user)
            assert actual_se == pytest.approx(expected_se, rel=1e-9)


@every_route
@pytest.mark.parametrize("cluster", [None, "user"])
def test_compare_binned_input_is_within_bound_of_delong(write_table, force_distributed, cluster):
    force_distributed(probe_rows=16_384, partition_records=200_000)
    frame = generate_predictions(150_000)
    logits = np.log(frame.s / (1 - frame.s))
    noise = np.random.default_rng(1).normal(0, 0.054, len(logits))  # gives a correlation of 0.999
    frame["close"] = sigmoid(logits + noise + 0.02 * frame.y)
    frame["recalibrated"] = sigmoid(0.7 * logits + 0.3)
    frame["device"] = frame.device.where(frame.device == 1)
    result = evaluate(write_table(frame), "y", ["s", "close", "recalibrated"], cluster=cluster, by="device")
    assert result.run["path"] == "binned"

    def compute_expected_se(rows, placements):
        if cluster:
            return compute_obuchowski_se(rows.y, placements, rows.user)
        return compute_delong_estimate(rows.y, placements)[1]

    baseline_placements = compute_placement_values(frame.y, frame.s)
    differences = compute_placement_values(frame.y, frame.close) - baseline_placements
    expected_difference, _ = compute_delong_estimate(frame.y, differences)
    row = result.compare("close", "s").iloc[0]
    assert abs(row.auc_difference - expected_difference) <= row.auc_difference_error_bound > 0
    assert row.se == pytest.approx(compute_expected_se(frame, differences), rel=0.002)
    rows = frame[frame.device.isna()]
    segment_differences = compute_placement_values(rows.y, rows.close) - compute_placement_values(rows.y, rows.s)
    segment_se = result.analyses["compare"].set_index("segment").se["device=NULL"]
    assert segment_se == pytest.approx(compute_expected_se(rows, segment_differences), rel=0.002)
    assert result.metrics.auc_se[0] == pytest.approx(compute_expected_se(frame, baseline_placements), rel=1e-3)
    same_ranking = result.compare("recalibrated", "s").iloc[0]
    assert (same_ranking.auc_difference, same_ranking.p_value) == (0, 1)


def test_compare_segments_matches_unpaired_welch_test():
    frame = generate_predictions(600)
    result = evaluate_by_country(frame)
    segment, baseline = (result.metrics.set_index("segment").loc[name] for name in ("country=FR", "country=DE"))
    variance = segment.auc_se**2 + baseline.auc_se**2
    degrees_of_freedom = variance**2 / sum(row.auc_se**4 / (row.rows - 1) for row in (segment, baseline))
    expected = 2 * stats.t.sf(abs(segment.auc - baseline.auc) / variance**0.5, degrees_of_freedom)
    assert result.compare_segments("country=FR", "country=DE").p_value[0] == pytest.approx(expected)


@every_route
def test_swap_sets_with_quantile_bands_match_pandas(write_table, force_distributed):
    frame = generate_predictions(8000)
    result = evaluate(write_table(frame), "y", ["s", "other"], by="bands(w, 4)", tolerance=0)
    assert list(result.metrics.query("model == 's'").rows[1:]) == pytest.approx([2000] * 4, rel=0.1)
    sets = result.swap_sets("s", "other", depth=0.2).query("segment == 'all'").set_index("set")
    model_accepts, baseline_accepts = (frame[name].rank(ascending=False) > 1600 for name in ("s", "other"))
    masks = {"swapped in": model_accepts & ~baseline_accepts, "swapped out": baseline_accepts & ~model_accepts}
    for name, mask in masks.items():
        assert (sets.rows[name], sets.positive_rate[name]) == pytest.approx((mask.sum(), frame.y[mask].mean()))
