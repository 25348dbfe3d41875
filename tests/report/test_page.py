"""The text and tables of the HTML report. `test_browser.py` opens it in a browser."""

import html

import numpy as np
import pandas as pd
import pytest
import yaml

import spark_eval
from spark_eval import Gate, evaluate
from spark_eval.core.task_registry import get_task
from spark_eval.report.page import render_report
from tests.support.datasets import generate_predictions
from tests.support.environment import PUBLIC_DATA_DIRECTORY, REPOSITORY_ROOT
from tests.support.reports import render_page_text


def test_page_every_table_is_rendered():
    result = evaluate(generate_predictions(500), "y", ["s", "other"], by="device")
    arguments = {
        "at_threshold": [0.3],
        "profit_curve": [{"tp": 1}],
        "partial_auc": [0.1],
        "grades": [[0.1, 0.3]],
        "test_auc": [0.7],
        "compare": ["s", "other"],
        "compare_segments": ["device=0", "device=1"],
    }
    options = {"operating_point": {"recall": 0.5}, "swap_sets": {"model": "s", "baseline": "other", "depth": 0.2}}
    for name, spec in get_task("binary").tables.items():
        if spec.compute is not None:
            result.analyses[name] = getattr(result, name)(*arguments.get(name, ()), **options.get(name, {}))
    user_table = pd.DataFrame(
        [[[1, 2], None, True]], columns=[7, "twice", "twice"], index=pd.Index(["north"], name="region")
    )
    result.analyses |= {"psi": user_table, "empty": user_table[:0], "totals": pd.Series({"cards": 1234.5})}
    page = render_report(result)
    assert [name for name in result.analyses if f'data-table="{name}' not in page] == ["empty"]
    page_text = render_page_text(result)
    for text in (
        "region 7 twice twice north [1, 2] True",
        "empty This table has no rows",
        "cards 1234.5",
        "Jeffreys p-value",
    ):
        assert text in page_text


def test_page_gate_verdicts_are_counted_with_failures_first():
    result = evaluate(generate_predictions(8000).assign(shop=lambda rows: rows.user % 400), "y", "s", by="shop")
    counts = result.check(Gate("auc", min=0.5, warn_min=0.6, segments="each", min_positives=2)).status.value_counts()
    text = render_page_text(result)
    assert (
        f"Of 400 gate verdicts, {counts['fail']} failed, {counts['warn']} warned, {counts['skipped']} skipped" in text
    )
    assert text.index(f"Failed and warned: {counts['fail'] + counts['warn']}") < text.index("Passed and skipped")


def test_page_remote_segments_are_plotted_and_all_selectable(force_distributed):
    force_distributed(max_collected_bins=100, max_binned_segments=0)
    frame = generate_predictions(20_000).assign(shop=lambda rows: rows.user % 50)
    result = evaluate(frame, "y", "s", by="shop")
    assert result.evaluation.histograms.map_remote_bins is not None
    assert result.plot.roc("shop=7").data[0].y == evaluate(frame[frame.shop == 7], "y", "s").plot.roc().data[0].y
    assert "can be chosen" not in render_page_text(result)


@pytest.mark.skipif(not PUBLIC_DATA_DIRECTORY.exists(), reason="the public tables are not in ../shared/data")
def test_validation_job_report_and_workbook_agree(spark, run_cli, tmp_path):
    """Uses the table of the R package riskr, split by a hash of the score since it has no dates."""
    job = yaml.safe_load((REPOSITORY_ROOT / "conf/validation.yaml").read_text()) | {
        "input": {"path": str(PUBLIC_DATA_DIRECTORY / "riskr_credit.csv"), "where": "pmod(hash(score), 10) >= 6"},
        "development": {"path": str(PUBLIC_DATA_DIRECTORY / "riskr_credit.csv"), "where": "pmod(hash(score), 10) < 6"},
        "label": "target",
        "positive": 0,
        "score": "score",
        "characteristics": {"features": ["score"]},
        "analyses": {"grades": {"edges": [0.8, 0.6, 0.4, 0.2], "pds": [0.12, 0.18, 0.26, 0.35, 0.47]}},
    }
    job["gates"][0] |= {"min": 0.25, "warn_min": 0.35}
    files = ["--report", tmp_path / "pack.html", "--export", tmp_path / "pack.xlsx"]
    output = run_cli("evaluate", "--config", yaml.safe_dump(job), *files, "--json")
    samples, sheets = output["compare_samples"][0], pd.read_excel(tmp_path / "pack.xlsx", sheet_name=None)
    assert samples["rows"] + samples["development_rows"] == 10_000
    assert (samples["gini"], samples["development_gini"]) == pytest.approx((0.353, 0.353), abs=0.03)
    assert list(sheets["grades"].jeffreys_p_value) == pytest.approx(
        [row["jeffreys_p_value"] for row in output["grades"]]
    )
    assert {"compare_samples", "psi", "characteristics", "gates", "verdict", "rows_used"} <= sheets.keys()
    facts, page = dict(sheets["evaluated"].to_numpy()), html.unescape((tmp_path / "pack.html").read_text())
    assert "< 6" in facts["Development sample"]
    assert [text for text in (*sheets["verdict"].verdict, facts["Input"], facts["Version"]) if text not in page] == []


def test_page_segment_columns_named_like_metrics_are_rendered():
    assert "k=1" in render_page_text(
        evaluate(generate_predictions(200).assign(k=1, groups=2, auc=3), "y", "s", by=["k", "groups", "auc"])
    )
    rows = generate_predictions(200).assign(auc="a", accuracy="b", query=np.arange(200) // 10)
    by = ["auc", "accuracy"]
    assert "ndcg" in str(spark_eval.evaluate_ranking(rows, "y", "s", group="query", by=by))
    assert "f1_macro" in str(spark_eval.evaluate_multiclass(rows, "y", ["s", "w"], classes=[0, 1], by=by))


def test_page_segment_column_named_k_is_not_described_as_list_length():
    text = render_page_text(evaluate(generate_predictions(50).assign(k=1), "y", "s", by="k"))
    assert "How many of the highest scores count" not in text


def test_report_characteristics_name_their_reference_and_moved_band(run_cli, tmp_path):
    frame = generate_predictions(2000).assign(shop="old")
    frame.to_parquet(tmp_path / "development.parquet")
    frame.to_parquet(tmp_path / "last_year.parquet")
    frame.assign(shop=np.where(frame.index % 2, "old", "new")).to_parquet(tmp_path / "current.parquet")
    job = {
        "input": str(tmp_path / "current.parquet"),
        "development": str(tmp_path / "development.parquet"),
        "characteristics": {"features": ["shop"], "reference": {"path": str(tmp_path / "last_year.parquet")}},
    }
    run_cli(
        "evaluate", "--config", yaml.safe_dump(job), "--label", "y", "--score", "s", "--export", tmp_path / "tables"
    )
    facts = dict(pd.read_csv(tmp_path / "tables/evaluated.csv").to_numpy())
    assert "last_year.parquet" in facts["Table characteristics"]
    assert "development.parquet" in facts["Table psi"]
    assert 'Its band "new" went from 0.0% to 50.0% of the rows.' in list(
        pd.read_csv(tmp_path / "tables/verdict.csv").verdict
    )


def test_report_command_keeps_user_table_named_history(run_cli, tmp_path):
    result = evaluate(generate_predictions(200), "y", "s")
    result.analyses["history"] = pd.DataFrame({"event": ["retrained"]})
    result.save(tmp_path / "store", "m", "2027-01-01")
    run_cli("report", tmp_path / "store", "--name", "m", "-o", tmp_path / "r.html", "--export", tmp_path / "tables")
    assert list(pd.read_csv(tmp_path / "tables/history_yours_.csv").event) == ["retrained"]
    assert list(pd.read_csv(tmp_path / "tables/history.csv").period) == ["2027-01-01"]
