"""The error bound check that runs on both reduced and full-size inputs."""

import numpy as np

from spark_eval import evaluate
from tests.support.datasets import SCORE_DISTRIBUTIONS, generate_distribution_rows
from tests.support.oracles import assert_counts_match_thresholds, assert_within_error_bounds

SINGLE_SCAN_DISTRIBUTIONS = set(SCORE_DISTRIBUTIONS) - {"saturated", "rare", "wide weights"}


def check_distribution_bounds(write_table, name, row_count, tolerance):
    """Evaluate rows of the score distribution `name`, check metrics, curve and gains, and return the result."""
    frame = generate_distribution_rows(name, row_count)
    weight = "w" if "w" in frame else None
    result = evaluate(write_table(frame, files=3), "y", "s", weight=weight, tolerance=tolerance)
    frame = frame.iloc[np.argsort(frame.s.to_numpy())]  # each reference sorts again, which is then fast
    assert_within_error_bounds(result.metrics.iloc[0], frame, weight=weight, tolerance=tolerance)
    curve = result.curve()
    assert len(curve) <= 2000
    assert_counts_match_thresholds(curve, frame, weight=weight)
    if not weight:
        gains = result.gains(depths=[0.001, 0.01, 0.1, 0.5])
        cumulative = frame.groupby(frame.s.astype(float) + 0.0).y.agg(["size", "sum"]).iloc[::-1].cumsum()
        positives = np.interp(
            gains.depth * row_count, np.append(0, cumulative["size"]), np.append(0, cumulative["sum"])
        )
        assert np.all(abs(gains.captured - positives / frame.y.sum()) <= gains.captured_error_bound + 1e-12)
    return result
