"""CSV dialects give the metrics of the clean file, or an error that names the cause."""

import gzip
import json

import openpyxl
import pandas as pd
import pytest

import spark_eval
from spark_eval import NoDataError, SparkEvalError, evaluate
from spark_eval.backends.files import file_table
from spark_eval.backends.files.csv import csv_reader
from tests.support.datasets import FOUR_LABEL_SCORE_PAIRS
from tests.support.environment import every_route

CLEAN_CSV = "label,score,branch\n0,0.125,007\n1,0.5,007\n0,0.75,Zürich\n1,0.875,Zürich\n1,,007\n"
ROWS = [line.split(",") for line in CLEAN_CSV.splitlines()]
CSV_DIALECTS = {
    "semicolons and decimal commas": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "quoted decimal commas": "\n".join(",".join(f'"{cell.replace(".", ",")}"' for cell in row) for row in ROWS),
    "percent signs": "label;score;branch\n0;12,5%;007\n1;50 %;007\n0;75%;Zürich\n1;87,5%;Zürich\n1;N/A;007\n",
    "byte-order mark and CRLF": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 2),
    "bare CR": CLEAN_CSV.replace("\n", "\r"),
    "a title and empty rows": '\ufeff"Scores, March",,\nExported,today,\n\n,,\n'
    + CLEAN_CSV.replace("Zürich\n", "Zürich\n\n,,\n"),
    "an unpadded title": "sep=;\nScores\n" + CLEAN_CSV.replace(",", ";"),
    "header case and spaces": CLEAN_CSV.replace("label,score,branch", " Label , SCORE,branch "),
    "an empty first header cell": "".join(f"{index or ''},{','.join(row)}\n" for index, row in enumerate(ROWS)),
    "line breaks in cells": "".join(f'{line},"a ""b""\nc, d"\n' for line in CLEAN_CSV.splitlines()),
    "null token and float label": CLEAN_CSV.replace("1,,", "1,null,").replace("\n1,", "\n1.0,"),
}
EXPECTED = [["all", 4, 1, 0.75, 0.2109375], ["branch=007", 2, 1, 1, 0.1328125], ["branch=Zürich", 2, 0, 1, 0.2890625]]
IRREGULAR_CSV_TEXTS = {
    "sparse rows below a title": "Exported,2026-12-01\ny,s,a,b,c,d,e,f,g,h\n"
    "0,.25,1,1,1,1,1,1,1,1\n0,.5,,,,,,,,\n1,.375,,,,,,,,\n1,.75,1,1,1,1,1,1,1,1\n",
    "empty header cells": "y,s,,,,,,,,\n" + "".join(f"{y},{s},,,,,,,,\n" for y, s in FOUR_LABEL_SCORE_PAIRS),
    "N and Y labels": "y,s\n" + "".join(f"{'NY'[y]},{s}\n" for y, s in FOUR_LABEL_SCORE_PAIRS),
    "a repeated column": "y,s,s\n" + "".join(f"{y},{s},{s}\n" for y, s in FOUR_LABEL_SCORE_PAIRS),
    "repeated unused columns": "y,s,x,x\n" + "".join(f"{y},{s},1,2\n" for y, s in FOUR_LABEL_SCORE_PAIRS),
    "escaped quotes": "y,s,x\n" + "".join(f'{y},{s},"size 12\\""\n' for y, s in FOUR_LABEL_SCORE_PAIRS),
    "escaped quotes and a comma": "x,y,s\n" + "".join(f'"a \\"b\\", c",{y},{s}\n' for y, s in FOUR_LABEL_SCORE_PAIRS),
    "a backslash before the closing quote": "x,y,s\n" + "".join(f'"C:\\",{y},{s}\n' for y, s in FOUR_LABEL_SCORE_PAIRS),
    "inches without quotes": "y,s,x\n" + "".join(f'{y},{s},12"\n' for y, s in FOUR_LABEL_SCORE_PAIRS),
}


def compute_metric_rows(path, **options):
    metrics = spark_eval.evaluate(path, "label", "score", by="branch", **options).metrics
    return metrics[["segment", "rows", "rows_missing", "auc", "brier"]].values.tolist()


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="scores [1].csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("dialect", CSV_DIALECTS)
def test_read_csv_each_dialect_gives_same_metrics(write_file, dialect, is_split, monkeypatch):
    monkeypatch.setattr(csv_reader, "SPLIT_BYTES", 0 if is_split else 1 << 20)
    monkeypatch.setattr(file_table, "FILE_OPEN_COST_BYTES", 0)
    assert compute_metric_rows(write_file(CSV_DIALECTS[dialect])) == EXPECTED


@every_route
def test_read_directory_gzip_and_reordered_columns_give_same_metrics(write_file):
    write_file(gzip.compress("\n".join(",".join(row) for row in ROWS[:3]).encode()), "input/a.csv.gz")
    directory = write_file("Branch;Score;label\nZürich;0,75;0\nZürich;0,875;1\n007;NA;1\n", "input/b.csv").parent
    assert compute_metric_rows(directory) == EXPECTED
    write_file("branch,label\n007,1\n", "input/c.csv")
    with pytest.raises(SparkEvalError, match=r'a column "score", but \S+c\.csv has none'):
        compute_metric_rows(directory)


@every_route
def test_read_json_orc_and_workbook_match_csv_metrics(write_file, tmp_path):
    frame = pd.read_csv(write_file(CLEAN_CSV), dtype={"branch": str})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_orc(tmp_path / "a.orc")
    frame[frame.branch == "007"].to_parquet(tmp_path / "parts", partition_cols=["branch"])
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"about": ["scores"]}).to_excel(workbook, sheet_name="Notes")
        frame.to_excel(workbook, sheet_name="Data", startrow=2)
        workbook.sheets["Data"].write(0, 0, "A title")
    for name in ("a.jsonl", "a.orc", "a.xlsx"):
        assert compute_metric_rows(tmp_path / name) == EXPECTED, name
    assert compute_metric_rows(tmp_path / "parts")[1] == EXPECTED[1]


def test_where_on_csv_percentages_compares_numbers(spark, write_file):
    metric_rows = compute_metric_rows(write_file(CSV_DIALECTS["percent signs"]), where="score > 0.2 AND score < 1")
    assert metric_rows[0][1:4] == [3, 0, 0.5]


def test_read_large_unquoted_csv_uses_several_partitions(spark, write_file, monkeypatch):
    monkeypatch.setattr(csv_reader, "SPLIT_BYTES", 1000)
    monkeypatch.setattr(file_table, "FILE_OPEN_COST_BYTES", 0)
    rows = (
        spark_eval.read(write_file("label,score\n" + "1,0.5\n" * 10_000))
        .selectExpr("score", "spark_partition_id() AS part")
        .toPandas()
    )
    assert (len(rows), rows.part.nunique() > 1) == (10_000, True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN_CSV.replace("0.75", "high"), 'Score column "score" holds "high"'),
        ("a.csv", CLEAN_CSV.replace("0.75", "0,75"), "does not have the 3 cells"),
        ("a.csv", CLEAN_CSV + "1", "does not have the 3 cells"),
        ("a.csv", "label;score;branch\n0;1,234;a\n1;999;a\n", r'"score" holds values such as "1,234".*decimal'),
        ("a.csv", "label;score;branch\n0;0,5;a\n1;1.234;a\n", r'"score" holds "1\.234'),
        (
            "a.csv",
            CLEAN_CSV.replace("branch", "Score").replace("score", "SCORE"),
            "2 columns are called|no segment column",
        ),
        ("a.csv", CLEAN_CSV.encode("latin-1"), "not utf-8 text"),
        ("a.csv", "", "empty"),
        ("a.csv", "label,score,branch\n", "no rows"),
        ("a.csv.gz", gzip.compress(CLEAN_CSV.encode())[:-12], "damaged"),
        ("a.parquet", "PAR1 cut short", "damaged"),
        ("a.parquet", "", "damaged|empty"),
        (
            "a.jsonl",
            '{"label": 1, "score": 0.5, "branch": "a"}\n{"label": 0, "sc',
            "[Mm]alformed|does not fit|cannot be read",
        ),
        ("a.jsonl", "", "empty"),
        ("a.xlsx", "no workbook", "damaged"),
        ("a.dat", CLEAN_CSV, "--format"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_read_invalid_file_raises_short_specific_error(write_file, name, content, message):
    with pytest.raises(SparkEvalError, match=message) as error:
        compute_metric_rows(write_file(content, name))
    assert len(str(error.value)) < 600


def test_read_workbook_padded_codes_and_error_cells_match_display(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["label", "score", "branch"], [0, 0.25, 7], [1, 0.5, 7]):
        workbook.active.append(row)
    workbook.active["C2"].number_format = workbook.active["C3"].number_format = "000"
    workbook.save(tmp_path / "codes.xlsx")
    assert compute_metric_rows(tmp_path / "codes.xlsx")[1][:4] == ["branch=007", 2, 0, 1]
    workbook.active["B2"] = "#DIV/0!"
    workbook.save(tmp_path / "error.xlsx")
    assert compute_metric_rows(tmp_path / "error.xlsx")[0][:3] == ["all", 1, 1]


def test_read_csv_quoted_newline_after_head_keeps_rows(write_file, monkeypatch):
    monkeypatch.setattr(csv_reader, "HEAD_BYTES", 40)
    file = write_file(CLEAN_CSV + '1,,"a\nb"\n')
    assert compute_metric_rows(file)[0][:4] == ["all", 4, 2, 0.75]
    monkeypatch.setattr(csv_reader, "SPLIT_BYTES", 0)
    monkeypatch.setattr(file_table, "FILE_OPEN_COST_BYTES", 0)
    assert compute_metric_rows(file)[0][:4] == ["all", 4, 2, 0.75]


def test_read_csv_escaped_quotes_across_blocks_keep_values(write_file):
    lines = '1,0.5,"a \\"b\\",\nc\\\\"\n0,0.25,C:\\\n' * 150_000
    metrics = spark_eval.evaluate(write_file(f"y,s,x\n{lines}"), "y", "s", by="x").metrics
    assert dict(zip(metrics.x[1:], metrics.rows[1:], strict=True)) == {'a "b",\nc\\': 150_000, "C:\\": 150_000}


def test_read_csv_decimal_and_encoding_options_are_applied(write_file):
    assert compute_metric_rows(write_file("label;score;branch\n0;1\u00a0234,5;a\n1;999;a\n", "spaced.csv"))[0][3] == 0
    grouped_path = write_file("label;score;branch\n0;1,234;a\n1;999;a\n")
    assert [compute_metric_rows(grouped_path, options={"decimal": mark})[0][3] for mark in ",."] == [1, 0]
    latin_path = write_file(CLEAN_CSV.encode("latin-1"), "latin.csv")
    assert compute_metric_rows(latin_path, options={"encoding": "iso-8859-1"}) == EXPECTED


def test_read_missing_or_empty_path_raises_no_data_error(write_file, tmp_path):
    write_file(CLEAN_CSV, "scores.csv")
    (tmp_path / "day=1").mkdir()
    with pytest.raises(NoDataError, match=r'Did you mean "scores\.csv"'):
        compute_metric_rows(tmp_path / "score.csv")
    with pytest.raises(NoDataError, match="empty"):
        compute_metric_rows(tmp_path / "day=1")


@pytest.mark.parametrize("dialect", IRREGULAR_CSV_TEXTS)
def test_read_csv_irregular_dialect_keeps_every_row(run_cli, tmp_path, dialect):
    (tmp_path / "in.csv").write_text(IRREGULAR_CSV_TEXTS[dialect])
    job = json.dumps({"input": str(tmp_path / "in.csv"), "label": "y", "score": "s"})
    outputs = [evaluate(tmp_path / "in.csv", "y", "s").to_dict(), run_cli("evaluate", "--config", job, "--json")]
    assert [(output["metrics"][0]["rows"], output["metrics"][0]["auc"]) for output in outputs] == [(4, 0.75)] * 2


def test_read_csv_label_value_equal_to_column_name_is_data(tmp_path):
    (tmp_path / "in.csv").write_text(
        "score,fraud\n" + "".join(f"{s},{('legit', 'fraud')[y]}\n" for y, s in FOUR_LABEL_SCORE_PAIRS)
    )
    assert evaluate(tmp_path / "in.csv", "fraud", "score", positive="fraud").auc == 0.75
