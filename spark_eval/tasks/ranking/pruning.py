"""Pruning the rows that cannot reach the top k of their list, before they are shuffled and sorted.

It applies to runs of consecutive rows of one list, as in a search log. Rows in any other order are all retained.
"""

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, compute_offsets
from spark_eval.core.group_keys import encode_column
from spark_eval.engine.prepare.row_states import FIRST_EXCLUDED_STATE, RowState
from spark_eval.tasks.ranking.schema import RankingSchema
from spark_eval.tasks.ranking.settings import RankingSettings


def prune_rows(rows: pa.Table, settings: RankingSettings) -> pa.Table:
    """Return the prepared `rows` with `MULTIPLICITY`, and each run's prunable rows replaced by the first of them.

    A row is prunable if it is not relevant and is below every model's top k. The row that remains gets the count and
    the weight of all.
    """
    schema, max_k = RankingSchema(settings), max(settings.k)
    starts = _find_run_starts(rows, schema.key_names)
    # Duplicates of an item may fill the top of a run, so with `item` any row can still reach the top.
    if settings.item or len(rows) <= 4 * max_k * (len(starts) - 1):
        return rows.append_column(schema.MULTIPLICITY, pa.array(np.ones(len(rows))))

    state = rows[schema.STATE].to_numpy()
    is_prunable = state == RowState.NEGATIVE.value
    for name in schema.score_names:
        score = rows[name].to_numpy()
        usable_scores = (
            score if state.max() < FIRST_EXCLUDED_STATE else np.where(state < FIRST_EXCLUDED_STATE, score, np.nan)
        )
        is_prunable &= score < np.repeat(_compute_score_cutoffs(usable_scores, starts, max_k), np.diff(starts))
    prunable_indices = np.flatnonzero(is_prunable)
    offsets = np.searchsorted(prunable_indices, starts)
    run_offsets = offsets[:-1][np.diff(offsets) > 0]  # in `prunable_indices`, of the runs that have any
    is_prunable[prunable_indices[run_offsets]] = False
    retained_indices = np.flatnonzero(~is_prunable)
    representative_indices = np.searchsorted(retained_indices, prunable_indices[run_offsets])

    multiplicity = np.ones(len(retained_indices))
    multiplicity[representative_indices] = np.diff(run_offsets, append=len(prunable_indices))
    summed_columns = {schema.MULTIPLICITY: multiplicity}
    if schema.LIST_WEIGHT in rows.column_names:
        weight = rows[schema.LIST_WEIGHT].to_numpy()
        retained_weight = weight[retained_indices]
        retained_weight[representative_indices] = np.add.reduceat(weight[prunable_indices], run_offsets)
        summed_columns[schema.LIST_WEIGHT] = retained_weight
    other_names = [name for name in rows.column_names if name not in summed_columns]
    other_columns = {name: rows[name].take(retained_indices) for name in other_names}
    return pa.table(other_columns | summed_columns).select([*rows.column_names, schema.MULTIPLICITY])


def _find_run_starts(rows: pa.Table, key_names: list[str]) -> Array:
    """Return the offsets of the runs of consecutive rows that have equal keys, followed by `len(rows)`."""
    is_run_start = np.arange(len(rows)) == 0
    for key in key_names:
        codes = encode_column(rows[key])[0]
        is_run_start[1:] |= codes[1:] != codes[:-1]
    return np.append(np.flatnonzero(is_run_start), len(rows))


def _compute_score_cutoffs(score: Array, starts: Array, max_k: int) -> Array:
    """Return for each run a score that at least `max_k` of its rows reach, or −inf if the run is short.

    It is the median of the maxima of `2 * max_k` blocks, which needs no sort of the rows.
    """
    run_lengths = np.diff(starts)
    block_counts = np.where(run_lengths >= 2 * max_k, 2 * max_k, 1)
    offsets, is_long = compute_offsets(block_counts), block_counts > 1
    block_starts = np.repeat(starts[:-1], block_counts)
    block_indices = offsets[:-1][is_long, None] + np.arange(2 * max_k)
    block_starts[block_indices] += run_lengths[is_long, None] * np.arange(2 * max_k) // (2 * max_k)
    block_maxima = np.fmax(np.fmax.reduceat(score, block_starts), -np.inf)
    cutoffs = np.full(len(run_lengths), -np.inf)
    cutoffs[is_long] = np.sort(block_maxima[block_indices], axis=1)[:, max_k]
    return cutoffs
