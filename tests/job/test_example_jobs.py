"""The job files in `conf/` run on the demo tables."""

import pytest

from spark_eval.job import demo
from tests.support.environment import REPOSITORY_ROOT


@pytest.mark.parametrize("example", ["credit", "clicks"])
def test_example_job_on_demo_tables_stores_report(run_cli, tmp_path, example):
    demo.write_tables(tmp_path / "demo-output", 100_000)
    job = (
        (REPOSITORY_ROOT / "conf" / f"{example}.yaml").read_text().replace("demo-output", str(tmp_path / "demo-output"))
    )
    printed = run_cli("evaluate", "--config", job, "--date", "2026-12-07", "--by", "day", "--json")
    assert [row["segment"] for row in printed["metrics"][:2]] == ["all", "day=2026-12-07"]
    assert printed["metrics"][0]["auc"] > 0.7
    assert (tmp_path / f"demo-output/results/reports/name={example}/date=2026-12-07/report.html").exists()


def test_example_jobs_every_file_is_tested():
    assert {path.stem for path in (REPOSITORY_ROOT / "conf").glob("*.yaml")} == {"credit", "clicks", "validation"}


def test_example_validation_job_runs_on_demo_tables(spark, run_cli, tmp_path):
    demo.write_tables(tmp_path / "demo-output", 100_000)
    job = (REPOSITORY_ROOT / "conf/validation.yaml").read_text().replace("demo-output", str(tmp_path / "demo-output"))
    samples = run_cli("evaluate", "--config", job, "--json")["compare_samples"][0]
    assert samples["rows"] + samples["development_rows"] == 100_000
