"""Fixtures for the system tests."""

import sys
import sysconfig

import pytest

from tests.support.processes import run_process


@pytest.fixture(scope="session")
def python_without_package(tmp_path_factory):
    """A Python with the dependencies but without spark-eval, whose editable install needs a .pth file to be run."""
    directory = tmp_path_factory.mktemp("python")
    run_process(sys.executable, "-m", "venv", "--without-pip", directory, cwd=directory)
    (next(directory.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run_process(directory / "bin/python", "-c", "import spark_eval", cwd=directory, code=1)
    return directory / "bin/python"
