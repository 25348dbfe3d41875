"""The packed-key sort, against `numpy.lexsort`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_eval.core.arrays import take_rows
from spark_eval.engine.exact.sorting import compute_sort_order, partition_codes, sort_range
from tests.support.jit import call_with_each_kernel


@given(st.integers(0, 1000), st.sampled_from([4, 30, 63]), st.sampled_from([1, 3, 5000]))
def test_sort_order_any_keys_matches_lexsort(seed, bit_count, run_count):
    generator = np.random.default_rng(seed)
    codes = generator.integers(0, 2**bit_count, 3000, dtype=np.uint64)
    codes += generator.choice(np.array([0, 2**63], np.uint64), 3000)
    run_ids = generator.integers(0, run_count, 3000)
    actual, expected = compute_sort_order(codes, run_ids, run_count), np.lexsort((codes, run_ids))
    assert sorted(actual) == list(range(3000))
    assert (codes[actual].tolist(), run_ids[actual].tolist()) == (codes[expected].tolist(), run_ids[expected].tolist())


@pytest.mark.slow
@pytest.mark.parametrize("has_payload", [False, True])
@pytest.mark.parametrize("order", ["random", "ascending", "descending"])
def test_partition_and_sort_each_kernel_matches_stable_argsort(order, has_payload):
    max_code = np.iinfo(np.uint64).max  # that of a positive with the score 0
    codes = np.random.default_rng(0).integers(max_code - 2**24, max_code, 150_000, np.uint64, endpoint=True)
    codes[-1] = max_code
    codes = {"random": codes, "ascending": np.unique(codes), "descending": np.unique(codes)[::-1]}[order]
    edge_codes, expected_order = (
        np.unique(np.append(codes[::4000], np.uint64(max_code))),
        np.argsort(codes, kind="stable"),
    )
    payload = {"index": np.arange(len(codes))} if has_payload else {}

    def partition_and_sort():
        edge_offsets, new_codes, new_payload = partition_codes(codes, payload, edge_codes)
        assert np.array_equal(np.maximum.accumulate(new_codes)[edge_offsets - 1], edge_codes)
        sort_range(new_codes, new_payload, 0, len(codes))
        return edge_offsets, new_codes, new_payload

    expected_offsets = np.searchsorted(codes[expected_order], edge_codes, "right")
    expected = expected_offsets, codes[expected_order], take_rows(payload, expected_order)
    np.testing.assert_equal(call_with_each_kernel(partition_and_sort), [expected, expected])
