"""The gate metrics that the registered tasks declare."""

from dataclasses import replace

import pytest

from spark_eval import Gate, SparkEvalError, evaluate
from spark_eval.core.task_registry import get_task, get_task_spec, register_task, unregister_task
from spark_eval.gates.gate_support import GateSupport
from spark_eval.gates.metric_index import get_metric_index
from spark_eval.metrics.metric_spec import Metric
from tests.support.datasets import FOUR_ROWS


@pytest.fixture
def external_task():
    """Register a task that has the default gate support, and one alias that conflicts with a built-in metric."""

    class ExternalTask(type(get_task("multiclass"))):
        metric_specs = {"mae": Metric("MAE", aliases=("L1", "auc")), "lift": Metric("Lift")}  # noqa: RUF012
        gate_support_class = GateSupport

    spec = replace(get_task_spec(), name="external", command="external", load_task=lambda: ExternalTask(spec))
    register_task(spec)
    yield
    unregister_task("external")


def test_metric_index_name_in_several_tasks_has_one_canonical_name():
    index = get_metric_index()
    assert index.canonical_names["recall"] == "tpr"
    assert {task: metric.name for task, metric in index.declarations["tpr"].items()} == {
        "binary": "tpr",
        "ranking": "recall",
    }


def test_metric_index_task_registered_later_adds_names_and_changes_none(request):
    with pytest.raises(SparkEvalError, match="mae"):
        Gate("mae", max=1)
    request.getfixturevalue("external_task")
    assert [Gate(name, max=1).metric_name for name in ("mae", "l1", "auc")] == ["mae", "mae", "auc"]


def test_gate_point_that_only_some_tasks_require_is_validated_on_check(external_task):
    gate = Gate("lift", min=1)
    with pytest.raises(SparkEvalError, match="needs `at` in a binary evaluation"):
        evaluate(FOUR_ROWS, "y", "s").check(gate)


def test_check_metric_of_another_task_raises_with_that_task():
    with pytest.raises(SparkEvalError, match="is for a ranking evaluation, not a binary one"):
        evaluate(FOUR_ROWS, "y", "s").check(Gate("ndcg", at=5, min=0))
