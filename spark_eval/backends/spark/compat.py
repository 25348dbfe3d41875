"""Every use of Spark's private API: PySpark's underscore attributes, and Catalyst's plans through Py4J.

Check this module first when a new Spark version or platform is added. Functions that only give a hint return a default
if the private API fails. The others raise, and their callers then take the `spark-sql` route or report the error.

Importing this module does not import PySpark.
"""

from __future__ import annotations

import atexit
import datetime
import math
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, ModuleType
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark import SparkConf
    from pyspark.sql import DataFrame, SparkSession

_DEFAULT_PYTHON = "python3"
_JVM_EXIT_TIMEOUT_SECONDS = 10


def is_classic(spark: SparkSession) -> bool:
    """Return whether `spark` has a driver JVM that Py4J can call, unlike a Spark Connect session."""
    return "connect" not in type(spark).__module__


def is_local_master_url(master_url: str) -> bool:
    """Return whether `master_url` runs the tasks inside the driver's JVM. `local-cluster` does not."""
    return re.fullmatch(r"local(\[.*\])?", master_url) is not None


def is_local_master(spark: SparkSession) -> bool:
    """Return whether the tasks run in a JVM on this machine, with the caller's user and environment."""
    if is_classic(spark):
        return is_local_master_url(str(spark.sparkContext.master))
    return os.environ.get("SPARK_LOCAL_REMOTE") == "1"


def is_local_connect_server(spark: SparkSession) -> bool:
    """Return whether the server of a Spark Connect session runs on this machine."""
    return is_local_master(spark) or "localhost" in getattr(spark.client, "host", "")


def get_jvm(spark: SparkSession) -> Any:
    """Return the Py4J view of a classic session's driver JVM, for calls to the public APIs of Java and Hadoop."""
    return spark._jvm


def copy_hadoop_conf(spark: SparkSession) -> Any:
    """Return a new Hadoop `Configuration` with the settings of a classic session."""
    return spark._jsparkSession.sessionState().newHadoopConf()


def apply_session_conf(df: DataFrame, conf: Mapping[str, str]) -> DataFrame:
    """Return `df` in a clone of its session that has `conf`, or `df` itself if the session cannot be cloned.

    The caller's session may be shared between threads, so it is never modified.
    """
    spark = df.sparkSession
    if not conf or not is_classic(spark):
        return df
    try:
        sql_package = get_jvm(spark).org.apache.spark.sql
        cloned_session = spark._jsparkSession.cloneSession()
        for key, value in conf.items():
            cloned_session.conf().set(key, value)
        dataset_class = sql_package.Dataset if spark.version.startswith("3.") else sql_package.classic.Dataset
        return type(df)(dataset_class.ofRows(cloned_session, df._jdf.queryExecution().analyzed()), spark)
    except Exception:  # `conf` only affects speed
        return df


@contextmanager
def with_driver_python(spark: SparkSession) -> Iterator[None]:
    """Make a local master run the functions defined in this context with the driver's Python interpreter.

    Its default, the `python3` on the PATH, may lack numpy and pyarrow. A configured interpreter is kept.
    """
    if not is_classic(spark) or spark.sparkContext.pythonExec != _DEFAULT_PYTHON or not is_local_master(spark):
        yield
        return
    context = spark.sparkContext
    context.pythonExec = sys.executable
    try:
        yield
    finally:
        context.pythonExec = _DEFAULT_PYTHON


def find_named_submodules(code: CodeType, dependencies: Iterable[object]) -> list[ModuleType]:
    """Return the imported submodules of the modules in `dependencies` that the names in `code` can address."""
    prefixes = [module.__name__ for module in dependencies if isinstance(module, ModuleType) and module.__package__]
    submodules = []
    while prefixes:
        candidate_names = (f"{prefix}.{name}" for prefix in prefixes for name in code.co_names)
        prefixes = [name for name in candidate_names if name in sys.modules]
        submodules += [sys.modules[name] for name in prefixes]
    return submodules


@contextmanager
def with_fast_pickling() -> Iterator[None]:
    """Make cloudpickle look up a function's submodules by name, which saves two thirds of a stage's pickling time.

    It otherwise searches all of `sys.modules` for each of the hundreds of functions that are pickled by value.
    """
    from pyspark.cloudpickle import CloudPickler

    pickler_globals, name = vars(sys.modules[CloudPickler.__module__]), "_find_imported_submodules"
    original_function = pickler_globals.get(name)
    if original_function is None or original_function.__code__.co_argcount != 2:
        yield
        return
    pickler_globals[name] = find_named_submodules
    try:
        yield
    finally:
        pickler_globals[name] = original_function


def collect_arrow(df: DataFrame, schema: pa.Schema) -> pa.Table:
    """Collect `df` as an Arrow table of `schema`. Spark 3.5 has no public method for this."""
    import pyarrow as pa

    if hasattr(type(df), "toArrow"):
        return df.toArrow().cast(schema)
    if hasattr(type(df), "_to_table"):  # Spark Connect 3.5
        return df._to_table()[0].cast(schema)  # type: ignore[operator,unused-ignore]
    batches = df._collect_as_arrow()  # type: ignore[operator,unused-ignore]
    return pa.Table.from_batches(batches).cast(schema) if batches else schema.empty_table()


def estimate_input_bytes(df: DataFrame) -> float:
    """Return the optimizer's estimate of the total size of the sources of `df`, or infinity if it is unavailable."""
    try:
        leaves = _to_list(df._jdf.queryExecution().optimizedPlan().collectLeaves())
        return sum(float(str(leaf.stats().sizeInBytes())) for leaf in leaves)
    except Exception:
        return math.inf


def _to_list(scala_sequence: Any) -> list[Any]:
    return [scala_sequence.apply(index) for index in range(scala_sequence.size())]


class QueryPlan:
    """The optimized plan of a classic DataFrame, as a chain of projections and filters over one source node."""

    def __init__(self, df: DataFrame) -> None:
        self._execution = df._jdf.queryExecution()
        self._root = node = self._execution.optimizedPlan()
        self._projections = []
        while (node_name := node.nodeName()) in ("Project", "Filter"):
            if node_name == "Project":
                self._projections.append(node)
            node = node.child()
        self._source = node
        self.source_name: str = node_name

    @property
    def is_deterministic(self) -> bool:
        return bool(self._root.deterministic())

    @property
    def has_relation_source(self) -> bool:
        """Whether the source is a V1 data source, as opposed to a join, a cache or any other node."""
        return self.source_name == "LogicalRelation"

    @property
    def has_computed_columns(self) -> bool:
        """Whether a projection computes or renames a column."""
        expressions = (expression for node in self._projections for expression in _to_list(node.projectList()))
        return any(expression.nodeName() != "AttributeReference" for expression in expressions)

    def get_file_format_name(self) -> str:
        """Return the display name of the source's format, such as "Parquet". Raise if the source is not files."""
        return str(self._source.relation().fileFormat().toString())

    def find_unfiltered_scan(self) -> FileScan | None:
        """Return the physical file scan, or None if there is none or it filters on a non-partition column."""
        node = self._execution.sparkPlan()
        while node.nodeName() == "Project":
            node = node.child()
        is_file_scan = node.getClass().getSimpleName() == "FileSourceScanExec"
        return FileScan(node) if is_file_scan and not node.dataFilters().nonEmpty() else None


class FileScan:
    """A `FileSourceScanExec` node. Only `list_directories` accesses the file system."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._relation = node.relation()

    @property
    def format_class_name(self) -> str:
        """The qualified class name of the `FileFormat`."""
        return str(self._relation.fileFormat().getClass().getName())

    @property
    def index_class_name(self) -> str:
        """The simple class name of the `FileIndex`."""
        return str(self._relation.location().getClass().getSimpleName())

    @property
    def option_names(self) -> set[str]:
        """The names of the reader options, in lower case."""
        return set(self._relation.options().keys().mkString("\n").lower().split())

    @property
    def root_urls(self) -> list[str]:
        return str(self._relation.location().rootPaths().mkString("\n")).splitlines()

    @property
    def partition_names(self) -> list[str]:
        return list(self._relation.partitionSchema().fieldNames())

    def list_directories(self) -> list[PartitionDirectory]:
        """List the partition directories that pass the scan's partition filters."""
        directories = self._relation.location().listFiles(self._node.partitionFilters(), self._node.dataFilters())
        return [PartitionDirectory(directory) for directory in _to_list(directories.toIndexedSeq())]


class PartitionDirectory:
    """The files of a scan that share their partition values."""

    def __init__(self, directory: Any) -> None:
        self._directory = directory

    @property
    def file_count(self) -> int:
        return int(self._directory.files().size())

    @property
    def file_status_text(self) -> str:
        """The Hadoop `FileStatus` of all files as one string, which takes a single Py4J call."""
        return str(self._directory.files().mkString("\n"))

    def get_partition_value(self, index: int, data_type: pa.DataType) -> Any:
        """Return the value of partition column `index`.

        Raises:
            TypeError: the value is not null, and Catalyst's representation of `data_type` is not supported.
        """
        import pyarrow as pa

        row = self._directory.values()
        if row.isNullAt(index):
            return None
        if pa.types.is_string(data_type):
            return row.getUTF8String(index).toString()
        if pa.types.is_date(data_type):
            return datetime.date(1970, 1, 1) + datetime.timedelta(row.getInt(index))
        if data_type not in (pa.int32(), pa.int64(), pa.float64(), pa.bool_()):
            raise TypeError(f"unsupported partition type {data_type}")
        return row.get(index, None)


def get_active_context() -> Any | None:
    """Return the active classic `SparkContext`, or None. This starts nothing."""
    context_class = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    return getattr(context_class, "_active_spark_context", None)


def count_active_tasks() -> tuple[int, int] | None:
    """Return the completed and total task counts of the active stages, or None if there are none or no classic JVM."""
    if (context := get_active_context()) is None:
        return None
    try:
        tracker = context.statusTracker()
        stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    except Exception:  # the context is starting or stopping
        return None
    if not stages:
        return None
    return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)


def read_submitted_conf() -> SparkConf:
    """Return the configuration of the JVM that spark-submit has started, without creating a `SparkContext`."""
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()
    return SparkConf()


def ensure_gateway(spark_conf: SparkConf, log_file: IO[bytes]) -> Any:
    """Return PySpark's Py4J gateway. If there is none, launch a JVM that logs to `log_file` and stops at exit."""
    from pyspark import SparkContext
    from pyspark.java_gateway import launch_gateway

    gateway = SparkContext._gateway
    if gateway is None:
        gateway = launch_gateway(spark_conf, {"stdout": log_file, "stderr": log_file})
        atexit.register(_stop_gateway, gateway)
    return gateway


def _stop_gateway(gateway: Any) -> None:
    # The accumulator server would print a traceback for each connection that the JVM drops.
    if (server := getattr(get_active_context(), "_accumulatorServer", None)) is not None:
        server.handle_error = lambda *_: None
    # Otherwise Py4J keeps releasing JVM objects, and logs each failure.
    gateway._gateway_client.is_connected = False
    jvm_process = gateway.proc
    jvm_process.stdin.close()  # the JVM exits at the end of its standard input
    try:
        jvm_process.wait(_JVM_EXIT_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        jvm_process.kill()
        jvm_process.wait()
