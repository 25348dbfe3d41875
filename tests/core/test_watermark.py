"""The watermark of a stream, and the checkpoint files that persist it between batches."""

import contextlib
import datetime
import itertools

import pytest

from spark_eval import SparkEvalError
from spark_eval.backends.files.filesystem import LOCAL_FILE_SYSTEM
from spark_eval.core.periods import Period, parse_period
from spark_eval.core.watermark import PeriodStatistics, Watermark, update_watermark
from spark_eval.store.stream_state import StateRepository, StreamState

START = datetime.datetime(2024, 1, 1)
HORIZON_HOUR = 1000
# Each batch maps an hour since START to its row count. The expected watermark after each batch follows.
CASES = {
    "one row in the next period": ([{0: 500}, {0: 500, 1: 1}], [0, 1]),
    "future outlier first": ([{9000: 1}, {0: 4}], [None, 0]),
    "many future outliers first": ([{9000: 50}, {0: 4}, {1: 1}], [9000, 0, 1]),
    "future outliers outnumber the rest": ([{0: 4, 9000: 50}, {9000: 50}, {9000: 50}], [0, 0, 0]),
    "past outliers in a backfill": ([{0: 100, 500: 3}, {500: 1}, {0: 100}, {500: 1}], [0, 0, 0, 0]),
    "stream reaches an earlier outlier": ([{0: 100, 2: 1}, {1: 100}], [0, 1]),
    "pause overnight": ([{0: 100}, {15: 5}], [0, 15]),
    "backfill with gaps": ([{0: 100, 1: 100, 50: 100, 100: 30}], [100]),
    "one row per batch": ([{0: 1}, {0: 1}, {7: 1}, {14: 1}], [None, 0, 0, 14]),
    "next period is past the horizon": ([{1000: 100}, {1000: 100, 1001: 1}], [1000, 1000]),
    "late rows": ([{50: 100}, {0: 100}, {}], [50, 50, 50]),
    "simulated future": ([{9000: 100}, {9001: 1}, {9050: 100}], [9000, 9001, 9050]),
}


def get_time(hour):
    return START + datetime.timedelta(hours=hour, minutes=30)


@pytest.mark.parametrize(("batches", "expected_hours"), CASES.values(), ids=CASES)
def test_update_watermark_each_batch_gives_expected_time(batches, expected_hours):
    watermark = Watermark()
    for batch, expected_hour in zip(batches, expected_hours, strict=True):
        statistics = [
            PeriodStatistics(Period.from_datetime(get_time(hour), "hour"), row_count, get_time(hour))
            for hour, row_count in batch.items()
        ]
        watermark = update_watermark(watermark, statistics, get_time(HORIZON_HOUR))
        assert watermark.time == (None if expected_hour is None else get_time(expected_hour))


class InterruptedFileSystem:
    """A file system that overwrites non-atomically (delete, create, two writes) and fails after `last_step` steps."""

    def __init__(self, last_step):
        self.remaining_steps = last_step

    def __getattr__(self, name):
        return getattr(LOCAL_FILE_SYSTEM, name)

    def take_step(self):
        self.remaining_steps -= 1
        if self.remaining_steps < 0:
            raise KeyboardInterrupt

    def delete_path(self, path):
        self.take_step()
        LOCAL_FILE_SYSTEM.delete_path(path)

    @contextlib.contextmanager
    def create_file(self, path):
        self.delete_path(path)
        self.take_step()
        with LOCAL_FILE_SYSTEM.create_file(path):
            pass
        with open(path, "wb") as self.file:
            yield self

    def write(self, content):
        for half in (content[: len(content) // 2], content[len(content) // 2 :]):
            self.take_step()
            self.file.write(half)


@pytest.mark.parametrize("has_released_file", [False, True])
def test_write_state_interrupted_at_any_step_leaves_old_or_new_state(tmp_path, has_released_file):
    for last_step in itertools.count():
        checkpoint = tmp_path / str(last_step)
        (checkpoint / "offsets").mkdir(parents=True)
        if has_released_file:
            (checkpoint / "spark-eval.json").write_text('{"id": "a", "latest": "", "open": ["2024-01-01"]}')
        repository = StateRepository(LOCAL_FILE_SYSTEM, str(checkpoint))
        old_state = repository.read_state()
        (checkpoint / "offsets/0").touch()
        new_state = StreamState(old_state.stream_id, 3, Watermark(START, 1), frozenset({parse_period("2024-01-02")}), 7)
        try:
            StateRepository(InterruptedFileSystem(last_step), str(checkpoint)).write_state(new_state)
            break
        except KeyboardInterrupt:
            assert repository.read_state() in (old_state, new_state)
            repository.write_state(new_state)
            assert repository.read_state() == new_state
    assert (last_step, repository.read_state()) == (5, new_state)
    (state_file,) = checkpoint.rglob("*.json")
    state_file.write_text("{")
    with pytest.raises(SparkEvalError, match="is damaged"):
        repository.read_state()
