"""Feature discretization: ranges of numbers or times, or the most frequent categories.

The last bin of every feature holds the missing values.
"""

import datetime
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.group_keys import encode_column
from spark_eval.core.group_tables import format_segment_value
from spark_eval.core.key_normalization import format_key, normalize_keys_to_type
from spark_eval.core.thresholds import get_narrow_type, round_edges_down
from spark_eval.core.time_parsing import DAY_MICROS, EPOCH, HOUR_MICROS, SECOND_MICROS
from spark_eval.engine.features.feature_samples import (
    CATEGORY,
    TIME,
    FeatureSample,
    choose_value_type,
    read_ordered_values,
)
from spark_eval.engine.prepare import band_segments, casts
from spark_eval.engine.source import Field
from spark_eval.metrics import discretization

NEW_BIN, OTHER_BIN, MISSING_BIN = "(new)", "(other)", "(missing)"
_TIME_STEPS = (DAY_MICROS, HOUR_MICROS, 60 * SECOND_MICROS, SECOND_MICROS, 1000, 1)


def get_sample_size(feature_count: int) -> int:
    """Return the number of rows to sample for fitting the bins of `feature_count` features."""
    return max(4_000_000 // feature_count, 20_000)


@dataclass(frozen=True)
class OrderedFeature:
    """A feature of numbers, or of times as microseconds, that is binned by ascending edges.

    Attributes:
        value_type: `NUMBER` or `TIME`.
        edges: the bin edges as they are displayed.
        thresholds: the bin edges as they are compared with the values.
        exclusive_indices: the indices of the edges that belong to the lower bin.
        narrow_type: the narrowest float type among the compared tables, to which all values are rounded.
    """

    field: Field
    value_type: str
    edges: Array
    thresholds: Array
    exclusive_indices: frozenset[int] = frozenset()
    narrow_type: str | None = None

    @property
    def bin_count(self) -> int:
        return len(self.edges) + 2

    def assign_bins(self, rows: pa.Table) -> Array:
        """Return the bin index of each row."""
        numbers = read_ordered_values(casts.get_column(rows, self.field), self.field, self.value_type)
        if self.narrow_type != get_narrow_type(self.field.type):
            numbers = _round_to_type(numbers, self.narrow_type)
        return discretization.assign_bins(numbers, self.thresholds)

    def format_bin_names(self) -> list[str]:
        edge_texts = list(map(format_time if self.value_type == TIME else band_segments.format_number, self.edges))
        return [*band_segments.format_bin_names(edge_texts, self.exclusive_indices), MISSING_BIN]


@dataclass(frozen=True)
class CategoricalFeature:
    """A feature with one bin per category, followed by `NEW_BIN` (if there are `new_keys`), `OTHER_BIN`, `MISSING_BIN`.

    Attributes:
        categories: the values that have their own bin. They are matched by `format_key`.
        other_type: the type of the feature in either compared table, if that is not a string type.
        new_keys: the keys that the reference lacks. Those not in `categories` share `NEW_BIN`.
    """

    field: Field
    categories: tuple[Any, ...]
    other_type: pa.DataType | None = None
    new_keys: tuple[str, ...] = ()

    @property
    def bin_count(self) -> int:
        return len(self.categories) + bool(self.new_keys) + 2

    def assign_bins(self, rows: pa.Table) -> Array:
        """Return the bin index of each row."""
        values = casts.normalize_segment_values(casts.get_column(rows, self.field), self.field)
        codes, distinct_values = encode_column(values)
        distinct_values = _normalize_keys(distinct_values, self.other_type)
        keys = distinct_values.to_pylist()
        keys = keys if pa.types.is_string(distinct_values.type) else list(map(format_key, keys))
        bin_by_key = dict.fromkeys(self.new_keys, len(self.categories))
        bin_by_key |= {format_key(category): index for index, category in enumerate(self.categories)}
        other_index = self.bin_count - 2
        bin_indices = np.array([bin_by_key.get(key, other_index) for key in keys], dtype=np.uint8)
        bin_indices[distinct_values.is_null().to_numpy(zero_copy_only=False)] = self.bin_count - 1
        return bin_indices.take(codes)

    def format_bin_names(self) -> list[str]:
        """Return the name of each bin. A category that equals a reserved name is quoted."""
        names = [format_segment_value(format_key(category)) for category in self.categories]
        reserved_names = [*[NEW_BIN] * bool(self.new_keys), OTHER_BIN, MISSING_BIN]
        return [*(json.dumps(name) if name in reserved_names else name for name in names), *reserved_names]


Feature = OrderedFeature | CategoricalFeature


def fit_feature(sample: FeatureSample, bin_count: int, extra_quantiles: Sequence[float] = ()) -> Feature:
    """Fit the bins of a feature to one table's `sample`. Ordered values are also cut at `extra_quantiles`."""
    if sample.value_type == CATEGORY:
        categories = discretization.select_categories([sample.count_categories()])
        return CategoricalFeature(sample.field, tuple(categories.to_pylist()))
    narrow_type = get_narrow_type(sample.field.type)
    edges = _get_requested_bins(sample, bin_count)
    if isinstance(edges, int):
        numbers = sample.read_ordered(sample.value_type)
        quantiles = () if sample.bands_argument else extra_quantiles
        if sample.value_type == TIME:
            intervals = discretization.find_edge_intervals(numbers, edges, quantiles)
            edges = np.unique([_find_coarsest_time(*interval) for interval in intervals])
        else:
            edges = discretization.compute_quantile_edges(numbers, edges, quantiles, narrow_type)
    return OrderedFeature(
        sample.field, sample.value_type, edges, round_edges_down(edges, narrow_type), narrow_type=narrow_type
    )


def fit_feature_pair(reference: FeatureSample, current: FeatureSample, bin_count: int) -> tuple[Feature, Feature]:
    """Fit one set of bins, and return it for the reference's field and for the current table's field.

    The edges are quantiles of `reference`, by the same rule as for the PSI of scores.
    """
    samples = [reference, current]
    value_type = choose_value_type(samples)
    feature: Feature
    if value_type == CATEGORY:
        feature = _fit_categorical_pair(reference, current)
        return feature, replace(feature, field=current.field)
    narrow_type = min(filter(None, (get_narrow_type(sample.field.type) for sample in samples)), default=None)
    requested_bins = _get_requested_bins(reference, bin_count)
    if isinstance(requested_bins, int):
        numbers = _round_to_type(reference.read_ordered(value_type), narrow_type)
        edges = discretization.compute_sample_edges(numbers, reference.weights, requested_bins)
        display_edges = edges.values if value_type == TIME else edges.abbreviate_values(narrow_type)
        exclusive_indices = frozenset(np.flatnonzero(edges.is_exclusive).tolist())
        feature = OrderedFeature(
            reference.field, value_type, display_edges, edges.thresholds, exclusive_indices, narrow_type
        )
    else:
        thresholds = round_edges_down(requested_bins, narrow_type)
        feature = OrderedFeature(reference.field, value_type, requested_bins, thresholds, narrow_type=narrow_type)
    return feature, replace(feature, field=current.field)


def _get_requested_bins(sample: FeatureSample, default_count: int) -> Array | int:
    """Return the explicit edges or the bin count of `bands(...)`, or else `default_count`."""
    return default_count if sample.bands_argument is None else band_segments.parse_bands_argument(sample.bands_argument)


def _round_to_type(numbers: Array, narrow_type: str | None) -> Array:
    with np.errstate(over="ignore"):
        return numbers if narrow_type is None else numbers.astype(narrow_type).astype(float)


def _normalize_keys(keys: pa.Array, other_type: pa.DataType | None) -> pa.Array:
    """Normalize string `keys` so that they match the values of a column of `other_type`."""
    if other_type is None or not pa.types.is_string(keys.type):
        return keys
    return normalize_keys_to_type(keys, other_type)


def _fit_categorical_pair(reference: FeatureSample, current: FeatureSample) -> CategoricalFeature:
    samples = [reference, current]
    counts = [sample.count_categories() for sample in samples]
    data_types = [table["values"].type for table in counts if len(table)]
    other_type = next((data_type for data_type in data_types if not casts.is_text(data_type)), None)
    counts = _align_categories(counts, other_type)
    categories = tuple(discretization.select_categories(counts).to_pylist())
    if len(categories) < discretization.MAX_CATEGORIES * len(samples):  # each category has its own bin
        return CategoricalFeature(reference.field, categories, other_type)
    if any(sample.weights is not None for sample in samples):
        counts = _align_categories([replace(sample, weights=None).count_categories() for sample in samples], other_type)
    new_keys = tuple(map(format_key, discretization.find_new_categories(*counts).to_pylist()))
    return CategoricalFeature(reference.field, categories, other_type, new_keys)


def _align_categories(counts: list[pa.Table], other_type: pa.DataType | None) -> list[pa.Table]:
    """Return the tables of `count_categories` with their values in one type and canonical form."""
    counts = [
        table.set_column(0, "values", _normalize_keys(table["values"].combine_chunks(), other_type)).drop_null()
        for table in counts
    ]
    if len({table.schema for table in counts}) > 1:
        keys = [pa.array(map(format_key, table["values"].to_pylist()), pa.string()) for table in counts]
        counts = [table.set_column(0, "values", column) for table, column in zip(counts, keys, strict=True)]
    return counts


def _find_coarsest_time(lower_limit: float, upper_limit: float) -> float:
    """Return the last day boundary in (`lower_limit`, `upper_limit`], or else that of the next finer time unit."""
    candidates = (int(upper_limit) // step * step for step in _TIME_STEPS)
    return float(next(candidate for candidate in candidates if candidate > lower_limit))


def format_time(micros: float) -> str:
    """Format `micros` since the Unix epoch as an ISO date, with the time of day unless it is midnight."""
    max_offset = datetime.datetime.max - EPOCH  # float64 rounds the sentinel 9999-12-31 23:59:59.999999 out of range
    time = EPOCH + min(datetime.timedelta(microseconds=int(micros)), max_offset)
    return time.isoformat(" ").removesuffix(" 00:00:00")
