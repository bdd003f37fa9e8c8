"""The loop itself."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from .. import compiler
from ..core import Array, no_grad
from ..core.access import gradient_of
from ..datasets import batches
from ..nn import Module
from ..optim import Optimizer
from ..optim.lr_scheduler import LRScheduler
from ..primitives.bridges import refuse_any
from ..transforms.wrapping import unwrapped
from .history import History
from .resuming import Run
from .validation import Examples, Loss, validate


def fit(
    model: Module,
    loss_fn: Loss,
    optimizer: Optimizer,
    train: Examples,
    *,
    epochs: int,
    batch_size: int = 32,
    drop_last: bool = False,
    validation: Examples | None = None,
    schedule: Callable[[int], float] | LRScheduler | None = None,
    on_epoch: Callable[[History], object] | None = None,
    resume: Mapping[str, Any] | None = None,
    progress: bool = True,
    jit: bool = False,
) -> History:
    """Minimise `loss_fn(model(x), y)` over `train = (x, y)`, reshuffled in each epoch.

    drop_last: leaves out each epoch's last batch if that is short.
    validation: `(x, y)` on which to measure the loss, and a classifier's accuracy, after each epoch.
    schedule: gives the learning rate from the number of steps taken, as `optim.cosine_decay` does.
        Or a scheduler of `optim.lr_scheduler`, which takes a step after each epoch.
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
    scheduler = schedule if isinstance(schedule, LRScheduler) else None
    run = Run(model, loss_fn, optimizer, scheduler)
    history = History() if resume is None else run.restore(resume)
    if validation is not None:  # refuse a set that does not fit before the work, not after it
        validate(model, loss_fn, validation, batch_size, loader.arrays[1])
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
                if callable(schedule):
                    optimizer.lr = schedule(epoch * len(loader) + step)
                try:
                    value = take_step(x, y)
                except _LossIsNotFinite as error:
                    raise _diverged(str(error), epoch, step, (x, y), optimizer) from None
                except ValueError as error:
                    if step and len(x) == 1 < batch_size:
                        raise _one_row_left(len(train[0]), batch_size) from error
                    raise
                if step == 0 and all(gradient_of(param) is None for param in optimizer.params):
                    raise ValueError("no parameter of the optimiser got a gradient; is it another model's?")
                total, rows = total + value * len(x), rows + len(x)
                bar.update()
            if not all(np.isfinite(param.data).all() for param in optimizer.params):
                raise _diverged("the weights are not finite", epoch, step, loader.arrays, optimizer)

            history.loss.append(total / rows)
            if validation is not None:
                loss, accuracy = validate(model, loss_fn, validation, batch_size, loader.arrays[1])
                history.validation_loss.append(loss)
                if accuracy is not None:
                    history.accuracy.append(accuracy)
            if scheduler:
                scheduler.step()
            bar.set_postfix_str(history.summary(), refresh=False)
            history.state = run.snapshot(history)
            if on_epoch:
                bar.clear()  # so that the callback can print
                on_epoch(history)
    return history


class _LossIsNotFinite(FloatingPointError):
    pass


def _step(model: Module, loss_fn: Loss, optimizer: Optimizer, x: Array, y: Array) -> float:
    optimizer.zero_grad()
    loss = loss_fn(model(x), y)
    loss.backward()
    refuse_any(~np.isfinite(loss), _LossIsNotFinite, "the loss is {}", loss)
    optimizer.step()
    return loss.item()  # type: ignore[no-any-return]


def _one_row_left(rows: int, batch_size: int) -> ValueError:
    return ValueError(
        f"{rows} rows in batches of {batch_size} leave a last batch of one row, on which the model failed, "
        "as batch normalisation does; pass drop_last=True, or another batch_size"
    )


def _diverged(
    what: str, epoch: int, step: int, data: Sequence[Array], optimizer: Optimizer
) -> FloatingPointError:
    with no_grad():
        clean = all(np.isfinite(np.asarray(array)).all() for array in data)
    if not clean:
        cause = "the training data holds NaN or infinity"
    else:
        cause = "an op left its domain, as in log(0), which tb.detect_anomaly() finds"
        if epoch or step:
            lr = max(group["lr"] for group in optimizer.param_groups)
            cause = f"the learning rate, {lr:.3g}, is probably too high; or {cause}"
    return FloatingPointError(f"{what} at epoch {epoch + 1}, step {step + 1}: {cause}")
