"""The engine's entry point: `aggregate_rows` executes the planner's strategies until one gives a result."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_eval.core import limits
from spark_eval.core.arrays import Array
from spark_eval.core.bins import FINE_RESOLUTION, STORAGE_RESOLUTION
from spark_eval.core.group_keys import encode_rows, get_key_names
from spark_eval.core.settings import Settings
from spark_eval.engine import planner
from spark_eval.engine.aggregates import GroupAggregates
from spark_eval.engine.exact import partitioner
from spark_eval.engine.exact.group_statistics import aggregate_in_memory
from spark_eval.engine.exact.in_memory import InMemoryScan
from spark_eval.engine.exact.records import GroupingSpec
from spark_eval.engine.exact.scan import ExactScan
from spark_eval.engine.histogram import binned_scan
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.planner import InputStatistics, Method, Strategy
from spark_eval.engine.prepare.scan import PreparedScan
from spark_eval.engine.tuning import Tuning
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AggregationResult:
    """The aggregates of all groups, and the plans that later scans of the same rows can reuse."""

    scan: PreparedScan
    aggregates: GroupAggregates
    binned_result: binned_scan.BinnedResult | None = None  # if the bins of every group met the tolerance
    exact_scan: ExactScan | InMemoryScan | None = None  # recomputes the bins that `aggregates` lacks

    @property
    def settings(self) -> Settings:
        return self.scan.settings

    @property
    def tuning(self) -> Tuning:
        return self.scan.source.tuning

    @property
    def grouping(self) -> GroupingSpec:
        return GroupingSpec.from_settings(self.settings, self.scan.normalizer.key_schema)

    @property
    def path(self) -> str:
        """The public name of the method: "binned", "exact", or "mixed" if it differs between groups."""
        if self.binned_result:
            return "binned"
        return "mixed" if np.any(self.aggregates.sums.get("u_error", 0)) else "exact"


def aggregate_rows(scan: PreparedScan, *, for_storage: bool = False) -> AggregationResult:
    """Aggregate every group within the tolerance. With `for_storage`, the bins are also fine enough to be pooled."""
    aggregation = _StrategyRunner(scan, for_storage).run_strategies()
    scan.validate_totals(aggregation.aggregates.get_totals())
    _check_segment_count(aggregation.aggregates.keys.num_rows / len(scan.settings.models), scan.settings)
    return aggregation


class _StrategyRunner:
    """The state of one aggregation: the scan, and what its strategies have learned about the input."""

    def __init__(self, scan: PreparedScan, for_storage: bool) -> None:
        self.scan = scan
        self.for_storage = for_storage
        self.settings = scan.settings
        self.tuning = scan.source.tuning
        self.grouping = GroupingSpec.from_settings(scan.settings, scan.normalizer.key_schema)
        self.statistics = InputStatistics(
            scan.probe,
            scan.normalizer.key_schema,
            scan.expected_rows,
            cached_row_count=None if scan.cached_rows is None else scan.cached_rows.num_rows,
        )
        self.weighted_sample: tuple[pa.Table, float] | None = None
        self.binned_result: binned_scan.BinnedResult | None = None

    def run_strategies(self) -> AggregationResult:
        while True:
            strategy = planner.choose_strategy(
                self.statistics, self.settings, self.tuning, for_storage=self.for_storage
            )
            logger.info("Strategy %s: %s", strategy.method.name, strategy.reason)
            if (aggregation := self._execute_strategy(strategy)) is not None:
                return aggregation

    def _execute_strategy(self, strategy: Strategy) -> AggregationResult | None:
        """Return the result of `strategy`, or None if it only updates `statistics`."""
        if strategy.method in (Method.SAMPLE_ROWS, Method.BINNED) and self.statistics.sample is None:
            _reject_id_breakdowns(self.scan)  # before the first read of the entire input
        match strategy:
            case Strategy(Method.CACHE_ROWS):
                self._cache_rows()
            case Strategy(Method.SAMPLE_ROWS):
                sample, sampling_weight = self._get_sample()
                self.statistics = replace(self.statistics, sample=sample, expected_rows=len(sample) * sampling_weight)
            case Strategy(Method.BINNED, binning=Binning() as binning):
                self._run_binned_scan(binning)
            case Strategy(Method.IN_MEMORY | Method.IN_MEMORY_ON_DEMAND):
                return self._aggregate_cached_rows(keeps_all_bins=strategy.method is Method.IN_MEMORY)
            case Strategy(Method.ACCEPT_BINS):
                return self._get_binned_aggregation()
            case Strategy(Method.EXACT):
                return self._sort_groups(self.grouping)
            case Strategy(Method.EXACT_WITH_BINNED_TOTALS, binning=Binning() as binning):
                return self._sort_segments_and_bin_totals(binning)
            case Strategy(Method.EXACT_FOR_FAILING_GROUPS, failing_groups=np.ndarray() as failing_groups):
                return self._sort_failing_groups(failing_groups)
            case _:
                raise AssertionError(f"{strategy.method} lacks its arguments")
        return None

    def _cache_rows(self) -> None:
        cached_scan = self.scan.try_cache_rows(planner.get_max_cached_rows(self.settings, self.tuning))
        if cached_scan is None or cached_scan.cached_rows is None:
            self.statistics = replace(self.statistics, exceeds_cache=True)
        else:
            self.scan = cached_scan
            self.statistics = replace(self.statistics, cached_row_count=cached_scan.cached_rows.num_rows)

    def _get_sample(self) -> tuple[pa.Table, float]:
        """Return sampled rows and their sampling weight. Only the first call reads the input."""
        if self.weighted_sample is None:
            self.weighted_sample = self.scan.sample_rows()
        return self.weighted_sample

    def _run_binned_scan(self, binning: Binning) -> None:
        self.binned_result = binned_scan.run_binned_scan(self.scan, binning, max_bins=self.tuning.max_collected_bins)
        if self.binned_result is None:
            self.statistics = replace(self.statistics, has_binned_scan_failed=True)
            return
        aggregates = self.binned_result.aggregates
        totals = aggregates.get_totals()
        self.scan.validate_totals(totals)  # an invalid input must not cost a second scan
        row_count = sum(totals[name][:1].sum() for name in ("rows", *EXCLUDED_COUNT_COLUMNS))
        self.statistics = replace(self.statistics, binned_aggregates=aggregates, expected_rows=row_count)

    def _get_binned_aggregation(self) -> AggregationResult:
        assert self.binned_result is not None
        aggregates = self.binned_result.aggregates
        binned_result = None if aggregates.bins is None else self.binned_result
        return AggregationResult(self.scan, aggregates, binned_result=binned_result)

    def _aggregate_cached_rows(self, *, keeps_all_bins: bool) -> AggregationResult:
        rows = self.scan.cached_rows
        assert rows is not None
        if keeps_all_bins:
            return AggregationResult(self.scan, aggregate_in_memory(rows, self.grouping, self.tuning))
        in_memory_scan = InMemoryScan(rows, self.grouping, self.tuning)
        return AggregationResult(self.scan, in_memory_scan.collect_aggregates(), exact_scan=in_memory_scan)

    def _plan_exact_scan(self, grouping: GroupingSpec, sample: partitioner.ScoreSample | None = None) -> ExactScan:
        if sample is None:
            sample = partitioner.build_score_sample(*self._get_sample(), grouping)
            _check_segment_count(sample.keys.num_rows / len(self.settings.models), self.settings)
        resolution = FINE_RESOLUTION if sample.keys.num_rows <= self.tuning.max_fine_groups else STORAGE_RESOLUTION
        return ExactScan(self.scan, grouping, partitioner.plan_partitions(sample, self.tuning), resolution)

    def _sort_groups(self, grouping: GroupingSpec, sample: partitioner.ScoreSample | None = None) -> AggregationResult:
        exact_scan = self._plan_exact_scan(grouping, sample)
        aggregates, _ = exact_scan.collect_aggregates()
        return AggregationResult(self.scan, aggregates, exact_scan=exact_scan)

    def _sort_segments_and_bin_totals(self, binning: Binning) -> AggregationResult:
        exact_scan = self._plan_exact_scan(self.grouping.select_segments())
        segments, histogram = exact_scan.collect_aggregates(binning)
        totals = planner.get_totals_within_tolerance(histogram, binning, self.settings, self.for_storage)
        if totals is None:
            logger.info("Sorting the totals too: their bins miss tolerance=%g", self.settings.tolerance)
            totals = self._sort_groups(self.grouping.select_totals()).aggregates
        return AggregationResult(self.scan, GroupAggregates.concat_groups([totals, segments]), exact_scan=exact_scan)

    def _sort_failing_groups(self, failing_groups: Array) -> AggregationResult:
        assert self.binned_result is not None
        binned_aggregates = self.binned_result.aggregates
        failing = binned_aggregates.take_groups(failing_groups)
        passing = binned_aggregates.take_groups(np.setdiff1d(np.arange(len(binned_aggregates.keys)), failing_groups))

        _, distinct_pairs = encode_rows(failing.keys.select(["model", "breakdown"]))
        pairs = tuple((pair["model"], pair["breakdown"]) for pair in distinct_pairs.to_pylist())
        grouping = replace(self.grouping, model_breakdown_pairs=pairs, requested_keys=failing.keys)
        can_use_bins = partitioner.can_partition_from_bins(failing, self.tuning)
        aggregation = self._sort_groups(grouping, partitioner.build_sample_from_bins(failing) if can_use_bins else None)
        aggregates = GroupAggregates.concat_groups([aggregation.aggregates.align_with(failing), passing])
        return replace(aggregation, aggregates=aggregates)


def _check_segment_count(segment_count: float, settings: Settings) -> None:
    limits.check_segment_count(segment_count, len(settings.models), settings.segment_columns)


def _reject_id_breakdowns(scan: PreparedScan) -> None:
    """Check the segment limit on the first rows for each breakdown that is nearly unique in the probe, as an id is."""
    for columns in scan.settings.by:
        key_names = get_key_names(scan.settings, columns)
        if _count_distinct_rows(scan.probe.select(key_names)) > 0.98 * scan.probe.num_rows:
            head = scan.select_fields(key_names).read_head(2 * limits.MAX_SEGMENTS)
            _check_segment_count(_count_distinct_rows(head.select(key_names)), scan.settings)


def _count_distinct_rows(table: pa.Table) -> int:
    return int(encode_rows(table)[1].num_rows)
