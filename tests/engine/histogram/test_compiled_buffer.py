"""The numba kernels against their numpy forms, bit for bit."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.accumulator import HistogramAccumulator
from spark_eval.engine.histogram.compiled_buffer import CompiledDenseBuffer
from spark_eval.engine.histogram.dense_buffer import BufferLayout, DenseBuffer, ScoreRows
from spark_eval.engine.histogram.grid import Binning, Grid
from spark_eval.engine.histogram.sparse import SparseHistogram
from spark_eval.engine.prepare.row_states import RowState
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.tuning import Tuning
from tests.support.jit import call_with_each_kernel

pytestmark = pytest.mark.slow
SCALES = st.floats(1, 1 << 21)
GRIDS = st.one_of(
    st.builds(Grid, st.sampled_from(["roots", "logit"]), st.sampled_from([0.0, -1.0]), scale=SCALES),
    st.builds(Grid, st.sampled_from(["squash", "asinh"]), st.floats(-1e6, 1e6), st.floats(1e-9, 1e9), SCALES),
    st.just(Grid("roots", 0.0, scale=2.0**31)),  # its bin indices exceed int32
)
STATES = [RowState.NEGATIVE, RowState.POSITIVE] * 3 + [RowState.MISSING_LABEL, RowState.ZERO_WEIGHT]


def assign_slots(buffer_class, binning, scores, states):
    layout = BufferLayout.from_sample(binning.compute_bin_indices(0, scores[-1000:]), None, 200_000)
    buffer = buffer_class(layout, binning, 0, Settings(label="y", models=("s",)))
    slots, unbuffered_rows = buffer.assign_slots(ScoreRows(scores, states, None, None, None, None))
    return slots.tolist(), unbuffered_rows.tolist()


@given(GRIDS, st.sampled_from([(), (0.25,)]), st.lists(st.floats(), max_size=20), st.integers(0, 100))
def test_assign_slots_any_score_has_the_numpy_slot(grid, cuts, special_scores, seed):
    generator = np.random.default_rng(seed)
    random_scores = [generator.uniform(-1.1, 1.1, 2000), grid.origin + grid.width * generator.standard_cauchy(2000)]
    scores = np.concatenate([special_scores, grid.domain, *random_scores])
    arguments = Binning((grid,), cuts), scores, generator.choice(STATES, len(scores)).astype(np.int8)
    assert assign_slots(CompiledDenseBuffer, *arguments) == assign_slots(DenseBuffer, *arguments)


def test_assign_slots_changed_formula_is_compiled_again():
    class MirroredGrid(Grid):
        def transform_score(self, score, *functions):
            return super().transform_score(1 - score, *functions)

    rows = np.array([0.1, 0.6, 0.9]), np.zeros(3, np.int8)
    original, mirrored = (Binning((grid_class("roots", 0.0, scale=100.0),), ()) for grid_class in (Grid, MirroredGrid))
    assert assign_slots(CompiledDenseBuffer, original, *rows) != assign_slots(CompiledDenseBuffer, mirrored, *rows)
    assert assign_slots(CompiledDenseBuffer, mirrored, *rows) == assign_slots(DenseBuffer, mirrored, *rows)


@pytest.mark.parametrize("options", [{}, {"weight": "w", "amount": "a"}, {"trials": "n"}], ids=str)
@given(
    seed=st.integers(0, 100),
    key_columns=st.sampled_from([[], ["k0"]]),
    batch_rows=st.sampled_from([2, 10, 1000]),
    max_buffer_cells=st.sampled_from([1, 50, 10_000]),
)
def test_accumulator_compiled_cells_equal_numpy_cells(options, seed, key_columns, batch_rows, max_buffer_cells):
    generator, row_count = np.random.default_rng(seed), 300
    special_scores = generator.choice([np.nan, np.inf, -np.inf, 0.0, 1.0, 2.0], row_count)
    rows = pa.table(
        {
            PreparedSchema.STATE: generator.choice(STATES, row_count).astype(np.int8),
            "s0": np.where(generator.random(row_count) < 0.1, special_scores, generator.random(row_count)),
            "k0": generator.integers(0, 1 + np.arange(row_count) // 50),  # later batches have new segments
            PreparedSchema.WEIGHT: generator.uniform(0.5, 4, row_count),
            PreparedSchema.ROW_COUNT: generator.random(row_count),
            PreparedSchema.AMOUNT: generator.normal(size=row_count),
        }
    )
    binning, settings = Binning((Grid("roots", 0.0, scale=8.0),), (0.5,)), Settings(label="y", models=("s",), **options)
    key_fields = [("model", pa.int32()), ("breakdown", pa.int32()), *((name, pa.int64()) for name in key_columns)]
    tuning = Tuning(batch_rows=batch_rows, max_buffer_cells=max_buffer_cells)

    def accumulate_rows():
        accumulator = HistogramAccumulator(binning, settings, pa.schema(key_fields), key_columns, tuning)
        return SparseHistogram.merge_all([*accumulator.add_input(rows), *accumulator.extract_output()]).to_message()

    expected, actual = call_with_each_kernel(accumulate_rows)
    assert actual.pop("keys") == expected.pop("keys")
    np.testing.assert_equal(actual, expected)
