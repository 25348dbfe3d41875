"""The choice of route, as pure functions of facts about the input and the session.

Some facts are expensive: one starts a JVM, one runs a Spark job, and one analyses a query plan. `choose_route` asks for
such a fact only when the choice depends on it, and `routes.py` then probes it and calls `choose_route` again.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from spark_eval.core.errors import SparkEvalError

SPARK_ENGINES = ("spark", "spark-sql")


class Probe(Enum):
    """A request for a fact that is still unknown. The value is the field of `RouteFacts` that it sets."""

    SESSION = "is_classic"
    VISIBILITY = "is_driver_only"
    PLAN = "is_direct_scan"


@dataclass(frozen=True)
class RouteChoice:
    """The values of `run["route"]` and `run["route_reason"]`."""

    route: Literal["local", "spark-parquet", "spark-sql"]
    reason: str


@dataclass(frozen=True)
class RouteFacts:
    """Everything that the route depends on.

    Attributes:
        engine: the caller's `engine` argument.
        spark_reason: the result of `choose_spark_reason`.
        requires_spark: whether pyarrow alone cannot produce the rows, because of SQL or of the source.
        file_format: the format of a path's files; None for an in-memory table, and for a source that only Spark opens.
        has_spark_file_system: whether the files are local or were listed by Spark, and not by a remote pyarrow client.
        is_classic: whether the session is classic Spark and not Spark Connect; None until probed.
        is_driver_only: whether the executors cannot read the files; None until probed.
        is_direct_scan: whether the DataFrame's plan only selects columns and partitions of Parquet files that pyarrow
            can read; None until probed.
        direct_scan_problem: why `is_direct_scan` is False.
        direct_read_error: the error message of an attempt on the `spark-parquet` route, if one has failed.
    """

    engine: str = "auto"
    spark_reason: str | None = None
    requires_spark: bool = False
    file_format: str | None = None
    has_spark_file_system: bool = False
    is_classic: bool | None = None
    is_driver_only: bool | None = None
    is_direct_scan: bool | None = None
    direct_scan_problem: str = ""
    direct_read_error: str | None = None


def choose_spark_reason(engine: str, spark_requirement: str | None, spark_usage: str | None) -> str | None:
    """Return why Spark reads the input, or None if this process does.

    Args:
        engine: the caller's `engine` argument.
        spark_requirement: why only Spark can produce the rows, or None.
        spark_usage: the evidence that the caller uses Spark; None if there is none, or if the input is in memory.

    Raises:
        SparkEvalError: `engine` is "local", and there is a `spark_requirement`.
    """
    if spark_requirement is not None:
        if engine == "local":
            raise SparkEvalError(
                f'engine="local": this call cannot run locally, since {spark_requirement}. Omit engine (--engine).'
            )
        return spark_requirement
    if engine in SPARK_ENGINES:
        return _describe_engine(engine)
    return spark_usage if engine == "auto" else None


def choose_route(facts: RouteFacts) -> RouteChoice | Probe:
    """Return the route and its reason, or the probe whose result is needed first."""
    if facts.spark_reason is None:
        if facts.engine == "local":
            return RouteChoice("local", _describe_engine("local"))
        return RouteChoice("local", "the table is in memory" if facts.file_format is None else "Spark is not in use")
    if facts.is_classic is None:
        return Probe.SESSION
    if facts.engine == "spark-sql":
        return RouteChoice("spark-sql", _describe_engine("spark-sql"))

    has_failed = facts.direct_read_error is not None
    can_read_directly = facts.file_format == "parquet" and facts.is_classic and not facts.requires_spark
    # The visibility probe may run a Spark job, so a direct read of local files defers it until a task fails.
    defers_visibility = can_read_directly and facts.has_spark_file_system and not has_failed
    if facts.file_format is not None and facts.is_driver_only is None and not defers_visibility:
        return Probe.VISIBILITY
    if facts.is_driver_only:
        reason = "Spark's executors cannot read the files"
        if facts.engine == "auto" and not facts.requires_spark:
            return RouteChoice("local", reason)
        return RouteChoice("spark-sql", f"{facts.spark_reason}, and {reason}")
    if has_failed:
        return RouteChoice("spark-sql", f"reading directly failed: {facts.direct_read_error}")
    if can_read_directly:
        return RouteChoice("spark-parquet", f"{facts.spark_reason}, and the input is plain Parquet")

    if facts.is_direct_scan is None:
        return Probe.PLAN
    if facts.is_direct_scan:
        return RouteChoice("spark-parquet", "the DataFrame is a plain scan of Parquet files")
    if facts.file_format not in (None, "parquet"):
        return RouteChoice("spark-sql", f"{facts.spark_reason}, and the files are not Parquet")
    return RouteChoice("spark-sql", facts.direct_scan_problem)


def _describe_engine(engine: str) -> str:
    return f'engine="{engine}" asks for it'
