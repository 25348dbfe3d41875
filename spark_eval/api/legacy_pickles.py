"""Opening the pickles of releases 0.1.0 and 0.2.0. `pickle_paths.py` maps their module paths.

Release 0.1.0 pickled the attributes of four classes, and release 0.2.0 a dict of the evaluation's fields.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa

from spark_eval.analysis.evaluation import Evaluation
from spark_eval.analysis.result_state import ResultState
from spark_eval.analysis.segment_names import get_segment_renames, has_fractional_segments, rename_segments
from spark_eval.analysis.serialization import read_metric_columns
from spark_eval.analysis.state import AdditiveState, HistogramState, build_histogram_state
from spark_eval.analysis.stored_groups import get_segment_types, serialize_groups
from spark_eval.core.bins import PER_BIN_FIELDS, PER_GROUP_FIELDS, Bins
from spark_eval.core.settings import Settings
from spark_eval.core.task_registry import deserialize_settings
from spark_eval.store.format_v1 import add_missing_metrics


def convert_evaluation_dict(fields: dict[str, Any], pooled_settings: Sequence[Settings] = ()) -> Evaluation:
    """Return the evaluation that release 0.2.0 pickled as `fields`."""
    settings, groups, renames = deserialize_settings(fields["settings"]), fields["groups"], {}
    if has_fractional_segments(segment_types := get_segment_types(groups, settings)):
        renames = get_segment_renames(serialize_groups(groups, settings), segment_types)
    groups = rename_segments(groups, renames)
    metrics = fields["metrics"]
    state: HistogramState | AdditiveState
    if fields.get("sums") is not None:
        state = AdditiveState(fields["sums"], fields["by_class"] and convert_evaluation_dict(fields["by_class"]))
    else:
        metrics = read_metric_columns(pa.table(metrics)) | metrics
        batches = [(rename_segments(names, renames), Bins.from_columns(**arrays)) for names, arrays in fields["bins"]]
        state = build_histogram_state(groups, batches, lambda: batches)
        if fields.get("all_scores"):
            state = replace(state, all_scores=cache(lambda: convert_evaluation_dict(fields["all_scores"])))
    return Evaluation(settings, groups, metrics, state, pooled_settings=tuple(pooled_settings))


class PickledAttributes:
    """The receiver of the attributes of an `Evaluation`, `Settings` or `Bins` of release 0.1.0."""


class PickledResult(ResultState):
    """The receiver of a `Result` of release 0.1.0. It changes its class to the current one."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A roll-up of that release lacks its runs, so it can be neither stored nor pooled again.
        parts: list[Any] | None = [] if state["run"].get("path") == "pooled" else None
        ResultState.__init__(self, _convert_evaluation_attributes(vars(state["_evaluation"])), state["run"], parts)
        self.analyses = state["analyses"]
        self.__class__ = self.task.result_class  # type: ignore[assignment]


def _convert_evaluation_attributes(attributes: dict[str, Any]) -> Evaluation:
    settings, groups, metrics = vars(attributes["settings"]), attributes["groups"], attributes["metrics"]
    stored_metrics = pa.table(metrics | {"note": pa.array(metrics["note"], pa.string())})
    metrics = read_metric_columns(add_missing_metrics(stored_metrics, deserialize_settings(settings))) | metrics
    batches = []
    if attributes["bins"] is not None:
        field_names = ("starts", *PER_GROUP_FIELDS, *PER_BIN_FIELDS)  # other attributes are cached values
        arrays = {name: array for name, array in vars(attributes["bins"]).items() if name in field_names}
        batches.append((groups.take(attributes["held"]), arrays))
    return convert_evaluation_dict({"settings": settings, "groups": groups, "metrics": metrics, "bins": batches})
