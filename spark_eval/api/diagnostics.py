"""The public calls for error analysis: weak segments and feature profiles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from spark_eval.analysis.characteristics import Characteristics, compute_characteristics
from spark_eval.analysis.segment_search import search
from spark_eval.api.inputs import open_input_source, parse_call_arguments
from spark_eval.backends.inputs import Input, to_input
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.settings import Settings
from spark_eval.engine.features.feature_samples import validate_feature_names
from spark_eval.engine.prepare.scan import run_with_fallback


def weak_segments(
    df: Any,
    label: str,
    score: str | Sequence[str],
    features: str | Sequence[str],
    *,
    depth: int = 2,
    alpha: float = 0.05,
    **options: Any,
) -> pd.DataFrame:
    """Find segments in which a model ranks worse, or is less calibrated, than its own scores predict.

    Args:
        df, label, score, **options: as in `evaluate`.
        features: the columns to search, alone and in combination.
        depth: the maximum number of features in one segment.
        alpha: the probability of any false alarm in the whole search.

    Returns:
        A row per finding, worst first, and none if nothing is wrong: `model`, `segment` (a Spark SQL filter), `kind`,
        `rows`, `auc`, `auc_expected`, `positives`, `positives_expected`, `impact` and `p_value_adjusted`.

    Example:
        >>> labels = [0, 1] * 1800 + [1, 0] * 200
        >>> rows = pd.DataFrame({"s": [0.1, 0.9] * 2000, "y": labels, "app": [1] * 3600 + [2] * 400})
        >>> weak_segments(rows, "y", "s", ["app"])[["segment", "kind", "auc"]].values.tolist()
        [['app >= 2', 'ranking', 0.0]]
    """
    return run_weak_segment_search(
        *parse_call_arguments(df, options | {"label": label, "score": score}), features, depth, alpha
    )


def run_weak_segment_search(
    input_spec: Input, settings: Settings, features: Any, depth: int, alpha: float
) -> pd.DataFrame:
    feature_names = validate_feature_names(features)
    if settings.label is None:
        raise SparkEvalError(
            "Specify the label column with label= (--label): the search compares the labels with the scores."
        )
    settings = replace(settings, by=(), amount=None)
    return run_with_fallback(
        open_input_source(input_spec, settings, feature_names),
        lambda source: search.find_weak_segments(source, settings, feature_names, depth, alpha),
    )


def characteristics(
    df: Any,
    features: str | Sequence[str],
    label: str | None = None,
    reference: Any = None,
    *,
    bands: int = 10,
    **options: Any,
) -> Characteristics:
    """Profile features in one scan: their bins, weight of evidence, information value, Gini and PSI.

    Args:
        df, label, **options: as in `evaluate`. Without `label`, only the distributions are profiled.
        features: the columns to profile.
        reference: a second input to compute the PSI against. The bins are then those that `psi` would take from it.
        bands: the number of quantile bins of a numeric or date feature.

    Returns:
        A `Characteristics`. Its `summary` has a row per `feature`, with `information_value`, `gini`, `missing_share`,
        `psi` and `monotone`. Its `bands` has a row per `band`, with `rows`, `positives`, `woe`, `share` and `psi`.

    Example:
        >>> profile = characteristics(pd.DataFrame({"x": [1, 1, 1, 2, 2, 2], "y": [0, 0, 1, 0, 1, 1]}), "x", "y")
        >>> profile.bands["woe"].round(2).tolist(), profile.summary["gini"].round(2).tolist()
        ([0.69, -0.69], [0.33])
    """
    input_spec, settings = parse_call_arguments(df, options | {"label": label, "score": "none"})
    reference_spec = None if reference is None else to_input(reference)
    if reference_spec is not None and reference_spec.is_named and input_spec.is_named:
        reference_spec = replace(reference_spec, format=input_spec.format, options=input_spec.options)
    return run_feature_profile(input_spec, settings, features, reference_spec, bands)


def run_feature_profile(
    input_spec: Input, settings: Settings, features: Any, reference: Input | None, bands: int
) -> Characteristics:
    feature_names = validate_feature_names(features)
    settings = replace(settings, models=(), lower_is_positive=(), by=(), cluster=None, amount=None)
    reference_source = open_input_source(reference, settings.drop_labels(), feature_names) if reference else None
    return run_with_fallback(
        open_input_source(input_spec, settings, feature_names),
        lambda source: compute_characteristics(source, settings, feature_names, reference_source, bands),
    )
