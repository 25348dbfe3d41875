"""Readers for Stata and SAS data sets, built on the chunked readers of pandas."""

import struct
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.errors import CategoricalConversionWarning

from spark_eval.backends.files.schemas import merge_schemas
from spark_eval.backends.files.splits import FileMetadata, FileSplit
from spark_eval.backends.local.memory import convert_pandas_column
from spark_eval.backends.partitioned_table import sample_rows
from spark_eval.core.errors import SparkEvalError

CHUNK_ROWS = 100_000


@dataclass(frozen=True)
class PandasReader:
    """A `FormatReader` over `open_chunks(stream, split)`, a context manager that yields an iterator of DataFrames."""

    open_chunks: Callable[[pa.NativeFile, FileSplit], Any]

    def read_metadata(self, split: FileSplit) -> FileMetadata | None:
        """Return the merged schema and the row count. pandas infers types per chunk, so every chunk is read."""
        chunks = [(rows.schema, len(rows)) for rows in self.read_split(split, (), 1.0)]
        if not chunks:
            return None
        return FileMetadata(merge_schemas([schema for schema, _ in chunks]), sum(row_count for _, row_count in chunks))

    def can_split(self, split: FileSplit) -> bool:
        return False

    def read_split(self, split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
        try:
            with split.open_stream() as stream, self.open_chunks(_make_seekable(stream, split), split) as chunks:
                for index, frame in enumerate(chunks):
                    rows = pa.table({str(name): convert_pandas_column(column) for name, column in frame.items()})
                    yield sample_rows(rows, sample_rate, index)
        except (ValueError, LookupError, struct.error) as error:
            remedy = (
                "Pass its encoding with --option encoding=" if isinstance(error, UnicodeError) else "Write it again"
            )
            raise SparkEvalError(
                f"{split.display_path} is damaged or cannot be read ({str(error)[:200]}). {remedy}."
            ) from None


def _make_seekable(stream: pa.NativeFile, split: FileSplit) -> pa.NativeFile:
    return stream if split.codec is None else pa.BufferReader(stream.read())


def _open_stata(stream: pa.NativeFile, split: FileSplit) -> Any:
    return closing(_read_stata_chunks(stream, split))


def _read_stata_chunks(stream: pa.NativeFile, split: FileSplit) -> Generator[pd.DataFrame, None, None]:
    """Replace codes by their value labels, except in columns where most values of the first chunk have none."""
    with ExitStack() as stack:
        warnings.filterwarnings("ignore", category=CategoricalConversionWarning, module=__name__)
        for index, frame in enumerate(stack.enter_context(pd.read_stata(stream, chunksize=CHUNK_ROWS))):
            if index == 0:
                numeric_names = [name for name, column in frame.items() if _is_mostly_unlabelled(column)]
            if index == 0 and numeric_names:  # pandas applies value labels to all columns or to none
                second_stream = _make_seekable(stack.enter_context(split.open_stream()), split)
                coded_chunks = pd.read_stata(second_stream, chunksize=CHUNK_ROWS, convert_categoricals=False)
                stack.enter_context(coded_chunks)
            if numeric_names:
                frame[numeric_names] = next(coded_chunks)[numeric_names]
            yield frame


def _is_mostly_unlabelled(column: pd.Series) -> bool:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return 2 * sum(isinstance(value, str) for value in column.cat.categories) < len(column.cat.categories)


def _open_sas(stream: pa.NativeFile, split: FileSplit) -> Any:
    return pd.read_sas(stream, format="sas7bdat", encoding=split.options.get("encoding", "infer"), chunksize=CHUNK_ROWS)


STATA = PandasReader(_open_stata)
SAS = PandasReader(_open_sas)
