"""Activations, and sums in log space. They are stable at any size and keep their accuracy in the tails."""

from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.dispatch import DIFFERENTIABLE, METHODS, Function
from ..core.sums import accurate_sum
from .elementwise import LN2, gate
from .reductions import restore_axes, sum_of_product
from .registry import axes_of, bounded, floating, in_float32, reusing, same_kind


@np.errstate(over="ignore")
def sigmoid_of_array(x: Array) -> Array:
    return np.reciprocal(1.0 + np.exp(-x))


@np.errstate(over="ignore")
def _one_minus_sigmoid(x: Array) -> Array:
    """1 − sigmoid(x), which a subtraction would round to 0 for large x."""
    return np.reciprocal(1.0 + np.exp(x))


one_minus_sigmoid: Function = declare(
    _one_minus_sigmoid, lambda g, out, x: -g * out * sigmoid_op(x), name="one_minus_sigmoid", elementwise=True
)
sigmoid_op: Function = declare(
    sigmoid_of_array, lambda g, out, x: g * out * one_minus_sigmoid(x), name="sigmoid", elementwise=True
)
_relu_op = declare(
    lambda x: bounded(np.maximum, x, 0), lambda g, out, x: gate(g, out > 0), name="relu", elementwise=True
)


@same_kind
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(−x))."""
    x = floating(x)
    return sigmoid_op(x) if x.dtype.itemsize > 2 else sigmoid_op(x.astype(np.float32)).astype(x.dtype)


@same_kind
def relu(x: Array) -> Array:
    """max(x, 0), with the gradient 0 at 0."""
    return _relu_op(x)


METHODS.update(sigmoid=sigmoid, relu=relu)


def _lead(a: Array, b: Array) -> Array:
    """a − b, but 0 where both are the same infinity."""
    return gate(a - b, np.isfinite(a) | (a != b))


DIFFERENTIABLE[np.logaddexp] = declare(
    np.logaddexp, lambda g, out, a, b: g * sigmoid(_lead(a, b)), lambda g, out, a, b: g * sigmoid(_lead(b, a))
)
DIFFERENTIABLE[np.logaddexp2] = declare(
    np.logaddexp2,
    lambda g, out, a, b: g * sigmoid(LN2 * _lead(a, b)),
    lambda g, out, a, b: g * sigmoid(LN2 * _lead(b, a)),
)


def peak(x: Array, axis: Any) -> Array:
    """The largest entries, to take away before `exp`."""
    if type(x) is np.ndarray and x.size > 128 and axis in (-1, x.ndim - 1) and x.flags.c_contiguous:
        starts = np.arange(0, x.size, x.shape[-1])  # along short rows, this is twice as fast as `max`
        return np.maximum.reduceat(x.ravel(), starts).reshape(*x.shape[:-1], 1)
    return x.max(axis, keepdims=True, initial=-np.inf)


def probabilities(x: Array, axis: Any) -> Array:
    shifted = x - peak(x, axis)
    p = reusing(shifted, np.exp, shifted)
    p /= accurate_sum(p, axis, keepdims=True)
    return p


def _log_sum_of_shifted(shifted: Array, axis: Any) -> Array:
    """log Σ exp(shifted), where the largest is 0. Its 1 stays out of the sum, which it would swamp."""
    largest = shifted == 0
    rest = accurate_sum(np.exp(shifted) - largest, axis, keepdims=True)
    return np.log1p(rest + (largest.sum(axis, rest.dtype, keepdims=True) - 1))


def log_probabilities(x: Array, axis: Any) -> Array:
    shifted = x - peak(x, axis)
    return shifted - _log_sum_of_shifted(shifted, axis)


def _logsumexp(x: Array, axis: Any, keepdims: bool) -> Array:
    top = peak(x, axis)
    with np.errstate(all="ignore"):
        total = np.where(np.isinf(top), top, top + _log_sum_of_shifted(x - top, axis))
    return total if keepdims else total.squeeze(axis)


def _without_shift(g: Array, p: Array, axis: Any) -> Array:
    """g − p Σg. In exact arithmetic the second round does nothing; it restores digits lost where p ≈ 1."""
    g = g - p * accurate_sum(g, axis, keepdims=True)
    return g - p * accurate_sum(g, axis, keepdims=True)


def _logsumexp_rule(g: Array, out: Array, x: Array, axis: Any, keepdims: bool) -> Array:
    impossible = restore_axes(out, x, axis, keepdims) == -np.inf
    return restore_axes(g, x, axis, keepdims) * softmax(gate(x, ~impossible), axis)


def _through_softmax(g: Array, p: Array, axis: Any) -> Array:
    """p (g − Σ g p). As exact arithmetic would need one round, the second only restores lost digits."""
    axes = axes_of(axis, p.ndim) if p.ndim else ()
    result = g - sum_of_product(g, p, axes)
    result -= sum_of_product(result, p, axes)
    result *= p
    return result


through_softmax: Function = declare(
    _through_softmax,
    lambda h, out, g, p, axis: through_softmax(h, p, axis=axis),
    lambda h, out, g, p, axis: (
        h * (g - (g * p).sum(axis, keepdims=True)) - g * (h * p).sum(axis, keepdims=True)
    ),
    name="through_softmax",
)
_softmax_op = declare(probabilities, lambda g, p, x, axis: through_softmax(g, p, axis=axis), name="softmax")
_log_softmax_op = declare(
    log_probabilities, lambda g, out, x, axis: _without_shift(g, np.exp(out), axis), name="log_softmax"
)
_logsumexp_op = declare(_logsumexp, _logsumexp_rule, name="logsumexp")


@same_kind
@in_float32
def softmax(x: Array, axis: int | tuple[int, ...] | None = -1) -> Array:
    """exp(x) / Σ exp(x) along `axis`."""
    return _softmax_op(floating(x), axis=axis)


@same_kind
@in_float32
def log_softmax(x: Array, axis: int | tuple[int, ...] | None = -1) -> Array:
    """x − log Σ exp(x) along `axis`."""
    return _log_softmax_op(floating(x), axis=axis)


@same_kind
@in_float32
def logsumexp(x: Array, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """log Σ exp(x) over `axis`, or over everything, like `np.sum`."""
    return _logsumexp_op(floating(x), axis=axis, keepdims=keepdims)
