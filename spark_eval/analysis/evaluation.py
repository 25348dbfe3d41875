"""The data behind a result: its groups, their metrics, and the state from which all further tables are computed.

`state.py` defines the states, `row_access.py` rescans the input, and `serialization.py` converts to plain tables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.state import AdditiveState, BinBatch, HistogramState, Kernel
from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns
from spark_eval.core.bins import Bins
from spark_eval.core.errors import NoDataError, SparkEvalError, format_suggestion
from spark_eval.core.group_tables import TOTAL_SEGMENT, attach_group_columns, to_public_table
from spark_eval.core.serialization import to_pandas
from spark_eval.core.settings import Settings
from spark_eval.engine.runner import AggregationResult
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS, MISSING_COUNT_COLUMNS
from spark_eval.metrics.unlabelled import mask_label_metrics

MAX_SUGGESTION_CANDIDATES = 5000  # the segments that are searched for a name close to an unknown one


def get_group_signs(groups: pa.Table, settings: Settings) -> Array:
    """Return -1.0 for each row of `groups` whose model is in `lower_is_positive`, and 1.0 for the others."""
    return np.where(np.isin(groups["model"].to_numpy(), settings.lower_is_positive), -1.0, 1.0)


@dataclass(frozen=True)
class Evaluation:
    """The evaluation of some models on some segments. A group is one (model, segment) pair.

    Attributes:
        groups: a row per group, in display order: `model`, `segment`, `breakdown` and the segment's key columns.
        metrics: a value per group. With a `HistogramState`, all binary metrics; otherwise only the row counts.
        aggregation: the scan that produced a `HistogramState`, through which `row_access.py` rescans the input. None
            in a loaded, unpickled or pooled evaluation.
        pooled_settings: the settings of each part, if the evaluation is pooled.
    """

    settings: Settings
    groups: pa.Table
    metrics: Columns
    state: HistogramState | AdditiveState
    aggregation: AggregationResult | None = None
    pooled_settings: tuple[Settings, ...] = ()

    def __post_init__(self) -> None:
        # Every evaluation is constructed here, whether it is scanned, loaded, unpickled, pooled or streamed.
        if not self.has_labels:
            object.__setattr__(self, "metrics", mask_label_metrics(self.metrics))

    @property
    def histograms(self) -> HistogramState:
        """The histogram state, which is empty if the state is additive."""
        return self.state if isinstance(self.state, HistogramState) else HistogramState()

    @property
    def bins(self) -> Bins | None:
        """The bins of `in_memory_group_indices`."""
        return self.histograms.bins

    @property
    def in_memory_group_indices(self) -> Array:
        return self.histograms.in_memory_group_indices

    @property
    def sums(self) -> pa.Table | None:
        """The cells of an additive state."""
        return self.state.sums if isinstance(self.state, AdditiveState) else None

    @property
    def by_class(self) -> Evaluation | None:
        """The evaluation of the binarized classes of an additive state."""
        return self.state.by_class if isinstance(self.state, AdditiveState) else None

    @property
    def total_group_indices(self) -> Array:
        """The index of each model's total."""
        return np.flatnonzero(self.groups["breakdown"].to_numpy() == 0)

    @property
    def rows_read(self) -> Array:
        """Each model's count of input rows. `rows_missing` includes a ranking's rows with no group."""
        other_exclusions = [name for name in EXCLUDED_COUNT_COLUMNS if name not in MISSING_COUNT_COLUMNS]
        count_names = ("rows", "rows_missing", *other_exclusions)
        return np.sum([self.metrics[name][self.total_group_indices] for name in count_names], axis=0)

    @property
    def group_models(self) -> Array:
        """The name of each group's model."""
        return self.groups["model"].to_numpy()

    @property
    def group_signs(self) -> Array:
        """The factor of each group's scores that makes higher mean positive."""
        return get_group_signs(self.groups, self.settings)

    @property
    def has_labels(self) -> bool:
        return self.settings.label is not None

    @property
    def has_amounts(self) -> bool:
        return self.settings.amount is not None

    @property
    def can_rescan(self) -> bool:
        """Whether the input can be scanned again for finer bins."""
        return (self.by_class or self).aggregation is not None

    def find_segment_groups(self, segment: str) -> Array:
        """Return the index of the group named `segment` in each model that has it. Raises if none has."""
        segment_names = self.groups["segment"].to_numpy()
        group_indices = np.flatnonzero(segment_names == segment)
        if not len(group_indices):
            suggestion = format_suggestion(str(segment), segment_names[:MAX_SUGGESTION_CANDIDATES])
            raise SparkEvalError(f'There is no segment "{segment}". {suggestion}')
        return group_indices

    def get_group_index(self, model: str, segment: str) -> int:
        """Return the index of one group. Raises if there is no such `model` or `segment`."""
        self.settings.get_model_index(model)
        group_indices = np.intersect1d(np.flatnonzero(self.group_models == model), self.find_segment_groups(segment))
        if not len(group_indices):
            raise SparkEvalError(f'"{model}" has no segment "{segment}".')
        return int(group_indices[0])

    def to_frame(self, columns: Columns) -> pd.DataFrame:
        """Convert `columns` to a public table, replacing `group` by the model, the segment and its typed values."""
        return to_pandas(to_public_table(attach_group_columns(self.groups, columns), self.settings))

    def with_bins(self, bins: Bins) -> Evaluation:
        """Return a copy with other `bins` for the same in-memory groups."""
        return replace(self, state=replace(self.histograms, bins=bins))

    def with_by_class(self, by_class: Evaluation | None) -> Evaluation:
        """Return a copy of this additive evaluation with another evaluation of its binarized classes."""
        assert isinstance(self.state, AdditiveState)
        return replace(self, state=replace(self.state, by_class=by_class))

    def with_all_scores(self, all_scores: Callable[[], Evaluation] | None) -> Evaluation:
        """Return a copy of this histogram evaluation with another `HistogramState.all_scores`."""
        assert isinstance(self.state, HistogramState)
        return replace(self, state=replace(self.state, all_scores=all_scores))

    def with_exact_tables(self) -> Evaluation:
        """Return a copy with `tolerance=0`, whose tables refine the ambiguous bins."""
        return replace(self, settings=replace(self.settings, tolerance=0.0))

    def select_groups(self, group_indices: Array) -> Evaluation:
        """Return a copy with only the in-memory bins of `group_indices`. `groups` and `metrics` are unchanged."""
        if not isinstance(self.state, HistogramState):
            return self
        return replace(self, state=self.state.select_groups(group_indices))

    def select_segment(self, segment: str = TOTAL_SEGMENT) -> Evaluation:
        """Return a copy with only the in-memory bins of `segment`, whose tables never rescan the input."""
        group_indices = np.flatnonzero(self.groups["segment"].to_numpy() == segment)
        return replace(self.select_groups(group_indices), aggregation=None)

    def collect_groups(self, group_indices: Array) -> Evaluation:
        """Return a copy with the bins of `group_indices` in memory, whose tables never rescan the input."""
        if not isinstance(self.state, HistogramState):
            return self
        nonempty_indices = group_indices[self.metrics["rows"][group_indices] > 0]
        state = self.state.collect_groups(self.groups, nonempty_indices, self.settings.thresholds)
        return replace(self, state=state, aggregation=None)

    def apply_kernel(self, kernel: Kernel, rows_per_group: Array | int = 1) -> Columns:
        """Return the output of `kernel` for all groups that have bins. Its `group` column indexes `groups`.

        `rows_per_group` is the expected size of the output, which is checked against `limits.MAX_TABLE_ROWS` first.
        """
        if self.histograms.map_remote_bins is None:
            has_bins = np.isin(np.arange(self.groups.num_rows), self.in_memory_group_indices)
        else:
            has_bins = self.metrics["rows"] > 0
        if not has_bins.any():
            raise NoDataError("This result has no usable row, so it has no such table.")
        hint = "Request fewer bands or points; for curves, use curve_frame()."
        limits.check_limit(int(np.sum(rows_per_group * has_bins)), limits.MAX_TABLE_ROWS, "rows in one table", hint)
        return self.histograms.apply_kernel(self.groups, kernel, int(has_bins.sum()))

    def iter_bins(self) -> Iterator[BinBatch]:
        """Yield the bins of every group that has usable rows, in batches."""
        return self.histograms.iter_bins(self.groups, self.settings.thresholds)
