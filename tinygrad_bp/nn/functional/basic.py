"""The functions behind the dense, lookup and activation layers."""

import math
from typing import Any

import numpy as np

from ...core import Array, op
from ...ops.activations import sigmoid
from ...ops.products import as_rows
from ...ops.registry import floating, operand
from ...random import generator
from .calls import drawn_whole

# One node in place of three, and a weight gradient that comes out in the weight's own layout.
_linear = op(
    lambda x, weight, *bias: x @ weight.T + bias[0] if bias else x @ weight.T,
    joint_rule=lambda needs, g, out, x, weight, *bias: [
        g @ weight if needs[0] else None,
        (np.outer(g, x) if x.ndim == 1 else g.T @ x) if needs[1] else None,
        *([g] if bias else []),
    ],
    name="linear",
    hint="the input's last axis must have the layer's in_features entries",
)


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`."""
    x = operand(input)
    if x.ndim > 2:
        return _linear_of_stack(x, weight, bias)
    return _linear(x, weight) if bias is None else _linear(x, weight, bias)


@drawn_whole
def _linear_of_stack(x: Array, weight: Any, bias: Any) -> Array:
    return linear(as_rows(x), weight, bias).reshape(*x.shape[:-1], len(weight))


def _in_range(indices: Array, size: int, what: str) -> Array:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"each {what} must be an integer, but they are {indices.dtype}")
    if indices.size and (indices.min() < 0 or indices.max() >= size):
        bad = indices[(indices < 0) | (indices >= size)].flat[0]
        raise IndexError(f"{what} {bad} is outside 0 to {size - 1}")
    return indices


in_range = op(_in_range, None, name="in_range")  # an op, so that `jit` checks on every call


@drawn_whole
def embedding(input: Any, weight: Any) -> Any:
    """The rows of `weight` that the integers in `input` name."""
    return np.take(weight, in_range(operand(input), size=len(weight), what="embedding index"), axis=0)


def _dropout_mask(shape: tuple[int, ...], p: float, dtype: Any) -> Array:
    return (generator().random(shape, np.float32) >= p) * dtype.type(1 / (1 - p) if p < 1 else 0)


_dropout_mask_op = op(_dropout_mask, name="dropout")  # `jit` calls an op without inputs afresh each time


@drawn_whole
def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """While training, zero each entry with probability `p` and scale the rest by 1 / (1 − p)."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must lie between 0 and 1, not {p}")
    x = floating(input)
    return x * _dropout_mask_op(shape=x.shape, p=p, dtype=x.dtype) if training and p else x


def flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    """Merge the axes from `start_dim` to `end_dim` into one."""
    x = operand(input)
    start, end = (np.lib.array_utils.normalize_axis_index(axis, x.ndim) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in {x.shape}")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


def tanh(input: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(input)


@drawn_whole
def leaky_relu(input: Any, negative_slope: float = 0.01) -> Any:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    x = floating(input)
    return np.where(x > 0, x, float(negative_slope) * x)


@drawn_whole
def silu(input: Any) -> Any:
    """`input * sigmoid(input)`."""
    return input * sigmoid(input)
