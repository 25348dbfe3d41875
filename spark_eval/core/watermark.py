"""A stream's watermark: the event time that it has reached, which outlying timestamps do not advance."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass

from spark_eval.core.periods import UTC, Period

MAX_UTC_OFFSET = datetime.timedelta(hours=14)
# The rows that confirm a jump over empty periods: at least this many, and this fraction of a typical period's rows.
MIN_JUMP_ROWS = 2
MIN_JUMP_FRACTION = 0.1


def get_event_time_horizon() -> datetime.datetime:
    """Return the latest time that a clock in any zone shows now. A later event time has not happened yet."""
    return datetime.datetime.now(UTC).replace(tzinfo=None) + MAX_UTC_OFFSET


@dataclass(frozen=True)
class PeriodStatistics:
    """The row count and the latest event time of one micro-batch in one period."""

    period: Period
    row_count: int
    latest_time: datetime.datetime


@dataclass(frozen=True)
class Watermark:
    """The event time that a stream has reached.

    `time` is None until enough rows confirm one. `unconfirmed_rows` counts the previous batch's rows after `time`.
    """

    time: datetime.datetime | None = None
    unconfirmed_rows: int = 0

    def has_passed(self, period: Period, lateness: datetime.timedelta) -> bool:
        """Return whether the watermark is at least `lateness` after the end of `period`."""
        return self.time is not None and self.time - period.end >= lateness


def update_watermark(watermark: Watermark, batch: Sequence[PeriodStatistics], horizon: datetime.datetime) -> Watermark:
    """Return the watermark after a micro-batch, whose periods are in ascending order.

    Any row advances it within its period or into the next. A jump over an empty period needs enough rows at or after
    the target. It never enters a period that starts after `horizon`, unless the whole stream is dated after it, as in
    a simulation.
    """
    if not batch:
        return watermark
    time = watermark.time
    past_periods = [entry for entry in batch if entry.latest_time <= horizon]
    if past_periods and time is not None and time > horizon:
        time = None  # only future-dated rows had arrived, and these rows show that they were outliers
    is_simulation = not past_periods and (time is None or time > horizon)
    plausible_periods = batch if is_simulation else past_periods
    rows_ahead = sum(entry.row_count for entry in plausible_periods)
    accepted_rows = accepted_periods = unconfirmed_rows = 0
    for index, entry in enumerate(batch):
        is_plausible = index < len(plausible_periods)
        is_adjacent = (
            time is not None and entry.period.count_periods_since(Period.from_datetime(time, entry.period.unit)) <= 1
        )
        supporting_rows = rows_ahead + (watermark.unconfirmed_rows if index == 0 else 0)
        required_rows = max(MIN_JUMP_ROWS, MIN_JUMP_FRACTION * accepted_rows / max(accepted_periods, 1))
        is_adjacent = is_adjacent and (is_plausible or entry.period.start <= horizon)
        if is_adjacent or (is_plausible and supporting_rows >= required_rows):
            time = max(time or entry.latest_time, entry.latest_time)
            accepted_rows += entry.row_count
            accepted_periods += 1
        elif is_plausible and not accepted_periods:
            unconfirmed_rows += entry.row_count
        rows_ahead -= entry.row_count if is_plausible else 0
    return Watermark(time, unconfirmed_rows)
