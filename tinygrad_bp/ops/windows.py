"""Sliding windows, which convolution and pooling are made of."""

from typing import Any

import numpy as np

from ..core import Array, op
from ..core.dispatch import Function
from .registry import implements


def windows_view(x: Array, axis: int, size: int, step: int, dilation: int) -> Array:
    """A view in which `axis` becomes two: the window, then the place within it."""
    windows = (x.shape[axis] - (size - 1) * dilation - 1) // step + 1
    if windows < 1:
        raise ValueError(f"a window that spans {(size - 1) * dilation + 1} does not fit into {x.shape[axis]}")
    shape = (*x.shape[:axis], windows, size, *x.shape[axis + 1 :])
    strides = (*x.strides[:axis], x.strides[axis] * step, x.strides[axis] * dilation, *x.strides[axis + 1 :])
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def add_windows(g: Array, length: int, axis: int, size: int, step: int, dilation: int) -> Array:
    """Add each window's entries back to where they came from."""
    total = np.full((*g.shape[:axis], length, *g.shape[axis + 2 :]), 0, g.dtype)
    before, windows = (slice(None),) * axis, g.shape[axis]
    if size <= windows:
        for k in range(size):
            place = slice(k * dilation, k * dilation + (windows - 1) * step + 1, step)
            total[(*before, place)] += g[(*before, slice(None), k)]
    else:
        for i in range(windows):
            place = slice(i * step, i * step + (size - 1) * dilation + 1, dilation)
            total[(*before, place)] += g[(*before, i)]
    return total


_fold_op = op(add_windows, lambda g, out, x, length, **window: _unfold_op(g, **window), name="fold")
_unfold_op: Function = op(
    windows_view,
    lambda g, out, x, **window: _fold_op(g, length=x.shape[window["axis"]], **window),
    name="unfold",
    discards=True,
)


def unfold(x: Array, axis: int, size: int, step: int = 1, dilation: int = 1) -> Array:
    if step == size and dilation == 1 and x.shape[axis] % size == 0 and x.size:  # tiles need no adding back
        return x.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])
    return _unfold_op(x, axis=axis, size=size, step=step, dilation=dilation)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    # NumPy checks the options.
    np.lib.stride_tricks.sliding_window_view(np.empty(x.shape, bool), window_shape, axis)
    axes = range(x.ndim) if axis is None else (np.atleast_1d(axis) % x.ndim).tolist()
    for i, size in zip(axes, np.atleast_1d(window_shape).tolist()):
        x = np.moveaxis(unfold(x, i, size), i + 1, -1)
    return x
