"""The SQL predicate of a range of feature bins selects, in Spark, exactly the rows that are assigned to those bins."""

import decimal
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_eval import evaluate, read, weak_segments
from spark_eval.analysis.segment_search.candidates import list_bin_ranges
from spark_eval.api.inputs import open_input_source, parse_call_arguments
from spark_eval.backends.spark.columns import with_expressions
from spark_eval.engine.features.feature_bins import fit_feature
from spark_eval.engine.features.feature_samples import extract_samples, resolve_feature_fields
from spark_eval.engine.features.sql_filters import FilterWriter
from spark_eval.engine.prepare.scan import prepare_scan

ROW_COUNT = 240
DECOMPOSED = unicodedata.normalize("NFD", "Zürich")
# These straddle the daylight saving gap of Europe/Berlin, the session's time zone.
TIMES = pd.to_datetime(["2026-03-29 00:00", "2026-03-29 02:30", "2026-03-29 03:10", None])
COLUMNS = {
    "city": ["Zürich", DECOMPOSED, "it's \\ ${x}", "\U0001d15e", "NA", "", "\\N", None],
    "rare": [DECOMPOSED, "Zürich", "\\N", None] * 5 + [f"v{index}" for index in range(55)],
    "single": pa.array([0.1, 0.7, 0.9, float("nan"), None], pa.float32()),
    "large single": pa.array([1.0, 16777216.0, 16777220.0], pa.float32()),
    "double": [-np.inf, 1e-7, 1 / 3, np.inf, np.nan],
    "decimal": [decimal.Decimal("0.10"), decimal.Decimal("0.70"), None],
    "current_date": [1, 2, 3, None],
    "flag": [True, False, None],
    "flag_text": ["TRUE", "true", "False", "NA"],
    "number_text": ["1.5", "2", "10", ".", "#DIV/0!", "NaN", None],
    "percent_text": ["1.5%", "20 %", "0.5", "NA"],
    "amount_text": ["$1,200.50", "($3)", "$7", "."],
    "day": pa.array(TIMES + pd.to_timedelta(range(4), "D"), from_pandas=True).cast(pa.date32(), safe=False),
    "day_text": ["2026-01-31", "2026-02-01", "2026-11-01", "NA", ""],
    "clean_day_text": ["2026-01-31", "2026-02-01"],
    "clock": pa.array(TIMES, pa.timestamp("us"), from_pandas=True),
    "instant": pa.array(TIMES, pa.timestamp("us", "UTC"), from_pandas=True),
    "clock_text": ["2026-03-29 00:00:00", "2026-03-29T02:30", "2026-03-29 03:10:00", "NULL"],
    "instant_text": ["2026-03-29T00:00:00Z", "2026-03-29T02:30:00+09:00", "2026-03-29T03:10:00Z"],
}


def make_table():
    arrays = {name: pa.array(values) for name, values in COLUMNS.items()}
    return pa.table({name: array.take(np.arange(ROW_COUNT) % len(array)) for name, array in arrays.items()})


def list_filters(path):
    """Map each predicate of each feature to the mask of its bins' rows. Of 50 categories, only three are listed."""
    names = list(COLUMNS)
    input_spec, settings = parse_call_arguments(path, {"score": "current_date", "engine": "local"})
    source = open_input_source(input_spec, settings, names)
    scan = prepare_scan(source, settings, resolve_feature_fields(source.schema, names))
    masks = {}
    for sample in extract_samples(source, names, [scan.cached_rows]):
        feature = fit_feature(sample, 10)
        bin_indices = feature.assign_bins(scan.cached_rows)
        writer = FilterWriter(feature, sample, scan, bool((bin_indices == feature.bin_count - 1).any()))
        ranges = list_bin_ranges(feature).tolist()
        for first_bin, last_bin in ranges[:1] + ranges[-2:] if len(ranges) > 50 else ranges:
            if last_bin - first_bin in (0, feature.bin_count - 2):
                masks[writer.format_filter(first_bin, last_bin)] = (bin_indices >= first_bin) & (
                    bin_indices <= last_bin
                )
    return masks


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_format_filter_every_type_selects_rows_of_its_bins(spark, tmp_path, suffix):
    rows, path = make_table().append_column("index", pa.array(range(ROW_COUNT))), tmp_path / f"rows.{suffix}"
    if suffix == "csv":
        rows.to_pandas().to_csv(path, index=False)
    else:
        pq.write_table(rows, path)
    masks = list_filters(path)
    # `where` converts a text file's columns in the same way. One expression keeps this to one job.
    expression = f"array({', '.join(f'coalesce({text}, false)' for text in masks)})"
    selected = with_expressions(read(path), [expression]).collect()
    actual = np.array([row[expression] for row in sorted(selected, key=lambda row: int(row["index"]))])
    assert [text for index, text in enumerate(masks) if not np.array_equal(actual[:, index], masks[text])] == []


def make_predictions(is_weak):
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, len(is_weak))
    return pd.DataFrame({"y": labels, "s": np.where(is_weak, -2, 2) * (labels - 0.5) + random.normal(size=len(labels))})


def test_weak_segments_date_feature_finds_date_range():
    days = pd.date_range("2026-01-01", periods=100).repeat(40)
    rows = make_predictions(days >= "2026-03-22").assign(day=days.date)
    segments = weak_segments(rows.assign(s=rows.s.mask(rows.index < 7)), "y", "s", "day")
    assert segments[["segment", "rows"]].values.tolist() == [["day >= '2026-03-22'", 800]]
    row_counts = segments.attrs["run"]["row_counts"]["s"]
    assert (row_counts["rows"], row_counts["rows_missing_score"], sum(row_counts.values())) == (3993, 7, 4000)


def test_weak_segments_unicode_form_outside_sample_is_in_filter(spark, force_distributed, write_table, monkeypatch):
    monkeypatch.setattr("spark_eval.analysis.segment_search.search.get_sample_size", lambda _: 200)
    cities = np.array((["Zürich"] + ["Bern"] * 5) * 1000 + [DECOMPOSED])
    rows = write_table(make_predictions(cities != "Bern").assign(city=cities))
    segment = weak_segments(rows, "y", "s", "city").iloc[0]
    assert segment.segment == r"city IN ('Zu\u0308rich', 'Zürich')"
    assert evaluate(rows, "y", "s", where=segment.segment).metrics.rows[0] == segment.rows == 1001
