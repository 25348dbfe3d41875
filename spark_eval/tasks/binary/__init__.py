"""Binary classification: ROC, AUC, Gini, KS, lift and gains from score histograms."""

from typing import TYPE_CHECKING

from spark_eval.core.task_registry import TaskSpec
from spark_eval.tasks.binary.flags import SCAN_FLAGS, TABLE_FLAGS, parse_flags
from spark_eval.tasks.binary.options import OPTIONS

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


def _load_task() -> "Task":
    from spark_eval.tasks.binary.task import BinaryTask

    return BinaryTask(SPEC)


SPEC = TaskSpec(
    name="binary",
    command="evaluate",
    summary="compute AUC, Gini, KS, lift and gains",
    options=OPTIONS,
    requires_label=False,
    job_sections=("development", "gains", "psi", "group_auc", "weak_segments", "characteristics", "explain", "stream"),
    table_flags=TABLE_FLAGS,
    scan_flags=SCAN_FLAGS,
    parse_flags=parse_flags,
    load_task=_load_task,
)
