"""Error bounds and memory use on inputs of millions of rows, with the default tuning."""

import pytest

from spark_eval import evaluate
from tests.support.datasets import SCORE_DISTRIBUTIONS
from tests.support.error_bounds import SINGLE_SCAN_DISTRIBUTIONS, check_distribution_bounds

pytestmark = pytest.mark.system


@pytest.mark.parametrize("tolerance", [1e-4, 0])
@pytest.mark.parametrize("name", SCORE_DISTRIBUTIONS)
def test_evaluate_three_million_rows_is_within_bounds(write_table, name, tolerance):
    result = check_distribution_bounds(write_table, name, 3_000_000, tolerance)
    assert result.run["scans"] <= (1 if tolerance and name in SINGLE_SCAN_DISTRIBUTIONS else 3)


def test_evaluate_forty_million_distinct_scores_fits_small_heap(spark):
    row_count = 40_000_000
    result = evaluate(spark.range(row_count).selectExpr(f"id / {row_count} AS s", "id % 2 AS y"), "y", "s", tolerance=0)
    assert result.auc == pytest.approx(0.5 + 1 / row_count, abs=1e-13)
    assert len(result.curve()) <= 2000
