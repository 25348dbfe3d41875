"""Conversion of tables and values to pandas and to JSON."""

import datetime
import decimal
import math
import os
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Convert `table` to pandas. Integers and booleans with nulls get nullable dtypes, and null text becomes None."""
    frame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and pa.types.is_string(column.type):
            frame[name] = pd.Series(column.to_numpy(), dtype=object)
        elif column.null_count and pa.types.is_integer(column.type):
            frame[name] = pd.Int64Dtype().__from_arrow__(column.cast(pa.int64()))
        elif column.null_count and pa.types.is_boolean(column.type):
            frame[name] = pd.BooleanDtype().__from_arrow__(column)
    return frame


def coerce_to_frame(user_table: Any) -> pd.DataFrame:
    """Convert `user_table` to a pandas DataFrame, moving a named or non-integer index into the columns."""
    frame = user_table.to_pandas() if hasattr(user_table, "to_pandas") else pd.DataFrame(user_table)
    has_default_index = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    return frame if has_default_index or frame.index.empty else frame.reset_index(allow_duplicates=True)


def to_json_value(value: Any) -> Any:
    """Convert `value` recursively to types that strict JSON supports.

    NaN becomes None. Infinity becomes the text "Infinity", which JavaScript and Python both parse as a number.
    """
    if isinstance(value, pd.DataFrame):
        return to_json_value(value.to_dict("records"))
    if isinstance(value, dict):
        return {str(key): to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [to_json_value(item) for item in value]
    if value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, float):
        if math.isinf(value):
            return "Infinity" if value > 0 else "-Infinity"
        return None if math.isnan(value) else float(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | os.PathLike):
        return str(value)
    return to_json_value(value.item()) if hasattr(value, "item") else value
