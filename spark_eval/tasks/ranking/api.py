"""The public call of the ranking task."""

from collections.abc import Sequence
from typing import Any

from spark_eval.api.evaluation import document_options, evaluate_task
from spark_eval.tasks.ranking import SPEC
from spark_eval.tasks.ranking.result import RankingResult


@document_options(
    SPEC.name,
    label="each row's relevance: 0 for none, and any grade above it",
    weight="a column of weights; a group's weight is the mean of its rows'",
    tolerance="ignored, since every ranking metric is exact",
)
def evaluate_ranking(df: Any, label: str, score: str | Sequence[str], group: str, **options: Any) -> RankingResult:
    """Evaluate how well the scores put each group's relevant rows first.

    Tied scores give the mean over their orders. Groups with no relevant row are excluded and counted.

    Returns:
        A `RankingResult`. Its `metrics` has a row per model, segment and `k`, with `groups`, and `ndcg`, `map`, `mrr`,
        `precision`, `recall` and `hit_rate`, each with its standard error and interval.

    Example:
        >>> rows = pd.DataFrame({"query": [1, 1, 2, 2], "relevance": [1, 0, 0, 1], "s": [0.9, 0.1, 0.8, 0.2]})
        >>> evaluate_ranking(rows, "relevance", "s", group="query", k=[1, 2]).metrics["mrr"].tolist()
        [0.5, 0.75]
    """
    return evaluate_task(SPEC.name, df, **options, label=label, score=score, group=group)
