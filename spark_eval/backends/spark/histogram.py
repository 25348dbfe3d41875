"""The binned path as a Spark SQL aggregation, for rows that would be slow to send to Python.

The bins and label states follow the engine's own rules. If these expressions leave any row's state unresolved, the
Python kernels compute the histogram instead, and raise the same errors as on any other route.
"""

import math
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from spark_eval.backends.spark import expressions, sql
from spark_eval.backends.spark.arrow_conversion import to_arrow
from spark_eval.backends.spark.columns import cast_to_double
from spark_eval.backends.spark.compat import apply_session_conf
from spark_eval.core.group_keys import encode_rows, get_key_names, to_arrow_array
from spark_eval.core.settings import Settings
from spark_eval.engine.histogram.grid import Binning
from spark_eval.engine.histogram.sparse import CELL_AGGREGATES, SparseHistogram, build_row_aggregates
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.binary_normalizer import BinaryNormalizer
from spark_eval.engine.prepare.label_rules import LabelRule
from spark_eval.engine.prepare.row_states import FIRST_EXCLUDED_STATE, RowState, sum_excluded_rows
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.prepare.weights import apply_weight_rule

# The counterpart of `grid.NUMPY_FUNCTIONS`, with the same float32 rounding.
SPARK_FUNCTIONS = SimpleNamespace(
    fourth_root=lambda column: F.sqrt(F.sqrt(column.cast("float")).cast("float")).cast("float"),
    to_float32=lambda number: F.lit(float(number)).cast("float"),
    sqrt=F.sqrt,
    log=F.log,
    abs=F.abs,
    sign=F.signum,
    minimum=lambda column, limit: F.least(column, F.lit(limit)),
    where=lambda condition, if_true, if_false: F.when(condition, if_true).otherwise(if_false),
    to_integer=F.floor,
)
_COMPARED_LABELS = 6  # the most frequent raw labels are compared one by one, which is faster than hashing
EXCLUDED_BIN = 1 << 40  # an excluded row is counted in this bin index plus its state


def can_push_down(normalizer: BinaryNormalizer) -> bool:
    """Return False for what only the Python kernels support: text or map numbers, bytes, bands, trials and amounts."""
    fields = normalizer.fields.values()
    numeric_types = [field.type for field in fields if field.role in ("score", "weight")]
    if any(casts.is_text(data_type) or pa.types.is_map(data_type) for data_type in numeric_types):
        return False
    storage_types = [casts.normalize_type(field.get_storage_type()) for field in fields if field.role != "cluster"]
    if any(map(pa.types.is_binary, storage_types)):
        return False
    return not any((normalizer.edges, normalizer.drops_labels, normalizer.settings.trials, normalizer.settings.amount))


def compute_histogram(
    df: DataFrame, normalizer: BinaryNormalizer, binning: Binning, max_cells: int
) -> SparseHistogram | None:
    """Return the merged cells of every breakdown of `df`, which has one column per field of `normalizer`.

    Return None if a row's state is unresolved, or if there are far more than `max_cells` cells.
    """
    settings = normalizer.settings
    capacity_bits = min((50_000 * binning.group_count).bit_length(), 20)
    hash_map_conf = {"spark.sql.codegen.aggregate.fastHashMap.capacityBit": str(capacity_bits)}
    df = apply_session_conf(df, hash_map_conf if capacity_bits > 16 else {})  # 16 is Spark's default
    binned_df = add_bin_column(_expand_rows_per_model(df, normalizer), binning)
    cells_df = _compute_cumulative_cells(_aggregate_crossed_cells(binned_df, binning, settings), settings)
    cells = to_arrow(cells_df.limit(2 * max_cells))
    return None if len(cells) == 2 * max_cells else _convert_to_histogram(cells, normalizer)


def look_up_label_states(rule: LabelRule, label: Column) -> Column:
    """Return each row's state from the rule's lookup table, and UNRESOLVED for text that the table lacks."""
    key = label if rule.is_text else label.cast("double")
    table = {value: int(state) for value, state in rule.build_lookup_table().items()}
    is_missing = key.isNull() if rule.is_text else key.isNull() | F.isnan(key)
    entries = list(table.items())
    cases = [(key == value, state) for value, state in entries[:_COMPARED_LABELS]]
    for state in sorted({state for _, state in entries[_COMPARED_LABELS:]}):
        cases.append((key.isin([value for value in table if table[value] == state]), state))
    first_case, *other_cases = [*cases, (is_missing, RowState.MISSING_LABEL.value)]
    label_state = F.when(*first_case)
    for case in other_cases:
        label_state = label_state.when(*case)
    return label_state.otherwise(int(RowState.UNRESOLVED if rule.is_text else rule.default_state))


def _build_states_and_weights(normalizer: BinaryNormalizer) -> tuple[Column, Column]:
    settings = normalizer.settings
    state, weight = F.lit(RowState.NEGATIVE.value), F.lit(1.0)
    if PreparedSchema.LABEL in normalizer.fields:
        state = look_up_label_states(normalizer.label_rule, F.col(PreparedSchema.LABEL))
    if PreparedSchema.WEIGHT in normalizer.fields:
        weight = cast_to_double(F.col(PreparedSchema.WEIGHT))
        state = apply_weight_rule(weight, state, settings.weights_repeat_rows, expressions.SPARK)
    if rate := settings.negative_sampling_rate:
        weight *= F.when(state == RowState.NEGATIVE.value, 1 / rate).otherwise(1.0)
    return state, weight


def _expand_rows_per_model(df: DataFrame, normalizer: BinaryNormalizer) -> DataFrame:
    """Return one row per input row and model, with the keys, `row_state`, `row_weight`, `model` and `model_score`."""
    schema = PreparedSchema(normalizer.settings)
    score_names = schema.score_names
    scores = []
    for name, sign in zip(score_names, normalizer.settings.signs, strict=True):
        score = cast_to_double(F.col(name))
        scores.append((0.0 + score if sign > 0 else 0.0 - score).alias(name))  # either also turns -0.0 into 0.0
    state, weight = _build_states_and_weights(normalizer)
    prepared_df = df.select(*schema.key_names, state.alias("row_state"), weight.alias("row_weight"), *scores)
    if len(score_names) == 1:
        model_sql, score_sql = "0", score_names[0]
    else:
        model_sql = f"explode(array({', '.join(map(str, range(len(score_names))))}))"
        cases = " ".join(f"WHEN model = {model} THEN {name}" for model, name in enumerate(score_names[:-1]))
        score_sql = f"CASE {cases} ELSE {score_names[-1]} END"
    return prepared_df.selectExpr("*", f"{model_sql} AS model").selectExpr("*", f"{score_sql} AS model_score")


def add_bin_column(df: DataFrame, binning: Binning) -> DataFrame:
    """Add `bin`, the index of `Binning.compute_bin_indices`, to rows that have `model` and `model_score`."""
    input_columns = df.columns
    df, cut_count = _count_cuts_below(df, binning.cuts)
    score, grid_index = F.col("model_score"), F.lit(0)
    for model, grid in enumerate(binning.grids):
        inside_index = grid.bin_inside_domain(score, SPARK_FUNCTIONS)
        outside_index = grid.bin_outside_domain(score, SPARK_FUNCTIONS)
        model_index = F.when(grid.is_in_domain(score), inside_index).otherwise(outside_index)
        grid_index = F.when(F.col("model") == model, model_index).otherwise(grid_index) if model else model_index
    return df.select(*input_columns, (grid_index.cast("long") + cut_count).alias("bin"))


def _count_cuts_below(df: DataFrame, cuts: tuple[float, ...]) -> tuple[DataFrame, Column]:
    """Return `df` with a helper column, and the number of `cuts` at or below `model_score`.

    This is a binary search with one projection per step, which keeps Spark's generated code short.
    """
    input_columns = df.columns
    step_count = len(cuts).bit_length()
    padding = [math.nan] * (2**step_count - 1 - len(cuts))  # Spark sorts NaN above every number
    edges = [sql.format_double(cut) for cut in (*cuts, *padding)]
    cut_count = "0"
    for step in reversed(range(step_count)):
        is_first_step = step == step_count - 1
        edge = edges[2**step - 1] if is_first_step else f"element_at(array({', '.join(edges)}), cut_count + {2**step})"
        df = df.selectExpr(*input_columns, f"{cut_count} + IF(model_score >= {edge}, {2**step}, 0) AS cut_count")
        cut_count = "cut_count"
    return df, F.expr(cut_count)


def _build_segment_literals(binning: Binning, key: str, df: DataFrame) -> list[str]:
    """Return the SQL literal of each value that the sample has in the segment column `key`."""
    if binning.expected_segments is None:
        return []
    sql_type = df.schema[key].dataType.simpleString()
    values = binning.expected_segments[key].unique()
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    texts = values.cast(pa.string()).to_pylist()
    return [f"CAST({'NULL' if text is None else sql.format_string(text)} AS {sql_type})" for text in texts]


def _choose_placeholder(key: str, literals: list[str], df: DataFrame) -> str:
    """Return a constant of the type of column `key` that is cheap to hash."""
    is_text = df.schema[key].dataType.simpleString() == "string"
    return "''" if is_text else next((value for value in literals if not value.startswith("CAST(NULL")), "NULL")


def _aggregate_crossed_cells(df: DataFrame, binning: Binning, settings: Settings) -> DataFrame:
    """Aggregate the rows by `model`, all segment keys and `bin_class_key`.

    As much as possible of that grouping key is packed into one mixed-radix integer, which Spark's fast hash map handles
    best. A segment column's digit is the index of its value among the sampled ones, or their count for any other value.
    """
    literals_by_key = {key: _build_segment_literals(binning, key, df) for key in get_key_names(settings)}
    radix_by_digit = {"model": len(settings.models)}
    for key, literals in literals_by_key.items():
        radix_by_digit[f"{key}_index"] = len(literals) + 1
        cases = " ".join(f"WHEN {key} <=> {value} THEN {index}" for index, value in enumerate(literals))
        index_sql = f"CASE {cases} ELSE {len(literals)} END" if literals else "0"
        df = df.selectExpr("*", f"{index_sql} AS {key}_index")
    # A key column holds a constant wherever the packed integer identifies its value.
    residual_keys = [
        f"IF({key}_index < {len(literals)}, {_choose_placeholder(key, literals, df)}, {key}) AS {key}"
        for key, literals in literals_by_key.items()
    ]
    value_columns = ["model_score", "row_weight"] if settings.is_weighted else ["model_score"]
    packed_df = df.selectExpr(*residual_keys, *value_columns, f"{_build_packed_key(radix_by_digit)} AS packed_key")

    weight = F.col("row_weight") if settings.is_weighted else None
    aggregates = build_row_aggregates(F.col("model_score"), weight, None, settings)
    aggregations = [
        (F.count("*") if column is None else getattr(F, CELL_AGGREGATES[name])(column)).alias(name)
        for name, column in aggregates.items()
    ]
    cells_df = _unpack_digits(packed_df.groupBy(*literals_by_key, "packed_key").agg(*aggregations), radix_by_digit)
    restored_keys = (
        f"{sql.format_array_lookup(f'{key}_index', [*literals, key])} AS {key}"
        for key, literals in literals_by_key.items()
    )
    return cells_df.selectExpr("model", *restored_keys, "packed_key AS bin_class_key", *aggregates)


def _build_packed_key(radix_by_digit: dict[str, int]) -> str:
    """Return SQL for a row's bin-class key, followed by the columns in `radix_by_digit` as less significant digits."""
    is_usable = f"row_state < {FIRST_EXCLUDED_STATE} AND NOT isnan(model_score)"
    excluded_key = f"({EXCLUDED_BIN}L + greatest(row_state, {RowState.MISSING_SCORE.value})) * 2"
    packed_key = f"IF({is_usable}, coalesce(bin, 0L) * 2 + row_state, {excluded_key})"
    for name, radix in radix_by_digit.items():
        if radix > 1:
            packed_key = f"({packed_key}) * {radix} + {name}"
    return packed_key


def _unpack_digits(df: DataFrame, radix_by_digit: dict[str, int]) -> DataFrame:
    """Move each digit of `packed_key` to its own column, which leaves the bin-class key."""
    for name, radix in reversed(radix_by_digit.items()):
        other_columns = [column for column in df.columns if column != "packed_key"]
        digit = f"pmod(packed_key, {radix})"
        quotient = f"(packed_key - {digit}) DIV {radix}"
        df = df.selectExpr(*other_columns, f"CAST({digit} AS INT) AS {name}", f"{quotient} AS packed_key")
    return df


def _build_breakdown_key(key: str, settings: Settings) -> str:
    """Return SQL for the segment column `key` in the breakdowns that use it, and NULL in the others."""
    breakdowns = [
        str(breakdown)
        for breakdown, segment_columns in enumerate(settings.breakdowns)
        if key in get_key_names(settings, segment_columns)
    ]
    return f"IF(breakdown IN ({', '.join(breakdowns)}), {key}, NULL) AS {key}"


def _compute_cumulative_cells(crossed_df: DataFrame, settings: Settings) -> DataFrame:
    """Return the cells of each breakdown, with the cumulative `tp` and `fp` at the end of each cell's bin."""
    key_names = get_key_names(settings)
    group_columns = ["model", "breakdown", *key_names]
    aggregate_names = [name for name in CELL_AGGREGATES if name in crossed_df.columns]
    breakdown_keys = [_build_breakdown_key(key, settings) for key in key_names]
    aggregations = [F.expr(f"CAST({CELL_AGGREGATES[name]}({name}) AS DOUBLE) AS {name}") for name in aggregate_names]
    exploded_df = crossed_df.selectExpr("*", f"explode(sequence(0, {len(settings.by)})) AS breakdown")
    keyed_df = exploded_df.selectExpr("model", "breakdown", *breakdown_keys, "bin_class_key", *aggregate_names)
    # One repartition serves both the aggregation and the window.
    cells_df = keyed_df.repartition(*group_columns).groupBy(*group_columns, "bin_class_key").agg(*aggregations)

    order = "shiftright(bin_class_key, 1) DESC"
    window = f"PARTITION BY {', '.join(group_columns)} ORDER BY {order} RANGE UNBOUNDED PRECEDING"
    weight = f"IF(bin_class_key < {2 * EXCLUDED_BIN}L, {'weight' if settings.is_weighted else 'n'}, 0D)"
    return cells_df.selectExpr(
        "*",
        f"sum({weight} * (bin_class_key & 1)) OVER ({window}) AS tp",
        f"sum({weight} * (1 - (bin_class_key & 1))) OVER ({window}) AS fp",
    )


def _convert_to_histogram(cells: pa.Table, normalizer: BinaryNormalizer) -> SparseHistogram | None:
    """Convert the collected rows of `_compute_cumulative_cells`. Return None if any has an unresolved state."""
    bin_class_keys = cells["bin_class_key"].to_numpy()
    is_usable = bin_class_keys < 2 * EXCLUDED_BIN
    excluded_states = (bin_class_keys[~is_usable] >> 1) - EXCLUDED_BIN
    if np.any(excluded_states == RowState.UNRESOLVED.value):
        return None
    group_indices, raw_keys = encode_rows(cells.select(normalizer.key_schema.names))
    aggregates = {name: cells[name].to_numpy() for name in CELL_AGGREGATES if name in cells.column_names}
    row_counts = aggregates["n"][~is_usable]
    weights = aggregates.get("weight", aggregates["n"])[~is_usable]
    histogram = SparseHistogram(
        _normalize_keys(raw_keys, normalizer),
        sum_excluded_rows(group_indices[~is_usable], len(raw_keys), excluded_states, row_counts, weights),
        group_indices[is_usable],
        bin_class_keys[is_usable],
        {name: column[is_usable] for name, column in aggregates.items()},
        {name: cells[name].to_numpy()[is_usable] for name in ("tp", "fp")},
    )
    return SparseHistogram.merge_all([histogram])  # distinct raw keys may be equal once normalized


def _normalize_keys(raw_keys: pa.Table, normalizer: BinaryNormalizer) -> pa.Table:
    key_schema = normalizer.key_schema
    columns = [raw_keys["model"], raw_keys["breakdown"]]
    for key in get_key_names(normalizer.settings):
        values = casts.normalize_segment_values(to_arrow_array(raw_keys[key]), normalizer.fields[key])
        columns.append(casts.cast_column(values, key_schema.field(key).type))
    return pa.table(columns, schema=key_schema)
