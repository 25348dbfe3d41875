"""Normalization of the data cells of a CSV file or Excel sheet: trimming, NULL values and number notation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.backends.duplicate_columns import (
    deduplicate_column_names,
    list_possible_file_names,
    split_duplicate_suffix,
)
from spark_eval.backends.files.headers import SAMPLE_ROW_COUNT, Header, TextRows, find_repeated_header
from spark_eval.backends.files.number_notation import NumberNotation, infer_notations
from spark_eval.backends.files.splits import FileSplit
from spark_eval.core import column_types
from spark_eval.core.column_lookup import AMBIGUOUS_NUMBER_KEY, WHITESPACE, casefold_name, make_ambiguous_number_error
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.validation import validate_choice


@dataclass(frozen=True)
class CellNormalizer:
    """The normalization rules for one file's cells.

    Attributes:
        sample_columns: the trimmed cells of the first `SAMPLE_ROW_COUNT` rows, by column.
        null_values: the values of the options `nullValue` and `nanValue`.
        notations: the number notation of each column.
    """

    split: FileSplit
    header: Header
    sample_columns: Sequence[Sequence[str]]
    null_values: tuple[str, ...]
    notations: Sequence[NumberNotation]

    @classmethod
    def from_sample(cls, split: FileSplit, header: Header, rows: TextRows) -> CellNormalizer:
        """Infer the rules from the first data `rows` of the file."""
        options, column_count = split.options, len(header.names)
        decimal_mark = validate_choice(options["decimal"], "decimal", (",", ".")) if "decimal" in options else None
        null_values = tuple(options[name] for name in ("nullValue", "nanValue") if name in options)
        full_rows = [row for row in rows[:SAMPLE_ROW_COUNT] if len(row) == column_count]
        sample_columns = [
            ["" if (cell := row[index].strip(WHITESPACE)) in null_values else cell for row in full_rows]
            for index in range(column_count)
        ]
        return cls(split, header, sample_columns, null_values, infer_notations(sample_columns, decimal_mark))

    def infer_schema(self) -> pa.Schema:
        """Return a schema of string fields, whose metadata records the value categories found in the sample."""
        sample = pa.table([pa.array(cells, pa.string()) for cells in self.sample_columns], self.header.names)
        sample = deduplicate_column_names(sample)
        fields = []
        indices_by_name: dict[str, list[int]] = {}
        for index, name in enumerate(self.header.names):
            indices_by_name.setdefault(name, []).append(index)
        for name, texts in zip(sample.column_names, sample.columns, strict=True):
            header_name, duplicate_number = (name, 0) if name in indices_by_name else split_duplicate_suffix(name)
            notation = self.notations[indices_by_name[header_name][max(duplicate_number - 1, 0)]]
            metadata = column_types.to_metadata(column_types.infer_categories(notation.normalize_numbers(texts, name)))
            if notation.ambiguous_example:
                metadata[AMBIGUOUS_NUMBER_KEY] = notation.ambiguous_example
            fields.append(pa.field(name, pa.string(), metadata=metadata))
        return pa.schema(fields)

    def select_columns(self, names: Sequence[str]) -> list[int]:
        """Return the file's column indices for `names`, or `[0]` if it has none of them, so that rows are counted.

        Raise if a column in `split.projection.required` is absent or has an ambiguous number notation.
        """
        header_names = [casefold_name(name) for name in self.header.names]
        required_names = set(map(casefold_name, self.split.projection.required))
        absent_names = required_names.difference(header_names)
        for name in names:
            if casefold_name(name) in absent_names and not split_duplicate_suffix(name)[1]:
                raise SparkEvalError(
                    f'Other files have a column "{name}", but {self.split.display_path} has none. Add the column, or '
                    "move the file out of the input."
                )
        requested_names = list_possible_file_names(names)
        indices = [index for index, name in enumerate(header_names) if name in requested_names]
        for index in indices:
            if header_names[index] in required_names and (example := self.notations[index].ambiguous_example):
                raise make_ambiguous_number_error(self.header.names[index], example)
        return indices or [0]

    def normalize_rows(self, rows: pa.Table, indices: Sequence[int]) -> pa.Table:
        """Return the columns at `indices`, trimmed, in plain notation, and NULL where empty. Empty rows are dropped.

        `rows` has all columns of the file, in the header's order.
        """
        if (cells := find_repeated_header(rows, self.header)) is not None:
            raise SparkEvalError(
                f'{self.split.display_path} repeats its header in a later row: "{",".join(cells)[:200]}". Remove that '
                "row, or pass the files that were concatenated as a directory or a glob."
            )
        names = [self.header.names[index] for index in indices]
        columns, empty_masks = [], []
        for index, name in zip(indices, names, strict=True):
            texts = _trim_cells(rows.column(index))
            is_null = pc.equal(pc.binary_length(texts), 0)
            empty_masks.append(is_null)
            if self.null_values:
                is_null = pc.or_(is_null, pc.is_in(texts, pa.array(self.null_values)))
            texts = pc.if_else(is_null, None, texts) if pc.any(is_null).as_py() else texts
            columns.append(self.notations[index].normalize_numbers(texts, name))
        table = pa.table(columns, names)
        if not pc.any(reduce(pc.and_, empty_masks)).as_py():
            return table
        # A row is dropped only if the unselected columns are empty too.
        return table.filter(reduce(pc.or_, (pc.not_equal(_trim_cells(texts), "") for texts in rows.columns)))


def _trim_cells(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip whitespace, skipping the kernel if no byte of the column can be whitespace."""
    buffers = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in texts.chunks)
    has_no_spaces = all(buffer.min(initial=127) > ord(" ") for buffer in buffers)  # non-ASCII bytes are negative
    return texts if has_no_spaces else pc.utf8_trim(texts, WHITESPACE)
