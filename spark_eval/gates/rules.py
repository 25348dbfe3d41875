"""Quality gates, declared as data. Pickles refer to `Gate` by this module's path."""

import dataclasses
import math
import numbers
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from spark_eval.core.argument_binding import bind_arguments
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import parse_period
from spark_eval.core.validation import (
    normalize_per_model_numbers,
    to_tuple,
    validate_choice,
    validate_fraction,
    validate_integer,
)
from spark_eval.gates.metric_index import get_metric_index

if TYPE_CHECKING:
    from spark_eval.gates.gate_support import GateMetric

OPERATING_POINT_TYPES = ("threshold", "depth", "top", "fpr", "recall")
LIMIT_FIELDS = ("min", "warn_min", "warn_max", "max")


@dataclass(frozen=True)
class Gate:
    """A limit on a metric, or on its difference from a baseline. A gate that cannot be checked fails at any `level`.

    Attributes:
        metric: a column of `metrics`; `ece` or `psi`; with `at`, a rate, `lift`, `captured` or a partial AUC; or, with
            `table`, any column of that table.
        min, max: the red limits, whose breach has the status `level`. With a baseline they bound the difference, so
            `min=-0.01` allows a small drop.
        warn_min, warn_max: the amber limits, whose breach has the status `"warn"`.
        at: the operating point, for all models or as a dict per model. For a ranking or `top_k_accuracy`, k.
        on: the unit of `at`: `"threshold"`, `"depth"`, `"top"` (rows), `"fpr"` or `"recall"`. By default it is a
            threshold for a rate, a depth for `lift` and `captured`, and an FPR for a partial AUC.
        per_segment: find a rate's threshold within each segment. By default, all segments share the total's.
        level: `"fail"` or `"warn"`.
        model: the model to check; by default, each but the baseline.
        segments: `"total"`, `"each"`, or names of breakdowns and segments, such as `"country"` or `"country=DE"`.
        table: check each row of this table, such as `"grades"`.
        baseline: another model of the same run.
        previous: the number of earlier runs whose mean is the baseline. For `psi`, they are pooled into the reference.
            Runs that failed this gate are excluded.
        max_age: the maximum age of the last run, in periods; by default, derived from the interval between runs.
        baseline_since: accept the run of this period as the new level, and ignore the runs before it.
        reference_date: one earlier run as the baseline or reference.
        relative: bound the difference as a fraction of the baseline.
        significant: True, or a false alarm rate other than 0.05. A drop of AUC or Gini below a limit of 0 or less
            then counts only if it is also significant, among all the verdicts of this gate.
        name: the gate's text in verdicts; by default, a description of its metric and limits.
        min_positives: a group with fewer positive rows is skipped, unless missing scores or labels are the cause.
        allow_missing: do not fail on a segment or model that has vanished, on a roll-up's periods that have no run,
            or when `min_positives` skips every group.

    Example:
        >>> print(spark_eval.Gate("recall", at=0.01, on="fpr", min=0.6, warn_min=0.7))
        recall at fpr 0.01 >= 0.6, warn unless >= 0.7
    """

    metric: str
    min: float | None = None
    max: float | None = None
    at: float | dict[str, float] | None = None
    level: str = "fail"
    model: str | None = None
    segments: str | list[str] = "total"
    baseline: str | None = None
    previous: int | None = None
    reference_date: Any = None
    relative: bool = False
    min_positives: float = 0
    name: str | None = None
    _: dataclasses.KW_ONLY
    warn_min: float | None = None
    warn_max: float | None = None
    on: str | None = None
    table: str | None = None
    significant: bool | float = False
    max_age: int | None = None
    per_segment: bool = False
    baseline_since: Any = None
    allow_missing: bool = False

    def __post_init__(self) -> None:
        if self.table is None:
            validate_choice(str(self.metric).lower(), "A gate's metric", get_metric_index().canonical_names)
        validate_choice(self.level, "A gate's level", ("fail", "warn"))
        self._validate_limits()
        self._validate_operating_point()
        self._validate_scope()
        self._validate_baseline()

    def _raise_invalid(self, problem: str) -> NoReturn:
        raise SparkEvalError(f"The gate on {self.metric} {problem}.")

    def _validate_limits(self) -> None:
        limits = self.limits
        if not limits or any(not isinstance(limit, numbers.Real) or math.isnan(limit) for limit in limits):
            self._raise_invalid("needs a number as min, max, warn_min or warn_max")
        if limits != sorted(limits):
            self._raise_invalid("needs its limits in the order min, warn_min, warn_max, max")
        value_range = next((metric.value_range for metric in self._declarations if metric.value_range), None)
        if self.table or self.baseline or self.needs_store or value_range is None:
            return
        low, high = value_range
        if not (low <= limits[0] <= 2 * high or self.max == limits[0]):
            self._raise_invalid(f"has the limit {limits[0]:g}, but the metric lies between {low:g} and {high:g}")

    def _validate_operating_point(self) -> None:
        """Reject what no task accepts. `GateSupport.compute_values` rejects what the result's task does not."""
        requires_point = [metric.requires_point for metric in self._declarations] if self.table is None else [False]
        if self.at is None and all(requires_point):
            self._raise_invalid("needs `at`: the threshold, depth, FPR or k")
        if self.at is not None and not any(requires_point):
            self._raise_invalid("takes no `at`")
        if self.on is not None and self.at is None:
            self._raise_invalid("takes `on` only with `at`")
        if self.on is not None:
            point_types = dict.fromkeys(name for metric in self._declarations for name in metric.point_types)
            validate_choice(self.on, f"`on` in the gate on {self.metric}", point_types)
        if self.per_segment and (self.at is None or self.point_type == "threshold"):
            self._raise_invalid(
                'has per_segment=True, but no threshold to find. Pass `at` with on="depth", "top", "fpr" or "recall"'
            )

    def _validate_scope(self) -> None:
        selectors = self.segment_selectors
        if not selectors or not all(isinstance(selector, str) and selector for selector in selectors):
            self._raise_invalid(
                f'has segments={self.segments!r}, which selects no segment. Pass "total", "each", or names of '
                'breakdowns and segments, such as "country" or "country=DE"'
            )
        if self.at == {}:
            self._raise_invalid('has at={}, which selects no model. Pass a number, or a dict such as {"score": 0.5}')
        if self.model is not None and self.model == self.baseline:
            self._raise_invalid(f'has model="{self.model}" as its own baseline. Name two different models')
        if not isinstance(self.min_positives, numbers.Real) or not 0 <= self.min_positives < math.inf:
            self._raise_invalid(f"has min_positives={self.min_positives!r}. Pass a finite number >= 0")

    def _validate_baseline(self) -> None:
        baseline_count = sum(value is not None for value in (self.baseline, self.previous, self.reference_date))
        if baseline_count > 1 or ((self.relative or self.significant) and not baseline_count):
            self._raise_invalid("takes one of baseline, previous and reference_date; relative and significant need one")
        if self.measures_drift and (self.baseline or self.relative):
            self._raise_invalid("takes previous or reference_date, not baseline or relative")
        if self.table is not None and baseline_count:
            self._raise_invalid("checks the rows of a table by its limits alone, with no baseline")
        if self.significant and not any(metric.has_significance_test for metric in self._declarations):
            self._raise_invalid(
                f"cannot be `significant`: only {' and '.join(_list_testable_metrics())} have that test"
            )
        if self.significant:
            validate_fraction(self.false_alarm_rate, "A gate's significant")
        for field_name in ("previous", "max_age"):
            if getattr(self, field_name) is not None:
                validate_integer(getattr(self, field_name), f"A gate's {field_name}", 1, 10_000)
        for field_name in ("reference_date", "baseline_since"):
            if getattr(self, field_name) is not None:
                parse_period(getattr(self, field_name), field_name)

    @property
    def metric_name(self) -> str:
        """The canonical name of `metric`, or the column of `table`."""
        return self.metric if self.table else get_metric_index().canonical_names[self.metric.lower()]

    @property
    def _declarations(self) -> "list[GateMetric]":
        """The metric of each task that has `metric_name`. For a column of `table`, there may be none."""
        return list(get_metric_index().declarations.get(self.metric_name, {}).values())

    @property
    def limits(self) -> list[float]:
        """The limits that are set, in the order of `LIMIT_FIELDS`."""
        return [getattr(self, field_name) for field_name in LIMIT_FIELDS if getattr(self, field_name) is not None]

    @property
    def segment_selectors(self) -> tuple[str, ...]:
        return to_tuple(self.segments)

    @property
    def point_type(self) -> str:
        """The value of `on`, or its default for this metric."""
        if self.on is not None:
            return self.on
        return next((metric.default_point_type for metric in self._declarations if metric.requires_point), "threshold")

    @property
    def measures_drift(self) -> bool:
        """Whether the value is a distance between two runs, as the PSI is."""
        return any(metric.measures_drift for metric in self._declarations)

    @property
    def counts_rows(self) -> bool:
        """Whether the metric describes the input, and so has a value for a group with no usable row."""
        return self.table in (None, "metrics") and any(metric.counts_rows for metric in self._declarations)

    @property
    def thresholds(self) -> list[float]:
        """The thresholds at which the first scan can count rows for this gate."""
        is_at_threshold = self.at is not None and self.point_type == "threshold"
        return list(normalize_per_model_numbers(self.at, "at")) if is_at_threshold else []

    @property
    def false_alarm_rate(self) -> float:
        return 0.05 if self.significant is True else float(self.significant)

    @property
    def needs_store(self) -> bool:
        return self.previous is not None or self.reference_date is not None

    @property
    def subject(self) -> str:
        """The metric with its table or operating point, as text."""
        if self.at is None:
            return self.metric + (f" in {self.table}" if self.table else "")
        if isinstance(self.at, dict):
            point = ", ".join(f"{value:.15g} for {model}" for model, value in self.at.items())
        else:
            point = f"{self.at:.15g}"
        return f"{self.metric} at {self.on + ' ' if self.on else ''}{point}{' per segment' * bool(self.per_segment)}"

    def __str__(self) -> str:
        """Return the text that identifies this gate in stored verdicts."""
        if self.name:
            return self.name
        subject = self.subject
        baseline = self.baseline or (self.previous and f"the last {self.previous} run(s)")
        if baseline := baseline or (self.reference_date and str(parse_period(self.reference_date))):
            relation = "relative to" if self.relative else "against" if self.measures_drift else "minus that of"
            subject += f" {relation} {baseline}"
        red_limits, amber_limits = format_limits(self.min, self.max), format_limits(self.warn_min, self.warn_max)
        text = f"{subject} {red_limits}" if red_limits else subject
        return f"{text}, warn unless {amber_limits}" if amber_limits else text

    def is_edited_from(self, stored_text: str) -> bool:
        """Return whether `stored_text` is this unnamed `previous` gate, possibly with other limits or run count."""
        pattern = rf"{re.escape(self.subject)} (?:relative to|against|minus that of) the last \d+ run\(s\)"
        return not self.name and self.previous is not None and re.match(pattern, stored_text) is not None


def _list_testable_metrics() -> list[str]:
    return [
        name
        for name, metrics_by_task in get_metric_index().declarations.items()
        if any(metric.has_significance_test for metric in metrics_by_task.values())
    ]


def format_limits(low: float | None, high: float | None) -> str:
    return " and ".join(f"{sign} {limit:.15g}" for sign, limit in ((">=", low), ("<=", high)) if limit is not None)


def parse_gates(gates: Any) -> list[Gate]:
    """Convert one gate or several, each a `Gate` or a dict of its fields, to a list of `Gate`."""
    gate_specs = [gates] if isinstance(gates, Gate | dict) else gates
    return [spec if isinstance(spec, Gate) else Gate(**bind_arguments(Gate, spec, "A gate")) for spec in gate_specs]
