"""Symbols: stand-ins for arrays, which note every NumPy call that is made on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..core import Array, Tensor
from ..core.arrays import Symbolic, example_of
from ..core.dispatch import Function
from ..core.modes import using
from ..trees import leaves, tree_map

_ABOUT_LAYOUT = {np.shape, np.ndim, np.size, np.result_type, np.may_share_memory, np.iscomplexobj}
_VALUES_DECIDE_SHAPE = {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.extract, np.compress}
_LAYOUT_ATTRIBUTES = {"shape", "ndim", "size", "dtype", "itemsize", "base", "flags"}
_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "astype", "clip", "copy", "cumprod", "cumsum", "diagonal",
    "dot", "flatten", "max", "mean", "min", "prod", "ravel", "repeat", "reshape", "round", "squeeze", "std",
    "sum", "swapaxes", "take", "trace", "transpose", "var",
}  # fmt: skip


class TraceError(TypeError):
    """The function does something that a fixed list of NumPy calls cannot repeat."""


@dataclass(frozen=True)
class Member:
    """A method or attribute of an array, as a function of that array."""

    __name__: str
    called: bool = True

    def __call__(self, array: Array, *args: Any, **options: Any) -> Array:
        member = getattr(array, self.__name__)
        return member(*args, **options) if self.called else member


def _refused(what: str, fix: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        raise TraceError(f"cannot trace {what}: {fix}")

    return refuse


_branch = _refused("a branch on a value", "later calls would follow the same branch. Use np.where")
_number = _refused(
    "turning a value into a Python number, as .item() and float() do",
    "later calls would reuse that number. Keep it an array, or return it and convert it outside",
)
_conversion = _refused(
    "turning a value into an ndarray, as np.array(x), `.data` and `table[x]` do",
    "later calls would reuse that array. Use np.stack, .detach(), or tb.Tensor(table)[x]",
)
_write = _refused("an in-place write to an array", "write `x = x + y`, use np.where, or write to a tensor")
_mask = _refused(
    "a boolean mask, or another selection whose size depends on values", "use np.where(mask, x, 0)"
)


class Symbol(Symbolic, NDArrayOperatorsMixin):
    """The result of `function(*args, **options)`, or an input if there is no function."""

    def __init__(self, tape: Tape, example: Array, function: Any, args: Any, options: Any) -> None:
        self.tape, self.example, self.position = tape, example, len(tape.symbols)
        self.function, self.args, self.options = function, args, options
        self.operands: list[Symbol] = symbols_in((args, options))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if options.get("out", [None])[0] is self and isinstance(self.example, np.generic):
            del options["out"]  # `+=` on a scalar makes a new one
        if any(isinstance(item, Tensor) for item in inputs) and "out" not in options:
            return NotImplemented  # the tensor records the op, and comes back with its value
        if method == "at":
            _write()
        inputs = tuple(np.asarray(item) if isinstance(item, list | tuple) else item for item in inputs)
        return self.tape.record(ufunc if method == "__call__" else getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Function, types: Any, args: Any, options: Any) -> Any:
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented
        if function in _ABOUT_LAYOUT:
            return function(*tree_map(example_of, args), **options)
        if function in _VALUES_DECIDE_SHAPE or (function is np.where and len(args) == 1):
            _mask()
        return self.tape.record(function, args, options)

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT_ATTRIBUTES:
            return getattr(self.example, name)
        if name in ("T", "mT"):
            return self.tape.record(Member(name, called=False), (self,), {})
        if name in _METHODS:
            return lambda *args, **options: self.tape.record(Member(name), (self, *args), options)
        raise AttributeError(f"cannot trace the array attribute `{name}`")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that the user's `isinstance(x, np.ndarray)` takes the branch that it takes without `jit`."""
        return type(self.example) if isinstance(self.example, np.ndarray | np.generic) else Symbol

    def __getitem__(self, index: Any) -> Any:
        return self.tape.record(operator.getitem, (self, index), {})

    def __len__(self) -> int:
        return len(self.example)

    def __iter__(self) -> Iterator[Symbol]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"

    def __format__(self, spec: str) -> str:
        return _number() if spec else repr(self)

    __hash__ = object.__hash__
    __bool__ = _branch
    __float__ = __int__ = __index__ = item = tolist = _number
    __array__ = _conversion
    __setitem__ = fill = sort = _write
    nonzero = _mask


def symbols_in(tree: Any) -> list[Symbol]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Symbol)]


class Tape:
    """The symbols of one trace, in order. A call that was made before gives the same symbol again."""

    def __init__(self) -> None:
        self.symbols: list[Symbol] = []
        self.draws: list[Symbol] = []  # random ops, which are neither shared nor dropped
        self.end_of_forward = 0  # the position at which the backward pass begins
        self.failure: Exception | None = None  # a call that failed for these values, and may not for others
        self.known: dict[Hashable, Any] = {}
        self._constants: dict[Hashable, Array] = {}

    def new(self, example: Array, function: Any = None, args: Any = (), options: Any = None) -> Symbol:
        self.symbols.append(Symbol(self, example, function, args, options or {}))
        return self.symbols[-1]

    def draw(self, function: Function, options: dict[str, Any]) -> Symbol:
        self.draws.append(self.new(function(**options), function, (), options))
        return self.draws[-1]

    def record(self, function: Function, args: Any, options: dict[str, Any]) -> Any:
        if options.get("out") is not None:
            _write()
        index = args[1] if function is operator.getitem else options.get("index")
        if any(symbol.dtype == np.bool_ for symbol in symbols_in(index)):
            _mask()
        args, options = tree_map(self._owned, (args, options))
        if self.end_of_forward and function is np.multiply and not options:
            args = _with_plain_factor(*args)
            if type(args[1]) is float and args[1] == 1 and args[0].dtype.kind == "f":
                return args[0]
        key = (function, fingerprint((args, options)))
        if key not in self.known:
            self.known[key] = self._evaluate(function, args, options)
        return self.known[key]

    def _owned(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            leaf._refuse_to_cut("an array's method", "write `X @ w` for `X.dot(w)`, or call the np function")
            leaf = leaf._read()
        if isinstance(leaf, Symbol) and leaf.tape is not self:
            raise TraceError("a traced value was kept after its call; return it instead of storing it")
        if issubclass(type(leaf), np.ndarray):
            return self._constants.setdefault(fingerprint(leaf), np.array(leaf))
        return leaf

    def _evaluate(self, function: Function, args: Any, options: dict[str, Any]) -> Any:
        try:
            with using(tracer=None):
                result = function(*tree_map(example_of, args), **tree_map(example_of, options))
        except (ValueError, ArithmeticError, IndexError) as error:
            self.failure = error
            raise
        if result is None:
            _write()
        if type(result) is float:  # a user's op may return one
            return self.record(np.float64, (self.new(result, function, args, options),), {})
        if isinstance(result, tuple | list):
            whole = self.new(result, function, args, options)
            parts = [self.new(part, operator.getitem, (whole, i)) for i, part in enumerate(result)]
            return getattr(result, "_make", type(result))(parts)
        if not isinstance(result, np.ndarray | np.generic):
            _number()
        return self.new(result, function, args, options)

    def calls(self) -> list[Hashable]:
        """Everything on the tape, for comparing two traces."""
        return [
            (getattr(s.function, "__code__", s.function), fingerprint((s.args, s.options)))
            for s in self.symbols
        ]


def _with_plain_factor(a: Array, b: Array) -> tuple[Array, Array]:
    """Write a constant factor whose entries are all equal, such as a sum's gradient, as one number."""
    symbol, factor = (a, b) if isinstance(a, Symbol) else (b, a)
    if issubclass(type(factor), np.ndarray | np.floating) and factor.dtype == symbol.dtype and factor.size:
        fits = factor.dtype.kind == "f" and np.broadcast_shapes(factor.shape, symbol.shape) == symbol.shape
        if fits and np.all(factor == factor.flat[0]):
            number = float(factor.flat[0])
            return (symbol, number) if number == 1 or symbol is a else (number, symbol)
    return a, b


def fingerprint(item: Any) -> Any:
    """A key that is equal only for values that behave alike: 2 differs from 2.0, and 0.0 from −0.0."""
    if isinstance(item, Symbol):
        return item.position
    if isinstance(item, np.ndarray | np.generic):
        return type(item), item.shape, item.dtype, item.tobytes()
    if isinstance(item, tuple | list):
        return type(item), *map(fingerprint, item)
    if isinstance(item, dict):
        return dict, *map(fingerprint, item.items())
    if isinstance(item, float | slice):
        return type(item), repr(item)
    return type(item), item if isinstance(item, Hashable) else id(item)
