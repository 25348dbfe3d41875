"""Partition discovery: the columns that Hive-style directory names, such as `day=2027-01-04`, define."""

from collections.abc import Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import column_types
from spark_eval.core.column_lookup import casefold_name
from spark_eval.core.key_normalization import normalize_text_keys

_NULL_VALUES = ("__HIVE_DEFAULT_PARTITION__", "")


def get_directory_names(root: str, path: str) -> list[str]:
    """Return the names of the directories between `root` and the file `path`."""
    return [name for name in path[len(root) :].split("/")[:-1] if name]


def parse_partitions(root: str, paths: Sequence[str], time_zone: str | None = None) -> pa.Table:
    """Return the partition values below `root`, with one row per path.

    Timestamps without an offset are instants in `time_zone`, if it is given.
    """
    texts_by_name = _read_partition_texts(root, paths)
    return pa.table({name: _apply_time_zone(_parse_values(texts), time_zone) for name, texts in texts_by_name.items()})


def _read_partition_texts(root: str, paths: Sequence[str]) -> dict[str, list[str | None]]:
    """Return each partition column's decoded values. Names are case-insensitive, and keep the case first seen."""
    texts_by_name: dict[str, list[str | None]] = {}
    names_by_folded: dict[str, str] = {}
    for index, path in enumerate(paths):
        for directory_name in get_directory_names(root, path):
            raw_name, separator, raw_value = directory_name.partition("=")
            if not separator:
                continue
            name = _decode_percent(raw_name)
            name = names_by_folded.setdefault(casefold_name(name), name)
            if name not in texts_by_name:
                texts_by_name[name] = [None] * len(paths)
            texts_by_name[name][index] = None if raw_value in _NULL_VALUES else _decode_percent(raw_value)
    return texts_by_name


def has_uniform_layout(root: str, paths: Sequence[str]) -> bool:
    """Return whether all files are directly in partition directories of the same columns, as Spark requires."""
    directories = {path.rpartition("/")[0] for path in paths}
    layouts = {
        tuple(name.partition("=")[:2] for name in get_directory_names(root, f"{directory}/"))
        for directory in directories
    }
    return len(layouts) == 1 and all(separator for _, separator in layouts.pop())


def is_discoverable_by_spark(root: str, paths: Sequence[str], partitions: pa.Table) -> bool:
    """Return whether Spark's partition discovery, given the types of `partitions`, finds its values for these paths.

    Spark requires a uniform layout, and each value in its canonical form. It decodes each `%XX` as one character, so
    it misreads the percent-encoded UTF-8 that pandas and pyarrow write.
    """
    if not has_uniform_layout(root, paths) or any(unquote(path) != unquote(path, "latin-1") for path in paths):
        return False
    texts_by_name = _read_partition_texts(root, paths)
    return all(
        _is_canonical(text, value)
        for name, texts in texts_by_name.items()
        for text, value in set(zip(texts, partitions[name].to_pylist(), strict=True))
    )


def _is_canonical(text: str | None, value: object) -> bool:
    if text is None or value is None:
        return text is value
    return text.lower() == str(value).lower() if isinstance(value, bool) else text == str(value)


def _decode_percent(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # replacement characters would merge distinct values
        return unquote(text, "latin-1")


def _parse_values(texts: list[str | None]) -> pa.Array:
    """Parse `texts` by the rules for keys, under which 007 stays a string, and 1.10 stays distinct from 1.1."""
    categories = column_types.infer_categories([text for text in set(texts) if text is not None])
    return normalize_text_keys(pa.array(texts, pa.string()), categories, column_types.get_key_type(categories))


def _apply_time_zone(values: pa.Array, time_zone: str | None) -> pa.Array:
    if time_zone is None or not pa.types.is_timestamp(values.type) or values.type.tz:
        return values
    instants = pc.assume_timezone(values, time_zone, ambiguous="earliest", nonexistent="latest")
    return instants.cast(pa.timestamp("us", "UTC"))
