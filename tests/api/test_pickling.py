"""Pickles are lossless, and name one stable function."""

import copy
import dataclasses
import io
import pickle

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import SparkEvalError
from spark_eval.analysis import serialization
from spark_eval.api.pickling import PICKLE_VERSION
from tests.support.datasets import generate_predictions
from tests.support.environment import REPOSITORY_ROOT
from tests.support.stored_runs import STORED_NAME

ROWS = generate_predictions(400).assign(query=np.arange(400) // 8, ratio=np.tile([0.1, 1.0, np.nan, 2.5], 100))
ROWS["vector"] = list(np.column_stack([1 - ROWS.s, ROWS.s]))
OPTIONS = {"weight": "w", "by": ["ratio", ("country", "bands(w, [1])")]}
EVALUATE_BY_TASK = {
    "binary": lambda rows: spark_eval.evaluate(rows, "y", ["s", "other"], amount="w", **OPTIONS),
    "unlabelled": lambda rows: spark_eval.score_distribution(rows, "s", **OPTIONS),
    "multiclass": lambda rows: spark_eval.evaluate_multiclass(rows, "y", "vector", classes=[0, 1], **OPTIONS),
    "ranking": lambda rows: spark_eval.evaluate_ranking(rows, "y", ["s", "other"], "query", **OPTIONS),
}


class CustomResult(spark_eval.Result):
    """A user's subclass."""


def assert_evaluations_equal(actual, expected):
    assert actual.groups.equals(expected.groups, check_metadata=True)
    assert (actual.sums, len(actual.pooled_settings)) == (expected.sums, len(expected.pooled_settings))
    assert list(actual.metrics) == list(expected.metrics)
    np.testing.assert_equal(actual.metrics, expected.metrics)
    if expected.bins is not None:
        np.testing.assert_equal(dataclasses.asdict(actual.bins), dataclasses.asdict(expected.bins))
    if expected.by_class is not None:
        assert_evaluations_equal(actual.by_class, expected.by_class)


def list_package_globals(data):
    """Return the names from this package that unpickling `data` imports."""
    names = []

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.append(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(data)).load()
    return [name for name in names if name.startswith("spark_eval")]


@pytest.mark.parametrize("is_pooled", [False, True])
@pytest.mark.parametrize("task", EVALUATE_BY_TASK)
def test_pickle_any_result_is_lossless_and_names_one_function(task, is_pooled):
    result = EVALUATE_BY_TASK[task](ROWS[:200])
    if is_pooled:
        result = spark_eval.merge([result, EVALUATE_BY_TASK[task](ROWS[200:])])
    data = pickle.dumps(result)
    unpickled = pickle.loads(data)
    assert (type(unpickled), unpickled.settings, unpickled.run) == (type(result), result.settings, result.run)
    assert_evaluations_equal(unpickled.evaluation, result.evaluation)
    assert list_package_globals(data) == ["spark_eval.api.pickling.allocate_result"]


def test_pickle_rollup_keeps_pooling_error_bounds(three_day_store):
    with pytest.warns(spark_eval.SparkEvalWarning, match="no stored results"):
        pooled = spark_eval.rollup(three_day_store, STORED_NAME, "2027-01-01", "2027-01-04")
    assert pooled.evaluation.bins.tp_slack.any()
    assert_evaluations_equal(pickle.loads(pickle.dumps(pooled)).evaluation, pooled.evaluation)


def test_pickle_unlabelled_rows_keep_their_scores():
    with pytest.warns(spark_eval.SparkEvalWarning, match="no label"):
        result = spark_eval.evaluate(ROWS.assign(y=ROWS.y.mask(ROWS.s > 0.6)), "y", "s")
    reference = spark_eval.evaluate(ROWS[:200], "y", "s")
    pd.testing.assert_frame_equal(copy.deepcopy(result).psi(reference), result.psi(reference), check_exact=True)


def test_pickle_user_subclass_keeps_class():
    result = spark_eval.evaluate(ROWS, "y", "s")
    unpickled = pickle.loads(pickle.dumps(CustomResult(result.evaluation, result.run)))
    assert (type(unpickled), unpickled.auc) == (CustomResult, result.auc)


def test_unpickle_newer_version_raises():
    allocate_result, arguments, state = spark_eval.evaluate(ROWS, "y", "s").__reduce__()
    with pytest.raises(SparkEvalError, match="Upgrade spark-eval"):
        allocate_result(*arguments).__setstate__(state | {"pickle_version": PICKLE_VERSION + 1})


@pytest.mark.parametrize("name", ["binary", "pooled"])
def test_unpickle_release_without_later_metric_returns_null_column(name, monkeypatch):
    monkeypatch.setattr(serialization, "METRIC_TABLE_COLUMNS", (*serialization.METRIC_TABLE_COLUMNS, "later_metric"))
    result = pickle.loads((REPOSITORY_ROOT / f"tests/stored/release-0.2.0/pickles/{name}.pickle").read_bytes())
    assert result.metrics["later_metric"].isna().all()
    assert result.metrics["auc"].notna().any()
