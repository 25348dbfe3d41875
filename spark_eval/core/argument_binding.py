"""Binding of untyped data, such as parsed YAML, to the signature of a dataclass or function."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection
from typing import Any

from spark_eval.core.errors import SparkEvalError, format_suggestion


def bind_arguments(
    target: Callable[..., Any],
    raw_arguments: Any,
    key_path: str,
    *,
    skipped_parameters: Collection[str] = ("self", "evaluation"),
) -> dict[str, Any]:
    """Return `raw_arguments` as keyword arguments for `target`, converted to the annotated types.

    `key_path` locates `raw_arguments` in error messages, as in `job.gates[1]`. A value of None counts as omitted.

    Raises:
        SparkEvalError: A key is unknown, a required key is missing, or a value has the wrong type.
    """
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(target).parameters.items()
        if name not in skipped_parameters
    }
    if not isinstance(raw_arguments, dict):
        raise SparkEvalError(
            f"{key_path} must be a mapping of keys to values, such as {next(iter(parameters))}: ..., "
            f"got a value of type {type(raw_arguments).__name__}."
        )
    for key in raw_arguments:
        if key not in parameters:
            raise SparkEvalError(f'{key_path} has no key "{key}". {format_suggestion(str(key), parameters)}')
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and raw_arguments.get(name) is None:
            raise SparkEvalError(f'{key_path} requires the key "{name}".')
    type_hints = typing.get_type_hints(target)
    return {
        key: convert_argument(type_hints[key], value, f"{key_path}.{key}")
        for key, value in raw_arguments.items()
        if value is not None
    }


def convert_argument(type_hint: Any, value: Any, key_path: str) -> Any:
    """Convert `value` to `type_hint`. A single value is accepted for a list, and a mapping for a dataclass."""
    from pydantic import TypeAdapter, ValidationError

    if typing.get_origin(type_hint) is list:
        values = value if isinstance(value, list) else [value]
        return [
            convert_argument(typing.get_args(type_hint)[0], item, f"{key_path}[{index + 1}]")
            for index, item in enumerate(values)
        ]
    for candidate_type in (type_hint, *typing.get_args(type_hint)):
        if isinstance(candidate_type, type) and dataclasses.is_dataclass(candidate_type):
            return candidate_type(**bind_arguments(candidate_type, value, key_path))
    union_members = () if typing.get_origin(type_hint) is dict else typing.get_args(type_hint)
    if type(value) in (type_hint, *union_members):
        return value
    try:
        return TypeAdapter(type_hint).validate_python(value)
    except ValidationError as error:
        # The message omits the value, which may be a secret.
        raise SparkEvalError(f"{key_path} is not valid: {error.errors()[0]['msg'].lower()}.") from None
