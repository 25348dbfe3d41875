"""Reading a store: missing stores and names, tables and warnings that survive, and concurrent writers."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import spark_eval
from spark_eval import Gate, SparkEvalError
from spark_eval.backends.files.filesystem import ArrowFileSystem
from spark_eval.core.periods import parse_period
from spark_eval.core.task_registry import list_tasks
from spark_eval.store.directory import DirectoryStore
from spark_eval.store.repository import RunRepository
from spark_eval.store.schemas import get_table_schemas
from spark_eval.store.writer import save_empty_run

DAY = "2027-01-01"


def make_result(last_score=0.8):
    """The AUC is 1 with `last_score=0.8` and 0.75 with 0.15."""
    result = spark_eval.evaluate(pd.DataFrame({"y": [0, 1, 0, 1], "s": [0.1, 0.9, 0.2, last_score]}), "y", "s")
    result.analyses["notes"] = pd.DataFrame({"auc": [result.auc]})
    return result


@pytest.mark.parametrize(
    ("directory", "name", "message"),
    [("stroe", "credit/a", "does not exist"), ("store", "credti/a", 'Did you mean "credit/a"')],
)
def test_readers_mistyped_store_or_name_raise(tmp_path, run_cli, directory, name, message):
    make_result().save(tmp_path / "store", "credit/a", DAY)
    store, gate = tmp_path / directory, Gate("auc", previous=1, min=-0.1)
    for read_store in (
        lambda: spark_eval.load(store, name),
        lambda: spark_eval.history(store, name),
        lambda: spark_eval.rollup(store, name, DAY, DAY),
        lambda: make_result().check(gate, store=store, name=name, date="2027-01-02"),
    ):
        with pytest.raises(SparkEvalError, match=message):
            read_store()
    assert message in " ".join(run_cli("check", store, "--name", name, "--date", DAY, code=2).split())
    assert not (tmp_path / "stroe").exists()


def test_repository_with_only_empty_run_finds_name_and_latest_period(tmp_path):
    make_result().save(tmp_path, "other", DAY)
    repository = RunRepository(tmp_path, "m")
    assert repository.get_latest_period() is None
    save_empty_run(tmp_path, "m", parse_period("2027-01-02"), make_result().settings, {})
    assert repository.read_verdict(repository.get_latest_period()).status == "no data"
    make_result().save(tmp_path, "m", DAY)
    assert str(repository.get_latest_period()) == "2027-01-02"


def test_save_tables_with_reserved_names_keeps_them_all(tmp_path):
    result = make_result()
    stored_tables = {table for task in list_tasks() for table in get_table_schemas(task)}
    names = ["history", "History", "pending", "reports", "parts", "analyses", *sorted(stored_tables)]
    result.analyses = {name: pd.DataFrame({"run_id": [name], "period": [1]}) for name in names}
    result.save(tmp_path, "m", DAY)
    loaded = spark_eval.load(tmp_path, "m")
    assert {name: table.to_dict("list") for name, table in loaded.analyses.items()} == {
        name: {"run_id": [name], "period": [1]} for name in names
    }
    assert RunRepository(tmp_path, "m").read_verdict(parse_period(DAY)).status == "passed"


def test_load_twice_saved_run_has_each_warning_once(tmp_path):
    with pytest.warns(spark_eval.SparkEvalWarning):
        result = make_result(None)
    result.warnings.append("An analysis had too few rows.")
    result.save(tmp_path, "m", DAY)
    spark_eval.load(tmp_path, "m").save(tmp_path, "m", DAY)
    assert len(result.warnings) == 2
    assert spark_eval.load(tmp_path, "m").warnings == result.warnings


def test_rollup_with_run_replaced_during_every_attempt_finishes(tmp_path, monkeypatch):
    for day in (DAY, "2027-01-02"):
        make_result().save(tmp_path, "m", day)
    open_file, replacement = ArrowFileSystem.open_file, make_result(0.15)

    def replace_then_open(file_system, path):
        if f"/summary/name=m/date={DAY}/" in path:
            replacement.save(tmp_path, "m", "2027-01-02")
        return open_file(file_system, path)

    monkeypatch.setattr(ArrowFileSystem, "open_file", replace_then_open)
    monkeypatch.setattr(DirectoryStore, "_thread_count", 1)
    pooled = spark_eval.rollup(tmp_path, "m", DAY, "2027-01-02")
    assert (pooled.auc, list(pooled.analyses["history"]["auc"])) == (14 / 16, [1, 0.75])


def test_save_timestamp_at_midnight_follows_cadence(tmp_path):
    for name, start, frequency, expected_periods in (
        ("days", DAY, "D", [DAY, "2027-01-02"]),
        ("hours", DAY, "h", [f"{DAY}T00", f"{DAY}T01"]),
        ("night", f"{DAY} 23:00", "h", [f"{DAY}T23", "2027-01-02T00"]),
    ):
        for timestamp in pd.date_range(start, periods=2, freq=frequency):
            make_result().save(tmp_path, name, timestamp)
        assert list(spark_eval.history(tmp_path, name)["period"]) == expected_periods
    assert spark_eval.load(tmp_path, "hours", pd.Timestamp(DAY)).analyses["notes"]["auc"][0] == 1
    assert len(pd.read_parquet(tmp_path / "metrics")) == 6


def test_history_listing_that_misses_replaced_record_is_repeated(tmp_path, monkeypatch):
    for hour in ("09", "10"):
        make_result().save(tmp_path, "m", f"{DAY}T{hour}")
    list_directory, missed_directories = ArrowFileSystem.list_directory, []

    def list_during_replacement(file_system, directory):
        if directory.endswith(f"runs/name=m/date={DAY}") and not missed_directories:
            missed_directories.append(directory)
            return list_directory(file_system, directory)[:1]
        return list_directory(file_system, directory)

    monkeypatch.setattr(ArrowFileSystem, "list_directory", list_during_replacement)
    assert (len(spark_eval.history(tmp_path, "m")), len(missed_directories)) == (2, 1)


def test_readers_beside_three_racing_writers_get_complete_runs(tmp_path):
    make_result().save(tmp_path, "m", DAY)
    is_finished = threading.Event()

    def write_runs(last_score):
        result = make_result(last_score)
        while not is_finished.is_set():
            try:
                result.save(tmp_path, "m", DAY)
            except SparkEvalError as error:
                assert "at the same time" in str(error)

    with ThreadPoolExecutor(3) as pool, contextlib.ExitStack() as cleanup:
        cleanup.callback(is_finished.set)
        writers = [pool.submit(write_runs, last_score) for last_score in (0.8, 0.15, 0.8)]
        for _ in range(3):
            loaded, pooled = spark_eval.load(tmp_path, "m"), spark_eval.rollup(tmp_path, "m", DAY, DAY)
            assert loaded.auc == loaded.partial_auc(1)["partial_auc"][0] == loaded.analyses["notes"]["auc"][0]
            assert pooled.auc == pooled.analyses["history"]["auc"][0]
    for writer in writers:
        writer.result()
