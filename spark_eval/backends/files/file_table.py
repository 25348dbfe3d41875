"""A set of files of one format, presented as one `PartitionedTable`."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from spark_eval.backends.duplicate_columns import find_column
from spark_eval.backends.files import arrow_ipc, excel, json_reader, orc, parquet, stata_sas
from spark_eval.backends.files.csv import csv_reader
from spark_eval.backends.files.filesystem import ArrowFileSystem, FileInfo, FileSystem
from spark_eval.backends.files.formats import infer_file_format
from spark_eval.backends.files.listing import FileListing
from spark_eval.backends.files.options import validate_options
from spark_eval.backends.files.schemas import merge_fields, merge_schemas
from spark_eval.backends.files.splits import FileMetadata, FileSplit, FormatReader
from spark_eval.backends.inputs import ColumnProjection, PeriodFilter
from spark_eval.backends.local.threads import map_ordered
from spark_eval.backends.period_selection import select_partitions
from spark_eval.core import column_lookup
from spark_eval.core.arrays import compute_offsets
from spark_eval.core.errors import ChangedError, NoDataError, SparkEvalError
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.engine.prepare.casts import cast_column, normalize_type
from spark_eval.engine.source import FallbackRequiredError

READERS: dict[str, FormatReader] = {
    "parquet": parquet,
    "orc": orc,
    "csv": csv_reader,
    "json": json_reader,
    "excel": excel,
    "arrow": arrow_ipc,
    "stata": stata_sas.STATA,
    "sas": stata_sas.SAS,
}
TEXT_FORMATS = ("csv", "excel")  # every column is a string column
SCHEMA_SAMPLE_FILE_COUNT = 16
FILE_OPEN_COST_BYTES = 64 << 10  # the cost of opening a file, as an equivalent number of bytes read
_METADATA_THREAD_COUNT = 8
_MAX_RETAINED_METADATA = 1000
InputPartition = list[tuple[int, int, int]]  # for each split: the file index, and the start and end byte offsets


@dataclass(frozen=True)
class FileTable:
    """The files of one input. `schema` is None until `infer_schema` is called.

    Attributes:
        partitions: the Hive partition values, with one row per file.
        file_metadata: the metadata of the non-empty files from which `schema` is inferred.
        has_complete_schema: whether `schema` is inferred from all files, rather than from a sample.
    """

    file_system: FileSystem
    files: Sequence[FileInfo]
    partitions: pa.Table
    file_format: str
    options: Mapping[str, str]
    projection: ColumnProjection
    file_metadata: Sequence[FileMetadata] = ()
    schema: pa.Schema = None
    rows_per_byte: float = 0.0
    has_complete_schema: bool = False

    @classmethod
    def from_listing(
        cls,
        listing: FileListing,
        explicit_format: str | None,
        options: Mapping[str, str],
        projection: ColumnProjection,
        display_name: str,
    ) -> FileTable:
        """Build the table, taking the format from `explicit_format`, the file suffixes or the directory's suffix."""
        file_formats = (
            {explicit_format} if explicit_format else {infer_file_format(file.name) for file in listing.files}
        )
        file_formats = {infer_file_format(listing.root)} if None in file_formats else file_formats
        if len(file_formats) > 1 or None in file_formats:
            raise SparkEvalError(
                f'Cannot infer a single format from the file names in "{display_name}". Pass --format, or select the '
                'files with a glob, such as "directory/*.csv".'
            )
        file_format = str(file_formats.pop())
        options = validate_options(options, file_format, is_hadoop=not isinstance(listing.file_system, ArrowFileSystem))
        return cls(listing.file_system, listing.files, listing.partitions, file_format, options, projection)

    @property
    def expected_rows(self) -> float:
        return self.rows_per_byte * sum(file.size for file in self.files)

    @property
    def has_cheap_sampling(self) -> bool:
        return self.file_format == "parquet"

    def make_split(self, file: FileInfo, start: int = 0, end: int | None = None) -> FileSplit:
        """Return the split of `file` from byte `start` to byte `end`; by default, the entire file."""
        end = file.size if end is None else end
        return FileSplit(self.file_system, file, start, end, self.options, self.projection)

    def prune_partitions(self, period_filter: PeriodFilter) -> FileTable | None:
        """Return the table with only the files in the period, or None if the date column is not a partition column."""
        if (field := column_lookup.find_field(self.partitions.schema, period_filter.column)) is None:
            return None
        file_indices = np.flatnonzero(select_partitions(to_arrow_array(self.partitions[field.name]), period_filter))
        if not len(file_indices):
            raise NoDataError(
                f'The input has no rows for {period_filter.period} in "{period_filter.column}". Check the date.'
            )
        return replace(
            self,
            files=[self.files[index] for index in file_indices.tolist()],
            partitions=self.partitions.take(file_indices),
        )

    def infer_schema(self, max_files: int | None = SCHEMA_SAMPLE_FILE_COUNT) -> FileTable:
        """Return the table with the merged schema of at most `max_files` evenly spaced files (None: all files).

        All files are read if the sampled files are empty or lack a column of `projection`.
        """
        file_count = len(self.files)
        sample_size = min(max_files or file_count, file_count)
        file_indices = np.unique(np.linspace(0, file_count - 1, sample_size).round().astype(int))
        sampled_files = [self.files[index] for index in file_indices]
        sampled_metadata = (
            map_ordered(self._read_metadata, sampled_files, _METADATA_THREAD_COUNT)
            if len(sampled_files) > 1
            else map(self._read_metadata, sampled_files)
        )
        file_metadata = [metadata for metadata in sampled_metadata if metadata is not None]
        stored_fields = [
            field
            for field in merge_schemas([metadata.schema for metadata in file_metadata])
            if not column_lookup.find_field(self.partitions.schema, field.name)
        ]
        schema = pa.schema([*stored_fields, *self.partitions.schema])

        is_complete = len(sampled_files) == file_count
        column_names = [
            column_lookup.get_base_name(schema, name)
            for name in self.projection.names
            if name not in column_lookup.find_sql_expressions(schema, [name])
        ]
        if not is_complete and (
            not file_metadata or any(column_lookup.find_column(schema, name) is None for name in column_names)
        ):
            return self.infer_schema(None)
        if not file_metadata:
            raise NoDataError(f"{self._get_display_path(0)} is empty. Check the export that wrote it.")
        sampled_row_count = sum(metadata.row_count for metadata in file_metadata)
        sampled_byte_count = sum(file.size for file in sampled_files)
        return replace(
            self,
            file_metadata=file_metadata[:_MAX_RETAINED_METADATA],
            schema=schema,
            rows_per_byte=sampled_row_count / max(sampled_byte_count, 1),
            has_complete_schema=is_complete,
        )

    def infer_exact_schema(self) -> FileTable:
        """Return the table with column types that hold the values of every file, for a read that has no fallback."""
        is_exact = self.has_complete_schema or (self.schema is not None and self.file_format in TEXT_FORMATS)
        return self if is_exact else self.infer_schema(None)

    def _read_metadata(self, file: FileInfo) -> FileMetadata | None:
        split = self.make_split(file)
        with self._translate_read_errors(split):
            return READERS[self.file_format].read_metadata(split)

    def _get_display_path(self, file_index: int) -> str:
        return self.make_split(self.files[file_index]).display_path

    def plan_partitions(self, max_partitions: int) -> Sequence[InputPartition]:
        """Divide the files, in order, into at most `max_partitions` input partitions of about equal cost.

        The files are laid end to end, each padded by `FILE_OPEN_COST_BYTES`, and the total is cut into equal ranges.
        A file that crosses a boundary is split there, unless it is small or its format cannot be split. It is then
        assigned to the partition that contains its midpoint.
        """
        partition_count = max_partitions
        if len(self.files) == len(self.file_metadata):
            max_split_count = sum(metadata.max_split_count for metadata in self.file_metadata)
            partition_count = min(max_partitions, max(max_split_count, 1))
        file_offsets = compute_offsets(np.array([file.size + FILE_OPEN_COST_BYTES for file in self.files])).tolist()
        total_bytes = file_offsets[-1]

        def get_partition_index(offset: int) -> int:
            return offset * partition_count // total_bytes

        def get_partition_start(partition_index: int) -> int:
            return -(-partition_index * total_bytes // partition_count)  # ceiling division

        partitions: list[InputPartition] = [[] for _ in range(partition_count)]
        for file_index, (file, file_offset) in enumerate(zip(self.files, file_offsets, strict=False)):
            first_index = get_partition_index(file_offset)
            last_index = get_partition_index(file_offset + max(file.size - 1, 0))
            is_small = file.size * partition_count < total_bytes / 8  # under an eighth of a partition
            if first_index == last_index or is_small or not READERS[self.file_format].can_split(self.make_split(file)):
                partitions[get_partition_index(file_offset + file.size // 2)].append((file_index, 0, file.size))
                continue
            boundaries = [get_partition_start(index) - file_offset for index in range(first_index + 1, last_index + 1)]
            for partition_index, (start, end) in enumerate(pairwise([0, *boundaries, file.size]), first_index):
                partitions[partition_index].append((file_index, start, end))
        return [partition for partition in partitions if partition]

    def read_partition(self, partition: InputPartition, names: Sequence[str], rate: float = 1.0) -> Iterator[pa.Table]:
        """Yield the columns `names` of about the fraction `rate` of the rows. Raise if a file changes meanwhile."""
        if rate < 1 and self.has_cheap_sampling and len(partition) > 4:
            # Opening many small files costs as much as a full scan, so sample two of them at a higher rate.
            rate = min(rate * len(partition) / 2, 1 - 1e-9)
            partition = partition[:: len(partition) // 2][:2]
        for file_index, start, end in partition:
            split = self.make_split(self.files[file_index], start, end)
            stored_names = [name for name in names if not self._has_partition_value(name, file_index)]
            with self._translate_read_errors(split):
                self._require_unchanged(split)
                for rows in READERS[self.file_format].read_split(split, stored_names, rate):
                    yield pa.table({name: self._get_column(rows, name, file_index) for name in names})
                self._require_unchanged(split)

    def _has_partition_value(self, name: str, file_index: int) -> bool:
        return name in self.partitions.column_names and self.partitions[name][file_index].is_valid

    def _get_column(self, rows: pa.Table, name: str, file_index: int) -> pa.Array | pa.ChunkedArray:
        """Return the file's partition value if it has one, else its stored column, else NULLs."""
        if self._has_partition_value(name, file_index):
            value = self.partitions[name][file_index]
            if pa.types.is_string(value.type):
                return pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int32), [value.as_py()])
            return pa.repeat(value, len(rows))
        column = find_column(rows, name)
        if name in self.partitions.column_names:
            return self._cast_partition_column(column, len(rows), name, file_index)
        return pa.nulls(len(rows)) if column is None else self._coerce_column(column, name, file_index)

    def _cast_partition_column(
        self, column: pa.ChunkedArray | None, row_count: int, name: str, file_index: int
    ) -> pa.Array:
        """Return a partition column for a file outside the partition directories, which may store the column itself."""
        data_type = self.partitions.schema.field(name).type
        try:
            return pa.nulls(row_count, data_type) if column is None else cast_column(to_arrow_array(column), data_type)
        except pa.ArrowException:
            raise SparkEvalError(
                f'Column "{name}" is {data_type} in the partition directories, but {column and column.type} in '
                f"{self._get_display_path(file_index)}. Move that file's rows into partitions."
            ) from None

    def _coerce_column(self, column: pa.ChunkedArray, name: str, file_index: int) -> pa.Array | pa.ChunkedArray:
        """Return a stored column, or raise `FallbackRequiredError` if the type of the sampled files cannot hold it."""
        field = self.schema.field(name)
        if column.type == field.type or pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            return column
        table_type, file_type = normalize_type(field.type), normalize_type(column.type)
        if not self.has_complete_schema:
            unified_type = merge_fields(field, pa.field(name, column.type)).type
            if pa.types.is_null(field.type) or normalize_type(unified_type) != table_type:
                raise FallbackRequiredError(
                    f'Column "{name}" is {column.type} in {self._get_display_path(file_index)}, but {field.type} '
                    "in other files. Write all files with one type."
                )
        if (file_type, table_type) == (pa.float32(), pa.float64()):
            # Casting through the shortest decimal string makes a float32 0.1 equal to the other files' float64 0.1.
            return cast_column(to_arrow_array(column), file_type).cast(pa.string()).cast(table_type)
        return column

    def require_unchanged(self) -> None:
        """Raise `ChangedError` if any file has been deleted, or its size or modification time has changed."""
        list(map_ordered(self._require_unchanged, map(self.make_split, self.files), _METADATA_THREAD_COUNT))

    def _require_unchanged(self, split: FileSplit) -> None:
        current_info = self.file_system.get_file_info(split.file.path)
        if (
            current_info is None
            or current_info.size != split.file.size
            or abs(current_info.modified_millis - split.file.modified_millis) > self._modification_tolerance_millis
        ):
            change = "been deleted" if current_info is None else "changed"
            raise ChangedError(
                f"{split.display_path} has {change} since the input was opened. Evaluate it again once it is no longer "
                "being written."
            )

    @property
    def _modification_tolerance_millis(self) -> int:
        """The tolerance for modification times: object stores round them to seconds in some responses only."""
        return 0 if self.file_system.to_url("").startswith("file:") else 1000

    @contextmanager
    def _translate_read_errors(self, split: FileSplit) -> Iterator[None]:
        """Convert I/O and decoding errors to a `SparkEvalError` that names the file."""
        try:
            yield
        except PermissionError as error:
            raise SparkEvalError(
                f"Access to {split.display_path} is denied ({str(error)[:200].strip()}). Check its permissions and the "
                "credentials."
            ) from None
        except (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error) as error:
            self._require_unchanged(split)
            raise SparkEvalError(
                f"{split.display_path} is damaged or cannot be read ({str(error)[:200].strip()}). Replace or remove "
                "it, or pass its actual format with --format."
            ) from None
