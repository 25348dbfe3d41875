"""Type inference for the text columns of a Spark DataFrame, by the rules of `core.column_types`."""

from pyspark.sql import Column, DataFrame

from spark_eval.backends.spark.expressions import SPARK
from spark_eval.core import column_types
from spark_eval.core.column_types import Categories

_FIRST_ROW_COUNT = 1000


def infer_column_categories(df: DataFrame, text: Column) -> Categories:
    """Return the categories of all values of `text`. This scans the column, unless its first rows hold `TEXT`."""
    first_texts = [value for (value,) in df.select(text).take(_FIRST_ROW_COUNT)]
    categories = column_types.infer_categories(first_texts)
    if column_types.TEXT in categories or len(first_texts) < _FIRST_ROW_COUNT:
        return categories
    rows = df.select(column_types.categorize_values(text, SPARK)).distinct().collect()
    return column_types.merge_categories([[category for (category,) in rows if category is not None]])
