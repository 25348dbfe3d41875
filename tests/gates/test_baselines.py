"""The selection of the stored runs that form a gate's baseline."""

import json

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError, evaluate
from tests.support.datasets import generate_predictions
from tests.support.oracles import compute_sklearn_metrics
from tests.support.stored_runs import ROWS_BY_DAY, STORED_NAME, get_gate_statuses


def make_rows(aucs_by_segment):
    """Return, for each segment, 10 negatives and 10 positives whose AUC is exactly the specified multiple of 0.1."""
    segments = []
    for segment, auc in aucs_by_segment.items():
        high_count = round(10 * auc)
        scores = [0.5] * 10 + [0.9] * high_count + [0.1] * (10 - high_count)
        segments.append(pd.DataFrame({"y": [0] * 10 + [1] * 10, "s": scores, "g": segment}))
    return pd.concat(segments, ignore_index=True)


@pytest.fixture
def run_day(tmp_path):
    """Check and save the run of a day in January 2027, or of another date, and return its verdicts."""

    def check_and_save(day, aucs, gates, models=("s",), weight=None):
        rows = make_rows(aucs if isinstance(aucs, dict) else {"a": aucs})
        result = spark_eval.evaluate(rows.assign(t=rows.s, w=1.0), "y", list(models), by="g", weight=weight)
        date = f"2027-01-{day:02}" if isinstance(day, int) else day
        verdicts = result.check(gates, store=tmp_path, name="m", date=date)
        result.save(tmp_path, "m", date)
        return verdicts

    return check_and_save


@pytest.mark.parametrize(
    ("limits", "status"),
    [({"min": -0.15}, "fail"), ({"min": -0.15, "level": "warn"}, "warn"), ({"warn_min": -0.15}, "warn")],
)
def test_previous_lasting_drop_keeps_its_baseline(run_day, limits, status):
    gate = Gate("auc", previous=2, **limits)
    aucs = [0.8, 0.9, *[0.6] * (10 if status == "fail" else 3), 0.8]
    verdicts = pd.concat([run_day(day, auc, gate) for day, auc in enumerate(aucs, start=1)])
    assert list(verdicts.status) == ["skipped", "pass", *[status] * (len(aucs) - 3), "pass"]
    assert list(verdicts.baseline[2:]) == pytest.approx([0.85] * (len(aucs) - 2))
    assert "the 2 runs from 2027-01-01 to 2027-01-02" in verdicts.explanation.iloc[-1]


@pytest.mark.parametrize("edit", [{"min": -0.1}, {"warn_min": -0.05}, {"previous": 2}, {"relative": True}])
def test_previous_edited_gate_keeps_failures_and_accepted_level(run_day, edit):
    arguments = {"metric": "auc", "previous": 1, "min": -0.15}
    for day, auc in enumerate([0.9, 0.6, 0.6], start=1):
        run_day(day, auc, arguments)
    assert run_day(4, 0.6, arguments | edit).status[0] == "fail"
    run_day(5, 0.6, arguments | {"baseline_since": "2027-01-05"})
    assert run_day(6, 0.6, arguments | edit).baseline[0] == pytest.approx(0.6)


def test_previous_run_with_other_weight_does_not_accept_drop(run_day):
    gate, days = Gate("auc", previous=1, min=-0.15), [(0.9, None), (0.6, None), (0.6, "w"), *[(0.6, None)] * 3]
    statuses = [run_day(day, auc, gate, weight=weight).status[0] for day, (auc, weight) in enumerate(days, start=1)]
    assert statuses[1:] == ["fail"] * 5


def test_baseline_since_rerun_without_it_keeps_accepted_level(run_day):
    arguments = {"metric": "auc", "previous": 3, "min": -0.15}
    run_day(1, 0.9, arguments)
    run_day(2, 0.6, arguments | {"baseline_since": "2027-01-02"})
    assert [run_day(day, 0.6, arguments).status[0] for day in (2, 3, 4)] == ["skipped", "pass", "pass"]


def test_previous_unlabelled_run_is_not_in_baseline(run_day, tmp_path):
    gate = Gate("auc", previous=2, min=-0.15)
    run_day(1, 0.9, gate)
    spark_eval.score_distribution(make_rows({"a": 0.9}), "s", by="g").save(tmp_path, "m", "2027-01-02")
    statuses = [run_day(day, auc, gate).status[0] for day, auc in enumerate([0.9, 0.6, 0.6, 0.6], start=3)]
    assert statuses == ["pass", "fail", "fail", "fail"]


def test_previous_amber_verdict_or_other_failed_gate_stays_in_baseline(run_day):
    gates = [Gate("auc", previous=1, min=-0.25, warn_min=-0.05), Gate("auc", min=0.85)]
    verdicts = [run_day(day, auc, gates) for day, auc in enumerate([0.9, 0.8, 0.8], start=1)]
    assert [list(day.status) for day in verdicts[1:]] == [["warn", "fail"], ["pass", "fail"]]


def test_previous_failed_segment_leaves_other_baselines_current(run_day):
    gate = Gate("auc", previous=1, min=-0.15, segments="g")
    for day, aucs in enumerate([{"a": 0.9, "b": 0.9}, {"a": 0.5, "b": 0.8}, {"a": 0.5, "b": 0.7}], start=1):
        verdicts = run_day(day, aucs, gate)
    assert list(verdicts.status) == ["fail", "pass"]
    assert list(verdicts.baseline) == pytest.approx([0.9, 0.8])


def test_previous_psi_failed_run_is_not_the_reference(run_day):
    gate = Gate("psi", previous=1, max=0.1, segments="each")
    days = [{"a": 0.9, "b": 0.9}, {"a": 0.2, "b": 0.9}, {"a": 0.2, "b": 0.9}]
    verdicts = [run_day(day, aucs, gate) for day, aucs in enumerate(days, start=1)]
    assert [list(day.status) for day in verdicts[1:]] == [["fail", "pass"]] * 2
    assert verdicts[2].value[0] == verdicts[1].value[0]


@pytest.mark.parametrize("accepted_day", [3, 5])
def test_baseline_since_passed_once_moves_the_baseline(run_day, accepted_day):
    gate = Gate("auc", previous=7, min=-0.15)
    statuses = [run_day(day, auc, gate).status[0] for day, auc in enumerate([0.9, 0.9, 0.6, 0.6], start=1)]
    assert statuses[2:] == ["fail", "fail"]
    accepting_gate = Gate("auc", previous=7, min=-0.15, baseline_since=f"2027-01-0{accepted_day}")
    assert run_day(5, 0.6, accepting_gate).status[0] == ("skipped" if accepted_day == 5 else "pass")
    later_verdicts = pd.concat([run_day(6, 0.6, gate), run_day(7, 0.4, gate)])
    assert list(later_verdicts.status) == ["pass", "fail"]
    assert list(later_verdicts.baseline) == pytest.approx([0.6, 0.6])


def test_baseline_since_future_period_has_no_effect(run_day):
    gate = Gate("auc", previous=1, min=-0.15, baseline_since="2027-02-01")
    assert [run_day(day, auc, gate).status[0] for day, auc in ((1, 0.9), (2, 0.6))] == ["skipped", "fail"]


def test_baseline_since_second_check_replaces_the_failure(run_day, tmp_path):
    run_day(1, {"a": 0.9, "b": 0.9}, [])
    result = spark_eval.evaluate(make_rows({"a": 0.5}), "y", "s", by="g")
    fields = {"previous": 1, "min": -0.1, "segments": "each"}
    store_options = {"store": tmp_path, "name": "m", "date": "2027-01-02"}
    assert list(result.check(Gate("auc", **fields), **store_options).status) == ["fail", "fail"]
    result.check(Gate("auc", **fields, baseline_since="2027-01-02"), **store_options)
    assert list(result.analyses["gates"].status) == ["skipped"]


@pytest.mark.parametrize("interface", ["flag", "job file"])
def test_baseline_since_job_accepts_a_drop_and_a_vanished_segment(run_cli, tmp_path, interface):
    def run_job(day, aucs, code, *, accept=False):
        make_rows(aucs).to_parquet(tmp_path / "rows.parquet")
        gates = [{"metric": "auc", "previous": 3, "min": -0.1}, {"metric": "auc", "min": 0.5, "segments": "g"}]
        flags = ["--baseline-since", day] if accept and interface == "flag" else []
        if accept and not flags:
            gates = [gate | {"baseline_since": day} for gate in gates]
        job = {"input": str(tmp_path / "rows.parquet"), "label": "y", "score": "s", "by": "g", "gates": gates}
        job |= {"name": "m", "output": str(tmp_path / "store"), "store_report": False}
        run_cli("evaluate", "--config", json.dumps(job), "--date", day, *flags, code=code)

    run_job("2027-01-01", {"a": 0.9, "b": 0.9}, 0)
    run_job("2027-01-02", {"a": 0.6}, 3)
    run_job("2027-01-02", {"a": 0.6}, 0, accept=True)
    run_job("2027-01-03", {"a": 0.6}, 0)


@pytest.mark.parametrize(
    ("dates", "max_age", "status"),
    [
        (["2025-01-01", "2026-01-01", "2026-12-01"], None, "fail"),
        (["2024-01", "2025-01", "2026-01", "2026-12"], None, "fail"),
        (["2025-01", "2026-01"], 12, "pass"),
        (["2026-01-01", "2026-02-01", "2026-03-01", "2026-04-01"], None, "pass"),
    ],
)
def test_previous_age_of_last_run_decides_staleness(run_day, dates, max_age, status):
    for date in dates[:-1]:
        run_day(date, 0.9, [])
    assert run_day(dates[-1], 0.9, Gate("auc", previous=1, min=-0.1, max_age=max_age)).status[0] == status


def test_previous_new_model_is_skipped_and_new_segment_fails_once(run_day):
    gate = Gate("auc", previous=3, min=-0.1, segments="each")
    run_day(1, {"a": 0.9}, gate)
    aucs = {"a": 0.9, "b": 0.9}
    assert list(run_day(2, aucs, gate, ["s", "t"]).status) == ["pass", "fail", "skipped", "skipped"]
    assert set(run_day(3, aucs, gate, ["s", "t"]).status) == {"pass"}


@pytest.mark.parametrize("fields", [{"allow_missing": True}, {"segments": "g=a"}, {"model": "s", "segments": "total"}])
@pytest.mark.parametrize("baseline", [{}, {"previous": 1}])
def test_vanished_segment_allowed_or_out_of_scope_passes(run_day, fields, baseline):
    gate = Gate("auc", max=1, **({"segments": "each"} | fields | baseline))
    run_day(1, {"a": 0.9, "b": 0.9}, gate)
    assert list(run_day(2, {"a": 0.9}, gate).status) == ["pass"]


def test_min_positives_small_segment_may_vanish_but_large_one_may_not_shrink(tmp_path):
    rows = make_rows({"a": 0.9, "b": 0.9, "rare": 0.9}).iloc[:-9]
    spark_eval.evaluate(rows, "y", "s", by="g").save(tmp_path, "m", "2027-01-01")
    gate = Gate("rows", previous=1, relative=True, min=-0.2, segments="each", min_positives=5)
    verdicts = spark_eval.evaluate(rows[:22], "y", "s", by="g").check(gate, store=tmp_path, name="m", date="2027-01-02")
    assert verdicts[["segment", "status", "compared"]].values.tolist() == [["g=a", "pass", 0], ["g=b", "fail", -0.9]]


def test_check_quantile_bands_with_new_edges_have_not_vanished(tmp_path):
    gate = Gate("auc", min=0.6, segments="each")
    for day in (1, 2):
        rows = make_rows({10 * day: 0.9, 20 * day: 0.9})
        result = spark_eval.evaluate(rows, "y", "s", by="bands(g, 2)")
        verdicts = result.check(gate, store=tmp_path, name="m", date=f"2027-01-0{day}")
        result.save(tmp_path, "m", f"2027-01-0{day}")
        assert list(verdicts.status) == ["pass", "pass"]


def test_check_missing_store_or_name_raises_unless_first_run(tmp_path):
    result, gate = spark_eval.evaluate(make_rows({"a": 0.9}), "y", "s"), Gate("auc", previous=1, min=0)
    result.save(tmp_path / "store", "credit", "2027-01-01")
    for store, name, message in (("stroe", "credit", "does not exist"), ("store", "credti", 'Did you mean "credit"')):
        options = {"store": tmp_path / store, "name": name, "date": "2027-01-02"}
        with pytest.raises(SparkEvalError, match=message):
            result.check(gate, **options)
        assert list(result.check(gate, first_run=True, **options).status) == ["skipped"]
    assert not (tmp_path / "stroe").exists()


def test_previous_run_under_min_positives_is_not_in_baseline(tmp_path):
    gate, rows = Gate("auc", previous=2, min=-0.1, min_positives=5), make_rows({"a": 0.8})
    statuses = []
    for day, day_rows in enumerate([rows.head(11), rows, rows, make_rows({"a": 0.6})], start=1):
        result = spark_eval.evaluate(day_rows, "y", "s")
        statuses += list(result.check(gate, store=tmp_path, name="m", date=f"2027-01-0{day}").status)
        result.save(tmp_path, "m", f"2027-01-0{day}")
    assert statuses == ["skipped", "skipped", "pass", "fail"]


def test_previous_other_label_definition_fails(tmp_path):
    results = [spark_eval.evaluate(make_rows({"a": 0.9}), "y", "s") for _ in range(2)]
    for result, window_days in zip(results, (90, 14), strict=True):
        result.run["label_definition"] = {"window_days": window_days}
    results[0].save(tmp_path, "m", "2027-01-01")
    gates = [Gate("auc", previous=1, min=-0.1, level="warn"), Gate("psi", previous=1, max=0.1)]
    verdicts = results[1].check(gates, store=tmp_path, name="m", date="2027-01-02")
    assert list(verdicts.status) == ["fail", "pass"]
    assert "window_days" in verdicts.reason[0]


def test_rollup_missing_period_allowed_passes(run_day, tmp_path):
    run_day(1, 0.9, [])
    pooled = spark_eval.rollup(tmp_path, "m", "2027-01-01", "2027-01-02")
    verdicts = pooled.check([Gate("auc", min=0.5), Gate("auc", min=0.5, allow_missing=True)])
    assert list(verdicts.status) == ["fail", "pass"]
    assert "2027-01-02" in verdicts.reason[0]


@pytest.mark.parametrize("previous", [1, 3])
def test_previous_gap_does_not_erase_known_drop(run_day, previous):
    gate = Gate("auc", previous=previous, min=-0.15, segments="each")
    for day, auc in enumerate([0.9, 0.9, 0.6], start=1):
        run_day(day, {"a": auc, "b": 0.9}, gate)
    degraded_aucs = {"a": 0.6, "b": 0.9}
    statuses = [list(run_day(day, degraded_aucs, gate).status) for day in range(14, 22)]
    assert statuses == [["fail", "fail"], *[["fail", "pass"]] * 7]
    accepting_gate = Gate("auc", previous=previous, min=-0.15, segments="each", baseline_since="2027-01-20")
    assert list(run_day(22, degraded_aucs, accepting_gate).status) == ["pass", "pass"]
    assert list(run_day(23, degraded_aucs, gate).status) == ["pass", "pass"]


def test_previous_and_reference_date_use_stored_runs(three_day_store):
    result = evaluate(ROWS_BY_DAY["2027-01-04"], "y", "s", weight="w")
    store_options = {"store": three_day_store, "name": STORED_NAME}
    verdicts = result.check(
        [
            Gate("auc", previous=2, min=-0.1, model="s"),
            Gate("psi", previous=2, max=0.01, model="s"),
            Gate("psi", reference_date="2027-01-04", max=0.01),
        ],
        date="2027-01-04",
        **store_options,
    )
    assert list(verdicts.status) == ["pass", "fail", "pass"]
    assert verdicts.baseline[0] == pytest.approx(
        np.mean([compute_sklearn_metrics(day.y, day.s, day.w)["auc"] for day in list(ROWS_BY_DAY.values())[:2]])
    )
    assert get_gate_statuses(
        result,
        Gate("auc", previous=1, min=0),
        Gate("auc", reference_date="2020-01-01", min=0),
        date="2027-01-01",
        **store_options,
    ) == ["skipped", "fail"]


def test_previous_stale_or_incompatible_run_fails(tmp_path):
    frame, store_options = generate_predictions(50_000), {"store": tmp_path, "name": "m"}
    result, gate = evaluate(frame, "y", "s"), Gate("precision", at=0.5, previous=1, min=-0.02)
    result.save(tmp_path, "m", "2027-01-01")
    fresh = result.check([gate], date="2027-01-02", **store_options)
    assert (fresh.status[0], "2027-01-01" in fresh.explanation[0]) == ("pass", True)
    stale = result.check([gate], date="2027-03-26", **store_options)
    assert (stale.status[0], "84 days" in stale.explanation[0]) == ("fail", True)
    incompatible = evaluate(frame, "y", "s", weight="w").check([gate], date="2027-01-02", **store_options)
    assert (incompatible.status[0], "weight" in incompatible.reason[0]) == ("fail", True)
