"""The size thresholds that select the engine's strategies and bound its memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from spark_eval.core import limits


@dataclass(frozen=True)
class Tuning:
    """Performance parameters. The error bounds hold under any values.

    A source gets its tuning when it is opened, and the engine passes that on to each stage. A record is one row under
    one model and breakdown. A cell is one class of one bin of one group.
    """

    # Reading and sampling
    probe_rows: int = 16_384  # the first rows, from which types, labels and grids are inferred
    batch_rows: int = 131_072  # few enough that a batch's temporary arrays stay in the CPU cache
    sample_rows: int = 262_144
    sample_rate: float = 1 / 256  # for a Spark DataFrame, whose row count is unknown

    # The scores that a process must scan before it uses compiled loops, which then save more than compiling costs
    min_compiled_scores: float = 150_000_000

    # Aggregation on the driver
    always_exact_rows: int = limits.ALWAYS_EXACT_ROWS  # inputs up to this size ignore `tolerance`
    max_driver_records: int = 6_000_000
    max_collected_bins: int = 3_000_000
    max_fine_groups: int = 40  # more groups than this keep their bins at the storage resolution only

    # The binned path
    max_binned_segments: int = 20  # more segments are binned only if each has `min_rows_per_binned_segment`
    min_rows_per_binned_segment: int = 200_000
    max_binned_groups: int = 160
    max_bins_per_group: int = 400_000
    min_binned_total_rows: int = 16_000_000  # from this size, binning the total of sorted segments beats sorting it
    max_buffer_cells: int = 6_000_000  # in the dense buffers of one task
    max_pending_cells: int = 500_000  # sparse cells that a task accumulates before it merges them
    max_collected_cells: int = 12_000_000  # that all tasks together may send to the driver unmerged

    # The exact path
    partition_records: int = 2_000_000  # the target size of a shuffle partition
    large_group_records: int = 50_000  # a group of this size is processed alone, in cache-sized blocks
    shuffle_memory_fraction: float = 0.25  # of the machine's memory; a local shuffle spills the rest to a file

    # Spark. numpy beats the JVM's histogram from this many models or groups, on an input of this size.
    min_numpy_models: int = 3
    min_numpy_groups: int = 12
    min_numpy_bytes: int = 100 << 20

    @property
    def chunk_rows(self) -> int:
        """The rows that are processed at once where the overhead per call matters more than the CPU cache."""
        return 4 * self.batch_rows

    @property
    def read_rows(self) -> int:
        """The rows that are read and binned at once. pyarrow decodes its default row group fastest in one batch."""
        return 8 * self.batch_rows

    def compute_read_rows(self, column_count: int) -> int:
        """Return `read_rows`, reduced in proportion for more than 8 columns, but at least `batch_rows`."""
        return max(8 * self.read_rows // max(column_count, 8), self.batch_rows)


# Process-wide rather than a context variable, since stream callbacks open sources on threads that Spark starts.
_TUNING_STACK = [Tuning()]


def get_tuning() -> Tuning:
    """Return the tuning that a newly opened source gets. Code that has a source uses `source.tuning` instead."""
    return _TUNING_STACK[-1]


@contextmanager
def use_tuning(tuning: Tuning) -> Iterator[None]:
    """Give `tuning` to the sources that any thread opens inside the `with` block."""
    _TUNING_STACK.append(tuning)
    try:
        yield
    finally:
        _TUNING_STACK.pop()
