"""Convolution: one matrix product for each row of the output.

Composed from windows and `@`, it would keep and make several arrays many times the images' size. So it is
an op, as are its two gradients. Each of the three is linear in both inputs, and their rules are each other.
Images are (height, channels, width, batch), and kernels (filters, height, channels, width).
"""

from typing import Any

import numpy as np

from ...core import Array, declare
from ...core.dispatch import Function
from ...core.sums import accurate_sum
from ...ops.registry import floating, in_float32, operand, reusing, tensor_for_tensor
from ...primitives.bridges import add_windows, contiguous, windows_view, with_items
from ...primitives.routines import count_windows
from .calls import drawn_whole
from .images import Size, batch_first, batch_last, pair

Pair = tuple[int, int]


def _patches(x: Array, kernel_shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    """For each output row, a matrix with one window of the images in each column."""
    _, height, channels, width = kernel_shape
    across = windows_view(x, axis=2, size=width, step=steps[1], dilation=gaps[1]).swapaxes(2, 3)
    lines = contiguous(across).reshape(len(x), channels * width, across.shape[3] * across.shape[4])
    return _down(lines, height, steps[0], gaps[0])


def _down(lines: Array, height: int, step: int, gap: int) -> Array:
    """Stack the matrices of each window of rows on top of one another."""
    down = windows_view(lines, axis=0, size=height, step=step, dilation=gap)
    return down.reshape(len(down), height * lines.shape[1], lines.shape[2])


def _as_matrices(x: Array) -> Array:
    return x.reshape(*x.shape[:2], x.shape[2] * x.shape[3])


def _convolution(x: Array, kernel: Array, *bias: Array, steps: Pair, gaps: Pair) -> Array:
    out = kernel.reshape(len(kernel), -1) @ _patches(x, kernel.shape, steps, gaps)
    out = out.reshape(
        *out.shape[:2], count_windows(x.shape[2], kernel.shape[3], steps[1], gaps[1]), x.shape[3]
    )
    return reusing(out, np.add, out, bias[0].reshape(len(kernel), 1, 1)) if bias else out


def _kernel_gradient(g: Array, x: Array, shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    return (_patches(x, shape, steps, gaps) @ _as_matrices(g).mT).sum(axis=0).T.reshape(shape)


def _image_gradient(g: Array, kernel: Array, shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    """Down the images it is a convolution with the kernel upside down. Across, it adds the windows back."""
    filters, height, channels, width = kernel.shape
    margin, lines = (height - 1) * gaps[0], _as_matrices(g)
    rows = slice(margin, margin + (len(g) - 1) * steps[0] + 1, steps[0])
    spaced = with_items(np.zeros((shape[0] + margin, *lines.shape[1:]), g.dtype), rows, lines, overwrite=True)
    flipped = kernel[:, ::-1].transpose(2, 3, 1, 0).reshape(channels * width, height * filters)
    across = (flipped @ _down(spaced, height, 1, gaps[0])).reshape(shape[0], channels, width, *g.shape[2:])
    return add_windows(
        across.swapaxes(2, 3), length=shape[2], axis=2, size=width, step=steps[1], dilation=gaps[1]
    )


_convolve: Function = declare(
    _convolution,
    joint_rule=lambda needs, g, out, x, kernel, *bias, **how: [
        _to_images(g, kernel, shape=x.shape, **how) if needs[0] else None,
        _to_kernel(g, x, shape=kernel.shape, **how) if needs[1] else None,
        *([accurate_sum(g, (0, 2, 3))] if bias else []),
    ],
    name="convolution",
)
_to_images: Function = declare(
    _image_gradient,
    lambda h, out, g, kernel, shape, **how: _convolve(h, kernel, **how),
    lambda h, out, g, kernel, shape, **how: _to_kernel(g, h, shape=kernel.shape, **how),
    name="convolution_image_gradient",
)
_to_kernel: Function = declare(
    _kernel_gradient,
    lambda h, out, g, x, shape, **how: _convolve(x, h, **how),
    lambda h, out, g, x, shape, **how: _to_images(g, h, shape=x.shape, **how),
    name="convolution_kernel_gradient",
)


@tensor_for_tensor
@drawn_whole
@in_float32
def conv2d(
    input: Any, weight: Any, bias: Any = None, stride: Size = 1, padding: Size | str = 0, dilation: Size = 1
) -> Any:
    """Slide `weight`, of shape (out_channels, in_channels, height, width), over the images."""
    images, steps, gaps = floating(input), pair(stride, "stride"), pair(dilation, "dilation")
    weight = operand(weight)
    if weight.ndim != 4 or images.shape[-3:-2] != weight.shape[1:2]:
        raise ValueError(
            f"conv2d: the channels of the images {images.shape} do not match the weight {weight.shape}"
        )
    window = (weight.shape[2] - 1) * gaps[0] + 1, (weight.shape[3] - 1) * gaps[1] + 1
    if padding == "same":
        if steps != (1, 1):
            raise ValueError('conv2d: padding="same" needs a stride of 1')
        margins = [((span - 1) // 2, span // 2) for span in window]
    else:
        margins = [(n, n) for n in pair(0 if padding == "valid" else padding, "padding", least=0)]
    inputs = batch_last(images, window, margins), weight.transpose(0, 2, 1, 3)
    return batch_first(_convolve(*inputs, *([] if bias is None else [bias]), steps=steps, gaps=gaps), images)
