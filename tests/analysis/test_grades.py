"""Rating grades: their counts, their tests and the order of their edges."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spark_eval import SparkEvalError, SparkEvalWarning, evaluate
from tests.support.datasets import FOUR_LABELS, FOUR_SCORES, generate_predictions
from tests.support.environment import every_route


@every_route
def test_grades_large_input_have_exact_counts(write_table, force_distributed):
    frame, edges = generate_predictions(40_000).assign(points=lambda rows: 700 - 300 * rows.s), [0.05, 0.2, 0.5]
    rows = write_table(frame)
    grades = evaluate(rows, "y", "s").grades(edges, names=list("ABCD"))
    bands = frame.groupby(np.digitize(frame.s, edges))
    assert (list(grades.grade), list(grades.rows), list(grades.positives)) == (
        list("ABCD"),
        list(bands.size()),
        list(bands.y.sum()),
    )
    assert list(grades.jeffreys_p_value) == pytest.approx(
        stats.beta.cdf(bands.s.mean(), bands.y.sum() + 0.5, bands.size() - bands.y.sum() + 0.5)
    )
    by_points = evaluate(rows, "y", "points", lower_is_positive=True).grades([600], pds=[0.5, 0.1])
    assert (list(by_points.rows), list(by_points.predicted)) == (
        [(frame.points <= 600).sum(), (frame.points > 600).sum()],
        [0.5, 0.1],
    )


def test_grades_and_thresholds_reversed_score_keep_their_pairing():
    rows = pd.DataFrame({"y": FOUR_LABELS, "points": [700, 650, 600, 500], "s": FOUR_SCORES})
    result = evaluate(rows, "y", "points", lower_is_positive=True)
    grades = result.grades([620, 560], names=["A", "B", "C"], pds=[0.01, 0.05, 0.2]).set_index("grade")
    assert (grades.rows.to_dict(), grades.positives["A"]) == ({"A": 2, "B": 1, "C": 1}, 0)
    with pytest.raises(SparkEvalError, match="order"):
        result.grades([620, 560, 600])
    two_model_result = evaluate(rows, "y", ["s", "points"], lower_is_positive=["points"])
    assert list(two_model_result.at_threshold({"s": 0.4, "points": 620}).tp) == [1, 2]
    with pytest.warns(SparkEvalWarning, match="points"):
        assert list(two_model_result.at_threshold(0.4).note.isna()) == [True, False]


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_grades_reversed_edges_are_equal_and_unsorted_edges_raise(is_mirrored):
    result = evaluate(generate_predictions(500), "y", "s", lower_is_positive=is_mirrored)
    edges, names, pds = [0.1, 0.2, 0.4], ["A", "B", "C", "D"], [0.05, 0.15, 0.3, 0.5]
    pd.testing.assert_frame_equal(
        result.grades(edges, names=names, pds=pds), result.grades(edges[::-1], names=names[::-1], pds=pds[::-1])
    )
    for order in set(itertools.permutations(edges)) - {tuple(edges), tuple(edges[::-1])}:
        with pytest.raises(SparkEvalError, match="order"):
            result.grades(order, names=names, pds=pds)
