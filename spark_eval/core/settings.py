"""The validated options of an evaluation, and their stored form."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from spark_eval.core.errors import SparkEvalError, format_suggestion
from spark_eval.core.validation import validate_choice

Label = str | int | float | bool
SettingsT = TypeVar("SettingsT", bound="Settings")

DEFAULT_TASK = "binary"
REST_LABEL = "rest"
ENGINES = ("auto", "local", "spark", "spark-sql")
# The segment columns of one-vs-rest and one-vs-one groups: the positive class, and the negative class.
CLASS_COLUMN, NEGATIVE_CLASS_COLUMN = "(class)", "(against)"

# Stored format 2 has these keys in the settings of every task, with these values where the task has no such field.
_FORMAT_2_KEYS = {"classes": (), "predicted": (), "aucs": "all", "group": None, "k": (10,), "gain": "linear"}
# These were added later, and release 0.2.0 rejects an unknown key, so they are stored only when set.
_OMITTED_WHEN_UNSET = ("item", "log_loss_epsilon", "score_types")


@dataclass(frozen=True)
class Settings:
    """The options that the histogram engine reads. `models` holds the value of `score`.

    A task with further options subclasses this. The field names are keys of the stored `settings` JSON.
    """

    label: str | None = None
    models: tuple[str, ...] = ()
    positive: Label | None = None
    negative: tuple[Label, ...] = ()
    lower_is_positive: tuple[str, ...] = ()
    weight: str | None = None
    weight_kind: str = "sampling"
    trials: str | None = None
    cluster: str | None = None
    by: tuple[tuple[str, ...], ...] = ()
    thresholds: tuple[float, ...] = ()
    tolerance: float = 1e-4
    level: float = 0.95
    engine: str = "auto"
    amount: str | None = None
    negative_sampling_rate: float | None = None
    task: str = DEFAULT_TASK
    score_types: tuple[tuple[str, str], ...] = ()  # the models whose scores are float32 or float16, with that type

    @property
    def breakdowns(self) -> tuple[tuple[str, ...], ...]:
        """The total, which has no column, and then each breakdown."""
        return ((), *self.by)

    @property
    def segment_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for breakdown in self.by for column in breakdown))

    @property
    def class_names(self) -> tuple[str, ...]:
        """The values of `CLASS_COLUMN`, in order; empty for a task without classes."""
        return ()

    @property
    def signs(self) -> tuple[float, ...]:
        """For each model, the factor that makes a higher score mean positive."""
        return tuple(-1.0 if model in self.lower_is_positive else 1.0 for model in self.models)

    @property
    def is_weighted(self) -> bool:
        """Whether each row has a weight."""
        return any((self.weight, self.trials, self.negative_sampling_rate))

    @property
    def weights_repeat_rows(self) -> bool:
        return self.weight_kind == "frequency" or self.trials is not None

    @property
    def required_columns(self) -> list[str]:
        """The columns in which a missing value excludes the row."""
        scores = (name for model in self.models for name in self.get_score_columns(model))
        names = (self.label, *scores, self.weight, self.trials)
        return [name for name in names if name]

    def get_score_columns(self, model: str) -> list[str]:
        """Return the input columns that hold the scores of `model`."""
        return [model]

    @property
    def optional_columns(self) -> list[str]:
        return [name for name in (self.cluster, self.amount, *self.segment_columns) if name]

    def drop_labels(self: SettingsT) -> SettingsT:
        """Return the settings that count the scores of all rows, labelled or not. Trials become frequency weights.

        With `negative_sampling_rate` the labels are kept, since they determine each row's weight.
        """
        if self.negative_sampling_rate:
            return dataclasses.replace(self, cluster=None, amount=None)
        weight_fields: dict[str, Any] = {"weight": self.trials, "weight_kind": "frequency"} if self.trials else {}
        unset_fields: dict[str, Any] = dict.fromkeys(("label", "positive", "cluster", "trials", "amount")) | {
            "negative": ()
        }
        return dataclasses.replace(self, **unset_fields | weight_fields)

    def get_model_index(self, model: str) -> int:
        if model not in self.models:
            raise SparkEvalError(f'This result has no model "{model}". {format_suggestion(str(model), self.models)}')
        return self.models.index(model)

    @classmethod
    def require_instance(cls: type[SettingsT], settings: Settings) -> SettingsT:
        """Return `settings` with the type of this subclass."""
        assert isinstance(settings, cls), settings.task
        return settings

    @classmethod
    def from_options(cls: type[SettingsT], **values: Any) -> SettingsT:
        """Build the settings from options that have each been validated."""
        models, reversed_models = values.pop("score", ()), values.pop("lower_is_positive", ())
        if not models:
            raise SparkEvalError("score= (--score): expected at least one score column, got none.")
        for model in reversed_models:
            validate_choice(model, "A score in lower_is_positive", models)
        lower_is_positive = tuple(model for model in models if model in reversed_models)
        return cls(models=models, lower_is_positive=lower_is_positive, **values)

    def validate_options(self, *, requires_label: bool) -> None:
        """Raise if two options conflict, or one lacks another that it needs."""
        if self.weight_kind == "frequency" and not (self.weight or self.trials):
            raise SparkEvalError('weight_kind="frequency" requires a weight column. Pass weight= (--weight).')
        if self.trials and (self.weight or self.positive is not None or self.negative):
            raise SparkEvalError(
                "With trials, the label is a rate or a count of positives. Omit weight, positive and negative."
            )
        if self.trials and self.amount:
            raise SparkEvalError(
                "amount= requires one outcome per row, and trials= aggregates several. Omit amount or trials."
            )
        if self.negative_sampling_rate and self.weights_repeat_rows:
            raise SparkEvalError(
                "negative_sampling_rate takes no trials or frequency weights. Pass the counts as weight= instead."
            )
        if self.label is None and (requires_label or self.amount or self.negative_sampling_rate):
            raise SparkEvalError("Pass the label column as label= (--label).")

    @classmethod
    def merge_pooled(cls: type[SettingsT], latest_first: Sequence[SettingsT]) -> SettingsT:
        """Return the latest run's settings, with all runs' models and breakdowns, and `amount` only if shared."""
        merged: dict[str, Any] = {
            name: tuple(dict.fromkeys(item for settings in latest_first for item in getattr(settings, name)))
            for name in ("models", "by", "lower_is_positive", "score_types")
        }
        merged["cluster"] = next((settings.cluster for settings in latest_first if settings.cluster), None)
        if len({settings.amount for settings in latest_first}) > 1:
            merged["amount"] = None
        return dataclasses.replace(latest_first[0], **merged)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, as plain data."""
        values = dataclasses.asdict(self)
        values |= {name: default for name, default in _FORMAT_2_KEYS.items() if name not in values}
        return {name: value for name, value in values.items() if value or name not in _OMITTED_WHEN_UNSET}

    @classmethod
    def from_dict(cls: type[SettingsT], stored: Mapping[str, Any]) -> SettingsT:
        """Invert `to_dict` for this class. `task_registry.deserialize_settings` chooses the class."""
        field_names = [field.name for field in dataclasses.fields(cls)]
        for key in stored:
            validate_choice(key, "A setting", [*field_names, *_FORMAT_2_KEYS, *_OMITTED_WHEN_UNSET])
        values = {key: _convert_to_tuples(value) for key, value in stored.items() if key in field_names}
        values["thresholds"] = tuple(map(float, values.get("thresholds", ())))  # JSON holds infinity as text
        return cls(**values)


def _convert_to_tuples(value: Any) -> Any:
    return tuple(_convert_to_tuples(item) for item in value) if isinstance(value, list | tuple) else value
