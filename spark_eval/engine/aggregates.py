"""The result of a scan on either path: additive sums and score bins per group."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from spark_eval.core.arrays import Array, Columns, take_rows
from spark_eval.core.bins import Bins
from spark_eval.core.errors import ChangedError
from spark_eval.core.group_keys import find_rows
from spark_eval.metrics.discrimination import compute_discrimination_sums
from spark_eval.metrics.losses import sum_row_losses

if TYPE_CHECKING:
    from spark_eval.engine.messages import AggregatesMessage

# The sums that two scans of the same rows must agree on. The last only scales the tolerance of the score sums.
FINGERPRINT_SUMS = ("rows", "positives", "negatives", "score_sum", "positive_score_sum", "score_size")
FINGERPRINT_TOLERANCE = 1e-11


@dataclass(frozen=True)
class GroupAggregates:
    """The `keys` and `sums` of every group, and the `bins` of the groups at `in_memory_group_indices`."""

    keys: pa.Table
    sums: Columns
    bins: Bins | None
    in_memory_group_indices: Array

    def take_groups(self, group_indices: Array) -> GroupAggregates:
        bins_positions = np.full(self.keys.num_rows, -1)
        bins_positions[self.in_memory_group_indices] = np.arange(len(self.in_memory_group_indices))
        in_memory_indices = np.flatnonzero(bins_positions[group_indices] >= 0)
        bins = None
        if self.bins is not None and len(in_memory_indices):
            bins = self.bins.take_groups(bins_positions[group_indices[in_memory_indices]])
        sums = {name: values[group_indices] for name, values in self.sums.items()}
        return GroupAggregates(self.keys.take(group_indices), sums, bins, in_memory_indices)

    def align_with(self, previous: GroupAggregates) -> GroupAggregates:
        """Return the groups of the `previous` scan, in its order. Raise `ChangedError` if their rows have changed."""
        aligned = self.take_groups(require_known_groups(find_rows(previous.keys, self.keys)))
        check_fingerprint(previous.sums, aligned.sums)
        return aligned

    def get_totals(self) -> Columns:
        """Return the sums of each model's total, in model order."""
        total_indices = np.flatnonzero(self.keys["breakdown"].to_numpy() == 0)
        model_order = np.argsort(self.keys["model"].to_numpy()[total_indices])
        return take_rows(self.sums, total_indices[model_order])

    def to_message(self, slice_ids: Array) -> AggregatesMessage:
        return {
            "message_type": "aggregates",
            "keys": self.keys,
            "sums": self.sums,
            "bins": None if self.bins is None else self.bins.to_dict(),
            "in_memory_group_indices": self.in_memory_group_indices,
            "slice_ids": slice_ids,
        }

    @classmethod
    def from_message(cls, message: AggregatesMessage) -> GroupAggregates:
        bins = None if message["bins"] is None else Bins.from_columns(**message["bins"])
        return cls(message["keys"], message["sums"], bins, message["in_memory_group_indices"])

    @classmethod
    def concat_groups(cls, parts: Sequence[GroupAggregates]) -> GroupAggregates:
        if len(parts) == 1:
            return parts[0]
        # A part with no usable row has only its row counts, and gets defaults for the other sums.
        names = max((part.sums for part in parts), key=len)
        sums_by_part = [
            _make_default_columns(names, part.keys.num_rows) | part.sums if len(part.sums) < len(names) else part.sums
            for part in parts
        ]
        offsets = np.cumsum([0, *(part.keys.num_rows for part in parts)])
        indices_by_part = [part.in_memory_group_indices + offset for part, offset in zip(parts, offsets, strict=False)]
        bins_by_part = [part.bins for part in parts if part.bins is not None]
        return cls(
            pa.concat_tables([part.keys for part in parts]),
            {name: np.concatenate([part_sums[name] for part_sums in sums_by_part]) for name in names},
            Bins.concat_groups(bins_by_part) if bins_by_part else None,
            np.concatenate(indices_by_part),
        )


def _make_default_values(name: str, template: Array, group_count: int) -> Array:
    """Return the sum `name` of `group_count` empty groups, with the trailing shape of `template`."""
    is_object = template.dtype == object
    defaults = np.empty((group_count, *template.shape[1:]), object if is_object else float)
    defaults.fill(() if is_object else {"ks_gap": -1.0, "ks_threshold": np.nan}.get(name, 0.0))
    return defaults


def _make_default_columns(names: Iterable[str], group_count: int) -> Columns:
    return {name: _make_default_values(name, np.zeros(0), group_count) for name in names}


def pad_empty_groups(sums: Columns, nonempty_groups: Array, group_count: int) -> Columns:
    """Expand the `sums` of `nonempty_groups` to all `group_count` groups, with defaults for the others."""
    if len(nonempty_groups) == group_count and np.array_equal(nonempty_groups, np.arange(group_count)):
        return sums
    padded = {name: _make_default_values(name, values, group_count) for name, values in sums.items()}
    for name, values in sums.items():
        padded[name][nonempty_groups] = values
    return padded


def make_empty_sums(group_count: int) -> Columns:
    """Return the sums of `group_count` groups that have no usable row."""
    ones, starts = np.ones(1), np.arange(2)
    example_bins = Bins.from_columns(starts, ones, hi=ones, lo=ones, pos=ones, neg=ones, score_sum=ones)
    names = compute_discrimination_sums(example_bins) | sum_row_losses(ones, ones > 0, None, starts)
    return _make_default_columns(names, group_count)


def check_fingerprint(expected: Columns, actual: Columns) -> None:
    """Raise `ChangedError` unless the `FINGERPRINT_SUMS` that `actual` has equal `expected`, up to rounding."""
    for name in FINGERPRINT_SUMS[:-1]:
        if name not in actual:
            continue
        if len(expected[name]) != len(actual[name]):
            raise ChangedError
        scale = expected["score_size" if name.endswith("score_sum") else name]
        with np.errstate(invalid="ignore"):
            is_different = np.abs(expected[name] - actual[name]) > FINGERPRINT_TOLERANCE * scale
        if np.any(is_different & np.isfinite(actual[name])):  # an overflowed sum cannot be compared
            raise ChangedError


def require_known_groups(group_indices: Array) -> Array:
    """Return `group_indices`, a result of `find_rows`. Raise `ChangedError` if a group was not found."""
    if np.any(group_indices < 0):
        raise ChangedError
    return group_indices
