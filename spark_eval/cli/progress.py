"""Progress messages on standard error while a command runs."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console

from spark_eval.backends.local.progress import PROGRESS
from spark_eval.backends.spark.compat import count_active_tasks


def _format_task_progress() -> str:
    task_counts = count_active_tasks()
    return f": {task_counts[0]:,} of {task_counts[1]:,} tasks" if task_counts else ""


def _format_row_progress() -> str:
    return f": read {PROGRESS.row_count:,} of about {PROGRESS.expected_rows:,.0f} rows" if PROGRESS.row_count else ""


@contextmanager
def report_progress(*, is_quiet: bool) -> Iterator[None]:
    """Update one status line on a terminal, or write a line to a log every ten seconds."""
    start_time, finished = time.monotonic(), threading.Event()
    with Console(stderr=True).status("Working") if sys.stderr.isatty() and not is_quiet else nullcontext() as status:

        def print_progress() -> None:
            while not is_quiet and not finished.wait(0.5 if status else 10):
                line = (
                    f"Working, {time.monotonic() - start_time:.0f} s{_format_task_progress() or _format_row_progress()}"
                )
                if status:
                    status.update(line)
                else:
                    print(line, file=sys.stderr, flush=True)

        thread = threading.Thread(target=print_progress, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
