"""Benchmark inputs, generated on first use and cached in benchmarks/data."""

import datetime
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from scipy.special import expit, ndtri

import spark_eval

DATA_DIRECTORY = Path(__file__).parent / "data"
# The mean and standard deviation of the log-odds, and the function from log-odds to score.
SCORE_DISTRIBUTIONS: dict[str, tuple[float, float, Callable[[Any], Any]]] = {
    "skewed": (-3.1, 1.2, expit),
    "balanced": (0.0, 1.0, expit),
    "logits": (-1.0, 2.5, lambda z: z),
    "points": (-3.1, 1.2, lambda z: np.clip(np.rint(750 + 55 * z), 300, 850).astype("int32")),
}


def _generate_columns(
    dataset_name: str, row_count: int, generator: np.random.Generator, quantile_range: tuple[float, float]
) -> dict[str, Any]:
    """Return the columns of one file. `quantile_range` is the file's position in the dataset, from 0 to 1."""
    first_row_index = round(quantile_range[0] / (quantile_range[1] - quantile_range[0])) * row_count
    mean, std, to_score = SCORE_DISTRIBUTIONS.get(dataset_name, SCORE_DISTRIBUTIONS["skewed"])
    z = generator.normal(mean, std, row_count)
    if dataset_name == "sorted":
        z = mean + std * ndtri(np.sort(generator.uniform(*quantile_range, row_count)))
    columns = {"y": (generator.random(row_count) < expit(z)).astype("int32"), "s": to_score(z)}

    def draw_ids(value_count: int) -> Any:
        return generator.integers(0, value_count, row_count, dtype="int32")

    if dataset_name == "skewed":
        columns |= {f"s{index}": expit(z + generator.normal(0, 0.5, row_count)) for index in range(2, 6)}
        columns |= {"g100": draw_ids(100), "g100k": draw_ids(100_000), "user": draw_ids(500_000)}
        columns["giant"] = np.where(draw_ids(100) > 0, 0, 1 + draw_ids(99))
    if dataset_name == "varied":
        names = pa.array([f"region {index}: " + "a long description of it " * 8 for index in range(4)])
        columns |= {"w": generator.uniform(0.5, 20, row_count), "f32": columns["s"].astype("float32")}
        columns["status"] = pa.DictionaryArray.from_arrays(columns["y"], ["good", "bad"])
        columns["text"] = pa.DictionaryArray.from_arrays(draw_ids(4), names)
        columns["pair"] = pa.FixedSizeListArray.from_arrays(
            np.column_stack([1 - columns["s"], columns["s"]]).ravel(), 2
        )
    if dataset_name == "mixture":  # frequent ties, identifiers, and text keys with a Zipf distribution
        shops = pa.array([f"shop number {index}" for index in range(2000)])
        columns |= {"s2": expit(z + generator.normal(0, 0.5, row_count)), "w": generator.uniform(0.5, 20, row_count)}
        columns |= {
            "tied": np.where(draw_ids(10) > 0, 0.04, columns["s"]),
            "channel": draw_ids(4),
            "user": draw_ids(row_count // 5 + 1),
        }
        columns["shop"] = pa.DictionaryArray.from_arrays((generator.zipf(1.3, row_count) % 2000).astype("int32"), shops)
        columns["id"] = first_row_index + np.arange(row_count)
    if dataset_name == "payments":
        columns["value"] = generator.lognormal(3, 1.5, row_count).round(2)
    if dataset_name.endswith("classes"):
        value_count = int(dataset_name.split()[0])
        probabilities = np.exp(generator.normal(0, 1.5, (row_count, value_count)))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        actual = np.minimum(
            (probabilities.cumsum(axis=1) < generator.random((row_count, 1))).sum(axis=1), value_count - 1
        )
        arrays = pa.ListArray.from_arrays(np.arange(row_count + 1, dtype="int32") * value_count, probabilities.ravel())
        columns = {"y": actual.astype("int32"), "p": arrays}
    if dataset_name == "lists":  # each file has complete lists of 100 rows, as a search log does
        columns["user"] = (first_row_index + np.arange(row_count)) // 100
        columns["item"] = np.arange(row_count, dtype="int32") % 100
    if dataset_name == "users":
        columns["user"] = draw_ids(1_000_000)
    if dataset_name.endswith("features"):  # continuous and categorical features alternate
        value_count = int(dataset_name.split()[0])
        columns |= {
            f"x{index}": draw_ids(8) if index % 2 else generator.random(row_count, "float32")
            for index in range(value_count)
        }
    if dataset_name == "wide":
        columns |= {f"feature{index}": np.zeros(row_count, "int8") for index in range(200)}
    return columns


def ensure_parquet(dataset_name: str, row_count: int) -> str:
    """Return the path of a Parquet dataset with the label `y` and the score `s`, writing it if it is missing."""
    directory = DATA_DIRECTORY / f"{dataset_name.replace(' ', '-')}-{row_count}"
    if not (directory / "_SUCCESS").exists():
        directory.mkdir(parents=True, exist_ok=True)
        file_count = {"small files": 10_000, "one file": 1}.get(dataset_name, max(row_count // 5_000_000, 1))
        if dataset_name.endswith("classes"):
            file_count = max(file_count, row_count * int(dataset_name.split()[0]) // 10_000_000)
        for file_index in range(file_count):
            columns = _generate_columns(
                dataset_name,
                row_count // file_count,
                np.random.default_rng([file_index, len(dataset_name)]),
                (file_index / file_count, (file_index + 1) / file_count),
            )
            dictionary_columns = [
                name
                for name, values in columns.items()
                if getattr(values, "dtype", "i") not in ("f8", "f4") and name not in ("pair", "p")
            ]
            pq.write_table(
                pa.table(columns),
                directory / f"{file_index:04}.parquet",
                use_dictionary=dictionary_columns,
                store_schema=False,
            )
        (directory / "_SUCCESS").touch()
    return str(directory)


def ensure_csv(row_count: int) -> str:
    """Return the path of a CSV file of about 50 bytes per row, writing it if it is missing."""
    path = DATA_DIRECTORY / f"{row_count}.csv"
    if not path.exists():
        batches = ds.dataset(ensure_parquet("skewed", row_count)).scanner(["user", "y", "s", "s2"]).to_reader()
        with open(path.with_suffix(".part"), "wb") as file:
            file.write(b"user,y,s,s2\n")
            with pcsv.CSVWriter(file, batches.schema, write_options=pcsv.WriteOptions(include_header=False)) as writer:
                for batch in batches:
                    writer.write(batch)
        path.with_suffix(".part").rename(path)
    return str(path)


def generate_scores(row_count: int, segment_count: int, seed: int = 0) -> pa.Table:
    generator = np.random.default_rng(seed)
    score = expit(generator.normal(-3 + seed % 7 / 10, 1, row_count))
    return pa.table(
        {"y": generator.random(row_count) < score, "s": score, "g": generator.integers(0, segment_count, row_count)}
    )


def ensure_store(unit: str, run_count: int, row_count: int, segment_count: int) -> str:
    """Return the path of a store with one run named `m` per `unit` from 2026-01-01, writing it if it is missing."""
    directory = DATA_DIRECTORY / f"store-{unit}-{run_count}"
    if not (directory / "_SUCCESS").exists():
        for index in range(run_count):
            start_time = datetime.datetime(2026, 1, 1) + datetime.timedelta(**{f"{unit}s": index})
            if index < 7 or unit == "day":
                result = spark_eval.evaluate(
                    generate_scores(row_count, segment_count, index), "y", "s", by="g" if segment_count > 1 else None
                )
            result.save(directory, "m", start_time if unit == "hour" else start_time.date())
        (directory / "_SUCCESS").touch()
    return str(directory)
