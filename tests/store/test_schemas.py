"""The stored tables of the built-in tasks, and of a histogram task from outside the package."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import spark_eval
from spark_eval import SparkEvalError
from spark_eval.analysis.row_access import build_evaluation
from spark_eval.analysis.table_spec import TableSpec, index_tables
from spark_eval.api.evaluation import evaluate_task
from spark_eval.core.options import select_options
from spark_eval.core.task_registry import TaskSpec, list_tasks, register_task, unregister_task
from spark_eval.engine.prepare.scan import prepare_scan
from spark_eval.engine.runner import aggregate_rows
from spark_eval.metrics.binary_metrics import ROW_COUNT_COLUMNS
from spark_eval.metrics.metric_spec import Metric
from spark_eval.store.schemas import StoredTable, get_table_schemas
from spark_eval.tasks.base import Task
from tests.support.datasets import generate_predictions
from tests.support.environment import REPOSITORY_ROOT
from tests.support.oracles import compute_sklearn_metrics


def compute_discordance(evaluation):
    group_indices = np.arange(evaluation.groups.num_rows)
    return {"group": group_indices, "discordance": 1 - evaluation.metrics["auc"]}


class DiscordanceTask(Task):
    """A task whose state is histograms, with its own metrics table and one further stored table."""

    metric_specs = {"discordance": Metric("Discordance", direction="lower")}  # noqa: RUF012
    metric_columns = ("discordance", *ROW_COUNT_COLUMNS, "note")
    headline_metrics = ("discordance",)
    metrics_table_name = "discordance_metrics"
    stored_tables = {"pairs": StoredTable([pa.field("discordance", pa.float64())], compute_discordance)}  # noqa: RUF012
    tables = index_tables(TableSpec("metrics"))

    def compute_evaluation(self, source, settings, *, for_storage=False, may_be_unusable=False):
        return build_evaluation(aggregate_rows(prepare_scan(source, settings), for_storage=for_storage)), {}

    def compute_metrics(self, evaluation):
        return compute_discordance(evaluation) | {name: evaluation.metrics[name] for name in self.metric_columns[1:]}


SPEC = TaskSpec(
    name="discordance",
    command="discordance",
    summary="compute 1 - AUC",
    options=select_options("label", "score", "engine"),
    load_task=lambda: DiscordanceTask(SPEC),
)


@pytest.fixture
def registered_task():
    register_task(SPEC)
    yield
    unregister_task(SPEC.name)


def test_external_histogram_task_is_stored_loaded_pickled_and_pooled(registered_task, tmp_path):
    rows_by_day = {f"2027-01-0{day}": generate_predictions(200, day) for day in (1, 2)}
    for day, rows in rows_by_day.items():
        evaluate_task("discordance", rows, label="y", score="s").save(tmp_path, "m", day)
    all_rows = pd.concat(rows_by_day.values())
    *expected_by_day, expected_pooled = (
        1 - compute_sklearn_metrics(rows.y, rows.s)["auc"] for rows in (*rows_by_day.values(), all_rows)
    )
    pooled = pickle.loads(pickle.dumps(spark_eval.rollup(tmp_path, "m", *rows_by_day)))
    assert pooled.metrics["discordance"][0] == pytest.approx(expected_pooled)
    assert spark_eval.load(tmp_path, "m").metrics["discordance"][0] == pytest.approx(expected_by_day[1])
    for table in (pooled.analyses["history"], pd.read_parquet(tmp_path / "pairs")):
        assert list(table["discordance"]) == pytest.approx(expected_by_day)


@pytest.mark.parametrize("table", ["metrics", "runs", "pending", "analysis_x"])
def test_get_table_schemas_reserved_table_name_raises(table):
    task = DiscordanceTask(replace(SPEC, name="other"))
    task.metrics_table_name = table
    with pytest.raises(SparkEvalError, match=f'task="other": the stored table name "{table}" is reserved'):
        get_table_schemas(task)


def test_stored_columns_of_release_keep_names_types_and_order():
    surface = json.loads((REPOSITORY_ROOT / "tests/stored/release-0.2.0/public_surface.json").read_text())
    schemas = {table: schema for task in list_tasks() for table, schema in get_table_schemas(task).items()}
    del surface["stored_columns"]["analyses"]  # only format 1 has it, and no later release writes it
    for table, released_text in surface["stored_columns"].items():
        released_columns = re.split(r", (?=\w+: )", released_text)
        columns = [f"{field.name}: {field.type}".replace("string, string", "string,string") for field in schemas[table]]
        assert [column for column in columns if column in released_columns] == released_columns, table
