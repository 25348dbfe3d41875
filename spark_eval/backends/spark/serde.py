"""Serialization of Python values into a binary column, for transfer between Spark tasks. Nothing stores this format.

A blob has an int64 header, and then its parts, each padded to 8 bytes. The header holds the part count, each part's
stored size, and each part's uncompressed size. The first part is a pickle, and the others are its out-of-band buffers.
An uncompressed buffer is copied once when it is written, and not at all when it is read.
"""

import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array

CODEC = "lz4_raw"
COMPRESSION_PROBE_BYTES = 8192


def serialize_values(values: Iterable[Any]) -> pa.Array:
    """Return a binary array with one blob per value."""
    chunks: list[Array] = []
    offsets = [0]
    for value in values:
        value_chunks = _serialize_value(value)
        chunks += value_chunks
        offsets.append(offsets[-1] + sum(chunk.nbytes for chunk in value_chunks))
    data = np.concatenate(chunks) if chunks else np.zeros(0, np.uint8)
    buffers = [None, pa.py_buffer(np.array(offsets, np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _serialize_value(value: Any) -> list[Array]:
    """Return the byte arrays whose concatenation is the blob of `value`."""
    buffers: list[pickle.PickleBuffer] = []
    pickle_bytes = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    raw_parts = [memoryview(pickle_bytes), *(buffer.raw() for buffer in buffers)]
    stored_parts = list(map(_compress_if_smaller, raw_parts))
    header = np.array([len(stored_parts), *(part.nbytes for part in (*stored_parts, *raw_parts))], np.int64)
    chunks = [header.view(np.uint8)]
    for part in stored_parts:
        chunks += [np.frombuffer(part, np.uint8), np.zeros(_get_padding(part.nbytes), np.uint8)]
    return chunks


def _compress_if_smaller(part: memoryview) -> memoryview:
    """Compress `part` if its prefix shrinks by half. Spark copies each byte many times, and counts compress well."""
    if part.nbytes < 2 * COMPRESSION_PROBE_BYTES:
        return part
    if pa.compress(part[:COMPRESSION_PROBE_BYTES], CODEC).size > COMPRESSION_PROBE_BYTES // 2:
        return part
    compressed = memoryview(pa.compress(part, CODEC))
    return compressed if compressed.nbytes < part.nbytes else part


def _get_padding(byte_count: int) -> int:
    return -byte_count % 8


def deserialize_values(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    """Yield the values in the `blob` column of `batches`. Their arrays are read-only."""
    for batch in batches:
        column = batch.column("blob")
        _, offsets, contents = column.buffers()  # indexing the column would copy each blob
        offset_type = np.int64 if pa.types.is_large_binary(column.type) else np.int32
        blob_offsets = np.frombuffer(offsets, offset_type)[column.offset :][: len(column) + 1]
        for start, stop in itertools.pairwise(blob_offsets.tolist()):
            pickle_bytes, *buffers = _iter_parts(memoryview(contents).toreadonly()[start:stop])
            yield pickle.loads(pickle_bytes, buffers=buffers)


def _iter_parts(blob: memoryview) -> Iterator[memoryview]:
    """Yield the decompressed parts of `blob`."""
    part_count = int(np.frombuffer(blob, np.int64, 1)[0])
    stored_sizes, raw_sizes = np.frombuffer(blob, np.int64, 2 * part_count, offset=8).reshape(2, part_count).tolist()
    offset = 8 + 16 * part_count
    for stored_size, raw_size in zip(stored_sizes, raw_sizes, strict=True):
        part = blob[offset : offset + stored_size]
        yield part if stored_size == raw_size else memoryview(pa.decompress(part, raw_size, CODEC)).toreadonly()
        offset += stored_size + _get_padding(stored_size)
