"""Conversion of flags into job keys, so that the same code validates and runs flags and job files."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from spark_eval.core.flag_types import drop_unset
from spark_eval.core.settings import DEFAULT_TASK
from spark_eval.core.task_registry import get_task_spec
from spark_eval.job.loader import merge_overrides, read_job

# The job keys, besides the task's options, whose flag has the same name.
_JOB_KEYS = ("task", "name", "date", "time_zone", "tag", "output", "report", "export", "mlflow")
_STREAM_KEYS = ("time", "every", "checkpoint", "lateness_minutes", "trigger")


def build_table_keys(arguments: Namespace) -> dict[str, Any]:
    """Return the job keys for `--table` and for the task's own table flags."""
    if "table" not in arguments:
        return {}
    analyses: dict[str, Any] = {}
    for text in arguments.table or []:
        analyses |= read_job(text if ":" in text else f"{text}: {{}}")
    job_keys = arguments.parse_table_flags(vars(arguments))
    return drop_unset(**job_keys | {"analyses": analyses | job_keys.get("analyses", {})})


def build_job_data(arguments: Namespace) -> dict[str, Any]:
    """Return the contents of the job file, if any, overridden by the flags."""
    flags = vars(arguments)
    job_data = read_job(arguments.config) if flags.get("config") else {}
    for key in ("input", "labels", "development"):
        if isinstance(job_data.get(key), str):
            job_data[key] = {"path": job_data[key]}
    if flags.get("input") and isinstance(job_data.get("input"), dict):
        job_data["input"] = {key: value for key, value in job_data["input"].items() if key not in ("table", "query")}
    if flags.get("bands") is not None and isinstance(job_data.get("gains"), dict):
        job_data["gains"].pop("depths", None)
    option_names = get_task_spec(flags.get("task") or DEFAULT_TASK).options
    overrides = drop_unset(
        **{key: flags.get(key) for key in (*option_names, *_JOB_KEYS)},
        **_build_sections(flags),
        gates=_build_gates(job_data.get("gates") or [], flags),
    )
    overrides |= build_table_keys(arguments)
    if flags.get("explain"):
        overrides["explain"] = {}
    return merge_overrides(job_data, overrides)


def _build_sections(flags: Mapping[str, Any]) -> dict[str, Any]:
    get_flag = flags.get
    file_format = drop_unset(format=get_flag("format"), options=dict(get_flag("option") or []))
    reader_keys = file_format | drop_unset(where=get_flag("where"), date_column=get_flag("date_column"))
    psi_reference = get_flag("reference") and {"path": get_flag("reference"), **reader_keys}
    profile_reference = get_flag("profile_reference") and {"path": get_flag("profile_reference"), **reader_keys}
    return {
        "input": drop_unset(path=get_flag("input")) | reader_keys,
        "development": get_flag("development") and {"path": get_flag("development"), **file_format},
        "group_auc": drop_unset(group=get_flag("auc_group"), average=get_flag("average")),
        "psi": psi_reference
        and drop_unset(reference=psi_reference, bands=get_flag("psi_bands"), edges=get_flag("edges")),
        "weak_segments": drop_unset(
            features=get_flag("search_features"), depth=get_flag("depth"), alpha=get_flag("alpha")
        ),
        "characteristics": drop_unset(
            features=get_flag("profile_features"), bands=get_flag("profile_bands"), reference=profile_reference
        ),
        "stream": drop_unset(**{key: get_flag(key) for key in _STREAM_KEYS}),
        "spark": dict(get_flag("conf") or []),
    }


def _build_gates(job_gates: Any, flags: Mapping[str, Any]) -> list[Any]:
    """Add `--gate` to the job's gates. `--min-auc` replaces a gate that is only a minimum AUC."""
    gates = [*(job_gates if isinstance(job_gates, list) else [job_gates]), *map(read_job, flags.get("gate") or [])]
    if flags.get("min_auc") is not None:
        gates = [{"metric": "auc", "min": flags["min_auc"]}, *(gate for gate in gates if not _is_min_auc_gate(gate))]
    if baseline_since := flags.get("baseline_since"):
        gates = [gate | {"baseline_since": baseline_since} if isinstance(gate, dict) else gate for gate in gates]
    return gates


def _is_min_auc_gate(gate: Any) -> bool:
    return isinstance(gate, dict) and gate.get("metric") == "auc" and set(gate) == {"metric", "min"}
