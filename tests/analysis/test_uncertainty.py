"""Bootstrap intervals, cross-validation folds, clustered intervals and the test against a reference AUC."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from spark_eval import evaluate
from tests.support.datasets import generate_predictions
from tests.support.oracles import compute_sklearn_metrics


def test_bootstrap_from_bins_matches_row_resampling(write_table):
    frame, generator = generate_predictions(2000), np.random.default_rng(0)
    result = evaluate(write_table(frame), "y", "s")
    intervals = result.bootstrap(1000, seed=3, depths=0.1, fprs=0.2).set_index("metric")
    pd.testing.assert_frame_equal(intervals, result.bootstrap(1000, seed=3, depths=0.1, fprs=0.2).set_index("metric"))
    assert not intervals.equals(result.bootstrap(1000, seed=4, depths=0.1, fprs=0.2).set_index("metric"))
    replicates = []
    for _ in range(300):
        rows = frame.groupby("y").sample(frac=1, replace=True, random_state=generator)
        threshold = rows.s[rows.y == 0].quantile(0.8)
        point_metrics = {
            "lift": rows.nlargest(200, "s").y.mean() / rows.y.mean(),
            "tpr": (rows.s[rows.y == 1] >= threshold).mean(),
        }
        replicates.append(compute_sklearn_metrics(rows.y, rows.s + 1) | point_metrics)
    for name, values in pd.DataFrame(replicates).drop(columns="auc").items():
        assert intervals.se[name] == pytest.approx(values.std(), rel=0.15)
        assert [intervals.ci_low[name], intervals.ci_high[name]] == pytest.approx(
            values.quantile([0.025, 0.975]).tolist(), abs=0.6 * values.std()
        )


def test_auc_test_against_reference_value_matches_z_test(write_table):
    result = evaluate(write_table(generate_predictions(2000)), "y", "s")
    row, z = result.test_auc(0.8).iloc[0], (result.auc - 0.8) / result.metrics.auc_se[0]
    assert (row.z, row.p_value, row.p_value_worse) == pytest.approx((z, 2 * stats.norm.sf(abs(z)), stats.norm.cdf(z)))


def test_across_folds_three_folds_match_sklearn_mean_and_std(write_table):
    frame = generate_predictions(900).assign(fold=np.arange(900) % 3)
    row = evaluate(write_table(frame), "y", "s", by="fold").across_folds().set_index("metric").loc["auc"]
    aucs = [roc_auc_score(rows.y, rows.s) for _, rows in frame.groupby("fold")]
    assert (row.pooled, row["mean"], row["std"], row.folds) == pytest.approx(
        (roc_auc_score(frame.y, frame.s), np.mean(aucs), np.std(aucs, ddof=1), 3)
    )


def get_uncertainty_columns(result):
    tables = [
        result.metrics,
        result.compare("s", "other"),
        result.test_auc(0.7),
        result.grades([0.1, 0.3]),
        result.calibration(5),
        result.calibration_summary(),
        result.bootstrap(50),
    ]
    return [table.filter(regex="_ci_|^ci_|_se$|^se$|p_value$|^z$") for table in tables]


@pytest.mark.parametrize(("repeats", "is_large"), [(2, False), (5, False), (3, True)])
def test_clustered_intervals_repeated_rows_are_unchanged(request, repeats, is_large):
    if is_large:
        request.getfixturevalue("force_distributed")(probe_rows=100, partition_records=400)
    frame = generate_predictions(400).assign(user=np.arange(400) // 2)
    original_result, repeated_result = (
        evaluate(rows, "y", ["s", "other"], cluster="user", tolerance=0)
        for rows in (frame, pd.concat([frame] * repeats))
    )
    for original_table, repeated_table in zip(
        get_uncertainty_columns(original_result), get_uncertainty_columns(repeated_result), strict=True
    ):
        pd.testing.assert_frame_equal(original_table, repeated_table, rtol=1e-6)
    assert sum(table.shape[1] for table in get_uncertainty_columns(original_result)) > 12
