"""Convolution and pooling, made of sliding windows and a matrix product.

Inside, images are laid out (height, channels, width, batch). With the batch last, every copy and
comparison runs over long rows. With the height first, the windows down an image need no copy at all.
Results are handed back as transposed views, so the next layer finds this layout already in place.
"""

from typing import Any

import numpy as np

from ...core import Array, op
from ...ops.elementwise import gate
from ...ops.registry import floating
from ...ops.shape import unfold
from .calls import drawn_whole

Size = int | tuple[int, int]


def pair(size: Any, name: str, least: int = 1) -> tuple[int, int]:
    sizes = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sizes) != 2 or not all(isinstance(n, int | np.integer) and n >= least for n in sizes):
        raise ValueError(f"`{name}` must be an integer of at least {least}, or two of them, not {size!r}")
    return int(sizes[0]), int(sizes[1])


_contiguous = op(np.ascontiguousarray, lambda g, out, x: g, name="contiguous", elementwise=True)


def _batch_last(images: Array, padding: Any, fill: float = 0) -> Array:
    if images.ndim not in (3, 4):
        raise ValueError(
            f"images must be (batch, channels, height, width), or lack the batch, not {images.shape}"
        )
    x = _contiguous((images if images.ndim == 4 else images[None]).transpose(2, 1, 3, 0))
    if np.any(padding):
        return np.pad(x, [padding[0], (0, 0), padding[1], (0, 0)], constant_values=fill)
    return x


def _batch_first(x: Array, images: Array) -> Array:
    return x.transpose(3, 1, 0, 2) if images.ndim == 4 else x[..., 0].transpose(1, 0, 2)


@drawn_whole
def conv2d(
    input: Any, weight: Any, bias: Any = None, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1
) -> Any:
    """Slide `weight`, of shape (out_channels, in_channels, height, width), over the images."""
    images, steps, gaps = floating(input), pair(stride, "stride"), pair(dilation, "dilation")
    if weight.ndim != 4 or images.shape[-3:-2] != weight.shape[1:2]:
        raise ValueError(
            f"conv2d: the channels of the images {images.shape} do not match the weight {weight.shape}"
        )
    filters, channels, height, width = weight.shape
    if padding == "same":
        if steps != (1, 1):
            raise ValueError('conv2d: padding="same" needs a stride of 1')
        spans = (height - 1) * gaps[0], (width - 1) * gaps[1]
        margins = [(span // 2, span - span // 2) for span in spans]
    else:
        margins = [(n, n) for n in pair(0 if padding == "valid" else padding, "padding", least=0)]
    x = _batch_last(images, margins)
    x = _contiguous(unfold(x, 2, width, steps[1], gaps[1]).swapaxes(2, 3))
    x = unfold(x, 0, height, steps[0], gaps[0])  # (rows, height, channels, width, columns, batch)
    rows, *_, columns, batch = x.shape
    patches = x.reshape(rows, height * channels * width, columns * batch)
    out = weight.transpose(0, 2, 1, 3).reshape(filters, -1) @ patches
    out = out if bias is None else out + bias.reshape(filters, 1)
    return _batch_first(out.reshape(rows, filters, columns, batch), images)


def _windows(images: Array, kernel_size: Size, stride: Size | None, padding: Size, fill: float) -> Array:
    """A view of shape (window height, window width, rows, channels, columns, batch)."""
    sizes, margins = pair(kernel_size, "kernel_size"), pair(padding, "padding", least=0)
    steps = sizes if stride is None else pair(stride, "stride")
    if any(2 * margin > size for margin, size in zip(margins, sizes)):
        raise ValueError(f"the padding {padding} must be at most half of the window {kernel_size}")
    x = _batch_last(images, [(n, n) for n in margins], fill)
    return unfold(unfold(x, 2, sizes[1], steps[1]), 0, sizes[0], steps[0]).transpose(1, 4, 0, 2, 3, 5)


def _largest(windows: Array) -> Array:
    first, *others = (entry for row in windows for entry in row)
    out = first.copy()
    for entry in others:
        np.maximum(out, entry, out=out)
    return out


def _first_largest(windows: Array, out: Array) -> Array:
    """Mark the first entry of each window that equals the window's largest."""
    chosen = windows == out
    open_windows = np.ones(out.shape, bool)
    for row in chosen:
        for entry in row:
            entry &= open_windows
            open_windows ^= entry
    return chosen


_first_largest_op = op(_first_largest, None, None, name="first_largest")
_window_max = op(_largest, lambda g, out, x: gate(g, _first_largest_op(x, out)), name="window_max")


@drawn_whole
def max_pool2d(input: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """The largest value of each window. `stride` defaults to `kernel_size`."""
    images = floating(input)
    return _batch_first(_window_max(_windows(images, kernel_size, stride, padding, -np.inf)), images)


@drawn_whole
def avg_pool2d(input: Any, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> Any:
    """The mean of each window, padding included. `stride` defaults to `kernel_size`."""
    images = floating(input)
    return _batch_first(_windows(images, kernel_size, stride, padding, 0).mean(axis=(0, 1)), images)
