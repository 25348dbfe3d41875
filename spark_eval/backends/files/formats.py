"""Classification of an input by its name: a file format, or a catalog table."""

import os
import re

_SUFFIXES = {
    "parquet": ("parquet", "pq", "parq"),
    "orc": ("orc",),
    "csv": ("csv", "tsv", "tab", "txt", "psv"),
    "json": ("json", "jsonl", "ndjson"),
    "excel": ("xlsx", "xlsm", "xls", "ods"),
    "arrow": ("feather", "ftr", "arrow", "arrows", "ipc"),
    "stata": ("dta",),
    "sas": ("sas7bdat",),
}
FILE_FORMATS = tuple(_SUFFIXES)


def infer_file_format(path: str) -> str | None:
    """Return the format that the suffix of `path` indicates, ignoring a compression suffix, or None."""
    suffix = re.sub(r"\.(gz|bz2|zst|lz4|snappy|deflate|zip)$", "", path.rstrip("/").lower()).rpartition(".")[2]
    return next((name for name, suffixes in _SUFFIXES.items() if suffix in suffixes), None)


def is_table_name(source: str) -> bool:
    """Return whether `source` is a catalog identifier of up to three parts, and not a file name."""
    is_file_name = os.path.exists(source) or ("." in source and infer_file_format(source) is not None)
    return not is_file_name and re.fullmatch(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}", source) is not None
