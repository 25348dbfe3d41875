"""The result of `evaluate_ranking`."""

import inspect

import pandas as pd

from spark_eval.api.base import BaseResult
from spark_eval.tasks.ranking import ranking_tables


class RankingResult(BaseResult):
    """The metrics of ranked lists. `metrics` has a row per model, segment and k."""

    def compare(self, model: str, baseline: str, *, level: float | None = None) -> pd.DataFrame:
        table = ranking_tables.compare(self.evaluation, model, baseline, level=level)
        return self._record_comparison(table, model, baseline)

    compare.__doc__ = inspect.getdoc(ranking_tables.compare)
