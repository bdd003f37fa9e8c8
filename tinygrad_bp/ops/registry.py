"""Helpers for telling NumPy which of its functions an op or a composition stands in for."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np

from ..core import Array, Tensor
from ..core.dispatch import DIFFERENTIABLE, Function, name_of

F = TypeVar("F", bound=Function)

# Marks a parameter that only holds its place in NumPy's signature.
Unsupported = Annotated[Any, "unsupported"]


def implements(*functions: Function) -> Callable[[F], F]:
    """Register the decorated function for NumPy's. Its `Unsupported` parameters are refused by name."""

    def register(ours: F) -> F:
        for function in functions:
            DIFFERENTIABLE[function] = _refusing_unsupported(ours, name_of(function))
        return ours

    return register


def _refusing_unsupported(ours: Any, spelling: str) -> Function:
    names = ours.__code__.co_varnames[: ours.__code__.co_argcount]
    defaults = dict(zip(names[::-1], (ours.__defaults__ or ())[::-1]))
    unsupported = [(i, name) for i, name in enumerate(names) if ours.__annotations__.get(name) is Unsupported]
    ours.__qualname__ = spelling  # so that Python's error for an unknown keyword names NumPy's function

    def checked(*args: Any, **options: Any) -> Any:
        for i, name in unsupported:
            default = defaults[name]
            value = args[i] if i < len(args) else options.get(name, default)
            if type(value) is not type(default) or value != default:
                raise TypeError(f"{spelling} on a tensor does not support the option `{name}`")
        return ours(*args, **options)

    return checked if unsupported else ours


def operand(x: Any) -> Array:
    """Give lists and numbers a shape and a dtype."""
    return x if isinstance(x, Tensor) or hasattr(x, "flags") else np.asarray(x)


def floating(x: Any) -> Array:
    x = operand(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def cast(x: Any, dtype: Any) -> Array:
    """Apply NumPy's usual `dtype=None` option."""
    return operand(x) if dtype is None else operand(x).astype(dtype, copy=False)


def along(axis: int, index: Any, ndim: int) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return (slice(None),) * np.lib.array_utils.normalize_axis_index(axis, ndim) + (index,)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, ndim)
