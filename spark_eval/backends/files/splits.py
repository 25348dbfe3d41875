"""The interface of the format readers: `FileSplit` is their input, and `FileMetadata` their description of a file."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from spark_eval.backends.files.filesystem import FileInfo, FileSystem
from spark_eval.backends.inputs import ColumnProjection
from spark_eval.core.errors import SparkEvalError

_CODECS = {"gz": "gzip", "deflate": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "zip": "zip"}


class CorruptFileError(SparkEvalError):
    """A file fails its checksum. Callers must not fall back to another reader, which would not verify it."""


@dataclass(frozen=True)
class FileSplit:
    """The rows of `file` that belong to the byte range [`start`, `end`), with the reader's options."""

    file_system: FileSystem
    file: FileInfo
    start: int
    end: int
    options: Mapping[str, str]
    projection: ColumnProjection

    @property
    def display_path(self) -> str:
        return self.file_system.to_url(self.file.path).removeprefix("file://")

    @property
    def is_full_file(self) -> bool:
        return self.end - self.start == self.file.size

    @property
    def codec(self) -> str | None:
        """The compression codec that the file's suffix indicates, or None."""
        suffix = self.file.name.lower().rpartition(".")[2]
        if suffix == "snappy":
            raise SparkEvalError(
                f"{self.display_path} uses Hadoop's Snappy framing, which pyarrow cannot decompress. Read it with "
                "spark.read and pass the DataFrame."
            )
        return _CODECS.get(suffix)

    def open_stream(self) -> pa.NativeFile:
        """Open the entire file as a decompressed stream, regardless of `start` and `end`."""
        if self.codec == "zip":
            return self._open_zip_member()
        return pa.input_stream(self.file_system.open_file(self.file.path), compression=self.codec)

    def _open_zip_member(self) -> pa.NativeFile:
        archive = zipfile.ZipFile(self.file_system.open_file(self.file.path))
        # macOS adds hidden files with each member's attributes.
        members = [info for info in archive.infolist() if not info.is_dir() and "/." not in f"/{info.filename}"]
        if len(members) != 1:
            names = ", ".join(f'"{info.filename}"' for info in members[:5])
            raise SparkEvalError(
                f"{self.display_path}: expected 1 file in the archive, got {len(members)} ({names}). Extract it, and "
                "pass the directory or one file."
            )
        try:
            return pa.PythonFile(archive.open(members[0]), "r")
        except RuntimeError as error:  # a password, or an unsupported compression method
            raise SparkEvalError(f"{self.display_path} cannot be extracted ({error}). Extract it first.") from None


@dataclass(frozen=True)
class FileMetadata:
    """The schema and the size of one file."""

    schema: pa.Schema
    row_count: float  # an estimate for CSV
    max_split_count: int = 1  # the number of tasks that can usefully read the file in parallel
    is_spark_compatible: bool = True  # whether Spark's reader supports all of its column types


class FormatReader(Protocol):
    """The reader of one file format: a module or an object, registered in `file_table.READERS`."""

    def read_metadata(self, split: FileSplit, /) -> FileMetadata | None:
        """Return the metadata of the split's file, or None if the file is empty."""

    def can_split(self, split: FileSplit, /) -> bool:
        """Return whether byte ranges of the split's file can be read independently."""

    def read_split(self, split: FileSplit, column_names: Sequence[str], sample_rate: float, /) -> Iterator[pa.Table]:
        """Yield about the fraction `sample_rate` of the rows, with at least the `column_names` that the file has."""
