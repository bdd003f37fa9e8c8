"""Losses. None of them broadcasts its target, because that is nearly always a mistake."""

from typing import Any, Literal

import numpy as np

from ...core import Array, op
from ...core.dispatch import Function
from ...ops.activations import (
    log_probabilities,
    log_softmax,
    one_minus_sigmoid,
    probabilities,
    sigmoid,
    softmax,
    through_softmax,
)
from ...ops.products import as_rows
from ...ops.registry import floating, operand
from .basic import in_range

Reduction = Literal["mean", "sum", "none"]


def _reduced(losses: Array, reduction: Reduction) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'`reduction` must be "mean", "sum" or "none", not {reduction!r}')
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _matching(name: str, input: Any, target: Any) -> tuple[Array, Array]:
    input, target = floating(input), operand(target)
    if input.shape != target.shape:
        raise ValueError(
            f"{name}: the input has the shape {input.shape} and the target {target.shape}; reshape one"
        )
    return input, target if target.dtype.kind == "f" else target.astype(input.dtype)


_half_sse = op(
    lambda y, t: 0.5 * np.square(y - t).sum(),
    lambda g, out, y, t: g * (y - t),
    lambda g, out, y, t: g * (t - y),
    name="half_sse",
)


def half_sse_loss(input: Any, target: Any) -> Any:
    """½ Σ (input − target)², summed over the batch too: the textbook's E."""
    return _half_sse(*_matching("half_sse_loss", input, target))


def mse_loss(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """The mean of (input − target)² over all entries."""
    input, target = _matching("mse_loss", input, target)
    return _reduced(np.square(input - target), reduction)


def _label_losses(logits: Array, labels: Array) -> Array:
    """−log softmax(logits) at each row's label."""
    return -log_probabilities(logits, 1)[np.arange(len(labels)), labels]


def _softmax_minus_one_hot(logits: Array, labels: Array) -> Array:
    """The entry at the label is minus the sum of the others, which stays accurate where p − 1 would not."""
    p = probabilities(logits, 1)
    at_label = np.arange(len(labels)), labels
    p[at_label] = 0
    p[at_label] = -p.sum(1)
    return p


_softmax_error: Function = op(
    _softmax_minus_one_hot,
    lambda g, out, logits, labels: through_softmax(g, softmax(logits), axis=1),
    None,
    name="softmax_minus_one_hot",
)
_cross_entropy = op(
    _label_losses,
    lambda g, out, logits, labels: g[:, None] * _softmax_error(logits, labels),
    None,
    name="cross_entropy",
)


def _checked_one_hot(target: Array, axis: int) -> Array:
    if (target < 0).any() or (target.sum(axis) != 1).any() or target.shape[axis] == 1:
        raise ValueError("integer targets of the logits' own shape must be one-hot over two or more classes")
    return target


_one_hot = op(_checked_one_hot, None, name="one_hot", hint="give (batch, classes) logits and (batch,) labels")


def cross_entropy(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """−Σ target · log softmax(input), from logits whose classes lie on axis 1 (or on the only axis).

    `target` holds integer labels, or probabilities of the input's own shape.
    """
    logits, target = floating(input), operand(target)
    axis = min(logits.ndim - 1, 1)
    if logits.ndim and target.shape == logits.shape:
        if target.dtype.kind != "f":  # these may be labels beside logits that lack their class axis
            target = _one_hot(target, axis=axis)
        log_p = log_softmax(logits, axis)
        log_p = np.where(np.isneginf(log_p) & (target == 0), 0, log_p)  # 0 · log 0 is 0
        return _reduced(-(_matching("cross_entropy", logits, target)[1] * log_p).sum(axis=axis), reduction)
    if not logits.ndim or target.shape != logits.shape[:axis] + logits.shape[axis + 1 :]:
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} do not fit a target of shape {target.shape}; "
            "give (batch, classes) logits with (batch,) labels or (batch, classes) probabilities"
        )
    labels = in_range(target, size=logits.shape[axis], what="label")
    if logits.ndim == 2:
        return _reduced(_cross_entropy(logits, labels), reduction)
    losses = _cross_entropy(as_rows(np.moveaxis(logits, axis, -1)), labels.ravel())
    return _reduced(losses.reshape(target.shape), reduction)


def _check_probabilities(p: Array, what: str) -> None:
    if p.size and (p.min() < 0 or p.max() > 1):
        raise ValueError(f"the {what} must lie between 0 and 1, but runs from {p.min()} to {p.max()}")


def _logs(p: Array) -> tuple[Array, Array]:
    """log p and log(1 − p), where log 0 counts as −100."""
    with np.errstate(divide="ignore"):
        return np.where(p == 0, -100, np.log(p)), np.where(p == 1, -100, np.log1p(-p))


def _binary_losses(p: Array, t: Array) -> Array:
    _check_probabilities(p, "input")
    _check_probabilities(t, "target")
    log_p, log_not_p = _logs(p)
    return -t * log_p - (1 - t) * log_not_p


def _binary_losses_of_logits(z: Array, t: Array) -> Array:
    _check_probabilities(t, "target")
    return np.maximum(z, 0) - z * t + np.log1p(np.exp(-np.abs(z)))


_binary = op(
    _binary_losses,
    lambda g, out, p, t: g * (p - t) / np.where((p == 0) | (p == 1), 1e-12, p * (1 - p)),
    lambda g, out, p, t: -g * np.subtract(*_logs(p)),
    name="binary_cross_entropy",
    elementwise=True,
    hint="for raw scores, use binary_cross_entropy_with_logits",
)
_binary_of_logits = op(
    _binary_losses_of_logits,
    # σ(z) − t, without cancelling
    lambda g, out, z, t: g * ((1 - t) * sigmoid(z) - t * one_minus_sigmoid(z)),
    lambda g, out, z, t: -g * z,
    name="binary_cross_entropy_with_logits",
    elementwise=True,
)


def binary_cross_entropy(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """−target · log input − (1 − target) · log(1 − input), from probabilities. log 0 counts as −100."""
    return _reduced(_binary(*_matching("binary_cross_entropy", input, target)), reduction)


def binary_cross_entropy_with_logits(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """`binary_cross_entropy(sigmoid(input), target)`, but exact where the sigmoid would round to 0 or 1."""
    return _reduced(
        _binary_of_logits(*_matching("binary_cross_entropy_with_logits", input, target)), reduction
    )
