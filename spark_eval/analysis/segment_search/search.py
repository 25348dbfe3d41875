"""The entry point of the search for segments whose outcomes deviate from what their scores predict."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from spark_eval.analysis.run_info import RunInfo
from spark_eval.analysis.segment_search.candidates import list_combinations
from spark_eval.analysis.segment_search.model_search import ModelSearch
from spark_eval.analysis.segment_search.scan import CandidateScanner
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.settings import Settings
from spark_eval.core.validation import validate_fraction, validate_integer
from spark_eval.engine.features.feature_bins import fit_feature, get_sample_size
from spark_eval.engine.features.feature_samples import extract_samples, resolve_feature_fields
from spark_eval.engine.prepare.probe import read_representative_rows
from spark_eval.engine.prepare.scan import prepare_scan
from spark_eval.engine.runner import aggregate_rows
from spark_eval.engine.source import Source
from spark_eval.metrics.binary_metrics import EXCLUDED_COUNT_COLUMNS

MAX_DEPTH = 3
FEATURE_BIN_COUNT = 10
TAIL_QUANTILES = (0.02, 0.05, 0.95, 0.98)  # further edges, because failures often occur at a feature's extremes
ESTIMATED_SCORE_BIN_COUNT = 80  # for the size limit, which is checked before the scores are read
TESTS_PER_CANDIDATE = 3  # a level that is too high, a level that is too low, and a worse ranking
OUTPUT_DTYPES = {"model": object, "segment": object, "kind": object, "rows": np.int64} | dict.fromkeys(
    ("auc", "auc_expected", "positives", "positives_expected", "impact", "p_value_adjusted", "auc_error_bound"), float
)


class SearchRunInfo(RunInfo, total=False):
    """The type of the result's `attrs["run"]`."""

    candidates: int  # the number of segments tested per model
    row_counts: dict[str, dict[str, int]]  # by model: the usable `rows`, and the excluded rows by reason


def find_weak_segments(
    source: Source, settings: Settings, feature_names: Sequence[str], depth: int, alpha: float
) -> pd.DataFrame:
    """Return each model's weak segments by descending impact, with the columns of `OUTPUT_DTYPES`.

    A segment has conditions on at most `depth` features. `alpha` is the family-wise error rate over all models and
    candidates, by the Bonferroni correction. `attrs["run"]` is a `SearchRunInfo`.
    """
    depth = validate_integer(depth, "depth", 1, MAX_DEPTH)
    alpha = validate_fraction(alpha, "alpha")
    fields = resolve_feature_fields(source.schema, feature_names)
    sample_tables = read_representative_rows(source, fields, get_sample_size(len(feature_names)))
    samples = extract_samples(source, feature_names, sample_tables)
    features = [fit_feature(sample, FEATURE_BIN_COUNT, TAIL_QUANTILES) for sample in samples]
    combinations, candidate_count = list_combinations(features, depth, ESTIMATED_SCORE_BIN_COUNT)
    log_test_count = math.log(TESTS_PER_CANDIDATE * candidate_count * len(settings.models))

    scan = prepare_scan(source, replace(settings, by=(), thresholds=()), [feature.field for feature in features])
    aggregation = aggregate_rows(scan)
    aggregates = aggregation.aggregates
    if aggregates.bins is None or not np.all(aggregates.sums["positives"] * aggregates.sums["negatives"] > 0):
        raise SparkEvalError(
            f'label="{settings.label}": the search requires both positives and negatives among the usable rows of '
            "each model. Check the label column."
        )
    records = []
    model_indices = aggregates.keys["model"].take(aggregates.in_memory_group_indices).to_pylist()
    for group_index, model_index in enumerate(model_indices):
        scanner = CandidateScanner(aggregation, model_index, features)
        model_bins = aggregates.bins.take_groups(np.array([group_index]))
        segments = ModelSearch(scanner, samples, model_bins, log_test_count, alpha).find_segments(combinations)
        records += [{"model": settings.models[model_index], **segment} for segment in segments]

    table = pd.DataFrame(records, columns=list(OUTPUT_DTYPES)).astype(OUTPUT_DTYPES)
    count_names = ("rows", *EXCLUDED_COUNT_COLUMNS)
    row_counts = {
        settings.models[model_index]: {name: round(aggregates.sums[name][group_index]) for name in count_names}
        for group_index, model_index in enumerate(aggregates.keys["model"].to_pylist())
    }
    run: SearchRunInfo = {
        "route": source.route,
        "route_reason": source.reason,
        "candidates": candidate_count,
        "row_counts": row_counts,
    }
    table.attrs["run"] = run
    return table.sort_values("impact", ascending=False, kind="stable").reset_index(drop=True)
