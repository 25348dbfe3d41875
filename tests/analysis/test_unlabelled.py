"""A run with no labels reports nothing that needs them."""

import pickle

import numpy as np
import pandas as pd
import pytest

from spark_eval import evaluate, load, merge, score_distribution
from spark_eval.core.task_registry import get_task
from tests.support.datasets import generate_predictions

ROWS = generate_predictions(400).assign(fold=lambda rows: rows.device)
OPTIONS = {"score": ["s", "other"], "by": "fold"}
ARGUMENTS = {
    "at_threshold": {"threshold": 0.3},
    "operating_point": {"depth": 0.2},
    "profit_curve": {"payoff": {"tp": 5, "fp": -1}},
    "partial_auc": {"max_fpr": 0.2},
    "grades": {"edges": [0.2], "names": ["A", "B"]},
    "bootstrap": {"replicates": 10},
    "test_auc": {"reference": 0.7},
    "compare": {"model": "s", "baseline": "other"},
    "compare_segments": {"segment": "fold=0", "baseline": "fold=1"},
    "swap_sets": {"model": "s", "baseline": "other", "depth": 0.2},
}


def assert_only_label_free_values(table, labelled):
    """Assert that every value which the unlabelled table has is the one that labels give."""
    assert set(table.note) == {"the run has no labels"}
    non_null = table.drop(columns="note").dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(non_null, labelled[non_null.columns], check_dtype=False)


@pytest.mark.parametrize("name", [name for name, spec in get_task("binary").tables.items() if spec.compute])
def test_table_without_labels_keeps_only_label_free_values(name):
    unlabelled, labelled = score_distribution(ROWS, **OPTIONS), evaluate(ROWS, "y", **OPTIONS)
    assert_only_label_free_values(
        *(getattr(result, name)(**ARGUMENTS.get(name, {})) for result in (unlabelled, labelled))
    )


def test_threshold_chosen_by_labels_is_null_without_labels():
    result = score_distribution(ROWS, **OPTIONS)
    for table in (result.operating_point(fpr=0.1), result.best_threshold("profit", payoff={"tp": 5, "fp": -1})):
        assert table[["threshold", "depth"]].isna().all(axis=None)
    assert result.operating_point(top=40).depth[0] == 0.1


def test_metrics_without_labels_are_null_in_every_copy(tmp_path):
    result = score_distribution(ROWS, **OPTIONS)
    result.save(tmp_path, "run", "2027-01-01")
    pooled = merge([score_distribution(ROWS[index::2], **OPTIONS) for index in range(2)])
    labelled = evaluate(ROWS, "y", **OPTIONS)
    for copy in (result, pickle.loads(pickle.dumps(result)), load(tmp_path, "run", "2027-01-01"), pooled):
        assert_only_label_free_values(copy.metrics[labelled.metrics.columns], labelled.metrics)
        assert copy.metrics[["positives", "base_rate", "log_loss", "brier"]].isna().all(axis=None)
        assert copy.at_threshold(0.3).depth[0] == (ROWS.s >= 0.3).mean()
        assert copy.psi(labelled).psi.max() == 0


def test_unlabelled_curve_frame_has_null_rates(spark):
    curve = score_distribution(ROWS, "s").curve_frame(10).toPandas()
    assert curve.fpr.isna().all()
    assert curve.depth.max() == 1


def test_comparison_with_unlabelled_run_is_null_with_reason():
    unlabelled, labelled = score_distribution(ROWS, **OPTIONS), evaluate(ROWS, "y", **OPTIONS)
    for after, before in ((unlabelled, labelled), (labelled, unlabelled)):
        for table, column in ((after.explain(before), "performance"), (after.compare_samples(before), "p_value")):
            assert np.isnan(table[column]).all()
            assert set(table.note) == {"the run has no labels"}
