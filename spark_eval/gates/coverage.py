"""Detection of the groups of a roll-up that do not cover its whole range."""

from collections.abc import Sequence

import pandas as pd
import pyarrow.compute as pc

from spark_eval.analysis.additive import ROW_COUNT_STATISTICS
from spark_eval.analysis.coverage import describe_partial_coverage
from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.serialization import SerializedEvaluation, SerializedSums
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.gates.rules import Gate
from spark_eval.gates.values import get_gate_support

_MAX_NAMED_PERIODS = 5
_REMEDY = "choose another range, or pass allow_missing=True"


def mark_partial_coverage(groups: pd.DataFrame, result: ResultState, gate: Gate) -> pd.DataFrame:
    """Add `outage` to the groups of `result`: why a group cannot be checked, or None if it can."""
    reasons = describe_partial_coverage(result.evaluation)
    missing_periods = result.run.get("missing_periods")
    if missing_periods and not gate.allow_missing:
        names = ", ".join(missing_periods[:_MAX_NAMED_PERIODS]) + ", ..." * (len(missing_periods) > _MAX_NAMED_PERIODS)
        reasons[pd.isna(reasons)] = f"the roll-up has no run for {names}; {_REMEDY}"
    if result.pooled_parts and not gate.counts_rows:
        unscored_statistic = get_gate_support(result.settings).unscored_statistic
        is_empty = _count_usable_rows(result.pooled_parts, unscored_statistic) == 0
        if gate.allow_missing:  # a run that is empty for all models is a missing period, and favours none of them
            is_empty = is_empty[~is_empty.all(axis=1)]
        for model in is_empty.columns[is_empty.any()]:
            is_affected = pd.isna(reasons) & (groups["model"] == model).to_numpy()
            reasons[is_affected] = f'model "{model}" has no usable row in some of the pooled runs'
    return groups.assign(outage=pd.Series(reasons, dtype=object))


def _count_usable_rows(parts: Sequence[SerializedEvaluation], unscored_statistic: str | None) -> pd.DataFrame:
    """Return the usable rows of each model's total, with a row per pooled run and a column per model."""
    tables = []
    for index, part in enumerate(parts):
        columns = [
            name for name in ("run_id", "model", "segment", "figure", "rows") if name in part.group_rows.schema.names
        ]
        totals = part.group_rows.select(columns).filter(pc.field("segment") == TOTAL_SEGMENT).to_pandas()
        if isinstance(part, SerializedSums):  # a row for each statistic of a group
            is_used = totals["figure"].isin(ROW_COUNT_STATISTICS)
            is_unscored = totals["figure"].isin([unscored_statistic])
            totals["rows"] *= is_used.astype(int) - is_unscored.astype(int)
        tables.append(totals.assign(part=index, run_id=totals.get("run_id", "")))
    return pd.concat(tables).groupby(["part", "run_id", "model"])["rows"].sum().unstack("model")
