"""Metrics on public data sets match the values that their sources publish, to the published precision."""

import json

import numpy as np
import pandas as pd
import pytest

import spark_eval
from tests.support.environment import PUBLIC_DATA_DIRECTORY

pytestmark = pytest.mark.skipif(
    not PUBLIC_DATA_DIRECTORY.exists(), reason="the public tables are not in ../shared/data"
)


def load_published_entry(file_name):
    entries = json.loads((PUBLIC_DATA_DIRECTORY / "published.json").read_text())
    return next(entry for entry in entries if entry["file"] == file_name)


def evaluate_published_table(file_name, **options):
    """Return the result for a public data set, and a function that asserts one of its published values."""
    entry = load_published_entry(file_name)
    result = spark_eval.evaluate(
        PUBLIC_DATA_DIRECTORY / file_name,
        entry["label_column"],
        entry["score_columns"],
        positive=entry["positive_label"],
        lower_is_positive=not entry["higher_is_positive"],
        **options,
    )

    def assert_published(name, value):
        published = entry["published"][name]
        tolerance = max(0.5001 * 10.0 ** -published["decimals"], 1e-12)
        assert np.asarray(value, dtype=float) == pytest.approx(published["value"], abs=tolerance), name

    return result, assert_published


def test_auc_intervals_and_comparisons_match_delong_1988():
    result, assert_published = evaluate_published_table("delong_ovarian.csv")
    for row in result.metrics.itertuples():
        for name, value in (
            ("auc", row.auc),
            ("delong_se", row.auc_se),
            ("delong_ci95_low", row.auc_ci_low),
            ("delong_ci95_high", row.auc_ci_high),
        ):
            assert_published(f"{name}[{row.model}]", value)
    for model in ("alb", "tp"):
        row = result.compare(model, "totscore").iloc[0]
        for name, value in (
            ("auc_diff", row.auc_difference),
            ("diff_ci95_low", row.ci_low),
            ("diff_ci95_high", row.ci_high),
            ("paired_chi2", row.z**2),
        ):
            assert_published(f"{name}[{model}-totscore]", value)


def test_auc_and_se_match_hanley_mcneil(execution_path):
    result, assert_published = evaluate_published_table("hanley_mcneil.csv")
    columns = {"delong_se": "auc_se", "delong_ci95_low": "auc_ci_low", "delong_ci95_high": "auc_ci_high"}
    for name in ("auc", "mann_whitney_u", *columns):
        assert_published(name, result.metrics[columns.get(name, name)][0])


def test_roc_curve_matches_fawcett():
    result, assert_published = evaluate_published_table("fawcett.csv")
    assert_published("auc", result.auc)
    assert_published("roc_fpr", result.curve().fpr)
    assert_published("roc_tpr", result.curve().tpr)


def test_binary_metrics_match_yardstick():
    from spark_eval.metrics.discrimination import compute_trapezoid_pr_auc

    result, assert_published = evaluate_published_table("two_class_example.csv")
    weighted_result, _ = evaluate_published_table("two_class_example.csv", weight="weight")
    for name in ("auc", "average_precision", "log_loss"):
        assert_published(name, result.metrics[name][0])
        assert_published(f"weighted_{name}", weighted_result.metrics[name][0])
    top_band = result.gains(depths=9 / 500).iloc[0]
    assert_published("brier", result.metrics.brier[0])
    assert_published("gini_gain_capture", result.gini)
    assert_published("lift_top_9_rows", top_band.lift)
    assert_published("gain_percent_top_9_rows", 100 * top_band.captured)
    assert_published("pr_auc_trapezoid", compute_trapezoid_pr_auc(result.evaluation.bins)[0])


def test_calibration_bins_match_cell_segmentation_example():
    result, assert_published = evaluate_published_table("cell_segmentation.csv")
    bins = result.calibration(10, strategy="equal_width", level=0.9).query("model == '.pred_good'")
    for name, column in {
        "total": "rows",
        "events": "positives",
        "rate": "observed",
        "ci90_low": "ci_low",
        "ci90_high": "ci_high",
    }.items():
        assert_published(f"calibration_bin_{name}", bins[column])
    rates = result.at_threshold([0.5, 0.6, 0.7, 0.8, 0.9]).query("model == '.pred_good'")
    assert_published("sensitivity_at_0.5_0.6_0.7_0.8_0.9", rates.tpr)
    assert_published("specificity_at_0.5_0.6_0.7_0.8_0.9", rates.tnr)


def test_auc_gini_and_ks_match_riskr():
    result, assert_published = evaluate_published_table("riskr_credit.csv")
    mirrored_result = spark_eval.evaluate(
        PUBLIC_DATA_DIRECTORY / "riskr_credit.csv", "target", "score", positive=0, lower_is_positive=True
    )
    for name in ("auc", "gini", "ks"):
        assert_published(name, getattr(result, name))
        assert_published(name, getattr(mirrored_result, name))


def test_multiclass_metrics_match_hpc_cv_example():
    entry = load_published_entry("hpc_cv.csv")
    result = spark_eval.evaluate_multiclass(PUBLIC_DATA_DIRECTORY / "hpc_cv.csv", "obs", entry["score_columns"])
    folds = pd.read_csv(PUBLIC_DATA_DIRECTORY / "hpc_cv.csv").query("Resample >= 'Fold06'")
    last_folds_auc = spark_eval.evaluate_multiclass(folds, "obs", entry["score_columns"]).metrics.auc_ovo_macro[0]
    metrics = result.metrics.iloc[0].to_dict() | {"auc_ovo_macro[Fold06..Fold10]": last_folds_auc}
    metrics |= {"half_brier": metrics["brier"] / 2, "top_2_accuracy": result.top_k(2).top_k_accuracy[0]}
    for name, published in entry["published"].items():
        assert metrics[name] == pytest.approx(published["value"], abs=10.0 ** -published["decimals"]), name
