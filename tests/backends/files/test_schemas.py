"""Schema merging across files."""

import pyarrow as pa
import pytest

from spark_eval.backends.files.schemas import merge_schemas


@pytest.mark.parametrize(
    ("first_type", "second_type", "expected_type"),
    [
        (pa.int64(), pa.float64(), pa.float64()),
        (pa.null(), pa.bool_(), pa.bool_()),
        (pa.bool_(), pa.null(), pa.bool_()),
        (pa.int64(), pa.date32(), pa.string()),
    ],
)
def test_merge_schemas_name_in_two_cases_gives_one_promoted_column(first_type, second_type, expected_type):
    schemas = [pa.schema({"Score": first_type}), pa.schema({"score": second_type, "added": pa.int8()})]
    assert merge_schemas(schemas) == pa.schema({"Score": expected_type, "added": pa.int8()})
