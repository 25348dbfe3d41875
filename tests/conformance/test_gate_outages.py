"""The invariant: a gate that could not check what it was asked to check does not pass, and the run's status says so.

Each gate has a limit that every number meets, so only the outage can fail it. Its other fields are drawn with a seed.
"""

import json
import zlib

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError
from spark_eval.core.task_registry import list_task_specs
from spark_eval.gates.metric_index import get_metric_index
from spark_eval.metrics.binary_metrics import METRICS
from tests.support.environment import classic_only
from tests.support.gate_registry import (
    EVALUATORS,
    MODELS,
    SEGMENTS,
    evaluate_task,
    list_metric_specs,
    list_table_specs,
    make_rows,
    register_tables,
)

TASKS = [spec.name for spec in list_task_specs()]
every_task = pytest.mark.parametrize("task", TASKS)
SEVERITIES = ("red", "warn level", "amber only")
# The stored runs are the same for every metric, so the tests that read them draw this many.
SAMPLE_SIZE = 2


@pytest.fixture
def generator(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def get_limits(spec, severity):
    """Return the `Gate` fields of a limit that every value meets."""
    limit = 2 * METRICS[spec["metric"]].value_range[1] if spec["metric"] in METRICS else np.inf
    limits = {"red": {"max": limit}, "warn level": {"max": limit, "level": "warn"}, "amber only": {"warn_max": limit}}
    return limits[severity]


def draw_gates(generator, specs, **fields):
    """Return a gate for each spec, named by its index, with a random severity and `min_positives`."""
    return [
        Gate(
            **spec,
            **get_limits(spec, generator.choice(SEVERITIES)),
            min_positives=int(generator.choice([0, 1, 5])),
            name=f"{index}: {spec}",
            **fields,
        )
        for index, spec in enumerate(specs)
    ]


def sample_specs(generator, specs):
    return [specs[index] for index in generator.permutation(len(specs))[:SAMPLE_SIZE]]


def list_quality_specs(task):
    """Return all specs but the counts of rows and groups, which an outage leaves defined."""
    specs = [*list_metric_specs(task), *list_table_specs(task)]
    return [spec for spec in specs if not spec["metric"].startswith(("rows", "groups", "missing_")) or "table" in spec]


def sample_baseline_specs(generator, task):
    specs = sample_specs(generator, [spec for spec in list_quality_specs(task) if "table" not in spec])
    return [*specs, {"metric": "rows"}, *[{"metric": "psi"}] * (task == "binary")]


def assert_all_fail(result, gates, *, model=None, segment=None, **store_options):
    """Assert that each gate fails, on `model` and `segment` if they are given, and that the run is degraded."""
    verdicts = result.check(gates, **store_options)
    failed = verdicts[verdicts.status == "fail"]
    if model is not None:
        failed = failed[failed.model == model]
    if segment is not None:
        failed = failed[failed.segment == segment]
    assert sorted({str(gate) for gate in gates} - set(failed.gate)) == []
    assert result.to_dict()["status"] == "degraded"
    return verdicts


def assert_stored_as_degraded(run_cli, result, store, date):
    result.save(store, "m", date)
    assert run_cli("check", store, "--name", "m", "--date", date, "--json", code=3)["status"] == "degraded"


def test_registry_every_gate_metric_belongs_to_a_task():
    covered_names = {spec["metric"] for task in TASKS for spec in list_metric_specs(task)}
    assert covered_names | {"psi"} == set(get_metric_index().canonical_names.values())
    assert set(EVALUATORS) == set(TASKS)


@every_task
def test_gates_model_without_scores_fail_on_that_model_only(task, generator, run_cli, tmp_path):
    result = evaluate_task(task, make_rows(1).assign(challenger=np.nan))
    verdicts = assert_all_fail(result, draw_gates(generator, list_quality_specs(task)), model="challenger")
    assert not verdicts.status[verdicts.model == "challenger"].isin(["pass", "warn"]).any()
    # The control: the same gates pass the healthy model, so it is the outage that fails them.
    assert list(verdicts.explanation[(verdicts.model == "champion") & (verdicts.status == "fail")]) == []
    assert_stored_as_degraded(run_cli, result, tmp_path, "2027-01-01")


@every_task
@pytest.mark.parametrize("columns", [["y"], MODELS], ids=["labels", "scores"])
def test_gates_segment_without_data_fail_on_that_segment(task, columns, generator):
    rows = make_rows(2)
    rows[columns] = rows[columns].mask(rows.g == "b", axis=0)
    metric_specs = [spec for spec in list_quality_specs(task) if "table" not in spec]
    specs = [*sample_specs(generator, metric_specs), *list_table_specs(task)]
    gates = draw_gates(generator, specs, segments=[["each"], ["g"], SEGMENTS][generator.integers(3)])
    verdicts = assert_all_fail(evaluate_task(task, rows), gates, segment="g=b" if task != "binary" else None)
    assert set(verdicts.status[verdicts.segment == "g=b"]) == {"fail"}


def test_gates_run_without_labels_fail(generator, run_cli, tmp_path):
    result = register_tables(spark_eval.score_distribution(make_rows(3), MODELS, by="g"))
    specs = [
        spec for spec in list_quality_specs("binary") if spec["metric"] != "depth" and "amount" not in spec["metric"]
    ]
    specs += [{"metric": "rows_missing_label"}, {"metric": "fpr", "at": 0.2, "on": "depth"}]
    verdicts = assert_all_fail(result, draw_gates(generator, specs))
    assert set(verdicts.status) == {"fail"}
    assert_stored_as_degraded(run_cli, result, tmp_path, "2027-01-01")
    result.psi(result)
    label_free_specs = [{"metric": "rows"}, {"metric": "missing_share"}, {"metric": "psi"}]
    assert set(result.check(draw_gates(generator, label_free_specs)).status) == {"pass"}


@every_task
def test_gates_empty_table_fail(task, generator):
    result, specs = evaluate_task(task, make_rows(4)), list_table_specs(task)[1:]
    result.analyses |= {spec["table"]: pd.DataFrame(columns=["model", "segment", spec["metric"]]) for spec in specs}
    assert_all_fail(result, draw_gates(generator, specs))


@every_task
@pytest.mark.parametrize("vanished", ["segment", "model"])
@pytest.mark.slow
def test_gates_vanished_group_fail_in_every_later_run(task, vanished, generator, run_cli, tmp_path):
    gates = draw_gates(generator, sample_baseline_specs(generator, task)[1:], previous=1, segments="each")
    absolute_specs = [*sample_specs(generator, list_metric_specs(task)), list_table_specs(task)[0]]
    gates += [
        Gate(**spec, **get_limits(spec, severity), segments="g")
        for spec, severity in zip(absolute_specs, SEVERITIES, strict=True)
    ]
    store_options = {"store": tmp_path, "name": "m"}
    first_result = evaluate_task(task, make_rows(5))
    first_result.check(gates, date="2027-01-01", **store_options)
    assert first_result.to_dict()["status"] == "passed"  # a first run is no outage
    first_result.save(tmp_path, "m", "2027-01-01")
    for date in ("2027-01-02", "2027-01-03"):
        rows = make_rows(6)
        if vanished == "segment":
            result, expected = evaluate_task(task, rows[rows.g != "b"]), {"segment": "g=b"}
        else:
            result, expected = evaluate_task(task, rows, MODELS[:1]), {"model": MODELS[1]}
        assert_all_fail(result, gates, date=date, **expected, **store_options)
        assert_stored_as_degraded(run_cli, result, tmp_path, date)


@every_task
def test_gates_missing_or_stale_baseline_fail(task, generator, run_cli, tmp_path):
    store, specs = tmp_path / "store", sample_baseline_specs(generator, task)
    for date in ("2025-01-01", "2026-01-01"):
        evaluate_task(task, make_rows(7)).save(store, "m", date)
    cases = [
        ("2026-12-01", {"previous": 1}),
        ("2026-01-04", {"previous": 2, "max_age": 2}),
        ("2026-01-02", {"reference_date": "2025-06-01"}),
    ]
    for date, fields in cases:
        result = evaluate_task(task, make_rows(8))
        verdicts = assert_all_fail(result, draw_gates(generator, specs, **fields), store=store, name="m", date=date)
        assert set(verdicts.status) == {"fail"}
    assert_stored_as_degraded(run_cli, result, store, "2026-01-02")
    for location, name in ((tmp_path / "stroe", "m"), (store, "n")):
        with pytest.raises(SparkEvalError, match="first_run=True"):
            result.check(draw_gates(generator, specs, previous=1), store=location, name=name, date="2026-01-02")


@every_task
@pytest.mark.parametrize("gap", ["model", "scores", "breakdown", "period"])
def test_gates_partial_rollup_fail(task, gap, generator, tmp_path):
    first_runs = {
        "model": lambda rows: evaluate_task(task, rows, MODELS[:1]),
        "scores": lambda rows: evaluate_task(task, rows.assign(challenger=np.nan)),
        "breakdown": lambda rows: evaluate_task(task, rows, by=()),
    }
    if gap != "period":
        first_runs[gap](make_rows(9)).save(tmp_path, "m", "2027-01-01")
    evaluate_task(task, make_rows(10)).save(tmp_path, "m", "2027-01-02")
    pooled = spark_eval.rollup(tmp_path, "m", "2027-01-01", "2027-01-02")
    specs = sample_specs(generator, [spec for spec in list_quality_specs(task) if "table" not in spec])
    segments = "each" if gap == "breakdown" else "total"
    for fields in ({"model": "challenger"}, {"model": "champion", "baseline": "challenger"}):
        verdicts = assert_all_fail(pooled, draw_gates(generator, specs, segments=segments, **fields))
        assert set(verdicts.status) == {"fail"}
    assert_all_fail(pooled, draw_gates(generator, list_table_specs(task)[:1], segments=segments), model="challenger")


@every_task
def test_gates_every_segment_skipped_fail(task):
    spec = {"metric": "rows", "min_positives": 1000, "segments": "each"}
    gates = [Gate(**spec, **get_limits(spec, severity), name=severity) for severity in SEVERITIES]
    assert_all_fail(evaluate_task(task, make_rows(11)), gates, segment="all")


@pytest.mark.parametrize("outage", ["no labels", "no scores", "vanished segment", "vanished model", "stale baseline"])
def test_job_outage_exits_with_3_and_is_stored_as_degraded(outage, generator, run_cli, tmp_path):
    rows, store = make_rows(12), tmp_path / "store"
    severity = [{"min": -1}, {"min": -1, "level": "warn"}, {"warn_min": -1}][generator.integers(3)]
    gate = {"metric": "brier", "previous": 1, "segments": "g", "min_positives": 5, **severity}
    job = {"label": "y", "score": MODELS, "by": "g", "gates": [gate], "name": "m", "output": str(store)}

    def run_job(rows, date, code, **overrides):
        rows.to_parquet(tmp_path / "rows.parquet")
        config = json.dumps(job | {"input": str(tmp_path / "rows.parquet"), "store_report": False} | overrides)
        output = run_cli("evaluate", "--config", config, "--date", date, "--json", code=code)
        check_output = run_cli("check", store, "--name", "m", "--date", date, "--json", code=code)
        return {output["status"], check_output["status"]}

    assert run_job(rows, "2027-01-01", 0) == {"passed"}
    outage_rows, date, overrides = {
        "no labels": (rows, "2027-01-02", {"label": None}),
        "no scores": (rows.assign(challenger=np.nan), "2027-01-02", {}),
        "vanished segment": (rows[rows.g != "b"], "2027-01-02", {}),
        "vanished model": (rows, "2027-01-02", {"score": MODELS[:1]}),
        "stale baseline": (rows, "2027-12-01", {}),
    }[outage]
    assert run_job(outage_rows, date, 3, **overrides) == {"degraded"}


@classic_only
def test_stream_outage_closes_its_period_as_degraded(spark, run_cli, tmp_path):
    rows, store = make_rows(13), tmp_path / "store"
    rows_by_hour = {
        0: rows,
        1: rows.assign(y=np.nan),
        2: rows.assign(champion=np.nan),
        3: rows[rows.g != "b"],
        4: rows,
        5: rows[:1],  # closes the hour before
    }
    events = pd.concat(hour_rows.assign(ts=f"2026-01-04T0{hour}:30:00Z") for hour, hour_rows in rows_by_hour.items())
    (tmp_path / "in").mkdir()
    events.astype({"y": float}).to_parquet(tmp_path / "in" / "events.parquet", index=False)
    stream = spark.readStream.schema("y double, champion double, g string, ts string").parquet(str(tmp_path / "in"))
    gates = [
        Gate("auc", warn_min=0, segments="each", min_positives=5),
        Gate("precision", at=0.5, previous=2, min=-1, level="warn", segments="g"),
    ]
    options = {"time": "ts", "every": "hour", "store": store, "name": "m", "checkpoint": tmp_path / "state"}
    query = spark_eval.monitor(stream, "y", "champion", by="g", gates=gates, trigger={"availableNow": True}, **options)
    query.awaitTermination()
    for hour, code in enumerate([0, 3, 3, 3, 0]):
        output = run_cli("check", store, "--name", "m", "--date", f"2026-01-04T0{hour}", "--json", code=code)
        failed_gates = {verdict["gate"] for verdict in output["gates"] if verdict["status"] == "fail"}
        assert failed_gates == ({str(gate) for gate in gates} if code else set())
