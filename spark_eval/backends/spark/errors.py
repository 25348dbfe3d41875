"""Translation of the Spark exceptions that invalid input causes into short errors, with secrets redacted."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from spark_eval.core.errors import ChangedError, NoDataError, SparkEvalError
from spark_eval.core.redaction import redact_secrets
from spark_eval.engine.source import ColumnTypeChangedError, FallbackRequiredError

ERROR_MARKER = "[SPARK_EVAL] "
_CORRUPT_FILE_HINT = "Replace or remove that file, or pass its actual format with --format."
ACCESS_DENIED_PATTERN = r"(?:AccessDenied|AccessControl)Exception: ([^\n]{0,300})"
# Pairs of a pattern and a message, which receives the first group. The first pattern that matches applies.
_ERROR_TEMPLATES = (
    (ACCESS_DENIED_PATTERN, "Spark is denied access: {}. Check the permissions of Spark's identity."),
    (
        r"No module named '(numpy\._core)[\w.]*'",
        "The driver has numpy 2, and Spark's Python workers have numpy 1 (they lack {}). Install one version on both.",
    ),
    (r"(Python in worker has different version[^\n]*?),", "{}. Point PYSPARK_PYTHON at the same Python version."),
    (
        r"(OutOfMemoryError|Connection refused|Answer from Java side is empty|Error while (?:sending|receiving)"
        r"|^An error occurred while calling \S+$)",
        "Spark's JVM has died or cannot be reached ({}). It has most likely run out of memory: raise "
        "spark.driver.memory or spark.executor.memory, and start this program again.",
    ),
    (
        r"No module named '(pyarrow|pandas|numpy)'",
        "Spark's Python workers lack {}. Point PYSPARK_PYTHON at a Python that has numpy, pandas and pyarrow.",
    ),
    (
        r"Json\w+Exception: ([^\n]*)",
        "The JSON is malformed: {}. Correct it or, if a record spans several lines, add --option multiLine=true.",
    ),
    (r"(\S+ is not a Parquet file|Malformed ORC file \S+)", "A file is damaged: {}. " + _CORRUPT_FILE_HINT),
    (
        r"Malformed records are detected in record parsing: ([^\n]{0,120})",
        "The JSON is malformed: {} Correct that line.",
    ),
    (
        r"(?:FILE_NOT_EXIST|FileNotFoundException)\W+([^\n]{0,200})",
        "A file has changed or was deleted: {} Open the input again.",
    ),
    (
        r"(?:while reading file|[Ee]rror reading file|read footer for file:) (\S+)",
        "This file cannot be read: {} It is damaged, was modified, or has other column types than the rest. "
        + _CORRUPT_FILE_HINT,
    ),
    (
        r"(Unexpected end of input stream|not a gzip file|incorrect header check)",
        "A file is damaged ({}). " + _CORRUPT_FILE_HINT,
    ),
    (
        r"\[(?:CAST_INVALID_INPUT|DIVIDE_BY_ZERO|CANNOT_PARSE_TIMESTAMP|ARITHMETIC_OVERFLOW)\] ([^\n]*?\.) ",
        "An expression fails: {}",
    ),
    (r"(Failed to find the data source: \S+)", "{} Check the format, or add its jar with --packages."),
    (
        r"(No FileSystem for scheme \S+|Class \S+FileSystem not found)",
        "{}. Check the path, or add the connector's jar.",
    ),
    (r"SQL\w*Exception[:)] ([^\n]*)", "The database returned an error: {}"),
    (
        r"(Mkdirs failed to create \S+|[^\n:]*Permission denied[^\n]*|Parent path is not a directory: \S+)",
        "Spark cannot use a path: {}. Check the path and its permissions.",
    ),
)


_NEWLINE_PLACEHOLDER = "\u21b5"
_ERROR_CLASSES = {
    error_class.__name__: error_class
    for error_class in (NoDataError, ChangedError, ColumnTypeChangedError, FallbackRequiredError)
}


def encode_task_error(message: str, class_name: str = "SparkEvalError") -> str:
    """Encode `message` on one line, for a task to raise. `translate_spark_errors` decodes it on the driver."""
    return f"{ERROR_MARKER}{class_name}: " + message.replace("\n", _NEWLINE_PLACEHOLDER)


def _describe_spark_error(error: Exception) -> str | None:
    from pyspark.errors import AnalysisException, IllegalArgumentException, ParseException

    message = str(error)
    for pattern, template in _ERROR_TEMPLATES:
        if match := re.search(pattern, message):
            return template.format(match[1])
    if isinstance(error, AnalysisException | IllegalArgumentException | ParseException):
        return re.split(r" SQLSTATE:|;\s*\n|\nJVM stacktrace", message.strip())[0].strip()
    return None


@contextmanager
def translate_spark_errors(error_context: str = "") -> Iterator[None]:
    """Re-raise a task's encoded error, or a known Spark exception, as a `SparkEvalError`.

    `error_context` prefixes the message of a known Spark exception. Any other exception propagates unchanged, unless
    its message contains a secret: then it becomes a `RuntimeError` with the secret redacted.
    """
    try:
        yield
    except SparkEvalError:
        raise
    except Exception as error:
        if task_error := re.search(rf"{re.escape(ERROR_MARKER)}(\w+): ([^\n]*)", str(error)):
            task_message = task_error[2].removesuffix(" SQLSTATE: P0001").replace(_NEWLINE_PLACEHOLDER, "\n")
            raise _ERROR_CLASSES.get(task_error[1], SparkEvalError)(task_message) from None
        message = _describe_spark_error(error)
        if message is not None:
            raise SparkEvalError(redact_secrets(f"{error_context}: {message}" if error_context else message)) from None
        if redact_secrets(str(error)) != str(error):
            raise RuntimeError(redact_secrets(str(error))) from None
        raise
