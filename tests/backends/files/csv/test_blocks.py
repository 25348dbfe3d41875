"""Block-wise CSV parsing: block boundaries change no row, and no reader thread outlives the call."""

import csv
import io
import json
import subprocess
import sys
import threading
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spark_eval
from spark_eval import NoDataError, SparkEvalError
from spark_eval.backends.files.csv import blocks, csv_reader
from spark_eval.backends.files.filesystem import ArrowFileSystem, FileInfo
from spark_eval.backends.files.splits import FileSplit
from spark_eval.backends.inputs import ColumnProjection


def read_cells(content):
    file_system = mock.Mock(open_file=lambda _: pa.BufferReader(content))
    file = FileInfo("scores.csv", len(content))
    split = FileSplit(file_system, file, 0, len(content), {}, ColumnProjection(("a", "b"), ()))
    return [(row["a"], row["b"]) for rows in csv_reader.read_split(split, ["a", "b"], 1) for row in rows.to_pylist()]


@given(st.text('a,"\n\r', max_size=30))
def test_find_last_row_end_any_text_matches_csv_module(text):
    lines = list(io.StringIO(text + "a", newline=""))  # the suffix stops the last row from ending at a line break
    records = csv.reader(lines)
    ends = [len("".join(lines[: records.line_num])) - 1 for _ in records]
    assert blocks.find_last_row_end(text.encode(), ",", '"') == [0, *ends][-2]


CELL = st.text('é,"\n\r', max_size=3).map("x{}x".format)


@given(st.lists(st.tuples(CELL, CELL), max_size=12), st.integers(0, 12), st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
def test_read_any_block_boundary_gives_same_cells(late_rows, unquoted_row_count, line_end):
    def quote_cell(cell):
        return '"' + cell.replace('"', '""') + '"' if set(cell) & set(",\n\r") else cell

    rows = [("p", "q")] * unquoted_row_count + late_rows
    text = "\ufeff" + "".join(",".join(map(quote_cell, row)) + line_end for row in [("a", "b"), *rows])
    for block_bytes in (28, 29, 30, 31):
        with mock.patch.object(blocks, "BLOCK_BYTES", block_bytes):
            assert read_cells(text.encode()) == rows


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("x" * (5 << 20), "is longer than 2 MB"),
        ('"' + "x\n" * (3 << 20) + '"', "opens a quote that does not end within 2 MB"),
    ],
    ids=["one line", "quoted lines"],
)
def test_read_row_over_size_limit_raises_with_line_number(tmp_path, cell, message):
    (tmp_path / "long.csv").write_text("y,s,x\n" + "1,0.5,a\n" * 50_000 + f"0,0.5,{cell}\n1,0.5,a\n")
    with pytest.raises(SparkEvalError, match=f"line 50,002: {message}"):
        spark_eval.evaluate(tmp_path / "long.csv", "y", "s")


@pytest.mark.parametrize(
    ("preceding_row_count", "suffix"), [(1000, "\n1,0.5,a" * 1_000_000), (300_000, "")], ids=["early", "last"]
)
def test_read_unterminated_quote_raises_with_line_number(tmp_path, preceding_row_count, suffix):
    (tmp_path / "open_quote.csv").write_text("y,s,x\n" + "1,0.5,a\n" * preceding_row_count + f'0,0.5,"b{suffix}')
    with pytest.raises(SparkEvalError, match=f"line {preceding_row_count + 2:,}: .*opens a quote"):
        spark_eval.evaluate(tmp_path / "open_quote.csv", "y", "s")


def test_read_long_cell_in_head_gives_rows(tmp_path):
    """Run in a new process, because `csv.field_size_limit` is global and other tests have already raised it."""
    (tmp_path / "notes.csv").write_text(f"y,s,x\n0,0.25,{'x' * 200_000}\n1,0.5,a\n")
    command = ["-m", "spark_eval", "evaluate", tmp_path / "notes.csv", "--label", "y", "--score", "s", "--json"]
    assert json.loads(subprocess.check_output([sys.executable, *command]))["metrics"][0]["rows"] == 2


def test_read_invalid_utf8_after_head_raises(tmp_path):
    (tmp_path / "mixed.csv").write_bytes(b"y,s,x\n" + b"1,0.5,a\n" * 600_000 + b"0,0.5,Z\xfcrich\n")
    with pytest.raises(SparkEvalError, match="is not utf-8 text"):
        spark_eval.evaluate(tmp_path / "mixed.csv", "y", "s", by="x")


def test_read_header_only_without_newline_raises_no_data_error(tmp_path):
    (tmp_path / "header.csv").write_text("y,s")
    with pytest.raises(NoDataError):
        spark_eval.evaluate(tmp_path / "header.csv", "y", "s")


def test_read_uses_only_thread_that_opened_file(tmp_path, monkeypatch):
    thread_id_pairs = []

    class RecordingFile(io.FileIO):
        def __init__(self, path):
            super().__init__(path)
            self.opening_thread_id = threading.get_ident()

        def read(self, size=-1):
            thread_id_pairs.append((self.opening_thread_id, threading.get_ident()))
            return super().read(size)

    monkeypatch.setattr(ArrowFileSystem, "open_file", lambda _, path: pa.PythonFile(RecordingFile(path), "r"))
    (tmp_path / "scores.csv").write_text("y,s\n0,0.25\n1,0.5\n")
    assert spark_eval.evaluate(tmp_path / "scores.csv", "y", "s").auc == 1
    assert {opening_id == reading_id for opening_id, reading_id in thread_id_pairs} == {True}


@pytest.mark.slow
def test_command_error_during_read_exits_with_2(tmp_path):
    (tmp_path / "scores.csv").write_text("y,s,x\n1,oops,a\n" + '1,0.5,"a \\"b\\", c"\n0,0.25,d\n' * 600_000)
    command = ["-m", "spark_eval", "evaluate", tmp_path / "scores.csv", "--label", "y", "--score", "s"]
    process = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=300, check=False)
    assert process.returncode == 2, process.stderr
    assert 'holds "oops"' in process.stderr
