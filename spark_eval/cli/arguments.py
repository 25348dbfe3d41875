"""The commands and their flags. This module imports neither numpy nor pandas, so that `--help` is instant."""

import argparse
from collections.abc import Collection
from typing import Any

from spark_eval.core.flag_types import Flags, parse_key_value, parse_numbers
from spark_eval.core.periods import PERIOD_UNITS, ROLLUP_UNITS
from spark_eval.core.settings import DEFAULT_TASK
from spark_eval.core.task_registry import TaskSpec, get_task_spec, list_task_specs
from spark_eval.core.validation import split_at_commas
from spark_eval.core.version import __version__

EXAMPLES = """examples:
  spark-eval evaluate scores.parquet --label defaulted --score pd
  spark-eval evaluate export.csv --label status --positive bad --score points --lower-is-positive
  spark-eval evaluate risk.scores --label y --score old --score new --by country --compare new old
  spark-eval evaluate --config conf/credit.yaml --date 2026-12-07

exit codes: 0 done, 1 crashed, 2 bad arguments or input, 3 a quality gate failed"""
_PERIOD_HELP = "a day (2027-01-31), an hour (2027-01-31T09), a month (2027-01) or a quarter (2027-Q1)"
_PARSER_OPTIONS: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
_FEATURE_LIST_FLAG = {"type": split_at_commas, "action": "extend", "metavar": "COL,COL"}

_READER_FLAGS: Flags = {
    "--format": {
        "help": "parquet, orc, csv, json, excel, arrow, stata, sas, table, sql (a query) or any Spark data source"
    },
    "--option": {
        "type": parse_key_value,
        "action": "append",
        "metavar": "KEY=VALUE",
        "help": "a reader option, such as decimal=, or sheet=Data",
    },
    "--where": {"metavar": "SQL", "help": "keep only the rows that meet this condition"},
}
_JOB_FLAGS: Flags = {
    "--config": {"metavar": "FILE", "help": "a job file, or its YAML text; flags override it"},
    "--output": {"metavar": "PATH", "help": "store the results under this path, or in catalog:DATABASE"},
    "--name": {"help": "the name to store them under"},
    "--time-zone": {"metavar": "ZONE", "help": "the zone in which days, months and quarters begin (UTC)"},
    "--min-auc": {"type": float, "metavar": "X", "help": "a gate: each model's AUC must be at least this"},
    "--gate": {
        "action": "append",
        "metavar": "YAML",
        "help": "any gate, as in '{metric: ks, min: 0.3, warn_min: 0.35}'",
    },
    "--baseline-since": {"metavar": "PERIOD", "help": "accept a new level: the gates ignore runs before this period"},
}
_BATCH_FLAGS: Flags = {
    "--date": {"metavar": "PERIOD", "help": f"{_PERIOD_HELP}; it replaces {{date}} in paths and filters"},
    "--date-column": {"metavar": "COL", "help": "keep only the rows of that period"},
    "--mlflow": {"action": "store_true", "default": None, "help": "log the result to MLflow"},
    "--tag": {"help": "text to store with the run, which `check --tag` can require"},
    "--exit-zero": {
        "action": "store_true",
        "help": "exit with 0 on a failed gate or no data, and leave those to `check`",
    },
}
_STREAM_FLAGS: Flags = {
    "--time": {"metavar": "COL", "help": "the event time"},
    "--every": {"choices": PERIOD_UNITS, "help": "the period"},
    "--checkpoint": {"metavar": "PATH", "help": "the stream's checkpoint directory"},
    "--lateness-minutes": {
        "type": float,
        "metavar": "N",
        "help": "the watermark delay: how long after its end a period's gates are checked (0)",
    },
    "--trigger": {
        "metavar": "INTERVAL",
        "help": 'such as "1 minute"; or available-now, which stops after the rows so far',
    },
}
# The flags of a job section, which a task's command has if its `job_sections` lists that section.
_SECTION_FLAGS: dict[str, Flags] = {
    "development": {
        "--development": {
            "metavar": "INPUT",
            "help": "the development sample, to compare discrimination and stability with",
        }
    },
    "group_auc": {
        "--group": {"dest": "auc_group", "metavar": "COL", "help": "also the mean AUC within each user or query"}
    },
    "weak_segments": {
        "--weak-segments": {
            **_FEATURE_LIST_FLAG,
            "dest": "search_features",
            "help": "search these features for weak segments",
        }
    },
    "characteristics": {
        "--characteristics": {
            **_FEATURE_LIST_FLAG,
            "dest": "profile_features",
            "help": "the bands and information value of these features",
        }
    },
    "explain": {
        "--explain": {"action": "store_true", "help": "attribute the change of AUC since the previous stored run"}
    },
}
_TABLE_FLAG: Flags = {
    "--table": {
        "action": "append",
        "metavar": "NAME[: YAML]",
        "help": "any table, as in 'grades: {edges: [0.1], names: [A, B]}'",
    }
}
_EXPORT_FLAG: Flags = {
    "--export": {"metavar": "PATH", "help": "write the tables to FILE.xlsx, or to a directory of CSV files"}
}
_FILE_FLAGS: Flags = {"--report": {"metavar": "FILE.html", "help": "write the report"}, **_EXPORT_FLAG}


def _add_flags(parser: argparse.ArgumentParser, *flag_sets: Flags, title: str | None = None) -> None:
    container = parser.add_argument_group(title) if title else parser
    for flags in flag_sets:
        for flag, keywords in flags.items():
            container.add_argument(flag, **keywords)


def _make_range_flags(purpose: str, *, required: bool = False) -> Flags:
    keywords = {"metavar": "PERIOD", "required": required}
    return {
        "--from": {**keywords, "dest": "start", "help": f"the first period of the {purpose}"},
        "--to": {**keywords, "dest": "end", "help": "its last period, inclusive"},
    }


def _add_input_arguments(
    parser: argparse.ArgumentParser, spec: TaskSpec, excluded_options: Collection[str] = (), *, has_job: bool = False
) -> None:
    """Add INPUT, the reader's flags, and the flags of the task's options. With `has_job`, INPUT is optional."""
    parser.add_argument(
        "input", nargs="?" if has_job else None, metavar="INPUT", help="a file, a directory, a glob or a catalog table"
    )
    _add_flags(parser, _READER_FLAGS, title="input")
    group = parser.add_argument_group("what to evaluate")
    for name, option in spec.options.items():
        if option.flags and name not in excluded_options:
            exclusive_group = group.add_mutually_exclusive_group()
            for flag, keywords in option.flags.items():
                exclusive_group.add_argument(flag, dest=name, **dict[str, Any](help=option.help) | dict(keywords))


def _add_table_flags(parser: argparse.ArgumentParser, spec: TaskSpec) -> None:
    parser.set_defaults(parse_table_flags=spec.parse_flags)
    _add_flags(parser, spec.table_flags, _TABLE_FLAG, title="tables")
    _add_flags(parser, _FILE_FLAGS, title="files")


class _CommandBuilder:
    """Adds subcommands, each with the arguments that all commands of its type have."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        self, name: str, summary: str, epilog: str | None = None, *, uses_spark: bool = True
    ) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        parser = self.subparsers.add_parser(
            name, help=summary, description=description, epilog=epilog, **_PARSER_OPTIONS
        )
        parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
        parser.add_argument("--verbose", action="store_true", help="log the chosen route and strategy, with reasons")
        if uses_spark:
            parser.add_argument(
                "--conf",
                type=parse_key_value,
                action="append",
                metavar="KEY=VALUE",
                help="a Spark setting, such as spark.master=yarn",
            )
        return parser

    def add_store_command(
        self, name: str, summary: str, epilog: str | None = None, *, has_name: bool = True
    ) -> argparse.ArgumentParser:
        parser = self.add_command(name, summary, epilog)
        parser.add_argument("store", metavar="PATH", help="where the results are stored: a path, or catalog:DATABASE")
        if has_name:
            parser.add_argument("--name", required=True, help="the name that they are stored under")
        return parser


def _add_task_command(commands: _CommandBuilder, spec: TaskSpec) -> None:
    is_default = spec.name == DEFAULT_TASK
    parser = commands.add_command(spec.command, spec.summary, EXAMPLES if is_default else None)
    # The default task's command runs whichever task a job file names.
    parser.set_defaults(handler="evaluate", task=None if is_default else spec.name)
    _add_input_arguments(parser, spec, has_job=True)
    _add_table_flags(parser, spec)
    section_flags = [flags for section, flags in _SECTION_FLAGS.items() if section in spec.job_sections]
    _add_flags(parser, spec.scan_flags, *section_flags, title="tables that need the rows or another run")
    _add_flags(parser, _JOB_FLAGS, _BATCH_FLAGS, _make_range_flags("backfill"), title="jobs")


def _add_input_commands(commands: _CommandBuilder) -> None:
    """Add the commands that read rows with the default task's options."""
    spec = get_task_spec()
    parser = commands.add_command("monitor", "add a stream's rows to their periods in a store")
    _add_input_arguments(parser, spec, ("cluster", "engine"), has_job=True)
    _add_flags(parser, _JOB_FLAGS, _STREAM_FLAGS, title="jobs")

    parser = commands.add_command("group-auc", "average the exact AUC of each user or query")
    _add_input_arguments(parser, spec, ("cluster", "amount", "tolerance", "level"))
    parser.add_argument("--group", dest="auc_group", required=True, metavar="COL", help="the user or query")
    parser.add_argument(
        "--average", choices=("impressions", "positives", "equal"), help="how groups are weighted (impressions)"
    )
    parser.add_argument("--per-group", metavar="PATH", help="write each group's AUC to this new Parquet directory")

    parser = commands.add_command("psi", "compute the population stability index of the scores")
    parser.add_argument("reference", metavar="REFERENCE", help="the earlier rows")
    label_options = ("label", "positive", "negative", "trials", "amount", "negative_sampling_rate")
    _add_input_arguments(parser, spec, (*label_options, "cluster", "level"))
    parser.add_argument("--bands", dest="psi_bands", type=int, metavar="N", help="quantile bins of the reference (10)")
    parser.add_argument("--edges", type=parse_numbers, metavar="EDGE,EDGE", help="fixed edges instead")

    parser = commands.add_command("weak-segments", "find segments in which a model does worse than its scores predict")
    _add_input_arguments(parser, spec, ("by", "amount", "tolerance", "level"))
    features_flag = {**_FEATURE_LIST_FLAG, "required": True}
    _add_flags(parser, {"--features": {**features_flag, "dest": "search_features", "help": "the features to search"}})
    parser.add_argument("--depth", type=int, help="the maximum number of features in a segment (2)")
    parser.add_argument("--alpha", type=float, help="the probability of any false alarm (0.05)")
    _add_flags(parser, _EXPORT_FLAG)

    parser = commands.add_command("characteristics", "profile features: bands, information value and PSI")
    _add_input_arguments(parser, spec, ("score", "lower_is_positive", "amount", "cluster", "by", "tolerance", "level"))
    _add_flags(parser, {"--features": {**features_flag, "dest": "profile_features", "help": "the features to profile"}})
    parser.add_argument(
        "--bands", dest="profile_bands", type=int, metavar="N", help="quantile bins of each numeric feature (10)"
    )
    parser.add_argument(
        "--reference", dest="profile_reference", metavar="INPUT", help="the rows to compute the PSI against"
    )
    _add_flags(parser, _EXPORT_FLAG)


def _add_store_commands(commands: _CommandBuilder) -> None:
    parser = commands.add_store_command("rollup", "pool stored periods without reading the predictions again")
    _add_flags(parser, _make_range_flags("roll-up", required=True))
    parser.add_argument("--every", choices=ROLLUP_UNITS, help="one pooled result per period of this length")
    _add_table_flags(parser, get_task_spec())

    parser = commands.add_store_command("merge", "pool stored runs of different rows, of any names", has_name=False)
    parser.add_argument("--run", nargs=2, action="append", required=True, metavar=("NAME", "PERIOD"), help="repeatable")
    _add_table_flags(parser, get_task_spec())

    parser = commands.add_store_command("history", "list the stored metrics by period")
    _add_flags(parser, _make_range_flags("history"), _EXPORT_FLAG)

    exit_codes = "exit codes: 0 passed, 3 degraded, 4 no data, 5 did not run"
    parser = commands.add_store_command("check", "read a stored run's verdict", exit_codes)
    parser.add_argument("--date", metavar="PERIOD", help=f"{_PERIOD_HELP} (the latest)")
    parser.add_argument("--tag", help="accept only a run that has this tag")

    parser = commands.add_store_command("explain", "split the change of AUC between two runs into mix and performance")
    parser.add_argument("--date", metavar="PERIOD", help="the later run (the latest)")
    parser.add_argument("--before", metavar="PERIOD", help="the earlier run (the previous one)")
    parser.add_argument("--by", type=split_at_commas, metavar="COL[,COL]", help="a breakdown that both have (each)")
    _add_flags(parser, _EXPORT_FLAG)

    parser = commands.add_store_command("report", "rebuild the report of a stored run or of a roll-up")
    parser.add_argument("--date", metavar="PERIOD", help="the run (the latest)")
    _add_flags(parser, _make_range_flags("roll-up to report instead"))
    report_flags = ("-o", "--out", "--output", "--report")
    parser.add_argument(*report_flags, dest="report", default="report.html", metavar="FILE.html", help="(report.html)")
    _add_flags(parser, _EXPORT_FLAG)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser, with a command for each registered task. Those set `handler`; others go by `command`."""
    description = "Evaluate classifiers and rankers on tables of any size."
    parser = argparse.ArgumentParser("spark-eval", description=description, epilog=EXAMPLES, **_PARSER_OPTIONS)
    parser.add_argument("--version", action="version", version=f"spark-eval {__version__}")
    parser.set_defaults(handler=None)
    commands = _CommandBuilder(parser)
    for spec in list_task_specs():
        _add_task_command(commands, spec)
    _add_input_commands(commands)
    _add_store_commands(commands)
    package = commands.add_command("package", "build the files that spark-submit needs", uses_spark=False)
    package.add_argument("directory", nargs="?", default="dist", help="(dist)")
    demo = commands.add_command("demo", "evaluate two synthetic credit models and write their report")
    demo.add_argument("directory", nargs="?", default="demo-output", help="(demo-output)")
    demo.add_argument("--rows", type=int, help="(2,000,000)")
    return parser
