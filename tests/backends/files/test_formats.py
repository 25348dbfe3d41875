"""The reader of each file format: the values that it returns, and the files that it rejects."""

import json
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_iris
from sklearn.metrics import roc_auc_score

import spark_eval
from spark_eval import SparkEvalError, evaluate
from spark_eval.backends.files import stata_sas
from tests.support.datasets import FOUR_LABEL_SCORE_PAIRS, FOUR_ROWS, FOUR_SCORES
from tests.support.environment import PUBLIC_DATA_DIRECTORY

ROWS = pd.DataFrame({"y": [0, 0, 1, 1], "s": [0.25, 0.5, 0.375, 0.75], "city": ["Zürich", "Bern"] * 2})
EXPECTED = [["all", 4, 0.75], ["city=Bern", 2, 1], ["city=Zürich", 2, 1]]


def compute_aucs(path, **options):
    metrics = spark_eval.evaluate(path, "y", "s", by="city", **options).metrics
    return metrics[["segment", "rows", "auc"]].values.tolist()


def write_text(directory, text, name="a.csv"):
    (directory / name).write_text(text, encoding="utf-8")
    return directory / name


def write_arrow_stream(path):
    rows = pa.Table.from_pandas(ROWS)
    with pa.ipc.new_stream(path, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=3)


def write_macos_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/a.csv", ROWS.to_csv(index=False))
        archive.writestr("__MACOSX/export/._a.csv", "attributes")


WRITERS = {
    "pandas.feather": ROWS.to_feather,
    "polars.arrow": lambda path: pl.from_pandas(ROWS).write_ipc(path),
    "categorical.ipc": lambda path: pl.from_pandas(ROWS).cast({"city": pl.Categorical}).write_ipc(path),
    "stream.arrow": write_arrow_stream,
    "text.dta": lambda path: ROWS.to_stata(path, version=118),
    "labelled.dta.gz": lambda path: ROWS.astype({"city": "category"}).to_stata(path, version=118),
    "pandas.csv.zip": lambda path: ROWS.to_csv(path, index=False),
    "macos.csv.zip": write_macos_zip,
    "pandas.jsonl.zip": lambda path: ROWS.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_supported_format_gives_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(stata_sas, "CHUNK_ROWS", 3)
    WRITERS[name](tmp_path / name)
    assert compute_aucs(tmp_path / name) == EXPECTED


@pytest.mark.parametrize("name", ["categorical.ipc", "text.dta", "pandas.jsonl.zip"])
def test_read_supported_format_in_spark_tasks_gives_rows(spark, tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert compute_aucs(tmp_path / name, where="s > 0") == EXPECTED


@pytest.mark.skipif(not (PUBLIC_DATA_DIRECTORY / "iris.sas7bdat").exists(), reason="needs ../shared/data/iris.sas7bdat")
def test_read_sas_file_gives_rows():
    iris = load_iris()
    result = spark_eval.evaluate(
        PUBLIC_DATA_DIRECTORY / "iris.sas7bdat", "Species", "Sepal_Length", positive="virgin", negative="versic"
    )
    assert result.auc == pytest.approx(roc_auc_score(iris.target[50:] == 2, iris.data[50:, 0]))


@pytest.mark.parametrize("name", ["pandas.feather", "text.dta", "pandas.csv.zip", "a.sas7bdat"])
def test_read_truncated_file_raises(tmp_path, name):
    WRITERS.get(name, ROWS.to_feather)(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(SparkEvalError, match=f"{name} is damaged"):
        compute_aucs(tmp_path / name)


def test_read_zip_of_several_files_raises(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        for name in ("a.csv", "b.csv"):
            archive.writestr(name, ROWS.to_csv())
    with pytest.raises(SparkEvalError, match=r'expected 1 file in the archive, got 2 \("a.csv", "b.csv"\)'):
        compute_aucs(tmp_path / "a.csv.zip")


@pytest.mark.parametrize(("delimiter", "quote"), [(" ", '"'), ("\t", '"'), (",", '"'), ("\t", "")])
def test_read_r_write_table_skips_row_names(tmp_path, delimiter, quote):
    lines = [
        ["'y'", "'s'", "'city'"],
        *([f"'{index + 1}'", y, s, f"'{city}'"] for index, y, s, city in ROWS.itertuples()),
    ]
    text = "".join(delimiter.join(map(str, cells)) + "\n" for cells in lines).replace("'", quote)
    assert compute_aucs(write_text(tmp_path, text, "a.txt")) == EXPECTED


@pytest.mark.parametrize(
    "text", ["id,y,s\n1,0,0,25\n2,1,0,5\n", "s\ty\n0.25\t0\t\n0.5\t1\t\n", "y\ts\n0\t1\t2\n0\t1\t3\n"]
)
def test_read_extra_cell_that_is_no_row_name_raises(tmp_path, text):
    with pytest.raises(SparkEvalError, match="does not have the"):
        spark_eval.evaluate(write_text(tmp_path, text), "y", "s")


def write_late_amount(directory, amount):
    lines = ["y;s;amount", *["0;0,25;900", "1;0,5;900"] * 600, f"1;0,75;{amount}"]
    return write_text(directory, "\n".join(lines))


def test_read_late_dot_among_decimal_commas_raises(tmp_path):
    path = write_late_amount(tmp_path, "1.250")
    with pytest.raises(SparkEvalError, match=r'"amount" holds values such as "1\.250".*decimal=,'):
        spark_eval.evaluate(path, "y", "s", amount="amount")
    result = spark_eval.evaluate(path, "y", "s", amount="amount", options={"decimal": ","})
    assert result.metrics["positive_amount"][0] == 600 * 900 + 1250


def test_read_late_decimal_comma_gives_number(tmp_path):
    result = spark_eval.evaluate(write_late_amount(tmp_path, "1.250,5"), "y", "s", amount="amount")
    assert result.metrics["positive_amount"][0] == 600 * 900 + 1250.5


def test_read_late_thousands_comma_with_decimal_option_gives_number(tmp_path):
    path = write_text(tmp_path, "y,s,amount\n" + "0,0.25,900\n" * 1200 + '1,0.5,"1,250"\n')
    result = spark_eval.evaluate(path, "y", "s", amount="amount", options={"decimal": "."})
    assert result.metrics["positive_amount"][0] == 1250


def test_read_malformed_json_line_raises_with_its_text(tmp_path):
    path = write_text(tmp_path, '{"y": 0, "s": 0.25}\n' * 3 + '{"y": 1, "s": high}\n', "a.jsonl")
    with pytest.raises(SparkEvalError, match=r'column 15 of the line with .*"s": high'):
        spark_eval.evaluate(path, "y", "s")


def test_read_null_value_option_gives_missing_values(tmp_path):
    path = write_text(tmp_path, ROWS.to_csv(index=False) + "1,-999.0,Bern\n0,0.9,-999.0\n")
    metrics = spark_eval.evaluate(path, "y", "s", by="city", options={"NULLVALUE": "-999.0"}).metrics
    expected = [["all", 5, 1], ["city=Bern", 2, 1], ["city=Zürich", 2, 0], ["city=NULL", 1, 0]]
    assert metrics[["segment", "rows", "rows_missing"]].values.tolist() == expected


@pytest.mark.parametrize("repeated_header", ["y,s,g", "\ufeffy,s,g", '\ufeff"y","s","g"', "s, y, g"])
@pytest.mark.parametrize(
    "evaluate_path",
    [
        lambda path: spark_eval.evaluate(path, "y", "s"),
        lambda path: spark_eval.evaluate_multiclass(path, "y", predicted="g"),
        lambda path: spark_eval.evaluate_ranking(path, "y", "s", "g"),
        lambda path: spark_eval.characteristics(path, ["g"]),
    ],
    ids=["binary", "multiclass", "ranking", "characteristics"],
)
def test_read_repeated_header_raises(tmp_path, repeated_header, evaluate_path):
    path = write_text(tmp_path, f"y,s,g\n0,0.25,1\n1,0.5,1\n{repeated_header}\n0,0.75,0\n")
    with pytest.raises(SparkEvalError, match=r'repeats its header in a later row: "(y,s|s,y),g"'):
        evaluate_path(path)


@pytest.mark.parametrize(
    ("text", "label", "score"), [("0,1\n0,1\n1,0\n1,1\n", "0", "1"), ("s,y,g\n1,n,s\n2,y,y\n3,y,g\n", "y", "s")]
)
def test_read_values_that_resemble_header_gives_rows(tmp_path, text, label, score):
    assert spark_eval.evaluate(write_text(tmp_path, text), label, score).metrics["rows"][0] == 3


@pytest.mark.parametrize("first_id", [2**63 - 2, 12026030112000000000, 10**40, -(2**63) - 9])
@pytest.mark.parametrize("group", ["id", "request.id"])
def test_read_json_ids_outside_int64_stay_distinct(tmp_path, first_id, group):
    ids = [first_id + offset for offset in (0, 0, 1, 1, 2, 2)]
    records = [{"id": id_, "request": {"id": id_}, "y": index % 2, "s": index} for index, id_ in enumerate(ids)]
    path = write_text(tmp_path, "".join(json.dumps(record) + "\n" for record in records), "a.jsonl")
    assert spark_eval.evaluate_ranking(path, "y", "s", group).metrics["groups"][0] == 3


def test_read_workbook_merged_index_fills_each_row(tmp_path):
    rows = pd.DataFrame(
        {"user": list("aaabbb"), "item": list("xyzxyz"), "y": [1, 0, 0, 1, 0, 1], "s": [2, 5, 9, 3, 6, 1]}
    )
    rows.set_index(["user", "item"]).to_excel(tmp_path / "a.xlsx")
    metrics = spark_eval.evaluate_ranking(tmp_path / "a.xlsx", "y", "s", "user").metrics
    assert metrics["mrr"][0] == pytest.approx((1 / 3 + 1 / 2) / 2)


def test_read_workbook_merged_title_and_tall_record_add_no_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Scores"], [], ["y", "s", "city"], [0, 0.25, "Zürich"], [1, 0.375], [0, 0.5, "Bern"], [1, 0.75], []):
        workbook.active.append(row)
    for cell_range in ("A1:C2", "C4:C5", "C6:C8", "A7:A8", "B7:B8"):
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "a.xlsx")
    assert compute_aucs(tmp_path / "a.xlsx") == EXPECTED


@pytest.mark.parametrize("route", ["local", "spark-sql"], indirect=True)
@pytest.mark.parametrize("file_format", [None, "parquet", "feather"])
def test_read_categorical_of_integer_codes_stays_categorical(tmp_path, route, file_format):
    data = ROWS.assign(code=pd.Categorical([3, 20, 3, 100]))
    if file_format:
        getattr(data, f"to_{file_format}")(tmp_path / f"a.{file_format}")
        data = tmp_path / f"a.{file_format}"
    actual = spark_eval.characteristics(data, ["code"], "y", engine=route).summary
    expected = spark_eval.characteristics(ROWS.assign(code=list("abac")), ["code"], "y").summary
    pd.testing.assert_frame_equal(actual, expected)


def test_where_and_expression_on_csv_integers_see_integers(spark, tmp_path):
    rows = ROWS.assign(day=[20270104, 20270204] * 2, code=[15, 26, 26, 26])
    path = write_text(tmp_path, rows.to_csv(index=False))
    metrics = spark_eval.evaluate(path, "y", "s", by="substr(day, 1, 6)", where="code NOT LIKE '%5'").metrics
    assert dict(zip(metrics["substr(day, 1, 6)"][1:], metrics["rows"][1:], strict=True)) == {"202701": 1, "202702": 2}


def test_read_json_array_gives_rows(tmp_path):
    FOUR_ROWS.to_json(tmp_path / "in.json", orient="records", indent=2)
    assert evaluate(tmp_path / "in.json", "y", "s").auc == 0.75


def test_read_workbook_total_row_and_distant_cell_are_not_data(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [
        ("y", "s", "city"),
        *((y, s, "Oslo") for y, s in FOUR_LABEL_SCORE_PAIRS),
        (None, sum(FOUR_SCORES), None),
    ]:
        workbook.active.append(row)
    workbook.active["XFD1048576"] = " "
    workbook.save(tmp_path / "in.xlsx")
    metrics = evaluate(tmp_path / "in.xlsx", "y", "s", by="city").metrics
    counts = metrics[["segment", "rows", "rows_missing_label"]].values.tolist()
    assert counts == [["all", 4, 1], ["city=Oslo", 4, 0], ["city=NULL", 0, 1]]
    assert list(metrics.auc[:2]) == [0.75, 0.75]
