"""The `spark-sql` and `spark-parquet` routes."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from spark_eval.backends.files.splits import CorruptFileError
from spark_eval.backends.local.table_source import TableSource
from spark_eval.backends.partitioned_table import PartitionedTable, read_fields
from spark_eval.backends.spark import direct_scan, histogram
from spark_eval.backends.spark.arrow_conversion import (
    FAST_ARROW_CONF,
    LARGE_ROW_ARROW_CONF,
    get_arrow_schema,
    take_first_rows,
    to_arrow,
)
from spark_eval.backends.spark.columns import project_fields
from spark_eval.backends.spark.compat import apply_session_conf, estimate_input_bytes, is_classic
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.executor import InputReader, SparkExecutor, SparkInputs
from spark_eval.core.errors import SparkEvalError
from spark_eval.engine.executor import run_stages
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.histogram.sparse import SparseHistogram
from spark_eval.engine.prepare.binary_normalizer import BinaryNormalizer
from spark_eval.engine.prepare.normalizer import RowNormalizer
from spark_eval.engine.source import (
    ColumnTypeChangedError,
    FallbackRequiredError,
    Field,
    RowSample,
    ScanCounter,
    Source,
    Stage,
)
from spark_eval.engine.tuning import Tuning, get_tuning

logger = logging.getLogger(__name__)

MAX_TAKE_ROWS = 20_000  # more rows are fetched as Arrow batches, since `take` converts them one by one
ROWS_PER_TASK = 50_000_000
MAX_DRIVER_SAMPLED_ROWS = 500_000_000  # the driver samples a table of up to this many rows itself


def _convert_to_tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    return (pa.Table.from_batches([batch]) for batch in batches)


@dataclass(frozen=True)
class DataFrameSource:
    """A source whose rows Spark's own readers produce."""

    df: DataFrame
    reason: str
    tuning: Tuning = field(default_factory=get_tuning)
    scan_counter: ScanCounter = field(default_factory=ScanCounter, compare=False)
    route = "spark-sql"
    task_count = process_count = math.inf

    @property
    def spark(self) -> SparkSession:
        return self.df.sparkSession

    @cached_property
    def schema(self) -> pa.Schema:
        with translate_spark_errors():
            return get_arrow_schema(self.df)

    @cached_property
    def _input_bytes(self) -> float:
        return estimate_input_bytes(self.df)

    @property
    def expected_rows(self) -> float:
        """An estimate for a small input, since a distinct score takes at least a few bytes. Otherwise infinity."""
        return self._input_bytes / 4 if self._input_bytes < 8 << 20 else math.inf

    def get_fallback(self, reason: str) -> Source | None:
        return None

    def read_head(self, fields: Sequence[Field], max_rows: int, *, expects_all: bool = False) -> list[pa.Table]:
        with translate_spark_errors():
            df = project_fields(self.df, fields)
            is_large = expects_all or max_rows > MAX_TAKE_ROWS
            head = [to_arrow(df.limit(max_rows)) if is_large else take_first_rows(df, max_rows)]
        if expects_all:
            self.scan_counter.record_head(head, max_rows)
        return head

    def sample_rows(self, fields: Sequence[Field], max_rows: int) -> RowSample:
        file_count = 0
        with suppress(Exception):  # only a hint, which not every kind of DataFrame can give
            file_count = len(self.df.inputFiles())
        rate = self.tuning.sample_rate / max(file_count / 1000, 1)
        self.scan_counter.record_scan()
        with translate_spark_errors():
            sampled_df = project_fields(self.df, fields).selectExpr("*", "rand(7) AS draw").where(f"draw < {rate!r}D")
            table = to_arrow(sampled_df.orderBy("draw").limit(max_rows))
        # If the limit truncates the sample, the largest remaining random number is the effective rate.
        effective_rate = table["draw"].to_numpy().max() if len(table) == max_rows else rate
        return RowSample([table], 1 / effective_rate)

    def map_partitions(self, fields: Sequence[Field], stage: Stage) -> Iterable[Any]:
        return self.run_stages(fields, [stage], 1)

    def run_stages(self, fields: Sequence[Field], stages: Sequence[Stage], partition_count: int) -> Iterable[Any]:
        df = direct_scan.coalesce_scan_tasks(project_fields(self.df, fields), self._input_bytes)
        task_inputs = SparkInputs(apply_session_conf(df, FAST_ARROW_CONF), _convert_to_tables)
        self.scan_counter.record_scan()
        return run_stages(SparkExecutor(self.scan_counter), task_inputs, stages, partition_count)

    def compute_histogram(self, normalizer: RowNormalizer, binning: Binning, max_cells: int) -> SparseHistogram | None:
        """Compute the histogram in the JVM. Return None if the Python kernels must, or would be faster."""
        # The exact type, since the SQL would bypass whatever a subclass overrides.
        if type(normalizer) is not BinaryNormalizer or not histogram.can_push_down(normalizer):
            logger.info("Histogram in Python: the task, column types or options have no Spark SQL equivalent")
            return None
        if is_numpy_faster(binning, self._input_bytes, self.tuning):
            logger.info("Histogram in Python: faster than the JVM for %d groups", binning.group_count)
            return None
        logger.info("Histogram in the JVM: there is too little work per row to justify sending rows to Python")
        self.scan_counter.record_scan()
        self.scan_counter.kernel = "jvm"
        with translate_spark_errors():
            fields = [field for field in normalizer.fields.values() if field.role not in ("cluster", "feature")]
            # The tasks are not coalesced: that would split Spark's generated code, and cost a quarter of this scan.
            return histogram.compute_histogram(project_fields(self.df, fields), normalizer, binning, max_cells)


def is_numpy_faster(binning: Binning, input_bytes: float, tuning: Tuning) -> bool:
    """Return whether the work per row outweighs the cost of sending the rows and their segment values to Python."""
    model_count = len(binning.grids)
    segments = binning.expected_segments
    has_enough_work = model_count >= tuning.min_numpy_models or binning.group_count >= tuning.min_numpy_groups
    has_narrow_keys = not segments or segments.nbytes / len(segments) <= 40 * model_count
    return model_count > 8 or (has_enough_work and has_narrow_keys and input_bytes >= tuning.min_numpy_bytes)


def get_parallelism(spark: SparkSession) -> int:
    """Return the cluster's core count, or a default under Spark Connect, which does not expose it."""
    return spark.sparkContext.defaultParallelism if is_classic(spark) else 8


def plan_task_partitions(spark: SparkSession, table: PartitionedTable) -> Sequence[Any]:
    """Split `table` into a multiple of the core count, in tasks large enough to put many rows in each bin."""
    core_count = get_parallelism(spark)
    tasks_per_core = max(round(table.expected_rows / ROWS_PER_TASK / core_count), 1)
    return table.plan_partitions(core_count * tasks_per_core)


def create_task_dataframe(spark: SparkSession, partitions: Sequence[Any]) -> tuple[DataFrame, InputReader]:
    """Return a DataFrame with one task per element of `partitions`, and the function that gives a task its elements."""

    def get_partitions(id_batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
        return (partitions[index] for batch in id_batches for index in batch.column(0).to_pylist())

    return spark.range(0, len(partitions), 1, max(len(partitions), 1)), get_partitions


@dataclass(frozen=True, kw_only=True)
class DirectParquetSource(TableSource):
    """A source that pyarrow reads inside Spark tasks. A failed read requests the fallback, which is Spark's reader."""

    spark: SparkSession
    route = "spark-parquet"

    @property
    def task_count(self) -> float:
        return len(plan_task_partitions(self.spark, self.table))

    @property
    def process_count(self) -> float:
        return max(self.task_count, 1)

    def read_head(self, fields: Sequence[Field], max_rows: int, *, expects_all: bool = False) -> list[pa.Table]:
        with _translate_read_errors():
            return super().read_head(fields, max_rows, expects_all=expects_all)

    def _run_sampling_stage(self, stage: Stage, partitions: Sequence[Any]) -> list[pa.Table]:
        if self.expected_rows <= MAX_DRIVER_SAMPLED_ROWS:
            with _translate_read_errors():
                return super()._run_sampling_stage(stage, partitions)
        task_df, get_partitions = create_task_dataframe(self.spark, partitions)
        task_inputs = SparkInputs(task_df.coalesce(4 * get_parallelism(self.spark)), get_partitions)
        return list(SparkExecutor().collect_outputs(task_inputs, lambda values: _iter_with_fallback(stage(values))))

    def map_partitions(self, fields: Sequence[Field], stage: Stage) -> Iterable[Any]:
        return self.run_stages(fields, [stage], 1)

    def run_stages(self, fields: Sequence[Field], stages: Sequence[Stage], partition_count: int) -> Iterable[Any]:
        table = self.table  # the tasks must not capture `self`, which holds the session
        task_df, get_partitions = create_task_dataframe(self.spark, plan_task_partitions(self.spark, table))

        def read_tables(id_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
            partitions = get_partitions(id_batches)
            return _iter_with_fallback(
                rows for partition in partitions for rows in read_fields(table, partition, fields)
            )

        task_df = apply_session_conf(task_df, LARGE_ROW_ARROW_CONF if len(stages) > 1 else {})
        self.scan_counter.record_scan()
        return run_stages(SparkExecutor(self.scan_counter), SparkInputs(task_df, read_tables), stages, partition_count)


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    """Convert a read error into `FallbackRequiredError`."""
    try:
        yield
    # A changed type restarts on this route, and Spark's reader may not verify the checksum that failed.
    except (ColumnTypeChangedError, CorruptFileError):
        raise
    except (SparkEvalError, OSError) as error:
        raise FallbackRequiredError(str(error)) from None


def _iter_with_fallback(values: Iterable[Any]) -> Iterator[Any]:
    with _translate_read_errors():
        yield from values
