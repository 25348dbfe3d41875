"""Results on distributed execution paths lie within their error bounds, on every route."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import evaluate, score_distribution
from tests.support.datasets import SCORE_DISTRIBUTIONS, generate_predictions
from tests.support.environment import every_route
from tests.support.error_bounds import SINGLE_SCAN_DISTRIBUTIONS, check_distribution_bounds
from tests.support.oracles import assert_counts_match_thresholds, assert_within_error_bounds


@pytest.mark.parametrize("tolerance", [1e-4, 0])
@pytest.mark.parametrize("name", SCORE_DISTRIBUTIONS)
@pytest.mark.slow
def test_evaluate_each_score_distribution_is_within_bounds(write_table, force_distributed, name, tolerance):
    force_distributed(probe_rows=16_384, partition_records=40_000, sample_rate=0.05)
    result = check_distribution_bounds(write_table, name, 120_000, tolerance)
    if tolerance and name in SINGLE_SCAN_DISTRIBUTIONS - {"click rates"}:
        assert (result.run["path"], result.run["scans"]) == ("binned", 1)


@every_route
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_evaluate_with_segments_models_and_weights_is_within_bounds(write_table, force_distributed, tolerance):
    force_distributed(partition_records=30_000)
    frame = generate_predictions(40_000)
    frame.loc[::50, "other"], frame.loc[:30, "country"] = np.nan, None
    frame["points"] = np.round(600 - 200 * frame.s)
    models = ["s", "other", "points"]
    result = evaluate(
        write_table(frame, files=2),
        "y",
        models,
        weight="w",
        lower_is_positive=["points"],
        by=["country", ("country", "device")],
        thresholds=[0.2, 550],
        tolerance=tolerance,
    )
    assert len(result.metrics) == 3 * (1 + 4 + 8)
    assert result.run["scans"] <= 2
    frame["points"], curves = -frame.points, result.curve().groupby(["model", "segment"])
    for _, row in result.metrics.iterrows():
        rows = frame
        if row.segment != "all":
            rows = rows[rows.country.isna() if pd.isna(row.country) else rows.country == row.country]
        if "device" in row.segment:
            rows = rows[rows.device == row.device]
        assert row.rows_missing == rows[row.model].isna().sum()
        rows = rows.dropna(subset=row.model)
        assert_within_error_bounds(row, rows, score=row.model, weight="w", tolerance=tolerance)
        curve = curves.get_group((row.model, row.segment))
        assert_counts_match_thresholds(
            curve.assign(threshold=curve.threshold * (-1 if row.model == "points" else 1)),
            rows,
            score=row.model,
            weight="w",
        )


@every_route
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_evaluate_rerun_or_shuffled_rows_agree_within_bounds(write_table, force_distributed, tolerance):
    frame = generate_predictions(30_000)
    rows = write_table(frame)
    original, rerun = (evaluate(rows, "y", "s", tolerance=tolerance).metrics for _ in range(2))
    pd.testing.assert_frame_equal(original, rerun, check_exact=True)
    shuffled = evaluate(
        write_table(frame.sample(frac=1, random_state=1), files=5), "y", "s", tolerance=tolerance
    ).metrics
    assert abs(original.auc[0] - shuffled.auc[0]) <= original.auc_error_bound[0] + shuffled.auc_error_bound[0] + 1e-14


def select_objective_bound(table, objective):
    """Keep only the bound of `objective`: the counts' bounds apply to the selected threshold, not the optimal one."""
    return table.assign(objective=table[objective]).drop(columns=["tp_error_bound", "fp_error_bound"])


TABLES = {
    "metrics": lambda result: result.metrics,
    "gains": lambda result: result.gains(),
    "at_threshold": lambda result: result.at_threshold([0.1, 0.33]),
    "partial_auc": lambda result: result.partial_auc(0.1),
    "calibration": lambda result: result.calibration(),
    "calibration_summary": lambda result: result.calibration_summary(),
    "grades": lambda result: result.grades([0.1, 0.3]),
    "best_threshold": lambda result: select_objective_bound(result.best_threshold(), "youden_j"),
    "operating_point": lambda result: select_objective_bound(result.operating_point(fpr=0.1), "tpr"),
    "compare": lambda result: result.compare("s", "other"),
    "test_auc": lambda result: result.test_auc(0.77),
    "psi": lambda result: result.psi(
        score_distribution(generate_predictions(900, 5), ["s", "other"], by=list(result.settings.by))
    ),
}


@pytest.mark.parametrize("by", [None, "country"])
@pytest.mark.slow
def test_every_table_binned_is_within_bounds_of_exact(request, write_table, by):
    frame = generate_predictions(40_000)

    def compute_tables(data, tolerance, expected_path):
        result = evaluate(data, "y", ["s", "other"], by=by, tolerance=tolerance)
        assert result.run["path"] == expected_path
        return {name: compute_table(result) for name, compute_table in TABLES.items()}

    expected_tables = compute_tables(frame, 0, "exact")
    request.getfixturevalue("force_distributed")
    directory = write_table(frame)
    binned_tables, exact_tables = compute_tables(directory, 1e-4, "binned"), compute_tables(directory, 0, "exact")
    for name, expected in expected_tables.items():
        pd.testing.assert_frame_equal(exact_tables[name], expected, rtol=1e-8, atol=1e-10, obj=name)
        binned = binned_tables[name]
        bounds = binned.filter(regex="error_bound$")
        assert len(bounds.columns) or np.allclose(
            binned.select_dtypes("number"), expected.select_dtypes("number"), equal_nan=True
        ), name
        for bound_column in bounds:
            if (metric := bound_column.removesuffix("_error_bound")) in expected:
                errors = (binned[metric] - expected[metric]).abs()
                assert not (errors > bounds[bound_column] + 1e-10).any(), (name, metric)
