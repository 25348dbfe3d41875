"""Top-label calibration, against pandas and the binary task."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

from spark_eval import evaluate, evaluate_multiclass, merge
from spark_eval.analysis.state import AdditiveState
from spark_eval.tasks.multiclass import class_tables
from tests.support.calibration import compute_decile_gaps, generate_miscalibrated_rows
from tests.support.datasets import generate_multiclass_rows
from tests.support.multiclass import CLASSES


@pytest.fixture(scope="module")
def confident_rows():
    rows = generate_miscalibrated_rows(100_000, -6.5)
    return rows.assign(label=np.where(rows.y, "b", "a"), a=1 - rows.p, b=rows.p / 2, c=rows.p / 2)


def evaluate_classes(rows):
    return evaluate_multiclass(rows, "label", list("abc"), classes=list("abc"), aucs="none")


def test_multiclass_calibration_confident_model_has_exact_quantile_bands(confident_rows):
    result = evaluate_classes(confident_rows)
    table = result.calibration()
    assert list(table.share) == pytest.approx([0.1] * 10, abs=0.02)
    bands = confident_rows.groupby(np.digitize(confident_rows.a, table.score_from))
    assert list(table.rows) == list(bands.size())
    assert list(table.predicted) == pytest.approx(list(bands.a.mean()))
    assert list(table.observed) == pytest.approx(list(1 - bands.y.mean()))
    assert result.metrics.ece[0] == pytest.approx(table.share @ (table.predicted - table.observed).abs())
    assert result.metrics.ece[0] == pytest.approx(compute_decile_gaps(confident_rows).mean(), rel=0.05)
    pooled = merge([evaluate_classes(confident_rows[:500]), evaluate_classes(confident_rows[500:])])
    pd.testing.assert_frame_equal(pooled.calibration(), table)


def test_multiclass_calibration_without_tail_cells_keeps_all_rows(confident_rows):
    evaluation = evaluate_classes(confident_rows).evaluation
    for removed_prefix in ("tail_", "tail_wrong"):
        sums = evaluation.sums.filter(pc.invert(pc.starts_with(evaluation.sums["figure"], removed_prefix)))
        table = class_tables.calibration(replace(evaluation, state=AdditiveState(sums, None)))
        assert list(table.rows) == list(confident_rows.groupby(np.digitize(confident_rows.a, table.score_from)).size())
        assert list(table.band) == list(range(1, len(table) + 1))


def test_calibration_top_label_equals_binary_calibration():
    frame = generate_multiclass_rows(2000, decimals=0)
    probabilities = np.stack(frame.p)
    top_label_rows = pd.DataFrame(
        {"y": np.array(CLASSES)[probabilities.argmax(axis=1)] == frame.y, "p": probabilities.max(axis=1), "w": frame.w}
    )
    result, expected = (
        evaluate_multiclass(frame, "y", "p", classes=CLASSES, weight="w"),
        evaluate(top_label_rows, "y", "p", weight="w"),
    )
    for bands in (10, 15, 300):
        actual = result.calibration(bands, strategy="equal_width")
        pd.testing.assert_frame_equal(actual, expected.calibration(bands, strategy="equal_width")[actual.columns])
