"""The compiled primitives against their numpy forms, bit for bit."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_eval.core import arrays
from tests.support.jit import call_with_each_kernel, use_kernels

pytestmark = pytest.mark.slow
GENERATORS = st.integers(0, 1000).map(np.random.default_rng)
SIZES = st.sampled_from([0, 1, 2, 255, 256, 257, 3000])


def assert_kernels_agree(function, *arguments):
    expected, actual = call_with_each_kernel(function, *arguments)
    np.testing.assert_equal(actual, expected)
    assert getattr(actual, "dtype", None) == getattr(expected, "dtype", None)


@given(GENERATORS, SIZES, st.sampled_from([(1, "u1"), (5, "u1"), (256, "u1"), (700, "u2"), (700, "i8")]))
def test_id_primitives_compiled_form_equals_numpy_form(generator, size, id_range):
    id_count, id_type = id_range
    ids, values = generator.integers(0, id_count, size).astype(id_type), generator.standard_cauchy(size)
    table = {"double": values, "code": values.view(np.uint64), "flag": values > 0, "strided": values[::-1]}
    assert_kernels_agree(arrays.count_ids, ids, id_count)
    assert_kernels_agree(arrays.compute_stable_order, ids, id_count)
    assert_kernels_agree(arrays.sum_by_id, ids, id_count, values)
    assert_kernels_agree(arrays.group_rows_by_id, ids, arrays.count_ids(ids, id_count), table)


@pytest.mark.parametrize("invalid_id", [-1, 5])
def test_id_primitives_id_out_of_range_raises(invalid_id):
    ids = np.array([0, invalid_id])
    with use_kernels(True):
        with pytest.raises(IndexError):
            arrays.sum_by_id(ids, 5, np.ones(2))
        with pytest.raises(IndexError):
            arrays.compute_stable_order(ids, 5)
        with pytest.raises(IndexError):
            arrays.compute_stable_order(ids, 2)


@given(GENERATORS, SIZES, st.sampled_from([25, 31, 32, 64, 65, 255, 256, 1000]), st.booleans())
def test_digitize_values_compiled_form_equals_numpy_form(generator, size, edge_count, are_codes):
    edges = np.sort(generator.normal(size=edge_count).round(2))
    values = np.concatenate([generator.normal(size=size).round(2), [-np.inf, np.inf], edges])
    if are_codes:
        edges, values = np.sort(edges.view(np.uint64)), values.view(np.uint64)
    assert_kernels_agree(arrays.digitize_values, edges, values)


@given(GENERATORS, st.sampled_from([1, 3, 63, 200]), st.booleans())
def test_accumulate_per_group_compiled_form_equals_numpy_form(generator, group_count, are_counts):
    starts = arrays.compute_offsets(generator.integers(1, 30, group_count))
    values = generator.exponential(5, starts[-1]).round(0 if are_counts else 12)
    assert_kernels_agree(lambda: arrays.accumulate_per_group(values, starts, are_counts=are_counts))


@given(GENERATORS, st.sampled_from([1, 2, 3, 50, 3000]), st.sampled_from([0, 1, 4, 100]))
def test_mark_greedy_edges_compiled_form_equals_numpy_form(generator, size, max_step):
    measures = generator.poisson(generator.exponential(1, (3, size)) ** 2).cumsum(axis=1).astype(float)
    fixed_edges = [0, 1, size, *generator.integers(0, size, 3)]

    def mark_edges():
        is_edge = np.isin(np.arange(size + 1), fixed_edges)
        arrays.mark_greedy_edges(is_edge, measures, np.array([1.0, 2.0, 3.0]) * max_step)
        return is_edge

    assert_kernels_agree(mark_edges)
