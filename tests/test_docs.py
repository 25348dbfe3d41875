"""The manual's examples run, and it names every column and links to real files."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spark_eval
from manual import reference as manual_reference
from manual.examples import EXAMPLE, PAGES, run_examples
from spark_eval.api.base import BaseResult
from spark_eval.core.task_registry import list_tasks
from spark_eval.metrics.binary_metrics import METRIC_TABLE_COLUMNS
from spark_eval.store.schemas import get_table_schemas
from tests.support.environment import REPOSITORY_ROOT


@pytest.mark.system
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_page_examples_print_documented_output(page, tmp_path):
    assert run_examples(page, tmp_path) == page.read_text(), "`make docs` rewrites the output"


def test_reference_page_matches_docstrings():
    text = manual_reference.render_reference()
    assert text == manual_reference.PAGE.read_text(), "`make docs` rewrites it"
    assert [name for name in spark_eval.__all__ if f"# {name}\n" not in text] == ["__version__"]


def test_docs_name_every_metric_and_stored_column():
    metrics, stored = ((REPOSITORY_ROOT / "docs" / name).read_text() for name in ("metrics.md", "stored-results.md"))
    metric_names = [*METRIC_TABLE_COLUMNS, *(name for task in list_tasks() for name in task.metric_specs)]
    assert [name for name in metric_names if f"`{name}`" not in metrics] == []
    schemas = {table: schema for task in list_tasks() for table, schema in get_table_schemas(task).items()}
    names = {
        name for table, schema in schemas.items() if not table.endswith("metrics") for name in (table, *schema.names)
    }
    assert [name for name in names if f"`{name}`" not in stored] == []


def test_docs_links_resolve_to_files_and_headings():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", page.read_text())):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], (
                page,
                anchor,
            )


def test_docstring_examples_pass_as_doctests(tmp_path):
    rows = pd.DataFrame({"y": [0, 0, 1, 1], "s": [0.25, 0.5, 0.375, 0.75], "new": [1, 2, 3, 4]})
    two_samples = pd.concat([rows.assign(sample="oot"), rows.assign(sample="dev", s=rows.new)])
    probabilities = [[0.8, 0.1, 0.1], [0.5, 0.4, 0.1], [0.2, 0.7, 0.1], [0.1, 0.1, 0.8]]
    class_rows = pd.DataFrame({"y": list("abbc"), "p": probabilities})
    namespace = {
        "spark_eval": spark_eval,
        "np": np,
        "pd": pd,
        "evaluate": spark_eval.evaluate,
        "directory": tmp_path,
        "result": spark_eval.evaluate(rows, "y", "s"),
        "two_models": spark_eval.evaluate(rows, "y", ["s", "new"]),
        "by_sample": spark_eval.evaluate(two_samples, "y", "s", by="sample"),
        "multi": spark_eval.evaluate_multiclass(class_rows, "y", "p", classes=list("abc")),
        "ranked": spark_eval.evaluate_ranking(rows.assign(query=[1, 2, 2, 1]), "y", ["s", "new"], "query"),
    }
    paths = [path for path in sorted(Path(spark_eval.__file__).parent.rglob("*.py")) if ">>> " in path.read_text()]
    module_names = [".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts) for path in paths]
    outcomes = [doctest.testmod(importlib.import_module(name), extraglobs=namespace) for name in module_names]
    assert sum(outcome.failed for outcome in outcomes) == 0
    assert sum(outcome.attempted for outcome in outcomes) > 60


def test_public_calls_document_every_parameter():
    calls = {name: getattr(spark_eval, name) for name in manual_reference.CALLS.split()}
    for result_class in (BaseResult, spark_eval.Result, spark_eval.MulticlassResult, spark_eval.RankingResult):
        methods = {name: member for name, member in vars(result_class).items() if inspect.isfunction(member)}
        calls |= {f"{result_class.__name__}.{name}": method for name, method in methods.items() if name[0] != "_"}
    undocumented = []
    for name, call in calls.items():
        items = re.findall(r"^    (\S[^:\n]*):", inspect.getdoc(call).partition("Args:")[2], re.MULTILINE)
        documented = {"self", "evaluation", "options", *re.findall(r"\w+", " ".join(items))}
        undocumented += [(name, parameter) for parameter in inspect.signature(call).parameters.keys() - documented]
    assert undocumented == []
