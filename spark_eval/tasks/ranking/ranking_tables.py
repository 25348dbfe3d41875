"""Computing the tables of a ranking: means over the lists, with confidence intervals and paired tests."""

import itertools

import numpy as np
import pandas as pd

from spark_eval.analysis.additive import sum_terms
from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.table_arguments import resolve_level
from spark_eval.core.arrays import Columns, compute_ratio, concat_columns, take_rows
from spark_eval.core.errors import SparkEvalError
from spark_eval.metrics import inference
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS, format_notes
from spark_eval.tasks.ranking.list_evaluation import NO_BASELINE
from spark_eval.tasks.ranking.ranking_metrics import METRICS
from spark_eval.tasks.ranking.settings import RankingSettings

COUNT_COLUMNS = ("k", "groups", "groups_left_out", "rows", "rows_left_out", "rows_unretrieved", "rows_missing")
_INTERVAL_COLUMNS = tuple(f"{name}_{suffix}" for name in METRICS for suffix in ("se", "ci_low", "ci_high"))
COLUMNS = (*COUNT_COLUMNS[:3], *METRICS, *_INTERVAL_COLUMNS, *COUNT_COLUMNS[3:], *EXCLUDED_COUNT_COLUMNS, "note")


def _estimate_mean(terms: Columns, level: float) -> Columns:
    """Return the weighted `mean` over the lists, with Student's interval and test on Kish's effective sample size.

    `se` is NaN where there is no test, while `raw_se` is also defined if all lists have the same value.
    """
    mean = compute_ratio(terms["total"], terms["weight"])
    effective_count = compute_ratio(terms["weight"] ** 2, terms["squares"])
    squared_deviations = np.maximum(terms["total_squares"] - 2 * mean * terms["cross"] + mean**2 * terms["squares"], 0)
    biased_variance = compute_ratio(squared_deviations, terms["weight"] ** 2)
    se = np.sqrt(inference.compute_bessel_correction(effective_count) * biased_variance)
    no_error = 0 * se
    t_test = inference.run_difference_test(mean, no_error, se, no_error, level, effective_count - 1)
    return t_test | {"mean": mean, "raw_se": se}


def compute_metrics(evaluation: Evaluation) -> Columns:
    """Return `group` and `COLUMNS`, with a row per group and k."""
    settings, group_count = RankingSettings.require_instance(evaluation.settings), evaluation.groups.num_rows
    count_names = ("groups_left_out", "rows_left_out", "rows_unretrieved")
    counts = {name: sum_terms(evaluation, figure=name)["rows"] for name in count_names}
    tables = []
    for k in settings.k:
        table = {"group": np.arange(group_count), "k": np.full(group_count, k)}
        for name in METRICS:
            terms = sum_terms(evaluation, figure=name, at=k, of=NO_BASELINE)
            estimate = _estimate_mean(terms, settings.level)
            table |= {name: estimate["mean"], f"{name}_se": estimate["raw_se"], "groups": terms["rows"]}
            is_constant = estimate["raw_se"] < inference.AUC_TOLERANCE
            for suffix in ("ci_low", "ci_high"):
                table[f"{name}_{suffix}"] = np.clip(np.where(is_constant, estimate["mean"], estimate[suffix]), 0, 1)
        reasons = {
            "no group has a relevant row": table["groups"] == 0,
            "no interval: one group only": table["groups"] == 1,
        }
        tables.append(table | evaluation.metrics | counts | {"note": format_notes(reasons)})
    columns = concat_columns(tables)
    columns |= {name: np.rint(columns[name]).astype(np.int64) for name in COUNT_COLUMNS}
    return take_rows({name: columns[name] for name in ("group", *COLUMNS)}, np.argsort(columns["group"], kind="stable"))


def compare(evaluation: Evaluation, model: str, baseline: str, *, level: float | None = None) -> pd.DataFrame:
    """Run the paired t-test of `model` minus `baseline`, over the groups that both rank.

    It reads no rows, so it also works on a stored or pooled result. The table is also kept in `analyses`.

    Args:
        model: the score column to test.
        baseline: the score column to subtract.
        level: the confidence level of the interval; by default, the result's.

    Returns:
        A row per segment, `k` and `metric`, with `baseline`, `groups` (the number of paired groups), `difference`,
        `se`, `ci_low`, `ci_high`, `p_value` and `note`.

    Example:
        >>> ranked.compare("new", "s").query("metric == 'mrr'")["difference"].tolist()
        [0.25]
    """
    settings = RankingSettings.require_instance(evaluation.settings)
    if settings.get_model_index(model) == settings.get_model_index(baseline):
        raise SparkEvalError(f'model and baseline are both "{model}". Compare two different score columns.')
    level = resolve_level(evaluation, level)
    # A pair's differences are stored once, in the groups of the model whose name sorts first.
    stored_model, stored_baseline = sorted((model, baseline))
    sign = 1 if model == stored_model else -1
    segments = evaluation.groups["segment"].to_numpy()
    model_groups = np.flatnonzero(evaluation.group_models == model)
    stored_groups = np.flatnonzero(evaluation.group_models == stored_model)
    _, model_indices, stored_indices = np.intersect1d(
        segments[model_groups], segments[stored_groups], return_indices=True
    )
    row_count, tables = len(model_indices), []
    for k, name in itertools.product(settings.k, METRICS):
        terms = take_rows(sum_terms(evaluation, figure=name, at=k, of=stored_baseline), stored_groups[stored_indices])
        estimate = _estimate_mean(terms | {term: sign * terms[term] for term in ("total", "cross")}, level)
        reasons = {"too few groups, or none that differ by another amount": np.isnan(estimate["se"])}
        tables.append(
            {
                "group": model_groups[model_indices],
                "baseline": np.full(row_count, baseline, object),
                "k": np.full(row_count, k, int),
                "metric": np.full(row_count, name, object),
                "groups": np.rint(terms["rows"]).astype(np.int64),
                "difference": estimate["auc_difference"],
                **{column: estimate[column] for column in ("se", "ci_low", "ci_high", "p_value")},
                "note": format_notes(reasons),
            }
        )
    table = concat_columns(tables)
    return evaluation.to_frame(take_rows(table, np.argsort(table["group"], kind="stable")))
