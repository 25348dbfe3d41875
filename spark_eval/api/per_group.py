"""`group_auc` and its result."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow.parquet as pq

from spark_eval.analysis.grouped_auc import (
    AVERAGES,
    add_group_key,
    compute_auc_per_group,
    compute_average_auc,
    prepare_group_scan,
)
from spark_eval.analysis.run_info import RunInfo
from spark_eval.api.inputs import open_input_source, parse_call_arguments
from spark_eval.backends.inputs import Input
from spark_eval.backends.path_resolver import resolve_file_system
from spark_eval.backends.spark.session import get_session
from spark_eval.core.errors import SparkEvalError, emit_warning
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.core.settings import Settings
from spark_eval.core.validation import validate_choice
from spark_eval.engine.prepare.scan import PreparedScan, run_with_fallback
from spark_eval.engine.source import Source
from spark_eval.store.resolver import translate_os_errors

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class GroupAucResult:
    """The result of `group_auc`. `metrics` has a row per model and segment, whose `auc` is the chosen average."""

    metrics: pd.DataFrame
    run: RunInfo
    _scan: PreparedScan | None = field(repr=False, default=None)
    _settings: Settings = field(repr=False, default=Settings())

    @property
    def auc(self) -> float:
        """The average over all groups, for the only model."""
        if self.metrics["model"].nunique() > 1:
            raise SparkEvalError("This result has several models, so no single auc. Read result.metrics.")
        return float(self.metrics["auc"].iloc[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupAucResult, (self.metrics, self.run)

    def _require_scan(self) -> PreparedScan:
        if self._scan is None:
            raise SparkEvalError("Each group's AUC needs the rows, which a pickled result lacks.")
        return self._scan

    def per_group(self) -> DataFrame:
        """Compute each group's AUC as a Spark DataFrame, which reads the rows again when it is used.

        Returns:
            A row per model and group, whose `auc` is null if the group has one class. With `by=`, a group has a row for
            its total, where the segment columns are null and `breakdown` is empty, and one for each of its segments.
        """
        spark = getattr(self._require_scan().source, "spark", None) or get_session(required_by="per_group()")
        from spark_eval.backends.spark.executor import to_dataframe

        return to_dataframe(spark, *compute_auc_per_group(self._require_scan(), self._settings))

    def write_groups(self, path: str | os.PathLike[str]) -> None:
        """Write the table of `per_group` as Parquet. On the local route this needs no Spark.

        Args:
            path: a directory that does not exist yet.

        Example:
            >>> rows = pd.DataFrame({"user": [1, 1, 2, 2], "y": [0, 1, 0, 1], "s": [1, 2, 4, 3]})
            >>> group_auc(rows, "y", "s", "user").write_groups(directory / "groups")
            >>> pd.read_parquet(directory / "groups").sort_values("user")["auc"].tolist()
            [1.0, 0.0]
        """
        with translate_os_errors("Cannot write the groups"):
            file_system, directory = resolve_file_system(os.fspath(path))
            if file_system.get_file_info(directory) is not None:
                raise SparkEvalError(f'"{os.fspath(path)}" already exists. Specify a new directory.')
            if self.run["route"] != "local":
                self.per_group().write.parquet(file_system.to_url(directory))
                return
            tables, schema = compute_auc_per_group(self._require_scan(), self._settings)
            with (
                file_system.create_file(f"{directory}/part-0.parquet") as stream,
                pq.ParquetWriter(stream, schema) as writer,
            ):
                for table in tables:
                    writer.write_table(table)


def group_auc(
    df: Any, label: str, score: str | Sequence[str], group: str, *, average: str = "impressions", **options: Any
) -> GroupAucResult:
    """Compute the exact AUC within each user or query, and average it.

    Groups with one class are excluded and counted. A row with no group counts as missing.

    Args:
        df, label, score, **options: as in `evaluate`.
        group: the column that identifies the user or query.
        average: each group's weight in the average: `"impressions"`, `"positives"` or `"equal"`.

    Returns:
        A `GroupAucResult`. Its `metrics` has `auc`, `groups`, `rows`, `groups_left_out`, `rows_left_out` and
        `rows_missing`.

    Example:
        >>> rows = pd.DataFrame({"user": [1, 1, 2, 2], "y": [0, 1, 0, 1], "s": [1, 2, 4, 3]})
        >>> group_auc(rows, "y", "s", "user").auc
        0.5
    """
    result = run_group_auc(*parse_call_arguments(df, options | {"label": label, "score": score}), group, average)
    totals = result.metrics[(result.metrics["segment"] == TOTAL_SEGMENT) & (result.metrics["rows_missing"] > 0)]
    for model, missing_count in zip(totals["model"], totals["rows_missing"], strict=True):
        emit_warning(f'"{model}": {missing_count:,} rows with a missing score, label, weight or group were left out.')
    return result


def run_group_auc(input_spec: Input, settings: Settings, group: str, average: str) -> GroupAucResult:
    validate_choice(average, "average", AVERAGES)
    if settings.label is None or not isinstance(group, str):
        raise SparkEvalError(
            f"group_auc needs one column as label and one as group, got {settings.label!r}, {group!r}."
        )

    def evaluate_groups(source: Source) -> GroupAucResult:
        scan = prepare_group_scan(source, settings, group)
        metrics = compute_average_auc(scan, settings, group, average)
        run: RunInfo = {"route": source.route, "route_reason": source.reason, "kernel": source.scan_counter.kernel}
        return GroupAucResult(metrics, run, scan, settings)

    return run_with_fallback(open_input_source(input_spec, add_group_key(settings, group)), evaluate_groups)
