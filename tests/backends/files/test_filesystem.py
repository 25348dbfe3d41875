"""File systems: URLs, atomic replacement on Hadoop, and Azure Blob Storage on Azurite."""

import types

import pandas as pd
import pyarrow.fs as pafs
import pytest

import spark_eval
from spark_eval.backends.files import filesystem
from spark_eval.backends.path_resolver import resolve_file_system
from tests.support.environment import classic_only
from tests.support.servers import AZURE_ACCOUNT, serve_azure

ROWS = pd.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.2, 0.3, 0.4]})
EXPECTED_AUC = 0.75
AZURE_URL = f"abfss://container@{AZURE_ACCOUNT}.dfs.core.windows.net"


def replace_from_uri(monkeypatch, file_system, root):
    """Make every URL resolve to `file_system`, so that no client has a default endpoint or default credentials."""
    monkeypatch.setattr(
        filesystem.pafs, "FileSystem", types.SimpleNamespace(from_uri=lambda _: (file_system, f"{root}x"))
    )


@pytest.mark.parametrize(
    ("url", "root", "expected_path", "expected_url"),
    [
        ("s3a://bucket/bucket/a", "bucket/", "bucket/bucket/a", None),
        ("s3://key:secret@bucket/a", "bucket/", "bucket/a", "s3://bucket/a"),
        ("hdfs://namenode:8020/a/b", "/", "/a/b", None),
        ("abfss://container@account.dfs.core.windows.net/a", "container/", "container/a", None),
        ("abfs://account.blob.core.windows.net/container/a", "", "container/a", None),
        ("abfs://account:secret@container/a", "container/", "container/a", "abfs://account@container/a"),
    ],
)
def test_to_url_resolved_location_round_trips_without_secrets(monkeypatch, url, root, expected_path, expected_url):
    replace_from_uri(monkeypatch, pafs.LocalFileSystem(), root)
    file_system, path = filesystem.resolve_arrow_file_system(url)
    assert (path, file_system.to_url(path)) == (expected_path, expected_url or url)


def write_file(file_system, path, content):
    with file_system.create_file(path) as stream:
        stream.write(content)


def read_file(file_system, path):
    with file_system.open_file(path) as stream:
        return stream.read()


@classic_only
@pytest.mark.parametrize("can_rename_onto_file", [True, False], ids=["POSIX", "HDFS"])
def test_create_file_on_hadoop_existing_file_is_never_deleted(mount_viewfs, can_rename_onto_file):
    directory, url = mount_viewfs("/data")
    file_system, path = resolve_file_system(f"{url}/data/state.json")
    write_file(file_system, path, b"old")

    class CheckingFileSystem:
        """A proxy that asserts, before each call to Hadoop, that a crash at that point would leave a complete file."""

        def __getattr__(self, name):
            assert read_file(file_system, path) in (b"old", b"new")
            if name == "rename" and not can_rename_onto_file:
                return lambda source, target: False
            return getattr(file_system.jvm_file_system, name)

    write_file(type(file_system)(file_system.jvm, CheckingFileSystem(), file_system.hadoop_conf), path, b"new")
    assert read_file(file_system, path) == b"new"
    assert not list(directory.glob("*.part*"))


@pytest.fixture(scope="module")
def azure_client(tmp_path_factory):
    with serve_azure(tmp_path_factory.mktemp("azure")) as client:
        yield client


@pytest.fixture
def azure(azure_client, monkeypatch):
    replace_from_uri(monkeypatch, azure_client, "container/")
    return azure_client


@pytest.mark.system
def test_save_azure_flat_namespace_replaces_and_loads(azure):
    store = f"{AZURE_URL}/results"
    spark_eval.evaluate(ROWS.assign(y=1 - ROWS.y), "y", "s").save(store, "model", "2027-01-01")
    for date in ("2027-01-01", "2027-01-02"):
        spark_eval.evaluate(ROWS, "y", "s").save(store, "model", date)
    assert list(spark_eval.history(store, "model").auc) == [EXPECTED_AUC] * 2
    assert spark_eval.rollup(store, "model", "2027-01-01", "2027-01-02").metrics.rows[0] == 8
    blobs = azure.get_file_info(pafs.FileSelector("container/results", recursive=True))
    paths = [blob.path for blob in blobs if blob.is_file]
    assert len([path for path in paths if "/metrics/" in path]) == 2
    assert not [path for path in paths if "/pending/" in path or path.endswith(".part")]


@pytest.mark.system
def test_create_file_on_azure_failed_write_keeps_old_blob(azure):
    file_system, path = resolve_file_system(f"{AZURE_URL}/state/state.json")
    write_file(file_system, path, b"old")
    with pytest.raises(TypeError):
        write_file(file_system, path, None)
    assert read_file(file_system, path) == b"old"
    assert [entry.name for entry in file_system.list_directory("container/state")] == ["state.json"]
    write_file(file_system, path, b"new")
    assert read_file(file_system, path) == b"new"


@pytest.mark.system
def test_evaluate_azure_input_reads_rows_and_names_the_account_in_errors(azure):
    file_system, path = resolve_file_system(f"{AZURE_URL}/scores")
    for day in (1, 2):
        write_file(file_system, f"{path}/day={day}/rows.parquet", ROWS.to_parquet())
    assert list(spark_eval.evaluate(f"{AZURE_URL}/scores", "y", "s", by="day").metrics.auc) == [EXPECTED_AUC] * 3
    write_file(file_system, f"{path}/day=3/rows.parquet", b"not Parquet")
    with pytest.raises(spark_eval.SparkEvalError, match=f"{AZURE_URL}/scores/day=3/rows.parquet"):
        spark_eval.evaluate(f"{AZURE_URL}/scores", "y", "s")


@pytest.mark.system
def test_evaluate_azure_input_without_connector_reads_in_local_tasks(spark, force_distributed, azure):
    file_system, path = filesystem.resolve_arrow_file_system(f"{AZURE_URL}/large.parquet")
    write_file(file_system, path, pd.concat([ROWS] * 1500).to_parquet())
    result = spark_eval.evaluate(f"{AZURE_URL}/large.parquet", "y", "s")
    assert (result.run["route"], result.metrics.rows[0], result.auc) == ("spark-parquet", 6000, EXPECTED_AUC)
