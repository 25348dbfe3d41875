"""Cuts through a histogram, on one group with three bins."""

import numpy as np
import pytest

from spark_eval.core.bins import Bins
from spark_eval.metrics.band_cuts import find_depth_cuts, find_score_cuts

BINS = Bins.from_columns(
    starts=np.array([0, 3]),
    sign=np.array([1.0]),
    hi=np.array([0.9, 0.8, 0.1]),
    lo=np.array([0.9, 0.4, 0.1]),
    pos=np.array([2.0, 3.0, 0.0]),
    neg=np.array([0.0, 1.0, 4.0]),
    score_sum=np.array([1.8, 2.4, 0.4]),
)


def test_find_depth_cuts_inside_bin_is_prorated():
    cuts = find_depth_cuts(BINS, np.array([0.2, 0.4, 1.0]))
    assert cuts.sum_above(BINS.pos).tolist() == cuts.sum_above(BINS.pos, BINS.tp).tolist() == [[2, 3.5, 5]]
    assert cuts.sum_per_band(BINS.pos).tolist() == [[2, 1.5, 1.5]]
    assert cuts.find_ambiguous_bins().tolist() == [False, True, False]


def test_find_score_cuts_inside_bin_is_interpolated():
    assert find_score_cuts(BINS, np.array([1.0, 0.7, 0.0])).sum_above(BINS.pos)[0] == pytest.approx([0, 2.75, 5])


def test_bound_sum_error_adds_split_bin_and_larger_adjacent_pooling_error():
    thresholds = np.array([0.7, 0.2])
    cuts = find_score_cuts(BINS, thresholds)
    errors = cuts.bound_sum_error(BINS.pos, np.array([0.5, 0.25, 0.0]), BINS.is_split_by(thresholds))
    assert errors.tolist() == [[3.5, 0.25]]
