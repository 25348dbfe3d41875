"""Results after pickling and conversion to JSON."""

import json
import pickle

import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate, merge
from tests.support.datasets import PREDICTIONS
from tests.support.environment import every_route
from tests.support.oracles import compute_sklearn_metrics


@every_route
def test_result_pickled_without_rows_keeps_tables_and_json(write_table, force_distributed):
    result = evaluate(write_table(PREDICTIONS), "y", "s", by="device")
    copy = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(copy.metrics, result.metrics)
    assert list(copy.gains().captured) == pytest.approx(list(result.gains().captured), abs=1e-3)
    assert json.loads(json.dumps(copy.to_dict(), allow_nan=False)) == result.to_dict()


def test_merge_of_pickled_results_keeps_error_bounds(force_distributed):
    parts = [evaluate(PREDICTIONS[part::3], "y", "s", weight="w", by="country") for part in range(3)]
    merged = merge([pickle.loads(pickle.dumps(merge(parts[:2]))), parts[2]])
    for row in merged.metrics.itertuples():
        rows = PREDICTIONS if row.segment == "all" else PREDICTIONS[PREDICTIONS.country == row.country]
        assert row.rows == len(rows)
        assert (
            abs(row.auc - compute_sklearn_metrics(rows.y, rows.s, rows.w)["auc"]) - 1e-12 <= row.auc_error_bound < 1e-3
        )
    for other, reason in ((parts[0], "twice"), (evaluate(PREDICTIONS, "y", "s"), "weight")):
        with pytest.raises(SparkEvalError, match=f"cannot be pooled.*{reason}"):
            merge([merged, other])
