"""Stores, pickles and evaluators that earlier releases wrote. `stored/README.md` describes the files."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import fbeta_score, roc_auc_score, roc_curve

import spark_eval
from spark_eval import Gate, SparkEvalError, SparkEvalWarning
from spark_eval.core.serialization import to_json_value
from tests.support.environment import REPOSITORY_ROOT, classic_only

RELEASE_1, RELEASE_2 = (REPOSITORY_ROOT / "tests/stored" / f"release-{version}" for version in ("0.1.0", "0.2.0"))
EXPECTED = json.loads((RELEASE_2 / "expected.json").read_text())
ROWS = pd.read_csv(RELEASE_2 / "rows.csv")
DAYS = dict(list(ROWS.groupby("day")))
MODELS = ["champion", "challenger"]
LABEL_METRICS = ["positives", "negatives", "base_rate", "log_loss", "brier"]


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(RELEASE_2 / "store", tmp_path / "store")


def open_frozen_result(key):
    if key.endswith(".pickle"):
        return pickle.loads((RELEASE_2 / "pickles" / key).read_bytes())
    return spark_eval.load(RELEASE_2 / "store", *key.split())


def assert_released_values(table, released, columns=None):
    expected = pd.DataFrame(released["data"], columns=released["columns"], dtype=object)
    if "segment" in expected:
        expected["segment"] = expected["segment"].str.removesuffix(".0")
    for column in columns or expected.columns:
        assert to_json_value(table[column].tolist()) == pytest.approx(expected[column].tolist()), column


@pytest.mark.parametrize("key", EXPECTED)
def test_frozen_result_opened_has_released_values(key):
    result, expected = open_frozen_result(key), EXPECTED[key]
    columns = ["model", "segment", "rows", "rows_missing"] if key.startswith("unlabelled") else None
    if key.startswith("multiclass"):  # the calibration bins have changed
        columns = [column for column in expected["metrics"]["columns"] if not column.startswith("ece")]
    assert_released_values(result.metrics, expected["metrics"], columns)
    assert result.analyses.keys() == expected["analyses"].keys()
    for name, table in expected["analyses"].items():
        assert_released_values(result.analyses[name], table)


def test_frozen_unlabelled_run_has_null_label_metrics():
    store = RELEASE_2 / "store"
    tables = [
        open_frozen_result("unlabelled 2027-01-01").metrics,
        open_frozen_result("unlabelled.pickle").metrics,
        spark_eval.history(store, "unlabelled"),
        spark_eval.rollup(store, "unlabelled", "2027-01-01", "2027-01-01").metrics,
    ]
    for table in tables:
        assert table[LABEL_METRICS].isna().all(axis=None)
        assert (table["rows"][0], set(table["note"])) == (60, {"the run has no labels"})


def test_frozen_store_with_new_run_pools_all_rows(store, run_cli):
    result = spark_eval.evaluate(DAYS["2027-01-04"], "y", MODELS, by=["channel", "tier"])
    verdicts = result.check(Gate("auc", previous=2, min=-0.5), store=store, name="credit", date="2027-01-04")
    assert set(verdicts["status"]) == {"pass"}
    result.save(store, "credit", "2027-01-04")
    pooled = spark_eval.rollup(store, "credit", "2027-01-01", "2027-01-04").metrics.query("model == 'champion'")
    rows = ROWS.assign(tier=ROWS["tier"].mask(ROWS["id"] == 60))  # which made the second day's tiers floats
    segments = {"all": rows} | {f"tier={tier}": rows[rows["tier"] == tier] for tier in (1, 2)}
    assert list(pooled["segment"]) == ["all", "channel=branch", "channel=web", "tier=1", "tier=2", "tier=NULL"]
    for row in pooled[pooled["segment"].isin(segments)].itertuples():
        segment_rows = segments[row.segment]
        expected_auc = roc_auc_score(segment_rows["y"], segment_rows["champion"])
        assert (row.rows, row.auc, row.days) == pytest.approx((len(segment_rows), expected_auc, 4))
    assert set(spark_eval.history(store, "credit")["segment"]) == set(pooled["segment"])
    run_cli("check", store, "--name", "credit", "--date", "2027-01-03", code=3)


def test_frozen_late_label_run_without_definition_pools_with_new_run(store):
    result = spark_eval.evaluate(DAYS["2027-01-02"], "y", "champion")
    result.run |= {"label_definition": {"window_days": 5}, "as_of": "2027-01-09"}
    result.save(store, "late", "2027-01-02")
    pooled = spark_eval.rollup(store, "late", "2027-01-01", "2027-01-02")
    assert pooled.auc == pytest.approx(roc_auc_score(ROWS["y"][:120], ROWS["champion"][:120]))
    assert pooled.run["label_definition"] == {"window_days": 5}
    assert "input_counts" not in pooled.run


def test_frozen_multiclass_and_ranking_pool_with_new_results():
    def evaluate_classes(rows):
        return spark_eval.evaluate_multiclass(rows, "animal", "p_{class}", classes=["cat", "dog", "fox"], by="channel")

    def evaluate_queries(rows):
        return spark_eval.evaluate_ranking(rows, "y", MODELS, group="query", k=[1, 3])

    for task, evaluate_rows, metrics in (
        ("multiclass", evaluate_classes, ["rows", "accuracy", "log_loss", "auc_ovr_macro"]),
        ("ranking", evaluate_queries, ["rows", "ndcg", "mrr"]),
    ):
        expected = evaluate_rows(ROWS[:120]).metrics[metrics]
        for key in (f"{task}.pickle", f"{task} 2027-01-01"):
            pooled = spark_eval.merge([open_frozen_result(key), evaluate_rows(DAYS["2027-01-02"])])
            pd.testing.assert_frame_equal(pooled.metrics[metrics], expected)


def test_frozen_pooled_pickle_with_partial_model_fails_gate_and_merges():
    pooled = open_frozen_result("pooled.pickle")
    assert list(pooled.check(Gate("auc", baseline="champion", min=-1))["status"]) == ["fail"]
    with pytest.warns(SparkEvalWarning, match="only some of the pooled runs"):
        merged = spark_eval.merge([pooled, spark_eval.evaluate(ROWS[120:], "y", "champion")])
    assert merged.metrics["auc"][0] == pytest.approx(roc_auc_score(ROWS["y"], ROWS["champion"]))


@pytest.mark.parametrize("name", ["loaded", "pooled"])
def test_first_release_pickle_opened_equals_its_stored_run(name, tmp_path):
    result = pickle.loads((RELEASE_1 / "pickles" / f"{name}.pickle").read_bytes())
    stored = spark_eval.load(REPOSITORY_ROOT / "tests/stored/format-1", "credit")
    assert type(result) is spark_eval.Result
    assert list(result.metrics["auc"]) == [0.75, 1, 1]
    pd.testing.assert_frame_equal(result.metrics[stored.metrics.columns], stored.metrics)
    pd.testing.assert_frame_equal(result.gains(2), stored.gains(2))
    assert set(result.analyses) == ({"gates", "partial_auc"} if name == "loaded" else {"history"})
    assert result.report(tmp_path / "report.html")
    if name == "pooled":
        with pytest.raises(SparkEvalError, match="pooled result cannot be stored"):
            result.save(tmp_path / "store", "credit", "2027-01-01")
    else:
        result.save(tmp_path / "store", "credit", "2027-01-01")
        assert spark_eval.merge([spark_eval.load(tmp_path / "store", "credit")]).auc == 0.75


@classic_only
def test_frozen_evaluators_loaded_keep_parameters(spark):
    rows = ROWS.assign(predicted=(ROWS["champion"] >= 0.5).astype(float))
    frame = spark.createDataFrame(rows[["y", "champion", "predicted"]])
    false_positive_rate, true_positive_rate, _ = roc_curve(rows["y"], rows["champion"])
    for release in (RELEASE_1, RELEASE_2):
        evaluator = spark_eval.BinaryEvaluator.load(str(release / "evaluators/binary"))
        assert evaluator.evaluate(frame) == pytest.approx(np.abs(true_positive_rate - false_positive_rate).max())
    evaluator = spark_eval.MulticlassEvaluator.load(str(RELEASE_2 / "evaluators/multiclass"))
    assert evaluator.evaluate(frame) == pytest.approx(fbeta_score(rows["y"], rows["predicted"], beta=2))
