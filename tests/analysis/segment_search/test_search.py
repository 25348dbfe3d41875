"""`weak_segments` finds injected faults and reports none in a correct model."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate, weak_segments
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route
from tests.support.oracles import compute_sklearn_metrics
from tests.support.simulations import (
    CORRECT_MODEL_SCENARIOS,
    FAULTS,
    FEATURES,
    is_fault_ranked_first,
    simulate_correct_model,
    simulate_faulty_model,
)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("seed", [0, 1])
def test_weak_segments_injected_fault_is_only_result(fault, seed):
    frame, is_faulty = simulate_faulty_model(400_000, seed, fault)
    segments = weak_segments(frame, "y", "s", FEATURES)
    assert is_fault_ranked_first(segments, frame, is_faulty), segments
    assert list(segments.kind) == ["level" if fault == "level" else "ranking"]


@pytest.mark.parametrize("scenario", CORRECT_MODEL_SCENARIOS)
def test_weak_segments_correct_model_is_empty(scenario):
    for seed in range(3):
        frame, options = simulate_correct_model(40_000, seed, scenario)
        assert weak_segments(frame, "y", "s", FEATURES, **options).empty


@every_route
def test_weak_segments_two_models_reports_only_faulty_one(write_table, force_distributed):
    frame = simulate_correct_model(20_000, 0)[0].assign(country=lambda rows: rows.country.replace("C", "it's"))
    is_faulty = frame.gappy.isna() & (frame.country == "it's") | (frame.country == "it's") & (frame.noise < 0)
    frame["new"] = frame.s.mask(is_faulty, 1 - frame.s)
    segments = weak_segments(write_table(frame), "y", ["s", "new"], ["country", "gappy"])
    faulty_rows = frame[is_faulty]
    assert segments[["model", "rows", "positives"]].values.tolist() == [["new", len(faulty_rows), faulty_rows.y.sum()]]
    expected_auc = compute_sklearn_metrics(faulty_rows.y, faulty_rows.new)["auc"]
    assert abs(segments.auc[0] - expected_auc) <= segments.auc_error_bound[0] + 1e-12


def test_weak_segments_name_as_filter_selects_its_rows(spark):
    frame = simulate_correct_model(20_000, 0)[0].rename(columns={"noise": "my noise"}).replace({"A": "it's \\ ${x}"})
    is_faulty = frame.country.str.startswith("it") & (frame["my noise"] > 0.5)
    frame["s"] = frame.s.mask(is_faulty, 1 - frame.s)
    segments = weak_segments(frame, "y", "s", ["country", "my noise"])
    assert evaluate(frame, "y", "s", where=segments.segment[0]).metrics.rows[0] == segments.rows[0] > 2500


def test_weak_segments_one_class_or_oversized_search_raises():
    with pytest.raises(SparkEvalError, match="positives and negatives"):
        weak_segments(generate_predictions(100).assign(y=0), "y", "s", "w")
    rows = pd.DataFrame(np.random.default_rng(0).random((500, 200))).add_prefix("x").assign(y=[0, 1] * 250)
    with pytest.raises(SparkEvalError, match="depth"):
        weak_segments(rows, "y", "x0", list(rows.columns[:200]), depth=3)
