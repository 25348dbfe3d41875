"""The Spark session: the caller's if there is one, else a new one on the configured cluster or on this machine."""

import atexit
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING

from spark_eval.backends.resources import get_core_count, get_memory_bytes
from spark_eval.backends.spark import compat
from spark_eval.core.errors import SparkEvalError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

NO_JAVA_MESSAGE = (
    "Spark needs Java 17 or newer, and none was found on the PATH or under JAVA_HOME.\n"
    "Install it with `sudo apt install default-jre-headless` (Debian, Ubuntu) or `brew install openjdk@17` (macOS)."
)

SCRATCH_DIRECTORY_PREFIX = "spark-eval-scratch-"  # of local Spark's temporary directory, which is removed at exit


@dataclass
class _JobOptions:
    """The options of a session that is started inside `configure_job_session`."""

    conf: dict[str, str] = field(default_factory=dict)
    needs_catalog: bool = False


_job_options = _JobOptions()


class _NotInstalledError(Exception):
    """PySpark or Java is missing. The message gives the remedy."""


def is_submitted() -> bool:
    """Return whether spark-submit started this program."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def list_submitted_files() -> list[str]:
    """Return the paths that were passed to spark-submit as --files."""
    spark_conf = compat.read_submitted_conf()
    return ",".join(spark_conf.get(key, "") or "" for key in ("spark.files", "spark.yarn.dist.files")).split(",")


def detect_spark_usage() -> str | None:
    """Return the evidence that the caller uses Spark, or None if there is none. This starts no JVM."""
    if get_active_session() is not None:
        return "a Spark session is running"
    if is_submitted():
        return "spark-submit started this program"
    is_configured = "SPARK_REMOTE" in os.environ or {"spark.master", "spark.remote"} & _read_spark_defaults().keys()
    return "Spark is configured" if is_configured or _job_options.conf else None


def get_active_session() -> "SparkSession | None":
    """Return the active session or None, without importing PySpark."""
    if "pyspark" not in sys.modules:
        return None
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


def get_session(
    conf: Mapping[str, str] | None = None, *, catalog: bool = False, required_by: str = "This call"
) -> "SparkSession":
    """Return the active session unchanged, or start one on the configured cluster or on this machine.

    Args:
        conf: the settings of a new session.
        catalog: whether a new session needs the Hive catalog, if one is available.
        required_by: the argument that needs Spark, such as `where="x > 0"`, for the error if Spark is not installed.
    """
    try:
        return _get_or_create_session(conf, catalog)
    except _NotInstalledError as error:
        raise SparkEvalError(f"{required_by} needs Spark. {error}") from None


def _get_or_create_session(conf: Mapping[str, str] | None, catalog: bool) -> "SparkSession":
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise _NotInstalledError("Install it with `pip install pyspark`.") from None

    if (active_session := get_active_session()) is not None:
        return active_session
    conf, catalog = _job_options.conf | dict(conf or {}), catalog or _job_options.needs_catalog
    builder = SparkSession.builder
    if "SPARK_REMOTE" not in os.environ and "spark.remote" not in conf:
        defaults = _read_spark_defaults() | conf
        is_local = not is_submitted() and compat.is_local_master_url(defaults.get("spark.master", "local"))
        if not is_submitted():
            _require_java()
        if catalog and "spark.sql.catalogImplementation" not in defaults and _should_enable_hive(is_local, defaults):
            conf["spark.sql.catalogImplementation"] = "hive"
        if is_local:
            _start_local_context(conf, defaults)
    for key, value in conf.items():
        builder = builder.config(key, value)
    return builder.getOrCreate()


@contextmanager
def configure_job_session(conf: Mapping[str, str], *, catalog: bool = False) -> Iterator[None]:
    """Apply `conf` and `catalog` to a session that is started in this context.

    Under spark-submit with no active session, start one on entry and stop it on exit, except on Databricks.
    """
    owns_session = get_active_session() is None and is_submitted() and "DATABRICKS_RUNTIME_VERSION" not in os.environ
    _job_options.conf |= conf
    _job_options.needs_catalog |= catalog
    try:
        if owns_session:  # in cluster mode, YARN fails an application that starts no session
            get_session()
        yield
    finally:
        _job_options.conf, _job_options.needs_catalog = {}, False
        # On Kubernetes, the driver's pod keeps running until the session stops.
        if owns_session and (spark := get_active_session()) is not None:
            spark.stop()


def _list_conf_directories() -> list[Path]:
    spark_home = os.environ.get("SPARK_HOME")
    directories = [
        os.environ.get("SPARK_CONF_DIR") or (spark_home and f"{spark_home}/conf"),
        os.environ.get("HADOOP_CONF_DIR"),
    ]
    return [Path(directory) for directory in directories if directory]


def _read_spark_defaults() -> dict[str, str]:
    """Return the settings of spark-defaults.conf, overridden by those of PYSPARK_SUBMIT_ARGS."""
    files = [directory / "spark-defaults.conf" for directory in _list_conf_directories()]
    text = "\n".join(file.read_text(errors="replace") for file in files if file.is_file())
    defaults = dict(re.findall(r"^\s*(spark\.[^\s=]+)[\s=]+(.*?)\s*$", text, re.MULTILINE))
    submit_arguments = os.environ.get("PYSPARK_SUBMIT_ARGS", "")
    defaults |= dict(re.findall(r"--conf[ =]\"?(spark\.[^\s=]+)=([^\s\"]+)", submit_arguments))
    for flag, key in (("master", "spark.master"), ("driver-memory", "spark.driver.memory")):
        if match := re.search(rf"--{flag}[ =]\"?([^\s\"]+)", submit_arguments):
            defaults[key] = match[1]
    return defaults


def _should_enable_hive(is_local: bool, conf: Mapping[str, str]) -> bool:
    """Return whether to enable Hive. Local Spark needs it to be configured, to avoid creating a metastore."""
    is_configured = (
        any((directory / "hive-site.xml").exists() for directory in _list_conf_directories())
        or Path("metastore_db").exists()
    )
    return not is_local or is_configured or any("hive.metastore" in key or "javax.jdo" in key for key in conf)


def _require_java() -> None:
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None):
        raise _NotInstalledError(NO_JAVA_MESSAGE)


def _build_local_conf(
    conf: dict[str, str], spark_defaults: Mapping[str, str], scratch_directory: Path
) -> dict[str, str]:
    """Return the settings of a local session. `conf` overrides `spark_defaults`, which override this package's."""
    core_count = get_core_count()
    driver_memory_bytes = min(max(get_memory_bytes() // 4, 1 << 30), core_count << 30)
    java_options = (
        f'-XX:+UseParallelGC -XX:-UsePerfData "-Djava.io.tmpdir={scratch_directory}" '
        f'"-Dderby.stream.error.file={scratch_directory / "derby.log"}"'
    )
    local_defaults = {
        "spark.master": f"local[{core_count}]",
        "spark.app.name": "spark-eval",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.defaultJavaOptions": java_options,
        "spark.driver.memory": f"{driver_memory_bytes >> 20}m",
        "spark.hadoop.parquet.page.verify-checksum.enabled": "true",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(2 * core_count),
        "spark.shuffle.compress": "false",  # sorted scores compress poorly, and the shuffle is local
    }
    if (dict(spark_defaults) | conf).get("spark.sql.catalogImplementation") != "hive":
        local_defaults["spark.sql.warehouse.dir"] = str(scratch_directory / "warehouse")
    return {key: value for key, value in local_defaults.items() if key not in spark_defaults} | conf


@contextmanager
def _with_deferred_interrupts() -> Iterator[None]:
    """Defer SIGINT to the end of the context, when the JVM can be stopped cleanly.

    A handler that the program installed before is restored, even if PySpark installs its own inside the context.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received_signals: list[int] = []

    def record_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)

    previous_handler = signal.signal(signal.SIGINT, record_signal)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is record_signal or previous_handler is not signal.default_int_handler:
            signal.signal(signal.SIGINT, previous_handler)
        if received_signals:
            raise KeyboardInterrupt


def _start_local_context(conf: dict[str, str], spark_defaults: Mapping[str, str]) -> None:
    from pyspark import SparkConf, SparkContext

    if compat.get_active_context() is not None:
        return
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with _with_deferred_interrupts():
        scratch_directory = Path(tempfile.mkdtemp(prefix=SCRATCH_DIRECTORY_PREFIX))
        atexit.register(shutil.rmtree, scratch_directory, ignore_errors=True)
        local_conf = _build_local_conf(conf, spark_defaults, scratch_directory)
        spark_conf = SparkConf(loadDefaults=False).setAll(list(local_conf.items()))
        log_path = scratch_directory / "spark.log"
        with _translate_startup_errors(log_path) as log_file:
            gateway = compat.ensure_gateway(spark_conf, log_file)
    with _with_deferred_interrupts(), _translate_startup_errors(log_path), filter_pandas_warning():
        SparkContext(conf=spark_conf, gateway=gateway)


@contextmanager
def _translate_startup_errors(log_path: Path) -> Iterator[IO[bytes]]:
    """Yield `log_path`, open for appending. Re-raise any exception with the start of that log in its message."""
    try:
        with log_path.open("ab") as log_file:
            yield log_file
    except Exception as error:
        startup_output = log_path.read_text(errors="replace") + str(error)
        if "UnsupportedClassVersion" in startup_output or "Unable to locate a Java" in startup_output:
            raise _NotInstalledError(NO_JAVA_MESSAGE) from None
        raise SparkEvalError(
            "Local Spark did not start. Check its settings. Its output:\n" + startup_output[:1000]
        ) from None


@contextmanager
def filter_pandas_warning() -> Iterator[None]:
    """Suppress PySpark's warning about pandas 3, which it emits even in Arrow calls that do not use pandas."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield
