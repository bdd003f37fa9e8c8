"""Activations as layers."""

import numpy as np

from . import functional as F
from .layers import MaybeInPlace, Stateless, T


class Sigmoid(Stateless):
    """1 / (1 + exp(−x))."""

    def forward(self, x: T) -> T:
        return F.sigmoid(x)


class Tanh(Stateless):
    """The hyperbolic tangent."""

    def forward(self, x: T) -> T:
        return F.tanh(x)


class ReLU(MaybeInPlace):
    """max(x, 0)."""

    def forward(self, x: T) -> T:
        return F.relu(x, self.inplace)


class LeakyReLU(MaybeInPlace):
    """x where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope
        super().__init__(inplace)

    def forward(self, x: T) -> T:
        return F.leaky_relu(x, self.negative_slope, self.inplace)


class SiLU(MaybeInPlace):
    """x · sigmoid(x)."""

    def forward(self, x: T) -> T:
        return F.silu(x, self.inplace)


class GELU(Stateless):
    """x · Φ(x), where Φ is the normal distribution function, or with "tanh" its usual approximation."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: T) -> T:
        return F.gelu(x, self.approximate)


class Softplus(Stateless):
    """log(1 + exp(beta · x)) / beta, or x itself where beta · x is above `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, x: T) -> T:
        return F.softplus(x, self.beta, self.threshold)


class _AlongAxis(Stateless):
    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def _axis(self, x: T) -> int:
        if self.dim is None and np.ndim(x) > 2:  # PyTorch would guess, and not the last axis
            raise ValueError(f"{type(self).__name__} needs `dim` for an input of shape {np.shape(x)}")
        return -1 if self.dim is None else self.dim


class Softmax(_AlongAxis):
    """exp(x) / Σ exp(x) along `dim`."""

    def forward(self, x: T) -> T:
        return F.softmax(x, self._axis(x))


class LogSoftmax(_AlongAxis):
    """x − log Σ exp(x) along `dim`."""

    def forward(self, x: T) -> T:
        return F.log_softmax(x, self._axis(x))
