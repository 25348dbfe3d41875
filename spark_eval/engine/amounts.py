"""Aggregates of the positives' amounts. A negative amount reduces the sum, and a missing one counts as zero."""

import numpy as np

from spark_eval.core.arrays import Array, Columns
from spark_eval.core.bins import AMOUNT_FIELDS
from spark_eval.engine.prepare.schema import PreparedSchema

MISSING_AMOUNT = "positives_missing_amount"
AMOUNT_AGGREGATES = (*AMOUNT_FIELDS, MISSING_AMOUNT)


def compute_amount_aggregates(amount: Array, weight: Array | None) -> Columns:
    """Return what each row adds to the `AMOUNT_AGGREGATES` of its bin, if it is a positive."""
    is_missing = np.isnan(amount)
    weighted_amount = np.where(is_missing, 0.0, amount if weight is None else amount * weight)
    addends = (weighted_amount, np.abs(weighted_amount), is_missing.astype(float))
    return dict(zip(AMOUNT_AGGREGATES, addends, strict=True))


def extract_amount_aggregates(payload: Columns) -> Columns:
    """Return the `AMOUNT_AGGREGATES` of a `payload` that holds raw or already summed amounts, and otherwise `{}`."""
    if PreparedSchema.AMOUNT in payload:
        return compute_amount_aggregates(payload[PreparedSchema.AMOUNT], payload.get(PreparedSchema.WEIGHT))
    return {name: payload[name] for name in AMOUNT_AGGREGATES if name in payload}
