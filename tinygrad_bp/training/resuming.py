"""The flat state from which `fit` goes on: what is in it, and putting it back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..nn import Module
from ..nn.stored import fitted_to, held_only_by_functions, optional_keys, stored_tensors
from ..optim import Optimizer
from ..optim.lr_scheduler import LRScheduler
from ..random import get_rng_state, set_rng_state
from ..state import fitted_state
from ..transforms.wrapping import unwrapped
from .history import History


class Run:
    """Everything that training changes."""

    def __init__(
        self, model: Module, loss_fn: object, optimizer: Optimizer, scheduler: LRScheduler | None
    ) -> None:
        if scheduler and scheduler.optimizer is not optimizer:
            raise ValueError("the scheduler belongs to another optimiser")
        self.model: Module = unwrapped(model)
        self.optimizer, self.scheduler = optimizer, scheduler
        self.modules = {"model": self.model}
        if isinstance(loss_fn := unwrapped(loss_fn), Module):
            self.modules["loss_fn"] = loss_fn

    def snapshot(self, history: History) -> dict[str, Array]:
        """A copy of the present state, with the history so far."""
        state = {key: param.numpy() for key, param in self._outsiders().items()}
        for name, module in self.modules.items():
            state |= _under(name, module.state_dict())
        state |= _under("optimizer", self.optimizer.state_dict())
        state |= _under("history", {name: np.array(values) for name, values in history.curves().items()})
        if self.scheduler:
            state |= _under("scheduler", self.scheduler.state_dict())
        return state | {"rng": get_rng_state()}

    def restore(self, state: Mapping[str, Any]) -> History:
        """Go back to a snapshot and return its history. If any part does not fit, nothing changes."""
        if not self.scheduler and any("initial_lr" in group for group in self.optimizer.param_groups):
            raise ValueError("the optimiser has a scheduler, which would start again; pass it as `schedule`")
        history = History()
        for name, values in history.curves().items():
            values += state[f"history.{name}"].tolist() if f"history.{name}" in state else []
        present, outsiders = self.snapshot(history), self._outsiders()
        # Release 0.1 saved none of these, so where a file lacks them they stay as they are.
        optional = {"history.validation_loss", *outsiders}
        optional |= {key for key in present if key.startswith("loss_fn.")}
        optional |= {f"model.{key}" for key in optional_keys(self.model)}
        if "optimizer.steps" in state:
            state = self._with_every_parameter(state, present)
        of_modules = {key for key in present if key.partition(".")[0] in self.modules}  # checked next
        state = present | fitted_state(state, present, "model and optimiser", optional, promotable=of_modules)
        parts = {name: fitted_to(module, part_of(state, name)) for name, module in self.modules.items()}

        for name, module in reversed(self.modules.items()):  # the model last, as a loss may hold it too
            module.load_state_dict(parts[name])
        for key, param in outsiders.items():
            param.data = state[key]
        self.optimizer.load_state_dict(part_of(state, "optimizer"))
        if self.scheduler:
            self.scheduler.load_state_dict(part_of(state, "scheduler"))
        set_rng_state(state["rng"])
        history.state = self.snapshot(history)
        return history

    def _outsiders(self) -> dict[str, Tensor]:
        """What the optimiser trains and no module saves, by its index in the optimiser."""
        inside = {param for module in self.modules.values() for param in stored_tensors(module).values()}
        return {f"parameter.{i}": p for i, p in enumerate(self.optimizer.params) if p not in inside}

    def _with_every_parameter(self, state: Mapping[str, Any], present: dict[str, Array]) -> Mapping[str, Any]:
        """Make room in a file from release 0.1 for the parameters that it did not find in the model."""
        unknown = held_only_by_functions(self.model)
        places = [i for i, param in enumerate(self.optimizer.params) if param not in unknown]
        if len(places) == len(self.optimizer.params) or np.shape(state["optimizer.steps"]) != (len(places),):
            return state
        # The optimiser's keys for its i-th parameter are "optimizer.i.name".
        moved = {f"optimizer.{old}": f"optimizer.{new}" for old, new in enumerate(places)}
        added = tuple(f"optimizer.{i}." for i in range(len(self.optimizer.params)) if i not in places)
        widened = {key: value for key, value in present.items() if key.startswith(added)}
        for key, value in state.items():
            owner, _, name = key.rpartition(".")
            widened[f"{moved[owner]}.{name}" if owner in moved else key] = value
        widened["optimizer.steps"] = present["optimizer.steps"].copy()
        widened["optimizer.steps"][places] = state["optimizer.steps"]
        return widened


def _under(prefix: str, part: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{key}": value for key, value in part.items()}


def part_of(state: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {key.removeprefix(f"{prefix}."): state[key] for key in state if key.startswith(f"{prefix}.")}
