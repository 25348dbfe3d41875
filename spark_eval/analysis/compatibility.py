"""Whether the metrics of several runs have the same meaning, so that they can be pooled or compared."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spark_eval.analysis.run_info import RunInfo
from spark_eval.analysis.serialization import SerializedEvaluation
from spark_eval.analysis.stored_groups import SegmentTypes
from spark_eval.core.column_lookup import is_quantile_bands
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.key_normalization import normalize_label
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task


def get_compatibility_key(settings: Settings, run: RunInfo, *, include_labels: bool = True) -> dict[str, Any]:
    """Return the values that two runs must share, by their names in messages. Entries that either lacks are ignored.

    With `include_labels=False`, the labels' column, values and definition are omitted, as they do not affect scores.
    """
    key: dict[str, Any] = {
        "the task": settings.task,
        "the weight": settings.weight and f"{settings.weight.casefold()} ({settings.weight_kind})",
        "the trials column": settings.trials and settings.trials.casefold(),
        "the sampling of negatives": "on" if settings.negative_sampling_rate else "off",
        **get_task(settings.task).get_compatibility_key(settings),
    }
    key |= {f'lower_is_positive of "{model}"': model in settings.lower_is_positive for model in settings.models}
    if include_labels:
        key["the label column"] = settings.label and settings.label.casefold()
        key["the negative labels"] = sorted(str(normalize_label(value, True)) for value in settings.negative)
        # A run whose rows all have one label has None for the other.
        observed_labels = {"the positive label": run.get("positive"), "the negative label": run.get("negative")}
        key |= {name: label for name, label in observed_labels.items() if label is not None}
        key |= {f"labels.{name}": _normalize_option(value) for name, value in run.get("label_definition", {}).items()}
    return key


def _normalize_option(value: Any) -> Any:
    """Convert a tuple to a list, which is what a stored run has in its place."""
    return list(value) if isinstance(value, tuple) else value


def find_incompatibility(keys: Iterable[tuple[str, Mapping[str, Any]]]) -> str | None:
    """Describe the first entry in which two compatibility keys differ. Each has a phrase such as "on 2027-01"."""
    first_values: dict[str, tuple[str, Any]] = {}
    for phrase, key in keys:
        for name, value in key.items():
            first_phrase, first_value = first_values.setdefault(name, (phrase, value))
            if first_value != value:
                return f"{name} is {first_value} {first_phrase}, but {value} {phrase}"
    return None


def require_same_band_edges(parts: Sequence[SerializedEvaluation]) -> None:
    """Raise if a `bands(column, count)` breakdown, whose edges are each run's quantiles, differs between parts."""
    first_bands: SegmentTypes = {}
    for part in parts:
        for column in filter(is_quantile_bands, part.settings.segment_columns):
            bands = part.segment_types[column]
            if first_bands.setdefault(column, bands) != bands:
                raise SparkEvalError(
                    f'These runs cannot be pooled: by="{column}" has the bands {first_bands[column][:4]} in one and '
                    f"{bands[:4]} in another, since its edges are each run's quantiles. Evaluate them again with "
                    "fixed edges, as in bands(age, [25, 40])."
                )
