"""Rescans refine the bins of a live evaluation, and leave one without rows unchanged."""

from dataclasses import replace

import numpy as np
import pytest

from spark_eval import evaluate
from spark_eval.analysis import row_access
from tests.support.datasets import generate_predictions


@pytest.fixture
def evaluation(force_distributed):
    evaluation = evaluate(generate_predictions(5000), "y", "s", tolerance=0.01).evaluation
    assert evaluation.bins.has_multiple_scores.any()
    return evaluation


def get_inner_threshold(bins):
    """Return a threshold that falls inside a bin."""
    return float(bins.hi[bins.has_multiple_scores][0])


def mark_all_bins(bins):
    return np.ones(len(bins.hi), bool)


def test_split_at_thresholds_inner_threshold_becomes_bin_edge(evaluation):
    threshold = get_inner_threshold(evaluation.bins)
    assert evaluation.bins.is_split_by(np.array([threshold])).all()
    split_evaluation = row_access.split_at_thresholds(evaluation, (threshold,))
    assert not split_evaluation.bins.is_split_by(np.array([threshold])).any()
    assert row_access.split_at_thresholds(split_evaluation, (threshold,)) is split_evaluation


def test_refine_bins_if_exact_refines_only_at_zero_tolerance(evaluation):
    assert row_access.refine_bins_if_exact(evaluation, mark_all_bins) is evaluation
    refined = row_access.refine_bins_if_exact(evaluation.with_exact_tables(), mark_all_bins)
    assert not refined.bins.has_multiple_scores.any()


def test_rescans_without_aggregation_return_evaluation_unchanged(evaluation):
    detached = replace(evaluation, aggregation=None)
    assert row_access.split_at_thresholds(detached, (get_inner_threshold(evaluation.bins),)) is detached
    assert row_access.refine_bins(detached, mark_all_bins) is detached
    assert row_access.refine_for_storage(detached) is detached
