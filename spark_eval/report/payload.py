"""The data that the page embeds for its scripts, truncated to a size limit."""

import base64
import dataclasses
import gzip
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from spark_eval.analysis.result_state import ResultState
from spark_eval.report.charts.style import Chart
from spark_eval.report.content import ReportTable, Section
from spark_eval.report.drilldown import DrilldownData, build_drilldown_data
from spark_eval.report.html_tables import FormattedTable, format_report_table
from spark_eval.report.output import make_safe_names

# The page must fit a 10 MB email attachment, of which plotly.js takes half.
MAX_DATA_BYTES = 4_200_000
MAX_SEGMENT_ROWS = 20_000  # of the tables `segments` and `gates`
MAX_TABLE_ROWS = 5_000
MAX_DRILLDOWN_GROUPS = 3_000
MIN_TABLE_ROWS = 10
MIN_SCALE = 0.001


@dataclass(frozen=True)
class Payload:
    """The charts and the tables by element id in page order, the drill-down, and all as base64 of gzipped JSON."""

    charts: dict[str, Chart]
    tables: dict[str, FormattedTable]
    drilldown: DrilldownData | None
    encoded: str


def build_payload(result: ResultState, sections: Sequence[Section]) -> Payload:
    """Encode the data of `sections`. The limits on rows and groups shrink together until it fits `MAX_DATA_BYTES`."""
    charts = _assign_chart_ids([chart for section in sections for chart in section.charts])
    panel = next((section.cutoff_panel for section in sections if section.cutoff_panel), None)
    fixed_data = {"charts": charts, "cutoff_panel": panel and {"axes": panel.axes, "curves": panel.curves}}
    tables = [table for section in sections for table in section.tables]
    tables_by_id = dict(zip(make_safe_names(table.name for table in tables), tables, strict=True))
    has_drilldown = any(section.has_drilldown for section in sections)
    drilldown = build_drilldown_data(result, MAX_DRILLDOWN_GROUPS) if has_drilldown else None

    scale = 1.0
    while True:
        formatted_tables = {
            table_id: format_report_table(table, result, _get_max_rows(table, scale))
            for table_id, table in tables_by_id.items()
        }
        if drilldown is not None:
            group_count = len(result.settings.models) + int(MAX_DRILLDOWN_GROUPS * scale)
            drilldown = replace(drilldown, groups=drilldown.groups[:group_count])
        table_data = {
            table_id: {"rows": formatted.rows, "csv": formatted.csv, "page_size": formatted.table.page_size}
            for table_id, formatted in formatted_tables.items()
        }
        encoded = _encode_data(fixed_data | {"tables": table_data, "drilldown": drilldown})
        if len(encoded) <= MAX_DATA_BYTES or scale < MIN_SCALE:
            return Payload(charts, formatted_tables, drilldown, encoded)
        scale *= min(0.95 * MAX_DATA_BYTES / len(encoded), 0.8)


def _get_max_rows(table: ReportTable, scale: float) -> int:
    max_rows = MAX_SEGMENT_ROWS if table.name in ("segments", "gates") else MAX_TABLE_ROWS
    return max(int(max_rows * scale), MIN_TABLE_ROWS)


def _assign_chart_ids(charts: Sequence[Chart]) -> dict[str, Chart]:
    """Give each chart the id `chart-<name>`, with the suffix -2, -3 and so on where a name repeats."""
    name_counts: Counter[str] = Counter()
    charts_by_id = {}
    for chart in charts:
        name_counts[chart.name] += 1
        suffix = f"-{name_counts[chart.name]}" if name_counts[chart.name] > 1 else ""
        charts_by_id[f"chart-{chart.name}{suffix}"] = chart
    return charts_by_id


def _encode_data(data: dict[str, Any]) -> str:
    text = json.dumps(data, default=_to_json_value, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def _to_json_value(value: Any) -> Any:
    """Convert a dataclass or a numpy scalar."""
    return vars(value) if dataclasses.is_dataclass(value) else value.item()
