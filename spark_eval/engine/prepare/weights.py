"""The rule for row weights, for Arrow and Spark alike."""

import math

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.expressions import ARROW, Expression, Expressions
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.row_states import RowState
from spark_eval.engine.source import Field


def apply_weight_rule(weight: Expression, state: Expression, must_be_integral: bool, ops: Expressions) -> Expression:
    """Return `state` where the float64 `weight` is usable, and elsewhere MISSING_WEIGHT, ZERO_WEIGHT or UNRESOLVED.

    A missing weight is NaN. UNRESOLVED marks an invalid weight, which the caller reports.
    """
    is_usable = ops.and_(ops.greater(weight, 0.0), ops.less(weight, math.inf))
    if must_be_integral:
        is_usable = ops.and_(is_usable, ops.is_integral(weight))
    zero_or_invalid = ops.where(ops.equal(weight, 0.0), RowState.ZERO_WEIGHT.value, RowState.UNRESOLVED.value)
    return ops.where(is_usable, state, ops.where(ops.is_nan(weight), RowState.MISSING_WEIGHT.value, zero_or_invalid))


def read_weights(column: pa.Array, field: Field, state: Array, must_be_integral: bool) -> Array:
    """Return the validated weights, and update `state` in place for the rows that they exclude."""
    weight = casts.to_numbers(column, field)
    is_in_range = len(weight) and weight.min() > 0 and weight.max() < np.inf
    if is_in_range and (not must_be_integral or np.array_equal(weight, np.floor(weight))):
        return weight
    state[:] = apply_weight_rule(pa.array(weight), pa.array(state), must_be_integral, ARROW).to_numpy()
    if (is_invalid := state == RowState.UNRESOLVED.value).any():
        example = str(weight[is_invalid][0]).replace("inf", "Infinity")
        constraint = "whole numbers, since they repeat rows," if must_be_integral else "finite"
        raise SparkEvalError(
            f'{field.describe_column()} holds "{example}". Its values must be {constraint} and >= 0. '
            f"{casts.INVALID_ROWS_HINT}"
        )
    return weight
