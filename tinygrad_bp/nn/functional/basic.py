"""The functions behind the dense, lookup and activation layers."""

import math
from typing import Any

import numpy as np

from ...core import Array, declare
from ...ops.activations import sigmoid
from ...ops.indexing import take
from ...ops.products import as_rows
from ...ops.registry import floating, in_float32, operand, same_kind, tensor_for_tensor
from ...primitives.bridges import lowered_by, refuse_any
from ...random import uniform
from .calls import drawn_whole

_LINEAR_HINT = "the input's last axis must have the layer's in_features entries"

_outer = lowered_by(np.outer)(lambda a, b: a[:, None] * b)  # the same, with less ado

# One node in place of three, and a weight gradient that comes out in the weight's own layout.
_linear = declare(
    lambda x, weight, *bias: x @ weight.T + bias[0] if bias else x @ weight.T,
    joint_rule=lambda needs, g, out, x, weight, *bias: [
        g @ weight if needs[0] else None,
        (_outer(g, x) if x.ndim == 1 else g.T @ x) if needs[1] else None,
        *([g] if bias else []),
    ],
    name="linear",
    hint=_LINEAR_HINT,
)


@tensor_for_tensor
def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`."""
    x, weight = operand(input), operand(weight)
    if len(weight.shape) == 1:
        return x @ weight if bias is None else x @ weight + bias
    if x.ndim > 2:
        if x.shape[-1] != weight.shape[-1]:
            raise ValueError(f"op `linear` on {x.shape} and {weight.shape}\nFix: {_LINEAR_HINT}")
        return _linear_of_stack(x, weight, bias)
    return _linear(x, weight) if bias is None else _linear(x, weight, bias)


@drawn_whole
def _linear_of_stack(x: Array, weight: Any, bias: Any) -> Array:
    return linear(as_rows(x), weight, bias).reshape(*x.shape[:-1], len(weight))


def in_range(indices: Array, size: int, what: str) -> Array:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"each {what} must be an integer, but they are {indices.dtype}")
    refuse_any(
        (indices < 0) | (indices >= size), IndexError, f"{what} {{}} is outside 0 to {size - 1}", indices
    )
    return indices


@tensor_for_tensor
@drawn_whole
def embedding(input: Any, weight: Any) -> Any:
    """The rows of `weight` that the integers in `input` name."""
    return take(operand(weight), in_range(operand(input), len(weight), "embedding index"), axis=0)


@same_kind
@drawn_whole
def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """While training, zero each entry with probability `p` and scale the rest by 1 / (1 − p)."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must lie between 0 and 1, not {p}")
    x = floating(input)
    if not training or not p:
        return x
    return x * ((uniform(shape=x.shape) >= p) * x.dtype.type(1 / (1 - p) if p < 1 else 0))


@same_kind
def flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    """Merge the axes from `start_dim` to `end_dim` into one."""
    x = operand(input)
    start, end = (np.lib.array_utils.normalize_axis_index(axis, x.ndim) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in {x.shape}")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


@same_kind
def tanh(input: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(operand(input))


@same_kind
@drawn_whole
def leaky_relu(input: Any, negative_slope: float = 0.01) -> Any:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    x = floating(input)
    return np.where(x > 0, x, float(negative_slope) * x)


@same_kind
@drawn_whole
@in_float32
def silu(input: Any) -> Any:
    """`input * sigmoid(input)`."""
    x = floating(input)
    return x * sigmoid(x)
