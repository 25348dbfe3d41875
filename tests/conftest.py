"""Fixtures for Spark, routes, execution paths, the command line and shared inputs."""

import gc
import io
import json
import math
import os
import sys
import typing
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_eval import evaluate
from spark_eval.backends.spark import session
from spark_eval.cli.main import main
from spark_eval.engine.tuning import get_tuning, use_tuning
from tests.support.commands import DATED_PREDICTIONS
from tests.support.environment import COMPILES_ALWAYS, IS_CONNECT, JVM_OPTIONS, SESSION_TIME_ZONE
from tests.support.jit import use_kernels
from tests.support.stored_runs import ROWS_BY_DAY, STORED_NAME

os.environ.setdefault("SPARK_SUBMIT_OPTS", JVM_OPTIONS)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need a JVM as `spark`. Under `--dist loadgroup` they share one worker, and so one JVM."""
    for item in items:
        route = getattr(item, "callspec", None) and item.callspec.params.get("route")
        if "spark" in item.fixturenames or route not in (None, "local") or item.get_closest_marker("spark"):
            item.add_marker(pytest.mark.spark)
            item.add_marker(pytest.mark.xdist_group("spark"))


def pytest_collection_finish():
    """Exclude the imported libraries from garbage collection, which would otherwise traverse them many times."""
    gc.freeze()


@pytest.fixture(scope="session")
def spark():
    conf = {
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.codegen.cache.maxEntries": "2000",  # tests repeat the same queries
        "spark.sql.ui.explainMode": "simple",  # every query renders its plan, even with the UI disabled
    }
    if not IS_CONNECT:
        return session.get_session(conf | {"spark.driver.memory": "1g"})
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession

    # These loggers keep the `sys.stderr` of their first use, which `capsys` would close after that test.
    for logger_name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(logger_name)
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    conf |= {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.ui.enabled": "false"}
    return SparkSession.builder.remote("local[2]").config(map=conf).getOrCreate()


@pytest.fixture(scope="session")
def require_pickling_by_value(spark):
    """Fail if a function for `mapInArrow` pickles part of spark_eval by reference: executors may lack the package."""
    from pyspark.cloudpickle import CloudPickler

    class CheckingPickler(CloudPickler):
        def reducer_override(self, value):
            reducer = super().reducer_override(value)
            is_by_reference = reducer is NotImplemented and type(value) not in self.dispatch_table
            if is_by_reference and hasattr(value, "__qualname__") and not typing.get_origin(value):
                assert not str(getattr(value, "__module__", "")).startswith("spark_eval"), value
            return reducer

    dataframe_class = type(spark.range(1))
    map_in_arrow = dataframe_class.mapInArrow

    def check_and_map(df, function, *arguments):
        CheckingPickler(io.BytesIO()).dump(function)
        return map_in_arrow(df, function, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataframe_class, "mapInArrow", check_and_map)
        yield


@pytest.fixture(autouse=True)
def route(request, monkeypatch):
    """The test's route. A test without the `spark` mark sees no active session, and fails if it starts one."""
    if request.node.get_closest_marker("spark"):
        request.getfixturevalue("require_pickling_by_value")
        # Set for each test, since an earlier one may have changed or unset it.
        request.getfixturevalue("spark").conf.set("spark.sql.session.timeZone", SESSION_TIME_ZONE)
        return getattr(request, "param", "spark-sql")
    monkeypatch.setattr(session, "get_active_session", lambda: None)
    monkeypatch.setattr(session, "_require_java", lambda: pytest.fail("this test has started Spark"))
    return "local"


@pytest.fixture
def set_spark_conf(spark):
    """A function that changes a setting of the shared session until the test ends. Hadoop's settings work too."""
    changed_keys = []

    def set_value(key, value):
        changed_keys.append(key)
        spark.conf.set(key, value)

    yield set_value
    for key in changed_keys:
        spark.conf.unset(key)


@pytest.fixture
def mount_viewfs(set_spark_conf, tmp_path):
    """A function that mounts a new directory at a path of a Hadoop `viewfs:` file system. Returns it and the URL."""

    def mount_directory(mount_point):
        directory = tmp_path / "remote"
        directory.mkdir()
        authority = tmp_path.name.replace("_", "-")
        set_spark_conf("fs.viewfs.impl.disable.cache", "true")
        set_spark_conf(f"fs.viewfs.mounttable.{authority}.link.{mount_point}", directory.as_uri())
        return directory, f"viewfs://{authority}"

    return mount_directory


@pytest.fixture(scope="session", autouse=True)
def pin_kernels():
    """Use one kind of kernel for all tests, where the default would depend on the rows of earlier tests."""
    with use_kernels(COMPILES_ALWAYS):
        yield


@pytest.fixture
def set_tuning():
    """A function that replaces fields of the engine's `Tuning`, for the inputs that the test opens afterwards."""
    with ExitStack() as stack:
        yield lambda **fields: stack.enter_context(use_tuning(replace(get_tuning(), **fields)))


@pytest.fixture
def force_distributed(set_tuning):
    """Tune the engine so that small inputs are processed like large ones. Returns a function that tunes it again."""

    def set_small_sizes(probe_rows=2000, partition_records=4000, **other_fields):
        defaults = {"always_exact_rows": 0, "sample_rate": 0.25, "large_group_records": partition_records // 8 + 1}
        set_tuning(probe_rows=probe_rows, partition_records=partition_records, **defaults | other_fields)

    set_small_sizes()
    return set_small_sizes


@pytest.fixture(params=["driver", "binned", "exact"])
def execution_path(request, set_tuning):
    """Run the test on the driver, on the binned path and on the exact path, however few rows it has."""
    if request.param != "driver":
        request.getfixturevalue("force_distributed")(probe_rows=0, partition_records=4, sample_rate=1.0)
    if request.param == "exact":
        set_tuning(max_binned_segments=0)
    return request.param


@pytest.fixture
def write_table(request, route, tmp_path):
    """A function that writes columns or a pandas DataFrame as Parquet, and returns an input for the test's route.

    The directories are `table0`, `table1` and so on in `tmp_path`. `write_table.open_directory` opens one again.
    """

    def open_directory(directory):
        if route != "spark-sql":
            return directory
        # Any step after the scan rules out the spark-parquet route.
        return request.getfixturevalue("spark").read.parquet(str(directory)).coalesce(64)

    def write_parquet(data=None, *, files=1, **columns):
        is_frame = isinstance(data, pd.DataFrame)
        rows = pa.Table.from_pandas(data, preserve_index=False) if is_frame else pa.table(data or columns)
        directory = tmp_path / f"table{len(list(tmp_path.glob('table*')))}"
        directory.mkdir()
        rows_per_file = math.ceil(len(rows) / files)
        for index in range(files):
            file_rows = rows.slice(index * rows_per_file, rows_per_file)
            pq.write_table(file_rows, directory / f"part-{index:03}.parquet", row_group_size=25_000)
        return open_directory(directory)

    write_parquet.open_directory = open_directory
    return write_parquet


@pytest.fixture
def run_cli(capsys):
    """A function that runs a command in this process and checks its exit code. Returns its output, parsed if JSON."""

    def run_command(*arguments, code=0):
        assert main([str(argument) for argument in arguments]) == code, capsys.readouterr()
        output = capsys.readouterr()
        is_json = "--json" in arguments and code != 2
        return json.loads(output.out, parse_constant=pytest.fail) if is_json else output.out + output.err

    return run_command


@pytest.fixture
def count_rows_read(spark):
    """A function that returns the number of rows that Spark's file scans have read since its previous call."""
    status_store = spark._jsparkSession.sparkContext().statusStore()

    def iter_stages_newest_first():
        spark._jsc.sc().listenerBus().waitUntilEmpty()
        no_quantiles = spark.sparkContext._gateway.new_array(spark._jvm.double, 0)
        stages = status_store.stageList(None, False, False, no_quantiles, spark._jvm.java.util.ArrayList()).iterator()
        while stages.hasNext():
            yield stages.next()

    def count_new_rows():
        nonlocal last_stage_id
        new_stages = list(takewhile(lambda stage: stage.stageId() > last_stage_id, iter_stages_newest_first()))
        last_stage_id = max((stage.stageId() for stage in new_stages), default=last_stage_id)
        return sum(stage.inputRecords() for stage in new_stages)

    spark.range(1).collect()  # so that there is a newest stage
    last_stage_id = next(iter_stages_newest_first()).stageId()
    return count_new_rows


@pytest.fixture(scope="module")
def dated_predictions_path(tmp_path_factory):
    """`DATED_PREDICTIONS` as Parquet, partitioned by `day`."""
    directory = tmp_path_factory.mktemp("scores") / "scores"
    DATED_PREDICTIONS.to_parquet(directory, partition_cols=["day"])
    return directory


@pytest.fixture(scope="module")
def three_day_store(tmp_path_factory):
    """A store with a run named `STORED_NAME` for each day of `ROWS_BY_DAY`."""
    directory = tmp_path_factory.mktemp("store")
    for day, frame in ROWS_BY_DAY.items():
        result = evaluate(frame, "y", ["s", "other"], weight="w", by="country", thresholds=0.25)
        result.save(directory, STORED_NAME, day)
    return directory
