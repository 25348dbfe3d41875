"""The default `TaskReport`, on an external task whose primary metric is better when it is lower."""

from dataclasses import replace

import pandas as pd
import pytest

from spark_eval import SparkEvalError
from spark_eval.api.evaluation import evaluate_task
from spark_eval.core.task_registry import register_task, unregister_task
from spark_eval.report.builtin_tables import get_builtin_table
from spark_eval.report.content import Section
from spark_eval.report.drilldown import build_drilldown_data
from spark_eval.report.narrative import build_sentences
from spark_eval.report.sections import build_sections
from spark_eval.report.task_report import TaskReport
from spark_eval.report.terminal import format_terminal_table
from tests.support import toy_task
from tests.support.reports import render_page_text

# The errors of "good" are 1, 3 and 2 by shop, and those of "bad" are twice that.
ROWS = pd.DataFrame({"<y>": 10.0, "good": [11.0, 13.0, 12.0], "bad": [12.0, 16.0, 14.0], "shop": ["a", "b", "c"]})


@pytest.fixture
def result():
    register_task(toy_task.SPEC)
    yield evaluate_task("error", ROWS, label="<y>", score=["bad", "good"], by="shop")
    unregister_task(toy_task.SPEC.name)


def test_default_sections_with_declared_table_use_its_spec(result):
    result.analyses["bias"] = toy_task.compute_bias_table(result.evaluation)
    sections = build_sections(result, None)
    assert [section.title for section in sections] == [
        "Metrics",
        "Segments",
        "Bias of the scores",
        "What was evaluated",
    ]
    assert [table.name for table in sections[2].tables] == ["bias", "bias_by_segment"]


def test_default_page_escapes_label_and_shows_headline_metric(result):
    text = render_page_text(result)
    assert "The label is <y> ." in text
    assert "good all rows Mean error 2.0000" in text


def test_default_segments_lower_is_better_are_sorted_worst_first(result):
    segments = next(section for section in build_sections(result, None) if section.title == "Segments")
    assert list(segments.tables[0].rows.mean_error) == [6, 4, 3, 2, 2, 1]
    assert segments.charts[0].title == "Mean error by segment, highest first"
    assert [label["text"] for label in segments.charts[0].layout["annotations"]] == ["shop=b", "shop=c", "shop=a"]


def test_default_drilldown_lower_is_better_keeps_totals_and_worst_group(result):
    drilldown = build_drilldown_data(result, max_segment_groups=1)
    assert drilldown.headers == ["Rows", "Mean error"]
    assert {group.key: group.rows for group in drilldown.groups} == {
        ("bad", "all"): [("3", "4.0000")],
        ("good", "all"): [("3", "2.0000")],
        ("bad", "shop=b"): [("1", "6.0000")],
    }


def test_default_verdict_lower_is_better_names_lowest_model(result):
    assert build_sentences(result, None)[0].startswith('The lowest mean error is 2.0000, of "good"; the highest is 4.0')
    test = {"model": "good", "segment": "all", "baseline": "bad", "mean_error_difference": -2.0, "p_value": 0.0}
    assert build_sentences(result, pd.DataFrame([test]))[0].startswith('"good" is better than "bad"')


def test_default_accuracy_with_error_bound_is_not_called_exact(result):
    describe_accuracy = result.task.report.describe_accuracy
    assert describe_accuracy(result.metrics) == "Every metric is exact."
    assert "within its error bound" in describe_accuracy(result.metrics.assign(mean_error_error_bound=0.1))


def test_default_totals_without_display_columns_show_all_metrics(result, monkeypatch):
    tables = dict(result.task.tables, metrics=replace(result.task.tables["metrics"], display_columns=()))
    monkeypatch.setattr(result.task, "tables", tables)
    assert {"model", "rows", "mean_error"} <= set(result.task.report.build_totals_table(result).columns)


def test_default_plots_have_segments_and_reject_other_tasks_charts(result):
    assert [trace.name for trace in result.plot.segments().data] == ["bad", "good"]
    with pytest.raises(SparkEvalError, match="is for ranking results"):
        result.plot.at_k()


def test_terminal_table_of_external_task_shows_counts_and_headline_metric(result):
    header = format_terminal_table(result.task, "metrics", result.metrics, None).splitlines()[0]
    assert header.split() == ["model", "segment", "rows", "mean_error"]


def test_subclass_section_and_finding_appear_in_page(result, monkeypatch):
    class ResidualReport(TaskReport):
        def iter_metric_sections(self, result):
            yield Section("Residuals", "One line on them.")

        def iter_findings(self, result):
            yield "The residuals are positive."

    monkeypatch.setattr(result.task, "report", ResidualReport(result.task))
    text = render_page_text(result)
    assert "Residuals One line on them." in text
    assert "The residuals are positive." in text


def test_get_builtin_table_of_other_task_requires_its_columns(result):
    result.analyses["psi"] = pd.DataFrame({"model": ["good"], "segment": "all", "psi": 0.1, "smoothed_bands": 0})
    assert get_builtin_table(result, "psi") is result.analyses["psi"]
    result.analyses["psi"] = pd.DataFrame({"psi": [0.1]})
    assert get_builtin_table(result, "psi") is None
