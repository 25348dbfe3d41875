"""The names, signatures, flags, job keys and stored columns of release 0.2.0, which later releases only add to."""

import argparse
import dataclasses
import datetime
import inspect
import json
import pickle
import subprocess
import sys
import typing
from pathlib import Path

import pandas as pd
import pytest

import spark_eval
from spark_eval.backends.label_join.join_spec import JoinRule, LabelJoin
from spark_eval.cli.arguments import build_parser
from spark_eval.core.task_registry import build_settings, get_task
from spark_eval.job.spec import Job
from spark_eval.report.plots import Plots

RELEASE_DIRECTORY = Path(__file__).parent / "stored" / "release-0.2.0"
SURFACE = json.loads((RELEASE_DIRECTORY / "public_surface.json").read_text())
# The changelog has the upgrade step of each.
DEFAULT_CHANGES = dict.fromkeys(("result.calibration", "result.calibration_summary"), ("equal_width", "equal_share"))
NAMESPACES = {
    "result": spark_eval.Result,
    "multi": spark_eval.MulticlassResult,
    "ranked": spark_eval.RankingResult,
    "result.plot": Plots,
    "GroupAucResult": spark_eval.GroupAucResult,
    "LabelJoin": LabelJoin,
}


def resolve_documented_name(documented_name):
    namespace, _, name = documented_name.rpartition(".")
    if namespace:
        return getattr(NAMESPACES[namespace], name)
    return {"JoinRule": JoinRule, "LabelJoin": LabelJoin}.get(name) or getattr(spark_eval, name)


def iter_job_keys(section_class, prefix=""):
    for name, annotation in typing.get_type_hints(section_class).items():
        yield prefix + name
        for member_type in (annotation, *typing.get_args(annotation)):
            if dataclasses.is_dataclass(member_type):
                yield from iter_job_keys(member_type, f"{prefix}{name}.")


def load_released_pickle(name):
    return pickle.loads((RELEASE_DIRECTORY / "pickles" / f"{name}.pickle").read_bytes())


def test_documented_names_of_release_resolve_with_docstrings():
    assert [name for name in SURFACE["documented_names"] if not resolve_documented_name(name).__doc__] == []


def test_signatures_of_release_keep_order_kinds_and_defaults():
    for name, released_text in SURFACE["signatures"].items():
        if name in DEFAULT_CHANGES:
            released_text = released_text.replace(*DEFAULT_CHANGES[name])
        released = inspect.signature(eval(f"lambda {released_text[1:-1]}: None", {"datetime": datetime}))
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(resolve_documented_name(name)).parameters.values()
            if parameter.name not in ("self", "evaluation")
        ]
        added = [parameter for parameter in parameters if parameter.name not in released.parameters]
        assert [parameter for parameter in parameters if parameter not in added] == list(released.parameters.values())
        assert all(parameter.kind is parameter.KEYWORD_ONLY for parameter in added), name
        assert all(parameter.default is not parameter.empty for parameter in added), name


def test_flags_of_release_are_accepted_by_their_commands():
    subparsers = next(action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for command, released_flags in SURFACE["flags"].items():
        flags = {flag for action in subparsers.choices[command]._actions for flag in action.option_strings}
        assert set(released_flags.split()) - flags == set(), command


def test_job_keys_of_release_exist():
    assert set(SURFACE["job_keys"]) - set(iter_job_keys(Job)) == set()


@pytest.mark.parametrize("task_name", SURFACE["options"])
def test_task_of_release_keeps_options_analyses_and_settings_keys(task_name):
    task = get_task(task_name)
    assert set(SURFACE["options"][task_name].split()) <= set(task.spec.options)
    assert set(SURFACE["analyses"][task_name].split()) <= {name for name, spec in task.tables.items() if spec.compute}
    options = {"label": "y", "score": "s"} | ({"group": "query"} if "group" in task.spec.options else {})
    assert set(build_settings(task_name, **options).to_dict()) == set(SURFACE["settings_keys"].split())


def test_group_auc_and_characteristics_pickles_of_release_equal_new_results():
    rows = pd.read_csv(RELEASE_DIRECTORY / "rows.csv")
    assert load_released_pickle("group_auc").auc == spark_eval.group_auc(rows, "y", "champion", "query").auc
    information_value = spark_eval.characteristics(rows, ["channel"], "y").summary["information_value"][0]
    assert load_released_pickle("characteristics").summary["information_value"][0] == pytest.approx(information_value)
    assert load_released_pickle("gate") == spark_eval.Gate("auc", min=0.7, segments="each")


def test_pickle_of_release_loads_before_package_is_imported():
    program = "import pickle, sys; print(type(pickle.load(open(sys.argv[1], 'rb'))).__name__)"
    pickle_path = RELEASE_DIRECTORY / "pickles" / "ranking.pickle"
    process = subprocess.run([sys.executable, "-c", program, pickle_path], capture_output=True, text=True, check=True)
    assert process.stdout == "RankingResult\n"
