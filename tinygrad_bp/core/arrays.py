"""The border between users' arrays and the engine's, which nobody may ever write to."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, MutableMapping, MutableSequence, MutableSet, Sequence
from copy import copy as shallow_copy
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .errors import NO_SPARSE

# What a tensor holds.
Value: TypeAlias = NDArray[Any]
# What rules compute with: a value, a number, or a tensor if the rule is itself being differentiated.
# NumPy's functions take all of them, but its type stubs cannot say so.
Array: TypeAlias = Any

NUMBERS = frozenset({float, int, bool, np.float64, np.float32})
LISTS = frozenset({list, tuple})
_IMMUTABLE = NUMBERS | {type(None), type(...), str}
_PLAIN_BOUNDS = frozenset({int, type(None)})
_REAL_TYPES = frozenset("?bhilqnpBHILQNPefd")


class StandIn:
    """Answers NumPy's calls as an ndarray does, but has no numbers of its own to show.

    The engine runs on stand-ins as it does on arrays, and asks little more of them.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ndim: int
    level: int  # of two stand-ins that meet, the one of the higher level answers

    def __copy__(self) -> Self:
        raise NotImplementedError

    def rarely(self) -> bool:
        raise NotImplementedError

    def attempt(self, first: Callable[[], Any], function: Callable[..., Any], args: Any, options: Any) -> Any:
        """`first()`, or if that needs real arrays, `function` called on them."""
        raise NotImplementedError


def top_stand_in(items: Any, top: Any = None) -> Any:
    """The stand-in of the highest level among `items`, or in the tuples and lists among them, or `None`."""
    for item in items:
        if (kind := type(item)) is np.ndarray:
            continue
        if issubclass(kind, StandIn):
            top = item if top is None or item.level > top.level else top
        elif kind is tuple or kind is list:
            top = top_stand_in(item, top)
    return top


def rarely(condition: Array) -> bool:
    """Whether a rare condition holds anywhere. What the caller does then must be right in any case."""
    return condition.rarely() if issubclass(type(condition), StandIn) else bool(np.count_nonzero(condition))


def possibly(condition: Array) -> bool:
    """The same for a condition that is not rare, which a stand-in always takes to hold."""
    return issubclass(type(condition), StandIn) or bool(np.count_nonzero(condition))


class HasValue:
    """The base of `Tensor`, for the files that come before it."""

    def _as_constant(self, use: str, rewrite: str = "") -> Value:
        raise NotImplementedError

    def _is_finished(self) -> bool:
        raise NotImplementedError


def holds_tensors(item: Any) -> bool:
    """Whether it is a tensor or a stand-in, or a nested list with one, which NumPy should not convert."""
    kind = type(item)
    if kind in LISTS:
        return not NUMBERS.issuperset(map(type, item)) and any(map(holds_tensors, item))
    return not item._is_finished() if issubclass(kind, HasValue) else issubclass(kind, StandIn)


class FromReleasedGraph(np.ndarray[Any, Any]):
    """An array that was computed from an intermediate after its `backward()`, as by `A.dot(h)`.

    It is good for logging and plotting. In a new graph it would pass for a constant, so there it is refused.
    """

    __array_priority__ = 1.0  # so that `A.dot(h)` gives one too

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Self | Any:
        if return_scalar:
            return array[()]
        return array.view(FromReleasedGraph if array.dtype.kind == "f" else np.ndarray)


def as_array(data: Any, copy: bool, dtype: DTypeLike | None = None) -> Array:
    """Turn users' data into an array of real numbers."""
    if type(data) is not np.ndarray:
        if isinstance(data, HasValue):
            data = data._as_constant("converting it to an ndarray")
        if issubclass(type(data), StandIn):
            return np.copy(data if dtype is None else np.astype(data, dtype))
        if isinstance(data, np.matrix):
            raise TypeError("`*` and `**` mean other things for np.matrix; pass `np.asarray(matrix)`")
        if isinstance(data, np.ndarray) and hasattr(data, "mask"):
            raise TypeError("a masked array would lose its mask here; pass `array.filled(value)`")
    array = np.array(data, copy=copy or None)
    if array.dtype.char not in _REAL_TYPES:
        if array.dtype == object and hasattr(data, "dtypes"):  # a table whose columns differ in type
            return as_array(array.tolist(), copy, dtype)
        if hasattr(data, "toarray"):
            raise TypeError(NO_SPARSE)
        raise TypeError(f"tensors hold booleans, integers or floats of up to 64 bits, not {array.dtype}")
    return array if dtype is None else as_array(array.astype(dtype, copy=False), copy=False)


def as_result(out: Array) -> Array:
    """What a forward function returned, as a tensor's value."""
    return out if isinstance(out, np.floating | StandIn) else as_array(out, copy=False)


def read_only(value: Array) -> Array:
    if type(value) is np.ndarray:
        value = value.view()
        value.setflags(write=False)
    return value


def own_operands(args: list[Array], parents: Sequence[object], copy: bool) -> None:
    """Turn the arguments that came from no tensor into arrays."""
    for i, arg in enumerate(args):
        if parents[i] is None and type(arg) not in NUMBERS:
            if (type(arg) is np.ndarray and arg.dtype.char in _REAL_TYPES) or isinstance(arg, StandIn):
                args[i] = arg.__copy__() if copy else arg
                continue
            if copy and type(arg) is FromReleasedGraph:
                raise RuntimeError(
                    "this array was computed from a tensor whose graph an earlier backward() released, and "
                    "would count as a constant. If it is one, compute it from `t.detach()`; otherwise pass "
                    "retain_graph=True to that call, and write `X @ t` for `X.dot(t)`"
                )
            args[i] = as_array(arg, copy)


def own_options(options: dict[str, Any], copy: bool) -> None:
    """Put options, such as an index or a mask, out of the reach of later writes."""
    for key, option in options.items():
        if type(option) not in _IMMUTABLE:
            options[key] = _snapshot(option, copy)


def _snapshot(option: Any, copy: bool) -> Any:
    kind = type(option)
    if kind is np.ndarray:
        return option.__copy__() if copy else option
    if kind in (tuple, list, deque):
        return kind([item if type(item) in _IMMUTABLE else _snapshot(item, copy) for item in option])
    if kind is slice:
        bounds = option.start, option.stop, option.step
        if _PLAIN_BOUNDS.issuperset(map(type, bounds)):
            return option
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if kind in _IMMUTABLE or issubclass(kind, (np.generic, np.dtype)):
        return option
    if kind is dict:
        return {key: _snapshot(item, copy) for key, item in option.items()}
    if isinstance(option, HasValue):
        return option._as_constant("passing it as an option", "pass it as a positional input with a rule")
    if isinstance(option, np.ndarray | StandIn):
        return shallow_copy(option) if copy else option
    is_mutable = isinstance(option, MutableSequence | MutableMapping | MutableSet) or hasattr(
        kind, "__array__"
    )
    return shallow_copy(option) if is_mutable else option
