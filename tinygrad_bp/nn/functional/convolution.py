"""Convolution: one matrix product for each row of the output.

Composed from windows and `@`, it would keep and make several arrays many times the images' size. So it is
an op, as are its two gradients. Each of the three is linear in both inputs, and their rules are each other.
Images are (height, channels, width, batch), and kernels (filters, height, channels, width).
"""

from typing import Any

import numpy as np

from ...core import Array, op
from ...core.dispatch import Function
from ...ops.registry import floating
from ...ops.windows import add_windows, windows_view
from .calls import drawn_whole
from .images import Size, batch_first, batch_last, pair

Pair = tuple[int, int]


def _patches(x: Array, kernel_shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    """For each output row, a matrix with one window of the images in each column."""
    _, height, channels, width = kernel_shape
    across = np.ascontiguousarray(windows_view(x, 2, width, steps[1], gaps[1]).swapaxes(2, 3))
    down = windows_view(across, 0, height, steps[0], gaps[0])
    return down.reshape(len(down), height * channels * width, *across.shape[3:])


def _as_matrices(x: Array) -> Array:
    return x.reshape(*x.shape[:2], x.shape[2] * x.shape[3])


def _convolution(x: Array, kernel: Array, *bias: Array, steps: Pair, gaps: Pair) -> Array:
    patches = _patches(x, kernel.shape, steps, gaps)
    out = kernel.reshape(len(kernel), -1).astype(np.result_type(kernel, *bias)) @ _as_matrices(patches)
    if bias:
        out += bias[0].reshape(len(kernel), 1)
    return out.reshape(*out.shape[:2], *patches.shape[2:])


def _kernel_gradient(g: Array, x: Array, shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    rows = zip(_as_matrices(_patches(x, shape, steps, gaps)), _as_matrices(g))
    total: Array = sum(patches @ g_row.T for patches, g_row in rows)
    return total.T.reshape(shape)


def _image_gradient(g: Array, kernel: Array, shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    filters, height, channels, width = kernel.shape
    across = np.full((shape[0], channels, width, *g.shape[2:]), 0, np.result_type(g, kernel))
    transposed = kernel.reshape(filters, -1).T
    for row, g_row in enumerate(_as_matrices(g)):
        covered = across[row * steps[0] :: gaps[0]][:height]
        covered += (transposed @ g_row).reshape(covered.shape)
    return add_windows(across.swapaxes(2, 3), shape[2], 2, width, steps[1], gaps[1])


_convolve: Function = op(
    _convolution,
    joint_rule=lambda needs, g, out, x, kernel, *bias, **how: [
        _to_images(g, kernel, shape=x.shape, **how) if needs[0] else None,
        _to_kernel(g, x, shape=kernel.shape, **how) if needs[1] else None,
        *([g.sum(axis=(0, 2, 3))] if bias else []),
    ],
    name="convolution",
)
_to_images: Function = op(
    _image_gradient,
    lambda h, out, g, kernel, shape, **how: _convolve(h, kernel, **how),
    lambda h, out, g, kernel, shape, **how: _to_kernel(g, h, shape=kernel.shape, **how),
    name="convolution_image_gradient",
)
_to_kernel: Function = op(
    _kernel_gradient,
    lambda h, out, g, x, shape, **how: _convolve(x, h, **how),
    lambda h, out, g, x, shape, **how: _to_images(g, h, shape=x.shape, **how),
    name="convolution_kernel_gradient",
)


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
    height, width = weight.shape[2:]
    if padding == "same":
        if steps != (1, 1):
            raise ValueError('conv2d: padding="same" needs a stride of 1')
        spans = (height - 1) * gaps[0], (width - 1) * gaps[1]
        margins = [(span // 2, span - span // 2) for span in spans]
    else:
        margins = [(n, n) for n in pair(0 if padding == "valid" else padding, "padding", least=0)]
    inputs = batch_last(images, margins), weight.transpose(0, 2, 1, 3)
    return batch_first(_convolve(*inputs, *([] if bias is None else [bias]), steps=steps, gaps=gaps), images)
