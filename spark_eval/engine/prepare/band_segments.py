"""The segments of `bands(column, ...)`, and the names of ordered bins."""

import json
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from spark_eval.core import limits
from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.thresholds import get_narrow_type, round_edges_down
from spark_eval.core.validation import normalize_numbers, validate_integer
from spark_eval.engine.prepare import casts
from spark_eval.engine.source import Field
from spark_eval.metrics.discretization import assign_bins, compute_quantile_edges


def parse_bands_argument(text: str) -> Array | int:
    """Parse what follows the column in `bands(...)`: the edges, or the number of bands."""
    try:
        argument = json.loads(text)
    except ValueError:
        raise SparkEvalError(f"bands(...): the edges must be numbers, such as [25, 40, 60], got {text}.") from None
    if isinstance(argument, int):
        return validate_integer(argument, "The number of bands", 2, limits.MAX_BANDS)
    validate_integer(len(argument), "The number of edges", 1, limits.MAX_THRESHOLDS)
    return np.array(normalize_numbers(argument, "edges"))


def compute_band_edges(sample: Sequence[pa.Table], field: Field, band_count: int) -> Array:
    """Return the quantile edges of the field's values in `sample`."""
    numbers = [casts.to_numbers(casts.get_column(rows, field), field) for rows in sample]
    return compute_quantile_edges(np.concatenate([np.zeros(0), *numbers]), band_count, (), get_narrow_type(field.type))


def assign_bands(column: pa.Array, field: Field, edges: Array) -> pa.Array:
    """Return the name of each value's band, or NULL. A value is compared with `edges` in its own type."""
    thresholds = round_edges_down(edges, get_narrow_type(column.type))
    indices = assign_bins(casts.to_numbers(column, field), thresholds).astype(np.int32)
    return pa.DictionaryArray.from_arrays(pa.array(indices, mask=indices > len(edges)), format_band_names(edges))


def format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_band_names(edges: Array) -> list[str]:
    return format_bin_names([format_number(edge) for edge in edges])


def format_bin_names(edge_texts: Sequence[str], exclusive_indices: Collection[int] = ()) -> list[str]:
    """Name the bins around ascending edges. A bin includes its lower edge, unless that is in `exclusive_indices`.

    >>> format_bin_names(["0", "0", "5"], {1})
    ['under 0', '0', 'over 0 to under 5', '5 and up']
    """
    if not edge_texts:
        return ["any"]
    is_exclusive = [index in exclusive_indices for index in range(len(edge_texts))]
    lower_texts = [f"over {text}" if flag else text for text, flag in zip(edge_texts, is_exclusive, strict=True)]
    upper_texts = [text if flag else f"under {text}" for text, flag in zip(edge_texts, is_exclusive, strict=True)]
    inner_names = [
        low if low == high else f"{low} to {high}" for low, high in zip(lower_texts, upper_texts[1:], strict=False)
    ]
    return [upper_texts[0], *inner_names, lower_texts[-1] if is_exclusive[-1] else f"{lower_texts[-1]} and up"]
