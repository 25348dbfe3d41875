"""Breakdowns by a pair of classes: one class against each other class.

For these, a row is prepared once per class, with that class in the key `CLASS_COLUMN` and its true class in the key
`NEGATIVE_CLASS_COLUMN`. A negative row therefore belongs to one pair. A positive row has the same class in both keys,
and belongs to every pair of that class, so it is replicated here, as late as possible.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.arrays import Array
from spark_eval.core.group_keys import encode_column, get_key_names
from spark_eval.core.settings import CLASS_COLUMN, NEGATIVE_CLASS_COLUMN, Settings


def is_paired(breakdown: tuple[str, ...]) -> bool:
    """Return whether `breakdown` is by pairs of classes."""
    return NEGATIVE_CLASS_COLUMN in breakdown


def get_class_names(settings: Settings) -> pa.Array:
    return pa.array(settings.class_names, pa.string())


def get_class_indices(names: pa.Array | pa.ChunkedArray, settings: Settings) -> Array:
    """Return the index in `settings.class_names` of each of `names`, or −1 for NULL."""
    codes, distinct = encode_column(names)
    return pc.index_in(distinct.cast(pa.string()), get_class_names(settings)).fill_null(-1).to_numpy().take(codes)


def expand_class_pairs(table: pa.Table, settings: Settings) -> tuple[Array, pa.Table]:
    """Repeat each positive row of `table`, which has prepared rows or group keys, once for each other class.

    Return the index in `table` of each resulting row, and those rows.
    """
    class_names = get_class_names(settings)
    class_count = len(class_names)
    class_key, negative_class_key = get_key_names(settings, (CLASS_COLUMN, NEGATIVE_CLASS_COLUMN))
    class_indices = get_class_indices(table[class_key], settings)
    actual_indices = get_class_indices(table[negative_class_key], settings)
    positive_rows = np.flatnonzero(class_indices == actual_indices)
    negative_rows = np.flatnonzero((class_indices != actual_indices) & (actual_indices >= 0))

    row_indices = np.append(negative_rows, np.repeat(positive_rows, class_count - 1))
    other_class_indices = (class_indices[positive_rows, None] + np.arange(1, class_count, dtype=np.int32)) % class_count
    negative_class_indices = np.append(actual_indices[negative_rows], other_class_indices)
    negative_classes = pa.DictionaryArray.from_arrays(negative_class_indices, class_names, safe=False)
    if not pa.types.is_dictionary(table[negative_class_key].type):
        negative_classes = negative_classes.dictionary_decode()
    column_index = table.column_names.index(negative_class_key)
    return row_indices, table.take(row_indices).set_column(column_index, negative_class_key, negative_classes)
