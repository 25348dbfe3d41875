"""The contract that all executors meet, and the in-process shuffle."""

import tempfile

import numpy as np
import pytest

from spark_eval import SparkEvalError
from spark_eval.backends.local.executor import ThreadedExecutor
from spark_eval.engine.executor import SerialExecutor, run_stages
from spark_eval.engine.shuffle_buffer import ShuffleBuffer
from spark_eval.engine.tuning import Tuning
from tests.support.kernels import EXPECTED_RESIDUE_SUMS, make_residue_stages

SPILLING_EXECUTOR = ThreadedExecutor(Tuning(shuffle_memory_fraction=0))
TASK_INPUTS = [range(50), range(50, 100)]


@pytest.mark.parametrize("executor", [SerialExecutor(), ThreadedExecutor(), SPILLING_EXECUTOR])
def test_run_stages_two_shuffles_group_blocks_by_partition(executor):
    assert sorted(run_stages(executor, TASK_INPUTS, make_residue_stages(), 6)) == EXPECTED_RESIDUE_SUMS


@pytest.mark.parametrize("failing_index", [0, 1, 2])
def test_threaded_executor_failing_stage_raises_and_closes_spill_files(monkeypatch, failing_index):
    spill_files, create_file = [], tempfile.TemporaryFile

    def create_recorded_file(**options):
        spill_files.append(create_file(**options))
        return spill_files[-1]

    def run_failing_stage(values):
        yield from original_stage(values)
        raise ZeroDivisionError

    monkeypatch.setattr(tempfile, "TemporaryFile", create_recorded_file)
    stages = make_residue_stages()
    original_stage, stages[failing_index] = stages[failing_index], run_failing_stage
    with pytest.raises(ZeroDivisionError):
        list(run_stages(SPILLING_EXECUTOR, TASK_INPUTS, stages, 6))
    assert spill_files
    assert all(file.closed for file in spill_files)


def test_shuffle_buffer_partly_spilled_drains_in_task_order():
    with ShuffleBuffer(memory_budget_bytes=100) as buffer:
        for task_index in (2, 0, 1):
            buffer.add_blocks(task_index, [(7, {"values": np.full(10, task_index)})])
        assert buffer.partition_ids == [7]
        assert [block["values"][0] for block in buffer.take_partition(7)] == [0, 1, 2]
        assert buffer.partition_ids == []


def test_shuffle_buffer_unusable_temporary_directory_raises_with_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(SparkEvalError, match=r"absent.*Set TMPDIR"):
        ShuffleBuffer(memory_budget_bytes=0).add_blocks(0, [(0, np.zeros(1))])
