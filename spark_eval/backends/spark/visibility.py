"""Check whether Spark's executors can read the files that this process has listed."""

import os
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import SparkSession

from spark_eval.backends.files.file_table import FileTable
from spark_eval.backends.files.filesystem import (
    LOCAL_FILE_SYSTEM,
    ArrowFileSystem,
    FileInfo,
    parse_scheme,
    resolve_local_path,
)
from spark_eval.backends.spark.arrow_conversion import map_arrow, to_arrow
from spark_eval.backends.spark.compat import get_jvm, is_classic, is_local_master
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.sources import get_parallelism

_PROBE_SCHEMA = pa.schema([("is_visible", pa.bool_())])


def can_executors_read(spark: SparkSession, table: FileTable) -> bool:
    """Return whether the executors see the files of `table` as this process does, with no other credentials."""
    if parse_scheme(table.file_system.to_url(table.files[0].path)) != "file":
        # pyarrow in a remote task would take its credentials and endpoint from that machine.
        return not isinstance(table.file_system, ArrowFileSystem) or is_local_master(spark)
    sample_files = [
        FileInfo(str(resolve_local_path(file.path)), file.size, file.modified_millis)
        for file in (table.files[0], table.files[-1])
    ]
    with translate_spark_errors():
        if not is_local_master(spark):
            return _check_executors(spark, sample_files)
        if not is_classic(spark):
            return True
        java_file_class = getattr(get_jvm(spark), "java.io.File")
        return all(java_file_class(file.path).exists() for file in sample_files)


def _check_executors(spark: SparkSession, files: Sequence[FileInfo]) -> bool:
    """Run a task per core, and return whether each finds `files` with the same size and modification time."""

    def check_files(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _ in batches:
            is_visible = all(
                os.access(file.path, os.R_OK) and LOCAL_FILE_SYSTEM.get_file_info(file.path) == file for file in files
            )
            yield pa.record_batch([pa.array([is_visible])], schema=_PROBE_SCHEMA)

    task_count = get_parallelism(spark)
    results = to_arrow(map_arrow(spark.range(0, task_count, 1, task_count), check_files, _PROBE_SCHEMA))
    return all(results["is_visible"].to_pylist())
