"""The search for one model's weak segments.

1. One scan builds a histogram per feature combination, from which every candidate is tested against the null model.
2. The significant candidates with the highest impact are the finalists. A second scan sums the rows by the set of
   finalists that contain them, and with `cluster` a third estimates the variance inflation.
3. Finalists are selected greedily, and the others are tested again on the rows that no selected finalist contains.

Each candidate has two tests: "level" (miscalibration) and "ranking" (a low AUC). A test statistic is minus the
logarithm of a bound on the p-value. Impact is the fraction of the log loss that correcting the segment would save.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spark_eval.analysis.segment_search.candidates import (
    Candidate,
    FeatureCombination,
    is_in_candidate,
    list_bin_ranges,
    select_disjoint_candidates,
)
from spark_eval.analysis.segment_search.scan import CandidateScanner
from spark_eval.core.arrays import Array, Columns, compute_ratio, take_rows
from spark_eval.core.bins import STORAGE_RESOLUTION, Bins, Resolution
from spark_eval.engine.exact.group_statistics import aggregate_in_memory
from spark_eval.engine.exact.records import GroupingSpec
from spark_eval.engine.features.feature_samples import FeatureSample, get_feature_alias
from spark_eval.engine.features.sql_filters import FilterWriter
from spark_eval.metrics import residual_tests
from spark_eval.metrics.discrimination import compute_discrimination_metrics
from spark_eval.metrics.residual_tests import NullModel, compute_binned_auc, compute_expected_weights

COARSE_RESOLUTION = Resolution(max_class_fraction=1 / 24, tail_step=1.0)
MAX_FINALISTS = 62  # each is one bit of an int64
MAX_FINALISTS_PER_FEATURE = 12
MAX_FINALISTS_PER_COMBINATION = 4  # of two or more features
MAX_ALTERNATIVES = 3
# A finalist whose remaining rows keep less of its impact than this is only the fringe of a selected finalist.
MIN_REMAINING_IMPACT_FRACTION = 0.25
DECISIVE_AUC_GAP = 0.1  # above this, a segment that fails both tests is reported as "ranking"
_TEST_NAMES = ("level", "ranking")


@dataclass(frozen=True)
class _TestResults:
    """The outcome of the two tests, with one element per finalist."""

    is_ranking: Array  # whether the reported test is "ranking" rather than "level"
    impact: Array  # 0 unless a test is significant and its effect is large enough
    statistic: Array  # of the reported test


class ModelSearch:
    """The search over the rows of `scanner`.

    Args:
        scanner: the scans over the model's rows.
        samples: one sample per feature, from which the SQL predicates are derived.
        bins: the score histogram of all the model's rows.
        log_test_count: the logarithm of the number of tests, for the Bonferroni correction.
        alpha: the family-wise error rate.
    """

    def __init__(
        self,
        scanner: CandidateScanner,
        samples: Sequence[FeatureSample],
        bins: Bins,
        log_test_count: float,
        alpha: float,
    ) -> None:
        self.scanner = scanner
        self.samples = samples
        self.log_test_count = log_test_count
        self.critical_value = log_test_count - math.log(alpha)
        # The tests use coarse score bins, and the reported AUC fine ones. Both ascend, whereas `Bins` descend.
        fine_bins = bins.compact_bins(STORAGE_RESOLUTION)
        self.fine_edges = fine_bins.lo[:-1][::-1]
        self.has_multiple_scores = fine_bins.has_multiple_scores.any()
        self.coarse_edges = _compute_coarse_edges(fine_bins)
        self.coarse_bin_indices = np.searchsorted(self.coarse_edges, fine_bins.lo[::-1], "right")  # per fine bin

    def find_segments(self, combinations: Sequence[FeatureCombination]) -> list[dict[str, Any]]:
        """Return one output record per weak segment. `combinations` must be ordered by size."""
        histograms = self.scanner.compute_histograms(combinations, self.coarse_edges)
        null_model = NullModel.from_weights(histograms[0][0].sum(axis=0), histograms[0][-1].sum(axis=0))
        if not (finalists := self._select_finalists(combinations, histograms, null_model)):
            return []
        overlaps = self.scanner.compute_overlaps(finalists, self.fine_edges)
        deviations = self._compute_deviations(overlaps, len(finalists))
        inflation = self._compute_cluster_inflation(finalists, deviations, null_model)
        test_results = self._test_deviations(deviations, inflation)
        has_missing = {
            combination[0]: bool(histogram[0, -1].any())
            for combination, histogram in zip(combinations, histograms, strict=True)
            if len(combination) == 1
        }
        return [
            {
                "segment": self._format_filter(finalists[index], has_missing),
                "kind": "ranking" if test_results.is_ranking[index] else "level",
                "impact": test_results.impact[index],
                "p_value_adjusted": math.exp(min(self.log_test_count - test_results.statistic[index], 0)),
                **self._compute_metrics(finalists[index], take_rows(overlaps, _is_member(overlaps, index)), null_model),
            }
            for index in self._select_independent_finalists(overlaps, test_results.impact, inflation)
        ]

    def _select_finalists(
        self, combinations: Sequence[FeatureCombination], histograms: list[Array], null_model: NullModel
    ) -> list[Candidate]:
        """Return the significant candidates with the highest impact, at most a few per combination.

        A candidate must exceed the impact of each parent, which lacks one of its conditions, by a margin.
        """
        all_bin_ranges = [list_bin_ranges(feature) for feature in self.scanner.features]
        max_depth = len(combinations[-1])
        margin = self.critical_value / 2 * null_model.max_increment / null_model.loss
        impacts: dict[FeatureCombination, Array] = {}
        scored_candidates: list[tuple[float, Candidate]] = []
        for combination, histogram in zip(combinations, histograms, strict=True):
            bin_ranges = [all_bin_ranges[feature_index] for feature_index in combination]
            moments = _sum_over_ranges(null_model.compute_moments(histogram[0], histogram[-1]), bin_ranges)
            # A cheap upper bound screens out most candidates. Parents are exempt, because their impact is needed.
            screening_limit = self.critical_value if len(combination) == max_depth else 0
            screened_indices = np.nonzero(residual_tests.bound_test_statistic(moments) > screening_limit)
            deviations = residual_tests.compute_deviations(moments[screened_indices], null_model)
            statistics = np.maximum(*residual_tests.compute_test_statistics(deviations))

            impact = impacts[combination] = np.zeros(moments.shape[:-1])
            impact[screened_indices] = deviations["level_impact"] + deviations["ranking_impact"]
            is_eligible = np.zeros(impact.shape, bool)
            is_eligible[screened_indices] = statistics > self.critical_value
            if len(combination) > 1:
                for axis in range(len(combination)):
                    parent_impact = impacts[combination[:axis] + combination[axis + 1 :]]
                    is_eligible &= impact > np.expand_dims(parent_impact, axis) + margin
            max_count = MAX_FINALISTS_PER_FEATURE if len(combination) == 1 else MAX_FINALISTS_PER_COMBINATION
            scored_candidates += select_disjoint_candidates(combination, bin_ranges, impact, is_eligible, max_count)
        return [candidate for _, candidate in sorted(scored_candidates, reverse=True)[:MAX_FINALISTS]]

    def _compute_deviations(self, overlaps: Columns, finalist_count: int) -> Columns:
        """Return each finalist's deviations within `overlaps`, from a null model that is fitted to `overlaps`."""
        score_slot_count = 2 * (len(self.coarse_edges) + 1)
        score_slots = 2 * self.coarse_bin_indices[overlaps["score_bin"]] + overlaps["positive"]
        subsets = [np.flatnonzero(_is_member(overlaps, index)) for index in range(finalist_count)]
        subsets.append(np.arange(len(score_slots)))  # the last subset is all rows

        def sum_by_subset(values: Array) -> Array:
            sums = [np.bincount(score_slots[indices], values[indices], score_slot_count) for indices in subsets]
            return np.array(sums, dtype=float).reshape(len(subsets), -1, 2)

        weight, squares = sum_by_subset(overlaps["weight"]), sum_by_subset(overlaps["squares"])
        null_model = NullModel.from_weights(weight[-1], squares[-1])
        deviations = residual_tests.compute_deviations(null_model.compute_moments(weight, squares), null_model)
        expected_auc, _ = compute_binned_auc(compute_expected_weights(weight, null_model.rate))
        deviations["auc_gap"] = expected_auc - compute_binned_auc(weight)[0]
        deviations["all_variance"] = np.full(len(subsets), weight[-1].sum(axis=1) @ null_model.variance)
        return take_rows(deviations, slice(finalist_count))

    def _compute_cluster_inflation(
        self, finalists: list[Candidate], deviations: Columns, null_model: NullModel
    ) -> Columns:
        """Return the design effects of `cluster` per finalist: that of each test, and that of "all" rows.

        A finalist's factor is estimated from its own rows, and is at least the factor of all rows, which is at least 1.
        """
        if self.scanner.aggregation.settings.cluster is None:
            return dict.fromkeys((*_TEST_NAMES, "all"), np.ones(len(finalists)))
        # The empty candidate selects all rows. Each finalist follows twice: for its level, and for its slope.
        residuals = np.broadcast_to(null_model.residual, (len(finalists) + 1, *null_model.residual.shape))
        slopes = null_model.residual * (null_model.rank[:, None] - deviations["centre"][:, None, None])
        values = np.concatenate([residuals, slopes])
        squares = self.scanner.sum_cluster_squares([(), *finalists, *finalists], self.coarse_edges, values)
        inflation = {"all": np.maximum(squares[0] / deviations["all_variance"], 1)}
        for test_name, test_squares in zip(_TEST_NAMES, np.split(squares[1:], 2), strict=True):
            design_effect = compute_ratio(test_squares, deviations[f"{test_name}_variance"])
            inflation[test_name] = np.fmax(design_effect, inflation["all"])
        return inflation

    def _test_deviations(self, deviations: Columns, inflation: Columns) -> _TestResults:
        """Run both tests with the variances multiplied by `inflation`, and choose the one to report."""
        for test_name in _TEST_NAMES:
            deviations = deviations | {
                f"{test_name}_variance": deviations[f"{test_name}_variance"] * inflation[test_name],
                f"{test_name}_jump": deviations[f"{test_name}_jump"] * inflation["all"],
            }
        level_statistic, ranking_statistic = residual_tests.compute_test_statistics(deviations)
        level_impact, ranking_impact = deviations["level_impact"], deviations["ranking_impact"]
        level_shift, auc_gap = np.abs(deviations["shift"]), deviations["auc_gap"]
        is_miscalibrated = (level_statistic > self.critical_value) & (level_shift >= residual_tests.MIN_LEVEL_SHIFT)
        has_low_auc = (ranking_statistic > self.critical_value) & (auc_gap >= residual_tests.MIN_AUC_GAP)
        is_ranking = has_low_auc & (~is_miscalibrated | (ranking_impact >= level_impact) | (auc_gap > DECISIVE_AUC_GAP))
        return _TestResults(
            is_ranking=is_ranking,
            impact=(level_impact + ranking_impact) * (is_miscalibrated | has_low_auc),
            statistic=np.where(is_ranking, ranking_statistic, level_statistic),
        )

    def _select_independent_finalists(self, overlaps: Columns, full_impact: Array, inflation: Columns) -> list[int]:
        """Repeatedly select the finalist with the highest impact, remove its rows, and test the others again."""
        selected_indices: list[int] = []
        impact = full_impact
        is_remaining = np.ones(len(overlaps["membership"]), bool)

        def compute_impact_without(finalist_index: int) -> Array:
            other_rows = take_rows(overlaps, is_remaining & ~_is_member(overlaps, finalist_index))
            if not all(other_rows["weight"][other_rows["positive"] == label_class].any() for label_class in (0, 1)):
                return np.zeros(len(full_impact))
            deviations = self._compute_deviations(other_rows, len(full_impact))
            other_impact = self._test_deviations(deviations, inflation).impact
            return other_impact * (other_impact > MIN_REMAINING_IMPACT_FRACTION * full_impact) * (full_impact > 0)

        while impact.any():
            worst_index = int(impact.argmax())
            residual_impact = compute_impact_without(worst_index)
            # The worst finalist may be just the strongest part of an overlapping one. That alternative is preferred
            # if it stays significant without the worst's rows, while the worst does not without the alternative's.
            is_in_worst = _is_member(overlaps, worst_index)
            alternative_indices = [
                index
                for index in np.argsort(-residual_impact).tolist()
                if residual_impact[index] and (_is_member(overlaps, index) & is_in_worst).any()
            ]
            for alternative_index in alternative_indices[:MAX_ALTERNATIVES]:
                alternative_impact = compute_impact_without(alternative_index)
                if not alternative_impact[worst_index]:
                    worst_index, residual_impact = alternative_index, alternative_impact
                    break
            selected_indices.append(worst_index)
            impact = residual_impact
            is_remaining = is_remaining & ~_is_member(overlaps, worst_index)
        return selected_indices

    def _compute_metrics(self, candidate: Candidate, segment_sums: Columns, null_model: NullModel) -> dict[str, Any]:
        """Return the observed and the expected metrics of `candidate`, from its rows of the overlaps."""
        score_slot_count = 2 * len(self.coarse_bin_indices)
        weight = np.bincount(segment_sums["score_slot"], segment_sums["weight"], score_slot_count).reshape(-1, 2)
        expected_weight = compute_expected_weights(weight, null_model.rate[self.coarse_bin_indices])
        if (auc := self._compute_exact_auc(candidate)) is not None:
            error_bound = 0 * auc  # NaN if the AUC is undefined
        else:
            auc, error_bound = compute_binned_auc(weight)
            error_bound = error_bound * self.has_multiple_scores
        return {
            "rows": round(segment_sums["rows"].sum()),
            "auc": float(auc),
            "auc_expected": float(compute_binned_auc(expected_weight)[0]),
            "positives": weight[:, 1].sum(),
            "positives_expected": expected_weight[:, 1].sum(),
            "auc_error_bound": float(error_bound),
        }

    def _compute_exact_auc(self, candidate: Candidate) -> Array | None:
        """Return the exact AUC of `candidate` if all rows are cached in memory, else None."""
        aggregation, features = self.scanner.aggregation, self.scanner.features
        if (rows := aggregation.scan.cached_rows) is None:
            return None
        feature_bins = {get_feature_alias(index): features[index].assign_bins(rows) for index, _, _ in candidate}
        grouping = GroupingSpec(aggregation.settings, aggregation.grouping.key_schema, ((self.scanner.model_index, 0),))
        segment_rows = rows.select(grouping.columns).filter(is_in_candidate(candidate, feature_bins, len(rows)))
        segment_aggregates = aggregate_in_memory(segment_rows, grouping, aggregation.tuning)
        return compute_discrimination_metrics(segment_aggregates.sums)["auc"][0]

    def _format_filter(self, candidate: Candidate, has_missing: dict[int, bool]) -> str:
        """Return the Spark SQL predicate of `candidate`. `has_missing` is by feature index."""
        features, scan = self.scanner.features, self.scanner.aggregation.scan
        return " AND ".join(
            FilterWriter(features[index], self.samples[index], scan, has_missing[index]).format_filter(*bin_range)
            for index, *bin_range in candidate
        )


def _is_member(overlaps: Columns, finalist_index: int) -> Array:
    """Return the mask of the rows of `overlaps` that belong to a finalist."""
    return (overlaps["membership"] >> finalist_index & 1) == 1


def _sum_over_ranges(values: Array, bin_ranges: Sequence[Array]) -> Array:
    """Replace each leading axis of `values`, a feature's bins, with the sums over that feature's `bin_ranges`."""
    for axis, ranges in enumerate(bin_ranges):
        prefix_sums = np.cumsum(np.insert(values, 0, 0, axis=axis), axis=axis)
        values = prefix_sums.take(ranges[:, 1] + 1, axis=axis) - prefix_sums.take(ranges[:, 0], axis=axis)
    return values


def _compute_coarse_edges(bins: Bins) -> Array:
    """Return the ascending edges of score bins at `COARSE_RESOLUTION`.

    Each bin holds a small fraction of either class, the bins are finer in the tails, and a heavy bin stays separate.
    """
    max_fraction = COARSE_RESOLUTION.max_class_fraction
    cumulative_fraction = np.clip((bins.tp + bins.fp) / bins.total_weight, 1e-9, 1 - 1e-9)
    scaled_positions = (
        bins.tp / bins.positives / max_fraction,
        bins.fp / bins.negatives / max_fraction,
        np.log(cumulative_fraction / (1 - cumulative_fraction)) / COARSE_RESOLUTION.tail_step,
    )
    is_boundary = np.any([np.diff(np.floor(position + 1e-9)) != 0 for position in scaled_positions], axis=0)
    is_next_bin_heavy = (bins.pos + bins.neg)[1:] > bins.total_weight * max_fraction
    is_edge = is_boundary | (np.append(is_boundary[1:], False) & is_next_bin_heavy)
    return bins.lo[:-1][is_edge][::-1]
