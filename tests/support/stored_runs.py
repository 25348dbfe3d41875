"""Inputs and results that the store tests and gate tests share."""

import pandas as pd

from spark_eval import evaluate
from tests.support.datasets import generate_predictions

STORED_NAME = "a/b=c 'd' ${e} [f]*"
ROWS_BY_DAY = {
    f"2027-01-0{day}": generate_predictions(6000, day).assign(s=lambda rows, day=day: rows.s ** (1 + day / 4))
    for day in (1, 2, 4)
}


def get_gate_statuses(result, *gates, **store_options):
    return list(result.check(gates, **store_options).status)


def make_four_row_result(auc_is_one):
    """Return a result whose AUC is 1 or 0.75."""
    return evaluate(pd.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.9, 0.2, 0.8 if auc_is_one else 0.15]}), "y", "s")
