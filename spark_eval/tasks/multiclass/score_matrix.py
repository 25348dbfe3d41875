"""Converting a column that has the scores of all classes to an array of shape (classes, rows)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.vector_formats import split_vector_text
from spark_eval.engine.source import Field
from spark_eval.tasks.multiclass.class_matching import ClassMatcher, format_class_list


def build_score_matrix(column: pa.Array, field: Field, matcher: ClassMatcher) -> Array:
    """Return the scores in vectors, lists, maps, structs or text as a new, writable array, with NaN where missing."""
    if casts.is_vector(column.type):
        return _convert_vectors(column, field, matcher)
    if casts.is_list(column.type):
        return _convert_lists(column, field, matcher)
    if pa.types.is_map(column.type):
        row_indices, keys, items = casts.flatten_maps(column)
        class_indices, scores = matcher.encode_column(keys, field), casts.to_numbers(items, field)
        return _scatter_entries(row_indices, class_indices, scores, len(column), field, matcher)
    if pa.types.is_struct(column.type):
        return _convert_structs(column, field, matcher)
    if not casts.is_text(column.type):
        raise SparkEvalError(
            f'Score column "{field.name}" is of type {column.type} in some rows. Give it the same type in all files.'
        )
    return _convert_lists(split_vector_text(casts.cast_column(column, pa.string())), field, matcher)


def _require_length(lengths: pa.Array, field: Field, matcher: ClassMatcher) -> None:
    for length in pc.min_max(lengths).as_py().values():
        if length not in (None, len(matcher.classes)):
            raise SparkEvalError(
                f'Score column "{field.name}" holds a vector of length {length}, but there are {len(matcher.classes)} '
                f"classes ({format_class_list(matcher.classes)}). Every row needs a score for each class: correct "
                "these rows, or classes= (--classes)."
            )


def _convert_lists(lists: pa.Array, field: Field, matcher: ClassMatcher) -> Array:
    _require_length(lists.value_lengths(), field, matcher)
    scores = casts.to_numbers(lists.flatten(), field).reshape(-1, len(matcher.classes)).T
    if not lists.null_count:
        return np.array(scores, order="C")
    matrix = np.full((len(matcher.classes), len(lists)), np.nan)
    matrix[:, lists.is_valid().to_numpy(zero_copy_only=False)] = scores
    return matrix


def _convert_vectors(vectors: pa.Array, field: Field, matcher: ClassMatcher) -> Array:
    vector_type, size, indices, stored_values = vectors.flatten()
    is_sparse = pc.equal(vector_type, 0).fill_null(False).to_numpy(zero_copy_only=False)
    if not is_sparse.any():
        return _convert_lists(stored_values, field, matcher)
    sparse_indices = np.flatnonzero(is_sparse)
    _require_length(size.take(sparse_indices), field, matcher)
    matrix = np.zeros((len(matcher.classes), len(vectors)))
    matrix[:, ~is_sparse] = _convert_lists(stored_values.filter(~is_sparse), field, matcher)
    indices = indices.take(sparse_indices)
    row_indices = sparse_indices[pc.list_parent_indices(indices).to_numpy()]
    sparse_scores = casts.to_numbers(stored_values.take(sparse_indices).flatten(), field)
    matrix[indices.flatten().to_numpy(), row_indices] = sparse_scores
    return matrix


def _convert_structs(structs: pa.Array, field: Field, matcher: ClassMatcher) -> Array:
    """Convert structs like maps: dicts and JSON objects are read as structs, with NULL for a key that they lack."""
    class_indices = matcher.encode_column(pa.array([child.name for child in structs.type], pa.string()), field)
    children = structs.flatten()
    row_indices = [np.flatnonzero(child.is_valid().to_numpy(zero_copy_only=False)) for child in children]
    scores = np.concatenate([casts.to_numbers(child.drop_null(), field) for child in children])
    entry_classes = np.repeat(class_indices, list(map(len, row_indices)))
    return _scatter_entries(np.concatenate(row_indices), entry_classes, scores, len(structs), field, matcher)


def _scatter_entries(
    row_indices: Array, class_indices: Array, scores: Array, row_count: int, field: Field, matcher: ClassMatcher
) -> Array:
    """Build the matrix from its entries. An omitted class scores 0, and a row that has no entry is missing."""
    entry_counts = np.bincount(row_indices, minlength=row_count)
    if np.any((scores < 0) & (entry_counts[row_indices] < len(matcher.classes))):
        raise SparkEvalError(
            f'Score column "{field.name}" has a row that lacks a class and has scores below 0, so the absent one '
            "cannot count as 0. Give every class a score."
        )
    matrix, has_class = np.zeros((len(matcher.classes), row_count)), class_indices >= 0
    matrix[class_indices[has_class], row_indices[has_class]] = scores[has_class]
    matrix[:, entry_counts == 0] = np.nan
    return matrix
