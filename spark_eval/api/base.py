"""The base class of every task's result."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import pandas as pd

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.paired_tests import record_paired_tests
from spark_eval.analysis.result_state import ResultState, count_verdicts, get_run_status
from spark_eval.api.pickling import reduce_result, restore_result
from spark_eval.core.periods import parse_period
from spark_eval.core.serialization import to_json_value
from spark_eval.core.task_registry import get_task
from spark_eval.gates.evaluator import check_gates
from spark_eval.gates.history import RunHistory
from spark_eval.gates.rules import Gate, parse_gates
from spark_eval.store import writer
from spark_eval.store.repository import RunRepository
from spark_eval.store.resolver import Location

if TYPE_CHECKING:
    from spark_eval.report.plots import Plots

P = ParamSpec("P")


def make_table_method(
    name: str,
    table: Callable[Concatenate[Evaluation, P], pd.DataFrame],
) -> Callable[Concatenate[ResultState, P], pd.DataFrame]:
    """Wrap a table function as a result method that records its arguments under `name`, for gates on that table."""

    @functools.wraps(table)
    def compute_table(self: ResultState, /, *arguments: P.args, **options: P.kwargs) -> pd.DataFrame:
        frame = table(self.evaluation, *arguments, **options)
        self.table_requests[name] = lambda evaluation: table(evaluation, *arguments, **options)
        return frame

    return compute_table


class BaseResult(ResultState):
    """The methods and attributes of `Result`, `MulticlassResult` and `RankingResult`.

    Attributes:
        metrics: the main table, with a row per model and segment. An undefined metric is null, with the reason in
            `note`.
        analyses: further tables by name, which are stored, reported and exported with the result.
        warnings: messages about the input and the metrics.
        run: how the result was computed: `version`, `route`, `route_reason`, `path`, `kernel`, `scans` and more.
    """

    def _record_comparison(self, table: pd.DataFrame, model: str, baseline: str) -> pd.DataFrame:
        """Keep `table` in `analyses["compare"]`, replacing any earlier comparison of the same pair."""
        recorded = self.analyses.get("compare", table)
        other_pairs = recorded[(recorded["model"] != model) | (recorded["baseline"] != baseline)]
        self.analyses["compare"] = pd.concat([other_pairs, table], ignore_index=True) if len(other_pairs) else table
        return table

    def check(
        self,
        gates: Sequence[Gate | dict[str, Any]] | Gate,
        *,
        store: Location | None = None,
        name: str | None = None,
        date: Any = None,
        first_run: bool = False,
    ) -> pd.DataFrame:
        """Evaluate quality gates, and append their verdicts to `analyses["gates"]`.

        Args:
            gates: a `Gate`, or a list of gates or of dicts with their attributes.
            store, name, date: where this run belongs. Gates against earlier runs need all three. With them, every gate
                also fails on a segment or model that the previous run had and this one lacks.
            first_run: do not raise if the store or the name does not exist yet.

        Returns:
            A row per verdict, with `gate`, `model`, `segment`, `status`, `value`, the limits, `reason` and
            `explanation`.

        Example:
            >>> print(result.check([Gate("auc", min=0.7, warn_min=0.8)])["explanation"][0])
            auc of "s" is 0.75; it must be >= 0.7 and should be >= 0.8. Beyond the warning limit.
        """
        parsed_gates = parse_gates(gates)
        if store is None or name is None or date is None:
            return check_gates(self, parsed_gates, None)
        repository = RunRepository(store, name)
        period = repository.resolve_period(parse_period(date))
        if not first_run and any(gate.needs_store for gate in parsed_gates):
            repository.require_runs("If this is the model's first run, pass first_run=True.")
        return repository.retry_read(lambda: check_gates(self, parsed_gates, RunHistory(repository, period)))

    def save(self, store: Location, name: str, date: Any) -> None:
        """Store the result atomically, replacing any run with the same name and period.

        Args:
            store: a path, or `"catalog:DATABASE"`.
            name: the name of the series of runs.
            date: a date; a datetime or `"2027-01-04T09"` (an hour); `"2027-01"` (a month); or `"2027-Q1"`.

        Example:
            >>> result.save(directory, "cards", "2027-Q1")
        """
        record_paired_tests(self)
        writer.save_result(self, store, name, parse_period(date))

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON values.

        Returns:
            `settings`, `run`, `warnings`, `status`, `verdicts`, and `metrics` and each analysis as a list of rows. An
            analysis whose name is one of the other keys gets the prefix `analysis_`.

        Example:
            >>> result.to_dict()["metrics"][0]["auc"]
            0.75
        """
        gates = self.analyses.get("gates")
        summary = {
            "status": get_run_status(gates),
            "verdicts": count_verdicts(gates),
            "warnings": self.warnings,
            "run": self.run,
        }
        entries = {"metrics": self.metrics, "settings": self.settings.to_dict()} | summary
        tables = {f"analysis_{name}" if name in entries else name: table for name, table in self.analyses.items()}
        return to_json_value(tables | entries)

    def report(self, path: str | os.PathLike[str], *, title: str | None = None) -> str:
        """Write the report as one HTML file that works offline.

        Args:
            path: the file to write.
            title: the page's heading.

        Returns:
            The file's path.

        Example:
            >>> result.report(directory / "report.html").endswith("report.html")
            True
        """
        from spark_eval.report.page import write_report

        return str(write_report(self, path, title))

    def export(self, path: str | os.PathLike[str]) -> str:
        """Write the result's tables for a spreadsheet.

        Args:
            path: a workbook if it ends in `.xlsx`; otherwise a directory, which gets one CSV file per table.

        Returns:
            The path that was written.

        Example:
            >>> result.export(directory / "tables.xlsx").endswith("tables.xlsx")
            True
        """
        from spark_eval.report.export import collect_tables, export_tables

        return str(export_tables(collect_tables(self), path))

    def log_to_mlflow(self, *, prefix: str = "", step: int | None = None) -> str:
        """Log the totals' metrics, all tables and the report to MLflow's active run, or to a new one.

        Args:
            prefix: text to put before each metric's name.
            step: the step of the logged metrics.

        Returns:
            The id of the MLflow run.
        """
        from spark_eval.report.mlflow_logging import log_result

        return log_result(self, prefix, step)

    @property
    def plot(self) -> Plots:
        """The report's charts as Plotly figures: `plot.roc()`, `plot.lift()` and so on."""
        from spark_eval.report.plots import Plots

        return Plots(self)

    def __repr__(self) -> str:
        from spark_eval.report.terminal import format_summary

        return format_summary(self)

    def _repr_html_(self) -> str:
        from spark_eval.report.terminal import format_summary_html

        return format_summary_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        record_paired_tests(self)
        return reduce_result(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore_result(self, state)


def create_result(state: ResultState) -> Any:
    """Wrap `state` in its task's result class."""
    result = get_task(state.settings.task).result_class(state.evaluation, state.run, state.pooled_parts)
    result.analyses = state.analyses
    return result
