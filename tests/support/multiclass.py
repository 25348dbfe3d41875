"""The classes of the multiclass tests, and the comparison with scikit-learn."""

import pytest

from tests.support.oracles import compute_sklearn_multiclass_metrics

CLASSES = list("abcd")


def assert_matches_sklearn(row, frame, score="p", weight=None, classes=CLASSES):
    for name, value in compute_sklearn_multiclass_metrics(
        frame.y, frame[score], classes, weight and frame[weight]
    ).items():
        assert row[name] == pytest.approx(value, abs=row.get(f"{name}_error_bound", 0) + 1e-11), name
