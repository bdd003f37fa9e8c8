"""Sliding windows, which convolution and pooling are made of."""

from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.dispatch import Function
from ..primitives.bridges import add_windows, windows_view
from .registry import implements

_fold_op = declare(add_windows, lambda g, out, x, length, **window: _unfold_op(g, **window), name="fold")
_unfold_op: Function = declare(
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
