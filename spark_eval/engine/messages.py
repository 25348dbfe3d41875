"""The messages that the engine's stages exchange, each tagged by its `message_type`.

They are plain dicts, since they pass between processes that may lack this package. Import these classes only under
`TYPE_CHECKING`: stages and the modules that they name are pickled by value, which fails for a TypedDict on Python 3.10.
"""

from typing import Any, Literal, TypedDict

import pyarrow as pa

from spark_eval.core.arrays import Array, Columns


class HistogramMessage(TypedDict):
    """The fields of a `SparseHistogram`."""

    message_type: Literal["histogram"]
    keys: pa.Table
    excluded_sums: Array
    group_indices: Array
    bin_class_keys: Array
    aggregates: Columns


class AbortMessage(TypedDict):
    """A task's notice that it has abandoned the binned scan, because there are too many segments."""

    message_type: Literal["abort"]


class RecordBlock(TypedDict):
    """Sort records for one partition: those of some unsplit groups, or of one slice of a split group."""

    message_type: Literal["records"]
    keys: pa.Table | bytes  # pickled for a slice, so that a group's key is serialized once for all its slices
    slice_id: float  # `UNSPLIT`, or the slice's index, plus a fraction for each part of a partitioned tie
    context: Array | None  # shape (groups, len(CONTEXT_NAMES)); None if all zero
    run_sizes: Array  # two per group
    codes: Array
    payload: Columns


class AggregatesMessage(TypedDict):
    """The fields of a `GroupAggregates` whose rows may be slices of groups, as `slice_ids` says."""

    message_type: Literal["aggregates"]
    keys: pa.Table
    sums: Columns
    bins: Columns | None
    in_memory_group_indices: Array
    slice_ids: Array


class PartialSumsMessage(TypedDict):
    """Sums of groups that the next stage adds to those of the groups' other slices."""

    message_type: Literal["partial_sums"]
    keys: pa.Table
    sums: Columns


class OutputMessage(TypedDict):
    """A final output that the next stage passes on unchanged."""

    message_type: Literal["output"]
    value: Any


class ClusterSumsMessage(TypedDict):
    """Sums per cell and cluster, which cannot be squared until all rows of each cluster have been added."""

    message_type: Literal["cluster_sums"]
    columns: Columns


class MomentsMessage(TypedDict):
    """Moments per cell of the rows that have no cluster."""

    message_type: Literal["moments"]
    columns: Columns


class FingerprintMessage(TypedDict):
    """Sums of the rows that a rescan has read, with shape (len(FINGERPRINT_SUMS) - 1, models)."""

    message_type: Literal["fingerprint"]
    sums: Array
