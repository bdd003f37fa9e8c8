"""The border between users' arrays and the engine's, which nobody may ever write to."""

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

    vars(call)["unshielded"] = function  # what `explain` writes out
    return call


def _copied(value: Any) -> Any:
    if type(value) in (list, tuple):
        return [*map(_copied, value)]
    return copy(value) if hasattr(value, "shape") and not isinstance(value, Symbolic) else value
