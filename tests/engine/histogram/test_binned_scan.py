"""The histogram scan on NumPy and on the JVM, alone or combined with the exact strategy."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pytest

from spark_eval import evaluate
from spark_eval.engine.histogram.accumulator import HistogramAccumulator
from spark_eval.engine.prepare.normalizer import RowNormalizer
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route
from tests.support.oracles import assert_counts_match_thresholds, assert_within_error_bounds


@pytest.mark.parametrize("weight", [None, "w"])
def test_histogram_several_models_numpy_matches_jvm(
    spark, write_table, force_distributed, set_tuning, monkeypatch, weight
):
    from spark_eval.backends.spark import histogram

    frame = generate_predictions(80_000)
    frame["third"] = 600 - 200 * frame.s
    frame.loc[::50, "third"], frame.loc[70_000:, "country"] = np.nan, None
    frame["y"] = frame.y.astype(float).mask(frame.index % 97 == 0)
    frame["day"] = np.array([datetime.date(2026, 1, 1), None])[frame.user % 2]
    frame["price"] = np.array([decimal.Decimal("1.50"), decimal.Decimal("2.25")])[frame.user % 2]
    rows, jvm_histograms, compute_in_jvm = write_table(frame, files=2), [], histogram.compute_histogram

    def record_jvm_histogram(*arguments):
        jvm_histograms.append(compute_in_jvm(*arguments))
        return jvm_histograms[-1]

    monkeypatch.setattr(histogram, "compute_histogram", record_jvm_histogram)

    def compute_tables(**tuning_fields):
        set_tuning(**tuning_fields)
        result = evaluate(
            rows,
            "y",
            ["s", "other", "third"],
            lower_is_positive=["third"],
            weight=weight,
            by=["country", ("day", "price")],
            thresholds=[0.2],
            tolerance=1e-3,
        )
        assert (result.run["path"], result.run["scans"]) == ("binned", 1)
        return result.metrics, result.at_threshold(0.2), result.compare("s", "other")

    jvm_tables = compute_tables(min_numpy_models=1000, min_numpy_groups=1000)
    assert len(jvm_histograms) == 1
    assert jvm_histograms[0].cumulative_counts is not None  # from Spark's window functions
    numpy_tables = compute_tables(min_numpy_models=3, min_numpy_bytes=0)
    for numpy_table, jvm_table in zip(numpy_tables, jvm_tables, strict=True):
        # A few scores fall into the adjacent bin, which changes a metric by much less than its error bound.
        columns = [name for name in numpy_table if not name.endswith("bound") and name != "ks_threshold"]
        pd.testing.assert_frame_equal(numpy_table[columns], jvm_table[columns], rtol=1e-4, atol=1e-7)
    assert len(jvm_histograms) == 1


def test_binned_scan_merged_by_shuffle_equals_merged_on_driver(force_distributed):
    frame = generate_predictions(8000)
    frame.loc[::50, "s"] = np.nan
    expected = evaluate(frame, "y", "s", by="device", tolerance=0.01)
    force_distributed(max_collected_cells=0)
    actual = evaluate(frame, "y", "s", by="device", tolerance=0.01)
    assert actual.run["path"] == "binned"
    pd.testing.assert_frame_equal(actual.metrics, expected.metrics)


@pytest.mark.parametrize("max_collected_cells", [0, 10**9])
def test_binned_scan_far_more_segments_than_probe_aborts_and_sorts(force_distributed, max_collected_cells):
    frame = generate_predictions(6000)
    frame["shop"] = np.where(frame.index < 3000, frame.index % 2, frame.index % 50)
    force_distributed(max_binned_groups=2, max_collected_cells=max_collected_cells)
    result = evaluate(frame, "y", "s", by="shop", tolerance=0.01)
    assert (result.run["path"], result.run["scans"], len(result.metrics)) == ("exact", 2, 51)


@every_route
def test_total_of_many_segments_is_binned_in_same_scan(write_table, force_distributed, route):
    frame = generate_predictions(60_000).assign(user=lambda rows: rows.user % 300)
    frame.loc[::50, "other"] = np.nan
    force_distributed(partition_records=4000, min_binned_total_rows=0, max_collected_bins=80_000)
    result = evaluate(
        write_table(frame, files=3), "y", ["s", "other"], weight="w", by="user", thresholds=0.2, tolerance=1e-3
    )
    assert (result.run["path"], result.run["scans"]) == ("mixed", 1 + (route == "spark-sql"))
    metrics, curves = result.metrics.set_index(["model", "segment"]), result.curve().groupby(["model", "segment"])
    for model in ("s", "other"):
        scored = frame.dropna(subset=model)
        assert metrics.rows_missing[model, "all"] == len(frame) - len(scored)
        for segment, rows, tolerance in (("all", scored, 1e-3), ("user=7", scored[scored.user == 7], 0)):
            assert_within_error_bounds(metrics.loc[model, segment], rows, score=model, weight="w", tolerance=tolerance)
            assert_counts_match_thresholds(curves.get_group((model, segment)), rows, score=model, weight="w")


@pytest.mark.parametrize(("dense_row_count", "scan_count"), [(20_000, 1), (150, 2)])
def test_total_with_dense_scores_falls_back_to_exact_strategy(
    write_table, force_distributed, dense_row_count, scan_count
):
    """The sample reveals a large cluster of nearly equal scores. Only the scan reveals a small one."""
    frame = generate_predictions(60_000).assign(user=lambda rows: rows.user % 50)
    frame.loc[frame.index[-dense_row_count:], "s"] = 0.3 + 1e-12 * frame.s[-dense_row_count:]
    force_distributed(partition_records=40_000, min_binned_total_rows=0, sample_rows=1200)
    result = evaluate(write_table(frame), "y", "s", by="user")
    assert (result.run["path"], result.run["scans"]) == ("exact", scan_count)
    assert_within_error_bounds(result.metrics.iloc[0], frame, tolerance=0)


def test_histogram_many_models_are_prepared_and_binned_in_smaller_chunks(force_distributed, monkeypatch):
    force_distributed(probe_rows=100, batch_rows=1000)
    rows, models = generate_predictions(40_000), [f"model_{index}" for index in range(63)]
    add_input, chunk_sizes = HistogramAccumulator.add_input, []
    monkeypatch.setattr(
        HistogramAccumulator, "add_input", lambda self, chunk: chunk_sizes.append(len(chunk)) or add_input(self, chunk)
    )
    normalize_columns, prepared_sizes = RowNormalizer.normalize_columns, []
    monkeypatch.setattr(
        RowNormalizer,
        "normalize_columns",
        lambda self, raw_rows: prepared_sizes.append(len(raw_rows)) or normalize_columns(self, raw_rows),
    )
    evaluate(pd.DataFrame({"y": rows.y} | dict.fromkeys(models, rows.s.round(1))), "y", models)
    assert sum(chunk_sizes) == len(rows)
    assert max(chunk_sizes + prepared_sizes) <= 2000
