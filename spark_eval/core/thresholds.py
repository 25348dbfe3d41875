"""Thresholds in the floating-point type of the scores that they are compared with.

Every scan widens scores to float64, where the float32 score 0.7 is 0.699999988 and fails `score >= 0.7`. The scores
are not adjusted, which keeps the scan fast. Instead, a user's threshold or edge is rounded to the scores' type before
it is compared with a bin or a row. `Settings.score_types` records the type of each float16 or float32 model.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.settings import Settings

_TYPE_NAMES = {pa.float16(): "float16", pa.float32(): "float32"}
NARROW_TYPES = tuple(_TYPE_NAMES.values())


def get_narrow_type(data_type: pa.DataType) -> str | None:
    """Return "float16" or "float32" if a column, or its list, map or dictionary values, has that type; else None."""
    if pa.types.is_map(data_type):
        return get_narrow_type(data_type.item_type)
    if hasattr(data_type, "value_type"):
        return get_narrow_type(data_type.value_type)
    return _TYPE_NAMES.get(data_type)


def round_edges_down(edges: Array, type_name: str | None) -> Array:
    """Return float64 edges for which `value >= edge` also holds where a value equals the edge in type `type_name`.

    An edge that overflows or underflows in that type is unchanged.

    >>> (np.float64(np.float32(0.7)) >= round_edges_down(np.array([0.7]), "float32")).tolist()
    [True]
    """
    if type_name is None:
        return edges
    with np.errstate(over="ignore", under="ignore"):
        rounded_edges = edges.astype(type_name).astype(np.float64)
    return np.where(np.isfinite(rounded_edges) & (rounded_edges != 0), np.minimum(edges, rounded_edges), edges)


def round_thresholds(settings: Settings, models: Sequence[str] | Array, thresholds: Sequence[float] | Array) -> Array:
    """Return the thresholds to compare float64 scores with, in the user's units, with shape (len(models), n).

    `models` names the model of each group. `thresholds` has shape (n,) or (len(models), n). A model that was pooled
    from runs of several types includes a score that equals the threshold in any of them.
    """
    model_names = np.asarray(models, dtype=object)
    shape = (len(model_names), np.shape(thresholds)[-1])
    requested_thresholds = np.broadcast_to(np.asarray(thresholds, dtype=float), shape)
    if not settings.score_types:
        return requested_thresholds
    signs = np.where(np.isin(model_names, settings.lower_is_positive), -1.0, 1.0)[:, None]
    oriented_thresholds = requested_thresholds * signs
    rounded_thresholds = oriented_thresholds.copy()
    for model, type_name in settings.score_types:
        is_model = model_names == model
        model_thresholds = round_edges_down(oriented_thresholds[is_model], type_name)
        rounded_thresholds[is_model] = np.minimum(rounded_thresholds[is_model], model_thresholds)
    return rounded_thresholds * signs + 0.0


def find_next_thresholds(settings: Settings, models: Sequence[str] | Array, oriented_scores: Array) -> Array:
    """Return the lowest thresholds that exclude `oriented_scores`, which are multiplied by their sign.

    `oriented_scores` has one row per entry of `models`.
    """
    model_names = np.asarray(models, dtype=object)
    thresholds = np.nextafter(oriented_scores, np.inf)
    for model, type_name in settings.score_types:
        is_model = model_names == model
        with np.errstate(over="ignore", under="ignore"):
            narrow_scores = oriented_scores[is_model].astype(type_name)
            next_scores = np.nextafter(narrow_scores, np.array(np.inf, type_name))
        thresholds[is_model] = np.where(narrow_scores == oriented_scores[is_model], next_scores, thresholds[is_model])
    return thresholds


def add_rounded_cuts(oriented_cuts: Iterable[float] | Array) -> Array:
    """Return the sorted union of `oriented_cuts` and their `round_edges_down` values in float32 and float16."""
    cuts = np.fromiter(oriented_cuts, float)
    return np.unique(np.concatenate([cuts, *(round_edges_down(cuts, type_name) for type_name in NARROW_TYPES)]))
