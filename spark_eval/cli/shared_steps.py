"""The steps that commands on inputs and commands on stores share."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from spark_eval.backends.spark.session import configure_job_session, is_submitted
from spark_eval.cli.outcome import Outcome
from spark_eval.cli.progress import report_progress
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period, list_periods_within, parse_period, parse_time_range
from spark_eval.job.spec import Job
from spark_eval.report.export import export_tables
from spark_eval.store.resolver import CATALOG_PREFIX


@contextmanager
def start_session_and_progress(
    arguments: Namespace, job: Job | None = None, *, is_quiet: bool = False
) -> Iterator[None]:
    """Apply the command's Spark settings, and report progress on standard error."""
    uses_catalog = job.uses_catalog if job else getattr(arguments, "store", "").startswith(CATALOG_PREFIX)
    # spark-submit mixes standard error into standard output, which must hold only the JSON.
    with (
        configure_job_session(job.spark if job else dict(arguments.conf or []), catalog=uses_catalog),
        report_progress(is_quiet=is_quiet or (arguments.json and is_submitted())),
    ):
        yield


def parse_period_range(arguments: Namespace) -> list[Period] | None:
    """Return the periods from `--from` to `--to`, or None if neither is given."""
    if not arguments.start and not arguments.end:
        return None
    if not (arguments.start and arguments.end) or arguments.date:
        raise SparkEvalError("Give both --from and --to, or else --date.")
    return (
        list_periods_within(*parse_time_range(arguments.start, arguments.end), parse_period(arguments.start).unit)
        or None
    )


def create_table_outcome(tables: dict[str, pd.DataFrame], arguments: Namespace) -> Outcome:
    """Return an outcome that prints `tables`, after writing them to `--export` if it is given."""
    return Outcome(tables, {"files": [str(export_tables(tables, arguments.export))]} if arguments.export else {})
