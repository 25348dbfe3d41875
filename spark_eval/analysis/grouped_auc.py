"""Group AUC (GAUC): the exact AUC of each user or query, and its weighted means per segment.

In this module, a group is one value of the column `group`. It is computed as one more segment key.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns, compute_ratio, concat_columns
from spark_eval.core.group_keys import encode_rows, get_key_names
from spark_eval.core.group_tables import (
    attach_group_columns,
    compute_display_order,
    describe_groups,
    get_public_key_names,
    make_group_schema,
    to_public_table,
)
from spark_eval.core.serialization import to_pandas
from spark_eval.core.settings import Settings
from spark_eval.engine.exact.per_group import compute_auc_sums, map_groups
from spark_eval.engine.prepare import row_states
from spark_eval.engine.prepare.fields import resolve_segment_field
from spark_eval.engine.prepare.scan import PreparedScan, prepare_scan
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Source
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS, MISSING_COUNT_COLUMNS, format_notes

AVERAGES = ("impressions", "positives", "equal")
_COUNT_COLUMNS = (
    *("groups", "rows", "groups_left_out", "rows_left_out", "rows_missing"),
    *(*EXCLUDED_COUNT_COLUMNS, "rows_missing_group"),
)


def add_group_key(settings: Settings, group: str) -> Settings:
    """Return settings in which every breakdown, including the total, is crossed with the column `group`.

    `group` becomes the first segment column, so its key is `PreparedSchema.GROUP_KEY`.
    """
    breakdowns = tuple(tuple(dict.fromkeys((*columns, group))) for columns in settings.breakdowns)
    return replace(settings, by=breakdowns, cluster=None, amount=None)


def prepare_group_scan(source: Source, settings: Settings, group: str) -> PreparedScan:
    """Call `prepare_scan` with the settings of `add_group_key`."""
    group_field = resolve_segment_field(source.schema, PreparedSchema.GROUP_KEY, group, "group")
    return prepare_scan(source, add_group_key(settings, group), [group_field])


def get_segment_keys(group_keys: pa.Table, settings: Settings, group: str) -> pa.Table:
    """Convert keys of `add_group_key(settings, group)` to the keys of their segments in `settings`."""
    grouped_settings = add_group_key(settings, group)
    breakdown_indices = group_keys["breakdown"].to_numpy() - 1
    segment_keys = {"model": group_keys["model"], "breakdown": breakdown_indices}
    for column, key in zip(settings.segment_columns, get_key_names(settings), strict=True):
        segment_keys[key] = group_keys[get_key_names(grouped_settings, [column])[0]]
        if column == group:  # every breakdown has the group's key, but only some are breakdowns by it
            is_by_group = np.array([group in columns for columns in settings.breakdowns])[breakdown_indices]
            segment_keys[key] = pc.if_else(is_by_group, segment_keys[key], None)
    return pa.table(segment_keys)


def get_segment_fields(scan: PreparedScan, settings: Settings) -> list[pa.Field]:
    """Return the fields of the keys of `get_segment_keys`, for a `scan` from `prepare_group_scan`."""
    fields = dict(zip(scan.settings.segment_columns, scan.normalizer.get_key_fields(with_order=True), strict=True))
    named_keys = zip(settings.segment_columns, get_key_names(settings), strict=True)
    return [fields[column].with_name(key) for column, key in named_keys]


def _compute_auc(sums: Columns) -> Array:
    return np.minimum(compute_ratio(sums["u"], sums["positives"] * sums["negatives"]), 1)


def _has_group_value(keys: pa.Table) -> Array:
    return keys[PreparedSchema.GROUP_KEY].is_valid().to_numpy(zero_copy_only=False)


def _compute_segment_terms(keys: pa.Table, sums: Columns) -> Columns:
    """Return each group's additive terms: its counts, and the numerator and denominator of each of `AVERAGES`."""
    has_group = _has_group_value(keys)
    auc = _compute_auc(sums)
    is_used = has_group & ~np.isnan(auc)
    is_excluded = has_group & ~is_used & (sums["rows"] > 0)  # the group has only one class
    auc = np.nan_to_num(auc)
    average_weights: tuple[Array | float, ...] = (sums["positives"] + sums["negatives"], sums["positives"], 1.0)
    weights = dict(zip(AVERAGES, average_weights, strict=True))
    return {
        "rows": sums["rows"] * is_used,
        "groups": is_used,
        "rows_left_out": sums["rows"] * is_excluded,
        "groups_left_out": is_excluded,
        "rows_missing_group": sums["rows"] * ~has_group,
        **{name: sums[name] for name in row_states.EXCLUSION_COLUMNS},
        **{f"numerator_{name}": auc * weight * is_used for name, weight in weights.items()},
        **{f"denominator_{name}": weight * is_used for name, weight in weights.items()},
    }


def _sum_by_key(keys: pa.Table, terms: Columns) -> tuple[pa.Table, Columns]:
    """Return the distinct rows of `keys`, and the sums of `terms` for each."""
    key_codes, distinct_keys = encode_rows(keys)
    if len(distinct_keys) == 1:
        return distinct_keys, {name: np.array([values.sum()], dtype=float) for name, values in terms.items()}
    return distinct_keys, {name: np.bincount(key_codes, values) for name, values in terms.items()}


def compute_average_auc(scan: PreparedScan, settings: Settings, group: str, average: str) -> pd.DataFrame:
    """Return one row per model and segment, with the weighted means of its groups' AUCs and its counts.

    `scan` comes from `prepare_group_scan`. `average`, one of `AVERAGES`, selects the mean in the column `auc`.
    """

    def sum_by_segment(group_keys: pa.Table, sums: Columns) -> list[tuple[pa.Table, Columns]]:
        return [_sum_by_key(get_segment_keys(group_keys, settings, group), _compute_segment_terms(group_keys, sums))]

    partial_sums = list(map_groups(scan, compute_auc_sums, sum_by_segment))
    keys, totals = _sum_by_key(
        pa.concat_tables([partial_keys for partial_keys, _ in partial_sums]),
        concat_columns([partial_totals for _, partial_totals in partial_sums]),
    )
    limits.check_segment_count(len(keys) / len(settings.models), len(settings.models), settings.segment_columns)
    scan.validate_totals(totals | {"rows": totals["rows"] + totals["rows_left_out"]})

    groups = describe_groups(keys, settings, make_group_schema(get_segment_fields(scan, settings)))
    totals["rows_missing"] = totals["rows_missing_group"] + sum(totals[name] for name in MISSING_COUNT_COLUMNS)
    means = {
        f"auc_{name}": np.minimum(compute_ratio(totals[f"numerator_{name}"], totals[f"denominator_{name}"]), 1)
        for name in AVERAGES
    }
    columns = {
        "group": np.arange(len(keys)),
        "auc": means[f"auc_{average}"],
        **{name: np.rint(totals[name]).astype(np.int64) for name in _COUNT_COLUMNS},
        **means,
        "note": format_notes({"no group has both classes": totals["rows"] == 0}),
    }
    table = attach_group_columns(groups, columns).take(compute_display_order(groups, settings))
    return to_pandas(to_public_table(table, settings))


def compute_auc_per_group(scan: PreparedScan, user_settings: Settings) -> tuple[Iterable[pa.Table], pa.Schema]:
    """Return tables that together have one row per model, segment and group, and their schema.

    `scan` comes from `prepare_group_scan`, and `user_settings` are the settings that were passed to it.
    """
    settings = scan.settings
    key_column_names = get_public_key_names(settings, ["model", "breakdown", "auc", "rows", "positives", "negatives"])
    models = pa.array(settings.models)
    breakdowns = pa.array(["", *(", ".join(columns) for columns in user_settings.breakdowns)])

    def build_table(keys: pa.Table, sums: Columns) -> pa.Table:
        columns = {"model": models.take(keys["model"])}
        if len(settings.by) > 1:
            columns["breakdown"] = breakdowns.take(keys["breakdown"])
        columns |= {name: keys[key] for key, name in key_column_names.items()}
        columns |= {
            "rows": np.rint(sums["rows"]).astype(np.int64),
            "positives": sums["positives"],
            "negatives": sums["negatives"],
            "auc": pa.array(_compute_auc(sums), from_pandas=True),
        }
        return pa.table(columns).filter(_has_group_value(keys) & (sums["rows"] > 0))

    tables = map_groups(scan, compute_auc_sums, lambda keys, sums: [build_table(keys, sums)])
    empty_sums = dict.fromkeys(("rows", "positives", "negatives", "u"), np.zeros(0))
    return tables, build_table(scan.normalizer.key_schema.empty_table(), empty_sums).schema
