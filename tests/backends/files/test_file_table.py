"""Tables of several files: differing schemas, empty files, relative paths and table formats."""

import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_eval
from spark_eval import SparkEvalError, evaluate
from spark_eval.backends.files import file_table
from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM, FileInfo
from spark_eval.backends.inputs import ColumnProjection
from tests.support.datasets import FOUR_LABELS, FOUR_ROWS, FOUR_SCORES
from tests.support.environment import every_route


@pytest.fixture
def route_options(route):
    """The options that force a path input onto `route`: a SQL filter selects `spark-sql`."""
    return {"spark-sql": {"where": "true"}}.get(route, {})


@every_route
def test_read_parquet_files_with_different_schemas_are_unified(tmp_path, route_options):
    first_file = pa.table(
        {
            "y": FOUR_LABELS,
            "s": pa.array(FOUR_SCORES, pa.float32()),
            "ts": pa.array([0, 10**9] * 2, pa.timestamp("ns")),
            "id": pa.array([uuid.uuid4().bytes] * 4, pa.uuid()),
        }
    )
    second_file = first_file.set_column(1, "s", pa.array(FOUR_SCORES)).append_column("added", pa.array(FOUR_LABELS))
    for version, rows in (("1.1", first_file), ("1.10", second_file)):
        (tmp_path / f"v={version}").mkdir()
        pq.write_table(rows, tmp_path / f"v={version}/part.parquet")
    metrics = evaluate(tmp_path, "y", "s", by=["v", "ts"], **route_options).metrics
    assert list(metrics.segment[:3]) == ["all", "v=1.1", "v=1.10"]
    assert list(zip(metrics.rows, metrics.auc, strict=True)) == [(8, 0.75), (4, 0.75), (4, 0.75), (4, 1), (4, 1)]


@every_route
def test_relative_path_after_chdir_resolves_to_current_directory(tmp_path, monkeypatch, route_options):
    for name, rows, auc in (("first", FOUR_ROWS, 0.75), ("second", FOUR_ROWS.assign(s=FOUR_LABELS), 1)):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        rows.to_parquet("same.parquet")
        evaluate("same.parquet", "y", "s", **route_options).save("results", "m", "2027-01-01")
        assert spark_eval.load(tmp_path / name / "results", "m").auc == auc


@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
def test_read_subdirectory_of_delta_hudi_or_iceberg_table_raises(tmp_path, marker):
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    (tmp_path / "data/dt=1").mkdir(parents=True)
    FOUR_ROWS.to_parquet(tmp_path / "data/dt=1/a.parquet")
    for path in ("data/dt=1", "data/dt=1/a.parquet", "data/*/*.parquet"):
        with pytest.raises(SparkEvalError, match="is part of the"):
            evaluate(tmp_path / path, "y", "s")


def test_read_many_files_with_empty_first_file_gives_all_rows(tmp_path):
    (tmp_path / "part-000.csv").touch()
    for file_index in range(1, 70):
        FOUR_ROWS.to_csv(tmp_path / f"part-{file_index:03}.csv", index=False)
    assert evaluate(tmp_path, "y", "s").metrics.rows[0] == 69 * 4


@pytest.mark.parametrize(
    ("file_format", "expected"),
    [
        ("parquet", [[(0, 0, 100)], [(0, 100, 200)], [(0, 200, 250), (1, 0, 50)]]),
        ("json", [[(0, 0, 250)], [(1, 0, 50)]]),
    ],
)
def test_plan_partitions_large_file_is_split_only_if_format_allows(monkeypatch, file_format, expected):
    monkeypatch.setattr(file_table, "FILE_OPEN_COST_BYTES", 0)
    files = [FileInfo("a", 250), FileInfo("b", 50)]
    table = file_table.FileTable(LOCAL_FILE_SYSTEM, files, pa.table({}), file_format, {}, ColumnProjection())
    assert table.plan_partitions(3) == expected
