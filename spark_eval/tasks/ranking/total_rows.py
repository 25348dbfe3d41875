"""Rejecting a spreadsheet's total row, which a ranking would otherwise evaluate as one more list."""

import math
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.scan import PreparedScan
from spark_eval.engine.prepare.schema import PreparedSchema

_TOTAL_NAME = r"(?i)^\W*((grand|overall) )?(total\w*|sum|summe|somme|suma|gesamt\w*|ergebnis|all)( g[eé]n[eé]ral)?\W*$"


def find_total_names(group_keys: pa.ChunkedArray, row_counts: Array) -> list[str]:
    """Return the keys of the one-row lists that are named like a total."""
    if not casts.is_text(group_keys.type):
        return []
    names = to_arrow_array(group_keys).filter(row_counts == 1).cast(pa.string())
    return names.filter(pc.match_substring_regex(names, _TOTAL_NAME)).to_pylist()


def reject_total_row(scan: PreparedScan, total_names: Collection[str]) -> None:
    """Raise if the relevance of a row with one of `total_names` is the sum of the other rows'. This takes a scan.

    The name alone proves nothing, since "total" is also a real search query.
    """
    group_field = scan.normalizer.fields[PreparedSchema.GROUP_KEY]
    label_field = scan.normalizer.fields[PreparedSchema.LABEL]
    name_array = pa.array(sorted(total_names))

    def sum_relevance(tables: Iterable[pa.Table]) -> Iterator[tuple[float, list[tuple[str, float]]]]:
        for rows in tables:
            relevance = np.nan_to_num(casts.to_numbers(casts.get_column(rows, label_field), label_field))
            names = casts.cast_column(casts.get_column(rows, group_field), pa.string())
            is_total = pc.is_in(names, name_array).to_numpy(zero_copy_only=False)
            candidates = list(zip(names.filter(is_total).to_pylist(), relevance[is_total].tolist(), strict=True))
            yield float(relevance[~is_total].sum()), candidates

    partial_sums = list(scan.source.map_partitions([group_field, label_field], sum_relevance))
    relevance_sum = sum(partial_sum for partial_sum, _ in partial_sums)
    for name, relevance in (candidate for _, candidates in partial_sums for candidate in candidates):
        # With subtotal rows, the other rows add up to twice the total.
        if relevance and any(math.isclose(factor * relevance, relevance_sum, rel_tol=1e-6) for factor in (1, 2)):
            raise SparkEvalError(
                f'group="{group_field.name}": the row with {group_field.name}="{name}" and {label_field.name}='
                f"{relevance:g} is the total of the other rows, not a ranked list. Delete that row and any subtotal "
                "rows, or exclude them with where= (--where)."
            )
