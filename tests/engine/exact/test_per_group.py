"""The shuffle of small, scattered groups as rows, against the shuffle of sort records."""

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval.engine.exact import per_group
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route

ROWS = generate_predictions(6000).assign(
    s=lambda rows: (rows.s - 0.2).round(2).mask(rows.w > 4.9),
    name=lambda rows: ("user " + rows.user.astype(str)).mask(rows.user == 3),
)


@every_route
@pytest.mark.parametrize(("function_name", "group"), [("group_auc", "user"), ("evaluate_ranking", "name")])
def test_map_groups_scattered_rows_equal_contiguous_rows(
    write_table, force_distributed, monkeypatch, function_name, group
):
    force_distributed(probe_rows=500, partition_records=12_000, batch_rows=300, sample_rate=1.0)
    make_row_stages, row_shuffles = per_group._make_row_stages, []
    monkeypatch.setattr(
        per_group, "_make_row_stages", lambda *arguments: row_shuffles.append(1) or make_row_stages(*arguments)
    )

    def compute_metrics(rows):
        function = getattr(spark_eval, function_name)
        return function(write_table(rows), "y", ["s", "other"], group, weight="w", by="country").metrics

    expected = compute_metrics(ROWS.iloc[np.argsort(ROWS.user, kind="stable")])
    assert not row_shuffles
    pd.testing.assert_frame_equal(compute_metrics(ROWS), expected, rtol=1e-10)
    assert row_shuffles == [1]
