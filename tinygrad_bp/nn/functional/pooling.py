"""Pooling: a reduction over sliding windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array, declare
from ...core.access import value_of
from ...ops.elementwise import gate
from ...ops.registry import along, floating, in_float32, reusing, same_kind
from ...ops.windows import unfold
from .calls import drawn_whole
from .images import Size, batch_first, batch_last, check_images, pair


def _windows(images: Array, kernel_size: Size, stride: Size | None, padding: Size, fill: float) -> Array:
    """A view of shape (window height, window width, rows, channels, columns, batch)."""
    sizes, margins = pair(kernel_size, "kernel_size"), pair(padding, "padding", least=0)
    steps = sizes if stride is None else pair(stride, "stride")
    if any(2 * margin > size for margin, size in zip(margins, sizes)):
        raise ValueError(f"the padding {padding} must be at most half of the window {kernel_size}")
    x = batch_last(images, sizes, [(n, n) for n in margins], fill)
    return unfold(unfold(x, 2, sizes[1], steps[1]), 0, sizes[0], steps[0]).transpose(1, 4, 0, 2, 3, 5)


def _largest(windows: Array) -> Array:
    if not 1 < windows.shape[0] * windows.shape[1] <= 16:
        return windows.max(axis=(0, 1))
    first, second, *others = (entry for row in windows for entry in row)  # for a few, this is faster
    out = np.maximum(first, second)
    for entry in others:
        out = reusing(out, np.maximum, out, entry)
    return out


def _first_largest(windows: Array, out: Array) -> Array:
    """Mark the first entry of each window that equals the window's largest."""
    size = windows.shape[0] * windows.shape[1]
    ranks = np.arange(size, 0, -1, dtype=np.min_scalar_type(size)).reshape(*windows.shape[:2], 1, 1, 1, 1)
    scores = (windows == out) * ranks
    return scores == _largest(scores)


_first_largest_op = declare(_first_largest, None, None, name="first_largest")
_window_max = declare(
    _largest, lambda g, out, x: gate(g, _first_largest_op(value_of(x), value_of(out))), name="window_max"
)


@same_kind
@drawn_whole
def max_pool2d(input: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """The largest value of each window. `stride` defaults to `kernel_size`."""
    images = floating(input)
    return batch_first(_window_max(_windows(images, kernel_size, stride, padding, -np.inf)), images)


@same_kind
@drawn_whole
def avg_pool2d(input: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """The mean of each window, padding included. `stride` defaults to `kernel_size`."""
    images = floating(input)
    return batch_first(_windows(images, kernel_size, stride, padding, 0).mean(axis=(0, 1)), images)


@same_kind
@drawn_whole
@in_float32
def adaptive_avg_pool2d(input: Any, output_size: int | Sequence[int | None]) -> Any:
    """Means over windows that are spread evenly, to give `output_size`. `None` keeps an axis's length."""
    x = floating(input)
    check_images(x)
    if isinstance(output_size, tuple | list) and len(output_size) == 2:
        output_size = tuple(x.shape[axis] if n is None else n for axis, n in zip((-2, -1), output_size))
    (height, width), (rows, columns) = x.shape[-2:], pair(output_size, "output_size")
    if rows == columns == 1 and height and width:
        return x.mean((-2, -1), keepdims=True)
    if height % rows == width % columns == 0:
        return avg_pool2d(x, (height // rows, width // columns))
    for axis, length, n in (-2, height, rows), (-1, width, columns):
        windows = [slice(i * length // n, math.ceil((i + 1) * length / n)) for i in range(n)]
        x = np.stack([x[along(axis, window, x.ndim)].mean(axis) for window in windows], axis)
    return x
