"""Cluster-aware sums per score band, for the confidence intervals of grades, calibration and the bootstrap."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, Columns, compute_dense_ranks, concat_columns
from spark_eval.engine.exact.records import GroupingSpec
from spark_eval.engine.prepare.scan import iter_chunks
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.rescan.moment_sums import (
    choose_partition_count,
    make_moment_stages,
    merge_by_cell,
    merge_moments,
    sum_by_cell,
)
from spark_eval.engine.rescan.scan import GroupEdges, get_grouping_for_keys, iter_grouped_rows, rescan_rows
from spark_eval.engine.runner import AggregationResult

# The bootstrap resamples this many hash buckets of clusters. The buckets are independent because the clusters are.
CLUSTER_HASH_BUCKETS = 499


def compute_band_moments(aggregation: AggregationResult, group_indices: Array, edges: GroupEdges) -> Columns:
    """Return the moments of the clusters in each band of the groups at `group_indices`."""
    settings, tuning = aggregation.settings, aggregation.tuning
    grouping, iter_rows = _make_band_reader(aggregation, group_indices, edges)
    row_count = aggregation.aggregates.sums["rows"][group_indices].sum()
    partition_count = choose_partition_count(row_count, tuning)
    stages = make_moment_stages(iter_rows, settings, partition_count, tuning)
    partial_moments = rescan_rows(aggregation, grouping, stages, partition_count)
    return merge_moments(partial_moments, int(edges.band_starts[-1]), settings)


def sum_hash_bucket_weights(aggregation: AggregationResult, group_indices: Array, edges: GroupEdges) -> Columns:
    """Return the `weight` of each nonempty combination of `band`, `hash_bucket` and `positive`, ordered by band."""
    tuning = aggregation.tuning
    grouping, iter_rows = _make_band_reader(aggregation, group_indices, edges)
    stages = [lambda tables: merge_by_cell(map(_sum_weights_by_bucket, iter_rows(tables)), tuning)]
    sums = sum_by_cell(concat_columns(rescan_rows(aggregation, grouping, stages)))
    bands, hash_buckets = np.divmod(sums["cell"] >> 1, CLUSTER_HASH_BUCKETS)
    return {"band": bands, "hash_bucket": hash_buckets, "positive": sums["cell"] & 1, "weight": sums["weight"]}


def _make_band_reader(
    aggregation: AggregationResult, group_indices: Array, edges: GroupEdges
) -> tuple[GroupingSpec, Callable[[Iterable[pa.Table]], Iterator[Columns]]]:
    """Return the grouping to rescan, and a function that yields its usable rows with the band as their `cell`."""
    keys = aggregation.aggregates.keys.take(group_indices)
    grouping = replace(get_grouping_for_keys(aggregation, keys), carried_columns=(PreparedSchema.CLUSTER,))
    chunk_size = aggregation.tuning.partition_records // 2

    def iter_rows(tables: Iterable[pa.Table]) -> Iterator[Columns]:
        for rows in iter_chunks(tables, chunk_size):
            for _, columns in iter_grouped_rows(rows, grouping, keys):
                bands = edges.assign_bands(columns["group"], columns["score"])
                yield columns | {"cell": bands, "value": np.zeros(len(bands))}

    return grouping, iter_rows


def _sum_weights_by_bucket(rows: Columns) -> Columns:
    """Return the `weight` per `cell`, which packs the band, hash bucket and class. A row with no cluster is its own."""
    clusters = rows[PreparedSchema.CLUSTER]
    unit_ids = np.where(clusters == 0, np.arange(len(clusters), dtype=np.uint64), clusters >> np.uint64(8))
    hash_buckets = (unit_ids % np.uint64(CLUSTER_HASH_BUCKETS)).astype(np.intp)
    cell_ranks, cells = compute_dense_ranks((rows["cell"] * CLUSTER_HASH_BUCKETS + hash_buckets) * 2 + rows["positive"])
    return {"cell": cells, "weight": np.bincount(cell_ranks, rows.get(PreparedSchema.WEIGHT))}
