"""The sentences that summarize a result."""

import html
import pickle
import re

import numpy as np
import pandas as pd
import pytest

import spark_eval
from spark_eval import evaluate
from spark_eval.report.builtin_tables import get_paired_tests
from spark_eval.report.charts.style import truncate_names
from spark_eval.report.narrative import build_sentences
from tests.support.datasets import generate_predictions
from tests.support.reports import LONG_MODEL_NAME_TEMPLATE, render_page_text


def test_verdict_claims_difference_only_after_significant_paired_test(force_distributed):
    frame = generate_predictions(20_000).assign(
        twin=lambda rows: rows.s + np.random.default_rng(0).normal(0, 1e-4, len(rows))
    )
    result = evaluate(frame, "y", ["s", "other", "twin"])
    assert "No paired test was made" in render_page_text(result)
    result.compare("other", "s"), result.compare("twin", "s")
    assert re.search(
        r'"other" is worse than "s".* which is significant \(p < 0.001, allowing for 2', render_page_text(result)
    )
    assert 'There is no clear difference between "twin" and "s"' in render_page_text(result)


def test_verdict_of_job_names_change_and_responsible_segment(run_cli, tmp_path):
    breakdowns = ["--by", "device", "--by", "country"]
    for day in (1, 2):
        frame = generate_predictions(20_000, day)
        frame.assign(s=frame.s.mask((frame.country == "FR") & (day == 2), 0.2)).to_parquet(tmp_path / f"{day}.parquet")
        outputs = ["--output", tmp_path / "store", "--name", "m", "--report", tmp_path / "r.html"]
        flags = ["--label", "y", "--score", "s", "--date", f"2027-01-0{day}", *breakdowns, *outputs]
        run_cli("evaluate", tmp_path / f"{day}.parquet", *flags)
    pattern = r'Since 2027-01-01, the AUC of "s" fell from .* is significant .* parts: the performance of country=FR'
    assert re.search(pattern, html.unescape((tmp_path / "r.html").read_text()))


def test_verdict_model_name_that_prefixes_another_stays_distinct():
    names = [LONG_MODEL_NAME_TEMPLATE.format("v1"), LONG_MODEL_NAME_TEMPLATE.format("v1") + "_with_bureau_data"]
    rows = pd.DataFrame({"y": [0, 1, 0, 1], names[0]: [0.1, 0.9, 0.2, 0.8], names[1]: [0.5, 0.4, 0.3, 0.6]})
    result = evaluate(rows, "y", names)
    verdict = " ".join(build_sentences(result, get_paired_tests(result)))
    assert set(re.findall('"(.*?)"', verdict)) == set(truncate_names(names))


@pytest.mark.parametrize("task", ["binary", "ranking"])
def test_verdict_of_stored_and_pickled_result_equals_original(tmp_path, task):
    frame = generate_predictions(3000).assign(query=lambda rows: rows.index // 10)
    if task == "binary":
        result = evaluate(frame, "y", ["s", "other"], by="country")
    else:
        result = spark_eval.evaluate_ranking(frame, "y", ["s", "other"], "query", by="country")
    pickled_result = pickle.loads(pickle.dumps(result))
    result.save(tmp_path, "m", "2027-01-01")
    expected = build_sentences(result, get_paired_tests(result))
    assert "The paired difference is" in expected[0]
    for copy in (pickled_result, spark_eval.load(tmp_path, "m")):
        assert build_sentences(copy, get_paired_tests(copy)) == expected
        assert "Paired comparison" in render_page_text(copy)


def test_verdict_of_report_command_equals_that_of_job(run_cli, tmp_path):
    for day in (1, 2):
        generate_predictions(3000, day).to_parquet(tmp_path / f"2027-01-0{day}.parquet")
    flags = ["--label", "y", "--score", "s,other", "--by", "country", "--min-auc", "0.5", "--threshold", "7"]
    for date in ("2027-01-01", "2027-01-02"):
        destination = ["--output", tmp_path / "store", "--name", "m", "--date", date, "--export", tmp_path / "job"]
        run_cli("evaluate", tmp_path / f"{date}.parquet", *flags, *destination)
    run_cli("report", tmp_path / "store", "--name", "m", "-o", tmp_path / "r.html", "--export", tmp_path / "rebuilt")
    assert (tmp_path / "rebuilt/verdict.csv").read_text() == (tmp_path / "job/verdict.csv").read_text()
