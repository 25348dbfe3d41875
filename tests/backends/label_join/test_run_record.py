"""`as_of`, and the counts and label definition that a join records in the run."""

import json
import time
from datetime import date, datetime, timezone

import pyarrow as pa

import spark_eval
from spark_eval import join_labels
from tests.support.environment import both_backends
from tests.support.label_join import MATCH_IS_POSITIVE_OPTIONS, collect_labels


def test_join_labels_default_as_of_west_of_utc_keeps_recent_labels(monkeypatch):
    labels = pa.table({"key": [1], "at": [datetime.now(timezone.utc)]})
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "WEST+23:59:59")
            time.tzset()
            joined = join_labels(
                pa.table({"row": [0], "key": [1]}), labels, keys="key", labelled_at="at", **MATCH_IS_POSITIVE_OPTIONS
            )
    finally:
        time.tzset()
    assert collect_labels(joined) == [True]


def test_job_without_as_of_counts_labels_up_to_day_of_run(write_table, run_cli):
    predictions = write_table(id=[1, 2, 3, 4], s=[0.9, 0.8, 0.2, 0.1], day=["2025-09-10"] * 4)
    labels = {"path": str(write_table(id=[1, 2, 3], seen=["2025-09-20", "2025-12-01", "2999-01-01"])), "keys": "id"}
    labels |= {"no_match": "negative", "match_is_positive": True, "scored_at": "day", "labelled_at": "seen"}
    job = {"input": {"path": str(predictions), "date_column": "day"}, "label": "y", "score": "s", "date": "2025-09"}
    first_day = datetime.now(timezone.utc).date()
    output = run_cli("evaluate", "--config", json.dumps(job | {"labels": labels}), "--json")
    assert first_day <= date.fromisoformat(output["run"]["as_of"]) <= datetime.now(timezone.utc).date()
    assert output["metrics"][0]["positives"] == 2
    assert output["run"]["input_counts"]["labels"] == {"read": 3, "used": 2, "excluded": {"after_as_of": 1}}
    output = run_cli("evaluate", "--config", json.dumps(job | {"labels": labels | {"as_of": "{date}"}}), "--json")
    assert (output["run"]["as_of"], output["metrics"][0]["positives"]) == ("2025-09-30", 1)


def test_job_labels_date_column_counts_undated_labels(write_table, run_cli):
    predictions = write_table(id=[1, 2], s=[0.9, 0.1])
    labels = {"path": str(write_table(id=[1, 2, 2], day=["2025-09-20", None, "2025-08-01"])), "date_column": "day"}
    labels |= {"keys": "id", "no_match": "negative", "match_is_positive": True}
    job = {"input": str(predictions), "labels": labels, "label": "y", "score": "s", "date": "2025-09"}
    output = run_cli("evaluate", "--config", json.dumps(job), "--json")
    assert output["run"]["input_counts"]["labels"] == {"read": 2, "used": 1, "excluded": {"undated": 1}}


@both_backends
def test_evaluate_joined_frame_records_join_until_rows_change(write_table):
    predictions = write_table(
        id=range(5), s=[0, 1, 0, 1, 1], query=[0, 0, 1, 1, 1], day=["2026-01-01"] * 4 + ["2026-02-01"]
    )
    labels = write_table(id=[1, 3, 9], seen=["2026-01-05"] * 3)
    rule = {"scored_at": "day", "labelled_at": "seen", "window_days": 14, "as_of": "2026-02-01"}
    joined = join_labels(predictions, labels, keys="id", **MATCH_IS_POSITIVE_OPTIONS, **rule)
    df, is_arrow = joined.df, isinstance(joined.df, pa.Table)
    assert joined.input_counts == {
        "predictions": {"read": 5, "used": 4, "excluded": {"immature": 1}},
        "labels": {"read": 3, "used": 2, "excluded": {"unmatched": 1}},
    }
    expected = {"input_counts": joined.input_counts, "label_definition": joined.label_definition, "as_of": "2026-02-01"}
    assert joined.label_definition["window_days"] == 14
    for result in (
        spark_eval.evaluate(df, "y", "s"),
        spark_eval.evaluate_multiclass(df, "y", predicted="y"),
        spark_eval.evaluate_ranking(df, "y", "s", group="query"),
    ):
        assert {key: result.run[key] for key in expected} == expected

    filtered_run = spark_eval.evaluate(df[:3] if is_arrow else df.where("id < 3"), "y", "s").run
    assert filtered_run["input_counts"] == {"predictions": {"read": 3, "used": 3, "excluded": {}}}
    assert filtered_run["label_definition"] == joined.label_definition
    doubled_run = spark_eval.evaluate(pa.concat_tables([df, df]) if is_arrow else df.union(df), "y", "s").run
    assert "label_definition" not in doubled_run
    assert "label_definition" not in spark_eval.evaluate(df, "s", "id").run
    joined.release()
