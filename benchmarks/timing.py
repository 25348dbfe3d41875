"""Measure calls and processes, and print each measurement beside its target."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

BIN_DIRECTORY = Path(sys.executable).parent


@dataclass(frozen=True)
class Timing:
    """The duration of a call, and its return value."""

    seconds: float
    value: Any


def time_call(function: Callable[[], Any], repeats: int = 3) -> Timing:
    """Return the median duration of `repeats` calls of `function`, with its last return value."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        value = function()
        durations.append(time.perf_counter() - start_time)
    return Timing(statistics.median(durations), value)


def time_alternating(functions: Mapping[str, Callable[[], Any]], warm_ups: int, repeats: int = 3) -> dict[str, Timing]:
    """Time `functions` in turns, so that a drift in the machine's speed affects all alike."""
    rounds = [{name: time_call(function, 1) for name, function in functions.items()} for _ in range(warm_ups + repeats)]
    return {
        name: Timing(statistics.median(timings[name].seconds for timings in rounds[warm_ups:]), rounds[-1][name].value)
        for name in functions
    }


def time_process(*command: object, repeats: int = 3) -> Timing:
    """Return the median duration of `command` in a new process, including interpreter start and imports."""
    arguments = [str(argument) for argument in command]
    return time_call(lambda: subprocess.run(arguments, check=True, capture_output=True), repeats)


def measure_peak_memory(command: Sequence[object]) -> tuple[int, dict[str, int]]:
    """Run `command`. Return its exit code, and the peak resident MB of its largest Python and Java process."""
    arguments = [str(argument) for argument in command]
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_megabytes = {"python": 0, "java": 0}
    while process.poll() is None:
        try:
            for member in (process, *process.children(recursive=True)):
                runtime = "java" if member.name() == "java" else "python"
                peak_megabytes[runtime] = max(peak_megabytes[runtime], member.memory_info().rss >> 20)
        except psutil.Error:
            pass  # a process exited between the listing and the query
        time.sleep(0.05)
    return process.returncode, peak_megabytes


def print_row(title: str, measurement: str, target: str = "", is_met: bool | None = None) -> None:
    status = {None: "", True: "met", False: "MISSED"}[is_met]
    print(f"| {title} | {measurement} | {target} | {status} |", flush=True)


def print_speedup(
    title: str,
    timing: Timing,
    baseline_name: str,
    baseline: Timing,
    min_speedup: float,
    tolerance: float | None = 1e-9,
) -> None:
    """Print the speed-up over `baseline`. Unless `tolerance` is None, the two values must agree within it."""
    if tolerance is not None:
        message = f"{baseline_name} returns {baseline.value}, but spark-eval returns {timing.value}"
        assert abs(timing.value - baseline.value) <= tolerance, message
    speedup = baseline.seconds / timing.seconds
    measurement = f"{timing.seconds:.3g} s: {speedup:.1f}× as fast as {baseline_name} ({baseline.seconds:.3g} s)"
    print_row(title, measurement, f"≥ {min_speedup:g}×", speedup >= min_speedup)


def print_time_ratio(
    title: str, timing: Timing, baseline_name: str, baseline: Timing, max_ratio: float | None = None
) -> None:
    """Print the duration as a multiple of that of `baseline`."""
    ratio = timing.seconds / baseline.seconds
    measurement = f"{timing.seconds:.3g} s: {ratio:.2f}× {baseline_name} ({baseline.seconds:.3g} s)"
    if max_ratio is None:
        print_row(title, measurement)
    else:
        print_row(title, measurement, f"≤ {max_ratio:g}×", ratio <= max_ratio)


def print_duration(title: str, timing: Timing, max_seconds: float) -> None:
    print_row(title, f"{timing.seconds:.2f} s", f"< {max_seconds:g} s", timing.seconds < max_seconds)
