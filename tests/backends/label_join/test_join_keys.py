"""Key matching, repeated keys and column types in a label join."""

import tracemalloc
from datetime import date, datetime, timezone

import numpy as np
import pyarrow as pa
import pytest

import spark_eval
from spark_eval import SparkEvalError, join_labels
from tests.support.environment import both_backends
from tests.support.label_join import MATCH_IS_POSITIVE_OPTIONS, collect_labels


def make_utc_time(hour):
    return datetime(2027, 1, 4, hour, tzinfo=timezone.utc)


@both_backends
@pytest.mark.parametrize(
    ("prediction_keys", "label_keys", "expected"),
    [
        ([100000, 1, None], ["1e+05", "NULL", "\\N"], [True, False, False]),
        (["100000", "NA", "NULL", "\\N", ""], ["1e+05", "NA", "NULL", "\\N", ""], [True] + [False] * 4),
        (["NA", "DE", "", "\\N"], ["NA", "FR", "", "\\N"], [True, False, False, False]),
        (
            ["2027-01-04T09:00:00Z", "2027-01-04T10:00:00Z", "2027-01-04 12:00:00 UTC", "unknown", "NULL"],
            ["2027-01-04T09:00:00+00:00", "2027-01-04T10:00:00-02:00", "unknown", "NULL"],
            [True, False, True, True, False],
        ),
        ([make_utc_time(9), make_utc_time(10)], ["2027-01-04 10:00:00", "NA"], [False, True]),
        ([make_utc_time(9), make_utc_time(10)], [datetime(2027, 1, 4, 10)], [False, True]),
        ([make_utc_time(0), make_utc_time(23)], [date(2027, 1, 4), date(2027, 1, 5)], [True, False]),
    ],
    ids=["notation", "numeric tokens", "country codes", "offsets", "time and text", "zone and none", "time and date"],
)
def test_join_labels_equal_keys_match_in_any_format(write_table, prediction_keys, label_keys, expected):
    predictions = write_table(row=range(len(prediction_keys)), key=prediction_keys)
    joined = join_labels(predictions, write_table(key=label_keys), keys="key", **MATCH_IS_POSITIVE_OPTIONS)
    assert collect_labels(joined) == expected


@pytest.mark.parametrize(
    "keys",
    [
        ("2027-01-04 09:00:00.0000001", "2027-01-04 09:00:00.0000002"),
        ("2027-01-04-1", "2027-01-04-01"),
        ("2027-01-04T09:00:00Z alice", "2027-01-04T09:00:00Z bob"),
        ("2027-01-04T09:00:00+01:00 a1", "2027-01-04T09:00:00+01:00 a2"),
    ],
)
def test_join_labels_text_ids_that_resemble_times_stay_distinct(keys):
    predictions, labels = pa.table({"row": [0, 1], "key": keys}), pa.table({"key": ["2027-01-01", keys[0]]})
    assert collect_labels(join_labels(predictions, labels, keys="key", **MATCH_IS_POSITIVE_OPTIONS)) == [True, False]


def test_join_labels_decimal_key_matches_nearest_float():
    predictions = pa.table({"row": [0], "key": pa.array(["0.3"]).cast(pa.decimal128(2, 1))})
    labels = pa.table({"key": [0.3]})
    assert collect_labels(join_labels(predictions, labels, keys="key", **MATCH_IS_POSITIVE_OPTIONS)) == [True]


@both_backends
def test_join_labels_key_repeated_on_both_sides_takes_linear_memory(write_table):
    row_count = 30_000
    days = np.datetime64("2026-01-01") + np.arange(row_count) % 10
    predictions = write_table(key=["unknown"] * row_count, scored=days)
    labels = write_table(key=["unknown"] * row_count, seen=days, y=(days == days[6]).astype(int))
    options = {"label": "y", "keys": "key", "no_match": "missing"}
    window = {"scored_at": "scored", "labelled_at": "seen", "window_days": 2, "duplicates": "any_positive"}
    tracemalloc.start()
    try:
        with pytest.raises(SparkEvalError, match="30,000 rows for key=unknown"):
            join_labels(predictions, labels, **options)
        joined = join_labels(predictions, labels, **options, **window)
        assert tracemalloc.get_traced_memory()[1] < 2000 * row_count
    finally:
        tracemalloc.stop()
    assert joined.input_counts["labels"] == {"read": row_count, "used": 6, "excluded": {"duplicate": row_count - 6}}
    assert collect_labels(joined, "scored") == np.repeat([0, 0, 0, 0, 1, 1, 1, 0, 0, 0], row_count // 10).tolist()


@both_backends
def test_join_labels_other_date_format_after_first_rows_is_read(write_table):
    predictions = write_table(row=range(201), scored=["2026-01-01"] * 200 + ["2026/1/1"])
    joined = join_labels(
        predictions, write_table(row=[200]), keys="row", scored_at="scored", **MATCH_IS_POSITIVE_OPTIONS
    )
    assert collect_labels(joined) == [False] * 200 + [True]


def test_join_labels_none_among_duplicates_beats_only_missing_values():
    labels = pa.table({"row": [0, 0, 1, 1, 2, 2], "y": ["None", "n/a", "None", "Legit", "None", "Fraud"]})
    options = {"label": "y", "keys": "row", "no_match": "missing", "positive": "Fraud", "duplicates": "any_positive"}
    assert collect_labels(join_labels(pa.table({"row": [0, 1, 2]}), labels, **options)) == ["None", "Legit", "Fraud"]


@pytest.mark.parametrize("route", ["local", "spark-sql"], indirect=True)
def test_join_labels_csv_predictions_keep_their_inferred_types(tmp_path, route):
    predictions_path, labels_path = tmp_path / "predictions.csv", tmp_path / "labels.csv"
    predictions_path.write_text("id,s,tier,is_new\n1,0.1,10.0,True\n2,0.9,9.0,False\n3,0.4,,True\n4,0.6,9.0,False\n")
    labels_path.write_text("id,y\n1,0\n2,1\n3,1\n4,0\n")
    joined = join_labels(predictions_path, labels_path, label="y", keys="id", no_match="error")
    segments = spark_eval.evaluate(joined.df, "y", "s", by=["tier", "is_new"]).metrics["segment"]
    assert list(segments) == ["all", "tier=9", "tier=10", "tier=NULL", "is_new=false", "is_new=true"]
    joined.release()
