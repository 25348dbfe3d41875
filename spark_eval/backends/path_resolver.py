"""Resolve a path or URL to a file system.

With Spark in use, a remote URL is read through Spark's connector, which alone has Spark's identity and endpoint.
pyarrow, which has this process's credentials, serves it only if Spark has neither a connector nor settings for it.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from spark_eval.backends.files.filesystem import (
    ARROW_SCHEMES,
    LOCAL_FILE_SYSTEM,
    FileSystem,
    parse_scheme,
    resolve_arrow_file_system,
    resolve_local_path,
)
from spark_eval.backends.files.globs import expand_braces
from spark_eval.backends.spark import compat
from spark_eval.backends.spark.session import detect_spark_usage, get_session
from spark_eval.core.errors import SparkEvalError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Hadoop's scheme for a store that has another scheme in pyarrow and other tools.
_HADOOP_SCHEME_ALIASES = {"s3": "s3a", "s3n": "s3a", "gcs": "gs"}


@dataclass(frozen=True)
class ResolvedPath:
    """An input's file system, and its path or glob there."""

    file_system: FileSystem
    path: str
    session: SparkSession | None = field(default=None, compare=False)  # the session whose settings were applied
    can_read_footers: bool = True  # False if only Spark can infer the schema of a Parquet or ORC file


def resolve_input(
    location: str, engine: str, options: Mapping[str, str], spark: SparkSession | None = None
) -> ResolvedPath:
    """Resolve an input's `location` as Spark would if it is in use, and as pyarrow would otherwise.

    Args:
        options: the reader options, which may hold Hadoop settings.
        spark: the session that will read the input; by default the active or configured one, if there is one.
    """
    if engine == "local" or (spark is None and detect_spark_usage() is None):
        if (arrow_location := resolve_arrow_file_system(location)) is not None:
            return ResolvedPath(*arrow_location)
        if engine == "local":
            raise _create_unsupported_scheme_error(location)
    spark = spark or get_session(required_by=f'The input "{location}"')
    with _translate_os_errors(location):
        resolve = _resolve_classic_input if compat.is_classic(spark) else _resolve_connect_input
        return resolve(spark, location, engine, options)


def resolve_file_system(location: str) -> tuple[FileSystem, str]:
    """Return the file system and path of a store, a checkpoint, an output directory or a job file.

    A path that exists on this machine is local. Spark Connect cannot write files, so its client uses pyarrow.
    """
    path = resolve_local_path(location)
    is_local = path is not None and (parse_scheme(location) == "file" or os.path.exists(path))
    prefers_arrow = is_local or detect_spark_usage() is None
    if prefers_arrow and (arrow_location := resolve_arrow_file_system(location)) is not None:
        return arrow_location
    spark = get_session(required_by=f'The path "{location}"')
    from spark_eval.backends.spark import hadoop

    if not compat.is_classic(spark):
        is_local_server = compat.is_local_connect_server(spark)
        arrow_location = resolve_arrow_file_system(location) if path is None or is_local_server else None
        return arrow_location or (hadoop.ConnectFileSystem(spark), location.rstrip("/"))
    with _translate_os_errors(location):
        hadoop_conf = hadoop.create_hadoop_conf(spark, {})
        hadoop_location = _resolve_with_connector(spark, hadoop_conf, location)
    if path is not None and (hadoop_location is None or parse_scheme(hadoop_location[1]) == "file"):
        return LOCAL_FILE_SYSTEM, path
    return hadoop_location or _resolve_without_connector(spark, hadoop_conf, location)


def _resolve_classic_input(spark: SparkSession, location: str, engine: str, options: Mapping[str, str]) -> ResolvedPath:
    from spark_eval.backends.spark import hadoop, identity

    hadoop_conf = hadoop.create_hadoop_conf(spark, options)
    can_read_footers = not identity.is_parquet_encryption_configured(hadoop_conf)
    path = resolve_local_path(location)
    if path is None:
        resolved_location = _resolve_with_connector(spark, hadoop_conf, location)
        resolved_location = resolved_location or _resolve_without_connector(spark, hadoop_conf, location, engine)
        return ResolvedPath(*resolved_location, spark, can_read_footers)
    if parse_scheme(location) is None and parse_scheme(hadoop_conf.get("fs.defaultFS") or "") not in (None, "file"):
        default_location = hadoop.HadoopFileSystem.resolve_location(spark, hadoop_conf, location)
        if default_location and (not _has_local_match(path) or default_location[0].has_match(default_location[1])):
            return ResolvedPath(*default_location, spark, can_read_footers)
    if identity.find_access_restriction(spark, hadoop_conf) is None:
        return ResolvedPath(LOCAL_FILE_SYSTEM, path, spark)
    if (hadoop_location := hadoop.HadoopFileSystem.resolve_location(spark, hadoop_conf, f"file://{path}")) is None:
        raise _create_unsupported_scheme_error(location)
    return ResolvedPath(*hadoop_location, spark, can_read_footers)


def _resolve_connect_input(spark: SparkSession, location: str, engine: str, options: Mapping[str, str]) -> ResolvedPath:
    from spark_eval.backends.spark import hadoop

    server_file_system = hadoop.ConnectFileSystem(spark, hadoop.select_hadoop_options(options))
    path = resolve_local_path(location)
    if path is not None:
        is_on_client = parse_scheme(location) == "file" or _has_local_match(path)
        # For a path that exists nowhere, the local file system gives the more helpful error.
        if is_on_client or (compat.is_local_master(spark) and not server_file_system.has_match(location)):
            return ResolvedPath(LOCAL_FILE_SYSTEM, path, spark)
        return ResolvedPath(server_file_system, location.rstrip("/"), spark, can_read_footers=False)
    for url in _list_url_aliases(location):
        if server_file_system.has_connector(url):
            return ResolvedPath(server_file_system, url.rstrip("/"), spark, can_read_footers=False)
    arrow_location = _resolve_without_connector(spark, None, location, engine, server_file_system.hadoop_options)
    return ResolvedPath(*arrow_location, spark)


def _resolve_with_connector(spark: SparkSession, hadoop_conf: Any, location: str) -> tuple[FileSystem, str] | None:
    from spark_eval.backends.spark.hadoop import HadoopFileSystem

    candidates = (HadoopFileSystem.resolve_location(spark, hadoop_conf, url) for url in _list_url_aliases(location))
    return next(filter(None, candidates), None)


def _list_url_aliases(location: str) -> list[str]:
    """Return `location`, and then the same URL with Hadoop's scheme for that store, if it has another."""
    alias = _HADOOP_SCHEME_ALIASES.get(str(parse_scheme(location)))
    return [location] if alias is None else [location, f"{alias}:{location.partition(':')[2]}"]


def _resolve_without_connector(
    spark: SparkSession,
    hadoop_conf: Any,
    location: str,
    engine: str | None = None,
    hadoop_options: Mapping[str, str] | None = None,
) -> tuple[FileSystem, str]:
    """Return pyarrow's file system, unless it would override an identity or endpoint that Spark was given.

    `hadoop_conf` is None on Spark Connect, and `engine` is None for a location that is not an input.
    """
    from spark_eval.backends.spark import identity

    scheme = str(parse_scheme(location))
    if scheme not in ARROW_SCHEMES:
        raise _create_unsupported_scheme_error(location)
    setting = identity.find_storage_setting(spark, hadoop_conf, ARROW_SCHEMES[scheme], hadoop_options or {})
    conflict = f"{setting} is set" if setting else None
    if conflict is None and hadoop_conf is not None:
        conflict = identity.find_access_restriction(spark, hadoop_conf)
    if conflict is None and engine == "spark-sql":
        conflict = 'engine="spark-sql" asks for Spark\'s reader'
    if conflict is not None:
        local_remedy = ', or pass engine="local" (--engine) to use this process\'s own credentials' if engine else ""
        raise SparkEvalError(
            f'"{location}" needs Spark\'s identity and endpoint, since {conflict}, but Spark has no connector for '
            f"{scheme}://. Add the connector's jar to Spark{local_remedy}."
        )
    if (arrow_location := resolve_arrow_file_system(location)) is None:
        raise _create_unsupported_scheme_error(location)
    return arrow_location


def _has_local_match(pattern: str) -> bool:
    """Return whether `pattern` exists on this machine as a path, or matches one as a Hadoop glob."""
    python_patterns = (alternative.replace("[^", "[!") for alternative in expand_braces(pattern))
    return os.path.exists(pattern) or any(any(glob.iglob(python_pattern)) for python_pattern in python_patterns)


def _create_unsupported_scheme_error(location: str) -> SparkEvalError:
    return SparkEvalError(
        f'No file system supports "{location}". Check its scheme, or add the connector\'s jar to Spark.'
    )


@contextmanager
def _translate_os_errors(location: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "" if parse_scheme(location) else " For a path on this machine, write file:// before the absolute path."
        raise SparkEvalError(f'Spark cannot access "{location}": {error}{hint}') from None
