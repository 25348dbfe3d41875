"""Jobs end to end: backfills, date columns, secrets and additional tables."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import spark_eval
from tests.support.commands import DATED_PREDICTIONS, LABEL_AND_SCORE_FLAGS
from tests.support.environment import every_route
from tests.support.oracles import compute_sklearn_metrics
from tests.support.simulations import FEATURES, simulate_correct_model


def test_backfill_date_range_stores_verdicts_and_rolls_up(run_cli, dated_predictions_path, tmp_path):
    output_flags = ["--output", tmp_path / "out", "--name", "m"]
    job = [
        "evaluate",
        dated_predictions_path,
        *LABEL_AND_SCORE_FLAGS,
        "--date-column",
        "day",
        *output_flags,
        "--config",
        "store_report: false",
    ]
    days = run_cli(*job, "--from", "2027-01-01", "--to", "2027-01-03", "--exit-zero", "--json")["days"]
    assert [day["status"] for day in days] == ["passed", "passed", "no data"]
    assert "degraded" in run_cli(*job, "--date", "2027-01-02", "--min-auc", "0.99", "--tag", "second", code=3)
    store_flags = [tmp_path / "out", "--name", "m"]
    for day, code in ((1, 0), (2, 3), (3, 4), (4, 5)):
        run_cli("check", *store_flags, "--date", f"2027-01-0{day}", code=code)
    run_cli("check", *store_flags, "--date", "2027-01-01", "--tag", "second", code=5)
    assert run_cli("check", *store_flags, "--json", code=4)["date"] == "2027-01-03"
    pooled = run_cli(
        "rollup", *store_flags, "--from", "2027-01-01", "--to", "2027-01-03", "--threshold", "0.2", "--json"
    )
    assert pooled["metrics"][0]["auc"] == pytest.approx(
        compute_sklearn_metrics(DATED_PREDICTIONS.y, DATED_PREDICTIONS.s)["auc"], abs=1e-3
    )
    assert pooled["missing_days"] == ["2027-01-03"]
    assert "2027-01-02" in run_cli("history", *store_flags)
    run_cli("report", *store_flags, "-o", tmp_path / "day.html")
    assert all(text in (tmp_path / "day.html").read_text() for text in ("Degraded", "chart-trend"))


@every_route
def test_date_column_partitioned_input_prunes_other_partitions(run_cli, dated_predictions_path, tmp_path, write_table):
    shutil.copytree(dated_predictions_path, tmp_path / "in")
    (tmp_path / "in/day=2027-01-01/unread.parquet").write_text("damaged")
    printed = run_cli(
        "evaluate", tmp_path / "in", *LABEL_AND_SCORE_FLAGS, "--date-column", "day", "--date", "2027-01-02", "--json"
    )
    assert printed["metrics"][0]["rows"] == DATED_PREDICTIONS.device.sum()


def test_job_secrets_are_absent_from_output_report_and_store(
    spark, run_cli, dated_predictions_path, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKEN", "hunter2-from-env")
    job = json.dumps({"input": {"options": {"pathGlobFilter": "{*,${env:TOKEN}}"}}})
    output = run_cli(
        "evaluate",
        dated_predictions_path,
        *LABEL_AND_SCORE_FLAGS,
        "--config",
        job,
        "--output",
        tmp_path,
        "--name",
        "m",
        "--date",
        "2027-01-01",
        "--report",
        tmp_path / "r.html",
    )
    for refused_options in ({"password": "hunter2-plain"}, {"mergeSchema": "${env:TOKEN}"}):
        refused_job = json.dumps({"input": {"options": refused_options}})
        output += run_cli("evaluate", dated_predictions_path, *LABEL_AND_SCORE_FLAGS, "--config", refused_job, code=2)
    output += run_cli(
        "evaluate",
        "--format",
        "jdbc",
        "--option",
        "url=jdbc:none://user:hunter2-url@localhost/db?password=hunter2-query",
        "--option",
        "dbtable=t",
        *LABEL_AND_SCORE_FLAGS,
        code=2,
    )
    output += run_cli("evaluate", "--config", "input: {options: {password: 'hunter2-broken}", code=2)
    output += (tmp_path / "r.html").read_text() + pd.read_parquet(tmp_path / "runs").to_csv()
    assert "hunter2" not in output


@every_route
def test_date_column_file_beside_partitions_uses_stored_dates(run_cli, dated_predictions_path, tmp_path):
    shutil.copytree(dated_predictions_path, tmp_path / "in")
    pd.concat([DATED_PREDICTIONS, DATED_PREDICTIONS[:3].assign(day=None)]).to_parquet(tmp_path / "in/late.parquet")
    printed = run_cli(
        "evaluate", tmp_path / "in", *LABEL_AND_SCORE_FLAGS, "--date-column", "day", "--date", "2027-01-02", "--json"
    )
    assert printed["metrics"][0]["rows"] == 2 * DATED_PREDICTIONS.device.sum()
    assert printed["run"]["input_counts"]["predictions"]["excluded"] == {"undated": 3}


def test_job_additional_tables_record_their_inputs(write_table, tmp_path, run_cli):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"s": random.random(400), "x": random.random(400), "user": np.arange(400) % 5})
    current, development, older = (str(write_table(rows.assign(y=random.random(400) < rows["s"]))) for _ in range(3))
    job = {"input": current, "development": development, "label": "y", "score": "s", "by": ["user"], "name": "m"}
    job |= {"output": str(tmp_path / "store"), "store_report": False}
    run_cli("evaluate", "--config", json.dumps(job), "--date", "2027-01-01")
    job |= {
        "characteristics": {"features": ["x"], "bands": 4, "reference": {"path": older}},
        "explain": {"by": ["user"]},
    }
    job |= {"psi": {"reference_date": "2027-01-01", "bands": 5}, "group_auc": {"group": "x"}}
    run_cli("evaluate", "--config", json.dumps(job | {"weak_segments": {"features": ["x"]}}), "--date", "2027-01-02")
    profile_inputs = {"reference": older, "features": ["x"], "bands": 4}
    assert spark_eval.load(tmp_path / "store", "m").run["table_inputs"] == {
        "characteristics": profile_inputs,
        "characteristic_bands": profile_inputs,
        "compare_samples": {"reference": development},
        "psi": {"reference": "2027-01-01", "bands": 5},
        "psi_bands": {"reference": "2027-01-01", "bands": 5},
        "explain": {"reference": "2027-01-01", "by": ["user"]},
        "weak_segments": {"reference": None, "features": ["x"], "depth": 2, "alpha": 0.05},
        "group_auc": {"reference": None, "group": "x", "average": "impressions"},
    }


@pytest.mark.slow
def test_job_error_analysis_tables_are_stored_exported_and_printed(run_cli, tmp_path):
    before = simulate_correct_model(30_000, 0)[0].assign(other=lambda rows: rows.strong)
    before.to_parquet(tmp_path / "2027-01-01.parquet")
    before.assign(s=before.s.mask(before.country == "C", 0.3 - before.s / 4)).to_parquet(
        tmp_path / "2027-01-02.parquet"
    )
    job = {"input": f"{tmp_path}/{{date}}.parquet", "label": "y", "score": ["s", "other"], "by": "country", "name": "m"}
    job |= {
        "output": f"{tmp_path}/store",
        "weak_segments": {"features": FEATURES},
        "characteristics": {"features": FEATURES},
    }
    job["analyses"] = {"compare_segments": {"segment": "country=C", "baseline": "country=A"}}
    run_cli("evaluate", "--config", json.dumps(job), "--date", "2027-01-01")
    flags = [
        "--explain",
        "--swap-sets",
        "s",
        "other",
        "0.2",
        "--export",
        tmp_path / "out.xlsx",
        "--report",
        tmp_path / "r.html",
    ]
    assert "country = 'C'" in run_cli("evaluate", "--config", json.dumps(job), "--date", "2027-01-02", *flags)
    tables = {"weak_segments", "characteristics", "explain", "swap_sets", "compare_segments"}
    assert tables <= set(spark_eval.load(tmp_path / "store", "m").analyses) & set(
        pd.ExcelFile(tmp_path / "out.xlsx").sheet_names
    )
    assert run_cli("explain", tmp_path / "store", "--name", "m", "--json")["explain"][1]["segment"] == "country=C"
    rows = [tmp_path / "2027-01-02.parquet", "--label", "y", "--features", "country,strong", "--json"]
    assert run_cli("weak-segments", *rows, "--score", "s")["weak_segments"][0]["segment"] == "country = 'C'"
    assert run_cli("characteristics", *rows)["characteristics"][1]["information_value"] > 0.5
    merged = run_cli("merge", tmp_path / "store", "--run", "m", "2027-01-01", "--run", "m", "2027-01-02", "--json")
    assert merged["metrics"][0]["rows"] == 60_000
