"""Scanning ranked lists into additive statistics: the moments of each metric, and of its paired differences."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from spark_eval.analysis import additive
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.grouped_auc import add_group_key, get_segment_fields, get_segment_keys
from spark_eval.core.additive_statistics import SUM_COLUMNS, build_statistics, merge_statistics
from spark_eval.core.arrays import Array, Columns, compute_offsets, compute_stable_order, take_rows
from spark_eval.core.group_keys import encode_rows
from spark_eval.engine.exact.per_group import map_groups
from spark_eval.engine.prepare.factory import NormalizerFactory
from spark_eval.engine.prepare.fields import resolve_segment_field
from spark_eval.engine.prepare.scan import prepare_scan
from spark_eval.engine.source import Source
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS
from spark_eval.tasks.ranking.duplicate_items import make_item_stages
from spark_eval.tasks.ranking.list_statistics import add_sliced_ideal_dcg, compute_list_sums
from spark_eval.tasks.ranking.normalizer import RankingNormalizer
from spark_eval.tasks.ranking.ranking_metrics import METRICS, compute_list_metrics
from spark_eval.tasks.ranking.schema import RankingSchema
from spark_eval.tasks.ranking.settings import RankingSettings
from spark_eval.tasks.ranking.total_rows import find_total_names, reject_total_row

NO_BASELINE = ""  # in the column `of`: the moments are of a model's own metrics, and not of a difference
_FACTORY = NormalizerFactory(RankingNormalizer, label_role="relevance")


def scan_lists(source: Source, settings: RankingSettings) -> Evaluation:
    """Sort each list's rows, and sum the lists' metrics by segment where the source runs its tasks."""
    group = str(settings.group)
    key_fields = [resolve_segment_field(source.schema, RankingSchema.GROUP_KEY, group, "group")]
    if settings.item is not None:
        key_fields.append(resolve_segment_field(source.schema, RankingSchema.ITEM, settings.item, "item"))
    scan = prepare_scan(source, add_group_key(settings, group), key_fields, _FACTORY)

    def summarize_lists(keys: pa.Table, list_sums: Columns) -> list[tuple[pa.Table | None, list[str]]]:
        cells = merge_statistics(_sum_lists_by_segment(keys, add_sliced_ideal_dcg(list_sums, settings.k), settings))
        is_total = keys["breakdown"].to_numpy() == 1  # the first breakdown is by the group alone
        return [(cells, find_total_names(keys[RankingSchema.GROUP_KEY], list_sums["rows"] * is_total))]

    total_names: set[str] = set()

    def collect_cells(summaries: Iterable[tuple[pa.Table, list[str]]]) -> Iterator[pa.Table]:
        for cells, names in summaries:
            total_names.update(names)
            yield cells

    summaries = map_groups(
        scan,
        compute_list_sums,
        summarize_lists,
        carried_columns=RankingSchema(settings).summed_names,
        colocate_models=len(settings.models) > 1,
        top_amount_count=max(settings.k),
        make_partition_stages=make_item_stages if settings.item else None,
    )
    cells = merge_statistics(collect_cells(summaries))
    assert cells is not None
    if total_names:
        reject_total_row(scan, total_names)
    return additive.build_from_scan(settings, get_segment_fields(scan, settings), cells)


def _sum_lists_by_segment(keys: pa.Table, list_sums: Columns, settings: RankingSettings) -> Iterator[pa.Table]:
    """Yield the cells that the complete lists with these `keys` add to their segments."""
    list_sums = _exclude_unweighted_lists(list_sums)
    segment_indices, segments = encode_rows(get_segment_keys(keys, settings, str(settings.group)))
    has_group = keys[RankingSchema.GROUP_KEY].is_valid().to_numpy(zero_copy_only=False)
    is_used = has_group & (list_sums["positives"] > 0)
    is_excluded = has_group & ~is_used & (list_sums["rows"] > 0)
    counts = {
        **{name: list_sums[name] for name in EXCLUDED_COUNT_COLUMNS},
        additive.MISSING_GROUP: list_sums["rows"] * ~has_group,
        "rows": list_sums["rows"] * has_group,
        "rows_left_out": list_sums["rows"] * is_excluded,
        "rows_unretrieved": list_sums["rows_unretrieved"] * has_group,
        "groups_left_out": is_excluded,
    }
    for name, list_counts in counts.items():
        yield build_statistics(segments, figure=name, rows=np.bincount(segment_indices, list_counts, len(segments)))

    used_indices = np.flatnonzero(is_used)
    values = np.hstack(list(compute_list_metrics(take_rows(list_sums, used_indices), settings.k).values()))
    weight = list_sums["weight"][used_indices] / list_sums["weighted_rows"][used_indices]
    segment_indices = segment_indices[used_indices]
    yield from _sum_moments(segments, segment_indices, values, weight, settings.k, NO_BASELINE)
    if len(settings.models) > 1:
        for baseline, model_rows, baseline_rows in _iter_paired_lists(keys.take(used_indices), settings):
            differences = values[model_rows] - values[baseline_rows]
            yield from _sum_moments(
                segments, segment_indices[model_rows], differences, weight[model_rows], settings.k, baseline
            )


def _exclude_unweighted_lists(list_sums: Columns) -> Columns:
    """Count the rows of a list in which no row has a weight as `rows_missing_weight`."""
    has_no_weight = (list_sums["rows"] > 0) & (list_sums["weighted_rows"] == 0)
    if not has_no_weight.any():
        return list_sums
    missing_counts = list_sums["rows_missing_weight"] + list_sums["rows"] * has_no_weight
    usable_counts = {name: list_sums[name] * ~has_no_weight for name in ("rows", "positives", "rows_unretrieved")}
    return list_sums | usable_counts | {"rows_missing_weight": missing_counts}


def _iter_paired_lists(keys: pa.Table, settings: RankingSettings) -> Iterator[tuple[str, Array, Array]]:
    """Yield for each pair of models the baseline, and both models' indices in `keys` of the lists that both rank.

    The baseline is the model whose name sorts last, so that pooled runs agree on it whatever their order of models.
    """
    list_indices, distinct_lists = encode_rows(keys.drop_columns("model"))
    row_by_model_and_list = np.full((len(settings.models), len(distinct_lists)), -1)
    row_by_model_and_list[keys["model"].to_numpy(), list_indices] = np.arange(len(keys))
    for model, baseline in itertools.combinations(sorted(settings.models), 2):
        pairs = row_by_model_and_list[[settings.get_model_index(model), settings.get_model_index(baseline)]]
        model_rows, baseline_rows = pairs[:, pairs.min(axis=0) >= 0]
        yield baseline, model_rows, baseline_rows


def _sum_moments(
    segments: pa.Table, segment_indices: Array, values: Array, weight: Array, ks: tuple[int, ...], baseline: str
) -> Iterator[pa.Table]:
    """Yield a cell per segment, metric and k. `values` has the shape (lists, `len(METRICS) * len(ks)`)."""
    if not len(segment_indices):
        return
    order = compute_stable_order(segment_indices, len(segments))
    present_segments, list_counts = np.unique(segment_indices, return_counts=True)
    values, weight = values[order], weight[order, None]
    terms = (weight**0, weight, weight**2, weight * values, weight**2 * values, (weight * values) ** 2)
    shape, offsets = (len(present_segments), values.shape[1]), compute_offsets(list_counts)[:-1]
    term_sums = (np.broadcast_to(np.add.reduceat(term, offsets), shape).ravel() for term in terms)
    yield build_statistics(
        segments.take(np.repeat(present_segments, shape[1])),
        figure=np.tile(np.repeat(list(METRICS), len(ks)), len(present_segments)),
        at=np.tile(ks, len(METRICS) * len(present_segments)),
        of=baseline,
        **dict(zip(SUM_COLUMNS, term_sums, strict=True)),
    )
