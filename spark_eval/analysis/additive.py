"""Building and querying an evaluation whose state is additive statistics.

A cell is a row of `core.additive_statistics.STATISTICS_SCHEMA`: the sums of one statistic in one group.
"""

import numpy as np
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.state import AdditiveState
from spark_eval.core import limits
from spark_eval.core.additive_statistics import (
    STATISTICS_SCHEMA,
    filter_statistics,
    merge_statistics,
    sum_statistics_by_group,
)
from spark_eval.core.arrays import Array, Columns
from spark_eval.core.group_keys import encode_rows
from spark_eval.core.group_tables import compute_display_order, describe_groups, make_group_schema
from spark_eval.core.settings import Settings
from spark_eval.engine.prepare.scan import require_usable_rows
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS, MISSING_COUNT_COLUMNS

ROW_COUNT_STATISTICS = ("confusion", "rows")  # a task's cells count each used row once, under one of these
MISSING_GROUP = "rows_missing_group"


def merge_cells(cells: pa.Table, group_indices: Array) -> pa.Table:
    """Return the `AdditiveState.sums` of `cells`, whose rows belong to `group_indices`, with each cell once."""
    group_column = pa.array(group_indices, pa.int64())
    return merge_statistics([cells.select(STATISTICS_SCHEMA.names).add_column(0, "group", group_column)])


def build_additive_evaluation(settings: Settings, groups: pa.Table, sums: pa.Table) -> Evaluation:
    """Return the evaluation of `groups`, which are in display order, with the row counts in `sums` as `metrics`."""
    limits.check_segment_count(len(groups) / len(settings.models), len(settings.models), settings.segment_columns)

    def count_rows(*statistics: str) -> Array:
        row_counts = sum(sum_statistics_by_group(sums, len(groups), figure=name)["rows"] for name in statistics)
        return np.rint(row_counts).astype(np.int64)

    metrics = {
        "rows": count_rows(*ROW_COUNT_STATISTICS),
        "rows_missing": count_rows(*MISSING_COUNT_COLUMNS, MISSING_GROUP),
        **{name: count_rows(name) for name in EXCLUDED_COUNT_COLUMNS},
    }
    return Evaluation(settings, groups, metrics, AdditiveState(sums))


def build_from_scan(settings: Settings, key_fields: list[pa.Field], cells: pa.Table) -> Evaluation:
    """Return the evaluation of `cells`, whose leading columns are the engine's group keys. Raises if no row is usable.

    `key_fields` are the fields of the segment keys, with the order of their values if they have one.
    """
    group_indices, keys = encode_rows(cells.drop_columns(STATISTICS_SCHEMA.names))
    groups = describe_groups(keys, settings, make_group_schema(key_fields))
    order = compute_display_order(groups, settings)
    sums = merge_cells(cells, np.argsort(order)[group_indices])
    evaluation = build_additive_evaluation(settings, groups.take(order), sums)
    require_usable_rows({name: values[evaluation.total_group_indices] for name, values in evaluation.metrics.items()})
    return evaluation


def sum_terms(evaluation: Evaluation, **cell_filter: object) -> Columns:
    """Return each sum column, added up per group over the cells whose key columns equal `cell_filter`."""
    return sum_statistics_by_group(evaluation.sums, evaluation.groups.num_rows, **cell_filter)


def select_cells(evaluation: Evaluation, statistic: str) -> pa.Table:
    """Return the cells of `statistic` in all groups."""
    return filter_statistics(evaluation.sums, figure=statistic)
