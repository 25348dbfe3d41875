"""Reads from the store, the size of a stored run, and the latency of a streaming batch."""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import spark_eval
from benchmarks import datasets
from benchmarks.timing import Timing, print_duration, print_row, print_time_ratio, time_call, time_process


def measure_store(row_count: int) -> None:
    daily_store = datasets.ensure_store("day", 365, 200_000, 20)
    program = f"import spark_eval; spark_eval.rollup({daily_store!r}, 'm', '2026-01', '2026-12').metrics"
    print_duration("roll-up of 365 runs × 20 segments, cold", time_process(sys.executable, "-c", program), 2)

    hourly_store = datasets.ensure_store("hour", 8760, 20_000, 1)
    quarter, year = (time_call(partial(spark_eval.history, hourly_store, "m", end=end), 2) for end in ("2026-Q1", None))
    print_time_ratio("history of 8,760 hourly runs", year, "that of 2,160", quarter, 4.1)

    for segment_count in (1, 100, 10_000):
        with tempfile.TemporaryDirectory() as directory:
            rows = datasets.generate_scores(5_000_000, segment_count)
            result = spark_eval.evaluate(rows, "y", "s", by="g" if segment_count > 1 else None)
            result.save(directory, "m", "2027-01-01T09")
            byte_count = sum(path.stat().st_size for path in Path(directory).rglob("*.parquet"))
            print_row(f"a stored run of 5,000,000 rows in {segment_count:,} segment(s)", f"{byte_count / 1e6:.2f} MB")


def measure_stream(spark: SparkSession, row_count: int) -> None:
    for batch_rows in (1000, row_count // 10):
        with tempfile.TemporaryDirectory(dir=datasets.DATA_DIRECTORY) as directory:
            Path(directory, "in").mkdir()
            event_times = pa.repeat(pa.scalar(1_800_000_000_000_000, pa.timestamp("us", "UTC")), batch_rows)
            for batch_index in range(5):
                batch = datasets.generate_scores(batch_rows, 1, batch_index).append_column("ts", event_times)
                pq.write_table(batch, f"{directory}/in/{batch_index}.parquet")
            batch_df = spark.read.parquet(f"{directory}/in/0.parquet")
            stream = spark.readStream.schema(batch_df.schema).option("maxFilesPerTrigger", 1).parquet(f"{directory}/in")
            output_options = {"store": f"{directory}/store", "name": "m", "checkpoint": f"{directory}/state"}
            query = spark_eval.monitor(
                stream, "y", "s", time="ts", every="hour", trigger={"availableNow": True}, **output_options
            )
            query.awaitTermination()
            batch_millis = [progress["durationMs"]["triggerExecution"] for progress in query.recentProgress]
            timing = Timing(statistics.median(batch_millis) / 1000, None)
            baseline = time_call(lambda df=batch_df: spark_eval.evaluate(df.where("s >= 0"), "y", "s"))
            print_time_ratio(f"a stream's batch of {batch_rows:,} rows", timing, "evaluate on spark-sql", baseline)
