"""Warnings about scores that are probably misconfigured."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import SparkEvalWarning, evaluate
from tests.support.datasets import sigmoid
from tests.support.environment import every_route


@pytest.mark.parametrize(
    ("score", "where", "is_warned"),
    [
        ("confidence", "p >= 0", True),
        ("p", "p >= 0", False),
        ("p", "p >= 0.5", False),
        ("points", "p >= 0", False),
    ],
)
def test_confidence_score_never_below_half_warns(score, where, is_warned):
    random = np.random.default_rng(0)
    probability = sigmoid(random.normal(0.5, 2, 3000))
    rows = pd.DataFrame({"y": random.random(3000) < probability, "p": probability, "points": 300 + probability})
    rows["confidence"] = np.maximum(probability, 1 - probability)
    warnings = evaluate(rows.query(where), "y", score).warnings
    assert any("confidence in the predicted class" in warning for warning in warnings) == is_warned


@every_route
def test_two_valued_or_inverted_score_warns(write_table, execution_path):
    with pytest.warns(SparkEvalWarning, match="two values"):
        assert evaluate(write_table(s=[0, 0, 0, 1], y=[0, 0, 1, 1]), "y", "s").auc == 0.75
    with pytest.warns(SparkEvalWarning, match="mirrored model gives 0.75"):
        assert evaluate(write_table(s=[0.95, 0.7, 0.6, 0.9], y=[0, 0, 1, 1]), "y", "s").auc == 0.25
