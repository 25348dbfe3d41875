"""The documented size limits. A call that exceeds a `MAX_*` limit raises `SparkEvalError`."""

from collections.abc import Sequence

from spark_eval.core.errors import SparkEvalError

ALWAYS_EXACT_ROWS = 1_000_000
MAX_SEGMENTS = 250_000
MAX_METRIC_ROWS = 1_250_000
MAX_MODELS = 100
MAX_BREAKDOWNS = 32
MAX_BANDS = 10_000
MAX_THRESHOLDS = 1_000
MAX_TABLE_ROWS = 5_000_000
MAX_REPLICATES = 100_000
MAX_JOB_FILE_BYTES = 1 << 20
MAX_PERIODS = 20_000
MAX_REFINED_ROWS = 20_000_000
MAX_LINE_BYTES = 4 << 20
MAX_JSON_ARRAY_BYTES = 500 << 20
MAX_FEATURES = 2_000
MAX_CANDIDATES = 20_000_000
MAX_SEARCHED_CELLS = 60_000_000
MAX_EXPLAINED_SEGMENTS = 2_000
MAX_CLASSES = 10_000
MAX_PAIRED_CLASSES = 100
MAX_CLASS_PAIRS = 50_000  # of all models and segments together
MAX_RANKED_MODELS = 20
MAX_K = 1_000_000
MAX_KS = 50
MAX_LINEAR_RELEVANCE = 1e150
MAX_EXPONENTIAL_RELEVANCE = 500
MAX_WORKBOOK_BYTES = 50 << 20


def check_limit(count: int, limit: int, item_description: str, hint: str) -> None:
    """Raise if `count` exceeds `limit`. `item_description` is a plural noun phrase, and `hint` states the remedy."""
    if count > limit:
        raise SparkEvalError(f"{count:,} {item_description} exceed the limit of {limit:,}. {hint}")


def check_segment_count(segment_count: float, model_count: int, column_names: Sequence[str]) -> None:
    """Raise if the metrics table of the breakdown by `column_names` would not fit in the driver's memory."""
    quoted_names = ", ".join(f'"{name}"' for name in column_names)
    limit = min(MAX_SEGMENTS, MAX_METRIC_ROWS // model_count)
    if segment_count > limit + 1:
        raise SparkEvalError(
            f"The breakdown by {quoted_names} has more than {limit:,} segments, the limit for {model_count} model(s). "
            "Use a column with fewer values. For one AUC per user or query, use group_auc (spark-eval group-auc)."
        )
