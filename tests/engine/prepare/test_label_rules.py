"""Detection and validation of the positive and the negative label."""

import decimal
import unicodedata

import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import FOUR_LABEL_SCORE_PAIRS, FOUR_ROWS, KEY_TEST_SCORES
from tests.support.environment import every_route


@every_route
@pytest.mark.parametrize("execution_path", ["driver", "binned"], indirect=True)
def test_labels_conventional_values_are_auto_detected(write_table, execution_path):
    pairs = [
        (False, True),
        (-1, 1),
        (0.0, 1.0),
        ("0.0", " 1"),
        ("No", "YES "),
        ("FALSE", "true"),
        ("N", "y"),
        ("f", "t"),
        (decimal.Decimal(0), decimal.Decimal(1)),
    ]
    rows = write_table(
        s=[1, 2, 3, 4, 5],
        **{
            f"y{index}": [negative, positive, negative, positive, None]
            for index, (negative, positive) in enumerate(pairs)
        },
    )
    for index in range(len(pairs)):
        row = evaluate(rows, f"y{index}", "s").metrics.iloc[0]
        assert (row.auc, row.rows_missing_label) == (0.75, 1), pairs[index]


@pytest.mark.parametrize("labels", [[1, 2, 1, 2], [0, 1, -1, 1], ["yes", "0", "yes", "0"], [0, 1, 0.5, 1]])
def test_labels_ambiguous_values_raise(write_table, labels):
    with pytest.raises(SparkEvalError, match=r'Label column "y" has \d values'):
        evaluate(write_table(s=[1, 2, 3, 4], y=labels), "y", "s")


@pytest.mark.filterwarnings("ignore::spark_eval.SparkEvalWarning")
@pytest.mark.parametrize(
    ("labels", "options", "expected_negatives", "expected_missing"),
    [
        (["None", "Fraud", "NA", "None"], {"positive": "Fraud"}, 2, 1),
        (["None", "Fraud", "NA", "None"], {"positive": "Fraud", "negative": "rest"}, 2, 1),
        (["None", "Fraud", "None", "Legit"], {"positive": "Fraud"}, 1, 2),
        (["None", "yes", "None", "yes"], {"positive": "yes"}, 0, 2),
        (["0", "1", ".", "#VALUE!"], {}, 1, 2),
    ],
)
def test_label_none_is_negative_only_as_sole_other_label(
    execution_path, labels, options, expected_negatives, expected_missing
):
    metrics = evaluate(pd.DataFrame({"y": labels, "s": KEY_TEST_SCORES}), "y", "s", **options).metrics
    assert (metrics.negatives[0], metrics.rows_missing_label[0]) == (expected_negatives, expected_missing)


@pytest.mark.filterwarnings("ignore::spark_eval.SparkEvalWarning")
@every_route
def test_labels_raw_variants_after_probe_follow_label_rule(write_table, force_distributed):
    force_distributed(probe_rows=10)
    labels = ["None", "Fraud"] * 18 + ["FRAUD", " fRaud", "N/A", None]
    metrics = evaluate(write_table(y=labels, s=range(40)), "y", "s", positive="Fraud").metrics
    assert metrics[["positives", "negatives", "rows_missing_label"]].to_numpy().tolist() == [[20, 18, 2]]


@every_route
def test_labels_named_positive_ignores_case_and_whitespace(write_table, execution_path):
    rows = write_table(y=["bad", " BAD ", "good", "Good"], points=[400, 450, 700, 750])
    result = evaluate(rows, "y", "points", positive="bad", lower_is_positive=True)
    assert result.auc == 1
    assert result.at_threshold(450)[["tp", "fp"]].values.tolist() == [[2, 0]]
    with pytest.raises(SparkEvalError, match=r'2 values: "\w+" \(2 rows\), "\w+" \(2\)'):
        evaluate(rows, "y", "points")


@every_route
def test_labels_third_value_raises_unless_negative_is_set(write_table, execution_path):
    rows = write_table(y=["bad", "good", "good", "pending"], s=[3, 2, 1, 4])
    with pytest.raises(SparkEvalError, match=r'(?s)3 values: "good" \(2 rows\).*--negative good'):
        evaluate(rows, "y", "s", positive="bad")
    row = evaluate(rows, "y", "s", positive="bad", negative="good").metrics.iloc[0]
    assert (row.auc, row.rows, row.rows_other_label) == (1, 3, 1)
    assert evaluate(rows, "y", "s", positive="bad", negative="rest").auc == pytest.approx(2 / 3)


def test_labels_in_other_encoding_or_unicode_form_match_positive(tmp_path):
    (tmp_path / "in.csv").write_bytes(
        ("y,s\n" + "".join(f"{'$€'[y]},{s}\n" for y, s in FOUR_LABEL_SCORE_PAIRS)).encode("cp1252")
    )
    assert evaluate(tmp_path / "in.csv", "y", "s", positive="€", options={"encoding": "cp1252"}).auc == 0.75
    forms = [unicodedata.normalize(form, "défaut") for form in ("NFC", "NFD")]
    result = evaluate(FOUR_ROWS.assign(y=["ok", "ok", *forms], g=forms * 2), "y", "s", positive=forms[1], by="g")
    assert list(result.metrics.auc) == [0.75, 0.75]
