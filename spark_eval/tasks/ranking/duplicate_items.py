"""Merging the rows of an item that a ranked list holds more than once, so that the item is credited once."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core.group_keys import encode_rows, get_key_names
from spark_eval.engine.exact import shuffle
from spark_eval.engine.exact.partitioner import PartitionPlan
from spark_eval.engine.exact.records import GroupingSpec, build_sort_records
from spark_eval.engine.prepare.row_states import find_excluded_rows
from spark_eval.engine.prepare.scan import concat_prepared_tables, iter_chunks
from spark_eval.engine.source import Stage
from spark_eval.tasks.ranking.schema import RankingSchema


def make_item_stages(grouping: GroupingSpec, plan: PartitionPlan) -> list[Stage]:
    """Return partition stages for `map_groups` that first shuffle the rows by list and item, and merge duplicates."""

    def partition_by_item(tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        for rows in iter_chunks(tables, plan.chunk_record_count):
            yield from shuffle.partition_rows(rows, [RankingSchema.GROUP_KEY, RankingSchema.ITEM], plan.partition_count)

    def merge_and_partition(tables: Iterable[pa.Table]) -> Iterator[tuple[int, Any]]:
        if not (partition_tables := list(tables)):
            return
        rows = concat_prepared_tables(partition_tables)
        for model, breakdown in grouping.model_breakdown_pairs:
            key_columns = get_key_names(grouping.settings, grouping.settings.breakdowns[breakdown])
            merged_rows = _merge_duplicate_items(rows, key_columns, RankingSchema(grouping.settings), model)
            single_grouping = replace(grouping, model_breakdown_pairs=((model, breakdown),))
            yield from shuffle.partition_records(
                build_sort_records(merged_rows, single_grouping), single_grouping, plan
            )

    return [partition_by_item, merge_and_partition]


def _merge_duplicate_items(rows: pa.Table, key_columns: list[str], schema: RankingSchema, model_index: int) -> pa.Table:
    """Return one row per list and item, with the best score and gain. Excluded rows and missing items stay apart."""
    score_name = schema.get_score_name(model_index)
    is_mergeable = rows[schema.ITEM].to_numpy() != 0
    is_mergeable[find_excluded_rows(rows[schema.STATE].to_numpy(), rows[score_name].to_numpy())] = False
    item_ids, distinct_items = encode_rows(rows.select([*key_columns, schema.ITEM]))
    item_ids = np.where(is_mergeable, item_ids, len(distinct_items) + np.arange(len(rows)))
    order = np.argsort(item_ids)
    first_indices = np.flatnonzero(np.diff(item_ids[order], prepend=-1))
    reducers: dict[str, np.ufunc] = dict.fromkeys((score_name, schema.STATE, schema.AMOUNT), np.maximum)
    reducers |= dict.fromkeys(schema.summed_names, np.add)
    merged_columns = {
        name: reducer.reduceat(rows[name].to_numpy()[order], first_indices, dtype=rows[name].type.to_pandas_dtype())
        for name, reducer in reducers.items()
    }
    return pa.table(merged_columns | {name: rows[name].take(order[first_indices]) for name in key_columns})
