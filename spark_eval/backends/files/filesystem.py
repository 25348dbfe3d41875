"""The file system interface that inputs and the store use, and its pyarrow implementation."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as pafs

# Maps each Hadoop URL scheme to pyarrow's.
ARROW_SCHEMES = {
    "s3": "s3",
    "s3a": "s3",
    "s3n": "s3",
    "gs": "gs",
    "gcs": "gs",
    "hdfs": "hdfs",
    "abfs": "abfs",
    "abfss": "abfss",
}


@dataclass(frozen=True)
class FileInfo:
    """The status of a file or directory. `size` is in bytes, and `modified_millis` is since the Unix epoch."""

    path: str
    size: int = 0
    modified_millis: int = 0
    is_directory: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class FileSystem(Protocol):
    """The operations on a local or remote file system. Every failure raises an `OSError`."""

    def get_file_info(self, path: str) -> FileInfo | None:
        """Return the status of `path`, or None if it does not exist."""

    def list_directory(self, directory: str) -> list[FileInfo]:
        """Return the direct children of `directory`, or an empty list if it does not exist."""

    def open_file(self, path: str) -> pa.NativeFile:
        """Open `path` for random-access reading."""

    def create_file(self, path: str) -> Any:
        """Return a context manager that yields an output stream. The file appears atomically on a successful exit."""

    def move_file(self, path: str, target: str) -> None:
        """Move the file `path` to `target`, creating the parent directories."""

    def delete_path(self, path: str) -> None:
        """Delete a file, or a directory recursively. Do nothing if `path` does not exist."""

    def to_url(self, path: str) -> str:
        """Return the URL of `path`, without credentials."""


def _convert_file_info(info: pafs.FileInfo) -> FileInfo:
    return FileInfo(info.path, info.size or 0, (info.mtime_ns or 0) // 10**6, info.type == pafs.FileType.Directory)


@dataclass(frozen=True)
class ArrowFileSystem:
    """A `FileSystem` backed by pyarrow. It is picklable, so Spark tasks can use it."""

    arrow_file_system: pafs.FileSystem
    url_prefix: str = "file://"  # the scheme and authority of its URLs
    container: str = ""  # the bucket or container, if the authority names it; pyarrow's paths start with it

    @property
    def is_local(self) -> bool:
        return isinstance(self.arrow_file_system, pafs.LocalFileSystem)

    @property
    def _has_directories(self) -> bool:
        return self.arrow_file_system.type_name not in ("s3", "gcs")

    def get_file_info(self, path: str) -> FileInfo | None:
        arrow_info = self.arrow_file_system.get_file_info(path)
        return None if arrow_info.type == pafs.FileType.NotFound else _convert_file_info(arrow_info)

    def list_directory(self, directory: str) -> list[FileInfo]:
        arrow_infos = self.arrow_file_system.get_file_info(pafs.FileSelector(directory or "/", allow_not_found=True))
        return [_convert_file_info(info) for info in arrow_infos if info.type != pafs.FileType.NotFound]

    def open_file(self, path: str) -> pa.NativeFile:
        return self.arrow_file_system.open_input_file(path)

    @contextmanager
    def create_file(self, path: str) -> Iterator[pa.NativeFile]:
        directory = path.rpartition("/")[0]
        temporary_path = f"{directory}/.{uuid.uuid4().hex}.part"
        if not self._has_directories:  # uploads are atomic, but closing the stream would publish a failed write
            yield (buffer := pa.BufferOutputStream())
            with self.arrow_file_system.open_output_stream(path, compression=None) as stream:
                stream.write(buffer.getvalue())
            return
        self.arrow_file_system.create_dir(directory)
        try:
            with self.arrow_file_system.open_output_stream(temporary_path, compression=None) as stream:
                yield stream
            self._rename_file(temporary_path, path)
        except BaseException:
            self.delete_path(temporary_path)
            raise

    def move_file(self, path: str, target: str) -> None:
        if self._has_directories:
            self.arrow_file_system.create_dir(target.rpartition("/")[0])
        self._rename_file(path, target)

    def _rename_file(self, path: str, target: str) -> None:
        try:
            self.arrow_file_system.move(path, target)
        except pa.ArrowNotImplementedError:  # an Azure account with a flat namespace cannot rename a blob
            self.arrow_file_system.copy_file(path, target)
            self.arrow_file_system.delete_file(path)

    def delete_path(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if (file_info := self.get_file_info(path)) is None:
                return
            if file_info.is_directory:
                self.arrow_file_system.delete_dir(path)
            else:
                self.arrow_file_system.delete_file(path)

    def to_url(self, path: str) -> str:
        return f"{self.url_prefix}/{path.removeprefix(self.container).lstrip('/')}"


LOCAL_FILE_SYSTEM = ArrowFileSystem(pafs.LocalFileSystem())


def parse_scheme(location: str) -> str | None:
    """Return the URL scheme of `location` in lower case, or None for a path. A drive letter is not a scheme."""
    match = re.match(r"([A-Za-z][\w+.-]+):/", location)
    return match[1].lower() if match else None


def resolve_local_path(location: str) -> str | None:
    """Return `location` as an absolute local path, or None if its scheme names another file system."""
    scheme = parse_scheme(location)
    if scheme == "file":
        path = re.sub(r"^file:(//[^/]*)?", "", location, flags=re.IGNORECASE)
        return os.path.normpath(path if os.path.exists(path) else unquote(path))
    return None if scheme else os.path.abspath(os.path.expanduser(location))


def resolve_arrow_file_system(location: str) -> tuple[ArrowFileSystem, str] | None:
    """Return pyarrow's file system for `location` and the path in it, or None if pyarrow has no driver for it.

    A remote file system has this process's credentials and endpoint, which need not be Spark's.
    """
    if (path := resolve_local_path(location)) is not None:
        return LOCAL_FILE_SYSTEM, path
    scheme = str(parse_scheme(location))
    if scheme not in ARROW_SCHEMES:
        return None
    authority, _, path = location.partition("://")[2].partition("/")
    try:
        arrow_file_system, placeholder_path = pafs.FileSystem.from_uri(f"{ARROW_SCHEMES[scheme]}://{authority}/x")
    except (OSError, pa.ArrowException):
        return None
    root = placeholder_path.removesuffix("x")
    file_system = ArrowFileSystem(
        arrow_file_system, f"{scheme}://{_remove_credentials(scheme, authority)}", root.rstrip("/")
    )
    return file_system, (root + path).rstrip("/")


def _remove_credentials(scheme: str, authority: str) -> str:
    """Return `authority` without its user information, except for Azure's container or account name."""
    user_information, _, host = authority.rpartition("@")
    name = user_information.partition(":")[0]
    return f"{name}@{host}" if name and scheme.startswith("abfs") else host
