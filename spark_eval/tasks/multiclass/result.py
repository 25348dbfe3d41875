"""The result of `evaluate_multiclass`."""

from functools import cached_property

import pandas as pd

from spark_eval.api.base import BaseResult, make_table_method
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.core.key_normalization import normalize_label
from spark_eval.core.settings import Label
from spark_eval.engine.prepare.label_rules import format_label
from spark_eval.tasks.binary.result import Result
from spark_eval.tasks.multiclass import class_evaluation, class_tables
from spark_eval.tasks.multiclass.settings import MulticlassSettings


class MulticlassResult(BaseResult):
    """The metrics of a multiclass evaluation. `metrics` has a row per model and segment."""

    confusion = make_table_method("confusion", class_tables.confusion)
    top_k = make_table_method("top_k", class_tables.top_k)
    one_vs_one = make_table_method("one_vs_one", class_tables.one_vs_one)
    calibration = make_table_method("calibration", class_tables.calibration)

    @property
    def classes(self) -> list[Label]:
        """The classes, in the order of the scores."""
        return list(MulticlassSettings.require_instance(self.settings).classes)

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """The metrics of each class against all the others.

        Returns:
            A row per model, segment and `class`, with `rows`; the weights `positives`, `flagged` (predicted as the
            class) and `tp`; `precision`, `recall`, `f1` and `fpr`; `auc` with its interval, `average_precision`, the
            error bounds of both, and `note`.

        Example:
            >>> multi.per_class["recall"].tolist()
            [1.0, 0.5, 1.0]
        """
        return class_tables.per_class(self.evaluation)

    def confusion_matrix(self, model: str | None = None, segment: str = TOTAL_SEGMENT) -> pd.DataFrame:
        """Return the square confusion matrix of one model and segment.

        Args:
            model: the model; required if there are several.
            segment: the segment's name, as in `metrics`; by default, the total.

        Returns:
            A row per actual class and a column per predicted class, with row counts or, with `weight`, weights.

        Example:
            >>> multi.confusion_matrix().values.tolist()
            [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
        """
        return class_tables.build_confusion_matrix(self.evaluation, model, segment)

    def one_vs_rest(self, name: Label) -> Result:
        """Return the binary result of one class against all the others.

        Args:
            name: the positive class.

        Returns:
            A `Result`, with curves, lift and gains. It needs a multiclass result that has scores and AUCs.

        Example:
            >>> multi.one_vs_rest("b").auc
            1.0
        """
        evaluation = class_evaluation.extract_one_vs_rest(self.evaluation, name)
        positive = format_label(normalize_label(evaluation.settings.positive, True))
        # A part of a pooled result can be neither stored nor pooled again.
        return Result(evaluation, self.run | {"positive": positive, "negative": None}, self.pooled_parts and [])
