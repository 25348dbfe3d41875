"""Partition assignment and serialization of shuffle data on Spark."""

import numpy as np
import pyarrow as pa

from spark_eval.engine.executor import run_stages
from tests.support.environment import classic_only
from tests.support.kernels import EXPECTED_RESIDUE_SUMS, make_residue_stages


@classic_only
def test_partition_tokens_hashed_by_spark_select_their_partition(spark):
    from spark_eval.backends.spark.executor import compute_partition_tokens

    tokens = spark.createDataFrame([(int(token),) for token in compute_partition_tokens(37)], "token int")
    assert [row[0] for row in tokens.selectExpr("pmod(hash(token), 37)").collect()] == list(range(37))


def test_serialized_arrays_round_trip_and_sparse_counts_compress():
    from spark_eval.backends.spark.serde import deserialize_values, serialize_values

    noise = np.random.default_rng(0).random(100_001)
    counts = np.zeros(100_001, np.int64)
    counts[::97] = 3
    values = [[counts], [noise], [np.r_[np.zeros(2_000), noise], noise[:0], noise[:3].astype(np.float32), counts]]
    blobs = serialize_values(values)
    assert len(blobs[0].as_py()) < counts.nbytes / 10
    np.testing.assert_equal(list(deserialize_values([pa.record_batch({"blob": blobs})])), values)
    np.testing.assert_equal(list(deserialize_values([pa.record_batch({"blob": blobs[1:]})])), values[1:])


def test_run_stages_two_shuffles_group_blocks_by_partition(spark):
    from spark_eval.backends.spark.executor import SparkExecutor, SparkInputs

    def read_values(batches):
        return (value for batch in batches for value in batch.column(0).to_pylist())

    task_inputs = SparkInputs(spark.range(0, 100, 1, 2), read_values)
    assert sorted(run_stages(SparkExecutor(), task_inputs, make_residue_stages(), 6)) == EXPECTED_RESIDUE_SUMS
