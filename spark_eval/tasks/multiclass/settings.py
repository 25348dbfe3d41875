"""The options and settings of a multiclass evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spark_eval.core import limits
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.flag_types import COLUMN_LIST_FLAG
from spark_eval.core.options import Option, select_options, validate_labels
from spark_eval.core.settings import Label, Settings
from spark_eval.core.validation import split_at_commas, validate_choice, validate_column_names

AUC_MODES = ("all", "ovr", "none")
CLASS_PLACEHOLDER = "{class}"  # in a score's name, expands to one column per class


def _validate_classes(values: Any, parameter_name: str) -> tuple[Label, ...]:
    if isinstance(values, set | frozenset):
        raise SparkEvalError(
            f"{parameter_name} must be a list in the order of the scores, got a set, which has no order."
        )
    classes = validate_labels(values, parameter_name)
    limits.check_limit(len(classes), limits.MAX_CLASSES, parameter_name, "Merge the rarest ones.")
    return classes


OPTIONS = {
    **select_options("label", "score", "weight", "weight_kind"),
    "classes": Option(
        "the classes, in the order of the scores",
        _validate_classes,
        list[str],
        {"--classes": {"metavar": "A,B,C", "type": split_at_commas}},
    ),
    "predicted": Option(
        "each model's predicted class, instead of the class with the highest score",
        validate_column_names,
        list[str],
        {"--predicted": COLUMN_LIST_FLAG},
    ),
    "aucs": Option(
        '"all", or to save time "ovr" (no one-vs-one AUC) or "none"',
        partial(validate_choice, choices=AUC_MODES),
        str,
        {"--aucs": {"choices": AUC_MODES}},
    ),
    **select_options("by", "tolerance", "level", "engine"),
}


@dataclass(frozen=True)
class MulticlassSettings(Settings):
    """The settings of a multiclass evaluation. Its binarized evaluations have them too, with the binary task's name."""

    classes: tuple[Label, ...] = ()
    predicted: tuple[str, ...] = ()
    aucs: str = "all"
    log_loss_epsilon: float = 0.0  # MLlib's `eps`, which only `MulticlassEvaluator` sets

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.classes))

    @property
    def has_scores(self) -> bool:
        """False if the models are only columns of predicted classes."""
        return self.models != self.predicted

    @property
    def required_columns(self) -> list[str]:
        scores = (name for model in self.models for name in self.get_score_columns(model))
        return [name for name in (self.label, *scores, *self.predicted, self.weight) if name]

    def get_score_columns(self, model: str) -> list[str]:
        if self.classes and CLASS_PLACEHOLDER in model:
            return [model.replace(CLASS_PLACEHOLDER, str(class_label)) for class_label in self.classes]
        return [model]

    @classmethod
    def from_options(cls, **values: Any) -> MulticlassSettings:
        if not values.get("score"):
            if not values.get("predicted"):
                raise SparkEvalError(
                    "Specify at least one score column, or a predicted class with predicted= (--predicted)."
                )
            values |= {"score": values["predicted"], "aucs": "none"}
        return super().from_options(**values)

    def validate_options(self, *, requires_label: bool) -> None:
        super().validate_options(requires_label=requires_label)
        if not self.classes and any(CLASS_PLACEHOLDER in model for model in self.models):
            raise SparkEvalError(
                f"A score with {CLASS_PLACEHOLDER} in its name needs the classes: list them with classes= (--classes)."
            )

    @classmethod
    def merge_pooled(cls, latest_first: Sequence[MulticlassSettings]) -> MulticlassSettings:
        """Keep the classes of all runs, and only the AUCs that every run has."""
        classes = dict.fromkeys(class_label for settings in latest_first for class_label in settings.classes)
        return replace(
            super().merge_pooled(latest_first),
            classes=tuple({str(class_label): class_label for class_label in classes}.values()),
            predicted=tuple(dict.fromkeys(name for settings in latest_first for name in settings.predicted)),
            aucs=max((settings.aucs for settings in latest_first), key=AUC_MODES.index),
        )
