"""The flags that request a binary result's tables, and the job keys that they stand for."""

from collections.abc import Mapping
from typing import Any

from spark_eval.core.errors import SparkEvalError
from spark_eval.core.flag_types import (
    MODEL_PAIR_FLAG,
    Flags,
    build_comparisons,
    drop_unset,
    parse_model_numbers,
    parse_named_numbers,
    parse_numbers,
)

TABLE_FLAGS: Flags = {
    "--bands": {"type": int, "metavar": "N", "help": "the number of bands in the gains table (10)"},
    "--depths": {"type": parse_numbers, "metavar": "D,D", "help": "gains at these depths instead, such as 0.001,0.01"},
    "--top": {"type": parse_numbers, "metavar": "N,N", "help": "also the gains at these row counts, such as 100,1000"},
    "--threshold": {
        "type": parse_model_numbers,
        "action": "append",
        "metavar": "[MODEL=]T",
        "help": "the confusion matrix at this threshold; repeatable",
    },
    "--curve": {"action": "store_true", "help": "the points of the ROC, precision-recall, lift and gains curves"},
    "--best-threshold": {
        "choices": ("youden", "f_beta", "profit"),
        "action": "append",
        "help": "the threshold that maximizes this objective",
    },
    "--beta": {"type": float, "help": "for f_beta (1)"},
    "--payoff": {
        "type": parse_named_numbers,
        "metavar": "tp=V,fp=V",
        "help": "the payoff of tp, fp, fn and tn; gives the profit curve",
    },
    "--prior": {"type": float, "metavar": "P", "help": "the fraction of positives to assume for profit"},
    "--require": {
        "type": parse_named_numbers,
        "action": "append",
        "metavar": "precision=X",
        "help": "the threshold for a precision, recall, fpr, depth or top",
    },
    "--per-segment": {"action": "store_true", "help": "for --require: a threshold for each segment, not the total's"},
    "--partial-auc": {
        "type": float,
        "action": "append",
        "metavar": "FPR",
        "help": "the AUC up to this false positive rate",
    },
    "--calibration": {
        "choices": ("equal_width", "equal_share"),
        "nargs": "?",
        "const": "equal_share",
        "help": "the reliability table and its summary",
    },
    "--grades": {
        "type": parse_model_numbers,
        "action": "append",
        "metavar": "[MODEL=]EDGE,EDGE",
        "help": "rating grades, with exact counts and the Jeffreys test",
    },
    "--bootstrap": {
        "type": int,
        "metavar": "N",
        "help": "intervals for KS, average precision, lift and ROC from N replicates",
    },
    "--seed": {"type": int, "help": "for the bootstrap (0)"},
    "--reference-auc": {"type": float, "metavar": "X", "help": "test the AUC against this value"},
    "--folds": {"metavar": "COL", "help": "the mean and standard deviation across the folds of this --by column"},
    "--compare-segments": {
        "nargs": 2,
        "action": "append",
        "metavar": ("SEGMENT", "BASELINE"),
        "help": "DeLong's unpaired test",
    },
}
SCAN_FLAGS: Flags = {
    "--compare": {**MODEL_PAIR_FLAG, "help": "DeLong's paired test"},
    "--swap-sets": {
        "nargs": 3,
        "action": "append",
        "metavar": ("MODEL", "BASELINE", "DEPTH"),
        "help": "the rows that only one of the two models accepts",
    },
}


def parse_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the job keys for the values of `TABLE_FLAGS` and `SCAN_FLAGS`."""
    return drop_unset(
        thresholds=_group_by_model(flags["threshold"]),
        gains=drop_unset(bands=flags["bands"], depths=flags["depths"], top=flags["top"]),
        analyses=_build_analyses(flags),
    )


def _group_by_model(
    model_numbers: list[tuple[str | None, list[float]]] | None,
) -> list[float] | dict[str, list[float]] | None:
    """Combine repeated flags such as `--threshold 0.4`, or `--threshold points=560`."""
    numbers_by_model: dict[Any, list[float]] = {}
    for model, numbers in model_numbers or []:
        numbers_by_model.setdefault(model, []).extend(numbers)
    if None in numbers_by_model and len(numbers_by_model) > 1:
        raise SparkEvalError("Prefix all of these numbers with a model name, as in points=560, or none of them.")
    return numbers_by_model.get(None, numbers_by_model or None)


def _build_analyses(flags: Mapping[str, Any]) -> dict[str, Any]:
    profit = drop_unset(payoff=flags["payoff"], prior=flags["prior"])
    arguments_by_method = {"f_beta": drop_unset(beta=flags["beta"]), "profit": profit}
    implied_methods = [method for method, arguments in arguments_by_method.items() if arguments]
    methods = dict.fromkeys([*(flags["best_threshold"] or []), *implied_methods])
    calibration = flags["calibration"] and [drop_unset(strategy=flags["calibration"], bands=flags["bands"])]
    per_segment = drop_unset(per_segment=flags["per_segment"] or None)
    bootstrap = drop_unset(replicates=flags["bootstrap"], seed=flags["seed"])
    return drop_unset(
        curve=[{}] if flags["curve"] else None,
        best_threshold=[{"method": method, **arguments_by_method.get(method, {})} for method in methods],
        profit_curve=[profit] if profit else None,
        operating_point=[request | per_segment for request in flags["require"] or []],
        partial_auc=[{"max_fpr": value} for value in flags["partial_auc"] or []],
        calibration=calibration,
        calibration_summary=calibration,
        grades=flags["grades"] and [{"edges": _group_by_model(flags["grades"])}],
        bootstrap=None if flags["bootstrap"] is None else [bootstrap],
        compare=build_comparisons(flags),
        compare_segments=[
            {"segment": segment, "baseline": baseline} for segment, baseline in flags["compare_segments"] or []
        ],
        swap_sets=[
            {"model": model, "baseline": baseline, "depth": depth}
            for model, baseline, depth in flags.get("swap_sets") or []
        ],
        test_auc=None if flags["reference_auc"] is None else [{"reference": flags["reference_auc"]}],
        across_folds=flags["folds"] and [{"column": flags["folds"]}],
    )
