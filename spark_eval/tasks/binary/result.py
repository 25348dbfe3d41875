"""The result of a binary evaluation."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from spark_eval.analysis import attribution, comparison, curves, stability, uncertainty
from spark_eval.analysis import calibration as calibration_tables
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.state import iter_bin_batches
from spark_eval.analysis.table_arguments import PerModel
from spark_eval.api.base import BaseResult, make_table_method
from spark_eval.backends.spark.session import get_session
from spark_eval.core.bins import Bins
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.group_tables import attach_group_columns, to_public_table
from spark_eval.metrics import confusion
from spark_eval.metrics.unlabelled import mask_label_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Result(BaseResult):
    """The metrics of every model and segment, and the score histograms from which all further tables follow.

    Tables are pandas DataFrames that begin with `model`, `segment` and the segment's typed values. A result can be
    pickled; the copy cannot rescan the rows, and behaves like a stored result.
    """

    curve = make_table_method("curve", curves.curve)
    gains = make_table_method("gains", curves.gains)
    at_threshold = make_table_method("at_threshold", curves.at_threshold)
    best_threshold = make_table_method("best_threshold", curves.best_threshold)
    operating_point = make_table_method("operating_point", curves.operating_point)
    profit_curve = make_table_method("profit_curve", curves.profit_curve)
    partial_auc = make_table_method("partial_auc", curves.partial_auc)
    calibration = make_table_method("calibration", calibration_tables.calibration)
    calibration_summary = make_table_method("calibration_summary", calibration_tables.calibration_summary)
    grades = make_table_method("grades", calibration_tables.grades)
    bootstrap = make_table_method("bootstrap", uncertainty.bootstrap)
    test_auc = make_table_method("test_auc", uncertainty.test_auc)
    compare_segments = make_table_method("compare_segments", comparison.compare_segments)
    swap_sets = make_table_method("swap_sets", comparison.swap_sets)
    across_folds = make_table_method("across_folds", comparison.across_folds)

    @property
    def auc(self) -> float:
        """The probability that a positive outranks a negative, a tie counting half; NaN with one class."""
        return self._get_total_metric("auc")

    @property
    def gini(self) -> float:
        """Twice the AUC, minus 1."""
        return self._get_total_metric("gini")

    @property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov statistic: the maximum of |TPR - FPR| over all thresholds."""
        return self._get_total_metric("ks")

    def _get_total_metric(self, name: str) -> float:
        if len(self.settings.models) > 1:
            raise SparkEvalError(
                f"This result has {len(self.settings.models)} models, so no single {name}. Read result.metrics."
            )
        return float(self.evaluation.metrics[name][0])

    def compare(self, model: str, baseline: str, *, level: float | None = None) -> pd.DataFrame:
        return self._record_comparison(
            comparison.compare(self.evaluation, model, baseline, level=level), model, baseline
        )

    compare.__doc__ = inspect.getdoc(comparison.compare)

    def compare_samples(self, development: Result) -> pd.DataFrame:
        """Compare discrimination with the development sample, by DeLong's unpaired test. Also kept in `analyses`.

        Args:
            development: the result of the development sample, which must share no rows with this one.

        Returns:
            A row per model and segment: `auc`, `gini` and `ks`, the same with the prefix `development_`,
            `auc_difference`, `gini_difference`, `ci_low`, `ci_high` and `p_value`.

        Example:
            >>> result.compare_samples(two_models)["gini_difference"].tolist()
            [0.0]
        """
        self.analyses["compare_samples"] = comparison.compare_samples(self.evaluation, _get_evaluation(development))
        return self.analyses["compare_samples"]

    def psi(self, reference: Result, bands: int = 10, *, edges: PerModel | None = None) -> pd.DataFrame:
        """Compute the population stability index (PSI) of the scores against an earlier result.

        Args:
            reference: the earlier result, with or without labels.
            bands: the number of quantile bins of `reference`.
            edges: fixed bin edges instead, for all models or as a dict per model.

        Returns:
            A row per model and segment: `psi`, `smoothed_bands` and `note`.

        Example:
            >>> result.psi(result)["psi"].tolist()
            [0.0]
        """
        self.table_requests["psi"] = functools.partial(
            stability.compute_psi, reference=_get_evaluation(reference), bands=bands, edges=edges
        )
        return self.table_requests["psi"](self.evaluation)

    def psi_bands(self, reference: Result, bands: int = 10, *, edges: PerModel | None = None) -> pd.DataFrame:
        """Compute each bin's contribution to `psi`.

        Args:
            reference, bands, edges: as in `psi`.

        Returns:
            A row per model, segment and `band`: `score_from`, `score_to`, `reference_share`, `current_share`, `psi`,
            and `smoothed`, which marks a bin that is empty on one side and counts half a row there.

        Example:
            >>> result.psi_bands(result, edges=[0.5])["current_share"].tolist()
            [0.5, 0.5]
        """
        self.table_requests["psi_bands"] = functools.partial(
            stability.compute_psi_bands, reference=_get_evaluation(reference), bands=bands, edges=edges
        )
        return self.table_requests["psi_bands"](self.evaluation)

    def explain(self, before: Result, by: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Attribute the change of AUC since an earlier result to the mix of segments and to their performance.

        It needs no rows. The table is also kept in `analyses`.

        Args:
            before: the earlier result.
            by: one breakdown; by default, every breakdown that both results have.

        Returns:
            For each `breakdown`, a block of rows that adds up to the whole change: `share_before`, `share_after`,
            `auc_before`, `auc_after`, `mix`, `performance` and `p_value`. The breakdown that concentrates the change
            comes first.

        Example:
            >>> by_sample.explain(by_sample)[["mix", "performance"]].values.sum().item()
            0.0
        """
        self.analyses["explain"] = attribution.explain_auc_change(self.evaluation, _get_evaluation(before), by)
        self.run["explained_against"] = before.run.get("date")
        return self.analyses["explain"]

    def curve_frame(self, points: int = curves.CURVE_POINTS) -> DataFrame:
        """Compute `curve` as a Spark DataFrame, for more segments than the driver can hold. It may rescan the rows.

        Args:
            points: as in `curve`.

        Returns:
            A Spark DataFrame with the columns of `curve`.
        """
        evaluation, settings, points = self.evaluation, self.settings, curves.validate_point_count(points)
        source = evaluation.aggregation and evaluation.aggregation.scan.source
        spark = getattr(source, "spark", None) or get_session(required_by="curve_frame()")
        from spark_eval.backends.spark.executor import to_dataframe

        has_labels = evaluation.has_labels

        def iter_curve_tables(groups: pa.Table, bins: Bins) -> Iterator[pa.Table]:
            for chunk_groups, chunk_bins in iter_bin_batches(groups, bins):
                columns = confusion.compute_curve(chunk_bins, points, settings.thresholds)
                yield to_public_table(
                    attach_group_columns(chunk_groups, columns if has_labels else mask_label_columns(columns)), settings
                )

        assert evaluation.bins is not None
        in_memory_tables = list(
            iter_curve_tables(evaluation.groups.take(evaluation.in_memory_group_indices), evaluation.bins)
        )
        schema, map_remote_bins = in_memory_tables[0].schema, evaluation.histograms.map_remote_bins
        df = to_dataframe(spark, in_memory_tables, schema)
        if map_remote_bins is None:
            return df
        return df.union(to_dataframe(spark, map_remote_bins(iter_curve_tables), schema))


def _get_evaluation(result: object) -> Evaluation:
    if not isinstance(result, Result):
        raise SparkEvalError(
            f"Compare with a result of evaluate, score_distribution or load, not a {type(result).__name__}."
        )
    return result.evaluation
