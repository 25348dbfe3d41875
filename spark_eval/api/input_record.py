"""The run information about an input's rows: their counts and, for joined labels, the label's definition."""

import json
import re

import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.run_info import RunInfo
from spark_eval.backends.label_join.join_spec import LABEL_JOIN_KEY
from spark_eval.backends.row_counts import UNDATED, make_row_counts
from spark_eval.core.column_lookup import casefold_name


def describe_input_rows(schema: pa.Schema, evaluation: Evaluation, undated_count: int) -> RunInfo:
    """Return `input_counts` and, if the label column of `schema` comes from `join_labels`, that join's record.

    Column metadata survives a filter and a union. So the join's counts hold only if the evaluation read as many rows as
    the join returned, and its definition only if it read no more.
    """
    row_count = int(evaluation.rows_read[0])
    record: RunInfo = {"input_counts": {"predictions": make_row_counts(row_count, {UNDATED: undated_count})}}
    join_record = _find_join_record(schema, evaluation.settings.label)
    if join_record is None:
        return record
    joined_row_count = join_record["input_counts"]["predictions"]["used"]
    if row_count == joined_row_count and not undated_count:
        return join_record
    if row_count > joined_row_count:
        return record
    return record | {"label_definition": join_record["label_definition"], "as_of": join_record["as_of"]}


def _find_join_record(schema: pa.Schema, label: str | None) -> RunInfo | None:
    """Return the record of the joined column that `label` names, or that it uses if it is a SQL expression."""
    if label is None:
        return None
    for field in schema:
        serialized = (field.metadata or {}).get(LABEL_JOIN_KEY.encode())
        name_pattern = rf"(?<!\w){re.escape(casefold_name(field.name))}(?!\w)"
        if serialized and re.search(name_pattern, casefold_name(label)):
            return json.loads(serialized)
    return None
