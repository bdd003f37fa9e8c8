"""The wording of the engine's errors. Each names the cause, and what to write instead."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .modes import current_modes

if TYPE_CHECKING:
    from .arrays import Array
    from .graph import Node, Op

_IMPORT = "`import tinygrad_bp.numpy as np`"
TO_BUFFER = f"make buffers with np.zeros_like(t), or inside a transform with np.zeros after {_IMPORT}"
_TO_STAY = (
    f"write `X @ w` for `X.dot(w)`; for np.array([a, b]), write np.stack([a, b]) or {_IMPORT}; {TO_BUFFER}; "
    "or leave the graph on purpose with .numpy() or .detach()"
)
_FOR_A_LIST = "if the transform was given a list of numbers, pass an ndarray instead. If not, "
NO_SPARSE = "tensors do not work with sparse matrices; use `matrix.toarray()`"
NO_RULE = "it has no rule; compose it from tb.supported_functions(), or declare it with tb.op"
NO_UFUNC_RULE = f"{NO_RULE}, or give the ufunc itself its rules with tb.register_ufunc"
_NAMESAKES = {
    "numpy": f"for a list of tensors, np.full, np.r_ or np.c_, {_IMPORT}",
    "scipy": "import it from `tinygrad_bp.scipy`, if it is among the namesakes there",
}


def explained(error: ValueError, op: Op, args: Sequence[Array]) -> ValueError:
    """NumPy's complaint about an op's operands, with the op's name and their shapes."""
    if type(error) is not ValueError:
        return error
    shapes = " and ".join(str(np.shape(arg)) for arg in args[:8])
    hint = op.hint
    if op.elementwise and "broadcast" in str(error):
        hint = "sizes must be equal or 1, counted from the last axis; add an axis with x[:, None], or reshape"
    if "read-only" in str(error):
        hint = "a forward function may not write to its inputs; copy them first"
    message = f"op `{op.name}` on {shapes}: {str(error).strip()}" + (hint and f"\nFix: {hint}")
    return ValueError(message).with_traceback(error.__traceback__)


def wrong_number_of_rules(op: Op, inputs: int) -> TypeError:
    return TypeError(f"op `{op.name}` has {len(op.rules)} rules for {inputs} inputs; name any options")


def no_gradient() -> RuntimeError:
    return RuntimeError(
        "backward() on a tensor that requires no gradient: make its inputs with "
        "requires_grad=True, and compute it outside tb.no_grad()"
    )


class Released(RuntimeError):
    """The rules cannot run again, as `backward()` dropped something that they need."""


def already_released() -> Released:
    return Released(
        "an earlier backward() released this graph; pass retain_graph=True to that call, "
        "or use .detach() on a tensor that is carried over from an earlier step. "
        "To update a weight, write `w.data -= step`, not `w = w - step`"
    )


def bad_share(node: Node, position: int, got: str) -> ValueError:
    assert node.op is not None
    return ValueError(
        f"the rule of op `{node.op.name}` for argument {position} gave {got}; it must return an array "
        f"of the argument's shape {node.args[position].shape}, or the output's if the op broadcasts it"
    )


def would_cut(shape: tuple[int, ...], use: str, rewrite: str) -> TypeError:
    """For a use that would lose a gradient. If that happened inside a library, name the user's call."""
    may_be_listed = not shape and not rewrite and current_modes().in_transform
    if calls := _library_calls():
        library, function = calls[-1]
        use, rewrite = f"{library}'s `{function}`", "pass t.numpy(), which leaves the graph on purpose"
        if library in _NAMESAKES:
            rewrite = f"{_NAMESAKES[library]}. Otherwise {NO_RULE}. For its value alone, pass t.numpy()"
        elif library == "scipy.sparse":
            rewrite = NO_SPARSE
        elif ("pandas", "dot") in calls:  # unlike its other operators, `@` does not leave the work to us
            use, rewrite = "pandas's `@` or `dot`", "write np.dot(df, t) or `df.to_numpy() @ t`"
    message = f"this tensor of shape {shape} requires a gradient, which {use} would lose"
    return TypeError(f"{message}: {_FOR_A_LIST if may_be_listed else ''}{rewrite or _TO_STAY}")


def _library_calls() -> list[tuple[str, str]]:
    """The installed packages' functions between here and the user's line, from the inside out."""
    calls: list[tuple[str, str]] = []
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        package = "scipy.sparse" if module.startswith("scipy.sparse") else module.partition(".")[0]
        if package == "tinygrad_bp":
            continue
        is_another = bool(calls) and calls[-1][0] not in (package, "numpy")
        if "-packages" not in code.co_filename or is_another:
            break
        if "<locals>" not in code.co_qualname:  # which a decorator's wrapper has
            calls.append((package, code.co_name))
    return calls
