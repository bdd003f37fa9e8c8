"""Functions that run along one axis: running sums and products, differences and sorting."""

from typing import Any

import numpy as np

from ..core import Array, op
from ..core.dispatch import Function
from .registry import Unsupported, along, cast, implements, operand


def _shifted(x: Array, fill: int) -> Array:
    """Move the last axis one place on."""
    first = np.full((*x.shape[:-1], min(x.shape[-1], 1)), fill, x.dtype)
    return np.concatenate([first, x[..., :-1]], axis=-1)


def _is_safe_divisor(x: Array) -> bool:
    """Whether every entry is far from both underflow and overflow."""
    size, limit = np.abs(x), np.finfo(x.dtype).max ** 0.5
    return bool(1 / limit < size.min(initial=1) and size.max(initial=1) < limit)


def _recurrence(a: Array, b: Array) -> Array:
    """y[i] = b[i] + a[i] * y[i − 1] along the last axis."""
    scale = a.cumprod(axis=-1)
    if _is_safe_divisor(scale):
        y = b / scale
        y.cumsum(axis=-1, out=y)
        y *= scale
        if np.isfinite(y).all():
            return y
    # Zeros or extreme sizes rule out dividing, so double the reach in each of log₂ n rounds.
    a, y, reach = a.copy(), b.copy(), 1
    while reach < y.shape[-1] and a[..., reach:].any():
        y[..., reach:] += a[..., reach:] * y[..., :-reach]
        a[..., reach:] = a[..., reach:] * a[..., :-reach]
        reach *= 2
    return y


def _recurrence_backwards(a: Array, g: Array) -> Array:
    """s[i] = g[i] + a[i + 1] * s[i + 1]."""
    return _recurrence_op(_shifted(a[..., ::-1], 1), g[..., ::-1])[..., ::-1]


_recurrence_op: Function = op(
    _recurrence,
    lambda g, y, a, b: _recurrence_backwards(a, g) * _shifted(y, 0),
    lambda g, y, a, b: _recurrence_backwards(a, g),
    name="recurrence",
)
_cumprod_last = op(
    lambda x: x.cumprod(axis=-1),
    lambda g, out, x: _recurrence_backwards(x, g) * _shifted(out, 1),
    name="cumprod",
)


def _product_before(x: Array) -> Array:
    return np.cumprod(_shifted(x, 1), axis=-1)


def _product_of_others(x: Array) -> Array:
    """For each entry, the product of the others on the last axis."""
    try:
        with np.errstate(all="raise"):  # a partial product may lose digits on the way
            if _is_safe_divisor(total := x.prod(axis=-1, keepdims=True)):
                return total / x
    except FloatingPointError:
        pass
    return _product_before(x) * _product_before(x[..., ::-1])[..., ::-1]


def _from_earlier_entries(g: Array, x: Array) -> Array:
    """The part of that op's gradient which comes from the outputs before each entry."""
    before = _shifted(_recurrence_op(x, g * _product_before(x)), 0)
    return before * _product_before(x[..., ::-1])[..., ::-1]


product_of_others = op(
    _product_of_others,
    lambda g, out, x: (
        _from_earlier_entries(g, x) + _from_earlier_entries(g[..., ::-1], x[..., ::-1])[..., ::-1]
    ),
    name="product_of_others",
)
_cumsum = op(np.cumsum, lambda g, out, x, axis: np.flip(np.cumsum(np.flip(g, axis), axis), axis))


def _on_last_axis(function: Function, a: Array, axis: int | None) -> Array:
    if axis is None or a.ndim == 0:
        return function(a.ravel())
    return function(a) if axis == -1 else function(a.swapaxes(axis, -1)).swapaxes(axis, -1)


@implements(np.cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: Any = None, out: Unsupported = None) -> Array:
    a = cast(a, dtype)
    return cast(_cumsum(a.ravel() if axis is None or a.ndim == 0 else a, axis=axis or 0), dtype)


@implements(np.cumprod)
def cumprod(a: Array, axis: int | None = None, dtype: Any = None, out: Unsupported = None) -> Array:
    return cast(_on_last_axis(_cumprod_last, cast(a, dtype), axis), dtype)


@implements(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 0:
        raise ValueError(f"np.diff: the order must not be negative, but is {n}")
    a = operand(a)
    later, earlier = along(axis, slice(1, None), a.ndim), along(axis, slice(-1), a.ndim)
    if n and (prepend is not None or append is not None):
        edge = [1 if i == axis % a.ndim else size for i, size in enumerate(a.shape)]
        parts = [part for part in (prepend, a, append) if part is not None]
        a = np.concatenate([part if np.ndim(part) else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        a = a[later] - a[earlier]
    return a


def _mean_over_ties(g: Array, ordered: Array) -> Array:
    """Average g over each run of equal values on the last axis."""
    starts_run = np.ones(g.shape, bool)
    starts_run[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    if starts_run.all():
        return g
    run = np.cumsum(starts_run) - 1
    return (np.bincount(run, g.ravel()) / np.bincount(run))[run].reshape(g.shape).astype(g.dtype)


_share_ties: Function = op(
    _mean_over_ties, lambda g, out, x, ordered: _share_ties(g, ordered=ordered), name="share_ties"
)


def _unsort(g: Array, order: Array) -> Array:
    result = np.empty_like(g)
    np.put_along_axis(result, order, g, axis=-1)
    return result


_unsort_op = op(_unsort, lambda g, out, x, order: np.take_along_axis(g, order, axis=-1), name="unsort")


def _sort_rule(g: Array, out: Array, x: Array) -> Array:
    values = out.numpy() if hasattr(out, "numpy") else out  # which entries tie has no derivative
    return _unsort_op(_share_ties(g, ordered=values), order=np.argsort(x))


_sort_last = op(np.sort, _sort_rule)


@implements(np.sort)
def sort(
    a: Array, axis: int | None = -1, kind: Any = None, order: Unsupported = None, *, stable: Any = None
) -> Array:
    return _on_last_axis(_sort_last, a, axis)  # every kind of sort gives the same values
