"""The row labels and error bounds that a gate with `table=` takes from the table's spec."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import Gate, evaluate, load
from spark_eval.core.task_registry import list_tasks
from tests.support.datasets import FOUR_ROWS


def test_table_gate_segment_column_named_like_a_key_labels_rows_by_band():
    result = evaluate(FOUR_ROWS.assign(grade="A"), "y", "s", by="grade")
    result.gains(2)
    verdicts = result.check(Gate("captured", table="gains", min=0, segments="each"))
    assert list(verdicts.row) == ["band 1", "band 2"]


@pytest.mark.parametrize("table_name", ["calibration", "my_copy"])
def test_table_gate_interval_limit_has_the_declared_bound(table_name):
    result = evaluate(FOUR_ROWS, "y", "s")
    result.analyses[table_name] = result.calibration(2).assign(ci_error_bound=0.125)
    verdicts = result.check(Gate("ci_low", table=table_name, max=2))
    assert list(zip(verdicts.row, verdicts.error_bound, strict=True)) == [("band 1", 0.125), ("band 2", 0.125)]


def test_table_specs_of_one_task_agree_on_each_bound_column():
    """A user's own table gets the union of these mappings."""
    for task in list_tasks():
        pairs = {pair for spec in task.tables.values() for pair in spec.bound_columns.items()}
        assert len(pairs) == len(dict(pairs))


@pytest.fixture(scope="module")
def live_and_stored_results(tmp_path_factory):
    rng = np.random.default_rng(0)
    scores = rng.random(200_000)
    rows = pd.DataFrame({"y": rng.random(len(scores)) < scores, "s": scores, "amount": 1 + 99 * scores})
    result, store = evaluate(rows, "y", "s", amount="amount"), tmp_path_factory.mktemp("store")
    result.save(store, "model", "2027-01-01")
    return result, load(store, "model", "2027-01-01")


@pytest.mark.parametrize("table_name", ["at_threshold", "my_copy"])
@pytest.mark.parametrize("column", ["tp", "tpr", "precision", "tp_share", "amount_captured", "tp_amount", "fn_amount"])
def test_table_gate_limit_between_stored_and_exact_value_fails(live_and_stored_results, table_name, column):
    live_result, stored_result = live_and_stored_results
    exact_value = live_result.at_threshold(0.61803)[column][0]
    stored_result.analyses.clear()
    stored_result.analyses[table_name] = stored_result.at_threshold(0.61803)
    stored_value = stored_result.analyses[table_name][column][0]
    assert stored_value != exact_value
    limit = {"min" if stored_value > exact_value else "max": (stored_value + exact_value) / 2}
    (verdict,) = stored_result.check(Gate(column, table=table_name, **limit)).itertuples()
    assert verdict.status == "fail"
    assert abs(stored_value - exact_value) <= verdict.error_bound < 0.01 * exact_value
