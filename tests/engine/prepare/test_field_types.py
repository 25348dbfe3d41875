"""Segments, groups and clusters follow one rule for types and missing values."""

import datetime
import decimal

import pandas as pd
import pyarrow as pa
import pytest

import spark_eval
from spark_eval import evaluate, group_auc, merge
from spark_eval.core.group_keys import hash_values
from tests.support.datasets import KEY_TEST_LABELS, KEY_TEST_SCORES
from tests.support.environment import ROUTES, every_route


def count_segment_rows(data, by="k"):
    metrics = evaluate(data, "y", "s", by=by).metrics[1:]
    return list(zip(metrics.segment, metrics.rows, strict=True))


def write_keys(directory, keys):
    path = directory / "keys.csv"
    path.write_text("y,s,k\n" + "".join(f"{index % 2},{index},{key}\n" for index, key in enumerate(keys)))
    return path


@pytest.mark.parametrize(
    ("texts", "typed_keys"),
    [
        (["10", "2", "\\N", "NULL"], pa.array([10, 2, None, None])),
        (["10.0", "2", ".", "1e+01"], pa.array([10, 2, None, 10])),
        (["10", "2", "", "2"], pa.array([10.0, 2.0, float("nan"), 2.0])),
        (["0.5", "2", "#N/A", "2.0"], pa.array([0.5, 2.0, None, 2.0])),
        (["True", "FALSE", "NA", "true"], pa.array([True, False, None, True])),
        (["2027-01-31", "NA", "", ""], pa.array([datetime.date(2027, 1, 31), None, None, None])),
        (["2027-01-31T09:30:00"] * 4, pa.array([datetime.datetime(2027, 1, 31, 9, 30)] * 4)),
        (["DE", "NA", "", "\\N"], pa.array(["DE", "NA", "", None])),
        (["1", "2", "NA", "1"], pa.array(["1", "2", "\\N", "1"])),
        (["007", "7", "NA", "7"], pa.array([b"007", b"7", None, b"7"])),
    ],
)
def test_segments_from_csv_equal_those_from_typed_column(tmp_path, texts, typed_keys):
    typed_rows = pa.table({"y": KEY_TEST_LABELS, "s": [0, 1, 2, 3], "k": typed_keys})
    from_csv, from_arrow = (evaluate(data, "y", "s", by="k") for data in (write_keys(tmp_path, texts), typed_rows))
    pd.testing.assert_frame_equal(from_csv.metrics, from_arrow.metrics)


def test_segments_similar_but_unequal_keys_stay_distinct(tmp_path):
    assert count_segment_rows(write_keys(tmp_path, ["1.1", "1.10"])) == [("k=1.1", 1), ("k=1.10", 1)]
    assert count_segment_rows(write_keys(tmp_path, ["NA", "DE"])) == [("k=DE", 1), ("k=NA", 1)]
    declared_text = pd.DataFrame({"y": [0, 1], "s": [0, 1], "k": ["1", "1.0"]})
    assert list(evaluate(declared_text, "y", "s", by="k").metrics.k[1:]) == ["1", "1.0"]
    ordered = declared_text.assign(k=pd.Categorical(["1", "NA"], ["NA", "1"], ordered=True))
    assert count_segment_rows(ordered) == [("k=NA", 1), ("k=1", 1)]


@pytest.mark.parametrize(
    ("first_key", "last_keys", "expected"),
    [
        ("7", ["007", "NA"], [("k=007", 1), ("k=7", 1100), ("k=NULL", 1)]),
        ("7", ["7.5", "7.0"], [("k=7", 1101), ("k=7.5", 1)]),
        ("7", ["NA", "DE"], [("k=7", 1100), ("k=DE", 1), ("k=NA", 1)]),
        ("NA", ["7", "7"], [("k=7", 2), ("k=NULL", 1100)]),
        ("", ["7", "NA"], [("k=7", 1), ("k=NULL", 1101)]),
    ],
)
def test_segment_type_that_changes_after_probe_follows_all_rows(
    tmp_path, force_distributed, first_key, last_keys, expected
):
    force_distributed(probe_rows=10)
    assert count_segment_rows(write_keys(tmp_path, [first_key] * 1100 + last_keys)) == expected


@every_route
def test_tokens_after_probe_are_missing_only_among_numbers(write_table, force_distributed, route):
    force_distributed(probe_rows=10)
    rows = write_table(
        y=[0, 1] * 20, s=range(40), k=["1"] * 38 + ["NA", "2"], country=["1"] * 38 + ["NA", "DE"], files=2
    )
    result = evaluate(rows, "y", "s", by=["k", "country"])
    assert list(result.metrics.segment[1:]) == ["k=1", "k=2", "k=NULL", "country=1", "country=DE", "country=NA"]
    assert result.run["route"] == route


def test_merge_of_integer_and_nan_float_segments_has_one_segment_per_integer():
    integers = pd.DataFrame({"y": KEY_TEST_LABELS, "s": KEY_TEST_SCORES, "k": [1, 1, 2, 2]})
    parts = [evaluate(frame, "y", "s", by="k") for frame in (integers, integers.assign(k=[1, 1, 2, None]))]
    metrics = merge(parts).metrics
    assert list(zip(metrics.segment, metrics.rows, strict=True)) == [("all", 8), ("k=1", 4), ("k=2", 3), ("k=NULL", 1)]


@pytest.mark.filterwarnings("ignore::spark_eval.SparkEvalWarning")
@pytest.mark.parametrize("token", ["\\N", "NULL", "NA", "."])
def test_token_in_numeric_group_or_cluster_is_missing(tmp_path, token):
    keys = [1, 1, 2, 2, 3, 3, None, None, None, None]
    path = write_keys(tmp_path, [token if key is None else key for key in keys])
    assert group_auc(path, "y", "s", "k").metrics[["groups", "rows_missing"]].to_numpy().tolist() == [[3, 4]]
    typed_rows = pa.table({"y": [0, 1] * 5, "s": range(10), "k": keys})
    pd.testing.assert_frame_equal(*(evaluate(data, "y", "s", cluster="k").metrics for data in (path, typed_rows)))


def test_value_hashes_of_an_integer_are_equal_in_every_type():
    integers = pa.array([101, None, -7])
    for column in (integers.cast("double"), integers.cast("string"), integers.dictionary_encode()):
        assert list(hash_values(column)) == list(hash_values(integers))
    assert len({*hash_values(pa.array(["7", "07", "7.5", None])), *hash_values(pa.array([b"\xff"]))}) == 5


@pytest.mark.parametrize("route", ROUTES[1:], indirect=True)
def test_segments_of_each_type_keep_names_and_values(write_table, execution_path, tmp_path):
    time = datetime.datetime(2026, 10, 25, 1, 30, tzinfo=datetime.timezone.utc)
    values = {
        "text": ["NULL", "a, b=c", None],
        "count": [2**60 + 1, -1, None],
        "rows": [True, False, None],
        "ratio": [-0.0, 0.5, float("nan")],
        "amount": [decimal.Decimal("1.50"), decimal.Decimal("2.00"), None],
        "ts": [time, time + datetime.timedelta(1), None],
    }
    rows = write_table(
        s=[0.1] * 3 + [0.9] * 3, y=[0] * 3 + [1] * 3, **{name: column * 2 for name, column in values.items()}
    )
    result = evaluate(rows, "y", "s", by=[*values, ("to_date(ts)", "count")])
    metrics = result.metrics
    assert list(metrics.segment[:13]) == [
        "all", 'text="NULL"', 'text="a, b=c"', "text=NULL", "count=-1", f"count={2**60 + 1}", "count=NULL",
        "rows=false", "rows=true", "rows=NULL", "ratio=0", "ratio=0.5", "ratio=NULL",
    ]  # fmt: skip
    assert set(metrics.auc) == {1}
    assert list(metrics.rows) == [6] + [2] * 21
    assert (metrics["count"][5], metrics.segment_rows[8], metrics.amount[13], metrics.ts[16]) == (
        2**60 + 1,
        True,
        1.5,
        time,
    )
    assert isinstance(metrics["to_date(ts)"][19], datetime.date)
    if execution_path == "driver":
        result.save(tmp_path / "store", "typed", "2027-01-01")
        pd.testing.assert_frame_equal(spark_eval.load(tmp_path / "store", "typed").metrics, metrics)
