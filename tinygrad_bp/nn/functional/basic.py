"""The functions behind the dense, lookup, normalising and activation layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array, no_grad, op
from ...core.modes import current_modes
from ...core.random import generator
from ...ops.activations import sigmoid
from ...ops.products import as_rows
from ...ops.reductions import count
from ...ops.registry import floating, operand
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


def _scaled_and_shifted(x: Array, weight: Any, bias: Any) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@drawn_whole
def layer_norm(
    input: Any, normalized_shape: int | Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Normalise over the last axes, which must have `normalized_shape`."""
    x, shape = operand(input), tuple(np.atleast_1d(normalized_shape).tolist())
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm needs an input whose shape ends in {shape}, not {x.shape}")
    axes = tuple(range(-len(shape), 0))
    centred = x - x.mean(axis=axes, keepdims=True)
    variance = (centred * centred).mean(axis=axes, keepdims=True)
    return _scaled_and_shifted(centred * (variance + eps) ** -0.5, weight, bias)


@drawn_whole
def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Normalise each channel (axis 1). Training uses the batch's statistics and updates the running ones."""
    x = operand(input)
    if x.ndim < 2 or any(v is not None and v.shape != x.shape[1:2] for v in (running_mean, weight)):
        channels = np.shape(weight if running_mean is None else running_mean)
        raise ValueError(f"batch_norm has {channels} channels, which axis 1 of {x.shape} does not match")
    axes, per_channel = (0, *range(2, x.ndim)), (-1,) + (1,) * (x.ndim - 2)
    n = count(x, axes)
    if training and n < 2:
        raise ValueError(
            f"batch_norm needs more than one value per channel to train, not {x.shape}; use eval()"
        )
    mean = x.mean(axis=axes) if training else running_mean
    centred = x - mean.reshape(per_channel)
    variance = (centred * centred).mean(axis=axes) if training else running_var
    if training and running_mean is not None and not current_modes().replaying:
        with no_grad():
            running_mean += momentum * (mean - running_mean)
            running_var += momentum * (variance * (n / (n - 1)) - running_var)
    scale = _scaled_and_shifted((variance + eps) ** -0.5, weight, None).reshape(per_channel)
    return _scaled_and_shifted(centred, scale, None if bias is None else bias.reshape(per_channel))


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
