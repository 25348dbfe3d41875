"""Converting a result to the rows of its stored tables."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.run_info import RunInfo
from spark_eval.analysis.serialization import (
    SerializedEvaluation,
    SerializedHistograms,
    build_summary_table,
    serialize_evaluation,
)
from spark_eval.analysis.stored_groups import serialize_groups
from spark_eval.core.arrays import Array
from spark_eval.core.bins import Resolution
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_keys import to_arrow_array
from spark_eval.core.group_tables import attach_group_columns
from spark_eval.core.task_registry import get_task
from spark_eval.engine.prepare.casts import cast_column, normalize_type
from spark_eval.metrics.confusion import compute_curve
from spark_eval.metrics.gains import compute_gains
from spark_eval.metrics.unlabelled import mask_label_columns
from spark_eval.store.records import AnalysisEntry
from spark_eval.store.schemas import (
    ALL_SCORES_PREFIX,
    ANALYSIS_TABLE_PREFIX,
    BY_CLASS_PREFIX,
    PARTITION_COLUMNS,
    RUN_COLUMNS,
)

STORED_CURVE_POINTS = 500
DECILES = np.arange(1, 11) / 10
MAX_IDENTIFIER_LENGTH = 100


def iter_evaluation_tables(
    evaluation: Evaluation, run: RunInfo, resolution: Resolution
) -> Iterator[tuple[str, pa.Table]]:
    """Yield the name and rows of the tables of the state of `evaluation`, and then those of its task."""
    serialized = serialize_evaluation(evaluation, resolution)
    if isinstance(serialized, SerializedHistograms):
        yield "metrics", serialized.group_rows
        yield from _iter_bin_tables(evaluation, resolution, np.array(run.get("gains_depths", DECILES)))
        if serialized.read_all_scores is not None:
            yield from _iter_nested_tables(ALL_SCORES_PREFIX, serialized.read_all_scores())
    else:
        yield "sums", serialized.group_rows
        if serialized.by_class is not None:
            yield from _iter_nested_tables(BY_CLASS_PREFIX, serialized.by_class)

    task = get_task(evaluation.settings.task)
    table_functions = {name: table.compute for name, table in task.stored_tables.items()}
    if task.metrics_table_name != "metrics":  # which is the histogram state's own table
        table_functions = {task.metrics_table_name: task.compute_metrics, **table_functions}
    for name, compute_columns in table_functions.items():
        stored_groups = serialize_groups(evaluation.groups, evaluation.settings)
        yield name, attach_group_columns(stored_groups, compute_columns(evaluation))


def _iter_bin_tables(evaluation: Evaluation, resolution: Resolution, depths: Array) -> Iterator[tuple[str, pa.Table]]:
    """Yield `summary`, `curves` and `gains` in one pass over the bins, since reading remote bins costs a scan."""
    settings = evaluation.settings
    for groups, bins in evaluation.iter_bins():
        yield "summary", build_summary_table(groups, bins, settings, resolution)
        stored_groups = serialize_groups(groups, settings)
        derived_tables = {
            "curves": compute_curve(bins, STORED_CURVE_POINTS, settings.thresholds),
            "gains": compute_gains(bins, depths, has_amounts=evaluation.has_amounts),
        }
        for name, columns in derived_tables.items():
            masked_columns = columns if evaluation.has_labels else mask_label_columns(columns)
            yield name, attach_group_columns(stored_groups, masked_columns)


def _iter_nested_tables(prefix: str, serialized: SerializedEvaluation) -> Iterator[tuple[str, pa.Table]]:
    assert isinstance(serialized, SerializedHistograms)
    yield f"{prefix}metrics", serialized.group_rows
    for summary in serialized.read_summaries():
        yield f"{prefix}summary", summary


def describe_analyses(analyses: Mapping[str, pd.DataFrame]) -> dict[str, AnalysisEntry]:
    """Assign a stored table to each of `analyses`, and return their manifest entries by table."""
    return {
        ANALYSIS_TABLE_PREFIX + identifier: {"name": name, "columns": list(map(str, frame.columns))}
        for identifier, (name, frame) in zip(_make_identifiers(list(analyses)), analyses.items(), strict=True)
    }


def convert_analysis(frame: pd.DataFrame, name: str) -> pa.Table:
    """Return the analysis called `name` with column names and types that Spark can read."""
    try:
        arrays = [pa.array(frame.iloc[:, index], from_pandas=True) for index in range(frame.shape[1])]
    except pa.ArrowException as error:
        raise SparkEvalError(f'The table "{name}" cannot be stored: {error}. Give each column one type.') from None
    column_names = _make_identifiers(list(map(str, frame.columns)), (*RUN_COLUMNS, *PARTITION_COLUMNS))
    return pa.table([cast_column(to_arrow_array(array), normalize_type(array.type)) for array in arrays], column_names)


def _make_identifiers(names: Sequence[str], reserved_names: Sequence[str] = ()) -> list[str]:
    """Convert `names` to distinct identifiers that every SQL engine and file system accepts."""
    identifiers: list[str] = []
    for name in names:
        identifier = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:MAX_IDENTIFIER_LENGTH] or "x"
        while identifier in identifiers or identifier in reserved_names:
            identifier += "_"
        identifiers.append(identifier)
    return identifiers
