"""Quantile and fixed-edge calibration bins, against pandas."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import Gate, SparkEvalError, evaluate, merge, score_distribution
from tests.support.calibration import compute_decile_gaps, generate_miscalibrated_rows


def test_calibration_rare_event_uses_deciles_in_table_gate_and_plot():
    rows = generate_miscalibrated_rows(60_000, -5.5)
    result, expected_ece = evaluate(rows, "y", "p"), compute_decile_gaps(rows).mean()
    assert result.calibration_summary().ece[0] == pytest.approx(expected_ece)
    assert result.calibration_summary(strategy="equal_width").ece[0] < expected_ece / 3
    verdicts = result.check([Gate("ece", max=expected_ece * 1.01), Gate("ece", max=expected_ece * 0.99)])
    assert list(verdicts.status) == ["pass", "fail"]
    assert list(result.plot.calibration().data[0].x) == pytest.approx(list(result.calibration().predicted), rel=1e-3)


def test_calibration_plot_without_labels_is_refused():
    plots = score_distribution(generate_miscalibrated_rows(100, -1.0), "p").plot
    with pytest.raises(SparkEvalError, match="needs labels"):
        plots.calibration()
    assert [trace.name for trace in plots.distribution().data] == ["p: all rows"]


@pytest.mark.parametrize("mean_logit", [-5.5, -1.0])
@pytest.mark.parametrize("decimals", [3, 15])
@pytest.mark.parametrize("is_pooled", [False, True])
def test_calibration_summary_from_bins_has_true_and_tight_bound(force_distributed, mean_logit, decimals, is_pooled):
    parts = [generate_miscalibrated_rows(30_000, mean_logit + seed / 4, seed).round(decimals) for seed in range(3)]
    rows = pd.concat(parts)
    result = merge([evaluate(part, "y", "p") for part in parts]) if is_pooled else evaluate(rows, "y", "p")
    summary = result.calibration_summary().iloc[0]
    # Giving each row of a tie the tie's mean label splits the tie pro rata.
    ordered = rows.assign(y=rows.groupby("p").y.transform("mean")).sort_values("p")
    gaps = np.abs((ordered.p - ordered.y).to_numpy().reshape(10, -1).mean(axis=1))
    assert abs(summary.ece - gaps.mean()) <= summary.ece_error_bound + 1e-12
    assert abs(summary.max_calibration_error - gaps.max()) <= summary.max_calibration_error_error_bound + 1e-12
    assert summary.ece_error_bound < summary.ece / 3


def test_fixed_edges_float32_scores_equal_to_edge_are_in_upper_band():
    edges = [0.01, 0.03, 0.7, 0.9]  # float32 rounds each of these down
    rows = pd.DataFrame({"p": np.float32([0.001, *edges]).repeat(4), "y": [0, 1] * 10})
    result, as_double = evaluate(rows, "y", "p"), evaluate(rows.assign(p=rows.p.astype(str)), "y", "p")
    assert list(result.grades(edges).rows) == list(result.calibration(edges=edges).rows) == [4] * 5
    assert list(result.grades(edges).score_to[:-1]) == edges
    assert list(result.calibration(strategy="equal_width").rows) == [12, 0, 0, 0, 0, 0, 0, 4, 0, 4]
    assert result.psi(as_double, edges=edges).psi[0] == as_double.psi(result, edges=edges).psi[0] == 0
    assert list(result.psi_bands(as_double, edges=edges).current_share) == pytest.approx([0.2] * 5)
