"""The functions that make an array, which NumPy hands to nobody else."""

from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.arrays import holds_tensors
from ..core.dispatch import Function, stacked
from ..core.modes import current_modes
from ..forwarding import named_after
from ..ops.registry import cast, operand


def _converting(function: Function, first: str, copies: bool | None) -> Function:
    """np.array, or one of its kin, whose first parameter and default for `copy` differ."""

    def converted(
        data: Array, dtype: Any = None, order: Any = None, *, copy: bool | None = copies, ndmin: int = 0
    ) -> Array:
        whole = stacked(data)
        if whole is data and copy:
            whole = np.copy(whole, order or "K")
        result = whole if dtype is None else cast(whole, dtype)
        if copy is False and result is not data:
            raise ValueError(f"np.{function.__name__} cannot make this array with `copy=False`")
        return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result

    def convert(*args: Any, **options: Any) -> Array:
        if not args and first in options:
            args = (options.pop(first),)
        return (converted if args and holds_tensors(args[0]) else function)(*args, **options)

    converted.__qualname__ = f"np.{function.__name__} on tensors"  # for Python's error at another option
    return named_after(function, convert)


def _buffer(array: Array) -> Array:
    """A new array, in a form that takes what the transform at work computes."""
    _, in_transform, interpreter = current_modes()
    if isinstance(array, Tensor) or array.dtype.kind not in "biuf":
        return array
    return Tensor(array) if in_transform else interpreter.buffer(array) if interpreter else array


def _making_buffers(function: Function, make: Function) -> Function:
    return named_after(function, lambda *args, **options: _buffer(make(*map(stacked, args), **options)))


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **options: Any) -> Array:
    if not holds_tensors(fill_value):
        return np.full(shape, fill_value, dtype, order, **options)
    fill = operand(fill_value)
    return np.full_like(fill, fill, dtype, order, shape=shape, **options)


def _full_like(a: Array, fill_value: Any, *args: Any, **options: Any) -> Array:
    if isinstance(a, Tensor) or not holds_tensors(fill_value):
        return np.full_like(a, fill_value, *args, **options)
    like = np.zeros_like(a, *args, **options)
    return _full(like.shape, fill_value, like.dtype)


class _Joiner:
    """np.r_ or np.c_. `shaped` gives a part its axes, and the parts are joined along `axis`."""

    def __init__(self, original: Any, shaped: Function, axis: int) -> None:
        self.original, self.shaped, self.axis, self.__doc__ = original, shaped, axis, original.__doc__

    def __getitem__(self, key: Any) -> Array:
        if not holds_tensors(key):
            return self.original[key]
        items = key if type(key) is tuple else (key,)
        if isinstance(items[0], str):
            raise TypeError(f"np.r_ and np.c_ on tensors do not support the directive {items[0]!r}")
        parts = [np.r_[item] if type(item) is slice else operand(item) for item in items]
        dtype = np.result_type(*(x if type(x) in (int, float) else part for x, part in zip(items, parts)))
        return np.concatenate([self.shaped(cast(part, dtype)) for part in parts], self.axis)


# How each buffer is made. An "empty" one holds zeros, as `jit` needs the same numbers each time it traces.
_MAKERS: dict[Function, Function] = {
    np.zeros: np.zeros, np.ones: np.ones, np.empty: np.zeros, np.full: _full, np.eye: np.eye,
    np.identity: np.identity, np.zeros_like: np.zeros_like, np.ones_like: np.ones_like,
    np.empty_like: np.zeros_like, np.full_like: _full_like,
}  # fmt: skip

NAMESAKES: dict[str, Any] = {
    "array": _converting(np.array, "object", copies=True),
    "asarray": _converting(np.asarray, "a", copies=None),
    "asanyarray": _converting(np.asanyarray, "a", copies=None),
    "r_": _Joiner(np.r_, np.atleast_1d, 0),
    "c_": _Joiner(np.c_, lambda part: part.reshape(-1, 1) if part.ndim < 2 else part, -1),
    **{function.__name__: _making_buffers(function, make) for function, make in _MAKERS.items()},
}
