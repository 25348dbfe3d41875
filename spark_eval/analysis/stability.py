"""The population stability index (PSI) between two evaluations. It compares scores, so unlabelled rows count too."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.row_access import refine_bins_if_exact, split_at_thresholds
from spark_eval.analysis.table_arguments import Numbers, PerModel, compute_per_model, validate_number_list
from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns, compute_ratio, take_rows
from spark_eval.core.bins import Bins
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import find_rows
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS
from spark_eval.core.thresholds import round_thresholds
from spark_eval.core.validation import to_tuple, validate_integer
from spark_eval.metrics import stability
from spark_eval.metrics.band_cuts import find_depth_cuts
from spark_eval.metrics.binary_metrics import MISSING_SCORE_WEIGHT, format_notes
from spark_eval.metrics.discretization import compute_reference_edges


def _with_unlabelled_scores(evaluation: Evaluation) -> Evaluation:
    evaluate_all_scores = evaluation.histograms.all_scores
    if evaluate_all_scores is None:
        return evaluation
    with_unlabelled = evaluate_all_scores()
    return replace(with_unlabelled, settings=replace(with_unlabelled.settings, tolerance=evaluation.settings.tolerance))


def _add_missing_band(band_columns: Columns, evaluation: Evaluation) -> Columns:
    """Add a band for the rows with no score."""
    group_metrics = take_rows(evaluation.metrics, band_columns["group"])
    row_counts = group_metrics["rows"] + group_metrics["rows_missing_score"]
    # Format 1 did not store the scores of unlabelled rows, so their fraction widens the error bound.
    unlabelled_counts = group_metrics["rows_missing_label"] + group_metrics["rows_other_label"]
    return stability.add_missing_band(
        band_columns,
        row_counts,
        group_metrics[MISSING_SCORE_WEIGHT],
        compute_ratio(unlabelled_counts, row_counts + unlabelled_counts),
    )


def _align_reference_names(reference: Evaluation, current: Evaluation) -> pa.Table:
    """Return the model and the segment of each reference group. Single models may be named differently."""
    group_names = reference.groups.select(GROUP_NAME_COLUMNS)
    reference_models, current_models = reference.settings.models, current.settings.models
    if len(reference_models) == len(current_models) == 1:
        group_names = group_names.set_column(0, "model", pa.array(current_models * group_names.num_rows))
        reference_models = current_models
    reference_signs = dict(zip(reference_models, reference.settings.signs, strict=True))
    current_signs = dict(zip(current_models, current.settings.signs, strict=True))
    common_models = reference_signs.keys() & current_signs.keys()
    if not common_models or any(reference_signs[model] != current_signs[model] for model in common_models):
        raise SparkEvalError(
            "reference: PSI needs a score column that both results have, with the same lower_is_positive, got "
            f"{list(reference.settings.models)} and {list(current_models)}. Evaluate both with the same score options."
        )
    return group_names


def _compute_psi_terms(evaluation: Evaluation, reference: Evaluation, bands: int, edges: Numbers | None) -> Columns:
    """Return the PSI term of each band, for every group of `evaluation` that `reference` has too.

    The bands are fixed by `edges`, or else are `bands` quantile bins of the reference.
    """
    fixed_edges = np.array(validate_number_list(edges, "edges") if to_tuple(edges) else ())
    has_fixed_edges = len(fixed_edges) > 0
    band_count = len(fixed_edges) + 1 if has_fixed_edges else validate_integer(bands, "bands", 2, limits.MAX_BANDS)
    current, reference = _with_unlabelled_scores(evaluation), _with_unlabelled_scores(reference)
    aligned_names = _align_reference_names(reference, current)
    if has_fixed_edges:
        reference = split_at_thresholds(reference, tuple(fixed_edges))
        current = split_at_thresholds(current, tuple(fixed_edges))
    else:
        depths = np.arange(1, band_count) / band_count
        reference = refine_bins_if_exact(reference, lambda bins: find_depth_cuts(bins, depths).find_ambiguous_bins())

    reference_settings, current_settings = reference.settings, current.settings  # kernels must not capture evaluations

    def compute_reference_bands(bins: Bins, groups: pa.Table) -> Columns:
        if has_fixed_edges:
            nominal_edges = np.where(bins.sign[:, None] < 0, fixed_edges, fixed_edges[::-1])
            thresholds = round_thresholds(reference_settings, groups["model"].to_numpy(), nominal_edges)
        else:
            thresholds, nominal_edges = compute_reference_edges(bins, band_count)
        return stability.sum_band_weights(bins, thresholds) | {"nominal_edges": nominal_edges}

    reference_bands = _add_missing_band(reference.apply_kernel(compute_reference_bands, band_count), reference)
    reference_names = aligned_names.take(reference_bands["group"])
    reference_edges = reference_bands["nominal_edges" if has_fixed_edges else "edges"]

    def compute_current_bands(bins: Bins, groups: pa.Table) -> Columns:
        reference_indices = find_rows(groups, reference_names)
        thresholds = reference_edges[reference_indices]
        if has_fixed_edges:
            thresholds = round_thresholds(current_settings, groups["model"].to_numpy(), thresholds)
        return stability.sum_band_weights(bins, thresholds) | {"match": reference_indices}

    def find_split_bins(bins: Bins) -> Array:
        group_edges = reference_edges[find_rows(current.groups.take(current.in_memory_group_indices), reference_names)]
        return np.isin(np.arange(len(bins.lo)), bins.search_thresholds(group_edges)[bins.is_split_by(group_edges)])

    refined = refine_bins_if_exact(current, find_split_bins)
    current_bands = _add_missing_band(refined.apply_kernel(compute_current_bands, band_count), current)
    # `current` can have more groups than `evaluation`: those in which no row has a label.
    current_groups = current.groups.take(current_bands["group"])
    current_bands["group"] = find_rows(current_groups, evaluation.groups.select(GROUP_NAME_COLUMNS))
    current_bands = take_rows(current_bands, (current_bands["match"] >= 0) & (current_bands["group"] >= 0))
    matching_bands = take_rows(reference_bands, current_bands["match"])
    return stability.compute_psi_bands(matching_bands, current_bands, keep_empty=has_fixed_edges)


def compute_psi_bands(
    current: Evaluation, reference: Evaluation, bands: int = 10, edges: PerModel | None = None
) -> pd.DataFrame:
    """Return the table of `Result.psi_bands`."""
    if isinstance(edges, Mapping):
        return compute_per_model(
            current, edges, lambda model: compute_psi_bands(current, reference, bands, edges[model])
        )
    return current.to_frame(_compute_psi_terms(current, reference, bands, edges))


def compute_psi(
    current: Evaluation, reference: Evaluation, bands: int = 10, edges: PerModel | None = None
) -> pd.DataFrame:
    """Return the table of `Result.psi`."""
    if isinstance(edges, Mapping):
        return compute_per_model(current, edges, lambda model: compute_psi(current, reference, bands, edges[model]))
    terms, group_count = _compute_psi_terms(current, reference, bands, edges), current.groups.num_rows
    totals = {
        name: np.bincount(terms["group"], terms[name], group_count) for name in ("psi", "psi_error_bound", "smoothed")
    }
    has_terms = np.bincount(terms["group"], minlength=group_count) > 0
    lacks_scores = any(
        evaluation.histograms.all_scores is None
        and (evaluation.metrics["rows_missing_label"] + evaluation.metrics["rows_other_label"]).any()
        for evaluation in (current, reference)
    )
    reasons = {
        "no rows on one side": ~has_terms,
        f"an empty band counts {stability.EMPTY_BAND_ROWS} rows": totals["smoothed"] > 0,
        "a stored run lacks the scores of its rows with no label, which widens the bound": has_terms & lacks_scores,
    }
    psi_columns = {name: np.where(has_terms, totals[name], np.nan) for name in ("psi", "psi_error_bound")}
    return current.to_frame(
        {
            "group": np.arange(group_count),
            **psi_columns,
            "smoothed_bands": totals["smoothed"].astype(np.int64),
            "note": format_notes(reasons),
        }
    )
