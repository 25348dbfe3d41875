"""The state of a prepared row: its class, or the reason why it is excluded."""

from enum import IntEnum
from typing import Any

import numpy as np

from spark_eval.core.arrays import Array
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS, MISSING_SCORE_WEIGHT


class RowState(IntEnum):
    """The values of the int8 column `PreparedSchema.STATE`.

    The states from `FIRST_EXCLUDED_STATE` on follow the order of `EXCLUDED_COUNT_COLUMNS`. A task that has no classes
    gives every usable row `USABLE_STATE`.

    Pass a member's `value` to numpy, Arrow and Spark. numpy converts a member to int64, which widens an int8 array, and
    py4j sends `str(member)`, which is not a number in Python 3.10.
    """

    NEGATIVE = 0
    POSITIVE = 1
    MISSING_SCORE = 2  # differs between models, so prepared rows hold a NaN score instead
    MISSING_LABEL = 3
    MISSING_WEIGHT = 4
    OTHER_LABEL = 5
    ZERO_WEIGHT = 6
    UNRESOLVED = 9  # an expression cannot decide the state; never occurs in prepared rows


# Not aliases in `RowState`: cloudpickle cannot load an enum that has aliases in the process that defines it.
USABLE_STATE = RowState.NEGATIVE.value
FIRST_EXCLUDED_STATE = RowState.MISSING_SCORE.value

# The row count of each excluded state, and the weight of the rows that have no score.
EXCLUSION_COLUMNS = (*EXCLUDED_COUNT_COLUMNS, MISSING_SCORE_WEIGHT)


def is_excluded_row(state: Any, score: Any) -> Any:
    """Return whether `state` is excluded or `score` is NaN. The arguments are arrays or traced expressions."""
    return (state >= FIRST_EXCLUDED_STATE) | (score != score)


def find_excluded_rows(state: Array, score: Array) -> Array:
    """Return the indices of the rows that have an excluded `state` or a NaN `score`."""
    if not len(state) or (state.max() < FIRST_EXCLUDED_STATE and not np.isnan(score.min())):
        return np.zeros(0, np.intp)
    return np.flatnonzero(is_excluded_row(state, score))


def drop_label_states(state: Array) -> Array:
    """Return `state` with every row that has a usable weight as a negative, whatever its label."""
    return state * np.isin(state, (RowState.MISSING_WEIGHT.value, RowState.ZERO_WEIGHT.value))


def get_exclusion_indices(state: Array) -> Array:
    """Return each excluded row's index in `EXCLUSION_COLUMNS`. A row whose `state` is a class lacks its score."""
    return np.maximum(state, RowState.MISSING_SCORE.value) - FIRST_EXCLUDED_STATE


def sum_excluded_rows(
    group_indices: Array, group_count: int, state: Array, row_counts: Array | float, weight: Array | float
) -> Array:
    """Sum excluded rows into an array of shape (`group_count`, `len(EXCLUSION_COLUMNS)`)."""
    sums = np.zeros((group_count, len(EXCLUSION_COLUMNS)))
    reason_indices = get_exclusion_indices(state)
    np.add.at(sums, (group_indices, reason_indices), row_counts)
    sums[:, -1] = np.bincount(group_indices, np.where(reason_indices == 0, weight, 0.0), group_count)
    return sums
