"""Properties of the metric kernels and their error bounds, on generated rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from spark_eval.core.bins import Bins, Resolution
from spark_eval.engine.exact.group_statistics import aggregate_in_memory
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics import confusion, discrimination, gains
from spark_eval.metrics.losses import sum_bin_losses
from tests.support.kernels import GROUPING, generate_weighted_rows, to_prepared_table
from tests.support.oracles import (
    assert_counts_match_thresholds,
    compute_pair_matrix,
    compute_sklearn_metrics,
    pool_summaries,
)


def build_exact_bins(frame):
    return aggregate_in_memory(to_prepared_table(frame), GROUPING, Tuning()).bins


def draw_coarser_bins(data, bins):
    inner_edges = data.draw(st.sets(st.integers(0, len(bins.lo))))
    return bins.merge_adjacent_bins(np.array(sorted({0, len(bins.lo), *inner_edges})))


def assert_within_bounds(sums, bins, frame):
    metrics = discrimination.compute_discrimination_metrics(sums)
    expected = compute_sklearn_metrics(frame.y, frame.s, frame.w)
    exact_bins = build_exact_bins(frame)
    for name in ("auc", "ks", "average_precision"):
        assert abs(metrics[name][0] - expected[name]) <= metrics[f"{name}_error_bound"][0] + 1e-9, name
    depths = np.array([0.01, 0.3, 0.5, 0.95])
    binned_gains, exact_gains = gains.compute_gains(bins, depths), gains.compute_gains(exact_bins, depths)
    for name in ("captured", "lift"):
        assert np.all(abs(binned_gains[name] - exact_gains[name]) <= binned_gains[f"{name}_error_bound"] + 1e-7)
    binned_area = discrimination.compute_partial_auc(bins, 0.3)
    exact_area = discrimination.compute_partial_auc(exact_bins, 0.3)
    assert abs(binned_area["partial_auc"] - exact_area["partial_auc"]) <= binned_area["partial_auc_error_bound"] + 1e-9


@given(generate_weighted_rows())
def test_auc_equals_trapezoid_pair_count_and_rank_sum(frame):
    frame = frame.assign(w=1.0)
    bins, finite_scores = build_exact_bins(frame), np.clip(frame.s, -1e300, 1e300)
    auc = discrimination.compute_discrimination_metrics(discrimination.compute_discrimination_sums(bins))["auc"][0]
    curve = confusion.compute_curve(bins, 100)
    tpr, fpr = np.append(0, curve["tpr"]), np.append(0, curve["fpr"])
    positives, negatives = frame.y.sum(), (1 - frame.y).sum()
    rank_sum = (stats.rankdata(finite_scores)[frame.y == 1].sum() - positives * (positives + 1) / 2) / (
        positives * negatives
    )
    reference_aucs = [np.diff(fpr) @ (tpr[1:] + tpr[:-1]) / 2, compute_pair_matrix(frame.y, frame.s).mean(), rank_sum]
    assert reference_aucs == pytest.approx([auc] * 3, abs=1e-12)
    partial_auc = discrimination.compute_partial_auc(bins, 0.3)["standardized_partial_auc"][0]
    assert partial_auc == pytest.approx(roc_auc_score(frame.y, finite_scores, max_fpr=0.3), abs=1e-12)


@given(generate_weighted_rows(), st.data())
def test_error_bounds_any_bins_hold(frame, data):
    bins = draw_coarser_bins(data, build_exact_bins(frame))
    assert_within_bounds(discrimination.compute_discrimination_sums(bins), bins, frame)
    assert_counts_match_thresholds(pd.DataFrame(confusion.compute_curve(bins, 10)), frame, weight="w")
    assert_counts_match_thresholds(
        pd.DataFrame(confusion.evaluate_thresholds(bins, np.array([-2.5, 0, 1, 40]))), frame, weight="w"
    )


@given(st.lists(generate_weighted_rows(), min_size=1, max_size=3), st.data())
def test_error_bounds_pooled_runs_hold(days, data):
    bins, sums = pool_summaries([draw_coarser_bins(data, build_exact_bins(day)) for day in days])
    bins, frame = draw_coarser_bins(data, bins), pd.concat(days)
    assert_within_bounds(sums, bins, frame)
    for point in pd.DataFrame(confusion.evaluate_thresholds(bins, np.array([-2.5, 0, 1, 40]))).itertuples():
        flagged_rows = frame[frame.s >= point.threshold]
        assert abs(point.tp - flagged_rows.w @ flagged_rows.y) <= point.tp_error_bound + 1e-9
        assert abs(point.fp - flagged_rows.w @ (1 - flagged_rows.y)) <= point.fp_error_bound + 1e-9


@given(st.lists(st.one_of(st.floats(0, 1), st.floats(0, 1e-14), st.floats(1 - 1e-9, 1)), min_size=1), st.booleans())
def test_loss_error_bounds_any_scores_hold(scores, positive):
    scores, eps = np.array(scores), np.finfo(float).eps
    cell_aggregates = [np.array([float(value)]) for value in (scores.min(), scores.max(), len(scores), scores.sum())]
    sums = sum_bin_losses(*cell_aggregates, positive, np.array([0, 1]))
    exact_losses = {
        "log_loss": -np.log(np.clip(scores if positive else 1 - scores, eps, 1 - eps)),
        "brier": (scores - positive) ** 2,
    }
    for name, losses in exact_losses.items():
        assert abs(sums[name][0] - losses.sum()) <= sums[f"{name}_error"][0] + 1e-7 * losses.sum() + 1e-14


@given(st.integers(0, 100), st.sampled_from([0.001, 0.05, 0.5]))
def test_compact_bins_keeps_resolution_thresholds_and_ks_point(seed, rate):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "s": generator.normal(size=3000).round(3),
            "y": generator.random(3000) < rate,
            "w": generator.exponential(size=3000),
        }
    )
    frame.loc[0, "y"] = True
    bins, resolution = Bins.concat_groups([build_exact_bins(frame)] * 2), Resolution(1 / 50, 0.5)
    compacted_bins = bins.compact_bins(resolution, [0.1234])
    assert compacted_bins.has_resolution(resolution).all()
    assert len(compacted_bins.lo) < 2 * 250
    assert not compacted_bins.is_split_by(np.array([0.1234])).any()
    assert compacted_bins.ks_gap[compacted_bins.ks_bin_indices] == pytest.approx(bins.ks_gap[bins.ks_bin_indices])
