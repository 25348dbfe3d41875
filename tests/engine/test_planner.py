"""The choice of strategy, from statistics alone."""

import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.accumulator import HistogramAccumulator
from spark_eval.engine.histogram.grid import Binning, Grid
from spark_eval.engine.histogram.sparse import SparseHistogram
from spark_eval.engine.planner import InputStatistics, Method, choose_strategy
from spark_eval.engine.tuning import Tuning

KEY_SCHEMA = pa.schema([("model", pa.int32()), ("breakdown", pa.int32()), ("k0", pa.int64())])
UNSEGMENTED = Settings("y", ("s",))
SEGMENTED = Settings("y", ("s",), by=(("shop",),))


def generate_prepared_rows(segment_count=1):
    generator = np.random.default_rng(0)
    scores = generator.random(4000)
    states = (generator.random(4000) < scores).astype(np.int8)
    return pa.table({"state": states, "s0": scores, "k0": generator.integers(0, segment_count, 4000)})


ROWS, FEW_SEGMENTS, MANY_SEGMENTS = map(generate_prepared_rows, (1, 3, 100))


@pytest.mark.parametrize(
    ("settings", "known_fields", "expected_method", "expected_reason"),
    [
        (UNSEGMENTED, {"cached_row_count": 4000}, Method.IN_MEMORY, "all 4,000 rows are in memory"),
        (SEGMENTED, {"cached_row_count": 4_000_000}, Method.IN_MEMORY_ON_DEMAND, "do not fit"),
        (UNSEGMENTED, {"expected_rows": 500_000}, Method.CACHE_ROWS, "about 500,000 rows"),
        (UNSEGMENTED, {"expected_rows": 500_000, "exceeds_cache": True}, Method.BINNED, "first rows"),
        (UNSEGMENTED, {"expected_rows": math.inf}, Method.BINNED, "tolerance=0.0001"),
        (replace(UNSEGMENTED, tolerance=0), {}, Method.SAMPLE_ROWS, "too continuous"),
        (replace(UNSEGMENTED, tolerance=0), {"sample": ROWS}, Method.EXACT, "ruled out binning"),
        (SEGMENTED, {"probe": FEW_SEGMENTS}, Method.BINNED, "3 group(s)"),
        (SEGMENTED, {"probe": FEW_SEGMENTS.sort_by("k0")}, Method.SAMPLE_ROWS, "clustered by segment"),
        (SEGMENTED, {"probe": MANY_SEGMENTS}, Method.SAMPLE_ROWS, "100 groups are cheaper to sort"),
        (SEGMENTED, {"probe": MANY_SEGMENTS, "expected_rows": 1e9}, Method.BINNED, "100 group(s)"),
        (SEGMENTED, {"sample": FEW_SEGMENTS}, Method.BINNED, "in the sample"),
        (SEGMENTED, {"sample": FEW_SEGMENTS, "expected_rows": 4000}, Method.CACHE_ROWS, "about 4,000 rows"),
        (SEGMENTED, {"sample": MANY_SEGMENTS}, Method.EXACT, "cheaper to sort"),
        (SEGMENTED, {"sample": MANY_SEGMENTS, "expected_rows": 18e6}, Method.EXACT_WITH_BINNED_TOTALS, "the totals"),
        (UNSEGMENTED, {"has_binned_scan_failed": True}, Method.EXACT, "too many segments or bins"),
    ],
)
def test_choose_strategy_before_any_result_returns_method_and_reason(
    settings, known_fields, expected_method, expected_reason
):
    statistics = replace(InputStatistics(ROWS, KEY_SCHEMA, expected_rows=1e7), **known_fields)
    strategy = choose_strategy(statistics, settings, Tuning())
    assert strategy.method is expected_method
    assert expected_reason in strategy.reason
    assert (strategy.binning is not None) == (expected_method in (Method.BINNED, Method.EXACT_WITH_BINNED_TOTALS))


@pytest.mark.parametrize(
    ("grid_scale", "tuning", "expected_method"),
    [
        (32_768.0, Tuning(always_exact_rows=0), Method.ACCEPT_BINS),
        (8.0, Tuning(always_exact_rows=0), Method.EXACT_FOR_FAILING_GROUPS),
        (32_768.0, Tuning(), Method.CACHE_ROWS),  # a small input must be exact
        (32_768.0, Tuning(max_driver_records=0), Method.EXACT_FOR_FAILING_GROUPS),
    ],
)
def test_choose_strategy_after_binned_scan_depends_on_error_bounds(grid_scale, tuning, expected_method):
    binning = Binning((Grid("roots", 0.0, scale=grid_scale),), ())
    accumulator = HistogramAccumulator(binning, UNSEGMENTED, KEY_SCHEMA, [], tuning)
    histogram = SparseHistogram.merge_all([*accumulator.add_input(ROWS), *accumulator.extract_output()])
    aggregates, _ = histogram.to_aggregates(UNSEGMENTED)
    statistics = InputStatistics(ROWS, KEY_SCHEMA, len(ROWS), binned_aggregates=aggregates)
    strategy = choose_strategy(statistics, UNSEGMENTED, tuning)
    assert strategy.method is expected_method
    if expected_method is Method.EXACT_FOR_FAILING_GROUPS:
        assert strategy.failing_groups.tolist() == [0]
