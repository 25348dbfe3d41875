"""Renders the report: one self-contained HTML file."""

import os
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path

import jinja2

from spark_eval.analysis.result_state import ResultState, count_verdicts
from spark_eval.report.builtin_tables import get_builtin_table, get_paired_tests
from spark_eval.report.charts.style import COLORS
from spark_eval.report.column_labels import get_column_description
from spark_eval.report.content import LabelDescription
from spark_eval.report.formatting import format_cell, format_interval, format_level, select_totals
from spark_eval.report.html_tables import format_header
from spark_eval.report.narrative import build_sentences
from spark_eval.report.output import write_atomically
from spark_eval.report.payload import build_payload
from spark_eval.report.sections import OVERVIEW_METRIC_COUNT, build_sections

MAX_WARNINGS = 20
# The scripts are concatenated in this order, and share one scope.
SCRIPT_NAMES = ("data", "state", "downloads", "charts", "tables", "cutoff", "drilldown", "layout", "main")
_NO_LABELS = LabelDescription("They have no labels yet, so only the scores are shown.")


@dataclass(frozen=True)
class MetricCard:
    """One model's headline metrics as (title, value), with the primary metric's interval or else the note."""

    model: str
    color: str
    metrics: list[tuple[str, str]]
    footnote: str


def write_report(result: ResultState, path: str | os.PathLike[str], title: str | None) -> Path:
    """Write the report to `path` atomically, and return the absolute path."""
    page = render_report(result, title)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
    return Path(path).expanduser().resolve()


def render_report(result: ResultState, title: str | None = None) -> str:
    """Return the report's HTML. `title` defaults to the run's name."""
    paired_tests = get_paired_tests(result)
    sections = build_sections(result, paired_tests)
    payload = build_payload(result, sections)
    gates = get_builtin_table(result, "gates")
    has_labels, model_count = result.settings.label is not None, len(result.settings.models)
    card_metrics = result.task.headline_metrics[:OVERVIEW_METRIC_COUNT]

    def build_glossary(column_names: list[str]) -> list[tuple[str, str]]:
        entries = [(format_header(name, result), get_column_description(name, result.task)) for name in column_names]
        return [(header, description) for header, description in entries if description]

    return _load_template().render(
        title=title or result.run.get("name") or "Model evaluation",
        run=result.run,
        row_count=result.metrics["rows"].iloc[0].item(),
        label_description=result.task.report.describe_labels(result) if has_labels else _NO_LABELS,
        verdicts=count_verdicts(gates) if gates is not None and len(gates) else None,
        sentences=build_sentences(result, paired_tests),
        cards=_build_cards(result, card_metrics) if has_labels else [],
        card_metrics=card_metrics,
        model_count=model_count,
        segment_group_count=result.evaluation.groups.num_rows - model_count,
        warnings=result.warnings,
        max_warnings=MAX_WARNINGS,
        sections=sections,
        chart_ids=iter(payload.charts),
        formatted_tables=iter(payload.tables.items()),
        drilldown=payload.drilldown,
        encoded_data=payload.encoded,
        format_header=partial(format_header, result=result),
        build_glossary=build_glossary,
        stylesheet=_read_asset("page.css"),
        script="\n".join(_read_asset(f"{name}.js") for name in SCRIPT_NAMES),
        plotly=(resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals["next"] = next
    environment.filters["format_count"] = partial(format_cell, "rows")
    return environment.from_string(_read_asset("page.html"))


def _read_asset(name: str) -> str:
    return (resources.files("spark_eval.report") / "assets" / name).read_text(encoding="utf-8")


def _build_cards(result: ResultState, metric_names: tuple[str, ...]) -> list[MetricCard]:
    report = result.task.report
    primary = report.get_primary_metric(result)
    # A qualifier of the primary metric's title, such as " at 10", applies to every metric of its row.
    qualifier = primary.title.removeprefix(result.task.metric_specs[primary.name].title)
    totals = select_totals(report.select_primary_rows(result.metrics))
    cards = []
    for row, color in zip(totals.to_dict("records"), COLORS, strict=False):
        metrics = [(format_header(name, result) + qualifier, format_cell(name, row[name])) for name in metric_names]
        interval = format_interval(row.get(f"{primary.name}_ci_low"), row.get(f"{primary.name}_ci_high"))
        if interval:
            footnote = f"{format_level(result.settings.level)} interval of the {primary.title}: {interval}"
        else:
            footnote = format_cell("", row["note"])
        cards.append(MetricCard(row["model"], color, metrics, footnote))
    return cards
