"""Layer and batch normalisation. With rules of their own, they make half as many arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array, declare, no_grad
from ...core.access import value_of
from ...core.arrays import rarely
from ...core.shares import in_dtype, working_dtype
from ...core.sums import accurate_sum
from ...ops.reductions import centred, count, sum_of_product
from ...ops.registry import floating, in_float32, plus, reusing, tensor_for_tensor
from .calls import drawn_whole


def _scale_rule(
    needs: list[bool], g: Array, out: Array, x: Array, scale: Array, *shift: Array
) -> list[Array]:
    spread = tuple(i for i, n in enumerate((1,) * (x.ndim - scale.ndim) + scale.shape) if n == 1)
    to_scale = sum_of_product(g, x, spread).reshape(scale.shape) if needs[1] else None
    return [g * scale if needs[0] else None, to_scale, g]


_scale = declare(
    lambda x, scale, *shift: plus(x * scale, shift[0]) if shift else x * scale,
    joint_rule=_scale_rule,
    name="scale",
)


def _inverse_root(variance: Array, eps: float) -> Array:
    """1 / √(variance + eps), or NaN where the variance overflowed, as 0 would pass for a result."""
    variance = in_dtype(variance, working_dtype(variance.dtype))
    if rarely(np.isinf(variance)):
        variance = np.where(np.isinf(variance), np.nan, variance)
    return (variance + eps) ** -0.5


def _variance(deviations: Array, axes: tuple[int, ...]) -> Array:
    return sum_of_product(deviations, deviations, axes) / count(deviations, axes)


def _rescaled(deviations: Array, scale: Array, shift: Array, axes: tuple[int, ...], eps: float) -> Array:
    """Deviations from a mean, given the standard deviation `scale` and the mean `shift` over `axes`."""
    return plus(deviations * (_inverse_root(_variance(deviations, axes), eps) * scale), shift)


def _rescale_rule(
    needs: list[bool], g: Array, out: Array, deviations: Array, *affine: Array, axes: Any, eps: float
) -> list[Array]:
    inverse = _inverse_root(_variance(deviations, axes), eps)
    to_scale = sum_of_product(g, deviations, axes) * inverse
    # g, less the part that would only change the variance.
    share = plus(deviations * (to_scale * inverse / -count(deviations, axes)), g)
    share = reusing(share, np.multiply, share, inverse * affine[0])
    return [share, to_scale, accurate_sum(g, axes, keepdims=True) if needs[2] else None]


_centre = declare(
    lambda x, axes: centred(x, axes),
    lambda g, out, x, axes: g - accurate_sum(g, axes, keepdims=True) / count(x, axes),
    name="centre",
)
_rescale = declare(lambda *inputs, **how: _rescaled(*inputs, **how), joint_rule=_rescale_rule, name="rescale")


def _scaled_and_shifted(x: Array, scale: Any, shift: Any) -> Array:
    if scale is None:
        return x if shift is None else x + shift
    return _scale(x, scale) if shift is None else _scale(x, scale, shift)


@tensor_for_tensor
@drawn_whole
@in_float32
def layer_norm(
    input: Any, normalized_shape: int | Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Normalise over the last axes, which must have `normalized_shape`."""
    x, shape = floating(input), tuple(np.atleast_1d(normalized_shape).tolist())
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm needs an input whose shape ends in {shape}, not {x.shape}")
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return _scaled_and_shifted(_rescale(_centre(x, axes=axes), 1.0, 0.0, axes=axes, eps=eps), weight, bias)


@tensor_for_tensor
@drawn_whole
@in_float32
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
    x = floating(input)
    if x.ndim < 2 or any(v is not None and v.shape != x.shape[1:2] for v in (running_mean, weight)):
        channels = np.shape(weight if running_mean is None else running_mean)
        raise ValueError(f"batch_norm has {channels} channels, which axis 1 of {x.shape} does not match")
    if not training and (running_mean is None or running_var is None):
        raise ValueError("batch_norm needs running statistics, or training=True to use the batch's")
    axes, per_channel = (0, *range(2, x.ndim)), (1, -1) + (1,) * (x.ndim - 2)
    n = count(x, axes)
    if training and n < 2:
        raise ValueError(
            f"batch_norm needs more than one value per channel to train, not {x.shape}; use eval()"
        )
    scale = 1.0 if weight is None else weight.reshape(per_channel)
    shift = 0.0 if bias is None else bias.reshape(per_channel)
    if not training:
        inverse = _inverse_root(running_var.reshape(per_channel), eps)
        return _scale(x - running_mean.reshape(per_channel), inverse * scale, shift)
    deviations = _centre(x, axes=axes)
    if running_mean is not None:
        mean, variance = accurate_sum(value_of(x), axes) / n, _variance(value_of(deviations), axes).ravel()
        with no_grad():
            running_mean += momentum * (mean - value_of(running_mean))
            running_var += momentum * (variance * (n / (n - 1)) - value_of(running_var))
    return _rescale(deviations, scale, shift, axes=axes, eps=eps)
