"""Feature profiles: each feature's bins, weight of evidence, information value, Gini and PSI."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.run_info import RunInfo
from spark_eval.core import limits
from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_offsets,
    compute_ratio,
    concat_columns,
    sum_by_id,
    take_rows,
)
from spark_eval.core.settings import Settings
from spark_eval.core.validation import validate_integer
from spark_eval.engine.features.feature_bins import (
    Feature,
    OrderedFeature,
    fit_feature,
    fit_feature_pair,
    get_sample_size,
)
from spark_eval.engine.features.feature_samples import CATEGORY, FeatureSample, extract_samples, resolve_feature_fields
from spark_eval.engine.prepare.probe import read_representative_rows
from spark_eval.engine.prepare.row_states import FIRST_EXCLUDED_STATE, RowState
from spark_eval.engine.prepare.scan import PreparedScan, iter_chunks, prepare_scan, run_with_fallback
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Source
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS
from spark_eval.metrics.discrimination import compute_gini
from spark_eval.metrics.residual_tests import compute_binned_auc
from spark_eval.metrics.stability import compute_psi_terms, fill_empty_fractions

# The label classes of a profile. A row without a usable label still counts towards a bin's share and the PSI.
NEGATIVE, POSITIVE, UNLABELLED = RowState.NEGATIVE.value, RowState.POSITIVE.value, FIRST_EXCLUDED_STATE
CLASS_COUNT = 3
_EXCLUDED_STATES = (RowState.MISSING_WEIGHT.value, RowState.ZERO_WEIGHT.value)


class ProfileRunInfo(RunInfo, total=False):
    """The type of `Characteristics.run`: the route, and the number of rows in each state."""

    rows: int  # those with a label
    rows_missing_label: int
    rows_missing_weight: int
    rows_other_label: int
    rows_zero_weight: int


@dataclass(frozen=True)
class Characteristics:
    """The result of `characteristics`: a profile of each feature.

    Attributes:
        summary: one row per feature, with the columns `feature`, `missing_share`, `information_value`, `gini`, `psi`
            and `monotone`.
        bands: one row per non-empty bin, with the columns `feature`, `band`, `rows`, `positives`, `negatives`,
            `positive_rate`, `woe`, `information_value`, `share`, `reference_share` and `psi`.
        run: the `route`, the `route_reason`, and the counts of labelled, unlabelled and excluded rows.
    """

    summary: pd.DataFrame
    bands: pd.DataFrame
    run: ProfileRunInfo


@dataclass(frozen=True)
class _BinCounts:
    """One feature's row counts and weight sums in one table, each of shape (bins, CLASS_COUNT)."""

    row_counts: Array
    weights: Array


def compute_characteristics(
    source: Source, settings: Settings, feature_names: Sequence[str], reference: Source | None, bands: int
) -> Characteristics:
    """Profile `feature_names` in about `bands` quantile bins each, which are fitted to `reference` if it is given."""
    bin_count = validate_integer(bands, "bands", 2, limits.MAX_BANDS)
    limits.check_limit(bin_count * len(feature_names), limits.MAX_TABLE_ROWS, "bands", "Pass fewer bands or features.")
    fields = resolve_feature_fields(source.schema, feature_names)
    scan = prepare_scan(source, settings, fields)
    reference_counts: Sequence[_BinCounts | None] = [None] * len(feature_names)
    if reference is None:
        sample_tables = read_representative_rows(source, fields, get_sample_size(len(feature_names)))
        features = [fit_feature(sample, bin_count) for sample in extract_samples(source, feature_names, sample_tables)]
    else:
        # Edges come from the reference alone, so only categories need more current rows than the probe has.
        samples = extract_samples(source, feature_names, [scan.probe])
        if any(sample.value_type == CATEGORY for sample in samples):
            samples = _sample_with_weights(scan, feature_names)
        features, reference_counts = run_with_fallback(
            reference,
            lambda table: _fit_and_count_reference(table, settings.drop_labels(), feature_names, samples, bin_count),
        )
    current_counts, row_counts = _count_bins(scan, features)

    has_label, summary_rows, band_tables = settings.label is not None, [], []
    for name, feature, feature_counts, feature_reference_counts in zip(
        feature_names, features, current_counts, reference_counts, strict=True
    ):
        table = _compute_bin_table(feature_counts, feature_reference_counts, has_label)
        is_ordered = has_label and isinstance(feature, OrderedFeature)
        summary_rows.append({"feature": name} | _summarize_bins(table, is_ordered))
        name_columns = {"feature": [name] * feature.bin_count, "band": feature.format_bin_names()}
        table = {column: np.array(texts, dtype=object) for column, texts in name_columns.items()} | table
        band_tables.append(take_rows(table, (table["rows"] > 0) | (table["reference_share"] > 0)))
    return Characteristics(
        pd.DataFrame(summary_rows).astype({"monotone": "boolean"}),
        pd.DataFrame(concat_columns(band_tables)),
        cast(ProfileRunInfo, {"route": source.route, "route_reason": source.reason, **row_counts}),
    )


def _sample_with_weights(scan: PreparedScan, feature_names: Sequence[str]) -> list[FeatureSample]:
    """Sample the features from the prepared rows that have a positive weight, together with those weights."""
    rows = scan.cached_rows
    if rows is None:
        sample_tables = read_representative_rows(scan.source, scan.fields, get_sample_size(len(feature_names)))
        rows = scan.prepare_rows(sample_tables)
    rows = _drop_excluded_rows(rows)
    weights = rows[PreparedSchema.WEIGHT].to_numpy() if scan.settings.is_weighted else None
    return extract_samples(scan.source, feature_names, [rows], weights)


def _fit_and_count_reference(
    reference: Source,
    settings: Settings,
    feature_names: Sequence[str],
    current_samples: list[FeatureSample],
    bin_count: int,
) -> tuple[list[Feature], list[_BinCounts]]:
    """Return the current table's features, with bins that both tables share, and the reference's counts in them."""
    scan = prepare_scan(reference, settings, resolve_feature_fields(reference.schema, feature_names))
    reference_features, current_features = [], []
    for samples in zip(_sample_with_weights(scan, feature_names), current_samples, strict=True):
        reference_feature, current_feature = fit_feature_pair(*samples, bin_count)
        reference_features.append(reference_feature)
        current_features.append(current_feature)
    reference_counts, _ = _count_bins(scan, reference_features)
    return current_features, reference_counts


def _drop_excluded_rows(rows: pa.Table) -> pa.Table:
    is_excluded = np.isin(rows[PreparedSchema.STATE].to_numpy(), _EXCLUDED_STATES)
    return rows.filter(~is_excluded) if is_excluded.any() else rows


def _get_optional_column(rows: pa.Table, name: str) -> Array | None:
    return rows[name].to_numpy() if name in rows.column_names else None


def _count_bins(scan: PreparedScan, features: Sequence[Feature]) -> tuple[list[_BinCounts], dict[str, int]]:
    """Scan once, and return each feature's counts and the numbers of labelled, unlabelled and excluded rows."""
    # All features share one flat buffer, with a slot for each pair of bin and class.
    slot_counts = [CLASS_COUNT * feature.bin_count for feature in features]
    slot_offsets = compute_offsets(np.array(slot_counts))
    slot_type = np.min_scalar_type(max(*slot_counts, 256))
    summed_names = [PreparedSchema.ROW_COUNT]
    if scan.settings.is_weighted:
        summed_names.append(PreparedSchema.WEIGHT)
    state_count = FIRST_EXCLUDED_STATE + len(EXCLUDED_COUNT_COLUMNS)
    batch_rows = scan.source.tuning.batch_rows

    def count_rows(tables: Iterable[pa.Table]) -> Iterator[tuple[Array, Array]]:
        sums = np.zeros((len(summed_names), slot_offsets[-1]))
        state_counts = np.zeros(state_count)
        for chunk in iter_chunks(tables, batch_rows):
            row_fractions = _get_optional_column(chunk, PreparedSchema.ROW_COUNT)
            state_counts += sum_by_id(chunk[PreparedSchema.STATE].to_numpy(), state_count, row_fractions)
            rows = _drop_excluded_rows(chunk)
            label_class = np.minimum(rows[PreparedSchema.STATE].to_numpy(), UNLABELLED).astype(slot_type)
            weights = [_get_optional_column(rows, name) for name in summed_names]
            for feature, offset, slot_count in zip(features, slot_offsets, slot_counts, strict=False):
                slots = feature.assign_bins(rows).astype(slot_type) * slot_type.type(CLASS_COUNT) + label_class
                for totals, weight in zip(sums, weights, strict=True):
                    totals[offset : offset + slot_count] += sum_by_id(slots, slot_count, weight)
        yield sums, state_counts

    task_sums, task_state_counts = zip(*scan.map_partitions(count_rows), strict=True)
    sums, state_counts = np.sum(task_sums, axis=0), np.sum(task_state_counts, axis=0)
    row_counts = {"rows": state_counts[:FIRST_EXCLUDED_STATE].sum()}
    row_counts |= dict(zip(EXCLUDED_COUNT_COLUMNS, state_counts[FIRST_EXCLUDED_STATE:], strict=True))
    scan.validate_totals({name: np.array([count]) for name, count in row_counts.items()})
    del row_counts["rows_missing_score"]  # a profile reads no score

    bin_counts = [
        _BinCounts(feature_sums[0].reshape(-1, CLASS_COUNT), feature_sums[-1].reshape(-1, CLASS_COUNT))
        for feature_sums in np.split(sums, slot_offsets[1:-1], axis=1)
    ]
    return bin_counts, {name: round(count) for name, count in row_counts.items()}


def _compute_bin_table(current: _BinCounts, reference: _BinCounts | None, has_label: bool) -> Columns:
    """Return the numeric columns of `Characteristics.bands` for all bins of one feature."""
    nan_column = np.full(len(current.row_counts), np.nan)
    current_share = current.weights.sum(axis=1) / current.weights.sum()
    positives = current.weights[:, POSITIVE] if has_label else nan_column
    negatives = current.weights[:, NEGATIVE] if has_label else nan_column
    positive_share = compute_ratio(positives, positives.sum())
    negative_share = compute_ratio(negatives, negatives.sum())
    positive_rows, negative_rows = current.row_counts[:, POSITIVE].sum(), current.row_counts[:, NEGATIVE].sum()
    # The information value is the PSI between the classes.
    information_value = compute_psi_terms(positive_share, negative_share, positive_rows, negative_rows)
    odds = fill_empty_fractions(negative_share, negative_rows) / fill_empty_fractions(positive_share, positive_rows)
    reference_share, psi = nan_column, nan_column
    if reference is not None:
        reference_share = reference.weights.sum(axis=1) / reference.weights.sum()
        psi = compute_psi_terms(reference_share, current_share, reference.row_counts.sum(), current.row_counts.sum())
    return {
        "rows": np.rint(current.row_counts.sum(axis=1)).astype(np.int64),
        "positives": positives,
        "negatives": negatives,
        "positive_rate": compute_ratio(positives, positives + negatives),
        "woe": np.where(positives + negatives > 0, np.log(odds), np.nan),
        "information_value": np.where(np.isnan(positive_share + negative_share), np.nan, information_value),
        "share": current_share,
        "reference_share": reference_share,
        "psi": psi,
    }


def _summarize_bins(bin_table: Columns, is_ordered: bool) -> dict[str, Any]:
    """Return one feature's row of `Characteristics.summary`. The last bin of `bin_table` is the missing bin."""
    positive_rates = bin_table["positive_rate"]
    rate_steps = np.diff(positive_rates[:-1][~np.isnan(positive_rates[:-1])])
    # The Gini is that of a model that scores each row by the positive rate of its bin.
    class_weights = np.column_stack([bin_table["negatives"], bin_table["positives"]])
    auc, _ = compute_binned_auc(class_weights[np.argsort(positive_rates, kind="stable")])
    return {
        "missing_share": bin_table["share"][-1],
        "information_value": bin_table["information_value"].sum(),
        "gini": float(compute_gini(auc)),
        "psi": bin_table["psi"].sum(),
        "monotone": bool(np.all(rate_steps >= 0) or np.all(rate_steps <= 0)) if is_ordered else None,
    }
