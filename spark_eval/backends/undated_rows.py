"""The count of the rows that belong to no period, because their date is missing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from spark_eval.backends import routes
from spark_eval.backends.inputs import ColumnProjection, DateColumnStatistics, Input
from spark_eval.core import column_lookup
from spark_eval.core.errors import NoDataError
from spark_eval.engine.prepare.scan import run_with_fallback
from spark_eval.engine.source import Field, Source


def count_undated_rows(input_spec: Input, projection: ColumnProjection, engine: str) -> int:
    """Return the number of undated rows that pass `where`. Call it after the period's rows have been read.

    That read has usually counted them. If it skipped their partition, or ran in Spark's tasks, they are read now.
    """
    period_filter = input_spec.period_filter
    if period_filter is None:
        return 0
    if period_filter.statistics.undated_row_count is None:
        undated_filter = replace(period_filter, selects_undated=True, statistics=DateColumnStatistics())
        try:
            source = routes.open_source(replace(input_spec, period_filter=undated_filter), projection, engine)
            row_count = run_with_fallback(source, partial(_count_rows, column_name=period_filter.column))
        except NoDataError:
            row_count = 0
        period_filter.statistics.undated_row_count = row_count
    return period_filter.statistics.undated_row_count


def _count_rows(source: Source, column_name: str) -> int:
    def count_batches(batches: Iterable[pa.Table]) -> Iterator[int]:
        yield sum(map(len, batches))

    path, field = column_lookup.require_column(source.schema, column_name, "date")
    return sum(source.map_partitions([Field("date", column_name, "date", path, field.type)], count_batches))
