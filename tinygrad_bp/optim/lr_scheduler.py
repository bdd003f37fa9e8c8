"""Learning rates that change as training goes on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..core import StandIn, Tensor, Value
from ..core.access import assign, value_of
from ..state import fitted_state
from .optimizer import Optimizer

__all__ = ["CosineAnnealingLR", "LRScheduler", "LambdaLR", "StepLR", "cosine_decay"]


class LRScheduler:
    """The base of the schedulers. Each `step()` counts an epoch, and gives every group its next rate."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a scheduler takes an optimiser, not a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self.base_lrs = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        self._epoch = Tensor(np.int64(0))  # a tensor, so that `step()` can be part of a jitted function
        self._set_rates(self.get_lr())

    @property
    def last_epoch(self) -> int:
        """The number of calls of `step()`."""
        return self._epoch.item()  # type: ignore[no-any-return]

    def get_lr(self) -> list[float]:
        """The rates for `last_epoch`. The groups still have those of the epoch before."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def get_last_lr(self) -> list[float]:
        """The groups' present rates."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Go on to the next epoch. Call it after the optimiser's `step()`."""
        if len(self.base_lrs) != len(self.optimizer.param_groups):
            raise ValueError("the optimiser has gained a parameter group; make a new scheduler")
        assign(self._epoch, value_of(self._epoch) + 1)
        self._set_rates(self.get_lr())

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, rates):
            group["lr"] = lr

    def state_dict(self) -> dict[str, Value]:
        """A flat copy of the count and the rates, for `tb.save`."""
        rates = {"base_lrs": np.array(self.base_lrs), "last_lrs": np.array(self.get_last_lr())}
        return {"last_epoch": self._epoch.numpy(), **rates}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict` of a scheduler made alike. This sets the groups' rates too."""
        state = fitted_state(state, self.state_dict(), type(self).__name__)
        self._set_rates(state["last_lrs"])
        self.base_lrs = state["base_lrs"].tolist()
        assign(self._epoch, state["last_epoch"])


class StepLR(LRScheduler):
    """Multiplies the rates by `gamma` after every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _at_least_one("step_size", step_size), gamma
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        is_due = (self.last_epoch > 0) & (self.last_epoch % self.step_size == 0)
        return [np.where(is_due, lr * self.gamma, lr).item() for lr in self.get_last_lr()]


class CosineAnnealingLR(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine wave of `T_max` epochs. The wave then rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _at_least_one("T_max", T_max), eta_min
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        # Each rate is scaled by the wave's change, so that what else has set it keeps its effect.
        epoch = self.last_epoch
        now, before = _wave(epoch, self.T_max), _wave(np.maximum(epoch - 1, 0), self.T_max)
        was_at_bottom = before == 0  # from where no scaling could lift it
        scale = now / np.where(was_at_bottom, 1, before)
        rates = []
        for lr, base in zip(self.get_last_lr(), self.base_lrs):
            lifted, scaled = lr + (base - self.eta_min) * now, self.eta_min + (lr - self.eta_min) * scale
            rates.append(np.where(was_at_bottom, lifted, scaled).item())
        return rates


class LambdaLR(LRScheduler):
    """Sets each rate to its first value times `lr_lambda(epoch)`. Give one function, or one a group."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]]
    ) -> None:
        groups = len(optimizer.param_groups)
        self.lr_lambdas = [lr_lambda] * groups if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != groups:
            raise ValueError(f"`lr_lambda` has {len(self.lr_lambdas)} functions for {groups} groups")
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        # A traced integer has 64 bits, and `2**epoch` would silently overflow.
        epoch: Any = self.last_epoch * 1.0 if isinstance(self.last_epoch, StandIn) else self.last_epoch
        return [base * factor(epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]


def cosine_decay(lr: float, steps: int, final_lr: float = 0) -> Callable[[int], float]:
    """A schedule from `lr` at step 0 to `final_lr` at `steps` and after. Use: `opt.lr = schedule(step)`."""
    if steps < 1:
        raise ValueError(f"cosine_decay needs at least 1 step, not {steps}")
    return lambda step: final_lr + (lr - final_lr) * float(_wave(min(step, steps), steps))


def _wave(epoch: int, half_period: int) -> Any:
    return (1 + np.cos(np.pi * epoch / half_period)) / 2


def _at_least_one(name: str, epochs: int) -> int:
    if not epochs >= 1:
        raise ValueError(f"`{name}` must be at least 1, not {epochs}")
    return epochs
