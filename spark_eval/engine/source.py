"""The interface between the engine and a backend: `Source`, and the types in its signatures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from spark_eval.core import column_types
from spark_eval.core.column_lookup import ColumnPath
from spark_eval.core.errors import SparkEvalError
from spark_eval.engine.tuning import Tuning

# A stage maps one task's input to its outputs. The input is a stream of Arrow tables for the first stage, and one
# partition's blocks after a shuffle. Outputs may pass between processes that lack this package, so they hold only
# built-in, numpy and Arrow objects.
Stage = Callable[[Iterable[Any]], Iterator[Any]]


@dataclass(frozen=True)
class Field:
    """A source column to read, under the internal name `alias`."""

    alias: str
    name: str  # as the user wrote it
    role: str
    path: ColumnPath
    type: pa.DataType
    element: int | None = None  # the index in an expression such as `p[2]`
    vector_length: int = 2  # of a binary score's vectors, whose last element is the score unless `element` is set
    storage_type: pa.DataType | None = None  # the type in the source, if the values are converted from it to `type`
    categories: column_types.Categories | None = None  # of the sampled text from which `type` was inferred
    is_untyped: bool = False  # the source's format, such as CSV, declares no types

    def describe_column(self) -> str:
        return f'{self.role.capitalize()} column "{self.name}"'

    def get_storage_type(self) -> pa.DataType:
        return self.type if self.storage_type is None else self.storage_type

    def get_element_index(self) -> int:
        return self.vector_length - 1 if self.element is None else self.element

    def get_inferred_type(self, categories: column_types.Categories) -> pa.DataType:
        """Return the type of this text column if its values have these `categories`.

        Declared text stays text, unless missing-value tokens are the only reason why it is text.
        """
        if not self.is_untyped and column_types.MISSING not in categories:
            return pa.string()
        return (column_types.get_value_type if self.role == "feature" else column_types.get_key_type)(categories)


@dataclass(frozen=True)
class RowSample:
    """A random sample of a source's rows."""

    tables: list[pa.Table]
    sampling_weight: float  # source rows per sampled row


@dataclass
class ScanCounter:
    """The number of complete reads of a source. A probe of its first rows, and a cheap sample, do not count."""

    count: int = 0
    kernel: str = "numpy"  # of the latest scan: "numpy", "numba", or "jvm" if Spark SQL aggregated the rows

    def record_kernel(self, is_compiled: bool) -> None:
        self.kernel = "numba" if is_compiled else "numpy"

    def record_scan(self) -> None:
        self.count += 1

    def record_head(self, head: Sequence[pa.Table], max_rows: int) -> None:
        """Count the read of `head` if the input ended before `max_rows`."""
        if sum(map(len, head)) < max_rows:
            self.record_scan()


class FallbackRequiredError(SparkEvalError):
    """This source cannot read the rows correctly. The source that `get_fallback` returns may."""


class ColumnTypeChangedError(SparkEvalError):
    """A text column holds a value that the type inferred from its sample does not cover."""


class Source(Protocol):
    """An input that yields Arrow tables with one column per field. A column's type may differ between tables."""

    @property
    def route(self) -> str:
        """The public name of the backend, such as "local"."""

    @property
    def reason(self) -> str:
        """Why this route was chosen."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def expected_rows(self) -> float:
        """An estimate of the row count, or infinity if there is none."""

    @property
    def task_count(self) -> float:
        """The number of tasks that run a first stage, or infinity if it is unknown."""

    @property
    def process_count(self) -> float:
        """An upper bound on the number of processes that run those tasks."""

    @property
    def tuning(self) -> Tuning: ...

    @property
    def scan_counter(self) -> ScanCounter: ...

    def read_head(self, fields: Sequence[Field], max_rows: int, *, expects_all: bool = False) -> list[pa.Table]:
        """Return at most the first `max_rows` rows. Pass `expects_all` if the purpose is to read the entire input."""

    def sample_rows(self, fields: Sequence[Field], max_rows: int) -> RowSample:
        """Return a random sample of up to about `max_rows` rows of the entire input."""

    def map_partitions(self, fields: Sequence[Field], stage: Stage) -> Iterable[Any]:
        """Scan the input, and return the outputs of `stage` in all tasks."""

    def run_stages(self, fields: Sequence[Field], stages: Sequence[Stage], partition_count: int) -> Iterable[Any]:
        """Scan the input, and return the outputs of the last stage. The scan may not start until they are iterated.

        Each other stage yields (partition id, block) pairs, and the next one gets the blocks of one partition.
        """

    def get_fallback(self, reason: str) -> Source | None:
        """Return a slower, more general source of the same rows, after a read has failed for `reason`."""


@runtime_checkable
class IncrementalOutputs(Protocol):
    """Stage outputs that ordinary iteration would load into memory all at once."""

    def iter_incrementally(self) -> Iterator[Any]:
        """Yield the outputs in bounded memory, which is slower."""


def iter_incrementally(outputs: Iterable[Any]) -> Iterable[Any]:
    """Iterate over the `outputs` of a stage without holding all of them in memory."""
    return outputs.iter_incrementally() if isinstance(outputs, IncrementalOutputs) else outputs
