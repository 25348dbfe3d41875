"""The remedy that an error message suggests fixes the error."""

import re
import shlex

import pandas as pd
import pytest

from spark_eval import SparkEvalError, evaluate


@pytest.mark.parametrize(
    "labels",
    [
        ["0", "0", "1", "1", "0.5"],
        ["good", "good", "bad", "bad", "good "],
        ["-1", "-1", "1", "1", "9"],
        ["no", "no", "yes", "yes", "it's open"],
        ["1", "1", "2", "2", "1"],
    ],
)
def test_label_error_hint_applied_fixes_command_and_call(run_cli, tmp_path, labels):
    rows = pd.DataFrame({"y": labels, "s": [0.25, 0.5, 0.375, 0.75, 0.1]})
    rows.to_csv(tmp_path / "in.csv", index=False)
    command = ["evaluate", tmp_path / "in.csv", "--label", "y", "--score", "s"]
    flags, arguments = re.search(r"as in (--.*) \((.*) in Python\)", run_cli(*command, code=2)).groups()
    expected = 5 / 6 if len(set(map(str.strip, labels))) == 2 else 0.75
    assert run_cli(*command, *shlex.split(flags), "--json")["metrics"][0]["auc"] == pytest.approx(expected)
    assert evaluate(rows, "y", "s", **eval(f"dict({arguments})")).auc == pytest.approx(expected)


def test_file_error_hint_applied_fixes_command(run_cli, tmp_path):
    def run_with_hint(name, *extra):
        command = ["evaluate", tmp_path / name, "--label", "y", "--score", "s", *extra]
        hint = re.search(r"""--option ("[^"]*"|[^\s)]+)""", run_cli(*command, code=2))[1]
        return run_cli(*command, "--option", hint.strip('"'), "--json")["metrics"][0]["auc"]

    rows = pd.DataFrame({"y": list("$$€€"), "s": [0.25, 0.5, 0.375, 0.75]})
    rows.to_csv(tmp_path / "windows.csv", index=False, encoding="cp1252")
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        for sheet in ("first try", "second try"):
            rows.to_excel(book, sheet_name=sheet, index=False)
    assert run_with_hint("windows.csv", "--positive", "€") == run_with_hint("two.xlsx", "--positive", "€") == 0.75
    with pytest.raises(SparkEvalError, match=r"look like rates.*trials="):
        evaluate(pd.DataFrame({"y": [0.1, 0.8], "s": [0.2, 0.7]}), "y", "s")
