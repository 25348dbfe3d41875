"""The route planner, as a pure function of facts. No test here needs Spark or a file."""

from dataclasses import replace

import pytest

from spark_eval import SparkEvalError
from spark_eval.backends.route_planner import Probe, RouteFacts, choose_route, choose_spark_reason

PARQUET_PATH = RouteFacts(spark_reason="Spark is configured", file_format="parquet", has_spark_file_system=True)
DATAFRAME = RouteFacts(spark_reason="the input is a DataFrame", requires_spark=True)
# The results of the probes for a classic session whose executors can read the files.
PROBE_RESULTS = {"is_classic": True, "is_driver_only": False, "is_direct_scan": False}


def run_planner(facts, **probe_results):
    """Return the planner's choice, and the probes that it requested in order."""
    probes = []
    while isinstance(choice := choose_route(facts), Probe):
        assert choice not in probes
        probes.append(choice)
        facts = replace(facts, **{choice.value: (PROBE_RESULTS | probe_results)[choice.value]})
    return choice, probes


@pytest.mark.parametrize(
    ("engine", "requirement", "usage", "expected"),
    [
        ("auto", None, None, None),
        ("auto", None, "Spark is configured", "Spark is configured"),
        ("auto", "the call uses SQL", "Spark is configured", "the call uses SQL"),
        ("local", None, "Spark is configured", None),
        ("spark", None, None, 'engine="spark" asks for it'),
        ("spark", "the call uses SQL", None, "the call uses SQL"),
    ],
)
def test_choose_spark_reason_requirement_precedes_engine_and_usage(engine, requirement, usage, expected):
    assert choose_spark_reason(engine, requirement, usage) == expected


def test_choose_spark_reason_local_engine_with_requirement_raises():
    with pytest.raises(SparkEvalError, match="cannot run locally, since the call uses SQL"):
        choose_spark_reason("local", "the call uses SQL", None)


@pytest.mark.parametrize(
    ("facts", "expected_reason"),
    [
        (RouteFacts(), "the table is in memory"),
        (RouteFacts(file_format="csv"), "Spark is not in use"),
        (RouteFacts("local", file_format="csv"), 'engine="local" asks for it'),
    ],
)
def test_choose_route_no_spark_reason_is_local_without_probes(facts, expected_reason):
    choice, probes = run_planner(facts)
    assert (choice.route, choice.reason, probes) == ("local", expected_reason, [])


@pytest.mark.parametrize(
    ("facts", "probe_results", "expected_route", "expected_probes"),
    [
        (PARQUET_PATH, {}, "spark-parquet", []),
        (replace(PARQUET_PATH, engine="spark-sql"), {}, "spark-sql", []),
        (replace(PARQUET_PATH, has_spark_file_system=False), {}, "spark-parquet", [Probe.VISIBILITY]),
        (PARQUET_PATH, {"is_classic": False}, "spark-sql", [Probe.VISIBILITY, Probe.PLAN]),
        (replace(PARQUET_PATH, file_format="csv"), {}, "spark-sql", [Probe.VISIBILITY, Probe.PLAN]),
        (DATAFRAME, {}, "spark-sql", [Probe.PLAN]),
        (DATAFRAME, {"is_direct_scan": True}, "spark-parquet", [Probe.PLAN]),
    ],
    ids=["local Parquet", "forced", "remote Parquet", "Connect", "CSV", "DataFrame", "direct scan"],
)
def test_choose_route_spark_input_requests_only_needed_probes(facts, probe_results, expected_route, expected_probes):
    choice, probes = run_planner(facts, **probe_results)
    assert (choice.route, probes) == (expected_route, [Probe.SESSION, *expected_probes])


@pytest.mark.parametrize(
    ("fields", "expected_route"),
    [({}, "local"), ({"engine": "spark"}, "spark-sql"), ({"requires_spark": True}, "spark-sql")],
)
def test_choose_route_driver_only_files_go_to_spark_only_if_required(fields, expected_route):
    choice, _ = run_planner(replace(PARQUET_PATH, file_format="csv", **fields), is_driver_only=True)
    assert choice.route == expected_route
    assert choice.reason.endswith("Spark's executors cannot read the files")


@pytest.mark.parametrize("facts", [PARQUET_PATH, replace(DATAFRAME, is_direct_scan=True)], ids=["path", "DataFrame"])
def test_choose_route_failed_direct_read_falls_back_to_spark_sql(facts):
    choice, _ = run_planner(replace(facts, direct_read_error="invalid footer"))
    assert (choice.route, choice.reason) == ("spark-sql", "reading directly failed: invalid footer")


def test_choose_route_failed_direct_read_of_driver_only_files_is_local():
    choice, _ = run_planner(replace(PARQUET_PATH, direct_read_error="no such file"), is_driver_only=True)
    assert choice.route == "local"
