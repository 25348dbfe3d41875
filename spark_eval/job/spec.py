"""The keys of a job file, besides the task's options. `docs/command-line.md` describes each."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from spark_eval.analysis.grouped_auc import AVERAGES
from spark_eval.backends import inputs
from spark_eval.backends.files.formats import is_table_name
from spark_eval.backends.label_join.join_spec import JoinRule
from spark_eval.core import redaction
from spark_eval.core.argument_binding import bind_arguments, convert_argument
from spark_eval.core.errors import SparkEvalError, format_suggestion
from spark_eval.core.periods import PERIOD_UNITS, Period, get_time_zone, parse_last_day, parse_period
from spark_eval.core.settings import DEFAULT_TASK, Settings
from spark_eval.core.task_registry import build_settings, get_task_spec, list_option_names, require_supported
from spark_eval.core.validation import validate_choice
from spark_eval.gates.rules import Gate
from spark_eval.job.loader import expand_date_placeholders, expand_secrets
from spark_eval.store.records import validate_run_name
from spark_eval.store.resolver import CATALOG_PREFIX


@dataclass(frozen=True, kw_only=True)
class InputSpec:
    path: str | None = None
    table: str | None = None
    query: str | None = None
    format: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    where: str | None = None
    date_column: str | None = None

    def __post_init__(self) -> None:
        source_count = sum(value is not None for value in (self.path, self.table, self.query))
        if source_count > 1 or not (source_count or self.format):
            raise SparkEvalError("Name one input: a path, a table, a query, or a format with its options.")
        object.__setattr__(self, "options", expand_secrets(self.options))
        redaction.register_source_secrets(self.source or "", self.options)

    @property
    def source(self) -> str | None:
        return self.path or self.table or self.query

    @property
    def resolved_format(self) -> str | None:
        return "sql" if self.query else "table" if self.table else self.format

    @property
    def uses_catalog(self) -> bool:
        return self.resolved_format in ("sql", "table") or (
            self.resolved_format is None and is_table_name(self.path or "")
        )

    def to_input(self, job: "Job") -> inputs.Input:
        period_filter = (
            inputs.PeriodFilter(self.date_column, job.date, job.time_zone) if self.date_column and job.date else None
        )
        return inputs.Input(self.source, self.resolved_format, self.options, self.where, period_filter)

    def __str__(self) -> str:
        """Describe the input for `result.run`, without its options, which may hold secrets."""
        source = self.source or f"{self.format} source"
        conditions = [self.where, self.date_column and f"{self.date_column} is in the period"]
        return redaction.redact_secrets(" where ".join(filter(None, [source, " and ".join(filter(None, conditions))])))


@dataclass(frozen=True, kw_only=True)
class LabelsSpec(InputSpec, JoinRule):
    def __post_init__(self) -> None:
        InputSpec.__post_init__(self)
        JoinRule.__post_init__(self)


@dataclass(frozen=True)
class PsiSpec:
    reference: InputSpec | None = None
    reference_date: str | None = None
    bands: int = 10
    edges: list[float] | float | dict[str, list[float]] | None = None

    def __post_init__(self) -> None:
        if self.reference is not None and self.reference_date is not None:
            raise SparkEvalError("psi takes one of reference (an input) and reference_date (a stored run).")


@dataclass(frozen=True)
class GroupAucSpec:
    group: str
    average: str = "impressions"

    def __post_init__(self) -> None:
        validate_choice(self.average, "average", AVERAGES)


@dataclass(frozen=True)
class GainsSpec:
    bands: int = 10
    depths: list[float] = field(default_factory=list)
    top: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class WeakSegmentsSpec:
    features: list[str]
    depth: int = 2
    alpha: float = 0.05


@dataclass(frozen=True)
class CharacteristicsSpec:
    features: list[str]
    bands: int = 10
    reference: InputSpec | None = None


@dataclass(frozen=True)
class ExplainSpec:
    reference_date: str | None = None  # by default, the previous run
    by: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class StreamSpec:
    time: str
    every: str
    checkpoint: str
    lateness_minutes: float = 0
    trigger: str | None = None  # an interval such as "1 minute", or "available-now"

    def __post_init__(self) -> None:
        validate_choice(self.every, "every", PERIOD_UNITS)


@dataclass(frozen=True, kw_only=True)
class Job:
    input: InputSpec
    labels: LabelsSpec | None = None
    development: InputSpec | None = None
    gains: GainsSpec = GainsSpec()
    analyses: dict[str, Any] = field(default_factory=dict)
    psi: PsiSpec | None = None
    group_auc: GroupAucSpec | None = None
    weak_segments: WeakSegmentsSpec | None = None
    characteristics: CharacteristicsSpec | None = None
    explain: ExplainSpec | None = None
    stream: StreamSpec | None = None
    gates: list[Gate] = field(default_factory=list)
    name: str | None = None
    time_zone: str = "UTC"
    tag: str | None = None
    output: str | None = None
    store_report: bool = True
    report: str | None = None
    export: str | None = None
    mlflow: bool = False
    spark: dict[str, str] = field(default_factory=dict)
    # `make_job` derives these from the other keys.
    date: Period | None = None
    settings: Settings = field(default_factory=Settings)
    thresholds: Any = None  # the option's original value, which may be a dict per model

    def __post_init__(self) -> None:
        get_time_zone(self.time_zone)
        has_stored_reference = self.explain or (self.psi and self.psi.reference_date)
        has_psi_gate = any(gate.measures_drift and not gate.needs_store and not gate.table for gate in self.gates)
        if self.output and (self.name is None or not (self.date or self.stream)):
            raise SparkEvalError("Stored results need a name and a date: add --name and --date.")
        if self.stream and not self.output:
            raise SparkEvalError("A stream needs --output and --name, where its periods are stored.")
        if (has_stored_reference or any(gate.needs_store for gate in self.gates)) and not self.output:
            raise SparkEvalError("Comparing with earlier runs needs --output, where those runs are stored.")
        if self.date is None and any(input_spec.date_column for input_spec in self.inputs):
            raise SparkEvalError("date_column needs the period to keep: add --date.")
        if self.settings.label is None and (self.labels or not (self.psi or self.output or self.characteristics)):
            raise SparkEvalError("Specify the label column with --label.")
        if has_psi_gate and self.psi is None and self.development is None:
            raise SparkEvalError(
                "A gate on psi needs previous, reference_date, or a psi or development section in the job."
            )
        if self.psi and not (self.psi.reference or self.psi.reference_date or self.development):
            raise SparkEvalError(
                "psi needs one of reference (an input) and reference_date (a stored run), or a development sample."
            )
        if self.development and self.settings.label is None:
            raise SparkEvalError("A development sample needs the label: add --label.")
        if self.output:
            validate_run_name(self.name)

    @property
    def inputs(self) -> list[InputSpec]:
        references = (section and section.reference for section in (self.psi, self.characteristics))
        return [source for source in (self.input, self.labels, self.development, *references) if source]

    @property
    def uses_catalog(self) -> bool:
        return (self.output or "").startswith(CATALOG_PREFIX) or any(source.uses_catalog for source in self.inputs)

    @property
    def join_rule(self) -> JoinRule:
        """The label join's rule. Its days begin in the job's time zone, or in UTC for an hourly run."""
        assert self.labels is not None
        is_hourly = self.date is not None and self.date.unit == "hour"
        settings = {option.name: getattr(self.labels, option.name) for option in dataclasses.fields(JoinRule)}
        settings["time_zone"] = self.labels.time_zone or ("UTC" if is_hourly else self.time_zone)
        return JoinRule(**settings)


def make_job(job_data: dict[str, Any], date: Period | None = None) -> Job:
    """Validate `job_data` and return the job for one period: `date`, or else the job's own."""
    spec = get_task_spec(job_data.get("task") or DEFAULT_TASK)
    job_keys = [job_field.name for job_field in dataclasses.fields(Job) if job_field.name != "settings"]
    valid_keys = [*list_option_names(), *job_keys, "task"]
    for key, value in job_data.items():
        if key not in valid_keys:
            raise SparkEvalError(f'job has no key "{key}". {format_suggestion(key, valid_keys)}')
        if value is not None:
            require_supported(spec, key)
    if not job_data.get("input"):
        raise SparkEvalError("Specify the input with INPUT or in a job file.")
    date = date or (None if job_data.get("date") is None else parse_period(job_data["date"]))
    values = {key: value for key, value in job_data.items() if value is not None and key not in ("date", "task")}
    values = expand_date_placeholders(values, date)
    if isinstance(labels_section := values.get("labels"), dict) and labels_section.get("as_of"):
        labels_section["as_of"] = parse_last_day(labels_section["as_of"], "labels.as_of")
    options = {
        name: convert_argument(option.job_type, values.pop(name), f"job.{name}")
        for name, option in spec.options.items()
        if name in values
    }
    settings = build_settings(spec.name, **options)
    return Job(**bind_arguments(Job, values, "job"), date=date, settings=settings, thresholds=options.get("thresholds"))
