"""An LRU cache for functions that run on executors.

`functools.lru_cache` wrappers are pickled by reference, which fails on an executor that lacks this package.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PicklableLruCache(Generic[T]):
    """A memoized function that is pickled without its cached results."""

    def __init__(self, function: Callable[..., T], max_size: int) -> None:
        self.__setstate__((function, max_size))

    def __call__(self, *arguments: Any) -> T:
        return self.cached_function(*arguments)

    def __getstate__(self) -> tuple[Callable[..., T], int]:
        return self.state

    def __setstate__(self, state: tuple[Callable[..., T], int]) -> None:
        function, max_size = self.state = state
        self.cached_function = lru_cache(max_size)(function)


def cache_results(max_size: int) -> Callable[[Callable[..., T]], PicklableLruCache[T]]:
    """Return a decorator that caches the last `max_size` results of a function with positional arguments."""
    return lambda function: PicklableLruCache(function, max_size)
