"""Directory layouts, partition values and reader options give the same rows on every route, or an error."""

import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_eval
from spark_eval import SparkEvalError, SparkEvalWarning
from spark_eval.backends import routes
from spark_eval.backends.files import file_table
from spark_eval.backends.inputs import ColumnProjection, Input
from tests.support.environment import every_route

ROWS = pd.DataFrame({"y": [0, 0, 1, 1], "s": [0.25, 0.5, 0.375, 0.75]})


def write_files(directory, *relative_paths, rows=ROWS):
    for relative_path in relative_paths:
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".jsonl":
            rows.to_json(path, orient="records", lines=True)
        elif path.suffix == ".csv":
            rows.to_csv(path, index=False)
        else:
            rows.to_parquet(path)
    return directory


def count_rows(path, route="local", **options):
    """Return the row count of each segment."""
    engine = {"spark-parquet": "spark"}.get(route, route)
    metrics = spark_eval.evaluate(path, "y", "s", engine=engine, **options).metrics
    return dict(zip(metrics["segment"], metrics["rows"], strict=True))


LAYOUTS = {
    "subdirectory in a partition": (["k=1/batch1/a.parquet", "k=2/a.parquet"], {"k=1": 4, "k=2": 4}),
    "root file beside partitions": (["a.parquet", "k=1/a.parquet"], {"k=1": 4, "k=NULL": 4}),
    "root file beside JSON partitions": (["a.jsonl", "k=1/a.jsonl"], {"k=1": 4, "k=NULL": 4}),
    "names in two cases": (["K=1/a.parquet", "k=2/a.parquet"], {"k=1": 4, "k=2": 4}),
    "different depths": (["k=1/j=1/a.parquet", "k=2/a.parquet"], {"k=1": 4, "k=2": 4}),
    "encoded and plain UTF-8": (["k=M%C3%BCnchen/a.parquet", "k=München/a.parquet"], {"k=München": 8}),
    "missing-value token": (["k=1/a.parquet", "k=NA/a.parquet"], {"k=1": 4, "k=NULL": 4}),
    "booleans": (["k=true/a.parquet", "k=false/a.parquet"], {"k=false": 4, "k=true": 4}),
}


@every_route
@pytest.mark.parametrize("layout", LAYOUTS)
def test_list_files_irregular_layout_reads_every_file(tmp_path, route, layout):
    paths, expected = LAYOUTS[layout]
    assert count_rows(write_files(tmp_path, *paths), route, by="k") == {"all": 8, **expected}


def test_list_files_root_file_stores_partition_column_keeps_its_values(tmp_path):
    write_files(write_files(tmp_path, "k=1/a.parquet"), "a.parquet", rows=ROWS.assign(k=[1, 2, 1, 2]))
    assert count_rows(tmp_path, by="k") == {"all": 8, "k=1": 6, "k=2": 2}


def test_where_percent_encoded_partition_excludes_its_rows(spark, tmp_path):
    pd.concat([ROWS.assign(city="München"), ROWS.assign(city="Bern")]).to_parquet(tmp_path, partition_cols=["city"])
    assert (tmp_path / "city=M%C3%BCnchen").exists()
    assert count_rows(tmp_path, "spark-sql", by="city", where="city <> 'München'") == {"all": 4, "city=Bern": 4}


def open_stream(directory, where=None):
    resolved_input = routes.open_input(Input(directory), ColumnProjection(), "spark", all_columns=True)
    return routes.create_stream(resolved_input, where)


def test_stream_percent_encoded_partition_matches_batch_value(spark, tmp_path):
    write_files(
        tmp_path, "k=M%C3%BCnchen/a.parquet", "k=Zürich/a.parquet", "k=%E6%9D%B1%E4%BA%AC/a.parquet", "k=京都/a.parquet"
    )
    writer = open_stream(tmp_path, "k <> 'München'").writeStream.format("memory").queryName("partition_values")
    writer.trigger(availableNow=True).start().awaitTermination()
    assert {row["k"] for row in spark.table("partition_values").collect()} == {"Zürich", "東京", "京都"}


def test_stream_root_file_beside_partitions_raises(spark, tmp_path):
    with pytest.raises(SparkEvalError, match="a stream would skip"):
        open_stream(write_files(tmp_path, "a.parquet", "k=1/a.parquet"))


@pytest.mark.parametrize("first_path", ["a.parquet", "k=1/a.parquet"])
def test_list_files_data_in_plain_subdirectory_raises(tmp_path, first_path):
    write_files(tmp_path, first_path, "archive/2026/b.parquet", "logs/run.csv", "_temporary/c.parquet")
    with pytest.raises(SparkEvalError, match=r"archive/2026/b\.parquet.*recursiveFileLookup"):
        count_rows(tmp_path)
    assert count_rows(tmp_path, options={"recursiveFileLookup": False}) == {"all": 4}
    with pytest.warns(SparkEvalWarning, match="archive"):
        assert count_rows(tmp_path, options={"pathGlobFilter": "*.parquet"}) == {"all": 4}
    (tmp_path / "archive/2026/b.parquet").unlink()
    assert count_rows(tmp_path) == {"all": 4}


@pytest.fixture
def dated_directory(tmp_path):
    """Files of 4, 8 and 16 rows. The second was modified at 2001-09-09T01:46:40Z."""
    for path, repeat_count in (("a.parquet", 1), ("b.parquet", 2), ("^.parquet", 4)):
        write_files(tmp_path, path, rows=pd.concat([ROWS] * repeat_count))
    os.utime(tmp_path / "b.parquet", (1e9, 1e9))
    return tmp_path


SELECTIONS = [
    ("", {"pathglobfilter": "a*"}, 4),
    ("", {"PATHGLOBFILTER": "[^a]*"}, 24),
    ("", {"modifiedafter": "2020-01-01T00:00:00"}, 20),
    ("", {"modifiedAfter": "2001-09-09T10:00:00", "timezone": "Asia/Tokyo"}, 28),
    ("", {"modifiedBefore": "2001-09-09T11:00:00", "timeZone": "Asia/Tokyo"}, 8),
    ("[^b]*.parquet", {}, 20),
    ("[!b]*.parquet", {}, 20),
    ("{a,b}.parquet", {}, 12),
    ("\\^.parquet", {}, 16),
]


@pytest.mark.parametrize(("pattern", "options", "expected"), SELECTIONS)
def test_list_files_selection_option_selects_expected_rows(dated_directory, pattern, options, expected):
    assert count_rows(dated_directory / pattern, options=options) == {"all": expected}


def test_list_files_selection_option_matches_spark(spark, dated_directory):
    """Skip the times close to a file's modification time, which Spark shifts by the zone's offset outside UTC."""
    for pattern, options, expected in SELECTIONS:
        if "Asia/Tokyo" not in options.values():
            assert spark.read.options(**options).parquet(str(dated_directory / pattern)).count() == expected, options


def test_list_files_modified_after_defaults_to_session_time_zone(spark, dated_directory):
    modified = pd.Timestamp(1e9, unit="s", tz=spark.conf.get("spark.sql.session.timeZone"))
    for seconds, expected in ((-1, 28), (1, 20)):
        threshold = (modified + pd.Timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S")
        assert count_rows(dated_directory, options={"modifiedAfter": threshold}) == {"all": expected}


def test_list_files_recursive_lookup_and_base_path_in_any_case(tmp_path):
    write_files(tmp_path, "t/k=1/a.parquet", "t/sub/b.parquet")
    assert count_rows(tmp_path / "t", options={"RecursiveFileLookup": "True"}) == {"all": 8}
    assert count_rows(tmp_path / "t/k=1", by="k", options={"basepath": tmp_path / "t"}) == {"all": 4, "k=1": 4}


def test_parse_partitions_time_zone_option_gives_instants(tmp_path):
    write_files(tmp_path, "t=2027-01-01 09%3A00%3A00/a.parquet")
    metrics = spark_eval.evaluate(tmp_path, "y", "s", by="t", options={"timeZone": "Asia/Tokyo"}).metrics
    assert metrics["t"][1] == pd.Timestamp("2027-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.csv", {"comment": "#"}, '"comment" is not implemented for csv'),
        ("a.csv", {"nulValue": "x"}, 'Did you mean "nullValue"'),
        ("a.csv", {"mode": "DROPMALFORMED"}, 'expected mode=failfast for csv files, got "dropmalformed"'),
        ("a.csv", {"Header": False}, "expected header=true"),
        ("a.csv", {"sep": ",", "Delimiter": ";"}, "sep is given twice"),
        ("a.csv", {"timeZone": "Asia/Tokyo"}, "timeZone.*not implemented"),
        ("a.jsonl", {"allowComments": True}, '"allowComments" is not implemented'),
        ("a.parquet", {"fs.s3a.endpoint": "localhost"}, '"fs.s3a.endpoint" is not implemented'),
        ("a.parquet", {"sep": ";"}, '"sep" is not implemented for parquet'),
        ("a.parquet", {"fs.s3a.endpoint": "x"}, "not implemented"),
        ("a.parquet", {"recursiveFileLookup": "yes"}, "true or false"),
        ("a.parquet", {"modifiedAfter": "yesterday"}, 'modifiedAfter as a time.*"yesterday"'),
        ("a.parquet", {"timeZone": "Mars/Base"}, "Mars/Base"),
        ("a.parquet", {"basePath": "/elsewhere"}, "basePath.*not a parent"),
    ],
)
def test_validate_options_unimplemented_option_raises(tmp_path, name, options, message):
    with pytest.raises(SparkEvalError, match=message):
        count_rows(write_files(tmp_path, name) / name, options=options)


@every_route
@pytest.mark.parametrize(
    ("sampled_value", "unsampled_value", "expected"),
    [(7, "007", {"g=007": 4, "g=7": 16}), (7, 1.5, {"g=1.5": 4, "g=7": 16}), (0.1, np.float32(0.1), {"g=0.1": 20})],
    ids=["text", "float", "float32"],
)
def test_file_table_type_changes_in_unsampled_file_unifies_types(
    tmp_path, monkeypatch, route, sampled_value, unsampled_value, expected
):
    monkeypatch.setattr(file_table.FileTable.infer_schema, "__defaults__", (2,))
    for index in range(5):
        value = unsampled_value if index == 1 else sampled_value
        write_files(tmp_path, f"{index}.parquet", rows=ROWS.assign(g=np.repeat(value, 4)))
    assert count_rows(tmp_path, route, by="g") == {"all": 20, **expected}


@every_route
def test_read_parquet_page_fails_checksum_raises(tmp_path, route):
    random, path = np.random.default_rng(0), tmp_path / "a.parquet"
    rows = pa.table({"y": np.arange(4000) % 2, "s": random.random(4000)})
    pq.write_table(rows, path, compression="none", use_dictionary=["y"], write_page_checksum=True)
    with path.open("r+b") as stream:
        stream.seek(8192)
        stream.write(bytes(4096))
    with pytest.raises(SparkEvalError, match=r"a\.parquet.*damaged"):
        count_rows(path, route)
