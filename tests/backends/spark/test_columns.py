"""Column names and types that SQL expressions see."""

import pandas as pd
import pyarrow as pa
import pytest

import spark_eval
from spark_eval import SparkEvalError, evaluate, read
from tests.support.environment import both_backends


def test_sql_on_csv_sees_integers_booleans_and_late_fractions(spark, tmp_path):
    lines = [f"{index % 2},{index},20270{1 + index // 600}04,{index % 4 < 2},3\n" for index in range(1200)]
    path = tmp_path / "scored.csv"
    path.write_text("y,s,day,is_new,rate\n" + "".join(lines) + "1,0,\\N,True,2.5\n")
    metrics = evaluate(path, "y", "s", by=["substr(day, 1, 6)", "rate * 2"], where="is_new AND rate > 2.25").metrics
    assert dict(zip(metrics.segment, metrics.rows, strict=True)) == {
        "all": 601,
        "substr(day, 1, 6)=202701": 300,
        "substr(day, 1, 6)=202702": 300,
        "substr(day, 1, 6)=NULL": 1,
        "rate * 2=5": 1,
        "rate * 2=6": 600,
    }
    assert read(path, where="day NOT LIKE '%104'").count() == 600


def test_duplicate_column_of_spark_dataframe_is_numbered_as_in_pandas(spark):
    rows = [(0, 0.9, 0.1), (1, 0.1, 0.9)]
    df = spark.sql("SELECT * FROM VALUES (0, 0.9D, 0.1D), (1, 0.1D, 0.9D)").toDF("y", "s", "s")
    for data in (pd.DataFrame(rows, columns=["y", "s", "s"]), df):
        assert list(evaluate(data, "y", ["s (1)", "s (2)"]).metrics.auc) == [0, 1]
    with pytest.raises(SparkEvalError, match=r'name one as "s \(2\)"'):
        evaluate(df, "y", "s")


@pytest.mark.spark
@pytest.mark.parametrize(
    ("keys", "where", "expected"),
    [
        (["1.1", "1.10"] * 1500, "k = '1.10'", 1500),
        (["$5", "$10"] * 1500, "k IN ('$5')", 1500),
        (["true", "false"] * 1499 + ["true", "unknown"], "k = 'true'", 1500),
        ([*range(2998), 2**53, 2**53 + 1], f"k = {2**53 + 1}", 1),
    ],
    ids=["version", "amount", "late text", "late long integer"],
)
def test_where_csv_key_selects_only_equal_rows(spark, tmp_path, keys, where, expected):
    path = tmp_path / "rows.csv"
    path.write_text("y,s,k\n" + "".join(f"{index // 2 % 2},0.5,{key}\n" for index, key in enumerate(keys)))
    assert evaluate(path, "y", "s", where=where).metrics["rows"][0] == expected


@both_backends
def test_evaluate_duplicate_column_has_same_numbered_name(request, route):
    rows = pa.table([[0, 1], [0.9, 0.1], [0.1, 0.9]], names=["y", "s", "s"])
    if route != "local":
        rows = request.getfixturevalue("spark").sql("SELECT id AS y, 1 - id AS s, id AS s FROM range(2)")
    assert spark_eval.evaluate(rows, "y", ["s (1)", "s (2)"]).metrics["auc"].tolist() == [0, 1]
