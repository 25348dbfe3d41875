"""Ranking: NDCG, MAP, MRR, precision and recall at k, averaged over queries or users."""

from typing import TYPE_CHECKING

from spark_eval.core import limits
from spark_eval.core.flag_types import MODEL_PAIR_FLAG, build_comparisons, drop_unset
from spark_eval.core.task_registry import TaskSpec
from spark_eval.tasks.ranking.settings import OPTIONS, RankingSettings

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


def _load_task() -> "Task":
    from spark_eval.tasks.ranking.task import RankingTask

    return RankingTask(SPEC)


SPEC = TaskSpec(
    name="ranking",
    command="ranking",
    summary="compute NDCG, MAP, MRR, precision and recall at k",
    options=OPTIONS,
    settings_class=RankingSettings,
    max_models=limits.MAX_RANKED_MODELS,
    table_flags={"--compare": {**MODEL_PAIR_FLAG, "help": "the paired test over the groups"}},
    parse_flags=lambda flags: {"analyses": drop_unset(compare=build_comparisons(flags))},
    load_task=_load_task,
)
