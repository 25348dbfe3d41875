"""The manifest of an export's files, by which the next export to that directory removes only the stale ones."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spark_eval.core.errors import SparkEvalError
from spark_eval.report.output import write_atomically

MANIFEST_NAME = ".spark-eval-export.json"


@contextmanager
def replace_exported_files(directory: Path) -> Iterator[list[Path]]:
    """Yield a list to which the caller appends each file that it writes. On exit, delete the stale files.

    A file is stale if the earlier export wrote it, this one did not, and its checksum has not changed since.
    """
    checksums = _read_manifest(directory / MANIFEST_NAME)
    written_paths: list[Path] = []
    try:
        yield written_paths
        for path in set(directory.glob("*.csv")) - set(written_paths):
            if path.name in checksums and checksums.pop(path.name) == _compute_checksum(path):
                path.unlink()
    except OSError as error:
        raise SparkEvalError(f'Cannot remove the stale file "{error.filename}": {error.strerror}. Delete it.') from None
    finally:
        checksums |= {path.name: _compute_checksum(path) for path in written_paths}
        if written_paths:
            with write_atomically(directory / MANIFEST_NAME) as manifest_path:
                manifest_path.write_text(json.dumps(checksums), encoding="utf-8")


def _read_manifest(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (OSError, ValueError, TypeError) as error:
        raise SparkEvalError(f'Cannot read "{path}": {error}. Delete it and the earlier export\'s CSV files.') from None


def _compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
