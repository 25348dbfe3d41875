"""Exports to a directory of CSV files and to a workbook."""

import csv
import resource
import signal

import openpyxl
import pandas as pd
import pytest

from spark_eval import Gate, SparkEvalError, evaluate
from tests.support.datasets import generate_predictions
from tests.support.reports import MARKUP_MODEL_NAME


def test_export_to_used_directory_removes_only_stale_tables(tmp_path):
    first_result = evaluate(generate_predictions(200), "y", "s")
    first_result.check(Gate("auc", min=0.5))
    first_result.analyses["notes"] = pd.DataFrame({"text": ["exported"]})
    first_result.export(tmp_path)
    user_files = {"notes.csv": "edited after the export", "grades.csv": "never exported"}
    for name, text in user_files.items():
        (tmp_path / name).write_text(text)
    assert (tmp_path / "gates.csv").exists()

    second_result = evaluate(generate_predictions(200, seed=5), "y", "s")
    second_result.export(tmp_path)
    assert not (tmp_path / "gates.csv").exists()
    assert pd.read_csv(tmp_path / "metrics.csv").auc[0] == pytest.approx(second_result.auc)
    assert {name: (tmp_path / name).read_text() for name in user_files} == user_files


def test_export_workbook_avoids_reserved_sheet_name(tmp_path):
    result = evaluate(generate_predictions(200), "y", "s")
    result.analyses["History"] = pd.DataFrame({"value": [7]})
    workbook = openpyxl.load_workbook(result.export(tmp_path / "tables.xlsx"))
    assert "history" not in map(str.lower, workbook.sheetnames)
    assert workbook["History_table"]["A2"].value == 7


@pytest.mark.parametrize("max_bytes", [1000, 100_000])
def test_export_failed_write_keeps_old_workbook(tmp_path, max_bytes):
    result, path = evaluate(generate_predictions(8 if max_bytes == 1000 else 2000), "y", "s"), tmp_path / "tables.xlsx"
    path.write_text("old")
    old_limits, old_handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, old_limits[1]))
    try:
        with pytest.raises(SparkEvalError, match=r"Cannot write .*tables\.xlsx.*File too large"):
            result.export(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, old_limits)
        signal.signal(signal.SIGXFSZ, old_handler)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("tables.xlsx", "old")]


def test_export_formula_like_text_stays_text(markup_result, tmp_path):
    sheet = openpyxl.load_workbook(markup_result.export(tmp_path / "tables.xlsx"))["metrics"]
    cells = [cell for row in sheet.iter_rows() for cell in row]
    assert {MARKUP_MODEL_NAME, "=cmd|x"} <= {cell.value for cell in cells}
    assert "f" not in {cell.data_type for cell in cells}
    markup_result.export(tmp_path / "tables")
    with open(tmp_path / "tables/metrics.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert not any(value.startswith("=") for row in rows for value in row.values())
    assert [float(row["auc"]) for row in rows] == list(markup_result.metrics.auc)


def test_export_user_table_gets_safe_name_and_escaped_text(markup_result, tmp_path):
    markup_result.export(tmp_path / "tables")
    assert [path.name for path in tmp_path.iterdir()] == ["tables"]
    csv_lines = (tmp_path / "tables/_mine_1_.csv").read_text("utf-8-sig").splitlines()
    assert csv_lines[:2] == ["'@note,year", "'=HYPERLINK(1),2026"]
    workbook = openpyxl.load_workbook(markup_result.export(tmp_path / "tables.xlsx"))
    assert workbook["_mine_1_"]["A2"].value == "=HYPERLINK(1)"
