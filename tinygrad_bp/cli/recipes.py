"""The two recipes: what `train` builds from its settings."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from .. import nn, optim
from ..core import Tensor
from ..nn import functional as F
from ..random import manual_seed
from ..training import Examples, History, fit

CLASSES = 10


@dataclass(frozen=True)
class Settings:
    """All that decides a run, apart from the data. Checkpoints store these fields by name."""

    recipe: str
    hidden: list[int]
    init: str
    lr: float
    batch_size: int
    epochs: int
    decay_epochs: int | None  # apart from `epochs`, so that a short run is the start of a longer one
    seed: int = 0
    threads: int = 1  # BLAS threads wait for each other, so one busy core stalls them all


RECIPES = {
    "modern": Settings("modern", [256, 128], "he", lr=2e-3, batch_size=128, epochs=10, decay_epochs=10),
    "textbook": Settings(
        "textbook", [100, 100, 100], "glorot4", lr=0.005, batch_size=100, epochs=100, decay_epochs=None
    ),
}


def _half_sse_of_labels(output: Tensor, labels: Any) -> Any:
    return F.half_sse_loss(output, labels[:, None] == np.arange(CLASSES))


def model_for(settings: Settings, pixels: int) -> nn.MLP:
    """The recipe's network, untrained."""
    sizes = [pixels, *settings.hidden, CLASSES]
    if settings.recipe == "textbook":
        return nn.MLP(sizes, activation="sigmoid", output="sigmoid", init=settings.init)
    return nn.MLP(sizes, activation="relu", init=settings.init)


def fit_recipe(settings: Settings, train: Examples, **options: Any) -> History:
    """`fit`, with the recipe's model, loss, optimiser and schedule."""
    manual_seed(settings.seed)
    examples, pixels = train[0].shape
    model = model_for(settings, pixels)
    loss_fn: Callable[..., Tensor]
    optimizer: optim.Optimizer
    if settings.recipe == "textbook":
        loss_fn, optimizer = _half_sse_of_labels, optim.SGD(model.parameters(), settings.lr)
    else:
        loss_fn, optimizer = F.cross_entropy, optim.Adam(model.parameters(), settings.lr)
    if settings.decay_epochs:
        steps = settings.decay_epochs * math.ceil(examples / settings.batch_size)
        options["schedule"] = optim.cosine_decay(settings.lr, steps)
    epochs, size = settings.epochs, settings.batch_size
    with threadpool_limits(min(settings.threads, os.cpu_count() or 1)):
        return fit(model, loss_fn, optimizer, train, epochs=epochs, batch_size=size, jit=True, **options)
