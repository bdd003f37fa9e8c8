"""Measuring a model on examples that it is not trained on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from .. import nn
from ..core import Array, Tensor, no_grad
from ..datasets import batches
from ..nn import functional as F
from ..nn.functional.losses import IGNORED
from ..nn.module import evaluating
from ..random import get_rng_state, repeating
from ..transforms.wrapping import unwrapped

Examples = tuple[Any, Any]  # inputs and targets, with one example in each row
Loss = Callable[[Any, Any], Tensor]


def validate(
    model: nn.Module, loss_fn: Loss, examples: Examples, batch_size: int, training_targets: Array
) -> tuple[float, float | None]:
    """The loss, averaged as an epoch's is, and for a classifier the accuracy. Training is not affected."""
    loader = batches(*examples, batch_size=batch_size, shuffle=False)
    if not len(loader):
        raise ValueError("validation needs at least one example")
    total, hits = 0.0, []
    with evaluating(model), _without_a_trace(unwrapped(loss_fn)), no_grad(), np.errstate(all="ignore"):
        for x, y in loader:
            output = model(x)
            total += float(loss_fn(output, _in_the_form_of(training_targets, y)).item()) * len(x)
            hits.append(_hits(output, np.asarray(y), unwrapped(loss_fn)))
    is_classifier = all(part is not None for part in hits)
    return total / len(loader.arrays[0]), float(np.concatenate(hits).mean()) if is_classifier else None


@contextmanager
def _without_a_trace(loss_fn: object) -> Iterator[None]:
    """A loss may draw random numbers, or be a module that keeps running statistics."""
    module = loss_fn if isinstance(loss_fn, nn.Module) else nn.Module()
    state = module.state_dict()
    try:
        with evaluating(module), repeating(get_rng_state()):
            yield
    finally:
        module.load_state_dict(state)


def _in_the_form_of(like: Array, y: Array) -> Array:
    """Labels or one-hot rows, whichever the loss gets in training."""
    if y.ndim == like.ndim + 1 and _is_one_hot(np.asarray(y)):
        return y.argmax(axis=1)
    if y.ndim == like.ndim - 1 and _are_labels(np.asarray(y), like.shape[1]):
        return np.moveaxis(np.asarray(y)[..., None] == np.arange(like.shape[1]), -1, 1).astype(like.dtype)
    if y.ndim == like.ndim and like.dtype.kind in "iu" and y.dtype.kind == "f" and np.all(y == np.round(y)):
        return y.astype(like.dtype)
    return y


def _is_one_hot(y: Array) -> bool:
    return y.ndim > 1 and y.shape[1] > 1 and np.allclose(y.sum(axis=1), 1)


def _are_labels(y: Array, classes: int) -> bool:
    return classes > 1 and bool(np.isin(y, range(classes)).all())


def _threshold(loss_fn: object) -> float | None:
    """Above which score a classifier with one output says yes. Only its loss tells."""
    if loss_fn is F.binary_cross_entropy_with_logits or isinstance(loss_fn, nn.BCEWithLogitsLoss):
        return 0
    return 0.5 if loss_fn is F.binary_cross_entropy or isinstance(loss_fn, nn.BCELoss) else None


def _hits(output: object, y: Array, loss_fn: object) -> Array:
    """Whether each label that the loss counts was predicted, or None if this is no classification."""
    if not isinstance(output, Tensor | np.ndarray):
        return None
    scores = np.asarray(output)
    if scores.size == len(y):
        threshold = _threshold(loss_fn)
        if threshold is None or not _are_labels(y, 2):
            return None
        return ((scores.ravel() > threshold) == y.ravel()) & ~np.isnan(scores.ravel())
    if scores.ndim < 2:
        return None
    labels = y.argmax(axis=1) if y.shape == scores.shape and _is_one_hot(y) else y
    predicted = scores.argmax(axis=1)
    options = loss_fn.keywords if isinstance(loss_fn, partial) else getattr(loss_fn, "__dict__", {})
    counted = labels != options.get("ignore_index", IGNORED)
    if labels.shape != predicted.shape or not _are_labels(labels[counted], scores.shape[1]):
        return None
    return ((predicted == labels) & ~np.isnan(scores).any(axis=1))[counted]
