"""The adapter that presents runs of format 1, which release 0.1.0 wrote, as runs of the current format.

Format 1 differs in these ways:

- A period is always a day, and no table has the column `period`.
- A record has no manifest, and files are not named by run: a run's rows are found by `run_id` in the day's partition.
- `metrics` has fewer columns, and all further tables are JSON rows of one table, `analyses`.
- A writer first puts all tables in a journal, with a struct column per table. A run that it did not finish publishing
  is only there.
"""

import datetime
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core.arrays import compute_ratio
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import parse_period
from spark_eval.core.settings import Settings
from spark_eval.metrics.binary_metrics import ERROR_BOUND_COLUMNS, MISSING_SCORE_WEIGHT
from spark_eval.store.records import RunContents, RunRecord, RunRow, filter_run_rows
from spark_eval.store.schemas import FORMAT_VERSION

JOURNAL_TABLE = "pending"
RECORD_CONDITION = "format_version = 1"  # selects this format's rows of `runs` and `empty_runs` in Spark SQL
_TABLES = ("summary", "curves", "gains", "analyses", "gates", "metrics")
_TEXT_COLUMNS = ["model", "segment", "note", "baseline", "grade"]


@dataclass(frozen=True)
class FormatV1Record(RunRecord):
    """The record of a run of format 1. `journal` holds its tables if they were not published."""

    journal: pa.Table | None = None

    @property
    def recency_key(self) -> tuple[Any, ...]:
        # A journal is complete, whereas the published tables of the same run may not be.
        return *super().recency_key, self.journal is not None

    @cached_property
    def contents(self) -> RunContents:
        row_counts: dict[str, int | None] = dict.fromkeys(_TABLES)
        return {"rows": row_counts | {"metrics": self.row["groups"]}, "analyses": {}}

    def extract_table(self, table: str, partition_parts: Iterable[pa.Table]) -> list[pa.Table]:
        """Return the run's rows of `table` in the current format, given the published rows of its day."""
        if self.journal is None:
            parts = [filter_run_rows(rows, self) for rows in partition_parts if len(rows)]
        else:
            parts = [_read_journal_table(self.journal, table)]
        return [self._migrate_rows(table, rows) for rows in parts if len(rows)]

    def _migrate_rows(self, table: str, rows: pa.Table) -> pa.Table:
        if table == "metrics":
            rows = add_missing_metrics(rows, self.settings)
        if "period" in rows.column_names:  # a catalog table gains the column with its first run of a later format
            rows = rows.drop_columns("period")
        return rows.append_column("period", pa.repeat(str(self.period), len(rows)))

    def read_analyses(self, read_parts: Callable[[str], list[pa.Table]]) -> dict[str, pd.DataFrame]:
        parts = [rows.select(["analysis", "position", "figures"]) for rows in read_parts("analyses")]
        if not parts:
            return {}
        rows_by_name = pa.concat_tables(parts).to_pandas().sort_values("position").groupby("analysis")
        return {str(name): _parse_json_rows(rows["figures"]) for name, rows in rows_by_name}


def parse_record(row: dict[str, Any], day: datetime.date, journal: pa.Table | None = None) -> RunRecord:
    """Return the record of a row of any format from the partition of `day`. Raises if the format is too new."""
    if row["format_version"] > FORMAT_VERSION:
        raise SparkEvalError(
            f"The results of {day} were stored by spark-eval {row['version']} in a newer format, "
            f"{row['format_version']}; this release reads formats up to {FORMAT_VERSION}. Upgrade spark-eval."
        )
    run_row = cast(RunRow, row | {"finished_at": row["finished_at"].replace(tzinfo=datetime.timezone.utc)})
    period = parse_period(row.get("period") or day)
    return FormatV1Record(run_row, period, journal) if row["format_version"] == 1 else RunRecord(run_row, period)


def parse_journal(journal: pa.Table, day: datetime.date) -> list[RunRecord]:
    """Return the record of the run in the journal of `day`, or none if the journal is incomplete."""
    records = [parse_record(row, day, journal) for row in _read_journal_table(journal, "runs").to_pylist()]
    metrics = _read_journal_table(journal, "metrics")
    if len(records) != 1 or len(metrics) != records[0].row["groups"]:
        return []
    expected_summary_count = len(metrics.filter(pc.field("rows") > 0))
    return records if len(_read_journal_table(journal, "summary")) == expected_summary_count else []


def _read_journal_table(journal: pa.Table, table: str) -> pa.Table:
    rows = pa.Table.from_struct_array(journal[table])
    return rows.filter(rows["run_id"].is_valid())


def add_missing_metrics(metrics: pa.Table, settings: Settings) -> pa.Table:
    """Return `metrics` with the columns that format 2 added, as far as they can be derived from the others."""
    row_counts, positives, negatives = (metrics[name].to_numpy() for name in ("rows", "positives", "negatives"))
    mean_weight = np.nan_to_num(compute_ratio(positives + negatives, row_counts), nan=1.0)
    derived_columns = {
        MISSING_SCORE_WEIGHT: metrics["rows_missing_score"].to_numpy() * mean_weight,
        "positive_rows": positives / mean_weight,
    }
    if settings.cluster is None and (settings.weights_repeat_rows or not settings.is_weighted):
        derived_columns |= {"effective_positives": positives, "effective_negatives": negatives}
    error_bound = np.where(metrics["auc_error_bound"].to_numpy() == 0, 0.0, np.nan)
    derived_columns |= {str(name): error_bound for name in ERROR_BOUND_COLUMNS if name not in metrics.column_names}
    metrics = metrics.drop_columns([name for name in derived_columns if name in metrics.column_names])
    derived_arrays = [pa.array(values, from_pandas=True) for values in derived_columns.values()]
    return pa.table([*metrics.columns, *derived_arrays], [*metrics.column_names, *derived_columns])


def _parse_json_rows(json_rows: Iterable[str]) -> pd.DataFrame:
    """Parse a JSON object per row, restoring the float columns in which JSON has only nulls or infinities as text."""
    rows = [json.loads(text) for text in json_rows]
    frame = pd.DataFrame(rows)
    for name in frame.columns.difference(_TEXT_COLUMNS):
        if all(row[name] in (None, "Infinity", "-Infinity") or isinstance(row[name], float) for row in rows):
            frame[name] = frame[name].astype(float)
    return frame
