"""Building the files that spark-submit needs."""

import base64
import hashlib
import zipfile
from importlib import metadata
from pathlib import Path

from spark_eval.core.errors import SparkEvalError
from spark_eval.core.task_registry import list_task_specs
from spark_eval.core.version import __version__

_PACKAGED_SUFFIXES = (".py", ".typed", ".html", ".css", ".js")
LAUNCHER = '''"""For spark-submit: takes the arguments of `spark-eval {command}`."""

import sys

from spark_eval.cli.main import script

script(["{command}", *sys.argv[1:]])
'''
ENVIRONMENT_SCRIPT = """#!/bin/sh
# Packs the libraries as environment.tar.gz. Run it on the cluster's operating system, with the cluster's Python. Then:
#   PYSPARK_PYTHON=./environment/bin/python spark-submit --deploy-mode cluster \\
#       --archives environment.tar.gz#environment --py-files spark_eval.zip evaluate.py ...
set -eu
cd "$(dirname "$0")"
"${PYTHON:-python3}" -m venv environment
environment/bin/python -m pip install -r requirements.txt venv-pack
environment/bin/venv-pack --prefix environment --force --output environment.tar.gz
rm -r environment
"""


def list_launcher_commands() -> list[str]:
    """Return the commands that have a spark-submit launcher."""
    return [*(spec.command for spec in list_task_specs()), "check", "rollup", "monitor"]


def build_bundle(output_directory: str) -> list[Path]:
    """Write the zip for `--py-files`, the launchers, a wheel without PySpark, and an environment script."""
    try:
        declared_requirements = metadata.requires("spark-eval") or []
    except metadata.PackageNotFoundError:
        raise SparkEvalError("Packaging needs spark-eval installed. Run `pip install .`.") from None
    requirements = [
        requirement
        for requirement in declared_requirements
        if "extra ==" not in requirement and not requirement.startswith("pyspark")
    ]
    source, target = Path(__file__).parents[1], Path(output_directory)
    files = {
        file.relative_to(source.parent).as_posix(): file.read_bytes()
        for file in sorted(source.rglob("*"))
        if file.suffix in _PACKAGED_SUFFIXES
    }
    texts = {f"{command}.py": LAUNCHER.format(command=command) for command in list_launcher_commands()}
    texts["requirements.txt"] = (
        f"# The libraries of spark-eval {__version__}, except PySpark.\n" + "\n".join(requirements) + "\n"
    )
    texts["build-environment.sh"] = ENVIRONMENT_SCRIPT
    archives = {
        "spark_eval.zip": files,
        f"spark_eval-{__version__}-py3-none-any.whl": _add_wheel_metadata(files, requirements),
    }
    target.mkdir(parents=True, exist_ok=True)
    for name, contents in archives.items():
        with zipfile.ZipFile(target / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path, content in contents.items():
                archive.writestr(path, content)
    for name, text in texts.items():
        (target / name).write_text(text)
    return [target / name for name in (*archives, *texts)]


def _add_wheel_metadata(files: dict[str, bytes], requirements: list[str]) -> dict[str, bytes]:
    """Add the `.dist-info` files. A build tool would need pyproject.toml, which an installed package lacks."""
    headers = ["Metadata-Version: 2.1", "Name: spark-eval", f"Version: {__version__}", "Requires-Python: >=3.10"]
    texts = {
        "METADATA": [*headers, *(f"Requires-Dist: {requirement}" for requirement in requirements)],
        "WHEEL": ["Wheel-Version: 1.0", "Generator: spark-eval", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "spark-eval = spark_eval.cli.main:script"],
    }
    directory = f"spark_eval-{__version__}.dist-info"
    files = files | {f"{directory}/{name}": "\n".join([*lines, ""]).encode() for name, lines in texts.items()}
    digests = {
        path: base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        for path, content in files.items()
    }
    record = [
        *(f"{path},sha256={digests[path]},{len(content)}" for path, content in files.items()),
        f"{directory}/RECORD,,",
    ]
    return files | {f"{directory}/RECORD": "\n".join(record).encode()}
