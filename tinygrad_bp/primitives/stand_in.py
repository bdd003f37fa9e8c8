"""The base of `jit`'s symbols and `vmap`'s batches: an array in all but its numbers.

It turns each NumPy call into primitives. A subclass says what a primitive does, in `bind`.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..core import Array, StandIn, Tensor, Value
from ..core.access import constant_of
from ..core.arrays import top_stand_in
from ..core.dispatch import DIFFERENTIABLE, METHODS, Function, name_of, stacked
from ..core.shares import broadcasts
from ..core.spellings import ADVICE
from ..trees import tree_map
from .indexing import converted, layout_of, read, stretched, written
from .kinds import Member, Primitive, Shape
from .lowering import COMPARISONS, LOWERINGS, elementwise, result_type
from .routines import never_repeats

_ABOUT_SHAPE = {np.shape, np.ndim, np.size, np.tril_indices_from, np.triu_indices_from}
_VALUES_DECIDE_SHAPE = {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.extract, np.compress}
_LAPACK = {
    np.linalg.cholesky, np.linalg.det, np.linalg.eigh, np.linalg.inv, np.linalg.slogdet, np.linalg.solve,
    np.linalg.svd,
}  # fmt: skip
_PYTHONS_OWN = {
    np.add, np.subtract, np.multiply, np.divide, np.power, np.negative, np.absolute, np.floor_divide,
    np.remainder, *COMPARISONS,
}  # fmt: skip
_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "astype", "clip", "copy", "cumprod", "cumsum", "diagonal",
    "dot", "flatten", "max", "mean", "min", "prod", "ravel", "repeat", "reshape", "round", "squeeze", "std",
    "sum", "swapaxes", "take", "trace", "transpose", "var",
}  # fmt: skip
_OWN_SIGNATURE: dict[str, Function] = {
    "reshape": lambda x, *shape, **how: np.reshape(x, shape[0] if len(shape) == 1 else shape, **how),
    "transpose": lambda x, *axes: np.transpose(x, axes[0] if len(axes) == 1 else axes or None),
    "copy": lambda x, order="C": x.duplicate(x.kind),
    "astype": LOWERINGS[np.astype],
    "T": np.transpose,
    "mT": lambda x: np.swapaxes(x, -1, -2),
}
_NUMBER_TYPES = {"f": float, "i": int, "u": int, "b": bool}


@dataclass
class Memory:
    """What an array and its views would share. After a write through one, the others are out of date."""

    writes: int = 0
    is_callers: bool = False
    on_write: Callable[[Array], None] | None = None


class Lowering(StandIn, NDArrayOperatorsMixin):
    kind: type  # what `isinstance` takes it for: np.ndarray, a NumPy scalar's type or a Python number's

    def __init__(self, content: Any, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._content, self.shape, self.dtype = content, shape, dtype
        self.ndim, self.kind = len(shape), np.ndarray if shape else dtype.type
        self.memory: Memory | None = None
        self.base: Memory | None = None
        self._writes_seen = 0
        self._cut_from: tuple[Lowering, Any] | None = None  # the array and the index, if it is a slice

    # What a subclass provides

    def bind(self, primitive: Primitive, operands: Sequence[Array], options: dict[str, Any]) -> Array:
        raise NotImplementedError

    def call_opaquely(self, function: Function, args: Sequence[Any], options: dict[str, Any]) -> Any:
        """Call a function that works only on real arrays."""
        raise NotImplementedError

    def holding(self, array: Value) -> Self:
        """A stand-in of this kind for a constant."""
        raise NotImplementedError

    def refuse(self, what: str, fix: str) -> NoReturn:
        raise NotImplementedError

    # Views and writes

    @property
    def content(self) -> Any:
        if self.memory is not None and self.memory.writes != self._writes_seen:
            self.refuse(
                "an in-place write to an array that has a view", "write `x = x + y`, or copy the view"
            )
        return self._content

    def viewing(self, other: Any) -> Self:
        if isinstance(other, Lowering):
            self.base = self.memory = other.memory = other.memory or Memory()
            self._writes_seen = self.memory.writes
        return self

    def duplicate(self, kind: type = np.ndarray) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _content=self.content, kind=kind)
        copy.memory, copy.base, copy._writes_seen, copy._cut_from = None, None, 0, None
        return copy

    def __copy__(self) -> Self:
        return self.duplicate(self.kind)

    def __deepcopy__(self, memo: object) -> Self:
        return self.duplicate(self.kind)

    def reporting_writes_to(self, listener: Callable[[Array], None]) -> Self:
        copy = self.duplicate()
        copy.memory = Memory(on_write=listener)
        return copy

    def _overwrite(self, new: Array) -> Self:
        new = new if isinstance(new, StandIn) else self.holding(new)
        new = stretched(converted(new, self.dtype), self.shape).duplicate()  # it may be a view of `self`
        memory = self.memory = self.memory or Memory()
        if self._cut_from is not None:  # as in `x[0] += 1`, after which x must still be usable
            whole, index = self._cut_from
            whole[index] = new
        elif memory.is_callers or new.level != self.level or (memory.on_write and self.base):
            self._refuse_write()
        else:
            memory.writes += 1
            if memory.on_write:
                memory.on_write(new)
        self._content, self._writes_seen = new.content, memory.writes
        return self

    def __setitem__(self, index: Any, values: Any) -> None:
        index, values = self._without_tensors((index, stacked(values)))
        self._overwrite(written(self, index, values, add=False))

    # NumPy's calls

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (target,) = options.pop("out", [None])
        if isinstance(target, Tensor) or (target is None and any(isinstance(x, Tensor) for x in inputs)):
            return NotImplemented  # the tensor records the op, and comes back with its value
        if method == "at" or (target is not None and not isinstance(target, Lowering)):
            self._refuse_write()
        if target is not None and target.kind is not np.ndarray:
            return getattr(ufunc, method)(*inputs, **options)  # `+=` on a scalar makes a new one
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        result = _dispatch(function, inputs if target is None else self._without_tensors(inputs), options)
        if target is None:
            return result
        is_castable = np.can_cast(result.dtype, target.dtype, "same_kind")
        if not (is_castable and broadcasts(result.shape, target.shape)):
            raise ValueError(f"{result.dtype} {result.shape} does not fit into {target.dtype} {target.shape}")
        return target._overwrite(result)

    def __array_function__(self, function: Function, types: Any, args: Any, options: Any) -> Any:
        if any(issubclass(kind, Tensor) for kind in types):
            return NotImplemented
        if function in _ABOUT_SHAPE:
            return function(layout_of(self.shape), *args[1:], **options)
        if function is np.result_type:
            return result_type(*args)
        if function in (np.may_share_memory, np.shares_memory):
            return self.memory is not None and all(getattr(x, "memory", None) is self.memory for x in args)
        if function in (np.iscomplexobj, np.isrealobj):
            return function is np.isrealobj
        if function in _VALUES_DECIDE_SHAPE or (function is np.where and len(args) == 1):
            self.refuse_selection()
        if options.get("out") is not None:
            self._refuse_write()
        return _dispatch(function, args, options, self)

    def __getitem__(self, index: Any) -> Any:
        index = self._without_tensors(index)
        part = _dispatch(operator.getitem, (self, index), {})
        if self.memory is not None and part.memory is self.memory and never_repeats(index):
            part._cut_from = self, index
        return part

    def __getattr__(self, name: str) -> Any:
        if name in ("T", "mT", "real"):
            return _dispatch(Member(name, called=False), (self,), {})
        if name in ("conj", "conjugate"):
            return lambda: self.real
        if name in _METHODS:
            return lambda *args, **options: _dispatch(
                Member(name), (self, *self._without_tensors(args)), options
            )
        advice = f": {ADVICE[name]}" if name in ADVICE else ""
        raise AttributeError(f"a traced or batched array has no attribute `{name}`{advice}")

    def numpy_call(self, function: Function, args: Sequence[Any], options: dict[str, Any]) -> Any:
        """In primitives if possible: directly, or through the composition that tensors use."""
        if isinstance(function, np.ufunc) and function.nout == 1 and not (function.signature or options):
            if function not in _PYTHONS_OWN or any(x.__class__ not in (int, float, bool) for x in args):
                return elementwise(function, *args)
            # To Python, True + True is 2.
            result = elementwise(function, *(converted(x, int) if x.__class__ is bool else x for x in args))
            result.kind = _NUMBER_TYPES[result.dtype.kind]
            return result
        if isinstance(function, Member):
            name = function.__name__
            return (_OWN_SIGNATURE.get(name) or METHODS.get(name) or getattr(np, name))(*args, **options)
        composed = DIFFERENTIABLE.get(function)
        if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
            composed = METHODS.get(f"{name_of(owner)}.{function.__name__}")
        if function is operator.getitem:
            return read(*args)
        if function in LOWERINGS and _accepts(LOWERINGS[function], len(args), *options):
            composed = LOWERINGS[function]
        if composed is None or function in _LAPACK or (isinstance(function, np.ufunc) and options):
            return self.call_opaquely(function, args, options)
        return self.attempt(lambda: composed(*args, **options), function, args, options)

    def attempt(self, first: Callable[[], Any], function: Function, args: Any, options: Any) -> Any:
        try:
            return first()
        except Exception:  # a real fault shows again
            return self.call_opaquely(function, args, options)

    def _without_tensors(self, tree: Any) -> Any:
        rewrite = "write `X @ w` for `X.dot(w)`, or use np.zeros_like(t)"
        return tree_map(lambda leaf: constant_of(leaf, "an array's method", rewrite), tree)

    # What ndarray has besides

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that the user's `isinstance(x, np.ndarray)` takes the branch that it takes on a real one."""
        return self.kind

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __len__(self) -> int:
        return len(layout_of(self.shape))

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def item(self, *position: int) -> Self:
        """Stands for a Python number."""
        entry = self.ravel()[position[0]] if len(position) == 1 else self[position].reshape(())
        number: Self = entry.astype(_NUMBER_TYPES[self.dtype.kind], copy=False)
        return number.duplicate(_NUMBER_TYPES[self.dtype.kind])

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.ndim else self.item()

    # What cannot be done without the numbers

    def __bool__(self) -> NoReturn:
        self.refuse("a branch on a value", "other values would follow the same branch. Use np.where")

    def __float__(self) -> NoReturn:
        self.refuse(
            "turning a value into a Python number, as float() and `in` do",
            "that number would stand for all others. Keep it an array, or return it and convert it outside; "
            "to assign it into np.zeros, `import tinygrad_bp.numpy as np`",
        )

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        self.refuse(
            "turning a value into an ndarray, as np.array(x) and `table[x]` do",
            "that array would stand for all others. Use np.stack, or tb.Tensor(table)[x]; for np.array "
            "and for filling np.zeros, `import tinygrad_bp.numpy as np`",
        )

    def _refuse_write(self, *args: Any, **options: Any) -> NoReturn:
        self.refuse(
            "this in-place write to an array", "write `x = x + y`, use np.where, or write to a tensor"
        )

    def refuse_selection(self) -> NoReturn:
        self.refuse(
            "a boolean mask, or another selection whose size depends on values", "use np.where(mask, x, 0)"
        )

    def __format__(self, spec: str) -> str:
        return self.__float__() if spec else repr(self)

    __int__ = __index__ = __hash__ = __float__
    fill = sort = _refuse_write
    nonzero = refuse_selection


def _dispatch(function: Function, args: Sequence[Any], options: dict[str, Any], top: Any = None) -> Any:
    top = top_stand_in((*args, *options.values()) if options else args, top)
    return top.numpy_call(function, args, options)


@cache
def _accepts(function: Function, count: int, *names: str) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True
