"""Sums that keep their digits, and are quick.

Along most axes, NumPy adds one term after another, and in float32 a long sum drifts. Along a short axis it
is slow, too. A product with a vector of ones is several times as fast, and in blocks it is accurate.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, Value

LONG = 1024  # terms, beyond which adding one after another loses too many of float32's digits
_BLOCK = 64  # terms of a longer sum that are added in float32, before float64 takes over
Shape = tuple[int, ...]


def accurate_sum(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """`x.sum(axis)`."""
    if type(x) is np.ndarray and x.dtype.char in "fd":
        # NumPy adds all of a block in pairs, but older versions only in runs of 8,192.
        if x.size <= 64 or (axis is None and x.size <= 2**17 and x.flags.forc):
            return np.add.reduce(x, axis, keepdims=keepdims)  # type: ignore[call-overload]
        if x.ndim == 2 and x.flags.forc:  # the commonest cases need no plan
            if axis in (0, (0,)) and len(x) <= LONG:
                total = _ones(x.dtype)[: len(x)].dot(x)
                return total[None] if keepdims else total
            if axis in (1, -1, (1,)) and x.shape[1] <= LONG:
                total = x.dot(_ones(x.dtype)[: x.shape[1]])
                return total[:, None] if keepdims else total
        if x.size > LONG and (plan := plan_for(x, axis)):
            return plan.sum(x.transpose(plan.order), plan.stages, keepdims)
    return _wide_sum(x, axis, keepdims)


def _wide_sum(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    if type(x) is np.ndarray and (x.dtype.char == "e" or (x.dtype.char == "f" and x.size > LONG)):
        return x.sum(axis, np.float64, keepdims=keepdims).astype(x.dtype)
    return x.sum(axis=axis, keepdims=True) if keepdims else x.sum() if axis is None else x.sum(axis=axis)


vars(accurate_sum)["on_arrays"] = _wide_sum  # what `explain` prints


class Plan(NamedTuple):
    """How to sum an array that is one block of memory."""

    order: Shape  # of its axes in memory
    stages: tuple[Shape, ...]  # each sees the numbers so far as three axes, and sums the middle one
    kept: Shape  # the shape of the sums, in that order
    back: Shape  # the transposition that undoes the order
    axes: Shape

    def sum(self, x: Value, stages: tuple[Shape, ...], keepdims: bool) -> Array:
        for shape in stages:
            x = _sum_of_middle_axis(x.reshape(shape))
        x = x.reshape(self.kept).transpose(self.back)
        return x if keepdims else x.squeeze(self.axes)[()]


def plan_for(x: Value, axis: Any) -> Plan | None:
    return _plan(x.shape, x.strides, x.itemsize, axis) if isinstance(axis, int | tuple | None) else None


@lru_cache(1024)
def _plan(shape: Shape, strides: Shape, itemsize: int, axis: int | Shape | None) -> Plan | None:
    every = tuple(range(len(shape)))
    axes = every if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, len(shape))
    order = tuple(sorted(every, key=lambda i: -strides[i]))
    stages: list[Shape] = []
    inside, kept = 1, 1  # how many entries the axes further in span, before and after summing
    for i in reversed([i for i in order if shape[i] > 1]):
        if strides[i] != inside * itemsize:
            return None
        inside *= shape[i]
        if i not in axes:
            kept *= shape[i]
        elif stages and stages[-1][2] == kept:  # it lies next to the last summed axis
            stages[-1] = (-1, stages[-1][1] * shape[i], kept)
        else:
            stages.append((-1, shape[i], kept))
    lengths = tuple(1 if i in axes else shape[i] for i in order)
    return Plan(order, tuple(stages), lengths, tuple(map(order.index, every)), axes) if stages else None


def _sum_of_middle_axis(x: Value) -> Array:
    *outer, length, inner = x.shape
    if length <= LONG:
        ones = _ones(x.dtype)[:length]
        return (x[..., 0] @ ones)[..., None] if inner == 1 else ones @ x
    whole = length - length % _BLOCK
    total = np.add.reduce(_sum_of_middle_axis(x[:, :whole].reshape(*outer, -1, _BLOCK, inner)), 1, np.float64)
    return (total + _sum_of_middle_axis(x[:, whole:]) if whole < length else total).astype(x.dtype)


@lru_cache
def _ones(dtype: np.dtype[Any]) -> Value:
    return np.ones(LONG, dtype)
