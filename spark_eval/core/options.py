"""The options that several tasks share. An option is declared once, for Python, job files and flags."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from spark_eval.core import limits
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.flag_types import COLUMN_FLAG, COLUMN_LIST_FLAG, Flags
from spark_eval.core.settings import ENGINES, Label
from spark_eval.core.validation import (
    split_at_commas,
    to_tuple,
    validate_choice,
    validate_column_name,
    validate_column_names,
    validate_fraction,
    validate_integer,
)


@dataclass(frozen=True)
class Option:
    """An argument of a task's call, which is also a job key and a flag.

    Attributes:
        help: the description in `--help` and in the reference.
        validate: a function of the value and the option's name, which returns the normalized value or raises.
        job_type: the type to which a job file's text is converted.
        flags: the mutually exclusive flags that set it.
    """

    help: str
    validate: Callable[[Any, str], Any]
    job_type: Any
    flags: Flags


def make_column_option(help_text: str, flag: str) -> Option:
    """Return an option whose value is one column or SQL expression."""
    return Option(help_text, validate_column_name, str, {flag: COLUMN_FLAG})


def validate_label(value: Any, parameter_name: str) -> Label:
    value = value.item() if hasattr(value, "item") else value
    if not isinstance(value, Label):
        raise SparkEvalError(f"{parameter_name}: expected text, a number or a boolean, got {value!r}.")
    return value


def validate_labels(values: Any, parameter_name: str) -> tuple[Label, ...]:
    return tuple(validate_label(value, parameter_name) for value in to_tuple(values))


def validate_k_values(values: Any, parameter_name: str) -> tuple[int, ...]:
    """Return the distinct list lengths in ascending order."""
    k_values = {validate_integer(value, f"Each {parameter_name}", 1, limits.MAX_K) for value in to_tuple(values)}
    validate_integer(len(k_values), f"The number of values of {parameter_name}", 1, limits.MAX_KS)
    return tuple(sorted(k_values))


def _validate_breakdowns(by: Any, parameter_name: str) -> tuple[tuple[str, ...], ...]:
    # A list holds breakdowns; a tuple, like a single name, is one breakdown.
    column_tuples = (validate_column_names(item, parameter_name) for item in (by if isinstance(by, list) else [by]))
    breakdowns = tuple(columns for columns in dict.fromkeys(column_tuples) if columns)
    limits.check_limit(len(breakdowns), limits.MAX_BREAKDOWNS, "breakdowns", "Split them over several calls.")
    return breakdowns


SHARED_OPTIONS = {
    "label": make_column_option("the outcome: a column or a SQL expression", "--label"),
    "score": Option("the score column of each model", validate_column_names, list[str], {"--score": COLUMN_LIST_FLAG}),
    "lower_is_positive": Option(
        "low scores mean positive, as credit points do: for all scores, or for those named",
        validate_column_names,
        bool | list[str],
        {"--lower-is-positive": {"action": "store_const", "const": True}, "--lower-is-positive-for": COLUMN_LIST_FLAG},
    ),
    "weight": make_column_option("a column of weights", "--weight"),
    "weight_kind": Option(
        '"sampling" weights have no scale; a "frequency" weight repeats its row',
        partial(validate_choice, choices=("sampling", "frequency")),
        str,
        {"--frequency-weights": {"action": "store_const", "const": "frequency", "help": "a weight repeats its row"}},
    ),
    "by": Option(
        "breakdowns, each by a column, an expression or several of those crossed",
        _validate_breakdowns,
        list[str | list[str]],
        {"--by": {"metavar": "COL[,COL]", "action": "append", "type": split_at_commas}},
    ),
    "tolerance": Option(
        "the maximum AUC error (1e-4); 0 makes every table exact",
        partial(validate_fraction, inclusive=True),
        float,
        {
            "--tolerance": {"type": float, "metavar": "T"},
            "--exact": {"action": "store_const", "const": 0.0, "help": "a tolerance of 0"},
        },
    ),
    "level": Option("the level of confidence intervals (0.95)", validate_fraction, float, {"--level": {"type": float}}),
    "engine": Option(
        'the execution backend: "local" needs no JVM, "auto" uses an active Spark session, '
        '"spark-sql" forces that route',
        partial(validate_choice, choices=ENGINES),
        str,
        {"--engine": {"choices": ENGINES}},
    ),
}


def select_options(*names: str) -> dict[str, Option]:
    """Return these entries of `SHARED_OPTIONS`."""
    return {name: SHARED_OPTIONS[name] for name in names}
