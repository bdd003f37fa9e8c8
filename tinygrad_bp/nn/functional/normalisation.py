"""Layer and batch normalisation. With rules of their own, they make half as many arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array, Tensor, declare
from ...core.access import assign, value_of
from ...core.arrays import rarely
from ...core.shares import in_dtype, working_dtype
from ...core.sums import accurate_sum
from ...ops.reductions import centred, count, sum_of_product
from ...ops.registry import floating, in_float32, plus, reusing, tensor_for_tensor
from .calls import drawn_whole

_centre = declare(
    lambda x, axes: centred(x, axes),
    lambda g, out, x, axes: g - accurate_sum(g, axes, keepdims=True) / count(x, axes),
    name="centre",
)


def _variance(deviations: Array, axes: tuple[int, ...]) -> Array:
    return sum_of_product(deviations, deviations, axes) / count(deviations, axes)


def _inverse_root(variance: Array, eps: float) -> Array:
    """1 / √(variance + eps), or NaN where the variance overflowed, as 0 would pass for a result."""
    variance = in_dtype(variance, working_dtype(variance.dtype))
    if rarely(np.isinf(variance)):
        variance = np.where(np.isinf(variance), np.nan, variance)
    return np.reciprocal(np.sqrt(variance + eps))


def _times(own: Array, factor: Array) -> Array:
    return reusing(own, np.multiply, own, factor)


# Both ops divide deviations by their root mean square, and then scale and shift them. In both rules, the
# deviations' share is g less the part that would only change their variance.


def _rows_rescaled(deviations: Array, weight: Array, bias: Array, eps: float) -> Array:
    rows = deviations.reshape(-1, weight.size)
    scaled = _times(rows * _inverse_root(_variance(rows, (1,)), eps), weight.ravel())
    return plus(scaled, bias.ravel()).reshape(deviations.shape)


def _rows_rule(
    needs: list[bool], g: Array, out: Array, deviations: Array, weight: Array, bias: Array, eps: float
) -> list[Array]:
    rows, to_rows = deviations.reshape(-1, weight.size), g.reshape(-1, weight.size)
    inverse, products = _inverse_root(_variance(rows, (1,)), eps), to_rows * rows
    along = (products @ weight.reshape(-1, 1)) * (inverse * inverse / -weight.size)
    share = _times(plus(to_rows * weight.ravel(), rows * along), inverse)
    to_weight = accurate_sum(_times(products, inverse), 0).reshape(weight.shape) if needs[1] else None
    return [share.reshape(deviations.shape), to_weight, g]


def _per_channel(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _all_but_channels(x: Array) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def _channels_rescaled(deviations: Array, weight: Array, bias: Array, eps: float) -> Array:
    inverse = _inverse_root(_variance(deviations, _all_but_channels(deviations)), eps)
    return plus(deviations * (inverse * _per_channel(weight, deviations)), _per_channel(bias, deviations))


def _channels_rule(
    needs: list[bool], g: Array, out: Array, deviations: Array, weight: Array, bias: Array, eps: float
) -> list[Array]:
    axes = _all_but_channels(g)
    inverse = _inverse_root(_variance(deviations, axes), eps)
    to_weight = sum_of_product(g, deviations, axes) * inverse
    share = plus(deviations * (to_weight * inverse / -count(g, axes)), g)
    return [_times(share, inverse * _per_channel(weight, g)), to_weight.ravel(), accurate_sum(g, axes)]


_rescale_rows = declare(_rows_rescaled, joint_rule=_rows_rule, name="rescale_rows")
_rescale_channels = declare(_channels_rescaled, joint_rule=_channels_rule, name="rescale_channels")


def _affine(weight: Any, bias: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Array, Array]:
    weight = np.ones(shape, dtype) if weight is None else weight
    return weight, np.zeros(shape, dtype) if bias is None else bias


def _move_towards(average: Array, target: Array, momentum: Any) -> None:
    if average.dtype.kind != "f":
        raise ValueError(f"batch_norm's running statistics must be floats, not {average.dtype}")
    step = value_of(momentum) * (target.ravel() - value_of(average))
    if isinstance(average, Tensor):
        assign(average, in_dtype(value_of(average) + step, average.dtype))
    else:
        average += step


@tensor_for_tensor
@drawn_whole
@in_float32
def layer_norm(
    input: Any, normalized_shape: int | Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Normalise over the last axes, which must have `normalized_shape`."""
    x = floating(input)
    shape = tuple(np.array(normalized_shape, ndmin=1).tolist())
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"layer_norm needs an input whose shape ends in {shape}, not {x.shape}")
    deviations = _centre(x, axes=tuple(range(x.ndim - len(shape), x.ndim)))
    weight, bias = _affine(weight, bias, shape, x.dtype)
    if getattr(weight, "shape", ()) == getattr(bias, "shape", ()) == shape:
        return _rescale_rows(deviations, weight, bias, eps=eps)
    return _rescale_rows(deviations, *_affine(None, None, shape, x.dtype), eps=eps) * weight + bias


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
    if x.ndim < 2:
        raise ValueError(f"batch_norm needs an input of (batch, channels, ...), not {x.shape}")
    for given in running_mean, running_var, weight, bias:
        if given is not None and given.shape != x.shape[1:2]:
            raise ValueError(
                f"batch_norm has {given.shape} channels, which axis 1 of {x.shape} does not match"
            )
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("batch_norm needs both running statistics, or neither and training=True")
    axes = _all_but_channels(x)
    n = count(x, axes)
    if training and n < 2:
        raise ValueError(
            f"batch_norm needs more than one value per channel to train, not {x.shape}; use eval()"
        )
    weight, bias = _affine(weight, bias, x.shape[1:2], x.dtype)
    if not training:
        scale = _inverse_root(running_var, eps) * weight
        return (x - _per_channel(running_mean, x)) * _per_channel(scale, x) + _per_channel(bias, x)
    deviations = _centre(x, axes=axes)
    if running_mean is not None:
        _move_towards(running_mean, accurate_sum(value_of(x), axes) / n, momentum)
        _move_towards(running_var, _variance(value_of(deviations), axes) * (n / (n - 1)), momentum)
    return _rescale_channels(deviations, weight, bias, eps=eps)
