"""Every row that pandas or Spark writes is either used or counted as excluded."""

import csv
import itertools

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_eval import evaluate
from tests.support.environment import few_examples

SPECIAL_CELLS = [
    "",
    "y",
    "s",
    'size 12"',
    'a "b", c',
    "C:\\",
    '\\"',
    "two\nlines",
    ";",
    "\t",
    "# note",
    " ",
    "Total",
    '""',
]
ROWS = st.lists(
    st.tuples(st.sampled_from([0, 1, None]), st.sampled_from([0.1, 0.5, None]), st.sampled_from(SPECIAL_CELLS))
)
WRITERS = {
    "pandas.csv": lambda rows, path: rows.to_csv(path, index=False),
    "indexed.csv.gz": lambda rows, path: rows.to_csv(path),
    "quoted.csv": lambda rows, path: rows.to_csv(path, index=False, quoting=csv.QUOTE_ALL),
    "excel.csv": lambda rows, path: rows.to_csv(
        path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "tabs.tsv": lambda rows, path: rows.to_csv(path, sep="\t", index=False),
    "lines.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "array.json": lambda rows, path: rows.to_json(path, orient="records", indent=1),
    "book.xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "table.parquet": lambda rows, path: rows.to_parquet(path),
    "table.orc": lambda rows, path: rows.to_orc(path),
}


def make_numbered_rows(rows):
    frame = pd.DataFrame([(0, 0.2, "a"), (1, 0.7, "b"), *rows], columns=["y", "s", "x"])
    return frame.assign(id=frame.index)


def assert_rows_accounted(rows, path, **options):
    row = evaluate(path, "y", "s", **options).metrics.iloc[0]
    assert (row.rows, row.rows + row.rows_missing) == (len(rows.dropna(subset=["y", "s"])), len(rows))


@pytest.mark.parametrize("name", WRITERS)
@few_examples
@given(rows=ROWS, order=st.permutations(["y", "s", "x", "id"]))
@pytest.mark.slow
def test_read_any_written_file_accounts_for_every_row(tmp_path, name, rows, order):
    WRITERS[name](make_numbered_rows(rows)[order], tmp_path / name)
    assert_rows_accounted(make_numbered_rows(rows), tmp_path / name)


def test_read_csv_written_by_spark_accounts_for_every_row(spark, tmp_path):
    rows = make_numbered_rows(itertools.product([0, 1, None], [0.1, None], SPECIAL_CELLS))
    spark.createDataFrame(rows[["id", "y", "s", "x"]]).repartition(3).write.csv(f"{tmp_path}/out", header=True)
    for engine in ("local", "spark"):
        assert_rows_accounted(rows, tmp_path / "out", engine=engine)
    assert set(evaluate(tmp_path / "out", "y", "s", by="x").metrics.x) > {'size 12"', 'a "b", c', "C:\\", '\\"'}
