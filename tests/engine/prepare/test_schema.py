"""The names of the prepared columns, and the row states."""

import pytest

from spark_eval.core.settings import Settings
from spark_eval.engine.prepare.row_states import EXCLUSION_COLUMNS, FIRST_EXCLUDED_STATE, RowState
from spark_eval.engine.prepare.schema import PreparedSchema


def test_schema_two_models_and_crossed_breakdown_names_each_column_once():
    schema = PreparedSchema(Settings(models=("a", "b"), by=(("x",), ("x", "z"))))
    assert (schema.score_names, schema.key_names) == (["s0", "s1"], ["k0", "k1"])
    assert schema.key_names[0] == schema.GROUP_KEY
    assert list(filter(schema.is_key_name, [*schema.key_names, *schema.score_names, "k", "kind"])) == schema.key_names
    assert schema.get_column_name(schema.get_score_component_name(1, 12)) == schema.get_score_name(1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ()),
        ({"negative_sampling_rate": 0.5}, (PreparedSchema.WEIGHT,)),
        ({"trials": "n"}, (PreparedSchema.WEIGHT, PreparedSchema.ROW_COUNT)),
        ({"weight": "w", "amount": "value"}, (PreparedSchema.WEIGHT, PreparedSchema.AMOUNT)),
    ],
)
def test_value_names_each_option_adds_its_column(options, expected):
    assert PreparedSchema(Settings(**options)).value_names == expected


def test_row_state_excluded_values_index_their_count_columns():
    excluded_states = [state for state in RowState if FIRST_EXCLUDED_STATE <= state < RowState.UNRESOLVED]
    columns = [EXCLUSION_COLUMNS[state - FIRST_EXCLUDED_STATE] for state in excluded_states]
    assert columns == [f"rows_{state.name.lower()}" for state in excluded_states]
