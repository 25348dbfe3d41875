"""Tests of whether the labels of a segment deviate from what its scores predict, for the weak-segment search.

The null hypothesis is that the positive rate is an increasing function of the score alone. A segment is represented by
its weights, of shape (score bins, 2) with negatives first; leading axes index segments. Its residuals are tested twice:
for their sum (the level test), and for their remaining slope along the score (the ranking test).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio, replace_non_finite

# Deviations below these tolerances, in log-odds, are ignored at any sample size.
LEVEL_TOLERANCE = 0.05
SLOPE_TOLERANCE = 0.02
MIN_LEVEL_SHIFT = float(np.log(1.15))
MIN_AUC_GAP = 0.02


@dataclass(frozen=True)
class NullModel:
    """The null hypothesis, fitted to all rows. The arrays have one entry per score bin, lowest scores first.

    Attributes:
        rate: The positive rate, from isotonic regression.
        rank: The mid-rank in [0, 1], averaged over the two classes.
        variance: The variance of the weighted residual per unit of weight.
        max_increment: The typical weight of a row of the minority class, as the jump size in Bennett's inequality.
        loss: The log loss of all rows at `rate`.
    """

    rate: Array
    rank: Array
    variance: Array
    max_increment: float
    loss: float

    @classmethod
    def from_weights(cls, weight: Array, squares: Array) -> NullModel:
        """Fit the model to the sums of the weights and of the squared weights of all rows, of shape (bins, 2)."""
        from scipy.optimize import isotonic_regression  # slow to import, and needed only here

        bin_weights, class_weights, total_weight = weight.sum(axis=1), weight.sum(axis=0), weight.sum()
        half_row_weight = 0.5 * squares.sum() / total_weight
        observed_rate = replace_non_finite(compute_ratio(weight[:, 1], bin_weights))
        fitted_rate = isotonic_regression(observed_rate, weights=bin_weights + 1e-12 * half_row_weight).x
        # A margin of half a row keeps the logarithms of the rate and of its complement finite.
        rate = np.clip(fitted_rate, half_row_weight / total_weight, 1 - half_row_weight / total_weight)
        bin_fractions = replace_non_finite(compute_ratio(weight, class_weights)).mean(axis=1)
        row_weights = replace_non_finite(compute_ratio(squares.sum(axis=0), class_weights))
        return cls(
            rate=rate,
            rank=np.cumsum(bin_fractions) - bin_fractions / 2,
            variance=rate * (1 - rate) * ((1 - rate) * row_weights[1] + rate * row_weights[0]),
            max_increment=float(row_weights[np.argmin(class_weights)]),
            loss=float(-(weight[:, 1] @ np.log(rate) + weight[:, 0] @ np.log1p(-rate))),
        )

    @property
    def residual(self) -> Array:
        """The label minus `rate`, with shape (bins, 2)."""
        return np.column_stack([-self.rate, 1 - self.rate])

    def compute_moments(self, weight: Array, squares: Array) -> Array:
        """Return the moments that `compute_deviations` needs, which are additive over disjoint segments.

        The last axis has 11 entries, each a sum multiplied by successive powers of `rank` from 0: the residual (2), the
        Fisher information (3), the null variance (3) and the squared residual (3).
        """
        powers = self.rank[:, None] ** np.arange(3)

        def sum_over_cells(values: Array, terms: Array) -> Array:
            return values.reshape(*values.shape[:-2], -1) @ terms.reshape(-1, terms.shape[-1])

        class_ones = np.ones((len(self.rate), 2, 1))
        weight_terms = [self.residual[:, :, None] * powers[:, None, :2]]
        weight_terms += [
            class_ones * (bin_variance[:, None] * powers)[:, None]
            for bin_variance in (self.rate * (1 - self.rate), self.variance)
        ]
        square_terms = self.residual[:, :, None] ** 2 * powers[:, None]
        weight_moments = sum_over_cells(weight, np.concatenate(weight_terms, axis=2))
        return np.concatenate([weight_moments, sum_over_cells(squares, square_terms)], axis=-1)


def compute_bennett_exponent(excess: Array, variance: Array, max_increment: Array | float) -> Array:
    """Return −log of Bennett's bound on P(sum >= `excess`), for centered terms of at most `max_increment`."""
    with np.errstate(all="ignore"):
        relative_excess = np.maximum(excess, 0) * max_increment / variance
        rate_function = (1 + relative_excess) * np.log1p(relative_excess) - relative_excess
        return replace_non_finite(variance / max_increment**2 * rate_function)


def compute_deviations(moments: Array, null_model: NullModel) -> Columns:
    """Return each segment's inputs to the level and ranking tests, from `NullModel.compute_moments`.

    Returns:
        `centre` (the information-weighted mean rank), `shift` (the level's deviation in log-odds) and, prefixed with
        `level_` and `ranking_`: the `excess` over the tolerance, its `variance`, the `jump` size for Bennett's
        inequality, and the `impact`, the fraction of the total log loss that correcting the segment would remove.
    """
    level, rank_residual, *other_moments = np.moveaxis(moments, -1, 0)
    information, null_moments, observed_moments = other_moments[:3], other_moments[3:6], other_moments[6:]
    mean_rank = replace_non_finite(compute_ratio(information[1], information[0]))

    def compute_central_moment(raw_moments: list[Array]) -> Array:
        return np.maximum(raw_moments[2] - 2 * mean_rank * raw_moments[1] + mean_rank**2 * raw_moments[0], 0)

    slope = mean_rank * level - rank_residual  # positive if the segment is ranked worse than expected
    slope_information = compute_central_moment(information)
    rank_deviation = np.sqrt(replace_non_finite(compute_ratio(slope_information, information[0])))
    # If a segment's rows have above-average weights, its observed squared residuals exceed the expected ones.
    expected_squares = null_moments[0] + np.abs(level) * null_model.max_increment
    variance_inflation = np.maximum(replace_non_finite(compute_ratio(observed_moments[0], expected_squares)), 1)
    return {
        "centre": mean_rank,
        "shift": replace_non_finite(compute_ratio(level, information[0])),
        "level_excess": np.abs(level) - LEVEL_TOLERANCE * information[0],
        "level_variance": null_moments[0] * variance_inflation,
        "level_jump": null_model.max_increment * variance_inflation,
        "level_impact": compute_bennett_exponent(np.abs(level), information[0], 1.0) / null_model.loss,
        "ranking_excess": slope - SLOPE_TOLERANCE * information[0] * rank_deviation,
        "ranking_variance": np.maximum(
            compute_central_moment(null_moments) * variance_inflation, compute_central_moment(observed_moments) / 2
        ),
        "ranking_jump": 2 * rank_deviation * null_model.max_increment * variance_inflation,
        "ranking_impact": compute_bennett_exponent(slope, slope_information, rank_deviation) / null_model.loss,
    }


def compute_test_statistics(deviations: Columns) -> tuple[Array, Array]:
    """Return the Bennett exponents of the level test and of the ranking test, from `compute_deviations`."""
    level, ranking = (
        compute_bennett_exponent(*(deviations[f"{test_name}_{name}"] for name in ("excess", "variance", "jump")))
        for test_name in ("level", "ranking")
    )
    return level, ranking


def compute_binned_auc(weight: Array) -> tuple[Array, Array]:
    """Return each segment's AUC and its error bound, from `weight` of shape (..., bins, 2)."""
    neg, pos = weight[..., 0], weight[..., 1]
    pair_weight = pos.sum(axis=-1) * neg.sum(axis=-1)
    u_statistic = (pos * (np.cumsum(neg, axis=-1) - neg / 2)).sum(axis=-1)
    tied_pair_weight = (pos * neg).sum(axis=-1)
    return compute_ratio(u_statistic, pair_weight), compute_ratio(tied_pair_weight, 2 * pair_weight)


def compute_expected_weights(weight: Array, rate: Array) -> Array:
    """Redistribute each bin's `weight` between the two classes according to the positive `rate`."""
    return weight.sum(axis=-1, keepdims=True) * np.column_stack([1 - rate, rate])


def bound_test_statistic(moments: Array) -> Array:
    """Return an upper bound on both `compute_test_statistics`, which is much cheaper to compute."""
    level, rank_residual = moments[..., 0], moments[..., 1]
    information, information_first = moments[..., 2], moments[..., 3]
    null_variance, null_first, null_second = moments[..., 5], moments[..., 6], moments[..., 7]
    with np.errstate(all="ignore"):
        mean_rank = information_first / information
        slope = np.maximum(mean_rank * level - rank_residual, 0)
        slope_variance = null_second - mean_rank * (2 * null_first - mean_rank * null_variance)
        return np.fmax(level**2 / null_variance, slope**2 / slope_variance) / 2
