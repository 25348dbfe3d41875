"""`Metric`, the declaration of a metric, which gates, the store, the report and the docs read."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spark_eval.core.arrays import Array, Columns

UNBOUNDED_RANGE = (-np.inf, np.inf)
NON_NEGATIVE_RANGE = (0.0, np.inf)
SIGNED_UNIT_RANGE = (-1.0, 1.0)


@dataclass(frozen=True)
class Metric:
    """One column of a task's `metrics` table.

    Attributes:
        title: The display name.
        formula: Computes the column from the per-group sums and the metrics declared before it, such as `sums["auc"]`.
            If None, the metric is one of the sums, or is computed together with other metrics.
        bound_column: The column that bounds the approximation error, or None if the metric is exact.
        bound_factor: The error is at most this factor times `bound_column`.
        aliases: Other names under which users can request the metric.
        direction: "higher" or "lower", whichever is better, or None if neither is.
        value_range: The minimum and maximum possible values.
        description: A one-line explanation for readers of the report.
    """

    title: str
    formula: Callable[[Columns], Array] | None = None
    bound_column: str | None = None
    bound_factor: float = 1.0
    aliases: tuple[str, ...] = ()
    direction: str | None = None
    value_range: tuple[float, float] = (0.0, 1.0)
    description: str = ""
