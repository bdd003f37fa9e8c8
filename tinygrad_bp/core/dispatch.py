"""How NumPy's functions, operators and methods find the ops, which register themselves here."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import LISTS, NUMBERS, FromReleasedGraph, HasValue, StandIn, Value, holds_tensors, read_only
from .errors import NO_RULE, NO_UFUNC_RULE, TO_BUFFER
from .spellings import Advising, without_torch_keywords

if TYPE_CHECKING:
    from .tensor import Tensor

Function = Callable[..., Any]

DIFFERENTIABLE: dict[Function, Function] = {}  # NumPy's function → ours
PLAIN: set[Function] = set()  # no derivative: these run on the values and return plain results
METHODS: dict[str, Function] = {}  # methods of tensors and of ufuncs, by name
OTHER_UFUNCS: dict[Function, Function] = {}  # another library's ufunc, or one that a user gave rules → ours
UFUNC_LOADERS: list[Callable[[], None]] = []  # these may add to it, when a ufunc turns up that has no rules

_REWRITE_OUT = f"write `buf = buf + t` for `buf += t`, or {TO_BUFFER}"


def name_of(function: Function) -> str:
    """The way to spell one of NumPy's functions, such as `np.linalg.det`."""
    module = getattr(function, "__module__", None) or "numpy"  # older ufuncs, and SciPy's, have none
    if module == "numpy" and not hasattr(np, function.__name__):
        return function.__name__
    return f"{module}.{function.__name__}".replace("numpy", "np", 1)


def supported_functions(differentiable: bool = True) -> list[str]:
    """The NumPy functions that record a gradient or, given `False`, those that have none and just work."""
    return sorted(map(name_of, DIFFERENTIABLE.keys() - PLAIN if differentiable else PLAIN))


def stacked(item: Any) -> Any:
    """A nested list that holds tensors, as one tensor. Anything else stays as it is."""
    return METHODS["array"](*item) if type(item) in LISTS and holds_tensors(item) else item


# To these, the outer list is several arrays, and not one.
_TAKE_SEVERAL = {
    np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.select,
    np.linalg.multi_dot,
}  # fmt: skip


def stacked_arguments(function: Function, args: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments of one of NumPy's functions, with a tensor for each list that stands for an array."""
    if function is np.block or LISTS.isdisjoint(map(type, (*args, *options.values()) if options else args)):
        return args, options
    stack = _each_stacked if function in _TAKE_SEVERAL else stacked
    return [*map(stack, args)], {key: stack(option) for key, option in options.items()}


def _each_stacked(items: Any) -> Any:
    return [*map(stacked, items)] if type(items) in LISTS else items


def _call_ours(function: Function, args: Any, options: dict[str, Any]) -> Any:
    ours = DIFFERENTIABLE[function]
    try:
        return ours(*args, **options)
    except TypeError:
        known = inspect.signature(ours).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
        if (unknown := [key for key in options if key not in known]) and not takes_any:
            message = f"{name_of(function)} on a tensor does not support the option `{unknown[0]}`"
            raise TypeError(message) from None
        if len(args) > len(known) and not any(p.kind is p.VAR_POSITIONAL for p in known.values()):
            message = f"{name_of(function)} on a tensor supports no option after `{[*known][-1]}`"
            raise TypeError(message) from None
        raise


def _values(item: Any, use: str | None, rewrite: str) -> Any:
    """Swap tensors for their values. Naming a `use` refuses those whose graph this would cut."""
    if isinstance(item, NumPyInterface):
        return read_only(item._as_constant(use, rewrite) if use else item._read())
    return type(item)(_values(part, use, rewrite) for part in item) if type(item) in (tuple, list) else item


def _on_values(function: Function, args: Any, options: dict[str, Any], use: str | None = None) -> Any:
    is_ufunc = isinstance(function, np.ufunc) and function.nout == 1 and not options
    rewrite = _REWRITE_OUT if use and "out=" in use else NO_UFUNC_RULE if is_ufunc else NO_RULE
    values = _values(args, use, rewrite)
    result = function(*values, **{key: _values(item, use, rewrite) for key, item in options.items()})
    if use and type(result) is np.ndarray and result.dtype.kind in "fc" and "out" not in options:
        return result.view(FromReleasedGraph) if FromReleasedGraph in map(type, values) else result
    return result


_FAMILIAR: set[type] = {*NUMBERS, np.ndarray}


def _has_own_turn(kinds: Iterable[type], protocol: str) -> bool:
    """Whether another library's arrays are among the operands, and want to answer NumPy's calls."""
    for kind in kinds:
        if kind not in _FAMILIAR:
            is_ours = kind.__module__.startswith("tinygrad_bp.") or issubclass(kind, HasValue | StandIn)
            defers = hasattr(kind, "__pandas_priority__")  # a table is taken by position, as an array
            if is_ours or defers:
                _FAMILIAR.add(kind)
            elif getattr(kind, protocol, usual := getattr(np.ndarray, protocol)) is not usual:
                return True
    return False


def _method(function: Any) -> Callable[..., Tensor]:
    return _forwarding(partial(_call_ours, function), name_of(function))


def _operator(ufunc: Function) -> Callable[[Any, Any], Tensor]:
    def operate(self: Any, other: Any) -> Any:
        if type(other) not in _FAMILIAR and _has_own_turn([type(other)], "__array_ufunc__"):
            return NotImplemented if other.__array_ufunc__ is None else ufunc(self, other)
        return DIFFERENTIABLE[ufunc](self, other)

    return operate


def _reflected(ufunc: Function) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: DIFFERENTIABLE[ufunc](other, self)


def _plain(function: Any) -> Callable[..., Any]:
    return _forwarding(partial(_on_values, function), name_of(function))


def _own(name: str, original: str) -> Callable[..., Tensor]:
    return _forwarding(lambda args, options: METHODS[name](*args, **options), f"{original}.{name}")


def _forwarding(run: Function, original: str) -> Function:
    def method(*args: Any, **options: Any) -> Any:
        return run(args, options and without_torch_keywords(name, args, options))

    name, method.__doc__ = original.rpartition(".")[2], f"As `{original}`."
    return method


class NumPyInterface(HasValue, Advising):
    """The part of `Tensor` that only forwards to the ops."""

    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves its operators to us

    if TYPE_CHECKING:

        def _read(self) -> Value: ...

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = inputs + options.get("out", ()) if options else inputs
        if len(arrays) > 1 and _has_own_turn(map(type, arrays), "__array_ufunc__"):
            return NotImplemented
        if method == "__call__" and not options:
            if ours := DIFFERENTIABLE.get(ufunc):
                return ours(*inputs)
            if ufunc not in OTHER_UFUNCS and ufunc not in PLAIN:
                for load in UFUNC_LOADERS:
                    load()
            if ufunc in OTHER_UFUNCS:
                return OTHER_UFUNCS[ufunc](*inputs)
        call = name_of(ufunc) + ("" if method == "__call__" else f".{method}")
        if call in METHODS and "out" not in options:
            return METHODS[call](*inputs, **options)
        use = f"`{call}`" + "".join(f" with {key}=" for key in options)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if method == "at" and isinstance(inputs[0], NumPyInterface):  # it would ignore the read-only flag
            raise TypeError(f"{use} cannot write to a tensor; use item assignment")
        return _on_values(function, inputs, options, None if ufunc in PLAIN else use)

    def __array_function__(self, function: Function, types: Any, args: Any, options: dict[str, Any]) -> Any:
        if len(types) > 1 and _has_own_turn(types, "__array_function__"):
            return NotImplemented
        if function in DIFFERENTIABLE:
            return _call_ours(function, *stacked_arguments(function, args, options))
        return _on_values(function, args, options, None if function in PLAIN else f"`{name_of(function)}`")

    def __getitem__(self, index: Any) -> Tensor:
        return METHODS["getitem"](self, index)  # type: ignore[no-any-return]

    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __mod__, __rmod__ = _operator(np.remainder), _reflected(np.remainder)
    __pow__, __rpow__ = _operator(np.power), _reflected(np.power)
    __matmul__, __rmatmul__ = _operator(np.matmul), _reflected(np.matmul)
    __neg__, __pos__, __abs__ = map(_method, (np.negative, np.positive, np.absolute))

    __lt__, __le__, __gt__, __ge__ = map(_plain, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_plain, (np.equal, np.not_equal))
    __hash__ = object.__hash__
    __floordiv__, __invert__ = map(_plain, (np.floor_divide, np.invert))
    __and__, __or__, __xor__ = map(_plain, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

    def __rfloordiv__(self: Any, other: Any) -> Any:
        return np.floor_divide(other, self)

    sum, mean, prod, var, std = map(_method, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, cumsum, cumprod = map(_method, (np.max, np.min, np.cumsum, np.cumprod))
    dot, trace, diagonal = map(_method, (np.dot, np.trace, np.diagonal))
    ravel, squeeze, swapaxes, repeat = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat))
    take, astype, exp, log, tanh = map(_method, (np.take, np.astype, np.exp, np.log, np.tanh))
    conj = conjugate = _method(np.real)  # unlike np.conjugate, these make no copy
    reshape, transpose, flatten, copy, clip = (
        _own(name, "ndarray") for name in ("reshape", "transpose", "flatten", "copy", "clip")
    )
    sigmoid, relu = _own("sigmoid", "tb"), _own("relu", "tb")
    argmax, argmin, argsort, nonzero = map(_plain, (np.argmax, np.argmin, np.argsort, np.nonzero))
    all, any, round = map(_plain, (np.all, np.any, np.round))

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return self.transpose()

    @property
    def real(self) -> Tensor:
        """The tensor itself, as it holds real numbers."""
        return _call_ours(np.real, (self,), {})  # type: ignore[no-any-return]

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return self.swapaxes(-1, -2)
