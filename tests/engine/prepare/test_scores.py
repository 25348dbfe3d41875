"""Scores and amounts in the types and encodings that other tools write."""

import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import FOUR_LABELS, FOUR_SCORES
from tests.support.environment import every_route

LABELS, SCORES = [0, 0, 1, 1], [0.25, 0.5, 0.375, 0.75]  # 3 of the 4 pairs are in order


@every_route
def test_binary_score_in_any_encoding_has_the_same_metrics(write_table):
    encodings = {
        "plain": SCORES,
        "numpy_text": [str(np.array([1 - score, score])) for score in SCORES],
        "scalar_text": [f"[np.float64({1 - score}), np.float64({score})]" for score in SCORES],
        "repr_text": [repr(np.array([1 - score, score], np.float32)) for score in SCORES],
        "sigmoid": [[score] for score in SCORES],
        "sigmoid_text": [f"[{score}]" for score in SCORES],
        "records": [[{"label": 1, "prob": score}, {"label": 0, "prob": 1 - score}] for score in SCORES],
        "pipeline": [[{"score": score, "label": "POSITIVE"}] for score in SCORES],
        "bytes": [str(score).encode() for score in SCORES],
    }
    rows = write_table(y=[b"no", b"no", b"yes", b"yes"], region=[b"Z\xc3\xbcrich"] * 4, **encodings)
    metrics = evaluate(rows, "y", [*encodings, "numpy_text[1]"], by="region").metrics
    assert set(metrics.segment) == {"all", "region=Zürich"}
    assert list(metrics.auc) == [0.75] * 20
    assert list(metrics.brier) == pytest.approx([np.mean(np.subtract(LABELS, SCORES) ** 2)] * 20)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([[0.1], [0.4, 0.6], [0.4, 0.6], [0.4, 0.6]], "vector of length 1"),
        (["[0.1, 0.2, 0.7]"] * 4, "vector of length 3"),
        (["[0.1, high]"] * 4, '"high", which is not a number'),
        ([b"\xfc"] * 4, "not UTF-8"),
    ],
)
def test_binary_score_in_invalid_encoding_raises(scores, message):
    with pytest.raises(SparkEvalError, match=message):
        evaluate(pa.table({"y": LABELS, "s": scores}), "y", "s")


def test_amount_with_currency_sign_is_a_number(tmp_path):
    rows = pd.DataFrame({"y": LABELS, "s": SCORES, "value": ["$12.50", "$8", "$1,300.25", "($0.25)"]})
    rows.to_csv(tmp_path / "payments.csv", index=False)
    assert evaluate(tmp_path / "payments.csv", "y", "s", amount="value").metrics.positive_amount[0] == 1300
    with pytest.raises(SparkEvalError, match=r'Amount column "value" holds amounts in \$ and in €'):
        evaluate(rows.assign(value=["$1", "€2", "$3", "$4"]), "y", "s", amount="value")


@every_route
def test_scores_any_type_or_special_column_name_are_read(write_table, execution_path):
    rows = write_table(
        {
            "the label": [0, 0, 1, 1, 1],
            "a.b": ["1e-1", " 30% ", "0.2", "inf", "N/A"],
            "de`c ${x}": [decimal.Decimal(text) for text in ("0.1", "0.3", "0.2", "0.4")] + [None],
            "nested": [{"p": value} for value in (1, 3, 2, 4, None)],
        }
    )
    metrics = evaluate(rows, "The Label", ["a.b", "de`c ${x}", "nested.p"]).metrics
    assert (list(metrics.auc), list(metrics.rows_missing)) == ([0.75] * 3, [1] * 3)


@pytest.mark.parametrize("invalid_text", ["high", "1d", "0,5"])
def test_scores_non_numeric_text_raises(write_table, execution_path, invalid_text):
    with pytest.raises(SparkEvalError, match=f'Score column "s" holds "{invalid_text}"'):
        evaluate(write_table(s=["0.1", "0.2", invalid_text], y=[0, 1, 1]), "y", "s")


def test_score_with_comma_separated_names_suggests_a_list():
    with pytest.raises(SparkEvalError, match=r'no score column "a, b".*as a list: \["a", "b"\]'):
        evaluate(pd.DataFrame({"y": [0, 1], "a": [1, 2], "b": [2, 1]}), "y", "a, b")


@every_route
def test_scores_struct_field_with_dot_is_selectable(write_table):
    rows = write_table(y=FOUR_LABELS, s=[{"p.0": 1 - s, "p.1": s} for s in FOUR_SCORES])
    with pytest.raises(SparkEvalError, match=r'"s\.p\.1"'):
        evaluate(rows, "y", "s")
    assert evaluate(rows, "y", "s.p.1").auc == 0.75


def test_scores_mllib_vectors_and_arrays_use_positive_element(spark, execution_path):
    from pyspark.ml.linalg import Vectors

    rows = spark.createDataFrame(
        [
            (Vectors.dense(0.8, 0.2), [0.8, 0.2], Vectors.sparse(3, {0: 0.5}), 0),
            (Vectors.sparse(2, {1: 1.0}), [0.0, 1.0], Vectors.dense(0, 0, 1), 1),
        ],
        ["vector", "array", "three", "y"],
    )
    metrics = evaluate(rows, "y", ["vector", "array", "three[2]"]).metrics
    assert list(metrics.auc) == [1, 1, 1]
    assert list(metrics.brier) == pytest.approx([0.02, 0.02, 0])
    with pytest.raises(SparkEvalError, match=r'length 3.*"three\[0\]"'):
        evaluate(rows, "y", "three")
