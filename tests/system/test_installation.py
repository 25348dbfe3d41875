"""Installation from a wheel, from git and from the job bundle."""

import re
import sys

import pytest

from manual.examples import run_examples
from spark_eval.job.packaging import build_bundle
from tests.support.environment import REPOSITORY_ROOT
from tests.support.processes import run_process

pytestmark = pytest.mark.system
# Compiling every installed module takes longer than the tests that import a few of them.
PIP_INSTALL = ["-m", "pip", "install", "--no-compile"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_from_wheel_or_git_runs_demo_outside_checkout(python_without_package, tmp_path, source):
    requirement = f"git+{REPOSITORY_ROOT.as_uri()}"
    if source == "wheel":
        run_process("git", "clone", "-q", REPOSITORY_ROOT, "clone", cwd=tmp_path)
        run_process(sys.executable, "-m", "pip", "wheel", "--no-deps", "./clone", cwd=tmp_path)
        requirement = next(tmp_path.glob("*.whl"))
    run_process(sys.executable, *PIP_INSTALL, "--no-deps", "--target", "site", requirement, cwd=tmp_path)
    process = run_process(
        python_without_package,
        "site/bin/spark-eval",
        "demo",
        "--rows",
        "50000",
        cwd=tmp_path,
        PYTHONPATH=tmp_path / "site",
    )
    assert process.stdout.splitlines()[-1] == f"Report: {tmp_path}/demo-output/report.html"


def test_tutorial_fresh_environment_without_java_prints_documented_output(tmp_path, monkeypatch):
    run_process("git", "clone", "-q", REPOSITORY_ROOT, "clone", cwd=tmp_path)
    run_process(sys.executable, "-m", "venv", "fresh", cwd=tmp_path)
    run_process(tmp_path / "fresh/bin/python", *PIP_INSTALL, "./clone", cwd=tmp_path)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "no java here"))
    page = REPOSITORY_ROOT / "docs/tutorial.md"
    assert run_examples(page, tmp_path, str(tmp_path / "fresh/bin/python")) == page.read_text()
    # The extra `mlflow` is enough for MLflow's default store.
    run_process(tmp_path / "fresh/bin/python", *PIP_INSTALL, "./clone[mlflow]", cwd=tmp_path)
    program = (
        "import pandas, spark_eval\n"
        "spark_eval.evaluate(pandas.DataFrame({'y': [0, 1], 's': [1, 2]}), 'y', 's').log_to_mlflow()"
    )
    run_process(tmp_path / "fresh/bin/python", "-c", program, cwd=tmp_path, MLFLOW_DISABLE_TELEMETRY="true")
    assert list(tmp_path.rglob("mlruns/**/metrics.json"))


def test_bundle_wheel_installed_does_not_require_pyspark(python_without_package, tmp_path):
    build_bundle(tmp_path / "dist")
    run_process(
        sys.executable, *PIP_INSTALL, "--no-deps", "--target", "site", *tmp_path.glob("dist/*.whl"), cwd=tmp_path
    )
    required = re.findall(r"Requires-Dist: (\w+)", next(tmp_path.glob("site/*.dist-info/METADATA")).read_text())
    assert ("pyarrow" in required, "pyspark" in required) == (True, False)
    run_process(
        python_without_package, "-c", "from spark_eval import evaluate", cwd=tmp_path, PYTHONPATH=tmp_path / "site"
    )
