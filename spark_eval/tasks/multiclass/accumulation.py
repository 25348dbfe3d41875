"""The additive statistics of multiclass rows: confusion, rank of the true class, losses and confidence."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core.additive_statistics import merge_statistics
from spark_eval.core.arrays import Array
from spark_eval.core.thresholds import round_edges_down
from spark_eval.engine.cell_sums import SegmentedRows, merge_partition_cells
from spark_eval.engine.prepare.class_pairs import get_class_names
from spark_eval.engine.prepare.probe import SourceProbe
from spark_eval.engine.prepare.row_states import USABLE_STATE, RowState
from spark_eval.metrics.discretization import locate_confidence_tails
from spark_eval.metrics.losses import LOSSES
from spark_eval.tasks.multiclass.binarization import ModelOutput, OneVsRestNormalizer
from spark_eval.tasks.multiclass.settings import MulticlassSettings

CONFIDENCE_BANDS = 300  # a multiple of 10, 15, 20 and other common numbers of calibration bands
# The stored names of the statistics, in the column `figure`.
CONFUSION = "confusion"
TRUE_CLASS_RANK = "place"
_CONFIDENCE_NAMES = np.array(["wrong", "right"])
_TAIL_CONFIDENCE_NAMES = np.array(["tail_wrong", "tail_right"])


def compute_class_sums(probe: SourceProbe, normalizer: OneVsRestNormalizer) -> pa.Table:
    """Return the cells of every model and breakdown. This takes one scan, unless `probe` contains all rows."""
    max_scores = probe.source.tuning.chunk_rows

    def sum_partition(tables: Iterable[pa.Table]) -> Iterator[pa.Table | None]:
        batches = (batch for table in tables for batch in normalizer.slice_rows(table, max_scores))
        yield merge_statistics(cells for batch in batches for cells in _sum_batch(batch, normalizer))

    if probe.is_complete:
        return merge_partition_cells(sum_partition(probe.head), normalizer.settings)
    fields = list(normalizer.fields.values())
    return merge_partition_cells(probe.source.map_partitions(fields, sum_partition), normalizer.settings)


def _sum_batch(raw_rows: pa.Table, normalizer: OneVsRestNormalizer) -> Iterator[pa.Table]:
    settings = MulticlassSettings.require_instance(normalizer.settings)
    all_actual, state, shared_columns = normalizer.read_shared_columns(raw_rows)
    for model_index, rows in enumerate(SegmentedRows.iter_models(shared_columns, len(raw_rows), normalizer)):
        actual, output = all_actual, normalizer.read_model_output(raw_rows, model_index)
        assert output is not None
        model_state = np.maximum(state, output.is_missing * RowState.MISSING_SCORE.value)
        if model_state.any():
            excluded_indices = np.flatnonzero(model_state)
            yield rows.take_rows(excluded_indices).count_excluded(model_state[excluded_indices])
            usable_indices = np.flatnonzero(model_state == USABLE_STATE)
            rows, output = rows.take_rows(usable_indices), output.take_rows(usable_indices)
            actual = actual[usable_indices]
        if len(actual):
            yield from _sum_model_output(rows, actual, output, settings, settings.models[model_index])


def _sum_model_output(
    rows: SegmentedRows, actual: Array, output: ModelOutput, settings: MulticlassSettings, model: str
) -> Iterator[pa.Table]:
    """Yield the cells of one model's usable rows.

    Ties are broken as in scikit-learn: the first of the highest scores is the predicted class, and in the top k a later
    class ranks before an earlier one.
    """
    class_names = get_class_names(settings)
    class_count = len(class_names)
    scores, predicted = output.scores, output.predicted
    if scores is not None:
        class_indices = np.arange(class_count, dtype=np.int16)[:, None]
        row_indices = np.arange(len(actual))
        max_scores, true_scores = scores.max(axis=0), scores[actual, row_indices]
        if predicted is None:
            predicted = class_count - ((scores == max_scores) * (class_count - class_indices)).max(axis=0)
        outranks_true = (scores > true_scores) | ((scores == true_scores) & (class_indices > actual.astype(np.int16)))
        rank_indices = outranks_true.sum(axis=0, dtype=np.int16)
        yield rows.sum_cells(rank_indices, lambda cell_ids: {"figure": TRUE_CLASS_RANK, "at": cell_ids + 1})

        sum_tolerance = min(0.005 * class_count, 0.05) + 1e-9  # a text file may have rounded the probabilities
        with np.errstate(invalid="ignore", over="ignore"):
            sums_to_one = np.abs(scores.sum(axis=0) - 1) <= sum_tolerance
            is_non_probability = ~(sums_to_one & (max_scores <= 1) & (scores.min(axis=0) >= 0))
        for name, loss in _compute_losses(scores, true_scores, settings.log_loss_epsilon).items():
            yield _sum_loss(rows, name, loss, is_non_probability)
        confidence = np.where(is_non_probability, 0.0, scores[predicted, row_indices])
        yield from _sum_confidences(rows, confidence, predicted == actual, dict(settings.score_types).get(model))
    assert predicted is not None

    def build_confusion_keys(cell_ids: Array) -> dict[str, Any]:
        actual_indices, predicted_indices = np.divmod(cell_ids, class_count)
        return {"figure": CONFUSION, "of": class_names.take(actual_indices), "to": class_names.take(predicted_indices)}

    yield rows.sum_cells(actual.astype(np.intp) * class_count + predicted, build_confusion_keys)


def _compute_losses(scores: Array, true_scores: Array, epsilon: float) -> dict[str, Array]:
    """Return each row's log loss and Brier score. `epsilon` clips the true class's probability in the log loss."""
    with np.errstate(invalid="ignore", over="ignore"):
        other_class_squares = np.maximum(np.einsum("ij,ij->j", scores, scores) - true_scores * true_scores, 0)
        clipped_scores = np.clip(true_scores, epsilon, 1 - epsilon) if epsilon else true_scores
        return {
            "log_loss": LOSSES["log_loss"](clipped_scores, True),
            "brier": LOSSES["brier"](true_scores, True) + other_class_squares,
        }


def _sum_loss(rows: SegmentedRows, name: str, loss: Array, is_non_probability: Array) -> pa.Table:
    """Sum `loss` in the cell `at=0`. The cell `at=1` counts the rows whose scores are not probabilities."""
    return rows.sum_cells(
        is_non_probability.view(np.int8),
        lambda cell_ids: {"figure": name, "at": cell_ids},
        np.where(is_non_probability, 0.0, loss),
    )


def _sum_confidences(
    rows: SegmentedRows, confidence: Array, is_correct: Array, score_type: str | None
) -> Iterator[pa.Table]:
    """Yield the histograms of the confidence of correct and incorrect rows: uniform, and finer near 0 and 1."""
    band = np.minimum(np.rint(confidence * CONFIDENCE_BANDS), CONFIDENCE_BANDS - 1)
    band -= confidence < round_edges_down(band / CONFIDENCE_BANDS, score_type)  # immune to the product's rounding
    yield rows.sum_cells(
        2 * band.astype(np.intp) + is_correct,
        lambda cell_ids: {"figure": _CONFIDENCE_NAMES[cell_ids & 1], "at": cell_ids >> 1},
        confidence,
    )
    tail_indices, tail_bands = locate_confidence_tails(np.maximum(confidence, band / CONFIDENCE_BANDS))
    if len(tail_indices):
        yield rows.take_rows(tail_indices).sum_cells(
            2 * tail_bands + is_correct[tail_indices],
            lambda cell_ids: {"figure": _TAIL_CONFIDENCE_NAMES[cell_ids & 1], "at": cell_ids >> 1},
            confidence[tail_indices],
        )
