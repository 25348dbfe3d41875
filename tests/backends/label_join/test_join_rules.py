"""The join rules (`no_match`, `duplicates`, maturity and windows), in Arrow and in Spark."""

import json
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate, join_labels
from tests.support.environment import ROUTES
from tests.support.label_join import collect_labels

pytestmark = pytest.mark.parametrize("route", [ROUTES[0], ROUTES[-1]], indirect=True)
OPTIONS = {"label": "y", "keys": "id"}


def collect_labels_by_id(joined):
    return collect_labels(joined, order_by="id")


def test_join_labels_unmatched_and_immature_predictions_are_counted(write_table):
    predictions = write_table(id=[1, 2, 3, 4, 5], s=[0.1, 0.9, 0.3, 0.7, 0.5], day=["2027-01-01"] * 4 + ["2027-01-09"])
    labels = write_table(id=["1", "2", "4", None, None], y=[0, 1, None, 1, 1])
    maturity = {"scored_at": "day", "mature_after_days": 7, "as_of": "2027-01-08"}
    for no_match, negative_count in (("missing", 1), ("negative", 2)):
        joined = join_labels(predictions, labels, no_match=no_match, **OPTIONS, **maturity)
        row = evaluate(joined.df, "y", "s").metrics.iloc[0]
        assert (joined.match_rate, joined.immature) == (0.75, 1)
        assert (row.negatives, row.rows_missing) == (negative_count, 3 - negative_count)
    with pytest.raises(SparkEvalError, match="2 of 5 predictions have no label"):
        join_labels(predictions, labels, no_match="error", **OPTIONS)


def test_join_labels_duplicates_follow_rule_and_keep_row_count(write_table):
    predictions = write_table(id=[1, 2], s=[0.1, 0.9])
    labels = write_table(id=[1, 1, 2, 2], y=[0, 1, 1, 0], at=["2027-01-01", "2027-01-02"] * 2)
    with pytest.raises(SparkEvalError, match=r"2 rows for id=\d"):
        join_labels(predictions, labels, no_match="missing", **OPTIONS)
    for rule, expected in (("any_positive", [1, 1]), ("earliest", [0, 1]), ("latest", [1, 0])):
        joined = join_labels(
            predictions, labels, no_match="missing", duplicates=rule, labelled_at="at", as_of="2027-02-01", **OPTIONS
        )
        assert (collect_labels_by_id(joined), joined.with_duplicates) == (expected, 2)


def test_job_outcome_window_excludes_labels_outside_it(write_table, run_cli, tmp_path, route):
    write_table(id=[1, 2, 3, 4], s=[0.9, 0.1, 0.2, 0.5], day=["2026-01-01"] * 3 + ["2026-11-01"])
    write_table(id=[1, 2, 3, 4], at=["2026-04-01", "2026-04-02", "2025-12-31", "2026-11-02"])
    labels = {"path": f"{tmp_path}/table1", "keys": "id", "no_match": "negative", "match_is_positive": True}
    labels |= {"scored_at": "day", "labelled_at": "at", "window_days": 90, "as_of": "2027-01-01"}
    job = {"input": f"{tmp_path}/table0", "label": "y", "score": "s", "labels": labels}
    output = run_cli("evaluate", "--config", json.dumps(job), "--json")
    assert [output["metrics"][0][name] for name in ("positives", "negatives", "auc")] == [1, 2, 1]
    assert output["run"]["rows_immature"] == 1


@pytest.mark.parametrize(
    ("positive", "negative", "positive_option"),
    [
        ("+1", "-1", None),
        ("1,0", "0,0", None),
        ("1.00", "0.00", None),
        ("1000001", "2", 1_000_001),
        ("de\u0301faut", "sain", "défaut"),
    ],
)
def test_join_labels_duplicates_prefer_positive_in_any_notation(write_table, positive, negative, positive_option):
    labels = write_table(id=[1, 1, 1, 2, 2], y=[negative, positive, "n/a", "n/a", negative], at=["2027-01-01"] * 5)
    options = {"no_match": "missing", "labelled_at": "at", "as_of": "2027-01-01", **OPTIONS}
    for rule in ("any_positive", "earliest", "latest"):
        joined = join_labels(write_table(id=[1, 2]), labels, duplicates=rule, positive=positive_option, **options)
        assert collect_labels_by_id(joined) == [positive, negative]


def test_join_labels_text_timestamps_are_ordered_chronologically(write_table):
    ascending_pairs = [
        ("2027-01-04T10:00:00+02:00", "2027-01-04T09:00:00Z"),
        ("2027-01-04T09:00:00", "2027-01-04 10:00:00"),
        ("2027-01-04 9:30", "2027-01-04 10:00"),
        ("2027-01-05T00:30+02:00", "2027-01-04 23:00:00"),
        ("20270104", "2027-01-04 00:00:00.001"),
        ("2027-01-04 10:00", "2027-01-04 09:00 PM"),
    ]
    times = [text for pair in ascending_pairs for text in pair]
    predictions, labels = write_table(id=range(6)), write_table(id=sorted([*range(6)] * 2), y=[1, 0] * 6, at=times)
    options = {"no_match": "error", "labelled_at": "at", "as_of": "2027-02-01", **OPTIONS}
    assert collect_labels_by_id(join_labels(predictions, labels, duplicates="earliest", **options)) == [1] * 6
    assert collect_labels_by_id(join_labels(predictions, labels, duplicates="latest", **options)) == [0] * 6
    for text in ("2027-01-04 09:00 BST", "2027-01-04 25:00"):
        undated_labels = write_table(id=[1, 1], y=[0, 1], at=["2027-01-04 10:00", text])
        with pytest.raises(SparkEvalError, match=f'labelled_at: 1 rows have no date in "at", such as "{text}"'):
            join_labels(write_table(id=[1]), undated_labels, duplicates="any_positive", **options)


@pytest.mark.parametrize("day", ["2027-02-30", "2027-13-01", "31/01/2027"])
def test_join_labels_invalid_date_raises(write_table, day):
    predictions, labels = write_table(id=[1, 2], at=["2027-01-01", day]), write_table(id=[1, 2], y=[0, 1])
    with pytest.raises(SparkEvalError, match='1 rows have no date in "at"'):
        join_labels(predictions, labels, no_match="error", scored_at="at", as_of="2028-01-01", **OPTIONS)


@pytest.mark.parametrize("encoding", ["instants", "text in UTC", "text with an offset", "wall clock"])
def test_job_label_dates_use_job_time_zone(write_table, run_cli, tmp_path, encoding):
    def encode_times(*times):
        local_times = pd.to_datetime(list(times)).as_unit("us").tz_localize("America/Los_Angeles")
        return {
            "instants": local_times,
            "text in UTC": local_times.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ"),
            "text with an offset": local_times.strftime("%Y-%m-%d %H:%M:%S%z"),
            "wall clock": local_times.tz_localize(None),
        }[encoding]

    scored_times = encode_times("2027-01-04 00:00", "2027-01-04 20:00", "2027-01-04 23:59")
    write_table(pd.DataFrame({"id": [1, 2, 3], "s": [0.1, 0.9, 0.5], "at": scored_times}))
    write_table(pd.DataFrame({"id": [2, 3], "seen": encode_times("2027-01-04 23:00", "2027-01-05 00:01")}))
    labels = {"path": f"{tmp_path}/table1", "keys": "id", "no_match": "negative", "match_is_positive": True}
    job = {"input": {"path": f"{tmp_path}/table0", "date_column": "at"}, "label": "y", "score": "s"}
    job |= {"labels": labels | {"scored_at": "at", "labelled_at": "seen", "as_of": "{date}"}}
    job |= {"time_zone": "America/Los_Angeles"}
    output = run_cli("evaluate", "--config", json.dumps(job), "--date", "2027-01-04", "--json")
    assert [output["metrics"][0][name] for name in ("positives", "negatives", "auc")] == [1, 2, 1]
    assert output["run"]["rows_immature"] == 0


def test_join_labels_unmatched_prediction_never_gets_positive_label(write_table):
    predictions, labels = write_table(id=[1, 2]), write_table(id=[1], y=[0])
    with pytest.raises(SparkEvalError, match='cannot infer the negative value of label column "y"'):
        join_labels(predictions, labels, no_match="negative", positive=0, **OPTIONS)
    joined = join_labels(predictions, labels, no_match="negative", positive=0, negative=1, **OPTIONS)
    assert collect_labels_by_id(joined) == [0, 1]


def test_join_labels_float_ids_match_integer_ids(write_table):
    ids = [7, 12_345_678, 10**10, 10**15]
    float_labels = write_table(id=[*map(float, ids), 0.5, None], y=[1, 0, 1, 0, 1, 1])
    for prediction_ids in (ids, list(map(str, ids))):
        for labels in (float_labels, write_table(id=[f"{value}.0" for value in ids], y=[1, 0, 1, 0])):
            joined = join_labels(write_table(id=prediction_ids), labels, no_match="error", **OPTIONS)
            assert (joined.matched, sum(collect_labels_by_id(joined))) == (4, 2)
    with pytest.raises(SparkEvalError, match="too long for a float"):
        join_labels(
            write_table(id=[2**53 + 1, 2**53]), write_table(id=[2.0**53], y=[1]), no_match="negative", **OPTIONS
        )


@pytest.mark.parametrize(
    ("labels", "negative"),
    [(["1"], "0"), (["Yes"], "no"), (["TRUE", "FALSE"], "false"), ([1, -1], -1), ([True], False), ([2], 0)],
)
def test_join_labels_unmatched_prediction_gets_negative_of_label_type(write_table, labels, negative):
    joined = join_labels(
        write_table(id=range(3)), write_table(id=range(len(labels)), y=labels), no_match="negative", **OPTIONS
    )
    assert collect_labels_by_id(joined)[-1] == negative


@pytest.mark.parametrize(
    ("prediction_keys", "label_keys"),
    [
        ([7, 70], ["007", "7.00000001"]),
        (["007", "7"], ["007", "07"]),
        ([7, 8], [Decimal("7.00"), Decimal("8.01")]),
        (["7", "8"], [Decimal("7.00"), Decimal("8.01")]),
        ([2**53 + 1, 2**53], [Decimal(2**53 + 1), Decimal(0)]),
        ([datetime(2027, 1, 31), datetime(2027, 2, 1, 9)], ["2027-01-31", "2027-02-01"]),
        ([datetime(2027, 1, 31), datetime(2027, 2, 1, 9)], [date(2027, 1, 31), date(2027, 2, 1)]),
        ([date(2027, 1, 31), date(2027, 2, 1)], [20270131, None]),
    ],
)
def test_join_labels_keys_of_different_types_match_by_value(write_table, prediction_keys, label_keys):
    predictions, labels = write_table(id=[1, 2], key=prediction_keys), write_table(key=label_keys)
    joined = join_labels(predictions, labels, label="y", keys="key", no_match="negative", match_is_positive=True)
    assert collect_labels_by_id(joined) == [True, False]


def test_join_labels_incompatible_key_or_negative_type_raises(write_table):
    for ids, options, message in (
        ([date(2027, 1, 31)], {}, 'holds times in one table, but "7" in the other.*09:30:00.$'),
        ([True], {}, "int64 in the predictions, but bool in the labels"),
        ([7], {"negative": "good"}, 'expected a number, because label column "y" holds no text, got "good"'),
    ):
        with pytest.raises(SparkEvalError, match=message):
            join_labels(write_table(id=[7]), write_table(id=ids, y=[1]), no_match="negative", **options, **OPTIONS)
