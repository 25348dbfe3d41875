"""The public call of the multiclass task."""

from collections.abc import Sequence
from typing import Any

from spark_eval.api.evaluation import document_options, evaluate_task
from spark_eval.tasks.multiclass import SPEC
from spark_eval.tasks.multiclass.result import MulticlassResult

_SCORE_HELP = (
    "a column of MLlib vectors, arrays, maps or structs; a list with a column for each class; or a pattern such as "
    '`"p_{class}"`. A list of vectors or patterns gives several models. Omit it if there is only `predicted`'
)


@document_options(SPEC.name, score=_SCORE_HELP)
def evaluate_multiclass(
    df: Any, label: str, score: str | Sequence[str] | None = None, **options: Any
) -> MulticlassResult:
    """Evaluate one or more multiclass models.

    The order of the classes comes from `classes`, from the names of the columns, fields or keys, or from MLlib's
    metadata.

    Returns:
        A `MulticlassResult`. Its `metrics` has a row per model and segment, with `accuracy`, `balanced_accuracy`,
        `mcc`, `kappa`, the averaged precision, recall and F1 and, given scores, the averaged AUCs and `log_loss`.

    Example:
        >>> rows = pd.DataFrame({"y": ["a", "b", "c"], "p": [[0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.1, 0.1, 0.8]]})
        >>> evaluate_multiclass(rows, "y", "p", classes=["a", "b", "c"]).per_class["recall"].tolist()
        [1.0, 0.0, 1.0]
    """
    return evaluate_task(SPEC.name, df, **options, label=label, score=score)
