"""The description of an input: its source, its filters, and the columns that a call needs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from spark_eval.core import redaction
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period


@dataclass(frozen=True)
class ColumnProjection:
    """The columns and SQL expressions of a call. Readers skip other columns, and detect a header row with these."""

    required: tuple[str, ...] = ()  # a text file that lacks one of these is an error
    optional: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.required, *self.optional)

    def select_referenced_columns(self, column_names: Iterable[str]) -> list[str]:
        """Return the `column_names` that occur in `names` as substrings: a superset of the referenced columns."""
        requested_text = " ".join(self.names).casefold()
        return [name for name in column_names if name.strip().casefold() in requested_text]


@dataclass
class DateColumnStatistics:
    """The cached results of a full scan of a date column, which later steps reuse. None means not yet computed."""

    undated_row_count: int | None = None
    is_canonical: bool | None = None  # whether range predicates can select the period: see `backends.spark.times`


@dataclass(frozen=True)
class PeriodFilter:
    """A filter to the rows whose `column` lies in `period` or, with `selects_undated`, to the rows with no date."""

    column: str
    period: Period
    time_zone: str = "UTC"
    selects_undated: bool = False
    statistics: DateColumnStatistics = field(default_factory=DateColumnStatistics, compare=False, repr=False)

    @property
    def clock_zone(self) -> str:
        """The time zone in which the period is named."""
        return "UTC" if self.period.unit == "hour" else self.time_zone


@dataclass(frozen=True)
class Input:
    """An input. `data` is a path, a glob, a table name, a query, a Spark DataFrame or an in-memory table."""

    data: Any
    format: str | None = None
    options: Mapping[str, Any] | None = field(default=None, repr=False)
    where: str | None = None
    period_filter: PeriodFilter | None = None

    def __post_init__(self) -> None:
        if isinstance(self.data, os.PathLike):
            object.__setattr__(self, "data", os.fspath(self.data))
        if not self.is_named and (self.format or self.options):
            raise SparkEvalError(
                f"format and options are for a path, a table name or a query, got a {type(self.data).__name__}. "
                "Omit them."
            )
        redaction.register_source_secrets(self.data if isinstance(self.data, str) else "", self.options or {})

    @property
    def is_named(self) -> bool:
        """Whether `data` refers to a source. It is None for a source that only `format` and `options` describe."""
        return self.data is None or isinstance(self.data, str)

    @property
    def text_options(self) -> dict[str, str]:
        """The reader options as strings, with booleans in lower case as Spark expects them."""
        option_items = (self.options or {}).items()
        return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in option_items}


def to_input(data: Any, **reader_arguments: Any) -> Input:
    return data if isinstance(data, Input) else Input(data, **reader_arguments)
