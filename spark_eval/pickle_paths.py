"""The module paths that pickles of earlier releases contain, as aliases for today's classes."""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

#: For each module that no longer exists: the class name in the pickle, and the class that receives its state.
MOVED_CLASSES = {
    # Release 0.1.0
    "spark_eval.result": {"Result": "spark_eval.api.legacy_pickles:PickledResult"},
    "spark_eval.evaluation": {"Evaluation": "spark_eval.api.legacy_pickles:PickledAttributes"},
    "spark_eval.settings": {"Settings": "spark_eval.api.legacy_pickles:PickledAttributes"},
    "spark_eval.summary": {"Bins": "spark_eval.api.legacy_pickles:PickledAttributes"},
    # Release 0.2.0
    "spark_eval.api.result": {"Result": "spark_eval:Result"},
    "spark_eval.api.multiclass": {"MulticlassResult": "spark_eval:MulticlassResult"},
    "spark_eval.api.ranking": {"RankingResult": "spark_eval:RankingResult"},
    "spark_eval.api.grouped": {"GroupAucResult": "spark_eval:GroupAucResult"},
}


class _AliasModule(ModuleType):
    """A module whose classes are imported when the unpickler asks for them."""

    def __getattr__(self, class_name: str) -> Any:
        if class_name not in MOVED_CLASSES[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {class_name!r}")
        return resolve_name(MOVED_CLASSES[self.__name__][class_name])


def install_module_aliases() -> None:
    """Add each path of `MOVED_CLASSES` to `sys.modules`, where the unpickler looks after it imports the package."""
    for module_name in MOVED_CLASSES:
        sys.modules[module_name] = _AliasModule(module_name)
