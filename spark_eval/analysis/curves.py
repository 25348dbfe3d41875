"""Tables along the score ranking: curves, gains, thresholds and partial AUC."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.operating_points import choose_points
from spark_eval.analysis.row_access import refine_bins, refine_bins_if_exact, split_at_thresholds
from spark_eval.analysis.table_arguments import (
    Numbers,
    PerModel,
    compute_per_model,
    find_thresholds_out_of_range,
    make_equal_depths,
    mask_when_unlabelled,
    validate_depths,
    validate_number_list,
)
from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns
from spark_eval.core.bins import Bins
from spark_eval.core.errors import SparkEvalError, emit_warning
from spark_eval.core.group_keys import find_rows
from spark_eval.core.validation import validate_choice, validate_fraction, validate_integer
from spark_eval.engine.rescan import recount
from spark_eval.metrics import confusion, discrimination, threshold_selection
from spark_eval.metrics.band_cuts import find_depth_cuts
from spark_eval.metrics.gains import compute_gains

CURVE_POINTS = 2000
# A bin that a `top` count splits is refined if it holds more than this fraction of the weight down to it.
TOP_BIN_TOLERANCE = 0.01
_PAYOFF_KEYS = ("tp", "fp", "fn", "tn", "tp_amount", "fn_amount")


def validate_point_count(points: int) -> int:
    return validate_integer(points, "points", 10, limits.MAX_TABLE_ROWS)


def compute_curve_columns(evaluation: Evaluation, points: int) -> Columns:
    """Return the columns of `curve`, with `group` in place of the model and the segment."""
    points = validate_point_count(points)
    thresholds, has_amounts = evaluation.settings.thresholds, evaluation.has_amounts
    max_row_counts = np.minimum(evaluation.metrics["rows"] + 1, points)
    return evaluation.apply_kernel(
        lambda bins, _: confusion.compute_curve(bins, points, thresholds, has_amounts), max_row_counts
    )


@mask_when_unlabelled
def curve(evaluation: Evaluation, points: int = CURVE_POINTS) -> pd.DataFrame:
    """Compute the points of the ROC, precision-recall, lift and gains curves.

    Args:
        points: The maximum number of thresholds per model and segment, besides the `thresholds` passed to `evaluate`.
            They are densest at the top scores.

    Returns:
        One row per model, segment and `threshold`, best scores first, with the exact counts `tp`, `fp`, `fn` and `tn`
        at that threshold; the rates `tpr`, `fnr`, `fpr`, `tnr`, `accuracy`, `precision`, `npv`, `f1`, `mcc`,
        `tp_share`, `fp_share`, `depth`, `lift` and `youden_j`; and the error bounds of the counts.

    Example:
        >>> result.curve()["tpr"].tolist()
        [0.0, 0.5, 0.5, 1.0, 1.0]
    """
    return evaluation.to_frame(compute_curve_columns(evaluation, points))


@mask_when_unlabelled
def gains(
    evaluation: Evaluation, bands: int = 10, *, depths: Numbers | None = None, top: Numbers | None = None
) -> pd.DataFrame:
    """Compute the gains (lift) table, best scores first.

    Tied scores across a band's edge are split pro rata. So is a histogram bin, which `captured_error_bound` accounts
    for. If the bin at a `top` count holds over 1% as many rows, the input is scanned again to make the cut exact.

    Args:
        bands: The number of quantile bands of equal weight.
        depths: The fractions of the rows at which the bands end instead, such as `[0.001, 0.01, 0.05]`.
        top: The row counts at which the bands end instead, such as `[100, 1000]`. With weights or sampled negatives,
            they count the population's rows.

    Returns:
        One row per model, segment and `band`, with `depth`, `score_min`, `score_max`, `rows`, `positives`,
        `negatives`, `response_rate`, `lift`, `cumulative_lift`, `cumulative_precision`, `captured` and their error
        bounds. With `amount`, also `amount`, `cumulative_amount` and `amount_captured`.

    Example:
        >>> result.gains(4)["captured"].tolist()
        [0.5, 0.5, 1.0, 1.0]
        >>> result.gains(top=[1, 3])["captured"].tolist()
        [0.5, 1.0]
    """
    if top is None:
        return _compute_depth_gains(evaluation, make_equal_depths(bands) if depths is None else validate_depths(depths))
    top_counts = validate_number_list(top, "top")
    if depths is not None:
        raise SparkEvalError(f"top={top!r} and depths={depths!r} are mutually exclusive. Pass one of them.")
    if top_counts[0] <= 0:
        raise SparkEvalError(f"top: expected row counts > 0, got {top!r}. Pass counts such as [100, 1000].")
    return _compute_top_gains(evaluation, np.array(top_counts))


def _compute_depth_gains(evaluation: Evaluation, depths: Array) -> pd.DataFrame:
    has_amounts = evaluation.has_amounts
    refined = refine_bins_if_exact(
        evaluation, lambda bins: find_depth_cuts(bins, depths[depths < 1]).find_ambiguous_bins()
    )
    columns = refined.apply_kernel(lambda bins, _: compute_gains(bins, depths, has_amounts=has_amounts), len(depths))
    return refined.to_frame(columns)


def _compute_top_gains(evaluation: Evaluation, top_counts: Array) -> pd.DataFrame:
    has_amounts = evaluation.has_amounts
    bin_tolerance = TOP_BIN_TOLERANCE if evaluation.settings.tolerance else 0

    def compute_depths(bins: Bins) -> Array:
        return np.minimum(top_counts / bins.total_weight[:, None], 1)

    def find_ambiguous_bins(bins: Bins) -> Array:
        is_large = bins.pos + bins.neg > bin_tolerance * (bins.tp + bins.fp)
        return find_depth_cuts(bins, compute_depths(bins)).find_ambiguous_bins() & is_large

    def compute_bands(bins: Bins, _: pa.Table) -> Columns:
        bands = compute_gains(bins, compute_depths(bins), has_amounts=has_amounts)
        return {"top": np.tile(top_counts, len(bins))} | bands

    columns = refine_bins(evaluation, find_ambiguous_bins).apply_kernel(compute_bands, len(top_counts))
    return evaluation.to_frame(columns)


def format_out_of_range(model: str, min_score: float, max_score: float, thresholds: list[float]) -> str:
    threshold_list = ", ".join(f"{threshold:g}" for threshold in thresholds[:5])
    return f'{threshold_list} lies outside the scores of "{model}", {min_score:.6g} to {max_score:.6g}'


def warn_out_of_range(
    evaluation: Evaluation, frame: pd.DataFrame, thresholds: tuple[float, ...], only_model: str | None
) -> pd.DataFrame:
    """Warn of `thresholds` outside a model's score range, and return `frame` with the same text in `note`.

    Such a threshold is often meant for another model. If `only_model` is set, the other models are not checked.
    """
    notes = np.full(len(frame), None, dtype=object)
    ranges_by_model = find_thresholds_out_of_range(evaluation, thresholds)
    for model, (min_score, max_score, outside_thresholds) in ranges_by_model.items():
        if only_model not in (None, model):
            continue
        message = format_out_of_range(model, min_score, max_score, outside_thresholds)
        row_mask = frame["model"] == model
        if "requested_threshold" in frame:
            row_mask &= frame["requested_threshold"].isin(outside_thresholds)
        notes[row_mask] = message
        midpoint = (min_score + max_score) / 2
        emit_warning(f"{message}. Each model can have its own, as in {{{model!r}: {midpoint:.3g}}}.")
    return frame.assign(note=pd.Series(notes, dtype=object))


@mask_when_unlabelled
def at_threshold(evaluation: Evaluation, threshold: PerModel) -> pd.DataFrame:
    """Compute the confusion matrix and its rates at given thresholds, with exact counts.

    A threshold inside a histogram bin scans the input again, and raises if it has changed; `thresholds=` in `evaluate`
    avoids that. A stored or pooled result uses the nearest threshold that it has counts for.

    Args:
        threshold: One threshold, a list of them, or a dict of either by model.

    Returns:
        One row per model, segment and `requested_threshold`, with the `threshold` that was used, the other columns of
        `curve`, and `note`.

    Example:
        >>> result.at_threshold({"s": 0.5})[["tp", "fp"]].values.tolist()
        [[1.0, 1.0]]
    """
    if isinstance(threshold, Mapping):
        return compute_per_model(
            evaluation, threshold, lambda model: _compute_at_thresholds(evaluation, threshold[model], model)
        )
    return _compute_at_thresholds(evaluation, threshold, None)


def _compute_at_thresholds(evaluation: Evaluation, thresholds: Numbers, only_model: str | None) -> pd.DataFrame:
    sorted_thresholds = validate_number_list(thresholds, "thresholds")
    settings, has_amounts = evaluation.settings, evaluation.has_amounts

    def count_at_thresholds(bins: Bins, groups: pa.Table) -> Columns:
        return confusion.evaluate_thresholds(
            bins, np.array(sorted_thresholds), has_amounts, settings=settings, models=groups["model"].to_numpy()
        )

    recounted = split_at_thresholds(evaluation, sorted_thresholds)
    columns = recounted.apply_kernel(count_at_thresholds, len(sorted_thresholds))
    return warn_out_of_range(evaluation, evaluation.to_frame(columns), sorted_thresholds, only_model)


@mask_when_unlabelled
def best_threshold(
    evaluation: Evaluation,
    method: str = "youden",
    *,
    beta: float = 1.0,
    payoff: dict[str, float] | None = None,
    prior: float | None = None,
    per_segment: bool = True,
) -> pd.DataFrame:
    """Find the threshold that maximizes an objective.

    Args:
        method: The objective: `"youden"` (TPR − FPR), `"f_beta"` or `"profit"`.
        beta: For `"f_beta"`, the weight of recall relative to precision.
        payoff: For `"profit"`, what each of `tp`, `fp`, `fn` and `tn` earns; a cost is negative. With `amount`,
            `tp_amount` and `fn_amount` are what each unit of a caught or a missed amount earns.
        prior: For `"profit"`, the fraction of positives to assume instead of the observed one.
        per_segment: If True, each segment gets its own threshold. If False, all are evaluated at the total's.

    Returns:
        One row per model and segment, with the columns of `curve`, `tie_fraction`, `note` and, by method, `f_beta` or
        `profit` and `profit_per_row`. `objective_error_bound` is in the objective's unit: for profit, that of `profit`.

    Example:
        >>> result.best_threshold("f_beta")["threshold"].tolist()
        [0.375]
    """
    method = validate_choice(method, "method", ("youden", "f_beta", "profit"))
    optimize = partial(choose_points, evaluation, per_segment=_validate_per_segment(per_segment))
    if method == "profit":
        validated_payoff = _validate_payoff(evaluation, payoff, prior)
        points = optimize(threshold_selection.make_profit_objective(validated_payoff))
        return evaluation.to_frame(threshold_selection.add_profit_columns(points, validated_payoff))
    if payoff is not None or prior is not None:
        raise SparkEvalError(
            f'payoff and prior require method="profit", got method="{method}". Remove them or change the method.'
        )
    if method == "youden":
        return evaluation.to_frame(optimize(threshold_selection.make_youden_objective()))
    if not 0 < validate_number_list(beta, "beta")[0] < np.inf:
        raise SparkEvalError(f"beta: expected a finite number > 0, got {beta!r}. Pass beta=1 for F1.")
    points = optimize(threshold_selection.make_f_beta_objective(beta))
    f_beta = confusion.compute_f_beta(points["tp"], points["fp"], points["tp"] + points["fn"], beta)
    return evaluation.to_frame(points | {"f_beta": f_beta})


@mask_when_unlabelled
def operating_point(
    evaluation: Evaluation,
    *,
    precision: float | None = None,
    recall: float | None = None,
    fpr: float | None = None,
    depth: float | None = None,
    top: float | None = None,
    per_segment: bool = False,
) -> pd.DataFrame:
    """Find the threshold that meets one constraint.

    A deployed model has one threshold, so it is chosen on the total, and each segment is evaluated at it. That may
    scan the input again. A large tie across `fpr`, `depth` or `top` is split pro rata.

    Args:
        precision: The minimum precision.
        recall: The minimum recall.
        fpr: The maximum false positive rate.
        depth: The maximum fraction of rows to flag.
        top: The maximum number of rows to flag.
        per_segment: If True, each segment meets the constraint with a threshold of its own.

    Returns:
        One row per model and segment, with the columns of `curve`, `objective_error_bound`, `note` and `tie_fraction`,
        the fraction of the rows with a score of exactly `threshold` that are flagged.

    Example:
        >>> result.operating_point(recall=1)["threshold"].tolist()
        [0.375]
    """
    fractions = {"precision": precision, "recall": recall, "fpr": fpr, "depth": depth}
    constraints = {
        name: validate_fraction(value, name, inclusive=True) for name, value in fractions.items() if value is not None
    }
    if top is not None:
        constraints["top"] = validate_number_list(top, "top")[0]
    if len(constraints) != 1:
        raise SparkEvalError(
            "operating_point: expected exactly one of precision, recall, fpr, depth and top, got "
            f"{', '.join(constraints) or 'none'}. Pass one, such as recall=0.8."
        )
    ((constraint_name, limit),) = constraints.items()
    if limit < 0:
        raise SparkEvalError(f"top: expected a row count >= 0, got {top!r}. Pass a count such as 1000.")
    objective = threshold_selection.make_constrained_objective(constraint_name, limit)
    points = choose_points(evaluation, objective, per_segment=_validate_per_segment(per_segment))
    return evaluation.to_frame(points)


def _validate_per_segment(per_segment: object) -> bool:
    if not isinstance(per_segment, bool | np.bool_):
        raise SparkEvalError(f"per_segment: expected True or False, got {per_segment!r}. Pass a boolean.")
    return bool(per_segment)


@mask_when_unlabelled
def profit_curve(
    evaluation: Evaluation, payoff: dict[str, float], *, prior: float | None = None, points: int = CURVE_POINTS
) -> pd.DataFrame:
    """Compute the profit at each threshold of `curve`.

    Args:
        payoff: What each of `tp`, `fp`, `fn`, `tn`, `tp_amount` and `fn_amount` earns, as in `best_threshold`.
        prior: The fraction of positives to assume instead of the observed one.
        points: The maximum number of thresholds per model and segment.

    Returns:
        The table of `curve`, with `profit` and `profit_per_row`.

    Example:
        >>> result.profit_curve({"tp": 10, "fp": -1})["profit"].tolist()
        [0.0, 10.0, 9.0, 19.0, 18.0]
    """
    columns = compute_curve_columns(evaluation, points)
    validated_payoff = _validate_payoff(evaluation, payoff, prior)
    return evaluation.to_frame(threshold_selection.add_profit_columns(columns, validated_payoff))


@mask_when_unlabelled
def partial_auc(evaluation: Evaluation, max_fpr: float) -> pd.DataFrame:
    """Compute the area under the ROC curve up to a false positive rate.

    Args:
        max_fpr: The upper limit of the false positive rate, in (0, 1].

    Returns:
        One row per model and segment, with `max_fpr`, `partial_auc`, `standardized_partial_auc` (McClish's
        correction) and their error bounds.

    Example:
        >>> result.partial_auc(0.5)["partial_auc"].tolist()
        [0.25]
    """
    fpr_limit = 1.0 if max_fpr == 1 else validate_fraction(max_fpr, "max_fpr")
    columns = evaluation.apply_kernel(lambda bins, _: discrimination.compute_partial_auc(bins, fpr_limit))
    aggregation = evaluation.aggregation
    is_approximate = np.any(columns["partial_auc_error_bound"] > 0)
    if evaluation.settings.tolerance or aggregation is None or not is_approximate:
        return evaluation.to_frame(columns)

    # With tolerance=0, sum the exact areas of the sorted slices of a second scan.
    def compute_areas(keys: pa.Table, bins: Bins) -> list[tuple[pa.Table, Array]]:
        return [(keys, discrimination.compute_partial_auc(bins, fpr_limit)["partial_auc"])]

    slice_keys, slice_areas = zip(*recount.map_exact_slices(aggregation, compute_areas), strict=True)
    group_indices = find_rows(pa.concat_tables(slice_keys), aggregation.aggregates.keys)
    areas = np.bincount(group_indices, np.concatenate(slice_areas))[columns["group"]]
    exact_columns = discrimination.build_partial_auc_table(areas, 0 * areas, fpr_limit)
    return evaluation.to_frame(exact_columns | {"group": columns["group"]})


def _validate_payoff(
    evaluation: Evaluation, payoff: dict[str, float] | None, prior: float | None
) -> threshold_selection.Payoff:
    if not payoff or not isinstance(payoff, dict):
        raise SparkEvalError(
            f'payoff: expected a dict of what each outcome earns, got {payoff!r}. Pass payoff={{"tp": 100, "fp": -5}}, '
            "for example."
        )
    payoffs = {}
    for outcome, value in payoff.items():
        payoffs[validate_choice(outcome, "payoff key", _PAYOFF_KEYS)] = validate_number_list(value, "payoffs")[0]
    if not evaluation.has_amounts and {"tp_amount", "fn_amount"} & payoffs.keys():
        raise SparkEvalError(
            "payoff: tp_amount and fn_amount need amounts, and this result has none. Evaluate with amount= (--amount)."
        )
    return threshold_selection.Payoff(**payoffs, prior=None if prior is None else validate_fraction(prior, "prior"))
