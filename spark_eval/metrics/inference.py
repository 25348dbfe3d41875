"""Standard errors, confidence intervals and hypothesis tests for AUC.

The moments are sums over independent units, which are rows or clusters of rows. For each class, `w` is a unit's weight
and `d` is its weighted value: its misranked fraction, or the difference of two models' misranked fractions. So `pos_wd`
is Σ w·d over the positives, and `cross_wd` is the sum over clusters of the positives' w times the negatives' d.
"""

import math
from statistics import NormalDist

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio

# Each moment is the sum over units of the product of these per-unit sums.
MOMENTS = {
    "positives": ("pos_w",),
    "negatives": ("neg_w",),
    "pos_d": ("pos_d",),
    "neg_d": ("neg_d",),
    **{
        f"{label_class}_{left_term}{right_term}": (f"{label_class}_{left_term}", f"{label_class}_{right_term}")
        for label_class in ("pos", "neg")
        for left_term, right_term in ("ww", "wd", "dd")
    },
}
CROSS_MOMENTS = {
    f"cross_{left_term}{right_term}": (f"pos_{left_term}", f"neg_{right_term}")
    for left_term in "wd"
    for right_term in "wd"
}
# A smaller difference between two exact AUCs is floating-point rounding error.
AUC_TOLERANCE = 1e-13
MIN_EFFECTIVE_UNITS = 10
MIN_MISRANKED_UNITS = 3


def get_critical_value(level: float) -> float:
    """Return the two-sided standard normal critical value for the confidence `level`."""
    return NormalDist().inv_cdf((1 + level) / 2)


def compute_normal_survival(z: Array) -> Array:
    """Return P(Z > z) for a standard normal Z. Importing SciPy would double the start-up time of a small job."""
    return np.array([math.erfc(value) for value in (z / math.sqrt(2)).tolist()]) / 2


def count_effective_units(moments: Columns) -> tuple[Array, Array]:
    """Return Kish's effective number of independent positives and of independent negatives."""
    positive_units = compute_ratio(moments["positives"] ** 2, moments["pos_ww"])
    negative_units = compute_ratio(moments["negatives"] ** 2, moments["neg_ww"])
    return positive_units, negative_units


def compute_standard_error(moments: Columns, mean: Array) -> Array:
    """Return DeLong's standard error, or Obuchowski's if `moments` are over clusters.

    `mean` is the weighted mean of the units' values. The result is NaN if a class has fewer than two units.
    """
    is_clustered = "clusters" in moments
    variance = np.zeros(len(mean))
    for label_class, total in (("pos", moments["positives"]), ("neg", moments["negatives"])):
        sum_ww, sum_wd, sum_dd = (moments[f"{label_class}_{terms}"] for terms in ("ww", "wd", "dd"))
        squared_deviations = sum_dd - 2 * mean * sum_wd + mean**2 * sum_ww
        unit_count = moments[f"{label_class}_clusters"] if is_clustered else compute_ratio(total**2, sum_ww)
        variance += compute_bessel_correction(unit_count) * compute_ratio(squared_deviations, total**2)
    if is_clustered:
        cross_deviations = (
            moments["cross_dd"] - mean * (moments["cross_wd"] + moments["cross_dw"]) + mean**2 * moments["cross_ww"]
        )
        covariance = compute_ratio(cross_deviations, moments["positives"] * moments["negatives"])
        variance += 2 * compute_bessel_correction(moments["clusters"]) * covariance
    return np.sqrt(np.maximum(variance, 0))


def compute_bessel_correction(unit_count: Array) -> Array:
    """Return n / (n − 1) for n = `unit_count`, or NaN if n <= 1."""
    return np.where(unit_count > 1 + 1e-9, compute_ratio(unit_count, unit_count - 1), np.nan)


def bound_standard_error(moments: Columns, pos_placement_error: Array, neg_placement_error: Array) -> Array:
    """Return the error bound of the standard error, given each class's bound on the error of a centered value."""
    positive_units, negative_units = count_effective_units(moments)
    positive_term = pos_placement_error * np.sqrt(compute_bessel_correction(positive_units) / positive_units)
    negative_term = neg_placement_error * np.sqrt(compute_bessel_correction(negative_units) / negative_units)
    return positive_term + negative_term


def compute_expected_variance(auc: Array, positive_units: Array, negative_units: Array) -> Array:
    """Return Hanley and McNeil's variance for a true value of `auc`, with Newcombe's pooled sample size."""
    covariance_term = (1 - auc) / (2 - auc) + auc / (1 + auc)
    mean_units = (positive_units + negative_units) / 2
    return auc * (1 - auc) * (1 + (mean_units - 1) * covariance_term) / (positive_units * negative_units)


def is_sparse(auc: Array, se: Array, positive_units: Array, negative_units: Array) -> Array:
    """Return whether there are too few units, or too few misranked ones, for DeLong's variance to be reliable."""
    minority_units = np.minimum(positive_units, negative_units)
    misranked_units = minority_units * np.minimum(auc, 1 - auc)
    has_few_units = (minority_units < MIN_EFFECTIVE_UNITS) | (misranked_units < MIN_MISRANKED_UNITS)
    return ~np.isnan(se) & (has_few_units | (se == 0))


def compute_auc_interval(
    auc: Array, se: Array, positive_units: Array, negative_units: Array, level: float, sparse_mask: Array
) -> tuple[Array, Array]:
    """Return the limits of DeLong's interval, widened where `sparse_mask` is true to contain the score interval."""
    z = get_critical_value(level)
    low, high = np.maximum(auc - z * se, 0), np.minimum(auc + z * se, 1)
    if len(indices := np.flatnonzero(sparse_mask)):
        score_low, score_high = _compute_score_interval(
            auc[indices], positive_units[indices], negative_units[indices], z
        )
        low[indices] = np.minimum(low[indices], score_low)
        high[indices] = np.maximum(high[indices], score_high)
    return low, high


def _compute_score_interval(auc: Array, positive_units: Array, negative_units: Array, z: float) -> Array:
    """Find the score interval (Newcombe 2006) by bisection, and return its limits with shape (2, len(auc))."""
    inside, outside = np.tile(auc, (2, 1)), np.tile([[0.0], [1.0]], len(auc))
    for _ in range(40):
        middle = (inside + outside) / 2
        is_inside = (middle - auc) ** 2 <= z**2 * compute_expected_variance(middle, positive_units, negative_units)
        inside, outside = np.where(is_inside, middle, inside), np.where(is_inside, outside, middle)
    return outside


def compute_mann_whitney_p_value(auc: Array, positive_units: Array, negative_units: Array, tie_cubes: Array) -> Array:
    """Return the two-sided asymptotic p-value for AUC = 0.5, with tie and continuity corrections."""
    unit_count = positive_units + negative_units
    variance = compute_ratio(
        unit_count**2 * np.maximum(1 - tie_cubes, 0), 12 * positive_units * negative_units * (unit_count - 1)
    )
    corrected_difference = np.maximum(np.abs(auc - 0.5) - 0.5 / (positive_units * negative_units), 0)
    return run_z_test(corrected_difference, np.sqrt(variance))[1]


def run_z_test(difference: Array, se: Array) -> tuple[Array, Array]:
    """Return z and its two-sided p-value. A `difference` of 0 gives p = 1, even if `se` is 0."""
    with np.errstate(all="ignore"):
        z = np.where(difference == 0, 0.0, difference / se)
    return z, 2 * compute_normal_survival(np.abs(z))


def bound_p_value(difference: Array, error: Array, se: Array, se_error: Array) -> Array:
    """Return the error bound of a two-sided p-value, from the error bounds of `difference` and of `se`."""
    magnitude = np.abs(difference)
    p_value = run_z_test(difference, se)[1]
    max_p_value = run_z_test(np.maximum(magnitude - error, 0), se + se_error)[1]
    min_p_value = run_z_test(magnitude + error, np.maximum(se - se_error, 0))[1]
    return np.maximum(max_p_value - p_value, p_value - min_p_value)


def get_paired_degrees_of_freedom(minority_units: Array) -> Array:
    """Return a paired test's degrees of freedom: those of the minority class if it is small, otherwise infinity."""
    return np.where(minority_units < MIN_EFFECTIVE_UNITS, minority_units - 1, np.inf)


def run_difference_test(
    difference: Array, error: Array, se: Array, se_error: Array, level: float, degrees_of_freedom: Array
) -> Columns:
    """Run a t-test on the `difference` of two AUCs. A non-zero difference with zero variance gives NaN.

    `error` and `se_error` are the error bounds of `difference` and `se`. Infinite `degrees_of_freedom` give a z-test.
    """
    difference = np.where(np.abs(difference) < AUC_TOLERANCE, 0.0, difference)
    se = np.where((se < AUC_TOLERANCE) & (difference != 0), np.nan, se)
    z, p_value = run_z_test(difference, se)
    critical_values = np.full(len(se), get_critical_value(level))
    if len(t_indices := np.flatnonzero(np.isfinite(degrees_of_freedom) & (degrees_of_freedom > 0))):
        from scipy.special import stdtr, stdtrit  # slow to import, and seldom needed

        p_value[t_indices] = 2 * stdtr(degrees_of_freedom[t_indices], -np.abs(z[t_indices]))
        critical_values[t_indices] = stdtrit(degrees_of_freedom[t_indices], (1 + level) / 2)
    return {
        "auc_difference": difference,
        "auc_difference_error_bound": error,
        "se": se,
        "ci_low": difference - critical_values * se,
        "ci_high": difference + critical_values * se,
        "z": z,
        "p_value": p_value,
        "se_error_bound": se_error,
        "ci_error_bound": error + critical_values * se_error,
        "p_value_error_bound": bound_p_value(difference, error, se, se_error),
    }


def run_unpaired_test(first_metrics: Columns, second_metrics: Columns, level: float) -> Columns:
    """Test the AUC difference of two independent samples, with Welch's degrees of freedom as in pROC."""
    first_size = first_metrics["effective_positives"] + first_metrics["effective_negatives"]
    second_size = second_metrics["effective_positives"] + second_metrics["effective_negatives"]
    pooled_auc = (first_metrics["auc"] * first_size + second_metrics["auc"] * second_size) / (first_size + second_size)
    first_variance = compute_test_standard_error(first_metrics, pooled_auc) ** 2
    second_variance = compute_test_standard_error(second_metrics, pooled_auc) ** 2
    variance = first_variance + second_variance
    first_welch_term = compute_ratio(first_variance**2, first_size - 1)
    second_welch_term = compute_ratio(second_variance**2, second_size - 1)
    return run_difference_test(
        difference=first_metrics["auc"] - second_metrics["auc"],
        error=first_metrics["auc_error_bound"] + second_metrics["auc_error_bound"],
        se=np.sqrt(variance),
        se_error=first_metrics["auc_se_error_bound"] + second_metrics["auc_se_error_bound"],
        level=level,
        degrees_of_freedom=compute_ratio(variance**2, first_welch_term + second_welch_term),
    )


def compute_test_standard_error(metrics: Columns, true_auc: Array | float) -> Array:
    """Return the standard error for a test. Where `is_sparse`, it is at least the one expected at `true_auc`."""
    auc, se = metrics["auc"], metrics["auc_se"]
    positive_units, negative_units = metrics["effective_positives"], metrics["effective_negatives"]
    null_se = np.sqrt(compute_expected_variance(true_auc + 0 * auc, positive_units, negative_units))
    return np.where(is_sparse(auc, se, positive_units, negative_units), np.fmax(se, null_se), se)


def run_reference_test(metrics: Columns, reference: float) -> Columns:
    """Run a one-sample z-test of each group's AUC against `reference`, which is treated as a constant."""
    difference = metrics["auc"] - reference
    se = compute_test_standard_error(metrics, reference)
    z, p_value = run_z_test(difference, se)
    return {
        "auc": metrics["auc"],
        "reference_auc": np.full(len(se), reference),
        "auc_difference": difference,
        "se": se,
        "z": z,
        "p_value": p_value,
        "p_value_worse": compute_normal_survival(-z),
        "p_value_error_bound": bound_p_value(difference, metrics["auc_error_bound"], se, metrics["auc_se_error_bound"]),
    }
