"""`fit`: the mini-batch loop, with a progress bar, a history and exact resuming."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from . import compiler
from .core import Array, Tensor, no_grad
from .core.access import gradient_of
from .datasets import batches
from .files import expanded
from .nn import Module
from .nn.module import evaluating
from .optim import Optimizer
from .primitives.bridges import refuse_any
from .resuming import Run
from .transforms.wrapping import unwrapped

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Examples = tuple[Any, Any]  # inputs and targets, with one example in each row


@dataclass
class History:
    """What `fit` returns. The lists have one entry for each epoch so far."""

    loss: list[float] = field(default_factory=list)  # the mean over the epoch's steps, weighted by rows
    accuracy: list[float] = field(default_factory=list)  # on the validation set, if there is one
    state: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)  # for `resume`

    def summary(self) -> str:
        """The latest epoch's figures, as text."""
        return f"loss {self.loss[-1]:.4g}" + (f", accuracy {self.accuracy[-1]:.4f}" if self.accuracy else "")

    def plot(self, path: str | PathLike[str] | None = None) -> "list[Axes]":
        """Plot the loss and any accuracy by epoch, save that if given a `path`, and return the axes."""
        if not self.loss:
            raise ValueError("there is nothing to plot before the first epoch")
        try:
            import matplotlib.pyplot as plt
        except ImportError:
            raise ImportError("plotting a history needs Matplotlib: pip install matplotlib") from None
        curves = {"training loss": self.loss} | (
            {"validation accuracy": self.accuracy} if self.accuracy else {}
        )
        size = 4.5 * len(curves), 3
        figure, grid = plt.subplots(1, len(curves), figsize=size, layout="constrained", squeeze=False)
        for axes, (title, values) in zip(grid[0], curves.items()):
            # A resumed run may have gained its validation set late.
            axes.plot(range(len(self.loss) - len(values) + 1, len(self.loss) + 1), values, marker=".")
            axes.set(title=title, xlabel="epoch")
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        if path is not None:
            figure.savefig(expanded(path))
            plt.close(figure)
        return list(grid[0])


def fit(
    model: Module,
    loss_fn: Callable[[Any, Any], Tensor],
    optimizer: Optimizer,
    train: Examples,
    *,
    epochs: int,
    batch_size: int = 32,
    drop_last: bool = False,
    validation: Examples | None = None,
    schedule: Callable[[int], float] | None = None,
    on_epoch: Callable[[History], object] | None = None,
    resume: Mapping[str, Any] | None = None,
    progress: bool = True,
    jit: bool = False,
) -> History:
    """Minimise `loss_fn(model(x), y)` over `train = (x, y)`, reshuffled in each epoch.

    drop_last: leaves out each epoch's last batch if that is short.
    validation: `(x, y)` on which to measure `accuracy` after each epoch.
    schedule: gives the learning rate from the number of steps taken, as `optim.cosine_decay` does.
    on_epoch: is called with the history after each epoch.
    resume: an earlier `history.state`, which `tb.save` can store. It restores the model, the optimiser,
        the random state and the history, and training goes on until `epochs` are done in all.
    jit: compiles the whole step with `tb.jit`, so the model and the loss must keep to its contract.

    A loss or a weight that is not finite raises FloatingPointError.
    """
    if not isinstance(train, tuple | list) or len(train) != 2:
        raise TypeError("`train` must be a pair of arrays, (x, y), which fit cuts into batches itself")
    if not isinstance(unwrapped(model), Module):
        raise TypeError("fit takes an nn.Module; to speed it up, pass jit=True")
    loader = batches(*train, batch_size=batch_size, drop_last=drop_last)
    if not len(loader) or epochs < 0:
        raise ValueError(f"cannot fit {len(train[0])} examples in {len(loader)} batches for {epochs} epochs")
    run, history = Run(model, loss_fn, optimizer), History()
    if resume is not None:
        history.loss, history.accuracy = run.restore(resume)
        history.state = run.snapshot(history.loss, history.accuracy)
    if validation is not None:
        accuracy(model, *validation)  # refuse a set that does not fit before the work, not after it
    model.train()
    take_step: Callable[[Array, Array], float] = partial(_step, model, loss_fn, optimizer)
    take_step = compiler.jit(take_step) if jit else take_step
    done = len(history.loss)
    bar = tqdm(initial=done * len(loader), total=epochs * len(loader), leave=False, disable=not progress)
    # NumPy's warnings would only precede the errors below, which say more.
    with bar, np.errstate(all="ignore"):
        for epoch in range(done, epochs):
            bar.set_description(f"epoch {epoch + 1}/{epochs}", refresh=False)
            total, rows = 0.0, 0
            for step, (x, y) in enumerate(loader):
                if schedule:
                    optimizer.lr = schedule(epoch * len(loader) + step)
                try:
                    value = take_step(x, y)
                except _LossIsNotFinite as error:
                    raise _diverged(str(error), epoch, step, (x, y), optimizer.lr) from None
                except ValueError as error:
                    if step and len(x) == 1 < batch_size:
                        raise _one_row_left(len(train[0]), batch_size) from error
                    raise
                if step == 0 and all(gradient_of(param) is None for param in optimizer.params):
                    raise ValueError("no parameter of the optimiser got a gradient; is it another model's?")
                total, rows = total + value * len(x), rows + len(x)
                bar.update()
            if not all(np.isfinite(param.data).all() for param in optimizer.params):
                raise _diverged("the weights are not finite", epoch, step, loader.arrays, optimizer.lr)

            history.loss.append(total / rows)
            if validation is not None:
                history.accuracy.append(accuracy(model, *validation))
            bar.set_postfix_str(history.summary(), refresh=False)
            history.state = run.snapshot(history.loss, history.accuracy)
            if on_epoch:
                bar.clear()  # so that the callback can print
                on_epoch(history)
    return history


class _LossIsNotFinite(FloatingPointError):
    pass


def _step(
    model: Module, loss_fn: Callable[[Any, Any], Tensor], optimizer: Optimizer, x: Array, y: Array
) -> float:
    optimizer.zero_grad()
    loss = loss_fn(model(x), y)
    loss.backward()
    refuse_any(~np.isfinite(loss), _LossIsNotFinite, "the loss is {}", loss)
    optimizer.step()
    return loss.item()  # type: ignore[no-any-return]


def accuracy(model: Module, x: Any, y: Any, batch_size: int = 256) -> float:
    """The share of examples whose highest score is at the label. `y` holds labels or one-hot rows.

    The model runs in evaluation mode, and is then put back as it was.
    """
    with evaluating(model), no_grad():
        loader = batches(x, y, batch_size=batch_size, shuffle=False)
        hits = [_hits(np.asarray(model(inputs)), np.asarray(targets)) for inputs, targets in loader]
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


def _one_row_left(rows: int, batch_size: int) -> ValueError:
    return ValueError(
        f"{rows} rows in batches of {batch_size} leave a last batch of one row, on which the model failed, "
        "as batch normalisation does; pass drop_last=True, or another batch_size"
    )


def _diverged(what: str, epoch: int, step: int, data: Sequence[Array], lr: float) -> FloatingPointError:
    with no_grad():
        clean = all(np.isfinite(np.asarray(array)).all() for array in data)
    if not clean:
        cause = "the training data holds NaN or infinity"
    else:
        cause = "an op left its domain, as in log(0), which tb.detect_anomaly() finds"
        if epoch or step:
            cause = f"the learning rate, {lr:.3g}, is probably too high; or {cause}"
    return FloatingPointError(f"{what} at epoch {epoch + 1}, step {step + 1}: {cause}")
