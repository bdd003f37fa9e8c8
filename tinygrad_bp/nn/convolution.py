"""Convolution and pooling layers."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core import Tensor
from . import functional as F
from .functional.convolution import check_groups
from .functional.images import Length, Size, pair, single
from .layers import Affine, Stateless, T


class _Conv(Affine):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Length | Size,
        stride: Length | Size = 1,
        padding: Length | Size | str = 0,
        dilation: Length | Size = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        check_groups(groups, in_channels, out_channels)
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel_size
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        self._initialise(self._weight_shape(), out_channels, bias, dtype)

    def _weight_shape(self) -> tuple[int, ...]:
        raise NotImplementedError


class Conv1d(_Conv):
    """Convolution of (batch, channels, length) sequences. `padding` may be "same" or "valid"."""

    def _weight_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.in_channels // self.groups, single(self.kernel_size, "kernel_size")

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.conv1d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class Conv2d(_Conv):
    """Convolution of (batch, channels, height, width) images. `padding` may be "same" or "valid"."""

    def _weight_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.in_channels // self.groups, *pair(self.kernel_size, "kernel_size")

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class ConvTranspose2d(_Conv):
    """The transpose of a `Conv2d` with these settings, so a stride makes the images larger."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, dtype=dtype
        )
        self.output_padding = output_padding

    def _weight_shape(self) -> tuple[int, ...]:
        return self.in_channels, self.out_channels // self.groups, *pair(self.kernel_size, "kernel_size")

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.conv_transpose2d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.output_padding,
            self.groups,
            self.dilation,
        )


class _Pool(Stateless):
    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding


class MaxPool2d(_Pool):
    """The largest value of each window. Of equal values, the first gets the gradient."""

    def forward(self, x: T) -> T:
        return F.max_pool2d(x, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pool):
    """The mean of each window, padding included."""

    def forward(self, x: T) -> T:
        return F.avg_pool2d(x, self.kernel_size, self.stride, self.padding)


class AdaptiveAvgPool2d(Stateless):
    """Means over as many windows as `output_size` asks for, whatever the images' size."""

    def __init__(self, output_size: int | tuple[int | None, int | None]) -> None:
        self.output_size = output_size

    def forward(self, x: T) -> T:
        return F.adaptive_avg_pool2d(x, self.output_size)
