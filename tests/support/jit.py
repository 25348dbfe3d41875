"""Running code with the numpy kernels or with the compiled ones."""

import math
from contextlib import contextmanager
from dataclasses import replace

from spark_eval.core.jit import is_jit_enabled, select_kernels
from spark_eval.engine.tuning import get_tuning, use_tuning


@contextmanager
def use_kernels(is_compiled):
    """Select the kernels of this process, and of the scans of any input that is opened inside the block."""
    min_compiled_scores, was_compiled = 0 if is_compiled else math.inf, is_jit_enabled()
    select_kernels(0, min_compiled_scores)
    assert is_jit_enabled() == is_compiled
    try:
        with use_tuning(replace(get_tuning(), min_compiled_scores=min_compiled_scores)):
            yield
    finally:
        select_kernels(0, 0 if was_compiled else math.inf)


def call_with_each_kernel(function, *arguments):
    """Return the results of `function` with the numpy kernels and with the compiled ones."""
    results = []
    for is_compiled in (False, True):
        with use_kernels(is_compiled):
            results.append(function(*arguments))
    return results
