"""Runs a page's examples in order, in a directory that has the demo's tables.

A `python` block continues the one before. A `bash` block goes to the shell, and must succeed. A `yaml` block is saved
under the name in its first line. A `text` block straight after an example holds what that prints.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from spark_eval.job import demo

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(python|bash|yaml)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
_RUNNER = """
import contextlib, io, json, pathlib, subprocess, sys
names, printed = {}, []
for language, code in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if language == "python":
            exec(code, names)
        elif language == "yaml":
            pathlib.Path(code.split()[1]).write_text(code)
        else:
            print(subprocess.run(["bash", "-ec", code], stdout=subprocess.PIPE, text=True, check=True).stdout, end="")
    printed.append(output.getvalue())
pathlib.Path("printed.json").write_text(json.dumps(printed))
"""


def run_examples(page: Path, directory: Path, python: str = sys.executable) -> str:
    """Return the page's text, with each `text` block replaced by what its example prints now."""
    text = page.read_text(encoding="utf-8")
    if not (blocks := [match.group(1, 2) for match in EXAMPLE.finditer(text)]):
        return text
    demo.write_tables(directory / "demo-output", demo.DEFAULT_ROW_COUNT)
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        [python, "-c", _RUNNER],
        input=json.dumps(blocks),
        cwd=directory,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    if process.returncode:
        raise RuntimeError(f"An example in {page.name} fails:\n{process.stderr[-3000:]}")
    outputs = iter(json.loads((directory / "printed.json").read_text()))

    def format_example(match: re.Match[str]) -> str:
        output = next(outputs).replace(f"{directory.resolve()}/", "…/")
        output = "".join(f"{line.rstrip()}\n" for line in output.rstrip().splitlines())
        if match[3] is None or _remove_durations(output) == _remove_durations(match[3]):
            return match[0]
        return f"```{match[1]}\n{match[2]}```\n\n```text\n{output}```\n"

    return EXAMPLE.sub(format_example, text)


def _remove_durations(output: str) -> str:
    return re.sub(r" in [\d.]+ s ", " ", output)
