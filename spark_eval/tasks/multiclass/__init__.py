"""Multiclass classification: confusion counts, and one-vs-rest and one-vs-one score histograms."""

from typing import TYPE_CHECKING

from spark_eval.core import limits
from spark_eval.core.flag_types import drop_unset, parse_integers
from spark_eval.core.task_registry import TaskSpec
from spark_eval.tasks.multiclass.settings import OPTIONS, MulticlassSettings

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


def _load_task() -> "Task":
    from spark_eval.tasks.multiclass.task import MulticlassTask

    return MulticlassTask(SPEC)


SPEC = TaskSpec(
    name="multiclass",
    command="multiclass",
    summary="evaluate a multiclass model",
    options=OPTIONS,
    settings_class=MulticlassSettings,
    max_models=limits.MAX_CLASSES,
    table_flags={"--top-k": {"type": parse_integers, "metavar": "K,K", "help": "the top-k accuracy at these k"}},
    parse_flags=lambda flags: {"analyses": drop_unset(top_k=flags["top_k"] and [{"k": flags["top_k"]}])},
    load_task=_load_task,
)
