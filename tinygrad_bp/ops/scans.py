"""Functions that run along one axis: running sums and products, differences and sorting."""

from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.access import value_of
from ..core.arrays import possibly
from ..core.dispatch import Function
from ..primitives.bridges import items, lowered_by, with_items
from ..primitives.routines import accumulated
from .indexing import take_along_axis
from .registry import Unsupported, along, axes_of, cast, floating, implements, in_float32, operand


def _shifted(x: Array, fill: int) -> Array:
    """Move the last axis one place on."""
    first = np.full((*x.shape[:-1], min(x.shape[-1], 1)), fill, x.dtype)
    return np.concatenate([first, x[..., :-1]], axis=-1)


def _is_safe_divisor(x: Array) -> bool:
    """Whether every entry is far from both underflow and overflow."""
    size, limit = np.abs(x), np.finfo(x.dtype).max ** 0.5
    return not possibly(~((1 / limit < size.min(initial=1)) & (size.max(initial=1) < limit)))


def _recurrence(a: Array, b: Array) -> Array:
    """y[i] = b[i] + a[i] * y[i − 1] along the last axis."""
    scale = a.cumprod(axis=-1)
    if _is_safe_divisor(scale):
        y = (b / scale).cumsum(axis=-1)
        y *= scale
        if not possibly(~np.isfinite(y)):
            return y
    # Zeros or extreme sizes rule out dividing, so double the reach in each of log₂ n rounds.
    y, reach = b, 1
    while reach < y.shape[-1] and possibly(a[..., reach:]):
        later = ..., slice(reach, None)
        y = with_items(y, later, a[later] * y[..., :-reach], add=True)
        a = with_items(a, later, a[later] * a[..., :-reach])
        reach *= 2
    return y


def _recurrence_backwards(a: Array, g: Array) -> Array:
    """s[i] = g[i] + a[i + 1] * s[i + 1]."""
    return _recurrence_op(_shifted(a[..., ::-1], 1), g[..., ::-1])[..., ::-1]


_recurrence_op: Function = declare(
    _recurrence,
    lambda g, y, a, b: _recurrence_backwards(a, g) * _shifted(y, 0),
    lambda g, y, a, b: _recurrence_backwards(a, g),
    name="recurrence",
)
_cumprod_last = declare(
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


product_of_others = declare(
    _product_of_others,
    lambda g, out, x: (
        _from_earlier_entries(g, x) + _from_earlier_entries(g[..., ::-1], x[..., ::-1])[..., ::-1]
    ),
    name="product_of_others",
)


@lowered_by(np.cumsum)
def _running_sum(x: Array, axis: int) -> Array:
    return accumulated(x, np.add, axis) if x.dtype.kind == "f" else np.cumsum(x, axis)


_cumsum: Function = declare(
    lambda x, axis: _running_sum(x, axis),
    lambda g, out, x, axis: np.flip(_cumsum(np.flip(g, axis), axis=axis), axis),
    name="cumsum",
)


def _on_last_axis(function: Function, a: Array, axis: int | None) -> Array:
    if axis is None or a.ndim == 0:
        return function(a.ravel())
    return function(a) if axis == -1 else function(a.swapaxes(axis, -1)).swapaxes(axis, -1)


@implements(np.cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: Any = None, out: Unsupported = None) -> Array:
    a = cast(a, dtype)
    return cast(_cumsum(a.ravel() if axis is None or a.ndim == 0 else a, axis=axis or 0), dtype)


@implements(np.cumprod)
@in_float32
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


def _slopes(f: Array, spacing: Array, edge_order: int) -> Array:
    """np.gradient along the last axis. Inside, it is the slope of the parabola through three points."""
    if f.shape[-1] <= edge_order or np.shape(spacing) not in ((), f.shape[-1:]):
        raise ValueError(
            f"np.gradient needs at least {edge_order + 1} points on an axis, and one distance or a "
            f"coordinate for each; it got {f.shape[-1]} points and a spacing of shape {np.shape(spacing)}"
        )
    h = diff(floating(spacing)) if np.ndim(spacing) else spacing
    chords = diff(f) / h
    if np.ndim(spacing):
        inside = (h[1:] * chords[..., :-1] + h[:-1] * chords[..., 1:]) / (h[:-1] + h[1:])
    else:
        inside = (f[..., 2:] - f[..., :-2]) / (2.0 * h)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2 * first - inside[..., :1], 2 * last - inside[..., -1:]
    return cast(np.concatenate([first, inside, last], -1), f.dtype)


@implements(np.gradient)
def gradient(f: Array, *varargs: Array, axis: Any = None, edge_order: int = 1) -> Array:
    f = floating(f)
    axes, spacings = axes_of(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"np.gradient takes one distance, or a spacing for each of the {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"np.gradient: `edge_order` must be 1 or 2, not {edge_order!r}")
    slopes = [_slopes(f.swapaxes(i, -1), h, edge_order).swapaxes(i, -1) for i, h in zip(axes, spacings)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _mean_over_ties(g: Array, x: Array, ordered: Array) -> Array:
    """Average g over each run of equal values on the last axis."""
    tied = ordered[..., 1:] == ordered[..., :-1]
    if not possibly(tied):
        return g
    run = np.cumsum(np.concatenate([np.ones_like(g[..., :1], bool), ~tied], axis=-1)) - 1
    sums = with_items(np.zeros(g.size), run, g.ravel(), add=True)
    counts = with_items(np.zeros(g.size), run, np.ones(g.size), add=True)
    return (items(sums / np.maximum(counts, 1), run)).reshape(g.shape).astype(g.dtype)


def _ties_rule(needs: list[bool], h: Array, out: Array, g: Array, x: Array, ordered: Array) -> list[Array]:
    share = _share_ties(h, x, ordered=ordered)
    if needs[1]:  # a tie between equal gradients is no kink, and averaging would hide its curvature
        smooth = (ordered[..., 1:] == ordered[..., :-1]) & (g[..., 1:] == g[..., :-1])
        edge = np.zeros(g.shape, bool)[..., :1]
        hidden = np.concatenate([edge, smooth], axis=-1) | np.concatenate([smooth, edge], axis=-1)
        share = share + h * np.where(hidden & (h != 0), np.nan, h.dtype.type(0))
    return [share, np.zeros(x.shape, x.dtype)]


def _unsort(g: Array, order: Array) -> Array:
    index = (*np.indices(g.shape, sparse=True)[:-1], order)
    return with_items(np.zeros(g.shape, g.dtype), index, g, overwrite=True)


def _sort_rule(g: Array, out: Array, x: Array) -> Array:
    return _unsort_op(_share_ties(g, x, ordered=value_of(out)), order=np.argsort(x))


_share_ties: Function = declare(_mean_over_ties, joint_rule=_ties_rule, name="share_ties")
_unsort_op = declare(_unsort, lambda g, out, x, order: take_along_axis(g, order), name="unsort")
_sort_last = declare(np.sort, _sort_rule)


@implements(np.sort)
def sort(
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    order: Unsupported = None,
    *,
    stable: Any = None,  # every kind of sort gives the same values
    descending: bool | None = None,
) -> Array:
    if descending:  # with NaN still last
        return -sort(-a, axis) if a.dtype.kind == "f" else np.flip(sort(a, axis), axis)
    return _on_last_axis(_sort_last, a, axis)


@implements(np.partition)
def partition(
    a: Array, kth: Any, axis: int | None = -1, kind: Any = "introselect", order: Unsupported = None
) -> Array:
    # Sorting shares the gradient among ties. The ranks then put the entries where NumPy leaves them.
    arranged = np.partition(value_of(a), kth, axis, kind)
    return take_along_axis(sort(a, axis), np.argsort(np.argsort(arranged, axis), axis), axis)
