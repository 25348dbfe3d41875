"""The registered tasks. This module imports neither numpy nor pandas, so that `--help` is instant."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from spark_eval.core import limits
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.flag_types import Flags
from spark_eval.core.options import Option
from spark_eval.core.settings import DEFAULT_TASK, Settings
from spark_eval.core.validation import validate_choice

if TYPE_CHECKING:
    from spark_eval.tasks.base import Task


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskSpec:
    """What the command line and job files know of a task before its implementation is imported.

    Attributes:
        name: the value of `task` in job files and stored runs.
        command: the subcommand, and the name of its spark-submit launcher.
        summary: the subcommand's line in `--help`.
        options: by name. Each is a field of `settings_class`, except that `score` is stored as `models`.
        load_task: a function that imports the implementation and returns it. It is called at most once.
        settings_class: the type of the validated options.
        max_models: the maximum number of score columns in one call.
        requires_label: False if the task can also evaluate scores alone.
        job_sections: the optional sections of a job file that the task supports, such as `psi` and `stream`.
        table_flags: flags for tables that need no further scan.
        scan_flags: flags for tables that read the rows again.
        parse_flags: a function that converts the values of those flags into job keys.
    """

    name: str
    command: str
    summary: str
    options: Mapping[str, Option]
    load_task: Callable[[], Task]
    settings_class: type[Settings] = Settings
    max_models: int = limits.MAX_MODELS
    requires_label: bool = True
    job_sections: tuple[str, ...] = ()
    table_flags: Flags = field(default_factory=dict)
    scan_flags: Flags = field(default_factory=dict)
    parse_flags: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda flags: {}


@cache
def _get_specs_by_name() -> dict[str, TaskSpec]:
    from spark_eval.tasks import BUILT_IN_TASKS

    return {spec.name: spec for spec in BUILT_IN_TASKS}


@cache
def _load_task(spec: TaskSpec) -> Task:
    return spec.load_task()


def register_task(spec: TaskSpec) -> None:
    """Add a task to this process. The command line, job files, gates, store and report then support it."""
    for registered in list_task_specs():
        if spec.name == registered.name or spec.command == registered.command:
            raise SparkEvalError(
                f'name="{spec.name}", command="{spec.command}": the task "{registered.name}" already has one of these. '
                "Choose a unique name and command."
            )
    _get_specs_by_name()[spec.name] = spec


def unregister_task(name: str) -> None:
    del _get_specs_by_name()[name]


def list_task_specs() -> list[TaskSpec]:
    return list(_get_specs_by_name().values())


def get_task_spec(name: str = DEFAULT_TASK) -> TaskSpec:
    return _get_specs_by_name()[validate_choice(name, "task", _get_specs_by_name())]


def get_task(name: str = DEFAULT_TASK) -> Task:
    """Return a task's implementation, importing it on first use."""
    return _load_task(get_task_spec(name))


def list_tasks() -> list[Task]:
    return [_load_task(spec) for spec in list_task_specs()]


def list_option_names() -> list[str]:
    """Return the options of all tasks."""
    return list(dict.fromkeys(name for spec in list_task_specs() for name in spec.options))


def require_supported(spec: TaskSpec, key: str) -> None:
    """Raise if `key` is an option or a job section of other tasks only."""
    task_names = [other.name for other in list_task_specs() if key in (*other.options, *other.job_sections)]
    if task_names and spec.name not in task_names:
        raise SparkEvalError(f'"{key}" is for {" and ".join(task_names)} evaluations, not {spec.name} ones. Remove it.')


def build_settings(task_name: str = DEFAULT_TASK, /, **options: Any) -> Settings:
    """Validate a user's options and return the task's settings. An option that is None keeps its default."""
    spec, option_names = get_task_spec(task_name), list_option_names()
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        require_supported(spec, validate_choice(name, "An option", option_names))
    if isinstance(options.get("lower_is_positive"), bool):
        options["lower_is_positive"] = options.get("score") if options["lower_is_positive"] else ()
    values = {name: spec.options[name].validate(value, name) for name, value in options.items()}
    settings = spec.settings_class.from_options(task=spec.name, **values)
    limits.check_limit(len(settings.models), spec.max_models, "score columns", "Evaluate them in several calls.")
    for model in options["thresholds"] if isinstance(options.get("thresholds"), Mapping) else ():
        validate_choice(model, "A score in thresholds", settings.models)
    settings.validate_options(requires_label=spec.requires_label)
    return settings


def deserialize_settings(stored: Mapping[str, Any]) -> Settings:
    """Invert `Settings.to_dict`. Stored format 1 has no `task`."""
    return get_task_spec(stored.get("task", DEFAULT_TASK)).settings_class.from_dict(stored)
