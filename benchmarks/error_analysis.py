"""`weak_segments`, `characteristics` and `explain`: detection rate, false alarm rate and speed."""

from functools import partial

import pandas as pd
from pyspark.sql import SparkSession

import spark_eval
from benchmarks import baselines, datasets
from benchmarks.timing import print_duration, print_row, print_speedup, print_time_ratio, time_call
from tests.support.simulations import (
    CORRECT_MODEL_SCENARIOS,
    FAULTS,
    FEATURES,
    is_fault_ranked_first,
    simulate_correct_model,
    simulate_faulty_model,
)

SEEDS = range(100, 140)


def measure_detection_rates(row_count: int) -> None:
    for fault in FAULTS:
        detection_count = 0
        for seed in SEEDS:
            frame, fault_mask = simulate_faulty_model(1_000_000, seed, fault)
            segments = spark_eval.weak_segments(frame, "y", "s", FEATURES)
            detection_count += bool(is_fault_ranked_first(segments, frame, fault_mask))
        title, is_met = f"{fault} scores in 2% of a million rows", detection_count >= 0.95 * len(SEEDS)
        print_row(title, f"first in {detection_count} of {len(SEEDS)}", "≥ 95%", is_met)
    for scenario in CORRECT_MODEL_SCENARIOS:
        alarm_count = 0
        for seed in SEEDS:
            frame, options = simulate_correct_model(200_000, seed, scenario)
            alarm_count += not spark_eval.weak_segments(frame, "y", "s", FEATURES, **options).empty
        title, is_met = f"a correct model, {scenario}, 200,000 rows", alarm_count <= 0.05 * len(SEEDS)
        print_row(title, f"alarms in {alarm_count} of {len(SEEDS)}", "≤ 5%", is_met)


def list_feature_names(feature_count: int) -> list[str]:
    return [f"x{index}" for index in range(feature_count)]


def measure_analysis_speed(spark: SparkSession, row_count: int) -> None:
    frame = pd.read_parquet(datasets.ensure_parquet("10 features", 1_000_000))
    timing = time_call(partial(spark_eval.weak_segments, frame, "y", "s", list_feature_names(10)))
    sliceline_timing = time_call(partial(baselines.find_sliceline_slices, frame, list_feature_names(10)), 1)
    print_speedup("weak_segments, a million rows × 10 features", timing, "sliceline", sliceline_timing, 20, None)

    path = datasets.ensure_parquet("20 features", row_count)
    timing = time_call(partial(spark_eval.weak_segments, path, "y", "s", list_feature_names(20)), 1)
    scan = time_call(partial(baselines.scan_all_columns, spark, path), 1)
    title = f"weak_segments, 20 features, a correct model: {len(timing.value)} alarms"
    print_time_ratio(title, timing, "a bare scan", scan)

    path = datasets.ensure_parquet("200 features", row_count // 20)
    scan = time_call(partial(baselines.scan_all_columns, spark, path), 2)
    for engine in ("local", "spark"):
        timing = time_call(partial(spark_eval.characteristics, path, list_feature_names(200), "y", engine=engine), 2)
        title = f"characteristics of 200 features, a twentieth of the rows, {engine}"
        print_time_ratio(title, timing, "a bare scan", scan, 3)

    before, after = (
        spark_eval.evaluate(datasets.generate_scores(5_000_000, 100, seed), "y", "s", by="g") for seed in (0, 1)
    )
    print_duration("explain, 100 segments", time_call(partial(after.explain, before)), 1)
