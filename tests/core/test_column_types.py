"""Type inference for text columns."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spark_eval.core import column_types
from spark_eval.core.expressions import ARROW

TEXT = pa.string()
EXAMPLES = ["7", "007", "7.0", "1.10", "12%", str(2**62), "True", "2027-01-31", "2027-01-31 09:30", "NA", "x", "", None]


@pytest.mark.parametrize(
    ("texts", "value_type", "key_type"),
    [
        (["1", "-2", "\\N", ".", "#DIV/0!", ""], pa.int64(), pa.int64()),
        (["1", str(2**63 - 1)], pa.int64(), pa.int64()),
        (["1", "2.5", "1e+05"], pa.float64(), pa.float64()),
        (["1.1", "1.10"], pa.float64(), TEXT),
        (["7", "007"], TEXT, TEXT),
        (["0.5", str(2**62)], TEXT, TEXT),
        (["TRUE", "false", "NA"], pa.bool_(), pa.bool_()),
        (["2027-01-31"], pa.date32(), pa.date32()),
        (["2027-01-31", "2027-02-30"], TEXT, TEXT),
        (["DE", "NA"], TEXT, TEXT),
        (["NA"], TEXT, TEXT),
    ],
)
def test_infer_categories_gives_expected_types(texts, value_type, key_type):
    categories = column_types.infer_categories(texts)
    assert (column_types.get_value_type(categories), column_types.get_key_type(categories)) == (value_type, key_type)


@given(st.lists(st.sampled_from(EXAMPLES), max_size=5), st.lists(st.sampled_from(EXAMPLES), max_size=5))
def test_infer_categories_of_two_parts_merges_to_categories_of_all_values(first, second):
    value_categories = column_types.categorize_values(pa.array(first + second, TEXT), ARROW).drop_null().to_pylist()
    merged_categories = column_types.merge_categories(map(column_types.infer_categories, (first, second)))
    assert merged_categories == column_types.merge_categories([value_categories])


@given(st.integers(10**15, 10**20) | st.integers(2**63 - 10**6, 2**63 + 10**6))
def test_infer_categories_of_long_integer_is_int64_only_in_range(integer):
    value_type = column_types.get_value_type(column_types.infer_categories([str(integer)]))
    assert value_type == (pa.int64() if integer < 2**63 else TEXT)
