"""The verdict: the sentences that open the report. Each is derived from a table, and claims no more than it shows."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from spark_eval.analysis.attribution import format_top_causes, select_leading_breakdown
from spark_eval.analysis.result_state import ResultState, count_verdicts
from spark_eval.core.group_tables import TOTAL_SEGMENT
from spark_eval.report.builtin_tables import get_builtin_table
from spark_eval.report.charts.style import MAX_CHART_MODELS, truncate_names
from spark_eval.report.content import PrimaryMetric
from spark_eval.report.formatting import format_cell, format_count, format_interval, format_level, select_totals

MAX_NAMED_ITEMS = 3  # the models, gates or features that one topic names
NOTABLE_PSI = 0.1  # from this PSI on, the verdict names the band that moved most


def build_sentences(result: ResultState, paired_tests: pd.DataFrame | None) -> list[str]:
    """Return the verdict's sentences, with long model names truncated."""
    sentences = list(_describe_gates(result))
    if result.settings.label is not None:
        sentences += _describe_models(result, paired_tests)
        sentences += _describe_change(result)
        sentences += _describe_sample_comparison(result)
        sentences += _describe_weak_segments(result)
    sentences += _describe_score_stability(result)
    sentences += _describe_feature_stability(result)
    sentences += result.task.report.iter_findings(result)

    models = result.settings.models
    truncated_names = dict(zip(models, truncate_names(models), strict=True))
    pattern = "|".join(map(re.escape, sorted(models, key=len, reverse=True)))  # one name may be a prefix of another
    return [re.sub(pattern, lambda match: truncated_names[match[0]], sentence) for sentence in sentences]


def _get_inline_metric(result: ResultState) -> PrimaryMetric:
    """Return the primary metric, with its title in lower case unless it starts with an acronym."""
    metric = result.task.report.get_primary_metric(result)
    return metric if metric.title.split()[0].isupper() else replace(metric, title=metric.title.lower())


def _list_total_rows(table: pd.DataFrame | None) -> list[dict[Any, Any]]:
    return [] if table is None else select_totals(table).to_dict("records")


def _describe_significance(test: Mapping[Any, Any], level: float, test_count: int = 1) -> tuple[bool, str]:
    """Return whether `test` is significant, and a phrase that says so.

    The p-value is increased by its error bound, and Bonferroni-corrected for `test_count` tests.
    """
    if pd.isna(test["p_value"]):
        return False, "not tested, for lack of rows"
    max_p_value = test["p_value"] + np.nan_to_num(test.get("p_value_error_bound", 0))
    is_significant = max_p_value * test_count < 1 - level
    p_value = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.2g}"
    correction = f", allowing for {test_count} comparisons" if test_count > 1 else ""
    return is_significant, f"{'significant' if is_significant else 'not significant'} ({p_value}{correction})"


def _format_change(before: float, after: float) -> str:
    if round(before, 4) == round(after, 4):
        return f"stayed at {after:.4f}"
    return f"{'rose' if after > before else 'fell'} from {before:.4f} to {after:.4f}"


def _describe_gates(result: ResultState) -> Iterator[str]:
    gates = get_builtin_table(result, "gates")
    if gates is None or not len(gates):
        return
    counts = ", ".join(f"{count:,} {name}" for name, count in count_verdicts(gates).items() if count)
    yield f"Of {format_count(len(gates), 'gate verdict')}, {counts}."
    for status, prefix in (("fail", "Failed"), ("warn", "Warned")):
        verdicts_by_gate = list(gates[gates["status"] == status].groupby("gate", sort=False))
        texts = [f"{gate} ({_describe_location(verdicts)})" for gate, verdicts in verdicts_by_gate[:MAX_NAMED_ITEMS]]
        if len(verdicts_by_gate) > MAX_NAMED_ITEMS:
            texts.append(f"and {format_count(len(verdicts_by_gate) - MAX_NAMED_ITEMS, 'more gate')}")
        if texts:
            yield f"{prefix}: {'; '.join(texts)}."


def _describe_location(verdicts: pd.DataFrame) -> str:
    if len(verdicts) > 1:
        return format_count(len(verdicts), "verdict")
    keys = verdicts.iloc[0].reindex(["model", "segment", "row"]).dropna()
    return ", ".join(key for key in keys if key != TOTAL_SEGMENT) or "all rows"


def _describe_models(result: ResultState, paired_tests: pd.DataFrame | None) -> Iterator[str]:
    metric, level = _get_inline_metric(result), result.settings.level
    totals = select_totals(result.task.report.select_primary_rows(result.metrics)).set_index("model")
    values = totals[metric.name].dropna()
    if not len(values):
        yield f"The {metric.title} is undefined: {totals['note'].iloc[0]}."
        return
    if len(totals) == 1:
        interval = format_interval(*totals.iloc[0].reindex([f"{metric.name}_ci_low", f"{metric.name}_ci_high"]))
        interval_clause = f", with a {format_level(level)} interval of {interval}" if interval else ""
        yield f'The {metric.title} of "{values.index[0]}" is {values.iloc[0]:.4f}{interval_clause}.'
        return

    tests = _list_primary_tests(result, paired_tests, metric.name)
    if len(totals) > 2 or not tests:
        caveat = "" if tests else " No paired test was made, so a lead may be due to chance."
        yield _describe_extremes(metric, values) + caveat
    for test in tests[:MAX_CHART_MODELS]:
        model, baseline, difference = test["model"], test["baseline"], test["difference"]
        if pd.isna(difference):
            continue
        is_significant, significance = _describe_significance(test, level, len(tests))
        if is_significant:
            finding = f'"{model}" is {"better" if difference * metric.sign > 0 else "worse"} than "{baseline}"'
        else:
            finding = f'There is no clear difference between "{model}" and "{baseline}"'
        model_value, baseline_value = (format_cell(metric.name, values.get(name, np.nan)) for name in (model, baseline))
        yield (
            f"{finding}: its {metric.title} is {model_value}, against {baseline_value}. "
            f"The paired difference is {difference:+.4f}, which is {significance}."
        )


def _list_primary_tests(result: ResultState, tests: pd.DataFrame | None, metric_name: str) -> list[dict[Any, Any]]:
    """Return the totals' paired tests of the primary metric, each with the key `difference`.

    `tests` either has a row per `metric`, or tests one metric and has the column `<metric>_difference`.
    """
    if tests is None:
        return []
    if "metric" in tests:
        return _list_total_rows(result.task.report.select_primary_rows(tests[tests["metric"] == metric_name]))
    difference_column = f"{metric_name}_difference"
    return _list_total_rows(tests.assign(difference=tests[difference_column])) if difference_column in tests else []


def _describe_extremes(metric: PrimaryMetric, values_by_model: pd.Series) -> str:
    extremes = [("highest", values_by_model.max()), ("lowest", values_by_model.min())]
    (best_extreme, best_value), (worst_extreme, worst_value) = extremes[:: metric.sign]
    best_models = values_by_model.index[values_by_model == best_value][:MAX_NAMED_ITEMS]
    names = " and ".join(f'"{model}"' for model in best_models)
    return (
        f"The {best_extreme} {metric.title} is {best_value:.4f}, of {names}; the {worst_extreme} is {worst_value:.4f}."
    )


def _describe_change(result: ResultState) -> Iterator[str]:
    """Describe the change since an earlier run, from the table `explain` or else from `history`."""
    attribution, history = get_builtin_table(result, "explain"), get_builtin_table(result, "history")
    if attribution is not None:
        yield from _describe_attribution(result, attribution)
    elif history is not None and "period" in history and "date" in result.run:
        yield from _describe_latest_period(result, history, result.run["date"])


def _describe_attribution(result: ResultState, attribution: pd.DataFrame) -> Iterator[str]:
    earlier_run = result.run.get("explained_against") or "the earlier run"
    rows = _list_total_rows(select_leading_breakdown(attribution).dropna(subset=["auc_before", "auc_after"]))
    for row in rows[:MAX_NAMED_ITEMS]:
        is_significant, significance = _describe_significance(row, result.settings.level)
        causes = format_top_causes(attribution, row["model"]) if is_significant else None
        causes_clause = f" The largest parts: {causes}." if causes else ""
        change = _format_change(row["auc_before"], row["auc_after"])
        yield f'Since {earlier_run}, the AUC of "{row["model"]}" {change}, which is {significance}.{causes_clause}'


def _describe_latest_period(result: ResultState, history: pd.DataFrame, period: str) -> Iterator[str]:
    report, metric = result.task.report, _get_inline_metric(result)
    history = select_totals(report.select_primary_rows(history))
    for model, rows in list(history.groupby("model", sort=False))[:MAX_NAMED_ITEMS]:
        last_two = rows[rows["period"] <= period].tail(2).dropna(subset=metric.name)
        if len(last_two) < 2 or last_two["period"].iloc[1] != period:
            continue
        test = report.test_change(result, last_two[:1], last_two[1:])
        significance = "not tested" if test is None else _describe_significance(test, result.settings.level)[1]
        previous_period, change = last_two["period"].iloc[0], _format_change(*last_two[metric.name])
        yield f'Since {previous_period}, the {metric.title} of "{model}" {change}, which is {significance}.'


def _describe_sample_comparison(result: ResultState) -> Iterator[str]:
    for row in _list_total_rows(get_builtin_table(result, "compare_samples"))[:MAX_NAMED_ITEMS]:
        if not pd.isna(row["auc_difference"]):
            change = _format_change(row["development_gini"], row["gini"])
            _, significance = _describe_significance(row, result.settings.level)
            yield (
                f'From the development sample to this one, the Gini of "{row["model"]}" {change}, '
                f"which is {significance}."
            )


def _describe_weak_segments(result: ResultState) -> Iterator[str]:
    table = get_builtin_table(result, "weak_segments")
    if table is None:
        return
    if not len(table):
        yield "The search found no segment that does worse than its scores lead one to expect."
        return
    worst = table.loc[table["impact"].idxmax()] if table.index.is_unique else table.iloc[0]
    if worst["kind"] == "ranking":
        evidence = f"an AUC of {worst['auc']:.3f} against {worst['auc_expected']:.3f} expected"
    else:
        evidence = f"{worst['positives']:,.0f} positives where {worst['positives_expected']:,.0f} expected"
    count = format_count(len(table), "weak segment")
    yield f'The search found {count}. The worst is {worst["segment"]}, where "{worst["model"]}" has {evidence}.'


def _describe_score_stability(result: ResultState) -> Iterator[str]:
    rows = [row for row in _list_total_rows(get_builtin_table(result, "psi")) if not pd.isna(row["psi"])]
    if rows:
        psi_values = ", ".join(f'{row["psi"]:.4f} for "{row["model"]}"' for row in rows[:MAX_NAMED_ITEMS])
        yield f"Against the reference, the PSI of the scores is {psi_values}."


def _describe_feature_stability(result: ResultState) -> Iterator[str]:
    features = get_builtin_table(result, "characteristics")
    if features is None or features["psi"].isna().all():
        return
    feature, psi = features.nlargest(1, "psi").iloc[0][["feature", "psi"]]
    rank_clause = f", the highest of {len(features):,}" if len(features) > 1 else ""
    yield f'The characteristic "{feature}" has a PSI of {psi:.4f}{rank_clause}.'
    bands = get_builtin_table(result, "characteristic_bands")
    if bands is not None and psi >= NOTABLE_PSI:
        for band in bands[bands["feature"] == feature].nlargest(1, "psi").itertuples():
            yield f'Its band "{band.band}" went from {band.reference_share:.1%} to {band.share:.1%} of the rows.'
