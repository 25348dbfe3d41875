"""`join_labels`, and the choice between the Arrow join and the Spark join."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from spark_eval.backends import routes
from spark_eval.backends.files.file_table import FileTable
from spark_eval.backends.inputs import ColumnProjection, Input, to_input
from spark_eval.backends.label_join import arrow_join
from spark_eval.backends.label_join.join_spec import JoinRule, LabelJoin, LabelSpec
from spark_eval.backends.partitioned_table import read_all_rows
from spark_eval.backends.undated_rows import count_undated_rows
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import parse_last_day
from spark_eval.core.settings import Label
from spark_eval.core.validation import to_tuple, validate_choice


def join_labels(
    predictions: Any,
    labels: Any,
    *,
    label: str,
    keys: str | Sequence[str],
    no_match: str,
    positive: Label | None = None,
    negative: Label | None = None,
    engine: str = "auto",
    **rule: Any,
) -> LabelJoin:
    """Give each prediction its label from a second table. The join runs once, and never repeats a prediction.

    Args:
        predictions, labels: the two inputs, each of any type that `evaluate` takes.
        label: the label column, which comes from `labels`, or a SQL expression of its columns.
        keys, no_match, **rule: the attributes of `JoinRule`, such as `duplicates`, `window_days` and `as_of`.
        positive: the positive label, if `duplicates` needs it and it is not auto-detected.
        negative: the label of a prediction with no label row, if it is not auto-detected.
        engine: as in `evaluate`.

    Returns:
        A `LabelJoin`, whose `df` has the predictions' columns and `label`.

    Example:
        >>> scores = pd.DataFrame({"id": [1, 2], "s": [0.1, 0.9]})
        >>> clicks = pd.DataFrame({"id": [2]})
        >>> joined = join_labels(scores, clicks, label="y", keys="id", no_match="negative", match_is_positive=True)
        >>> joined.match_rate, evaluate(joined.df, "y", "s").auc
        (0.5, 1.0)
        >>> joined.input_counts["labels"]
        {'read': 1, 'used': 1, 'excluded': {}}
    """
    for name in rule:
        validate_choice(name, "An argument of join_labels", [field.name for field in dataclasses.fields(JoinRule)])
    if rule.get("as_of") is not None:
        rule["as_of"] = parse_last_day(rule["as_of"], "as_of")
    join_rule = JoinRule(keys=list(to_tuple(keys)), no_match=no_match, **rule)
    return run_label_join(
        to_input(predictions), to_input(labels), join_rule, LabelSpec(label, positive, negative), engine
    )


def run_label_join(
    predictions: Input,
    labels: Input,
    rule: JoinRule,
    label_spec: LabelSpec,
    engine: str,
    projection: ColumnProjection | None = None,
) -> LabelJoin:
    """Join on the route that the inputs need. With `projection`, the predictions keep only those columns."""
    rule, keeps_all_columns = rule.resolve_as_of(), projection is None
    requested = projection or ColumnProjection()
    prediction_columns = ColumnProjection(
        (*requested.required, *rule.keys), (*requested.optional, *to_tuple(rule.scored_at))
    )
    label_names = () if rule.match_is_positive else (label_spec.label,)
    label_columns = ColumnProjection((*rule.keys, *label_names), to_tuple(rule.labelled_at))
    session = next(
        (spec.data.sparkSession for spec in (predictions, labels) if routes.is_spark_dataframe(spec.data)), None
    )
    resolved_predictions = routes.open_input(
        predictions, prediction_columns, engine, all_columns=keeps_all_columns, spark=session
    )
    resolved_labels = routes.open_input(labels, label_columns, engine, spark=session)

    def count_undated() -> tuple[int, int]:
        prediction_count = count_undated_rows(predictions, prediction_columns, engine)
        return prediction_count, count_undated_rows(labels, label_columns, engine)

    spark_inputs = [
        resolved_input
        for resolved_input in (resolved_predictions, resolved_labels)
        if routes.find_spark_reason(resolved_input, engine)
    ]
    if not spark_inputs:
        prediction_rows = _read_into_memory(resolved_predictions, keeps_all_columns)
        label_rows = _read_into_memory(resolved_labels, keeps_all_columns=False)
        return arrow_join.join_labels(prediction_rows, label_rows, rule, label_spec, count_undated())
    spark = session or routes.get_session_for_resolved_input(spark_inputs[0], engine)
    from spark_eval.backends.label_join import spark_join
    from spark_eval.backends.spark.columns import get_column

    prediction_df = routes.create_dataframe(resolved_predictions, spark, all_columns=keeps_all_columns)
    if not keeps_all_columns:
        projected_names = prediction_columns.select_referenced_columns(prediction_df.columns)
        prediction_df = prediction_df.select(*(get_column((name,)) for name in projected_names))
    label_df = routes.create_dataframe(resolved_labels, spark)
    return spark_join.join_labels(prediction_df, label_df, rule, label_spec, count_undated())


def _read_into_memory(resolved_input: routes.ResolvedInput, keeps_all_columns: bool) -> pa.Table:
    if isinstance(resolved_input.table, FileTable):  # a join cannot restart if a later file has another type
        resolved_input = dataclasses.replace(resolved_input, table=resolved_input.table.infer_exact_schema())
    table = resolved_input.filtered_table
    names = (
        table.schema.names
        if keeps_all_columns
        else resolved_input.projection.select_referenced_columns(table.schema.names)
    )
    if not names:
        raise SparkEvalError(
            f'There is no key column "{resolved_input.projection.required[-1]}". '
            f"The table has {', '.join(table.schema.names[:20])}."
        )
    return read_all_rows(table, names)
