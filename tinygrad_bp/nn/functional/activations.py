"""Activations, with PyTorch's options."""

import math
from typing import Any

import numpy as np

from ...core import Array, declare
from ...ops import activations
from ...ops.activations import sigmoid
from ...ops.error_function import normal_cdf
from ...ops.registry import floating, in_float32, operand, same_kind
from .calls import drawn_whole, written_to

Axis = int | tuple[int, ...] | None


@same_kind
def tanh(input: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(operand(input))


@same_kind
def relu(input: Any, inplace: bool = False) -> Any:
    """max(input, 0), with the gradient 0 at 0."""
    out = activations.relu(input)
    return written_to(input, out) if inplace else out


@drawn_whole
def _leaky_relu(x: Array, slope: float) -> Array:
    return np.where(x > 0, x, slope * x)


@same_kind
def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    out = _leaky_relu(floating(input), float(negative_slope))
    return written_to(input, out) if inplace else out


@drawn_whole
@in_float32
def _silu(x: Array) -> Array:
    return x * sigmoid(x)


@same_kind
def silu(input: Any, inplace: bool = False) -> Any:
    """`input * sigmoid(input)`."""
    out = _silu(floating(input))
    return written_to(input, out) if inplace else out


@same_kind
@drawn_whole
@in_float32
def gelu(input: Any, approximate: str = "none") -> Any:
    """x · Φ(x), where Φ is the normal distribution function, or with "tanh" its usual approximation."""
    x = floating(input)
    if approximate == "none":
        return x * normal_cdf(x)
    if approximate != "tanh":
        raise ValueError(f'`approximate` must be "none" or "tanh", not {approximate!r}')
    # (1 + tanh u) / 2 is sigmoid(2u), which keeps its digits in the tail.
    return x * sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))


# This form cannot overflow. It needs a rule, as its two kinks at 0 cancel.
_softplus = declare(
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda g, out, x: g * sigmoid(x),
    name="log_one_plus_exp",
    elementwise=True,
)


@same_kind
@drawn_whole
@in_float32
def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """log(1 + exp(beta · x)) / beta, or x itself where beta · x is above `threshold`."""
    x, beta = floating(input), float(beta)
    scaled = x * beta
    return np.where(scaled > threshold, x, _softplus(scaled) / beta)


def _one_of(dim: Axis, axis: Axis) -> Axis:
    if dim != -1 and axis != -1:
        raise TypeError("`dim` and `axis` mean the same; give only one")
    return axis if dim == -1 else dim


@same_kind
def softmax(input: Any, dim: Axis = -1, *, axis: Axis = -1) -> Any:
    """exp(input) / Σ exp(input) along `dim`, which may also be spelt `axis`."""
    return activations.softmax(input, _one_of(dim, axis))


@same_kind
def log_softmax(input: Any, dim: Axis = -1, *, axis: Axis = -1) -> Any:
    """input − log Σ exp(input) along `dim`, which may also be spelt `axis`."""
    return activations.log_softmax(input, _one_of(dim, axis))
