"""For forward functions: what NumPy cannot dispatch, or does faster in a way that no stand-in follows."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ..core import Array, Value
from ..core.access import value_of
from ..core.arrays import top_stand_in
from . import indexing, kinds, routines
from .routines import written

Function = Callable[..., Array]


def lowered_by(lowering: Function) -> Callable[[Function], Function]:
    """The decorated function serves plain arrays, and `lowering` does the same to stand-ins."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*args: Any, **options: Any) -> Array:
            is_plain = top_stand_in((*args, *options.values()) if options else args) is None
            return (function if is_plain else lowering)(*args, **options)

        vars(call)["on_arrays"] = function
        return call

    return decorate


def opaque(function: Function) -> Function:
    """A function that has no form in primitives, such as one of LAPACK's."""

    def lowering(*args: Any, **options: Any) -> Any:
        return top_stand_in((*args, *options.values())).call_opaquely(function, args, options)

    return lowered_by(lowering)(function)


masked = lowered_by(lambda x, mask: np.where(mask, x, x.dtype.type(0)))(routines.masked)
contiguous = lowered_by(lambda x: x)(np.ascontiguousarray)  # where a stand-in lies is not up to us
windows_view = lowered_by(kinds.unfold)(routines.windows_view)
add_windows = lowered_by(kinds.fold)(routines.add_windows)


@lowered_by(lambda x, index, values, add=False, overwrite=False: indexing.written(x, index, values, add))
def with_items(x: Value, index: Any, values: Array, add: bool = False, overwrite: bool = False) -> Value:
    return written(x, index, values, add, overwrite)


def items(x: Array, index: Any) -> Array:
    """x[index]. An ndarray does not let a stand-in in its index answer."""
    if type(x) is np.ndarray and type(index) is not int and (top := top_stand_in((index,))) is not None:
        x = top.holding(x)
    is_rows = type(index) is tuple and len(index) == 1 and type(x) is type(index[0]) is np.ndarray
    if is_rows and index[0].dtype.kind == "i" and index[0].ndim and x.flags.c_contiguous:
        return x.take(index[0], 0)  # twice as fast
    return x[index]


def _items(x: Value, index: Any) -> Array:
    return x[index]


vars(items)["on_arrays"] = _items


def refuse_any(wrong: Array, error: type[Exception], message: str, shown: Array = 0) -> None:
    """Raise if any entry is `wrong`, under `jit` on every call. `shown`'s entry there fills the message."""
    shown = value_of(shown)
    kinds.check(wrong, np.asarray(shown) if type(shown) is int else shown, error=error, message=message)
