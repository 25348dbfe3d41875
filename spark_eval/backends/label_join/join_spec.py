"""The backend-independent part of the label join: its rule, its result, its counts and its errors."""

import datetime
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from spark_eval.backends.row_counts import RowCounts, add_undated_rows, make_row_counts
from spark_eval.core.column_lookup import casefold_name
from spark_eval.core.errors import NoDataError, SparkEvalError
from spark_eval.core.key_normalization import normalize_label
from spark_eval.core.missing_values import MISSING_TOKENS, is_class_name
from spark_eval.core.periods import get_time_zone
from spark_eval.core.settings import Label
from spark_eval.core.time_parsing import EPOCH, TIME_FORMAT_HINT
from spark_eval.core.validation import validate_choice, validate_integer
from spark_eval.engine.prepare.label_rules import POSITIVE_BY_NEGATIVE, is_positive_key

NO_MATCH_POLICIES = ("negative", "missing", "error")
DUPLICATE_POLICIES = ("error", "any_positive", "earliest", "latest")
# Metadata of the joined label column: `LabelJoin`'s definition, as_of and counts, as JSON.
LABEL_JOIN_KEY = "spark_eval.label_join"
# Preference among duplicate labels, ascending. A token such as "None" can be the negative class, so it outranks a value
# that is certainly missing.
MISSING_RANK, POSSIBLE_CLASS_RANK, OTHER_RANK, POSITIVE_RANK = range(4)
_MAX_DAY_NUMBER = 2**22  # beyond the year 9999
_MAX_DAY_COUNT = 36_500


@dataclass(frozen=True, kw_only=True)
class JoinRule:
    """The rule by which predictions are joined with a table of labels.

    Attributes:
        keys: the join key columns, which both tables must have.
        no_match: the treatment of a prediction without a label row: `"negative"`, `"missing"` or `"error"`.
        match_is_positive: whether the labels list only the positives, as a table of conversions does. They then need
            no label column.
        duplicates: the treatment of several label rows for one prediction: `"error"`; `"any_positive"`, which selects
            a positive label if there is one; or `"earliest"` or `"latest"`, which select by `labelled_at`.
        scored_at: the predictions' date column.
        labelled_at: the labels' date column. A label dated before its prediction, or after `as_of`, is ignored.
        window_days: the attribution window. Labels dated more days than this after the prediction are ignored.
        mature_after_days: the minimum age of a prediction on `as_of`. Predictions younger than this, or than
            `window_days`, are excluded and counted as immature.
        as_of: the last day on which labels are known; by default, the day of the run.
        time_zone: the zone in which times that have a zone or an offset are converted to days; by default, UTC.
    """

    keys: list[str]
    no_match: str
    match_is_positive: bool = False
    duplicates: str = "error"
    scored_at: str | None = None
    labelled_at: str | None = None
    window_days: int | None = None
    mature_after_days: int = 0
    as_of: datetime.date | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        validate_choice(self.no_match, "no_match", NO_MATCH_POLICIES)
        validate_choice(self.duplicates, "duplicates", DUPLICATE_POLICIES)
        validate_integer(self.mature_after_days, "mature_after_days", 0, _MAX_DAY_COUNT)
        validate_integer(self.window_days or 0, "window_days", 0, _MAX_DAY_COUNT)
        get_time_zone(self.zone)  # raises for an unknown name
        if not self.keys:
            raise SparkEvalError(
                "keys: expected at least 1 column, got 0. Pass the columns that the predictions and the labels share."
            )
        if self.mature_after_days and not self.scored_at:
            raise SparkEvalError(
                f"mature_after_days={self.mature_after_days} requires scored_at, the predictions' date column."
            )
        if self.window_days is not None and not (self.scored_at and self.labelled_at):
            raise SparkEvalError(f"window_days={self.window_days} requires the date columns scored_at and labelled_at.")
        if self.orders_labels and not self.labelled_at:
            raise SparkEvalError(f'duplicates="{self.duplicates}" requires labelled_at, the labels\' date column.')

    @property
    def zone(self) -> str:
        """The effective `time_zone`."""
        return self.time_zone or "UTC"

    @property
    def orders_labels(self) -> bool:
        """Whether duplicate labels are resolved by `labelled_at`."""
        return self.duplicates in ("earliest", "latest")

    @property
    def chooses_among_labels(self) -> bool:
        """Whether one of several label values must be selected for a prediction."""
        return self.duplicates != "error" and not self.match_is_positive

    @property
    def rejects_duplicates(self) -> bool:
        """Whether duplicate labels are an error. With `match_is_positive` they cannot conflict, so they are not."""
        return self.duplicates == "error" and not self.match_is_positive

    @property
    def label_definition(self) -> dict[str, Any]:
        """The settings that must be equal in two runs for their labels to be comparable."""
        return {
            "keys": sorted(map(casefold_name, self.keys)),
            "no_match": self.no_match,
            "match_is_positive": bool(self.match_is_positive),
            "duplicates": self.duplicates,
            "scored_at": self.scored_at and casefold_name(self.scored_at),
            "labelled_at": self.labelled_at and casefold_name(self.labelled_at),
            "window_days": None if self.window_days is None else int(self.window_days),
            "mature_after_days": int(self.mature_after_days),
            "time_zone": self.zone if self.scored_at or self.labelled_at else None,
        }

    def resolve_as_of(self) -> "JoinRule":
        """Return the rule with `as_of` set, so that a join that runs past midnight uses one day throughout."""
        today = datetime.datetime.now(get_time_zone(self.zone)).date()
        if self.time_zone is None:  # instants are dated in UTC, but naive times may be in this machine's zone
            today = max(today, datetime.datetime.now().date())
        return replace(self, as_of=self.as_of or today)

    # In the members below, a day is a number of days since the Unix epoch: an int, a numpy array or a Spark column.

    @property
    def as_of_day(self) -> int:
        """`as_of` as a day number. It requires `resolve_as_of`."""
        assert self.as_of is not None
        return (self.as_of - EPOCH.date()).days

    def is_mature(self, scored_day: Any) -> Any:
        """Return whether a prediction of `scored_day` is old enough on `as_of` for its label to be final."""
        return scored_day <= self.as_of_day - max(self.mature_after_days, self.window_days or 0)

    def get_label_window(self, scored_day: Any) -> tuple[Any, Any]:
        """Return the first and the last day, inclusive, of the eligible labels of a mature prediction."""
        if not (self.scored_at and self.labelled_at):
            return -_MAX_DAY_NUMBER, self.as_of_day
        return scored_day, self.as_of_day if self.window_days is None else scored_day + self.window_days


@dataclass(frozen=True)
class LabelSpec:
    """The name of the label column, and its positive and negative values if the caller specifies them."""

    label: str
    positive: Label | None = None
    negative: Label | None = None

    def get_rank(self, value: object) -> int:
        """Return the preference of the label `value` among duplicates. The highest rank is selected."""
        if is_positive_key(value, self.positive):
            return POSITIVE_RANK
        if (label := normalize_label(value, True)) not in MISSING_TOKENS:
            return OTHER_RANK
        return POSSIBLE_CLASS_RANK if is_class_name(str(label), ()) else MISSING_RANK


@dataclass(frozen=True)
class LabelJoin:
    """The result of `join_labels`.

    An evaluation of `df` records `input_counts`, `label_definition` and `as_of` in `result.run`.

    Attributes:
        df: the mature predictions with their labels: a Spark DataFrame or, without Spark, a pyarrow Table.
        rows: the number of rows of `df`.
        matched: the number of those that have a label row.
        immature: the number of predictions that are excluded as too recent.
        with_duplicates: the number of rows of `df` that have several label rows.
        input_counts: for the `"predictions"` and the `"labels"`, the rows `read`, `used` and `excluded` by reason.
        label_definition: the settings of the join that must be equal for two runs to be comparable.
        as_of: the last day on which labels are known.
        match_rate: `matched / rows`.
    """

    df: Any
    rows: int
    matched: int
    immature: int
    with_duplicates: int
    input_counts: dict[str, RowCounts]
    label_definition: dict[str, Any]
    as_of: datetime.date
    _cached_rows: Any = field(default=None, repr=False)

    @property
    def match_rate(self) -> float:
        return self.matched / self.rows

    def release(self) -> None:
        """Unpersist the joined rows, which Spark caches so that the join runs once. Without Spark, do nothing."""
        if self._cached_rows is not None:
            self._cached_rows.unpersist()


@dataclass(frozen=True, kw_only=True)
class JoinStatistics:
    """The counts that a backend computes during the join. Each count of label rows is a subset of the previous one."""

    mature_count: int
    immature_count: int
    matched_count: int  # mature predictions with a label row in their window
    ambiguous_count: int  # mature predictions with several label rows in their window
    label_count: int
    labels_with_prediction: int
    labels_known: int  # dated up to as_of
    labels_with_mature_prediction: int
    labels_in_window: int
    labels_used: int


def make_undated_error(parameter_name: str, column_name: str, row_count: int, example: object) -> SparkEvalError:
    value = "a missing value" if example is None else f'"{str(example)[:80]}"'
    return SparkEvalError(
        f'{parameter_name}: {row_count:,} rows have no date in "{column_name}", such as {value}. {TIME_FORMAT_HINT} '
        "Correct these rows or filter them out."
    )


def make_duplicates_error(key_values: dict[str, Any], label_count: int) -> SparkEvalError:
    key = ", ".join(f"{name}={value}" for name, value in key_values.items())
    return SparkEvalError(
        f"The labels have {label_count:,} rows for {key}. Keep one row per key, or select one with "
        'duplicates="any_positive", or with labelled_at and duplicates="earliest" or "latest".'
    )


def summarize_join(
    statistics: JoinStatistics, rule: JoinRule, undated_counts: tuple[int, int], cached_rows: Any = None
) -> LabelJoin:
    """Return the result of the join without its `df`, or raise if `statistics` violate `rule`.

    `undated_counts` are the numbers of prediction and label rows that a period filter excluded for having no date.
    """
    row_count, matched_count = statistics.mature_count, statistics.matched_count
    if not row_count and statistics.immature_count:
        raise NoDataError(
            f"as_of={rule.as_of}: expected at least 1 mature prediction, got {statistics.immature_count:,} immature "
            "ones. Pass a later as_of, or reduce mature_after_days or window_days."
        )
    if not row_count:
        raise NoDataError("The predictions have no rows.")
    if rule.no_match == "error" and matched_count < row_count:
        raise SparkEvalError(
            f'{row_count - matched_count:,} of {row_count:,} predictions have no label, and no_match="error". Rerun '
            'when the labels have arrived, or pass no_match="missing" or "negative".'
        )
    excluded_labels = {
        "unmatched": statistics.label_count - statistics.labels_with_prediction,
        "after_as_of": statistics.labels_with_prediction - statistics.labels_known,
        "immature": statistics.labels_known - statistics.labels_with_mature_prediction,
        "outside_window": statistics.labels_with_mature_prediction - statistics.labels_in_window,
        "duplicate": statistics.labels_in_window - statistics.labels_used,
    }
    prediction_counts = make_row_counts(row_count, {"immature": statistics.immature_count})
    input_counts = {
        "predictions": add_undated_rows(prediction_counts, undated_counts[0]),
        "labels": add_undated_rows(make_row_counts(statistics.labels_used, excluded_labels), undated_counts[1]),
    }
    assert rule.as_of is not None
    return LabelJoin(
        df=None,
        rows=row_count,
        matched=matched_count,
        immature=statistics.immature_count,
        with_duplicates=statistics.ambiguous_count,
        input_counts=input_counts,
        label_definition=rule.label_definition,
        as_of=rule.as_of,
        _cached_rows=cached_rows,
    )


def make_label_metadata(join_result: LabelJoin) -> dict[str, str]:
    """Return the label column's metadata, from which an evaluation of `join_result.df` records the join."""
    record = {
        "label_definition": join_result.label_definition,
        "as_of": join_result.as_of.isoformat(),
        "input_counts": join_result.input_counts,
        "match_rate": join_result.match_rate,
        "rows_immature": join_result.immature,
        "rows_with_duplicates": join_result.with_duplicates,
    }
    return {LABEL_JOIN_KEY: json.dumps(record)}


def get_unmatched_label(label_spec: LabelSpec, is_text: bool, read_label_values: Callable[[], Iterable[Any]]) -> Any:
    """Return the negative label, which unmatched predictions receive under `no_match="negative"`.

    Args:
        label_spec: the label column, and its positive and negative values if they are specified.
        is_text: whether the label column has a string type.
        read_label_values: returns the column's distinct values. It is called only if `label_spec.negative` is None.
    """
    if label_spec.negative is not None:
        if is_text:
            return str(label_spec.negative)
        if isinstance(negative_label := normalize_label(label_spec.negative, False), str):
            raise SparkEvalError(
                f'negative: expected a number, because label column "{label_spec.label}" holds no text, got '
                f'"{negative_label}".'
            )
        return negative_label
    # An auto-detected label, such as 1 or "no", also determines the opposite label.
    observed_labels = {normalize_label(value, is_text) for value in read_label_values()}
    candidate_labels = [negative for negative in POSITIVE_BY_NEGATIVE if negative in observed_labels]
    candidate_labels += [negative for negative, positive in POSITIVE_BY_NEGATIVE.items() if positive in observed_labels]
    if not is_text:
        candidate_labels.append(0.0)
    for value in candidate_labels:
        if not is_positive_key(value, label_spec.positive):
            return f"{value:g}" if is_text and isinstance(value, float) else value
    raise SparkEvalError(
        f'no_match="negative": cannot infer the negative value of label column "{label_spec.label}". Pass negative= '
        "with the label for unmatched predictions."
    )
