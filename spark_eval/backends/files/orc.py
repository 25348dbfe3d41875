"""Reader for ORC. A stripe belongs to the split that contains its midpoint, assuming stripes of equal size."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from spark_eval.backends.files.splits import FileMetadata, FileSplit
from spark_eval.backends.partitioned_table import sample_rows
from spark_eval.core.column_lookup import casefold_name


def read_metadata(split: FileSplit) -> FileMetadata | None:
    from pyarrow import orc

    if not split.file.size:  # Hive writes zero-byte files for empty buckets
        return None
    with split.file_system.open_file(split.file.path) as stream:
        file = orc.ORCFile(stream)
        return FileMetadata(file.schema, file.nrows, max_split_count=file.nstripes)


def can_split(split: FileSplit) -> bool:
    return True


def read_split(split: FileSplit, column_names: Sequence[str], sample_rate: float) -> Iterator[pa.Table]:
    from pyarrow import orc

    if not split.file.size:
        return
    with split.file_system.open_file(split.file.path) as stream:
        file = orc.ORCFile(stream)
        requested_names = set(map(casefold_name, column_names))
        selected_names = [name for name in file.schema.names if casefold_name(name) in requested_names]
        selected_names = selected_names or file.schema.names[:1]  # one column is needed to count the rows
        for stripe_index in range(file.nstripes):
            midpoint = split.file.size * (2 * stripe_index + 1) // (2 * file.nstripes)
            if split.start <= midpoint < split.end:
                rows = pa.Table.from_batches([file.read_stripe(stripe_index, selected_names)])
                yield sample_rows(rows, sample_rate, stripe_index)
