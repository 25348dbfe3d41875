"""The route that an input takes, and the equality of results across routes."""

import logging
import tempfile

import pandas as pd
import pytest

import spark_eval
from spark_eval import SparkEvalError, evaluate
from spark_eval.engine.histogram import binned_scan
from tests.support.datasets import generate_predictions
from tests.support.environment import ROUTES, classic_only, every_route
from tests.support.oracles import compute_sklearn_metrics

FRAME = generate_predictions(6000)


@every_route
def test_run_record_names_route_and_reason(write_table, route):
    result = evaluate(write_table(FRAME), "y", "s")
    assert result.run["route"] == route
    assert result.run["route_reason"]
    assert evaluate(FRAME, "y", "s").run["route"] == "local"


def test_open_source_any_input_logs_route_and_reason(caplog):
    with caplog.at_level(logging.INFO, logger="spark_eval.backends.routes"):
        evaluate(FRAME[:100], "y", "s")
    assert caplog.messages == ["Route local: the table is in memory"]


def test_local_engine_with_sql_expression_raises():
    with pytest.raises(SparkEvalError, match="cannot run locally, since the call uses SQL"):
        evaluate(FRAME, "w > 2", "s", engine="local")


def compute_tables(result):
    return [
        result.metrics,
        result.gains(),
        result.compare("s", "other"),
        result.at_threshold(0.3),
        result.grades([0.2]),
    ]


@pytest.mark.parametrize("route", ROUTES[1:], indirect=True)
def test_tables_on_spark_routes_equal_local(write_table, force_distributed):
    frame = FRAME.assign(y=FRAME.y.mask(FRAME.user < 9), country=FRAME.country.mask(FRAME.user > 700))
    options = {"weight": "w", "by": ["country", "bands(w, [1, 2])"], "tolerance": 0}
    local_result = evaluate(frame, "y", ["s", "other"], **options)
    spark_result = evaluate(write_table(frame, files=3), "y", ["s", "other"], **options)
    assert local_result.warnings == spark_result.warnings
    for local_table, spark_table in zip(compute_tables(local_result), compute_tables(spark_result), strict=True):
        pd.testing.assert_frame_equal(local_table, spark_table, rtol=1e-9)


@pytest.fixture
def partitioned_df(spark, tmp_path):
    FRAME.to_parquet(tmp_path / "t", partition_cols=["device"])
    return spark.read.parquet(f"{tmp_path}/t")


def create_filtered_view(df):
    df.where("w > 1").createOrReplaceTempView("filtered_view")
    return df.sparkSession.table("filtered_view")


DATAFRAME_TRANSFORMS = {
    "plain": lambda df: df,
    "projection": lambda df: df.select("s", "y"),
    "partition filter": lambda df: df.where("device = 1"),
    "filter": lambda df: df.where("w > 2"),
    "mixed filter": lambda df: df.where("device = 1 or w > 2"),
    "renamed": lambda df: df.selectExpr("y", "other as s"),
    "swapped": lambda df: df.toDF(*[{"s": "other", "other": "s"}.get(name, name) for name in df.columns]),
    "cast": lambda df: df.selectExpr("y", "cast(s as decimal(2, 1)) as s"),
    "union": lambda df: df.union(df.where("device = 0")),
    "limit": lambda df: df.limit(1000),
    "sample": lambda df: df.sample(0.5, seed=1),
    "view": create_filtered_view,
}


@pytest.mark.parametrize("name", DATAFRAME_TRANSFORMS)
def test_dataframe_only_plain_scan_takes_spark_parquet(partitioned_df, name):
    df = DATAFRAME_TRANSFORMS[name](partitioned_df)
    result, rows = evaluate(df, "y", "s"), df.toPandas()
    assert (result.metrics.rows[0], result.auc) == pytest.approx(
        (len(rows), compute_sklearn_metrics(rows.y, rows.s)["auc"])
    )
    if "spark-parquet" in ROUTES and name not in ("renamed", "swapped"):
        assert (result.run["route"] == "spark-parquet") == (name in ("plain", "projection", "partition filter"))


def test_cached_dataframe_with_changed_files_uses_cached_rows(partitioned_df, tmp_path):
    partitioned_df.cache().count()
    for file in tmp_path.glob("t/*/*.parquet"):
        FRAME.assign(s=FRAME.w).drop(columns="device").to_parquet(file)
    assert evaluate(partitioned_df, "y", "s").auc == pytest.approx(compute_sklearn_metrics(FRAME.y, FRAME.s)["auc"])
    partitioned_df.unpersist()


@every_route
@pytest.mark.parametrize("change", ["is deleted", "is rewritten"])
def test_evaluate_file_changed_during_scan_raises(write_table, force_distributed, tmp_path, monkeypatch, change, route):
    rows, scan, file = write_table(FRAME, files=3), binned_scan.run_binned_scan, tmp_path / "table0/part-001.parquet"

    def replace_file_and_scan(*arguments, **options):
        file.unlink(missing_ok=True)
        if change == "is rewritten":
            FRAME[:1500].to_parquet(file)
        return scan(*arguments, **options)

    monkeypatch.setattr(binned_scan, "run_binned_scan", replace_file_and_scan)
    if (route, change) == ("spark-sql", "is rewritten"):  # Spark's own reader reads the new contents
        assert evaluate(rows, "y", "s").metrics.rows[0] == rows.count() == 5500
        return
    with pytest.raises(SparkEvalError, match=r"changed|part-001"):
        evaluate(rows, "y", "s")


def test_exact_scan_over_memory_budget_spills_and_closes_file(write_table, force_distributed, monkeypatch):
    files, create_file = [], tempfile.TemporaryFile
    force_distributed(shuffle_memory_fraction=0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: files.append(create_file(**options)) or files[-1])
    auc = evaluate(write_table(FRAME), "y", "s", tolerance=0).auc
    assert auc == pytest.approx(compute_sklearn_metrics(FRAME.y, FRAME.s)["auc"], abs=1e-14)
    assert [file.closed for file in files] == [True]


@classic_only
def test_histogram_scan_shared_session_conf_is_unchanged(spark, partitioned_df, force_distributed, monkeypatch):
    def read_conf():
        return spark.sql("SET").collect()

    def record_conf_and_scan(*arguments, **options):
        confs_during_scan.append(read_conf())
        return scan(*arguments, **options)

    initial_conf, scan, confs_during_scan = read_conf(), binned_scan.run_binned_scan, []
    monkeypatch.setattr(binned_scan, "run_binned_scan", record_conf_and_scan)
    evaluate(partitioned_df.where("w > 1"), "y", "s")
    assert confs_during_scan[0] == initial_conf == read_conf()


def test_sql_expression_is_accepted_for_every_column_parameter(spark, run_cli, tmp_path):
    rows = FRAME.assign(dpd=FRAME.y * 90, ts=pd.Timestamp("2027-01-15") + pd.to_timedelta(FRAME.device * 31, "D"))
    rows.assign(**{"1 - s": rows.other}).to_parquet(tmp_path / "in.parquet")
    expected = [compute_sklearn_metrics(rows.y, scores, 2 * rows.w)["auc"] for scores in (rows.s, rows.other)]
    options = {"label": "dpd >= 90", "weight": "2 * w", "by": "date_trunc('month', ts)"}
    result = evaluate(tmp_path / "in.parquet", score=["ln(s)", "1 - s"], **options)
    assert list(result.metrics.query("segment == 'all'").auc) == pytest.approx(expected)
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    metric_rows = run_cli("evaluate", tmp_path / "in.parquet", "--score", "ln(s)", *flags, "--json")["metrics"]
    assert [row["auc"] for row in metric_rows] == pytest.approx(list(result.metrics.query("model == 'ln(s)'").auc))
    with pytest.raises(SparkEvalError, match="dpdd") as raised:
        evaluate(spark_eval.read(tmp_path / "in.parquet"), "dpdd >= 90", "s")
    assert "__spark_eval" not in str(raised.value)
