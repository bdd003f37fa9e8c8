"""The border between users' arrays and the engine's, which nobody may ever write to."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

# What rules compute with: an ndarray, a NumPy scalar, a tensor (in a nested derivative) or a symbol.
Array: TypeAlias = Any

_REAL_TYPES = frozenset("?bhilqnpBHILQNPefd")


class Symbolic:
    """Base of the stand-ins for arrays that `jit` sends through the engine."""

    example: Array


def example_of(value: Array) -> Array:
    return value.example if isinstance(value, Symbolic) else value


def as_array(data: Any, copy: bool, dtype: Any = None) -> Array:
    """Turn users' data into an array of real numbers."""
    if type(data) is not np.ndarray:
        if isinstance(data, Symbolic):
            return data if dtype is None else np.astype(data, dtype)  # type: ignore[call-overload]
        if isinstance(data, np.ndarray) and hasattr(data, "mask"):
            raise TypeError("a masked array would lose its mask here; pass `array.filled(value)`")
    array = np.array(data, copy=copy or None)
    if array.dtype.char not in _REAL_TYPES:
        raise TypeError(f"tensors hold booleans, integers or floats of up to 64 bits, not {array.dtype}")
    return array if dtype is None else as_array(array.astype(dtype, copy=False), copy=False)


def read_only(value: Array) -> Array:
    if type(value) is np.ndarray:
        value = value.view()
        value.setflags(write=False)
    return value


def shielded(function: Any, writable: int | None = None) -> Any:
    """Keep a user's forward function or rule from changing the graph's arrays, now or later.

    Its arguments are read-only, except for a copy of the one at `writable`, and its result is copied.
    """
    home = str(getattr(function, "__module__", "")).partition(".")[0]
    if function is None or isinstance(function, np.ufunc) or home in ("numpy", "_operator", "tinygrad_bp"):
        return function

    @wraps(function, updated=())
    def call(*args: Any, **options: Any) -> Any:
        args = tuple(_copied(arg) if i == writable else read_only(arg) for i, arg in enumerate(args))
        return _copied(function(*args, **{key: read_only(option) for key, option in options.items()}))

    return call


def _copied(value: Any) -> Any:
    if type(value) in (list, tuple):
        return [*map(_copied, value)]
    return copy(value) if hasattr(value, "shape") and not isinstance(value, Symbolic) else value


class Data(np.ndarray[Any, Any]):
    """What `tensor.data` returns. A write gives the tensor a new array, so graphs keep the old one."""

    tensor: Any = None
    source: Array = None  # the tensor's value, of which this is the whole; slices have none

    def __array_finalize__(self, parent: Any) -> None:
        if not self.flags.owndata:
            self.tensor = getattr(parent, "tensor", None)

    @classmethod
    def of(cls, tensor: Any, value: Array) -> "Data":
        data: Data = read_only(np.asarray(value)).view(cls)
        data.tensor, data.source = tensor, value
        return data

    def _write(self, change: Callable[[Array], object], in_place: bool = False) -> Array:
        if self.flags.writeable:  # a copy, which is the user's own
            change(self.view(np.ndarray))
            return self
        array = np.array(self)
        change(array)
        if self.source is None and in_place:  # a slice: stale until `t.data[i] -= x` assigns it back
            self.tensor._unmerged |= {id(array)}
            return array
        if self.tensor._value is not self.source:
            raise ValueError("this is a read-only slice or old copy of `.data`; write `t.data[i, j] = x`")
        self.tensor._replace(array)
        return Data.of(self.tensor, array)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._write(lambda array: array.__setitem__(index, value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        target = inputs[0] if method == "at" else options.get("out", [None])[0]

        def run(array: Array) -> Any:
            def plain(x: Any) -> Any:
                if type(x) is tuple:
                    return tuple(map(plain, x))
                return array if x is target else x.view(np.ndarray) if isinstance(x, Data) else x

            return getattr(ufunc, method)(*plain(inputs), **{key: plain(x) for key, x in options.items()})

        return target._write(run, in_place=method != "at") if isinstance(target, Data) else run(target)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))
