"""Multiclass metrics, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

import spark_eval
from spark_eval import SparkEvalError, evaluate, evaluate_multiclass
from tests.support.datasets import generate_multiclass_rows
from tests.support.environment import every_route
from tests.support.multiclass import CLASSES, assert_matches_sklearn


@st.composite
def generate_tied_rows(draw):
    class_count = draw(st.integers(3, 5))
    labels = [*range(class_count), *draw(st.lists(st.integers(0, class_count - 1), max_size=15))]
    votes = np.array([draw(st.lists(st.integers(1, 3), min_size=class_count, max_size=class_count)) for _ in labels])
    weights = [draw(st.sampled_from([0.25, 1.0, 7.0])) for _ in labels]
    return pd.DataFrame({"y": labels, "p": list(votes / votes.sum(axis=1, keepdims=True)), "w": weights})


@settings(max_examples=25)
@given(generate_tied_rows(), st.sampled_from([None, "w"]))
def test_metrics_with_ties_and_weights_match_sklearn(frame, weight):
    classes, probabilities, weights = list(range(len(frame.p[0]))), np.stack(frame.p), weight and frame[weight]
    result = evaluate_multiclass(frame, "y", "p", classes=classes, weight=weight)
    assert_matches_sklearn(result.metrics.iloc[0], frame, weight=weight, classes=classes)
    expected = [sk.top_k_accuracy_score(frame.y, probabilities, k=k, sample_weight=weights) for k in (1, 2)]
    assert list(result.top_k([1, 2]).top_k_accuracy) == pytest.approx(expected)
    matrix = sk.confusion_matrix(frame.y, probabilities.argmax(axis=1), sample_weight=weights)
    assert result.confusion_matrix().to_numpy() == pytest.approx(matrix)
    assert list(result.per_class["class"]) == classes


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.slow
def test_metrics_each_execution_path_with_models_and_segments_match_sklearn(execution_path, force_distributed, weight):
    if execution_path != "driver":
        force_distributed(probe_rows=0, partition_records=40, sample_rate=1.0)  # still splits the 60-row groups
    frame = generate_multiclass_rows(60, decimals=0)
    frame.loc[:7, ["y", "country"]] = [[label, country] for label in CLASSES for country in ("DE", "FR")]
    result = evaluate_multiclass(frame, "y", ["p", "q"], classes=CLASSES, by="country", weight=weight, tolerance=0)
    assert list(result.metrics.segment) == ["all", "country=DE", "country=FR"] * 2
    for _, row in result.metrics.iterrows():
        assert_matches_sklearn(
            row, frame if row.segment == "all" else frame[frame.country == row.country], row.model, weight
        )


@every_route
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_metrics_large_input_are_within_bounds(write_table, route, force_distributed, tolerance):
    force_distributed(probe_rows=8000, partition_records=100_000)
    frame = generate_multiclass_rows(40_000)
    frame.loc[5, "y"], frame.loc[6, "p"] = None, None
    result = evaluate_multiclass(write_table(frame, files=2), "y", "p", classes=CLASSES, tolerance=tolerance)
    row, frame = result.metrics.iloc[0], frame.drop([5, 6])
    assert_matches_sklearn(row, frame)
    assert (result.run["route"], row.rows, row.rows_missing_label, row.rows_missing_score) == (route, 39_998, 1, 1)
    assert (0 < row.auc_ovo_macro_error_bound <= 1e-4) if tolerance else row.auc_ovo_macro_error_bound == 0
    class_result, scores = result.one_vs_rest("b"), np.stack(frame.p)[:, 1]
    assert class_result.auc == pytest.approx(sk.roc_auc_score(frame.y == "b", scores), abs=1e-4)
    assert class_result.at_threshold(0.3123).tp[0] == np.sum((scores >= 0.3123) & (frame.y == "b"))


def test_one_vs_one_frequency_weight_equals_repeated_rows():
    frame = generate_multiclass_rows(80).assign(w=lambda rows: rows.w.round() + 1)
    weighted = evaluate_multiclass(frame, "y", "p", classes=CLASSES, weight="w", weight_kind="frequency")
    assert_matches_sklearn(weighted.metrics.iloc[0].drop("rows"), frame.loc[frame.index.repeat(frame.w)])


def test_one_vs_rest_equals_binary_result(tmp_path):
    frame = generate_multiclass_rows(500)
    result = evaluate_multiclass(frame, "y", ["p", "q"], classes=CLASSES, by="country", weight="w")
    binary_frame = frame.assign(y=frame.y == "c", p=np.stack(frame.p)[:, 2], q=np.stack(frame.q)[:, 2])
    expected, actual = evaluate(binary_frame, "y", ["p", "q"], by="country", weight="w"), result.one_vs_rest("c")
    for get_table in (
        lambda variant: variant.metrics,
        lambda variant: variant.gains(),
        lambda variant: variant.curve(),
        lambda variant: variant.compare("p", "q"),
    ):
        pd.testing.assert_frame_equal(get_table(actual), get_table(expected))
    actual.save(tmp_path, "c", "2027-01-01")
    pd.testing.assert_frame_equal(spark_eval.load(tmp_path, "c").metrics, expected.metrics)
    with pytest.raises(SparkEvalError, match='no class "e"'):
        result.one_vs_rest("e")


def test_metrics_empty_class_and_non_probability_scores_are_noted():
    frame = generate_multiclass_rows(300).query("y != 'd'")
    with pytest.warns(spark_eval.SparkEvalWarning, match="no row is of the class d"):
        result = evaluate_multiclass(frame.assign(p=frame.p.map(np.log)), "y", "p", classes=CLASSES)
    aucs = [sk.roc_auc_score(frame.y == name, np.stack(frame.p)[:, index]) for index, name in enumerate("abc")]
    assert result.metrics.auc_ovr_macro[0] == pytest.approx(np.mean(aucs))
    assert (result.per_class.note[3], result.per_class.auc.isna()[3]) == ("no rows", True)
    assert np.isnan(result.metrics.log_loss[0])
    assert "not probabilities" in result.metrics.note[0]


def test_metrics_thousand_classes_skip_one_vs_one(write_table):
    frame = generate_multiclass_rows(2500, range(1000))
    result, probabilities = evaluate_multiclass(write_table(frame), "y", "p", classes=range(1000)), np.stack(frame.p)
    row, largest_class = result.metrics.iloc[0], frame.y.mode()[0]
    assert row.accuracy == pytest.approx(np.mean(probabilities.argmax(axis=1) == frame.y))
    assert result.one_vs_rest(largest_class).auc == pytest.approx(
        sk.roc_auc_score(frame.y == largest_class, probabilities[:, largest_class])
    )
    assert np.isnan(row.auc_ovo_macro)
    assert "no one-vs-one AUC past 100 classes" in row.note


def test_one_vs_rest_merged_with_binary_result_counts_both():
    frame = generate_multiclass_rows(100)
    class_result = evaluate_multiclass(frame, "y", "p", classes=CLASSES).one_vs_rest("c")
    binary_result = evaluate(frame.assign(p=np.stack(frame.p)[:, 2]), "y", "p", positive="c", negative="rest")
    for results in ([class_result, binary_result], [binary_result, class_result]):
        merged = spark_eval.merge(results)
        assert (merged.metrics.rows[0], merged.auc) == (200, pytest.approx(binary_result.auc))
