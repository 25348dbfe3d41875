"""Paths, marks and settings that depend on the test environment."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

REPOSITORY_ROOT = Path(__file__).parents[2]
PUBLIC_DATA_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "data"
IS_CONNECT = os.environ.get("SPARK_EVAL_TEST_CONNECT") == "1"
COMPILES_ALWAYS = os.environ.get("SPARK_EVAL_TEST_COMPILED") == "1"
# No result may depend on `spark.sql.session.timeZone`, so the default here differs from UTC and has daylight saving.
SESSION_TIME_ZONE = os.environ.get("SPARK_EVAL_TEST_TIME_ZONE", "Europe/Berlin")
# In short queries the C2 compiler takes half of the JVM's CPU time, and never recovers that cost.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
ROUTES = ("local", "spark-sql") if IS_CONNECT else ("local", "spark-parquet", "spark-sql")
classic_only = pytest.mark.skipif(IS_CONNECT, reason="needs JVM access, which Spark Connect lacks")
# The conformance suite: a test with this mark runs on each route, with the same expected values.
every_route = pytest.mark.parametrize("route", ROUTES, indirect=True)
both_backends = pytest.mark.parametrize("route", [ROUTES[0], ROUTES[-1]], indirect=True)

# A `settings` object inherits from the profile that is loaded when it is created.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
few_examples = settings(max_examples=20, suppress_health_check=list(HealthCheck))
