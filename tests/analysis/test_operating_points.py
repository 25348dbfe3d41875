"""Operating points with segments and ties, against a computation on the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

from spark_eval import Gate, SparkEvalError, evaluate, load, merge, rollup
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route

REQUIREMENTS = ({"depth": 0.2}, {"top": 900}, {"fpr": 0.1}, {"recall": 0.7}, {"precision": 0.5})


def make_rows(row_count, seed=0):
    """Return rows whose scores are higher in the US, with a score that ties its top 30% and one that is reversed."""
    rows = generate_predictions(row_count, seed)
    rows["s"] = rows.s.mask(rows.country == "US", rows.s**0.5)
    return rows.assign(capped=rows.s.clip(upper=0.3), points=-rows.s)


def assert_counts_match_rows(points, rows, bound="{}_error_bound", reference_points=None):
    """Assert that `points` have, within `bound`, the counts at their thresholds or at those of `reference_points`."""
    reference_points = points if reference_points is None else reference_points
    for point, reference in zip(points.itertuples(), reference_points.itertuples(), strict=True):
        segment = rows if point.segment == "all" else rows[rows.country == point.country]
        sign = -1 if point.model == "points" else 1
        scores, threshold = sign * segment[point.model], sign * reference.threshold
        flagged = (scores > threshold) + reference.tie_fraction * (scores == threshold)
        for name, label in (("tp", 1), ("fp", 0)):
            error = abs(getattr(point, name) - flagged[segment.y == label].sum())
            assert error <= getattr(point, bound.format(name)) + 1e-7, (point.model, point.segment, name)


def evaluate_models(rows, **options):
    return evaluate(rows, "y", ["s", "capped", "points"], lower_is_positive=["points"], by="country", **options)


@every_route
def test_operating_point_with_segments_counts_exactly_at_total_threshold(write_table, force_distributed):
    rows = make_rows(30_000)
    result = evaluate_models(write_table(rows))
    for requirement in ({"depth": 0.2}, {"fpr": 0.1}):
        points = result.operating_point(**requirement)
        assert (points.groupby("model").threshold.nunique() == 1).all()
        assert (points.tp_error_bound + points.fp_error_bound == 0).all()
        assert_counts_match_rows(points, rows)


@pytest.mark.parametrize("has_in_memory_segments", [True, False])
def test_operating_point_on_exact_path_counts_exactly(write_table, force_distributed, has_in_memory_segments):
    force_distributed(max_binned_segments=0, **({} if has_in_memory_segments else {"max_collected_bins": 10}))
    rows = make_rows(30_000)
    result = evaluate_models(write_table(rows))
    assert_counts_match_rows(result.operating_point(depth=0.123).assign(tp_error_bound=0, fp_error_bound=0), rows)


@pytest.mark.parametrize("source", ["binned", "pickled", "stored", "pooled"])
@pytest.mark.slow
def test_operating_point_without_exact_bins_keeps_bounds(source, force_distributed, tmp_path):
    rows = make_rows(15_000)
    exact = evaluate_models(rows, tolerance=0)
    result = evaluate_models(rows)
    if source == "pickled":
        result = pickle.loads(pickle.dumps(result))
    elif source == "stored":
        result.save(tmp_path, "run", "2027-01-01")
        result = load(tmp_path, "run", "2027-01-01")
    elif source == "pooled":
        result = merge([evaluate_models(rows[index::3]) for index in range(3)])
    for requirement in REQUIREMENTS:
        points = result.operating_point(**requirement).dropna(subset="threshold")
        exact_points = exact.operating_point(**requirement).dropna(subset="threshold")
        assert_counts_match_rows(points, rows)
        assert_counts_match_rows(points, rows, "requested_{}_error_bound", exact_points)


def test_operating_point_on_rollup_bounds_point_that_may_be_infeasible(tmp_path):
    rows = make_rows(12_000, seed=1).assign(s=lambda frame: frame.s.round(2) + (frame.device == 0) * frame.w / 500)
    exact = evaluate(rows, "y", "s", weight="w")
    for day in (1, 2, 3):
        evaluate(rows[day - 1 :: 3], "y", "s", weight="w").save(tmp_path, "run", f"2027-01-0{day}")
    pooled = rollup(tmp_path, "run", "2027-01-01", "2027-01-03")
    for fpr in np.linspace(0.001, 0.2, 40):
        point, expected = (result.operating_point(fpr=fpr).iloc[0] for result in (pooled, exact))
        assert abs(point.tp - expected.tp) <= point.requested_tp_error_bound + 1e-7
        assert abs(point.fp - expected.fp) <= point.requested_fp_error_bound + 1e-7


def test_operating_point_with_segments_shows_disparity():
    rows = make_rows(4000)
    result, threshold = evaluate(rows, "y", "s", by="country", amount="w"), rows.s.nlargest(800).min()
    flagged = rows.assign(is_flagged=rows.s >= threshold)
    points = result.operating_point(depth=0.2)
    assert list(points.threshold) == [threshold] * 4
    assert list(points.depth[1:]) == pytest.approx(list(flagged.groupby("country").is_flagged.mean()))
    assert list(points.tp_amount[1:]) == pytest.approx(
        list(flagged.query("is_flagged & y == 1").groupby("country").w.sum())
    )
    assert list(result.operating_point(top=100, per_segment=True).eval("tp + fp")) == [100] * 4
    assert list(result.gains(depths=0.2).rows) == pytest.approx(list(0.2 * result.metrics.rows))
    assert result.best_threshold().threshold.nunique() > 1
    at_total = result.best_threshold("profit", payoff={"tp_amount": 1, "fp": -1}, per_segment=False)
    assert_counts_match_rows(at_total, rows)
    assert at_total.profit[1:].sum() == pytest.approx(at_total.profit[0])
    assert not at_total.objective_error_bound.any()
    assert set(result.best_threshold(per_segment=False).threshold) == {result.best_threshold().threshold[0]}
    with pytest.raises(SparkEvalError, match="per_segment: expected True or False, got 'no'"):
        result.operating_point(top=1, per_segment="no")


def test_operating_point_at_extremes_flags_all_or_nothing():
    rows = pd.DataFrame({"y": [0, 0, 1, 1, 0], "s": [np.inf, np.inf, 1, -np.inf, 0], "country": list("abaab")})
    result = evaluate(rows, "y", "s", by="country")
    assert list(result.operating_point(top=1).fp) == [1, 0.5, 0.5]
    assert list(result.operating_point(depth=1).depth) == [1, 1, 1]
    unreachable = result.operating_point(precision=0.9)
    assert unreachable[["threshold", "tp", "fpr"]].isna().all(axis=None)
    assert set(unreachable.note) == {"no threshold gives precision 0.9"}
    assert list(evaluate(rows[2:], "y", "s", by="country").operating_point(top=0).depth) == [0, 0, 0]


@pytest.mark.parametrize(
    ("scores", "requirement", "expected"),
    [
        ([9, 9, 9, 9, 9, 9, 3, 2, 1, 0], {"depth": 0.3}, (9, 0.5, 2, 1)),
        ([9, 9, 9, 9, 9, 9, 3, 2, 1, 0], {"top": 3}, (9, 0.5, 2, 1)),
        ([9, 9, 9, 9, 9, 9, 3, 2, 1, 0], {"fpr": 0.1}, (9, 0.25, 1, 0.5)),
        ([9, 5, 5, 5, 5, 4, 3, 2, 1, 0], {"top": 4}, (5, 0.75, 2.5, 1.5)),
        ([9, 9, 9, 9, 9, 9, 3, 2, 1, 0], {"top": 6}, (9, 1, 4, 2)),
        ([9, 8, 7, 6, 5, 4, 3, 2, 1, 0], {"depth": 0.25}, (8, 1, 2, 0)),
    ],
)
def test_operating_point_with_tie_across_limit_is_pro_rata(scores, requirement, expected):
    rows = pd.DataFrame({"y": [1, 1, 0, 1, 0, 1, 0, 1, 0, 0], "s": scores})
    repeated = rows.value_counts().reset_index()
    for result in (evaluate(rows, "y", "s"), evaluate(repeated, "y", "s", weight="count", weight_kind="frequency")):
        point = result.operating_point(**requirement).iloc[0]
        assert tuple(point[["threshold", "tie_fraction", "tp", "fp"]]) == pytest.approx(expected)
        assert point.requested_tp_error_bound == point.objective_error_bound == 0
        assert (point.note == "the rows tied at the threshold are taken pro rata") == (expected[1] < 1)


def test_gate_with_tie_larger_than_depth_fails_at_pro_rata_fpr():
    rows = make_rows(2000)
    tied = rows[rows.capped == 0.3]
    verdict = evaluate(rows, "y", "capped").check(Gate("fpr", at=0.1, on="depth", max=0.01)).iloc[0]
    assert verdict.status == "fail"
    assert verdict.value == pytest.approx(200 * (1 - tied.y.mean()) / (rows.y == 0).sum())


def test_swap_sets_with_tie_larger_than_depth_flags_pro_rata():
    rows = pd.DataFrame({"y": [1, 1, 0, 0, 1, 0, 0, 0], "tied": [9] * 4 + [3, 2, 1, 0], "s": [8, 2, 3, 4, 7, 1, 0, 5]})
    result = evaluate(rows.assign(copy=rows.tied), "y", ["tied", "s", "copy"])
    sets = result.swap_sets("tied", "s", depth=0.25)
    assert (list(sets.rows), list(sets.positives)) == ([4.5, 1.5, 1.5, 0.5], [0.5, 1.5, 0.5, 0.5])
    assert (sets.tie_fraction[0], sets.baseline_tie_fraction[0]) == (0.5, 1)
    assert list(result.swap_sets("tied", "copy", depth=0.25).rows) == [6, 0, 0, 2]


def test_objective_error_bound_in_bins_covers_profit(force_distributed):
    rows = generate_predictions(60_000)
    exact = np.cumsum(np.where(rows.sort_values("s", ascending=False).y, 100, -45)).max()
    result = merge([evaluate(rows[index::2], "y", "s") for index in range(2)])
    for source in (evaluate(rows, "y", "s"), result):
        point = source.best_threshold("profit", payoff={"tp": 100, "fp": -45}).iloc[0]
        assert exact - point.profit <= point.objective_error_bound < 0.05 * exact
        assert point.objective_error_bound > 1
