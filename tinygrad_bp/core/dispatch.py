"""How NumPy's functions, operators and methods find the ops, which register themselves here."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import Array, read_only

if TYPE_CHECKING:
    from .tensor import Tensor

Function = Callable[..., Any]

DIFFERENTIABLE: dict[Function, Function] = {}  # NumPy's function → ours
PLAIN: set[Function] = set()  # no derivative: these run on the values and return plain results
METHODS: dict[str, Function] = {}  # methods of tensors and of ufuncs, by name


def name_of(function: Function) -> str:
    """The way to spell one of NumPy's functions, such as `np.linalg.det`."""
    module = getattr(function, "__module__", None) or "numpy"  # older ufuncs, and SciPy's, have none
    if module == "numpy" and not hasattr(np, function.__name__):
        return function.__name__
    return f"{module}.{function.__name__}".replace("numpy", "np", 1)


def supported_functions(differentiable: bool = True) -> list[str]:
    """The NumPy functions that record a gradient or, given `False`, those that have none and just work."""
    return sorted(map(name_of, DIFFERENTIABLE.keys() - PLAIN if differentiable else PLAIN))


def _values(item: Any, use: str | None) -> Any:
    """Swap tensors for their values. Naming a `use` refuses those whose graph this would cut."""
    if isinstance(item, NumPyInterface):
        if use:
            item._refuse_to_cut(use, _REWRITE_OUT if "out=" in use else _REWRITE_FUNCTION)
        return read_only(item._read())
    return type(item)(_values(part, use) for part in item) if type(item) in (tuple, list) else item


_REWRITE_OUT = "write `buf = buf + t` for `buf += t`, or make the buffer with np.zeros_like(t)"
_REWRITE_FUNCTION = "it has no rule; compose it from tb.supported_functions(), or declare it with tb.op"


def _on_values(function: Function, args: Any, options: dict[str, Any], use: str | None = None) -> Any:
    return function(*_values(args, use), **{key: _values(item, use) for key, item in options.items()})


def _method(function: Any) -> Callable[..., Tensor]:
    return _documented(lambda *args, **options: DIFFERENTIABLE[function](*args, **options), function)


def _operator(ufunc: Function) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: DIFFERENTIABLE[ufunc](self, other)


def _reflected(ufunc: Function) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: DIFFERENTIABLE[ufunc](other, self)


def _plain(function: Any) -> Callable[..., Any]:
    return _documented(lambda *args, **options: _on_values(function, args, options), function)


def _own(name: str, original: Any = None) -> Callable[..., Tensor]:
    return _documented(lambda *args, **options: METHODS[name](*args, **options), original or f"tb.{name}")


def _documented(method: Function, original: Any) -> Function:
    method.__doc__ = f"As `{original if isinstance(original, str) else name_of(original)}`."
    return method


class NumPyInterface:
    """The part of `Tensor` that only forwards to the ops."""

    _read: Callable[..., Array]
    _refuse_to_cut: Callable[..., None]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc in DIFFERENTIABLE:
            return DIFFERENTIABLE[ufunc](*inputs)
        call = name_of(ufunc) + ("" if method == "__call__" else f".{method}")
        if call in METHODS and "out" not in options:
            return METHODS[call](*inputs, **options)
        use = f"`{call}`" + "".join(f" with {key}=" for key in options)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if method == "at" and isinstance(inputs[0], NumPyInterface):  # it would ignore the read-only flag
            raise TypeError(f"{use} cannot write to a tensor; use item assignment")
        return _on_values(function, inputs, options, None if ufunc in PLAIN else use)

    def __array_function__(self, function: Function, types: Any, args: Any, options: dict[str, Any]) -> Any:
        if function in DIFFERENTIABLE:
            return DIFFERENTIABLE[function](*args, **options)
        return _on_values(function, args, options, None if function in PLAIN else f"`{name_of(function)}`")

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
    dot, trace, diagonal, clip = map(_method, (np.dot, np.trace, np.diagonal, np.clip))
    ravel, squeeze, swapaxes, repeat = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat))
    take, copy, astype, exp, log, tanh = map(_method, (np.take, np.copy, np.astype, np.exp, np.log, np.tanh))
    reshape, transpose, flatten = (
        _own(name, f"ndarray.{name}") for name in ("reshape", "transpose", "flatten")
    )
    sigmoid, relu = map(_own, ("sigmoid", "relu"))
    argmax, argmin, argsort, nonzero = map(_plain, (np.argmax, np.argmin, np.argsort, np.nonzero))
    all, any, round = map(_plain, (np.all, np.any, np.round))

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes swapped."""
        return self.swapaxes(-1, -2)
