"""The significance test of a change in AUC or Gini, for gates with `significant`."""

import numpy as np
import pandas as pd

from spark_eval.analysis.comparison import compare
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.arrays import compute_ratio
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.gates.rules import Gate
from spark_eval.gates.scope import get_paired_row_counts
from spark_eval.metrics.inference import compute_normal_survival

_DIFFERENT_ROWS = "no significance test applies, since the two models scored different rows"


def compute_p_values(rows: pd.DataFrame, evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    """Return `p_value` and `test_remark` for each of `rows`.

    The p-value is one-sided in the direction of the change, with Bonferroni's correction for the number of rows. It is
    NaN unless the test covers exactly the rows that the metric used.
    """
    remarks = np.full(len(rows), None, dtype=object)
    if gate.baseline is None:
        change = (rows["value"] - rows["baseline"]).to_numpy(float)
        z_scores = compute_ratio(change, np.hypot(rows["se"].to_numpy(float), rows["baseline_se"].to_numpy(float)))
    else:
        models = rows["model"][rows["value"].notna() & rows["baseline"].notna()].unique()
        if not len(models):
            return pd.DataFrame({"p_value": np.nan, "test_remark": remarks})
        comparisons = pd.concat([compare(evaluation, model, gate.baseline) for model in models])
        tests = comparisons[[*GROUP_NAME_COLUMNS, "z", "rows"]]
        tests = rows[GROUP_NAME_COLUMNS].merge(tests, "left", GROUP_NAME_COLUMNS)
        model_counts, baseline_counts = get_paired_row_counts(rows, evaluation, gate.baseline)
        has_same_rows = (tests["rows"] == model_counts) & (tests["rows"] == baseline_counts)
        z_scores = tests["z"].where(has_same_rows).to_numpy(float)
        remarks[(~has_same_rows & tests["rows"].notna()).to_numpy()] = _DIFFERENT_ROWS
    p_values = np.minimum(compute_normal_survival(np.abs(z_scores)) * len(rows), 1)
    return pd.DataFrame({"p_value": p_values, "test_remark": remarks})
