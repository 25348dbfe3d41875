"""The invariant rows read = rows used + rows excluded, with a count per reason, for predictions and for labels.

The expected counts come from a join that compares every prediction with every label.
"""

import warnings
from collections import Counter
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spark_eval
from spark_eval.backends.label_join.join_spec import DUPLICATE_POLICIES
from spark_eval.core.task_registry import get_task_spec, list_task_specs
from spark_eval.job.runner import run_job
from spark_eval.job.spec import make_job
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS
from spark_eval.report.export import collect_tables
from spark_eval.report.page import render_report
from tests.support.environment import ROUTES

TASK_NAMES = [spec.name for spec in list_task_specs()]
MONTHS = ("2026-09", "2026-10")
AS_OF = date(2026, 11, 3)
ENGINES = {"local": "local", "spark-parquet": "spark", "spark-sql": "spark-sql"}


def get_task_options(task):
    """Return the options that `task` requires besides a label and a weight. The model column is always `s`."""
    options = {"predicted": "s"} if "predicted" in get_task_spec(task).options else {"score": "s"}
    return options | ({"group": "query"} if "group" in get_task_spec(task).options else {})


def generate_tables(seed):
    """Return predictions and labels with repeated keys, missing keys, missing dates and missing labels."""
    generator = np.random.default_rng(seed)

    def draw_day(day_count):
        return date(2026, 9, 1) + timedelta(int(generator.integers(day_count)))

    def draw_or_none(value):
        return None if generator.random() < 0.06 else value

    predictions = [{"id": draw_or_none(int(generator.integers(150))), "scored": draw_day(61)} for _ in range(300)]
    for row in predictions:
        row |= {"day": draw_or_none(row["scored"]), "s": int(generator.integers(2)), "w": 1.0}
        row |= {"query": int(generator.integers(9))}
    labels = [
        {
            "id": draw_or_none(int(generator.integers(170))),
            "seen": draw_day(70),
            "y": draw_or_none(int(generator.integers(2))),
        }
        for _ in range(900)
    ]
    return predictions, labels


def join_by_pairs(predictions, labels, rule):
    """Return each mature prediction with its label, and the label row count of `used` and of each exclusion reason."""
    window_days = rule.get("window_days")
    maturity_days = max(rule.get("mature_after_days", 0), window_days or 0)
    mature_rows = [row for row in predictions if (AS_OF - row["scored"]).days >= maturity_days]

    def get_preference(index):
        label, day = labels[index]["y"], labels[index]["seen"].toordinal()
        time = {"earliest": -day, "latest": day}.get(rule["duplicates"], 0)
        return time, -1 if label is None else label, day, index

    joined_rows, in_window, selected_indices = [], set(), set()
    for row in mature_rows:
        last_day = AS_OF if window_days is None else row["scored"] + timedelta(window_days)
        candidates = [
            index
            for index, label in enumerate(labels)
            if row["id"] is not None and label["id"] == row["id"] and row["scored"] <= label["seen"] <= last_day
        ]
        best_index = max(candidates, key=get_preference, default=None)
        in_window.update(candidates)
        selected_indices.add(best_index)
        joined_rows.append((row, None if best_index is None else labels[best_index]["y"]))
    all_keys, mature_keys = ({row["id"] for row in rows} - {None} for rows in (predictions, mature_rows))

    def classify_label(index, label):
        conditions = {
            "unmatched": label["id"] not in all_keys,
            "after_as_of": label["seen"] > AS_OF,
            "immature": label["id"] not in mature_keys,
            "outside_window": index not in in_window,
            "duplicate": index not in selected_indices,
        }
        return next((reason for reason, is_true in conditions.items() if is_true), "used")

    return joined_rows, Counter(classify_label(index, label) for index, label in enumerate(labels))


def add_defects(joined_rows, has_groups):
    """Give some negative rows one defect each, and return the row count of `rows_used` and of each exclusion reason."""
    defects = {"rows_missing_score": {"s": None}, "rows_missing_weight": {"w": None}, "rows_zero_weight": {"w": 0.0}}
    defects |= {"no_group": {"query": None}} if has_groups else {}
    pending_reasons = [reason for index, reason in enumerate(defects) for _ in range(index + 1)]
    counts = Counter()
    for row, label in joined_rows:
        reason = "rows_missing_label" if label is None else "rows_used"
        if label == 0 and pending_reasons:
            reason = pending_reasons.pop()
            row |= defects[reason]
        counts[reason] += 1
    return counts


def to_row_counts(counts):
    excluded = {reason: count for reason, count in counts.items() if reason != "used" and count}
    return {"read": counts.total(), "used": counts["used"], "excluded": excluded}


def assert_accounted(result, prediction_counts, evaluation_counts, label_counts):
    expected = {"predictions": to_row_counts(prediction_counts), "labels": to_row_counts(label_counts)}
    assert result.run["input_counts"] == expected
    assert result.evaluation.rows_read.tolist() == [prediction_counts["used"]]
    total = result.metrics.iloc[0]
    assert [total[name] for name in ("rows", *EXCLUDED_COUNT_COLUMNS)] == [
        evaluation_counts[name] for name in ("rows_used", *EXCLUDED_COUNT_COLUMNS)
    ]

    tables = collect_tables(result)
    reported_rows = Counter(tables["rows_used"].drop(columns="model").iloc[0].to_dict())
    earlier_exclusions = {f"rows_{reason}": count for reason, count in expected["predictions"]["excluded"].items()}
    assert reported_rows == evaluation_counts + Counter(earlier_exclusions, rows_read=prediction_counts.total())
    expected_labels = {f"labels_{reason}": count for reason, count in label_counts.items()}
    assert tables["labels_used"].iloc[0].to_dict() == expected_labels | {"labels_read": label_counts.total()}


def run_months(directory, task, seed, route, months):
    """Run and store a job for each month, and return each result with its expected counts."""
    predictions, labels = generate_tables(seed)
    policies = [policy for policy in DUPLICATE_POLICIES if policy != "error"]
    maturity_rule = [{"window_days": 20}, {"mature_after_days": 9}][seed % 2]
    rule = {"duplicates": policies[seed % len(policies)]} | maturity_rule
    options, expected_counts = get_task_options(task), {}
    for month in months:
        month_rows = [row for row in predictions if row["day"] and f"{row['day']:%Y-%m}" == month]
        joined_rows, label_counts = join_by_pairs(month_rows, labels, rule)
        prediction_counts = Counter(used=len(joined_rows), immature=len(month_rows) - len(joined_rows))
        prediction_counts["undated"] = sum(row["day"] is None for row in predictions)
        expected_counts[month] = prediction_counts, add_defects(joined_rows, "group" in options), label_counts
    for name, rows in (("predictions", predictions), ("labels", labels)):
        pq.write_table(pa.Table.from_pylist(rows), directory / f"{name}.parquet")
    rule |= {"keys": "id", "no_match": "missing", "scored_at": "scored", "labelled_at": "seen", "as_of": str(AS_OF)}
    job = {"input": {"path": str(directory / "predictions.parquet"), "date_column": "day"}, "task": task}
    job |= {"labels": {"path": str(directory / "labels.parquet"), **rule}, "label": "y", "weight": "w", **options}
    job |= {"engine": ENGINES[route], "output": str(directory / "store"), "name": "accounting", "store_report": False}
    return {month: (run_job(make_job(job | {"date": month}), {}), expected_counts[month]) for month in months}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("task", TASK_NAMES)
def test_job_counts_add_up_in_result_store_and_rollup(tmp_path, task, seed):
    runs = run_months(tmp_path, task, seed + TASK_NAMES.index(task), "local", MONTHS)
    for month, (result, expected_counts) in runs.items():
        assert_accounted(result, *expected_counts)
        assert_accounted(spark_eval.load(tmp_path / "store", "accounting", month), *expected_counts)
    pooled_counts = [sum(counts, Counter()) for counts in zip(*(counts for _, counts in runs.values()), strict=True)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", spark_eval.SparkEvalWarning)
        assert_accounted(spark_eval.rollup(tmp_path / "store", "accounting", *MONTHS), *pooled_counts)
        assert_accounted(spark_eval.merge([result for result, _ in runs.values()]), *pooled_counts)


@pytest.mark.parametrize("route", ROUTES[-1:], indirect=True)  # joined rows always take spark-sql
@pytest.mark.parametrize("task", TASK_NAMES)
def test_job_counts_add_up_on_spark(tmp_path, task, route):
    for result, expected_counts in run_months(tmp_path, task, TASK_NAMES.index(task), route, MONTHS[1:]).values():
        assert result.run["route"] == route
        assert_accounted(result, *expected_counts)


@pytest.mark.parametrize("route", ROUTES, indirect=True)
@pytest.mark.parametrize("task", TASK_NAMES)
def test_job_counts_add_up_without_join(tmp_path, task, route):
    predictions, _ = generate_tables(0)
    for index, row in enumerate(predictions):
        row["y"] = None if index % 11 == 0 else index % 2
    month_rows = [(row, row["y"]) for row in predictions if row["day"] and row["day"].month == 9]
    options = get_task_options(task)
    expected = add_defects(month_rows, "group" in options)
    expected["rows_undated"] = sum(row["day"] is None for row in predictions)
    pq.write_table(pa.Table.from_pylist(predictions), tmp_path / "in.parquet")
    job = {"input": {"path": str(tmp_path / "in.parquet"), "date_column": "day"}, "date": MONTHS[0], "task": task}
    result = run_job(make_job(job | {"label": "y", "weight": "w", "engine": ENGINES[route], **options}), {})
    reported_rows = Counter(collect_tables(result)["rows_used"].drop(columns="model").iloc[0].to_dict())
    assert (result.run["route"], reported_rows) == (route, expected + Counter(rows_read=expected.total()))
    assert result.run["input_counts"]["predictions"]["read"] == expected.total()


def test_report_shows_every_label_count(tmp_path):
    ((result, (_, _, label_counts)),) = run_months(tmp_path, TASK_NAMES[0], 0, "local", MONTHS[1:]).values()
    page = render_report(result)
    assert len(label_counts) == 6
    assert [count for count in (*label_counts.values(), label_counts.total()) if f">{count:,}<" not in page] == []


@pytest.mark.parametrize("seed", range(6))
def test_join_labels_random_tables_match_pairwise_join(seed):
    predictions, labels = generate_tables(seed)
    rule = {"duplicates": DUPLICATE_POLICIES[1 + seed % 3]} | ({"window_days": 5 * seed} if seed % 2 == 0 else {})
    joined_rows, label_counts = join_by_pairs(predictions, labels, rule)
    dates = {"scored_at": "scored", "labelled_at": "seen", "as_of": AS_OF}
    frames = pd.DataFrame(predictions), pa.Table.from_pylist(labels)
    joined = spark_eval.join_labels(*frames, label="y", keys="id", no_match="missing", **dates, **rule)
    assert joined.df["y"].to_pylist() == [label for _, label in joined_rows]
    assert joined.input_counts["labels"] == to_row_counts(label_counts)
