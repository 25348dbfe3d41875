"""Threshold selection: the operating point that maximizes an objective, optionally under a constraint.

A row is "flagged" if it is predicted positive. The "origin" is the operating point that flags no row.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spark_eval.core.arrays import (
    Array,
    Columns,
    compute_ratio,
    find_argmax_per_group,
    get_previous_in_group,
    search_per_group,
)
from spark_eval.core.bins import Bins
from spark_eval.metrics.amounts import get_total_amount
from spark_eval.metrics.confusion import compute_f_beta, compute_operating_points, has_origin

# A tie across a limit is taken pro rata if excluding it would leave more than this fraction of the limit unused.
MAX_UNUSED_FRACTION = 0.01
PRO_RATA_NOTE = "the rows tied at the threshold are taken pro rata"


@dataclass(frozen=True)
class Payoff:
    """The profit of each outcome, per unit of weight and per unit of amount.

    `prior` is the positive rate to assume, or None for the observed one.
    """

    tp: float = 0.0
    fp: float = 0.0
    fn: float = 0.0
    tn: float = 0.0
    tp_amount: float = 0.0
    fn_amount: float = 0.0
    prior: float | None = None

    def compute_profit(
        self,
        tp: Array,
        fp: Array,
        positives: Array,
        negatives: Array,
        captured_amount: Array | float = 0.0,
        total_amount: Array | float = 0.0,
    ) -> Array:
        """Return the expected profit per row, if `captured_amount` of the positives' `total_amount` is flagged."""
        positive_profit = tp * self.tp + (positives - tp) * self.fn
        missed_amount = total_amount - captured_amount
        positive_profit = positive_profit + captured_amount * self.tp_amount + missed_amount * self.fn_amount
        negative_profit = fp * self.fp + (negatives - fp) * self.tn
        if self.prior is None:
            return (positive_profit + negative_profit) / (positives + negatives)
        profit_per_positive = compute_ratio(positive_profit, positives)
        profit_per_negative = compute_ratio(negative_profit, negatives)
        return self.prior * profit_per_positive + (1 - self.prior) * profit_per_negative


def add_profit_columns(table: Columns, payoff: Payoff) -> Columns:
    """Return the operating points in `table` with the columns `profit` and `profit_per_row`."""
    positives, negatives = table["tp"] + table["fn"], table["fp"] + table["tn"]
    amounts = (table["tp_amount"], table["tp_amount"] + table["fn_amount"]) if "tp_amount" in table else ()
    profit_per_row = payoff.compute_profit(table["tp"], table["fp"], positives, negatives, *amounts)
    return table | {"profit": profit_per_row * (positives + negatives), "profit_per_row": profit_per_row}


# Maps bins to the cumulative weight that a limit applies to (per bin), and that limit (per group).
Capacity = Callable[[Bins], tuple[Array, Array]]
# The flagged amount and the total amount, or an empty tuple for an objective that does not use amounts.
_Amounts = tuple[Array, ...]


@dataclass(frozen=True)
class Objective:
    """The criterion that `find_optimal_point` maximizes. Among equal points, the one that flags fewest rows is chosen.

    Attributes:
        compute_utility: Maps `(tp, fp, positives, negatives)` to the utility, which is NaN for an infeasible point.
        failure_note: The `note` of a group that has no feasible point.
        allows_origin: Whether flagging no row is a candidate.
        bound_utility: Maps `(tp_low, tp_high, fp_low, fp_high, positives, negatives)` to an upper bound on the utility
            in those ranges. It defaults to the maximum at their corners.
        uses_amounts: Whether `compute_utility` also takes the flagged amount and the total amount.
        is_per_row: Whether the utility is the reported objective divided by the group's weight.
        needs_labels: Whether the utility depends on the labels.
        get_capacity: For a constraint that is an upper limit, the weight that it applies to and the limit.
        compute_unconstrained_utility: The utility without the constraint, if `compute_utility` has one.
    """

    compute_utility: Callable[..., Array]
    failure_note: str
    allows_origin: bool = False
    bound_utility: Callable[[Array, Array, Array, Array, Array, Array], Array] | None = None
    uses_amounts: bool = False
    is_per_row: bool = False
    needs_labels: bool = True
    get_capacity: Capacity | None = None
    compute_unconstrained_utility: Callable[..., Array] | None = None


def _find_fractional_ties(bins: Bins, get_capacity: Capacity) -> tuple[Array, Array]:
    """Return each group's first bin that exceeds the capacity, and the fraction of it to flag, or 0 to exclude it."""
    cumulative_weight, limit = get_capacity(bins)
    tolerant_limit = limit[:, None] * (1 + 1e-13)
    exceeding_indices = search_per_group(bins.starts, 1, lambda index: cumulative_weight[index] <= tolerant_limit)[:, 0]
    index = np.minimum(exceeding_indices, bins.starts[1:] - 1)
    weight_before = bins.get_value_before(cumulative_weight, index[:, None])[:, 0]
    remaining_capacity, tie_size = limit - weight_before, cumulative_weight[index] - weight_before
    # The effective row count is 1 for one row of any sampling weight, and counts the repeats of a frequency weight.
    row_count = sum(
        np.nan_to_num(compute_ratio(weight[index] ** 2, squares[index]))
        for weight, squares in ((bins.pos, bins.pos_squares), (bins.neg, bins.neg_squares))
    )
    is_tie = (exceeding_indices == index) & (bins.hi[index] == bins.lo[index]) & (row_count > 1 + 1e-13)
    is_oversized_tie = (tie_size > limit) & (remaining_capacity > 1e-13 * limit)
    is_material = (remaining_capacity > MAX_UNUSED_FRACTION * limit) | is_oversized_tie
    return index, np.where(is_tie & is_material, compute_ratio(remaining_capacity, tie_size), 0.0)


def find_optimal_point(bins: Bins, objective: Objective, has_amounts: bool = False) -> tuple[Columns, Array]:
    """Find each group's operating point of maximum utility.

    Returns:
        One operating point per group, with error bounds relative to the exact optimum, and a mask of the bins that may
        contain an equal or better point.
    """
    group_indices = np.arange(len(bins))
    class_totals = bins.repeat_per_bin(bins.positives), bins.repeat_per_bin(bins.negatives)
    end_amounts, origin_amounts, amount_corners = _get_amount_arguments(bins, objective)
    utility = objective.compute_utility(bins.tp, bins.fp, *class_totals, *end_amounts)
    best_indices = find_argmax_per_group(utility, bins.starts)
    zeros = np.zeros(len(bins))
    origin_utility = objective.compute_utility(zeros, zeros, bins.positives, bins.negatives, *origin_amounts)
    origin_utility = np.where(has_origin(bins) & objective.allows_origin, origin_utility, np.nan)
    selects_origin = ~np.isnan(origin_utility) & ~(utility[best_indices] > origin_utility)
    end_indices = np.where(selects_origin, bins.starts[:-1], best_indices + 1)
    best_utility = np.where(selects_origin, origin_utility, utility[best_indices])

    # Some threshold certainly reaches `guaranteed_utility`. In a pooled histogram, that is below the estimate.
    guaranteed_utility = best_utility
    is_inexact = bins.has_multiple_scores
    tp_error, fp_error = bins.tp_slack, bins.fp_slack
    if tp_error.any() or fp_error.any():
        guaranteed_utility = np.fmax(_compute_guaranteed_utility(bins, objective, end_amounts), origin_utility)
        tp_error = np.maximum(tp_error, get_previous_in_group(tp_error, bins.starts))
        fp_error = np.maximum(fp_error, get_previous_in_group(fp_error, bins.starts))
        is_inexact = is_inexact | (tp_error + fp_error > 0)

    tie_fraction, is_fractional = np.ones(len(bins)), np.zeros(len(bins), dtype=bool)
    if objective.get_capacity is not None:
        tie_indices, fraction = _find_fractional_ties(bins, objective.get_capacity)
        tie_points = compute_operating_points(bins, group_indices, tie_indices + 1, tie_fraction=fraction)
        tie_utility = objective.compute_utility(tie_points["tp"], tie_points["fp"], bins.positives, bins.negatives)
        is_fractional = (fraction > 0) & (tie_utility > np.nan_to_num(best_utility, nan=-np.inf))
        end_indices = np.where(is_fractional, tie_indices + 1, end_indices)
        tie_fraction = np.where(is_fractional, fraction, 1.0)
        best_utility = np.where(is_fractional, tie_utility, best_utility)
        guaranteed_utility = np.where(is_fractional & ~is_inexact[tie_indices], tie_utility, guaranteed_utility)
    table = compute_operating_points(bins, group_indices, end_indices, has_amounts, tie_fraction)
    is_infeasible = np.isnan(best_utility)

    tp_range = np.maximum(bins.tp - bins.pos - tp_error, 0), bins.tp + bins.tp_slack
    fp_range = np.maximum(bins.fp - bins.neg - fp_error, 0), bins.fp + bins.fp_slack
    max_utility = _bound_bin_utility(objective, tp_range, fp_range, class_totals, amount_corners)
    # If the selected point may be worse than its estimate, the optimum can also be in an exact bin.
    is_inexact = is_inexact | bins.repeat_per_bin(~is_infeasible & ~(guaranteed_utility >= best_utility))
    is_ambiguous_bin = is_inexact & (max_utility >= bins.repeat_per_bin(np.nan_to_num(guaranteed_utility, nan=-np.inf)))
    possible_gain = np.where(is_ambiguous_bin, max_utility - bins.repeat_per_bin(best_utility), 0.0)
    utility_error = np.fmax(np.fmax.reduceat(possible_gain, bins.starts[:-1]), best_utility - guaranteed_utility)
    table["objective_error_bound"] = utility_error * bins.total_weight if objective.is_per_row else utility_error
    for name, (min_count, max_count) in (("tp", tp_range), ("fp", fp_range)):
        selected_count = bins.repeat_per_bin(table[name])
        distance = np.maximum(np.abs(min_count - selected_count), np.abs(max_count - selected_count))
        count_error = np.maximum.reduceat(distance * is_ambiguous_bin, bins.starts[:-1])
        table[f"requested_{name}_error_bound"] = count_error + table[f"{name}_error_bound"]

    table |= {name: np.where(is_infeasible, np.nan, values) for name, values in table.items() if name != "group"}
    notes = np.array([None, PRO_RATA_NOTE, objective.failure_note], dtype=object)
    table["note"] = notes[np.where(is_infeasible, 2, is_fractional)]
    return table, is_ambiguous_bin


def _bound_bin_utility(
    objective: Objective,
    tp_range: tuple[Array, Array],
    fp_range: tuple[Array, Array],
    class_totals: tuple[Array, Array],
    amount_corners: list[_Amounts],
) -> Array:
    """Return, per bin, an upper bound on the utility of any point whose counts are in `tp_range` and `fp_range`."""
    if objective.bound_utility is not None:
        return objective.bound_utility(*tp_range, *fp_range, *class_totals)
    corners = itertools.product(tp_range, fp_range, amount_corners)
    return np.fmax.reduce([objective.compute_utility(tp, fp, *class_totals, *amounts) for tp, fp, amounts in corners])


def _compute_guaranteed_utility(bins: Bins, objective: Objective, amounts: _Amounts) -> Array:
    """Return each group's maximum utility at a bin's end, with the pooling errors in the worst direction."""
    class_totals = bins.repeat_per_bin(bins.positives), bins.repeat_per_bin(bins.negatives)
    amount_corners = [(amounts[0] + sign * bins.amount_slack, amounts[1]) for sign in (-1, 1)] if amounts else [()]
    corners = [
        objective.compute_utility(
            bins.tp + tp_sign * bins.tp_slack, bins.fp + fp_sign * bins.fp_slack, *class_totals, *amount_corner
        )
        for tp_sign in (-1, 1)
        for fp_sign in (-1, 1)
        for amount_corner in amount_corners
    ]
    return np.fmax.reduceat(np.minimum.reduce(corners), bins.starts[:-1])


def _get_amount_arguments(bins: Bins, objective: Objective) -> tuple[_Amounts, _Amounts, list[_Amounts]]:
    """Return the amount arguments of the utility: at each bin's end, at the origin, and at both extremes in a bin."""
    if not objective.uses_amounts:
        return (), (), [()]
    total_amount = get_total_amount(bins)
    total_per_bin = bins.repeat_per_bin(total_amount)
    midpoint = bins.cumulative_amount - bins.amount / 2
    half_range = bins.amount_size / 2 + bins.amount_slack
    return (
        (bins.cumulative_amount, total_per_bin),
        (0 * total_amount, total_amount),
        [(midpoint - half_range, total_per_bin), (midpoint + half_range, total_per_bin)],
    )


def make_youden_objective() -> Objective:
    """Return the objective that maximizes Youden's J, TPR − FPR."""

    def compute_youden_j(tp: Array, fp: Array, positives: Array, negatives: Array) -> Array:
        # With a common denominator, equal values from integer counts compare equal.
        return compute_ratio(tp * negatives - fp * positives, positives * negatives)

    return Objective(compute_youden_j, "one class only")


def make_f_beta_objective(beta: float) -> Objective:
    """Return the objective that maximizes the F-beta score."""

    def compute_utility(tp: Array, fp: Array, positives: Array, negatives: Array) -> Array:
        return np.where(positives > 0, compute_f_beta(tp, fp, positives, beta), np.nan)

    return Objective(compute_utility, "no positives")


def make_profit_objective(payoff: Payoff) -> Objective:
    """Return the objective that maximizes the profit under `payoff`."""
    uses_amounts = bool(payoff.tp_amount or payoff.fn_amount)
    return Objective(
        payoff.compute_profit, "one class only", allows_origin=True, uses_amounts=uses_amounts, is_per_row=True
    )


def make_constrained_objective(requirement: str, value: float) -> Objective:
    """Return the objective for the constraint that `requirement` is at least, or at most, `value`.

    - "precision" (at least) and "fpr" (at most) maximize recall.
    - "recall" (at least) minimizes the flagged weight.
    - "depth" (a fraction, at most) and "top" (a weight, at most) maximize the flagged weight.
    """
    lower_limit, upper_limit = value * (1 - 1e-13), value * (1 + 1e-13)

    def bound_utility(
        tp_low: Array, tp_high: Array, fp_low: Array, fp_high: Array, positives: Array, negatives: Array
    ) -> Array:
        total_weight = positives + negatives
        recall = np.where(positives > 0, compute_ratio(tp_high, positives), 0.0)
        min_depth = (tp_low + fp_low) / total_weight
        if requirement == "precision":
            is_feasible, utility = compute_ratio(tp_high, tp_high + fp_low) >= lower_limit, recall
        elif requirement == "recall":
            is_feasible, utility = compute_ratio(tp_high, positives) >= lower_limit, -min_depth
        elif requirement == "fpr":
            is_feasible, utility = compute_ratio(fp_low, negatives) <= upper_limit, recall
        else:
            max_depth = upper_limit / total_weight if requirement == "top" else upper_limit
            is_feasible, utility = min_depth <= max_depth, np.minimum((tp_high + fp_high) / total_weight, max_depth)
        return np.where(is_feasible, utility, np.nan)

    def compute_utility(tp: Array, fp: Array, positives: Array, negatives: Array) -> Array:
        return bound_utility(tp, tp, fp, fp, positives, negatives)

    def compute_unconstrained_utility(tp: Array, fp: Array, positives: Array, negatives: Array) -> Array:
        if requirement in ("precision", "fpr"):
            return compute_ratio(tp, positives)
        return (tp + fp) / (positives + negatives)

    def get_capacity(bins: Bins) -> tuple[Array, Array]:
        if requirement == "fpr":
            return bins.fp, value * bins.negatives
        max_weight = np.full(len(bins), value) if requirement == "top" else value * bins.total_weight
        return bins.tp + bins.fp, max_weight

    is_upper_limit = requirement in ("fpr", "depth", "top")
    return Objective(
        compute_utility,
        f"no threshold gives {requirement} {value:g}",
        allows_origin=is_upper_limit,
        bound_utility=bound_utility,
        is_per_row=requirement == "top",
        needs_labels=requirement not in ("depth", "top"),
        get_capacity=get_capacity if is_upper_limit else None,
        compute_unconstrained_utility=compute_unconstrained_utility,
    )
