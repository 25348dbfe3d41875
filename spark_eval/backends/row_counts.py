"""The row counts of an input: read = used + excluded, with a count for each reason of exclusion."""

from collections.abc import Mapping
from typing import TypedDict

UNDATED = "undated"


class RowCounts(TypedDict):
    read: int
    used: int
    excluded: dict[str, int]  # reasons that exclude no row are omitted


def make_row_counts(used_count: int, excluded_counts: Mapping[str, int]) -> RowCounts:
    excluded = {reason: int(count) for reason, count in excluded_counts.items() if count}
    return {"read": int(used_count) + sum(excluded.values()), "used": int(used_count), "excluded": excluded}


def add_undated_rows(counts: RowCounts, undated_count: int) -> RowCounts:
    """Add the rows that a date column excluded before the step that `counts` describes."""
    return make_row_counts(counts["used"], {UNDATED: undated_count} | counts["excluded"])
