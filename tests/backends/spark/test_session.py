"""An evaluation does not change the caller's session, and validates names before any job."""

import pytest

from spark_eval import SparkEvalError, evaluate
from tests.support.datasets import generate_predictions
from tests.support.environment import classic_only


@classic_only
def test_evaluate_unknown_column_raises_before_any_spark_job(spark, write_table):
    rows, tracker = write_table(score=[0.1], label=[1], country=["DE"]), spark.sparkContext.statusTracker()
    job_ids = set(tracker.getJobIdsForGroup())
    for invalid_arguments, message in [
        ({"score": "scoer"}, 'Did you mean "score"'),
        ({"by": "contry"}, 'Did you mean "country"'),
        ({"by": "lower(contry)"}, "contry"),
    ]:
        with pytest.raises(SparkEvalError, match=message):
            evaluate(rows, **{"label": "label", "score": "score"} | invalid_arguments)
    assert set(tracker.getJobIdsForGroup()) <= job_ids


def test_evaluate_any_strategy_never_sets_session_conf(spark, write_table, force_distributed, monkeypatch):
    """Even a temporary setting would affect another thread's `rand(1)` or overwrite."""
    rows, changes = write_table(generate_predictions(5000)), []
    initial_conf = spark.sql("SET").collect()
    monkeypatch.setattr(type(spark.conf), "set", lambda *setting: changes.append(setting))
    for tolerance in (1e-4, 0):
        evaluate(rows, "y", "s", by="country", tolerance=tolerance)
    evaluate(generate_predictions(5000), "y", "s", engine="spark")
    assert (changes, spark.sql("SET").collect()) == ([], initial_conf)
