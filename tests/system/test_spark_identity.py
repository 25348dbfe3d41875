"""Every read under Spark has Spark's identity and endpoint: two S3 servers, two identities and a mock S3A connector."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import spark_eval
from tests.support.environment import REPOSITORY_ROOT
from tests.support.processes import COLUMN_FLAGS, run_process
from tests.support.servers import get_secret_key, serve_s3

pytestmark = pytest.mark.system
# 3 of the 4 pairs of a positive and a negative are in order.
ROWS = pd.DataFrame({"id": [1, 2, 3, 4], "y": [0, 1, 0, 1], "s": [0.1, 0.2, 0.3, 0.4]})
EXPECTED_AUC = 0.75
INPUT_KINDS = ["path", "s3 scheme", "csv", "DataFrame", "catalog table", "join"]


def compile_mocks(output_directory):
    import pyspark

    class_path = f"{Path(pyspark.__file__).parent}/jars/*"
    sources = (REPOSITORY_ROOT / "tests/java").glob("*.java")
    run_process("javac", "-proc:none", "-cp", class_path, "-d", output_directory, *sources, cwd=output_directory)


def write_parquet(rows, bucket, client):
    rows.to_parquet(f"{bucket}/parquet/rows.parquet", filesystem=client)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The result or the error of each read in `programs/read_as_analyst.py`, by name."""
    directory = tmp_path_factory.mktemp("identity")
    compile_mocks(directory)
    # The inner server is the one that the `AWS_` variables point at.
    with (
        serve_s3(tmp_path_factory.mktemp("s3"), ["elsewhere"]) as (other_endpoint, other_client),
        serve_s3(tmp_path_factory.mktemp("s3"), ["public", "restricted", "elsewhere"]) as (endpoint, client),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("spark_eval.backends.spark.session.get_active_session", lambda: None)
        write_parquet(ROWS, "elsewhere", other_client)
        write_parquet(ROWS.assign(y=1 - ROWS.y), "elsewhere", client)
        for bucket in ("public", "restricted"):
            write_parquet(ROWS, bucket, client)
            with client.open_output_stream(f"{bucket}/rows.csv") as stream:
                stream.write(ROWS.to_csv(index=False).encode())
            spark_eval.evaluate(ROWS, "y", "s").save(f"s3://{bucket}/results", "model", "2027-01-01")
        hadoop_settings = {
            "fs.s3a.impl": "MockS3FileSystem",
            "fs.s3a.endpoint": endpoint,
            "fs.s3a.access.key": "analyst",
            "fs.s3a.secret.key": get_secret_key("analyst"),
            "fs.s3a.bucket.elsewhere.endpoint": other_endpoint,
            "fs.s3a.bucket.elsewhere.access.key": "machine",
            "fs.s3a.bucket.elsewhere.secret.key": get_secret_key("machine"),
        }
        settings = {f"spark.hadoop.{key}": value for key, value in hadoop_settings.items()}
        settings["spark.driver.extraClassPath"] = str(directory)
        program = REPOSITORY_ROOT / "tests/programs/read_as_analyst.py"
        process = run_process(
            sys.executable,
            program,
            json.dumps(settings),
            cwd=directory,
            SPARK_CONF_DIR=directory,
            PYTHONPATH=REPOSITORY_ROOT,
        )
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "scenario", [*INPUT_KINDS, "expression", "load", "save", "local path", "local csv", "local DataFrame"]
)
def test_read_denied_to_spark_raises(outcomes, scenario):
    error = outcomes[f"restricted {scenario}"].get("error", "")
    assert error.startswith("SparkEvalError"), outcomes[f"restricted {scenario}"]
    assert "403 Forbidden" in error
    assert "damaged" not in error


@pytest.mark.parametrize(
    "name",
    [
        *(f"public {scenario}" for scenario in (*INPUT_KINDS, "local csv")),
        *("other endpoint path", "other endpoint DataFrame", "options parquet", "options rows.csv"),
        *("encrypted path", "extension path", "extension DataFrame"),
    ],
)
def test_read_allowed_to_spark_takes_spark_sql(outcomes, name):
    assert (outcomes[name].get("auc"), outcomes[name].get("route")) == (EXPECTED_AUC, "spark-sql"), outcomes[name]


@pytest.mark.parametrize("name", ["public load", "public save"])
def test_store_allowed_to_spark_round_trips(outcomes, name):
    assert outcomes[name].get("auc") == EXPECTED_AUC, outcomes[name]


def test_read_local_engine_uses_the_process_identity(outcomes):
    assert (outcomes["local engine"]["auc"], outcomes["local engine"]["route"]) == (EXPECTED_AUC, "local")


def test_read_as_proxy_user_takes_spark_sql(tmp_path):
    ROWS.to_parquet(tmp_path / "rows.parquet")
    submit = ["spark-submit", "--master", "local[1]", "--proxy-user", "analyst", "--conf", "spark.ui.enabled=false"]
    process = run_process(
        *submit, REPOSITORY_ROOT / "jobs/evaluate.py", "rows.parquet", *COLUMN_FLAGS, "--json", cwd=tmp_path
    )
    printed = json.loads(process.stdout)
    assert (printed["metrics"][0]["auc"], printed["run"]["route"]) == (EXPECTED_AUC, "spark-sql")
    assert printed["run"]["route_reason"] == "Spark runs as a proxy user"
