"""Just-in-time compilation with numba: whether this process uses it, and its compiled loops.

Each compiled loop has a numpy form with bit-identical results, so a process may switch at any time. Spark pickles this
module by value with every stage, and its globals do not outlive a task. The state of a process is therefore kept in
`sys.modules`. Nothing is cached on disk.
"""

import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_STATE_MODULE_NAME = "_spark_eval_jit_state"
_MIN_NUMBA_VERSION = (0, 58)  # an executor has whichever version its cluster installs


def _get_process_state() -> dict[str, Any]:
    return vars(sys.modules.get(_STATE_MODULE_NAME) or sys.modules.setdefault(_STATE_MODULE_NAME, ModuleType("state")))


def record_scores(score_count: int) -> None:
    """Add to the number of scores that this process has scanned. An update lost in a race only delays compilation."""
    state = _get_process_state()
    state["score_count"] = state.get("score_count", 0) + score_count


def select_kernels(expected_score_count: float, min_compiled_scores: float) -> None:
    """Enable the compiled loops if this process will have scanned `min_compiled_scores`, and otherwise disable them.

    Earlier scans count too, so that a notebook or a Spark worker compiles once that would have paid off.
    """
    state = _get_process_state()
    is_large = state.get("score_count", 0) + expected_score_count >= min_compiled_scores
    if is_large and "is_available" not in state:
        state["is_available"] = _is_numba_available()
    state["is_enabled"] = is_large and state["is_available"]


def is_jit_enabled() -> bool:
    """Return whether this process uses the compiled loops."""
    return _get_process_state().get("is_enabled", False)


def _is_numba_available() -> bool:
    try:
        import numba
    except Exception:  # an executor may lack numba, or have a build that fails to load with any type of error
        return False
    is_supported = numba.version_info.short >= _MIN_NUMBA_VERSION  # type: ignore[attr-defined]
    return is_supported and not numba.config.DISABLE_JIT  # type: ignore[attr-defined]


def compile_loop(definition: Callable[..., Any] | str) -> Callable[..., Any]:
    """Compile a function, or the source of one, so that it releases the GIL. It does not check array bounds.

    Its only globals are `np` and `prefetch_element`. Equal definitions share one compiled function per process. Without
    `fastmath`, its arithmetic rounds exactly as numpy's does.
    """
    loops = _get_process_state().setdefault("loops", {})
    key = definition if isinstance(definition, str) else definition.__code__
    if key not in loops:
        import numba

        # numba imports a function's module, which an executor may lack, so this function has none.
        function = FunctionType(_copy_code(key), {"np": np, "prefetch_element": _build_prefetch_intrinsic()})
        loops.setdefault(key, numba.njit(function, nogil=True, error_model="numpy"))
    return loops[key]


def _copy_code(code: CodeType | str) -> CodeType:
    """Return a new code object, since under a profiler numba changes the flags, and so the hash, of the one it gets."""
    if isinstance(code, CodeType):
        return code.replace()
    return next(value for value in compile(code, "<template>", "exec").co_consts if isinstance(value, CodeType))


def prefetch_element(array: Any, index: Any) -> None:
    """Hint that `array[index]`, which may be out of bounds, will soon be written. It has effect only when compiled."""


def _build_prefetch_intrinsic() -> Any:
    """Return the numba intrinsic that replaces `prefetch_element`."""
    from llvmlite import ir
    from numba import extending, types

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (1, 3, 1)]  # for writing, into every cache level, of data
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type), [address, *flags]
        )
        return context.get_dummy_value()

    return extending.intrinsic(lambda typing_context, array, index: (types.void(array, index), generate_code))


def to_loop_input(values: Any) -> Any:
    """Return a contiguous, read-only view of an array, or None. numba compiles a loop again for each array type."""
    if values is None:
        return None
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
