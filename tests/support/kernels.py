"""Hypothesis strategies and conversions for tests that call the engine's kernels directly."""

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import strategies as st

from spark_eval.core.settings import Settings
from spark_eval.engine.exact.records import GroupingSpec

GROUPING = GroupingSpec.from_settings(
    Settings("y", ("s",), weight="w"), pa.schema([("model", pa.int32()), ("breakdown", pa.int32())])
)
SCORE_STRATEGY = st.one_of(
    st.integers(-3, 3).map(float), st.floats(-1e6, 1e6), st.sampled_from([np.inf, -np.inf, -0.0, 5e-324])
)
WEIGHT_STRATEGY = st.sampled_from([1.0, 1.0, 2.0, 0.25, 1e-3, 1e3])


@st.composite
def generate_weighted_rows(draw):
    rows = draw(st.lists(st.tuples(SCORE_STRATEGY, st.integers(0, 1), WEIGHT_STRATEGY), max_size=40))
    rows += [(draw(SCORE_STRATEGY), label, 1.0) for label in (0, 1)]
    return pd.DataFrame(draw(st.permutations(rows)), columns=["s", "y", "w"])


def to_prepared_table(frame):
    return pa.table({"s0": frame.s.to_numpy() + 0.0, "state": frame.y.to_numpy("int8"), "w": frame.w.to_numpy()})


def make_residue_stages():
    """Return three stages that sum integers by their residue modulo 6, and then those sums by residue modulo 2.

    They are closures, so that Spark pickles them by value.
    """

    def partition_values(values):
        return ((value % 6, value) for value in values)

    def sum_and_repartition(blocks):
        if values := list(blocks):
            yield values[0] % 2, sum(values)

    def sum_blocks(blocks):
        if sums := list(blocks):
            yield len(sums), sum(sums)

    return [partition_values, sum_and_repartition, sum_blocks]


# The outputs of `make_residue_stages` for `range(100)`.
EXPECTED_RESIDUE_SUMS = [(3, sum(range(0, 100, 2))), (3, sum(range(1, 100, 2)))]
