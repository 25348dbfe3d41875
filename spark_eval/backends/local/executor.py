"""The executor that runs stages on the threads of this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from spark_eval.backends.local.threads import map_ordered, run_concurrently
from spark_eval.backends.resources import get_memory_bytes
from spark_eval.engine.shuffle_buffer import ShuffleBuffer
from spark_eval.engine.source import Stage
from spark_eval.engine.tuning import Tuning, get_tuning

T = TypeVar("T")
# Streams that each get a thread at once, or the partitions of a shuffle, which share a thread pool.
ThreadInputs = Sequence[Iterable[Any]] | ShuffleBuffer


@dataclass(frozen=True)
class ThreadedExecutor:
    """An executor whose output order depends only on its inputs, never on thread timing."""

    tuning: Tuning = field(default_factory=get_tuning)

    def shuffle_blocks(self, task_inputs: ThreadInputs, stage: Stage, partition_count: int) -> ThreadInputs:
        buffer = ShuffleBuffer(self.tuning.shuffle_memory_fraction * get_memory_bytes())
        try:
            list(_run_tasks(lambda task_index, values: buffer.add_blocks(task_index, stage(values)), task_inputs))
        except BaseException:
            buffer.close()
            raise
        return buffer

    def collect_outputs(self, task_inputs: ThreadInputs, stage: Stage) -> Iterator[Any]:
        for outputs in _run_tasks(lambda _, values: list(stage(values)), task_inputs):
            yield from outputs


def _run_tasks(function: Callable[[int, Iterable[Any]], T], task_inputs: ThreadInputs) -> Iterator[T]:
    """Yield `function(task_index, task_input)` for each task, in index order. A shuffle buffer is then closed."""
    if not isinstance(task_inputs, ShuffleBuffer):
        yield from run_concurrently(function, task_inputs)
        return
    with task_inputs as buffer:
        yield from map_ordered(
            lambda partition_id: function(partition_id, buffer.take_partition(partition_id)),
            sorted(buffer.partition_ids),
        )
