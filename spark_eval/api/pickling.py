"""Pickling results.

A pickle names one function of this package, `allocate_result`, and otherwise holds plain data. So result classes can
move, and a task from another package needs no importable class. Never move or rename this module or that function.
"""

import copyreg
from typing import Any

from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.serialization import (
    deserialize_evaluation,
    from_plain_dict,
    serialize_evaluation,
    to_plain_dict,
)
from spark_eval.api.legacy_pickles import convert_evaluation_dict
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.task_registry import get_task

PICKLE_VERSION = 3  # releases 0.1.0 and 0.2.0 wrote versions 1 and 2, without the key `pickle_version`


def allocate_result(task_name: str) -> ResultState:
    """Return an uninitialized result of a registered task, on which the unpickler calls `__setstate__`."""
    return object.__new__(get_task(task_name).result_class)


def reduce_result(result: ResultState) -> tuple[Any, ...]:
    """Return the value of `result.__reduce__()`. An instance of a user's subclass keeps its class."""
    state = {
        "pickle_version": PICKLE_VERSION,
        "evaluation": to_plain_dict(serialize_evaluation(result.evaluation, is_lossless=True)),
        "run": result.run,
        "analyses": result.analyses,
        "parts": None if result.pooled_parts is None else [to_plain_dict(part) for part in result.pooled_parts],
    }
    if type(result) is result.task.result_class:
        return allocate_result, (result.settings.task,), state
    return copyreg.__newobj__, (type(result),), state  # type: ignore[attr-defined]


def restore_result(result: ResultState, state: dict[str, Any]) -> None:
    """Initialize `result` from the `state` of a pickle of version 2 or later."""
    version = state.get("pickle_version", 2)
    if version > PICKLE_VERSION:
        raise SparkEvalError(
            f"This result was pickled in version {version} of the format, and this release reads versions up to "
            f"{PICKLE_VERSION}. Upgrade spark-eval."
        )
    parts = state["parts"] and [from_plain_dict(part) for part in state["parts"]]
    if version == 2:
        evaluation = convert_evaluation_dict(state["evaluation"], [part.settings for part in parts or ()])
    else:
        evaluation = deserialize_evaluation(from_plain_dict(state["evaluation"]))
    ResultState.__init__(result, evaluation, state["run"], parts)
    result.analyses = state["analyses"]
