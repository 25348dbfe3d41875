"""Top-label calibration: the confidence in the predicted class as a binary score, with correct rows as positives."""

import numpy as np

from spark_eval.analysis.additive import select_cells
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.arrays import Array, Columns, compute_offsets, concat_columns, take_rows
from spark_eval.core.bins import Bins
from spark_eval.metrics import calibration
from spark_eval.metrics.discretization import CONFIDENCE_TAIL_EDGES, compute_cell_edges, is_in_confidence_tail
from spark_eval.tasks.multiclass.accumulation import CONFIDENCE_BANDS

_UNIFORM_EDGES = np.arange(CONFIDENCE_BANDS) / CONFIDENCE_BANDS
_ALL_EDGES = np.union1d(_UNIFORM_EDGES, CONFIDENCE_TAIL_EDGES)


def compute_reliability(
    evaluation: Evaluation, is_included: Array, band_count: int, level: float, *, is_quantile: bool
) -> Columns:
    """Return `band_count` rows, some perhaps empty, for each group for which `is_included` is true."""
    cells = _read_cells(evaluation, "", _UNIFORM_EDGES)
    if is_quantile:
        cells = _refine_tails(cells, _read_cells(evaluation, "tail_", CONFIDENCE_TAIL_EDGES), len(is_included))
    group_indices, histogram = _build_histogram(take_rows(cells, is_included[cells["group"]]))
    edges = compute_cell_edges(histogram, band_count) if is_quantile else np.arange(1, band_count) / band_count
    band_sums = calibration.sum_fixed_bands(histogram, np.minimum(edges, 1.0), (0.0, 1.0))
    table = calibration.add_calibration_tests(band_sums, level)
    return table | {"group": group_indices[table["group"]]}


def _read_cells(evaluation: Evaluation, name_prefix: str, lower_edges: Array) -> Columns:
    """Return the cells of the correct and the incorrect rows, with `edge_index` into `_ALL_EDGES`."""
    edge_indices, outcome_cells = np.searchsorted(_ALL_EDGES, lower_edges), []
    for outcome in ("right", "wrong"):
        cells = select_cells(evaluation, name_prefix + outcome)
        columns = {name: cells[name].to_numpy() for name in ("group", "rows", "weight", "squares", "total")}
        columns["edge_index"] = edge_indices[cells["at"].to_numpy()]
        outcome_cells.append(columns | {"is_correct": np.full(len(cells), outcome == "right")})
    return concat_columns(outcome_cells)


def _refine_tails(uniform_cells: Columns, tail_cells: Columns, group_count: int) -> Columns:
    """Replace the uniform cells near 0 and 1 by the tail cells, in each group whose tail cells cover the same rows.

    Runs that were stored without tail cells, and roll-ups that include one, keep their uniform cells.
    """
    is_in_tail = is_in_confidence_tail(_ALL_EDGES[uniform_cells["edge_index"]])
    expected_rows = np.bincount(uniform_cells["group"], uniform_cells["rows"] * is_in_tail, group_count)
    is_covered = np.bincount(tail_cells["group"], tail_cells["rows"], group_count) == expected_rows
    retained_cells = take_rows(uniform_cells, ~(is_in_tail & is_covered[uniform_cells["group"]]))
    return concat_columns([retained_cells, take_rows(tail_cells, is_covered[tail_cells["group"]])])


def _build_histogram(cells: Columns) -> tuple[Array, Bins]:
    """Return the groups that have cells, and their bins. Each bin's score is the lower edge of its cell."""
    edge_count = len(_ALL_EDGES)
    sort_keys = cells["group"] * edge_count + edge_count - 1 - cells["edge_index"]
    bin_keys, bin_indices = np.unique(sort_keys, return_inverse=True)
    group_indices, bin_counts = np.unique(bin_keys // edge_count, return_counts=True)
    lower_edges = _ALL_EDGES[::-1][bin_keys % edge_count]
    columns = {"rows": cells["rows"], "score_sum": cells["total"]}
    for name, is_member in (("pos", cells["is_correct"]), ("neg", ~cells["is_correct"])):
        columns |= {name: cells["weight"] * is_member, f"{name}_squares": cells["squares"] * is_member}
    sums = {name: np.bincount(bin_indices, values) for name, values in columns.items()}
    signs = np.ones(len(group_indices))
    return group_indices, Bins.from_columns(compute_offsets(bin_counts), signs, hi=lower_edges, lo=lower_edges, **sums)
