"""The verdict table, which gates write and the store persists."""

from collections.abc import Collection
from typing import Any

import pandas as pd
import pyarrow as pa

VERDICT_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("gate", "model", "segment", "metric", "level", "status")),
        *((name, pa.float64()) for name in ("value", "baseline", "compared", "error_bound", "min", "max")),
        ("reason", pa.string()),
        *((name, pa.float64()) for name in ("warn_min", "warn_max", "p_value")),
        *((name, pa.string()) for name in ("row", "causes", "explanation")),
    ]
)
STATUSES = ("fail", "warn", "skipped", "pass")  # by decreasing severity

# Values of `reason` that later runs read back from the store, so their text must not change.
BEYOND_LIMIT = "beyond the limit"
BEYOND_WARNING_LIMIT = "beyond the warning limit"
UNDECIDED = "within the error bound of the limit"
UNDEFINED_METRIC = "the metric is undefined"
UNKNOWN_SEGMENT = "there is no such segment"
INCOMPATIBLE_RUNS_PREFIX = "the runs are not alike: "
VANISHED = "it is absent from this run"
UNRESOLVED_BREACH = "it was beyond the limit before a gap in the runs; accept a level with baseline_since"
DATA_LOSS = "too few positives remain, since scores or labels are missing"

_KEY_COLUMNS = ["gate", "metric", "model", "segment", "row"]


def is_verdict_table(table: Any) -> bool:
    """Return whether `table` holds verdicts, as opposed to being absent or a user's table named "gates"."""
    return isinstance(table, pd.DataFrame) and {"gate", "model", "segment", "status"} <= set(table.columns)


def merge_verdicts(previous: pd.DataFrame, current: pd.DataFrame, reset_gates: Collection[str] = ()) -> pd.DataFrame:
    """Append the verdicts of one `check` call to those of the previous calls.

    A repeated verdict replaces the previous one, unless that is a more severe `fail` or `warn`. The gates named in
    `reset_gates` have a newly accepted baseline, so their previous verdicts are replaced whatever the status.
    """
    previous = previous.reindex(columns=VERDICT_SCHEMA.names)
    worst_rank_by_key: dict[tuple[str, ...], int] = {}
    for key, status in zip(_list_keys(current), current["status"], strict=True):
        worst_rank_by_key[key] = min(STATUSES.index(status), worst_rank_by_key.get(key, len(STATUSES)))
    is_retained = []
    for key, status, reason in zip(_list_keys(previous), previous["status"], previous["reason"], strict=True):
        if key[0] in reset_gates:
            is_retained.append(key not in worst_rank_by_key and reason != VANISHED)
        elif key in worst_rank_by_key:
            is_retained.append(status in ("fail", "warn") and STATUSES.index(status) < worst_rank_by_key[key])
        else:
            is_retained.append(True)
    retained = previous.loc[is_retained]
    if retained.empty or current.empty:
        return current if retained.empty else retained
    return pd.concat([retained.astype(current.dtypes.to_dict()), current], ignore_index=True)


def _list_keys(verdicts: pd.DataFrame) -> list[tuple[str, ...]]:
    keys = verdicts[_KEY_COLUMNS].astype(object)
    return list(keys.where(keys.notna(), "").itertuples(index=False, name=None))
