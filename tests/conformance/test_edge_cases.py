"""Ties, extreme scores, weights and file counts, on each route and execution path."""

import math

import numpy as np
import pytest

from spark_eval import evaluate
from tests.support.environment import every_route


@every_route
def test_auc_tied_scores_count_half(write_table, execution_path):
    tied = evaluate(write_table(s=[0.5] * 4, y=[1, 0, 1, 0]), "y", "s")
    assert (tied.auc, tied.ks, tied.metrics.auc_se[0], tied.metrics.mann_whitney_p_value[0]) == (0.5, 0, 0, 1)
    result = evaluate(write_table(s=[1, 2, 2, 3], y=[0, 0, 1, 1]), "y", "s")
    assert (result.auc, result.metrics.auc_error_bound[0]) == (0.875, 0)
    assert result.run["path"] == ("binned" if execution_path == "binned" else "exact")


@every_route
def test_gains_tie_across_band_edge_is_prorated(write_table, execution_path):
    band = evaluate(write_table(s=[0.9] + [0.1] * 9, y=[1, 1] + [0] * 8), "y", "s").gains(10).iloc[1]
    assert (band.depth, band.captured, band.cumulative_lift) == pytest.approx((0.2, 5 / 9, 25 / 9))
    assert band.captured_error_bound == 0


@every_route
def test_metrics_scores_outside_unit_interval_have_auc_but_no_log_loss(write_table, execution_path):
    rows = write_table(small=[0.001, 0.002, 0.003, 0.004], beyond=[0.9, 0.95, 1.5, 1.6], y=[0, 0, 1, 1])
    metrics = evaluate(rows, "y", ["small", "beyond"]).metrics
    assert list(metrics.auc) == [1, 1]
    assert list(metrics.log_loss.isna()) == [False, True]
    assert "outside [0, 1]" in metrics.note[1]


@pytest.mark.parametrize("partitions", [1, 7, 64])
def test_auc_any_file_count_is_unchanged(write_table, execution_path, force_distributed, partitions):
    force_distributed(probe_rows=5000 if execution_path == "driver" else 100, partition_records=800)
    rows = write_table(s=np.arange(2000) / 2000, y=np.arange(2000) % 2, files=partitions)
    assert evaluate(rows, "y", "s").auc == pytest.approx(0.5005, abs=1e-12)


@every_route
def test_auc_total_pools_rows_and_one_class_segment_is_null(write_table, execution_path):
    rows = write_table(day=list("AABBCC"), s=[0.1, 0.2, 0.8, 0.9, None, 0.0], y=[0, 1, 0, 1, 1, 0])
    metrics = evaluate(rows, "y", "s", by="day").metrics.set_index("segment")
    assert list(metrics.auc[:3]) == [5 / 6, 1, 1]
    assert math.isnan(metrics.auc["day=C"])
    assert "one class" in metrics.note["day=C"]
    assert list(metrics.rows_missing) == [1, 0, 0, 1]


@every_route
def test_auc_huge_and_zero_weights_are_applied(write_table, execution_path):
    assert evaluate(write_table(s=[0.9, 0.1], y=[1, 0], w=[4_000_000_000] * 2), "y", "s", weight="w").auc == 1
    result = evaluate(write_table(s=[0.9, 0.5, 0.1, 0.7], y=[0, 1, 0, 0], w=[1, 1, 9, 0]), "y", "s", weight="w")
    assert result.auc == pytest.approx(0.9)
    assert (result.metrics.rows[0], result.metrics.rows_zero_weight[0]) == (3, 1)
