"""The label join on Spark DataFrames.

The labels are first aggregated to one row per key, with one array entry per day. The join therefore never repeats a
prediction, and the work per prediction does not grow with the number of duplicates.
"""

import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_eval.backends.label_join import join_keys, join_spec
from spark_eval.backends.label_join.join_spec import JoinRule, JoinStatistics, LabelJoin, LabelSpec
from spark_eval.backends.spark.arrow_conversion import get_arrow_schema
from spark_eval.backends.spark.column_types import infer_column_categories
from spark_eval.backends.spark.columns import get_column
from spark_eval.backends.spark.errors import translate_spark_errors
from spark_eval.backends.spark.times import SPARK_TIMES
from spark_eval.core import column_lookup, time_parsing
from spark_eval.engine.prepare import casts

_ISO_PROBE_ROW_COUNT = 100
_PREFIX = "spark-eval "  # prevents collisions between internal and user column names
_SCORED_DAY = _PREFIX + "day"
_ENTRIES = _PREFIX + "entries"
_LABEL = _PREFIX + "label"
_IS_MATURE = _PREFIX + "mature"
# Counts of the label rows that have a prediction's key.
_TOTAL = _PREFIX + "total"
_UNDATED = _PREFIX + "undated"
_KNOWN = _PREFIX + "known"  # dated up to as_of
_START = _PREFIX + "start"  # dated before the prediction's window
_COUNT = _PREFIX + "count"  # dated within the prediction's window
_SELECTED_DAY = _PREFIX + "selected day"
_STATISTICS = (_IS_MATURE, _TOTAL, _UNDATED, _KNOWN, _START, _COUNT, _SELECTED_DAY)


class _UndatedRowsError(Exception):
    """Rows have no parsable date. The arguments are the parameter that names the date column, and the row count."""


def join_labels(
    predictions: DataFrame, labels: DataFrame, rule: JoinRule, label_spec: LabelSpec, undated_counts: tuple[int, int]
) -> LabelJoin:
    """Left-join the mature `predictions` with at most one row of `labels` each, according to `rule`.

    If the first rows have ISO 8601 dates, a smaller query plan that parses only those is tried first. The join is
    repeated with the general date parser if that leaves rows undated.
    """
    date_columns = {"scored_at": (predictions, rule.scored_at), "labelled_at": (labels, rule.labelled_at)}
    join = partial(_join_frames, predictions, labels, rule, label_spec, undated_counts)
    with translate_spark_errors("Cannot join the labels"):
        if all(_has_iso_first_rows(df, name) for df, name in date_columns.values() if name):
            with suppress(_UndatedRowsError):
                return join(assumes_iso=True)
        try:
            return join(assumes_iso=False)
        except _UndatedRowsError as error:
            parameter_name, row_count = error.args
            df, name = date_columns[parameter_name]
            example = _find_undated_value(df, str(name))
            raise join_spec.make_undated_error(parameter_name, str(name), row_count, example) from None


def _join_frames(
    predictions: DataFrame,
    labels: DataFrame,
    rule: JoinRule,
    label_spec: LabelSpec,
    undated_counts: tuple[int, int],
    *,
    assumes_iso: bool,
) -> LabelJoin:
    """Run the join and cache its rows. Raise `_UndatedRowsError` if a required date cannot be parsed."""
    key_aliases = [f"{_PREFIX}key {index}" for index in range(len(rule.keys))]
    key_pairs = [_normalize_key(predictions, labels, name) for name in rule.keys]
    prediction_keys = [key.alias(alias) for (key, _), alias in zip(key_pairs, key_aliases, strict=True)]
    label_keys = [key.alias(alias) for (_, key), alias in zip(key_pairs, key_aliases, strict=True)]
    label, label_type = F.lit(True), pa.bool_()
    if not rule.match_is_positive:
        label, label_type = _get_column(labels, label_spec.label, "label")
    read_label_values = cache(lambda: [value for (value,) in labels.select(label).distinct().toLocalIterator()])
    rank = _rank_labels(label, read_label_values(), label_spec) if rule.chooses_among_labels else F.lit(1)
    label_rows = labels.select(*label_keys, *_build_label_columns(labels, label, rank, rule, assumes_iso))
    scored_day = _read_day(predictions, rule.scored_at, rule.zone, assumes_iso) if rule.scored_at else F.lit(0)
    prediction_rows = predictions.select("*", *prediction_keys, scored_day.alias(_SCORED_DAY))
    joined_rows = prediction_rows.join(_reduce_labels(label_rows, key_aliases, rule), key_aliases, "left")
    joined_rows = _choose_labels(joined_rows, rule)

    joined_label = F.col(_LABEL)
    if rule.no_match == "negative":
        negative_label = not rule.match_is_positive and join_spec.get_unmatched_label(
            label_spec, casts.is_text(label_type), read_label_values
        )
        typed_negative = F.lit(negative_label).cast(joined_rows.schema[_LABEL].dataType)
        joined_label = F.when(F.col(_COUNT) > 0, joined_label).otherwise(typed_negative)
    label_name = column_lookup.casefold_name(label_spec.label)
    prediction_columns = [
        get_column((name,)) for name in predictions.columns if column_lookup.casefold_name(name) != label_name
    ]
    # A unique literal stops Spark from reusing the cache of an equal plan, whose files may have changed since.
    unique_id = F.lit(uuid.uuid4().hex).alias(_PREFIX + "id")
    cached_rows = joined_rows.select(
        *prediction_columns, joined_label.alias(_LABEL), *_STATISTICS, *key_aliases, unique_id
    )
    with suppress(PySparkException):  # serverless platforms have no cache
        cached_rows = cached_rows.persist(StorageLevel.MEMORY_AND_DISK)
    try:
        statistics = _compute_statistics(cached_rows, labels, key_aliases, rule)
        join_result = join_spec.summarize_join(
            statistics, rule, undated_counts, cached_rows if cached_rows.is_cached else None
        )
    except BaseException:
        with suppress(Exception):
            cached_rows.unpersist()
        raise
    label_column = F.col(_LABEL).alias(label_spec.label, metadata=join_spec.make_label_metadata(join_result))
    return replace(join_result, df=cached_rows.where(F.col(_IS_MATURE)).select(*prediction_columns, label_column))


def _get_column(df: DataFrame, name: str, role: str) -> tuple[Column, pa.DataType]:
    path, field = column_lookup.require_column(get_arrow_schema(df), name, role)
    return get_column(path), field.type


def _has_iso_first_rows(df: DataFrame, name: str) -> bool:
    column, data_type = _get_column(df, name, "date")
    if not pa.types.is_string(data_type):
        return time_parsing.is_temporal(data_type)
    first_rows = df.select(column).take(_ISO_PROBE_ROW_COUNT)
    return all(re.fullmatch(time_parsing.ISO_PATTERN, text) for (text,) in first_rows if text)


def _read_micros(df: DataFrame, name: str, zone: str, assumes_iso: bool) -> Column:
    """Return the wall-clock time in `zone` of the column `name` as microseconds, or NULL where it is unparsable."""
    column, data_type = _get_column(df, name, "date")
    if assumes_iso and pa.types.is_string(data_type):
        return time_parsing.parse_iso_micros(column, zone, SPARK_TIMES)
    return time_parsing.parse_clock_micros(column, data_type, zone, SPARK_TIMES)


def _read_day(df: DataFrame, name: str, zone: str, assumes_iso: bool) -> Column:
    return F.floor(_read_micros(df, name, zone, assumes_iso) / time_parsing.DAY_MICROS)


def _find_undated_value(df: DataFrame, name: str) -> object:
    """Return an example of an unparsable value of the date column `name`."""
    undated_rows = df.where(_read_micros(df, name, "UTC", assumes_iso=False).isNull())
    return next((value for (value,) in undated_rows.select(_get_column(df, name, "date")[0]).take(1)), None)


def _normalize_key(predictions: DataFrame, labels: DataFrame, name: str) -> list[Column]:
    key_columns, data_types = zip(*(_get_column(df, name, "key") for df in (predictions, labels)), strict=True)
    label_key = key_columns[1]

    def read_first_label_keys() -> list[str]:
        return [
            text for (text,) in labels.where(label_key.isNotNull()).select(label_key).take(join_keys.SAMPLED_KEY_COUNT)
        ]

    key_pair = join_keys.KeyPair(
        name, key_columns, data_types, read_first_label_keys, lambda: infer_column_categories(labels, label_key)
    )
    return join_keys.normalize_key_pair(key_pair, SPARK_TIMES)


def _rank_labels(label: Column, label_values: list[Any], label_spec: LabelSpec) -> Column:
    """Return `LabelSpec.get_rank` of each row, which the driver computes once per distinct value."""
    rank = F.when(label.isNull(), join_spec.MISSING_RANK)
    for special_rank in (join_spec.POSITIVE_RANK, join_spec.POSSIBLE_CLASS_RANK, join_spec.MISSING_RANK):
        if ranked_values := [value for value in label_values if label_spec.get_rank(value) == special_rank]:
            rank = rank.when(label.isin(ranked_values), special_rank)
    return rank.otherwise(join_spec.OTHER_RANK)


def _build_label_columns(
    labels: DataFrame, label: Column, rank: Column, rule: JoinRule, assumes_iso: bool
) -> list[Column]:
    """Return each label row's `day`, and its `preference`: a struct whose maximum is selected among duplicates."""
    day = _read_day(labels, rule.labelled_at, rule.zone, assumes_iso) if rule.labelled_at else F.lit(rule.as_of_day)
    fields = [rank.alias("rank"), label.alias("label")]
    if rule.orders_labels and rule.labelled_at:
        micros = _read_micros(labels, rule.labelled_at, "UTC", assumes_iso)
        fields.insert(0, (-micros if rule.duplicates == "earliest" else micros).alias("time"))
    return [day.alias("day"), F.struct(*fields).alias("preference")]


def _reduce_labels(label_rows: DataFrame, key_aliases: list[str], rule: JoinRule) -> DataFrame:
    """Return one row per key, with an entry of `preference`, `day` and `row_count` for each day."""
    # Repartition first, because map-side partial aggregation by key is slow and does not reduce the shuffle.
    days = label_rows.repartition(*key_aliases).groupBy(*key_aliases, "day")
    entries = days.agg(F.max("preference").alias("preference"), F.count("*").alias("row_count"))
    entry = F.struct("preference", "day", "row_count")
    if not rule.labelled_at:
        return entries.select(*key_aliases, F.array(entry).alias(_ENTRIES))
    return entries.groupBy(*key_aliases).agg(F.collect_list(entry).alias(_ENTRIES))


def _choose_labels(joined_rows: DataFrame, rule: JoinRule) -> DataFrame:
    """Add each prediction's label and the columns of `_STATISTICS`. The counts are NULL for a key with no labels."""
    entries, scored_day = F.col(_ENTRIES), F.col(_SCORED_DAY)
    first_day, last_day = rule.get_label_window(scored_day)

    def is_in_window(entry: Column) -> Column:
        return (entry["day"] >= first_day) & (entry["day"] <= last_day)

    def count_rows(condition: Callable[[Column], Column]) -> Column:
        return F.aggregate(
            entries,
            F.lit(0).cast("long"),
            lambda total, entry: total + F.when(condition(entry), entry["row_count"]).otherwise(0),
        )

    if rule.labelled_at:
        selected_entry = F.array_max(F.filter(entries, is_in_window))
        counts = {
            _TOTAL: count_rows(lambda entry: F.lit(True)),
            _UNDATED: count_rows(lambda entry: entry["day"].isNull()),
            _KNOWN: count_rows(lambda entry: entry["day"] <= rule.as_of_day),
            _START: count_rows(lambda entry: entry["day"] < first_day),
            _COUNT: count_rows(is_in_window),
        }
    else:
        selected_entry = entries[0]
        counts = dict.fromkeys((_TOTAL, _KNOWN, _COUNT), selected_entry["row_count"])
        counts |= dict.fromkeys((_UNDATED, _START), F.lit(0))
    is_mature = rule.is_mature(scored_day) if rule.scored_at else F.lit(True)
    selected_columns = {
        _LABEL: selected_entry["preference"]["label"],
        _SELECTED_DAY: selected_entry["day"],
        _IS_MATURE: is_mature,
    }
    return joined_rows.select("*", *(column.alias(name) for name, column in (selected_columns | counts).items()))


def _compute_statistics(
    joined_rows: DataFrame, labels: DataFrame, key_aliases: list[str], rule: JoinRule
) -> JoinStatistics:
    """Count the predictions and the labels, or raise for a missing date or a duplicate that `rule` rejects."""
    is_mature, label_count = F.col(_IS_MATURE), F.col(_COUNT)
    is_ambiguous = is_mature & (label_count > 1)
    conditions = (is_mature, ~is_mature, is_mature.isNull(), is_mature & (label_count > 0), is_ambiguous)
    mature_count, immature_count, undated_count, matched_count, ambiguous_count = joined_rows.agg(
        *(F.count(F.when(condition, 1)) for condition in conditions)
    ).collect()[0]
    if undated_count:
        raise _UndatedRowsError("scored_at", undated_count)
    label_counts = _count_matched_labels(joined_rows, key_aliases)
    if undated_label_count := label_counts.pop("undated"):
        raise _UndatedRowsError("labelled_at", undated_label_count)
    if ambiguous_count and rule.rejects_duplicates:
        *key_values, duplicate_count = _find_duplicate_key(joined_rows.where(is_ambiguous), key_aliases, rule)
        raise join_spec.make_duplicates_error(dict(zip(rule.keys, key_values, strict=True)), duplicate_count)
    return JoinStatistics(
        mature_count=mature_count,
        immature_count=immature_count,
        matched_count=matched_count,
        ambiguous_count=ambiguous_count,
        label_count=labels.count(),
        **label_counts,
    )


def _count_matched_labels(joined_rows: DataFrame, key_aliases: list[str]) -> dict[str, int]:
    """Count each label row once, though several predictions may share its key.

    Ordered by day, the predictions of one key have label ranges whose starts and ends never decrease. Each prediction
    therefore adds only the rows that its predecessor did not cover, and its selected label is counted only if it
    differs from its predecessor's.
    """
    is_mature, start, count, selected_day = map(F.col, (_IS_MATURE, _START, _COUNT, _SELECTED_DAY))
    window = Window.partitionBy(*key_aliases).orderBy(is_mature.desc(), start, count)
    previous_end, previous_day = F.lag(start + count).over(window), F.lag(selected_day).over(window)
    is_first = previous_end.isNull()
    terms = {
        "undated": F.when(is_first, F.col(_UNDATED)),
        "labels_with_prediction": F.when(is_first, F.col(_TOTAL)),
        "labels_known": F.when(is_first, F.col(_KNOWN)),
        "labels_with_mature_prediction": F.when(is_first & is_mature, F.col(_KNOWN)),
        "labels_in_window": F.when(is_mature, start + count - F.greatest(start, previous_end)),
        "labels_used": F.when(is_mature & (count > 0) & ~selected_day.eqNullSafe(previous_day), 1),
    }
    rows = joined_rows.where(F.col(_TOTAL) > 0).select(*(term.alias(name) for name, term in terms.items()))
    totals = rows.agg(*map(F.sum, terms)).collect()[0]
    return {name: total or 0 for name, total in zip(terms, totals, strict=True)}


def _find_duplicate_key(ambiguous_rows: DataFrame, key_aliases: list[str], rule: JoinRule) -> tuple[Any, ...]:
    """Return one prediction's key values, as text, and its number of label rows."""
    schema = get_arrow_schema(ambiguous_rows)
    paths = [
        resolved[0] if (resolved := column_lookup.find_column(schema, name)) else (alias,)
        for name, alias in zip(rule.keys, key_aliases, strict=True)
    ]
    return tuple(ambiguous_rows.select(*(get_column(path).cast("string") for path in paths), _COUNT).take(1)[0])
