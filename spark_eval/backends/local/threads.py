"""Thread pools that divide work deterministically, so that a rerun gives the same floating-point sums."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from spark_eval.backends.resources import get_core_count

T = TypeVar("T")
MAX_THREADS = 16  # each has its own histogram buffers, and further threads mostly wait for the GIL


def get_thread_count() -> int:
    return min(get_core_count(), MAX_THREADS)


class _CancelledError(Exception):
    """Another thread has failed, or the user has pressed Ctrl-C."""


def run_concurrently(function: Callable[[int, Iterable[Any]], T], task_inputs: Sequence[Iterable[Any]]) -> list[T]:
    """Return `function(task_index, task_input)` for each input, each computed on its own thread.

    The first exception cancels the other tasks when they next read their input, and is then raised.
    """
    if len(task_inputs) <= 1:
        return [function(0, task_input) for task_input in task_inputs]
    cancelled = threading.Event()

    def iter_until_cancelled(task_input: Iterable[Any]) -> Iterator[Any]:
        for value in task_input:
            if cancelled.is_set():
                raise _CancelledError
            yield value

    def run_task(task_index: int) -> T:
        try:
            return function(task_index, iter_until_cancelled(task_inputs[task_index]))
        except BaseException:
            cancelled.set()
            raise
        finally:
            getattr(task_inputs[task_index], "close", lambda: None)()

    with ThreadPoolExecutor(len(task_inputs)) as pool:
        try:
            futures = [pool.submit(run_task, task_index) for task_index in range(len(task_inputs))]
            errors = [future.exception() for future in futures]
        finally:
            cancelled.set()
    for error in errors:
        if error is not None and not isinstance(error, _CancelledError):
            raise error
    return [future.result() for future in futures]


def map_ordered(function: Callable[[Any], T], items: Iterable[Any], thread_count: int | None = None) -> Iterator[T]:
    """Yield `function(item)` for each item, in order. At most two results per thread are computed ahead."""
    thread_count = thread_count or get_thread_count()
    pool = ThreadPoolExecutor(thread_count)
    futures: deque[Future[T]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _RoundRobinIterator:
    """One consumer's view of a shared iterator. It blocks until it is at the head of the `consumers` queue."""

    def __init__(
        self, values: Iterator[Any], consumers: deque["_RoundRobinIterator"], condition: threading.Condition
    ) -> None:
        self.values = values
        self.consumers = consumers
        self.condition = condition

    def __iter__(self) -> "_RoundRobinIterator":
        return self

    def __next__(self) -> Any:
        with self.condition:
            self.condition.wait_for(lambda: self.consumers[0] is self)
            self.consumers.rotate(-1)
            self.condition.notify_all()
            return next(self.values)

    def close(self) -> None:
        """Leave the queue, so that the other consumers do not wait for this one."""
        with self.condition:
            self.consumers.remove(self)
            self.condition.notify_all()


def split_round_robin(values: Iterable[Any], consumer_count: int) -> Sequence[Iterable[Any]]:
    """Split a sequential stream into iterators that take turns, so one thread reads while the others compute.

    Each iterator must be consumed on its own thread, and closed afterwards.
    """
    shared_iterator = itertools.chain(values)
    consumers: deque[_RoundRobinIterator] = deque()
    condition = threading.Condition()
    consumers.extend(_RoundRobinIterator(shared_iterator, consumers, condition) for _ in range(consumer_count))
    return list(consumers)
