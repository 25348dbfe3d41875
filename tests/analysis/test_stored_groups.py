"""The round trip of groups through their stored form."""

import pandas as pd
import pyarrow as pa
import pytest

from spark_eval import evaluate
from spark_eval.analysis.stored_groups import deserialize_groups, serialize_groups


@pytest.mark.parametrize(("offset", "length"), [(0, 100), (3, 5), (2, 0)])
@pytest.mark.parametrize("chunk_count", [0, 1, 2])
def test_deserialize_groups_sliced_or_chunked_rows_round_trip(offset, length, chunk_count):
    rows = pd.DataFrame({"y": [0, 1] * 3, "s": range(6), "a": ["x", None, "z"] * 2, "b": [1, 1, 1, 2, 2, 2]})
    evaluation = evaluate(rows, "y", "s", by=["a", ("b", "a"), "b"]).evaluation
    groups, settings = evaluation.groups, evaluation.settings
    stored_rows = serialize_groups(groups, settings).slice(offset, length)
    chunked_rows = pa.Table.from_batches(stored_rows.to_batches() * chunk_count, stored_rows.schema)
    restored_groups = deserialize_groups(chunked_rows, settings, groups.schema)
    assert restored_groups.to_pylist() == groups.slice(offset, length).to_pylist() * chunk_count
