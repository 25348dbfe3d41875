"""Attribution of a change in AUC between two evaluations to the mix of segments and to their performance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spark_eval.analysis.coverage import Breakdown, require_same_runs
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core import limits
from spark_eval.core.arrays import Columns, take_rows
from spark_eval.core.column_lookup import is_quantile_bands
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.core.validation import validate_column_names
from spark_eval.metrics import auc_decomposition, inference
from spark_eval.metrics.unlabelled import NO_LABELS

_SEGMENT_METRICS = ("auc", "auc_error_bound", "effective_positives", "effective_negatives")
_OUTPUT_COLUMNS = (
    *("model", "segment", "breakdown", "share_before", "share_after", "auc_before", "auc_after"),
    *("mix", "performance", "p_value", "error_bound", "note"),
)
_MIN_CAUSE_FRACTION = 0.1  # of the total change, for a contribution to be named as a cause


@dataclass(frozen=True)
class _Comparison:
    """One model and breakdown in two evaluations. Each dict maps a segment's name to its index in `groups`."""

    old_model: str
    new_model: str
    breakdown: Breakdown
    old_segments: dict[str, int]
    new_segments: dict[str, int]


def explain_auc_change(after: Evaluation, before: Evaluation, by: str | Sequence[str] | None = None) -> pd.DataFrame:
    """Return the `explain` table: one block of rows per model and per breakdown that both evaluations have.

    A block is the total followed by its segments. A model's blocks are ordered by how much of the change they
    concentrate in few segments. A breakdown that cannot be compared has only its total, with the reason in `note`,
    and the error is raised if that is true of all of a model's breakdowns.
    """
    breakdowns, model_pairs = _list_breakdowns(after, before, by), _match_models(after, before)
    comparisons: list[_Comparison] = []
    failures: list[tuple[str, str, Breakdown, SparkEvalError]] = []
    for old_model, new_model in model_pairs:
        for breakdown in breakdowns:
            try:
                comparisons.append(_match_segments(after, before, old_model, new_model, breakdown))
            except SparkEvalError as error:
                failures.append((old_model, new_model, breakdown, error))
        if not any(comparison.new_model == new_model for comparison in comparisons):
            raise failures[-1][-1]

    old_bins = _BinLookup(before, [index for comparison in comparisons for index in comparison.old_segments.values()])
    new_bins = _BinLookup(after, [index for comparison in comparisons for index in comparison.new_segments.values()])
    blocks = []
    for comparison in comparisons:
        total_row = _build_total_row(after, before, comparison.old_model, comparison.new_model, comparison.breakdown)
        blocks.append(_split_change(comparison, total_row, old_bins, new_bins))
    for old_model, new_model, breakdown, failure in failures:
        total_row = _build_total_row(after, before, old_model, new_model, breakdown)
        blocks.append((-np.inf, pd.DataFrame([total_row | {"error_bound": np.nan, "note": str(failure)}])))

    def get_sort_key(block: tuple[float, pd.DataFrame]) -> tuple[int, float, int, str]:
        # Ties are broken by size and name, so that the result does not depend on the order of `by`.
        concentration, block_rows = block
        model_index = after.settings.get_model_index(block_rows["model"].iloc[0])
        return model_index, -round(concentration, 9), len(block_rows), block_rows["breakdown"].iloc[0]

    records = [record for _, rows in sorted(blocks, key=get_sort_key) for record in rows.to_dict("records")]
    table = pd.DataFrame(records, columns=_OUTPUT_COLUMNS)
    has_labels = after.has_labels and before.has_labels
    notes = [(note if isinstance(note, str) else None) if has_labels else NO_LABELS for note in table["note"]]
    return table.assign(note=pd.Series(notes, dtype=object))


def select_leading_breakdown(table: pd.DataFrame) -> pd.DataFrame:
    """Return each model's first block of an `explain` table. Tables of earlier releases have only that one."""
    if "breakdown" not in table:
        return table
    return table[table["breakdown"] == table.groupby("model")["breakdown"].transform("first")]


def _list_breakdowns(after: Evaluation, before: Evaluation, by: str | Sequence[str] | None) -> list[Breakdown]:
    """Return the breakdowns that both evaluations have, or only that by the columns `by`."""
    shared_breakdowns = [breakdown for breakdown in after.settings.by if breakdown in before.settings.by]
    selected_breakdowns = [
        breakdown
        for breakdown in shared_breakdowns
        if by is None or set(breakdown) == set(validate_column_names(by, "by"))
    ]
    if not selected_breakdowns:
        hint = "Evaluate both with the same by=."
        if shared_breakdowns:
            hint = f"They share {', '.join(map(str, shared_breakdowns))}."
        raise SparkEvalError(f"The two results share no breakdown{'' if by is None else f' by {by}'}. {hint}")
    return selected_breakdowns


def _match_models(after: Evaluation, before: Evaluation) -> list[tuple[str, str]]:
    """Return the (earlier, later) model pairs, matched by name unless each evaluation has only one model."""
    old_models, new_models = before.settings.models, after.settings.models
    if len(old_models) == len(new_models) == 1:
        return [(old_models[0], new_models[0])]
    if not (pairs := [(model, model) for model in new_models if model in old_models]):
        raise SparkEvalError(
            f"The two results have no score column in common: got {list(old_models)} and {list(new_models)}."
        )
    return pairs


def _match_segments(
    after: Evaluation, before: Evaluation, old_model: str, new_model: str, breakdown: Breakdown
) -> _Comparison:
    old_segments = _index_segments(before, old_model, breakdown)
    new_segments = _index_segments(after, new_model, breakdown)
    if old_segments.keys() != new_segments.keys() and any(map(is_quantile_bands, breakdown)):
        raise SparkEvalError("The two results have other bands. Give both the same edges, as in bands(age, [25, 40]).")
    return _Comparison(old_model, new_model, breakdown, old_segments, new_segments)


def _index_segments(evaluation: Evaluation, model: str, breakdown: Breakdown) -> dict[str, int]:
    """Map the name of each non-empty segment to its group index. Raise unless they cover all rows of the total."""
    require_same_runs(evaluation, "explain", [model], [(), breakdown])
    is_used = (evaluation.group_models == model) & (evaluation.metrics["rows"] > 0)
    is_in_breakdown = evaluation.groups["breakdown"].to_numpy() == evaluation.settings.breakdowns.index(breakdown)
    if not len(indices := np.flatnonzero(is_used & is_in_breakdown)):
        raise SparkEvalError(f'One of the results has no usable row of "{model}".')
    hint = "Pass a coarser breakdown as by=."
    limits.check_limit(len(indices), limits.MAX_EXPLAINED_SEGMENTS, "segments to explain", hint)
    return dict(zip(evaluation.groups["segment"].take(indices).to_pylist(), indices.tolist(), strict=True))


class _BinLookup:
    """The bins of the requested groups, fetched in one pass for all models and breakdowns."""

    def __init__(self, evaluation: Evaluation, group_indices: list[int]) -> None:
        self.metrics = evaluation.metrics
        self.evaluation = evaluation.collect_groups(np.unique(group_indices))

    def build_sample(self, segments: dict[str, int], segment_names: list[str]) -> auc_decomposition.SegmentedSample:
        """Return the bins of `segments`, and their metrics aligned with `segment_names` (NaN for an absent segment)."""
        assert self.evaluation.bins is not None
        group_indices = np.array(list(segments.values()))
        positions = pd.Index(segment_names).get_indexer(list(segments))
        metrics = {name: np.full(len(segment_names), np.nan) for name in _SEGMENT_METRICS}
        for name, values in metrics.items():
            values[positions] = self.metrics[name][group_indices]
        bins = self.evaluation.bins.take_groups(np.searchsorted(self.evaluation.in_memory_group_indices, group_indices))
        return auc_decomposition.SegmentedSample(bins, positions, metrics)


def _build_total_row(
    after: Evaluation, before: Evaluation, old_model: str, new_model: str, breakdown: Breakdown
) -> dict[str, Any]:
    """Return the total row of a block, without `mix` and `performance`, which are sums over the segments."""
    old_metrics, new_metrics = _get_total_metrics(before, old_model), _get_total_metrics(after, new_model)
    return {
        "model": new_model,
        "segment": TOTAL_SEGMENT,
        "breakdown": ", ".join(breakdown),
        "share_before": 1.0,
        "share_after": 1.0,
        "auc_before": old_metrics["auc"][0],
        "auc_after": new_metrics["auc"][0],
        "p_value": inference.run_unpaired_test(new_metrics, old_metrics, 0.95)["p_value"][0],
        "error_bound": old_metrics["auc_error_bound"][0] + new_metrics["auc_error_bound"][0],
    }


def _get_total_metrics(evaluation: Evaluation, model: str) -> Columns:
    total_indices = evaluation.total_group_indices
    return take_rows(evaluation.metrics, total_indices[evaluation.group_models[total_indices] == model])


def _split_change(
    comparison: _Comparison, total_row: dict[str, Any], old_bins: _BinLookup, new_bins: _BinLookup
) -> tuple[float, pd.DataFrame]:
    """Return the concentration of the change, and the block: the total, then the segments by absolute contribution."""
    old_segments, new_segments = comparison.old_segments, comparison.new_segments
    segment_names = list(dict.fromkeys([*new_segments, *old_segments]))
    decomposition = auc_decomposition.decompose_auc_change(
        old_bins.build_sample(old_segments, segment_names), new_bins.build_sample(new_segments, segment_names)
    )
    notes_by_name = dict.fromkeys(new_segments.keys() - old_segments.keys(), "new")
    notes_by_name |= dict.fromkeys(old_segments.keys() - new_segments.keys(), "vanished")
    notes = [notes_by_name.get(name) for name in segment_names]
    segments = pd.DataFrame({"segment": segment_names, **decomposition.segments, "note": notes})
    contributions = np.nan_to_num(np.abs(decomposition.segments["mix"] + decomposition.segments["performance"]))
    segments = segments.iloc[np.argsort(-contributions, kind="stable")]
    sums = {name: segments[name].sum(skipna=False) for name in ("mix", "performance")}
    block = pd.DataFrame([total_row | sums, *segments.to_dict("records")])
    error_bound = total_row["error_bound"] + decomposition.error_bound
    block = block.assign(model=total_row["model"], breakdown=total_row["breakdown"], error_bound=error_bound)
    return float(np.nan_to_num(decomposition.concentration)), block


def format_top_causes(table: pd.DataFrame, model: str, max_causes: int = 3) -> str | None:
    """Describe the largest contributions in the leading breakdown of `model` that have the sign of its AUC change.

    Return None if the `explain` table has no row for `model`, or the change is zero or undefined.
    """
    model_rows = select_leading_breakdown(table[table["model"] == model])
    if not len(model_rows):
        return None
    auc_change = float(model_rows["mix"].iloc[0] + model_rows["performance"].iloc[0])
    if not auc_change or np.isnan(auc_change):
        return None
    segment_rows = list(model_rows[1:].itertuples())
    contributions = [(row.performance, f"the performance of {row.segment}") for row in segment_rows]
    contributions += [
        (row.mix, f"the share of {row.segment} going from {row.share_before:.1%} to {row.share_after:.1%}")
        for row in segment_rows
    ]
    causes = [(value, text) for value, text in contributions if value / auc_change >= _MIN_CAUSE_FRACTION]
    if not causes:
        return "no single segment: the change is spread over many"
    causes.sort(key=lambda cause: -abs(cause[0]))
    return "; ".join(f"{text} ({value:+.4f} of AUC)" for value, text in causes[:max_causes])
