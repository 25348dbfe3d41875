"""The entry point of `spark-eval` and of the spark-submit launchers."""

import io
import logging
import os
import signal
import sys
import threading
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from spark_eval.cli.arguments import build_parser
from spark_eval.core.errors import SparkEvalError, SparkEvalWarning
from spark_eval.core.redaction import redact_secrets


@contextmanager
def _translate_interrupt_errors() -> Iterator[None]:
    """Report any error after SIGINT as the interrupt. PySpark would print a traceback for the call that it broke."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = threading.Event()

    def handle_sigint(*_: object) -> None:
        interrupted.set()
        logging.disable()
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGINT, handle_sigint)
    try:
        yield
    except Exception:
        if interrupted.is_set():
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, previous_handler)


@contextmanager
def _translate_sigterm(terminated: threading.Event) -> Iterator[None]:
    """Handle a scheduler's SIGTERM like SIGINT, so that clean-up runs. A handler of the calling program is kept."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def handle_sigterm(*_: object) -> None:
        terminated.set()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # so that a second one ends it at once
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("spark_eval"), logging.StreamHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def _run_command(arguments: Namespace) -> int:
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("ignore")  # users cannot act on the libraries' warnings
        warnings.simplefilter("default", SparkEvalWarning)
        from spark_eval.cli import job_commands, printing, store_commands

        handlers = job_commands.HANDLERS | store_commands.HANDLERS
        outcome = handlers[arguments.handler or arguments.command](arguments)
        for message in (str(warning.message) for warning in caught_warnings if warning.category is SparkEvalWarning):
            if not any(message in text for text in outcome.summary.get("warnings", [])):
                outcome.summary["warnings"] = [*outcome.summary.get("warnings", []), message]
        (printing.print_json if arguments.json else printing.print_text)(outcome)
        sys.stdout.flush()
        return int(outcome.exit_code)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    arguments, terminated = build_parser().parse_args(argv), threading.Event()
    try:
        with (
            _translate_interrupt_errors(),
            _translate_sigterm(terminated),
            _log_to_stderr() if arguments.verbose else nullcontext(),
        ):
            return _run_command(arguments)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (SparkEvalError, FileNotFoundError, FileExistsError, PermissionError, NotADirectoryError) as error:
        print(f"error: {redact_secrets(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 143 if terminated.is_set() else 130


def script(argv: Sequence[str] | None = None) -> None:
    """Exit with the command's code. On success it returns instead, since SystemExit(0) can fail a Databricks task."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scheduler's locale may not encode a segment's name
        sys.stdout.reconfigure(errors="backslashreplace")
    if exit_code := main(argv):
        raise SystemExit(exit_code)
