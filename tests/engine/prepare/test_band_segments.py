"""Segments defined by `bands(...)`."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import SparkEvalError, characteristics, evaluate


def test_bands_up_to_limit_have_equal_sizes():
    rows = pd.DataFrame({"x": np.arange(20_000) / 7, "y": [0, 1] * 10_000, "s": 0.5})
    assert list(evaluate(rows, "y", "s", by="bands(x, 5000)").metrics.rows[1:]) == [4] * 5000
    assert list(characteristics(rows, "bands(x, 10000)", "y").bands.rows) == [2] * 10_000
    with pytest.raises(SparkEvalError, match=r"10,?000"):
        evaluate(rows, "y", "s", by="bands(x, 10001)")


@pytest.mark.parametrize("name", ["bands(x, [0.7, 0.9])", "bands(x, 3)"])
def test_bands_float32_equal_to_edge_is_in_upper_band(name):
    rows = pd.DataFrame({"x": np.float32([0.1, 0.7, 0.9] * 2), "y": [0, 1] * 3, "s": 0.5})
    expected = [["under 0.7", 2], ["0.7 to under 0.9", 2], ["0.9 and up", 2]]
    assert characteristics(rows, name).bands[["band", "rows"]].values.tolist() == expected
    assert evaluate(rows, "y", "s", by=name).metrics[[name, "rows"]][1:].values.tolist() == expected
