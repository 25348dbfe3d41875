"""Writers of CSV files and Excel workbooks. Neither lets a spreadsheet evaluate text as a formula."""

import datetime
import decimal
import io
import math
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spark_eval.core.errors import SparkEvalError
from spark_eval.report.output import make_safe_names

MAX_SHEET_ROWS = 1_048_575  # Excel's limit, less the header
MAX_SHEET_NAME_LENGTH = 31
MAX_EXACT_INTEGER = 1e15  # Excel keeps 15 digits, so a larger integer is written as text
RESERVED_SHEET_NAME = "history"  # Excel uses it for change tracking
COLUMN_WIDTHS = {"verdict": 140, "explanation": 100, "fact": 30, "gate": 40, "segment": 28, "note": 28}


def to_csv(table: pd.DataFrame, path: Path | None = None) -> str:
    """Return `table` as CSV, or write it to `path` and return an empty string.

    A file starts with a byte-order mark, which makes Excel read it as UTF-8.
    """
    escaped = table.rename(columns=_escape_formula)
    for column_index, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            values = table.iloc[:, column_index].astype(object)
            escaped.isetitem(column_index, values.map(_escape_formula, na_action="ignore"))
    return escaped.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n") or ""


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate, since a CSV cell has no type."""
    if isinstance(value, str) and (value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))):
        return f"'{value}"
    return value


def write_workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    """Write one sheet per table. A failure to write raises `OSError`."""
    import xlsxwriter

    table_names = [f"{name}_table" if str(name).casefold() == RESERVED_SHEET_NAME else name for name in tables]
    sheet_names = make_safe_names(table_names, MAX_SHEET_NAME_LENGTH)
    content = io.BytesIO()
    try:
        with xlsxwriter.Workbook(content, {"constant_memory": True}) as workbook:
            header_format = workbook.add_format({"bold": True})
            for sheet_name, table in zip(sheet_names, tables.values(), strict=True):
                _write_sheet(workbook.add_worksheet(sheet_name), table, header_format)
    except xlsxwriter.exceptions.FileCreateError as error:
        os_error = error.args[0]
        traceback.clear_frames(os_error.__traceback__)  # closes xlsxwriter's zip file while `content` is still open
        raise os_error from None
    except xlsxwriter.exceptions.FileSizeError:
        raise SparkEvalError("The tables are too large for a workbook. Export to a directory of CSV files.") from None
    path.write_bytes(content.getbuffer())


def _write_sheet(sheet: Any, table: pd.DataFrame, header_format: Any) -> None:
    sheet.freeze_panes(1, 0)
    for column_index, header in enumerate(map(str, table.columns)):
        sheet.set_column(column_index, column_index, COLUMN_WIDTHS.get(header, max(len(header) + 2, 12)))
        sheet.write_string(0, column_index, header, header_format)
    for row_index, values in enumerate(table.itertuples(index=False, name=None), start=1):
        for column_index, value in enumerate(values):
            if isinstance(value, float) and math.isfinite(value):
                sheet.write_number(row_index, column_index, value)
            elif isinstance(value, bool | np.bool_):
                sheet.write_boolean(row_index, column_index, bool(value))
            elif isinstance(value, int | np.integer | decimal.Decimal) and abs(float(value)) < MAX_EXACT_INTEGER:
                sheet.write_number(row_index, column_index, float(value))
            elif pd.isna(value) is not True:
                text = value.isoformat() if isinstance(value, datetime.date) else str(value)
                sheet.write_string(row_index, column_index, text)
