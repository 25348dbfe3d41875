"""Opening the store that a path or a `catalog:` location names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from spark_eval.backends.path_resolver import resolve_file_system
from spark_eval.core import redaction
from spark_eval.core.errors import SparkEvalError
from spark_eval.store.directory import DirectoryStore
from spark_eval.store.records import Store, validate_run_name

CATALOG_PREFIX = "catalog:"  # followed by a database's name
Location = str | os.PathLike[str]


def open_store(store: Location, name: str) -> Store:
    """Return the runs of `name` in `store`, which is a path, a URL or `"catalog:DATABASE"`."""
    location, name = os.fspath(store), validate_run_name(name)
    redaction.register_source_secrets(location, {})
    if not location.removeprefix(CATALOG_PREFIX):
        raise SparkEvalError(f'store: expected a path or "catalog:DATABASE", got "{location}".')
    if location.startswith(CATALOG_PREFIX):
        from spark_eval.store.catalog import CatalogStore

        return CatalogStore.open_database(location.removeprefix(CATALOG_PREFIX), name)
    return DirectoryStore(*resolve_file_system(location), name)


@contextmanager
def translate_os_errors(error_context: str) -> Iterator[None]:
    """Convert an `OSError` to a `SparkEvalError` whose message starts with `error_context`."""
    try:
        yield
    except OSError as error:
        raise SparkEvalError(f"{error_context}: {error}") from None
