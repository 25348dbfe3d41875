"""The options and settings of a ranking evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from spark_eval.core.errors import SparkEvalError
from spark_eval.core.flag_types import parse_integers
from spark_eval.core.options import SHARED_OPTIONS, Option, make_column_option, select_options, validate_k_values
from spark_eval.core.settings import Settings
from spark_eval.core.validation import validate_choice

GAIN_FUNCTIONS = ("linear", "exponential")

OPTIONS = {
    **select_options("label", "score", "lower_is_positive", "weight"),
    "group": make_column_option("the query or user whose rows are ranked", "--group"),
    "item": make_column_option(
        "the item that a row retrieves; an item that occurs twice in a group counts once, at its best score", "--item"
    ),
    "k": Option(
        "the list lengths to evaluate (10)",
        validate_k_values,
        list[int],
        {"--k": {"metavar": "K,K", "type": parse_integers}},
    ),
    "gain": Option(
        'the NDCG gain of a relevance r: "linear" is r, and "exponential" is 2^r - 1',
        partial(validate_choice, choices=GAIN_FUNCTIONS),
        str,
        {"--gain": {"choices": GAIN_FUNCTIONS}},
    ),
    **select_options("by"),
    "tolerance": replace(SHARED_OPTIONS["tolerance"], flags={}),  # accepted, though every ranking metric is exact
    **select_options("level", "engine"),
}


@dataclass(frozen=True)
class RankingSettings(Settings):
    group: str | None = None
    k: tuple[int, ...] = (10,)
    gain: str = "linear"
    item: str | None = None

    @property
    def is_weighted(self) -> bool:
        """False, since a ranking's weights apply to whole lists."""
        return False

    @property
    def required_columns(self) -> list[str]:
        return [*super().required_columns, *filter(None, (self.group, self.item))]

    def validate_options(self, *, requires_label: bool) -> None:
        super().validate_options(requires_label=requires_label)
        if self.group is None:
            raise SparkEvalError("A ranking needs its query or user as group= (--group).")

    @classmethod
    def merge_pooled(cls, latest_first: Sequence[RankingSettings]) -> RankingSettings:
        """Keep only the values of `k` that every run has."""
        shared_k = tuple(k for k in latest_first[0].k if all(k in settings.k for settings in latest_first))
        return replace(super().merge_pooled(latest_first), k=shared_k)
