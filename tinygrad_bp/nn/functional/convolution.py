"""Convolution: one matrix product for each row of the output.

Composed from windows and `@`, it would keep and make several arrays many times the images' size. So it is
an op, as are its two gradients. Each of the three is linear in both inputs, and their rules are each other.
Images are (height, channels, width, batch), and kernels (filters, height, channels, width).
With several groups, both have one more axis in front.
"""

from typing import Any

import numpy as np

from ...core import Array, declare
from ...core.dispatch import Function
from ...core.sums import accurate_sum
from ...ops.registry import along, floating, in_float32, operand, plus, tensor_for_tensor
from ...primitives.bridges import add_windows, contiguous, windows_view, with_items
from ...primitives.routines import count_windows
from .calls import drawn_whole
from .images import Length, Size, batch_first, batch_last, pair, single

Pair = tuple[int, int]


def _patches(x: Array, kernel_shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    """For each output row, a matrix with one window of the images in each column."""
    height, channels, width = kernel_shape[-3:]
    across = windows_view(x, axis=x.ndim - 2, size=width, step=steps[1], dilation=gaps[1]).swapaxes(-3, -2)
    lines = contiguous(across).reshape(*x.shape[:-3], channels * width, across.shape[-2] * across.shape[-1])
    return _down(lines, height, steps[0], gaps[0])


def _down(lines: Array, height: int, step: int, gap: int) -> Array:
    """Stack the matrices of each window of rows on top of one another."""
    down = windows_view(lines, axis=lines.ndim - 3, size=height, step=step, dilation=gap)
    return down.reshape(*down.shape[:-3], height * lines.shape[-2], lines.shape[-1])


def _as_matrices(x: Array) -> Array:
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _for_all_rows(kernel: Array, *shape: int) -> Array:
    """The kernel as a matrix, or as one for each group, to multiply every row's patches by."""
    return kernel.reshape(shape) if kernel.ndim == 4 else kernel.reshape(len(kernel), 1, *shape)


def _convolution(x: Array, kernel: Array, *bias: Array, steps: Pair, gaps: Pair) -> Array:
    filters, width = kernel.shape[-4], kernel.shape[-1]
    out = _for_all_rows(kernel, filters, -1) @ _patches(x, kernel.shape, steps, gaps)
    out = out.reshape(*out.shape[:-1], count_windows(x.shape[-2], width, steps[1], gaps[1]), x.shape[-1])
    return plus(out, bias[0].reshape(filters, 1, 1)) if bias else out


def _kernel_gradient(g: Array, x: Array, shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    return (_patches(x, shape, steps, gaps) @ _as_matrices(g).mT).sum(axis=-3).mT.reshape(shape)


def _image_gradient(g: Array, kernel: Array, shape: tuple[int, ...], steps: Pair, gaps: Pair) -> Array:
    """Down the images it is a convolution with the kernel upside down. Across, it adds the windows back."""
    *groups, filters, height, channels, width = kernel.shape
    margin, lines = (height - 1) * gaps[0], _as_matrices(g)
    rows = along(-3, slice(margin, margin + (g.shape[-4] - 1) * steps[0] + 1, steps[0]), lines.ndim)
    spaced = np.zeros((*groups, shape[-4] + margin, *lines.shape[-2:]), g.dtype)
    spaced = with_items(spaced, rows, lines, overwrite=True)
    flipped = np.moveaxis(kernel[..., ::-1, :, :], (-4, -3), (-1, -2))
    across = _for_all_rows(flipped, channels * width, -1) @ _down(spaced, height, 1, gaps[0])
    across = across.reshape(*shape[:-2], width, *g.shape[-2:]).swapaxes(-3, -2)
    return add_windows(across, length=shape[-2], axis=g.ndim - 2, size=width, step=steps[1], dilation=gaps[1])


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


def _in_groups(x: Array, weight: Array, groups: int) -> tuple[Array, Array]:
    """The ops' images and kernel, each with a first axis for the groups if there are several."""
    kernel = weight.transpose(0, 2, 1, 3)
    if groups == 1:
        return x, kernel
    x = x.reshape(len(x), groups, x.shape[1] // groups, *x.shape[2:])
    return x.swapaxes(0, 1), kernel.reshape(groups, -1, *kernel.shape[1:])


def _joined(x: Array) -> Array:
    """The groups' channels, side by side again."""
    return x if x.ndim == 4 else x.swapaxes(0, 1).reshape(x.shape[1], len(x) * x.shape[2], *x.shape[3:])


def _checked(name: str, input: Any, weight: Any, bias: Any, groups: int, ndim: int) -> tuple[Array, Array]:
    """The input and the weight, which has `ndim` axes, if their channels fit."""
    x, weight = floating(input), operand(weight)
    if weight.ndim != ndim or x.ndim not in (ndim, ndim - 1):
        layout = "(batch, channels, length)" if ndim == 3 else "(batch, channels, height, width)"
        raise ValueError(
            f"{name} takes {layout}, perhaps without the batch, and a weight of {ndim} axes, "
            f"not {x.shape} and {weight.shape}"
        )
    check_groups(groups, len(weight))
    channels = weight.shape[1] * groups, len(weight)
    inputs, outputs = channels[::-1] if name == "conv_transpose2d" else channels
    if x.shape[1 - ndim] != inputs:
        raise ValueError(
            f"{name}: the weight {weight.shape} needs {inputs} channels, but the input is {x.shape}"
        )
    if bias is not None and np.shape(bias) != (outputs,):
        raise ValueError(f"{name}: the bias must have the shape {(outputs,)}, not {np.shape(bias)}")
    return x, weight


def check_groups(groups: int, *channels: int) -> None:
    # A bool is most likely `bias`, given one place too early.
    if isinstance(groups, bool) or groups < 1 or any(n % groups for n in channels):
        raise ValueError(
            f"`groups` must be a positive integer that divides the channels {channels}, not {groups}"
        )


def _spans(weight: Array, gaps: Pair) -> Pair:
    return (weight.shape[2] - 1) * gaps[0] + 1, (weight.shape[3] - 1) * gaps[1] + 1


def _plus_bias(x: Array, bias: Any) -> Array:
    return x if bias is None else x + operand(bias).reshape(-1, 1, 1)


@tensor_for_tensor
@drawn_whole
@in_float32
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Any:
    """Slide `weight`, of shape (out_channels, in_channels / groups, height, width), over the images."""
    images, weight = _checked("conv2d", input, weight, bias, groups, ndim=4)
    steps, gaps = pair(stride, "stride"), pair(dilation, "dilation")
    window = _spans(weight, gaps)
    if padding == "same":
        if steps != (1, 1):
            raise ValueError('padding="same" needs a stride of 1')
        margins = [((span - 1) // 2, span // 2) for span in window]
    else:
        margins = [(n, n) for n in pair(0 if padding == "valid" else padding, "padding", least=0)]
    x, kernel = _in_groups(batch_last(images, window, margins), weight, groups)
    if groups == 1 and bias is not None:  # the op adds it without making another array
        return batch_first(_convolve(x, kernel, bias, steps=steps, gaps=gaps), images)
    return batch_first(_plus_bias(_joined(_convolve(x, kernel, steps=steps, gaps=gaps)), bias), images)


@tensor_for_tensor
@drawn_whole
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Length = 1,
    padding: Length | str = 0,
    dilation: Length = 1,
    groups: int = 1,
) -> Any:
    """Slide `weight`, of shape (out_channels, in_channels / groups, length), along the sequences."""
    x, weight = _checked("conv1d", input, weight, bias, groups, ndim=3)
    steps, gaps = (1, single(stride, "stride")), (1, single(dilation, "dilation"))
    margins = padding if padding in ("same", "valid") else (0, single(padding, "padding", least=0))
    # A sequence is an image of height 1.
    images, kernel = np.expand_dims(x, -2), np.expand_dims(weight, -2)
    return conv2d(images, kernel, bias, steps, margins, gaps, groups).squeeze(-2)


@tensor_for_tensor
@drawn_whole
@in_float32
def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Any:
    """`conv2d`'s gradient for its images. `weight` is (in_channels, out_channels / groups, height, width)."""
    images, weight = _checked("conv_transpose2d", input, weight, bias, groups, ndim=4)
    steps, gaps = pair(stride, "stride"), pair(dilation, "dilation")
    margins, extra = np.array([pair(padding, "padding", 0), pair(output_padding, "output_padding", 0)])
    if np.any(extra >= np.maximum(steps, gaps)):
        raise ValueError(
            f"`output_padding` must be less than the stride or the dilation, not {output_padding}"
        )
    reached = (np.array(images.shape[-2:]) - 1) * steps + _spans(weight, gaps)  # by any window
    ends = reached + extra - margins
    if np.any(ends <= margins):
        raise ValueError(f"conv_transpose2d: the padding {padding} leaves nothing of images {images.shape}")
    x, kernel = _in_groups(batch_last(images, (1, 1), [(0, 0)] * 2), weight, groups)
    shape = *x.shape[:-4], int(reached[0]), weight.shape[1], int(reached[1]), x.shape[-1]
    out = _joined(_to_images(x, kernel, shape=shape, steps=steps, gaps=gaps))
    if np.any(extra > margins):
        out = np.pad(out, [(0, extra[0]), (0, 0), (0, extra[1]), (0, 0)])
    return batch_first(_plus_bias(out[margins[0] : ends[0], :, margins[1] : ends[1]], bias), images)
