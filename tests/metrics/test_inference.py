"""Standard errors, intervals and tests, against reference implementations and by simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spark_eval import evaluate
from tests.support.datasets import generate_predictions, sigmoid
from tests.support.oracles import compute_pair_matrix


def test_auc_se_and_mann_whitney_with_ties_match_references(write_table):
    frame = generate_predictions(900).assign(s=lambda rows: (0.1 * rows.s + rows.w / 6).round(2))
    row = evaluate(write_table(frame), "y", "s", level=0.9).metrics.iloc[0]
    pairs = compute_pair_matrix(frame.y, frame.s)
    se = np.sqrt(pairs.mean(1).var(ddof=1) / pairs.shape[0] + pairs.mean(0).var(ddof=1) / pairs.shape[1])
    test = stats.mannwhitneyu(frame.s[frame.y == 1], frame.s[frame.y == 0], method="asymptotic")
    assert (row.auc, row.auc_se, row.gini_se) == pytest.approx((pairs.mean(), se, 2 * se), rel=1e-12)
    assert row.auc_ci_high == pytest.approx(pairs.mean() + stats.norm.ppf(0.95) * se)
    assert (row.mann_whitney_u, row.mann_whitney_p_value) == pytest.approx((test.statistic, test.pvalue), rel=1e-9)


@pytest.mark.parametrize("design", ["plain", "down-sampled", "clustered"])
def test_auc_interval_each_sampling_design_has_nominal_coverage(write_table, design):
    """1,000 samples, one per segment, from two normal classes whose true AUC is known."""
    generator, sample_count, sample_size = np.random.default_rng(5), 1000, 800
    sample = np.repeat(np.arange(sample_count), sample_size)
    user = np.arange(len(sample)) // (5 if design == "clustered" else 1)
    if design == "clustered":
        y = generator.random(len(sample)) < generator.uniform(0, 0.6, user[-1] + 1)[user]
    else:
        y = generator.random(len(sample)) < 0.2
    user_effect = generator.normal(0, 1, (user[-1] + 1, 2))[user, y.astype(int)]
    scores = y + np.sqrt(0.7) * user_effect + np.sqrt(0.3) * generator.normal(size=len(y))
    frame = pd.DataFrame({"y": y, "s": scores, "sample": sample, "user": user})
    options = {"cluster": "user"} if design == "clustered" else {}
    if design == "down-sampled":
        sampling_rate = np.where(frame.y, 1, np.where(frame.s > 0.5, 0.6, 0.2))
        frame, options = frame.assign(w=1 / sampling_rate)[generator.random(len(y)) < sampling_rate], {"weight": "w"}
    metrics = evaluate(write_table(frame), "y", "s", by="sample", **options).metrics[1:]
    true_auc = stats.norm.cdf(1 / np.sqrt(2))
    assert 0.93 <= ((metrics.auc_ci_low <= true_auc) & (true_auc <= metrics.auc_ci_high)).mean() <= 0.97


@pytest.mark.parametrize(
    ("positives", "negatives", "shift"), [(2, 50, 2), (5, 50, 1), (10, 10, 2.5), (30, 300, 1), (200, 200, 1)]
)
def test_auc_interval_small_samples_has_nominal_coverage(positives, negatives, shift):
    trial_count, y = 1000, np.repeat([1, 0], [positives, negatives])
    noise = np.random.default_rng(0).normal(size=(trial_count, len(y)))
    rows = pd.DataFrame(
        {"y": np.tile(y, trial_count), "s": (noise + shift * y).ravel(), "trial": np.repeat(range(trial_count), len(y))}
    )
    metrics, true_auc = evaluate(rows, "y", "s", by="trial").metrics[1:], stats.norm.cdf(shift / 2**0.5)
    coverage = ((metrics.auc_ci_low <= true_auc) & (true_auc <= metrics.auc_ci_high)).mean()
    assert 0.92 <= coverage <= (0.975 if positives >= 30 else 1)


def test_clustered_jeffreys_test_correct_model_keeps_significance_level():
    generator, trial_count, user_count = np.random.default_rng(0), 400, 300
    s = sigmoid(generator.normal(-2, 1, trial_count * user_count))
    unique_rows = pd.DataFrame(
        {
            "s": s,
            "y": generator.random(len(s)) < s,
            "user": range(len(s)),
            "trial": np.repeat(range(trial_count), user_count),
        }
    )
    rows = unique_rows.loc[unique_rows.index.repeat(generator.integers(1, 6, len(unique_rows)))]
    grades = evaluate(rows, "y", "s", by="trial", cluster="user").grades([0.15]).query("segment != 'all'")
    assert 0.025 < (grades.jeffreys_p_value < 0.05).mean() < 0.08


def test_auc_interval_separated_classes_has_positive_width():
    row = evaluate(pd.DataFrame({"y": [0] * 50 + [1] * 2, "s": range(52)}), "y", "s").metrics.iloc[0]
    assert row.auc_ci_low < 0.8 < row.auc_ci_high == 1
