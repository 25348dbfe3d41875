"""The in-process shuffle: blocks grouped by partition, and spilled to a temporary file beyond a memory budget."""

from __future__ import annotations

import math
import pickle
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from spark_eval.core.errors import SparkEvalError


class _StoredBlock(NamedTuple):
    task_index: int
    spill_offset: int | None  # None if `block` is in memory
    block: Any


class ShuffleBuffer:
    """A thread-safe store of shuffle blocks. Add all blocks, take each partition once, and then close it."""

    def __init__(self, memory_budget_bytes: float = math.inf) -> None:
        self._free_bytes = memory_budget_bytes
        self._lock = threading.Lock()
        self._spill_file: IO[bytes] | None = None
        self._blocks_by_partition: dict[int, list[_StoredBlock]] = defaultdict(list)

    def __enter__(self) -> ShuffleBuffer:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the spill file, if there is one."""
        if self._spill_file is not None:
            self._spill_file.close()

    @property
    def partition_ids(self) -> list[int]:
        """The partitions that hold blocks, in the order of their first block."""
        return list(self._blocks_by_partition)

    def add_blocks(self, task_index: int, pairs: Iterable[tuple[int, Any]]) -> None:
        """Store the (partition id, block) `pairs` that one task emits."""
        for partition_id, block in pairs:
            byte_count = _estimate_bytes(block) if self._free_bytes < math.inf else 0
            with self._lock:
                self._free_bytes -= byte_count
                if self._free_bytes > 0:
                    stored_block = _StoredBlock(task_index, None, block)
                else:
                    stored_block = _StoredBlock(task_index, self._spill_block(block), None)
                self._blocks_by_partition[partition_id].append(stored_block)

    def take_partition(self, partition_id: int) -> Iterator[Any]:
        """Remove and yield a partition's blocks, ordered by task so that thread timing cannot change a sum."""
        stored_blocks = sorted(self._blocks_by_partition.pop(partition_id), key=lambda stored: stored.task_index)
        for _, spill_offset, block in stored_blocks:
            yield block if spill_offset is None else self._load_block(spill_offset)

    def _spill_block(self, block: Any) -> int:
        """Append `block` to the spill file, and return its offset."""
        try:
            if self._spill_file is None:
                self._spill_file = tempfile.TemporaryFile(prefix="spark-eval-")  # noqa: SIM115
            offset = self._spill_file.tell()
            pickle.dump(block, self._spill_file, protocol=5)
        except OSError as error:
            raise SparkEvalError(
                f"Cannot spill sorted rows to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a writable directory with more free space."
            ) from None
        return offset

    def _load_block(self, offset: int) -> Any:
        assert self._spill_file is not None
        with self._lock:
            self._spill_file.seek(offset)
            return pickle.load(self._spill_file)


def _estimate_bytes(value: Any) -> int:
    """Return the total size of the arrays and Arrow tables in `value`, which may be a nested dict."""
    if isinstance(value, dict):
        return sum(map(_estimate_bytes, value.values()))
    return int(value.nbytes) if isinstance(value, np.ndarray | pa.Table) else 0
