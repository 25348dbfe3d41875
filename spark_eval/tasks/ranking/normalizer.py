"""Preparing the rows of ranked lists: relevant rows are the positives, and their gain is the amount."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spark_eval.core import limits
from spark_eval.core.arrays import Array, Columns
from spark_eval.core.errors import SparkEvalError
from spark_eval.engine.prepare.normalizer import RowNormalizer
from spark_eval.engine.prepare.row_states import RowState
from spark_eval.tasks.ranking.pruning import prune_rows
from spark_eval.tasks.ranking.schema import RankingSchema
from spark_eval.tasks.ranking.settings import RankingSettings


@dataclass(frozen=True)
class RankingNormalizer(RowNormalizer):
    """The normalizer that produces the columns of `RankingSchema`, without the rows that cannot reach the top k."""

    def __call__(self, raw_rows: pa.Table) -> pa.Table:
        settings = RankingSettings.require_instance(self.settings)
        columns = self.normalize_columns(raw_rows)
        state, columns[RankingSchema.AMOUNT] = self._compute_gains(raw_rows, settings.gain)
        columns |= self._mark_unretrieved(columns, state)
        if RankingSchema.WEIGHT in self.fields:
            columns |= self._read_list_weights(raw_rows, columns, state)
        return prune_rows(pa.table(columns | {RankingSchema.STATE: state}), settings)

    def _compute_gains(self, raw_rows: pa.Table, gain: str) -> tuple[Array, Array]:
        """Return each row's state and gain. A negative relevance means not relevant, as 0 does."""
        relevance = self.read_numbers(raw_rows, RankingSchema.LABEL)
        is_linear = gain == "linear"
        max_relevance = limits.MAX_LINEAR_RELEVANCE if is_linear else limits.MAX_EXPONENTIAL_RELEVANCE
        state = (relevance > 0).view(np.int8)
        if not (relevance.min(initial=0) >= 0 and relevance.max(initial=0) <= max_relevance):
            if (is_too_large := relevance > max_relevance).any():
                raise SparkEvalError(
                    f'label="{self.fields[RankingSchema.LABEL].name}": with gain="{gain}", a relevance must be at most '
                    f"{max_relevance:g}, got {relevance[is_too_large][0]:g}. Correct these rows, or rescale the column."
                )
            state[np.isnan(relevance)] = RowState.MISSING_LABEL.value
            relevance = np.maximum(relevance, 0.0)
        return state, relevance if is_linear else np.exp2(relevance) - 1

    def _mark_unretrieved(self, columns: Columns, state: Array) -> Columns:
        """Return the score columns with −inf in the rows that were not retrieved.

        Those are the relevant rows with no score, and the rows whose input score is −inf, in either direction.
        """
        marked_scores = {}
        for name, sign in zip(self.schema.score_names, self.settings.signs, strict=True):
            score = columns.get(name)
            if score is not None and not score.max(initial=0) < np.inf:
                is_unretrieved = (np.isnan(score) & (state == RowState.POSITIVE.value)) | (score == -sign * np.inf)
                marked_scores[name] = np.where(is_unretrieved, -np.inf, score)
        return marked_scores

    def _read_list_weights(self, raw_rows: pa.Table, columns: Columns, state: Array) -> Columns:
        """Return the weight columns, and update `state` in place.

        A relevant row that no model retrieved is absent from the log that holds the weights, so it needs none.
        """
        is_weightless = state == RowState.POSITIVE.value
        weight = self.read_weights(raw_rows, RankingSchema.WEIGHT, state)
        is_weightless &= state == RowState.MISSING_WEIGHT.value
        if is_weightless.any():
            for name in columns.keys() & self.schema.score_names:
                is_weightless &= columns[name] == -np.inf
            state[is_weightless] = RowState.POSITIVE.value
            weight = np.where(is_weightless, 0.0, weight)
        return {RankingSchema.LIST_WEIGHT: weight, RankingSchema.WEIGHTLESS_COUNT: is_weightless.astype(float)}
