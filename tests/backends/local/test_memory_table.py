"""In-memory inputs: supported libraries and types, and edits after the evaluation."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import spark_eval
from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import FOUR_LABELS, FOUR_ROWS, FOUR_SCORES, generate_predictions

# Each of these shares the memory of the arrays that it receives.
CONSTRUCTORS = {"pandas": lambda arrays: pd.DataFrame(arrays, copy=False), "pyarrow": pa.table, "polars": pl.DataFrame}


def generate_arrays():
    generator = np.random.default_rng(1)
    labels = generator.integers(0, 2, 3000)
    return {"y": labels, "a": labels + generator.normal(size=3000), "b": 2 * labels + generator.normal(size=3000)}


def compute_auc_difference(arrays):
    return roc_auc_score(arrays["y"], arrays["b"]) - roc_auc_score(arrays["y"], arrays["a"])


@pytest.mark.parametrize("library", CONSTRUCTORS)
def test_memory_table_small_input_edited_keeps_result(library):
    arrays = generate_arrays()
    expected = compute_auc_difference(arrays)
    result = spark_eval.evaluate(CONSTRUCTORS[library](arrays), "y", ["a", "b"])
    arrays["b"][arrays["b"] > 0.3] = 0.3
    assert result.compare("b", "a")["auc_difference"][0] == pytest.approx(expected)


@pytest.mark.parametrize("library", CONSTRUCTORS)
def test_memory_table_large_input_edited_raises(force_distributed, library):
    arrays = generate_arrays() | {"amount": np.arange(3000.0)}
    result = spark_eval.evaluate(CONSTRUCTORS[library](arrays), "y", ["a", "b"], amount="amount")
    result.compare("b", "a")
    arrays["amount"][2500] = 0
    with pytest.raises(SparkEvalError, match='"amount" has changed in place'):
        result.swap_sets("b", "a", depth=0.1)


@pytest.mark.skipif(int(pd.__version__.split(".")[0]) < 3, reason="needs copy-on-write")
def test_memory_table_large_frame_edited_through_pandas_keeps_result(force_distributed):
    frame = pd.DataFrame(generate_arrays())
    expected = compute_auc_difference(frame)
    result = spark_eval.evaluate(frame, "y", ["a", "b"], tolerance=0)
    frame.loc[frame["b"] > 0.3, "b"] = 0.3
    assert result.compare("b", "a")["auc_difference"][0] == pytest.approx(expected)


def test_memory_table_bytes_columns_become_text():
    """`pandas.read_sas` gives text as bytes."""
    frame = pd.DataFrame(
        {"y": [b"good", b"bad"] * 2, "s": [1, 2, 4, 3], "city": ["Zürich".encode()] * 2 + [np.nan] * 2}
    )
    metrics = spark_eval.evaluate(frame, "y", "s", positive="bad", by="city").metrics
    assert metrics[["segment", "auc"]].values.tolist() == [["all", 0.5], ["city=Zürich", 1], ["city=NULL", 0]]


@pytest.mark.parametrize(
    "rows",
    [
        pl.DataFrame({"y": FOUR_LABELS, "s": FOUR_SCORES}),
        pa.table({"y": pa.array(list("nnyy")).dictionary_encode(), "s": pa.array(FOUR_SCORES).dictionary_encode()}),
        FOUR_ROWS.astype({"s": "float16"}),
        pa.table(
            {
                "y": FOUR_LABELS,
                "s": pa.array([[(1, s), (0, 1 - s)] for s in FOUR_SCORES], pa.map_(pa.int32(), pa.float64())),
            }
        ),
        pa.table({"y": FOUR_LABELS, "s": [{"0": 1 - s, "1": s} for s in FOUR_SCORES]}),
    ],
    ids=["polars", "dictionaries", "float16", "map", "struct"],
)
def test_memory_table_polars_and_nested_arrow_types_are_read(rows):
    assert evaluate(rows, "y", "s").auc == 0.75


def test_memory_table_vector_and_interval_columns_are_read():
    from pyspark.ml.linalg import Vectors

    assert evaluate(FOUR_ROWS.assign(s=[Vectors.dense(1 - s, s) for s in FOUR_SCORES]), "y", "s").auc == 0.75
    metrics = evaluate(FOUR_ROWS.assign(g=pd.cut([20, 6, 20, 6], [5, 10, 30])), "y", "s", by="g").metrics
    assert list(metrics.segment) == ["all", 'g="(5, 10]"', 'g="(10, 30]"']


def test_memory_table_pandas_and_arrow_inputs_give_equal_metrics(write_table):
    frame = generate_predictions(500).assign(
        country=lambda rows: rows.country.astype("category"), unconvertible=object()
    )
    frame.loc[3, "s"] = np.nan
    convertible_frame = frame.drop(columns="unconvertible")
    expected = evaluate(write_table(convertible_frame), "y", "s", by="country").metrics
    for data in (frame, frame.astype({"y": "uint8"}).convert_dtypes(), pa.Table.from_pandas(convertible_frame)):
        pd.testing.assert_frame_equal(evaluate(data, "y", "s", by="country").metrics, expected)
    with pytest.raises(SparkEvalError, match="but got list"):
        evaluate([], "y", "s")
