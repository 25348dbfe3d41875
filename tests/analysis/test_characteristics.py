"""Feature profiles from `characteristics`, against the score PSI and closed-form values."""

import numpy as np
import pandas as pd
import pytest

from spark_eval import SparkEvalError, characteristics, evaluate, score_distribution
from tests.support.datasets import generate_predictions
from tests.support.environment import every_route


def compute_feature_psi(current, reference, **options):
    tables = (pd.DataFrame({"x": values}) for values in (current, reference))
    return characteristics(next(tables), "x", reference=next(tables), **options).summary.psi[0]


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("code_count", "offset", "is_drift"), [(2000, 2000, True), (2000, 0, False), (10**9, 0, False)]
)
def test_feature_psi_many_rare_categories_detects_only_new_ones(code_count, offset, is_drift, weight):
    random = np.random.default_rng(0)
    reference, current = (
        pd.DataFrame({"x": [f"c{code}" for code in random.integers(0, code_count, 30_000) + start]})
        for start in (0, offset)
    )
    weights = random.lognormal(size=30_000)
    profile = characteristics(current.assign(w=weights), "x", reference=reference.assign(w=weights), weight=weight)
    psi_by_band = profile.bands.set_index("band").psi
    assert psi_by_band["(new)"] > 5 if is_drift else "(new)" not in psi_by_band


def test_characteristics_stata_numbers_with_one_value_label_stay_numbers(tmp_path):
    rows = pd.DataFrame({"age": [*range(20, 60), 99] * 2, "y": [0, 1] * 41})
    rows.to_stata(tmp_path / "rows.dta", value_labels={"age": {99: "unknown"}, "y": {0: "good", 1: "bad"}})
    actual = characteristics(tmp_path / "rows.dta", "age", "y", positive="bad", engine="local").bands
    pd.testing.assert_frame_equal(actual, characteristics(rows, "age", "y").bands)


def compute_psi(current_shares, reference_shares):
    current, reference = np.array(current_shares), np.array(reference_shares)
    return ((current - reference) * np.log(current / reference)).sum()


def generate_mixture(random, row_count):
    """Return values with random heavy values, ties, missing values and weights."""
    values = random.normal(random.normal(), 3, row_count).round(random.choice([0, 1, 15]))
    for special_value in random.choice([0, 1, -999, np.nan, np.inf, -np.inf], 2):
        values[random.random(row_count) < random.choice([0, 0.05, 0.3, 0.9])] = special_value
    values[0] = 0.5
    return pd.DataFrame({"x": values, "w": random.integers(1, 5, row_count)})


@pytest.mark.parametrize("cells", [("TRUE", "FALSE"), ("1.0", "2.0"), ("1", ".")])
def test_feature_psi_one_text_cell_in_one_file_is_small(tmp_path, cells):
    paths = [tmp_path / "typed.csv", tmp_path / "text.csv"]
    for path, column in zip(paths, ([*cells] * 500, [*cells] * 500 + ["unknown"]), strict=True):
        pd.DataFrame({"x": column, "y": 1}).to_csv(path, index=False)
    for current, reference in (paths, paths[::-1]):
        assert characteristics(current, "x", reference=reference, engine="local").summary.psi[0] < 0.001


@pytest.mark.parametrize("seed", range(24))
def test_feature_psi_random_mixture_equals_score_psi(seed):
    random = np.random.default_rng(seed)
    current, reference = generate_mixture(random, 700), generate_mixture(random, 500)
    options, band_count = {"weight": "w"} if seed % 2 else {}, [10, 4, 25][seed % 3]
    expected = score_distribution(current, "x", **options).psi(
        score_distribution(reference, "x", **options), band_count
    )
    profile = characteristics(current, "x", reference=reference, bands=band_count, **options)
    assert profile.summary.psi[0] == pytest.approx(expected.psi[0])
    assert profile.bands.rows.sum() == 700
    assert profile.bands.band.is_unique


@pytest.mark.parametrize("text_index", [0, 29_999])
def test_characteristics_text_cell_among_csv_numbers_raises(tmp_path, text_index):
    current, reference = tmp_path / "current.csv", tmp_path / "reference.csv"
    for path, scale in ((current, 3), (reference, 1)):
        rows = pd.DataFrame({"x": np.arange(30_000) * scale + 0.5, "y": np.arange(30_000) % 2}).astype(object)
        rows.loc[text_index, "x"] = "-"
        rows.to_csv(path, index=False)
    for arguments in ({"label": "y"}, {"reference": reference}):
        with pytest.raises(SparkEvalError, match='holds numbers, but also text such as "-"'):
            characteristics(current, "x", engine="local", **arguments)
    assert characteristics(current, "x", reference=reference, options={"nullValue": "-"}).summary.psi[0] > 1


def test_feature_psi_heavy_value_moves_out_of_range_is_large():
    assert compute_feature_psi(np.linspace(1, 500, 1000), np.zeros(1000)) == pytest.approx(
        compute_psi([0.0005, 1], [1, 0.0005])
    )
    reference, current = (pd.DataFrame({"x": [value] * 900 + [5] * 100}) for value in (0, -999))
    profile = characteristics(current, "x", reference=reference)
    assert profile.summary.psi[0] == pytest.approx(compute_psi([0.9, 0.0005], [0.0005, 0.9]))
    assert profile.bands[["band", "rows"]].values.tolist() == [["under 0", 900], ["0", 0], ["5", 100]]


@every_route
def test_feature_psi_new_and_growing_categories_are_named(write_table):
    names = [f"m{index:03}" for index in range(200)]
    reference = pd.DataFrame({"new": names * 10, "growing": names * 10})
    current = pd.DataFrame({"new": names * 5 + ["z"] * 1000, "growing": names * 5 + ["m199"] * 1000})
    bands = characteristics(write_table(current), ["new", "growing"], reference=write_table(reference)).bands
    largest = bands.loc[bands.groupby("feature", sort=False).psi.idxmax()]
    assert list(largest.band) == ["z", "m199"]
    assert list(largest.psi) == pytest.approx([compute_psi([0.5], [0.00025]), compute_psi([0.5025], [0.005])])


def test_characteristic_bands_chart_many_categories_shows_new_one():
    reference = pd.DataFrame({"x": [f"m{index}" for index in range(200)]})
    bands = characteristics(pd.concat([reference, reference.assign(x="new")]), "x", reference=reference).bands
    chart = evaluate(pd.DataFrame({"y": [0, 1], "s": [0, 1]}), "y", "s").plot.characteristic_bands(bands)
    assert len(chart.layout.xaxis.ticktext) == 30
    assert "new" in chart.layout.xaxis.ticktext


def test_feature_psi_many_rare_categories_without_drift_is_small():
    current, reference = np.random.default_rng(0).integers(0, 2000, (2, 4000)).astype(str)
    assert compute_feature_psi(current, reference) < 0.1


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=500),
        np.repeat([0.1, 0.7, 1 / 3, 2 / 3, -0.9], 100),
        np.append(np.full(300, 1 / 3), np.random.default_rng(1).random(200)),
    ],
    ids=["continuous", "few", "heavy"],
)
def test_psi_float32_against_float64_is_zero(values):
    float32_values = values.astype(np.float32)
    encodings = [values, float32_values, float32_values.astype(float), float32_values.astype(str).astype(float)]
    scores = [score_distribution(pd.DataFrame({"x": encoded}), "x") for encoded in encodings]
    for current, current_scores in zip(encodings, scores, strict=True):
        assert [compute_feature_psi(current, reference) for reference in encodings] == [0] * 4
        assert [current_scores.psi(reference).psi[0] for reference in scores] == [0] * 4


def test_feature_psi_large_integers_differ_by_one_only_in_float64():
    assert compute_feature_psi([20260102] * 50, [20260101] * 50) > 1
    assert compute_feature_psi(np.float32([20260101] * 50), [20260101] * 50) == 0


def test_characteristics_every_format_gives_same_tables(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "flag": random.random(300) < 0.3,
            "ratio": np.where(random.random(300) < 0.1, np.nan, random.normal(size=300).round(3)),
            "count": random.integers(0, 5, 300),
            "day": (pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(0, 365, 300), "D")).date,
            "city": random.choice(["Zürich", "Bern", "(other)"], 300),
        }
    )
    names, rows = list(rows.columns), rows.assign(y=random.integers(0, 2, 300))
    rows.to_parquet(tmp_path / "rows.parquet")
    rows.to_csv(tmp_path / "rows.csv", index=False, na_rep=".")
    rows.astype({"day": str}).to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    rows.to_excel(tmp_path / "rows.xlsx", index=False, na_rep="#DIV/0!")
    as_objects = rows.assign(ratio=rows.ratio.astype(object).fillna("."), day=pd.to_datetime(rows.day))
    expected = characteristics(rows, names, "y")
    assert expected.summary.monotone.isna().tolist() == [True, False, False, False, True]
    assert expected.bands.band.iloc[-3:].tolist() == ['"(other)"', "Bern", "Zürich"]
    for table in [*sorted(tmp_path.iterdir()), as_objects]:
        pd.testing.assert_frame_equal(characteristics(table, names, "y").bands, expected.bands)
        assert list(characteristics(table, names, reference=rows).summary.psi) == [0] * 5
        assert list(characteristics(rows, names, reference=table).summary.psi) == [0] * 5


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([True, False], [1, 0]),
        (["True", "False"], [True, False]),
        (["1.5", "007"], [1.5, 7]),
        (pd.Categorical([7, 8]), [7.0, 8.0]),
        (pd.Categorical([7, 8]), ["7", "8"]),
    ],
)
def test_feature_psi_same_values_in_other_type_is_zero(first, second):
    assert compute_feature_psi(first, second) == compute_feature_psi(second, first) == 0


def test_feature_psi_incompatible_types_are_compared_or_rejected():
    numbers, days = np.arange(100.0), pd.date_range("2026-01-01", periods=100)
    for values in (numbers, days, ["a"] * 100):
        assert compute_feature_psi([None] * 100, values) > 4
        assert compute_feature_psi(values, [np.nan] * 100) > 4
    assert compute_feature_psi(["1", "X"] * 50, [1] * 100) == pytest.approx(compute_psi([0.5, 0.5], [1, 0.005]))
    with pytest.raises(SparkEvalError, match='"x" holds numbers in the reference, but text such as "oops"'):
        compute_feature_psi([*map(str, numbers), "oops"], numbers)
    with pytest.raises(SparkEvalError, match="dates in the reference, but numbers"):
        compute_feature_psi(numbers, days)


def test_characteristics_token_or_text_after_sample_is_typed_from_all_rows(tmp_path, force_distributed, monkeypatch):
    monkeypatch.setattr("spark_eval.analysis.characteristics.get_sample_size", lambda _: 1000)
    rows = pd.DataFrame({"ratio": [1, 2] * 3000 + ["#DIV/0!"], "code": [1, 2] * 3000 + ["X"]})
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    profile = characteristics(path, ["ratio", "code"], reference=path)
    assert list(profile.summary.missing_share) == [1 / 6001, 0]
    assert list(profile.summary.psi) == [0, 0]


def test_characteristics_categorical_integer_codes_have_a_bin_each():
    codes = np.repeat(np.arange(5400, 5430), 20)
    profile = characteristics(pd.DataFrame({"x": pd.Categorical(codes), "y": codes % 3 == 0}), "x", "y")
    assert list(profile.bands.band) == [str(code) for code in range(5400, 5430)]
    assert profile.summary.gini[0] == 1


def test_characteristics_dates_are_cut_at_midnight():
    times = pd.date_range("2026-01-01", periods=96, freq="h")
    bands = characteristics(pd.DataFrame({"x": times}), "x", bands=4).bands
    assert list(bands.band[:2]) == ["under 2026-01-02", "2026-01-02 to under 2026-01-03"]
    assert list(bands.rows) == [24] * 4


def test_characteristics_excluded_rows_are_counted():
    rows = pd.DataFrame({"x": range(6), "y": [0, 1, 1, None, 0, 0], "w": [1, 1, 1, 1, 0, None]})
    run = characteristics(rows, "x", "y", weight="w").run
    count_names = ("rows", "rows_missing_label", "rows_zero_weight", "rows_missing_weight")
    assert [run[name] for name in count_names] == [3, 1, 1, 1]


def test_characteristics_thousands_separator_after_head_is_number(tmp_path):
    rows = pd.DataFrame({"x": np.arange(5000) / 4, "y": np.arange(5000) % 2})
    rows.assign(x=rows.x.map("{:,.2f}".format)).to_csv(tmp_path / "rows.csv", index=False)
    actual = characteristics(tmp_path / "rows.csv", "x", "y", engine="local").bands
    pd.testing.assert_frame_equal(actual, characteristics(rows, "x", "y").bands)


@every_route
def test_characteristics_woe_information_value_and_psi_match_pandas(write_table, force_distributed):
    frame = generate_predictions(9000).assign(other=lambda rows: rows.other.mask(rows.user < 100))
    reference = frame[frame.w < 3].assign(country=lambda rows: rows.country.mask(rows.user < 500, "US"))
    profile = characteristics(write_table(frame), ["country", "other", "w"], "y", reference=write_table(reference))
    summary = profile.summary.set_index("feature")
    bands = profile.bands.query("feature == 'country'").set_index("band").sort_index()
    class_shares = pd.crosstab(frame.country, frame.y, normalize="columns")
    woe = np.log(class_shares[0] / class_shares[1])
    current_shares = frame.country.value_counts(normalize=True).sort_index()
    reference_shares = reference.country.value_counts(normalize=True).sort_index()
    assert list(bands.woe) == pytest.approx(list(woe))
    assert summary.information_value["country"] == pytest.approx(((class_shares[0] - class_shares[1]) * woe).sum())
    assert summary.psi["country"] == pytest.approx(compute_psi(current_shares, reference_shares))
    assert (summary.missing_share["other"], summary.monotone["other"]) == (frame.other.isna().mean(), True)
    assert list(profile.bands.groupby("feature").rows.sum()) == [9000] * 3
