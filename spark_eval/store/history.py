"""The `history` table: the stored metrics of many runs, by period."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.analysis.pooling import merge_settings
from spark_eval.analysis.stored_groups import build_group_schema, deserialize_groups
from spark_eval.core.group_tables import compute_display_order, to_public_table
from spark_eval.core.serialization import to_pandas
from spark_eval.core.task_registry import get_task
from spark_eval.metrics.unlabelled import mask_label_metrics
from spark_eval.store.records import RunRecord


def build_history(runs: Sequence[RunRecord], metric_parts: Sequence[pa.Table]) -> pd.DataFrame:
    """Return `metric_parts`, rows of the task's stored metrics table, sorted by run and then in display order."""
    stored_metrics = pa.concat_tables(metric_parts).combine_chunks()
    latest_first = runs[::-1]
    runs_by_settings = {run.row["settings"]: run for run in latest_first}  # so that equal JSON is parsed once
    settings = merge_settings([run.settings for run in runs_by_settings.values()])
    group_schema = build_group_schema(settings, [run.segment_types for run in latest_first])
    groups = deserialize_groups(stored_metrics, settings, group_schema)

    run_indices = pc.index_in(stored_metrics["run_id"], pa.array([run.run_id for run in runs])).to_numpy()
    days = pa.array([run.period.day for run in runs]).take(run_indices)
    periods = pa.array([str(run.period) for run in runs]).take(run_indices)
    metrics = stored_metrics.select(get_task(settings.task).metric_columns)
    rows = pa.table(
        [days, periods, *groups.columns, *metrics.columns],
        ["date", "period", *groups.column_names, *metrics.column_names],
    )
    order = compute_display_order(groups, settings)
    order = order[np.argsort(run_indices[order], kind="stable")]
    history = to_pandas(to_public_table(rows.take(order), settings))
    is_unlabelled = np.array([run.settings.label is None for run in runs])[run_indices[order]]
    return mask_label_metrics(history, is_unlabelled) if is_unlabelled.any() else history
