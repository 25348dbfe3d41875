"""The commands and their flags, run in the test process unless the process environment matters."""

import os
import shlex
import subprocess
import sys

import pandas as pd
import pytest

import spark_eval
from spark_eval.cli.main import script
from tests.support.commands import DATED_PREDICTIONS, LABEL_AND_SCORE_FLAGS
from tests.support.oracles import compute_sklearn_metrics


def test_command_without_java_runs_until_spark_is_needed(dated_predictions_path):
    probe = "import sys, contextlib, spark_eval.cli.main as m\n"
    probe += "with contextlib.suppress(SystemExit): m.main(['evaluate', '-h'])\n"
    probe += "assert not {'pyspark', 'numpy'} & set(sys.modules)"
    assert (
        "--lower-is-positive"
        in subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout
    )
    environment_without_java = {
        name: value for name, value in os.environ.items() if name != "JAVA_HOME" and "SPARK" not in name
    } | {"PATH": ""}
    command = [sys.executable, "-m", "spark_eval", "evaluate", dated_predictions_path, *LABEL_AND_SCORE_FLAGS]
    assert (
        "local route"
        in subprocess.run(command, capture_output=True, text=True, env=environment_without_java, check=True).stdout
    )
    process = subprocess.run(
        [*command, "--where", "y >= 0"], capture_output=True, text=True, env=environment_without_java
    )
    assert (process.returncode, len(process.stderr.splitlines()), "apt install" in process.stderr) == (2, 2, True)


def test_evaluate_command_all_analysis_flags_print_text_and_json(spark, run_cli, dated_predictions_path):
    rows = DATED_PREDICTIONS[DATED_PREDICTIONS.country != "US"]
    expected = compute_sklearn_metrics(rows.y, rows.s)["auc"]
    arguments = [
        "evaluate",
        dated_predictions_path,
        *LABEL_AND_SCORE_FLAGS,
        "--where",
        "country != 'US'",
        "--by",
        "country,coalesce(device, 1)",
    ]
    arguments += shlex.split(
        "--score other --threshold 0.3 --compare s other --curve --best-threshold youden --beta 2 --payoff tp=5,fp=-1 "
        "--require precision=0.5 --partial-auc 0.1 --calibration --grades 0.1,0.3 --bootstrap 20 --reference-auc 0.7 "
        "--depths 0.01,0.05 --group user --by device --folds device"
    )
    assert f"{expected:.4f}" in run_cli(*arguments)
    printed = run_cli(*arguments, "--json")
    assert printed["metrics"][0]["auc"] == pytest.approx(expected, abs=1e-12)
    assert printed["metrics"][1]["segment"] == "country=DE, coalesce(device, 1)=0"
    assert printed["at_threshold"][0]["tp"] == rows.y[rows.s >= 0.3].sum()
    assert {row["request"].split(",")[0] for row in printed["best_threshold"]} == {
        "method=youden",
        "method=f_beta",
        "method=profit",
    }
    tables = "gains curve compare profit_curve operating_point partial_auc calibration "
    tables += "calibration_summary grades bootstrap test_auc group_auc across_folds"
    assert all(printed[name] for name in tables.split())
    assert script(["evaluate", str(dated_predictions_path), *LABEL_AND_SCORE_FLAGS]) is None


def test_group_auc_and_psi_commands_print_expected_values(run_cli, dated_predictions_path, tmp_path):
    printed = run_cli(
        "group-auc",
        dated_predictions_path,
        *LABEL_AND_SCORE_FLAGS,
        "--group",
        "user",
        "--average",
        "equal",
        "--per-group",
        tmp_path / "users",
        "--json",
    )
    assert printed["metrics"][0]["auc"] == pytest.approx(pd.read_parquet(tmp_path / "users").auc.mean())
    assert (
        run_cli("psi", dated_predictions_path, dated_predictions_path, "--score", "s", "--json")["psi"][0]["psi"] == 0
    )
    assert "psi" in run_cli(
        "psi", dated_predictions_path / "day=2027-01-01", dated_predictions_path / "day=2027-01-02", "--score", "s"
    )


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--weight", "ww"], 'Did you mean "w"'),
        (["--date", "2027-13"], "a quarter (2027-Q1)"),
        (["--engine", "local", "--where", "s > 0"], "the call uses SQL"),
        (["--output", "x"], "--name and --date"),
        (["--config", "lable: y"], 'no key "lable". Did you mean "label"'),
        (["--config", "gates: [{metric: auc, minimum: 1}]"], 'job.gates[1] has no key "minimum". Did you mean "min"'),
        (["--config", "analyses: {partial_auc: {max_fpr: 7}}"], "between 0 and 1"),
        (["--config", "{tolerance: small}"], "job.tolerance is not valid"),
        (["--config", "by: a\nby: b"], 'gives "by" twice'),
        (["--config", "a: &a [*a]"], "refers to itself|values in a job file"),
        (["--config", "absent.yaml"], "Cannot read the job file"),
        (["--from", "2027-01-01", "--to", "2027-01-02"], "same rows for every day"),
    ],
)
def test_evaluate_command_invalid_argument_exits_with_2_without_traceback(
    run_cli, dated_predictions_path, extra, message
):
    output = run_cli("evaluate", dated_predictions_path, *LABEL_AND_SCORE_FLAGS, *extra, code=2)
    assert any(part in output for part in message.split("|"))
    assert "Traceback" not in output


def test_evaluate_command_invalid_sql_error_quotes_user_expression(spark, run_cli, dated_predictions_path):
    for extra, message in (
        (["--where", "nope > 1"], "nope"),
        (["--where", "s >"], "not a valid"),
        (["--by", "array(s)"], '"array(s)"'),
    ):
        output = run_cli("evaluate", dated_predictions_path, *LABEL_AND_SCORE_FLAGS, *extra, code=2)
        assert message in output
        assert "spark_eval" not in output


def test_score_flag_comma_separated_names_are_models(run_cli, dated_predictions_path):
    printed = run_cli(
        "evaluate", dated_predictions_path, "--label", "y", "--score", "s,other", "--score", "w", "--json"
    )
    assert [row["model"] for row in printed["metrics"]] == ["s", "other", "w"]


def test_history_long_table_shows_newest_rows_and_exports_all(run_cli, tmp_path):
    result = spark_eval.evaluate(DATED_PREDICTIONS.assign(shop=DATED_PREDICTIONS.user % 20), "y", "s", by="shop")
    for day in (1, 2, 3):
        result.save(tmp_path / "store", "m", f"2027-01-0{day}")
    printed = run_cli("history", tmp_path / "store", "--name", "m", "--export", tmp_path / "tables")
    assert (printed.count("2027-01-03"), printed.count("2027-01-01")) == (21, 0)
    assert len(pd.read_csv(tmp_path / "tables/metrics.csv")) == 63


def test_evaluate_command_table_or_query_input_is_read_only(run_cli, dated_predictions_path, spark):
    spark.read.parquet(str(dated_predictions_path)).createOrReplaceTempView("scored")
    assert run_cli("evaluate", "scored", *LABEL_AND_SCORE_FLAGS, "--json")["metrics"][0]["rows"] == 3000
    job = "input: {query: \"SELECT * FROM scored WHERE day = '{date-1}'\"}"
    assert (
        run_cli("evaluate", "--config", job, *LABEL_AND_SCORE_FLAGS, "--date", "2027-01-03", "--json")["metrics"][0][
            "rows"
        ]
        == DATED_PREDICTIONS.device.sum()
    )
    assert 'Did you mean "scored"' in run_cli("evaluate", "scorde", *LABEL_AND_SCORE_FLAGS, code=2)
    run_cli("evaluate", "DROP VIEW scored", "--format", "sql", *LABEL_AND_SCORE_FLAGS, code=2)
    assert spark.catalog.tableExists("scored")


def test_evaluate_command_ascii_locale_escapes_segment_names(tmp_path):
    (tmp_path / "in.csv").write_text("y,s,city\n0,1,Zürich\n1,2,Zürich\n", encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "spark_eval",
        "evaluate",
        tmp_path / "in.csv",
        "--label=y",
        "--score=s",
        "--by=city",
    ]
    assert rb"city=Z\xfcrich" in subprocess.check_output(command, env={"PYTHONIOENCODING": "ascii"})


def test_command_skipped_subdirectory_is_reported(run_cli, tmp_path):
    (tmp_path / "old").mkdir()
    for path in (tmp_path / "new.parquet", tmp_path / "old/old.parquet"):
        DATED_PREDICTIONS.to_parquet(path)
    printed = run_cli("evaluate", tmp_path, *LABEL_AND_SCORE_FLAGS, "--option", "pathGlobFilter=*.parquet", "--json")
    assert printed["metrics"][0]["rows"] == len(DATED_PREDICTIONS)
    assert ["old/old.parquet" in message for message in printed["warnings"]] == [True]


def test_verbose_flag_logs_route_and_strategy_for_one_command(run_cli, dated_predictions_path, caplog):
    run_cli("evaluate", dated_predictions_path, *LABEL_AND_SCORE_FLAGS)
    assert caplog.messages == []
    output = run_cli("evaluate", dated_predictions_path, *LABEL_AND_SCORE_FLAGS, "--verbose")
    assert {record.name.split(".")[1] for record in caplog.records} == {"backends", "engine"}
    assert all(message in output for message in caplog.messages)
