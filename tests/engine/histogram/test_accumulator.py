"""Bin indices and histogram accumulation, against Spark and pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.accumulator import HistogramAccumulator
from spark_eval.engine.histogram.grid import Binning, Grid
from spark_eval.engine.histogram.sparse import SparseHistogram
from spark_eval.engine.prepare.row_states import RowState
from spark_eval.engine.tuning import Tuning

EXTREMES = [0.0, 1.0, -1.0, 0.5, 5e-324, -5e-324, 1e-20, -1e-20, 1 - 2**-53, 1e299, -1.7e308, np.inf, -np.inf]


def test_bin_index_numpy_and_spark_are_equal(spark, write_table):
    from spark_eval.backends.spark.histogram import add_bin_column

    grids = (
        Grid("roots", 0.0, scale=8192.0),
        Grid("roots", -1.0, scale=9000.5),
        Grid("logit", 0.0, scale=1024.0),
        Grid("logit", -1.0, scale=4096.0),
        Grid("squash", 0.3, 2.0, 20_000.0),
        Grid("asinh", 0.0, 2**-10, 8192.0),
    )
    binning, generator = Binning(grids, (-0.5, 1e-20, 0.25)), np.random.default_rng(0)
    random_scores = [generator.uniform(-1.2, 1.2, 3000), generator.standard_cauchy(1000)]
    scores = np.concatenate([EXTREMES, binning.cuts, *random_scores])
    models = np.repeat(np.arange(len(grids), dtype="int32"), len(scores))
    df = write_table(model=models, model_score=np.tile(scores, len(grids)))
    spark_indices = np.array([row.bin for row in add_bin_column(df, binning).collect()]).reshape(len(grids), -1)
    for model in range(len(grids)):
        assert np.array_equal(binning.compute_bin_indices(model, scores), spark_indices[model])
        assert np.all(np.diff(binning.compute_bin_indices(model, np.sort(scores))) >= 0)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0, 1, 1, RowState.MISSING_LABEL.value]),
            st.floats(0, 1) | st.sampled_from([np.nan, 0.0, 2.0]),
            st.floats(0.5, 4),
            st.sampled_from(["a", "b", "c", None]),
        ),
        min_size=1,
        max_size=60,
    ),
    st.integers(1, 20),
    st.sampled_from([1, 50, 10_000]),
)
def test_accumulator_dense_and_overflow_rows_are_counted_once(rows, batch_rows, max_buffer_cells):
    frame = pd.DataFrame(rows, columns=["state", "s0", "w", "k0"]).astype({"state": "int8"})
    binning, settings = Binning((Grid("roots", 0.0, scale=8.0),), ()), Settings(label="y", models=("s",), weight="w")
    key_schema = pa.schema([("model", pa.int32()), ("breakdown", pa.int32()), ("k0", pa.string())])
    segments = pa.array([row[3] for row in rows], pa.string())
    prepared_rows = pa.table({"state": frame.state, "s0": frame.s0.to_numpy(), "w": frame.w, "k0": segments})
    tuning = Tuning(batch_rows=batch_rows, max_pending_cells=5, max_buffer_cells=max_buffer_cells)
    accumulator = HistogramAccumulator(binning, settings, key_schema, ["k0"], tuning)
    histogram = SparseHistogram.merge_all([*accumulator.add_input(prepared_rows), *accumulator.extract_output()])
    segment_names = np.array([name or "null" for name in histogram.keys["k0"].to_pylist()])
    cell_index = [segment_names[histogram.group_indices], histogram.bin_class_keys]
    actual = pd.DataFrame(histogram.aggregates, index=cell_index).sort_index()

    is_usable = (frame.state <= 1) & frame.s0.notna()
    frame = frame.fillna({"k0": "null"}).assign(
        bin_class_key=2 * binning.compute_bin_indices(0, frame.s0.to_numpy()) + frame.state,
        weighted_score=frame.w * frame.s0,
        squared_weight=frame.w**2,
    )
    cells = frame[is_usable].groupby(["k0", "bin_class_key"])
    expected = cells.agg(
        n=("w", "size"),
        lo=("s0", "min"),
        hi=("s0", "max"),
        score=("weighted_score", "sum"),
        weight=("w", "sum"),
        squares=("squared_weight", "sum"),
    )
    assert actual.n.to_dict() == expected.n.to_dict()
    np.testing.assert_allclose(actual[expected.columns], expected, rtol=1e-12, atol=1e-300)
    excluded_counts = dict(zip(segment_names, histogram.excluded_sums[:, :-1].sum(axis=1), strict=True))
    assert excluded_counts == (~is_usable).groupby(frame.k0).sum().to_dict()
