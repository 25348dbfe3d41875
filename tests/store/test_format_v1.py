"""The adapter that presents format 1 as the current format."""

import datetime

import pandas as pd
import pyarrow.parquet as pq
import pytest

from spark_eval import SparkEvalError
from spark_eval.store.format_v1 import FormatV1Record, parse_journal, parse_record
from spark_eval.store.repository import RunRepository
from spark_eval.store.schemas import FORMAT_VERSION
from tests.support.environment import REPOSITORY_ROOT

STORE = REPOSITORY_ROOT / "tests/stored/format-1-days"
JOURNAL_DAY = datetime.date(2027, 1, 3)


def test_read_table_published_and_journal_runs_have_current_columns():
    repository = RunRepository(STORE, "a/b c")
    runs = repository.list_runs_within(None, None)
    assert [(type(run), run.journal is not None) for run in runs] == [
        (FormatV1Record, has_journal) for has_journal in (False, False, True)
    ]
    metrics = pd.concat(rows.to_pandas() for _, rows in repository.store.read_table(runs, "metrics"))
    assert list(metrics["period"].unique()) == ["2027-01-01", "2027-01-02", "2027-01-03"]
    assert metrics["positive_rows"].notna().all()


def test_parse_journal_with_missing_row_has_no_record():
    journal_path = next(STORE.glob(f"pending/*/date={JOURNAL_DAY}/*.parquet"))
    journal = pq.ParquetFile(journal_path, coerce_int96_timestamp_unit="us").read()
    assert len(parse_journal(journal, JOURNAL_DAY)) == 1
    for table in ("runs", "metrics", "summary"):
        is_other_table = [row is None or row["run_id"] is None for row in journal[table].to_pylist()]
        assert parse_journal(journal.filter(is_other_table), JOURNAL_DAY) == []


def test_parse_record_newer_format_raises():
    with pytest.raises(SparkEvalError, match=r"spark-eval 9\.0 in a newer format"):
        parse_record({"format_version": FORMAT_VERSION + 1, "version": "9.0"}, JOURNAL_DAY)
