"""Splitting of delimited text into blocks of complete rows, so that pyarrow parses buffers and never a stream.

pyarrow's streaming CSV reader prefetches in a thread that outlives an error or an early stop. That thread reads from
whichever file next reuses the closed file descriptor, and aborts the interpreter if it is still decoding text at exit.
"""

import codecs
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from spark_eval.core import limits

BLOCK_BYTES = limits.MAX_LINE_BYTES // 2


class RowTooLongError(Exception):
    """A row exceeds `BLOCK_BYTES`."""


def iter_blocks(stream: pa.NativeFile, find_last_end: Callable[[bytes], int]) -> Iterator[bytes | memoryview]:
    """Yield the bytes of `stream` in blocks that end at the line break whose offset `find_last_end` returns.

    That line break is in both adjacent blocks. In the second it is an empty line, which the parser skips.
    """
    pending_bytes = stream.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
    while next_bytes := stream.read(BLOCK_BYTES):
        end_offset = find_last_end(pending_bytes)
        if len(pending_bytes) - end_offset > BLOCK_BYTES + 1:
            raise RowTooLongError
        if end_offset:
            yield memoryview(pending_bytes)[: end_offset + 1]
        pending_bytes = pending_bytes[end_offset:] + next_bytes
    yield pending_bytes + b"\n"  # the last line may be unterminated


def find_last_line_end(text: bytes) -> int:
    """Return the offset of the last line break in `text`, or 0."""
    return max(text.rfind(b"\n"), text.rfind(b"\r"), 0)


def find_last_row_end(text: bytes, delimiter: str, quote: str) -> int:
    """Return the offset of the last line break outside quotes, or 0. `text` must start at a row boundary."""
    data = np.frombuffer(b"\n" + text, np.uint8)
    is_break = (data == ord("\n")) | (data == ord("\r"))
    # A run of an even number of quotes is an empty cell or doubled quotes, so only odd runs open or close a cell.
    run_starts, run_ends = np.flatnonzero(np.diff(data == ord(quote), append=False)).reshape(-1, 2).T + 1
    odd_run_starts = run_starts[(run_ends - run_starts) % 2 == 1]
    # Only a run at the start of a cell can open it. Any other run closes a cell or is literal, as in `size 12"`.
    can_open = is_break[odd_run_starts - 1] | (data[odd_run_starts - 1] == ord(delimiter))
    run_indices = np.arange(len(odd_run_starts))
    is_open_after = (run_indices - np.maximum.accumulate(np.where(can_open, -1, run_indices))) % 2 == 1
    break_offsets = np.flatnonzero(is_break)
    is_quoted = np.append(False, is_open_after)[np.searchsorted(odd_run_starts, break_offsets)]
    return max(int(break_offsets[~is_quoted][-1]) - 1, 0)
