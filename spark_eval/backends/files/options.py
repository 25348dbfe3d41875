"""Reader options of file inputs. Names are case-insensitive, as in Spark, and an unimplemented option is an error."""

from collections.abc import Mapping

from spark_eval.core.errors import SparkEvalError, format_suggestion

FILE_SELECTION_OPTIONS = ("pathGlobFilter", "recursiveFileLookup", "modifiedBefore", "modifiedAfter")
# Only a stream's file source uses these. A batch read ignores them, as Spark's does.
_STREAM_OPTIONS = (
    "maxFilesPerTrigger",
    "maxBytesPerTrigger",
    "maxCachedFiles",
    "discardCachedInputRatio",
    "maxFileAge",
    "latestFirst",
    "fileNameOnly",
    "cleanSource",
    "sourceArchiveDir",
)
_COMMON_OPTIONS = (*FILE_SELECTION_OPTIONS, "basePath", "timeZone", "mergeSchema", *_STREAM_OPTIONS)
_CELL_OPTIONS = (
    "decimal",
    "nullValue",
    "nanValue",
    "header",
    "inferSchema",
    "ignoreLeadingWhiteSpace",
    "ignoreTrailingWhiteSpace",
)
_FORMAT_OPTIONS = {
    "csv": ("sep", "quote", "escape", "encoding", "multiLine", "mode", *_CELL_OPTIONS),
    "excel": ("sheet", *_CELL_OPTIONS),
    "json": ("multiLine", "mode", "encoding"),
    "sas": ("encoding",),
}
_ALIASES = {"delimiter": "sep", "charset": "encoding"}
_CANONICAL_NAMES = _ALIASES | {
    name.lower(): name for names in (_COMMON_OPTIONS, *_FORMAT_OPTIONS.values()) for name in names
}
_BOOLEANS = ("true", "false")
# The implemented values of enumerated options, in lower case. Where there is one, it is the readers' only behaviour.
_IMPLEMENTED_VALUES = {
    "recursiveFileLookup": _BOOLEANS,
    "multiLine": _BOOLEANS,
    "mergeSchema": _BOOLEANS,
    "inferSchema": _BOOLEANS,
    "header": ("true",),
    "ignoreLeadingWhiteSpace": ("true",),
    "ignoreTrailingWhiteSpace": ("true",),
    "mode": ("failfast",),
}
_SPARK_REMEDY = "Remove it, or read the files with spark.read and pass the DataFrame."


def normalize_options(options: Mapping[str, str]) -> dict[str, str]:
    """Return `options` with canonical names, and with enumerated values in lower case."""
    normalized_options: dict[str, str] = {}
    for raw_name, raw_value in options.items():
        name = _CANONICAL_NAMES.get(raw_name.lower(), raw_name)
        value = raw_value.lower() if name in _IMPLEMENTED_VALUES else raw_value
        if normalized_options.setdefault(name, value) != value:
            raise SparkEvalError(
                f'options: {name} is given twice, as "{normalized_options[name]}" and "{value}". Keep one.'
            )
    return normalized_options


def validate_options(options: Mapping[str, str], file_format: str, *, is_hadoop: bool) -> dict[str, str]:
    """Return the normalized `options`, or raise if the reader of `file_format` does not implement one of them.

    With `is_hadoop`, Spark's file system opens the files, and takes settings such as `fs.s3a.endpoint` as options.
    """
    normalized_options = normalize_options(options)
    implemented_names = (*_FORMAT_OPTIONS.get(file_format, ()), *_COMMON_OPTIONS)
    for name, value in normalized_options.items():
        if name not in implemented_names and not (is_hadoop and "." in name):
            batch_names = [option_name for option_name in implemented_names if option_name not in _STREAM_OPTIONS]
            raise SparkEvalError(
                f'options: "{name}" is not implemented for {file_format} files. {format_suggestion(name, batch_names)} '
                + _SPARK_REMEDY
            )
        allowed_values = _IMPLEMENTED_VALUES.get(name, ())
        if (file_format, name) == ("json", "encoding"):
            allowed_values = ("utf-8", "utf8")
        if allowed_values and value.lower() not in allowed_values:
            raise SparkEvalError(
                f'options: expected {name}={" or ".join(allowed_values)} for {file_format} files, got "{value}". '
                + _SPARK_REMEDY
            )
    has_time_filter = "modifiedBefore" in normalized_options or "modifiedAfter" in normalized_options
    if "timeZone" in normalized_options and not has_time_filter and file_format in ("csv", "json", "excel"):
        raise SparkEvalError(
            f'options: timeZone="{normalized_options["timeZone"]}" is not implemented for the values in {file_format} '
            f"files, whose times are read as text. {_SPARK_REMEDY}"
        )
    return normalized_options
