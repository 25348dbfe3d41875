"""The column names of prepared rows, which are also the aliases of the source fields that they come from."""

from dataclasses import dataclass
from typing import ClassVar

from spark_eval.core.group_keys import get_key_names
from spark_eval.core.settings import Settings


@dataclass(frozen=True)
class PreparedSchema:
    """The columns of the prepared rows of `settings`.

    The names are short and fixed, so they need no quoting in SQL and never collide with a user's column.

    | column          | type    | value                                                                       |
    |-----------------|---------|-----------------------------------------------------------------------------|
    | `STATE`         | int8    | a `RowState`                                                                |
    | `score_names`   | float64 | a model's score: NaN if missing, negated if the model is `lower_is_positive` |
    | `key_names`     | any     | a segment column's normalized value                                         |
    | `WEIGHT`        | float64 | the row's weight, if `settings.is_weighted`                                 |
    | `ROW_COUNT`     | float64 | with `trials`, a row is split by class: the fraction of it in this class    |
    | `AMOUNT`        | float64 | the value of a positive row: `amount`, or a task's own, such as a gain      |
    | `CLUSTER`       | uint64  | the hash of `cluster`, or 0 if that is missing                              |

    `LABEL` and `TRIALS` are aliases of source fields, from which a normalizer derives the state and the weight.
    """

    STATE: ClassVar[str] = "state"
    WEIGHT: ClassVar[str] = "w"
    ROW_COUNT: ClassVar[str] = "rows"
    AMOUNT: ClassVar[str] = "a"
    CLUSTER: ClassVar[str] = "cluster"
    LABEL: ClassVar[str] = "label"
    TRIALS: ClassVar[str] = "trials"
    GROUP_KEY: ClassVar[str] = "k0"  # the user or query of a per-group scan, which is its first segment column

    settings: Settings

    @staticmethod
    def get_score_name(model_index: int) -> str:
        """Return the name of the score column of `settings.models[model_index]`."""
        return f"s{model_index}"

    @staticmethod
    def get_score_component_name(model_index: int, component: int | str) -> str:
        """Return the alias of one of several fields that make up a model's output, such as one class's score."""
        return f"{PreparedSchema.get_score_name(model_index)}_{component}"

    @staticmethod
    def get_column_name(alias: str) -> str:
        """Return the prepared column that the field `alias` contributes to: for a score component, its score."""
        return alias.partition("_")[0]

    @staticmethod
    def is_key_name(name: str) -> bool:
        """Return whether `name` is the name of a segment key."""
        return name.startswith("k") and name[1:].isdecimal()

    @property
    def score_names(self) -> list[str]:
        """The score column of each model."""
        return [self.get_score_name(model_index) for model_index in range(len(self.settings.models))]

    @property
    def key_names(self) -> list[str]:
        """The key column of each of `settings.segment_columns`."""
        return get_key_names(self.settings)

    @property
    def value_names(self) -> tuple[str, ...]:
        """Those of `WEIGHT`, `ROW_COUNT` and `AMOUNT` that the settings imply."""
        is_present = {
            self.WEIGHT: self.settings.is_weighted,
            self.ROW_COUNT: bool(self.settings.trials),
            self.AMOUNT: bool(self.settings.amount),
        }
        return tuple(name for name in is_present if is_present[name])
