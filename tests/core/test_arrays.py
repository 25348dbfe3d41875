"""Array primitives, against their NumPy equivalents."""

import numpy as np
import pytest

from spark_eval.core.arrays import accumulate_per_group, compute_offsets, digitize_values


def test_accumulate_per_group_small_groups_beside_large_keep_precision():
    random = np.random.default_rng(0)
    values = random.random((200, 50)) * 10.0 ** random.choice([-9, 12], (200, 1))
    np.testing.assert_allclose(
        accumulate_per_group(values.ravel(), compute_offsets(np.full(200, 50))),
        values.cumsum(axis=1).ravel(),
        rtol=1e-12,
    )


@pytest.mark.parametrize("count", [1, 64, 65, 127, 128, 129, 5000])
def test_digitize_values_any_edge_count_matches_searchsorted(count):
    generator = np.random.default_rng(count)
    values = np.append(generator.normal(size=70_000).round(3), [-np.inf, np.inf])
    for edges in (np.sort(generator.choice(values, count)), np.append(np.sort(values[:count])[1:], np.inf)):
        assert np.array_equal(digitize_values(edges, values), np.searchsorted(edges, values, "right"))
