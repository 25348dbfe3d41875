"""The `local` route."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from spark_eval.backends.local.executor import ThreadedExecutor
from spark_eval.backends.local.progress import PROGRESS
from spark_eval.backends.local.table_source import TableSource
from spark_eval.backends.local.threads import get_thread_count, split_round_robin
from spark_eval.backends.partitioned_table import read_fields
from spark_eval.core.jit import is_jit_enabled
from spark_eval.engine.executor import run_stages
from spark_eval.engine.source import Field, Stage


class LocalSource(TableSource):
    """A source that pyarrow reads on the threads of this process."""

    route = "local"
    process_count = 1.0

    @property
    def task_count(self) -> float:
        return get_thread_count()

    def map_partitions(self, fields: Sequence[Field], stage: Stage) -> Iterable[Any]:
        return list(self.run_stages(fields, [stage], 1))

    def run_stages(self, fields: Sequence[Field], stages: Sequence[Stage], partition_count: int) -> Iterator[Any]:
        self.scan_counter.record_scan()
        yield from run_stages(ThreadedExecutor(self.tuning), self._open_task_inputs(fields), stages, partition_count)
        self.scan_counter.record_kernel(is_jit_enabled())

    def _open_task_inputs(self, fields: Sequence[Field]) -> Sequence[Iterable[pa.Table]]:
        """Return a stream of tables for each thread. The threads share the stream of an unsplittable table."""
        PROGRESS.start_scan(self.expected_rows)
        partitions = self.table.plan_partitions(get_thread_count())
        streams = [PROGRESS.track_rows(read_fields(self.table, partition, fields)) for partition in partitions]
        return split_round_robin(streams[0], get_thread_count()) if len(streams) == 1 else streams
