"""float32 and float16 scores that equal a threshold or an edge in their own type."""

import pickle

import numpy as np
import pandas as pd
import pytest

from spark_eval import Gate, evaluate, evaluate_multiclass, load, merge
from tests.support.environment import every_route

# In float32, 0.01 and 0.7 round down, and 0.1 and 0.3 round up.
EDGES = [0.01, 0.1, 0.3, 0.7]


def make_rows(data_type, row_count=20_000):
    """Return uniform scores with three rows at each of `EDGES`, too few to get a separate bin."""
    generator = np.random.default_rng(0)
    scores = generator.permutation(np.append(generator.random(row_count), np.repeat(EDGES, 3))).astype(data_type)
    labels = (generator.random(len(scores)) < scores).astype("int32")
    return pd.DataFrame({"y": labels, "s": scores, "low": scores, "wide": scores.astype(float)})


def count_flagged(rows, model):
    """Return the rows flagged at each of `EDGES`, compared in the column's own type."""
    scores = rows[model].to_numpy()
    compare = np.less_equal if model == "low" else np.greater_equal
    return [int(compare(scores, scores.dtype.type(edge)).sum()) for edge in EDGES]


def evaluate_models(rows, **options):
    return evaluate(rows, "y", ["s", "low", "wide"], lower_is_positive=["low"], **options)


def assert_tables_match_rows(result, rows):
    points, grades = result.at_threshold(EDGES), result.grades(EDGES)
    for model in ("s", "low", "wide"):
        expected = count_flagged(rows, model)
        assert list(points[points.model == model].eval("tp + fp")) == expected, model
        rows_below = grades[grades.model == model].rows.cumsum().to_numpy()[:-1]
        assert list(rows_below if model == "low" else len(rows) - rows_below) == expected, model
    assert list(points.threshold) == EDGES * 3


@every_route
def test_float32_score_at_threshold_is_flagged_on_every_route(write_table, force_distributed):
    rows = make_rows("float32")
    assert_tables_match_rows(evaluate_models(write_table(rows), thresholds=EDGES), rows)


def test_float32_score_at_threshold_is_flagged_after_rescan(write_table, force_distributed):
    rows = make_rows("float32")
    assert_tables_match_rows(evaluate_models(write_table(rows)), rows)


@pytest.mark.parametrize("data_type", ["float32", "float16"])
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_narrow_score_at_threshold_is_flagged_without_rows(data_type, tolerance, force_distributed, tmp_path):
    rows = make_rows(data_type)
    options = {"thresholds": EDGES, "tolerance": tolerance}
    result = evaluate_models(rows, **options)
    result.save(tmp_path, "run", "2027-01-01")
    pooled = merge([evaluate_models(rows[index::2], **options) for index in range(2)])
    for copy in (result, pickle.loads(pickle.dumps(result)), load(tmp_path, "run", "2027-01-01"), pooled):
        assert_tables_match_rows(copy, rows)


@pytest.mark.parametrize("data_type", ["float32", "float16"])
def test_narrow_score_at_threshold_is_flagged_in_every_table(data_type):
    scores = np.array([0.1, 0.1, 0.7, 0.7], data_type)
    rows = pd.DataFrame({"y": [0, 1, 0, 1], "s": scores, "low": scores, "wide": scores.astype(float)})
    result = evaluate_models(rows)
    assert result.at_threshold({"s": [0.1, 0.7], "low": [0.1, 0.7]}).note.isna().all()
    assert list(result.calibration(edges=[0.7]).query("model == 's'").rows) == [2, 2]
    assert list(result.calibration(10, strategy="equal_width").query("model == 's' & rows > 0").band) == [2, 8]
    assert list(result.psi_bands(result, edges=[0.7]).query("model == 's'").current_share) == [0.5, 0.5]
    assert list(result.swap_sets("s", "low", threshold={"s": 0.7, "low": 0.1}).rows) == [0, 2, 2, 0]
    assert result.check(Gate("recall", at=0.7, min=0.5, model="s")).status[0] == "pass"


def test_float32_class_score_at_threshold_is_flagged():
    scores = np.array([[0.9, 0.1], [0.3, 0.7], [0.1, 0.9]], "float32")
    result = evaluate_multiclass(pd.DataFrame({"y": list("abb"), "p": list(scores)}), "y", "p", classes=["a", "b"])
    for copy in (result, pickle.loads(pickle.dumps(result))):
        assert copy.one_vs_rest("b").at_threshold(0.7).tp[0] == 2


def test_threshold_outside_float32_range_is_not_rounded():
    rows = pd.DataFrame({"y": [0, 1, 1], "s": np.array([-np.inf, 0, 1], "float32")})
    assert list(evaluate(rows, "y", "s").at_threshold([-1e300, 1e-300]).eval("tp + fp")) == [2, 1]


def test_rollup_of_float32_and_float64_flags_both():
    rows = pd.DataFrame({"y": [0, 1, 1], "s": [0.1, 0.7, 0.9]})
    results = [evaluate(rows.astype({"s": data_type}), "y", "s") for data_type in ("float32", "float64")]
    assert merge(results).at_threshold(0.7).tp[0] == merge(results[::-1]).at_threshold(0.7).tp[0] == 4


def test_stored_threshold_inside_bin_reports_usable_threshold(tmp_path):
    rows = make_rows("float32")
    evaluate(rows, "y", "s").save(tmp_path, "run", "2027-01-01")
    for point in load(tmp_path, "run", "2027-01-01").at_threshold(np.linspace(0.21, 0.29, 20)).itertuples():
        assert point.tp + point.fp == (rows.s >= np.float32(point.threshold)).sum()
