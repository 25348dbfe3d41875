"""`save`: resolution, replacement, interrupted commits and concurrent writers."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError, evaluate
from spark_eval.backends.files.filesystem import ArrowFileSystem
from spark_eval.core.bins import STORAGE_RESOLUTION
from tests.support.datasets import generate_predictions
from tests.support.environment import classic_only, every_route
from tests.support.stored_runs import make_four_row_result


def test_save_binned_or_exact_result_writes_small_summary_at_storage_resolution(
    write_table, force_distributed, tmp_path
):
    force_distributed(probe_rows=16_384, partition_records=100_000, max_collected_bins=2_000_000)
    rows = write_table(generate_predictions(200_000))
    for name, tolerance in (("binned", 1e-4), ("exact", 0)):
        evaluate(rows, "y", "s", tolerance=tolerance).save(tmp_path / "store", name, "2027-01-01")
        assert spark_eval.load(tmp_path / "store", name).evaluation.bins.has_resolution(STORAGE_RESOLUTION).all()
        summary_files = (tmp_path / f"store/summary/name={name}").rglob("*.parquet")
        assert sum(file.stat().st_size for file in summary_files) < 75_000


@every_route
def test_save_rare_positives_refines_bins_and_writes_remote_segments(write_table, force_distributed, tmp_path):
    force_distributed(partition_records=30_000, max_collected_bins=2_000_000)
    frame = generate_predictions(30_000).assign(rare=lambda rows: rows.user < 20, user=lambda rows: rows.user % 200)
    result = evaluate(write_table(frame), "rare", "s")
    assert not result.evaluation.bins.has_resolution(STORAGE_RESOLUTION).all()
    result.save(tmp_path / "store", "rare", "2027-01-01")
    assert spark_eval.load(tmp_path / "store", "rare").evaluation.bins.has_resolution(STORAGE_RESOLUTION).all()
    force_distributed(partition_records=30_000, max_collected_bins=3000)
    result = evaluate(write_table(frame), "y", "s", by="user")
    result.save(tmp_path / "store", "many", "2027-01-01")
    pd.testing.assert_frame_equal(spark_eval.load(tmp_path / "store", "many").gains()[10:], result.gains()[10:])


def test_save_rerun_replaces_only_same_name_and_period(tmp_path):
    gated = make_four_row_result(False)
    gated.check([Gate("auc", min=0.9)])
    for name, day in (("a", "2027-01-01"), ("a", "2027-01-02"), ("b", "2027-01-01")):
        gated.save(tmp_path, name, day)
    make_four_row_result(True).save(tmp_path, "a", "2027-01-01")
    aucs = {(row.name, int(row.date[-1])): row.auc for row in pd.read_parquet(tmp_path / "metrics").itertuples()}
    assert aucs == {("a", 1): 1, ("a", 2): 0.75, ("b", 1): 0.75}
    assert len(pd.read_parquet(tmp_path / "gates")) == 2
    mirrored = evaluate(pd.DataFrame({"y": [0, 1], "s": [2, 1]}), "y", "s", lower_is_positive=True)
    mirrored.save(tmp_path, "b", "2027-01-02")
    with pytest.raises(SparkEvalError, match='lower_is_positive of "s" is False on 2027-01-01'):
        spark_eval.rollup(tmp_path, "b", "2027-01-01", "2027-01-02")
    shutil.rmtree(tmp_path / "summary/name=a/date=2027-01-02")
    with pytest.raises(SparkEvalError, match="do not match"):
        spark_eval.rollup(tmp_path, "a", "2027-01-01", "2027-01-02")
    with pytest.raises(SparkEvalError, match="as a number"):
        gated.save(tmp_path, "007", "2027-01-01")


def test_save_interrupted_commit_is_readable_and_finalized_later(tmp_path, monkeypatch):
    make_four_row_result(False).save(tmp_path, "a", "2027-01-01")
    move_file = ArrowFileSystem.move_file

    def move_all_but_metrics(file_system, source_path, target_path):
        return 1 / 0 if "/metrics/" in target_path else move_file(file_system, source_path, target_path)

    with monkeypatch.context() as patch:
        patch.setattr(ArrowFileSystem, "move_file", move_all_but_metrics)
        with pytest.raises(ZeroDivisionError):
            make_four_row_result(True).save(tmp_path, "a", "2027-01-01")
    loaded = spark_eval.load(tmp_path, "a")
    assert (loaded.auc, loaded.partial_auc(1).partial_auc[0]) == (1, 1)
    make_four_row_result(False).save(tmp_path, "a", "2027-01-01")
    assert list(pd.read_parquet(tmp_path / "metrics").auc) == [0.75]


def test_save_concurrent_writers_leave_one_complete_run(tmp_path):
    def save_run(auc_is_one):
        try:
            make_four_row_result(auc_is_one).save(tmp_path, "a", "2027-01-01")
        except SparkEvalError as error:
            assert "at the same time" in str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_run, [True, False] * 6))
    loaded = spark_eval.load(tmp_path, "a")
    assert list(pd.read_parquet(tmp_path / "metrics").auc) == [loaded.auc] == [loaded.partial_auc(1).partial_auc[0]]


def test_save_analysis_table_keeps_columns_and_types(tmp_path):
    result = evaluate(generate_predictions(500), "y", "s", by="device")
    result.analyses["grades"] = result.grades([0.1, 0.3], names=["A", "B", "C"])
    result.save(tmp_path, "a", "2027-01-01")
    pd.testing.assert_frame_equal(spark_eval.load(tmp_path, "a").analyses["grades"], result.analyses["grades"])
    assert pd.read_parquet(tmp_path / "analysis_grades").query("segment == 'all'").rows.sum() == 500


@classic_only
def test_save_hadoop_file_system_round_trips(spark, tmp_path):
    spark._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.test.link./data", tmp_path.as_uri())
    (tmp_path / "in.csv").write_text("Title\ny;s\n0;0,1\n1;0,9\n")
    make_four_row_result(False).save("viewfs://test/data/results", "a", "2027-01-01")
    evaluate(spark_eval.read("viewfs://test/data/in.csv"), "y", "s").save(
        "viewfs://test/data/results", "a", "2027-01-01"
    )
    assert spark_eval.rollup("viewfs://test/data/results", "a", "2027-01-01", "2027-01-01").auc == 1
