"""The exact path for rows that fit in memory, when the bins of all their models and breakdowns do not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core.group_keys import find_rows
from spark_eval.engine.aggregates import GroupAggregates
from spark_eval.engine.exact.group_statistics import aggregate_in_memory
from spark_eval.engine.exact.records import GroupingSpec
from spark_eval.engine.exact.scan import BinsFunction
from spark_eval.engine.tuning import Tuning


@dataclass(frozen=True)
class InMemoryScan:
    """A counterpart of `ExactScan` that recomputes the segments' bins on demand, one model and breakdown at a time."""

    rows: pa.Table
    grouping: GroupingSpec
    tuning: Tuning

    def collect_aggregates(self) -> GroupAggregates:
        """Return the sums of all groups, and the bins of the totals."""
        total_aggregates = aggregate_in_memory(self.rows, self.grouping.select_totals(), self.tuning)
        segment_aggregates = [
            replace(aggregates, bins=None, in_memory_group_indices=aggregates.in_memory_group_indices[:0])
            for aggregates in self._iter_segment_aggregates()
        ]
        return GroupAggregates.concat_groups([total_aggregates, *segment_aggregates])

    def map_bins(self, expected: GroupAggregates, function: BinsFunction) -> Iterator[Any]:
        """Apply `function` to the keys and bins of the `expected` groups."""
        for aggregates in self._iter_segment_aggregates():
            aggregates = aggregates.take_groups(np.flatnonzero(find_rows(aggregates.keys, expected.keys) >= 0))
            if aggregates.bins is not None:
                yield from function(aggregates.keys.take(aggregates.in_memory_group_indices), aggregates.bins)

    def _iter_segment_aggregates(self) -> Iterator[GroupAggregates]:
        for pair_grouping in self.grouping.select_segments().split_by_pair():
            yield aggregate_in_memory(self.rows, pair_grouping, self.tuning)
