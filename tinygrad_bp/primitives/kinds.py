"""The primitives. Whatever can handle these few can batch or compile every op, layer and rule.

They are stricter than NumPy: dtypes already agree, axes are counted from the front, and every operand is an
array. Each is defined by the NumPy call that it stands for, and by the type of its result.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core import Array
from ..core.arrays import top_stand_in
from . import routines

Shape = tuple[int, ...]
Type = tuple[Shape, np.dtype[Any]]
Ranges = tuple[range, ...]  # a slice of every axis


class Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    options: dict[str, Any] = {}

    def run(self) -> Any:
        return self.function(*self.args, **self.options)


@dataclass(frozen=True)
class Member:
    """A method or attribute of an array, as a function of that array."""

    __name__: str
    called: bool = True

    def __call__(self, array: Array, *args: Any, **options: Any) -> Array:
        member = getattr(array, self.__name__)
        return member(*args, **options) if self.called else member


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    name: str
    call: Callable[..., Call]
    type_of: Callable[..., Type]
    is_view: bool = False

    def __call__(self, *operands: Array, **options: Any) -> Array:
        top = top_stand_in(operands)
        return self.call(*operands, **options).run() if top is None else top.bind(self, operands, options)

    def __repr__(self) -> str:
        return self.name


@lru_cache(4096)
def joint_shape(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*shapes)


@lru_cache(4096)
def loop_dtypes(ufunc: np.ufunc, *dtypes: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes to which NumPy casts a ufunc's inputs, followed by that of its result."""
    return ufunc.resolve_dtypes((*dtypes, None))


def as_slices(ranges: Ranges) -> tuple[slice, ...]:
    return tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in ranges)


def _with_length(shape: Shape, axis: int, *lengths: int) -> Shape:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


# Entry by entry

map_ = Primitive(
    "map",
    lambda *xs, ufunc: Call(ufunc, xs),
    lambda *xs, ufunc: (joint_shape(*[x.shape for x in xs]), loop_dtypes(ufunc, *[x.dtype for x in xs])[-1]),
)
select = Primitive(
    "select",
    lambda mask, a, b: Call(np.where, (mask, a, b)),
    lambda mask, a, b: (joint_shape(mask.shape, a.shape, b.shape), a.dtype),
)
cast = Primitive(
    "cast", lambda x, dtype: Call(Member("astype"), (x, dtype)), lambda x, dtype: (x.shape, dtype)
)

# Along axes. A reduction keeps its axes, at length 1.

reduce = Primitive(
    "reduce",
    lambda x, ufunc, axes: Call(routines.reduced, (x, ufunc, axes)),
    lambda x, ufunc, axes: (tuple(1 if i in axes else n for i, n in enumerate(x.shape)), x.dtype),
)
scan = Primitive(
    "scan",
    lambda x, ufunc, axis: Call(routines.accumulated, (x, ufunc, axis)),
    lambda x, ufunc, axis: (x.shape, x.dtype),
)
sort = Primitive(  # `by` is np.sort, np.partition or the `arg` form of one, on the last axis
    "sort",
    lambda x, by, how: Call(by, (x,), dict(how)),
    lambda x, by, how: (x.shape, x.dtype if by in (np.sort, np.partition) else np.dtype(np.intp)),
)
search = Primitive(
    "search",
    lambda table, x, side: Call(np.searchsorted, (table, x, side)),
    lambda table, x, side: (x.shape, np.dtype(np.intp)),
)
matmul = Primitive(  # of matrices, or of stacks of them
    "matmul",
    lambda a, b: Call(np.matmul, (a, b)),
    lambda a, b: ((*joint_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype),
)

# Views

reshape = Primitive(
    "reshape", lambda x, shape: Call(Member("reshape"), (x, shape)), lambda x, shape: (shape, x.dtype), True
)
transpose = Primitive(
    "transpose",
    lambda x, axes: Call(Member("transpose"), (x, axes)),
    lambda x, axes: (tuple(x.shape[i] for i in axes), x.dtype),
    True,
)
broadcast = Primitive(
    "broadcast", lambda x, shape: Call(np.broadcast_to, (x, shape)), lambda x, shape: (shape, x.dtype), True
)
slice_ = Primitive(
    "slice",
    lambda x, ranges: Call(operator.getitem, (x, as_slices(ranges))),
    lambda x, ranges: (tuple(map(len, ranges)), x.dtype),
    True,
)


def _unfolded_type(x: Array, axis: int, size: int, step: int, dilation: int) -> Type:
    windows = routines.count_windows(x.shape[axis], size, step, dilation)
    return _with_length(x.shape, axis, windows, size), x.dtype


unfold = Primitive(
    "unfold", lambda x, **window: Call(routines.windows_view, (x,), window), _unfolded_type, True
)

# Moving entries. `gather` and `scatter` take one array of integers for each of the leading axes.

fold = Primitive(
    "fold",
    lambda x, **window: Call(routines.add_windows, (x,), window),
    lambda x, length, axis, **window: ((*x.shape[:axis], length, *x.shape[axis + 2 :]), x.dtype),
)
concatenate = Primitive(
    "concatenate",
    lambda *xs, axis: Call(np.concatenate, (xs, axis)),
    lambda *xs, axis: (_with_length(xs[0].shape, axis, sum(x.shape[axis] for x in xs)), xs[0].dtype),
)
gather = Primitive(
    "gather",
    lambda x, *indices: Call(routines.gathered, (x, indices)),
    lambda x, *indices: ((*joint_shape(*[i.shape for i in indices]), *x.shape[len(indices) :]), x.dtype),
)
scatter = Primitive(  # x, with `values` put or added at the indices
    "scatter",
    lambda x, values, *indices, add: Call(routines.written, (x, indices, values, add)),
    lambda x, *others, add: (x.shape, x.dtype),
)
place = Primitive(  # the same at a slice
    "place",
    lambda x, values, ranges, add: Call(routines.written, (x, as_slices(ranges), values, add)),
    lambda x, values, ranges, add: (x.shape, x.dtype),
)

# Effects

random = Primitive(
    "random", lambda shape, draw: Call(draw, (shape,)), lambda shape, draw: (shape, np.dtype(np.float32))
)
check = Primitive(
    "check",
    lambda wrong, shown, error, message: Call(routines.complain, (wrong, shown, error, message)),
    lambda wrong, shown, error, message: ((), np.dtype(bool)),
)
