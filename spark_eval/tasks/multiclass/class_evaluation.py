"""Scanning a multiclass input, and extracting one class's binary evaluation from the result."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from spark_eval.analysis import additive
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.row_access import build_evaluation
from spark_eval.analysis.state import HistogramState
from spark_eval.core import limits
from spark_eval.core.arrays import Array, take_rows
from spark_eval.core.errors import ChangedError, SparkEvalError, format_suggestion
from spark_eval.core.group_keys import find_rows, get_key_names
from spark_eval.core.group_tables import GROUP_NAME_COLUMNS, describe_groups
from spark_eval.core.settings import CLASS_COLUMN, NEGATIVE_CLASS_COLUMN, Label, Settings
from spark_eval.engine.prepare.class_pairs import get_class_indices
from spark_eval.engine.runner import AggregationResult, aggregate_rows
from spark_eval.engine.source import Source
from spark_eval.tasks.multiclass import binarization
from spark_eval.tasks.multiclass.accumulation import compute_class_sums
from spark_eval.tasks.multiclass.class_matching import ClassMatcher
from spark_eval.tasks.multiclass.settings import MulticlassSettings


def scan_classes(source: Source, settings: MulticlassSettings, for_storage: bool) -> Evaluation:
    """Scan `source` once for the additive statistics and, unless `aucs="none"`, again for the classes' histograms."""
    probe, normalizer = binarization.prepare_classes(source, settings)
    settings = MulticlassSettings.require_instance(normalizer.settings)
    cells = compute_class_sums(probe, normalizer)
    evaluation = additive.build_from_scan(settings, normalizer.get_key_fields(with_order=True), cells)
    class_count, group_count = len(settings.classes), evaluation.groups.num_rows
    limits.check_limit(group_count * class_count, limits.MAX_TABLE_ROWS, "classes × segments", "Use fewer segments.")
    if settings.aucs == "none":
        return evaluation

    hint = 'Use fewer segments, or aucs="none" (--aucs none).'
    limits.check_limit(group_count * (class_count + 1), limits.MAX_SEGMENTS, "AUCs of a class in a segment", hint)
    pair_count = group_count * class_count * (class_count - 1)
    can_pair = class_count <= limits.MAX_PAIRED_CLASSES and pair_count <= limits.MAX_CLASS_PAIRS
    scan = binarization.build_binarized_scan(probe, normalizer, with_pairs=can_pair and settings.aucs == "all")
    by_class = build_evaluation(aggregate_rows(scan, for_storage=for_storage), with_all_scores=False)
    expected_rows = class_count * evaluation.metrics["rows"][evaluation.total_group_indices]
    if not np.array_equal(by_class.metrics["rows"][by_class.total_group_indices], expected_rows):
        raise ChangedError
    return evaluation.with_by_class(by_class)


def map_binary_groups(evaluation: Evaluation) -> tuple[Array, Array, Array]:
    """Return three indices for each group of `by_class`: its group in `evaluation`, its class and its negative class.

    A class index is −1 where the group's breakdown has no such key.
    """
    by_class = evaluation.by_class
    assert by_class is not None
    _, parent_groups = _drop_class_keys(by_class.groups, by_class.settings, evaluation)
    parent_indices = find_rows(parent_groups.select(GROUP_NAME_COLUMNS), evaluation.groups.select(GROUP_NAME_COLUMNS))
    class_indices, negative_class_indices = (
        get_class_indices(by_class.groups[get_key_names(by_class.settings, [name])[0]], evaluation.settings)
        if name in by_class.settings.segment_columns
        else np.full(len(parent_indices), -1)
        for name in (CLASS_COLUMN, NEGATIVE_CLASS_COLUMN)
    )
    return parent_indices, class_indices, negative_class_indices


def find_class_index(settings: MulticlassSettings, name: Label) -> int:
    """Return the index of the class `name`. Raise if there is no such class."""
    if (class_index := ClassMatcher(settings.classes).find_index(name)) < 0:
        raise SparkEvalError(f'There is no class "{name}". {format_suggestion(str(name), settings.class_names)}')
    return class_index


def extract_one_vs_rest(evaluation: Evaluation, name: Label) -> Evaluation:
    """Return the binary evaluation of the class `name`. It can rescan the rows if `evaluation` can."""
    multiclass_settings = MulticlassSettings.require_instance(evaluation.settings)
    class_index = find_class_index(multiclass_settings, name)
    if (by_class := evaluation.by_class) is None:
        raise SparkEvalError('This result has no curves. Evaluate it with score=, and without aucs="none".')
    settings = binarization.to_one_vs_rest_settings(multiclass_settings, class_index)
    parent_indices, class_indices, negative_class_indices = map_binary_groups(evaluation)
    group_indices = np.flatnonzero((class_indices == class_index) & (negative_class_indices < 0))
    group_indices = group_indices[np.argsort(parent_indices[group_indices])]
    keys, groups = _drop_class_keys(by_class.groups.take(group_indices), by_class.settings, evaluation)

    aggregation = None
    if by_class.aggregation is not None:
        scan = binarization.select_class_rows(by_class.aggregation.scan, settings, class_index)
        nonempty_indices = group_indices[by_class.metrics["rows"][group_indices] > 0]
        if not np.isin(nonempty_indices, by_class.in_memory_group_indices).all():
            return build_evaluation(aggregate_rows(scan), with_all_scores=False)
        aggregates = by_class.aggregation.aggregates.take_groups(group_indices)
        aggregation = AggregationResult(scan, replace(aggregates, keys=keys.cast(scan.normalizer.key_schema)))

    collected = by_class.collect_groups(group_indices)
    order = np.argsort(group_indices)
    in_memory_indices = order[np.searchsorted(group_indices[order], collected.in_memory_group_indices)]
    bins = collected.bins and collected.bins.take_groups(np.argsort(in_memory_indices))
    state = HistogramState(bins, np.sort(in_memory_indices))
    metrics = take_rows(by_class.metrics, group_indices)
    return Evaluation(settings, groups, metrics, state, aggregation, evaluation.pooled_settings)


def _drop_class_keys(groups: pa.Table, binary_settings: Settings, evaluation: Evaluation) -> tuple[pa.Table, pa.Table]:
    """Return the binarized `groups` without their class keys: as group keys, and as groups of `evaluation`."""
    settings = evaluation.settings
    parent_breakdowns = [
        tuple(name for name in breakdown if name not in (CLASS_COLUMN, NEGATIVE_CLASS_COLUMN))
        for breakdown in binary_settings.breakdowns
    ]
    breakdown_indices = np.array([settings.breakdowns.index(breakdown) for breakdown in parent_breakdowns], np.int32)
    model_indices = np.array([settings.get_model_index(model) for model in binary_settings.models], np.int32)
    binary_models = pa.table({"model": pa.array(binary_settings.models, pa.string())})
    key_columns = [
        model_indices[find_rows(groups.select(["model"]), binary_models)],
        breakdown_indices[groups["breakdown"].to_numpy()],
        *(groups[key] for key in get_key_names(binary_settings, settings.segment_columns)),
    ]
    keys = pa.table(key_columns, ["model", "breakdown", *get_key_names(settings)])
    return keys, describe_groups(keys, settings, evaluation.groups.schema)
