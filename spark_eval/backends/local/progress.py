"""The progress of the local scan, which the command line displays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa


@dataclass
class Progress:
    """The rows that the latest scan has read. There is no lock, since a lost update only understates the display."""

    row_count: int = 0
    expected_rows: float = 0

    def start_scan(self, expected_rows: float) -> None:
        self.row_count = 0
        self.expected_rows = expected_rows

    def track_rows(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield `tables` unchanged, and count their rows."""
        for table in tables:
            self.row_count += len(table)
            yield table


PROGRESS = Progress()
