"""Column references, SQL expressions and filters on Spark DataFrames."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_eval.backends.spark.column_types import infer_column_categories
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.expressions import SPARK, raise_error
from spark_eval.core import column_lookup, column_types
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.missing_values import is_missing_token
from spark_eval.core.number_parsing import parse_numbers
from spark_eval.core.sql_text import quote_identifier
from spark_eval.engine.prepare import casts
from spark_eval.engine.source import Field


def get_column(path: column_lookup.ColumnPath) -> Column:
    return F.col(".".join(map(quote_identifier, path)))


def with_distinct_names(df: DataFrame, requested_names: Sequence[str] = ()) -> DataFrame:
    """Merge the columns that share a name, as after a join. Reading a merged column fails where they differ.

    They become `s (1)`, `s (2)` and so on instead if one of `requested_names` contains such a name.
    """
    if max(Counter(df.columns).values(), default=0) <= 1:
        return df
    columns_by_name: dict[str, list[Column]] = {}
    for index, name in enumerate(df.columns):
        columns_by_name.setdefault(name, []).append(F.col(f"c{index}"))
    requested_texts = [text.casefold() for text in requested_names]
    selected_columns = []
    for name, duplicates in columns_by_name.items():
        numbered_columns = {f"{name} ({number})": column for number, column in enumerate(duplicates, start=1)}
        is_requested = any(alias.casefold() in text for alias in numbered_columns for text in requested_texts)
        if len(duplicates) == 1:
            selected_columns.append(duplicates[0].alias(name))
        elif is_requested and not numbered_columns.keys() & columns_by_name.keys():
            selected_columns += [column.alias(alias) for alias, column in numbered_columns.items()]
        else:
            selected_columns.append(_merge_duplicate_columns(df, name, duplicates).alias(name))
    return df.toDF(*(f"c{index}" for index in range(len(df.columns)))).select(*selected_columns)


def _merge_duplicate_columns(df: DataFrame, name: str, duplicates: Sequence[Column]) -> Column:
    first_column, *other_columns = duplicates
    has_one_type = len({str(field.dataType) for field in df.schema if field.name == name}) == 1
    are_equal = SPARK.and_(*map(first_column.eqNullSafe, other_columns)) if has_one_type else F.lit(False)
    message = f'{len(duplicates)} columns are called "{name}", and they differ. Rename all but one, or name one as '
    return F.when(are_equal, first_column).otherwise(raise_error(message, F.lit(f'"{name} (2)".')))


def project_fields(df: DataFrame, fields: Sequence[Field]) -> DataFrame:
    """Select `fields` under their aliases. A score vector becomes one element, and a timestamp microseconds."""
    return df.select(*(_project_field(df, field).alias(field.alias) for field in fields))


def to_wall_clock_micros(time: Column) -> Column:
    """Convert a TIMESTAMP_NTZ column to microseconds since 1970-01-01.

    `timestampdiff` would shift the times in a daylight saving gap of the session's time zone.
    """
    seconds = (time - F.expr("TIMESTAMP_NTZ'1970-01-01 00:00:00'")).cast("decimal(19, 6)")
    return (seconds * 1_000_000).cast("long")


def _project_field(df: DataFrame, field: Field) -> Column:
    column, index = get_column(field.path), field.get_element_index()
    if field.storage_type is not None:  # the engine's stages convert it
        return column.cast("string") if casts.is_text(field.storage_type) else column
    if pa.types.is_timestamp(field.type):
        return F.unix_micros(column) if field.type.tz else to_wall_clock_micros(column)
    if casts.is_text(field.type):
        return column.cast("string")
    if casts.is_vector(field.type):
        vector = F.unwrap_udt(column) if isinstance(df.select(column).schema[0].dataType, T.UserDefinedType) else column
        if field.role != "score":
            return vector
        is_dense, stored_values = vector["type"] == 1, vector["values"]
        length = F.when(is_dense, F.size(stored_values)).otherwise(vector["size"])
        sparse_index = F.array_position(vector["indices"], index).cast("int") - 1
        sparse_element = F.coalesce(F.get(stored_values, sparse_index), F.lit(0.0))
        element = F.when(is_dense, F.get(stored_values, index)).otherwise(sparse_element)
    elif casts.is_list(field.type) and field.role == "score":
        length, element = F.size(column), F.get(column, index)
    else:
        return column
    message_prefix, _, message_suffix = casts.format_length_error(field, "\0").partition("\0")
    has_valid_length = (length == field.vector_length) if field.element is None else (length > index)
    length_error = raise_error(message_prefix, length, message_suffix)
    return F.when(column.isNull() | has_valid_length, element).otherwise(length_error)


def _is_only_compared(name: str, expression: str) -> bool:
    """Return whether `expression` only compares the column with numbers, so that DOUBLE and BIGINT give one result."""
    reference_pattern = rf"`?(?<!\w){re.escape(name)}(?!\w)`?"
    comparison_pattern = r"\s*(?:(?:[<>=!]+|(?:not\s+)?(?:between|in\s*\())\s*[-+]?[0-9.]+|is\s+(?:not\s+)?null)"
    compared_reference_pattern = rf"(?:^|\(|\b(?:and|or|not|when)\s)\s*{reference_pattern}{comparison_pattern}"
    if re.search("[0-9]{16}", expression):  # a DOUBLE may not hold this literal
        return False
    reference_count = len(re.findall(reference_pattern, expression, re.I))
    return reference_count == len(re.findall(compared_reference_pattern, expression, re.I))


def _is_matched_with_text(name: str, expression: str) -> bool:
    """Return whether `expression` tests the column for equality with a string literal, or against a pattern."""
    operator = r"(?:==?|<=>|<>|!=|(?:not\s+)?(?:[ri]?like|in\s*\())"
    return re.search(rf"(?<!\w){re.escape(name)}`?\s*{operator}\s*['\"]", expression, re.I) is not None


def _convert_untyped_column(df: DataFrame, field: T.StructField, expression: str) -> Column | None:
    """Cast an untyped text column that `expression` uses to its inferred numeric or boolean type, or return None."""
    recorded_categories = field.metadata.get(column_types.CATEGORIES_KEY)
    if recorded_categories is None or field.dataType != T.StringType():
        return None
    if not re.search(rf"(?<!\w){re.escape(field.name.replace('`', '``'))}(?!\w)", expression, re.I):
        return None
    text, description = get_column((field.name,)), f'Column "{field.name}"'
    categories = column_types.parse_metadata(recorded_categories)
    if categories - {column_types.MISSING} == {column_types.INTEGER} and _is_only_compared(field.name, expression):
        return parse_numbers(text, SPARK, description)
    # The categories come from a sample, and a later row may hold 1.5 among integers, or the column's first value.
    is_provisional = column_types.get_value_type(categories) == pa.int64() or categories <= {column_types.MISSING}
    is_used_as_key = _is_matched_with_text(field.name, expression)
    if (is_provisional or is_used_as_key) and column_types.TEXT not in categories and not df.isStreaming:
        categories = column_types.merge_categories([categories, infer_column_categories(df, text)])
    value_type = (column_types.get_key_type if is_used_as_key else column_types.get_value_type)(categories)
    if value_type == pa.int64():
        return F.when(~is_missing_token(text, SPARK), text).cast("long")
    if value_type == pa.float64():
        return parse_numbers(text, SPARK, description)
    return column_types.parse_booleans(text, SPARK, description) if value_type == pa.bool_() else None


def with_expressions(df: DataFrame, expressions: Iterable[str]) -> DataFrame:
    """Add each SQL expression as a column of that name. The other columns keep their text."""
    for expression in expressions:
        with translate_spark_errors():
            candidates = {field.name: _convert_untyped_column(df, field, expression) for field in df.schema}
        converted_columns = {name: column for name, column in candidates.items() if column is not None}
        raw_names = {name: f"{name} as written" for name in converted_columns}
        with translate_spark_errors(f'"{expression}" is not a valid expression'):
            typed_df = df.select(
                *(
                    converted_columns[name].alias(name) if name in converted_columns else get_column((name,))
                    for name in df.columns
                ),
                *(get_column((name,)).alias(raw_name) for name, raw_name in raw_names.items()),
            )
            df = typed_df.select(
                *(
                    get_column((raw_names[name],)).alias(name) if name in raw_names else get_column((name,))
                    for name in df.columns
                ),
                F.expr(expression).alias(expression, metadata={column_lookup.EXPRESSION_KEY: "yes"}),
            )
            df.schema  # noqa: B018  (Spark Connect analyses a plan lazily)
    return df


def apply_filter(df: DataFrame, condition: str) -> DataFrame:
    """Return the rows of `df` for which the SQL `condition` is true."""
    condition_name = f"({condition}\n)"  # the newline ends a trailing SQL comment
    try:
        df_with_condition = with_expressions(df, [condition_name])
    except SparkEvalError as error:
        raise SparkEvalError(str(error).replace(condition_name, condition)) from None
    condition_type = df_with_condition.schema[-1].dataType
    if not isinstance(condition_type, T.BooleanType):
        raise SparkEvalError(
            f'where="{condition}": expected a boolean expression, got {condition_type.simpleString()}. Pass a '
            "condition such as \"country = 'DE'\"."
        )
    return df_with_condition.where(get_column((condition_name,))).drop(condition_name)


def cast_to_double(column: Column) -> Column:
    """Cast `column` to DOUBLE, with NaN for NULL."""
    return F.coalesce(column.cast("double"), F.lit(math.nan))
