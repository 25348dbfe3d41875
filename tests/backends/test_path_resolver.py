"""Path resolution under Spark: the default file system, restricted sessions and driver-only files."""

import os
from types import SimpleNamespace

import pandas as pd
import pyarrow.fs as pafs
import pytest

from spark_eval import SparkEvalError, evaluate, join_labels, load
from spark_eval.backends.files import filesystem
from spark_eval.backends.spark import session
from tests.support.environment import classic_only

# 3 of the 4 pairs of a positive and a negative are in order.
ROWS = pd.DataFrame({"id": [1, 2, 3, 4], "y": [0, 1, 0, 1], "s": [0.1, 0.2, 0.3, 0.4]})
EXPECTED_AUC = 0.75
REQUIRE_JAVA = session._require_java  # the `route` fixture replaces it in tests without Spark


@pytest.fixture
def forbid_arrow_clients(monkeypatch):
    """Fail the test if a remote pyarrow file system is created, before it can contact anything."""

    class ForbiddenFileSystem:
        @staticmethod
        def from_uri(uri):
            pytest.fail(f"pyarrow was asked for {uri}")

    monkeypatch.setattr(filesystem.pafs, "FileSystem", ForbiddenFileSystem)


def test_evaluate_spark_sql_engine_forces_that_route(spark, tmp_path):
    ROWS.to_parquet(tmp_path / "rows.parquet")
    for data in (tmp_path / "rows.parquet", spark.read.parquet(f"{tmp_path}/rows.parquet"), ROWS):
        result = evaluate(data, "y", "s", engine="spark-sql")
        assert (result.run["route"], result.auc) == ("spark-sql", EXPECTED_AUC)
        assert result.run["route_reason"] == 'engine="spark-sql" asks for it'


def test_evaluate_url_with_connector_takes_spark_sql(spark, mount_viewfs, forbid_arrow_clients):
    directory, url = mount_viewfs("/data")
    ROWS.to_parquet(directory / "rows.parquet")
    from_path = evaluate(f"{url}/data/rows.parquet", "y", "s", options={"modifiedAfter": "2020-01-01T00:00:00"})
    for result in (from_path, evaluate(spark.read.parquet(f"{url}/data"), "y", "s")):
        assert (result.run["route"], result.auc) == ("spark-sql", EXPECTED_AUC)


def test_resolve_input_glob_with_local_parent_reads_default_file_system(mount_viewfs, set_spark_conf, tmp_path):
    local_parent = tmp_path / "scores"
    local_parent.mkdir()
    ROWS.assign(y=1 - ROWS.y).to_parquet(local_parent / "local.parquet")
    remote_directory, url = mount_viewfs(local_parent)
    ROWS.to_parquet(remote_directory / "day-1.parquet")
    set_spark_conf("fs.defaultFS", url)
    assert evaluate(f"{local_parent}/day-*.parquet", "y", "s").auc == EXPECTED_AUC
    assert evaluate(f"{local_parent}/{{local,other}}.parquet", "y", "s").auc == 1 - EXPECTED_AUC


@classic_only
def test_resolve_input_path_on_both_file_systems_reads_what_spark_reads(mount_viewfs, set_spark_conf, tmp_path):
    (tmp_path / "scores").mkdir()
    ROWS.assign(y=1 - ROWS.y).to_parquet(tmp_path / "scores/rows.parquet")
    remote_directory, url = mount_viewfs(tmp_path / "scores")
    ROWS.to_parquet(remote_directory / "rows.parquet")
    set_spark_conf("fs.defaultFS", url)
    assert evaluate(tmp_path / "scores/rows.parquet", "y", "s").auc == EXPECTED_AUC
    assert evaluate(f"file://{tmp_path}/scores/rows.parquet", "y", "s").auc == 1 - EXPECTED_AUC


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("s3a://bucket/scores", "fs.s3a.endpoint"),
        ("s3://bucket/scores", "fs.s3a.bucket.bucket.access.key"),
        ("s3n://bucket/scores", "spark.hadoop.fs.s3a.encryption.algorithm"),
        ("gs://bucket/scores", "fs.gs.auth.impersonation.service.account"),
        ("abfss://container@account.dfs.core.windows.net/scores", "fs.azure.account.auth.type"),
    ],
)
def test_resolve_input_spark_setting_without_connector_raises(set_spark_conf, forbid_arrow_clients, url, key):
    expected_message = f"since {key.removeprefix('spark.hadoop.')} is set, but Spark has no connector"
    with pytest.raises(SparkEvalError, match=expected_message):
        evaluate(url, "y", "s", format="parquet", options={key.removeprefix("spark.hadoop."): "http://127.0.0.1:1"})
    set_spark_conf(key, "http://127.0.0.1:1")
    with pytest.raises(SparkEvalError, match=expected_message):
        evaluate(url, "y", "s")


@classic_only
def test_resolve_store_with_spark_setting_without_connector_raises(set_spark_conf, forbid_arrow_clients):
    set_spark_conf("fs.s3a.endpoint", "http://127.0.0.1:1")
    with pytest.raises(SparkEvalError, match=r"fs\.s3a\.endpoint is set"):
        load("s3a://bucket/results", "model")


def test_resolve_input_spark_sql_engine_without_connector_raises(spark, forbid_arrow_clients):
    with pytest.raises(SparkEvalError, match='engine="spark-sql" asks for Spark\'s reader'):
        evaluate("s3a://bucket/scores", "y", "s", engine="spark-sql")


@classic_only
def test_evaluate_no_connector_on_cluster_keeps_credentials_on_the_driver(
    spark, force_distributed, tmp_path, monkeypatch
):
    from spark_eval.backends.spark import visibility

    pd.concat([ROWS] * 1500).to_parquet(tmp_path / "rows.parquet")
    bucket = pafs.SubTreeFileSystem(str(tmp_path.parent), pafs.LocalFileSystem())
    monkeypatch.setattr(
        filesystem.pafs, "FileSystem", SimpleNamespace(from_uri=lambda _: (bucket, f"{tmp_path.name}/x"))
    )
    monkeypatch.setattr(visibility, "is_local_master", lambda _: False)
    result = evaluate("s3://bucket/rows.parquet", "y", "s")
    assert (result.run["route"], result.auc) == ("local", EXPECTED_AUC)


@classic_only
def test_resolve_input_parquet_encryption_configured_leaves_reading_to_spark(spark, set_spark_conf, tmp_path):
    set_spark_conf("parquet.crypto.factory.class", "org.apache.parquet.crypto.keytools.PropertiesDrivenCryptoFactory")
    ROWS.to_parquet(tmp_path / "rows.parquet")
    for data in (tmp_path / "rows.parquet", spark.read.parquet(f"{tmp_path}/rows.parquet")):
        result = evaluate(data, "y", "s")
        assert (result.run["route"], result.auc) == ("spark-sql", EXPECTED_AUC)
        assert result.run["route_reason"] == "parquet.crypto.factory.class is set"


@pytest.fixture
def driver_only_directory(tmp_path):
    """A directory that only this process sees, through a file descriptor that the JVM and its workers lack."""
    if not os.path.isdir("/proc/self/fd"):
        pytest.skip("needs Linux")
    descriptor = os.open(tmp_path, os.O_RDONLY)
    private_descriptor = os.dup2(descriptor, 1001, inheritable=False)
    os.close(descriptor)
    yield f"/proc/self/fd/{private_descriptor}"
    os.close(private_descriptor)


@pytest.mark.parametrize("is_local_master", [pytest.param(True, marks=classic_only), False])
def test_evaluate_driver_only_files_reads_them_on_the_driver(
    spark, force_distributed, driver_only_directory, tmp_path, monkeypatch, is_local_master
):
    from spark_eval.backends.spark import visibility

    monkeypatch.setattr(visibility, "is_local_master", lambda _: is_local_master)
    rows = pd.concat([ROWS] * 1500)
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for name in ("rows.parquet", "rows.jsonl"):
        result = evaluate(f"{driver_only_directory}/{name}", "y", "s")
        assert (result.run["route"], result.metrics.rows[0], result.auc) == ("local", 6000, EXPECTED_AUC)
    filtered = evaluate(f"{driver_only_directory}/rows.csv", "y", "s", where="id > 2")
    assert (filtered.run["route"], filtered.metrics.rows[0], filtered.auc) == ("spark-sql", 3000, 1)
    if not is_local_master:
        assert evaluate(tmp_path / "rows.csv", "y", "s").run["route"] == "spark-sql"


@classic_only
def test_join_labels_driver_only_file_joins_on_spark(spark, driver_only_directory, tmp_path):
    ROWS[["id", "y"]].to_parquet(tmp_path / "labels.parquet")
    predictions = spark.createDataFrame(ROWS[["id", "s"]])
    joined = join_labels(predictions, f"{driver_only_directory}/labels.parquet", label="y", keys="id", no_match="error")
    assert evaluate(joined.df, "y", "s").auc == EXPECTED_AUC
    joined.release()


@pytest.mark.parametrize(
    ("arguments", "expected_subject"),
    [
        ({"where": "id > 1"}, 'where="id > 1" (--where)'),
        ({"engine": "spark-sql"}, 'engine="spark-sql" (--engine)'),
        ({"label": "y > 0"}, 'label="y > 0" is not a column, and a SQL expression'),
        ({"score": ["s", "ln(s)"]}, 'score="ln(s)" is not a column, and a SQL expression'),
        ({"by": "id % 2"}, 'by="id % 2" is not a column, and a SQL expression'),
        ({"weight": "2 * id"}, 'weight="2 * id" is not a column, and a SQL expression'),
        ({"format": "avro"}, 'format="avro" (--format)'),
        ({"df": "risk.scores"}, 'The input "risk.scores" is not a file or directory, and a catalog table'),
        ({"df": "viewfs://cluster/scores"}, 'The input "viewfs://cluster/scores"'),
    ],
)
def test_get_session_without_java_names_the_argument(tmp_path, monkeypatch, arguments, expected_subject):
    monkeypatch.setattr(session, "_require_java", REQUIRE_JAVA)
    monkeypatch.setattr(session, "is_submitted", lambda: False)
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    ROWS.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(SparkEvalError, match="apt install") as raised:
        evaluate(**{"df": tmp_path / "rows.parquet", "label": "y", "score": "s"} | arguments)
    assert str(raised.value).startswith(f"{expected_subject} needs Spark.")
