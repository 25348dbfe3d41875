"""The columns that prepared ranking rows have in addition to those of every task."""

from dataclasses import dataclass
from typing import ClassVar

from spark_eval.engine.prepare.schema import PreparedSchema


@dataclass(frozen=True)
class RankingSchema(PreparedSchema):
    """The prepared columns of a ranking. `AMOUNT` is the gain, and a score of −inf marks an unretrieved row."""

    ITEM: ClassVar[str] = "item"  # the hash of the item, or 0 if it is missing
    MULTIPLICITY: ClassVar[str] = "multiplicity"  # the input rows that this row represents, after pruning or merging
    LIST_WEIGHT: ClassVar[str] = "list_weight"  # their summed weight; a list's weight is the mean over its rows
    WEIGHTLESS_COUNT: ClassVar[str] = "weightless_rows"  # how many of them need no weight, and are not in that mean

    @property
    def summed_names(self) -> tuple[str, ...]:
        """The columns that are summed when rows are merged, and that the exact path carries with each record."""
        if self.settings.weight:
            return self.MULTIPLICITY, self.LIST_WEIGHT, self.WEIGHTLESS_COUNT
        return (self.MULTIPLICITY,)
