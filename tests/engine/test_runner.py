"""The strategy that an evaluation takes, and its number of scans."""

import logging

import pandas as pd
import pytest

import spark_eval
from spark_eval import evaluate
from spark_eval.engine.tuning import get_tuning
from tests.support.datasets import generate_predictions
from tests.support.environment import classic_only, every_route
from tests.support.oracles import assert_within_error_bounds


@pytest.mark.parametrize(
    ("row_count", "max_driver_records", "scan_count"),
    [(20_000, 10**6, 1), (150_000, 10**6, 1), (150_000, 1000, 2)],
)
def test_evaluate_under_million_rows_is_exact(write_table, set_tuning, row_count, max_driver_records, scan_count):
    set_tuning(max_driver_records=max_driver_records)
    frame = generate_predictions(row_count)
    result = evaluate(write_table(frame), "y", "s", tolerance=0.1)
    assert_within_error_bounds(result.metrics.iloc[0], frame, tolerance=0)
    assert result.run["scans"] == scan_count


@every_route
def test_evaluate_segment_exceeding_tolerance_is_recomputed_alone(write_table, force_distributed):
    frame = generate_predictions(60_000)
    is_late = (frame.index > 5000) & (frame.index % 20 == 0)
    frame.loc[is_late, "s"], frame.loc[is_late, "country"] = 0.99 + 1e-9 * frame.s[is_late], "late"
    frame.loc[is_late, "y"] *= frame.index[is_late] < 6000
    force_distributed(partition_records=400_000)
    result = evaluate(write_table(frame), "y", "s", by="country", tolerance=0.05)
    metrics = result.metrics.set_index("segment")
    assert metrics.auc_error_bound["country=late"] == 0 < metrics.auc_error_bound["country=DE"]
    assert_within_error_bounds(metrics.loc["country=late"], frame[is_late], tolerance=0)


@classic_only
def test_scan_count_more_segments_or_models_does_not_grow(write_table, force_distributed, count_rows_read):
    frame = generate_predictions(100_000)
    rows, probe_rows = write_table(frame), get_tuning().probe_rows

    def count_new_scans():
        row_count = count_rows_read()
        assert row_count % len(frame) <= 3 * probe_rows  # Parquet is read in batches of 4,096
        return row_count // len(frame)

    count_rows_read()
    result = evaluate(rows, "y", "s")
    result.curve()
    result.gains()
    result.bootstrap(10)
    assert count_new_scans() == result.run["scans"] == 1
    evaluate(rows, "y", "s", thresholds=0.3).at_threshold(0.3)
    assert count_new_scans() == 1
    evaluate(rows, "y", ["s", "other"], by=["country", ("country", "device")], tolerance=1e-3)
    assert count_new_scans() == 1

    force_distributed(partition_records=200_000)
    result = evaluate(rows, "y", "s", by="user % 50")
    assert count_new_scans() == result.run["scans"] == 2
    evaluate(rows, "y", ["s", "other"], by=["user", "country", "user % 50"])
    assert count_new_scans() == 2
    for tolerance in (1e-4, 0):
        result = evaluate(rows, "y", ["s", "other"], tolerance=tolerance)
        count_rows_read()
        result.compare("s", "other")
        assert count_new_scans() == 1


def test_aggregate_rows_each_strategy_is_logged_with_reason(force_distributed, caplog):
    with caplog.at_level(logging.INFO, "spark_eval.engine.runner"):
        evaluate(generate_predictions(5000), "y", "s", tolerance=0)
    assert [record.message for record in caplog.records if record.name == "spark_eval.engine.runner"] == [
        'Strategy SAMPLE_ROWS: in the first rows, the scores of "s" are too continuous for tolerance=0',
        "Strategy EXACT: the first rows have ruled out binning, and there are no segments",
    ]


def test_in_memory_scan_many_breakdowns_keeps_only_total_bins(set_tuning, tmp_path):
    frame = generate_predictions(2000).assign(shop=lambda rows: rows.user % 5)
    frame.loc[frame.shop == 0, "other"] = None
    options = {"label": "y", "score": ["s", "other"], "by": ["shop", "device"], "weight": "w"}
    expected = spark_eval.evaluate(frame, **options)
    set_tuning(max_driver_records=3 * len(frame))
    actual = spark_eval.evaluate(frame, **options)
    assert len(actual.evaluation.bins) == 2
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics)
    pd.testing.assert_frame_equal(actual.gains(5), expected.gains(5))
    pd.testing.assert_frame_equal(actual.at_threshold(0.3), expected.at_threshold(0.3))
    pd.testing.assert_frame_equal(actual.compare("s", "other"), expected.compare("s", "other"))
    actual.save(tmp_path, "model", "2027-01-01")
    pd.testing.assert_series_equal(spark_eval.load(tmp_path, "model").gains(5).captured, expected.gains(5).captured)
