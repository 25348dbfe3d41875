"""The names and columns of the stored tables.

Users keep these tables for years: a column may be added, but any other change needs a new `FORMAT_VERSION`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.core.additive_statistics import STATISTICS_SCHEMA
from spark_eval.core.arrays import Columns
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.verdicts import VERDICT_SCHEMA
from spark_eval.metrics.binary_metrics import METRIC_TABLE_COLUMNS, ROW_COUNT_COLUMNS

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task

FORMAT_VERSION = 2
PARTITION_COLUMNS = ("name", "date")
RUN_COLUMNS = ("run_id", "period")  # the first and the last column of every table
ANALYSIS_TABLE_PREFIX = "analysis_"  # of the tables of `result.analyses`, which keep their own columns
# The prefixes of `metrics` and `summary` for the evaluations nested in a state.
ALL_SCORES_PREFIX = "all_scores_"
BY_CLASS_PREFIX = "by_class_"
_INTERNAL_TABLES = ("pending", "parts", "reports", "analyses")  # the last is in format 1 only


@dataclass(frozen=True)
class StoredTable:
    """A table that a task stores for users' own queries. No reader in this package depends on it.

    Attributes:
        fields: the stored columns after those of the group. Other columns that `compute` returns are dropped.
        compute: returns the columns, with each row's index in `Evaluation.groups` as `group`.
    """

    fields: Sequence[pa.Field]
    compute: Callable[[Evaluation], Columns]


def make_fields(data_type: pa.DataType, names: str) -> list[pa.Field]:
    """Return a field of `data_type` for each of the space-separated `names`."""
    return [pa.field(name, data_type) for name in names.split()]


def _make_run_schema(*fields: pa.Field) -> pa.Schema:
    return pa.schema([pa.field("run_id", pa.string()), *fields, pa.field("period", pa.string())])


def _make_group_schema(*fields: pa.Field) -> pa.Schema:
    segment_values = pa.field("segment_values", pa.map_(pa.string(), pa.string()))
    return _make_run_schema(*make_fields(pa.string(), "model segment"), segment_values, *fields)


def _make_metrics_schema(column_names: Iterable[str], count_columns: Iterable[str] = ()) -> pa.Schema:
    data_types = dict.fromkeys((*ROW_COUNT_COLUMNS, *count_columns), pa.int64()) | {"note": pa.string()}
    return _make_group_schema(*(pa.field(name, data_types.get(name, pa.float64())) for name in column_names))


_METRICS_SCHEMA = _make_metrics_schema(METRIC_TABLE_COLUMNS)
_SUMMARY_SCHEMA = _make_group_schema(
    pa.field("sign", pa.float64()),
    *make_fields(pa.list_(pa.float64()), "hi lo pos neg rows pos_squares neg_squares score_sum amount amount_size"),
)
_RECORD_SCHEMA = _make_run_schema(
    pa.field("format_version", pa.int32()),
    *make_fields(pa.string(), "version status"),
    pa.field("finished_at", pa.timestamp("us", "UTC")),
    *make_fields(pa.int64(), "rows_read groups"),
    pa.field("seconds", pa.float64()),
    *make_fields(pa.string(), "settings segment_types details contents"),
)
#: The tables that belong to no task: records, verdicts, and those of the two states.
COMMON_SCHEMAS = {
    "runs": _RECORD_SCHEMA,
    "empty_runs": _RECORD_SCHEMA,
    "gates": _make_run_schema(*VERDICT_SCHEMA),
    "metrics": _METRICS_SCHEMA,
    "summary": _SUMMARY_SCHEMA,
    "curves": _make_group_schema(*make_fields(pa.float64(), "threshold tp fp fn tn tpr fpr precision depth lift")),
    "gains": _make_group_schema(
        pa.field("band", pa.int64()),
        *make_fields(pa.float64(), "depth score_min score_max rows positives negatives response_rate lift"),
        *make_fields(pa.float64(), "cumulative_lift cumulative_precision captured captured_error_bound"),
        *make_fields(pa.float64(), "amount amount_captured amount_captured_error_bound"),
    ),
    "all_scores_metrics": _METRICS_SCHEMA,
    "all_scores_summary": _SUMMARY_SCHEMA,
    "sums": _make_group_schema(*STATISTICS_SCHEMA),
    "by_class_metrics": _METRICS_SCHEMA,
    "by_class_summary": _SUMMARY_SCHEMA,
}


def is_analysis_table(table: str) -> bool:
    """Return whether the stored `table` holds an entry of `result.analyses`, and so has no fixed schema."""
    return table.startswith(ANALYSIS_TABLE_PREFIX)


def get_table_schemas(task: Task) -> dict[str, pa.Schema]:
    """Return the schema of each table that a run of `task` can have. Raises if the task uses a reserved name."""
    task_schemas = {name: _make_group_schema(*table.fields) for name, table in task.stored_tables.items()}
    task_schemas[task.metrics_table_name] = _make_metrics_schema(task.metric_columns, task.count_columns)
    for table, schema in task_schemas.items():
        if table in _INTERNAL_TABLES or is_analysis_table(table) or COMMON_SCHEMAS.get(table, schema) != schema:
            raise SparkEvalError(
                f'task="{task.name}": the stored table name "{table}" is reserved. Choose another in '
                f'metrics_table_name or stored_tables, such as "{task.name}_{table}".'
            )
    return COMMON_SCHEMAS | task_schemas


def cast_to_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the columns of `schema` in its types. Those that `rows` lacks are null."""
    if rows.schema == schema:
        return rows
    columns = [
        rows[field.name].cast(field.type) if field.name in rows.column_names else pa.nulls(len(rows), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)
