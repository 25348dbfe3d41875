"""The module that owns Spark's private API."""

import ast
import math
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from spark_eval.backends.spark import compat
from tests.support.environment import REPOSITORY_ROOT

PRIVATE_ATTRIBUTES = {
    *("_jvm", "_jdf", "_jsc", "_jsparkSession", "_gateway", "_active_spark_context", "_ensure_initialized"),
    *("_collect_as_arrow", "_to_table", "pythonExec", "queryExecution"),
}


def test_private_spark_attributes_occur_only_in_compat():
    module_names = set()
    for path in (REPOSITORY_ROOT / "spark_eval").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if any(name in source for name in PRIVATE_ATTRIBUTES):
            attributes = {node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}
            module_names |= {path.name} if attributes & PRIVATE_ATTRIBUTES else set()
    assert module_names == {"compat.py"}


def test_hint_functions_without_private_api_return_defaults():
    df = SimpleNamespace(sparkSession=SimpleNamespace())
    assert compat.apply_session_conf(df, {"spark.sql.shuffle.partitions": "1"}) is df
    assert compat.estimate_input_bytes(df) == math.inf


@pytest.mark.parametrize(
    ("master_url", "expected"),
    [("local", True), ("local[*]", True), ("local-cluster[2,1,1024]", False), ("yarn", False)],
)
def test_is_local_master_url_accepts_only_single_jvm_masters(master_url, expected):
    assert compat.is_local_master_url(master_url) is expected


@pytest.mark.parametrize(("stage_ids", "expected"), [([], None), ([1, 2, 3], (3, 8))])
def test_count_active_tasks_sums_the_stages_that_still_exist(monkeypatch, stage_ids, expected):
    stages = {stage_id: SimpleNamespace(numCompletedTasks=stage_id, numTasks=4) for stage_id in (1, 2)}
    tracker = SimpleNamespace(getActiveStageIds=lambda: stage_ids, getStageInfo=stages.get)
    monkeypatch.setattr(compat, "get_active_context", lambda: SimpleNamespace(statusTracker=lambda: tracker))
    assert compat.count_active_tasks() == expected


def test_with_fast_pickling_finds_the_submodules_of_cloudpickle_and_is_undone():
    from pyspark.cloudpickle import CloudPickler

    def call_submodules():
        return np.linalg.norm(np.lib.stride_tricks.sliding_window_view(os.path.sep, 1))

    pickler_module, arguments = sys.modules[CloudPickler.__module__], (call_submodules.__code__, [np, os, 1])
    original_function = pickler_module._find_imported_submodules
    with compat.with_fast_pickling():
        assert pickler_module._find_imported_submodules is compat.find_named_submodules
    assert pickler_module._find_imported_submodules is original_function
    assert set(compat.find_named_submodules(*arguments)) == set(original_function(*arguments)) >= {np.linalg, np.lib}
