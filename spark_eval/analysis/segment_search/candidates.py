"""Candidate segments: conjunctions of conditions, each of which selects a range of one feature's bins."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns
from spark_eval.engine.features.feature_bins import CategoricalFeature, Feature
from spark_eval.engine.features.feature_samples import get_feature_alias

FeatureCombination = tuple[int, ...]  # ascending feature indices
Condition = tuple[int, int, int]  # a feature index, and the first and the last bin index, inclusive
Candidate = tuple[Condition, ...]


def list_bin_ranges(feature: Feature) -> Array:
    """Return the first and the last bin of each condition on `feature`, with shape (conditions, 2).

    A condition is any contiguous range of ordered bins, a single category, or the missing bin.
    """
    if isinstance(feature, CategoricalFeature):
        return np.repeat(np.arange(feature.bin_count)[:, None], 2, axis=1)
    missing_bin = feature.bin_count - 1
    return np.vstack([np.column_stack(np.triu_indices(missing_bin)), [missing_bin, missing_bin]])


def _count_bin_ranges(feature: Feature) -> int:
    """Return `len(list_bin_ranges(feature))` without building the ranges, which is too costly for thousands of bins."""
    return feature.bin_count if isinstance(feature, CategoricalFeature) else math.comb(feature.bin_count, 2) + 1


def _sum_subset_products(factors: Sequence[int], max_size: int) -> int:
    """Return the sum, over all subsets of 1 to `max_size` of `factors`, of the subset's product."""
    sums_by_size = [1] + [0] * max_size
    for factor in factors:
        for size in range(max_size, 0, -1):
            sums_by_size[size] += sums_by_size[size - 1] * factor
    return sum(sums_by_size[1:])


def list_combinations(
    features: Sequence[Feature], depth: int, score_bin_count: int
) -> tuple[list[FeatureCombination], int]:
    """Return all combinations of 1 to `depth` features, ordered by size, and their total number of candidates.

    Raise, before any is listed, if the candidates or their histograms of `score_bin_count` bins exceed the limits.
    """
    candidate_count = _sum_subset_products([_count_bin_ranges(feature) for feature in features], depth)
    cell_count = 2 * score_bin_count * _sum_subset_products([feature.bin_count for feature in features], depth)
    hint = "Pass fewer features or a smaller depth; characteristics shows which features are informative."
    limits.check_limit(candidate_count, limits.MAX_CANDIDATES, "candidate segments", hint)
    limits.check_limit(cell_count, limits.MAX_SEARCHED_CELLS, "counts for candidate segments", hint)
    combinations = [
        combination
        for size in range(1, depth + 1)
        for combination in itertools.combinations(range(len(features)), size)
    ]
    return combinations, candidate_count


def is_in_candidate(candidate: Candidate, feature_bins: Columns, row_count: int) -> Array:
    """Return the mask of the rows that satisfy `candidate`. `feature_bins` maps feature aliases to bin indices."""
    is_selected = np.ones(row_count, dtype=bool)
    for feature_index, first_bin, last_bin in candidate:
        bin_indices = feature_bins[get_feature_alias(feature_index)]
        is_selected &= (bin_indices >= first_bin) & (bin_indices <= last_bin)
    return is_selected


def select_disjoint_candidates(
    combination: FeatureCombination, bin_ranges: Sequence[Array], impact: Array, is_eligible: Array, max_count: int
) -> list[tuple[float, Candidate]]:
    """Greedily select at most `max_count` non-overlapping candidates of one combination, by descending impact.

    Args:
        combination: the features of the candidates.
        bin_ranges: `list_bin_ranges` of each feature of `combination`.
        impact: the impact of each candidate, with one axis per feature, indexed like `bin_ranges`.
        is_eligible: the mask of the candidates that may be selected, with the shape of `impact`.
        max_count: the maximum length of the result.

    Returns:
        The selected (impact, candidate) pairs.
    """

    def get_ranges(range_indices: list[int]) -> list[list[int]]:
        return [ranges[index].tolist() for ranges, index in zip(bin_ranges, range_indices, strict=True)]

    def compute_width(range_indices: list[int]) -> int:
        return sum(last_bin - first_bin for first_bin, last_bin in get_ranges(range_indices))

    is_eligible = is_eligible.copy()
    selected_candidates: list[tuple[float, Candidate]] = []
    while is_eligible.any() and len(selected_candidates) < max_count:
        # Ties go to the narrowest candidate, because a wider one may only add empty bins.
        is_tied = is_eligible & (impact >= impact[is_eligible].max() * (1 - 1e-9))
        best_indices = min(np.argwhere(is_tied).tolist(), key=compute_width)
        best_ranges = get_ranges(best_indices)
        candidate = tuple(
            (feature_index, first_bin, last_bin)
            for feature_index, (first_bin, last_bin) in zip(combination, best_ranges, strict=True)
        )
        selected_candidates.append((float(impact[tuple(best_indices)]), candidate))
        overlap_masks = [
            (ranges[:, 0] <= last_bin) & (ranges[:, 1] >= first_bin)
            for ranges, (first_bin, last_bin) in zip(bin_ranges, best_ranges, strict=True)
        ]
        is_eligible[np.ix_(*overlap_masks)] = False
    return selected_candidates
