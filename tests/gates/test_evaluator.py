"""Verdicts on one run: scope, significance, thresholds, causes and repeated checks."""

import pickle

import numpy as np
import pandas as pd
import pytest

from spark_eval import Gate, SparkEvalError, evaluate


def make_rows(row_count=4000, seed=0):
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, 2, row_count)
    columns = {"g": generator.choice(["a", "b, c"], row_count), "h": generator.integers(0, 3, row_count)}
    return pd.DataFrame({"y": labels, "s": labels + generator.normal(size=row_count), **columns})


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ("g", ["g=a", 'g="b, c"']),
        ("H", ["h=0", "h=1", "h=2"]),
        (["total", "g=a", "g"], ["all", "g=a", 'g="b, c"']),
        ("g,h", [f"g={g}, h={h}" for g in ("a", '"b, c"') for h in range(3)]),
    ],
)
def test_segments_breakdown_name_selects_its_segments(segments, expected):
    verdicts = evaluate(make_rows(), "y", "s", by=["g", "h", ("g", "h")]).check(Gate("auc", min=0.5, segments=segments))
    assert (list(verdicts.segment), set(verdicts.status)) == (expected, {"pass"})


@pytest.mark.parametrize(
    "fields",
    [{"segments": []}, {"segments": [1]}, {"segments": None}, {"min_positives": np.nan}, {"per_segment": True}],
)
def test_gate_invalid_field_raises_with_its_name(fields):
    with pytest.raises(SparkEvalError, match=next(iter(fields))):
        Gate("auc", min=0.5, **fields)


def test_table_gate_unknown_segment_fails():
    result = evaluate(make_rows(), "y", "s", by="g")
    result.compare_segments("g=a", 'g="b, c"')
    for table, metric in (("compare_segments", "auc_difference"), ("gains", "lift")):
        verdicts = result.check(Gate(metric, table=table, min=-1, level="warn", segments=["g=a", "g=zz"]))
        assert set(zip(verdicts.segment, verdicts.status, strict=True)) == {("g=a", "pass"), ("g=zz", "fail")}


def test_table_gate_no_weak_segment_passes():
    result = evaluate(make_rows(), "y", "s")
    result.analyses["weak_segments"] = pd.DataFrame(columns=["model", "segment", "auc"])
    assert list(result.check(Gate("auc", table="weak_segments", min=0.6)).status) == ["pass"]
    with pytest.raises(SparkEvalError, match="acu"):
        result.check(Gate("acu", table="weak_segments", min=0.6))


def test_min_positives_skips_small_groups_but_not_excluded_rows():
    rows = make_rows().assign(g=np.repeat(["healthy", "mostly missing", "small", "small missing"], [2000, 1990, 6, 4]))
    rows.loc[2010:3989, "s"] = rows.loc[3996:, "s"] = np.nan
    verdicts = evaluate(rows, "y", "s", by="g").check(Gate("auc", min=0, segments="each", min_positives=20))
    assert list(verdicts.status) == ["pass", "fail", "skipped", "skipped"]


def test_total_without_positives_fails_label_gates():
    result = evaluate(make_rows().assign(y=0, s=0.01), "y", "s")
    gates = [Gate("log_loss", max=1), Gate("fpr", at=0.5, max=0.1), Gate("ece", max=0.1)]
    assert list(result.check(gates).status) == ["fail"] * 3
    gates = [Gate("log_loss", max=2, allow_missing=True), Gate("depth", at=0.5, max=0.1), Gate("rows", min=1)]
    assert list(result.check(gates).status) == ["pass"] * 3


def test_min_positives_total_without_positives_fails():
    result = evaluate(make_rows().assign(y=0, s=0.01), "y", "s")
    gates = [Gate("log_loss", max=1, min_positives=5, allow_missing=is_allowed) for is_allowed in (False, True)]
    assert list(result.check(gates).status) == ["fail", "skipped"]


@pytest.mark.parametrize(
    ("model", "limits", "expected"),
    [
        ("behind", {"min": 0}, "pass"),
        ("behind", {"min": 0.05}, "fail"),
        ("behind", {"min": 0, "warn_min": 0.05}, "warn"),
        ("ahead", {"min": 0.05}, "fail"),
        ("ahead", {"max": 0}, "fail"),
        ("incomplete", {"min": -0.01}, "fail"),
        ("worse", {"min": -0.01}, "fail"),
    ],
)
def test_significant_gate_passes_only_insignificant_drop_on_same_rows(model, limits, expected):
    rows = make_rows()
    noise = np.random.default_rng(1).normal(size=len(rows))
    rows = rows.assign(
        behind=rows.s + 0.05 * noise,
        ahead=rows.s + 0.05 * noise + 0.004 * rows.y,
        incomplete=rows.s.mask((rows.y == 1) & (rows.s > 0.5)),
        worse=rows.s + noise,
    )
    verdict = evaluate(rows, "y", ["s", model]).check(Gate("auc", baseline="s", significant=True, **limits)).iloc[0]
    assert verdict.status == expected
    assert (verdict.compared > 0) == (model == "ahead")
    if model in ("behind", "ahead"):
        assert verdict.p_value > 0.05
    assert np.isnan(verdict.p_value) == (model == "incomplete")


def test_rate_gate_segments_share_the_threshold_of_the_total():
    rows = make_rows().assign(s=lambda rows: rows.s + (rows.g == "a"))
    result, threshold = evaluate(rows, "y", "s", by="g"), rows.s.nlargest(800).min()
    negatives = rows[rows.y == 0]
    verdicts = result.check(Gate("fpr", at=0.2, on="depth", max=0.05, segments="g"))
    assert list(verdicts.value) == pytest.approx(list((negatives.s >= threshold).groupby(negatives.g).mean()))
    assert list(verdicts.status) == ["fail", "pass"]
    assert all(f"the total's threshold, {threshold:.6g}" in text for text in verdicts.explanation)

    top_rows = rows.sort_values("s").groupby("g").tail(300)
    segment_recalls = list(top_rows.groupby("g").y.sum() / rows.groupby("g").y.sum())
    for gate in ({"metric": "recall", "per_segment": True}, {"metric": "captured"}):
        verdicts = result.check(gate | {"at": 300, "on": "top", "min": 0, "segments": "g"})
        assert list(verdicts.value) == pytest.approx(segment_recalls)


def test_rate_gate_tie_larger_than_depth_counts_pro_rata():
    rows = pd.DataFrame({"y": [1, 1, 1, 0, 0, 0, 0, 0, 0, 1], "s": [1] * 4 + [0] * 6})
    verdict = evaluate(rows, "y", "s").check(Gate("fpr", at=0.2, on="depth", max=0.01)).iloc[0]
    assert (verdict.status, verdict.value) == ("fail", pytest.approx(0.5 / 6))


@pytest.mark.parametrize("by", [["h", "g"], ["g", "h"]])
def test_causes_name_the_breakdown_that_concentrates_the_change(by, tmp_path):
    evaluate(make_rows(20_000), "y", "s", by=by).save(tmp_path, "m", "2027-01-01")
    rows = make_rows(20_000, seed=1)
    result = evaluate(rows.assign(s=rows.s - rows.y * (rows.h == 2)), "y", "s", by=by)
    verdicts = result.check(Gate("auc", previous=1, min=-0.02), store=tmp_path, name="m", date="2027-01-02")
    assert verdicts.causes[0].startswith("the performance of h=2")
    assert "g=" not in verdicts.causes[0]


def test_check_second_call_keeps_failures_and_adds_no_duplicates():
    result, failing_gate = evaluate(make_rows(), "y", "s"), Gate("auc", min=0.99, name="quality")
    for gates in (failing_gate, Gate("rows", min=1), Gate("rows", min=1), failing_gate, []):
        result.check(gates)
    assert list(result.analyses["gates"].status) == ["pass", "fail"]
    result = pickle.loads(pickle.dumps(result))
    assert list(result.check(Gate("auc", min=0.5, name="quality")).status) == ["pass"]
    assert result.to_dict()["status"] == "degraded"


def test_gate_pickled_without_newer_fields_has_their_defaults():
    gate = Gate("auc", min=0.5)
    for field_name in ("per_segment", "baseline_since", "allow_missing"):
        del vars(gate)[field_name]
    restored = pickle.loads(pickle.dumps(gate))
    assert restored == Gate("auc", min=0.5)
    assert list(evaluate(make_rows(), "y", "s").check(restored).status) == ["pass"]


def test_result_user_table_with_reserved_name_is_not_overwritten():
    result, table = evaluate(make_rows(), "y", "s"), pd.DataFrame({"note": ["mine"]})
    result.analyses |= {"status": table, "gates": table}
    assert (result.to_dict()["status"], result.to_dict()["analysis_status"]) == ("passed", [{"note": "mine"}])
    with pytest.raises(SparkEvalError, match="Rename the table"):
        result.check(Gate("auc", min=0.5))


def test_baseline_model_with_different_scored_rows_fails():
    rows = make_rows()
    rows["s"] = rows["s"].where(rows["h"] != 0, -rows["s"])
    result = evaluate(rows.assign(copy=rows["s"].where(rows["h"] != 0)), "y", ["s", "copy"])
    gates = [Gate("auc", baseline="s", min=0.05, allow_missing=is_allowed) for is_allowed in (False, True)]
    assert list(result.check(gates).status) == ["fail", "pass"]
