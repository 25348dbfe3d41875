"""The population stability index (PSI) of scores."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spark_eval
from spark_eval import evaluate, load, score_distribution
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route, few_examples


@every_route
@pytest.mark.parametrize("tolerance", [1e-4, 0])
def test_psi_against_same_rows_is_zero(write_table, force_distributed, tolerance, tmp_path):
    force_distributed(probe_rows=100, partition_records=400)
    frame = (
        generate_predictions(300)
        .round(2)
        .assign(y=lambda rows: rows.y.mask(rows.s > 0.4), s=lambda rows: rows.s.mask(rows.user < 3))
    )
    labelled = evaluate(write_table(frame), "y", "s", by="device", tolerance=tolerance)
    labelled.save(tmp_path / "store", "m", "2027-01-01")
    unlabelled = score_distribution(frame, "s", by="device")
    for other in (labelled, load(tmp_path / "store", "m")):
        assert [*other.psi(unlabelled).psi, *unlabelled.psi(other).psi] == pytest.approx([0] * 6, abs=1e-12)


@few_examples
@given(
    counts=st.lists(st.integers(2, 3000), min_size=2, max_size=9), has_continuous_scores=st.booleans(), data=st.data()
)
def test_psi_moved_frequent_rare_or_missing_value_is_positive(counts, has_continuous_scores, data):
    values = [np.nan, *range(1, len(counts))]
    continuous_scores = np.linspace(0, 10, 500 * has_continuous_scores)
    # Among continuous scores, a value has its own band only if it has at least a tenth of the rows.
    min_count = (sum(counts) + 500) / 10 if has_continuous_scores else 0
    heavy_indices = [index for index, count in enumerate(counts) if index == 0 or count > min_count]
    before = np.concatenate([np.repeat(values, counts), continuous_scores])
    after = before.copy()
    changed_row = sum(counts[: data.draw(st.sampled_from(heavy_indices))])
    after[changed_row] = after[changed_row] + 1e-6 if changed_row else 1
    reference, current = (score_distribution(pd.DataFrame({"s": scores}), "s") for scores in (before, after))
    assert reference.psi(reference).psi[0] == 0 < current.psi(reference).psi[0]


@every_route
@pytest.mark.parametrize("is_large", [False, True])
def test_psi_shifted_scores_matches_numpy_within_bound(write_table, force_distributed, is_large):
    force_distributed(probe_rows=2000 if is_large else 50_000)
    before = generate_predictions(30_000, 1)
    after = generate_predictions(30_000, 2).assign(s=lambda rows: rows.s**0.8).query("country != 'US'")
    reference = evaluate(write_table(before), "y", "s", by="country")
    current = score_distribution(write_table(after), "s", by="country")
    bands, psi_table = current.psi_bands(reference).query("segment == 'all'"), current.psi(reference)
    reference_fractions, current_fractions = (
        np.bincount(np.digitize(rows.s, sorted(bands.score_from)[1:])) / len(rows) for rows in (before, after)
    )
    assert reference_fractions == pytest.approx(0.1, abs=5e-4)
    assert (
        abs(
            psi_table.psi[0]
            - (current_fractions - reference_fractions) @ np.log(current_fractions / reference_fractions)
        )
        <= psi_table.psi_error_bound[0] + 1e-12
        < (2e-3 if is_large else 2e-12)
    )
    assert "no rows" in reference.psi(current).set_index("segment").note["country=US"]
    fixed_band = current.psi_bands(reference, edges=[0.3]).iloc[0]
    assert (fixed_band.reference_share, fixed_band.current_share) == pytest.approx(
        ((before.s >= 0.3).mean(), (after.s >= 0.3).mean()), rel=1e-12
    )


def make_distribution(counts):
    return score_distribution(pd.DataFrame({"s": np.repeat(np.array(list(counts), float), list(counts.values()))}), "s")


def test_psi_ties_rare_values_and_missing_scores_match_expected_values():
    assert make_distribution({0: 600, 0.5: 350, 1: 50}).psi(make_distribution({0: 950, 1: 50})).psi[0] > 1
    reference = make_distribution({0: 9200, 1: 500, 2: 200, 3: 100})
    current = make_distribution({0: 9200, 1: 100, 2: 100, 3: 600})
    assert current.psi(reference).psi[0] == pytest.approx(0.160897, abs=1e-6)
    distinct_scores = dict.fromkeys(range(900), 1)
    reference = make_distribution(distinct_scores | {None: 100})
    current = make_distribution(distinct_scores | {None: 900})
    assert current.psi(reference).psi[0] == pytest.approx(0.878890, abs=1e-6)


@every_route
def test_psi_empty_band_is_smoothed(write_table, execution_path):
    reference = spark_eval.score_distribution(write_table(s=[0.2] * 50 + [0.8] * 50), "s")
    current = spark_eval.score_distribution(write_table(s=[0.2] * 100), "s")
    row = current.psi(reference).iloc[0]
    assert row.psi == pytest.approx(0.5 * np.log(2) + (0.005 - 0.5) * np.log(0.01))
    assert "0.5 rows" in row.note
    assert list(current.psi_bands(reference).smoothed) == [True, False]
