"""How labels and score columns are matched to classes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from spark_eval import SparkEvalError, evaluate, evaluate_multiclass
from tests.support.datasets import generate_multiclass_rows
from tests.support.environment import every_route
from tests.support.multiclass import CLASSES
from tests.support.oracles import compute_sklearn_multiclass_metrics


@every_route
def test_class_scores_in_any_encoding_give_same_metrics(write_table):
    frame = generate_multiclass_rows(200)
    probabilities, expected = np.stack(frame.p), compute_sklearn_multiclass_metrics(frame.y, frame.p, CLASSES)
    columns = {name: probabilities[:, index] for index, name in enumerate(CLASSES)}
    rows = write_table(
        y=frame.y,
        reversed_scores=[scores[::-1] for scores in frame.p],
        by_key=pa.array(
            [list(zip(CLASSES, scores, strict=True))[::-1] for scores in frame.p], pa.map_(pa.string(), pa.float64())
        ),
        by_field=pa.StructArray.from_arrays(list(columns.values())[::-1], CLASSES[::-1]),
        as_text=[str(scores.tolist()).replace(",", "," * (index % 2)) for index, scores in enumerate(frame.p)],
        guess=np.array(CLASSES)[probabilities.argmax(axis=1)],
        **columns,
        **{f"p_{name}": scores for name, scores in columns.items()},
    )
    for options in (
        {"score": "reversed_scores", "classes": CLASSES[::-1]},
        {"score": ["by_key", "by_field"]},
        {"score": ["d", "a", "c", "b"]},
        {"score": ["d", "a", "c", "b"], "classes": CLASSES},
        {"score": ["p_a", "p_b", "p_c", "p_d"], "classes": CLASSES, "predicted": "guess"},
        {"score": ["p_d", "p_a", "p_c", "p_b"], "classes": CLASSES},
        {"score": "as_text", "classes": CLASSES},
        {"score": ["p_{class}", "by_key"], "classes": CLASSES},
    ):
        for row in evaluate_multiclass(rows, "y", **options).metrics.to_dict("records"):
            assert {name: row[name] for name in expected} == pytest.approx(expected), options
    predicted_only = evaluate_multiclass(rows, "y", predicted="guess")
    assert (predicted_only.classes, predicted_only.metrics.kappa[0]) == (CLASSES, pytest.approx(expected["kappa"]))
    assert predicted_only.metrics[["log_loss", "auc_ovr_macro"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"classes": None}, 'score="p": the order of its classes is unknown'),
        ({}, {"classes": {"a", "b"}}, "a set, which has no order"),
        ({}, {"classes": ["a", "a"]}, "all distinct, got a, a"),
        ({"y": ["a", "z"]}, {}, 'holds "z", which is not one of the classes'),
        ({"p": [[0.5, 0.5], [0.2, 0.3, 0.5]]}, {}, "a vector of length 3, but there are 2 classes"),
        ({"p": [0.1, 0.9]}, {}, "needs a score for every class"),
        ({}, {"positive": "a"}, "is for binary evaluations"),
        ({"p": [None, None]}, {"score": None, "predicted": "p"}, "No row is usable"),
    ],
)
def test_evaluate_multiclass_invalid_input_raises_with_remedy(change, options, message):
    frame = pd.DataFrame({"y": ["a", "b"], "p": [[0.6, 0.4], [0.3, 0.7]]} | change)
    with pytest.raises(SparkEvalError, match=message):
        evaluate_multiclass(frame, "y", **{"score": "p", "classes": ["a", "b"]} | options)


def test_evaluate_three_labels_error_suggests_evaluate_multiclass():
    with pytest.raises(SparkEvalError, match="evaluate_multiclass"):
        evaluate(pd.DataFrame({"y": list("abc"), "s": [1, 2, 3]}), "y", "s")


def test_class_scores_dict_without_class_means_zero():
    frame = pd.DataFrame({"y": list("abca"), "p": [{"a": 0.6, "b": 0.4}, {"b": 1.0}, {"a": 0.7, "c": 0.3}, None]})
    row = evaluate_multiclass(frame, "y", "p").metrics.iloc[0]
    assert (row.rows, row.rows_missing, row.log_loss) == (3, 1, pytest.approx(-np.log(0.6 * 0.3) / 3))


def test_class_named_none_is_not_missing():
    frame = pd.DataFrame({"y": ["none", "mild", "None", None], "guess": ["none", "none", "none", "mild"]})
    row = evaluate_multiclass(frame, "y", predicted="guess", classes=["none", "mild"]).metrics.iloc[0]
    assert (row.rows, row.accuracy) == (3, pytest.approx(2 / 3))
    normalized_frame = frame.replace("None", "none")
    assert evaluate_multiclass(normalized_frame, "y", predicted="guess").metrics.accuracy[0] == pytest.approx(2 / 3)


@pytest.mark.parametrize("classes", [["A", "a", "b"], ["1.1", "1.10", "2"], ["007", "7", "8"]])
def test_classes_ambiguous_raw_labels_raise_unless_classes_is_set(tmp_path, run_cli, classes):
    pd.DataFrame({"y": classes, "guess": [classes[1], classes[0], classes[2]]}).to_csv(tmp_path / "in.csv")
    job = ["multiclass", tmp_path / "in.csv", "--label", "y", "--predicted", "guess", "--json"]
    assert f'"{classes[0]}" and "{classes[1]}", which may be one class or two' in run_cli(*job, code=2)
    for class_list, accuracy in ((classes, 1 / 3), (classes[1:], 1)):
        assert run_cli(*job, "--classes", ",".join(class_list))["metrics"][0]["accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("labels", "predictions", "classes", "accuracy"),
    [
        ([2**60, 2**60 + 1, 5], [2**60 + 1, 2**60, 5], [5, 2**60, 2**60 + 1], 1 / 3),
        (["007", "010"], ["007", "007"], ["007", "010"], 1 / 2),
        (["1", "1.0", "2"], [1.0, 1.0, 1.0], [1, 2], 2 / 3),
        (["Cat", "Dog"], ["cat", "cat"], ["Cat", "Dog"], 1 / 2),
    ],
)
def test_classes_omitted_are_inferred_from_rows(labels, predictions, classes, accuracy):
    result = evaluate_multiclass(pd.DataFrame({"y": labels, "guess": predictions}), "y", predicted="guess")
    assert (result.classes, result.metrics.accuracy[0]) == (classes, pytest.approx(accuracy))


@pytest.mark.filterwarnings("ignore::spark_eval.SparkEvalWarning")
@pytest.mark.parametrize(
    ("labels", "expected_classes"),
    [
        (["1", "2", ".", "#DIV/0!", "None", "NA"], [1, 2]),
        (["DE", "NA", "ZA", "NULL"], ["DE", "NA", "ZA"]),
        (["cat", "dog", "NA", "None", "#N/A"], ["cat", "dog", "None"]),
        (["NN", "VB", "."], [".", "NN", "VB"]),
    ],
)
def test_multiclass_token_is_class_only_among_similar_values(labels, expected_classes):
    result = evaluate_multiclass(pd.DataFrame({"y": labels, "guess": labels}), "y", predicted="guess")
    assert list(result.classes) == expected_classes
    assert result.metrics.rows[0] == len(expected_classes)


def test_multiclass_with_repeated_header_shows_the_row():
    rows = pd.DataFrame({"actual": ["a", "actual", "b"], "guess": ["a", "guess", "b"]})
    with pytest.raises(SparkEvalError, match='repeats the header "actual,guess"'):
        evaluate_multiclass(rows, "actual", predicted="guess")


@pytest.mark.filterwarnings("ignore::spark_eval.SparkEvalWarning")
@every_route
def test_multiclass_records_name_their_classes(write_table):
    probabilities = [[0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.1, 0.1, 0.8], [0.2, 0.7, 0.1]]
    records = [[{"label": "abc"[index], "prob": row[index]} for index in np.argsort(row)] for row in probabilities]
    texts = [f"[{', '.join(f'np.float64({value})' for value in row)}]" for row in probabilities]
    rows = write_table(y=list("abcba"), records=[*records, None], texts=[*texts, "NA"])
    metrics = evaluate_multiclass(rows, "y", ["records", "texts"]).metrics
    assert metrics[["accuracy", "rows_missing_score"]].to_numpy().tolist() == [[0.75, 1]] * 2
