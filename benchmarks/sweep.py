"""Every public call and command on each route, at three sizes, including skewed and tied inputs."""

import pickle
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

import spark_eval
from benchmarks import datasets
from benchmarks.timing import BIN_DIRECTORY, measure_peak_memory, time_call
from spark_eval import Gate

ROUTE_ENGINES = {"local": "local", "spark-parquet": "spark", "spark-sql": "spark"}
JOBS_DIRECTORY = Path(__file__).parents[1] / "jobs"
Call = Callable[..., Any]


def _list_sizes(row_count: int) -> tuple[int, ...]:
    return 1000, row_count // 100, row_count


def _print_header(variants: Iterable[str], row_count: int) -> None:
    titles = [f"{variant}, {size:,}" for variant in variants for size in _list_sizes(row_count)]
    print(f"\n| seconds | {' | '.join(titles)} |")


def _print_cells(title: str, values: Iterable[float | str]) -> None:
    cells = [value if isinstance(value, str) else f"{value:.3g}" for value in values]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def _bind_evaluate(**options: Any) -> Call:
    return lambda data, engine: (
        spark_eval.evaluate(data, **{"label": "y", "score": "s"} | options, engine=engine).metrics
    )


def _evaluate_self_join(data: Any, engine: str) -> None:
    joined = spark_eval.join_labels(data, data, label="y", keys="id", no_match="missing", engine=engine)
    spark_eval.evaluate(joined.df, "y", "s", engine=engine)
    joined.release()


# For each title: the dataset's name, the divisor of the row count, and the call.
INPUT_CALLS: dict[str, tuple[str, int, Call]] = {
    "evaluate": ("mixture", 1, _bind_evaluate()),
    "exact": ("mixture", 1, _bind_evaluate(tolerance=0)),
    "sorted scores": ("sorted", 1, _bind_evaluate()),
    "heavily tied scores": ("mixture", 1, _bind_evaluate(score="tied")),
    "200 more columns, a fifth": ("wide", 5, _bind_evaluate()),
    "weights, exact": ("mixture", 1, _bind_evaluate(weight="w", tolerance=0)),
    "amount": ("mixture", 1, _bind_evaluate(amount="w")),
    "sampled negatives": ("mixture", 1, _bind_evaluate(negative_sampling_rate=0.1)),
    "2,000 skewed text segments": ("mixture", 1, _bind_evaluate(by="shop")),
    "bands": ("mixture", 1, _bind_evaluate(by="bands(w, 10)")),
    "cluster": ("mixture", 1, _bind_evaluate(cluster="user")),
    "score_distribution": ("mixture", 1, lambda data, engine: spark_eval.score_distribution(data, "s", engine=engine)),
    "group_auc": ("mixture", 1, lambda data, engine: spark_eval.group_auc(data, "y", "s", "user", engine=engine)),
    "evaluate_ranking, scattered lists": (
        "mixture",
        1,
        lambda data, engine: spark_eval.evaluate_ranking(data, "y", "s", "user", engine=engine).metrics,
    ),
    "evaluate_multiclass, 10 classes, a tenth": (
        "10 classes",
        10,
        lambda data, engine: spark_eval.evaluate_multiclass(data, "y", "p", classes=range(10), engine=engine).metrics,
    ),
    "weak_segments": (
        "mixture",
        1,
        lambda data, engine: spark_eval.weak_segments(data, "y", "s", ["shop", "w"], engine=engine),
    ),
    "characteristics": (
        "mixture",
        1,
        lambda data, engine: spark_eval.characteristics(data, ["shop", "w"], "y", engine=engine),
    ),
    "join_labels, a tenth": ("mixture", 10, _evaluate_self_join),
}


def _open_input(spark: SparkSession, route: str, path: str) -> Any:
    return spark.read.parquet(path).where("y >= 0") if route == "spark-sql" else path


def measure_input_calls(spark: SparkSession, row_count: int) -> None:
    _print_header(ROUTE_ENGINES, row_count)
    for title, (dataset_name, divisor, call) in INPUT_CALLS.items():
        durations = []
        for route, engine in ROUTE_ENGINES.items():
            for size in _list_sizes(row_count):
                data = _open_input(spark, route, datasets.ensure_parquet(dataset_name, max(size // divisor, 1000)))
                durations.append(time_call(partial(call, data, engine), 1).seconds)
        _print_cells(title, durations)


def _build_result_calls(directory: str) -> dict[str, Call]:
    payoff = {"tp": 10, "fp": -1}
    return {
        "curve": lambda result: result.curve(),
        "gains": lambda result: result.gains(),
        "gains(top)": lambda result: result.gains(top=[100, 1000]),
        "at_threshold": lambda result: result.at_threshold(0.0512),
        "best_threshold": lambda result: result.best_threshold("profit", payoff=payoff),
        "operating_point": lambda result: result.operating_point(recall=0.5),
        "profit_curve": lambda result: result.profit_curve(payoff),
        "partial_auc": lambda result: result.partial_auc(0.1),
        "calibration": lambda result: result.calibration(),
        "calibration_summary": lambda result: result.calibration_summary(strategy="equal_share"),
        "grades": lambda result: result.grades([0.0213, 0.0871]),
        "bootstrap": lambda result: result.bootstrap(),
        "test_auc": lambda result: result.test_auc(0.7),
        "compare": lambda result: result.compare("s2", "s"),
        "swap_sets": lambda result: result.swap_sets("s2", "s", depth=0.2),
        "compare_segments": lambda result: result.compare_segments("channel=0", "channel=1"),
        "compare_samples": lambda result: result.compare_samples(result),
        "across_folds": lambda result: result.across_folds(),
        "psi": lambda result: result.psi(result),
        "explain": lambda result: result.explain(result),
        "check": lambda result: result.check([Gate("gini", min=0.3, segments="each"), Gate("lift", at=0.1, min=1)]),
        "save": lambda result: result.save(directory, "m", "2027-01-01"),
        "load": lambda result: spark_eval.load(directory, "m").metrics,
        "history": lambda result: spark_eval.history(directory, "m"),
        "rollup": lambda result: spark_eval.rollup(directory, "m", "2027-01-01", "2027-01-01").metrics,
        "merge": lambda result: spark_eval.merge([result]).metrics,
        "pickle": lambda result: pickle.loads(pickle.dumps(result)),
        "to_dict": lambda result: result.to_dict(),
        "plot": lambda result: result.plot.roc(),
        "report": lambda result: result.report(f"{directory}/report.html"),
        "export": lambda result: result.export(f"{directory}/tables.xlsx"),
    }


def measure_result_calls(spark: SparkSession, row_count: int) -> None:
    """Time each method on results with two models and four segments."""
    _print_header(ROUTE_ENGINES, row_count)
    results = []
    for route, engine in ROUTE_ENGINES.items():
        for size in _list_sizes(row_count):
            data = _open_input(spark, route, datasets.ensure_parquet("mixture", size))
            results.append(spark_eval.evaluate(data, "y", ["s", "s2"], by="channel", engine=engine))
    with tempfile.TemporaryDirectory() as directory:
        for title, call in _build_result_calls(directory).items():
            _print_cells(title, [time_call(partial(call, result), 1).seconds for result in results])


def _build_commands(size: int, directory: str) -> dict[str, list[str]]:
    path, store_flags = datasets.ensure_parquet("mixture", size), [directory, "--name", "m"]
    input_flags, day = [path, "--label", "y", "--score", "s"], "2027-01-02"
    job_flags = ["evaluate", *input_flags, "--by", "channel", "--output", *store_flags, "--date"]
    class_flags = [datasets.ensure_parquet("10 classes", max(size // 10, 1000)), "--label", "y", "--score", "p"]
    return {
        "evaluate": ["evaluate", *input_flags],
        "evaluate, stored with a report": [*job_flags, "2027-01-01"],
        "the same, a day later": [*job_flags, day],
        "multiclass, a tenth": ["multiclass", *class_flags, "--classes", ",".join(map(str, range(10)))],
        "ranking": ["ranking", *input_flags, "--group", "user"],
        "group-auc": ["group-auc", *input_flags, "--group", "user"],
        "psi": ["psi", path, path, "--score", "s"],
        "weak-segments": ["weak-segments", *input_flags, "--features", "shop,w"],
        "characteristics": ["characteristics", *input_flags[:3], "--features", "shop,w"],
        "rollup": ["rollup", *store_flags, "--from", "2027-01-01", "--to", day],
        "merge": ["merge", directory, "--run", "m", "2027-01-01", "--run", "m", day],
        "history": ["history", *store_flags],
        "check": ["check", *store_flags, "--date", day],
        "explain": ["explain", *store_flags],
        "report": ["report", *store_flags, "-o", f"{directory}/report.html"],
    }


def measure_commands(row_count: int) -> None:
    """Measure each command's time and peak Python memory in a new process, and in spark-submit if it has a launcher."""
    _print_header(("command", "spark-submit"), row_count)
    cells_by_title: dict[str, list[str]] = {}
    for is_submitted in (False, True):
        for size in _list_sizes(row_count):
            with tempfile.TemporaryDirectory() as directory:
                for title, (name, *flags) in _build_commands(size, directory).items():
                    launcher_path = JOBS_DIRECTORY / f"{name}.py"
                    if is_submitted and not launcher_path.exists():
                        continue
                    program, target = ("spark-submit", launcher_path) if is_submitted else ("spark-eval", name)
                    timing = time_call(partial(measure_peak_memory, [BIN_DIRECTORY / program, target, *flags]), 1)
                    exit_code, megabytes = timing.value
                    assert exit_code == 0, (title, size)
                    cells_by_title.setdefault(title, []).append(f"{timing.seconds:.3g} ({megabytes['python']} MB)")
    for title, cells in cells_by_title.items():
        _print_cells(title, cells)
