"""Run every kind of read in a Spark session that has the identity `analyst`, and print the outcomes as JSON.

The process's own `AWS_` variables have an identity that may read everything. The argument is a JSON object of settings.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

import spark_eval
from spark_eval.backends.spark.session import get_session

SCHEMA = "id long, y long, s double"
ROWS = pd.DataFrame({"id": [1, 2, 3, 4], "y": [0, 1, 0, 1], "s": [0.1, 0.2, 0.3, 0.4]})
outcomes = {}


def record_outcome(name, get_result):
    try:
        result = get_result()
        outcomes[name] = {"auc": result.auc, "route": result.run["route"], "reason": result.run["route_reason"]}
    except Exception as error:
        outcomes[name] = {"error": f"{type(error).__name__}: {error}"}


def evaluate_input(data, **options):
    return spark_eval.evaluate(data, "y", "s", **options)


def evaluate_join(url):
    joined = spark_eval.join_labels(
        spark.createDataFrame(ROWS[["id", "s"]]), url, label="y", keys="id", no_match="error"
    )
    return evaluate_input(joined.df)


def save_and_load(url):
    evaluate_input(ROWS).save(url, "model", "2027-01-02")
    return spark_eval.load(url, "model")


def read_bucket(bucket):
    """With an explicit schema Spark opens no file, so only the evaluation can be denied."""
    url = f"s3a://{bucket}/parquet"
    spark.sql(f"CREATE TABLE {bucket}_scores ({SCHEMA}) USING parquet LOCATION '{url}'")
    record_outcome(f"{bucket} path", lambda: evaluate_input(url))
    record_outcome(f"{bucket} s3 scheme", lambda: evaluate_input(f"s3://{bucket}/parquet/*.parquet"))
    record_outcome(f"{bucket} csv", lambda: evaluate_input(f"s3a://{bucket}/rows.csv"))
    record_outcome(f"{bucket} DataFrame", lambda: evaluate_input(spark.read.schema(SCHEMA).parquet(url)))
    record_outcome(f"{bucket} catalog table", lambda: evaluate_input(f"{bucket}_scores"))
    record_outcome(f"{bucket} join", lambda: evaluate_join(url))
    record_outcome(f"{bucket} load", lambda: spark_eval.load(f"s3://{bucket}/results", "model"))
    record_outcome(f"{bucket} save", lambda: save_and_load(f"s3a://{bucket}/new-results"))


def read_encrypted_parquet():
    session = spark.newSession()
    session.conf.set("parquet.crypto.factory.class", "org.apache.parquet.crypto.keytools.PropertiesDrivenCryptoFactory")
    session.conf.set("parquet.encryption.kms.client.class", "MockKmsClient")
    writer = session.createDataFrame(ROWS).write.option("parquet.encryption.column.keys", "column:s")
    writer.option("parquet.encryption.footer.key", "footer").parquet("encrypted")
    record_outcome("encrypted path", lambda: evaluate_input(spark_eval.read("encrypted", spark=session)))


def read_denied_local_files():
    Path("restricted").mkdir()
    ROWS.to_parquet("restricted/rows.parquet")
    ROWS.to_csv("restricted/rows.csv")
    ROWS.to_csv("rows.csv")
    spark.conf.set("fs.file.impl", "DenyingLocalFileSystem")
    spark.conf.set("fs.file.impl.disable.cache", "true")
    record_outcome("restricted local path", lambda: evaluate_input("restricted/rows.parquet"))
    record_outcome("restricted local csv", lambda: evaluate_input("restricted/rows.csv"))
    record_outcome(
        "restricted local DataFrame", lambda: evaluate_input(spark.read.schema(SCHEMA).parquet("restricted/*.parquet"))
    )
    record_outcome("public local csv", lambda: evaluate_input("rows.csv"))
    spark.conf.unset("fs.file.impl")


def read_with_unknown_extension():
    spark.stop()
    session = SparkSession.builder.config("spark.sql.extensions", "com.example.Authorization").getOrCreate()
    record_outcome("extension path", lambda: evaluate_input("restricted/rows.parquet"))
    record_outcome("extension DataFrame", lambda: evaluate_input(session.read.parquet("restricted/rows.parquet")))


# Spark is not yet in use when this input is first opened. The expression then starts it.
settings = json.loads(sys.argv[1])
Path("spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
record_outcome("restricted expression", lambda: spark_eval.evaluate("s3a://restricted/parquet", "y > 0", "s"))
spark = get_session()
read_bucket("public")
read_bucket("restricted")
record_outcome("other endpoint path", lambda: evaluate_input("s3a://elsewhere/parquet"))
record_outcome("other endpoint DataFrame", lambda: evaluate_input(spark.read.parquet("s3a://elsewhere/parquet")))
record_outcome("local engine", lambda: evaluate_input("s3a://restricted/parquet", engine="local"))
machine_options = {"fs.s3a.access.key": "machine", "fs.s3a.secret.key": "machine-secret"}
machine_options["fs.s3a.impl.disable.cache"] = "true"
for name in ("parquet", "rows.csv"):
    url = f"s3a://restricted/{name}"
    record_outcome(f"options {name}", lambda url=url: evaluate_input(url, options=machine_options))
read_denied_local_files()
read_encrypted_parquet()
read_with_unknown_extension()
print(json.dumps(outcomes))
