"""Stages that sum rows, or clusters of rows, into the moments of `metrics.inference`.

The input rows have the columns `cell`, the index of the sum that a row belongs to; `value`, which is averaged; and
`positive`. They may also have the weight, row count and cluster columns of `PreparedSchema`. A unit is an independent
observation: a cluster, or a row that has none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_dense_ranks,
    concat_columns,
    group_indices_by_id,
    sum_by_id,
    take_rows,
)
from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.sparse import compute_weight_squares
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Stage
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics.inference import CROSS_MOMENTS, MOMENTS

if TYPE_CHECKING:
    from spark_eval.engine.messages import ClusterSumsMessage, MomentsMessage

# Per unit: its row count, and each class's weight (`w`) and weighted sum of values (`d`).
UNIT_SUMS = ("rows", "pos_w", "pos_d", "neg_w", "neg_d")
MAX_PENDING_TABLES = 200


def make_moment_stages(
    iter_rows: Callable[[Iterable[Any]], Iterable[Columns]],
    settings: Settings,
    partition_count: int,
    tuning: Tuning,
) -> list[Stage]:
    """Return stages that sum the rows which `iter_rows` derives from a task's input. Clusters cost one shuffle."""
    if settings.cluster is None:
        return [
            lambda values: merge_by_cell((_compute_row_moments(rows, settings) for rows in iter_rows(values)), tuning)
        ]

    def partition_by_cluster(values: Iterable[Any]) -> Iterator[tuple[int, ClusterSumsMessage | MomentsMessage]]:
        for rows in iter_rows(values):
            units = _build_units(rows)
            has_no_cluster = units["cluster"] == 0
            if has_no_cluster.any():
                yield 0, {"message_type": "moments", "columns": _compute_unit_moments(take_rows(units, has_no_cluster))}
                units = take_rows(units, ~has_no_cluster)
            units = _sum_by_cluster(units)
            partition_ids = (units["cluster"] >> np.uint64(8)) % np.uint64(partition_count)
            for partition_id, unit_indices in enumerate(group_indices_by_id(partition_ids, partition_count)):
                if len(unit_indices):
                    yield partition_id, {"message_type": "cluster_sums", "columns": take_rows(units, unit_indices)}

    def sum_cluster_moments(messages: Iterable[ClusterSumsMessage | MomentsMessage]) -> Iterator[Columns]:
        messages = list(messages)
        moments = [message["columns"] for message in messages if message["message_type"] == "moments"]
        cluster_sums = [message["columns"] for message in messages if message["message_type"] == "cluster_sums"]
        if cluster_sums:
            moments.append(_compute_unit_moments(_sum_by_cluster(concat_columns(cluster_sums))))
        yield from merge_by_cell(moments, tuning)

    return [partition_by_cluster, sum_cluster_moments]


def choose_partition_count(row_count: float, tuning: Tuning) -> int:
    """Return the number of partitions for a shuffle of `row_count` rows by cluster."""
    return max(math.ceil(row_count / (2 * tuning.partition_records)), 2)


def merge_moments(partial_moments: Sequence[Columns], cell_count: int, settings: Settings) -> Columns:
    """Add up the outputs of `make_moment_stages` into arrays of length `cell_count`."""
    names = [*MOMENTS, "rows"]
    if settings.cluster:
        names += [*CROSS_MOMENTS, "pos_clusters", "neg_clusters", "clusters"]
    columns = concat_columns(partial_moments) if partial_moments else dict.fromkeys(["cell", *names], np.zeros(0, int))
    return {name: np.bincount(columns["cell"], columns[name], cell_count).astype(float) for name in names}


def merge_by_cell(partial_sums: Iterable[Columns], tuning: Tuning) -> Iterator[Columns]:
    """Yield the `sum_by_cell` of all `partial_sums`, if there are any, in bounded memory."""
    pending: list[Columns] = []
    for sums in partial_sums:
        pending.append(sums)
        unmerged_cell_count = sum(len(columns["cell"]) for columns in pending[1:])
        if unmerged_cell_count > tuning.max_pending_cells or len(pending) > MAX_PENDING_TABLES:
            pending = [sum_by_cell(concat_columns(pending))]
    if pending:
        yield sum_by_cell(concat_columns(pending))


def sum_by_cell(columns: Columns) -> Columns:
    """Group `columns` by `cell`, in ascending order, and sum all other columns."""
    cell_ranks, cells = compute_dense_ranks(columns["cell"])
    sums = {name: sum_by_id(cell_ranks, len(cells), values) for name, values in columns.items() if name != "cell"}
    return sums | {"cell": cells}


def _compute_row_moments(rows: Columns, settings: Settings) -> Columns:
    """Return the moments of independent rows. A row has one class, so one pass per term serves both classes."""
    cell_ranks, cells = compute_dense_ranks(rows["cell"])
    slots = 2 * cell_ranks + rows["positive"]
    value, weight = rows["value"], rows.get(PreparedSchema.WEIGHT)

    def sum_by_class(terms: Array | None) -> Array:
        return sum_by_id(slots, 2 * len(cells), terms).reshape(-1, 2).T

    row_counts = sum_by_class(rows.get(PreparedSchema.ROW_COUNT))
    if weight is None:
        sums = {"w": row_counts, "ww": row_counts, "d": sum_by_class(value), "dd": sum_by_class(value * value)}
        sums["wd"] = sums["d"]
    else:
        squares = compute_weight_squares(weight, settings)
        terms = {"w": weight, "ww": squares, "d": weight * value, "wd": squares * value, "dd": squares * value * value}
        sums = {name: sum_by_class(values) for name, values in terms.items()}
    moments = {"cell": cells, "rows": row_counts.sum(axis=0)}
    for name, (negative_sums, positive_sums) in sums.items():
        moments |= {f"neg_{name}": negative_sums, f"pos_{name}": positive_sums}
    return moments | {"positives": moments["pos_w"], "negatives": moments["neg_w"]}


def _build_units(rows: Columns) -> Columns:
    """Return the `UNIT_SUMS`, `cell` and `cluster` of each row."""
    ones = np.ones(len(rows["cell"]))
    weights = rows.get(PreparedSchema.WEIGHT, ones)
    positive_weights = weights * rows["positive"]
    negative_weights = weights - positive_weights
    return {
        "rows": rows.get(PreparedSchema.ROW_COUNT, ones),
        "pos_w": positive_weights,
        "pos_d": positive_weights * rows["value"],
        "neg_w": negative_weights,
        "neg_d": negative_weights * rows["value"],
        "cell": rows["cell"],
        "cluster": rows[PreparedSchema.CLUSTER],
    }


def _sum_by_cluster(units: Columns) -> Columns:
    """Combine the units that have the same cell and cluster."""
    import pandas as pd

    cluster_indices, clusters = pd.factorize(units["cluster"])
    unit_indices, pairs = compute_dense_ranks(units["cell"].astype(np.intp) * len(clusters) + cluster_indices)
    cells, cluster_indices = np.divmod(pairs, max(len(clusters), 1))
    sums = {name: np.bincount(unit_indices, units[name]) for name in UNIT_SUMS}
    return sums | {"cell": cells, "cluster": clusters[cluster_indices]}


def _compute_unit_moments(units: Columns) -> Columns:
    """Return the moments and cluster counts per cell of complete units."""
    terms: dict[str, Any] = {
        name: math.prod(units[factor] for factor in factors) for name, factors in (MOMENTS | CROSS_MOMENTS).items()
    }
    terms |= {f"{label_class}_clusters": np.sign(units[f"{label_class}_w"]) for label_class in ("pos", "neg")}
    return sum_by_cell(terms | {"clusters": np.sign(units["rows"]), "rows": units["rows"], "cell": units["cell"]})
