"""Symbolic values that record the operations applied to them as Python source.

Calling a rule on them, such as a grid's bin formula, gives the expression that a compiled loop evaluates per row.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np


def _make_operator(template: str) -> Callable[..., Expression]:
    """Return a function that records `template` applied to its operands, the first of which is an expression."""

    def apply_operator(first: Expression, *others: Any) -> Expression:
        return Expression(template.format(first.source, *map(first.format_operand, others)), first.constants)

    return apply_operator


class Expression:
    """Python source. Its floats are items of a tuple `constants`, so that all grids of a family share one loop."""

    def __init__(self, source: str, constants: list[float]) -> None:
        self.source = source
        self.constants = constants

    def format_operand(self, operand: Any) -> str:
        if isinstance(operand, Expression):
            return operand.source
        if isinstance(operand, int):
            return str(operand)
        self.constants.append(float(operand))
        reference = f"constants[{len(self.constants) - 1}]"
        return f"np.float32({reference})" if isinstance(operand, np.float32) else reference

    __add__ = _make_operator("({0} + {1})")
    __sub__ = _make_operator("({0} - {1})")
    __rsub__ = _make_operator("({1} - {0})")
    __mul__ = _make_operator("({0} * {1})")
    __truediv__ = _make_operator("({0} / {1})")
    __lt__ = _make_operator("({0} < {1})")
    __gt__ = _make_operator("({0} > {1})")
    __ge__ = _make_operator("({0} >= {1})")
    __ne__ = _make_operator("({0} != {1})")  # type: ignore[assignment]
    __and__ = _make_operator("({0} & {1})")
    __or__ = _make_operator("({0} | {1})")


# The counterpart of `grid.NUMPY_FUNCTIONS`. It has no logarithm, which numba and numpy could round differently.
TRACING_FUNCTIONS = SimpleNamespace(
    fourth_root=_make_operator("np.sqrt(np.sqrt(np.float32({0})))"),
    to_float32=np.float32,
    abs=_make_operator("abs({0})"),
    to_integer=_make_operator("np.int32({0})"),
)
