"""Tables that need another scan are exact, and raise if the rows have changed."""

import os

import numpy as np
import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import generate_distribution_rows, generate_predictions
from tests.support.environment import every_route
from tests.support.oracles import assert_counts_match_thresholds


@every_route
def test_at_threshold_inside_bin_rescans_and_verifies_rows(write_table, force_distributed, tmp_path):
    frame = generate_distribution_rows("infinities and zeros", 50_000)
    rows = write_table(frame)
    result = evaluate(rows, "y", "s")
    cuts = [*np.sort(frame.s)[25_000:40_000:150], -0.0, np.inf, -np.inf]
    assert_counts_match_thresholds(result.at_threshold(cuts), frame)
    assert list(result.at_threshold(cuts).threshold) == sorted(set(cuts))
    assert_row_change_raises(write_table, tmp_path, lambda result: result.at_threshold(np.linspace(0.1, 0.3, 50)))


def assert_row_change_raises(write_table, tmp_path, compute_table, **options):
    """Reverse the labels without changing the file's size or modification time, so only the fingerprint differs."""
    frame = generate_predictions(30_000)
    write_table(frame)
    file = sorted(tmp_path.glob("table*"))[-1] / "part-000.parquet"
    write_options = {"compression": None, "use_dictionary": False, "write_statistics": False}
    frame.to_parquet(file, **write_options)
    result, original_stat = (
        evaluate(write_table.open_directory(file.parent), "y", ["s", "other"], **options),
        file.stat(),
    )
    frame.assign(y=frame.y.to_numpy()[::-1]).to_parquet(file, **write_options)
    os.utime(file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    with pytest.raises(SparkEvalError, match="changed"):
        compute_table(result)


@every_route
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_compare_changed_rows_raises(write_table, tmp_path, force_distributed, tolerance):
    force_distributed(partition_records=30_000)
    assert_row_change_raises(write_table, tmp_path, lambda result: result.compare("s", "other"), tolerance=tolerance)


@every_route
def test_tables_of_remote_groups_equal_in_memory_tables(write_table, force_distributed, tmp_path, route):
    frame = generate_predictions(12_000).assign(user=lambda rows: rows.user % 300)
    rows = write_table(frame)
    force_distributed(probe_rows=20_000)
    local = evaluate(rows, "y", "s", by="user")
    force_distributed(partition_records=12_000, max_collected_bins=3000)
    remote = evaluate(rows, "y", "s", by="user")
    assert 1 < len(remote.evaluation.in_memory_group_indices) < 150
    for compute_table in (
        lambda result: result.metrics,
        lambda result: result.gains(4),
        lambda result: result.curve(),
        lambda result: result.at_threshold(0.2),
        lambda result: result.psi(local),
    ):
        expected, actual = (
            compute_table(result).query("segment != 'all'").reset_index(drop=True) for result in (local, remote)
        )
        pd.testing.assert_frame_equal(expected, actual, atol=1e-9)
    if route != "local":
        assert remote.curve_frame().where("user = 7").count() == len(local.curve().query("user == 7"))
    assert_row_change_raises(write_table, tmp_path, lambda result: result.gains(), by="user")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("weight", [None, "w"])
def test_compare_scores_near_float64_maximum_do_not_warn(force_distributed, weight):
    rows = generate_predictions(6000)
    expected, actual = (
        evaluate(rows.assign(s=rows.s * scale), "y", ["s", "other"], weight=weight, tolerance=0).compare("s", "other")
        for scale in (2.0, 2.0**1023)
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_rescan_overflowing_score_sum_is_not_reported_as_changed_input(force_distributed, weight, tolerance):
    rows = generate_predictions(60_000).assign(w=3.0)
    rows.loc[:3, "s"] = -np.finfo(float).max
    result = evaluate(rows, "y", ["s", "other"], weight=weight, tolerance=tolerance)
    assert result.at_threshold(0.2345).tp[0] == rows.y[rows.s >= 0.2345].sum() * (3 if weight else 1)
    assert len(result.compare("s", "other")) == 1
