"""Listing of the data files of a path or glob. A data file is skipped only if a reader option selects the files."""

import datetime
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM, FileInfo, FileSystem, resolve_local_path
from spark_eval.backends.files.formats import infer_file_format
from spark_eval.backends.files.globs import GLOB_CHARACTER, expand_braces, is_glob_match
from spark_eval.backends.files.options import FILE_SELECTION_OPTIONS, normalize_options
from spark_eval.backends.files.partitions import get_directory_names, parse_partitions
from spark_eval.core.errors import NoDataError, SparkEvalError, emit_warning, format_suggestion
from spark_eval.core.periods import get_time_zone, parse_instant

# Maps the marker directory of a table whose metadata decides which files are live to the table's Spark format.
TABLE_FORMAT_MARKERS = {"_delta_log": "delta", ".hoodie": "hudi", "metadata": "iceberg", "_spark_metadata": "parquet"}


@dataclass(frozen=True)
class FileListing:
    """The data files of an input.

    Attributes:
        root: the directory at which partition discovery starts.
        partitions: the Hive partition values, with one row per file.
        table_format: set for a table in `TABLE_FORMAT_MARKERS`. `files` is then empty: only Spark can list them.
    """

    file_system: FileSystem
    root: str
    files: list[FileInfo]
    partitions: pa.Table
    table_format: str | None = None


def list_files(
    file_system: FileSystem,
    path: str,
    display_name: str,
    options: Mapping[str, str],
    session_time_zone: Callable[[], str | None] = lambda: None,
) -> FileListing:
    """List the data files of `path`, a file, directory or glob. Error messages refer to it as `display_name`.

    `session_time_zone` gives the default of the option `timeZone`. Without either, the machine's zone applies.
    """
    options = normalize_options(options)
    get_time_zone(options.get("timeZone", "UTC"))  # raises for an unknown name
    path_info, root = file_system.get_file_info(path), path
    matches = [path_info] if path_info else []
    if path_info is None and (glob_character := GLOB_CHARACTER.search(path)):
        root = path[: glob_character.start()].rpartition("/")[0]
        entries = (entry for pattern in expand_braces(path) for entry in _expand_glob(file_system, root, pattern))
        matches = list({entry.path: entry for entry in entries}.values())
    if not matches:
        raise NoDataError(f'There is no file or directory "{display_name}". {_format_path_hint(file_system, path)}')
    if path_info and path_info.is_directory and (table_format := _detect_table_format(file_system, path)):
        return FileListing(file_system, path, [], pa.table({}), table_format)
    root = root.rpartition("/")[0] if path_info and not path_info.is_directory else root
    for directory in _list_with_ancestors({root} | {entry.path.rpartition("/")[0] for entry in matches}):
        _reject_table_subset(file_system, directory, display_name)
    root = _apply_base_path(root, options.get("basePath"))
    is_recursive = options.get("recursiveFileLookup") == "true"
    is_selected = _make_file_filter(options, session_time_zone)
    entries = (
        entry
        for match in matches
        for entry in _iter_table_entries(file_system, root, match, is_recursive, display_name)
    )
    leaf_entries = sorted({entry.path: entry for entry in entries}.values(), key=lambda entry: entry.path)
    files = [entry for entry in leaf_entries if not entry.is_directory and is_selected(entry)]
    if not files:
        raise NoDataError(
            f'"{display_name}" is empty: it contains no data file. Check the path and the job that writes it. Files in '
            'subdirectories that are not partitions need a glob, such as "directory/*", or '
            "--option recursiveFileLookup=true."
        )
    if "recursiveFileLookup" not in options:
        skipped_directories = [entry for entry in leaf_entries if entry.is_directory]
        _report_skipped_file(file_system, skipped_directories, files, is_selected, display_name, options)
    paths = [] if is_recursive else [file.path for file in files]
    return FileListing(file_system, root, files, parse_partitions(root, paths, options.get("timeZone")))


def _apply_base_path(root: str, base_path: str | None) -> str:
    """Return the directory, at or above `root`, where partition discovery starts."""
    if base_path is None:
        return root
    ancestors = _list_with_ancestors([root])
    if (absolute_path := resolve_local_path(base_path)) in ancestors:
        return str(absolute_path)
    # A URL or a path on Spark's default file system has a different prefix than `root`, so match the last component.
    base_name = base_path.rstrip("/").rpartition("/")[2]
    named_ancestors = [path for path in ancestors if path.rpartition("/")[2] == base_name]
    if not named_ancestors:
        raise SparkEvalError(f'options: basePath="{base_path}" is not a parent directory of the input. Correct it.')
    return named_ancestors[-1]


def _expand_glob(file_system: FileSystem, root: str, pattern: str) -> list[FileInfo]:
    """Return the entries below `root` that match `pattern`, which has no braces. Wildcards skip hidden entries."""
    entries = [FileInfo(root, is_directory=True)]
    for component in pattern[len(root) :].strip("/").split("/"):
        children = (
            child for entry in entries if entry.is_directory for child in file_system.list_directory(entry.path)
        )
        entries = [
            child
            for child in children
            if child.name == component or (is_glob_match(child.name, component) and not _is_hidden(child))
        ]
    return entries


def _is_hidden(entry: FileInfo) -> bool:
    """Return whether Spark would skip `entry`, or it is the lock file of an open Excel workbook."""
    name = entry.name
    return (
        name.startswith((".", "~$"))
        or (name[0] == "_" and "=" not in name)
        or name.endswith(("._COPYING_", "_$folder$"))
    )


def _iter_table_entries(
    file_system: FileSystem, root: str, entry: FileInfo, is_recursive: bool, display_name: str
) -> Iterator[FileInfo]:
    """Yield the files at or below `entry`, and the skipped subdirectories: those outside any partition."""
    if not entry.is_directory:
        yield entry
        return
    children = file_system.list_directory(entry.path)
    if any(child.name in TABLE_FORMAT_MARKERS for child in children):
        _reject_table_subset(file_system, entry.path, display_name)
    should_enter_all = is_recursive or any("=" in name for name in get_directory_names(root, f"{entry.path}/"))
    for child in children:
        if _is_hidden(child):
            continue
        if child.is_directory and (should_enter_all or "=" in child.name):
            yield from _iter_table_entries(file_system, root, child, is_recursive, display_name)
        else:
            yield child


def _iter_files(file_system: FileSystem, entries: Iterable[FileInfo]) -> Iterator[FileInfo]:
    """Yield the non-hidden files at or below `entries`, skipping unreadable directories."""
    for entry in entries:
        if _is_hidden(entry):
            continue
        if entry.is_directory:
            with suppress(PermissionError):
                yield from _iter_files(file_system, file_system.list_directory(entry.path))
        else:
            yield entry


def _report_skipped_file(
    file_system: FileSystem,
    skipped_directories: Sequence[FileInfo],
    files: Sequence[FileInfo],
    is_selected: Callable[[FileInfo], bool],
    display_name: str,
    options: Mapping[str, str],
) -> None:
    """Raise if a skipped directory holds a file of the table's format. If options select the files, only warn."""
    if not skipped_directories:
        return
    file_formats = {infer_file_format(file.name) for file in files}
    candidates = _iter_files(file_system, skipped_directories)
    skipped_file = next(
        (file for file in candidates if infer_file_format(file.name) in file_formats and is_selected(file)), None
    )
    if skipped_file is None:
        return
    skipped_path = file_system.to_url(skipped_file.path).removeprefix("file://")
    message = (
        f'"{display_name}" has data files in a subdirectory that is not a partition, such as '
        f'"{skipped_path}". Pass --option recursiveFileLookup=true to read them, '
        'or recursiveFileLookup=false to skip them (options={"recursiveFileLookup": True} in Python).'
    )
    if not any(name in options for name in FILE_SELECTION_OPTIONS):
        raise SparkEvalError(message)
    emit_warning(message)


def _make_file_filter(
    options: Mapping[str, str], session_time_zone: Callable[[], str | None]
) -> Callable[[FileInfo], bool]:
    """Return the predicate of `pathGlobFilter`, `modifiedAfter` and `modifiedBefore`."""
    patterns = expand_braces(options["pathGlobFilter"]) if "pathGlobFilter" in options else None

    def parse_limit(option_name: str, default: float) -> float:
        if option_name not in options:
            return default
        time_zone = options.get("timeZone") or session_time_zone()
        return _parse_modification_time(option_name, options[option_name], time_zone)

    min_millis = parse_limit("modifiedAfter", -math.inf)
    max_millis = parse_limit("modifiedBefore", math.inf)

    def is_selected(file: FileInfo) -> bool:
        is_name_selected = patterns is None or any(is_glob_match(file.name, pattern) for pattern in patterns)
        return is_name_selected and min_millis < file.modified_millis < max_millis

    return is_selected


def _parse_modification_time(option_name: str, text: str, time_zone: str | None) -> float:
    """Return `text`, the value of the option `option_name`, in milliseconds since the Unix epoch."""
    try:
        # Without `time_zone`, a naive time is in the machine's zone, which is also the default of a Spark session.
        instant = parse_instant(text, time_zone) if time_zone else datetime.datetime.fromisoformat(text)
    except ValueError:
        raise SparkEvalError(
            f'options: expected {option_name} as a time such as 2027-01-31T09:30:00, got "{text}".'
        ) from None
    return instant.timestamp() * 1000


def _list_with_ancestors(directories: Iterable[str]) -> list[str]:
    """Return `directories` and all their ancestors except the file system's root, sorted."""
    paths = set()
    for directory in directories:
        components = directory.split("/")
        paths |= {"/".join(components[: index + 1]) for index in range(len(components))}
    return sorted(paths - {""})


def _detect_table_format(file_system: FileSystem, directory: str) -> str | None:
    """Return the format from `TABLE_FORMAT_MARKERS` of the table whose root is `directory`, or None."""
    for marker, table_format in TABLE_FORMAT_MARKERS.items():
        marker_path = f"{directory}/{marker}"
        try:
            if not file_system.get_file_info(marker_path):
                continue
            # "metadata" is a common directory name, so Iceberg also requires a metadata file.
            if table_format != "iceberg" or any(
                ".metadata.json" in child.name for child in file_system.list_directory(marker_path)
            ):
                return table_format
        except OSError:  # an ancestor of the input need not be readable
            continue
    return None


def _reject_table_subset(file_system: FileSystem, directory: str, display_name: str) -> None:
    """Raise if `directory` is the root of a table in `TABLE_FORMAT_MARKERS`, whose files must not be read directly."""
    if (table_format := _detect_table_format(file_system, directory)) is None:
        return
    table_description = "stream's output" if table_format == "parquet" else f"{table_format.capitalize()} table"
    table_path = file_system.to_url(directory).removeprefix("file://")
    raise SparkEvalError(
        f'"{display_name}" is part of the {table_description} "{table_path}", whose files may contain deleted or '
        "uncommitted rows. Pass the table's root directory, and select rows with --where."
    )


def _format_path_hint(file_system: FileSystem, path: str) -> str:
    """Suggest a similar name for a local `path` that does not exist."""
    directory, name = os.path.split(path)
    if file_system == LOCAL_FILE_SYSTEM and os.path.isdir(directory):
        return format_suggestion(name, os.listdir(directory))
    return "Check the path."
