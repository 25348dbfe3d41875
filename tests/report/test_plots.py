"""Plots and notebook representations of a result."""

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval.report.charts.style import truncate_names
from tests.support import reports
from tests.support.reports import LONG_MODEL_NAME_TEMPLATE


def test_notebook_repr_and_plot_escape_markup(markup_result):
    assert f"{markup_result.metrics.auc[0]:.4f}" in repr(markup_result)
    assert "&lt;b&gt;模型" in markup_result._repr_html_()
    assert "<img" not in markup_result._repr_html_()
    plot = markup_result.plot.roc("country=DE")
    curve = markup_result.curve(600).query("model == 's' and segment == 'country=DE'")
    assert list(plot.data[0].y) == pytest.approx(list(curve.tpr), abs=1e-6)
    assert "<b>" not in plot.data[1].name


def test_truncate_names_long_and_similar_stay_distinct():
    names = [
        LONG_MODEL_NAME_TEMPLATE.format("v1"),
        LONG_MODEL_NAME_TEMPLATE.format("v2"),
        "x" * 60 + "a",
        "x" * 60 + "b",
        "x" * 59 + "y" + "z" * 50,
        "short",
    ]
    truncated = truncate_names(names)
    assert len(set(truncated)) == 6
    assert max(map(len, truncated)) <= 40
    assert "_v1_" in truncated[0]
    assert "_v2_" in truncated[1]
    assert (truncated[2][-1], truncated[3][-1], truncated[5]) == ("a", "b", "short")


@pytest.mark.parametrize(
    "periods",
    [
        ["2027-01-04T22", "2027-01-04T23", "2027-01-05T01"],
        ["2026-12-30", "2026-12-31", "2027-01-02"],
        ["2026-11", "2026-12", "2027-02"],
        ["2026-Q3", "2026-Q4", "2027-Q2"],
    ],
)
def test_trend_plot_each_period_unit_labels_its_axis(markup_result, periods):
    history = pd.concat([markup_result.metrics.assign(date=None, period=period) for period in periods])
    plot = markup_result.plot.trend(history)
    tick_labels = dict(zip(plot.layout.xaxis.tickvals, plot.layout.xaxis.ticktext, strict=True))
    assert list(plot.data[0].x) == [0, 1, 3]
    assert [tick_labels[offset] for offset in plot.data[0].x] == periods


@pytest.mark.slow
def test_plot_binary_result_has_every_chart_and_complete_waterfall(tmp_path):
    result = reports.make_credit_result(tmp_path)
    for name in dir(result.plot):
        if not name.startswith("_") and name not in ("confusion", "at_k"):
            assert getattr(result.plot, name)().data, name
    rising_bars, falling_bars, *_ = result.plot.explain(model=LONG_MODEL_NAME_TEMPLATE.format("v2")).data
    total = result.analyses["explain"].query("segment == 'all'").drop_duplicates("model").iloc[1]
    assert sum(rising_bars.x) + sum(falling_bars.x) == pytest.approx(total.auc_after - total.auc_before, abs=1e-4)


def test_plot_multiclass_result_matches_its_tables():
    result = reports.make_multiclass_result()
    matrix = result.confusion_matrix("q", "country=FR")
    expected = matrix.div(matrix.sum(axis=1), axis=0).to_numpy()
    assert np.array(result.plot.confusion("country=FR", model="q").data[0].z) == pytest.approx(expected, abs=1e-4)
    assert [trace.name for trace in result.plot.roc().data] == [*result.classes, "random"]


def test_plot_ranking_result_matches_metrics_and_rejects_other_charts():
    result = reports.make_ranking_result()
    assert list(result.plot.at_k("map").data[0].y) == pytest.approx(list(result.metrics["map"][:4]), abs=1e-6)
    with pytest.raises(spark_eval.SparkEvalError, match="is for binary results"):
        result.plot.lift()
    with pytest.raises(spark_eval.SparkEvalError, match="is for binary or multiclass results, and this is a ranking"):
        result.plot.roc()


def test_confusion_plot_large_count_is_not_abbreviated():
    rows = pd.DataFrame({"y": ["a", "b"], "guess": ["a", "b"], "w": [1_234_567, 2]})
    plot = spark_eval.evaluate_multiclass(rows, "y", predicted="guess", weight="w").plot.confusion()
    assert plot.data[0].hovertext[0][0] == "a as a: 1,234,567 weight"
