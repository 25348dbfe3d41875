"""`FileSystem` implementations that use Spark's Hadoop connectors: in the driver's JVM, or on a Connect server."""

import io
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from spark_eval.backends.files.filesystem import FileInfo, parse_scheme
from spark_eval.backends.spark import compat
from spark_eval.backends.spark.errors import ACCESS_DENIED_PATTERN
from spark_eval.core.errors import SparkEvalError

_FILE_STATUS_PATTERN = re.compile(
    r"\{path=(.*?); isDirectory=(true|false)(?:; length=(\d+))?.*?; modification_time=(\d+)", re.DOTALL
)
_NO_CONNECTOR_PATTERN = re.compile("UnsupportedFileSystem|No FileSystem|ClassNotFound|NoClassDef")
# Closing a stream on these stores replaces the object atomically, whereas a rename is a copy and a delete.
_OBJECT_STORE_SCHEMES = ("s3", "s3a", "s3n", "gs")
_WRITE_BLOCK_BYTES = 16 << 20


def select_hadoop_options(options: Mapping[str, str]) -> dict[str, str]:
    """Return the reader options that Spark passes on to Hadoop and Parquet, such as `fs.s3a.endpoint`."""
    return {key: value for key, value in options.items() if "." in key}


def create_hadoop_conf(spark: SparkSession, options: Mapping[str, str]) -> Any:
    """Return the Hadoop configuration that a classic session's readers have with these reader options."""
    hadoop_conf = compat.copy_hadoop_conf(spark)
    for key, value in select_hadoop_options(options).items():
        hadoop_conf.set(key, value)
    return hadoop_conf


def _to_file_info(status: Any) -> FileInfo:
    return FileInfo(status.getPath().toString(), status.getLen(), status.getModificationTime(), status.isDirectory())


def parse_file_statuses(status_text: str) -> list[FileInfo]:
    """Parse the `toString` text of Hadoop `FileStatus` objects, skipping any in an unknown format.

    Reading their attributes takes several Py4J calls per file, which is far slower than the listing itself.
    """
    return [
        FileInfo(path, int(size or 0), int(modified), is_directory == "true")
        for path, is_directory, size, modified in _FILE_STATUS_PATTERN.findall(status_text)
        if path != "null"
    ]


def escape_glob(path: str) -> str:
    """Escape the glob characters in `path`, since Spark's readers treat every path as a glob."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


@contextmanager
def _translate_jvm_errors() -> Iterator[None]:
    """Re-raise a Java exception as the matching `OSError`, as the `FileSystem` protocol requires."""
    try:
        yield
    except (OSError, SparkEvalError):
        raise
    except Exception as error:
        message = str(error)
        if denial := re.search(ACCESS_DENIED_PATTERN, message):
            raise PermissionError(denial[0]) from None
        java_error = re.search(r"[\w.]+(?:Exception|Error): [^\n]*", message)
        error_class = FileNotFoundError if "FileNotFound" in message else OSError
        raise error_class(java_error[0] if java_error else message[:200]) from None


class _HadoopFile(io.RawIOBase):
    """A read-only file object over a Hadoop `FSDataInputStream`."""

    def __init__(self, stream: Any, size: int, io_utils: Any) -> None:
        self.stream, self.size, self.io_utils, self.position = stream, size, io_utils, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        byte_count = max(min(len(buffer), self.size - self.position), 0)
        if byte_count:
            with _translate_jvm_errors():
                self.stream.seek(self.position)
                buffer[:byte_count] = self.io_utils.toByteArray(self.stream, byte_count)
        self.position += byte_count
        return byte_count

    def close(self) -> None:
        if not self.closed:
            self.stream.close()
        super().close()


@dataclass(frozen=True)
class HadoopFileSystem:
    """A Hadoop file system in the driver's JVM. Paths are qualified URLs."""

    jvm: Any
    jvm_file_system: Any
    hadoop_conf: Any = field(compare=False)

    @classmethod
    def resolve_location(
        cls, spark: SparkSession, hadoop_conf: Any, location: str
    ) -> "tuple[HadoopFileSystem, str] | None":
        """Return the file system of `location` and its qualified URL, or None if Hadoop has no connector for it."""
        jvm = compat.get_jvm(spark)
        try:
            path = getattr(jvm, "org.apache.hadoop.fs.Path")(location)
            jvm_file_system = path.getFileSystem(hadoop_conf)
            return cls(jvm, jvm_file_system, hadoop_conf), jvm_file_system.makeQualified(path).toString()
        except Exception as error:
            if _NO_CONNECTOR_PATTERN.search(str(error)):
                return None
            with _translate_jvm_errors():
                raise

    def has_match(self, pattern: str) -> bool:
        """Return whether `pattern` exists as a path, or matches one as a glob."""
        if self.get_file_info(pattern) is not None:
            return True
        with _translate_jvm_errors():
            return bool(self.jvm_file_system.globStatus(self._to_hadoop_path(pattern)))

    def _to_hadoop_path(self, path: str) -> Any:
        return getattr(self.jvm, "org.apache.hadoop.fs.Path")(path)

    def get_file_info(self, path: str) -> FileInfo | None:
        try:
            with _translate_jvm_errors():
                return replace(_to_file_info(self.jvm_file_system.getFileStatus(self._to_hadoop_path(path))), path=path)
        except FileNotFoundError:
            return None

    def list_directory(self, directory: str) -> list[FileInfo]:
        try:
            with _translate_jvm_errors():
                statuses = self.jvm_file_system.listStatus(self._to_hadoop_path(directory))
                file_infos = parse_file_statuses(self.jvm.org.apache.commons.lang3.ArrayUtils.toString(statuses))
                if len(file_infos) != len(statuses):
                    file_infos = [_to_file_info(status) for status in statuses]
        except FileNotFoundError:
            return []
        return [replace(file_info, path=f"{directory}/{file_info.name}") for file_info in file_infos]

    def open_file(self, path: str) -> pa.NativeFile:
        with _translate_jvm_errors():
            hadoop_path = self._to_hadoop_path(path)
            size = self.jvm_file_system.getFileStatus(hadoop_path).getLen()
            stream = self.jvm_file_system.open(hadoop_path)
            return pa.PythonFile(_HadoopFile(stream, size, self.jvm.org.apache.commons.io.IOUtils), "r")

    @contextmanager
    def create_file(self, path: str) -> Iterator[pa.NativeFile]:
        yield (buffer := pa.BufferOutputStream())
        with _translate_jvm_errors():
            if parse_scheme(path) in _OBJECT_STORE_SCHEMES:
                self._write_bytes(path, buffer.getvalue())
                return
            temporary_path = f"{path.rpartition('/')[0]}/.{uuid.uuid4().hex}.part"
            self._write_bytes(temporary_path, buffer.getvalue())
            self._replace_file(temporary_path, path)

    def _write_bytes(self, path: str, content: pa.Buffer) -> None:
        stream = self.jvm_file_system.create(self._to_hadoop_path(path), True)
        for offset in range(0, len(content), _WRITE_BLOCK_BYTES):
            stream.write(content[offset : offset + _WRITE_BLOCK_BYTES].to_pybytes())
        stream.close()  # only after a complete write, since closing publishes an object

    def _replace_file(self, source: str, target: str) -> None:
        """Rename `source` to `target`. An existing `target` is replaced atomically on POSIX file systems and HDFS."""
        directory, _, name = target.rpartition("/")
        if self.get_file_info(target) is not None:
            # A checksum file is renamed after its data file, and the old one would reject the new data until then.
            self.delete_path(f"{directory}/.{name}.crc")
        try:
            with _translate_jvm_errors():
                if self.jvm_file_system.rename(self._to_hadoop_path(source), self._to_hadoop_path(target)):
                    return
        except OSError as error:
            if "FileAlreadyExists" not in str(error):
                raise
        self._rename_with_overwrite(source, target)

    def _rename_with_overwrite(self, source: str, target: str) -> None:
        """Rename atomically with `FileContext`. If the connector does not implement it, delete `target` and rename."""
        if not self.hadoop_conf.get(f"fs.AbstractFileSystem.{parse_scheme(target)}.impl"):
            self.delete_path(target)
            self.move_file(source, target)
            return
        package = self.jvm.org.apache.hadoop.fs
        rename_options = self.jvm.java.lang.reflect.Array.newInstance(
            package.Options.Rename.OVERWRITE.getDeclaringClass(), 1
        )
        rename_options[0] = package.Options.Rename.OVERWRITE
        file_context = package.FileContext.getFileContext(self.jvm_file_system.getUri(), self.hadoop_conf)
        file_context.rename(self._to_hadoop_path(source), self._to_hadoop_path(target), rename_options)

    def move_file(self, path: str, target: str) -> None:
        with _translate_jvm_errors():
            self.jvm_file_system.mkdirs(self._to_hadoop_path(target).getParent())
            if not self.jvm_file_system.rename(self._to_hadoop_path(path), self._to_hadoop_path(target)):
                raise (OSError if self.get_file_info(path) else FileNotFoundError)(f"cannot move {path} to {target}")

    def delete_path(self, path: str) -> None:
        with _translate_jvm_errors():
            self.jvm_file_system.delete(self._to_hadoop_path(path), True)

    def to_url(self, path: str) -> str:
        return path


@dataclass(frozen=True)
class ConnectFileSystem:
    """The read-only file system of a Spark Connect server, via its `binaryFile` source. Paths are unqualified."""

    spark: SparkSession
    hadoop_options: Mapping[str, str] = field(default_factory=dict, repr=False)

    def _load_binary_files(self, pattern: str) -> Any:
        reader = self.spark.read.format("binaryFile").options(**self.hadoop_options)
        return reader.option("recursiveFileLookup", "true").load(pattern)

    def has_connector(self, location: str) -> bool:
        """Return whether the server has a file system for the scheme of `location`. This lists no directory."""
        try:
            self._load_binary_files(f"{escape_glob(location)}/{uuid.uuid4().hex}").inputFiles()
        except PySparkException as error:
            return not _NO_CONNECTOR_PATTERN.search(str(error))
        return True

    def has_match(self, pattern: str) -> bool:
        """Return whether `pattern` exists as a path, or matches one as a glob."""
        return bool(self._list_files(pattern))

    def _list_files(self, pattern: str) -> list[Any]:
        """Return the URL, size and modification time of each file at or under the paths that match `pattern`."""
        with _translate_jvm_errors():
            try:
                files = self._load_binary_files(pattern)
                return files.selectExpr("path", "length", "unix_millis(modificationTime)").collect()
            except AnalysisException as error:
                if "PATH_NOT_FOUND" in str(error):
                    return []
                raise

    def _list_descendants(self, path: str) -> list[tuple[list[str], int, int]]:
        """Return, for each file at or under `path`, its relative path's components, its size and modification time."""
        is_hidden = path.rpartition("/")[2].startswith(("_", "."))
        files = self._list_files(escape_glob(path) + "/*" * is_hidden)
        prefix = "/" + re.sub(r"^\w+:(//[^/]*)?", "", path).strip("/") + "/"
        return [
            ((unquote(url) + "/").partition(prefix)[2].split("/")[:-1], size, modified) for url, size, modified in files
        ]

    def get_file_info(self, path: str) -> FileInfo | None:
        for components, size, modified in self._list_descendants(path):
            return FileInfo(path, size, modified, is_directory=bool(components))
        return None

    def list_directory(self, directory: str) -> list[FileInfo]:
        entries = {
            components[0]: FileInfo(f"{directory}/{components[0]}", size, modified, is_directory=len(components) > 1)
            for components, size, modified in self._list_descendants(directory)
            if components
        }
        return list(entries.values())

    def open_file(self, path: str) -> pa.NativeFile:
        with _translate_jvm_errors():
            return pa.BufferReader(bytes(self._load_binary_files(escape_glob(path)).select("content").collect()[0][0]))

    def create_file(self, path: str) -> Any:
        raise OSError('Spark Connect cannot write files. Use a URL that pyarrow supports, or "catalog:DATABASE"')

    def move_file(self, path: str, target: str) -> None:
        self.create_file(target)

    def delete_path(self, path: str) -> None:
        self.create_file(path)

    def to_url(self, path: str) -> str:
        return path
