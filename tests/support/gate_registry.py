"""Every task, gate metric and table, read from the source's registries, with data on which each has a value.

A new metric or table is covered by being registered. A new task, or a new required table argument, raises `KeyError`
here until it has an entry in `EVALUATORS` or `TABLE_ARGUMENTS`.
"""

import inspect
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa

import spark_eval
from spark_eval import Gate, SparkEvalError
from spark_eval.core.task_registry import get_task
from spark_eval.gates.metric_index import get_metric_index
from spark_eval.gates.values import compute_metric_values

MODELS = ["champion", "challenger"]
SEGMENTS = ["g=a", "g=b", "g=c"]
ROW_COUNT = 360
TABLE_ARGUMENTS = {
    "model": "challenger",
    "baseline": "champion",
    "threshold": 0.5,
    "payoff": {"tp": 5, "fp": -1},
    "max_fpr": 0.5,
    "edges": [0.3, 0.6],
    "reference": 0.5,
}
TABLE_ARGUMENT_OVERRIDES = {
    "compare_segments": {"segment": "g=b", "baseline": "g=a"},
    "swap_sets": {"model": "challenger", "baseline": "champion", "depth": 0.3},
    "operating_point": {"depth": 0.3},
    "bootstrap": {"replicates": 20},
    "curve": {"points": 10},
    "profit_curve": {"payoff": {"tp": 5, "fp": -1}, "points": 10},
}


def make_rows(seed):
    """Return rows that every task can evaluate: a label, and for each model a score and class probabilities."""
    generator = np.random.default_rng(seed)
    index = np.arange(ROW_COUNT)
    rows = pd.DataFrame({"y": generator.integers(0, 2, ROW_COUNT), "query": index // 6, "amount": 1.0 + index % 7})
    rows["g"] = np.array(list("abc"))[rows["query"] % 3]
    for model in MODELS:
        rows[model] = 1 / (1 + np.exp(0.5 - rows.y - generator.normal(size=ROW_COUNT)))
    return rows


def evaluate_binary(rows, models, **options):
    return spark_eval.evaluate(rows, "y", models, amount="amount", **options)


def evaluate_multiclass(rows, models, **options):
    vectors = {model: [None if np.isnan(score) else [1 - score, score] for score in rows[model]] for model in models}
    columns = {model: pa.array(values, pa.list_(pa.float64())) for model, values in vectors.items()}
    table = pa.table({"y": pa.array(rows.y, from_pandas=True), "g": pa.array(rows.g.tolist()), **columns})
    return spark_eval.evaluate_multiclass(table, "y", models, classes=[0, 1], **options)


def evaluate_ranking(rows, models, **options):
    return spark_eval.evaluate_ranking(rows, "y", models, group="query", k=[2], **options)


EVALUATORS = {"binary": evaluate_binary, "multiclass": evaluate_multiclass, "ranking": evaluate_ranking}


def evaluate_task(task, rows, models=MODELS, by="g"):
    return register_tables(EVALUATORS[task](rows, list(models), by=by))


def get_table_functions(task):
    """Return the tables of `task` that are computed from the evaluation alone, by name."""
    return {name: spec.compute for name, spec in get_task(task).tables.items() if spec.compute and name != "metrics"}


def register_tables(result):
    """Register each table's arguments with `result`, as a job's `analyses` does, but compute none yet."""
    for name, compute_table in get_table_functions(result.settings.task).items():
        parameters = list(inspect.signature(compute_table).parameters.values())[1:]
        arguments = TABLE_ARGUMENT_OVERRIDES.get(name) or {
            parameter.name: TABLE_ARGUMENTS[parameter.name]
            for parameter in parameters
            if parameter.default is parameter.empty
        }
        result.table_requests[name] = partial(compute_table, **arguments)
    return result


@cache
def list_metric_specs(task):
    """Return the `Gate` fields of each metric that `task` accepts. `psi` needs a baseline, so it is not among them."""
    evaluation, specs = evaluate_task(task, make_rows(0)).evaluation, []
    for metric in sorted(set(get_metric_index().canonical_names.values()) - {"psi"}):
        for point in (None, 0.5 if task == "binary" else 2):
            try:
                compute_metric_values(evaluation, Gate(metric, at=point, max=np.inf))
            except SparkEvalError:
                continue
            specs.append({"metric": metric, "at": point})
            break
    return specs


@cache
def list_table_specs(task):
    """Return the `Gate` fields for each table of `task`, on a column that depends on the labels and is never null."""
    rows = make_rows(0)
    results = [evaluate_task(task, rows), evaluate_task(task, rows.assign(y=make_rows(1).y))]
    specs = []
    for name in ("metrics", *get_table_functions(task)):
        table, relabelled = (
            result.metrics if name == "metrics" else result.table_requests[name](result.evaluation)
            for result in results
        )
        is_populated = table["rows"] > 0 if "rows" in table else slice(None)
        columns = [
            column
            for column in table.select_dtypes(float)
            if table[column][is_populated].notna().all() and not table[column].equals(relabelled[column])
        ]
        columns = [column for column in columns if not any(word in column for word in ("threshold", "bound", "rows"))]
        specs.append({"metric": columns[0], "table": name})
    return specs
