"""The binary `metrics` table. `METRICS` declares each metric once, for the table, gates, the store and the report."""

from collections.abc import Callable, Mapping

import numpy as np

from spark_eval.core.arrays import Array, Columns, compute_ratio
from spark_eval.metrics import inference
from spark_eval.metrics.discrimination import (
    NEG_PLACEMENT_ERROR,
    POS_PLACEMENT_ERROR,
    compute_discrimination_metrics,
    compute_gini,
)
from spark_eval.metrics.losses import MAX_RELATIVE_LOSS_ERROR, OUTSIDE_UNIT_RANGE
from spark_eval.metrics.metric_spec import NON_NEGATIVE_RANGE, SIGNED_UNIT_RANGE, UNBOUNDED_RANGE, Metric

MISSING_COUNT_COLUMNS = ("rows_missing_score", "rows_missing_label", "rows_missing_weight")
EXCLUDED_COUNT_COLUMNS = (*MISSING_COUNT_COLUMNS, "rows_other_label", "rows_zero_weight")
ROW_COUNT_COLUMNS = ("rows", "rows_missing", *EXCLUDED_COUNT_COLUMNS)
MISSING_SCORE_WEIGHT = "weight_missing_score"


def _get_total_weight(sums: Columns) -> Array:
    return sums["positives"] + sums["negatives"]


def _make_probability_ratio(
    numerator_name: str, get_denominator: Callable[[Columns], Array]
) -> Callable[[Columns], Array]:
    """Return the formula of a ratio that is NaN in groups whose scores are not probabilities."""
    return lambda sums: np.where(
        sums["is_probability"], compute_ratio(sums[numerator_name], get_denominator(sums)), np.nan
    )


def _compute_normalized_entropy(sums: Columns) -> Array:
    """Return the log loss divided by the entropy of the base rate."""
    rate = sums["base_rate"]
    with np.errstate(all="ignore"):
        return compute_ratio(sums["log_loss"], -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate)))


def _make_optional_getter(name: str) -> Callable[[Columns], Array]:
    """Return a formula that reads the sum `name`, and gives NaN if it was not computed."""
    return lambda sums: sums.get(name, np.full(len(sums["rows"]), np.nan))


def _make_gini_formula(name: str) -> Callable[[Columns], Array]:
    """Return a formula that converts the column `name` from the AUC scale to the Gini scale."""
    return lambda sums: compute_gini(sums[name])


METRICS = {
    "positives": Metric("Positives", value_range=NON_NEGATIVE_RANGE),
    "negatives": Metric("Negatives", value_range=NON_NEGATIVE_RANGE),
    "base_rate": Metric(
        "Base rate",
        lambda sums: compute_ratio(sums["positives"], _get_total_weight(sums)),
        aliases=("bad_rate",),
        description="The share of positives.",
    ),
    "missing_share": Metric(
        "Missing share",
        lambda sums: compute_ratio(sums["rows_missing"], sums["rows_missing"] + sums["rows"]),
        direction="lower",
    ),
    "auc": Metric(
        "AUC",
        bound_column="auc_error_bound",
        aliases=("roc_auc", "auroc", "areaUnderROC"),
        direction="higher",
        description="The chance that a positive scores higher than a negative: 0.5 is chance, and 1 is perfect.",
    ),
    "auc_se": Metric("AUC standard error", bound_column="auc_se_error_bound"),
    "auc_ci_low": Metric("AUC, lower limit", bound_column="auc_ci_error_bound"),
    "auc_ci_high": Metric("AUC, upper limit", bound_column="auc_ci_error_bound"),
    "gini": Metric(
        "Gini",
        bound_column="auc_error_bound",
        bound_factor=2,
        aliases=("accuracy_ratio", "somers_d"),
        direction="higher",
        value_range=SIGNED_UNIT_RANGE,
        description="The AUC on a scale where 0 is chance and 1 is perfect.",
    ),
    "gini_se": Metric(
        "Gini standard error", lambda sums: 2 * sums["auc_se"], bound_column="auc_se_error_bound", bound_factor=2
    ),
    "gini_ci_low": Metric(
        "Gini, lower limit",
        _make_gini_formula("auc_ci_low"),
        bound_column="auc_ci_error_bound",
        bound_factor=2,
        value_range=SIGNED_UNIT_RANGE,
    ),
    "gini_ci_high": Metric(
        "Gini, upper limit",
        _make_gini_formula("auc_ci_high"),
        bound_column="auc_ci_error_bound",
        bound_factor=2,
        value_range=SIGNED_UNIT_RANGE,
    ),
    "mann_whitney_u": Metric(
        "Mann-Whitney U", bound_column="mann_whitney_u_error_bound", value_range=NON_NEGATIVE_RANGE
    ),
    "mann_whitney_p_value": Metric("Mann-Whitney p-value", bound_column="mann_whitney_p_value_error_bound"),
    "ks": Metric(
        "KS",
        bound_column="ks_error_bound",
        direction="higher",
        description="The widest gap between the shares of the positives and of the negatives that a cut-off flags.",
    ),
    "ks_threshold": Metric(
        "KS threshold", value_range=UNBOUNDED_RANGE, description="The cut-off at which KS is reached."
    ),
    "average_precision": Metric(
        "Average precision",
        bound_column="average_precision_error_bound",
        aliases=("ap", "pr_auc", "averagePrecision"),
        direction="higher",
        description="The mean precision at the positives. Chance gives the base rate.",
    ),
    "log_loss": Metric(
        "Log loss",
        _make_probability_ratio("log_loss", _get_total_weight),
        bound_column="log_loss",
        bound_factor=MAX_RELATIVE_LOSS_ERROR,
        aliases=("logLoss",),
        direction="lower",
        value_range=NON_NEGATIVE_RANGE,
        description="The mean surprise at what happened. Lower is better.",
    ),
    "brier": Metric(
        "Brier score",
        _make_probability_ratio("brier", _get_total_weight),
        bound_column="brier",
        bound_factor=MAX_RELATIVE_LOSS_ERROR,
        aliases=("brier_score",),
        direction="lower",
        description="The probabilities' mean squared error. Lower is better.",
    ),
    "normalized_entropy": Metric(
        "Normalised entropy",
        _compute_normalized_entropy,
        bound_column="normalized_entropy",
        bound_factor=MAX_RELATIVE_LOSS_ERROR,
        aliases=("ne",),
        direction="lower",
        value_range=NON_NEGATIVE_RANGE,
    ),
    "predicted_over_observed": Metric(
        "Predicted over observed",
        _make_probability_ratio("score_sum", lambda sums: sums["positives"]),
        value_range=NON_NEGATIVE_RANGE,
        description="The positives that the scores promise, for each one that came. 1 is right.",
    ),
    "positive_rows": Metric(
        "Positive rows", lambda sums: sums.get("positive_rows", sums["positives"]), value_range=NON_NEGATIVE_RANGE
    ),
    "positive_amount": Metric(
        "Amount",
        _make_optional_getter("amount"),
        value_range=UNBOUNDED_RANGE,
        description="What the positives are worth, net of amounts below 0.",
    ),
    "positives_missing_amount": Metric(
        "Positives with no amount", _make_optional_getter("positives_missing_amount"), value_range=NON_NEGATIVE_RANGE
    ),
    "effective_positives": Metric("Independent positives", value_range=NON_NEGATIVE_RANGE),
    "effective_negatives": Metric("Independent negatives", value_range=NON_NEGATIVE_RANGE),
}
ERROR_BOUND_COLUMNS = tuple(
    dict.fromkeys(metric.bound_column for metric in METRICS.values() if (metric.bound_column or "").endswith("bound"))
)
METRIC_TABLE_COLUMNS: tuple[str, ...] = (
    *ROW_COUNT_COLUMNS[:2],
    *METRICS,
    *map(str, ERROR_BOUND_COLUMNS),
    *EXCLUDED_COUNT_COLUMNS,
    MISSING_SCORE_WEIGHT,
    "note",
)
METRIC_ALIASES = {alias.lower(): name for name, metric in METRICS.items() for alias in (name, *metric.aliases)}


def get_error_bound(table: Columns, name: str, metric_specs: Mapping[str, Metric] = METRICS) -> Array:
    """Return the error bound of the metric `name` in each row of `table`, or zeros if it declares none."""
    metric = metric_specs.get(name)
    if metric is None or metric.bound_column is None:
        return np.zeros(len(table[name]))
    return np.nan_to_num(np.abs(table[metric.bound_column])) * metric.bound_factor


def build_metrics_table(
    sums: Columns, sign: Array, level: float, cluster_moments: Columns | None = None, *, lacks_clusters: bool = False
) -> Columns:
    """Compute the `METRIC_TABLE_COLUMNS` of entire groups.

    Args:
        sums: Per group, the discrimination sums, the loss sums and the counts of excluded rows.
        sign: Per group, `Bins.sign`.
        level: The confidence level of the AUC interval.
        cluster_moments: The moments over clusters, which replace those over rows in the standard error.
        lacks_clusters: Whether the rows are clustered but the cluster moments are unknown. The interval is then NaN.
    """
    row_counts = {name: sums[name] for name in ("rows", *EXCLUDED_COUNT_COLUMNS)}
    row_counts["rows_missing"] = np.asarray(sum(sums[name] for name in MISSING_COUNT_COLUMNS))
    table = sums | compute_discrimination_metrics(sums)
    table |= {name: np.rint(counts).astype(np.int64) for name, counts in row_counts.items()}
    table["is_probability"] = (sums[OUTSIDE_UNIT_RANGE] == 0) & (sign > 0)
    if lacks_clusters:
        moments = sums | {"pos_ww": np.full(len(sign), np.nan), "neg_ww": np.full(len(sign), np.nan)}
        no_interval_reason = "clusters cannot be pooled"
    else:
        moments = cluster_moments or sums
        no_interval_reason = "a class has fewer than two independent rows or clusters"
    table |= _compute_auc_uncertainty(table, moments, level)
    for name, metric in METRICS.items():
        if metric.formula is not None:
            table[name] = metric.formula(table)
    has_rows = sums["rows"] > 0
    has_no_interval = ~np.isnan(table["auc"]) & np.isnan(table["auc_se"])
    table["note"] = format_notes(
        {
            "no usable rows": ~has_rows,
            "one class only: no positives": has_rows & (sums["positives"] == 0),
            "one class only: no negatives": has_rows & (sums["negatives"] == 0),
            f"no interval: {no_interval_reason}": has_no_interval,
            "no log loss or Brier: scores lie outside [0, 1]": has_rows & (sign > 0) & ~table["is_probability"],
            "no log loss or Brier: a lower-is-positive score is no probability of the positive": has_rows & (sign < 0),
        }
    )
    return {name: table[name] for name in METRIC_TABLE_COLUMNS}


def _compute_auc_uncertainty(table: Columns, moments: Columns, level: float) -> Columns:
    """Return the AUC's standard error, confidence interval and Mann-Whitney p-value, each with its error bound."""
    auc, auc_error = table["auc"], table["auc_error_bound"]
    pos_error, neg_error = table[POS_PLACEMENT_ERROR], table[NEG_PLACEMENT_ERROR]
    positive_units, negative_units = inference.count_effective_units(moments)

    def compute_interval(auc: Array, se: Array) -> tuple[Array, Array]:
        sparse_mask = inference.is_sparse(auc, se, positive_units, negative_units)
        return inference.compute_auc_interval(auc, se, positive_units, negative_units, level, sparse_mask)

    def compute_p_value(auc: Array, tie_cubes: Array) -> Array:
        return inference.compute_mann_whitney_p_value(auc, positive_units, negative_units, tie_cubes)

    se = inference.compute_standard_error(moments, 1 - auc)
    se_error = np.nan_to_num(inference.bound_standard_error(moments, pos_error + auc_error, neg_error + auc_error))
    low, high = compute_interval(auc, se)
    nan_if_clustered = np.where("clusters" in moments, np.nan, 1.0)  # the Mann-Whitney test assumes independent rows
    p_value = compute_p_value(auc, table["tie_cubes"]) * nan_if_clustered
    ci_error, p_error = 0 * se, 0 * p_value  # multiplying by 0 keeps NaN where the value is undefined
    if np.any(auc_error + se_error > 0):
        # The interval limits and the p-value are monotonic in each input, so their extremes lie at the corners.
        distance_from_chance = np.abs(auc - 0.5)
        extra_tie_cubes = 4 * np.maximum(pos_error, neg_error) ** 2
        for sign in (-1, 1):
            corner_auc = np.clip(auc + sign * auc_error, 0, 1)
            for corner_se in (np.maximum(se - se_error, 0), se + se_error):
                corner_interval = compute_interval(corner_auc, corner_se)
                ci_error = np.maximum(ci_error, np.abs(np.subtract(corner_interval, (low, high))).max(axis=0))
            reflected_auc = 0.5 + np.maximum(distance_from_chance + sign * auc_error, 0)
            corner_p_value = compute_p_value(reflected_auc, table["tie_cubes"] + extra_tie_cubes * (sign > 0))
            p_error = np.maximum(p_error, np.abs(corner_p_value - p_value))
    return {
        "auc_se": se,
        "auc_ci_low": low,
        "auc_ci_high": high,
        "mann_whitney_p_value": p_value,
        "effective_positives": positive_units,
        "effective_negatives": negative_units,
        "auc_se_error_bound": se_error + 0 * se,
        "auc_ci_error_bound": ci_error,
        "mann_whitney_u_error_bound": table["u_error"] + 0 * auc,
        "mann_whitney_p_value_error_bound": p_error,
    }


def format_notes(note_masks: dict[str, Array]) -> Array:
    """Return, per row, the keys of `note_masks` whose mask is true, joined by "; ", or None if there are none."""
    bit_fields = np.sum([mask.astype(np.int64) << bit for bit, mask in enumerate(note_masks.values())], axis=0)
    combinations, combination_indices = np.unique(bit_fields, return_inverse=True)
    texts = [
        "; ".join(text for bit, text in enumerate(note_masks) if combination >> bit & 1) or None
        for combination in combinations
    ]
    return np.array(texts, dtype=object)[combination_indices]
