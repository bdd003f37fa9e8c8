"""Layer and batch normalisation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core import Tensor
from ..core.access import assign, value_of
from . import functional as F
from .module import Buffer, Module, Parameter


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
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.num_features, self.eps = num_features, eps
        self.momentum = None if momentum is None else float(momentum)
        self.track_running_stats = track_running_stats
        self.weight = Parameter(np.ones(num_features, dtype)) if affine else None
        self.bias = Parameter(np.zeros(num_features, dtype)) if affine and bias else None
        self.running_mean = Buffer(np.zeros(num_features, dtype)) if track_running_stats else None
        self.running_var = Buffer(np.ones(num_features, dtype)) if track_running_stats else None
        self.num_batches_tracked: Any = Buffer(0, dtype=np.int64) if track_running_stats else None

    def forward(self, x: ArrayLike | Tensor) -> Tensor:
        if np.ndim(x) not in self._ndims:
            expected = " or ".join(map(str, self._ndims))
            raise ValueError(f"{type(self).__name__} takes {expected} axes, not the shape {np.shape(x)}")
        uses_batch = self.training or self.running_mean is None
        tracks = self.training and self.track_running_stats and self.running_mean is not None
        statistics = (self.running_mean, self.running_var) if tracks or not uses_batch else (None, None)
        momentum = self.momentum
        if tracks and momentum is None:  # all batches count alike
            momentum = 1 / (self.num_batches_tracked + 1)
        out: Tensor = F.batch_norm(x, *statistics, self.weight, self.bias, uses_batch, momentum, self.eps)
        if tracks:
            assign(self.num_batches_tracked, value_of(self.num_batches_tracked) + 1)
        return out


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of (batch, features) or (batch, features, length)."""

    _ndims = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of (batch, channels, height, width)."""

    _ndims = (4,)
