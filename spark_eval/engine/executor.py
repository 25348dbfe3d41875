"""The execution model: stages that run in tasks, with a shuffle between each two.

`SerialExecutor` is here. The backends provide `ThreadedExecutor` and `SparkExecutor`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

from spark_eval.engine.shuffle_buffer import ShuffleBuffer
from spark_eval.engine.source import Stage

# An executor's representation of the inputs of one stage's tasks.
TaskInputs = TypeVar("TaskInputs")


class Executor(Protocol[TaskInputs]):
    """A way to run a stage in one task per input."""

    def shuffle_blocks(self, task_inputs: TaskInputs, stage: Stage, partition_count: int) -> TaskInputs:
        """Run `stage`, which yields (partition id, block) pairs, and return one task input per partition.

        Partition ids are below `partition_count`. An executor may or may not run a task for an empty partition.
        """

    def collect_outputs(self, task_inputs: TaskInputs, stage: Stage) -> Iterable[Any]:
        """Return the values that `stage` yields in all tasks. The tasks may not run until the result is iterated."""


def run_stages(
    executor: Executor[TaskInputs], task_inputs: TaskInputs, stages: Sequence[Stage], partition_count: int = 1
) -> Iterable[Any]:
    """Run `stages` in order with a shuffle after each but the last, and return the outputs of the last."""
    for stage in stages[:-1]:
        task_inputs = executor.shuffle_blocks(task_inputs, stage, partition_count)
    return executor.collect_outputs(task_inputs, stages[-1])


class SerialExecutor:
    """An executor for rows that are already in memory. It runs each task on the calling thread, and never spills."""

    def shuffle_blocks(
        self, task_inputs: Iterable[Iterable[Any]], stage: Stage, partition_count: int
    ) -> Iterable[Iterable[Any]]:
        buffer = ShuffleBuffer()
        for task_index, task_input in enumerate(task_inputs):
            buffer.add_blocks(task_index, stage(task_input))
        return map(buffer.take_partition, buffer.partition_ids)

    def collect_outputs(self, task_inputs: Iterable[Iterable[Any]], stage: Stage) -> Iterator[Any]:
        return (value for task_input in task_inputs for value in stage(task_input))
