"""Every call gives bit-identical tables with the numpy kernels and with the compiled ones, on every route."""

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import evaluate
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route
from tests.support.jit import call_with_each_kernel

pytestmark = pytest.mark.slow
CLEAN_ROWS = generate_predictions(60_000)
ROWS = CLEAN_ROWS.assign(
    s=CLEAN_ROWS.s.mask(CLEAN_ROWS.user % 50 == 0),
    y=CLEAN_ROWS.y.mask(CLEAN_ROWS.user % 70 == 1),
    points=(CLEAN_ROWS.other * 400 - 70).round(),
    complement=1 - CLEAN_ROWS.other,
)


def evaluate_tables(table, **options):
    result = evaluate(table, "y", ["s", "other", "points"], **options)
    return result.metrics, result.curve(), result.gains(), result.compare("s", "other")


CALLS = {
    "binned": lambda table: evaluate_tables(table, weight="w", amount="user", by="device"),
    "exact": lambda table: evaluate_tables(table, tolerance=0, by="country"),
    "exact with weights": lambda table: evaluate_tables(table, tolerance=0, weight="w", amount="user", cluster="user"),
    "group_auc": lambda table: [
        spark_eval.group_auc(table, "y", ["s", "points"], "user", weight="w", by="country").metrics
    ],
    "ranking": lambda table: [spark_eval.evaluate_ranking(table, "y", ["s", "points"], "user").metrics],
    "multiclass": lambda table: [
        spark_eval.evaluate_multiclass(table, "y", ["complement", "other"], classes=[0, 1], weight="w").metrics
    ],
    "characteristics": lambda table: [spark_eval.characteristics(table, ["s", "country"], "y", weight="w").bands],
}


def assert_kernels_agree(function):
    for expected, actual in zip(*call_with_each_kernel(function), strict=True):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)


@pytest.mark.parametrize("call_name", CALLS)
def test_call_compiled_kernels_give_identical_tables(write_table, force_distributed, call_name):
    force_distributed(batch_rows=1000)
    table = write_table(ROWS)
    assert_kernels_agree(lambda: CALLS[call_name](table))


@every_route
@pytest.mark.parametrize("options", [{}, {"tolerance": 0}], ids=["binned", "exact"])
def test_evaluate_each_route_records_its_kernel_and_gives_equal_metrics(write_table, force_distributed, options):
    force_distributed(partition_records=50_000, min_numpy_models=1, min_numpy_bytes=0)
    table = write_table(ROWS)
    expected, actual = call_with_each_kernel(lambda: evaluate(table, "y", "s", weight="w", **options))
    assert (expected.run["kernel"], actual.run["kernel"]) == ("numpy", "numba")
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics, rtol=1e-12)  # Spark may reorder shuffled blocks


def test_group_auc_run_records_its_kernel(force_distributed):
    results = call_with_each_kernel(spark_eval.group_auc, ROWS, "y", "s", "user")
    assert [result.run["kernel"] for result in results] == ["numpy", "numba"]


def test_evaluate_large_weighted_partition_with_ties_is_identical(set_tuning):
    set_tuning(always_exact_rows=0)
    rows = generate_predictions(700_000).assign(s=lambda rows: np.where(rows.device, rows.s, rows.s.round(4)))
    assert_kernels_agree(lambda: [evaluate(rows, "y", "s", weight="w", tolerance=0).curve()])


def test_evaluate_non_finite_scores_in_compiled_kernel_are_ranked_or_counted(force_distributed):
    force_distributed(probe_rows=0)
    rows = pd.DataFrame({"s": [np.nan, np.inf, -np.inf, 0.3, 0.6], "y": [1, 1, 0, 1, 0]})
    _, result = call_with_each_kernel(evaluate, rows, "y", "s")
    assert (result.auc, result.metrics.rows_missing[0], result.run["kernel"]) == (0.75, 1, "numba")
