"""Helpers for telling NumPy which of its functions an op or a composition stands in for."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Protocol, TypeVar, overload

import numpy as np

from ..core import Array, StandIn, Tensor, Value
from ..core.arrays import FromReleasedGraph, as_array
from ..core.dispatch import DIFFERENTIABLE, Function, name_of, stacked
from ..core.shares import broadcasts

F = TypeVar("F", bound=Function)

_OPERANDS = (Tensor, np.generic, StandIn, FromReleasedGraph)
_HALF, _DOUBLE = np.dtype(np.float16), np.dtype(np.float64)


class TensorForTensor(Protocol):
    """The type of a function that gives a tensor if its first or second argument is one."""

    @overload
    def __call__(self, x: Tensor, /, *args: Any, **options: Any) -> Tensor: ...
    @overload
    def __call__(self, x: object, weight: Tensor, /, *args: Any, **options: Any) -> Tensor: ...
    @overload
    def __call__(self, *, input: Tensor, **options: Any) -> Tensor: ...
    @overload
    def __call__(self, *args: Any, **options: Any) -> Any: ...


class SameKind(Protocol):
    """The same for a function that has no other arrays among its arguments."""

    @overload
    def __call__(self, x: Tensor, /, *args: Any, **options: Any) -> Tensor: ...
    @overload
    def __call__(self, x: Value, /, *args: Any, **options: Any) -> Value: ...
    @overload
    def __call__(self, *, input: Tensor, **options: Any) -> Tensor: ...
    @overload
    def __call__(self, *args: Any, **options: Any) -> Any: ...


def same_kind(function: Function) -> SameKind:
    return function


def tensor_for_tensor(function: Function) -> TensorForTensor:
    return function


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
    bare = getattr(ours, "__wrapped__", ours)
    names = bare.__code__.co_varnames[: bare.__code__.co_argcount]
    defaults = dict(zip(names[::-1], (bare.__defaults__ or ())[::-1]))
    unsupported = [(i, name) for i, name in enumerate(names) if ours.__annotations__.get(name) is Unsupported]

    @wraps(ours)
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
    if type(x) is np.ndarray or isinstance(x, _OPERANDS):
        return x
    whole = stacked(x)
    return as_array(x, copy=False) if whole is x else whole


def floating(x: Any) -> Array:
    x = x if type(x) is Tensor else operand(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def cast(x: Any, dtype: Any) -> Array:
    """Apply NumPy's usual `dtype=None` option."""
    return operand(x) if dtype is None else operand(x).astype(dtype, copy=False)


def in_float32(function: F) -> F:
    """Given float16, in which sums stall at 2,048 and squares overflow at 256, round only the result."""
    first = function.__code__.co_varnames[0]

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if not args and first in options:
            args = (options.pop(first),)
        if not args or getattr(args[0], "dtype", _DOUBLE) != _HALF or options.get("dtype"):
            return function(*args, **options)
        given = [x.dtype for x in (*args, *options.values()) if isinstance(x, Tensor | np.ndarray)]
        dtype = np.result_type(*(dtype for dtype in given if dtype.kind == "f"), _HALF)
        result = function(args[0].astype(np.float32), *args[1:], **options)
        return result.astype(dtype, copy=False) if result.dtype == np.float32 else result

    return call  # type: ignore[return-value]


def reusing(own: Array, ufunc: np.ufunc, *operands: Array) -> Array:
    """`ufunc(*operands)`, if possible into the memory of `own`, which nobody else needs."""
    if type(own) is not np.ndarray:
        return ufunc(*operands)
    for x in operands:
        if x is not own and type(x) is not float and (type(x) is not np.ndarray or x.dtype is not own.dtype):
            return ufunc(*operands)
    return ufunc(*operands, out=own)


def plus(own: Array, term: Array) -> Array:
    """`own + term`, in the memory of `own` if that is large, since nobody else needs it."""
    if type(own) is np.ndarray and own.size > 4096 and broadcasts(getattr(term, "shape", ()), own.shape):
        return reusing(own, np.add, own, term)
    return own + term


vars(plus)["on_arrays"] = np.add  # what `explain` prints


def bounded(extreme: np.ufunc, x: Array, bound: float) -> Array:
    """`np.maximum(x, bound)` or `np.minimum`, which are three times as fast on an array of the bound."""
    if type(x) is np.ndarray and x.size > 4096 and x.dtype.kind == "f":
        (out := np.empty_like(x)).fill(bound)
        return extreme(x, out, out=out)
    return extreme(x, bound)


def along(axis: int, index: Any, ndim: int) -> tuple[Any, ...]:
    """The index that applies `index` to one axis."""
    return (slice(None),) * np.lib.array_utils.normalize_axis_index(axis, ndim) + (index,)


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, ndim)
