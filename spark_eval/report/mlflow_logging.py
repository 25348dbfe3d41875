"""Logs a result to MLflow."""

import math
from contextlib import nullcontext

from spark_eval.analysis.result_state import ResultState, count_verdicts, get_run_status
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.serialization import to_json_value
from spark_eval.report.export import collect_tables
from spark_eval.report.formatting import select_totals
from spark_eval.report.output import make_safe_names
from spark_eval.report.page import render_report


def log_result(result: ResultState, prefix: str, step: int | None) -> str:
    """Log the totals' metrics, the settings, all tables and the report to the active or a new run. Return its id."""
    try:
        import mlflow
    except ImportError:
        raise SparkEvalError(
            "This needs MLflow. Install it with `pip install mlflow`, or the extra `mlflow`."
        ) from None

    gates, tables = result.analyses.get("gates"), collect_tables(result)
    metric_values = flatten_total_metrics(result, prefix)
    tags = {f"{prefix}spark_eval.{name}": value for name, value in result.run.items() if isinstance(value, str)}
    if gates is not None:
        metric_values |= {f"{prefix}gates_{name}": count for name, count in count_verdicts(gates).items()}
        tags[f"{prefix}spark_eval.status"] = get_run_status(gates)
    directory = make_safe_names([f"{prefix}spark_eval"])[0] + ("" if step is None else f"/step_{step}")
    active_run = mlflow.active_run()
    with nullcontext(active_run) if active_run else mlflow.start_run() as run:
        mlflow.log_metrics(metric_values, step=step)
        mlflow.set_tags(tags)
        mlflow.log_dict(to_json_value(result.settings.to_dict()), f"{directory}/settings.json")
        for table_name, table in zip(make_safe_names(tables), tables.values(), strict=True):
            artifact_path = f"{directory}/{table_name}.json"
            # log_table registers the artifact as a table, but appends to earlier rows and rounds to 10 decimals.
            mlflow.log_table(table.head(0), artifact_path)
            rows = list(table.itertuples(index=False, name=None))
            mlflow.log_dict(to_json_value({"columns": list(map(str, table.columns)), "data": rows}), artifact_path)
        mlflow.log_text(render_report(result), f"{directory}/report.html")
        return str(run.info.run_id)


def flatten_total_metrics(result: ResultState, prefix: str) -> dict[str, float]:
    """Return the totals' finite metrics by the key `<prefix>[<model>.]<metric>[_at_<key>]`."""
    models, key_columns = result.settings.models, result.task.report.metric_key_columns
    model_keys = dict(zip(models, make_safe_names(models), strict=True))
    metric_names = [name for name in result.task.metric_columns if name not in ("note", *key_columns)]
    values = {}
    for row in to_json_value(select_totals(result.metrics)):
        model_prefix = f"{model_keys[row['model']]}." if len(models) > 1 else ""
        suffix = "".join(f"_at_{row[column]}" for column in key_columns)
        for name in metric_names:
            if row[name] is not None and math.isfinite(float(row[name])):
                values[f"{prefix}{model_prefix}{name}{suffix}"] = float(row[name])
    return values
