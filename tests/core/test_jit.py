"""When a process compiles its kernels, and where it cannot."""

import cProfile
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from spark_eval import evaluate
from spark_eval.core import jit
from tests.support.datasets import generate_predictions
from tests.support.processes import run_process

pytestmark = pytest.mark.slow
ROWS = generate_predictions(60_000)


@pytest.fixture
def reset_process_state(monkeypatch):
    """Make `jit` forget what this process has scanned, imported and compiled, until the test ends."""
    process_state = {}
    monkeypatch.setattr(jit, "_get_process_state", lambda: process_state)


def test_evaluate_histogram_in_spark_sql_records_jvm_kernel(write_table, spark, force_distributed):
    assert evaluate(write_table(ROWS), "y", "s").run["kernel"] == "jvm"


def test_evaluate_repeated_scans_compile_once_their_sum_reaches_the_threshold(force_distributed, reset_process_state):
    force_distributed(min_compiled_scores=2.9 * len(ROWS))
    assert [evaluate(ROWS, "y", "s").run["kernel"] for _ in range(3)] == ["numpy", "numpy", "numba"]


def test_evaluate_without_numba_uses_numpy(force_distributed, reset_process_state, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    force_distributed(min_compiled_scores=0)
    run = evaluate(ROWS, "y", "s").run
    assert (run["path"], run["kernel"]) == ("binned", "numpy")


def test_select_kernels_numba_import_raises_system_error_uses_numpy(reset_process_state, monkeypatch, tmp_path):
    (tmp_path / "numba.py").write_text("raise SystemError('initialization of _internal failed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    jit.select_kernels(1, 0)
    assert not jit.is_jit_enabled()


@pytest.mark.parametrize(
    ("name", "value"), [("config.DISABLE_JIT", 1), ("version_info", SimpleNamespace(short=(0, 57)))]
)
def test_evaluate_disabled_or_old_numba_uses_numpy(force_distributed, reset_process_state, monkeypatch, name, value):
    monkeypatch.setattr(f"numba.{name}", value)
    force_distributed(min_compiled_scores=0)
    assert evaluate(ROWS, "y", "s").run["kernel"] == "numpy"


def test_evaluate_threads_that_compile_at_once_get_equal_results(force_distributed, reset_process_state):
    expected_auc = evaluate(ROWS, "y", "s").auc
    force_distributed(min_compiled_scores=0)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: evaluate(ROWS, "y", "s"), range(4)))
    assert [(result.run["kernel"], result.auc) for result in results] == [("numba", expected_auc)] * 4


def test_evaluate_new_process_imports_numba_late_writes_no_cache_and_survives_fork(tmp_path):
    ROWS.to_parquet(tmp_path / "rows.parquet")
    program = """
import multiprocessing, sys
from spark_eval import evaluate
from spark_eval.engine.tuning import Tuning, use_tuning

def evaluate_rows():
    result = evaluate("rows.parquet", "y", "s")
    return result.run["kernel"], result.auc

with use_tuning(Tuning(always_exact_rows=0)):
    _, auc = evaluate_rows()
print("numba" in sys.modules)
with use_tuning(Tuning(always_exact_rows=0, min_compiled_scores=0)):
    print(evaluate_rows() == ("numba", auc))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply(evaluate_rows) == ("numba", auc))
"""
    process = run_process(sys.executable, "-c", program, cwd=tmp_path, HOME=tmp_path, NUMBA_CACHE_DIR=tmp_path)
    assert process.stdout.split() == ["False", "True", "True"]
    assert [path.name for path in tmp_path.iterdir()] == ["rows.parquet"]


def test_compile_loop_under_a_profiler_compiles_once():
    def add_one(value):
        return value + 1

    loop = jit.compile_loop(add_one)
    assert cProfile.Profile().runcall(loop, 1) == 2
    assert jit.compile_loop(add_one) is loop
