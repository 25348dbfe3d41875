"""Sampling weights, frequency weights, trials and sampled negatives."""

import math

import numpy as np
import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route


@every_route
@pytest.mark.parametrize("weight", [None, "w"])
def test_negative_sampling_rate_sampled_rows_match_full_population(write_table, force_distributed, weight):
    sample = generate_predictions(5000)
    sample["y"] = sample.y.mask(sample.index < 300)
    population = pd.concat([sample, *[sample[sample.y == 0]] * 3])
    exact = evaluate(write_table(sample), "y", "s", negative_sampling_rate=0.25, weight=weight, tolerance=0)
    binned = evaluate(write_table(sample), "y", "s", negative_sampling_rate=0.25, weight=weight)
    expected = evaluate(population, "y", "s", weight=weight, tolerance=0)
    for name in ("auc", "base_rate", "average_precision", "log_loss", "predicted_over_observed"):
        assert exact.metrics[name][0] == pytest.approx(expected.metrics[name][0]), name
        assert binned.metrics[name][0] == pytest.approx(expected.metrics[name][0], rel=1e-3), name
    assert list(exact.gains(top=[500, 2000]).cumulative_lift) == pytest.approx(
        list(expected.gains(top=[500, 2000]).cumulative_lift)
    )
    assert list(exact.calibration(4).observed) == pytest.approx(list(expected.calibration(4).observed))
    assert exact.psi(expected).psi[0] == pytest.approx(0, abs=1e-9)
    assert exact.metrics.auc_se[0] > expected.metrics.auc_se[0]


@every_route
def test_trials_rate_or_count_labels_expand_to_both_classes(write_table):
    for y in ([0.1, 0.8], [1, 8]):
        row = evaluate(write_table(y=y, s=[0.2, 0.7], n=[10, 10]), "y", "s", trials="n").metrics.iloc[0]
        assert (row.auc, row.positives, row.negatives) == pytest.approx((0.853535, 9, 11), abs=1e-6)


@pytest.mark.parametrize("invalid_weight", [-1.0, math.inf])
@every_route
def test_weights_negative_or_infinite_raise(write_table, execution_path, invalid_weight):
    with pytest.raises(SparkEvalError, match=r'Weight column "w" holds "(-1.0|Infinity)"'):
        evaluate(write_table(s=[0.9, 0.5, 0.1], y=[0, 1, 0], w=[1, 1, invalid_weight]), "y", "s", weight="w")


def test_weights_sampling_are_scale_invariant_and_frequency_repeat_rows(write_table, execution_path, force_distributed):
    force_distributed(probe_rows=5000 if execution_path == "driver" else 50, partition_records=400)
    frame = generate_predictions(400).round(1).assign(w=lambda rows: np.ceil(rows.w), big=lambda rows: rows.w * 1e6)
    rows, repeated = write_table(frame), write_table(frame.loc[frame.index.repeat(frame.w)])
    columns = ["auc", "auc_se", "ks", "average_precision", "log_loss", "brier", "mann_whitney_p_value"]

    def collect_metrics(data, **options):
        result = evaluate(data, "y", ["s", "other"], **options)
        return [*result.metrics[columns].iloc[0], result.compare("s", "other").se[0], *result.calibration(4).ci_high]

    assert collect_metrics(rows, weight="w") == pytest.approx(collect_metrics(rows, weight="big"), rel=1e-9)
    assert collect_metrics(rows, weight="w", weight_kind="frequency") == pytest.approx(
        collect_metrics(repeated), rel=1e-9
    )
    with pytest.raises(SparkEvalError, match="whole numbers"):
        evaluate(rows, "y", "s", weight="s", weight_kind="frequency")
