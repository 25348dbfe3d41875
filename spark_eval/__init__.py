"""Evaluate classifiers and rankers on warehouse-scale prediction tables."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036  (spark-submit runs a zip on whatever Python the cluster has)
    raise ImportError(
        "spark-eval needs Python 3.10 or newer. Point PYSPARK_PYTHON at one, such as python3.11 on EMR 7."
    )

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from spark_eval.core.errors import NoDataError, SparkEvalError, SparkEvalWarning
from spark_eval.core.version import __version__
from spark_eval.pickle_paths import install_module_aliases

if TYPE_CHECKING:
    from spark_eval.analysis.characteristics import Characteristics
    from spark_eval.api.diagnostics import characteristics, weak_segments
    from spark_eval.api.inputs import read
    from spark_eval.api.label_join import join_labels
    from spark_eval.api.per_group import GroupAucResult, group_auc
    from spark_eval.api.stored import history, load, merge, rollup
    from spark_eval.api.streaming import monitor
    from spark_eval.gates.rules import Gate
    from spark_eval.ml import BinaryEvaluator, MulticlassEvaluator
    from spark_eval.tasks.binary.api import evaluate, score_distribution
    from spark_eval.tasks.binary.result import Result
    from spark_eval.tasks.multiclass.api import evaluate_multiclass
    from spark_eval.tasks.multiclass.result import MulticlassResult
    from spark_eval.tasks.ranking.api import evaluate_ranking
    from spark_eval.tasks.ranking.result import RankingResult

__all__ = [
    "BinaryEvaluator",
    "Characteristics",
    "Gate",
    "GroupAucResult",
    "MulticlassEvaluator",
    "MulticlassResult",
    "NoDataError",
    "RankingResult",
    "Result",
    "SparkEvalError",
    "SparkEvalWarning",
    "__version__",
    "characteristics",
    "evaluate",
    "evaluate_multiclass",
    "evaluate_ranking",
    "group_auc",
    "history",
    "join_labels",
    "load",
    "merge",
    "monitor",
    "read",
    "rollup",
    "score_distribution",
    "weak_segments",
]

_NAMES_BY_MODULE = {
    "spark_eval.analysis.characteristics": ("Characteristics",),
    "spark_eval.api.diagnostics": ("characteristics", "weak_segments"),
    "spark_eval.api.inputs": ("read",),
    "spark_eval.api.label_join": ("join_labels",),
    "spark_eval.api.per_group": ("GroupAucResult", "group_auc"),
    "spark_eval.api.stored": ("history", "load", "merge", "rollup"),
    "spark_eval.api.streaming": ("monitor",),
    "spark_eval.gates.rules": ("Gate",),
    "spark_eval.ml": ("BinaryEvaluator", "MulticlassEvaluator"),
    "spark_eval.tasks.binary.api": ("evaluate", "score_distribution"),
    "spark_eval.tasks.binary.result": ("Result",),
    "spark_eval.tasks.multiclass.api": ("evaluate_multiclass",),
    "spark_eval.tasks.multiclass.result": ("MulticlassResult",),
    "spark_eval.tasks.ranking.api": ("evaluate_ranking",),
    "spark_eval.tasks.ranking.result": ("RankingResult",),
}

install_module_aliases()


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `spark-eval --help` imports neither Spark nor pandas."""
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return resolve_name(f"{module_name}:{name}")
    raise AttributeError(f"module 'spark_eval' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
