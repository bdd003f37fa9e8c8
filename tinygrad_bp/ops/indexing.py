"""Indexing, item assignment, and the functions that select entries."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor, op
from ..core.backward import Patch, sum_to
from ..core.dispatch import DIFFERENTIABLE, METHODS, Function
from ..core.graph import SMALL, Forgotten
from ..core.modes import current_modes
from .elementwise import gate, nonzero_or_one
from .registry import Unsupported, along, axes_of, cast, implements, operand


def _never_repeats(index: Any) -> bool:
    """Whether an index cannot name an entry twice, as only an array of integers can."""
    parts = index if type(index) is tuple else (index,)
    return all(
        part is None
        or part is ...
        or isinstance(part, int | slice | np.integer)
        or getattr(part, "dtype", None) == np.bool_
        for part in parts
    )


def _add_to_rows(total: Array, rows: Array, part: Array) -> None:
    """total[rows] += part, with repeats, as for an embedding. Blocks keep the positions in the cache."""
    width = math.prod(total.shape[1:])
    rows, part, block = rows.astype(np.intp).reshape(-1, 1), part.reshape(-1, width), 8192 // width + 1
    for start in range(0, len(rows), block):
        positions = rows[start : start + block] * width + np.arange(width)
        np.add.at(total.reshape(-1), positions.ravel(), part[start : start + block].ravel())


def _scatter_add(*parts: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Zeros, with each part added at its index."""
    total = np.full(shape, 0, parts[0].dtype)  # adding to np.zeros would fault each fresh page in twice
    for index, part in zip(indices, parts):
        index = index[0] if type(index) is tuple and len(index) == 1 else index
        if _never_repeats(index):
            total[index] += part
        elif isinstance(index, np.ndarray) and part.size >= 128:
            _add_to_rows(total, index, part)
        elif part.size < 128 or part.size * 16 < total.size:
            np.add.at(total, index, part)
        else:  # add.at is many times as fast on one axis
            positions = np.arange(total.size).reshape(shape)[index]
            np.add.at(total.reshape(-1), positions.ravel(), part.ravel())
    return total


_scatter_add_op = op(
    _scatter_add,
    joint_rule=lambda needs, g, out, *parts, indices, shape: [g[index] for index in indices],
    name="scatter_add",
)


def _merge(patches: list[Patch]) -> Array:
    indices = [patch.index for patch in patches]
    return _scatter_add_op(*(patch.grad for patch in patches), indices=indices, shape=patches[0].like.shape)


_getitem = op(
    lambda x, index: x[index],
    lambda g, out, x, index: Patch(index, g, x, _merge),
    name="getitem",
    discards=True,
)


def _assigned(x: Array, value: Array, index: Any) -> Array:
    """A copy of x in which x[index] = value."""
    x = np.array(x)
    x[index] = value
    return x


def embedded(x: Array, index: Any, shape: tuple[int, ...]) -> Array:
    """Zeros of this shape, with x at `index`."""
    return _scatter_add_op(x, indices=[index], shape=shape)


def _last_writes(g: Array, index: Any) -> Array:
    """Which of the values that are assigned at `index` stay, where it names an entry more than once."""
    writer = np.empty(g.shape, np.intp)
    ids = np.arange(writer[index].size).reshape(writer[index].shape)
    writer[index] = ids
    return writer[index] == ids


_last_writes_op = op(_last_writes, None, name="last_writes")


def _assigned_value_rule(g: Array, out: Array, x: Array, value: Array, index: Any) -> Array:
    share = g[index]
    if not _never_repeats(index):
        share = gate(share, _last_writes_op(g, index=index) != 0)
    elif share.size * 4 <= g.size:
        share = share.copy()  # a view would keep all of g alive
    return sum_to(share, value.shape)


_setitem: Function = op(
    _assigned,
    lambda g, out, x, value, index: _setitem(g, 0, index=index),
    _assigned_value_rule,
    name="setitem",
    discards=True,
)


def getitem(x: Tensor, index: Any) -> Tensor:
    result: Tensor = _getitem(x, index=index)
    node, made_by = result._node, x._node.op
    # Filling a buffer row by row makes a version of it for each row, and none of them should stay alive.
    from_buffer = made_by is not None and made_by.name == "setitem"
    if result._base is not None:
        result._index = index
        if x.size > SMALL and (from_buffer or result.size <= SMALL):
            result._value = result._value.copy()
    if node.op is not None:
        node.value = result._value
        if from_buffer and x.size > SMALL:
            node.args = [Forgotten(x.shape, x.dtype)]
    return result


def setitem(x: Tensor, index: Any, value: Any) -> None:
    if tracer := current_modes().tracer:
        x = tracer.stand_in(x)
    if isinstance(value, Tensor):
        if x.dtype.kind != "f":
            value._refuse_to_cut(f"assigning it into {x.dtype}", "make the buffer with a float dtype")
        if value._base is x and _never_repeats(index) and repr(value._index) == repr(index):
            for base in value._bases():  # the view comes home, as in `h[:2] *= 3`
                base._unmerged -= {id(value)}
    result = _setitem(x, value, index=index)
    result._node.forget_large_arrays()
    x._become(result)


METHODS.update(getitem=getitem, setitem=setitem)


@implements(np.take)
def take(
    a: Array, indices: Any, axis: int | None = None, out: Unsupported = None, mode: str = "raise"
) -> Array:
    if axis is None:
        a, axis = a.ravel(), 0
    # Adding 0 turns booleans into integers, so they are not read as a mask.
    indices = operand(indices).astype(np.intp) if np.size(indices) == 0 else operand(indices) + 0
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"np.take: `mode` must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        indices = indices % a.shape[axis] if mode == "wrap" else np.clip(indices, 0, a.shape[axis] - 1)
    taken = a[along(axis, indices, a.ndim)]
    return taken.copy() if indices.ndim == 0 else taken  # never a view


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Any, axis: int | None = -1) -> Array:
    if axis is None:
        arr, axis = arr.ravel(), 0
    if np.ndim(indices) != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError(f"np.take_along_axis needs integer `indices` with {arr.ndim} axes, like the array")
    index = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    return arr[tuple(index)]


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    return take(arr, np.delete(np.arange(arr.size if axis is None else arr.shape[axis]), obj), axis)


@implements(np.select)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Any = 0) -> Array:
    dtype = np.result_type(*(x if np.isscalar(x) else operand(x) for x in (*choicelist, default)))
    result = cast(default, dtype)
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = np.where(condition, choice, result)
    return result


@implements(np.interp)
def interp(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = (cast(array, np.float64) for array in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or len(xp) < 2:
        raise ValueError(f"np.interp on a tensor needs two or more points, not {xp.shape} and {fp.shape}")
    i = np.clip(np.searchsorted(xp, x, side="right"), 1, len(xp) - 1)
    x0, x1, f0, f1 = (_getitem(points, index=j) for points in (xp, fp) for j in (i - 1, i))
    inside = f0 + (f1 - f0) * ((x - x0) / nonzero_or_one(x1 - x0))
    ends = [fp[0] if left is None else left, fp[-1] if right is None else right, f1]
    return select([x < xp[0], x > xp[-1], (x == x1) & (x0 == x1)], ends, inside)


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = np.moveaxis(a, axes_of((axis1, axis2), a.ndim), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = np.arange(min(a.shape[-2] - row, a.shape[-1] - column))
    result = a[..., row + steps, column + steps]
    result._base = a  # NumPy returns a view
    return result


DIFFERENTIABLE[np.linalg.diagonal] = lambda x, *, offset=0: diagonal(x, offset, -2, -1)


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag takes a vector or a matrix, not the shape {v.shape}")
    return diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    steps, n = np.arange(v.size), v.size + abs(k)
    return embedded(v.ravel(), (steps + max(-k, 0), steps + max(k, 0)), (n, n))


def _lower_triangle(m: Array, k: int) -> Array:
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return gate(m, _lower_triangle(m, k))


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return gate(m, ~_lower_triangle(m, k - 1))
