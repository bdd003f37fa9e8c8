"""Losses. None of them broadcasts its target, because that is nearly always a mistake."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ...core import Array, declare
from ...core.access import value_of
from ...core.arrays import rarely
from ...core.dispatch import Function
from ...core.sums import accurate_sum
from ...ops.activations import log_softmax, peak, probabilities, softmax, through_softmax
from ...ops.elementwise import gate
from ...ops.items import getitem
from ...ops.products import as_rows
from ...ops.registry import cast, floating, in_float32, operand, tensor_for_tensor
from ...primitives.bridges import items, refuse_any, with_items
from .basic import in_range

Reduction = Literal["mean", "sum", "none"]
IGNORED = -100  # the label that counts for nothing, by default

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


@tensor_for_tensor
@in_float32
def l1_loss(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """The mean of |input − target| over all entries."""
    input, target = matching("l1_loss", input, target)
    return reduced(np.abs(input - target), reduction)


def _label_losses(logits: Array, labels: Array) -> Array:
    """−log softmax(logits) at each row's label. If its term is 1, that stays out of the sum."""
    shifted, at_label = logits - peak(logits, 1), (np.arange(len(labels)), labels)
    own = items(shifted, at_label)
    others = accurate_sum(with_items(np.exp(shifted), at_label, 0, overwrite=True), 1)
    return np.log1p(others + (np.exp(own) - 1)) - own


def _softmax_minus_one_hot(logits: Array, labels: Array) -> Array:
    """The entry at the label is minus the sum of the others, which stays accurate where p − 1 would not."""
    at_label = np.arange(len(labels)), labels
    others = with_items(probabilities(logits, 1), at_label, 0, overwrite=True)
    return with_items(others, at_label, -accurate_sum(others, 1), overwrite=True)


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


def _class_axis(scores: Array) -> int:
    return 1 if scores.ndim > 1 else 0


def _class_weights(weight: Any, scores: Array) -> Array:
    classes = scores.shape[_class_axis(scores)]
    if weight is not None and np.shape(weight) != (classes,):
        raise ValueError(
            f"`weight` must have one entry for each of {classes} classes, not {np.shape(weight)}"
        )
    return None if weight is None else cast(weight, scores.dtype)


def _loss_of_labels(
    name: str,
    row_losses: Callable[[Array, Array], Array],
    scores: Array,
    target: Array,
    weight: Any,
    ignore_index: int,
    reduction: Reduction,
    smoothing: float = 0.0,
) -> Array:
    """Weigh, leave out and reduce the `row_losses` of (rows, classes) scores and their labels."""
    axis = _class_axis(scores)
    if not scores.ndim or target.shape != scores.shape[:axis] + scores.shape[axis + 1 :]:
        alternative = " or (batch, classes) probabilities" if name == "cross_entropy" else ""
        raise ValueError(
            f"{name}: an input of shape {scores.shape} does not fit a target of shape {target.shape}; "
            f"give (batch, classes) with (batch,) labels{alternative}"
        )
    weight, classes = _class_weights(weight, scores), scores.shape[axis]
    rows = as_rows(np.moveaxis(scores, axis, -1) if scores.ndim > 2 else scores)
    labels = target if target.ndim == 1 else target.ravel()
    kept = None
    if rarely(ignored := value_of(labels) == np.int64(ignore_index)):
        labels, kept = labels * ~ignored, ~ignored
    losses = row_losses(rows, in_range(labels, classes, "label"))
    counts = None  # how much each row counts in the mean, unless all count once
    if weight is not None:
        counts = getitem(weight, index=labels)
        losses = losses * counts
    if smoothing:
        log_p = log_softmax(rows) if weight is None else log_softmax(rows) * weight
        losses = (1 - smoothing) * losses - smoothing * log_p.mean(axis=1)
    if kept is not None:
        losses, counts = gate(losses, kept), kept.astype(losses.dtype) if counts is None else counts * kept
    if counts is not None and reduction == "mean":
        return losses.sum() / counts.sum()
    return reduced(losses if scores.ndim == 2 else losses.reshape(target.shape), reduction)


@tensor_for_tensor
@in_float32
def nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: int = IGNORED, reduction: Reduction = "mean"
) -> Any:
    """−input at each label, from log-probabilities whose classes lie on axis 1 (or on the only axis)."""

    def row_losses(log_p: Array, labels: Array) -> Array:
        return -getitem(log_p, index=(np.arange(len(labels)), labels))

    return _loss_of_labels(
        "nll_loss", row_losses, floating(input), operand(target), weight, ignore_index, reduction
    )


@tensor_for_tensor
@in_float32
def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = IGNORED,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """−Σ weight · target · log softmax(input), from logits whose classes lie on axis 1 (or on the only axis).

    `target` holds integer labels, or probabilities of the input's own shape.
    `label_smoothing` is the part of each target that is spread evenly over all classes.
    """
    logits, target, smoothing = floating(input), operand(target), float(label_smoothing)
    axis = _class_axis(logits)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"`label_smoothing` must lie between 0 and 1, not {label_smoothing}")
    if logits.ndim and logits.shape[axis] == 1 and target.dtype.kind == "f":
        raise ValueError(
            f"cross_entropy: logits of shape {logits.shape} have one class, whose loss is always 0; "
            "for one logit and a target of 0 or 1, use binary_cross_entropy_with_logits"
        )
    if not logits.ndim or target.shape != logits.shape:
        return _loss_of_labels(
            "cross_entropy", _cross_entropy, logits, target, weight, ignore_index, reduction, smoothing
        )
    if ignore_index >= 0:
        raise ValueError("cross_entropy: `ignore_index` needs labels, but the target holds probabilities")
    if target.dtype.kind != "f":  # these may be labels beside logits that lack their class axis
        wrong = (target < 0).any(axis) | (value_of(target).sum(axis) != 1) | (target.shape[axis] == 1)
        refuse_any(wrong, ValueError, _NOT_ONE_HOT)
    _, target = matching("cross_entropy", logits, target)
    if smoothing:
        target = (1 - smoothing) * cast(target, np.result_type(logits, target)) + smoothing / logits.shape[
            axis
        ]
    if weight is not None:
        target = target * _class_weights(weight, logits).reshape(-1, *[1] * (logits.ndim - 2))
    log_p: Array = log_softmax(logits, axis)
    log_p = np.where(np.isneginf(log_p) & (target == 0), 0, log_p)  # 0 · log 0 is 0
    return reduced(-(target * log_p).sum(axis=axis), reduction)
