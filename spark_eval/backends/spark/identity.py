"""Detect Spark settings under which pyarrow would not have Spark's identity, endpoint or permissions."""

import os
import re
from collections.abc import Mapping
from typing import Any

from pyspark.sql import SparkSession

from spark_eval.backends.spark.compat import get_jvm, is_classic

_STANDARD_LOCAL_FILE_SYSTEMS = (
    "org.apache.hadoop.fs.LocalFileSystem",
    "org.apache.hadoop.fs.RawLocalFileSystem",
    "org.apache.hadoop.hive.ql.io.ProxyLocalFileSystem",
)
# These add table formats. Any other extension may authorize, filter or mask a scan.
_TABLE_FORMAT_EXTENSIONS = (
    "io.delta.sql.DeltaSparkSessionExtension",
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
)
# The prefixes of each object store's Hadoop settings, by pyarrow's scheme.
_SETTING_PREFIXES = {
    "s3": ("fs.s3.", "fs.s3a.", "fs.s3n."),
    "gs": ("fs.gs.", "google.cloud."),
    "abfs": ("fs.azure.", "fs.abfs.", "fs.abfss."),
    "abfss": ("fs.azure.", "fs.abfs.", "fs.abfss."),
    "hdfs": ("fs.hdfs.", "dfs."),
}
_DEFAULT_SOURCE_PATTERN = re.compile(r"\w+-default\.xml|Set by Spark to default values")
_CREDENTIAL_STORE_KEY = "hadoop.security.credential.provider.path"
# Spark sets some of these by itself, and none selects an identity or an endpoint.
_TUNING_KEY_PATTERN = re.compile(
    r"fs\.s3a\.(vectored|committer|downgrade|threads|connection\.(maximum|establish|timeout)).*"
)
# Spark copies these variables to its settings, and pyarrow reads them, so an equal value changes nothing.
_ENVIRONMENT_VARIABLES = {
    "fs.s3.awsAccessKeyId": "AWS_ACCESS_KEY_ID",
    "fs.s3.awsSecretAccessKey": "AWS_SECRET_ACCESS_KEY",
    "fs.s3n.awsAccessKeyId": "AWS_ACCESS_KEY_ID",
    "fs.s3n.awsSecretAccessKey": "AWS_SECRET_ACCESS_KEY",
    "fs.s3a.access.key": "AWS_ACCESS_KEY_ID",
    "fs.s3a.secret.key": "AWS_SECRET_ACCESS_KEY",
    "fs.s3a.session.token": "AWS_SESSION_TOKEN",
    "fs.s3a.endpoint": "AWS_ENDPOINT_URL",
    "fs.s3a.endpoint.region": "AWS_REGION",
}


def is_parquet_encryption_configured(hadoop_conf: Any) -> bool:
    """Return whether Spark's Parquet reader has a key provider, which pyarrow lacks."""
    return bool(hadoop_conf.get("parquet.crypto.factory.class"))


def find_access_restriction(spark: SparkSession, hadoop_conf: Any) -> str | None:
    """Return why only Spark's own reader may read files in this classic session, or None."""
    jvm = get_jvm(spark)
    if getattr(jvm, "org.apache.hadoop.security.UserGroupInformation").getCurrentUser().getRealUser() is not None:
        return "Spark runs as a proxy user"
    if is_parquet_encryption_configured(hadoop_conf):
        return "parquet.crypto.factory.class is set"
    for extension in re.findall(r"[^,\s]+", spark.conf.get("spark.sql.extensions", None) or ""):
        if extension not in _TABLE_FORMAT_EXTENSIONS:
            return f"spark.sql.extensions has {extension}, which may control access"
    class_name = getattr(jvm, "org.apache.hadoop.fs.FileSystem").getFileSystemClass("file", hadoop_conf).getName()
    if class_name not in _STANDARD_LOCAL_FILE_SYSTEMS:
        return f"Spark reads local files through {class_name}"
    return None


def find_storage_setting(
    spark: SparkSession, hadoop_conf: Any, arrow_scheme: str, hadoop_options: Mapping[str, str]
) -> str | None:
    """Return the key of a Spark setting for this store that pyarrow would ignore, or None.

    `hadoop_conf` is None on Spark Connect, which shows only the session's settings. `hadoop_options` add to them.
    """
    prefixes = (*_SETTING_PREFIXES[arrow_scheme], _CREDENTIAL_STORE_KEY)
    settings = _get_hadoop_overrides(hadoop_conf, prefixes) if is_classic(spark) else _get_session_settings(spark)
    for key, value in sorted({**settings, **hadoop_options}.items()):
        is_same_in_environment = value == os.environ.get(_ENVIRONMENT_VARIABLES.get(key, ""))
        if key.startswith(prefixes) and not _TUNING_KEY_PATTERN.fullmatch(key) and not is_same_in_environment:
            return key
    return None


def _get_session_settings(spark: SparkSession) -> Mapping[str, str]:
    return {row["key"].removeprefix("spark.hadoop."): row["value"] for row in spark.sql("SET").collect()}


def _get_hadoop_overrides(hadoop_conf: Any, prefixes: tuple[str, ...]) -> Mapping[str, str]:
    """Return the settings with these key prefixes, except for the defaults of Hadoop and Spark."""
    overrides = {}
    for prefix in prefixes:
        # A `spark.hadoop.` key that is set on a running session keeps its prefix.
        for full_prefix in (prefix, f"spark.hadoop.{prefix}"):
            for suffix, value in dict(hadoop_conf.getPropsWithPrefix(full_prefix)).items():
                sources = hadoop_conf.getPropertySources(full_prefix + suffix)
                if not sources or not _DEFAULT_SOURCE_PATTERN.fullmatch(sources[0]):
                    overrides[prefix + suffix] = value
    return overrides
