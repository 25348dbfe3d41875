"""The public calls of the binary task."""

from collections.abc import Sequence
from typing import Any

from spark_eval.api.evaluation import document_options, emit_warnings, evaluate_task, run_evaluation
from spark_eval.api.inputs import parse_call_arguments
from spark_eval.core.errors import SparkEvalError
from spark_eval.tasks.binary import SPEC
from spark_eval.tasks.binary.result import Result


@document_options(SPEC.name)
def evaluate(df: Any, label: str, score: str | Sequence[str], **options: Any) -> Result:
    """Evaluate one or more score columns against a binary label.

    Returns:
        A `Result`. Its `metrics` has a row per model and segment, with `rows`, `positives`, `auc` and its interval,
        `gini`, `ks`, `average_precision`, `log_loss`, `brier` and the error bounds.

    Example:
        >>> evaluate(pd.DataFrame({"y": [0, 0, 1, 1], "s": [1, 2, 2, 3]}), label="y", score="s").auc
        0.875
    """
    if label is None:
        raise SparkEvalError("Specify the label column. For scores that have no labels yet, use score_distribution.")
    return evaluate_task(SPEC.name, df, **options, label=label, score=score)


def score_distribution(df: Any, score: str | Sequence[str], **options: Any) -> Result:
    """Compute the score histograms of rows that have no labels yet, for either side of `Result.psi`.

    Args:
        df, score, **options: as in `evaluate`.

    Returns:
        A `Result` whose `metrics` has `rows` and the missing-value counts. Every metric that needs labels is null.

    Example:
        >>> score_distribution(pd.DataFrame({"s": [0.25, 0.375, 0.5, 0.75]}), "s").psi(result)["psi"].tolist()
        [0.0]
    """
    input_spec, settings = parse_call_arguments(df, options | {"score": score})
    return emit_warnings(run_evaluation(input_spec, settings.drop_labels()))
