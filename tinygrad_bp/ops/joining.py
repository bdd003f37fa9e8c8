"""Functions that build a larger array: joins, repeats and padding."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.access import value_of
from ..core.arrays import top_stand_in
from ..core.dispatch import DIFFERENTIABLE, METHODS, Function
from ..primitives.bridges import items, lowered_by, opaque
from .items import embedded
from .registry import Unsupported, along, cast, floating, implements, operand


def _concatenate_rule(needs: list[bool], g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    ends = list(accumulate(part.shape[axis] for part in parts))
    spans = map(slice, [0, *ends], ends)
    return [g[along(axis, span, g.ndim)] if need else None for need, span in zip(needs, spans)]


def _stack_rule(needs: list[bool], g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    return [g[along(axis, i, g.ndim)] if need else None for i, need in enumerate(needs)]


_concatenate = declare(
    lambda *parts, axis: np.concatenate(parts, axis), joint_rule=_concatenate_rule, name="concatenate"
)
_stack = declare(lambda *parts, axis: np.stack(parts, axis), joint_rule=_stack_rule, name="stack")
# A list of tensors. On a few numbers, np.array takes a fraction of np.stack's time.
METHODS["array"] = declare(
    lambda *parts: np.array(parts) if top_stand_in(parts) is None else np.stack(parts),
    joint_rule=lambda needs, g, out, *parts: [g[i] if need else None for i, need in enumerate(needs)],
    name="array",
    hint="the items of a list must all have one shape",
)


def _joined(join: Function, parts: Sequence[Array], axis: int, dtype: Any, casting: Any) -> Array:
    if dtype is not None or casting != "same_kind":
        parts = [*map(operand, parts)]
        dtype = np.concatenate(
            [np.empty(0, part.dtype) for part in parts], dtype=dtype, casting=casting
        ).dtype
    return join(*(parts if dtype is None else [cast(part, dtype) for part in parts]), axis=axis)


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Array],
    axis: int | None = 0,
    out: Unsupported = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    parts = [operand(array).ravel() for array in arrays] if axis is None else arrays
    return _joined(_concatenate, parts, axis or 0, dtype, casting)


@implements(np.stack)
def stack(
    arrays: Sequence[Array],
    axis: int = 0,
    out: Unsupported = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Array:
    return _joined(_stack, arrays, axis, dtype, casting)


@implements(np.hstack)
def hstack(tup: Sequence[Array], *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [np.atleast_1d(operand(part)) for part in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Sequence[Array], *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return concatenate([np.atleast_2d(operand(part)) for part in tup], 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Sequence[Array]) -> Array:
    return concatenate([np.atleast_3d(operand(part)) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Sequence[Array]) -> Array:
    return concatenate([np.reshape(part, (-1, 1)) if np.ndim(part) < 2 else part for part in tup], 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


def _with_ndim(x: Array, ndim: int) -> Array:
    return x.reshape((1,) * (ndim - x.ndim) + x.shape)


@implements(np.block)
def block(arrays: Any) -> Array:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def join(item: Any, levels: int) -> Array:
        if depth(item) != levels:
            raise ValueError("np.block: the lists are not all nested to the same depth")
        if levels == 0:
            return operand(item)
        parts = [join(part, levels - 1) for part in item]
        ndim = max(levels, *(part.ndim for part in parts))
        return concatenate([_with_ndim(part, ndim) for part in parts], -levels)

    return join(arrays, depth(arrays)).copy()


def _repeated(x: Array, outer: Sequence[int], inner: Sequence[int]) -> Array:
    """Repeat each axis as a whole `outer` times, and each of its entries `inner` times."""
    spaced = x.reshape([size for n in x.shape for size in (1, n, 1)])
    spread = np.broadcast_to(spaced, [size for sizes in zip(outer, x.shape, inner) for size in sizes])
    return spread.copy().reshape([o * n * i for o, n, i in zip(outer, x.shape, inner)])


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    reps = np.atleast_1d(reps).tolist()
    A = _with_ndim(A, len(reps))
    return _repeated(A, [1] * (A.ndim - len(reps)) + reps, [1] * A.ndim)


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    if axis is None or a.ndim == 0:
        a, axis = a.ravel(), 0
    if np.ndim(repeats):
        return np.take(a, opaque(np.repeat)(np.arange(a.shape[axis]), value_of(repeats)), axis)
    inner = [1] * a.ndim
    inner[axis] = int(repeats)
    return _repeated(a, [1] * a.ndim, inner)


def _rolled(x: Array, shift: Any, axis: Any) -> Array:
    if axis is None:
        return _rolled(x.ravel(), shift, 0).reshape(x.shape)
    shifts, axes = np.ravel(shift), np.ravel(axis)
    for k in range(max(len(shifts), len(axes))):
        by, i = shifts[k % len(shifts)], axes[k % len(axes)]
        x = items(x, along(i, (np.arange(x.shape[i]) - by) % max(x.shape[i], 1), x.ndim))
    return x


_roll: Function = declare(
    lowered_by(_rolled)(np.roll), lambda g, out, x, shift, axis: _roll(g, shift=-cast(shift, int), axis=axis)
)
DIFFERENTIABLE[np.roll] = lambda a, shift, axis=None: _roll(a, shift=shift, axis=axis)


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Array:
    if constant_values is not None and mode != "constant":
        raise ValueError(f"np.pad: the mode {mode!r} takes no `constant_values`")
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise TypeError(f"np.pad on a tensor does not support the mode {mode!r}")
    if isinstance(pad_width, dict):
        raise TypeError("np.pad on a tensor does not support a dict as `pad_width`")
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.min(widths, initial=0) < 0:
        raise ValueError(f"np.pad: `pad_width` must not be negative, but is {pad_width}")
    if mode == "constant" and constant_values is None:
        inside = tuple(slice(before, before + n) for (before, _), n in zip(widths, array.shape))
        return embedded(array, inside, tuple(n + sum(width) for width, n in zip(widths, array.shape)))
    fills = np.broadcast_to(
        cast(0 if constant_values is None else constant_values, array.dtype), (array.ndim, 2)
    )
    padded = array
    for axis, width in enumerate(widths):
        if not any(width):
            continue
        if mode == "constant":
            shape = padded.shape
            before, after = (
                np.broadcast_to(fills[axis, side], (*shape[:axis], width[side], *shape[axis + 1 :]))
                for side in (0, 1)
            )
        else:
            source = np.pad(np.arange(padded.shape[axis]), width, mode)  # type: ignore[call-overload]
            before = np.take(padded, source[: width[0]], axis)
            after = np.take(padded, source[len(source) - width[1] :], axis)
        padded = concatenate([before, padded, after], axis)
    return array.copy() if padded is array else padded


@implements(np.linspace)
def linspace(start: Array, stop: Array, num: int = 50, endpoint: bool = True, *, axis: int = 0) -> Array:
    start, stop = (end if type(end) in (int, float) else floating(end) for end in (start, stop))
    span = stop - start
    t = np.linspace(0, 1, num, endpoint, dtype=span.dtype).reshape(num, *[1] * span.ndim)
    return np.moveaxis(np.where(t == 1, stop, start + t * span), 0, axis)


@implements(np.meshgrid)
def meshgrid(*xi: Array, sparse: bool = False, indexing: str = "xy") -> tuple[Array, ...]:
    grids = np.meshgrid(*(np.arange(np.size(x)) for x in xi), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    lines = [np.reshape(x, grid.shape) for x, grid in zip(xi, grids)]
    return tuple(line.copy() for line in (lines if sparse else np.broadcast_arrays(*lines)))
