"""The functions that select entries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.arrays import rarely
from ..core.dispatch import DIFFERENTIABLE
from ..core.views import note_view
from ..primitives.bridges import opaque
from ..primitives.stand_in import Lowering
from .elementwise import gate, nonzero_or_one
from .items import embedded, getitem
from .registry import Unsupported, along, axes_of, cast, implements, operand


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
    taken = getitem(a, index=along(axis, indices, a.ndim))
    return taken.copy() if indices.ndim == 0 else taken  # never a view


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Any, axis: int | None = -1) -> Array:
    if axis is None:
        arr, axis = arr.ravel(), 0
    if np.ndim(indices) != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError(f"np.take_along_axis needs integer `indices` with {arr.ndim} axes, like the array")
    index = list(np.indices(arr.shape, sparse=True))
    index[axis] = indices
    return getitem(arr, index=tuple(index))


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    return take(arr, opaque(np.delete)(np.arange(arr.size if axis is None else arr.shape[axis]), obj), axis)


@implements(np.select)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Any = 0) -> Array:
    dtype = np.result_type(*(x if type(x) in (int, float) else operand(x) for x in (*choicelist, default)))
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
    x0, x1, f0, f1 = (getitem(points, index=j) for points in (xp, fp) for j in (i - 1, i))
    inside = f0 + (f1 - f0) * ((x - x0) / nonzero_or_one(x1 - x0))
    if rarely(np.isnan(inside)):  # beside a NaN or an infinity, NumPy tries the knots, then the other end
        from_right = f1 + (f1 - f0) * ((x - x1) / nonzero_or_one(x1 - x0))
        cases = [~np.isnan(inside) | np.isnan(x), x == x0, (x == x1) | (f0 == f1)]
        inside = select(cases, [inside, f0, f1], from_right)
    ends = [fp[0] if left is None else left, fp[-1] if right is None else right, f1]
    return select([x < xp[0], x > xp[-1], (x == x1) & (x0 == x1)], ends, inside)


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    a = np.moveaxis(a, axes_of((axis1, axis2), a.ndim), (-2, -1))
    row, column = max(-offset, 0), max(offset, 0)
    steps = np.arange(min(a.shape[-2] - row, a.shape[-1] - column))
    result = a[..., row + steps, column + steps]
    if isinstance(result, Tensor):
        note_view(result, a)  # as NumPy's is
    elif isinstance(result, Lowering):
        result.viewing(a)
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


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any, wrap: Unsupported = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len({*a.shape}) > 1):
        raise ValueError(f"np.fill_diagonal takes a matrix, or more axes of one length, not {a.shape}")
    steps, values = np.arange(min(a.shape)), operand(val).ravel()
    a[(steps,) * a.ndim] = values[steps % len(values)]


def _lower_triangle(m: Array, k: int) -> Array:
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return gate(m, _lower_triangle(m, k))


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return gate(m, ~_lower_triangle(m, k - 1))
