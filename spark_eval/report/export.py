"""The export: a result's tables as a directory of CSV files or as one workbook."""

import os
from pathlib import Path

import pandas as pd

from spark_eval.analysis.result_state import ResultState
from spark_eval.core import limits
from spark_eval.core.serialization import coerce_to_frame
from spark_eval.report import provenance
from spark_eval.report.builtin_tables import get_builtin_table, get_paired_tests
from spark_eval.report.manifest import replace_exported_files
from spark_eval.report.narrative import build_sentences
from spark_eval.report.output import make_safe_names, resolve_local_path, write_atomically
from spark_eval.report.spreadsheets import MAX_SHEET_ROWS, to_csv, write_workbook


def collect_tables(result: ResultState) -> dict[str, pd.DataFrame]:
    """Return the report's tables with all rows and columns, its verdict and its provenance.

    A user's table whose name is already in use gets the suffix " (yours)".
    """
    paired_tests = get_paired_tests(result)
    sentences = [*build_sentences(result, paired_tests), *(f"Warning: {text}" for text in result.warnings)]
    tables = {"metrics": result.metrics, "verdict": pd.DataFrame({"verdict": sentences})}
    tables |= result.task.report.compute_export_tables(result)
    if paired_tests is not None:
        tables["compare"] = paired_tests
    for name, table in result.analyses.items():
        has_name_conflict = name in tables and get_builtin_table(result, name) is None
        tables[f"{name} (yours)" if has_name_conflict else name] = coerce_to_frame(table)
    for name, table in provenance.build_tables(result).items():
        tables.setdefault(name, table)
    return tables


def export_tables(tables: dict[str, pd.DataFrame], path: str | os.PathLike[str]) -> Path:
    """Write a workbook if `path` ends in `.xlsx`, and otherwise a directory of CSV files. Return the absolute path."""
    if os.fspath(path).lower().endswith(".xlsx"):
        hint = "Export to a directory of CSV files instead."
        limits.check_limit(max(map(len, tables.values())), MAX_SHEET_ROWS, "rows in a sheet", hint)
        with write_atomically(path) as temporary_path:
            write_workbook(tables, temporary_path)
    else:
        directory = resolve_local_path(path)
        with replace_exported_files(directory) as written_paths:
            for name, table in zip(make_safe_names(tables), tables.values(), strict=True):
                csv_path = directory / f"{name}.csv"
                with write_atomically(csv_path) as temporary_path:
                    to_csv(table, temporary_path)
                written_paths.append(csv_path)
    return Path(path).expanduser().resolve()
