"""Parsers for the values of command-line flags, and the argparse arguments that several flags share."""

import argparse
from collections.abc import Mapping
from typing import Any

from spark_eval.core.validation import split_at_commas

#: Flags, each with its keyword arguments for `ArgumentParser.add_argument`.
Flags = Mapping[str, Mapping[str, Any]]

COLUMN_FLAG = {"metavar": "COL"}
COLUMN_LIST_FLAG = {"metavar": "COL[,COL]", "action": "extend", "type": split_at_commas}
MODEL_PAIR_FLAG = {"nargs": 2, "action": "append", "metavar": ("MODEL", "BASELINE")}


def parse_key_value(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key.strip(), value


def parse_integers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def parse_numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def parse_named_numbers(text: str) -> dict[str, float]:
    """Parse `tp=5,fp=-1`."""
    return {key: float(value) for key, value in map(parse_key_value, text.split(","))}


def parse_model_numbers(text: str) -> tuple[str | None, list[float]]:
    """Parse `0.2,0.4` or `points=560` into the model, if any, and the numbers."""
    model, _, number_text = text.rpartition("=")
    return model or None, parse_numbers(number_text)


def build_comparisons(flags: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return the arguments of a `compare` call for each `--compare MODEL BASELINE`."""
    return [{"model": model, "baseline": baseline} for model, baseline in flags.get("compare") or []]


def drop_unset(**values: Any) -> dict[str, Any]:
    """Return the `values` that are not None or empty, which is how argparse reports an absent flag."""
    return {key: value for key, value in values.items() if value is not None and value != {} and value != []}
