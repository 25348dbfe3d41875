"""Running a job as a stream."""

import datetime
from dataclasses import replace
from typing import Any

from spark_eval.api.streaming import StreamMonitor
from spark_eval.backends import routes
from spark_eval.backends.inputs import ColumnProjection
from spark_eval.core.errors import SparkEvalError
from spark_eval.job.spec import Job


def start_stream(job: Job, on_close: Any) -> Any:
    """Start the job's streaming query, and return it."""
    assert job.stream is not None
    if job.labels is not None:
        raise SparkEvalError("labels: a stream cannot join a second table. Run the job for each period with evaluate.")
    stream_spec, input_spec = job.stream, replace(job.input.to_input(job), where=None)
    spark = routes.get_session_for_input(input_spec, required_by="monitor")
    resolved_input = routes.open_input(input_spec, ColumnProjection(), "spark", all_columns=True, spark=spark)
    stream_df = routes.create_stream(resolved_input, job.input.where)
    lateness = datetime.timedelta(minutes=stream_spec.lateness_minutes)
    stream_monitor = StreamMonitor(
        job.settings,
        stream_spec.time,
        stream_spec.every,
        str(job.output),
        str(job.name),
        stream_spec.checkpoint,
        job.gates,
        lateness,
        job.time_zone,
        on_close,
    )
    trigger: dict[str, Any] | None = None
    if stream_spec.trigger == "available-now":
        trigger = {"availableNow": True}
    elif stream_spec.trigger:
        trigger = {"processingTime": stream_spec.trigger}
    return stream_monitor.start_query(stream_df, trigger)
