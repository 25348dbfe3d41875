"""The enumeration and greedy selection of candidate segments."""

import math

import numpy as np
import pytest

from spark_eval.analysis.segment_search.candidates import (
    is_in_candidate,
    list_bin_ranges,
    list_combinations,
    select_disjoint_candidates,
)
from spark_eval.engine.features.feature_bins import CategoricalFeature, OrderedFeature
from spark_eval.engine.features.feature_samples import NUMBER, get_feature_alias

EDGES = np.array([1.0, 2.0])
ORDERED = OrderedFeature(None, NUMBER, EDGES, EDGES)
CATEGORICAL = CategoricalFeature(None, ("a",))


def test_list_bin_ranges_ordered_feature_never_joins_missing_bin():
    assert list_bin_ranges(ORDERED).tolist() == [[0, 0], [0, 1], [0, 2], [1, 1], [1, 2], [2, 2], [3, 3]]


@pytest.mark.parametrize(("depth", "expected_count"), [(1, 4), (2, 10), (3, 14)])
def test_list_combinations_any_depth_counts_every_candidate(depth, expected_count):
    features = [ORDERED, CATEGORICAL, ORDERED, CATEGORICAL]
    combinations, candidate_count = list_combinations(features, depth, 80)
    range_counts = [len(list_bin_ranges(feature)) for feature in features]
    assert len(combinations) == expected_count
    assert candidate_count == sum(math.prod(range_counts[index] for index in indices) for indices in combinations)


def test_is_in_candidate_two_conditions_requires_both():
    feature_bins = {get_feature_alias(0): np.array([0, 1, 2, 1]), get_feature_alias(2): np.array([5, 5, 5, 4])}
    assert is_in_candidate(((0, 1, 2), (2, 5, 5)), feature_bins, 4).tolist() == [False, True, True, False]


def test_select_disjoint_candidates_tie_selects_narrowest_and_skips_overlaps():
    impact = np.array([1.0, 5.0, 4.0, 5.0, 3.0, 2.0, 0.0])
    selected = select_disjoint_candidates((7,), [list_bin_ranges(ORDERED)], impact, impact > 0, max_count=2)
    assert selected == [(5.0, ((7, 1, 1),)), (2.0, ((7, 2, 2),))]
