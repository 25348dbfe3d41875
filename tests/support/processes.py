"""Subprocesses with an environment that is free of the test session's Spark settings."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.environment import JVM_OPTIONS

BIN_DIRECTORY = Path(sys.executable).parent
COLUMN_FLAGS = ["--label", "y", "--score", "s"]
PROCESS_TIMEOUT_SECONDS = 900


def make_environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if "SPARK" not in name and name != "PYTHONPATH"}
    defaults = {
        "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": JVM_OPTIONS,
    }
    return inherited | defaults | {name: str(value) for name, value in variables.items()}


def run_process(*command, cwd, code=0, **variables):
    """Run `command` with additional environment `variables`, and assert that it exits with `code`."""
    process = subprocess.run(
        [str(argument) for argument in command],
        cwd=cwd,
        env=make_environment(**variables),
        capture_output=True,
        text=True,
        timeout=PROCESS_TIMEOUT_SECONDS,
    )
    assert process.returncode == code, process.stdout[-3000:] + process.stderr[-3000:]
    return process
