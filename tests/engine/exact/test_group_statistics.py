"""The blockwise kernel for large groups, against the general one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_eval.core.bins import DEFAULT_DEPTHS, FINE_RESOLUTION
from spark_eval.core.settings import Settings
from spark_eval.engine.exact.group_statistics import compute_group_statistics, compute_large_group_statistics
from spark_eval.engine.exact.records import GroupingSpec, SortedRecords, build_sort_records
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics import confusion
from spark_eval.metrics.band_cuts import find_depth_cuts
from spark_eval.metrics.losses import OUTSIDE_UNIT_RANGE
from tests.support.kernels import GROUPING, generate_weighted_rows, to_prepared_table
from tests.support.oracles import assert_counts_match_thresholds


@pytest.mark.parametrize("weight", [None, "w"])
@given(generate_weighted_rows(), st.integers(1, 9))
def test_large_group_kernel_any_block_size_matches_general_kernel(weight, frame, block_size):
    grouping = GroupingSpec.from_settings(Settings("y", ("s",), weight=weight), GROUPING.key_schema)
    records = SortedRecords.from_records(build_sort_records(to_prepared_table(frame), grouping))
    expected = compute_group_statistics(records, grouping, Tuning()).sums
    actual = compute_large_group_statistics(records, grouping, Tuning(batch_rows=block_size))
    actual.sums[OUTSIDE_UNIT_RANGE] = np.sign(actual.sums[OUTSIDE_UNIT_RANGE])
    names = set(expected) - ({"log_loss", "brier"} if expected[OUTSIDE_UNIT_RANGE] else set())
    expected_sums = {name: expected[name][0] for name in names}
    assert {name: actual.sums[name][0] for name in names} == pytest.approx(expected_sums, rel=1e-9, abs=1e-7)
    assert_counts_match_thresholds(pd.DataFrame(confusion.compute_curve(actual.bins, 100)), frame, weight=weight)


@pytest.mark.parametrize("positive_rate", [0.02, 0.5])
def test_large_group_kernel_heavy_tailed_weights_keep_sums_and_resolution(positive_rate):
    generator, row_count = np.random.default_rng(0), 200_000
    scores = generator.random(row_count)
    labels = generator.random(row_count) < 2 * positive_rate * scores
    frame = pd.DataFrame({"s": scores, "y": labels, "w": generator.lognormal(0, 2, row_count)})
    records = SortedRecords.from_records(build_sort_records(to_prepared_table(frame), GROUPING))
    expected = compute_group_statistics(records, GROUPING, Tuning(large_group_records=row_count))
    actual = compute_large_group_statistics(records, GROUPING, Tuning(batch_rows=30_000))
    for name, values in expected.sums.items():
        assert actual.sums[name] == pytest.approx(values, rel=1e-9, abs=0), name
    assert len(actual.bins.lo) < row_count / 2
    assert actual.bins.has_resolution(FINE_RESOLUTION).all()
    assert not find_depth_cuts(actual.bins, DEFAULT_DEPTHS).find_ambiguous_bins().any()
