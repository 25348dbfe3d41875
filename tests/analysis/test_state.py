"""`HistogramState` gives the same answers whether its bins are in memory or remote."""

from dataclasses import replace

import numpy as np
import pytest

from spark_eval import evaluate
from spark_eval.analysis.state import AdditiveState, HistogramState, build_histogram_state
from spark_eval.core.errors import ChangedError, NoDataError
from tests.support.datasets import generate_predictions


@pytest.fixture(scope="module")
def evaluation():
    return evaluate(generate_predictions(300), "y", "s", by="country").evaluation


@pytest.fixture
def make_remote_evaluation(evaluation, set_tuning):
    """A function that returns `evaluation` with only the total in memory, and the bins of `group_indices` remote."""
    set_tuning(max_collected_bins=0)

    def make_evaluation(*group_indices):
        def read_batches():
            for group_index in (*group_indices, 0):
                yield evaluation.groups.take([group_index]), evaluation.bins.take_groups(np.array([group_index]))

        return replace(evaluation, state=build_histogram_state(evaluation.groups, read_batches(), read_batches))

    return make_evaluation


def count_positives(bins, groups):
    return {"group": np.arange(len(bins)), "positives": bins.positives}


def test_apply_kernel_unordered_remote_bins_returns_display_order(evaluation, make_remote_evaluation):
    remote = make_remote_evaluation(3, 1, 2)
    assert list(remote.in_memory_group_indices) == [0]
    table = remote.apply_kernel(count_positives)
    assert (list(table["group"]), list(table["positives"])) == ([0, 1, 2, 3], list(evaluation.metrics["positives"]))


@pytest.mark.parametrize("group_indices", [(1, 2), ()])
def test_apply_kernel_missing_remote_group_raises(make_remote_evaluation, group_indices):
    with pytest.raises(ChangedError):
        make_remote_evaluation(*group_indices).apply_kernel(count_positives)


def test_collect_groups_remote_bins_are_fetched_and_detached(evaluation, make_remote_evaluation):
    collected = make_remote_evaluation(3, 1, 2).collect_groups(np.array([3, 0, 2]))
    assert list(collected.in_memory_group_indices) == [0, 2, 3]
    assert list(collected.bins.positives) == list(evaluation.metrics["positives"][[0, 2, 3]])
    assert (collected.histograms.map_remote_bins, collected.can_rescan) == (None, False)


@pytest.mark.parametrize("state", [HistogramState(), AdditiveState(sums=None)])
def test_evaluation_without_bins_has_no_histogram_table(evaluation, state):
    evaluation = replace(evaluation, state=state)
    assert (evaluation.select_segment().bins, list(evaluation.iter_bins())) == (None, [])
    with pytest.raises(NoDataError, match="no usable row"):
        evaluation.apply_kernel(count_positives)
