"""The models and segments that a gate covers, and how much usable data each has."""

import re

import numpy as np
import pandas as pd

from spark_eval.analysis import additive
from spark_eval.analysis.evaluation import MAX_SUGGESTION_CANDIDATES, Evaluation
from spark_eval.core.arrays import Array, compute_ratio
from spark_eval.core.column_lookup import is_quantile_bands
from spark_eval.core.errors import SparkEvalError, format_suggestion
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, TOTAL_SEGMENT
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task
from spark_eval.core.verdicts import UNKNOWN_SEGMENT
from spark_eval.gates.rules import Gate
from spark_eval.gates.values import get_group_names

# A value in a segment's name. `core.group_tables.format_segment_value` quotes one that contains a comma.
_VALUE_PATTERN = r'(?:"(?:[^"\\]|\\.)*"|[^,]*)'


def list_models(settings: Settings, gate: Gate) -> list[str]:
    """Return the models of this run that `gate` checks."""
    for model in (gate.model, gate.baseline, *(gate.at if isinstance(gate.at, dict) else ())):
        if model is not None:
            settings.get_model_index(model)
    models = [model for model in settings.models if is_model_in_scope(model, gate)]
    if not models:
        raise SparkEvalError(f'The gate with baseline="{gate.baseline}" needs another model to check. Add a score.')
    return models


def is_model_in_scope(model: str, gate: Gate) -> bool:
    if gate.model is not None:
        return model == gate.model
    return model != gate.baseline and (not isinstance(gate.at, dict) or model in gate.at)


def find_breakdown(settings: Settings, selector: str) -> tuple[str, ...] | None:
    """Return the breakdown that `selector` names: a column, or the columns of a crossed one joined by commas."""
    for columns in settings.by:
        if selector.casefold().replace(", ", ",") == ",".join(columns).casefold().replace(", ", ","):
            return columns
    return None


def match_selector(segments: pd.Series, selector: str, settings: Settings) -> Array:
    """Return a mask of the segment names that one entry of `Gate.segments` selects."""
    if selector in ("total", TOTAL_SEGMENT):
        return (segments == TOTAL_SEGMENT).to_numpy(bool)
    if selector == "each":
        return (segments != TOTAL_SEGMENT).to_numpy(bool)
    if (columns := find_breakdown(settings, selector)) is None:
        return (segments == selector).to_numpy(bool)
    pattern = re.compile(", ".join(f"{re.escape(column)}={_VALUE_PATTERN}" for column in columns))
    return np.array([pattern.fullmatch(segment) is not None for segment in segments], dtype=bool)


def mask_quantile_bands(segment: str, settings: Settings) -> str:
    """Return `segment` without its `bands(column, count)` values, whose edges are the quantiles of one run."""
    for column in filter(is_quantile_bands, settings.segment_columns):
        segment = re.sub(f"({re.escape(column)}=){_VALUE_PATTERN}", r"\1", segment)
    return segment


def filter_to_scope(groups: pd.DataFrame, gate: Gate, settings: Settings) -> pd.DataFrame:
    """Return the rows of `groups`, which may be those of another run, whose model and segment `gate` covers."""
    models = [model for model in groups["model"].unique() if is_model_in_scope(model, gate)]
    masks = [match_selector(groups["segment"], selector, settings) for selector in gate.segment_selectors]
    return groups[groups["model"].isin(models).to_numpy() & np.logical_or.reduce(masks)]


def has_breakdown_selector(settings: Settings, gate: Gate) -> bool:
    """Return whether the gate covers whichever segments occur, as opposed to named ones."""
    return any(selector == "each" or find_breakdown(settings, selector) for selector in gate.segment_selectors)


def select_segments(rows: pd.DataFrame, models: list[str], gate: Gate, settings: Settings) -> pd.DataFrame:
    """Return the rows that `gate.segments` selects, plus an `outage` row for each selector that matches none."""
    masks = {selector: match_selector(rows["segment"], selector, settings) for selector in gate.segment_selectors}
    selected_frames = []
    for model in models:
        is_available = (rows["model"] == model).to_numpy(bool)
        is_selected = np.zeros(len(rows), dtype=bool)
        for selector, mask in masks.items():
            if (mask & is_available).any():
                selected_frames.append(rows[mask & is_available & ~is_selected])
                is_selected |= mask
                continue
            segment_names = rows["segment"].iloc[:MAX_SUGGESTION_CANDIDATES]
            names = [*(", ".join(columns) for columns in settings.by), *segment_names]
            remark = format_suggestion(selector, names).removesuffix(".")
            selected_frames.append(create_outage_rows([(model, selector)], UNKNOWN_SEGMENT, remark))
    return concat_rows(selected_frames)


def create_outage_rows(keys: list[tuple[str, str]], reason: str, remark: str | None = None) -> pd.DataFrame:
    """Return rows that fail with `reason`, for (model, segment) pairs that have no value to check."""
    return pd.DataFrame(keys, columns=GROUP_NAME_COLUMNS).assign(outage=reason, outage_remark=remark)


def concat_rows(frames: list[pd.DataFrame]) -> pd.DataFrame:
    non_empty_frames = [frame for frame in frames if len(frame)] or frames[:1]
    return pd.concat(non_empty_frames, ignore_index=True)


def describe_groups(evaluation: Evaluation, gate: Gate) -> pd.DataFrame:
    """Return a row for each group of `evaluation`, with the state of its data.

    Columns:
        size: the count that `min_positives` is compared with.
        has_no_data: no row is usable for the gate's metric.
        has_data_loss: `size` is below `min_positives` because rows were excluded, not because the group is small;
            or the model has no positive row at all.
    """
    settings, metrics = evaluation.settings, evaluation.metrics
    task, groups = get_task(settings.task), get_group_names(evaluation)
    support = task.gate_support
    statistic = support.unscored_statistic
    unscored_rows = 0 if statistic is None else additive.sum_terms(evaluation, figure=statistic)["rows"]
    usable_rows = metrics["rows"] - unscored_rows
    excluded_rows = metrics["rows_missing"] + metrics["rows_other_label"] + metrics["rows_zero_weight"]
    size = metrics[support.get_size_column(settings)].astype(float) - unscored_rows
    table_spec = task.tables.get(gate.table) if gate.table else None
    is_unlabelled_table = table_spec is not None and table_spec.uses_unlabelled_rows

    # The labels of excluded rows are unknown. They are estimated at the group's rate or the total's, whichever is
    # higher; if the group has no usable row, each counts as a positive.
    total_indices = evaluation.total_group_indices[np.cumsum(groups["segment"].to_numpy() == TOTAL_SEGMENT) - 1]
    positive_rate = compute_ratio(size, usable_rows)
    positive_rate = np.fmax(np.nan_to_num(positive_rate, nan=1.0), positive_rate[total_indices])
    excluded_size = (excluded_rows + unscored_rows) * positive_rate
    has_data_loss = (excluded_size > size) & (size + excluded_size >= gate.min_positives)
    has_data_loss &= size < gate.min_positives
    if not gate.allow_missing:  # a failed label join can leave every row negative
        needs_labels = support.requires_positives(gate) and not is_unlabelled_table
        has_data_loss |= (size[total_indices] == 0) & (needs_labels | (size < gate.min_positives))

    if gate.measures_drift or is_unlabelled_table:
        usable_rows = usable_rows + metrics["rows_missing_label"] + metrics["rows_other_label"]
    return groups.assign(size=size, has_no_data=usable_rows == 0, has_data_loss=has_data_loss)


def get_paired_row_counts(rows: pd.DataFrame, evaluation: Evaluation, baseline_model: str) -> tuple[Array, Array]:
    """Return the used rows of each row's group, and of `baseline_model` in that segment; NaN for an absent group."""
    row_counts = get_group_names(evaluation).assign(row_count=evaluation.metrics["rows"])
    model_counts, baseline_counts = (
        keys.merge(row_counts, "left", GROUP_NAME_COLUMNS)["row_count"].to_numpy(float)
        for keys in (rows[GROUP_NAME_COLUMNS], rows[GROUP_NAME_COLUMNS].assign(model=baseline_model))
    )
    return model_counts, baseline_counts


def select_groups(groups: pd.DataFrame, gate: Gate, settings: Settings) -> pd.DataFrame:
    """Return the rows of `describe_groups` that `gate` checks."""
    models = list_models(settings, gate)
    if "each" in gate.segment_selectors and not settings.by:
        raise SparkEvalError(
            f'The gate "{gate}" has segments="each", but there are no segments. Evaluate with by= (--by), or pass '
            'segments="total".'
        )
    return select_segments(groups, models, gate, settings)
