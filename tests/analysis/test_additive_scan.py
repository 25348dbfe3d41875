"""The scan for a task of sums over rows, and the normalizer interface that a new task implements."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from spark_eval import NoDataError, SparkEvalError
from spark_eval.analysis.additive import sum_terms
from spark_eval.analysis.additive_scan import CellValues, compute_additive_evaluation
from spark_eval.api.inputs import open_input_source, parse_call_arguments
from spark_eval.engine.prepare.factory import BINARY_LABELS
from spark_eval.engine.prepare.fields import resolve_segment_field
from spark_eval.engine.prepare.schema import PreparedSchema
from tests.support.environment import every_route

ROWS = pd.DataFrame(
    {
        "y": [1.5, -2.0, 3.0, None, 0.5, 4.0, 2.5, 1.0],
        "a": [1.0, -1.0, 5.0, 1.0, None, 3.0, 2.0, 1.0],
        "b": [2.0, -2.0, 3.5, 1.0, 0.0, 1.0, 2.0, 1.0],
        "w": [1.0, 2.0, 3.0, 1.0, 2.0, 0.0, 0.5, None],
        "region": list("NSNSNSNS"),
    }
)


def open_source(data, extra_columns=(), **options):
    input_spec, settings = parse_call_arguments(data, {"label": "y", "score": ["a", "b"]} | options)
    return open_input_source(input_spec, settings, extra_columns), settings


@every_route
@pytest.mark.parametrize("weight", [None, "w"])
def test_additive_evaluation_models_and_segments_match_pandas(write_table, set_tuning, weight):
    set_tuning(probe_rows=2, batch_rows=3)
    source, settings = open_source(write_table(ROWS, files=2), weight=weight, by="region")
    evaluation = compute_additive_evaluation(source, settings, lambda rows: {"error": rows.score - rows.label})
    terms = sum_terms(evaluation, figure="error")
    assert evaluation.groups["segment"].to_pylist() == ["all", "region=N", "region=S"] * 2
    for index, group in enumerate(evaluation.groups.to_pylist()):
        rows = ROWS if group["segment"] == "all" else ROWS[ROWS.region == group["segment"][-1]]
        rows = rows.assign(error=rows[group["model"]] - rows.y, w=rows.w if weight else 1.0)
        usable = rows[rows.error.notna() & (rows.w > 0)]
        w, error = usable.w, usable.error
        expected = [len(usable), sum(w), sum(w**2), sum(w * error), sum(w**2 * error), sum((w * error) ** 2)]
        assert [values[index] for values in terms.values()] == pytest.approx(expected)
        counts = {name: values[index] for name, values in evaluation.metrics.items()}
        assert (counts["rows"], counts["rows_zero_weight"]) == (len(usable), sum(rows.w == 0))
        assert counts["rows"] + counts["rows_missing"] + counts["rows_zero_weight"] == len(rows)
    assert source.scan_counter.count == 1


def test_additive_evaluation_extra_field_and_binary_label_sum_each_cell():
    rows = pd.DataFrame({"y": ["yes", "no", "yes", "yes"], "a": 0.5, "treated": [1, 0, 1, 0]})
    source, settings = open_source(rows, ["treated"], score="a")

    def compute_conversions(rows):
        return {"conversion": CellValues(rows.get_column("arm").astype(int), rows.get_column(PreparedSchema.STATE))}

    arm_field = resolve_segment_field(source.schema, "arm", "treated", "treatment")
    evaluation = compute_additive_evaluation(
        source, settings, compute_conversions, extra_fields=[arm_field], factory=BINARY_LABELS
    )
    arms = [sum_terms(evaluation, figure="conversion", at=arm) for arm in (0, 1)]
    assert [(terms["total"][0], terms["rows"][0]) for terms in arms] == [(1, 2), (2, 2)]


def test_additive_evaluation_unusable_input_raises():
    with pytest.raises(NoDataError, match="missing label: 8"):
        compute_additive_evaluation(*open_source(ROWS.assign(y=np.nan)), lambda rows: {})
    source, settings = open_source(ROWS, ["region"])
    with pytest.raises(SparkEvalError, match='Label column "region" holds "N"'):
        compute_additive_evaluation(source, replace(settings, label="region"), lambda rows: {})
    with pytest.raises(ValueError, match='"rows" is reserved'):
        compute_additive_evaluation(source, settings, lambda rows: {"rows": rows.score})
