"""`fit`: the mini-batch loop, with a progress bar, a history and exact resuming."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from .core import Array, Tensor, no_grad
from .datasets import batches
from .nn import Module
from .optim import Optimizer
from .random import get_rng_state, set_rng_state
from .state import fitted_state

Examples = tuple[Any, Any]  # inputs and targets, with one example in each row


@dataclass
class History:
    """What `fit` returns. The lists have one entry for each epoch so far."""

    loss: list[float] = field(default_factory=list)  # the mean over the epoch's steps
    accuracy: list[float] = field(default_factory=list)  # on the validation set, if there is one
    state: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)  # for `resume`

    def summary(self) -> str:
        """The latest epoch's figures, as text."""
        return f"loss {self.loss[-1]:.4g}" + (f", accuracy {self.accuracy[-1]:.4f}" if self.accuracy else "")


def fit(
    model: Module,
    loss_fn: Callable[[Any, Any], Tensor],
    optimizer: Optimizer,
    train: Examples,
    *,
    epochs: int,
    batch_size: int = 32,
    validation: Examples | None = None,
    schedule: Callable[[int], float] | None = None,
    on_epoch: Callable[[History], object] | None = None,
    resume: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> History:
    """Minimise `loss_fn(model(x), y)` over `train = (x, y)`, reshuffled in each epoch.

    validation: `(x, y)` on which to measure `accuracy` after each epoch.
    schedule: gives the learning rate from the number of steps taken, as `optim.cosine_decay` does.
    on_epoch: is called with the history after each epoch.
    resume: an earlier `history.state`, which `tb.save` can store. It restores the model, the optimiser,
        the random state and the history, and training goes on until `epochs` are done in all.

    A loss or a weight that is not finite raises FloatingPointError.
    """
    if not isinstance(train, tuple | list) or len(train) != 2:
        raise TypeError("`train` must be a pair of arrays, (x, y), which fit cuts into batches itself")
    if not hasattr(model, "state_dict"):
        raise TypeError("fit takes an nn.Module; to speed it up, pass tb.jit(model)")
    loader = batches(*train, batch_size=batch_size)
    if not len(loader) or epochs < 0:
        raise ValueError(f"cannot fit {len(train[0])} examples for {epochs} epochs")
    history = History() if resume is None else _restore(resume, model, optimizer)
    if validation is not None:
        accuracy(model, *validation)  # refuse a set that does not fit before the work, not after it
    model.train()
    done = len(history.loss)
    bar = tqdm(initial=done * len(loader), total=epochs * len(loader), leave=False, disable=not progress)
    # NumPy's warnings would only precede the errors below, which say more.
    with bar, np.errstate(all="ignore"):
        for epoch in range(done, epochs):
            bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
            total = 0.0
            for step, (x, y) in enumerate(loader):
                if schedule:
                    optimizer.lr = schedule(epoch * len(loader) + step)
                optimizer.zero_grad()
                loss = loss_fn(model(x), y)
                loss.backward()
                if not math.isfinite(value := loss.item()):
                    raise _diverged(f"the loss is {value}", epoch, step, (x, y), optimizer.lr)
                if step == 0 and all(param._grad is None for param in optimizer.params):
                    raise ValueError("no parameter of the optimiser got a gradient; is it another model's?")
                optimizer.step()
                total += value
                bar.update()
            if not all(np.isfinite(param.data).all() for param in optimizer.params):
                raise _diverged("the weights are not finite", epoch, step, train, optimizer.lr)

            history.loss.append(total / len(loader))
            if validation is not None:
                history.accuracy.append(accuracy(model, *validation))
            bar.set_postfix_str(history.summary(), refresh=False)
            history.state = _snapshot(model, optimizer, history)
            if on_epoch:
                bar.clear()  # so that the callback can print
                on_epoch(history)
    return history


def accuracy(model: Module, x: Any, y: Any, batch_size: int = 256) -> float:
    """The share of examples whose highest score is at the label. `y` holds labels or one-hot rows.

    The model runs in evaluation mode, and is then put back as it was.
    """
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with no_grad():
            loader = batches(x, y, batch_size=batch_size, shuffle=False)
            hits = [_hits(np.asarray(model(inputs)), np.asarray(targets)) for inputs, targets in loader]
    finally:
        for module, mode in modes:
            module.training = mode
    if not hits:
        raise ValueError("accuracy needs at least one example")
    return float(np.concatenate(hits).mean())


def _hits(scores: Array, y: Array) -> Array:
    if scores.ndim > 1 and scores.shape[1] > 1:
        labels = y.argmax(axis=1) if y.shape == scores.shape and np.allclose(y.sum(axis=1), 1) else y
        predicted = scores.argmax(axis=1)
        if labels.shape == predicted.shape and np.isin(labels, range(scores.shape[1])).all():
            return (predicted == labels) & ~np.isnan(scores).any(axis=1)
    raise ValueError(
        "accuracy needs scores for two or more classes, and their labels or one-hot rows, but got "
        f"{scores.shape} scores and {y.shape} targets from {y.min()} to {y.max()}; "
        "measure anything else in `on_epoch`"
    )


def _diverged(what: str, epoch: int, step: int, data: Examples, lr: float) -> FloatingPointError:
    with no_grad():
        clean = all(np.isfinite(np.asarray(array)).all() for array in data)
    if not clean:
        cause = "the training data holds NaN or infinity"
    else:
        cause = "an op left its domain, as in log(0), which tb.detect_anomaly() finds"
        if epoch or step:
            cause = f"the learning rate, {lr:.3g}, is probably too high; or {cause}"
    return FloatingPointError(f"{what} at epoch {epoch + 1}, step {step + 1}: {cause}")


def _snapshot(model: Module, optimizer: Optimizer, history: History) -> dict[str, Array]:
    return {
        **{f"model.{key}": value for key, value in model.state_dict().items()},
        **{f"optimizer.{key}": value for key, value in optimizer.state_dict().items()},
        "history.loss": np.array(history.loss),
        "history.accuracy": np.array(history.accuracy),
        "rng": get_rng_state(),
    }


def _restore(state: Mapping[str, Any], model: Module, optimizer: Optimizer) -> History:
    history = History(*(state[key].tolist() for key in ("history.loss", "history.accuracy") if key in state))
    # Checked as a whole first, so that a misfit in one part leaves the others unchanged too.
    history.state = fitted_state(state, _snapshot(model, optimizer, history), "model and optimiser")
    model.load_state_dict({key: state[f"model.{key}"] for key in model.state_dict()})
    optimizer.load_state_dict({key: state[f"optimizer.{key}"] for key in optimizer.state_dict()})
    set_rng_state(history.state["rng"])
    return history
