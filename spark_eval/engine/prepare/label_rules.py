"""The label rule: which values are positive, negative and missing."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import encode_column
from spark_eval.core.key_normalization import normalize_label
from spark_eval.core.missing_values import MISSING_TOKENS
from spark_eval.core.settings import REST_LABEL, Label, Settings
from spark_eval.engine.prepare.row_states import RowState

LabelValue = str | float
LabelCounts = Counter[LabelValue]
_LABEL_WORD_PAIRS = (
    "false/true no/yes n/y f/t negative/positive neg/pos nein/ja falsch/wahr non/oui faux/vrai falso/verdadero"
)
# The label pairs that are auto-detected.
POSITIVE_BY_NEGATIVE: dict[LabelValue, LabelValue] = {0.0: 1.0, -1.0: 1.0}
POSITIVE_BY_NEGATIVE.update(pair.partition("/")[::2] for pair in _LABEL_WORD_PAIRS.split())
MAX_DISPLAYED_LABELS = 20
_MAX_COUNTED_LABELS = 50 * MAX_DISPLAYED_LABELS
_MAX_RAW_LABELS = 200
_NONE = "none"


def is_positive_key(key: object, positive: Label | None) -> bool:
    """Return whether `key`, of a map or struct of probabilities by class, names the positive class."""
    if positive is None:
        return normalize_label(key, False) in POSITIVE_BY_NEGATIVE.values()
    return normalize_label(key, False) == normalize_label(positive, False)


def format_label(value: LabelValue) -> str:
    return f'"{value[:40]}"' if isinstance(value, str) else f"{value:.15g}"


@dataclass(frozen=True)
class LabelRule:
    """The mapping from normalized labels to the values of `RowState`."""

    positive: LabelValue | None
    negatives: tuple[LabelValue, ...]
    rest_is_negative: bool
    is_text: bool
    raw_labels: tuple[str, ...] = ()  # the raw labels of the probe, the most frequent first

    @property
    def state_by_value(self) -> dict[LabelValue, int]:
        """The state of each normalized label that has an explicit one."""
        states: dict[LabelValue, int] = dict.fromkeys(MISSING_TOKENS, RowState.MISSING_LABEL.value)
        states |= dict.fromkeys(self.negatives, RowState.NEGATIVE.value)
        if self.positive is not None:
            states[self.positive] = RowState.POSITIVE.value
        states[""] = RowState.MISSING_LABEL.value
        return states

    @property
    def default_state(self) -> int:
        """The state of a label that is not in `state_by_value`."""
        return (RowState.NEGATIVE if self.rest_is_negative else RowState.OTHER_LABEL).value

    def get_state(self, label: object) -> int:
        return self.state_by_value.get(normalize_label(label, self.is_text), self.default_state)

    def build_lookup_table(self) -> dict[LabelValue, int]:
        """Return the state of each raw value that is likely to occur, for a backend that cannot run `get_state`.

        A number that is not in the table has `default_state`. Text that is not in it may have any state.
        """
        if not self.is_text:
            return {value: state for value, state in self.state_by_value.items() if isinstance(value, float)}
        known_texts = [value if isinstance(value, str) else f"{value:g}" for value in self.state_by_value]
        variants = (variant for text in known_texts for variant in (text, text.upper(), text.title()))
        return {text: self.get_state(text) for text in (*self.raw_labels, *variants)}

    def compute_states(self, labels: pa.Array) -> Array:
        """Return the int8 state of each of `labels`."""
        is_zero_one_rule = self.positive == 1 and self.negatives == (0,) and not labels.null_count and len(labels)
        if is_zero_one_rule and (pa.types.is_integer(labels.type) or pa.types.is_boolean(labels.type)):
            integers = labels.to_numpy(zero_copy_only=False)
            if integers.view(f"u{integers.itemsize}").max() <= 1:  # a negative label becomes large
                return integers.astype(np.int8)
        codes, distinct = encode_column(labels)
        return np.array([self.get_state(value) for value in distinct.to_pylist()], dtype=np.int8).take(codes)


def count_raw_labels(columns: Iterable[pa.Array]) -> Counter[object]:
    """Count the rows of each raw value, stopping once there are `_MAX_COUNTED_LABELS` distinct values."""
    raw_counts: Counter[object] = Counter()
    for column in columns:
        codes, distinct = encode_column(column)
        counts = np.bincount(codes)
        frequent_indices = np.argsort(-counts, kind="stable")[:_MAX_COUNTED_LABELS]
        raw_labels = distinct.take(frequent_indices).to_pylist()
        raw_counts.update(dict(zip(raw_labels, counts[frequent_indices].tolist(), strict=True)))
        if len(raw_counts) >= _MAX_COUNTED_LABELS:
            break
    return raw_counts


def count_normalized_labels(raw_counts: Counter[object], is_text: bool, positive: Label | None = None) -> LabelCounts:
    """Count the rows of each label that is not missing.

    "None" is a label if the only other one is the named `positive`, such as "Fraud". Beside a number or a word with a
    known opposite, such as "yes", it is missing.
    """
    label_counts: LabelCounts = Counter()
    for raw_label, count in raw_counts.items():
        if (value := normalize_label(raw_label, is_text)) not in MISSING_TOKENS or value == _NONE:
            label_counts[value] += count
    positive_label = normalize_label(positive, is_text)
    reserved_labels = ("", _NONE, *POSITIVE_BY_NEGATIVE, *POSITIVE_BY_NEGATIVE.values())
    has_no_opposite = isinstance(positive_label, str) and positive_label not in reserved_labels
    if not has_no_opposite or label_counts.keys() - {positive_label, _NONE}:
        del label_counts[_NONE]
    return label_counts


def infer_label_rule(
    probe_counts: Counter[object], count_all_labels: Callable[[], LabelCounts], is_text: bool, settings: Settings
) -> LabelRule:
    """Infer the rule from the settings and the probe's labels, calling `count_all_labels` only if those do not suffice.

    A label that the probe lacks gets the state `OTHER_LABEL`, and is reported after the scan.
    """
    is_rest = [normalize_label(value, True) for value in settings.negative] == [REST_LABEL]
    negatives = () if is_rest else tuple(normalize_label(value, is_text) for value in settings.negative)
    positive = None if settings.positive is None else normalize_label(settings.positive, is_text)
    if positive in negatives:
        raise SparkEvalError(
            f"positive={settings.positive!r} is also listed in negative=. Remove it from one of the two."
        )
    for value in (positive, *negatives):
        if isinstance(value, str) and not is_text:
            raise SparkEvalError(
                f'Label column "{settings.label}" holds no text, so none is {format_label(value)}. Pass a number.'
            )

    label_counts = count_normalized_labels(probe_counts, is_text)
    if is_rest and is_text and not label_counts.keys() - {positive} and _NONE in count_all_labels():
        negatives = (_NONE,)
    if positive is None:
        candidates = [*negatives, *label_counts] or list(label_counts := count_all_labels())
        detected_positives = [
            POSITIVE_BY_NEGATIVE.get(candidate, candidate)
            for candidate in candidates
            if candidate in POSITIVE_BY_NEGATIVE or candidate in POSITIVE_BY_NEGATIVE.values()
        ]
        positive = next((value for value in detected_positives if value not in negatives), None)
        if positive is None and candidates:
            raise make_label_values_error(label_counts, count_all_labels, is_text, settings)
    if positive is not None and not negatives and not is_rest:
        label_counts = label_counts if label_counts.keys() - {positive} else count_all_labels()
        negatives = tuple(value for value in label_counts if value != positive)
        is_undetected = settings.positive is None and any(
            POSITIVE_BY_NEGATIVE.get(value) != positive for value in negatives
        )
        if is_undetected or len(negatives) > 1:
            raise make_label_values_error(label_counts, count_all_labels, is_text, settings)
    common_raw_labels = tuple(
        raw_label for raw_label, _ in probe_counts.most_common(_MAX_RAW_LABELS) if isinstance(raw_label, str)
    )
    return LabelRule(positive, negatives, is_rest, is_text, common_raw_labels)


def make_label_values_error(
    probe_counts: LabelCounts, count_all_labels: Callable[[], LabelCounts], is_text: bool, settings: Settings
) -> SparkEvalError:
    """Return the error that lists the labels, with their counts in all rows unless there are too many labels."""
    label_counts = probe_counts if len(probe_counts) > MAX_DISPLAYED_LABELS else count_all_labels()
    # Among equally frequent labels the highest sorts last, and the hint proposes the last label as the positive.
    sorted_counts = sorted(label_counts.items(), key=lambda entry: (-entry[1], isinstance(entry[0], str), entry[0]))
    if len(sorted_counts) > MAX_DISPLAYED_LABELS:
        examples = ", ".join(format_label(value) for value, _ in sorted_counts[:5])
        description = (
            f"more than {MAX_DISPLAYED_LABELS} values, such as {examples}. Check that label= names the outcome."
        )
    else:
        count_texts = (
            f"{format_label(value)} ({count:,}{'' if index else ' rows'})"
            for index, (value, count) in enumerate(sorted_counts)
        )
        description = f"{len(sorted_counts)} value{'s' * (len(sorted_counts) != 1)}: {', '.join(count_texts)}."
    positive = None if settings.positive is None else normalize_label(settings.positive, is_text)
    hint = _format_label_hint([value for value, _ in sorted_counts], positive)
    return SparkEvalError(f'Label column "{settings.label}" has {description}\n{hint}')


def _format_label_hint(labels: list[LabelValue], positive: LabelValue | None) -> str:
    """Return the remedy, with options that can be pasted as they are. `labels` are in descending frequency."""
    if positive is not None and positive not in labels:
        return f"None of them is the positive value {format_label(positive)}. {_format_label_hint(labels, None)}"
    detected_pair = next(
        ((POSITIVE_BY_NEGATIVE[value], value) for value in labels if POSITIVE_BY_NEGATIVE.get(value) in labels), None
    )
    trials_hint = "If each row aggregates several trials, pass the column that counts them as --trials (trials=)."
    are_rates = all(isinstance(value, float) and 0 <= value <= 1 for value in labels) and set(labels) - {0, 1}
    if positive is None and are_rates and (detected_pair is None or len(labels) > 3):
        return f"These look like rates, not outcomes. {trials_hint}"
    if positive is None:
        positive = detected_pair[0] if detected_pair else labels[-1]
    other_labels = [value for value in labels if value != positive]
    if len(other_labels) <= 1:
        return f"Specify the positive label, as in {_format_options(positive=positive)}."
    negative = detected_pair[1] if detected_pair and detected_pair[0] == positive else other_labels[0]
    return (
        f"Specify both classes, as in {_format_options(positive=positive, negative=negative)}, to exclude and count "
        "the rows with other labels. With --negative rest, every label that is not positive is negative. "
        + (trials_hint if are_rates else "To evaluate all classes, use evaluate_multiclass (spark-eval multiclass).")
    ).strip()


def _format_options(**options: LabelValue) -> str:
    texts = {name: value if isinstance(value, str) else format_label(value) for name, value in options.items()}
    flags = " ".join(f"--{name}{'=' if text[:1] == '-' else ' '}{shlex.quote(text)}" for name, text in texts.items())
    arguments = (
        f"{name}={value!r}" if isinstance(value, str) else f"{name}={texts[name]}" for name, value in options.items()
    )
    return f"{flags} ({', '.join(arguments)} in Python)"
