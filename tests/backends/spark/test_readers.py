"""Spark's readers for files that pyarrow cannot open."""

from spark_eval import evaluate
from tests.support.datasets import FOUR_ROWS


def test_read_fetched_files_large_csv_is_read_line_by_line(spark, mount_viewfs, monkeypatch):
    from spark_eval.backends.spark import readers

    directory, url = mount_viewfs("/data")
    for partition_value, repeat_count in (("small", 1), ("large", 50)):
        (directory / f"size={partition_value}").mkdir()
        rows = FOUR_ROWS.loc[FOUR_ROWS.index.repeat(repeat_count)]
        rows.to_csv(directory / f"size={partition_value}" / "rows.csv", index=False)
    monkeypatch.setattr(readers, "MAX_BINARY_FILE_BYTES", 200)
    metrics = evaluate(f"{url}/data", "y", "s", by="size").metrics
    assert metrics[["segment", "rows", "auc"]].values.tolist() == [
        ["all", 204, 0.75],
        ["size=large", 200, 0.75],
        ["size=small", 4, 0.75],
    ]
