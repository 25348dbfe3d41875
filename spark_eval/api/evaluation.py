"""The steps that every task's public call shares: open the input, evaluate it, and emit the warnings."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from spark_eval.analysis.result_state import ResultState, evaluate_source
from spark_eval.api.base import create_result
from spark_eval.api.input_record import describe_input_rows
from spark_eval.api.inputs import get_projection, open_input_source, parse_call_arguments
from spark_eval.backends.inputs import Input
from spark_eval.backends.undated_rows import count_undated_rows
from spark_eval.core.errors import NoDataError, emit_warning
from spark_eval.core.redaction import redact_secrets
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import get_task_spec
from spark_eval.engine.prepare.scan import run_with_fallback

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def document_options(task_name: str, **help_overrides: str) -> Callable[[FunctionT], FunctionT]:
    """Return a decorator that inserts the task's options as `Args:`, before the docstring's `Returns:`."""

    def insert_arguments(function: FunctionT) -> FunctionT:
        options = get_task_spec(task_name).options
        lines = [
            "df: a path, a glob, a catalog table's name, a Spark DataFrame, or a pandas, pyarrow or Polars table.",
            *(f"{name}: {help_overrides.get(name, option.help)}." for name, option in options.items()),
            "format, options, where: how to read the input, as in `read`.",
        ]
        arguments = "".join(f"\n    {line}" for line in lines)
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace(
            "Returns:", f"Args:{arguments}\n\nReturns:", 1
        )
        return function

    return insert_arguments


def evaluate_task(task_name: str, df: Any, /, **arguments: Any) -> Any:
    """Validate a public call's keyword arguments, evaluate `df`, emit the warnings and return the task's result."""
    return emit_warnings(run_evaluation(*parse_call_arguments(df, arguments, task_name)))


def run_evaluation(input_spec: Input, settings: Settings, *, for_storage: bool = False) -> Any:
    """Return the task's result for validated `settings`, without emitting its warnings."""
    count_undated = partial(count_undated_rows, input_spec, get_projection(settings), settings.engine)
    try:
        source = open_input_source(input_spec, settings)
        evaluation, run_info = run_with_fallback(
            source, partial(evaluate_source, settings=settings, for_storage=for_storage)
        )
    except NoDataError as error:
        if input_spec.period_filter and (undated_count := count_undated()):
            date_column = input_spec.period_filter.column
            raise NoDataError(f'{error} {undated_count:,} rows have no date in "{date_column}".') from None
        raise
    schema = input_spec.data.schema if isinstance(input_spec.data, pa.Table) else source.schema
    run_info |= describe_input_rows(schema, evaluation, count_undated())
    if input_spec.is_named and input_spec.data:
        run_info["input"] = redact_secrets(input_spec.data)
    if input_spec.where:
        run_info["filter"] = redact_secrets(input_spec.where)
    return create_result(ResultState(evaluation, run_info))


def emit_warnings(result: Any) -> Any:
    """Emit each of `result.warnings` as a `SparkEvalWarning`, and return `result`."""
    for message in result.warnings:
        emit_warning(message)
    return result
