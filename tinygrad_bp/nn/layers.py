"""Layers: parameters and settings around the functions in `functional`."""

import math
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core import Tensor, Value
from ..random import generator
from . import functional as F
from .functional.images import Size, pair
from .module import Buffer, Module, Parameter

T = TypeVar("T", Tensor, Value)


class _Stateless(Module):
    """A layer without parameters, which gives an ndarray for an ndarray."""

    if TYPE_CHECKING:  # mypy cannot read a generic signature off `forward`

        def __call__(self, x: T) -> T: ...


class _Affine(Module):
    """A layer with a weight and an optional bias, both uniform within ±1/√(inputs of a neuron)."""

    def _initialise(self, shape: tuple[int, ...], bias: bool, dtype: DTypeLike) -> None:
        if min(shape) < 1:
            raise ValueError(
                f"{type(self).__name__} needs sizes of at least 1, but its weight would be {shape}"
            )
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        self.weight = Parameter(generator().uniform(-bound, bound, shape), dtype=dtype)
        self.bias = Parameter(generator().uniform(-bound, bound, shape[0]), dtype=dtype) if bias else None


class Linear(_Affine):
    """`x @ weight.T + bias`, where `weight` is (out_features, in_features)."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: DTypeLike = np.float32
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self._initialise((out_features, in_features), bias, dtype)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Conv2d(_Affine):
    """Convolution of (batch, channels, height, width) images. `padding` may be "same" or "valid"."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel_size
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self._initialise((out_channels, in_channels, *pair(kernel_size, "kernel_size")), bias, dtype)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class _Pool(_Stateless):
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


class Embedding(Module):
    """A table of vectors, drawn from N(0, 1) and looked up by integer."""

    def __init__(self, num_embeddings: int, embedding_dim: int, *, dtype: DTypeLike = np.float32) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.weight = Parameter(generator().standard_normal((num_embeddings, embedding_dim)), dtype=dtype)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        return F.embedding(x, self.weight)


class LayerNorm(Module):
    """Mean 0 and variance 1 over the last axes of each sample, then a learnt scale and shift."""

    def __init__(
        self,
        normalized_shape: int | tuple[int, ...],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.weight = Parameter(np.ones(normalized_shape, dtype)) if elementwise_affine else None
        self.bias = Parameter(np.zeros(normalized_shape, dtype)) if elementwise_affine and bias else None

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        out: Tensor = F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)
        return out


class _BatchNorm(Module):
    _ndims: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, float(momentum)
        self.weight = Parameter(np.ones(num_features, dtype)) if affine else None
        self.bias = Parameter(np.zeros(num_features, dtype)) if affine else None
        self.running_mean = Buffer(np.zeros(num_features, dtype))
        self.running_var = Buffer(np.ones(num_features, dtype))
        self.num_batches_tracked: Tensor = Buffer(0, dtype=np.int64)

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        if np.ndim(x) not in self._ndims:
            expected = " or ".join(map(str, self._ndims))
            raise ValueError(f"{type(self).__name__} takes {expected} axes, not the shape {np.shape(x)}")
        statistics = self.running_mean, self.running_var
        out: Tensor = F.batch_norm(
            x, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps
        )
        if self.training:
            self.num_batches_tracked += 1
        return out


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of (batch, features) or (batch, features, length)."""

    _ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of (batch, channels, height, width)."""

    _ndims = (4,)


class Dropout(_Stateless):
    """While training, zero each entry with probability `p` and scale the rest by 1 / (1 − p)."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: T) -> T:
        return F.dropout(x, self.p, self.training)


class Flatten(_Stateless):
    """Merge the axes from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: T) -> T:
        return F.flatten(x, self.start_dim, self.end_dim)


class Sigmoid(_Stateless):
    """1 / (1 + exp(−x))."""

    def forward(self, x: T) -> T:
        return F.sigmoid(x)


class Tanh(_Stateless):
    """The hyperbolic tangent."""

    def forward(self, x: T) -> T:
        return F.tanh(x)


class ReLU(_Stateless):
    """max(x, 0)."""

    def forward(self, x: T) -> T:
        return F.relu(x)


class LeakyReLU(_Stateless):
    """x where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: T) -> T:
        return F.leaky_relu(x, self.negative_slope)


class SiLU(_Stateless):
    """x · sigmoid(x)."""

    def forward(self, x: T) -> T:
        return F.silu(x)
