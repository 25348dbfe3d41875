"""What `rollup` and `merge` pool, reject and record."""

import decimal
import functools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import spark_eval
from spark_eval import Gate, SparkEvalError, SparkEvalWarning, evaluate, merge

# Each task's evaluation, its two identical models, and a metric.
TASKS = {
    "binary": (evaluate, {}, ["a", "b"], "auc"),
    "multiclass": (spark_eval.evaluate_multiclass, {"classes": [0, 1]}, ["va", "vb"], "accuracy"),
    "ranking": (spark_eval.evaluate_ranking, {"group": "query"}, ["a", "b"], "ndcg"),
}


def make_rows(seed, strength=1.0, row_count=200):
    generator = np.random.default_rng(seed)
    label = np.tile([0, 0, 1, 1], row_count // 4)
    score = 1 / (1 + np.exp(-strength * (label - 0.5) - generator.normal(size=row_count)))
    rows = pd.DataFrame({"y": label, "a": score, "b": score, "k": np.tile([1, 2], row_count // 2)})
    vectors = list(np.column_stack([1 - score, score]))
    return rows.assign(query=seed * 1000 + rows.index // 8, x=generator.normal(size=row_count), va=vectors, vb=vectors)


def evaluate_task(task, rows, model_count=1, **options):
    evaluate_rows, task_options, models, _ = TASKS[task]
    return evaluate_rows(rows, "y", models[0] if model_count == 1 else models, **task_options, **options)


def save_and_pool(results, store):
    for day, result in enumerate(results, start=1):
        result.save(store, "m", f"2027-01-0{day}")
    return spark_eval.rollup(store, "m", "2027-01-01", f"2027-01-0{len(results)}")


@pytest.fixture(params=["rollup", "merge"])
def pool_results(request, tmp_path):
    return merge if request.param == "merge" else lambda results: save_and_pool(results, tmp_path / "store")


@pytest.mark.parametrize("task", TASKS)
def test_pooled_result_with_partial_model_or_breakdown_fails_its_gates(task, pool_results):
    _, _, (champion, challenger), metric = TASKS[task]
    results = [evaluate_task(task, make_rows(0, strength=0)), evaluate_task(task, make_rows(1, strength=3), 2, by="k")]
    with pytest.warns(SparkEvalWarning, match="only some of the pooled runs"):
        pooled = pool_results(results)
    make_gate = functools.partial(Gate, metric, at=10 if task == "ranking" else None)
    for result in (pooled, pickle.loads(pickle.dumps(pooled))):
        assert set(result.check(make_gate(model=champion, min=0))["status"]) == {"pass"}
        for gate in (
            make_gate(baseline=champion, min=0.05),
            make_gate(baseline=challenger, min=-1),
            make_gate(model=champion, segments=["k=1"], min=0),
        ):
            assert set(result.check(gate)["status"]) == {"fail"}
    if task == "ranking":
        assert set(pooled.compare(challenger, champion)["difference"].dropna()) == {0}


def test_explain_pooled_result_with_partial_breakdown_raises():
    complete = evaluate(make_rows(1), "y", "a", by="k")
    with pytest.warns(SparkEvalWarning, match='breakdown "k"'):
        pooled = merge([evaluate(make_rows(0), "y", "a"), complete])
    for after, before in ((pooled, complete), (complete, pooled)):
        with pytest.raises(SparkEvalError, match="only some of the pooled runs"):
            after.explain(before)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("convert", [float, "{:.1f}".format, lambda value: decimal.Decimal(f"{value}.00")])
def test_pooled_integer_segment_with_another_type_is_one_segment(task, convert, pool_results):
    first, second = make_rows(0), make_rows(1)
    converted = second.assign(k=second["k"].map(convert))
    pooled = pool_results([evaluate_task(task, rows, by="k") for rows in (first, converted)]).metrics
    expected = evaluate_task(task, pd.concat([first, second]), by="k").metrics
    assert list(pooled["segment"]) == ["all", "k=1", "k=2"]
    columns = ["k", "rows", TASKS[task][3]]
    pd.testing.assert_frame_equal(pooled[columns], expected[columns])


def test_pooled_boolean_segment_stored_as_text_is_one_segment(pool_results):
    rows = pd.concat([make_rows(0), make_rows(1)]).assign(k=lambda rows: rows["k"] == 1)
    text_rows = rows[:200].assign(k=rows["k"][:200].map(str))
    pooled = pool_results([evaluate(part, "y", "a", by="k") for part in (text_rows, rows[200:])]).metrics
    assert list(pooled["segment"]) == ["all", "k=false", "k=true"]
    assert pooled["auc"][2] == pytest.approx(roc_auc_score(rows["y"][rows["k"]], rows["a"][rows["k"]]))


@pytest.mark.parametrize("task", TASKS)
def test_pooled_quantile_bands_with_other_edges_raise(task, pool_results):
    with pytest.raises(SparkEvalError, match=r'by="bands\(x, 3\)" has the bands .* fixed edges'):
        pool_results([evaluate_task(task, make_rows(seed), by="bands(x, 3)") for seed in (0, 1)])


@pytest.mark.parametrize("by", ["bands(x, [0])", "bands(k, 2)"])
def test_pooled_bands_with_equal_edges_are_pooled(by):
    pooled = merge([evaluate(make_rows(seed), "y", "a", by=by) for seed in (0, 1)]).metrics
    assert (len(pooled), pooled["rows"][1:].sum()) == (3, 400)


def test_pooled_run_record_adds_counts_and_keeps_definition(pool_results):
    results = [evaluate(make_rows(seed), "y", ["a", "b"]) for seed in (0, 1)]
    for result, excluded, as_of in zip(results, ({"undated": 1}, {"undated": 2, "immature": 4}), "21", strict=True):
        counts = {"read": 200 + sum(excluded.values()), "used": 200, "excluded": excluded}
        result.run |= {"input_counts": {"predictions": counts}, "as_of": f"2027-02-0{as_of}"}
        result.run["label_definition"] = {"keys": ("id",), "window_days": 14}
    results[0].run["input_counts"]["labels"] = {"read": 5, "used": 5, "excluded": {}}
    run = pool_results(results).run
    expected_counts = {"read": 407, "used": 400, "excluded": {"undated": 3, "immature": 4}}
    assert run["input_counts"] == {"predictions": expected_counts}
    assert (run["as_of"], run["label_definition"]["window_days"]) == ("2027-02-02", 14)
    assert [source["as_of"] for source in run["pooled_from"]] == ["2027-02-02", "2027-02-01"]
    assert "paired_tests" not in run


def test_runs_with_other_label_windows_raise(tmp_path, run_cli):
    rows = make_rows(0).assign(id=range(200), day=np.repeat(["2026-09-01", "2026-09-02"], 100))
    rows[["id", "day", "a"]].to_parquet(tmp_path / "scores.parquet")
    rows[rows["y"] == 1][["id"]].assign(reported="2026-09-10").to_parquet(tmp_path / "labels.parquet")
    store = tmp_path / "store"
    labels = {"path": f"{tmp_path}/labels.parquet", "keys": ["id"], "match_is_positive": True, "no_match": "negative"}
    labels |= {"scored_at": "day", "labelled_at": "reported", "as_of": "2027-01-06"}
    job = {"name": "m", "output": str(store), "store_report": False, "label": "y", "score": "a"}
    job |= {"input": {"path": f"{tmp_path}/scores.parquet", "date_column": "day"}}
    job |= {"gates": [{"metric": "auc", "previous": 1, "min": -1}]}
    for day, window_days, exit_code in (("2026-09-01", 90, 0), ("2026-09-02", 14, 3)):
        config = json.dumps(job | {"labels": labels | {"window_days": window_days}})
        run_cli("evaluate", "--config", config, "--date", day, code=exit_code)
    first_day, second_day = spark_eval.rollup(store, "m", "2026-09-01", "2026-09-01"), spark_eval.load(store, "m")
    assert (second_day.run["as_of"], second_day.run["input_counts"]["predictions"]["used"]) == ("2027-01-06", 100)
    with pytest.raises(SparkEvalError, match=r"labels\.window_days is 90 on 2026-09-01, but 14 on 2026-09-02"):
        spark_eval.rollup(store, "m", "2026-09-01", "2026-09-02")
    with pytest.raises(SparkEvalError, match=r"labels\.window_days is 90 in result 1, but 14 in result 2"):
        merge([first_day, second_day])


def test_merge_rollup_with_missing_period_lists_it_until_it_is_added(tmp_path):
    for day in (1, 2):
        evaluate(make_rows(day), "y", "a").save(tmp_path / str(day), "m", f"2027-01-0{day}")
    with pytest.warns(SparkEvalWarning, match="no stored results"):
        pooled = spark_eval.rollup(tmp_path / "1", "m", "2027-01-01", "2027-01-02")
    assert merge([pooled]).run["missing_periods"] == ["2027-01-02"]
    assert "missing_periods" not in merge([pooled, spark_eval.load(tmp_path / "2", "m")]).run


@pytest.mark.parametrize("cells", [("TRUE", "FALSE"), ("1.0", "2.0"), ("1", ".")])
def test_merge_one_text_cell_in_one_file_pools_other_segments(tmp_path, cells):
    results = []
    for index, column in enumerate(([*cells] * 4, [*cells] * 4 + ["unknown"])):
        rows = pd.DataFrame({"k": column, "s": range(len(column))})
        rows.assign(y=rows.s // 2 % 2).to_csv(tmp_path / f"{index}.csv", index=False)
        results.append(evaluate(tmp_path / f"{index}.csv", "y", "s", by="k", engine="local"))
    assert sorted(merge(results).metrics.rows) == [1, 8, 8, 17]


def test_merge_date_and_midnight_timestamp_segments_pools_them():
    rows = pd.DataFrame({"month": pd.to_datetime(["2026-01-01", "2026-02-01"] * 4), "s": range(8)})
    rows["y"] = rows.s // 2 % 2
    results = [evaluate(table, "y", "s", by="month") for table in (rows, rows.assign(month=rows.month.dt.date))]
    assert list(merge(results).metrics.rows) == [16, 8, 8]
