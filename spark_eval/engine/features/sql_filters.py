"""Formatting of a range of feature bins as a Spark SQL predicate that selects exactly the rows of those bins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_eval.core import column_lookup, column_types
from spark_eval.core.expressions import ARROW
from spark_eval.core.key_normalization import format_key
from spark_eval.core.sql_text import format_column, format_literal
from spark_eval.core.thresholds import get_narrow_type
from spark_eval.engine.features.feature_bins import CategoricalFeature, Feature, OrderedFeature, format_time
from spark_eval.engine.features.feature_samples import NUMBER, TIME, FeatureSample
from spark_eval.engine.prepare import casts
from spark_eval.engine.prepare.scan import PreparedScan

# Regular-expression rewrites after which a cast reads formatted numbers: percentages, and amounts with a decimal point
# or a decimal comma.
_SIGN_REWRITE = ("[(]", "-")
_NUMBER_REWRITES: tuple[tuple[tuple[str, str], ...], ...] = (
    (),
    ((f"[{column_lookup.WHITESPACE}]", ""), ("%", "e-2")),
    (_SIGN_REWRITE, ("[^-0-9.]", "")),
    (_SIGN_REWRITE, ("[^-0-9,]", ""), (",", ".")),
)


@dataclass(frozen=True)
class FilterWriter:
    """The formatter of one feature's predicates. `has_missing` is whether any usable row is in the missing bin."""

    feature: Feature
    sample: FeatureSample
    scan: PreparedScan
    has_missing: bool

    def format_filter(self, first_bin: int, last_bin: int) -> str:
        """Return the predicate for the bins `first_bin` to `last_bin`, inclusive. A category is a single bin."""
        if isinstance(self.feature, CategoricalFeature):
            return self._format_category(self.feature, first_bin)
        return self._format_range(self.feature, first_bin, last_bin)

    def _get_column(self) -> str:
        field = self.feature.field
        is_expression = column_lookup.EXPRESSION_KEY.encode() in (self.sample.schema_field.metadata or {})
        return f"({field.name})" if is_expression else format_column(field.path)

    def _get_sql_type(self) -> pa.DataType:
        """Return the column's type in a filter, where a text file's numbers and booleans are already converted."""
        categories = column_types.get_categories(self.sample.schema_field)
        if categories is not None and casts.is_number(value_type := column_types.get_value_type(categories)):
            return value_type
        return casts.normalize_type(self.feature.field.get_storage_type())

    def _format_range(self, feature: OrderedFeature, first_bin: int, last_bin: int) -> str:
        operand, sql_type = self._format_ordered_operand(feature), self._get_sql_type()
        can_be_nan = pa.types.is_floating(sql_type) or (feature.value_type == NUMBER and not casts.is_number(sql_type))
        may_be_nan = self.has_missing and can_be_nan
        if first_bin == feature.bin_count - 1:
            return f"({operand} IS NULL OR isnan({operand}))" if may_be_nan else f"{operand} IS NULL"
        padded_edges = [-np.inf, *feature.edges.tolist(), np.inf]
        lower_edge, upper_edge = padded_edges[first_bin], padded_edges[last_bin + 1]
        if pa.types.is_integer(feature.field.type) and np.ceil(upper_edge) - np.ceil(lower_edge) == 1:
            return f"{operand} = {int(np.ceil(lower_edge))}"
        conditions = [f"{operand} >= {_format_edge(feature, first_bin - 1)}"] if first_bin else []
        if last_bin < len(feature.edges):
            conditions.append(f"{operand} < {_format_edge(feature, last_bin)}")
        conditions = conditions or [f"{operand} IS NOT NULL"]
        if may_be_nan and last_bin == len(feature.edges):  # Spark orders NaN above every number
            conditions.append(f"NOT isnan({operand})")
        return " AND ".join(conditions)

    def _format_ordered_operand(self, feature: OrderedFeature) -> str:
        """Return the column, with a cast if a filter sees it as text. The cast turns missing tokens into NULL."""
        column, sql_type, field = self._get_column(), self._get_sql_type(), feature.field
        if pa.types.is_binary(sql_type):
            column = f"string({column})"
        elif not pa.types.is_string(sql_type):
            return column
        if feature.value_type == NUMBER:
            for pattern, replacement in self._choose_number_rewrites():
                column = f"regexp_replace({column}, {format_literal(pattern)}, {format_literal(replacement)})"
            return f"try_cast({column} AS DOUBLE)"
        if pa.types.is_timestamp(field.type):
            return f"try_cast({column} AS {'TIMESTAMP' if field.type.tz else 'TIMESTAMP_NTZ'})"
        # ISO dates sort lexicographically, so the cast is needed only for missing-value tokens.
        has_tokens = self.has_missing or column_types.MISSING in (field.categories or ())
        return f"try_cast({column} AS DATE)" if has_tokens else column

    def _choose_number_rewrites(self) -> tuple[tuple[str, str], ...]:
        """Return the first of `_NUMBER_REWRITES` under which a cast parses the most sample values correctly."""
        chunks = [casts.cast_column(chunk, pa.string()) for chunk in self.sample.chunks]
        texts = pa.chunked_array(chunks, pa.string()).unique()
        expected = casts.to_numbers(texts, self.feature.field)

        def count_matches(rewrites: tuple[tuple[str, str], ...]) -> int:
            rewritten = texts
            for pattern, replacement in rewrites:
                rewritten = ARROW.replace_regex(rewritten, pattern, replacement)
            numbers = ARROW.try_cast(ARROW.trim(rewritten, " \t\r\n"), pa.float64())
            return int(np.sum(numbers.to_numpy(zero_copy_only=False) == expected))

        return max(_NUMBER_REWRITES, key=count_matches)

    def _format_category(self, feature: CategoricalFeature, bin_index: int) -> str:
        """Return the predicate of one bin. That of the "other" bin excludes the values of all remaining bins."""
        column, sql_type = self._get_column(), self._get_sql_type()
        other_bin, missing_bin = feature.bin_count - 2, feature.bin_count - 1
        selected_bins = [*range(other_bin), missing_bin] if bin_index == other_bin else [bin_index]
        if pa.types.is_binary(sql_type) or pa.types.is_string(sql_type):
            column = f"string({column})" if pa.types.is_binary(sql_type) else column
            literals = list(map(format_literal, self._find_raw_texts(feature, selected_bins)))
        else:
            suffix = "F" if pa.types.is_float32(sql_type) else ""
            literals = [
                format_literal(feature.categories[index]) + suffix for index in selected_bins if index < other_bin
            ]
            if pa.types.is_floating(sql_type) and self.has_missing and missing_bin in selected_bins:
                literals.append(format_literal(np.nan))
        if bin_index == other_bin:
            return f"{column} NOT IN ({', '.join(literals)})" if literals else f"{column} IS NOT NULL"
        membership_test = f"{column} = {literals[0]}" if len(literals) == 1 else f"{column} IN ({', '.join(literals)})"
        if bin_index == missing_bin:
            return f"({column} IS NULL OR {membership_test})" if literals else f"{column} IS NULL"
        return membership_test

    def _find_raw_texts(self, feature: CategoricalFeature, bin_indices: list[int]) -> list[str]:
        """Return the raw strings in the bins `bin_indices`.

        This scans the source if several raw strings can map to one bin, as Unicode forms and missing-value tokens do.
        """
        keys = [format_key(feature.categories[index]) for index in bin_indices if index < len(feature.categories)]
        needs_tokens = self.has_missing and len(keys) < len(bin_indices)
        if pa.types.is_string(feature.field.type) and all(key.isascii() for key in keys) and not needs_tokens:
            return keys
        field = feature.field

        def collect_raw_texts(tables: Iterable[pa.Table]) -> Iterator[set[str]]:
            raw_texts: set[str] = set()
            for rows in tables:
                texts = casts.cast_column(casts.get_column(rows, field), pa.string()).unique().drop_null()
                is_selected = np.isin(feature.assign_bins(pa.table({field.alias: texts})), bin_indices)
                raw_texts.update(texts.filter(is_selected).to_pylist())
            yield raw_texts

        return sorted(set().union(*self.scan.select_fields([field.alias]).map_partitions(collect_raw_texts)))


def _format_edge(feature: OrderedFeature, edge_index: int) -> str:
    """Return an edge as a SQL literal that compares with the column's type as `feature.thresholds` does."""
    edge, threshold = float(feature.edges[edge_index]), float(feature.thresholds[edge_index])
    if feature.value_type == TIME:
        text, has_zone = format_time(edge), getattr(feature.field.type, "tz", None)
        # Without an offset, Spark would read the literal in the session's time zone.
        time_of_day = "" if " " in text else " 00:00:00"
        return format_literal(f"{text}{time_of_day}Z" if has_zone else text)
    narrow_type = get_narrow_type(feature.field.type)
    if narrow_type == "float32" and (threshold != edge or 2**24 <= abs(edge) <= float(np.finfo(np.float32).max)):
        return f"{format_literal(edge)}F"
    return format_literal(threshold)
