"""Reading the first rows of a source, to complete the types and metadata of its fields before the full scan."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from spark_eval.core import column_lookup
from spark_eval.core.arrays import Array
from spark_eval.core.errors import NoDataError
from spark_eval.core.group_tables import VALUE_ORDER_KEY
from spark_eval.core.settings import Settings
from spark_eval.core.thresholds import get_narrow_type
from spark_eval.engine.prepare import band_segments
from spark_eval.engine.prepare.field_types import infer_field_types, infer_vector_lengths
from spark_eval.engine.prepare.schema import PreparedSchema
from spark_eval.engine.source import Field, Source

NO_DATA_HINT = "Check the path, the date, the filter and the columns."


@dataclass(frozen=True)
class SourceProbe:
    """The first rows of a source, as they were read, and its fields with the types that those rows show."""

    source: Source
    fields: dict[str, Field]  # by alias
    head: list[pa.Table]
    is_complete: bool  # `head` contains every row of the source


def read_probe(source: Source, fields: Iterable[Field], row_count: int) -> SourceProbe:
    """Read about `row_count` rows of `fields`, and infer the types of the text fields from them."""
    fields = infer_vector_lengths(source, fields)
    head, is_complete = read_first_rows(source, fields, row_count)
    typed_fields = {field.alias: field for field in infer_field_types(source, fields, head)}
    return SourceProbe(source, typed_fields, head, is_complete)


def read_first_rows(source: Source, fields: Collection[Field], row_count: int) -> tuple[list[pa.Table], bool]:
    """Return up to `row_count + 1` rows, and whether the source has at most `row_count`. Raise if it has none."""
    head = source.read_head(list(fields), row_count + 1)
    if not any(map(len, head)):
        raise NoDataError(f"The input has no rows. {NO_DATA_HINT}")
    return head, sum(map(len, head)) <= row_count


def read_representative_rows(source: Source, fields: Sequence[Field], max_rows: int | None = None) -> list[pa.Table]:
    """Return all rows if there are at most `max_rows`, so that every route agrees on them, and otherwise a sample."""
    max_rows = max_rows or source.tuning.sample_rows
    is_known_large = max_rows * 2 < source.expected_rows < np.inf
    head = [] if is_known_large else source.read_head(fields, max_rows + 1)
    return head if head and sum(map(len, head)) <= max_rows else source.sample_rows(fields, max_rows).tables


def record_score_types(settings: Settings, fields: Mapping[str, Field]) -> Settings:
    """Return `settings` with the type of each model whose score, or its first component, is float16 or float32."""
    score_types = []
    for model_index, model in enumerate(settings.models):
        first_component = fields.get(PreparedSchema.get_score_component_name(model_index, 0))
        field = fields.get(PreparedSchema.get_score_name(model_index)) or first_component
        if field is not None and (type_name := get_narrow_type(field.type)):
            score_types.append((model, type_name))
    return replace(settings, score_types=tuple(score_types))


def resolve_key_metadata(probe: SourceProbe, settings: Settings) -> tuple[dict[str, Array], dict[str, bytes]]:
    """Return, by key name, the edges of the `bands(...)` segments and the value order of the ordered categoricals."""
    schema = probe.source.schema
    edges, orders = {}, {}
    for key, name in zip(PreparedSchema(settings).key_names, settings.segment_columns, strict=True):
        if (bands_call := column_lookup.parse_bands_call(schema, name)) is not None:
            edges[key] = _resolve_band_edges(probe.source, probe.fields[key], bands_call[1])
            continue
        metadata = column_lookup.require_column(schema, name, "segment")[1].metadata or {}
        if order := metadata.get(VALUE_ORDER_KEY):
            orders[key] = order
    return edges, orders


def _resolve_band_edges(source: Source, field: Field, argument_text: str) -> Array:
    argument = band_segments.parse_bands_argument(argument_text)
    if not isinstance(argument, int):
        return argument
    return band_segments.compute_band_edges(read_representative_rows(source, [field]), field, argument)
