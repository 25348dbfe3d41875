"""Local output files: path validation, atomic writes and safe file names."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from spark_eval.core.errors import SparkEvalError


def resolve_local_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~` in `path`, and reject a URL."""
    if "://" in os.fspath(path):
        raise SparkEvalError(
            f'"{os.fspath(path)}" is not a local path. Reports and exports are written on the driver; copy them '
            "from there."
        )
    return Path(path).expanduser()


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write, and then rename it to `path`. A failure leaves any existing file unchanged."""
    target_path = resolve_local_path(path)
    temporary_path = target_path.parent / f".{uuid.uuid4().hex}.part"
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise SparkEvalError(
            f'Cannot write "{target_path}": {error.strerror}. Choose another path, or free space there and in TMPDIR.'
        ) from None


def make_safe_names(names: Iterable[object], max_length: int = 100) -> list[str]:
    """Return `names` made valid as file names, sheet names and keys, and unique regardless of case."""
    names_by_casefold: dict[str, str] = {}
    for name in names:
        sanitized = re.sub(r"[^\w-]+", "_", str(name))
        base_name = sanitized.encode()[:max_length].decode(errors="ignore") or "table"  # file systems count bytes
        unique_name, suffix = base_name, 1
        while unique_name.casefold() in names_by_casefold:
            suffix += 1
            unique_name = f"{base_name[: max_length - len(str(suffix)) - 1]}_{suffix}"
        names_by_casefold[unique_name.casefold()] = unique_name
    return list(names_by_casefold.values())
