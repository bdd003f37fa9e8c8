"""Losses. None of them broadcasts its target, because that is nearly always a mistake."""

from typing import Any, Literal

import numpy as np

from ...core import Array, declare
from ...core.access import value_of
from ...core.dispatch import Function
from ...ops.activations import (
    log_probabilities,
    log_softmax,
    probabilities,
    softmax,
    through_softmax,
)
from ...ops.products import as_rows
from ...ops.registry import floating, in_float32, operand, tensor_for_tensor
from ...primitives.bridges import items, refuse_any, with_items
from .basic import in_range

Reduction = Literal["mean", "sum", "none"]

_NOT_ONE_HOT = (
    "cross_entropy: integer targets of the logits' own shape must be one-hot over two or more classes\n"
    "Fix: give (batch, classes) logits and (batch,) labels; for one logit, "
    "use binary_cross_entropy_with_logits"
)


def reduced(losses: Array, reduction: Reduction) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'`reduction` must be "mean", "sum" or "none", not {reduction!r}')
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def matching(name: str, input: Any, target: Any) -> tuple[Array, Array]:
    input, target = floating(input), operand(target)
    if input.shape != target.shape:
        raise ValueError(
            f"{name}: the input has the shape {input.shape} and the target {target.shape}; reshape one"
        )
    return input, target if target.dtype.kind == "f" else target.astype(input.dtype)


_half_sse = declare(
    lambda y, t: 0.5 * np.square(y - t).sum(),
    lambda g, out, y, t: g * (y - t),
    lambda g, out, y, t: g * (t - y),
    name="half_sse",
)


@tensor_for_tensor
@in_float32
def half_sse_loss(input: Any, target: Any) -> Any:
    """½ Σ (input − target)², summed over the batch too: the textbook's E."""
    return _half_sse(*matching("half_sse_loss", input, target))


@tensor_for_tensor
@in_float32
def mse_loss(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """The mean of (input − target)² over all entries."""
    input, target = matching("mse_loss", input, target)
    return reduced(np.square(input - target), reduction)


def _label_losses(logits: Array, labels: Array) -> Array:
    """−log softmax(logits) at each row's label."""
    return -items(log_probabilities(logits, 1), (np.arange(len(labels)), labels))


def _softmax_minus_one_hot(logits: Array, labels: Array) -> Array:
    """The entry at the label is minus the sum of the others, which stays accurate where p − 1 would not."""
    at_label = np.arange(len(labels)), labels
    others = with_items(probabilities(logits, 1), at_label, 0, overwrite=True)
    return with_items(others, at_label, -others.sum(1), overwrite=True)


_softmax_error: Function = declare(
    _softmax_minus_one_hot,
    lambda g, out, logits, labels: through_softmax(g, softmax(logits), axis=1),
    None,
    name="softmax_minus_one_hot",
)
_cross_entropy = declare(
    _label_losses,
    lambda g, out, logits, labels: g[:, None] * _softmax_error(logits, labels),
    None,
    name="cross_entropy",
)


@tensor_for_tensor
@in_float32
def cross_entropy(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """−Σ target · log softmax(input), from logits whose classes lie on axis 1 (or on the only axis).

    `target` holds integer labels, or probabilities of the input's own shape.
    """
    logits, target = floating(input), operand(target)
    axis = min(logits.ndim - 1, 1)
    if logits.ndim and logits.shape[axis] == 1 and target.dtype.kind == "f":
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} have one class, whose loss is always 0; "
            "for one logit and a target of 0 or 1, use binary_cross_entropy_with_logits"
        )
    if logits.ndim and target.shape == logits.shape:
        if target.dtype.kind != "f":  # these may be labels beside logits that lack their class axis
            wrong = (target < 0).any(axis) | (value_of(target).sum(axis) != 1) | (target.shape[axis] == 1)
            refuse_any(wrong, ValueError, _NOT_ONE_HOT)
        log_p: Array = log_softmax(logits, axis)
        log_p = np.where(np.isneginf(log_p) & (target == 0), 0, log_p)  # 0 · log 0 is 0
        return reduced(-(matching("cross_entropy", logits, target)[1] * log_p).sum(axis=axis), reduction)
    if not logits.ndim or target.shape != logits.shape[:axis] + logits.shape[axis + 1 :]:
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} do not fit a target of shape {target.shape}; "
            "give (batch, classes) logits with (batch,) labels or (batch, classes) probabilities"
        )
    labels = in_range(target, logits.shape[axis], "label")
    if logits.ndim == 2:
        return reduced(_cross_entropy(logits, labels), reduction)
    losses = _cross_entropy(as_rows(np.moveaxis(logits, axis, -1)), labels.ravel())
    return reduced(losses.reshape(target.shape), reduction)
