"""Every rule that is declared over `Expressions` gives the same expected values on Arrow and on Spark."""

import math

import pyarrow as pa
import pytest

from spark_eval import SparkEvalError
from spark_eval.core import column_types
from spark_eval.core.expressions import ARROW
from spark_eval.core.key_normalization import normalize_join_key
from spark_eval.core.number_parsing import parse_numbers
from spark_eval.engine.prepare.row_states import RowState
from spark_eval.engine.prepare.weights import apply_weight_rule

TEXT, INT64, FLOAT64 = pa.string(), pa.int64(), pa.float64()
NUMERIC_CATEGORIES = frozenset({column_types.INTEGER, column_types.MISSING})
# Each case is a rule, and its expected result for each input.
CASES = {
    "matches": (lambda text, ops: ops.matches(text, "a|b"), {"a": True, "ab": False, "a\n": False, None: None}),
    "extract_regex": (lambda text, ops: ops.extract_regex(text, "(a)?(b+)", 1), {"ab": "a", "b": "", "abc": None}),
    "replace_regex": (lambda text, ops: ops.replace_regex(text, "(a)", r"$\10"), {"aba": "$a0b$a0"}),
    "is_in": (lambda text, ops: ops.is_in(text, ["a"]), {"a": True, "b": False, None: False}),
    "where": (lambda text, ops: ops.where(ops.equal(text, "a"), 1, 2), {"a": 1, "b": 2, None: 2}),
    "pad_left": (lambda text, ops: ops.pad_left(text, 2, "0"), {"7": "07", "123": "12"}),
    "substring": (lambda text, ops: ops.concat("<", ops.substring(text, 1, 2)), {"äöüß": "<öü", None: None}),
    "try_cast": (
        lambda text, ops: ops.try_cast(text, INT64),
        {"+07": 7, str(-(2**63)): -(2**63), str(2**63): None, "1.5": None, " 1": None, "": None},
    ),
    "parse_numbers": (
        lambda text, ops: parse_numbers(text, ops, "x"),
        {" 1E3\u00a0": 1000, "-Inf": -math.inf, "12.5 %": 0.125, ".5": 0.5, ".": None, "#DIV/0!": None, "\\N": None}
        | {"$12.50": 12.5, "-$1,234.5": -1234.5, "$-3": -3, "($5)": -5, "US$ 4": 4, "$1,234": 1234, "₹1,00,000": 1e5}
        | {"12,50 €": 12.5, "1.234,56 €": 1234.56, "R$ 1.234,50": 1234.5, None: None},
    ),
    "parse_booleans": (
        lambda text, ops: column_types.parse_booleans(text, ops, "x"),
        {"TRUE": True, "False": False, "NA": None, None: None},
    ),
    "categorize_values": (
        column_types.categorize_values,
        {"-7": "integer", "007": "digit_code", str(2**63 - 1): "long_integer", str(2**63): "digit_code"}
        | {"7.0": "float", "1e+05": "float", "1.10": "formatted_number", "$5": "formatted_number", "True": "boolean"}
        | {"2027-01-31": "date", "2027-01-31T09:30": "timestamp", "2027-01-31 09:30:00Z": "instant"}
        | {" NULL": "missing", "DE": "text", "": None, None: None},
    ),
    "text_key_against_integers": (
        lambda text, ops: normalize_join_key(text, TEXT, INT64, "id", ops),
        {"7": "7", "007": "7", "7.00": "7", "-07": "-7", "0": "0", "1e+05": "100000", "1.0E7": "10000000"}
        | {"1.50": "1.5", str(2**63): str(2**63), "A7": "A7", "NA": None, "": None},
    ),
    "text_key_against_text": (
        lambda text, ops: normalize_join_key(text, TEXT, TEXT, "id", ops),
        {"007": "007", "7.0": "7", "1.10": "1.10", "1e+05": "100000", "12E3": "12E3", "NA": "NA", "\\N": None},
    ),
    "numeric_text_key_against_text": (
        lambda text, ops: normalize_join_key(text, TEXT, TEXT, "id", ops, NUMERIC_CATEGORIES),
        {"7": "7", "NA": None, "NULL": None},
    ),
    "float_key_against_text": (
        lambda text, ops: normalize_join_key(ops.cast(text, FLOAT64), FLOAT64, TEXT, "id", ops),
        {"7": "7", "1e15": "1000000000000000", "1.5": "1.5", "NaN": None},
    ),
    "frequency_weights": (
        lambda text, ops: apply_weight_rule(ops.cast(text, FLOAT64), RowState.POSITIVE.value, True, ops),
        {"2": RowState.POSITIVE.value, "0": RowState.ZERO_WEIGHT.value, "NaN": RowState.MISSING_WEIGHT.value}
        | dict.fromkeys(["1.5", "-1", "Infinity"], RowState.UNRESOLVED.value),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_rule_on_arrow_returns_expected_values(case):
    rule, expected = CASES[case]
    assert dict(zip(expected, rule(pa.array(list(expected), TEXT), ARROW).to_pylist(), strict=True)) == expected


@pytest.mark.parametrize("is_ansi", ["true", "false"])
def test_rules_on_spark_return_expected_values(spark, is_ansi):
    from spark_eval.backends.spark.expressions import SPARK

    inputs = [list(expected) for _, expected in CASES.values()]
    rows = [[texts[index % len(texts)] for texts in inputs] for index in range(max(map(len, inputs)))]
    previous_mode = spark.conf.get("spark.sql.ansi.enabled")
    spark.conf.set("spark.sql.ansi.enabled", is_ansi)
    try:
        df = spark.createDataFrame(rows, ", ".join(f"`{case}` string" for case in CASES))
        results = df.select(*(rule(df[case], SPARK).alias(case) for case, (rule, _) in CASES.items())).collect()
    finally:
        spark.conf.set("spark.sql.ansi.enabled", previous_mode)
    for case, (_, expected) in CASES.items():
        assert dict(zip(expected, (row[case] for row in results), strict=False)) == expected, case


@pytest.mark.parametrize("text", ["high", "1,5", "1.234 €", "$", "1e3%"])
def test_parse_numbers_with_invalid_text_names_the_value(text):
    with pytest.raises(SparkEvalError) as error:
        parse_numbers(pa.array(["1", text]), ARROW, 'Score column "p"')
    assert f'Score column "p" holds "{text}", which is not a number' in str(error.value)


def test_raise_if_on_spark_names_the_value(spark):
    from spark_eval.backends.spark.errors import translate_spark_errors
    from spark_eval.backends.spark.expressions import SPARK

    df = spark.sql("SELECT * FROM VALUES ('1'), ('high') AS rows(p)")
    with (
        pytest.raises(SparkEvalError, match='Column "p" holds "high", which is not a number'),
        translate_spark_errors(),
    ):
        df.select(parse_numbers(df["p"], SPARK, 'Column "p"')).collect()
