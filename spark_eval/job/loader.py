"""Reading a job file, and expanding its date and secret placeholders."""

import os
import re
from typing import Any

from spark_eval.backends.files.filesystem import parse_scheme
from spark_eval.backends.path_resolver import resolve_file_system
from spark_eval.backends.spark.session import is_submitted, list_submitted_files
from spark_eval.core import limits, redaction
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period

_MAX_VALUES = 100_000
_DATE_PLACEHOLDER = re.compile(r"(?<!\$)\{date(?:([-+]\d{1,4}))?(?::([^{}]+))?\}")


def read_job(source: str) -> dict[str, Any]:
    """Parse a job from a file's path, or from inline YAML or JSON."""
    is_inline = not os.path.exists(source) and re.search(r"^\s*\{|: |\n", source) is not None
    try:
        content = source.encode() if is_inline else _read_content(_resolve_job_path(source))
    except OSError as error:
        raise SparkEvalError(
            f'Cannot read the job file "{source}": {error.strerror or error}. On a cluster, ship it with '
            "--files, or pass its text."
        ) from None
    limits.check_limit(len(content), limits.MAX_JOB_FILE_BYTES, "or more bytes in a job file", "Is it the right file?")
    import yaml

    try:
        job = _convert_node(
            yaml.compose(content, getattr(yaml, "CBaseLoader", yaml.BaseLoader)),
            [_MAX_VALUES, 2 * limits.MAX_JOB_FILE_BYTES],
        )
    except yaml.YAMLError as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        position = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise SparkEvalError(
            f"The job file is not valid YAML in UTF-8{position}: "
            f"{getattr(error, 'problem', None) or getattr(error, 'reason', '')}. "
            "Indent with spaces, and put one plain space after each colon."
        ) from None
    except RecursionError:
        raise SparkEvalError("The job file nests too deeply, or refers to itself.") from None
    if not isinstance(job, dict):
        raise SparkEvalError("The job file must hold keys and values, such as label: defaulted.")
    return job


def _read_content(location: str) -> bytes:
    if parse_scheme(location) is None:
        with open(location, "rb") as file:
            return file.read(limits.MAX_JOB_FILE_BYTES + 1)
    file_system, path = resolve_file_system(location)
    with file_system.open_file(path) as stream:
        return bytes(stream.read(limits.MAX_JOB_FILE_BYTES + 1))


def _resolve_job_path(path: str) -> str:
    """Locate a file of `--files`: in the working directory on a cluster, and at its own path in client mode."""
    if os.path.exists(path) or not is_submitted():
        return path
    for submitted_file in list_submitted_files():
        location, _, alias = submitted_file.partition("#")
        if path in (alias, os.path.basename(location)):
            return location
    return path


def _convert_node(node: Any, budget: list[int]) -> Any:
    """Convert a YAML node to dicts, lists and strings. Scalars stay strings, so `no` and `007` keep their text.

    `budget` holds the remaining number of values and of characters, which limits the expansion of aliases.
    """
    if node is None:
        return None
    texts = (
        [node.value] if node.id == "scalar" else [key.value for key, _ in node.value] if node.id == "mapping" else []
    )
    budget[:] = budget[0] - 1, budget[1] - sum(map(len, texts))
    if min(budget) < 0:
        raise SparkEvalError(
            "There are too many or too long values in a job file once its aliases are expanded. Use fewer."
        )
    if node.id == "scalar":
        return None if not node.style and node.value in ("", "~", "null") else node.value
    if node.id == "sequence":
        return [_convert_node(item, budget) for item in node.value]
    mapping = {}
    for key, value in node.value:
        if key.id != "scalar" or key.value in mapping:
            problem = f'gives "{key.value}" twice' if key.id == "scalar" else "has a key that is not plain text"
            raise SparkEvalError(f"The job file {problem}, at line {key.start_mark.line + 1}.")
        mapping[key.value] = _convert_node(value, budget)
    return mapping


def merge_overrides(job: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `job` with the values of `overrides`, merging nested sections."""
    merged_sections = {
        key: merge_overrides(job[key], value)
        for key, value in overrides.items()
        if isinstance(value, dict) and isinstance(job.get(key), dict)
    }
    return job | overrides | merged_sections


def expand_date_placeholders(value: Any, date: Period | None) -> Any:
    """Expand `{date}`, `{date-30}` and `{date:%Y/%m/%d}` in all nested strings. The offset counts periods."""

    def format_date(match: re.Match[str]) -> str:
        if date is None:
            raise SparkEvalError(f"The job uses {match[0]}, so it needs a date. Give one with --date.")
        period = date.add_periods(int(match[1] or 0))
        return period.start.strftime(match[2]) if match[2] else str(period)

    if isinstance(value, dict):
        return {key: expand_date_placeholders(item, date) for key, item in value.items()}
    if isinstance(value, list):
        return [expand_date_placeholders(item, date) for item in value]
    return _DATE_PLACEHOLDER.sub(format_date, value) if isinstance(value, str) else value


def expand_secrets(options: dict[str, str]) -> dict[str, str]:
    """Expand `${env:NAME}`, and register each value from the environment as a secret to redact."""

    def read_variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise SparkEvalError(f"The job needs the environment variable {match[1]}, which is not set for the driver.")
        redaction.register_secret(os.environ[match[1]])
        return os.environ[match[1]]

    return {key: re.sub(r"\$\{env:(\w+)\}", read_variable, value) for key, value in options.items()}
