"""Score grids: monotonic functions whose integer part is the bin index, and their choice from a sample.

A grid is only a heuristic. The error bounds are computed from the counts, and a poor grid costs a second scan.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, digitize_values

MAX_MAGNITUDE = 1e300
MAX_SCALE = 1 << 21
DEFAULT_GRID_TOLERANCE = 1e-4  # the scales below suit this tolerance; a larger one does not coarsen the grid
# A logarithm costs as much as the rest of the grid, so a grid of square roots wins unless it is much larger.
COST_BY_FAMILY = {"roots": 1.0, "logit": 2.0, "squash": 1.0, "asinh": 2.0}
# The families for probabilities, and the scale from which their bins are narrow enough for log loss and Brier score.
MIN_SCALE_BY_FAMILY = {"roots": 8192.0, "logit": 1024.0}


def _compute_fourth_root(values: Array) -> Array:
    float32_values = values.astype(np.float32)  # three times as fast, and rounding preserves the order
    return np.sqrt(np.sqrt(float32_values, out=float32_values), out=float32_values)


# `Grid` uses only these functions and operators, so other namespaces let it run in Spark and be compiled.
NUMPY_FUNCTIONS = SimpleNamespace(
    fourth_root=_compute_fourth_root,
    to_float32=np.float32,
    sqrt=np.sqrt,
    log=np.log,
    abs=np.abs,
    sign=np.sign,
    minimum=np.minimum,
    where=np.where,
    to_integer=lambda values: values.astype(np.intp),
)


@dataclass(frozen=True)
class Grid:
    """One model's mapping from score to bin index.

    The families `roots` and `logit` suit scores between `origin` and `origin + 1`. `squash` and `asinh` are centred on
    `origin`, and nearly linear within `width` of it. `scale` is the number of bins per unit of the transformed score.
    """

    family: str
    origin: float
    width: float = 1.0
    scale: float = 1.0

    @property
    def domain(self) -> tuple[float, float]:
        """The open interval on which `transform_score` is defined."""
        return (self.origin, self.origin + 1) if self.family in MIN_SCALE_BY_FAMILY else (-MAX_MAGNITUDE, MAX_MAGNITUDE)

    @property
    def bin_offset(self) -> int:
        """The offset that puts the bin indices of the domain between 0 and `2 * bin_offset`."""
        return math.ceil(self.scale * {"logit": 750, "asinh": 1500}.get(self.family, 1)) + 1

    def is_in_domain(self, score: Any) -> Any:
        low, high = self.domain
        return (score > low) & (score < high)

    def transform_score(self, score: Any, functions: Any = NUMPY_FUNCTIONS) -> Any:
        offset = score - self.origin if self.origin else score
        if self.family == "roots":
            return functions.fourth_root(offset) - functions.fourth_root((self.origin + 1) - score)
        if self.family == "logit":
            return functions.log(functions.minimum(offset / ((self.origin + 1) - score), MAX_MAGNITUDE))
        if self.family == "squash":
            return offset / (functions.abs(offset) + self.width)
        magnitude = functions.minimum(functions.abs(offset) / self.width, 1e150)
        return functions.sign(offset) * functions.log(magnitude + functions.sqrt(magnitude * magnitude + 1))

    def bin_inside_domain(self, score: Any, functions: Any = NUMPY_FUNCTIONS) -> Any:
        to_scalar = functions.to_float32 if self.family == "roots" else float  # numpy and Spark must round identically
        scaled_score = self.transform_score(score, functions) * to_scalar(self.scale)
        return functions.to_integer(scaled_score + to_scalar(self.bin_offset))

    def bin_outside_domain(self, score: Any, functions: Any = NUMPY_FUNCTIONS) -> Any:
        """Return one of three bins on each side: the domain's endpoint, the finite scores beyond it, and infinity."""
        low, high = self.domain
        finite_distance = functions.where((score < low) | (score > high), 2, 1)
        distance = functions.where(functions.abs(score) == math.inf, 3, finite_distance)
        return functions.where(score >= high, distance + 2 * self.bin_offset, -distance)


@dataclass(frozen=True)
class Binning:
    """The bins of all models: a grid for each, or no grids for a single bin, subdivided at `cuts`."""

    grids: tuple[Grid, ...]
    cuts: tuple[float, ...]  # distinct and ascending; each cut at or below a score adds 1 to its bin index
    expected_segments: pa.Table | None = None  # the segments in the sample

    @property
    def group_count(self) -> int:
        """The expected number of groups that have a grid."""
        return len(self.grids) * (1 if self.expected_segments is None else len(self.expected_segments))

    def compute_bin_indices(self, model: int, scores: Array) -> Array:
        """Return a new array with the bin index of each score. The index of a NaN is undefined."""
        if not self.grids:
            return self.count_cuts(scores).astype(np.intp)
        grid = self.grids[model]
        with np.errstate(all="ignore"):
            bin_indices = grid.bin_inside_domain(scores)
        if len(scores) and not (grid.is_in_domain(scores.min()) and grid.is_in_domain(scores.max())):
            outside_rows = np.flatnonzero(~grid.is_in_domain(scores))
            bin_indices[outside_rows] = grid.bin_outside_domain(scores[outside_rows])
        if self.cuts:
            bin_indices += self.count_cuts(scores)
        return bin_indices

    def count_cuts(self, scores: Array) -> Array:
        """Return the number of `cuts` at or below each score."""
        return digitize_values(np.array(self.cuts), scores)


def choose_grid(group_scores: Sequence[Array], tolerance: float, max_bins: int) -> Grid | None:
    """Return the cheapest grid that should meet `tolerance` in each group, or None if all exceed `max_bins`.

    `group_scores` holds each group's sampled scores in input order. The first group is the total.
    """
    scores = group_scores[0][np.abs(group_scores[0]) < MAX_MAGNITUDE]
    distinct_scores = np.unique(scores)
    unit_origin = _find_unit_origin(distinct_scores)
    refinement = DEFAULT_GRID_TOLERANCE / min(tolerance or DEFAULT_GRID_TOLERANCE, DEFAULT_GRID_TOLERANCE)
    if len(distinct_scores) < 64 or _is_sorted(scores):
        # Such a sample is unrepresentative, but a batch of its rows falls into few bins, so a fine grid is cheap.
        if unit_origin is None or len(distinct_scores) <= 1:
            return Grid("asinh", 0.0, 2**-10, 8192 * refinement)
        if len(distinct_scores) < 64:
            return Grid("logit", unit_origin, scale=4096 * refinement)
        return Grid("roots", unit_origin, scale=65536 * refinement)

    distinct_by_group = [distinct_scores, *(np.unique(values) for values in group_scores[1:] if len(values) >= 256)]
    best_grid, min_cost = None, math.inf
    for candidate in _list_candidate_grids(distinct_scores, unit_origin):
        scale, bin_count = _fit_scale(candidate, distinct_by_group, refinement)
        cost = bin_count * COST_BY_FAMILY[candidate.family]
        if bin_count <= max_bins and scale <= MAX_SCALE and cost < min_cost:
            best_grid = Grid(candidate.family, float(candidate.origin), float(candidate.width), scale)
            min_cost = cost
    return best_grid


def _find_unit_origin(sorted_scores: Array) -> float | None:
    """Return 0 if the scores lie in [0, 1], -1 if they lie in [-1, 0] as negated probabilities do, and else None."""
    if not len(sorted_scores):
        return 0.0
    origin = 0.0 if sorted_scores[0] >= 0 else -1.0
    return origin if sorted_scores[0] >= origin and sorted_scores[-1] <= origin + 1 else None


def _list_candidate_grids(distinct_scores: Array, unit_origin: float | None) -> list[Grid]:
    """Return the unscaled grids to compare."""
    lower_quartile, median, upper_quartile = np.quantile(distinct_scores, [0.25, 0.5, 0.75])
    quartile_range = upper_quartile - lower_quartile
    squash_grid = Grid("squash", median, 4 * quartile_range)
    if unit_origin is None:
        small_magnitude = np.quantile(np.abs(distinct_scores[distinct_scores != 0]), 0.02)
        return [squash_grid, Grid("asinh", median, quartile_range), Grid("asinh", 0.0, small_magnitude)]
    is_concentrated = quartile_range < 0.05 * min(median - unit_origin, unit_origin + 1 - median)
    return [Grid("roots", unit_origin), Grid("logit", unit_origin), *([squash_grid] if is_concentrated else [])]


def _fit_scale(grid: Grid, distinct_by_group: Sequence[Array], refinement: float) -> tuple[float, float]:
    """Return the scale that `grid` needs and its bin count; both infinite if too few scores are in its domain.

    Bins of width Δ give an AUC error bound of about Δ/2 ∫f², where f is the density of the transformed scores.
    """
    with np.errstate(over="ignore"):
        total, *segments = (
            grid.transform_score(scores[grid.is_in_domain(scores)]).astype(float) for scores in distinct_by_group
        )
    if len(total) < 32:
        return math.inf, math.inf
    large_segments = [segment for segment in segments if len(segment) >= 256]
    squared_density = max(map(_estimate_squared_density, [total, *large_segments]))
    scale = float(max(squared_density * refinement / 1.4e-4, MIN_SCALE_BY_FAMILY.get(grid.family, 0)))
    return scale, scale * (total[-1] - total[0])


def _is_sorted(scores: Array) -> bool:
    """Return whether nearly all changes between consecutive scores have the same direction."""
    directions = np.sign(np.diff(scores))
    return bool(abs(directions.sum()) > 0.9 * np.count_nonzero(directions))


def _estimate_squared_density(sorted_values: Array) -> float:
    """Estimate ∫f² from the widths of equal-frequency intervals."""
    interval_count = int(np.clip(len(sorted_values) // 32, 2, 64))
    widths = np.diff(sorted_values[np.linspace(0, len(sorted_values) - 1, interval_count + 1).astype(int)])
    with np.errstate(divide="ignore", over="ignore"):
        return float(np.sum(1 / widths) / interval_count**2)


def find_tie_cuts(scores: Array) -> list[float]:
    """Return cuts that isolate each very frequent score of an otherwise continuous sample in its own bin."""
    values, counts = np.unique(scores[np.abs(scores) < MAX_MAGNITUDE], return_counts=True)
    frequent_indices = np.argsort(-counts, kind="stable")[:15]
    frequent_indices = frequent_indices[counts[frequent_indices] > max(len(scores) / 1000, 4)]
    if np.count_nonzero(counts == 1) < 0.25 * (len(scores) - counts[frequent_indices].sum()):
        return []
    return [*values[frequent_indices], *np.nextafter(values[frequent_indices], np.inf)]


def is_discrete(scores: Array) -> bool:
    """Return whether the sample has so few distinct scores that each is likely to get its own bin."""
    return len(np.unique(scores)) < len(scores) / 8
