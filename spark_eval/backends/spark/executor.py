"""The executor that runs stages in Spark tasks, with `mapInArrow` and `repartition`."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from spark_eval.backends.spark.arrow_conversion import from_arrow, map_arrow, to_arrow, to_normalized_batches
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.serde import deserialize_values, serialize_values
from spark_eval.core.arrays import Array
from spark_eval.core.jit import is_jit_enabled
from spark_eval.engine.source import ScanCounter, Stage

OUTPUT_SCHEMA = pa.schema([("blob", pa.binary()), ("is_compiled", pa.bool_())])
SHUFFLE_SCHEMA = pa.schema([("token", pa.int32()), ("blob", pa.binary())])
BLOCKS_PER_BATCH = 64
# Converts the record batches that Spark passes to a task into the input of the task's stage.
InputReader = Callable[[Iterable[pa.RecordBatch]], Iterable[Any]]


@dataclass(frozen=True)
class SparkInputs:
    """The inputs of a stage: one task per partition of `df`, whose batches `read_input` converts."""

    df: DataFrame
    read_input: InputReader


@dataclass(frozen=True)
class LazyOutputs:
    """The serialized outputs of a last stage. Each iteration runs a Spark job."""

    df: DataFrame
    scan_counter: ScanCounter | None  # records whether any task has used the compiled loops

    def __iter__(self) -> Iterator[Any]:
        with translate_spark_errors():
            outputs = to_arrow(self.df)
        if self.scan_counter:
            self.scan_counter.record_kernel(any(outputs["is_compiled"].to_pylist()))
        return deserialize_values(outputs.to_batches())

    def iter_incrementally(self) -> Iterator[Any]:
        """Fetch one partition at a time, for outputs that do not fit in the driver's memory together."""
        with translate_spark_errors():
            for row in self.df.toLocalIterator(prefetchPartitions=True):
                yield from deserialize_values([pa.record_batch([pa.array([bytes(row[0])])], ["blob"])])


@dataclass(frozen=True)
class SparkExecutor:
    """An executor that only builds a query plan. Nothing runs until the outputs are iterated."""

    scan_counter: ScanCounter | None = None

    def shuffle_blocks(self, task_inputs: SparkInputs, stage: Stage, partition_count: int) -> SparkInputs:
        read_input = task_inputs.read_input  # the task must not capture the DataFrame
        tokens = compute_partition_tokens(partition_count)

        def write_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            pairs = iter(stage(read_input(batches)))
            while batch_pairs := list(itertools.islice(pairs, BLOCKS_PER_BATCH)):
                partition_ids, blocks = zip(*batch_pairs, strict=True)
                token_column = pa.array(tokens[list(partition_ids)], pa.int32())
                yield pa.record_batch([token_column, serialize_values(blocks)], schema=SHUFFLE_SCHEMA)

        blocks_df = map_arrow(task_inputs.df, write_blocks, SHUFFLE_SCHEMA)
        return SparkInputs(blocks_df.repartition(partition_count, "token").select("blob"), deserialize_values)

    def collect_outputs(self, task_inputs: SparkInputs, stage: Stage) -> LazyOutputs:
        read_input = task_inputs.read_input

        def write_outputs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for value in stage(read_input(batches)):
                yield pa.record_batch([serialize_values([value]), pa.array([is_jit_enabled()])], schema=OUTPUT_SCHEMA)

        return LazyOutputs(map_arrow(task_inputs.df, write_outputs, OUTPUT_SCHEMA), self.scan_counter)


def to_dataframe(spark: SparkSession, tables: Iterable[pa.Table], schema: pa.Schema) -> DataFrame:
    """Return `tables` as a DataFrame. Tables that Spark tasks produce are never collected to the driver."""
    if not isinstance(tables, LazyOutputs):
        return from_arrow(spark, pa.concat_tables([schema.empty_table(), *(table.cast(schema) for table in tables)]))

    def unpack_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for table in deserialize_values(batches):
            yield from to_normalized_batches(table, schema)

    return map_arrow(tables.df, unpack_tables, schema)


def compute_partition_tokens(partition_count: int) -> Array:
    """Return, for each partition, the smallest integer that `repartition` sends to it.

    Spark hashes an integer with 32-bit Murmur3 and the seed 42, so a partition id itself would go to another partition.
    """
    hashes = np.arange(64 * partition_count, dtype=np.uint32)
    hashes = _apply_left_rotation(hashes * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    hashes = (_apply_left_rotation(hashes ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        hashes = (hashes ^ (hashes >> np.uint32(shift))) * np.uint32(factor)
    return np.unique(hashes.view(np.int32) % partition_count, return_index=True)[1].astype(np.int32)


def _apply_left_rotation(values: Array, bit_count: int) -> Array:
    return (values << np.uint32(bit_count)) | (values >> np.uint32(32 - bit_count))
