"""One package per task. A package exports its `TaskSpec` as `SPEC`, and imports its implementation on first use."""

from spark_eval.tasks import binary, multiclass, ranking

BUILT_IN_TASKS = (binary.SPEC, multiclass.SPEC, ranking.SPEC)
