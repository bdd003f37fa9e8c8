"""Layer and batch normalisation. With rules of their own, they make a third as many arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array, Node, Tensor, declare, no_grad
from ...core.access import value_of
from ...core.arrays import rarely
from ...core.shares import in_dtype, working_dtype
from ...core.sums import accurate_sum
from ...core.tensor import wrap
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


def _statistics(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """x − mean(x), and the variance."""
    deviations = centred(x, axes)
    return deviations, sum_of_product(deviations, deviations, axes) / count(x, axes)


def _normalise_rule(
    needs: list[bool], g: Array, out: Array, x: Array, *others: Array, axes: tuple[int, ...], eps: float
) -> list[Array]:
    deviations, inverse, scale, _ = others
    if isinstance(x, Tensor):  # a higher derivative needs to know how these depend on x
        deviations, variance = _statistics(x, axes)
        inverse = _inverse_root(variance, eps)
    to_scale, to_shift = sum_of_product(g, deviations, axes) * inverse, accurate_sum(g, axes, keepdims=True)
    if not needs[0]:
        return [None, None, None, to_scale, to_shift]
    # g, less the parts that would only change the mean or the variance.
    n = count(x, axes)
    to_x = plus(plus(deviations * (to_scale * inverse / -n), g), to_shift / -n)
    return [reusing(to_x, np.multiply, to_x, inverse * scale), None, None, to_scale, to_shift]


# The deviations and the inverse root of their variance are constants that the caller has found from x.
_normalise = declare(
    lambda x, deviations, inverse, scale, shift, axes, eps: plus(deviations * (inverse * scale), shift),
    joint_rule=_normalise_rule,
    name="normalise",
)


def _normalised(x: Array, axes: tuple[int, ...], eps: float, scale: Any, shift: Any) -> tuple[Array, Array]:
    """x with the mean `shift` and the standard deviation `scale` over `axes`, and its plain variance."""
    deviations, variance = _statistics(value_of(x), axes)
    found = [deviations, _inverse_root(variance, eps)]
    if isinstance(x, Tensor):  # or the engine would copy them
        found = [wrap(array, Node(False)) for array in found]
    return _normalise(x, *found, scale, shift, axes=axes, eps=eps), variance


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
    return _scaled_and_shifted(_normalised(x, axes, eps, 1.0, 0.0)[0], weight, bias)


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
    out, variance = _normalised(x, axes, eps, scale, shift)
    if running_mean is not None:
        with no_grad():
            running_mean += momentum * (accurate_sum(value_of(x), axes) / n - value_of(running_mean))
            running_var += momentum * (variance.ravel() * (n / (n - 1)) - value_of(running_var))
    return out
