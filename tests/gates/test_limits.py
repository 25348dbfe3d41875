"""Gate limits, operating points and explanations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_curve

from spark_eval import Gate, SparkEvalError, evaluate
from tests.support.datasets import generate_predictions, sigmoid
from tests.support.oracles import compute_sklearn_metrics
from tests.support.stored_runs import get_gate_statuses


def test_check_limits_scopes_and_model_baselines_give_expected_statuses():
    rows = pd.DataFrame({"y": [0, 1, 0, 1, 0], "a": [1, 4, 2, 3, 0], "b": [1, 4, 3, 2, None], "g": list("xxxxz")})
    result = evaluate(rows, "y", ["a", "b"], by="g")
    assert get_gate_statuses(result, Gate("auc", min=0.8), {"metric": "auc", "min": 0.75, "model": "b"}) == [
        "pass",
        "fail",
        "pass",
    ]
    assert get_gate_statuses(result, Gate("auc", min=0.5, model="a", segments="each", level="warn")) == ["pass", "fail"]
    assert get_gate_statuses(result, Gate("auc", min=0.5, model="a", segments=["g=z", "g=typo"], min_positives=1)) == [
        "skipped",
        "fail",
    ]
    assert get_gate_statuses(
        result, Gate("auc", baseline="a", min=-0.2), Gate("gini", baseline="a", min=-0.5, relative=True)
    ) == ["fail", "pass"]
    assert get_gate_statuses(result, Gate("rows", min=5), Gate("missing_share", max=0.1)) == ["pass", "fail"] * 2
    assert get_gate_statuses(
        result, Gate("log_loss", max=99, model="a"), Gate("precision", at=3, min=0.9), Gate("lift", at=0.2, min=2.5)
    ) == ["fail", "pass", "fail", "pass", "fail"]
    with pytest.raises(SparkEvalError, match='Did you mean "auc"'):
        Gate("acu", min=1)


def test_check_limit_within_error_bound_rescans_or_fails(write_table, force_distributed):
    frame = generate_predictions(30_000)
    result, exact_auc = evaluate(write_table(frame), "y", "s"), compute_sklearn_metrics(frame.y, frame.s)["auc"]
    assert result.metrics.auc_error_bound[0] > 1e-9
    unpickled_result = pickle.loads(pickle.dumps(result))
    gates = [Gate("auc", min=exact_auc - 1e-10), Gate("auc", min=exact_auc + 1e-10)]
    assert get_gate_statuses(result, *gates) == ["pass", "fail"]
    verdicts = unpickled_result.check(gates)
    assert set(zip(verdicts.status, verdicts.reason, strict=True)) == {("fail", "within the error bound of the limit")}


def test_check_each_operating_point_type_applies_warn_and_fail_limits():
    frame = generate_predictions(5000)
    result, top_rows = evaluate(frame, "y", "s"), frame.nlargest(500, "s")
    fpr, tpr, _ = roc_curve(frame.y, frame.s, drop_intermediate=False)
    expected = {
        ("recall", "fpr", 0.05): tpr[fpr <= 0.05].max(),
        ("ppv", "top", 500): top_rows.y.mean(),
        ("precision", "depth", 0.1): top_rows.y.mean(),
        ("specificity", "recall", 0.8): 1 - fpr[tpr >= 0.8].min(),
        ("sensitivity", "threshold", 0.3): (frame.s >= 0.3)[frame.y == 1].mean(),
    }
    for (metric, point_type, point), value in expected.items():
        gates = [
            Gate(metric, at=point, on=point_type, min=value + step - 0.1, warn_min=value + step)
            for step in (-0.05, 0.05, 0.11)
        ]
        verdicts = result.check(gates)
        assert list(verdicts.status) == ["pass", "warn", "fail"]
        assert verdicts.value[0] == pytest.approx(value)
    with pytest.raises(SparkEvalError, match='Did you mean "recall"'):
        Gate("recal", at=0.5, min=0)


def test_table_gate_gives_one_verdict_per_row():
    rows = pd.DataFrame({"s": [0.01] * 100 + [0.1] * 100, "y": [1] + [0] * 99 + [1] * 30 + [0] * 70})
    result, gate = evaluate(rows, "y", "s"), Gate("jeffreys_p_value", table="grades", min=0.01, warn_min=0.05)
    result.grades([0.05], names=["A", "B"])
    verdicts = result.check([gate])
    assert list(verdicts.status) == ["pass", "fail"]
    assert "B" in verdicts.explanation[1]


def test_min_positives_counts_rows_unless_weights_are_frequencies():
    rows = pd.DataFrame({"y": [0, 0, 1, 1], "s": [1, 2, 3, 4], "w": 100})
    gate = Gate("auc", min=0.5, min_positives=50)
    assert get_gate_statuses(evaluate(rows, "y", "s", weight="w"), gate) == ["skipped"]
    assert get_gate_statuses(evaluate(rows, "y", "s", weight="w", weight_kind="frequency"), gate) == ["pass"]


def test_significant_gate_fails_only_real_drop_and_names_cause(tmp_path):
    def generate_day(seed):
        return generate_predictions(40_000, seed).assign(
            country=lambda rows: rows.country.mask(rows.index < 60, "tiny")
        )

    gate = Gate("auc", previous=1, min=-0.001, segments="each", significant=True)
    store_options = {"store": tmp_path, "name": "m", "date": "2027-01-02"}
    evaluate(generate_day(0), "y", "s", by="country").save(tmp_path, "m", "2027-01-01")
    assert "fail" not in get_gate_statuses(evaluate(generate_day(1), "y", "s", by="country"), gate, **store_options)
    degraded_rows = generate_day(1).assign(s=lambda rows: rows.s.mask(rows.country == "FR", rows.s.to_numpy()[::-1]))
    verdicts = evaluate(degraded_rows, "y", "s", by="country").check(
        [gate, Gate("auc", previous=1, min=-0.01)], **store_options
    )
    failed = verdicts[verdicts.status == "fail"]
    assert list(failed.segment) == ["country=FR", "all"]
    assert failed.causes.iloc[-1].startswith("the performance of country=FR")


def test_calibration_gate_binned_input_uses_exact_value(write_table, force_distributed):
    generator = np.random.default_rng(0)
    y = generator.random(60_000) < 0.02
    rows = pd.DataFrame(
        {
            "y": y,
            "s": sigmoid(5 * (generator.normal(size=len(y)) + 5 * y) - 16.4),
            "g": generator.integers(0, 45, len(y)),
        }
    )
    band = pd.qcut(rows.s, 10, labels=False)
    ece = (rows.y - rows.s).groupby(band).sum().abs().sum() / len(rows)
    result = evaluate(write_table(rows), "y", "s", by="g")
    assert get_gate_statuses(result, Gate("ece", max=ece * 1.01), Gate("ece", max=ece * 0.99)) == ["pass", "fail"]


def test_gate_status_in_terminal_json_report_and_exit_code_agrees(run_cli, tmp_path):
    generate_predictions(2000).to_parquet(tmp_path / "in.parquet")
    job = ["evaluate", tmp_path / "in.parquet", "--label", "y", "--score", "s", "--report", tmp_path / "report.html"]
    gate_flags = ["--gate", "{metric: auc, min: 0.6, warn_min: 0.9}"]
    output = run_cli(*job, *gate_flags, "--json")
    assert (output["status"], output["verdicts"]["warned"]) == ("passed", 1)
    for text in (run_cli(*job, *gate_flags), (tmp_path / "report.html").read_text()):
        assert "1 warn" in text
        assert "Beyond the warning limit" in text
    assert run_cli(*job, *gate_flags, "--min-auc", "0.9", "--json", code=3)["status"] == "degraded"


def test_explanation_value_near_limit_is_not_rounded_to_limit():
    rows = pd.DataFrame({"y": [1, 1, 0], "s": [0.9, 0.1, 0.5], "w": [1_234_567, 411_523, 1]})
    result = evaluate(rows.assign(t=[0.9, 0.9, 0.5]), "y", ["s", "t"], weight="w")
    gates = [
        Gate("auc", min=0.75, model="s"),
        Gate("tp", at=0.7000001, min=1_234_568, model="s"),
        Gate("auc", min=-0.25, baseline="t", relative=True, model="s"),
    ]
    assert list(result.check(gates).explanation) == [
        'auc of "s" is 0.7499997; it must be >= 0.75. Beyond the limit.',
        'tp at 0.7000001 of "s" is 1,234,567; it must be >= 1234568. Beyond the limit.',
        'auc of "s" is 0.75 against 1 for "t", a change of -25.00003%; it must be >= -0.25. Beyond the limit.',
    ]
