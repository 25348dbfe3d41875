"""The scans of the segment search: one for all candidates, one for the finalists, and one for their clusters.

A score slot is `2 * score_bin + is_positive`, the flat index of a (score bin, class) pair.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_eval.analysis.segment_search.candidates import Candidate, FeatureCombination, is_in_candidate
from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_dense_ranks,
    concat_columns,
    digitize_values,
    sum_by_id,
    take_rows,
)
from spark_eval.engine.exact.records import GroupingSpec
from spark_eval.engine.features.feature_bins import Feature
from spark_eval.engine.features.feature_samples import get_feature_alias
from spark_eval.engine.histogram.sparse import compute_weight_squares
from spark_eval.engine.prepare.scan import iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.rescan import moment_sums
from spark_eval.engine.rescan.scan import rescan_rows, select_usable_rows
from spark_eval.engine.runner import AggregationResult
from spark_eval.engine.source import Stage

SHUFFLE_PARTITION_COUNT = 8
_MAX_PENDING_SUMS = 8  # a task merges its per-chunk sums once it holds more than this many


@dataclass(frozen=True)
class BinnedRowReader:
    """A function from prepared rows to chunks of one model's usable rows, with their bin indices.

    A chunk has the columns of `select_usable_rows`, the `score_bin`, and each feature's bin under the feature's alias.
    """

    model_index: int
    features: dict[int, Feature]  # by feature index
    score_edges: Array  # ascending, between the score bins
    chunk_rows: int

    def __call__(self, tables: Iterable[pa.Table]) -> Iterator[Columns]:
        for rows in iter_chunks(tables, self.chunk_rows):
            feature_bins = {
                get_feature_alias(index): feature.assign_bins(rows) for index, feature in self.features.items()
            }
            model_rows = select_usable_rows(rows, self.model_index, **feature_bins)
            yield model_rows | {"score_bin": digitize_values(self.score_edges, model_rows["score"]).astype(np.intp)}


@dataclass(frozen=True)
class CandidateScanner:
    """The scans over one model's rows. Each public method reads the source once."""

    aggregation: AggregationResult
    model_index: int
    features: Sequence[Feature]

    def compute_histograms(self, combinations: Sequence[FeatureCombination], score_edges: Array) -> list[Array]:
        """Return one histogram per combination, with shape (layers, *feature bin counts, score bins, 2).

        The first layer sums the weights and the last their squares; without weights there is one layer. The last axis
        is the class, negatives first.
        """
        settings = self.aggregation.settings
        feature_indices = range(len(self.features))
        score_slot_count = 2 * (len(score_edges) + 1)
        bin_counts = [feature.bin_count for feature in self.features]
        shapes = [[bin_counts[index] for index in combination] for combination in combinations]
        layer_count = 2 if settings.is_weighted else 1
        read_rows = self._make_reader(feature_indices, score_edges, batches_per_chunk=2)

        def count_rows(tables: Iterable[pa.Table]) -> Iterator[tuple[int, Array]]:
            histograms = [np.zeros((layer_count, math.prod(shape) * score_slot_count)) for shape in shapes]
            for rows in read_rows(tables):
                layer_weights: list[Array | None] = [None]
                if settings.is_weighted:
                    weights = rows[PreparedSchema.WEIGHT]
                    layer_weights = [weights, compute_weight_squares(weights, settings)]
                flat_indices = _iter_flat_indices(rows, combinations, bin_counts, score_slot_count)
                for histogram, indices in zip(histograms, flat_indices, strict=True):
                    for layer, layer_weight in zip(histogram, layer_weights, strict=True):
                        layer += sum_by_id(indices, len(layer), layer_weight)
            yield from enumerate(histograms)

        def partition_histograms(tables: Iterable[pa.Table]) -> Iterator[tuple[int, tuple[int, Array]]]:
            for index, histogram in count_rows(tables):
                yield index % SHUFFLE_PARTITION_COUNT, (index, histogram)

        # With many tasks, a shuffle sums their histograms, so that the driver receives each histogram only once.
        stages: list[Stage] = [partition_histograms, _sum_histograms]
        if self.aggregation.scan.source.task_count <= SHUFFLE_PARTITION_COUNT:
            stages = [count_rows]
        grouping = self._build_grouping(feature_indices)
        totals = dict(_sum_histograms(rescan_rows(self.aggregation, grouping, stages, SHUFFLE_PARTITION_COUNT)))
        return [totals[index].reshape(layer_count, *shape, -1, 2) for index, shape in enumerate(shapes)]

    def compute_overlaps(self, candidates: Sequence[Candidate], score_edges: Array) -> Columns:
        """Return the sums `weight`, `squares` and `rows` for each observed pair of `membership` and `score_slot`.

        Bit `i` of `membership` is set for the rows in `candidates[i]`. The columns `score_bin` and `positive` decode
        `score_slot`.
        """
        settings = self.aggregation.settings
        feature_indices = _list_feature_indices(candidates)
        score_slot_count = 2 * (len(score_edges) + 1)
        read_rows = self._make_reader(feature_indices, score_edges, batches_per_chunk=4)

        def sum_chunk(rows: Columns) -> Columns:
            row_count = len(rows["score_bin"])
            membership = np.zeros(row_count, np.int64)
            for bit, candidate in enumerate(candidates):
                membership |= is_in_candidate(candidate, rows, row_count).astype(np.int64) << bit
            weights = rows.get(PreparedSchema.WEIGHT, np.ones(row_count))
            columns = {
                "membership": membership,
                "score_slot": 2 * rows["score_bin"] + rows["positive"],
                "weight": weights,
                "squares": compute_weight_squares(weights, settings),
                "rows": rows.get(PreparedSchema.ROW_COUNT, np.ones(row_count)),
            }
            return _sum_by_membership(columns, score_slot_count)

        def sum_rows(tables: Iterable[pa.Table]) -> Iterator[Columns]:
            pending_sums = []
            for rows in read_rows(tables):
                pending_sums.append(sum_chunk(rows))
                if len(pending_sums) > _MAX_PENDING_SUMS:
                    pending_sums = [_sum_by_membership(concat_columns(pending_sums), score_slot_count)]
            if pending_sums:
                yield _sum_by_membership(concat_columns(pending_sums), score_slot_count)

        task_sums = rescan_rows(self.aggregation, self._build_grouping(feature_indices), [sum_rows])
        overlaps = _sum_by_membership(concat_columns(task_sums), score_slot_count)
        return overlaps | {"score_bin": overlaps["score_slot"] >> 1, "positive": overlaps["score_slot"] & 1}

    def sum_cluster_squares(self, candidates: Sequence[Candidate], score_edges: Array, values: Array) -> Array:
        """Return, per candidate, the sum over clusters of the squared total of `values` in the cluster's rows.

        `values` has shape (candidates, score bins, 2), and gives the value of a row by its score bin and class.
        """
        feature_indices = _list_feature_indices(candidates)
        read_rows = self._make_reader(feature_indices, score_edges, batches_per_chunk=4)

        def iter_candidate_rows(tables: Iterable[pa.Table]) -> Iterator[Columns]:
            for chunk in read_rows(tables):
                for candidate_index, candidate in enumerate(candidates):
                    rows = take_rows(chunk, np.flatnonzero(is_in_candidate(candidate, chunk, len(chunk["score_bin"]))))
                    row_values = values[candidate_index][rows["score_bin"], rows["positive"].astype(np.intp)]
                    # The moments are kept per class, so all rows are passed as positives.
                    yield rows | {
                        "cell": np.full(len(row_values), candidate_index),
                        "value": row_values,
                        "positive": np.ones(len(row_values), bool),
                    }

        settings, tuning = self.aggregation.settings, self.aggregation.tuning
        partition_count = moment_sums.choose_partition_count(self.aggregation.aggregates.sums["rows"].max(), tuning)
        stages = moment_sums.make_moment_stages(iter_candidate_rows, settings, partition_count, tuning)
        partial_sums = rescan_rows(self.aggregation, self._build_grouping(feature_indices), stages, partition_count)
        return moment_sums.merge_moments(partial_sums, len(candidates), settings)["pos_dd"]

    def _build_grouping(self, feature_indices: Iterable[int]) -> GroupingSpec:
        """Return the grouping that reads this model's total, with these features and the cluster."""
        carried_columns = [self.features[index].field.alias for index in feature_indices]
        if self.aggregation.settings.cluster:
            carried_columns.append(PreparedSchema.CLUSTER)
        return replace(
            self.aggregation.grouping,
            model_breakdown_pairs=((self.model_index, 0),),
            carried_columns=tuple(carried_columns),
        )

    def _make_reader(
        self, feature_indices: Sequence[int], score_edges: Array, batches_per_chunk: int
    ) -> BinnedRowReader:
        features = {index: self.features[index] for index in feature_indices}
        chunk_rows = batches_per_chunk * self.aggregation.tuning.batch_rows
        return BinnedRowReader(self.model_index, features, score_edges, chunk_rows)


def _list_feature_indices(candidates: Sequence[Candidate]) -> list[int]:
    return sorted({feature_index for candidate in candidates for feature_index, _, _ in candidate})


def _iter_flat_indices(
    rows: Columns, combinations: Sequence[FeatureCombination], bin_counts: list[int], score_slot_count: int
) -> Iterator[Array]:
    """Yield, per combination, each row's index in the flattened histogram.

    Consecutive combinations usually differ only in their last feature, so the index of the shared prefix is reused.
    """
    feature_bins = [rows[get_feature_alias(index)] for index in range(len(bin_counts))]
    score_slots = 2 * rows["score_bin"] + rows["positive"]
    suffix_indices = [bin_indices.astype(np.intp) * score_slot_count + score_slots for bin_indices in feature_bins]
    cached_prefix: list[int] = []
    for *prefix, last_feature in combinations:
        if not prefix:
            yield suffix_indices[last_feature]
            continue
        if prefix != cached_prefix:
            cached_prefix = prefix
            prefix_shape = [bin_counts[index] for index in prefix]
            prefix_indices = np.ravel_multi_index([feature_bins[index] for index in prefix], prefix_shape)
        yield prefix_indices * (bin_counts[last_feature] * score_slot_count) + suffix_indices[last_feature]


def _sum_histograms(indexed_histograms: Iterable[tuple[int, Array]]) -> Iterator[tuple[int, Array]]:
    """Sum the histograms that have the same combination index."""
    sums: dict[int, Array] = {}
    for index, histogram in indexed_histograms:
        sums[index] = sums[index] + histogram if index in sums else histogram
    yield from sums.items()


def _sum_by_membership(table: Columns, score_slot_count: int) -> Columns:
    """Group `table` by `membership` and `score_slot`, and sum `weight`, `squares` and `rows`."""
    membership_ranks, distinct_memberships = compute_dense_ranks(table["membership"])
    key_ranks, distinct_keys = compute_dense_ranks(membership_ranks * score_slot_count + table["score_slot"])
    sums = {name: np.bincount(key_ranks, table[name]) for name in ("weight", "squares", "rows")}
    return sums | {
        "membership": distinct_memberships[distinct_keys // score_slot_count],
        "score_slot": distinct_keys % score_slot_count,
    }
