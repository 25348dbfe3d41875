"""The package's exception and warning types."""

import difflib
import os
import sys
import warnings
from collections.abc import Iterable

from spark_eval.core.redaction import redact_secrets

_MAX_DISPLAYED_CHOICES = 20


class SparkEvalError(Exception):
    """An expected failure. The message states the cause and the remedy, with secrets redacted."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redact_secrets(message))


class NoDataError(SparkEvalError):
    """The input has no usable rows."""


class ChangedError(SparkEvalError):
    """A scan read different rows from those of the planning sample or of an earlier scan."""

    def __init__(self, message: str = "") -> None:
        super().__init__(
            message
            or "The input has changed since it was evaluated, so a rescan would be inconsistent with the result. "
            "Evaluate it again; if it is nondeterministic or still being written, save it first."
        )


class SparkEvalWarning(UserWarning):
    """A property of the data that may affect the results."""


def emit_warning(message: str) -> None:
    """Emit a `SparkEvalWarning` that is attributed to the first caller outside this package."""
    package_directory = os.path.dirname(os.path.dirname(__file__))
    frame, stack_level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package_directory):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, SparkEvalWarning, stacklevel=stack_level)


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the `candidates` closest to `name`, or lists them if none is close."""
    candidates_by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    close_matches = difflib.get_close_matches(name.casefold(), candidates_by_casefold, n=3, cutoff=0.5)
    if close_matches:
        alternatives = " or ".join(f'"{candidates_by_casefold[match]}"' for match in close_matches)
        return f"Did you mean {alternatives}?"
    quoted_names = [f'"{candidate}"' for candidate in candidates_by_casefold.values()]
    if not quoted_names:
        return "There are no valid choices."
    ending = ", ..." if len(quoted_names) > _MAX_DISPLAYED_CHOICES else "."
    return f"Choose from {', '.join(quoted_names[:_MAX_DISPLAYED_CHOICES])}{ending}"
