"""The same data gives the same tables from every kind of input, on every route.

The tasks and tables come from the source's registries. A new table is covered once its required parameters have a
value in `ARGUMENTS`, and a new task once it has a call in `TASK_CALLS`; until then, the tests fail.
"""

import datetime
import functools
import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import spark_eval
from spark_eval.core.task_registry import list_tasks
from tests.support.environment import classic_only

ROW_COUNT = 400
CLASSES = ["cat", "dog", "owl"]
SEGMENTS = ["country", "tier", "is_new", "rate", "day", "code", "time"]
FEATURES = [*SEGMENTS, "amount"]
TABLE_FUNCTIONS = {
    task.name: {name: spec.compute for name, spec in task.tables.items() if spec.compute} for task in list_tasks()
}
TASK_CALLS = {
    "binary": functools.partial(spark_eval.evaluate, label="y", score=["s", "other"], amount="amount", cluster="query"),
    "multiclass": functools.partial(spark_eval.evaluate_multiclass, label="animal", score="p_{class}", classes=CLASSES),
    "ranking": functools.partial(
        spark_eval.evaluate_ranking, label="tier", score=["s", "other"], group="query", k=[1, 3]
    ),
}
# Values for the tables' required parameters, by parameter name.
ARGUMENTS = {
    "model": "s",
    "baseline": "other",
    "threshold": 0.5,
    "payoff": {"tp": 5, "fp": -1},
    "max_fpr": 0.2,
    "edges": [0.3, 0.6],
    "reference": 0.7,
}
TABLE_ARGUMENTS = {
    "compare_segments": {"segment": "country=DE", "baseline": "country=NA"},
    "swap_sets": {"depth": 0.2},
    "across_folds": {"column": "tier"},
    "operating_point": {"fpr": 0.2},
    "bootstrap": {"replicates": 20},
}


@functools.cache
def generate_rows(seed):
    """Return a table with weights, segments of seven types and missing values in most columns."""
    random = np.random.default_rng(seed)

    def choose_values(values):
        return [values[index] for index in random.integers(0, len(values), ROW_COUNT)]

    def mask_values(values):
        return pa.array(values, mask=random.random(ROW_COUNT) < 0.05)

    labels = random.integers(0, 2, ROW_COUNT)
    scores = [np.clip(0.35 + shift * labels + random.normal(0, 0.2, ROW_COUNT), 0.01, 0.99) for shift in (0.3, 0.1)]
    countries = choose_values(["DE", "NA", "Côte d'Ivoire", None])
    scores[0] = np.where(np.array(countries) == "DE", 1 - scores[0], scores[0])  # a weak segment
    class_counts = random.multinomial(61, [1 / 3] * 3, ROW_COUNT) + 1
    # The first is in Berlin's daylight saving gap.
    times = [datetime.datetime(2027, 3, 28, 2, 30), datetime.datetime(2027, 7, 1, 23, 15, 5)]
    columns = {
        "y": mask_values(labels),
        "s": mask_values(scores[0].round(2)),
        "other": scores[1].round(2),
        "w": mask_values(random.integers(1, 9, ROW_COUNT) / 4),
        "amount": mask_values(random.exponential(900, ROW_COUNT).round(2)),
        "animal": choose_values([*CLASSES * 6, None]),
        **{f"p_{name}": class_counts[:, index] / 64 for index, name in enumerate(CLASSES)},
        "query": random.integers(100, 140, ROW_COUNT),
        "country": countries,
        "tier": choose_values([0, 1, 2, 10, None]),
        "is_new": choose_values([True, False, None]),
        "rate": choose_values([0.1, 2.0, 10.5, None]),
        "day": choose_values([datetime.date(2027, 1, 4), datetime.date(2027, 2, 1), None]),
        "code": choose_values(["007", "7", "10", None]),
        "time": choose_values([*times, None]),
    }
    return pa.table(columns)


def convert_to_pandas(rows):
    """Return the frame that users have: missing values make integers float64 and booleans objects."""
    return rows.to_pandas()


def write_json_lines(rows, path):
    pl.from_arrow(rows).write_ndjson(path)


WRITERS = {
    "csv": lambda rows, path: convert_to_pandas(rows).to_csv(path, index=False),
    "polars.csv": lambda rows, path: pl.from_arrow(rows).write_csv(path),
    "parquet": pq.write_table,
    "jsonl": write_json_lines,
    "xlsx": lambda rows, path: convert_to_pandas(rows).to_excel(path, index=False),
    "feather": pyarrow.feather.write_feather,
}
CONVERTERS = {"pandas": convert_to_pandas, "polars": pl.from_arrow}


def create_input(input_name, rows, directory):
    if input_name in CONVERTERS:
        return CONVERTERS[input_name](rows)
    path = directory / f"rows.{input_name}"
    WRITERS[input_name](rows, path)
    return path


def compute_registered_table(result, name, function):
    member = getattr(result, name)
    if not callable(member):
        return member
    parameters = list(inspect.signature(function).parameters.values())[1:]
    overrides = TABLE_ARGUMENTS.get(name, {})
    required_names = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return member(**{key: ARGUMENTS[key] for key in required_names if key not in overrides}, **overrides)


def list_reference_methods(result):
    """Return the names of the public methods that make a table from this result and a reference result."""
    names = []
    for name, method in inspect.getmembers(type(result), inspect.isfunction):
        annotations = [parameter.annotation for parameter in inspect.signature(method).parameters.values()]
        if not name.startswith("_") and annotations[1:2] == [type(result).__name__]:
            names.append(name)
    return names


@functools.cache
def evaluate_reference(task):
    return TASK_CALLS[task](generate_rows(99), by=SEGMENTS, weight="w")


def compute_tables(data, route, **options):
    """Return every table of every task, and of the calls that are not tasks, by name."""
    tables, options = {}, {"weight": "w", **options}
    for task, table_functions in TABLE_FUNCTIONS.items():
        result = TASK_CALLS[task](data, by=SEGMENTS, **options)
        assert result.run["route"] == route, result.run["route_reason"]
        tables[f"{task}.metrics"] = result.metrics
        tables[f"{task}.warnings"] = pd.DataFrame({"warning": result.warnings})
        for name, function in table_functions.items():
            tables[f"{task}.{name}"] = compute_registered_table(result, name, function)
        for name in list_reference_methods(result):
            tables[f"{task}.{name}"] = getattr(result, name)(evaluate_reference(task))
    characteristics = spark_eval.characteristics(data, FEATURES, "y", generate_rows(99), **options)
    tables["characteristics.summary"], tables["characteristics.bands"] = characteristics.summary, characteristics.bands
    tables["weak_segments"] = spark_eval.weak_segments(data, "y", "s", FEATURES, depth=1, **options)
    tables["group_auc"] = spark_eval.group_auc(data, "y", "s", "query", by=SEGMENTS, **options).metrics
    return tables


@functools.cache
def compute_expected_tables(seed):
    return compute_tables(generate_rows(seed), "local")


def assert_tables_equal(actual_tables, expected_tables):
    differences = {}
    for name, actual in actual_tables.items():
        try:
            pd.testing.assert_frame_equal(actual, expected_tables[name], rtol=1e-9, atol=1e-12)
        except AssertionError as error:
            differences[name] = str(error)[:400]
    assert not differences, f"{sorted(differences)} differ; the first: {next(iter(differences.values()))}"


def test_compute_tables_registries_are_covered():
    tables = compute_expected_tables(0)
    registered_names = {f"{task}.{name}" for task, functions in TABLE_FUNCTIONS.items() for name in functions}
    assert set(tables) >= registered_names | {"binary.psi", "binary.explain"}
    assert not [name for name, table in tables.items() if table.empty]


@pytest.mark.parametrize(("seed", "input_name"), list(enumerate([*WRITERS, *CONVERTERS])))
@pytest.mark.slow
def test_tables_local_route_equal_for_every_input(tmp_path, seed, input_name):
    seed %= 2
    data = create_input(input_name, generate_rows(seed), tmp_path)
    assert_tables_equal(compute_tables(data, "local"), compute_expected_tables(seed))


@pytest.mark.parametrize("input_name", ["csv", "parquet", "jsonl", "xlsx", "pandas", "polars"])
def test_tables_spark_sql_route_equal_for_every_input(spark, tmp_path, input_name):
    data = create_input(input_name, generate_rows(0), tmp_path)
    assert_tables_equal(compute_tables(data, "spark-sql", engine="spark-sql"), compute_expected_tables(0))


def test_tables_spark_dataframe_equal_to_local(spark, tmp_path):
    df = spark.read.parquet(str(create_input("parquet", generate_rows(0), tmp_path))).coalesce(1)
    assert_tables_equal(compute_tables(df, "spark-sql"), compute_expected_tables(0))


@classic_only
def test_tables_spark_parquet_route_equal_to_local(spark, tmp_path):
    path = create_input("parquet", generate_rows(0), tmp_path)
    assert_tables_equal(compute_tables(path, "spark-parquet"), compute_expected_tables(0))


@pytest.mark.parametrize(
    ("input_name", "engine"), [("csv", "spark-sql"), ("parquet", "spark-sql"), ("parquet", "spark")]
)
def test_metrics_computed_in_spark_tasks_equal_to_local(spark, tmp_path, force_distributed, input_name, engine):
    """Small inputs are collected to the driver. Here the executors type the columns and aggregate the rows."""
    options = {"label": "y", "score": "s", "by": SEGMENTS, "weight": "w"}
    expected = spark_eval.evaluate(generate_rows(0), **options).metrics
    force_distributed(probe_rows=100, partition_records=2000, sample_rate=1.0)
    actual = spark_eval.evaluate(create_input(input_name, generate_rows(0), tmp_path), engine=engine, **options).metrics
    assert_tables_equal({"metrics": actual}, {"metrics": expected})
