"""Computing the tables of a multiclass evaluation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from spark_eval.analysis.additive import select_cells, sum_terms
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.table_arguments import resolve_level
from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns, compute_ratio, take_rows
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.options import validate_k_values
from spark_eval.core.settings import NEGATIVE_CLASS_COLUMN
from spark_eval.core.validation import validate_choice, validate_integer
from spark_eval.engine.prepare.class_pairs import get_class_indices
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS, format_notes
from spark_eval.metrics.calibration import compute_calibration_errors
from spark_eval.tasks.multiclass.accumulation import CONFIDENCE_BANDS, CONFUSION, TRUE_CLASS_RANK
from spark_eval.tasks.multiclass.class_evaluation import map_binary_groups
from spark_eval.tasks.multiclass.class_metrics import (
    BOUND_COLUMNS,
    METRICS,
    compute_class_rates,
    compute_confusion_metrics,
    compute_weighted_average,
)
from spark_eval.tasks.multiclass.settings import MulticlassSettings
from spark_eval.tasks.multiclass.top_label_calibration import compute_reliability

COLUMNS = ("rows", "rows_missing", *METRICS, *BOUND_COLUMNS, *EXCLUDED_COUNT_COLUMNS, "note")
_PER_CLASS_METRICS = (
    "auc",
    "auc_ci_low",
    "auc_ci_high",
    "average_precision",
    "auc_error_bound",
    "average_precision_error_bound",
)


def _get_settings(evaluation: Evaluation) -> MulticlassSettings:
    return MulticlassSettings.require_instance(evaluation.settings)


def _get_class_labels(evaluation: Evaluation) -> Array:
    """Return the classes as tables show them: as integers if all are, and otherwise as text."""
    settings = _get_settings(evaluation)
    if all(type(label) is int for label in settings.classes):
        return np.array(settings.classes)
    return np.array(settings.class_names, object)


def _get_confusion_cells(evaluation: Evaluation) -> Columns:
    """Return the non-empty cells, sorted by `group` and the class indices `actual` and `predicted`."""
    cells = select_cells(evaluation, CONFUSION)
    columns = {name: cells[name].to_numpy() for name in ("group", "rows", "weight")}
    columns["actual"] = get_class_indices(cells["of"], evaluation.settings)
    columns["predicted"] = get_class_indices(cells["to"], evaluation.settings)
    return take_rows(columns, np.lexsort((columns["predicted"], columns["actual"], columns["group"])))


def _sum_by_class(evaluation: Evaluation) -> Columns:
    """Return the `rows`, and the `correct`, `actual` and `predicted` weights, each of shape (groups, classes)."""
    cells = _get_confusion_cells(evaluation)
    group_count, class_count = evaluation.groups.num_rows, len(evaluation.settings.class_names)

    def sum_cells(class_column: str, values: Array) -> Array:
        flat_indices = cells["group"] * class_count + cells[class_column]
        return np.bincount(flat_indices, values, group_count * class_count).reshape(group_count, class_count)

    return {
        "rows": sum_cells("actual", cells["rows"]),
        "correct": sum_cells("actual", cells["weight"] * (cells["actual"] == cells["predicted"])),
        "actual": sum_cells("actual", cells["weight"]),
        "predicted": sum_cells("predicted", cells["weight"]),
    }


def _has_class_pairs(evaluation: Evaluation) -> bool:
    return evaluation.by_class is not None and NEGATIVE_CLASS_COLUMN in evaluation.by_class.settings.segment_columns


def _collect_binary_metrics(evaluation: Evaluation, names: Sequence[str]) -> tuple[Columns, Columns, Columns]:
    """Return the metrics `names` of the binarized groups: the micro average, one-vs-rest and one-vs-one.

    Their shapes are (groups,), (groups, classes) and (groups, classes, classes), or (groups, 0, 0) without pairs.
    """
    class_count, by_class = len(evaluation.settings.class_names), evaluation.by_class
    shapes = [(), (class_count,), (class_count, class_count) if _has_class_pairs(evaluation) else (0, 0)]
    tables = [{name: np.full((evaluation.groups.num_rows, *shape), np.nan) for name in names} for shape in shapes]
    if by_class is not None:
        axis_indices = map_binary_groups(evaluation)
        class_key_counts = (axis_indices[1] >= 0).astype(int) + (axis_indices[2] >= 0)
        for class_key_count, table in enumerate(tables):
            group_indices = np.flatnonzero(class_key_counts == class_key_count)
            target_indices = tuple(indices[group_indices] for indices in axis_indices[: class_key_count + 1])
            for name in names:
                table[name][target_indices] = by_class.metrics[name][group_indices]
    return tables[0], tables[1], tables[2]


def _compute_average_aucs(evaluation: Evaluation, actual: Array) -> Columns:
    """Average the classes' AUCs. The error bound of an average is the same average of the classes' bounds."""
    averages, group_count = Columns(), len(actual)
    micro, by_class, pairs = _collect_binary_metrics(evaluation, _PER_CLASS_METRICS)
    pair_weights = (actual[:, :, None] + actual[:, None, :]) if pairs["auc"].size else pairs["auc"]
    for suffix in ("", "_error_bound"):
        class_aucs, class_precisions = by_class[f"auc{suffix}"], by_class[f"average_precision{suffix}"]
        pair_aucs = pairs[f"auc{suffix}"].reshape(group_count, -1)
        averages |= {
            f"auc_ovr_macro{suffix}": compute_weighted_average(class_aucs, actual > 0),
            f"auc_ovr_weighted{suffix}": compute_weighted_average(class_aucs, actual),
            f"auc_ovr_micro{suffix}": micro[f"auc{suffix}"],
            f"average_precision_macro{suffix}": compute_weighted_average(class_precisions, actual > 0),
            f"auc_ovo_macro{suffix}": compute_weighted_average(pair_aucs, np.ones((group_count, 1))),
            f"auc_ovo_weighted{suffix}": compute_weighted_average(pair_aucs, pair_weights.reshape(group_count, -1)),
        }
    return averages


def has_probabilities(evaluation: Evaluation) -> Array:
    """Return whether each group has scores, and those of every row are probabilities that sum to 1."""
    return (sum_terms(evaluation, figure="brier", at=1)["rows"] == 0) & _get_settings(evaluation).has_scores


def compute_metrics(evaluation: Evaluation) -> Columns:
    """Return `group` and `COLUMNS`, with a row per group."""
    settings, sums = _get_settings(evaluation), _sum_by_class(evaluation)
    columns = compute_confusion_metrics(sums["correct"], sums["actual"], sums["predicted"])
    columns |= _compute_average_aucs(evaluation, sums["actual"])
    has_rows, are_probabilities = evaluation.metrics["rows"] > 0, has_probabilities(evaluation)
    for name, scale in (("log_loss", 1), ("brier", 0.5 if len(settings.classes) == 2 else 1)):
        loss_terms = sum_terms(evaluation, figure=name)
        mean_loss = scale * compute_ratio(loss_terms["total"], loss_terms["weight"])
        columns[name] = np.where(are_probabilities, mean_loss, np.nan)
    columns["ece"] = np.full(len(has_rows), np.nan)
    if len(group_indices := np.flatnonzero(has_rows & are_probabilities)):
        quantile_bands = compute_reliability(evaluation, has_rows & are_probabilities, 10, 0.95, is_quantile=True)
        columns["ece"][group_indices] = compute_calibration_errors(quantile_bands, len(group_indices))["ece"]

    has_other_scores = ~are_probabilities & settings.has_scores
    lacks_pairs = settings.aucs == "all" and not _has_class_pairs(evaluation)
    pair_limits = f"{limits.MAX_PAIRED_CLASSES} classes, or {limits.MAX_CLASS_PAIRS:,} pairs in all segments"
    reasons = {
        "no usable rows": ~has_rows,
        "classes with no rows are left out of the averages": has_rows & (sums["rows"] == 0).any(axis=1),
        "only predicted classes, so no AUC or loss": has_rows & (not settings.has_scores),
        "no log loss or Brier: the scores are not probabilities that add up to 1": has_rows & has_other_scores,
        f"no one-vs-one AUC past {pair_limits}": has_rows & lacks_pairs,
    }
    columns |= evaluation.metrics | {"note": format_notes(reasons)}
    return {"group": np.arange(len(has_rows))} | {name: columns[name] for name in COLUMNS}


def compute_class_columns(evaluation: Evaluation) -> Columns:
    """Return the columns of `per_class`, with a row per group and class."""
    sums = _sum_by_class(evaluation)
    table = {
        "group": np.arange(evaluation.groups.num_rows)[:, None],
        "class": _get_class_labels(evaluation),
        "rows": np.rint(sums["rows"]).astype(np.int64),
        "positives": sums["actual"],
        "flagged": sums["predicted"],
        "tp": sums["correct"],
        **compute_class_rates(sums["correct"], sums["actual"], sums["predicted"]),
        **_collect_binary_metrics(evaluation, _PER_CLASS_METRICS)[1],
    }
    columns = {name: np.broadcast_to(values, sums["rows"].shape).ravel() for name, values in table.items()}
    reasons = {"no rows": columns["rows"] == 0, "never predicted": columns["flagged"] == 0}
    return columns | {"note": format_notes(reasons)}


def per_class(evaluation: Evaluation) -> pd.DataFrame:
    """Return `MulticlassResult.per_class`."""
    return evaluation.to_frame(compute_class_columns(evaluation))


def confusion(evaluation: Evaluation) -> pd.DataFrame:
    """Return the confusion matrix in long form.

    Returns:
        A row per model, segment and pair of `actual` and `predicted` class that occurs, with `rows`, `weight`, and
        `share`: the fraction of the actual class's weight.

    Example:
        >>> multi.confusion()[["actual", "predicted", "rows"]].values.tolist()
        [['a', 'a', 1], ['b', 'a', 1], ['b', 'b', 1], ['c', 'c', 1]]
    """
    cells, labels = _get_confusion_cells(evaluation), _get_class_labels(evaluation)
    actual_weights = _sum_by_class(evaluation)["actual"][cells["group"], cells["actual"]]
    return evaluation.to_frame(
        {
            "group": cells["group"],
            "actual": labels[cells["actual"]],
            "predicted": labels[cells["predicted"]],
            "rows": np.rint(cells["rows"]).astype(np.int64),
            "weight": cells["weight"],
            "share": cells["weight"] / actual_weights,
        }
    )


def select_confusion_cells(evaluation: Evaluation, model: str, segment: str) -> Columns:
    """Return one group's non-empty confusion cells, with `actual` and `predicted` as class indices."""
    cells = _get_confusion_cells(evaluation)
    return take_rows(cells, cells["group"] == evaluation.get_group_index(model, segment))


def build_confusion_matrix(evaluation: Evaluation, model: str | None, segment: str) -> pd.DataFrame:
    """Return `MulticlassResult.confusion_matrix`."""
    settings, labels = evaluation.settings, _get_class_labels(evaluation)
    if model is None and len(settings.models) > 1:
        raise SparkEvalError(f'This result has several models. Pass one, as in model="{settings.models[0]}".')
    cells = select_confusion_cells(evaluation, model or settings.models[0], segment)
    matrix = np.zeros((len(labels), len(labels)), float if settings.is_weighted else np.int64)
    matrix[cells["actual"], cells["predicted"]] = cells["weight"]
    return pd.DataFrame(matrix, pd.Index(labels, name="actual"), pd.Index(labels, name="predicted"))


def one_vs_one(evaluation: Evaluation) -> pd.DataFrame:
    """Return the AUC of each class's score on the rows of that class and of one other class.

    Returns:
        A row per model, segment and ordered pair of classes that both occur: `class`, `against`, `auc` and
        `auc_error_bound`.

    Example:
        >>> multi.one_vs_one()["auc"].tolist()
        [1.0, 1.0, 1.0, 1.0, 1.0, 1.0]
    """
    if not _has_class_pairs(evaluation):
        raise SparkEvalError(
            f'This result has no pairs of classes. They need score=, aucs="all", at most {limits.MAX_PAIRED_CLASSES} '
            f"classes, and at most {limits.MAX_CLASS_PAIRS:,} pairs in all segments."
        )
    _, _, pairs = _collect_binary_metrics(evaluation, ("auc", "auc_error_bound"))
    is_defined = ~np.isnan(pairs["auc"])
    group_indices, class_indices, negative_class_indices = np.nonzero(is_defined)
    labels = _get_class_labels(evaluation)
    keys = {"group": group_indices, "class": labels[class_indices], "against": labels[negative_class_indices]}
    return evaluation.to_frame(keys | take_rows(pairs, is_defined))


def _require_scores(evaluation: Evaluation, table_title: str) -> None:
    if not _get_settings(evaluation).has_scores:
        raise SparkEvalError(
            f"{table_title} needs the scores, and this result has only predicted classes. Evaluate it with score=."
        )


def top_k(evaluation: Evaluation, k: int | Sequence[int] = (1, 2, 3)) -> pd.DataFrame:
    """Return the fraction of the rows whose true class is among their `k` highest scores.

    Args:
        k: one or several numbers of classes.

    Returns:
        A row per model, segment and `k`, with `top_k_accuracy`.

    Example:
        >>> multi.top_k([1, 2])["top_k_accuracy"].tolist()
        [0.75, 1.0]
    """
    _require_scores(evaluation, "Top-k accuracy")
    ks = validate_k_values(k, "k")
    cells, group_count = select_cells(evaluation, TRUE_CLASS_RANK), evaluation.groups.num_rows
    bin_count = len(ks) + 1  # the last bin has the ranks beyond every k
    flat_indices = cells["group"].to_numpy() * bin_count + np.searchsorted(ks, cells["at"].to_numpy())
    weights = np.bincount(flat_indices, cells["weight"].to_numpy(), group_count * bin_count)
    cumulative_weights = weights.reshape(group_count, -1).cumsum(axis=1)
    accuracy = compute_ratio(cumulative_weights[:, :-1], cumulative_weights[:, -1:])
    keys = {"group": np.repeat(np.arange(group_count), len(ks)), "k": np.tile(ks, group_count)}
    return evaluation.to_frame(keys | {"top_k_accuracy": accuracy.ravel()})


def calibration(
    evaluation: Evaluation, bands: int = 10, *, strategy: str = "equal_share", level: float | None = None
) -> pd.DataFrame:
    """Return the top-label calibration: the mean confidence in the predicted class, and how often that is correct.

    Args:
        bands: the number of confidence bands. With `"equal_width"`, it must divide 300.
        strategy: `"equal_share"` for quantile bins, or `"equal_width"`. Quantile edges are rounded to a fine grid, so
            ties can make the bins fewer than `bands`.
        level: the confidence level of the intervals; by default, the result's.

    Returns:
        A row per model, segment and `band`, with the columns of `result.calibration` except its bounds and Jeffreys
        test: `predicted` is the mean confidence, and `observed` the accuracy. The counts are exact.

    Example:
        >>> multi.calibration(2, strategy="equal_width")["observed"].tolist()
        [nan, 0.75]
    """
    _require_scores(evaluation, "Calibration")
    is_quantile = validate_choice(strategy, "strategy", ("equal_width", "equal_share")) == "equal_share"
    if CONFIDENCE_BANDS % validate_integer(bands, "bands", 1, CONFIDENCE_BANDS) and not is_quantile:
        raise SparkEvalError(
            f'With strategy="equal_width", bands must divide {CONFIDENCE_BANDS}, got {bands}. Use 10, 15, 20 or 50.'
        )
    is_included = has_probabilities(evaluation) & (evaluation.metrics["rows"] > 0)
    if not is_included.any():
        raise SparkEvalError(
            "Calibration needs probabilities, and these scores do not add up to 1. Normalize them, as with a softmax."
        )
    level = resolve_level(evaluation, level)
    table = compute_reliability(evaluation, is_included, bands, level, is_quantile=is_quantile)
    if is_quantile:
        has_rows = table["rows"] > 0
        table = take_rows(table | {"band": has_rows.reshape(-1, bands).cumsum(axis=1).ravel()}, has_rows)
    names = [name for name in table if "bound" not in name and "jeffreys" not in name]
    return evaluation.to_frame({name: table[name] for name in names})
