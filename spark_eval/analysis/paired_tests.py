"""The report's default paired tests: each model's total against the champion's."""

from typing import Final

import pandas as pd

from spark_eval.analysis.comparison import compute_paired_test
from spark_eval.analysis.result_state import ResultState
from spark_eval.core.serialization import to_json_value
from spark_eval.core.settings import Settings

MAX_TESTED_MODELS = 7
RUN_KEY: Final = "paired_tests"


def get_recorded_paired_tests(result: ResultState) -> pd.DataFrame | None:
    """Return DeLong's tests of the totals, or None if none were recorded and computing them would need a scan."""
    record_paired_tests(result)
    if RUN_KEY not in result.run:
        return None
    tests = pd.DataFrame(result.run[RUN_KEY])
    numeric_columns = tests.columns.difference(["model", "segment", "baseline", "note"])
    return tests.assign(**{name: pd.to_numeric(tests[name]) for name in numeric_columns})


def record_paired_tests(result: ResultState) -> None:
    """Put the tests into `result.run` while the rows are in memory, so that a stored or pickled copy reports them."""
    evaluation = result.evaluation
    has_cached_rows = evaluation.aggregation is not None and evaluation.aggregation.scan.cached_rows is not None
    if RUN_KEY in result.run or "compare" in result.analyses or not has_cached_rows:
        return
    tables = [
        evaluation.to_frame(compute_paired_test(evaluation, model, baseline, result.settings.level, totals_only=True))
        for model, baseline in list_model_pairs(result.settings)
    ]
    if tables:
        tests = pd.concat(tables, ignore_index=True)
        segment_columns = tests.columns[2 : 2 + len(result.settings.segment_columns)]
        result.run[RUN_KEY] = to_json_value(tests.drop(columns=segment_columns))


def list_model_pairs(settings: Settings) -> list[tuple[str, str]]:
    """Pair each model with the champion: the first model with "champion" in its name, or else the first model."""
    if settings.label is None:
        return []
    champion = next((model for model in settings.models if "champion" in model.lower()), settings.models[0])
    return [(model, champion) for model in settings.models[:MAX_TESTED_MODELS] if model != champion]
