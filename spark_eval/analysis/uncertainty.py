"""The bootstrap, and the test against a stated AUC."""

from dataclasses import replace

import numpy as np
import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.row_access import refine_bins_if_exact
from spark_eval.analysis.table_arguments import Numbers, mask_when_unlabelled, resolve_level, validate_depths
from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns, compute_offsets
from spark_eval.core.bins import Bins, Resolution
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.validation import validate_fraction, validate_integer
from spark_eval.engine.rescan import cluster_moments
from spark_eval.engine.rescan.scan import GroupEdges
from spark_eval.metrics import bootstrap as resampling
from spark_eval.metrics.band_cuts import find_depth_cuts
from spark_eval.metrics.inference import run_reference_test

CLUSTER_BOOTSTRAP_RESOLUTION = Resolution(max_class_fraction=1 / 300, tail_step=0.1)


@mask_when_unlabelled
def test_auc(evaluation: Evaluation, reference: float) -> pd.DataFrame:
    """Run a z-test of the AUC against a stated value.

    Args:
        reference: The stated AUC, such as that of the development sample.

    Returns:
        One row per model and segment, with `auc`, `reference_auc`, `auc_difference`, `se`, `z`, the two-sided
        `p_value`, the one-sided `p_value_worse` and `p_value_error_bound`.

    Example:
        >>> result.test_auc(0.75)["p_value"].tolist()
        [1.0]
    """
    test_columns = run_reference_test(evaluation.metrics, validate_fraction(reference, "reference", inclusive=True))
    return evaluation.to_frame({"group": np.arange(evaluation.groups.num_rows), **test_columns})


@mask_when_unlabelled
def bootstrap(
    evaluation: Evaluation,
    replicates: int = 1000,
    *,
    seed: int = 0,
    level: float | None = None,
    depths: Numbers = (0.01, 0.05, 0.1),
    fprs: Numbers | None = None,
) -> pd.DataFrame:
    """Compute bootstrap percentile intervals for KS, average precision, cumulative lift and the ROC curve.

    The histogram's counts are resampled, stratified by class. With `cluster`, whole clusters are resampled, which scans
    the input again.

    Args:
        replicates: The number of bootstrap samples.
        seed: The seed of the random number generator.
        level: The confidence level. Defaults to the evaluation's.
        depths: The fractions of the rows at which to report the cumulative lift.
        fprs: The false positive rates at which to report the TPR. Defaults to 0.001, 0.01 and the multiples of 0.05.

    Returns:
        One row per model, segment, `metric` (`ks`, `average_precision`, `lift` or `tpr`) and depth or FPR (`at`), with
        `value`, `se`, `ci_low`, `ci_high`, `value_error_bound` and `note`.

    Example:
        >>> result.bootstrap(100, depths=0.5, fprs=0.5)["value"].round(2).tolist()
        [0.5, 0.83, 1.0, 1.0]
    """
    replicates = validate_integer(replicates, "replicates", 2, limits.MAX_REPLICATES)
    seed = validate_integer(seed, "seed", 0, 2**63 - 1)
    confidence_level = resolve_level(evaluation, level)
    lift_depths = validate_depths(depths)
    fpr_values = validate_depths((0.001, 0.01, *np.arange(1, 20) / 20) if fprs is None else fprs, "fprs")

    def find_ambiguous_bins(bins: Bins) -> Array:
        is_at_fpr = np.isin(np.arange(len(bins.lo)), resampling.find_fpr_bins(bins, fpr_values))
        return is_at_fpr | find_depth_cuts(bins, lift_depths).find_ambiguous_bins()

    evaluation = refine_bins_if_exact(evaluation, find_ambiguous_bins)
    load_cluster_weights = _make_cluster_weights_loader(evaluation) if evaluation.settings.cluster else None
    rows_per_group = len(lift_depths) + len(fpr_values) + 2
    columns = evaluation.apply_kernel(
        lambda bins, _: resampling.compute_bootstrap_intervals(
            bins, replicates, seed, confidence_level, lift_depths, fpr_values, load_cluster_weights
        ),
        rows_per_group,
    )
    return evaluation.to_frame(_align_with_metrics(columns, evaluation.metrics))


def _align_with_metrics(columns: Columns, metrics: Columns) -> Columns:
    """Center the intervals of KS and average precision on `metrics`, which are more precise than the retained bins."""
    for name in ("ks", "average_precision"):
        row_indices = np.flatnonzero(columns["metric"] == name)
        shift = metrics[name][columns["group"][row_indices]] - columns["value"][row_indices]
        for column in ("value", "ci_low", "ci_high"):
            columns[column][row_indices] = np.clip(columns[column][row_indices] + shift, 0, 1)
        columns["value_error_bound"][row_indices] = metrics[f"{name}_error_bound"][columns["group"][row_indices]]
    return columns


def _make_cluster_weights_loader(evaluation: Evaluation) -> resampling.ClusterWeightsLoader:
    """Scan the input for the weight of each class in each cluster hash bucket and coarse bin."""
    if evaluation.aggregation is None or evaluation.bins is None:
        raise SparkEvalError(
            "bootstrap with cluster needs the rows, which a stored or pooled result does not have. Request it in the "
            "job that evaluates them."
        )
    bins = evaluation.bins.compact_bins(CLUSTER_BOOTSTRAP_RESOLUTION)
    sum_count = min(len(bins.lo) * cluster_moments.CLUSTER_HASH_BUCKETS, int(bins.rows.sum()))
    if evaluation.histograms.map_remote_bins is not None:
        sum_count += limits.MAX_REFINED_ROWS  # bins that do not fit on the driver always exceed the limit
    limits.check_limit(sum_count, limits.MAX_REFINED_ROWS, "sums to resample clusters from", "Use fewer segments.")

    # The lower edge of each bin but a group's last, in ascending order within the group.
    inner_bin_indices = np.setdiff1d(np.arange(len(bins.lo)), bins.starts[1:] - 1)
    ascending_order = np.lexsort((-inner_bin_indices, bins.group_indices[inner_bin_indices]))
    edges = GroupEdges(compute_offsets(np.diff(bins.starts) - 1), bins.lo[inner_bin_indices[ascending_order]])
    bucket_weights = cluster_moments.sum_hash_bucket_weights(
        evaluation.aggregation, evaluation.in_memory_group_indices, edges
    )

    def load_cluster_weights(group_index: int) -> tuple[Bins, Array]:
        """Return the group's bins, and its weights in the shape (class, hash bucket, bin)."""
        start, end = bins.starts[group_index : group_index + 2]
        row_slice = slice(*np.searchsorted(bucket_weights["band"], [start, end]))
        bucket_ids, bucket_indices = np.unique(bucket_weights["hash_bucket"][row_slice], return_inverse=True)
        bin_indices = end - 1 - bucket_weights["band"][row_slice]
        weights = np.zeros((2, len(bucket_ids), end - start))
        class_indices = bucket_weights["positive"][row_slice]
        weights[class_indices, bucket_indices, bin_indices] = bucket_weights["weight"][row_slice]
        group_bins = bins.take_groups(np.array([group_index]))
        return replace(group_bins, pos_squares=0 * group_bins.pos), weights

    return load_cluster_weights
